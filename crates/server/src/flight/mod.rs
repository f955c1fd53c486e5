//! Arrow Flight SQL.

mod catalog;
mod client;
mod parameters;
mod script;
mod service;
mod text;
mod tickets;

use arrow_flight::flight_service_server::FlightServiceServer;
use rillway::Error;
use tonic::Status;
use tonic::service::Routes;

pub use self::client::{Client, ClientOptions};
pub use self::script::Script;
use self::service::Service;
use crate::limits::FLIGHT_MESSAGE_BYTES;
use crate::{Port, Server};

/// A reason travels in a header, of which clients take little.
const REASON_BYTES: usize = 2 << 10;

impl Server {
    /// Serves Arrow Flight SQL. Dropping the future closes the port and its connections.
    pub async fn serve_flight(&self, port: Port) {
        let service = FlightServiceServer::new(Service::new(self.clone()));
        port.serve_grpc(Routes::new(service.max_decoding_message_size(FLIGHT_MESSAGE_BYTES))).await;
    }
}

fn status(error: impl Into<Error>) -> Status {
    let error = error.into();
    let mut reason = error.to_string();
    reason.truncate(reason.floor_char_boundary(REASON_BYTES));
    if matches!(error, Error::Refused(_)) { Status::invalid_argument(reason) } else { Status::internal(reason) }
}
