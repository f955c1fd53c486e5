//! Deletes the files of attempts that lost.
//!
//! Only work that was started twice has any, so its winners are remembered, and a run without faults lists nothing. A
//! worker may wake long after it lost, so the folders are looked at again and again, ever less often.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rillway_connector::Generation;
use rillway_storage::Folder;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use crate::attempt::author;

const FIRST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
/// What a loser writes after this long, or after so many later pieces of work had rivals, stays until the next start.
const MEMORY: Duration = Duration::from_secs(3600);
const MAX_REMEMBERED: usize = 1000;

#[derive(Default)]
pub(super) struct Losers {
    /// The latest first: when a piece of work ended, its name, and the attempts that count.
    winners: Mutex<VecDeque<(Instant, String, BTreeSet<u64>)>>,
    news: Notify,
}

impl Losers {
    /// Says that no other attempt at `work` will ever count.
    pub(super) fn note_winners(&self, work: String, attempts: BTreeSet<u64>) {
        let mut winners = self.winners.lock();
        winners.truncate(MAX_REMEMBERED - 1);
        winners.push_front((Instant::now(), work, attempts));
        self.news.notify_one();
    }

    /// Sweeps `folders` until it is dropped.
    pub(super) async fn follow(self: Arc<Self>, folders: Vec<Folder>, generation: Generation) {
        let mut pause = LONGEST_PAUSE;
        loop {
            pause = (2 * pause).min(LONGEST_PAUSE);
            if timeout(pause, self.news.notified()).await.is_ok() {
                pause = FIRST_PAUSE;
                sleep(pause).await;
            }
            if let Err(error) = self.sweep(&folders, generation).await {
                tracing::warn!("cannot delete what lost attempts have left, and will try again: {error}");
            }
            self.winners.lock().retain(|(ended, ..)| ended.elapsed() < MEMORY);
        }
    }

    pub(super) async fn sweep(&self, folders: &[Folder], generation: Generation) -> rillway_storage::Result<()> {
        let winners = BTreeMap::from_iter(self.winners.lock().iter().map(|(_, work, all)| (work.clone(), all.clone())));
        for folder in if winners.is_empty() { &[] } else { folders } {
            for file in folder.list().await? {
                if let Some((work, attempt)) = author(&file.name, generation)
                    && winners.get(work).is_some_and(|winners| !winners.contains(&attempt))
                {
                    tracing::info!("deleting {}, which an attempt wrote that lost", folder.describe(&file.name));
                    folder.delete(&file.name).await?;
                }
            }
        }
        Ok(())
    }
}
