//! Sources: a cursor cuts the input into ranges, and tasks read the splits of a range.

use std::net::IpAddr;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use futures::stream::BoxStream;
use rillway_storage::Folder;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Error, Hosted, Move, Report, Result, Seat, Wanted, Whereabouts};

/// Rows as they are read. Nothing is read until it is polled, so a slow consumer slows the source.
pub type BatchStream = BoxStream<'static, Result<RecordBatch>>;

/// An input that grows.
#[async_trait]
pub trait Source: Send + Sync {
    /// The columns, metadata columns included.
    fn schema(&self) -> SchemaRef;

    /// What is read, for people: `file in (json)`. It holds no secret.
    fn describe(&self) -> String;

    /// Whether the source also takes rows back. Each batch then has one more column after those scanned, `_op`, which is
    /// `+` for an insert and `-` for a delete. An update is a delete and then an insert, in the same batch.
    fn is_changelog(&self) -> bool {
        false
    }

    /// Whether reading a range again gives the same rows in the same order, until [`Cursor::discard`] frees it. Only
    /// then may state be saved less often than commits.
    fn can_replay(&self) -> bool {
        false
    }

    /// Whether the beginning depends on when the source is first opened, as "the latest offsets" do. Its position is
    /// then committed before anything is read.
    fn starts_from_now(&self) -> bool {
        false
    }

    /// Whether looking for input takes it from the outside system, as acknowledging a message does. A query that will
    /// never process it then does not look.
    fn consumes_input(&self) -> bool {
        false
    }

    /// Where a cluster keeps its cursor. One that fetches the records themselves belongs on a worker.
    fn seat(&self) -> Seat {
        Seat::Driver
    }

    /// Whether it would take files that are written to `folder` for input.
    fn would_read(&self, _folder: &Folder) -> bool {
        false
    }

    /// A source for one query alone, if this one needs something of `context`. It changes nothing outside the process.
    fn for_query(&self, _context: &SourceContext) -> Option<Arc<dyn Source>> {
        None
    }

    /// One range that holds `earlier` and then `later`, which followed it, if they can be written as one. The continuous
    /// executor takes thousands of small ranges a second, and logs them joined.
    fn join(&self, _earlier: &Range, _later: &Range) -> Option<Range> {
        None
    }

    /// Starts planning at `position`, or at the beginning. A position that belongs to other input is an
    /// [`Error::Invalid`](crate::Error::Invalid).
    async fn open(&self, position: Option<&Position>) -> Result<Box<dyn Cursor>>;

    /// The same on the worker that others reach at `host`, for a run that holds the checkpoint. The driver's own cursor
    /// is then only [advanced](Cursor::advance).
    async fn open_on_worker(&self, position: &Position, _host: IpAddr) -> Result<Hosted<Box<dyn Cursor>>> {
        self.open(Some(position)).await.map(Hosted::new)
    }

    /// Starts telling the clients that come to a cluster's driver where a worker awaits them, until `to` closes.
    async fn refer_clients(&self, _to: Whereabouts) -> Result<()> {
        Ok(())
    }

    /// Where a repair puts a cursor that stands at `position`. It changes nothing outside the process.
    async fn moved(&self, _position: &Position, _to: &Move) -> Result<Position> {
        Err(Error::Invalid(format!("{} has no offsets that can be moved", self.describe())))
    }

    /// Cuts a range into splits, in the input's order, fine enough to share evenly among `tasks` tasks.
    async fn split(&self, range: &Range, tasks: usize) -> Result<Vec<Split>>;

    /// Reads a split. The stream ends without an error only if it reached the split's end.
    async fn read(&self, split: &Split, scan: &Scan) -> Result<BatchStream>;

    /// Fails unless what was read of `ranges` is the input that they name. It is called before their commit, beside
    /// later epochs, so a check that takes a round trip holds up no row.
    async fn confirm(&self, _ranges: &[&Range]) -> Result<()> {
        Ok(())
    }
}

/// Which query reads a source, and how.
#[derive(Debug, Clone)]
pub struct SourceContext {
    /// The query's name.
    pub query: String,
    /// A folder of the checkpoint that is this source's alone. Nothing may be written to it before the first call of
    /// [`Cursor::next`], [`resume`](Cursor::resume), [`freeze`](Cursor::freeze) or [`ready`](Cursor::ready), as the
    /// checkpoint may be another run's until then.
    pub scratch: Folder,
    /// Whether the query wants each record as soon as it exists, however small that makes the ranges.
    pub is_continuous: bool,
    /// Whether other processes read the ranges that this one plans, so that fetching ahead here is of no use.
    pub is_read_elsewhere: bool,
}

/// How far one query has planned its way through a source.
///
/// A restart rebuilds it with [`Source::open`] on a logged position, then [`advance`](Self::advance) for each range
/// committed after that position, then [`resume`](Self::resume) for each range that was logged but not committed.
#[async_trait]
pub trait Cursor: Send {
    /// Takes the next range of input within `budget` and the source's own limits, or `None` if there is nothing new.
    /// A range is never empty, however small the budget.
    async fn next(&mut self, budget: Budget) -> Result<Option<Range>>;

    /// The range that `next` would give now, if the cursor can tell, and if reading it any number of times changes
    /// nothing. The cursor stays where it is. A cluster's workers start on that range while the last epoch finishes, and
    /// use only what they read of splits that equal those of the real one.
    async fn peek(&mut self, _budget: Budget) -> Option<Range> {
        None
    }

    /// Moves past a range that an earlier run committed, without touching the outside system.
    fn advance(&mut self, range: &Range) -> Result<()>;

    /// Takes up a range that an earlier run planned and did not commit, and gives the range to read for it. Input that
    /// has since vanished is an error. Only a source that cannot replay gives `None`.
    async fn resume(&mut self, range: &Range) -> Result<Option<Range>>;

    /// Ends the input at what exists now, however new: `next` goes no further.
    async fn freeze(&mut self) -> Result<()>;

    /// All that the cursor remembers, as of its last range. It must not grow with input that no longer exists.
    fn position(&self) -> Position;

    /// Where the cursor stands, as of its last range.
    fn status(&self) -> Status;

    /// How much input no range has taken yet, as of its last range, if the source can tell without asking anyone.
    fn backlog(&self) -> Option<Backlog> {
        None
    }

    /// Looks at the input as it is now, and names any partitions with input that [`status`](Self::status) may not show
    /// after the next call of `next`. It gives `None` if it cannot look yet. Only what this proves silent turns idle, so
    /// a cursor whose `next` works from an earlier look must implement it.
    async fn survey(&mut self) -> Result<Option<Vec<String>>> {
        Ok(Some(Vec::new()))
    }

    /// Waits until `next` is worth calling again. Dropping the future loses nothing.
    async fn ready(&mut self);

    /// Says that no recovery will read `range`, or any before it, again. Ranges come in order, maybe joined. A crash may
    /// skip some, which the next start makes up for as far as the log still holds them, so a range may come twice.
    async fn discard(&mut self, _range: &Range) -> Result<()> {
        Ok(())
    }
}

/// One epoch's share of a source, in the source's own versioned terms. It is logged, so it holds no secret.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Range(pub Value);

/// A cursor's memory, in the source's own versioned terms. It is logged, so it holds no secret.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Position(pub Value);

/// One task's share of a range. It is plain data, so the task may run anywhere.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Split {
    /// What to read, in the source's own terms.
    pub work: Value,
    /// Its size next to the other splits of the range, in any unit.
    pub weight: u64,
    /// The [`Partition`] that its rows belong to.
    pub partition: String,
}

/// The most that one range may hold.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Budget {
    /// Everything there is, whatever limits the source's options set.
    Unlimited,
    /// No more than this, nor than the source's options allow.
    Limited {
        /// A bound on rows that the source keeps exactly.
        rows: Option<u64>,
        /// A bound on the input's size once decompressed, which the source may estimate.
        bytes: u64,
    },
}

/// Where a cursor stands.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Status {
    /// A short summary of the position for progress reports. Its size does not depend on the history.
    pub offset: Value,
    /// The source's partitions, those that never had a record included.
    pub partitions: Vec<Partition>,
    /// How much of the input known so far has been planned, from 0 to 1, if the source can tell.
    pub fraction: Option<f64>,
    /// Whether only the budget's bytes ended the last range, in input that is not in event-time order, so that the
    /// next range may hold earlier rows. The watermark can then wait for it.
    pub is_cut: bool,
    /// Whether the input has ended for good and all of it has been planned.
    pub finished: bool,
}

impl Status {
    /// Whether input exists that no range has taken yet.
    pub fn has_backlog(&self) -> bool {
        self.partitions.iter().any(|partition| partition.has_backlog)
    }
}

/// A part of a source that moves at its own pace: a folder of files, or a partition of a topic.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Partition {
    /// Its name, which stays the same across restarts.
    pub name: String,
    /// Whether it holds input that no range has taken yet.
    pub has_backlog: bool,
}

/// How much input a cursor has not taken yet.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Backlog {
    /// What is counted, in the plural: `records` or `files`.
    pub unit: &'static str,
    /// The count for each of [`Status::partitions`], in their order.
    pub partitions: Vec<u64>,
}

/// What a task wants of a split. Write one with `..Scan::default()`.
#[derive(Debug, Clone, Default)]
pub struct Scan {
    /// The columns to deliver, as rising indices into the source's schema. If it is empty, batches only count rows.
    pub columns: Vec<usize>,
    /// Those of `columns` that may come as `Dictionary(Int32, Utf8)` in place of `Utf8`, batch by batch, where that
    /// is how they are stored.
    pub dictionaries: Vec<usize>,
    /// Which rows are of use. A source that leaves out others [counts them](Report::pass_over).
    pub wanted: Wanted,
    /// Where bad records go.
    pub report: Report,
}
