//! Runs a plan, or does what a command asks.

use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use arrow::datatypes::{Field, Schema};
use futures::TryStreamExt;

use crate::interrupter::Interrupter;
use crate::operation::Operation;
use crate::plan::{Error, Planned, Result, types};
use crate::proto::command::CommandType;
use crate::proto::execute_plan_response::{ArrowBatch, ResponseType, SqlCommandResult};
use crate::proto::plan::OpType;
use crate::proto::{self, Relation};
use crate::resolver::Request;
use crate::session::Session;
use crate::status::{failure, lacking};
use crate::{io, local, statements, streams};

/// About the most rows' worth of bytes in one response.
const RESPONSE_BYTES: usize = 4 << 20;

pub(crate) async fn run(session: Arc<Session>, plan: Option<proto::Plan>, operation: Arc<Operation>) -> Result<()> {
    match plan.and_then(|plan| plan.op_type).ok_or_else(|| lacking("plan"))? {
        OpType::Root(relation) => collect(&session, &relation, &operation).await,
        OpType::Command(command) => {
            let command = command.command_type.ok_or_else(|| lacking("command"))?;
            if let Some(response) = Box::pin(obey(&session, command, &operation)).await? {
                operation.send(response).await;
            }
            Ok(())
        }
        OpType::CompressedOperation(_) => Err(Error::unsupported("a compressed plan")),
    }
}

async fn obey(session: &Arc<Session>, command: CommandType, operation: &Operation) -> Result<Option<ResponseType>> {
    match command {
        CommandType::SqlCommand(sql) => {
            let relation = Some(statements::run(session, sql.input.ok_or_else(|| lacking("SQL"))?).await?);
            return Ok(Some(ResponseType::SqlCommandResult(SqlCommandResult { relation })));
        }
        CommandType::WriteStreamOperationStart(start) => {
            // A task of its own, since a query that was dropped half way through its start would run on unknown.
            let started = tokio::spawn(streams::start(Arc::clone(session), start)).await;
            let started = started.map_err(|error| failure("INTERNAL_ERROR", error.to_string()))??;
            return Ok(Some(ResponseType::WriteStreamOperationStartResult(started)));
        }
        CommandType::StreamingQueryCommand(command) => {
            return Ok(Some(ResponseType::StreamingQueryCommandResult(session.streams.ask_one(command).await?)));
        }
        CommandType::StreamingQueryManagerCommand(command) => {
            return Ok(Some(ResponseType::StreamingQueryManagerCommandResult(session.streams.ask_all(command).await?)));
        }
        CommandType::CheckpointCommand(checkpoint) => return hold(session, checkpoint.relation).await.map(Some),
        CommandType::StreamingQueryListenerBusCommand(command) => {
            session.streams.events.obey(command, operation).await?
        }
        CommandType::RemoveCachedRemoteRelationCommand(remove) => {
            session.held_rows.lock().remove(&remove.relation.unwrap_or_default().relation_id);
        }
        CommandType::CreateDataframeView(view) => {
            let relation = view.input.ok_or_else(|| lacking("plan"))?;
            session.create_view(&view.name, relation, view.is_global, view.replace).await?;
        }
        CommandType::RegisterFunction(function) => session.register(function)?,
        CommandType::WriteOperation(write) => io::save(&Request::new(session)?, write).await?,
        CommandType::WriteOperationV2(write) => io::write_to(&Request::new(session)?, write).await?,
        other => return Err(Error::unsupported(format!("the command {}", proto::arm_name(&other)))),
    }
    Ok(None)
}

async fn collect(session: &Arc<Session>, relation: &Relation, operation: &Operation) -> Result<()> {
    let request = Request::new(session)?;
    let _interrupter = Interrupter::new(&request.scope);
    let Planned { rows, schema, .. } = request.prepare_batch(Some(relation), "this action").await?;
    let mut answer = rows.in_order().execute(None).await?;
    let named = schema.fields().iter().zip(answer.schema.fields());
    let named = named.map(|(own, given)| Field::new(own.name(), local::for_client(given.data_type()), true));
    let named = Arc::new(Schema::new(Vec::from_iter(named)));
    let described = schema.fields().iter().map(|it| Field::clone(it).with_data_type(local::for_client(it.data_type())));
    operation.describe(types::schema_to_proto(&Schema::new(Vec::from_iter(described))));
    // The client wants a batch even of an empty answer.
    send(operation, &RecordBatch::new_empty(Arc::clone(&named))).await?;
    while let Some(batch) = answer.rows.try_next().await? {
        let mut waiting = vec![local::conform(&batch, &named).map_err(rillway::Error::from)?];
        while let Some(batch) = waiting.pop() {
            let sizes = batch.columns().iter().map(|column| column.to_data().get_slice_memory_size().unwrap_or(0));
            match batch.num_rows() / 2 {
                half if half > 0 && sizes.sum::<usize>() > RESPONSE_BYTES => {
                    waiting.extend([copy(&batch, half..batch.num_rows())?, copy(&batch, 0..half)?]);
                }
                _ => send(operation, &batch).await?,
            }
        }
    }
    Ok(())
}

/// A slice of a list would still count all of its values.
fn copy(batch: &RecordBatch, rows: std::ops::Range<usize>) -> Result<RecordBatch> {
    let rows = arrow::array::UInt64Array::from_iter_values(rows.map(|row| row as u64));
    Ok(arrow::compute::take_record_batch(batch, &rows).map_err(rillway::Error::from)?)
}

async fn send(operation: &Operation, rows: &RecordBatch) -> Result<()> {
    let batch = ArrowBatch { row_count: rows.num_rows() as i64, data: local::encode(rows)? };
    operation.send(ResponseType::ArrowBatch(batch)).await;
    Ok(())
}

/// Computes a DataFrame for `checkpoint()`, and keeps its rows until the client lets go of them.
async fn hold(session: &Arc<Session>, relation: Option<Relation>) -> Result<ResponseType> {
    let request = Request::new(session)?;
    let _interrupter = Interrupter::new(&request.scope);
    let answer = request.prepare_batch(relation.as_ref(), "checkpoint()").await?.rows.in_order().execute(None).await?;
    let (rows, relation_id) = ((answer.schema, answer.rows.try_collect().await?), uuid::Uuid::new_v4().to_string());
    session.held_rows.lock().insert(relation_id.clone(), rows);
    let relation = Some(proto::CachedRemoteRelation { relation_id });
    Ok(ResponseType::CheckpointCommandResult(proto::CheckpointCommandResult { relation }))
}
