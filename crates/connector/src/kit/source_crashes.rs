//! A source under crashes: the kit plays the engine while the input grows, and dies at each moment in turn.

use std::collections::VecDeque;
use std::ops;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use rillway_storage::Folder;
use tokio::time::{Instant, timeout_at};

use super::process::{MOST_MOMENTS, Process};
use super::source::scan_of;
use super::{assert_rows, read, rows};
use crate::{Budget, Cursor, Position, Range, Result, Scan, Source, SourceContext};

const BUDGET: Budget = Budget::Limited { rows: Some(2), bytes: u64::MAX };
/// How long a run waits for input by `ready`. Then it asks by `freeze`, whose answer is final, so a slow source passes.
const PATIENCE: Duration = Duration::from_secs(2);

/// Checks that a source gives each row exactly once, whenever its process dies. It suits sources that cannot replay too.
///
/// `make` gives the source as a new process would make it. Its input is empty at first. `append` adds one record to the
/// input for each of the ids, and gives the rows that should come of them, as some of the source's columns.
///
/// For each moment of two epochs, input is added and a run dies at that moment: between two steps of the protocol,
/// before a read of the scratch folder, or before or after a write. The next run recovers from the log as the engine
/// does. Ranges are discarded along the way, and read again until then if the source says that it can replay.
///
/// # Panics
///
/// Where the source breaks the contract or fails.
pub async fn check_recovery(
    make: impl AsyncFn() -> Arc<dyn Source>,
    append: impl AsyncFn(ops::Range<i64>) -> RecordBatch,
) {
    crash_at_each_moment(make, append, false).await;
}

/// [`check_recovery`] for a source whose unread input is lost with its process, as a socket's is.
///
/// A row may be lost in a crash only until a range that has it is logged, and none may be given twice.
///
/// # Panics
///
/// Where the source breaks the contract or fails.
pub async fn check_lossy_recovery(
    make: impl AsyncFn() -> Arc<dyn Source>,
    append: impl AsyncFn(ops::Range<i64>) -> RecordBatch,
) {
    crash_at_each_moment(make, append, true).await;
}

async fn crash_at_each_moment(
    make: impl AsyncFn() -> Arc<dyn Source>,
    append: impl AsyncFn(ops::Range<i64>) -> RecordBatch,
    is_lossy: bool,
) {
    let mut log = Log::new(is_lossy);
    log.run(make().await, Until::Opened, None).await;
    for moments in 0..MOST_MOMENTS {
        let added = append(3 * moments as i64..3 * (moments as i64 + 1)).await;
        let source = make().await;
        log.scan = scan_of(&*source, &added);
        log.expected.extend(rows(&[added]));
        let crash = log.run(source, Until::AllRead, Some(moments)).await;
        log.when = format!("after a crash {}", crash.as_deref().unwrap_or("between epochs"));
        let until = if crash.is_some() && !is_lossy { Until::AllRead } else { Until::Frozen };
        log.run(make().await, until, None).await;
        if let Some(logged) = log.logged.as_ref().filter(|_| crash.is_some()) {
            log.expected.retain(|row| logged.contains(row) || log.found.contains(row));
        }
        assert_rows(&log.found, &log.expected, &format!("the committed rows {}", log.when));
        if crash.is_none() {
            return;
        }
    }
    panic!("an epoch never stops using the scratch folder");
}

#[derive(Clone, Copy, PartialEq)]
enum Until {
    Opened,
    /// As many rows are committed as were appended.
    AllRead,
    /// The frozen cursor has nothing more.
    Frozen,
}

/// What outlives a run.
struct Log {
    scratch: Folder,
    runs: u64,
    position: Option<Position>,
    /// The ranges committed after `position`.
    committed: Vec<Range>,
    planned: VecDeque<Range>,
    /// The last range committed, with its rows. It is discarded after the next commit.
    kept: Option<(Range, Vec<String>)>,
    spent: Option<Range>,
    scan: Scan,
    found: Vec<String>,
    expected: Vec<String>,
    /// The rows of all logged ranges, if no others are owed after a crash.
    logged: Option<Vec<String>>,
    when: String,
}

impl Log {
    fn new(is_lossy: bool) -> Self {
        Self {
            scratch: Folder::memory(),
            runs: 0,
            position: None,
            committed: Vec::new(),
            planned: VecDeque::new(),
            kept: None,
            spent: None,
            scan: Scan::default(),
            found: Vec::new(),
            expected: Vec::new(),
            logged: is_lossy.then(Vec::new),
            when: "at the start".to_owned(),
        }
    }

    /// Tells when the run died, if it did.
    async fn run(&mut self, source: Arc<dyn Source>, until: Until, moments: Option<u64>) -> Option<String> {
        let process = Process::new(&self.scratch);
        if let Some(moments) = moments {
            process.die_after(moments);
        }
        // A checkpoint may change executors at any restart. Runs come in pairs, and each of a pair gets both in time.
        self.runs += 1;
        let is_continuous = self.runs.is_multiple_of(3);
        let context = SourceContext {
            query: "kit".to_owned(),
            scratch: process.folder(),
            is_continuous,
            is_read_elsewhere: false,
        };
        let source = source.for_query(&context).unwrap_or(source);
        let (result, crash) = (self.follow(&*source, &process, until).await, process.end());
        if let (Err(error), None) = (result, &crash) {
            panic!("the source failed {}: {error}", self.when);
        }
        crash
    }

    async fn follow(&mut self, source: &dyn Source, process: &Process, until: Until) -> Result<()> {
        let mut cursor = self.recover(source, process).await?;
        if until == Until::Opened {
            return Ok(());
        }
        let mut is_frozen = false;
        let mut deadline = Instant::now() + PATIENCE;
        while until == Until::Frozen || self.found.len() < self.expected.len() || !self.planned.is_empty() {
            if !is_frozen && (until == Until::Frozen || Instant::now() >= deadline) {
                cursor.freeze().await?;
                is_frozen = true;
            }
            // Planning is a range ahead of committing, as in the engine.
            let before = cursor.position();
            let range = cursor.next(BUDGET).await?;
            process.alive()?;
            if let Some(range) = &range {
                process.moment("after `next`")?;
                if let Some(logged) = &mut self.logged {
                    logged.extend(rows(&read(source, range, 1, &self.scan).await?));
                }
                self.planned.push_back(range.clone());
                process.moment("after logging a range")?;
            }
            if self.planned.len() > usize::from(range.is_some()) {
                while self.planned.len() > usize::from(range.is_some()) {
                    self.commit(source, &mut *cursor, process).await?;
                }
                if range.is_some() {
                    (self.position, self.committed) = (Some(before), Vec::new());
                }
                deadline = Instant::now() + PATIENCE;
            } else if range.is_none() && is_frozen {
                break;
            } else if range.is_none() {
                // Running out of time is no fault: the next turn freezes the cursor.
                timeout_at(deadline, cursor.ready()).await.ok();
                tokio::task::yield_now().await;
            }
            assert!(self.found.len() <= 2 * self.expected.len(), "the input does not end {}", self.when);
        }
        Ok(())
    }

    async fn recover(&mut self, source: &dyn Source, process: &Process) -> Result<Box<dyn Cursor>> {
        let mut cursor = source.open(self.position.as_ref()).await?;
        self.committed.iter().try_for_each(|range| cursor.advance(range))?;
        assert!(!process.has_written(), "it wrote to the scratch folder while the checkpoint may be another run's");
        if self.runs == 1 && source.starts_from_now() {
            self.position = Some(cursor.position());
        }
        if let Some((range, before)) = self.kept.as_ref().filter(|_| source.can_replay()) {
            let again = rows(&read(source, range, 1, &self.scan).await?);
            assert_eq!(&again, before, "a replay of a range that was not discarded, {}", self.when);
        }
        if let Some(range) = &self.spent {
            cursor.discard(range).await?;
        }
        let mut resumed = VecDeque::new();
        for range in &self.planned {
            let range = cursor.resume(range).await?;
            assert!(range.is_some() || !source.can_replay(), "`resume` gave no range, but `can_replay` is true");
            resumed.extend(range);
        }
        process.moment("after recovering")?;
        self.planned = resumed;
        Ok(cursor)
    }

    /// Reads and commits the oldest planned range, and discards the one before it.
    async fn commit(&mut self, source: &dyn Source, cursor: &mut dyn Cursor, process: &Process) -> Result<()> {
        let range = self.planned[0].clone();
        let found = rows(&read(source, &range, 2, &self.scan).await?);
        process.moment("after `read`")?;
        self.found.extend(found.clone());
        self.committed.extend(self.planned.pop_front());
        let Some((spent, _)) = self.kept.replace((range, found)) else { return Ok(()) };
        let spent = self.spent.insert(spent);
        process.moment("after a commit")?;
        cursor.discard(spent).await?;
        Ok(process.moment("after `discard`")?)
    }
}
