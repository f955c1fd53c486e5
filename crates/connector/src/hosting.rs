//! Cursors and sinks that a cluster keeps on a worker, and how clients find them there.

use std::net::SocketAddr;

use tokio::sync::watch;

/// Where a cluster keeps a source's cursor.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Seat {
    /// On the driver, as it fetches no records or cannot leave that process.
    Driver,
    /// On a worker. Any other can go on from its position with no record lost, while one that was given up for lost may
    /// go on for a while.
    AnyWorker,
    /// On one worker for as long as that lives, since a move loses the records on their way. The driver warns of each.
    OneWorker,
}

/// What has been opened on a worker.
#[non_exhaustive]
pub struct Hosted<T> {
    /// The cursor, the inbox or the sink.
    pub opened: T,
    /// Where it awaits clients, if it does. It then stays on its worker, and is opened on another soon after that is lost.
    pub address: Option<SocketAddr>,
}

impl<T> Hosted<T> {
    /// One that no client connects to.
    pub fn new(opened: T) -> Self {
        Self { opened, address: None }
    }

    /// One that listens on `address`.
    pub fn at(opened: T, address: SocketAddr) -> Self {
        Self { opened, address: Some(address) }
    }
}

/// Follows [`Hosted::address`] on the driver. It is `None` between two workers, and closes when the run ends.
pub type Whereabouts = watch::Receiver<Option<SocketAddr>>;
