//! Lets changes to one query happen one after another, and those to different queries side by side.

use std::collections::BTreeSet;

use tokio::sync::watch;

/// The names that a change is under way for.
#[derive(Default)]
pub(crate) struct Turns(watch::Sender<BTreeSet<String>>);

/// The right to change some queries, until it is dropped.
pub(crate) struct Turn<'a> {
    turns: &'a Turns,
    names: BTreeSet<String>,
}

impl Turns {
    /// Waits until all of `names` are free, and takes them at once, so that no two callers wait for each other.
    pub(crate) async fn take(&self, names: BTreeSet<String>) -> Turn<'_> {
        let mut changes = self.0.subscribe();
        let try_taking = |taken: &mut BTreeSet<String>| {
            let are_free = taken.is_disjoint(&names);
            if are_free {
                taken.extend(names.iter().cloned());
            }
            are_free
        };
        while !self.0.send_if_modified(try_taking) {
            // The sender is borrowed, so it cannot have gone.
            let _ = changes.changed().await;
        }
        Turn { turns: self, names }
    }

    pub(crate) async fn all_over(&self) {
        let _ = self.0.subscribe().wait_for(BTreeSet::is_empty).await;
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.turns.0.send_modify(|taken| taken.retain(|name| !self.names.contains(name)));
    }
}
