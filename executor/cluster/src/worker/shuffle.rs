//! Ballista's service for shuffled rows, with a short way for few rows.
//!
//! Its own takes a buffer of 8 MB and several threads for each fetch, which costs more than a small task does.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::net::SocketAddr;

use arrow_flight::flight_service_server::{FlightService, FlightServiceServer};
use arrow_flight::{
    Action, ActionType, Criteria, Empty, FlightData, FlightDescriptor, FlightInfo, HandshakeRequest, HandshakeResponse,
    PollInfo, PutResult, SchemaResult, Ticket,
};
use async_trait::async_trait;
use ballista_core::error::BallistaError;
use ballista_core::execution_plans::create_shuffle_path;
use ballista_core::execution_plans::sort_shuffle::{ShuffleIndex, get_index_path};
use ballista_core::serde::decode_protobuf;
use ballista_core::serde::scheduler::{Action as Fetch, ShuffleFileKind, ShuffleLayout};
use ballista_core::utils::{GrpcServerConfig, create_grpc_server};
use ballista_executor::flight_service::BallistaFlightService;
use ballista_executor::shutdown::Shutdown;
use tokio::task::JoinHandle;
use tonic::{Request, Response, Status, Streaming};

use crate::scheduler::MAX_MESSAGE_BYTES;

/// This much is read at once, from a file that was just written.
const FEW_BYTES: u64 = 1 << 20;

type Reply<T> = Result<Response<T>, Status>;
type Replies<T> = std::pin::Pin<Box<dyn futures::Stream<Item = Result<T, Status>> + Send>>;

pub(super) fn serve(
    folder: String,
    address: SocketAddr,
    mut shutdown: Shutdown,
    config: GrpcServerConfig,
) -> JoinHandle<Result<(), BallistaError>> {
    let service = FlightServiceServer::new(Shuffle { ballista: BallistaFlightService::new(folder.clone()), folder });
    let server = create_grpc_server(&config).add_service(service.max_encoding_message_size(MAX_MESSAGE_BYTES as usize));
    tokio::spawn(async move {
        server.serve_with_shutdown(address, shutdown.recv()).await.map_err(BallistaError::TonicError)
    })
}

struct Shuffle {
    folder: String,
    ballista: BallistaFlightService,
}

impl Shuffle {
    /// The bytes that `action` asks for, if they are few. All else, errors too, is left to Ballista.
    fn few(&self, action: &Action) -> Option<Vec<u8>> {
        let Fetch::FetchPartition { job_id, stage_id, partition_id, file_id, layout, file_kind, byte_ranges, .. } =
            decode_protobuf(&action.body).ok()?;
        if action.r#type != "IO_BLOCK_TRANSPORT"
            || !matches!(file_kind, ShuffleFileKind::Data)
            || !byte_ranges.is_empty()
        {
            return None;
        }
        let is_shared = matches!(layout, ShuffleLayout::Sort);
        let path = create_shuffle_path(&self.folder, &job_id, stage_id, partition_id, file_id, is_shared).ok()?;
        let mut file = File::open(&path).ok()?;
        // A file of several partitions starts with the columns of all.
        let (header, start, end) = if is_shared {
            let index = ShuffleIndex::read_from_file(&get_index_path(&path)).ok();
            let index = index.filter(|index| partition_id < index.partition_count())?;
            let (start, end) = index.get_partition_range(partition_id);
            (index.header_end_offset() as u64, start as u64, end as u64)
        } else {
            (0, 0, file.metadata().ok()?.len())
        };
        let length = Some(header + end.checked_sub(start)?).filter(|&length| length <= FEW_BYTES)?;
        let mut bytes = vec![0; length as usize];
        let (first, rest) = bytes.split_at_mut(header as usize);
        file.read_exact(first).and_then(|()| file.seek(SeekFrom::Start(start))).ok()?;
        file.read_exact(rest).ok().map(|()| bytes)
    }
}

fn unserved<T>() -> Reply<T> {
    Err(Status::unimplemented("a worker serves only blocks of shuffled rows"))
}

#[async_trait]
impl FlightService for Shuffle {
    type DoActionStream = Replies<arrow_flight::Result>;
    type DoExchangeStream = Replies<FlightData>;
    type DoGetStream = Replies<FlightData>;
    type DoPutStream = Replies<PutResult>;
    type HandshakeStream = Replies<HandshakeResponse>;
    type ListActionsStream = Replies<ActionType>;
    type ListFlightsStream = Replies<FlightInfo>;

    async fn do_action(&self, request: Request<Action>) -> Reply<Self::DoActionStream> {
        match self.few(request.get_ref()) {
            Some(bytes) => Ok(Response::new(Box::pin(futures::stream::iter([Ok(arrow_flight::Result::new(bytes))])))),
            None => self.ballista.do_action(request).await,
        }
    }

    async fn do_get(&self, _: Request<Ticket>) -> Reply<Self::DoGetStream> {
        unserved()
    }

    async fn do_put(&self, _: Request<Streaming<FlightData>>) -> Reply<Self::DoPutStream> {
        unserved()
    }

    async fn do_exchange(&self, _: Request<Streaming<FlightData>>) -> Reply<Self::DoExchangeStream> {
        unserved()
    }

    async fn handshake(&self, _: Request<Streaming<HandshakeRequest>>) -> Reply<Self::HandshakeStream> {
        unserved()
    }

    async fn list_actions(&self, _: Request<Empty>) -> Reply<Self::ListActionsStream> {
        unserved()
    }

    async fn list_flights(&self, _: Request<Criteria>) -> Reply<Self::ListFlightsStream> {
        unserved()
    }

    async fn get_schema(&self, _: Request<FlightDescriptor>) -> Reply<SchemaResult> {
        unserved()
    }

    async fn get_flight_info(&self, _: Request<FlightDescriptor>) -> Reply<FlightInfo> {
        unserved()
    }

    async fn poll_flight_info(&self, _: Request<FlightDescriptor>) -> Reply<PollInfo> {
        unserved()
    }
}
