//! What a cluster's driver serves: no rows, only where a worker has them.

use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::SchemaRef;
use arrow_flight::{Action, FlightData, PutResult, Ticket};
use async_trait::async_trait;
use rillway_connector::Whereabouts;
use tokio::time::timeout;
use tonic::{Status, Streaming};

use crate::service::{Calls, Replies};

/// How long a client's question waits for a worker.
const PATIENCE: Duration = Duration::from_secs(10);

pub(crate) struct Referral {
    schema: SchemaRef,
    worker: Whereabouts,
    scheme: &'static str,
}

impl Referral {
    pub(crate) fn new(schema: SchemaRef, worker: Whereabouts, is_encrypted: bool) -> Self {
        Self { schema, worker, scheme: if is_encrypted { "grpc+tls" } else { "grpc" } }
    }
}

fn elsewhere() -> Status {
    Status::failed_precondition(
        "the job runs on a cluster, where a worker takes this call. Ask GetFlightInfo here, and connect to the location \
         of its endpoint",
    )
}

#[async_trait]
impl Calls for Referral {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    async fn location(&self) -> Result<Option<String>, Status> {
        let mut worker = self.worker.clone();
        let address = timeout(PATIENCE, worker.wait_for(Option::is_some)).await.ok().and_then(|found| *found.ok()?);
        let address = address.ok_or_else(|| Status::unavailable("no worker serves this now. Ask again"))?;
        Ok(Some(format!("{}://{address}", self.scheme)))
    }

    fn put(&self, _data: Streaming<FlightData>) -> Result<Replies<PutResult>, Status> {
        Err(elsewhere())
    }

    async fn get(self: Arc<Self>, _ticket: Ticket) -> Result<Replies<FlightData>, Status> {
        Err(elsewhere())
    }

    async fn act(self: Arc<Self>, _action: Action) -> Result<(), Status> {
        Err(elsewhere())
    }
}
