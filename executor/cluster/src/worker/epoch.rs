//! One task of an epoch: a reader, or one partition of each stage of a round.
//!
//! A task is a function of its order, the state that the order names and the parcels that it gets. It writes only under
//! the name of its own attempt, so any number of attempts may run, and the driver picks one.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::try_join_all;
use rillway_driver::progress::millis;
use rillway_driver::{Error, Finishing, Reading, Result, state_folder};
use rillway_operators::Chunk;
use rillway_stages::{Context, Delivery, Outlet, Partition, Scanner, Stages, Tally};
use rillway_state::{Manifest, write_changes};
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use super::ahead::{Depth, ReadAhead};
use super::run::LoadedRun;
use super::sinks::{self, Carried};
use super::{Done, Worker, failed};
use crate::attempt::{first_outlet, new_attempt, stem};
use crate::parcel::{Label, Parcel, decode};
use crate::protocol::{EpochDuty, Failure, Note, Order, Report, Share, garbled, lineage, rounds};
use crate::round::Round;

/// A reader that had to read again what it had read ahead does not risk that for this many epochs.
const WARY_EPOCHS: u64 = 32;

/// What the last attempt at a task left on this worker.
#[derive(Default)]
pub(super) struct Slot {
    /// The attempt, and the partitions with their stages.
    state: Option<(u64, Vec<(usize, Partition)>)>,
    /// A digest of all that it was given, and its result. A job that is submitted again costs only what it changes.
    last: Option<(u64, Done)>,
    ahead: Option<ReadAhead<Result<Made>>>,
    wary_until: u64,
}

pub(super) struct Task {
    pub(super) worker: Arc<Worker>,
    pub(super) run: Arc<LoadedRun>,
    pub(super) duty: Arc<EpochDuty>,
    /// The state before the epoch, for a worker that does not have it.
    pub(super) files: Arc<BTreeMap<String, Manifest>>,
    pub(super) round: Arc<Round>,
    pub(super) order: Order,
}

/// What the computing part of a task gives.
#[derive(Default)]
struct Made {
    tally: Tally,
    readings: BTreeMap<String, Reading>,
    partitions: Vec<(usize, Partition)>,
    parcels: Vec<Parcel>,
    writers: Vec<(String, usize, u64, Finishing)>,
    /// How long its input was read before it began, and whether that was in vain.
    ahead: Duration,
    has_lost_lead: bool,
}

impl Task {
    pub(super) async fn run(self, got: Vec<Parcel>) -> Result<Done> {
        let (began, from) = (Instant::now(), (self.round.number, self.order.task));
        let stages = self.run.stages(self.duty.partitions)?;
        let own = from.0.checked_sub(1).map_or_else(Vec::new, |round| rounds(&stages).swap_remove(round));
        if let Some(slow) = &self.round.grant.instead_of {
            tracing::info!("running a backup of a task that lags on {slow}");
        }
        let (mut notes, mut rows, mut later) = (Vec::new(), Vec::new(), Vec::new());
        for parcel in got {
            match parcel.label {
                Label::Note(note) => notes.push(note),
                Label::Rows { stage, .. } if own.contains(&stage) => rows.push(parcel),
                Label::Rows { .. } => later.push(parcel),
                Label::Report(_) | Label::Output { .. } => {}
            }
        }
        if notes.iter().any(|note| note.has_failed) {
            return Ok(failed(&self.round, from.1, None));
        }
        let sent = notes.iter().flat_map(|note| own.iter().filter_map(|stage| note.parcels.get(stage))).sum::<usize>();
        let senders = BTreeSet::from_iter(notes.iter().map(|note| note.from));
        if [senders.len(), notes.len()] != [self.earlier_tasks(); 2] || rows.len() != sent {
            let (heard, tasks) = (Vec::from_iter(notes.iter().map(|note| note.from)), self.earlier_tasks());
            let cause = format!("task {from:?} got {} of {sent} parcels, from {heard:?} of {tasks} tasks", rows.len());
            return Ok(failed(&self.round, from.1, Some(Failure::Misdelivered(cause))));
        }
        let lineage = lineage(notes.iter().map(|note| (note.from, note.digest)));
        let given = xxh3_64(&serde_json::to_vec(&(&self.duty, &self.order, lineage)).map_err(garbled)?);

        let slot = self.run.slot(from.0, from.1, self.duty.step.epoch)?;
        let mut slot = slot.lock().await;
        let mut done = match slot.last.take().filter(|(digest, _)| *digest == given) {
            Some((_, done)) => done,
            None => {
                let mut done = Arc::new(self).attempt(&stages, &mut slot, &own, notes, rows).await?;
                (done.report.lineage, done.report.millis) = (lineage, millis(began.elapsed()));
                done
            }
        };
        slot.last = Some((given, done.clone()));
        done.parcels.extend(later);
        Ok(done)
    }

    fn earlier_tasks(&self) -> usize {
        self.round.number.checked_sub(1).map_or(0, |rounds| self.duty.readers + rounds * self.duty.partitions)
    }

    async fn attempt(
        self: Arc<Self>,
        stages: &Arc<Stages>,
        slot: &mut Slot,
        own: &[usize],
        notes: Vec<Note>,
        rows: Vec<Parcel>,
    ) -> Result<Done> {
        let ahead = slot.ahead.take().filter(|it| self.order.share.as_ref().is_some_and(|own| it.serves(stages, own)));
        let attempt = ahead.as_ref().map_or_else(new_attempt, |ahead| ahead.attempt);
        let (step, carried) = (&self.duty.step, Carried::default());
        let partitions = match slot.state.take().filter(|(last, _)| Some(*last) == self.order.base) {
            Some((_, partitions)) => partitions,
            None => self.load(stages, own).await?,
        };
        let mut readings = BTreeMap::<String, Reading>::new();
        for (name, reading) in notes.into_iter().flat_map(|note| note.readings) {
            readings.entry(name).or_default().add(reading);
        }
        let outlook = self.duty.outlook.as_ref().filter(|_| self.round.number > 0);
        let watermark = outlook.map(|outlook| outlook.watermark(&readings));
        let context = self.run.context(stages, step, watermark.unwrap_or(step.watermark), &carried).await?;

        let core = self.worker.cores.acquire().await;
        let made = match self.go_on(ahead, &context).await? {
            Some(made) => made,
            None => {
                let (task, stages, context) = (Arc::clone(&self), Arc::clone(stages), context.clone());
                let compute = move || task.compute(&stages, &context, attempt, partitions, rows);
                tokio::task::spawn_blocking(compute).await.map_err(|error| Error::Data(error.to_string()))??
            }
        };
        drop(core);
        let Made { mut tally, readings, partitions, mut parcels, writers, ahead, has_lost_lead } = made;
        if has_lost_lead {
            slot.wary_until = step.epoch.0 + WARY_EPOCHS;
        }
        slot.ahead = self.read_ahead(stages, context, step.epoch.0 < slot.wary_until);

        let (specs, writer) = (stages.tables(), stem(self.run.generation, step.epoch, attempt));
        let mut changed = tally.take_state();
        let saves = specs.into_iter().filter_map(|table| {
            let (name, changes) = changed.remove_entry(&table.spec.name)?;
            let (folder, writer) = (state_folder(&self.run.folder).child(&name), &writer);
            Some(async move {
                let files = write_changes(folder, table.spec, writer, changes.changes).await?;
                Ok::<_, Error>((name, (files, changes.rows)))
            })
        });
        let (state, writers) = tokio::try_join!(try_join_all(Vec::from_iter(saves)), sinks::finish(writers))?;

        let digest = self.announce(&mut parcels, &readings)?;
        parcels.extend(carried.take(self.order.task)?);
        let report = Report {
            attempt,
            digest,
            millis_ahead: millis(ahead),
            readings,
            watermark,
            writers,
            state: state.into_iter().collect(),
            wakes_at: partitions.iter().filter_map(|(_, partition)| partition.wakes_at(stages)).min(),
            figures: tally.take_figures().on_worker(&self.worker.name),
            ..Report::default()
        };
        slot.state = Some((attempt, partitions));
        Ok(Done { report, parcels })
    }

    /// Finishes the read that `ahead` began, if it still can.
    async fn go_on(
        self: &Arc<Self>,
        ahead: Option<ReadAhead<Result<Made>>>,
        context: &Context,
    ) -> Result<Option<Made>> {
        let Some((ahead, share)) = ahead.zip(self.order.share.clone()) else { return Ok(None) };
        let (task, context) = (Arc::clone(self), context.clone());
        ahead
            .finish(move |scanner, ahead| Ok(Made { ahead, ..task.read(scanner, &context, &share)? }))
            .await?
            .transpose()
    }

    fn read_ahead(&self, stages: &Arc<Stages>, context: Context, is_wary: bool) -> Option<ReadAhead<Result<Made>>> {
        let share = self.order.upcoming.as_ref()?;
        let depth = match stages.feeds_only_stages(&share.source) && !is_wary {
            true => Depth::Shuffled,
            // Beside a local disk a job's pauses are too short to pay for keeping rows out of the cache.
            false => self.run.folder.is_remote().then_some(Depth::Decoded)?,
        };
        Some(ReadAhead::start(stages, context, self.order.task, share.clone(), depth))
    }

    fn read(&self, mut scanner: Scanner<'_>, context: &Context, share: &Share) -> Result<Made> {
        let readings = [(share.source.clone(), scanner.read(context, &share.splits, share.horizon)?)].into();
        let mut made = Made { readings, has_lost_lead: scanner.has_lost_lead(), ..Made::default() };
        self.send(scanner.finish(context)?, 0, &mut made)?;
        Ok(made)
    }

    /// Reads this task's key groups of the stages `own` from the checkpoint.
    async fn load(&self, stages: &Stages, own: &[usize]) -> Result<Vec<(usize, Partition)>> {
        let (task, mut partitions) = (self.order.task, Vec::new());
        for &stage in own.iter().filter(|&&stage| task < stages.partitions(stage)) {
            let mut partition = Partition::new(stages, stage, task, self.run.backend.as_ref())?;
            for table in stages.tables_of(stage) {
                let name = &table.spec.name;
                let mut files = self.files.get(name).cloned().unwrap_or_default();
                files.0.retain(|file| file.concerns(stages.partitioner(), task));
                if files.0.is_empty() {
                    continue;
                }
                tracing::info!("reading partition {task} of the state {name} from the checkpoint");
                let folder = state_folder(&self.run.folder).child(name);
                files.replay(&folder, &table.spec, |change| partition.restore(stages, name, &change)).await?;
            }
            partitions.push((stage, partition));
        }
        Ok(partitions)
    }

    fn compute(
        &self,
        stages: &Stages,
        context: &Context,
        attempt: u64,
        mut partitions: Vec<(usize, Partition)>,
        mut rows: Vec<Parcel>,
    ) -> Result<Made> {
        let (mut made, outlet) = (Made::default(), first_outlet(self.earlier_tasks() + self.order.task, attempt));
        if let Some(share) = &self.order.share {
            return self.read(Scanner::new(stages, &share.source, outlet).numbered(share.number), context, share);
        }
        rows.sort_by_key(|parcel| if let Label::Rows { rank, .. } = parcel.label { rank } else { [0; 3] });
        for parcel in rows {
            let Label::Rows { stage, input, retracts, .. } = parcel.label else { continue };
            let (_, partition) = partitions
                .iter_mut()
                .find(|(own, _)| *own == stage)
                .ok_or_else(|| garbled("rows have no partition"))?;
            partition.receive(input, vec![Chunk { rows: decode(&parcel.body)?, retracts }]);
        }
        for ((stage, partition), outlet) in partitions.iter_mut().zip(outlet..) {
            if self.duty.outlook.is_some() {
                let mut outlet = Outlet::of_stage(stages, *stage, outlet);
                partition.run(stages, context, &mut outlet)?;
                self.send(outlet.finish(context)?, stages.count() - *stage, &mut made)?;
            }
            partition.end_epoch(&mut made.tally);
        }
        Ok(Made { partitions, ..made })
    }

    /// Wraps what came out of outlets. Rows of a higher `turn` come after those of a lower one, as in one process.
    fn send(&self, deliveries: impl IntoIterator<Item = Delivery>, turn: usize, made: &mut Made) -> Result<()> {
        let mut shares = Vec::new();
        for delivery in deliveries {
            match delivery {
                Delivery::Sink { name, task, rows, writer } => made.writers.push((name, task, rows, writer)),
                other => made.tally.deliver(other, |stage, to, input, chunks| shares.push((stage, to, input, chunks))),
            }
        }
        for (stage, to, input, chunks) in shares {
            for Chunk { rows, retracts } in chunks {
                let rank = [turn, self.order.task, made.parcels.len()];
                made.parcels.push(Parcel::of_rows(to, Label::Rows { stage, input, retracts, rank }, &rows)?);
            }
        }
        Ok(())
    }

    /// Adds a note for each task of the next round to `parcels`, and gives their digest.
    fn announce(&self, parcels: &mut Vec<Parcel>, readings: &BTreeMap<String, Reading>) -> Result<u64> {
        let (mut digest, mut counts) = (Xxh3::new(), vec![BTreeMap::new(); self.round.next.len()]);
        digest.update(&serde_json::to_vec(readings).map_err(garbled)?);
        for parcel in parcels.iter() {
            let (Label::Rows { stage, .. }, Some(counts)) = (&parcel.label, counts.get_mut(parcel.to)) else {
                return Err(garbled("rows have no task to go to"));
            };
            *counts.entry(*stage).or_default() += 1;
            digest.update(&serde_json::to_vec(&(parcel.to, &parcel.label)).map_err(garbled)?);
            digest.update(&parcel.body);
        }
        let (from, digest) = ((self.round.number, self.order.task), digest.digest());
        let note = |parcels| Label::Note(Note { from, digest, readings: readings.clone(), parcels, has_failed: false });
        parcels.extend(counts.into_iter().enumerate().map(|(to, counts)| Parcel::bare(to, note(counts))));
        Ok(digest)
    }
}
