//! `writeStream.start()`.

use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::SchemaRef;
use parking_lot::Mutex;
use rillway::{DataFrame, Executor, Folder, RunOptions, StreamWriter, TableKind, Trigger};
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::progress::{Reports, now};
use super::stream::Stream;
use crate::host::session_gone;
use crate::interrupter::Interrupter;
use crate::io::{Options, Target, location, note};
use crate::plan::{Error, Result};
use crate::proto::streaming_foreach_function::Function;
use crate::proto::write_stream_operation_start::{SinkDestination, Trigger as Asked};
use crate::proto::{self, StreamingForeachFunction, StreamingQueryEventType, WriteStreamOperationStart as Start};
use crate::resolver::Request;
use crate::session::Session;
use crate::tables::Table;
use crate::views::{self, View};
use crate::{conf, python};

/// The name of a query's sink, and so of its folder in the checkpoint. It is not `queryName`, which may change.
const SINK: &str = "query";
/// Under a continuous trigger, the longest that rows wait in a sink which shows them only at a commit.
const CONTINUOUS_EPOCH: Duration = Duration::from_secs(1);

pub(crate) async fn start(session: Arc<Session>, start: Start) -> Result<proto::WriteStreamOperationStartResult> {
    let request = Request::new(&session)?;
    let interrupter = Interrupter::new(&request.scope);
    let rows = request.prepare(start.input.as_ref()).await?.rows;
    if !rows.is_streaming() {
        let message = "`writeStream` can be called only on a streaming DataFrame. Use `write`";
        return Err(Error::analysis("WRITE_STREAM_NOT_ALLOWED", message));
    }
    let name = Some(start.query_name.clone()).filter(|name| !name.is_empty());
    let mut options = Options::new(&start.options);
    let name = name.or(options.take("queryName"));
    let in_default = |root| format!("{root}/{}", name.clone().unwrap_or_else(|| uuid::Uuid::new_v4().to_string()));
    let checkpoint = options.take("checkpointLocation").or_else(|| request.conf.get(conf::CHECKPOINTS).map(in_default));
    options.pass_over(&["asyncProgressTrackingEnabled", "asyncProgressTrackingCheckpointIntervalMs"]);

    let mut run = RunOptions::default();
    (run.trigger, run.executor) = trigger(start.trigger.as_ref())?;
    run.allow_drop = options.flag("allowDrop")?.unwrap_or(false);
    run.partitions = request.conf.partitions()?.unwrap_or(run.partitions);
    if let Some(path) = checkpoint {
        run.checkpoint = Some(checkpoint_at(&location(&path)).await?);
    }
    let schema = rows.schema();
    let (writer, folder) = writer(&request, &start, rows, options, name.as_deref(), &mut run).await?;
    let stream = launch(&request, &writer.query()?, name, run).await?;
    interrupter.spare();
    if let Some(folder) = folder {
        note::write(&folder, &schema).await;
    }

    let id = stream.id.clone();
    let event = json!({ "id": id.id, "runId": id.run_id, "name": stream.name, "timestamp": now() });
    let (name, query_started_event_json) = (stream.name.clone().unwrap_or_default(), Some(event.to_string()));
    Ok(proto::WriteStreamOperationStartResult { query_id: Some(id), name, query_started_event_json })
}

fn trigger(asked: Option<&Asked>) -> Result<(Trigger, Executor)> {
    let interval = |text: &str| text.parse::<Trigger>().map_err(Error::invalid);
    Ok(match asked {
        None => (Trigger::Eager, Executor::MicroBatch),
        Some(Asked::Once(_)) => (Trigger::Once, Executor::MicroBatch),
        Some(Asked::AvailableNow(_)) => (Trigger::AvailableNow, Executor::MicroBatch),
        Some(Asked::ProcessingTimeInterval(text)) => (interval(text)?, Executor::MicroBatch),
        Some(Asked::ContinuousCheckpointInterval(text) | Asked::RealTimeBatchDuration(text)) => {
            (interval(text)?, Executor::Continuous)
        }
    })
}

async fn checkpoint_at(path: &str) -> Result<Folder> {
    let folder = Folder::open(path).map_err(|error| Error::invalid(error.to_string()))?;
    // Starting afresh beside it would write again all that Spark has written.
    if folder.stat("metadata").await.is_ok_and(|found| found.is_some()) {
        return Err(Error::unsupported(format!("going on from Spark's own checkpoint, {folder},")));
    }
    Ok(folder)
}

/// Gives the sink, and the folder of its files if it has one.
async fn writer(
    request: &Request,
    start: &Start,
    mut rows: DataFrame,
    mut options: Options,
    name: Option<&str>,
    run: &mut RunOptions,
) -> Result<(StreamWriter, Option<String>)> {
    if !start.clustering_column_names.is_empty() {
        return Err(Error::unsupported("clusterBy"));
    }
    let mode = if start.output_mode.is_empty() { "append".to_owned() } else { start.output_mode.to_lowercase() };
    if !["append", "update", "complete", "changelog"].contains(&mode.as_str()) {
        return Err(Error::invalid(format!("there is no output mode `{mode}`. Use append, update or complete")));
    }
    options.set("output_mode", &mode);
    let (format, partition_by) =
        (Some(start.format.as_str()).filter(|it| !it.is_empty()), start.partitioning_column_names.clone());
    let mut target = match (&start.sink_destination, start.foreach_batch.as_ref().or(start.foreach_writer.as_ref())) {
        (_, Some(function)) => {
            if !partition_by.is_empty() {
                return Err(Error::unsupported("partitionBy with foreach or foreachBatch"));
            }
            shorten_epochs(run);
            // The function says where rows go.
            options.pass_over(&["path"]);
            let writer = foreach(request, rows, function, start.foreach_batch.is_some()).await?;
            return Ok((options.pairs()?.iter().fold(writer, |writer, (key, value)| writer.option(key, value)), None));
        }
        (Some(SinkDestination::TableName(table)), _) => {
            let table = Table::new(&request.session, table)?;
            if table.exists() {
                rows = table.fit(request, rows, true).await?;
            }
            table.target(format, options, partition_by)?
        }
        (Some(SinkDestination::Path(path)), _) => {
            Target::new(&request.conf, format, Some(path.clone()), options, partition_by)
        }
        (None, _) => Target::new(&request.conf, format, None, options, partition_by),
    };
    if target.is_durable()? && run.checkpoint.is_none() {
        let message = format!("checkpointLocation must be specified, as an option or as {}", conf::CHECKPOINTS);
        return Err(Error::analysis("STREAMING_CHECKPOINT_MISSING", message));
    }
    // As in Spark, a continuous query shows each row as it is made, at least once.
    if run.executor == Executor::Continuous && target.can_forward() && ["append", "update"].contains(&mode.as_str()) {
        target.options.default_to("delivery", "at_once");
    } else {
        shorten_epochs(run);
    }
    let unnamed = || {
        Error::analysis("MEMORY_SINK_NEEDS_NAME", "queryName must be specified for the memory sink, to name its table")
    };
    let sink = if target.format == "memory" { views::key(name.ok_or_else(unnamed)?) } else { SINK.to_owned() };
    let folder = target.folder();
    Ok((target.writer(rows, &sink)?, folder))
}

fn shorten_epochs(run: &mut RunOptions) {
    if let (Executor::Continuous, Trigger::Interval(interval)) = (run.executor, run.trigger) {
        run.trigger = Trigger::Interval(interval.min(CONTINUOUS_EPOCH));
    }
}

async fn foreach(
    request: &Request,
    rows: DataFrame,
    function: &StreamingForeachFunction,
    is_by_batch: bool,
) -> Result<StreamWriter> {
    let Some(Function::PythonFunction(function)) = &function.function else {
        return Err(Error::unsupported("a sink's function that is not in Python"));
    };
    let (schema, writer) = (rows.schema(), rows.write_stream(SINK));
    let schema_of = move |rows: &[arrow::array::RecordBatch]| {
        rows.first().map_or_else(|| SchemaRef::clone(&schema), |it| it.schema())
    };
    if !is_by_batch {
        let function = request.scope.foreach(python::sink_code("foreach", function))?;
        return Ok(writer.foreach_batch(move |epoch, rows| {
            let function = function.clone();
            async move { Ok(function.call(epoch.0, rows).await?) }
        }));
    }
    let url = request.session.host.worker_url(&request.session).await?;
    let function = request.scope.foreach_batch(python::sink_code("foreachBatch", function), url)?;
    let session = Arc::downgrade(&request.session);
    Ok(writer.foreach_batch(move |epoch, rows| {
        let (function, session, schema) = (function.clone(), session.upgrade(), schema_of(&rows));
        async move {
            let (session, id) = (session.ok_or("the session has ended")?, uuid::Uuid::new_v4().to_string());
            session.held_rows.lock().insert(id.clone(), (schema, rows));
            let result = function.call(epoch.0, &id).await;
            session.held_rows.lock().remove(&id);
            Ok(result?)
        }
    }))
}

/// Stops the run that has `checkpoint`, as Spark does. It may be one that a vanished client left.
async fn make_way(
    request: &Request,
    query: &rillway::Query,
    name: Option<&str>,
    checkpoint: Option<&String>,
) -> Result<()> {
    if let Some(name) =
        name.filter(|name| request.session.streams.active().iter().any(|it| it.name.as_deref() == Some(name)))
    {
        return Err(Error::invalid(format!(
            "Cannot start query with name {name} as a query with that name is already active"
        )));
    }
    let active = Vec::from_iter(request.session.host.sessions().iter().flat_map(|session| session.streams.active()));
    for earlier in active.iter().filter(|stream| checkpoint.is_some() && stream.checkpoint.as_ref() == checkpoint) {
        if !request.conf.is(conf::STOPS_EARLIER_RUN, "true") {
            return Err(Error::invalid(format!(
                "the query {} is already active on this checkpoint. Stop it",
                earlier.id.id
            )));
        }
        // A query that would be refused stops no other.
        query.explain().await?;
        earlier.stop().await;
    }
    Ok(())
}

async fn launch(
    request: &Request,
    query: &rillway::Query,
    name: Option<String>,
    mut run: RunOptions,
) -> Result<Arc<Stream>> {
    let (session, server) = (&request.session, &request.session.host.server);
    let checkpoint = run.checkpoint.as_ref().map(Folder::to_string);
    make_way(request, query, name.as_deref(), checkpoint.as_ref()).await?;
    let shown = session.host.reserve_name(name.as_deref().unwrap_or("pyspark"));
    if session.closing.is_cancelled() {
        return Err(session_gone());
    }
    let reports = Arc::new(Reports::new(name.clone(), request.conf.recent_reports()?));
    let (kept, listeners) = (Arc::clone(&reports), Arc::downgrade(session));
    run.listener = Some(Arc::new(move |progress| {
        kept.add(progress);
        if let Some(session) = listeners.upgrade() {
            let event = || json!({ "progress": kept.json(progress) });
            session.streams.events.post(StreamingQueryEventType::QueryProgressEvent, event);
        }
        Ok(())
    }));
    let announced = CancellationToken::new();
    session.streams.events.pause_until(&announced);
    let handle = server.attach(&shown.name, query, run).await.inspect_err(|_| announced.cancel())?;
    for table in handle.tables().iter().filter(|table| table.kind == TableKind::Sink) {
        session.views.lock().insert(views::key(&table.name), Arc::new(View::Table(table.provider())));
    }
    let plan = format!("== Physical Plan ==\n{}", server.query(&shown.name).and_then(|it| it.plan).unwrap_or_default());
    let stream = Arc::new(Stream {
        id: proto::StreamingQueryInstanceId { id: handle.id().to_owned(), run_id: handle.run_id().to_owned() },
        name,
        plan,
        checkpoint,
        reports,
        announced,
        handle: Mutex::new(Some(handle.clone())),
        stopping: session.closing.child_token(),
        outcome: tokio::sync::watch::Sender::new(None),
    });
    session.streams.add(Arc::clone(&stream));
    tokio::spawn(Arc::clone(&stream).follow(Arc::clone(session), handle, request.scope.clone()));
    Ok(stream)
}
