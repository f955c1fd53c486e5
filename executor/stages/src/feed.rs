//! The batches of a split, of which the first may have been read before their epoch.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use arrow::datatypes::DataType;
use futures::StreamExt;
use rillway_connector::{BatchStream, Findings, OnError, Report, Result, Scan, Split, Wanted};
use tokio::runtime::Handle;

use crate::Stages;
use crate::stages::Reader;

/// A batch, or `None` at the split's end, with what was found on the way to it.
type Portion = (Option<RecordBatch>, Findings);

/// What the routes of `reader` want of its source.
pub(crate) fn scan_of(reader: &Reader) -> Scan {
    let Reader { setup, used, routes, .. } = reader;
    let (schema, prefers_dictionaries) =
        (setup.source.schema(), routes.iter().all(|route| route.pipeline.prefers_dictionaries()));
    let is_text = |column: &usize| prefers_dictionaries && *schema.field(*column).data_type() == DataType::Utf8;
    let dictionaries = used.columns.iter().copied().filter(is_text).collect();
    let wanted = match routes.as_slice() {
        [route] if setup.on_error == OnError::Fail && !used.is_changelog => {
            route.pipeline.wanted(used.columns.iter().map(|&column| schema.field(column).name().as_str()).collect())
        }
        _ => Wanted::Anything,
    };
    Scan { columns: used.columns.clone(), dictionaries, wanted, report: Report::new(setup.on_error) }
}

pub(crate) struct Feed {
    early: VecDeque<Portion>,
    rest: BatchStream,
    report: Report,
}

impl Feed {
    pub(crate) fn open(reader: &Reader, split: &Split, scan: &Scan, runtime: &Handle) -> Result<Self> {
        let rest = runtime.block_on(reader.setup.source.read(split, scan))?;
        Ok(Self { early: VecDeque::new(), rest, report: scan.report.clone() })
    }

    pub(crate) fn next(&mut self, runtime: &Handle) -> Result<Portion> {
        self.early.pop_front().map_or_else(|| self.fetch(runtime), Ok)
    }

    /// Has `portion` come next.
    pub(crate) fn put_back(&mut self, portion: Portion) {
        self.early.push_front(portion);
    }

    fn fetch(&mut self, runtime: &Handle) -> Result<Portion> {
        Ok((runtime.block_on(self.rest.next()).transpose()?, self.report.take()))
    }
}

/// The first batches of some splits, read before it is known that an epoch will have them. No operator has seen them.
#[derive(Default)]
pub struct HeadStart {
    source: String,
    /// With how long each has been read.
    feeds: Vec<(Split, Feed, Duration)>,
}

impl HeadStart {
    /// Reads `splits` of `source` in their order, on this thread, for as long as `goes_on` allows. That is asked before
    /// each batch, with the bytes that are held. A split that fails is left for its task to read, and to report.
    pub fn read(
        stages: &Stages,
        source: &str,
        splits: Vec<Split>,
        runtime: &Handle,
        mut goes_on: impl FnMut(usize) -> bool,
    ) -> Self {
        let (reader, mut feeds, mut bytes) = (&stages.readers[source], Vec::new(), 0);
        for split in splits {
            if !goes_on(bytes) {
                break;
            }
            let began = Instant::now();
            let read = Feed::open(reader, &split, &scan_of(reader), runtime).and_then(|mut feed| {
                while feed.early.back().is_none_or(|(batch, _)| batch.is_some()) && goes_on(bytes) {
                    let portion = feed.fetch(runtime)?;
                    bytes += size_of_portion(&portion);
                    feed.early.push_back(portion);
                }
                Ok(feed)
            });
            let Ok(feed) = read else { break };
            feeds.push((split, feed, began.elapsed()));
        }
        Self { source: source.to_owned(), feeds }
    }

    /// What it has of `split`, and how long that took to read.
    pub(crate) fn take(&mut self, source: &str, split: &Split) -> Option<(Feed, Duration)> {
        let at = self.feeds.iter().position(|(own, ..)| self.source == source && own == split)?;
        let (_, feed, took) = self.feeds.remove(at);
        tracing::debug!("{} batches of a split wait decoded", feed.early.iter().flat_map(|it| &it.0).count());
        Some((feed, took))
    }
}

fn size_of_portion((batch, findings): &Portion) -> usize {
    let texts = findings.kept.iter().flat_map(|bad| [&bad.place, &bad.reason].into_iter().chain(&bad.record));
    batch.as_ref().map_or(0, RecordBatch::get_array_memory_size) + texts.map(String::len).sum::<usize>()
}
