//! What a worker needs of the operating system.

use std::io::{self, PipeWriter};
#[cfg(not(unix))]
pub(crate) use std::net::TcpStream as Socket;
#[cfg(unix)]
pub(crate) use std::os::unix::net::UnixStream as Socket;
use std::path::Path;
use std::process::Child;

/// A worker and whatever processes it starts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct ProcessGroup(u32);

impl ProcessGroup {
    pub(crate) fn of(leader: &Child) -> Self {
        Self(leader.id())
    }

    /// The worker must not have been waited for yet, or the number might be another's by now.
    pub(crate) fn kill(self) {
        #[cfg(unix)]
        // SAFETY: sending a signal touches no memory.
        unsafe {
            libc::killpg(self.0 as libc::pid_t, libc::SIGKILL);
        }
    }
}

/// Runs `program` in a group of its own. Its standard input is the socket's other end, and its argument is the number of
/// the pipe's.
#[cfg(unix)]
pub(crate) fn start(interpreter: &Path, program: &str) -> io::Result<(Child, Socket, PipeWriter)> {
    use std::os::fd::{AsRawFd, OwnedFd};
    use std::os::unix::process::CommandExt;

    let ((socket, theirs), (watched, lifeline)) = (Socket::pair()?, io::pipe()?);
    let number = watched.as_raw_fd();
    let mut command = std::process::Command::new(interpreter);
    command.args(["-u", "-c", program, &number.to_string()]).stdin(OwnedFd::from(theirs)).process_group(0);
    let inherit = move || {
        // SAFETY: it changes a flag of a descriptor that is open until after the spawn.
        if unsafe { libc::fcntl(number, libc::F_SETFD, 0) } < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
    };
    // SAFETY: `fcntl` may be called between fork and exec, and nothing is allocated.
    let child = unsafe { command.pre_exec(inherit) }.env_remove("SPARK_REMOTE").spawn()?;
    Ok((child, socket, lifeline))
}

#[cfg(not(unix))]
pub(crate) fn start(_: &Path, _: &str) -> io::Result<(Child, Socket, PipeWriter)> {
    Err(io::Error::new(io::ErrorKind::Unsupported, "Python workers need Linux or another Unix"))
}
