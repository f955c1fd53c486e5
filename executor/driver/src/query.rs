//! Everything that one run of a query is given.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rillway_connector::{EventTime, OutputMode, Sink, Source};
use rillway_storage::Folder;

use crate::{Executor, Progress, WatermarkOptions};

/// Gets each epoch's progress, once the epoch's output has been published. An error stops the query.
pub type Listener = Arc<dyn Fn(&Progress) -> Result<(), String> + Send + Sync>;

/// One run of a query. [`Query::recover`] starts it.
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
}

/// A source, and how one query reads it.
#[derive(Clone)]
pub struct QuerySource {
    /// The source.
    pub source: Arc<dyn Source>,
    /// The most rows that an epoch takes of it.
    pub max_rows: Option<u64>,
    /// About the most bytes that an epoch takes of it. This bounds memory while a backlog is caught up.
    pub max_bytes: u64,
    /// Its watermark, if it has one.
    pub watermark: Option<WatermarkOptions>,
}

/// When epochs start.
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
