//! Runs an epoch's tasks. Each has a thread to itself, so computing never holds up commits, and a task may simply wait
//! for its source or its sink.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use futures::{StreamExt, stream};
use rillway_connector::{OpenSink, OutputMode};
use rillway_driver::{Error, Result};
use rillway_operators::{JoinTable, Tick};
use rillway_state::Partitioner;
use tokio::runtime::Handle;

use crate::stages::Stages;

/// What all tasks of one epoch share.
#[derive(Clone)]
pub(crate) struct Context {
    pub(crate) stages: Arc<Stages>,
    pub(crate) tables: Arc<HashMap<usize, Arc<JoinTable>>>,
    pub(crate) sinks: Arc<BTreeMap<String, Arc<dyn OpenSink>>>,
    pub(crate) mode: OutputMode,
    pub(crate) partitioner: Partitioner,
    pub(crate) tick: Tick,
    pub(crate) runtime: Handle,
}

/// Runs `task` on each of `inputs`, `threads` at a time, and gives their results in order. It waits for all of them
/// even if one fails.
pub(crate) async fn run_all<I: Send + 'static, T: Send + 'static>(
    context: &Context,
    threads: usize,
    inputs: Vec<I>,
    task: fn(&Context, I) -> rillway_operators::Result<T>,
) -> Result<Vec<T>> {
    let start = |(index, input): (usize, I)| {
        let context = context.clone();
        let run =
            move || rillway_functions::with_processing_time(context.tick.processing_time.0, || task(&context, input));
        async move { (index, tokio::task::spawn_blocking(run).await) }
    };
    let starts: Vec<_> = inputs.into_iter().enumerate().map(start).collect();
    let mut results: Vec<_> = stream::iter(starts).buffer_unordered(threads).collect().await;
    results.sort_by_key(|(index, _)| *index);
    results
        .into_iter()
        .map(|(_, result)| result.map_err(|error| Error::Data(error.to_string()))?.map_err(failure))
        .collect()
}

pub(crate) fn failure(error: rillway_operators::Error) -> Error {
    match error {
        rillway_operators::Error::Connector(error) => error.into(),
        rillway_operators::Error::State(error) => error.into(),
        other => Error::Data(other.to_string()),
    }
}
