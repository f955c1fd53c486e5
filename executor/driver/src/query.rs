//! Everything that one run of a query is given.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rillway_connector::{Budget, EventTime, OutputMode, Seat, Sink, Source};
use rillway_storage::Folder;

use crate::{Cadence, Every, Executor, Progress, WatermarkOptions};

/// Gets each epoch's progress, once the epoch's output has been published. An error stops the query.
pub type Listener = Arc<dyn Fn(&Progress) -> Result<(), String> + Send + Sync>;

/// One run of a query. [`Query::recover`] starts it.
#[non_exhaustive]
pub struct Query {
    /// Its name, for progress reports.
    pub name: String,
    /// Where its log and state are kept. Without one, every run starts from nothing.
    pub checkpoint: Option<Folder>,
    /// Its sources, by name.
    pub sources: BTreeMap<String, QuerySource>,
    /// The name of the sink that gets its answer.
    pub sink: String,
    /// That sink and those for bad and late rows, by name.
    pub sinks: BTreeMap<String, Arc<dyn Sink>>,
    /// What the answer's rows mean.
    pub mode: OutputMode,
    /// Whether its own sink shows rows as they are made, rather than at the commit.
    pub shows_at_once: bool,
    /// Why running epochs again might not rebuild the same state, if it might not.
    pub unrepeatable: Option<String>,
    /// For each state table, what a reader needs to show it without the job. Commits record it unread.
    pub hints: BTreeMap<String, serde_json::Value>,
    /// What it needs in order to take over from another version of itself.
    pub succession: crate::Succession,
    /// When its log and its state are written.
    pub cadence: Cadence,
    /// What its checkpoint records of its sources and sinks, for rollbacks and repairs.
    pub connectors: crate::Connectors,
    /// What stands in for which source, if this run is a backfill.
    pub backfill: Option<String>,
    /// What runs its operators.
    pub executor: Box<dyn Executor>,
    /// When epochs start.
    pub trigger: Trigger,
    /// Whether the stream ends when the run does, so that the watermark passes everything.
    pub drain: bool,
    /// The source of processing time.
    pub clock: Arc<dyn Clock>,
    /// Who gets its progress.
    pub listener: Listener,
    /// The graph that its figures refer to.
    pub pipeline: Arc<crate::progress::Pipeline>,
    /// Who is told all that happens to it.
    pub observer: Option<crate::Observer>,
}

impl Query {
    /// A query named after its one sink, which gets rows of this `mode` from `executor`. It has no source and no
    /// checkpoint until those fields are set.
    pub fn new(name: &str, sink: Arc<dyn Sink>, mode: OutputMode, executor: Box<dyn Executor>) -> Self {
        Self {
            name: name.to_owned(),
            checkpoint: None,
            sources: BTreeMap::new(),
            sink: name.to_owned(),
            sinks: BTreeMap::from([(name.to_owned(), sink)]),
            mode,
            shows_at_once: false,
            unrepeatable: Some("nothing is known of its plan".to_owned()),
            hints: BTreeMap::new(),
            succession: crate::Succession::default(),
            cadence: Cadence::default(),
            connectors: crate::Connectors::default(),
            backfill: None,
            executor,
            trigger: Trigger::default(),
            drain: false,
            clock: Arc::new(SystemClock),
            listener: Arc::new(|_| Ok(())),
            pipeline: Arc::default(),
            observer: None,
        }
    }

    /// How often epochs are committed, at most. An object store bills each request.
    pub(crate) fn commit_period(&self) -> Every {
        let is_remote = self.checkpoint.as_ref().is_some_and(Folder::is_remote);
        let default = if is_remote { Every::Time(Duration::from_secs(1)) } else { Every::EPOCH };
        if self.cadence.is_background { self.cadence.commits.unwrap_or(default) } else { Every::EPOCH }
    }

    /// How many epochs are retained.
    pub(crate) fn retain(&self) -> u64 {
        if self.checkpoint.is_some() { self.cadence.retain } else { 0 }
    }

    /// How often state is saved, if that is not with each commit.
    pub(crate) fn state_period(&self) -> Option<Every> {
        let period = self.cadence.state.filter(|_| self.checkpoint.is_some() && !self.executor.tables().is_empty())?;
        let fleeting = self.sources.iter().find(|(_, binding)| !binding.source.can_replay());
        let obstacle = match fleeting {
            _ if self.executor.is_remote() => Some("a cluster's workers save it as they go".to_owned()),
            _ if self.executor.is_continuous() => Some("the continuous executor does not log its steps".to_owned()),
            Some((name, _)) => Some(format!("the source `{name}` cannot be read again")),
            None => self.unrepeatable.clone(),
        };
        let Some(obstacle) = obstacle else { return Some(period) };
        tracing::warn!(
            "the query `{}` saves its state with each commit, whatever checkpoint.state_every says, because a replay \
             might not rebuild it: {obstacle}",
            self.name
        );
        None
    }
}

/// A source, and how one query reads it.
#[derive(Clone)]
#[non_exhaustive]
pub struct QuerySource {
    /// The source.
    pub source: Arc<dyn Source>,
    /// The most rows that an epoch takes of it.
    pub max_rows: Option<u64>,
    /// About the most bytes that an epoch takes of it. This bounds memory while a backlog is caught up.
    pub max_bytes: Option<u64>,
    /// Its watermark, if it has one.
    pub watermark: Option<WatermarkOptions>,
}

impl QuerySource {
    /// The bound on an epoch's bytes for each [machine](Executor::machines), unless another is set.
    pub const DEFAULT_BYTES: u64 = 128 << 20;

    /// `source`, with a watermark if it has a `delay`, in microseconds.
    pub fn new(source: Arc<dyn Source>, delay: Option<i64>) -> Self {
        let watermark = delay.map(|delay| WatermarkOptions { delay, waits_at_cuts: true, ..Default::default() });
        Self { source, max_rows: None, max_bytes: None, watermark }
    }

    /// The most that an epoch on so many machines takes, if it may have `rows` more.
    pub(crate) fn budget(&self, rows: Option<u64>, machines: usize) -> Budget {
        // A cursor that fetches the records itself holds them all on one.
        let machines = if self.source.seat() == Seat::Driver { machines.max(1) as u64 } else { 1 };
        Budget::Limited { rows, bytes: self.max_bytes.unwrap_or(Self::DEFAULT_BYTES * machines) }
    }
}

/// When epochs start. A continuous executor takes input as it arrives, so there it says when they end.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Trigger {
    /// As soon as there is data.
    #[default]
    Eager,
    /// At most once in each interval.
    Interval(Duration),
    /// One epoch with everything, and then the run ends.
    Once,
    /// As many epochs as the limits ask for, until the input that was there at the start is done.
    AvailableNow,
}

impl FromStr for Trigger {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().to_lowercase().replace('_', "-").as_str() {
            "once" => Ok(Self::Once),
            "available-now" | "availablenow" => Ok(Self::AvailableNow),
            _ => match rillway_time::parse_duration(text).map(u64::try_from) {
                Ok(Ok(0)) => Ok(Self::Eager),
                Ok(Ok(micros)) => Ok(Self::Interval(Duration::from_micros(micros))),
                _ => Err(format!(
                    "'{text}' is not a trigger. Use once, available-now or an interval such as '5 seconds'"
                )),
            },
        }
    }
}

/// The source of processing time. Tests pass their own.
pub trait Clock: Send + Sync {
    /// The time now.
    fn now(&self) -> EventTime;
}

/// The machine's clock.
#[derive(Debug, Clone, Copy, Default)]
pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> EventTime {
        EventTime(SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_micros() as i64))
    }
}
