//! One Python process, and the messages that pass to and from it.
//!
//! The worker's standard input is a socket that carries messages both ways, so what its code prints goes where the
//! server's own output does. A message is a count of parts, the length of each, and the parts. The first part is JSON.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, PipeWriter, Read, Write};
use std::net::Shutdown;
use std::path::{Path, PathBuf};
use std::process::Child;
use std::time::Duration;

use serde_json::{Value, json};

use crate::interpreter::CURE;
use crate::process::{self, ProcessGroup, Socket};
use crate::{Error, Result};

/// Loads the modules that the first message holds.
const BOOTSTRAP: &str = include_str!("../worker/bootstrap.py");

macro_rules! modules {
    ($($name:literal),*) => {
        &[$(($name, include_str!(concat!("../worker/rillway_worker/", $name, ".py")))),*]
    };
}

const MODULES: &[(&str, &str)] = modules![
    "__init__",
    "calls",
    "channel",
    "frames",
    "group_state",
    "grouped",
    "processor",
    "scalar",
    "serve",
    "sinks",
    "store",
    "values",
    "variables"
];

/// How long a worker that is no longer needed may take to run its exit handlers.
const GRACE: Duration = Duration::from_secs(2);

pub(crate) struct Message {
    pub(crate) header: Value,
    pub(crate) parts: Vec<Vec<u8>>,
}

/// A process. Dropping this ends it.
pub(crate) struct Worker {
    child: Child,
    socket: Socket,
    /// Nothing is written to it. The worker has the kernel kill it when this closes, as it does however the server ends.
    _lifeline: PipeWriter,
    interpreter: PathBuf,
    has_ended: bool,
    /// The version of Python that it was started for.
    pub(crate) version: String,
    /// Where its functions may import from. Modules stay imported, so it serves no session with other files.
    pub(crate) paths: Vec<PathBuf>,
    /// The functions that it holds, the least recently used first.
    pub(crate) functions: VecDeque<u64>,
}

impl Worker {
    /// Starts the process. It is of use after [`greet`](Self::greet).
    pub(crate) fn spawn(interpreter: &Path, version: &str, paths: &[PathBuf]) -> Result<Self> {
        let (child, socket, lifeline) = process::start(interpreter, BOOTSTRAP).map_err(|error| {
            Error::Failed(format!(
                "this job has a Python function, and `{}` could not be started: {error}. To use another Python, {CURE}",
                interpreter.display()
            ))
        })?;
        Ok(Self {
            child,
            socket,
            _lifeline: lifeline,
            interpreter: interpreter.to_owned(),
            has_ended: false,
            version: version.to_owned(),
            paths: paths.to_vec(),
            functions: VecDeque::new(),
        })
    }

    /// Sends the worker its source, and waits until it has checked its version and its packages.
    pub(crate) fn greet(&mut self) -> io::Result<Result<()>> {
        let modules = serde_json::Map::from_iter(MODULES.iter().map(|&(name, text)| (name.to_owned(), text.into())));
        self.send(&json!({ "version": self.version, "modules": modules }), &[])?;
        Ok(match self.receive()?.header["unfit"].as_str() {
            None => Ok(()),
            Some(reason) => Err(Error::Failed(format!(
                "`{}` cannot run this job's Python functions: {reason}. To use another Python, {CURE}",
                self.interpreter.display()
            ))),
        })
    }

    pub(crate) fn group(&self) -> ProcessGroup {
        ProcessGroup::of(&self.child)
    }

    pub(crate) fn send(&mut self, header: &Value, parts: &[&[u8]]) -> io::Result<()> {
        let header = header.to_string();
        let lengths = [parts.len() + 1, header.len()].into_iter().chain(parts.iter().map(|part| part.len()));
        let start = Vec::from_iter(lengths.flat_map(|length| (length as u64).to_le_bytes()).chain(header.bytes()));
        self.socket.write_all(&start)?;
        parts.iter().try_for_each(|part| self.socket.write_all(part))
    }

    pub(crate) fn receive(&mut self) -> io::Result<Message> {
        let mut number = || {
            let mut bytes = [0; 8];
            self.socket.read_exact(&mut bytes).map(|()| u64::from_le_bytes(bytes))
        };
        let lengths = (0..number()?).map(|_| number()).collect::<io::Result<Vec<_>>>()?;
        // Memory is taken as the bytes come, so that a wrong length cannot exhaust it.
        let mut parts = lengths.into_iter().map(|length| {
            let mut part = Vec::with_capacity(length.min(1 << 24) as usize);
            let is_whole = (&self.socket).take(length).read_to_end(&mut part)? as u64 == length;
            if is_whole { Ok(part) } else { Err(io::Error::from(ErrorKind::UnexpectedEof)) }
        });
        let header = serde_json::from_slice(&parts.next().transpose()?.unwrap_or_default())?;
        Ok(Message { header, parts: parts.collect::<io::Result<_>>()? })
    }

    /// Whether a worker that has nothing to do is still there.
    pub(crate) fn is_alive(&mut self) -> bool {
        let is_silent = self.socket.set_nonblocking(true).is_ok()
            && self.socket.read(&mut [0]).is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
        is_silent && self.socket.set_nonblocking(false).is_ok()
    }

    /// Ends the process, and says which it was and how it ended.
    pub(crate) fn end(&mut self) -> String {
        if !std::mem::replace(&mut self.has_ended, true) {
            self.group().kill();
        }
        let status = self.child.wait().map_or_else(|error| error.to_string(), |status| status.to_string());
        format!("the Python worker `{}` ended ({status})", self.interpreter.display())
    }

    /// Lets a worker that has nothing to do end by itself, so that files which its functions left open are flushed.
    pub(crate) fn retire(mut self) {
        if self.socket.shutdown(Shutdown::Write).and_then(|()| self.socket.set_read_timeout(Some(GRACE))).is_ok() {
            let _ = self.socket.read(&mut [0]);
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.end();
    }
}
