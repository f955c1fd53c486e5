//! What one statement reads of a running query's state, gathered from each partition in turn.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::error::ArrowError;
use rillway_state::{Change, Table};

/// More uncommitted rows than this are not searched for a read's keys, and are taken to hold one.
const MAX_SEARCHED_ROWS: usize = 1 << 18;

/// Says which rows are wanted. It looks only at the key and id columns, so it serves for deletes too.
pub type Sieve = Arc<dyn Fn(&RecordBatch) -> Result<BooleanArray, ArrowError> + Send + Sync>;

/// A read of one state table.
#[derive(Clone, Default)]
pub struct StateRead {
    /// The table's name in the checkpoint.
    pub table: String,
    /// The rows to keep. Without it, all.
    pub sieve: Option<Sieve>,
    /// Distinct whole keys that cover all rows which pass the sieve. Without them, the table is scanned.
    pub keys: Option<Vec<ArrayRef>>,
    /// The columns to keep.
    pub columns: Vec<usize>,
    /// How many rows are enough. With 0 the read only measures the table.
    pub limit: Option<usize>,
}

impl StateRead {
    /// The wanted rows and columns of `rows`.
    pub fn narrow(&self, rows: &RecordBatch) -> Result<RecordBatch, ArrowError> {
        let kept = rows.project(&self.columns)?;
        self.sieve.as_ref().map_or_else(|| Ok(kept.clone()), |sieve| filter_record_batch(&kept, &sieve(rows)?))
    }

    /// Whether `changes` may have changed what it finds.
    pub(crate) fn is_touched_by<'a>(&self, changes: impl IntoIterator<Item = &'a Change>) -> bool {
        let mut searched = 0;
        let touches = |change: &Change| {
            searched += change.rows().num_rows();
            let sieve = self.sieve.as_ref().filter(|_| searched <= MAX_SEARCHED_ROWS);
            sieve.and_then(|sieve| sieve(change.rows()).ok()).is_none_or(|wanted| wanted.true_count() > 0)
        };
        self.limit != Some(0) && changes.into_iter().any(touches)
    }
}

/// What a [`StateRead`] found.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Seen {
    /// The rows, which may be more than its limit.
    pub rows: Vec<RecordBatch>,
    /// How many rows the whole table has.
    pub table_rows: u64,
    /// About how much memory the whole table takes.
    pub table_bytes: u64,
}

/// How much one statement may take of a running query, which waits meanwhile.
#[derive(Debug, Clone, Copy)]
pub struct Allowance {
    /// How many rows its scans may pass over.
    pub rows: usize,
    /// How many bytes it may copy.
    pub bytes: usize,
}

/// Why the stores gave no answer.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Shortfall {
    /// The executor's stores cannot be asked.
    Unreachable,
    /// The answer is past the [`Allowance`].
    TooLarge,
    /// A store failed.
    Failed(String),
}

impl<E: Into<rillway_state::Error>> From<E> for Shortfall {
    fn from(error: E) -> Self {
        Self::Failed(error.into().to_string())
    }
}

/// Reads that an executor [shows](Self::show) all its partitions to, from any thread, while no step runs.
pub struct Inspection {
    reads: Arc<[StateRead]>,
    findings: Mutex<Findings>,
}

struct Findings {
    seen: Result<Vec<Seen>, Shortfall>,
    left: Allowance,
    /// Whether an epoch that has not ended may have changed what is read.
    is_premature: bool,
}

impl Inspection {
    pub(crate) fn new(reads: Arc<[StateRead]>, left: Allowance) -> Self {
        let findings = Findings { seen: Ok(vec![Seen::default(); reads.len()]), left, is_premature: false };
        Self { reads, findings: Mutex::new(findings) }
    }

    /// Whether it passes over whole tables, and so belongs on a thread that may block.
    pub fn scans(&self) -> bool {
        self.reads.iter().any(|read| read.keys.is_none() && read.limit != Some(0))
    }

    /// Takes what is wanted of one partition's tables. A failure is the reader's, never the query's.
    pub fn show(&self, tables: &[Table]) {
        let Findings { seen, left, is_premature } = &mut *self.findings();
        for (index, read) in self.reads.iter().enumerate() {
            let Some(table) = tables.iter().find(|table| table.spec().name == read.table) else { continue };
            *is_premature = *is_premature || read.is_touched_by(table.changes());
            if let (Ok(all), false) = (&mut *seen, *is_premature)
                && let Err(shortfall) = copy(read, table, &mut all[index], left)
            {
                *seen = Err(shortfall);
            }
        }
    }

    /// What was found, or `None` if the reads have to wait for the end of the epoch.
    pub(crate) fn finish(&self) -> Option<Result<Vec<Seen>, Shortfall>> {
        let mut findings = self.findings();
        (!findings.is_premature).then(|| std::mem::replace(&mut findings.seen, Ok(Vec::new())))
    }

    fn findings(&self) -> MutexGuard<'_, Findings> {
        self.findings.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn copy(read: &StateRead, table: &Table, seen: &mut Seen, left: &mut Allowance) -> Result<(), Shortfall> {
    let store = table.store();
    seen.table_rows += store.rows() as u64;
    seen.table_bytes += store.bytes() as u64;
    let found: usize = seen.rows.iter().map(RecordBatch::num_rows).sum();
    let mut wanted = read.limit.map_or(usize::MAX, |limit| limit.saturating_sub(found));
    if wanted == 0 {
        return Ok(());
    }
    let batches = match &read.keys {
        Some(keys) => Box::new(std::iter::once(table.get(keys).map(|found| found.rows))),
        None => {
            let passed = if read.sieve.is_some() { store.rows() } else { store.rows().min(wanted) };
            left.rows = left.rows.checked_sub(passed).ok_or(Shortfall::TooLarge)?;
            store.scan()
        }
    };
    for rows in batches {
        let rows = read.narrow(&rows?)?;
        if rows.num_rows() > 0 {
            left.bytes = left.bytes.checked_sub(rows.get_array_memory_size()).ok_or(Shortfall::TooLarge)?;
            wanted = wanted.saturating_sub(rows.num_rows());
            seen.rows.push(rows);
        }
        if wanted == 0 {
            break;
        }
    }
    Ok(())
}
