//! `rillway scheduler`, `rillway worker` and `rillway run --cluster`.

#[cfg(feature = "cluster")]
mod built;

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use clap::Args;

#[cfg(feature = "cluster")]
pub(crate) use self::built::{connect, scheduler, worker};
#[cfg(not(feature = "cluster"))]
pub(crate) use self::left_out::{connect, scheduler, worker};
use crate::arguments::Command;

#[derive(Debug, Args)]
pub(crate) struct Scheduler {
    /// Where drivers and workers connect. It asks for no credentials, so keep it on a private network
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:50050", value_parser = socket_address)]
    listen: SocketAddr,
    /// The host by which workers reach it [default: that of --listen]
    #[arg(long, value_name = "HOST")]
    advertise: Option<String>,
    /// How many seconds a worker may be silent before its tasks go to others
    #[arg(long, value_name = "SECONDS", default_value_t = 10, value_parser = clap::value_parser!(u16).range(2..))]
    worker_timeout: u16,
}

#[derive(Debug, Args)]
pub(crate) struct Worker {
    /// The scheduler, such as http://host:50050
    #[arg(long, value_name = "URL")]
    scheduler: String,
    /// The address to listen on, by which others reach it [default: its own on the way to the scheduler]
    #[arg(long, value_name = "IP")]
    host: Option<IpAddr>,
    /// The first of its two ports [default: any that are free]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..65535))]
    port: Option<u16>,
    /// How many tasks to run at once [default: the number of cores]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=256))]
    cores: Option<u16>,
    /// What the page and the metrics call it [default: its address and process id]
    #[arg(long)]
    name: Option<String>,
    /// Where shuffled rows wait [default: $TMPDIR, or /dev/shm if that has room, or the temporary folder]
    #[arg(long, value_name = "DIR")]
    dir: Option<PathBuf>,
}

/// A job as the workers are to get it.
#[cfg_attr(not(feature = "cluster"), expect(dead_code))]
pub(crate) struct Submission {
    pub(crate) name: String,
    pub(crate) sql: String,
    pub(crate) settings: Vec<(String, String)>,
    pub(crate) checkpoint: Option<String>,
    pub(crate) partitions: Option<u16>,
}

/// How many threads a process of a cluster gives its runtime, if not one for each core. Threads that have little to do
/// spend more time waking each other than they save, and take it from workers on the same machine.
pub(crate) fn threads(command: &Command) -> Option<usize> {
    let half = || std::thread::available_parallelism().map_or(1, usize::from).div_ceil(2);
    match command {
        Command::Worker(worker) => worker.cores.map(usize::from),
        Command::Scheduler(_) => Some(1),
        Command::Run(run) if run.cluster.is_some() => Some(half()),
        _ => None,
    }
}

fn socket_address(text: &str) -> Result<SocketAddr, String> {
    let found = std::net::ToSocketAddrs::to_socket_addrs(text).ok().and_then(|all| all.min_by_key(SocketAddr::is_ipv6));
    found.ok_or_else(|| "write it as HOST:PORT, such as 127.0.0.1:50050".to_owned())
}

#[cfg(not(feature = "cluster"))]
mod left_out {
    use std::sync::Arc;

    use rillway::{Error, Result, Site};

    fn refusal() -> Error {
        Error::Refused("the cluster was left out of this build. Build rillway with --features cluster".to_owned())
    }

    pub(crate) async fn scheduler(_: super::Scheduler) -> Result<()> {
        Err(refusal())
    }

    pub(crate) async fn worker(_: super::Worker) -> Result<()> {
        Err(refusal())
    }

    pub(crate) async fn connect(_url: String, _: super::Submission) -> Result<Arc<dyn Site>> {
        Err(refusal())
    }
}
