//! Ends the Python work of an action that is interrupted or dropped.

use rillway_python::Scope;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

tokio::task_local! {
    /// Cancelled when the action that this task runs is interrupted.
    pub(crate) static INTERRUPTED: CancellationToken;
}

/// Interrupts a scope when it is dropped, or as soon as its action is interrupted.
pub(crate) struct Interrupter {
    scope: Option<Scope>,
    /// A task of its own, since the action's may be the one that waits for a function.
    watch: JoinHandle<()>,
}

impl Interrupter {
    pub(crate) fn new(scope: &Scope) -> Self {
        let (interrupted, watched) = (INTERRUPTED.try_with(Clone::clone).unwrap_or_default(), scope.clone());
        let watch = tokio::spawn(async move {
            interrupted.cancelled().await;
            watched.interrupt();
        });
        Self { scope: Some(scope.clone()), watch }
    }

    /// Lets the scope outlive the action.
    pub(crate) fn spare(mut self) {
        self.scope = None;
    }
}

impl Drop for Interrupter {
    fn drop(&mut self) {
        self.watch.abort();
        self.scope.iter().for_each(Scope::interrupt);
    }
}
