//! Does the driver's chores, each once however many jobs ask for it.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use rillway_driver::{Result, state_folder};
use tokio::sync::OnceCell;

use super::Worker;
use super::run::LoadedRun;
use crate::attempt::{new_attempt, stem};
use crate::chore::{Chore, Reply, Subject};
use crate::protocol::garbled;

const REMEMBERED: usize = 64;

/// A chore's attempt, and what it came to.
type Outcome = (u64, Reply);

/// The chores that are running and the last few that have ended, by number.
#[derive(Default)]
pub(super) struct Chores(Mutex<VecDeque<(u64, Arc<OnceCell<Outcome>>)>>);

impl Chores {
    pub(super) async fn once(&self, number: u64, work: impl Future<Output = Result<Outcome>>) -> Result<Outcome> {
        let cell = {
            let mut all = self.0.lock();
            let known = all.iter().find(|(own, _)| *own == number).map(|(_, cell)| Arc::clone(cell));
            known.unwrap_or_else(|| {
                let oldest = all.iter().position(|(_, cell)| Arc::strong_count(cell) == 1);
                if let Some(oldest) = oldest.filter(|_| all.len() >= REMEMBERED) {
                    all.remove(oldest);
                }
                let cell = Arc::default();
                all.push_back((number, Arc::clone(&cell)));
                cell
            })
        };
        cell.get_or_try_init(|| work).await.cloned()
    }
}

/// Does `chore`, which follows the attempt `base`.
pub(super) async fn perform(worker: &Worker, run: &LoadedRun, chore: Chore, base: Option<u64>) -> Result<Outcome> {
    let (attempt, host) = (new_attempt(), worker.host);
    let reply = match chore {
        Chore::Merge { table, merge, work } => {
            let found = run.tables().into_iter().find(|own| own.spec.name == table);
            let spec = found.ok_or_else(|| garbled("it names an unknown table"))?.spec;
            tracing::info!("merging files of the state {table}");
            let (folder, writer) = (state_folder(&run.folder).child(&table), stem(run.generation, work, attempt));
            Reply::Merged(merge.run(folder, spec, &writer).await?)
        }
        Chore::Open { only_on: Some(chosen), .. } if chosen != worker.name => Reply::Gone,
        Chore::Open { subject: Subject::Source(name), standing, .. } => {
            let standing = standing.ok_or_else(|| garbled("a cursor has no position"))?;
            run.cursors.of(&name)?.open(standing, host, attempt).await?
        }
        Chore::Open { subject: Subject::Sink(name), .. } => run.sinks.of(&name)?.open(host, attempt).await?,
        Chore::Sink { name, retained_from, call } => {
            run.sinks.of(&name)?.call(retained_from, call, base, attempt).await
        }
        Chore::Cursor { source, spent, call } => run.cursors.of(&source)?.call(spent, call, base, attempt).await,
        Chore::Watch { source } => run.cursors.of(&source)?.watch(base).await,
        Chore::Lease { subject: Subject::Source(name), time } => run.cursors.of(&name)?.desk.lease_for(base, time),
        Chore::Lease { subject: Subject::Sink(name), time } => run.sinks.of(&name)?.desk.lease_for(base, time),
    };
    Ok((attempt, reply))
}
