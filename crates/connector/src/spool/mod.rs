//! Sources that cannot replay: their messages wait in the checkpoint, and are acknowledged only once they are there.

mod cache;
mod cursor;
mod feed;
mod files;
mod intake;
mod run;
mod sweep;
mod window;

use std::net::IpAddr;
use std::sync::{Arc, Weak};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use futures::{FutureExt, StreamExt, TryStreamExt, future, stream};
use parking_lot::Mutex;
use rillway_storage::Folder;
use serde::{Deserialize, Serialize};

use self::cache::Cache;
use self::cursor::{Connecting, SpoolCursor};
pub use self::feed::{Feed, Inbox, Messages};
use self::files::{Files, Name};
use self::run::Run;
use crate::versioned::Versioned;
use crate::{
    BatchStream, Cursor, Error, Hosted, Options, Position, Range, Result, Scan, Seat, Source, SourceContext, Split,
    Whereabouts,
};

/// The most records decoded at once, and the fewest that are worth a task.
const BATCH_RECORDS: u64 = 8192;
const MAX_DEDUP_WINDOW: usize = 100_000_000;

/// The bounds of a [`Spool`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SpoolOptions {
    max_unread: u64,
    dedup_window: usize,
}

impl Default for SpoolOptions {
    fn default() -> Self {
        Self { max_unread: 128 << 20, dedup_window: 1_000_000 }
    }
}

impl SpoolOptions {
    /// Takes the option `max_spool_size`: receiving pauses while this much is stored and in no range. It is 128 MB by
    /// default.
    pub fn read(options: &mut Options) -> Result<Self> {
        let default = Self::default();
        Ok(Self { max_unread: options.bytes("max_spool_size")?.unwrap_or(default.max_unread), ..default })
    }

    /// For a feed with ids, also takes `dedup_window`: how many of the latest ids are remembered, a million by default.
    pub fn read_with_ids(options: &mut Options) -> Result<Self> {
        let window = options.parsed("dedup_window", "a number of messages from 1 to 100000000", |text| {
            text.trim().parse().ok().filter(|ids| (1..=MAX_DEDUP_WINDOW).contains(ids))
        })?;
        let plain = Self::read(options)?;
        Ok(Self { dedup_window: window.unwrap_or(plain.dedup_window), ..plain })
    }
}

/// A source that stores what a [`Feed`] sends in [`SourceContext::scratch`], and so can replay it.
///
/// A message is durable before it is acknowledged or read, and its file goes soon after [`Cursor::discard`]. One that
/// comes again is dropped if its id is among the latest `dedup_window`, across restarts too. The spool holds 32 MB of
/// records in memory, and up to about 60 bytes for each id.
pub struct Spool {
    feed: Arc<dyn Feed>,
    options: SpoolOptions,
    files: Files,
    cache: Arc<Mutex<Cache>>,
    latest_run: Mutex<Weak<Run>>,
    /// The query that this spool serves, and all that have a spool of this feed.
    query: Option<Arc<str>>,
    queries: Arc<Mutex<Vec<Weak<str>>>>,
    /// Whether a worker will fill it, so that a connection from here would only take messages away.
    is_filled_elsewhere: bool,
}

/// The records `from..to`.
#[derive(Serialize, Deserialize)]
struct Span {
    from: u64,
    to: u64,
}

impl Versioned for Span {
    const WHAT: &'static str = "range of spooled messages";
    const VERSION: u64 = 1;
}

/// How many records of which input have been planned.
#[derive(Serialize, Deserialize)]
struct Offset {
    input: String,
    records: u64,
}

impl Versioned for Offset {
    const WHAT: &'static str = "position of a spooled source";
    const VERSION: u64 = 1;
}

/// The records `from..to`, and the first record of each segment that has some of them.
#[derive(Serialize, Deserialize)]
struct Work {
    from: u64,
    to: u64,
    segments: Vec<u64>,
}

impl Versioned for Work {
    const WHAT: &'static str = "split of spooled messages";
    const VERSION: u64 = 1;
}

impl Spool {
    /// Spools `feed`.
    pub fn new(feed: impl Feed, options: SpoolOptions) -> Self {
        let files = Files { folder: Folder::memory(), input: feed.identity() };
        let (cache, latest_run, queries) = Default::default();
        Self {
            feed: Arc::new(feed),
            options,
            files,
            cache,
            latest_run,
            query: None,
            queries,
            is_filled_elsewhere: false,
        }
    }

    /// How many records lie before `position`, if this spool may go on from there.
    fn planned_at(&self, position: Option<&Position>) -> Result<u64> {
        let offset = position.map(|position| Offset::from_json(&position.0)).transpose()?;
        offset.iter().try_for_each(|offset| self.files.check_input(&offset.input))?;
        if self.feed.is_exclusive() {
            self.check_exclusive()?;
        }
        Ok(offset.map_or(0, |offset| offset.records))
    }

    fn cursor(&self, planned: u64, inbox: Connecting) -> SpoolCursor {
        let run = Arc::new(Run::new(self.files.clone(), self.options, Arc::clone(&self.cache), planned));
        *self.latest_run.lock() = Arc::downgrade(&run);
        SpoolCursor::new(run, inbox)
    }

    /// Refuses to take messages that another reader needs, or that nothing would keep.
    fn check_exclusive(&self) -> Result<()> {
        let (what, folder) = (self.feed.describe(), &self.files.folder);
        let Some(query) = &self.query else {
            return Err(Error::Invalid(format!(
                "{what} gives each message only once, so a batch cannot read it. Run the job as a stream with a \
                 checkpoint, under the trigger available-now if it is to end"
            )));
        };
        if let Some(other) = self.queries.lock().iter().filter_map(Weak::upgrade).find(|other| other != query) {
            return Err(Error::Invalid(format!(
                "{what} gives each message to only one reader, and both `{query}` and `{other}` read it. Give each \
                 query a source of its own"
            )));
        }
        if folder.local_path("").is_none() && !folder.is_remote() {
            tracing::warn!("without a checkpoint, a stop loses what was acknowledged to {what} and not yet written");
        }
        Ok(())
    }

    /// The first records of the segments that hold `span`.
    async fn segments(&self, span: &Span) -> Result<Vec<u64>> {
        let known = self.latest_run.lock().upgrade().and_then(|run| {
            let contents = run.contents.borrow();
            let firsts = contents.since(span.from).map(|segment| segment.first).take_while(|first| *first < span.to);
            (contents.head >= span.to).then(|| Vec::from_iter(firsts))
        });
        let mut firsts = known.unwrap_or_default();
        if firsts.is_empty() {
            firsts.extend(self.files.folder.list().await?.iter().filter_map(|file| match Name::parse(&file.name) {
                Some(Name::Segment { first }) => Some(first),
                _ => None,
            }));
            firsts.sort_unstable();
        }
        if firsts.first().is_none_or(|first| *first > span.from) {
            return Err(self.files.lost(&Name::Segment { first: span.from }.text(), "missing"));
        }
        Ok(firsts)
    }
}

/// The records `from..to` of the segment that starts at `first`.
async fn load(files: &Files, cache: &Mutex<Cache>, first: u64, Span { from, to }: Span) -> Result<RecordBatch> {
    let cached = cache.lock().get(first);
    let records = match cached {
        Some(records) => records,
        None => {
            let stored = files.read(&Name::Segment { first }.text()).await?;
            let records = stored.records()?;
            cache.lock().insert(first, records.clone(), stored.bytes as usize);
            records
        }
    };
    let end = first + records.num_rows() as u64;
    if end < to {
        return Err(files.lost(&Name::Segment { first: end }.text(), "missing"));
    }
    Ok(records.slice((from - first) as usize, (to - from) as usize))
}

#[async_trait]
impl Source for Spool {
    fn schema(&self) -> SchemaRef {
        self.feed.schema()
    }

    fn describe(&self) -> String {
        self.feed.describe()
    }

    fn is_changelog(&self) -> bool {
        self.feed.is_changelog()
    }

    fn consumes_input(&self) -> bool {
        true
    }

    fn can_replay(&self) -> bool {
        true
    }

    fn seat(&self) -> Seat {
        self.feed.seat()
    }

    fn for_query(&self, context: &SourceContext) -> Option<Arc<dyn Source>> {
        if self.query.is_some() {
            return None;
        }
        let (query, mut queries) = (Arc::from(context.query.as_str()), self.queries.lock());
        queries.retain(|query| query.strong_count() > 0);
        queries.push(Arc::downgrade(&query));
        Some(Arc::new(Self {
            feed: Arc::clone(&self.feed),
            options: self.options,
            files: Files { folder: context.scratch.clone(), input: self.files.input.clone() },
            cache: Arc::default(),
            latest_run: Mutex::default(),
            query: Some(query),
            queries: Arc::clone(&self.queries),
            is_filled_elsewhere: context.is_read_elsewhere && self.seat() != Seat::Driver,
        }))
    }

    fn join(&self, earlier: &Range, later: &Range) -> Option<Range> {
        let (earlier, later) = (Span::from_json(&earlier.0).ok()?, Span::from_json(&later.0).ok()?);
        (earlier.to == later.from).then(|| Range(Span { from: earlier.from, to: later.to }.to_json()))
    }

    async fn open(&self, position: Option<&Position>) -> Result<Box<dyn Cursor>> {
        let (planned, feed) = (self.planned_at(position)?, Arc::clone(&self.feed));
        let inbox = async move { feed.connect().await };
        let inbox = if self.is_filled_elsewhere { inbox.boxed() } else { future::ok(inbox.await?).boxed() };
        Ok(Box::new(self.cursor(planned, inbox)))
    }

    async fn open_on_worker(&self, position: &Position, host: IpAddr) -> Result<Hosted<Box<dyn Cursor>>> {
        let planned = self.planned_at(Some(position))?;
        let Hosted { opened, address } = self.feed.connect_on_worker(host).await?;
        let mut cursor = self.cursor(planned, future::ok(opened).boxed());
        // The next trigger may be far off.
        cursor.start();
        Ok(Hosted { opened: Box::new(cursor), address })
    }

    async fn refer_clients(&self, to: Whereabouts) -> Result<()> {
        self.feed.refer_clients(to).await
    }

    async fn split(&self, range: &Range, tasks: usize) -> Result<Vec<Split>> {
        let span = Span::from_json(&range.0)?;
        let firsts = self.segments(&span).await?;
        let share = span.to.saturating_sub(span.from).div_ceil(tasks.max(1) as u64).max(BATCH_RECORDS);
        let split = |from: u64| {
            let to = span.to.min(from + share);
            let within =
                firsts.partition_point(|first| *first <= from) - 1..firsts.partition_point(|first| *first < to);
            let work = Work { from, to, segments: firsts[within].to_vec() }.to_json();
            Split { work, weight: to - from, partition: self.files.input.clone() }
        };
        Ok((span.from..span.to).step_by(share as usize).map(split).collect())
    }

    async fn read(&self, split: &Split, scan: &Scan) -> Result<BatchStream> {
        let Work { from, to, segments } = Work::from_json(&split.work)?;
        let mut pieces = Vec::new();
        for (index, &first) in segments.iter().enumerate() {
            let end = segments.get(index + 1).copied().unwrap_or(to);
            let starts = (first.max(from)..end).step_by(BATCH_RECORDS as usize);
            pieces.extend(starts.map(|from| (first, Span { from, to: end.min(from + BATCH_RECORDS) })));
        }
        let reader = Arc::new((self.files.clone(), Arc::clone(&self.cache), Arc::clone(&self.feed), scan.clone()));
        let decoded = stream::iter(pieces).then(move |(first, span)| {
            let reader = Arc::clone(&reader);
            async move {
                let (files, cache, feed, scan) = &*reader;
                feed.decode(&load(files, cache, first, span).await?, scan)
            }
        });
        Ok(decoded.map_ok(|batches| stream::iter(batches).map(Ok)).try_flatten().boxed())
    }
}
