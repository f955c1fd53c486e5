//! An S3 server on loopback, for as long as the tests run.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::process::{Child, Command};
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::suites::Problem;
use crate::workspace::Workspace;

const BUCKET: &str = "rillway";
const PATIENCE: Duration = Duration::from_secs(120);

pub(crate) struct Moto {
    process: Child,
    address: SocketAddr,
}

impl Moto {
    /// Starts the server and makes the bucket.
    pub(crate) fn start(workspace: &Workspace) -> Result<Self, Problem> {
        let (mut python, log) = (workspace.python()?, workspace.scratch("moto.log"));
        let mut start = || {
            let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?;
            python.args(["-m", "moto.server", "--host", "127.0.0.1", "--port", &address.port().to_string()]);
            let output = File::create(&log)?;
            let process = isolate(&mut python).stdout(output.try_clone()?).stderr(output).spawn()?;
            let mut moto = Self { process, address };
            moto.make_bucket().map(|()| moto)
        };
        start().map_err(|error| Problem::Unavailable(format!("moto did not start: {error}. See {}", log.display())))
    }

    /// Points the S3 tests that `command` runs at this server.
    pub(crate) fn serve<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        isolate(command).env("RILLWAY_TEST_S3", format!("http://{}", self.address))
    }

    fn make_bucket(&mut self) -> io::Result<()> {
        let deadline = Instant::now() + PATIENCE;
        let mut stream = loop {
            if let Some(status) = self.process.try_wait()? {
                return Err(io::Error::other(format!("it ended with {status}")));
            }
            match TcpStream::connect(self.address) {
                Err(_) if Instant::now() < deadline => sleep(Duration::from_millis(100)),
                connected => break connected?,
            }
        };
        stream.set_read_timeout(Some(PATIENCE))?;
        write!(stream, "PUT /{BUCKET} HTTP/1.0\r\nHost: {}\r\nContent-Length: 0\r\n\r\n", self.address)?;
        let mut answer = String::new();
        stream.read_to_string(&mut answer)?;
        match answer.split(' ').nth(1) {
            Some("200") => Ok(()),
            _ => Err(io::Error::other(format!("asked for a bucket, it said {:?}", answer.lines().next()))),
        }
    }
}

impl Drop for Moto {
    fn drop(&mut self) {
        // If it has already ended, there is nothing left to do.
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

/// Keeps a program from the user's own AWS account, and from asking a metadata service for one.
fn isolate(command: &mut Command) -> &mut Command {
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("AWS_")) {
        command.env_remove(name);
    }
    command.envs([
        ("AWS_ACCESS_KEY_ID", "test"),
        ("AWS_SECRET_ACCESS_KEY", "test"),
        ("AWS_REGION", "us-east-1"),
        ("AWS_EC2_METADATA_DISABLED", "true"),
        ("NO_PROXY", "127.0.0.1"),
    ])
}
