//! The contract of a source.

use arrow::array::RecordBatch;
use futures::TryStreamExt;
use rillway_storage::Folder;

use super::rows;
use crate::{Budget, Cursor, Position, Range, Result, Scan, Source, SourceContext};

/// Reads a range as `tasks` tasks would, and gives its batches in order.
pub async fn read(source: &dyn Source, range: &Range, tasks: usize, scan: &Scan) -> Result<Vec<RecordBatch>> {
    let mut batches = Vec::new();
    for split in source.split(range, tasks).await? {
        batches.extend(source.read(&split, scan).await?.try_collect::<Vec<_>>().await?);
    }
    Ok(batches)
}

/// Checks a source that can replay, and whose input is now exactly `expected`: some of its columns, in their order.
///
/// It reads under several budgets, replays each range, joins ranges, and restarts at each range in each way that a
/// recovery from a crash may. That is quadratic, so keep the input to a few dozen rows. It discards nothing, so the input
/// stays as it is. [`check_recovery`](super::check_recovery) checks a growing input that is discarded.
///
/// # Panics
///
/// Where the source breaks the contract or fails.
pub async fn check_source(source: &dyn Source, expected: &RecordBatch) {
    let (scan, expected) = (scan_of(source, expected), rows(std::slice::from_ref(expected)));
    let check = async |source: &dyn Source, budget| {
        let result = Check { source, scan: &scan, expected: &expected }.under(budget).await;
        result.unwrap_or_else(|error| panic!("the source failed under {budget:?}: {error}"));
    };
    let by_rows = |rows| Budget::Limited { rows: Some(rows), bytes: u64::MAX };
    let by_bytes = |bytes| Budget::Limited { rows: None, bytes };
    for budget in [Budget::Unlimited, by_rows(1), by_rows(3), by_bytes(0), by_bytes(40)] {
        check(source, budget).await;
    }
    for is_continuous in [false, true] {
        let context = SourceContext {
            query: "kit".to_owned(),
            scratch: Folder::memory(),
            is_continuous,
            is_read_elsewhere: false,
        };
        if let Some(source) = source.for_query(&context) {
            check(&*source, by_rows(3)).await;
        }
    }
    let foreign = Position(serde_json::json!({ "version": u32::MAX }));
    assert!(matches!(source.open(Some(&foreign)).await, Err(crate::Error::Invalid(_))), "it took a foreign position");
}

/// A scan of the columns that `batch` has.
pub(super) fn scan_of(source: &dyn Source, batch: &RecordBatch) -> Scan {
    let schema = source.schema();
    let columns = batch.schema_ref().fields().iter().map(|field| schema.index_of(field.name()));
    Scan { columns: columns.collect::<Result<_, _>>().expect("the source has the expected columns"), ..Scan::default() }
}

struct Check<'a> {
    source: &'a dyn Source,
    scan: &'a Scan,
    expected: &'a [String],
}

#[derive(Clone)]
struct Step {
    range: Range,
    rows: Vec<String>,
    after: Position,
}

fn rows_of(steps: &[Step]) -> Vec<String> {
    steps.iter().flat_map(|step| step.rows.clone()).collect()
}

impl Check<'_> {
    async fn under(&self, budget: Budget) -> Result<()> {
        let steps = self.finish(self.source.open(None).await?, budget).await?;
        assert_eq!(rows_of(&steps), self.expected, "the rows under {budget:?}");
        assert!(budget != Budget::Unlimited || steps.len() <= 1, "an unlimited range left input behind");
        for (done, step) in steps.iter().enumerate() {
            assert_eq!(self.rows(&step.range, 3).await?, step.rows, "a replay by three tasks");
            let counted = read(self.source, &step.range, 1, &Scan::default()).await?;
            assert_eq!(rows(&counted), vec![""; step.rows.len()], "a scan of no columns");
            self.restart(&steps[..done], &steps[done..], budget).await?;
        }
        self.restart(&steps, &[], budget).await?;
        self.join(&steps, budget).await
    }

    /// The log holds joined ranges in place of their parts, so a recovery must get as far with them.
    async fn join(&self, steps: &[Step], budget: Budget) -> Result<()> {
        // Pairs are joined from the second range too, so that not every joined range starts at the beginning.
        for (first, most) in [(0, usize::MAX), (1, 2)] {
            let mut joined: Vec<Step> = Vec::new();
            let mut parts = 0;
            for (index, step) in steps.iter().enumerate() {
                let last = joined.last_mut().filter(|_| index > first && parts < most);
                if let Some((range, last)) = last.and_then(|it| Some((self.source.join(&it.range, &step.range)?, it))) {
                    last.rows.extend(step.rows.clone());
                    (last.range, last.after, parts) = (range, step.after.clone(), parts + 1);
                } else {
                    joined.push(step.clone());
                    parts = 1;
                }
            }
            if joined.len() == steps.len() {
                continue;
            }
            let mut cursor = self.source.open(None).await?;
            for step in &joined {
                assert_eq!(self.rows(&step.range, 2).await?, step.rows, "the rows of a joined range");
                cursor.advance(&step.range)?;
                assert_eq!(cursor.position(), step.after, "the position after a joined range");
            }
            drop(cursor);
            self.restart(&[], &joined, budget).await?;
        }
        Ok(())
    }

    async fn restart(&self, committed: &[Step], rest: &[Step], budget: Budget) -> Result<()> {
        for (snapshot, logged) in [(0, 0), (committed.len(), 0), (committed.len() / 2, rest.len().min(2))] {
            let mut cursor = self.source.open(committed[..snapshot].last().map(|step| &step.after)).await?;
            for step in &committed[snapshot..] {
                cursor.advance(&step.range)?;
                assert_eq!(cursor.position(), step.after, "the position after `advance`");
            }
            let mut found = Vec::new();
            for step in &rest[..logged] {
                let range = cursor.resume(&step.range).await?.expect("`resume` gave no range");
                found.extend(self.rows(&range, 2).await?);
            }
            found.extend(rows_of(&self.finish(cursor, budget).await?));
            assert_eq!(found, rows_of(rest), "a restart after {} ranges and {logged} resumed", committed.len());
        }
        Ok(())
    }

    async fn finish(&self, mut cursor: Box<dyn Cursor>, budget: Budget) -> Result<Vec<Step>> {
        cursor.freeze().await?;
        let mut steps = Vec::new();
        loop {
            let (position, peeked) = (cursor.position(), cursor.peek(budget).await);
            assert_eq!(cursor.position(), position, "the position after `peek`");
            let range = cursor.next(budget).await?;
            assert!(peeked.is_none() || peeked == range, "`peek` gave {peeked:?}, and then `next` {range:?}");
            let Some(range) = range else { break };
            let rows = self.rows(&range, 1).await?;
            if let Budget::Limited { rows: Some(most), .. } = budget {
                assert!(rows.len() as u64 <= most, "a range of {} rows under {budget:?}", rows.len());
            }
            steps.push(Step { range, rows, after: cursor.position() });
            assert!(steps.len() <= 2 * self.expected.len() + 10, "a frozen cursor does not end");
        }
        assert!(!cursor.status().has_backlog(), "a backlog after the last range");
        Ok(steps)
    }

    async fn rows(&self, range: &Range, tasks: usize) -> Result<Vec<String>> {
        let batches = read(self.source, range, tasks, self.scan).await?;
        let schema = self.source.schema().project(&self.scan.columns)?;
        for batch in &batches {
            let found = batch.columns().iter().map(|column| column.data_type());
            assert!(found.eq(schema.fields().iter().map(|field| field.data_type())), "{:?}", batch.schema());
        }
        Ok(rows(&batches))
    }
}
