//! Flight's calls, of which a source and a sink each serve a few.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use arrow::ipc::writer::IpcWriteOptions;
use arrow_flight::flight_service_server::FlightService;
use arrow_flight::{
    Action, ActionType, Criteria, Empty, FlightData, FlightDescriptor, FlightEndpoint, FlightInfo, HandshakeRequest,
    HandshakeResponse, PollInfo, PutResult, SchemaAsIpc, SchemaResult, Ticket,
};
use async_trait::async_trait;
use futures::stream::BoxStream;
use futures::{StreamExt, stream};
use tokio::sync::watch;
use tonic::{Request, Response, Status, Streaming};

pub(crate) type Replies<T> = BoxStream<'static, Result<T, Status>>;
type Reply<T> = Result<Response<T>, Status>;

/// The calls that differ between a source and a sink.
#[async_trait]
pub(crate) trait Calls: Send + Sync {
    fn schema(&self) -> SchemaRef;

    /// The URI of the server that has the rows, unless that is this one.
    async fn location(&self) -> Result<Option<String>, Status> {
        Ok(None)
    }

    fn put(&self, _data: Streaming<FlightData>) -> Result<Replies<PutResult>, Status> {
        Err(Status::unimplemented("this is a sink. Subscribe to it with DoGet"))
    }

    async fn get(self: Arc<Self>, _ticket: Ticket) -> Result<Replies<FlightData>, Status> {
        Err(only_put())
    }

    async fn act(self: Arc<Self>, _action: Action) -> Result<(), Status> {
        Err(only_put())
    }

    fn actions(&self) -> Vec<ActionType> {
        Vec::new()
    }
}

fn only_put() -> Status {
    Status::unimplemented("this is a source. Push batches to it with DoPut")
}

fn unserved<T>() -> Reply<T> {
    Err(Status::unimplemented(
        "a source serves DoPut, a sink DoGet and DoAction, and both serve GetSchema and GetFlightInfo",
    ))
}

pub(crate) fn internal(cause: impl ToString) -> Status {
    Status::internal(cause.to_string())
}

pub(crate) struct Service(pub(crate) watch::Receiver<Arc<dyn Calls>>);

impl Service {
    fn calls(&self) -> Arc<dyn Calls> {
        Arc::clone(&self.0.borrow())
    }
}

#[async_trait]
impl FlightService for Service {
    type HandshakeStream = Replies<HandshakeResponse>;
    type ListFlightsStream = Replies<FlightInfo>;
    type DoGetStream = Replies<FlightData>;
    type DoPutStream = Replies<PutResult>;
    type DoExchangeStream = Replies<FlightData>;
    type DoActionStream = Replies<arrow_flight::Result>;
    type ListActionsStream = Replies<ActionType>;

    async fn get_schema(&self, _: Request<FlightDescriptor>) -> Reply<SchemaResult> {
        let schema: Result<_, ArrowError> =
            SchemaAsIpc::new(&self.calls().schema(), &IpcWriteOptions::default()).try_into();
        schema.map(Response::new).map_err(internal)
    }

    /// A descriptor's command comes back as the ticket.
    async fn get_flight_info(&self, request: Request<FlightDescriptor>) -> Reply<FlightInfo> {
        let (calls, descriptor) = (self.calls(), request.into_inner());
        let endpoint = FlightEndpoint::new().with_ticket(Ticket::new(descriptor.cmd.clone()));
        let endpoint = calls.location().await?.into_iter().fold(endpoint, FlightEndpoint::with_location);
        let info = FlightInfo::new().try_with_schema(&calls.schema()).map_err(internal)?;
        Ok(Response::new(info.with_descriptor(descriptor).with_endpoint(endpoint)))
    }

    async fn do_put(&self, request: Request<Streaming<FlightData>>) -> Reply<Self::DoPutStream> {
        self.calls().put(request.into_inner()).map(Response::new)
    }

    async fn do_get(&self, request: Request<Ticket>) -> Reply<Self::DoGetStream> {
        self.calls().get(request.into_inner()).await.map(Response::new)
    }

    async fn do_action(&self, request: Request<Action>) -> Reply<Self::DoActionStream> {
        self.calls().act(request.into_inner()).await?;
        Ok(Response::new(stream::empty().boxed()))
    }

    async fn list_actions(&self, _: Request<Empty>) -> Reply<Self::ListActionsStream> {
        Ok(Response::new(stream::iter(self.calls().actions()).map(Ok).boxed()))
    }

    async fn handshake(&self, _: Request<Streaming<HandshakeRequest>>) -> Reply<Self::HandshakeStream> {
        unserved()
    }

    async fn list_flights(&self, _: Request<Criteria>) -> Reply<Self::ListFlightsStream> {
        unserved()
    }

    async fn poll_flight_info(&self, _: Request<FlightDescriptor>) -> Reply<PollInfo> {
        unserved()
    }

    async fn do_exchange(&self, _: Request<Streaming<FlightData>>) -> Reply<Self::DoExchangeStream> {
        unserved()
    }
}
