//! DoGet, and the action by which a subscriber says how far it has come.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use arrow::ipc::writer::IpcWriteOptions;
use arrow_flight::utils::batches_to_flight_data;
use arrow_flight::{Action, ActionType, FlightData, SchemaAsIpc, Ticket};
use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use serde_json::json;
use tonic::Status;

use super::outbox::{Outbox, Phase};
use crate::service::{Calls, Replies, internal};

const ACKNOWLEDGE: &str = "acknowledge";

/// A ticket, or the body of an acknowledgement.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Request {
    subscriber: Option<String>,
    position: Option<String>,
}

impl Request {
    fn parse(bytes: &[u8]) -> Result<Self, Status> {
        if bytes.is_empty() {
            return Ok(Self::default());
        }
        serde_json::from_slice(bytes).map_err(|cause| {
            Status::invalid_argument(format!(r#"{cause}. Send JSON: {{"subscriber": "…", "position": "…"}}"#))
        })
    }
}

impl Outbox {
    /// The subscriber that a request means, which it need not name if there is only one.
    fn subscriber(&self, name: Option<&str>) -> Result<String, Status> {
        let all = &self.settings.subscribers;
        let found = name.map_or_else(|| all.first().filter(|_| all.len() == 1), |name| all.get(name));
        found.cloned().ok_or_else(|| {
            let all = Vec::from_iter(all.iter().map(String::as_str)).join(", ");
            Status::invalid_argument(format!("\"subscriber\" must be one of the sink's `subscribers`: {all}"))
        })
    }

    /// The number of the piece at `position`.
    async fn number(&self, position: &str) -> Result<u64, Status> {
        let parts = position.rsplit_once(':').and_then(|(query, number)| Some((query, number.parse().ok()?)));
        let is_known = |number| number <= self.state.borrow().horizon;
        if parts.is_some_and(|(query, number)| query == self.query_id && !is_known(number)) {
            self.refresh().await.map_err(internal)?;
        }
        match parts {
            Some((query, number)) if query == self.query_id && is_known(number) => Ok(number),
            Some(_) => Err(Status::failed_precondition(
                "the position comes from another checkpoint than this query's. Start over without one",
            )),
            None => Err(Status::invalid_argument("\"position\" must be one from a batch's app_metadata")),
        }
    }

    fn check_kept(&self, after: u64) -> Result<(), Status> {
        if after >= self.state.borrow().floor() {
            return Ok(());
        }
        Err(Status::out_of_range(
            "every subscriber has acknowledged the rows after this position, so they are gone. Subscribe without a \
             position to go on after them",
        ))
    }

    /// Waits for the piece after `after`, and gives its columns and its messages, or `None` at the end of the run.
    async fn piece_after(&self, after: u64) -> Result<Option<(SchemaRef, Vec<FlightData>)>, Status> {
        let mut changes = self.state.subscribe();
        let state = changes.wait_for(|state| state.head > after || state.phase != Phase::Running).await;
        match state.map(|state| (state.phase, state.head > after)).map_err(internal)? {
            (Phase::Interrupted, _) => {
                return Err(Status::unavailable("the query has stopped. Subscribe to its next run"));
            }
            (_, false) => return Ok(None),
            _ => {}
        }
        let (label, rows) = match self.files.read_piece(after + 1).await {
            Ok(piece) => piece,
            Err(cause) => return self.check_kept(after).and(Err(internal(cause))),
        };
        let schema = rows.schema();
        let mut messages = batches_to_flight_data(&schema, vec![rows]).map_err(internal)?.split_off(1);
        let position = format!("{}:{}", self.query_id, after + 1);
        if let Some(batch) = messages.last_mut() {
            let metadata = json!({ "position": position, "epoch": label.epoch, "ends_epoch": label.ends_epoch });
            batch.app_metadata = metadata.to_string().into();
        }
        Ok(Some((schema, messages)))
    }
}

#[async_trait]
impl Calls for Outbox {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.settings.schema)
    }

    async fn get(self: Arc<Self>, ticket: Ticket) -> Result<Replies<FlightData>, Status> {
        let Request { subscriber, position } = Request::parse(&ticket.ticket)?;
        let subscriber = self.subscriber(subscriber.as_deref())?;
        // It may come from a worker that had the outbox before.
        self.refresh().await.map_err(internal)?;
        let after = match position {
            Some(position) => self.number(&position).await?,
            None => self.state.borrow().acknowledged[&subscriber],
        };
        self.check_kept(after)?;
        // Rows that an earlier query left keep their columns.
        let is_behind = self.state.borrow().head > after;
        let first = if is_behind { self.piece_after(after).await? } else { None };
        let schema = first.map_or_else(|| self.schema(), |(schema, _)| schema);
        let header = FlightData::from(SchemaAsIpc::new(&schema, &IpcWriteOptions::default()));
        let pieces = stream::try_unfold((self, schema, after), |(outbox, schema, after)| async move {
            match outbox.piece_after(after).await? {
                None => Ok(None),
                Some((columns, _)) if columns != schema => {
                    Err(Status::aborted("the query's columns change here. Subscribe again from this position"))
                }
                Some((_, messages)) => Ok(Some((stream::iter(messages).map(Ok), (outbox, schema, after + 1)))),
            }
        });
        Ok(stream::iter([Ok(header)]).chain(pieces.try_flatten()).boxed())
    }

    async fn act(self: Arc<Self>, action: Action) -> Result<(), Status> {
        if action.r#type != ACKNOWLEDGE {
            return Err(Status::unimplemented(format!("the only action is '{ACKNOWLEDGE}'")));
        }
        let Request { subscriber, position } = Request::parse(&action.body)?;
        let (subscriber, number) =
            (self.subscriber(subscriber.as_deref())?, self.number(&position.unwrap_or_default()).await?);
        // A task of its own, so that a client that leaves does not cut it short.
        let stored = tokio::spawn(async move { self.acknowledge(subscriber, number).await });
        stored.await.map_err(internal)?.map_err(internal)
    }

    fn actions(&self) -> Vec<ActionType> {
        let description = r#"Frees the rows up to a position. The body is {"subscriber": "…", "position": "…"}"#;
        vec![ActionType { r#type: ACKNOWLEDGE.into(), description: description.into() }]
    }
}
