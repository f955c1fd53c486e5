//! The tasks of an epoch's round that come to a worker as one.
//!
//! Adjacent partitions share a state file. So the tasks of a bundle are run, remembered and reported all together: the
//! driver never gets some from one execution and some from another.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use futures::future::{join_all, try_join_all};
use rillway_driver::progress::millis;
use rillway_driver::{Error, Result, state_folder};
use rillway_stages::{Stages, Tally};
use rillway_state::{Manifest, write_changes};
use xxhash_rust::xxh3::xxh3_64;

use super::epoch::{Attempt, Input, Task};
use super::run::LoadedRun;
use super::{Done, Worker, failed, sinks};
use crate::attempt::stem;
use crate::parcel::{Label, Parcel};
use crate::protocol::{EpochDuty, Failure, Order, garbled, lineage, rounds};
use crate::round::Round;

pub(super) struct Bundle {
    pub(super) worker: Arc<Worker>,
    pub(super) run: Arc<LoadedRun>,
    pub(super) duty: Arc<EpochDuty>,
    /// The state before the epoch, for a worker that does not have it.
    pub(super) files: Arc<BTreeMap<String, Manifest>>,
    pub(super) round: Arc<Round>,
    pub(super) stages: Arc<Stages>,
}

impl Bundle {
    /// The stages that run in its round.
    pub(super) fn own_stages(&self) -> Vec<usize> {
        self.round.number.checked_sub(1).map_or_else(Vec::new, |round| rounds(&self.stages).swap_remove(round))
    }

    pub(super) fn earlier_tasks(&self) -> usize {
        self.round.number.checked_sub(1).map_or(0, |rounds| self.duty.readers + rounds * self.duty.partitions)
    }

    /// What each of `orders` comes to. They are in the order of their tasks.
    pub(super) async fn run(self, orders: Vec<Order>, got: Vec<Parcel>) -> Result<Vec<Done>> {
        let began = Instant::now();
        if let Some(slow) = &self.round.grant.instead_of {
            tracing::info!("running a backup of a task that lags on {slow}");
        }
        let mut inputs = match self.sort(&orders, got) {
            Ok(inputs) => inputs,
            Err(failure) => return Ok(orders.iter().map(|it| failed(&self.round, it.task, failure.clone())).collect()),
        };
        let later = Vec::from_iter(inputs.iter_mut().map(|input| std::mem::take(&mut input.later)));
        let lineage_of = |input: &Input| lineage(input.notes.iter().map(|note| (note.from, note.digest)));
        let lineages = Vec::from_iter(inputs.iter().map(lineage_of));
        let given = xxh3_64(&serde_json::to_vec(&(&self.duty, &orders, &lineages)).map_err(garbled)?);

        let mut slots = Vec::new();
        for order in &orders {
            slots.push(self.run.slot(self.round.number, order.task, self.duty.step.epoch)?.lock_owned().await);
        }
        let last = Vec::from_iter(slots.iter_mut().map(|slot| slot.last.take()));
        let remembered = last.into_iter().map(|last| last.filter(|(digest, _)| *digest == given).map(|(_, done)| done));
        let mut done = match remembered.collect() {
            Some(done) => done,
            None => {
                let bundle = Arc::new(self);
                let tasks = orders.into_iter().map(|order| Arc::new(Task { bundle: Arc::clone(&bundle), order }));
                let attempts = tasks.zip(inputs).zip(&mut slots).map(|((task, input), slot)| task.attempt(slot, input));
                let attempts = join_all(Vec::from_iter(attempts)).await.into_iter().collect::<Result<_>>()?;
                let mut done = bundle.save(attempts).await?;
                for (Done { report, .. }, lineage) in done.iter_mut().zip(lineages) {
                    (report.lineage, report.millis) = (lineage, millis(began.elapsed()));
                }
                done
            }
        };
        for ((slot, done), later) in slots.iter_mut().zip(&mut done).zip(later) {
            slot.last = Some((given, done.clone()));
            done.parcels.extend(later);
        }
        Ok(done)
    }

    /// Each task's input. An error without a failure says that an earlier task has failed.
    fn sort(&self, orders: &[Order], got: Vec<Parcel>) -> Result<Vec<Input>, Option<Failure>> {
        let (own, tasks) = (self.own_stages(), self.earlier_tasks());
        let mut inputs = Vec::from_iter(orders.iter().map(|_| Input::default()));
        for parcel in got {
            let at = orders.binary_search_by_key(&parcel.to, |order| order.task);
            let at = at.map_err(|_| Failure::Misdelivered("a parcel came to the wrong task".to_owned()))?;
            match parcel.label {
                Label::Note(note) if note.has_failed => return Err(None),
                Label::Note(note) => inputs[at].notes.push(note),
                Label::Rows { stage, .. } if own.contains(&stage) => inputs[at].rows.push(parcel),
                Label::Rows { .. } => inputs[at].later.push(parcel),
                Label::Report(_) | Label::Output { .. } => {}
            }
        }
        for (order, Input { notes, rows, .. }) in orders.iter().zip(&inputs) {
            let sent: usize = notes.iter().flat_map(|it| own.iter().filter_map(|stage| it.parcels.get(stage))).sum();
            let heard = Vec::from_iter(notes.iter().map(|note| note.from));
            if [BTreeSet::from_iter(&heard).len(), heard.len()] != [tasks; 2] || rows.len() != sent {
                let (task, got) = ((self.round.number, order.task), rows.len());
                let cause = format!("task {task:?} got {got} of {sent} parcels, from {heard:?} of {tasks} tasks");
                return Err(Some(Failure::Misdelivered(cause)));
            }
        }
        Ok(inputs)
    }

    /// Makes all that `attempts` have written and changed durable.
    async fn save(&self, mut attempts: Vec<Attempt>) -> Result<Vec<Done>> {
        // A file is read for every key group from its first to its last, so it is shared only where none lies between.
        let runs = attempts.chunk_by_mut(|one, next| one.task + 1 == next.task);
        try_join_all(Vec::from_iter(runs.map(|run| self.save_adjacent(run)))).await?;
        Ok(attempts.into_iter().map(|attempt| attempt.done).collect())
    }

    /// The first of `attempts` names the state files, and reports them.
    async fn save_adjacent(&self, attempts: &mut [Attempt]) -> Result<()> {
        let (mut tally, mut writers) = (Tally::default(), Vec::new());
        for attempt in attempts.iter_mut() {
            tally.add(std::mem::take(&mut attempt.changes));
            writers.push(sinks::finish(std::mem::take(&mut attempt.writers)));
        }
        let writer = &stem(self.run.generation, self.duty.step.epoch, attempts[0].done.report.attempt);
        let mut changed = tally.take_state();
        let saves = self.stages.tables().into_iter().filter_map(|table| {
            let (name, changes) = changed.remove_entry(&table.spec.name)?;
            let folder = state_folder(&self.run.folder).child(&name);
            Some(async move {
                let files = write_changes(folder, table.spec, writer, changes.changes).await?;
                Ok::<_, Error>((name, (files, changes.rows)))
            })
        });
        let (state, written) = tokio::try_join!(try_join_all(Vec::from_iter(saves)), try_join_all(writers))?;
        attempts[0].done.report.state = state.into_iter().collect();
        attempts.iter_mut().zip(written).for_each(|(attempt, written)| attempt.done.report.writers = written);
        Ok(())
    }
}
