//! What all tasks of one step share.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use rillway_connector::{EventTime, OpenSink};
use rillway_driver::{Error, Result, Work};
use rillway_operators::{JoinTable, Tick};
use tokio::runtime::Handle;
use tracing::Span;

use crate::Statics;

/// What all tasks of one step share.
#[derive(Clone)]
pub struct Context {
    /// The clocks.
    pub tick: Tick,
    pub(crate) tables: Arc<HashMap<usize, Arc<JoinTable>>>,
    pub(crate) sinks: Arc<BTreeMap<String, Arc<dyn OpenSink>>>,
    pub(crate) runtime: Handle,
    /// What tasks log under, on whichever thread they run.
    pub(crate) span: Span,
}

impl Context {
    /// For the tasks of `work` that run once the watermark has come to `watermark`. Sources and sinks run on the
    /// runtime that this is called in.
    pub fn new(work: &Work, watermark: EventTime, statics: &Statics) -> Self {
        let Work { epoch, step, processing_time, .. } = *work;
        let tick = Tick { epoch, step, previous_watermark: work.watermark, watermark, processing_time };
        Self::at(tick, Arc::clone(&work.sinks), statics)
    }

    /// The same, with the clocks and the sinks given one by one.
    pub fn at(tick: Tick, sinks: Arc<BTreeMap<String, Arc<dyn OpenSink>>>, statics: &Statics) -> Self {
        Self { tick, tables: Arc::clone(&statics.tables), sinks, runtime: Handle::current(), span: Span::current() }
    }

    /// Runs operators on this thread, with `now()` giving the step's time.
    pub(crate) fn enter<T>(&self, task: impl FnOnce() -> rillway_operators::Result<T>) -> Result<T> {
        let _runtime = self.runtime.enter();
        rillway_functions::with_processing_time(self.tick.processing_time.0, task).map_err(failure)
    }
}

pub(crate) fn failure(error: rillway_operators::Error) -> Error {
    match error {
        rillway_operators::Error::Connector(error) => error.into(),
        rillway_operators::Error::State(error) => error.into(),
        other => Error::Data(other.to_string()),
    }
}
