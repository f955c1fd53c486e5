//! One task of an epoch: a reader, or one partition of each stage of a round.
//!
//! A task is a function of its order, the state that the order names and the parcels that it gets. Its files bear the
//! name of an attempt that no other execution of its bundle has, so any number may run, and the driver picks one.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use rillway_driver::progress::millis;
use rillway_driver::{Finishing, Reading, Result, state_folder};
use rillway_operators::Chunk;
use rillway_stages::{Context, Delivery, Outlet, Partition, Scanner, Tally};
use xxhash_rust::xxh3::Xxh3;

use super::ahead::{Depth, ReadAhead};
use super::bundle::Bundle;
use super::sinks::Carried;
use super::{Done, on_own_thread, poll_on_own_thread};
use crate::attempt::{first_outlet, new_attempt};
use crate::parcel::{Label, Parcel, decode};
use crate::protocol::{Note, Order, Report, Share, garbled};

/// A reader that had to read again what it had read ahead does not risk that for this many epochs.
const WARY_EPOCHS: u64 = 32;

/// What the last attempt at a task left on this worker.
#[derive(Default)]
pub(super) struct Slot {
    /// The attempt, and the partitions with their stages.
    state: Option<(u64, Vec<(usize, Partition)>)>,
    /// A digest of all that its bundle was given, and its result. A job that is submitted again costs only what it changes.
    pub(super) last: Option<(u64, Done)>,
    ahead: Option<ReadAhead<Result<Made>>>,
    wary_until: u64,
}

pub(super) struct Task {
    pub(super) bundle: Arc<Bundle>,
    pub(super) order: Order,
}

/// What earlier tasks have sent to one.
#[derive(Default)]
pub(super) struct Input {
    pub(super) notes: Vec<Note>,
    pub(super) rows: Vec<Parcel>,
    /// The rows that it only passes on to later rounds.
    pub(super) later: Vec<Parcel>,
}

/// A task's result, with what is yet to be made durable.
pub(super) struct Attempt {
    pub(super) task: usize,
    pub(super) done: Done,
    /// To the state.
    pub(super) changes: Tally,
    pub(super) writers: Vec<(String, usize, u64, Finishing)>,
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
    pub(super) async fn attempt(self: Arc<Self>, slot: &mut Slot, Input { notes, rows, .. }: Input) -> Result<Attempt> {
        let Bundle { worker, run, duty, round, stages, .. } = &*self.bundle;
        let ahead = slot.ahead.take().filter(|it| self.order.share.as_ref().is_some_and(|own| it.serves(stages, own)));
        let attempt = ahead.as_ref().map_or_else(new_attempt, |ahead| ahead.attempt);
        let (step, carried) = (&duty.step, Carried::default());
        let partitions = match slot.state.take().filter(|(last, _)| Some(*last) == self.order.base) {
            Some((_, partitions)) => partitions,
            None if round.number == 0 => Vec::new(),
            None => poll_on_own_thread(Arc::clone(&self).load()).await?,
        };
        let mut readings = BTreeMap::<String, Reading>::new();
        for (name, reading) in notes.into_iter().flat_map(|note| note.readings) {
            readings.entry(name).or_default().add(reading);
        }
        let outlook = duty.outlook.as_ref().filter(|_| round.number > 0);
        let watermark = outlook.map(|outlook| outlook.watermark(&readings));
        let context = run.context(stages, step, watermark.unwrap_or(step.watermark), &carried).await?;

        let core = worker.cores.acquire().await;
        let made = match self.go_on(ahead, &context).await? {
            Some(made) => made,
            None => {
                let (task, context) = (Arc::clone(&self), context.clone());
                on_own_thread(move || task.compute(&context, attempt, partitions, rows)).await?
            }
        };
        drop(core);
        let Made { mut tally, readings, partitions, mut parcels, writers, ahead, has_lost_lead } = made;
        if has_lost_lead {
            slot.wary_until = step.epoch.0 + WARY_EPOCHS;
        }
        slot.ahead = self.read_ahead(context, step.epoch.0 < slot.wary_until);

        let digest = self.announce(&mut parcels, &readings)?;
        parcels.extend(carried.take(self.order.task)?);
        let report = Report {
            attempt,
            digest,
            millis_ahead: millis(ahead),
            readings,
            watermark,
            wakes_at: partitions.iter().filter_map(|(_, partition)| partition.wakes_at(stages)).min(),
            figures: tally.take_figures().on_worker(&worker.name),
            ..Report::default()
        };
        // Only an attempt that is saved is reported, and no order follows any other.
        slot.state = Some((attempt, partitions));
        Ok(Attempt { task: self.order.task, done: Done { report, parcels }, changes: tally, writers })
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

    fn read_ahead(&self, context: Context, is_wary: bool) -> Option<ReadAhead<Result<Made>>> {
        let (share, stages) = (self.order.upcoming.as_ref()?, &self.bundle.stages);
        let depth = match stages.feeds_only_stages(&share.source) && !is_wary {
            true => Depth::Shuffled,
            // Beside a local disk a job's pauses are too short to pay for keeping rows out of the cache.
            false => self.bundle.run.folder.is_remote().then_some(Depth::Decoded)?,
        };
        Some(ReadAhead::start(stages, context, self.order.task, share.clone(), depth))
    }

    fn read(&self, mut scanner: Scanner<'_>, context: &Context, share: &Share) -> Result<Made> {
        let readings = [(share.source.clone(), scanner.read(context, &share.splits, share.horizon)?)].into();
        let mut made = Made { readings, has_lost_lead: scanner.has_lost_lead(), ..Made::default() };
        self.send(scanner.finish(context)?, 0, &mut made)?;
        Ok(made)
    }

    /// Reads this task's key groups from the checkpoint.
    async fn load(self: Arc<Self>) -> Result<Vec<(usize, Partition)>> {
        let (Bundle { run, stages, files, .. }, task, mut partitions) = (&*self.bundle, self.order.task, Vec::new());
        for stage in self.bundle.own_stages().into_iter().filter(|&stage| task < stages.partitions(stage)) {
            let mut partition = Partition::new(stages, stage, task, run.backend.as_ref())?;
            for table in stages.tables_of(stage) {
                let name = &table.spec.name;
                let mut files = files.get(name).cloned().unwrap_or_default();
                files.0.retain(|file| file.concerns(stages.partitioner(), task));
                if files.0.is_empty() {
                    continue;
                }
                tracing::info!("reading partition {task} of the state {name} from the checkpoint");
                let folder = state_folder(&run.folder).child(name);
                files.replay(&folder, &table.spec, |change| partition.restore(stages, name, &change)).await?;
            }
            partitions.push((stage, partition));
        }
        Ok(partitions)
    }

    fn compute(
        &self,
        context: &Context,
        attempt: u64,
        mut partitions: Vec<(usize, Partition)>,
        mut rows: Vec<Parcel>,
    ) -> Result<Made> {
        let Bundle { stages, duty, .. } = &*self.bundle;
        let (mut made, outlet) =
            (Made::default(), first_outlet(self.bundle.earlier_tasks() + self.order.task, attempt));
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
            if duty.outlook.is_some() {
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
        let (mut digest, mut counts) = (Xxh3::new(), vec![BTreeMap::new(); self.bundle.round.next.len()]);
        digest.update(&serde_json::to_vec(readings).map_err(garbled)?);
        for parcel in parcels.iter() {
            let (Label::Rows { stage, .. }, Some(counts)) = (&parcel.label, counts.get_mut(parcel.to)) else {
                return Err(garbled("rows have no task to go to"));
            };
            *counts.entry(*stage).or_default() += 1;
            digest.update(&serde_json::to_vec(&(parcel.to, &parcel.label)).map_err(garbled)?);
            digest.update(&parcel.body);
        }
        let (from, digest) = ((self.bundle.round.number, self.order.task), digest.digest());
        let note = |parcels| Label::Note(Note { from, digest, readings: readings.clone(), parcels, has_failed: false });
        parcels.extend(counts.into_iter().enumerate().map(|(to, counts)| Parcel::bare(to, note(counts))));
        Ok(digest)
    }
}
