//! What the driver tells tasks, and what they answer. Nothing here is stored, and all processes are of one release.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use rillway_connector::{Epoch, EventTime, Generation, SinkContext, Split, Staged};
use rillway_driver::progress::Figures;
use rillway_driver::{Error, Outlook, Reading, Work, sink_folder};
use rillway_metrics::LogLine;
use rillway_operators::Tick;
use rillway_planner::Plan;
use rillway_stages::Stages;
use rillway_state::{Manifest, Segment};
use rillway_storage::Folder;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::chore::{Chore, Reply};

/// A job as its user wrote it. Each worker plans it anew, so that `${NAME}` reads the worker's environment.
#[derive(Clone, Serialize, Deserialize)]
pub struct JobFile {
    /// The file's name, for messages.
    pub name: String,
    /// Its contents.
    pub sql: String,
    /// The settings that override its own.
    pub settings: Vec<(String, String)>,
    /// Where its relative paths start.
    pub directory: PathBuf,
    /// The path or URL of its checkpoint. A job without one is refused.
    pub checkpoint: Option<String>,
}

/// Its text may hold a secret.
impl std::fmt::Debug for JobFile {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("JobFile").field("name", &self.name).finish_non_exhaustive()
    }
}

impl JobFile {
    pub(crate) fn checkpoint(&self) -> Result<&str, Error> {
        self.checkpoint.as_deref().ok_or_else(no_checkpoint)
    }
}

pub(crate) fn no_checkpoint() -> Error {
    Error::Refused("a cluster's workers share state and output through the checkpoint. Add --checkpoint".to_owned())
}

/// One run of one query.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Run {
    pub(crate) job: JobFile,
    pub(crate) query: String,
    pub(crate) query_id: String,
    pub(crate) generation: Generation,
    pub(crate) is_continuous: bool,
    /// What tells whether a worker came to the same plan.
    pub(crate) plan: u64,
}

impl Run {
    /// One that is of no query yet.
    pub(crate) fn of(job: JobFile) -> Self {
        let (query, query_id) = Default::default();
        Self { job, query, query_id, generation: Generation(0), is_continuous: false, plan: 0 }
    }

    /// What a sink is told on a worker. `folder` is the query's.
    pub(crate) fn sink_context(&self, folder: &Folder, sink: &str) -> SinkContext {
        let (query_id, scratch) = (self.query_id.clone(), sink_folder(folder, sink));
        SinkContext { query_id, generation: self.generation, is_fresh: false, scratch }
    }
}

pub(crate) fn plan_digest(plan: &Plan, stages: &Stages) -> u64 {
    let sources = Vec::from_iter(stages.sources().map(|(name, source)| (name, source.schema().fields().clone())));
    let tables = Vec::from_iter(stages.tables().into_iter().map(|table| table.spec.name));
    xxh3_64(format!("{} {plan} {sources:?} {tables:?}", env!("CARGO_PKG_VERSION")).as_bytes())
}

/// For each round after the readers', the stages that run in it. A stage runs in the round after the last that feeds it.
pub(crate) fn rounds(stages: &Stages) -> Vec<Vec<usize>> {
    let (mut depths, mut rounds) = (vec![0; stages.count()], Vec::<Vec<usize>>::new());
    for stage in (0..stages.count()).rev() {
        let depth = depths[stage];
        if let Some(consumer) = stages.consumer(stage) {
            depths[consumer] = depths[consumer].max(depth + 1);
        }
        rounds.resize_with(rounds.len().max(depth + 1), Vec::new);
        rounds[depth].push(stage);
    }
    rounds
}

/// What all tasks of one round share.
#[derive(Serialize, Deserialize)]
pub(crate) struct Assignment {
    pub(crate) run: Arc<Run>,
    pub(crate) duty: Duty,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Duty {
    /// Nothing: the grant says which workers there are.
    Survey,
    /// Plan the job.
    Greet,
    /// Free all that is kept of the run.
    Release,
    Epoch(Arc<EpochDuty>, Arc<BTreeMap<String, Manifest>>),
    /// With a number that is the same in each job that asks for it.
    Chore(u64, Box<Chore>),
    /// Connect to the driver, and read what it says for as long as it does.
    Lane {
        driver: SocketAddr,
        token: String,
        source: String,
        number: usize,
    },
}

impl Duty {
    pub(crate) fn mostly_waits(&self) -> bool {
        matches!(self, Self::Chore(_, chore) if !matches!(**chore, Chore::Merge { .. }))
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct EpochDuty {
    pub(crate) step: Step,
    /// `None` if the state is only to be loaded.
    pub(crate) outlook: Option<Outlook>,
    pub(crate) readers: usize,
    pub(crate) partitions: usize,
}

/// The clocks of an epoch or a step, and the files of its static tables.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Step {
    pub(crate) epoch: Epoch,
    pub(crate) number: u32,
    pub(crate) processing_time: EventTime,
    pub(crate) watermark: EventTime,
    pub(crate) tables: Vec<String>,
}

impl Step {
    pub(crate) fn of(work: &Work, tables: Vec<String>) -> Self {
        let Work { epoch, step, processing_time, watermark, .. } = *work;
        Self { epoch, number: step, processing_time, watermark, tables }
    }

    pub(crate) fn tick(&self, watermark: EventTime) -> Tick {
        let (epoch, processing_time) = (self.epoch, self.processing_time);
        Tick { epoch, step: self.number, previous_watermark: self.watermark, watermark, processing_time }
    }
}

/// What one task is told of itself. Ballista numbers each task's partitions anew, so this is all that says which it is.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Order {
    pub(crate) task: usize,
    pub(crate) share: Option<Share>,
    /// The share that it will likely have in the next epoch.
    pub(crate) upcoming: Option<Share>,
    /// The attempt that this one follows. A worker that made it still has what it left.
    pub(crate) base: Option<u64>,
}

/// A reader's share of a source.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Share {
    pub(crate) source: String,
    /// Its number among the source's readers.
    pub(crate) number: usize,
    pub(crate) splits: Vec<Split>,
    pub(crate) horizon: EventTime,
}

impl Share {
    pub(crate) fn weight(&self) -> u64 {
        self.splits.iter().map(|split| split.weight).sum()
    }
}

/// What a lane is told at each step.
#[derive(Serialize, Deserialize)]
pub(crate) struct LaneOrder {
    pub(crate) step: Step,
    pub(crate) splits: Vec<Split>,
    pub(crate) horizon: EventTime,
    pub(crate) ends_epoch: bool,
}

/// What a task tells each task of the next round, which passes it on.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Note {
    /// The sender's round and task.
    pub(crate) from: (usize, usize),
    /// Of all that the sender gave to later tasks.
    pub(crate) digest: u64,
    pub(crate) readings: BTreeMap<String, Reading>,
    /// How many parcels of rows it sent to this partition, by stage.
    pub(crate) parcels: BTreeMap<usize, usize>,
    pub(crate) has_failed: bool,
}

/// Sums up which outputs of earlier tasks were used. A task that ran twice may have given two, as with `rand()`.
pub(crate) fn lineage(digests: impl Iterator<Item = ((usize, usize), u64)>) -> u64 {
    let of = |((round, task), digest): ((usize, usize), u64)| [round as u64, task as u64, digest].map(u64::to_le_bytes);
    digests.map(|sender| xxh3_64(of(sender).as_flattened())).fold(0, u64::wrapping_add)
}

/// What a task tells the driver.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Report {
    /// Its round and task.
    pub(crate) from: (usize, usize),
    pub(crate) worker: String,
    pub(crate) grant: Grant,
    /// Names what it wrote.
    pub(crate) attempt: u64,
    pub(crate) digest: u64,
    pub(crate) lineage: u64,
    pub(crate) millis: f64,
    /// How long its input was read before it began.
    pub(crate) millis_ahead: f64,
    pub(crate) failure: Option<Failure>,
    pub(crate) readings: BTreeMap<String, Reading>,
    pub(crate) watermark: Option<EventTime>,
    pub(crate) writers: Vec<Written>,
    /// For each table, the files of its changes and how many rows it then has.
    pub(crate) state: BTreeMap<String, (Vec<Segment>, u64)>,
    pub(crate) wakes_at: Option<EventTime>,
    pub(crate) reply: Reply,
    pub(crate) figures: Figures,
    pub(crate) logs: Vec<LogLine>,
}

/// What the scheduler adds to a task as it places it.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Grant {
    /// The workers that the run uses, with their cores. Only the first task of a round is told.
    pub(crate) workers: Vec<(String, usize)>,
    /// The slow worker from which it was taken.
    pub(crate) instead_of: Option<String>,
    /// Whether some task of its round has been started twice.
    pub(crate) is_repeated: bool,
    /// Whether Ballista will not try it again.
    pub(crate) is_last_try: bool,
}

/// One writer's end.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Written {
    pub(crate) sink: String,
    pub(crate) outlet: usize,
    pub(crate) rows: u64,
    pub(crate) staged: Option<Staged>,
}

/// A task's error. It travels as data, since Ballista would keep neither its kind nor its wording.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Failure {
    Refused(String),
    Data(String),
    Lasting(String),
    /// Another attempt may succeed.
    Passing(String),
    /// The shuffle gave it too much or too little, as it can after a worker is lost. The job must be submitted again.
    Misdelivered(String),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        use rillway_connector::Error as Connector;
        use rillway_state::Error as State;
        use rillway_storage::Error as Storage;
        let text = error.to_string();
        match error {
            _ if error.is_refusal() => Self::Refused(text),
            Error::Data(_) | Error::Connector(Connector::BadRecord(_)) => Self::Data(text),
            // A state file may have been merged away since the driver named it.
            Error::Connector(Connector::Interrupted(_) | Connector::Storage(Storage::Failed { .. }))
            | Error::State(State::Storage(Storage::Failed { .. }) | State::Damaged { .. } | State::Scratch { .. }) => {
                Self::Passing(text)
            }
            _ => Self::Lasting(text),
        }
    }
}

impl Failure {
    pub(crate) fn on(self, worker: &str) -> Error {
        match self {
            Self::Refused(text) => Error::Refused(format!("on the worker {worker}: {text}")),
            Self::Data(text) => Error::Data(text),
            Self::Lasting(text) | Self::Passing(text) | Self::Misdelivered(text) => {
                Error::Failed(format!("on the worker {worker}: {text}"))
            }
        }
    }
}

/// The error for a message that cannot be written or read.
pub(crate) fn garbled(cause: impl std::fmt::Display) -> Error {
    Error::Failed(format!("a message within the cluster is garbled ({cause}). Run one release on all of its machines"))
}
