//! Holds committed rows until their file is due, and then writes it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use futures::future::try_join_all;
use rillway_connector::{CommitId, Epoch, Options, Result, SinkContext, Writer};
use rillway_storage::Folder;

use super::journal::{Journal, Record};
use super::kept::{Kept, Roll};
use super::names::{Part, TaskFiles};
use super::rows::{INLINE_BYTES, Rows};
use super::writer::TaskWriter;
use super::{Output, side_by_side};

const DEFAULT_ROLL_BYTES: u64 = 256 << 20;
/// The most that a task gathers in memory, and about the most that is read back at once.
const GATHERED_BYTES: u64 = 32 << 20;
/// This many small records in a row become one, so that their number grows only with the logarithm of the commits.
const MERGED_RECORDS: usize = 32;
const MAX_FETCHES: usize = 16;
/// How many rows are encoded before the size of their file is looked at.
const BATCH_ROWS: usize = 8192;

/// When a file closes.
#[derive(Debug, Clone, Copy)]
pub(super) struct Rolling {
    interval: Duration,
    bytes: u64,
    /// A task with more than this in one epoch writes files of its own.
    pub(super) task_bytes: usize,
}

impl Rolling {
    /// Each commit closes one file for all of its small outputs.
    pub(super) const EACH_COMMIT: Self = Self { interval: Duration::ZERO, bytes: 0, task_bytes: INLINE_BYTES };

    pub(super) fn from_options(options: &mut Options) -> Result<Option<Self>> {
        let (interval, size) = (options.duration("roll_interval")?, options.bytes("roll_size")?);
        let bytes = size.unwrap_or(DEFAULT_ROLL_BYTES);
        let task_bytes = bytes.min(GATHERED_BYTES) as usize;
        let rolling = Self { interval: interval.unwrap_or(Duration::MAX), bytes, task_bytes };
        Ok((interval.is_some() || size.is_some()).then_some(rolling))
    }
}

pub(super) struct Roller {
    output: Arc<Output>,
    context: SinkContext,
    staging: Folder,
    pub(super) kept: Kept,
    /// Keeps apart the names of what this run writes, whatever epochs its rows are from.
    serial: AtomicU64,
}

impl Roller {
    pub(super) fn new(output: Arc<Output>, context: SinkContext) -> Self {
        let kept = Kept::new(&output.folder, &context.query_id);
        Self { staging: output.staging(&context.query_id), kept, output, context, serial: AtomicU64::new(0) }
    }

    /// One of several in a run. Two may write files for rows that start alike and end differently.
    pub(super) fn among_others(self) -> Self {
        // It has 53 bits, so any JSON reader keeps it.
        Self { serial: AtomicU64::new(uuid::Uuid::new_v4().as_u64_pair().1 >> 12), ..self }
    }

    /// Rows that an earlier run left waiting are due at once if files no longer roll.
    fn rolling(&self) -> Rolling {
        self.output.rolling.unwrap_or(Rolling::EACH_COMMIT)
    }

    /// How much longer the waiting rows may wait, if there are any.
    pub(super) fn due_in(&self, journal: &Journal) -> Option<Duration> {
        let first = journal.records.iter().find(|record| !record.waiting.is_empty())?;
        let waited = Duration::from_millis(now().saturating_sub(first.since));
        Some(self.rolling().interval.saturating_sub(waited))
    }

    /// Whether `parts` can wait too. Files of a task's own cannot, nor may they show before the rows that precede them.
    pub(super) fn has_room(&self, journal: &Journal, parts: &[Part]) -> bool {
        let sizes = parts.iter().map(|part| if let Part::Rows(rows) = part { rows.bytes } else { u64::MAX });
        let bytes = journal.waiting().map(|rows| rows.bytes).chain(sizes).fold(0, u64::saturating_add);
        bytes < self.rolling().bytes && !self.due_in(journal).unwrap_or(self.rolling().interval).is_zero()
    }

    pub(super) async fn hold(&self, journal: &mut Journal, commit: CommitId, parts: Vec<Part>) -> Result<()> {
        let waiting = parts.into_iter().filter_map(|part| if let Part::Rows(rows) = part { Some(rows) } else { None });
        let through = Some(commit);
        journal.append(Record { through, since: now(), waiting: waiting.collect(), ..Record::default() }).await?;
        while let Some(tail) = journal.records.last_chunk::<MERGED_RECORDS>()
            && tail.iter().all(|record| record.level <= tail[MERGED_RECORDS - 1].level)
            && tail.iter().flat_map(|record| &record.waiting).map(|rows| rows.bytes).sum::<u64>() <= GATHERED_BYTES
        {
            let old = Vec::from_iter(tail.iter().flat_map(|record| record.waiting.clone()));
            let since = tail.iter().find(|record| !record.waiting.is_empty()).map_or(0, |first| first.since);
            let mut record = Record { through, since, level: tail[MERGED_RECORDS - 1].level + 1, ..Record::default() };
            for (parts, batch) in self.load(&old).await? {
                let first = (parts[0].epoch, parts[0].task);
                let rows = Rows::store(&self.staging, self.files(first).waiting(), first, &batch).await?;
                record.waiting.push(rows.made_of(parts, self.kept.floor()));
            }
            journal.replace(MERGED_RECORDS, record).await?;
            self.delete(&old).await?;
        }
        Ok(())
    }

    /// Writes the files of the waiting rows and of `parts`, and records them in place of those rows. From then on they
    /// only need renaming.
    pub(super) async fn close(&self, journal: &mut Journal, through: Option<CommitId>, parts: Vec<Part>) -> Result<()> {
        let (mut record, mut rows) =
            (Record { through, ..Record::default() }, Vec::from_iter(journal.waiting().cloned()));
        let mut spent = Vec::new();
        for part in parts {
            match part {
                Part::Rows(more) => rows.push(more),
                Part::Files(files) => {
                    spent.extend(self.roll(std::mem::take(&mut rows), &mut record).await?);
                    record.closed.push(files);
                }
            }
        }
        spent.extend(self.roll(rows, &mut record).await?);
        journal.replace(journal.records.len(), record).await?;
        self.delete(&spent).await
    }

    /// Adds the files of `rows` to `record`. It gives the rows back, unless a rollback may have to cut those files.
    async fn roll(&self, rows: Vec<Rows>, record: &mut Record) -> Result<Vec<Rows>> {
        let roll = Roll { files: self.write(&rows).await?, rows, outdated: Vec::new() };
        record.closed.extend(roll.files.iter().cloned());
        let last = roll.last_epoch();
        if self.kept.floor().is_none_or(|floor| floor >= last) || roll.rows.iter().all(|rows| rows.epoch == last) {
            return Ok(roll.rows);
        }
        record.rolls.push(roll);
        Ok(Vec::new())
    }

    pub(super) async fn write(&self, mut rows: &[Rows]) -> Result<Vec<TaskFiles>> {
        let (mut closed, mut open) = (Vec::new(), None::<TaskWriter>);
        while !rows.is_empty() {
            let mut bytes = 0;
            let is_too_much = |rows: &Rows| {
                bytes += rows.bytes;
                bytes > GATHERED_BYTES
            };
            let count = rows.iter().position(is_too_much).unwrap_or(rows.len()).max(1);
            for (parts, batch) in self.load(&rows[..count]).await? {
                let first = (parts[0].epoch, parts[0].task);
                // The job may have been changed since some of the rows were committed.
                if let Some(writer) = open.take_if(|writer| writer.output.schema != batch.schema()) {
                    closed.push(writer.close().await?);
                }
                let writer = match &mut open {
                    Some(writer) => writer,
                    none => {
                        let output = self.output.for_rows(batch.schema())?;
                        none.insert(TaskWriter::new(output, self.context.query_id.clone(), self.files(first)))
                    }
                };
                for start in (0..batch.num_rows()).step_by(BATCH_ROWS) {
                    writer.write(batch.slice(start, BATCH_ROWS.min(batch.num_rows() - start))).await?;
                    tokio::task::yield_now().await;
                }
            }
            rows = &rows[count..];
        }
        if let Some(writer) = open {
            closed.push(writer.close().await?);
        }
        Ok(closed)
    }

    /// One batch for each run of `rows` that have the same columns, with that run.
    async fn load<'a>(&self, rows: &'a [Rows]) -> Result<Vec<(&'a [Rows], RecordBatch)>> {
        let mut batches = Vec::new();
        for some in rows.chunks(MAX_FETCHES) {
            batches.extend(try_join_all(Vec::from_iter(some.iter().map(|rows| rows.load(&self.staging)))).await?);
        }
        let (mut joined, mut next) = (Vec::new(), 0);
        for run in batches.chunk_by(|a, b| a.schema() == b.schema()) {
            joined.push((&rows[next..next + run.len()], concat_batches(run[0].schema_ref(), run)?));
            next += run.len();
        }
        Ok(joined)
    }

    async fn delete(&self, rows: &[Rows]) -> Result<()> {
        let deletions = Vec::from_iter(rows.iter().filter_map(Rows::file).map(|name| self.staging.delete(name)));
        side_by_side(&self.staging, deletions).await
    }

    fn files(&self, (epoch, task): (Epoch, usize)) -> TaskFiles {
        let mut files = self.output.files(self.context.generation, epoch, task);
        files.roll = Some(self.serial.fetch_add(1, Relaxed));
        files
    }
}

fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64
}
