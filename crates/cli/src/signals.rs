//! The signals that ask a run to stop.

use rillway::{Error, Result};
use tokio::sync::mpsc;

/// Makes a write past the limit on file sizes fail like any other. By default it would kill the process without a word.
pub(crate) fn survive_file_size_limit() {
    // Once installed, the handler stays. Without it only the message is lost.
    #[cfg(unix)]
    drop(tokio::signal::unix::signal(tokio::signal::unix::SignalKind::from_raw(libc::SIGXFSZ)));
}

/// Gives a message for each SIGINT and SIGTERM from now on.
#[cfg(unix)]
pub(crate) fn listen() -> Result<mpsc::Receiver<()>> {
    use tokio::signal::unix::{SignalKind, signal};

    let (sender, receiver) = mpsc::channel(2);
    for kind in [SignalKind::interrupt(), SignalKind::terminate()] {
        let mut signals = signal(kind).map_err(|error| Error::Failed(format!("cannot listen for signals: {error}")))?;
        let sender = sender.clone();
        tokio::spawn(async move { while signals.recv().await.is_some() && sender.send(()).await.is_ok() {} });
    }
    Ok(receiver)
}

/// Gives a message for each Ctrl-C from now on.
#[cfg(not(unix))]
pub(crate) fn listen() -> Result<mpsc::Receiver<()>> {
    let (sender, receiver) = mpsc::channel(2);
    tokio::spawn(async move { while tokio::signal::ctrl_c().await.is_ok() && sender.send(()).await.is_ok() {} });
    Ok(receiver)
}
