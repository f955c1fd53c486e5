//! The gRPC calls.

use std::sync::Arc;

use rillway_server::Connection;
use tonic::service::Routes;
use tonic::{Request, Response, Status, Streaming};

use crate::host::{Host, session_gone};
use crate::local::Receiver;
use crate::operation::{Operation, Responses};
use crate::plan::Error;
use crate::proto::interrupt_request::{Interrupt, InterruptType};
use crate::proto::release_execute_request::Release;
use crate::proto::spark_connect_service_server::{SparkConnectService, SparkConnectServiceServer};
use crate::proto::{self, artifact_statuses_response, fetch_error_details_response};
use crate::session::Session;
use crate::status::{failure, lacking, status};
use crate::{analyze, execute, limits};

type Reply<T> = Result<Response<T>, Status>;

pub(crate) struct Service {
    pub(crate) host: Arc<Host>,
    /// Whether it is the port of Python workers, which may use a session but neither make, keep nor end one.
    pub(crate) is_for_workers: bool,
}

/// A call in a session, which counts as a sign of the client until it is dropped.
struct Call {
    session: Arc<Session>,
    is_clients: bool,
}

impl Call {
    fn check<T>(&self, result: Result<T, Error>) -> Result<T, Status> {
        result.map_err(|error| self.session.status(&error))
    }

    fn ids(&self) -> (String, String) {
        (self.session.id.clone(), self.session.own_id.clone())
    }

    fn operation(&self, id: &str) -> Option<Arc<Operation>> {
        self.session.operations.lock().get(id).cloned()
    }

    fn read(self, operation: Arc<Operation>, last: Option<&str>) -> Reply<Responses> {
        let session = Arc::clone(&self.session);
        operation.read(last, self).map(Response::new).map_err(|error| session.status(&error))
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        if self.is_clients {
            self.session.note_call(None);
        }
    }
}

/// Opens the request's session, and gives the call and the message.
macro_rules! enter {
    ($service:ident, $request:ident) => {{
        let (_, extensions, message) = $request.into_parts();
        let known_as = message.client_observed_server_side_session_id.as_deref();
        ($service.enter(extensions.get(), &message.session_id, known_as)?, message)
    }};
}

impl Service {
    pub(crate) fn routes(self) -> Routes {
        Routes::new(SparkConnectServiceServer::new(self).max_decoding_message_size(limits::REQUEST_BYTES))
    }

    fn enter(&self, connection: Option<&Connection>, id: &str, known_as: Option<&str>) -> Result<Call, Status> {
        let is_clients = !self.is_for_workers;
        let session =
            if is_clients { self.host.session(id, known_as) } else { self.host.find(id).ok_or_else(session_gone) };
        let session = session.map_err(|error| status(&error, |_| None))?;
        if is_clients {
            session.note_call(connection);
        }
        Ok(Call { session, is_clients })
    }
}

#[tonic::async_trait]
impl SparkConnectService for Service {
    type ExecutePlanStream = Responses;
    type ReattachExecuteStream = Responses;

    async fn execute_plan(&self, request: Request<proto::ExecutePlanRequest>) -> Reply<Responses> {
        let (call, request) = enter!(self, request);
        let id = request.operation_id.unwrap_or_else(|| uuid::Uuid::new_v4().to_string());
        let action = |operation| execute::run(Arc::clone(&call.session), request.plan, operation);
        let operation = call.check(Operation::start(&call.session, id, request.tags, action))?;
        call.read(operation, None)
    }

    async fn reattach_execute(&self, request: Request<proto::ReattachExecuteRequest>) -> Reply<Responses> {
        let (call, request) = enter!(self, request);
        let unknown = || failure("INVALID_HANDLE.OPERATION_NOT_FOUND", "the server does not know the action");
        let operation = call.check(call.operation(&request.operation_id).ok_or_else(unknown))?;
        call.read(operation, request.last_response_id.as_deref())
    }

    async fn release_execute(
        &self,
        request: Request<proto::ReleaseExecuteRequest>,
    ) -> Reply<proto::ReleaseExecuteResponse> {
        // The client sends these in the background, so one may come after its session has ended.
        let proto::ReleaseExecuteRequest { session_id, operation_id, release, .. } = request.into_inner();
        let mut response = proto::ReleaseExecuteResponse { session_id, ..Default::default() };
        if let Some(session) = self.host.find(&response.session_id) {
            let mut operations = session.operations.lock();
            match (release, operations.get(&operation_id).cloned()) {
                (Some(Release::ReleaseUntil(until)), Some(operation)) => {
                    operation.release(&until.response_id).map_err(|error| session.status(&error))?;
                }
                (Some(Release::ReleaseAll(_)), Some(operation)) => {
                    operations.remove(&operation_id);
                    operation.interrupt();
                }
                _ => {}
            }
            (response.server_side_session_id, response.operation_id) = (session.own_id.clone(), Some(operation_id));
        }
        Ok(Response::new(response))
    }

    async fn interrupt(&self, request: Request<proto::InterruptRequest>) -> Reply<proto::InterruptResponse> {
        let (call, request) = enter!(self, request);
        let is_meant = |id: &String, operation: &Operation| match &request.interrupt {
            Some(Interrupt::OperationTag(tag)) => operation.tags.contains(tag),
            Some(Interrupt::OperationId(wanted)) => id == wanted,
            None => request.interrupt_type() == InterruptType::All,
        };
        let mut interrupted_ids = Vec::new();
        for (id, operation) in call.session.operations.lock().iter() {
            if operation.is_running() && is_meant(id, operation) {
                operation.interrupt();
                interrupted_ids.push(id.clone());
            }
        }
        let (session_id, server_side_session_id) = call.ids();
        Ok(Response::new(proto::InterruptResponse { session_id, server_side_session_id, interrupted_ids }))
    }

    async fn analyze_plan(&self, request: Request<proto::AnalyzePlanRequest>) -> Reply<proto::AnalyzePlanResponse> {
        let (call, request) = enter!(self, request);
        let result = Some(call.check(analyze::answer(&call.session, request.analyze).await)?);
        let (session_id, server_side_session_id) = call.ids();
        Ok(Response::new(proto::AnalyzePlanResponse { session_id, server_side_session_id, result }))
    }

    async fn config(&self, request: Request<proto::ConfigRequest>) -> Reply<proto::ConfigResponse> {
        let (call, request) = enter!(self, request);
        let operation = request.operation.and_then(|it| it.op_type).ok_or_else(|| lacking("operation"));
        let pairs = call.check(operation.and_then(|operation| call.session.conf.lock().answer(operation)))?;
        let (session_id, server_side_session_id) = call.ids();
        Ok(Response::new(proto::ConfigResponse { session_id, server_side_session_id, pairs, warnings: Vec::new() }))
    }

    async fn add_artifacts(
        &self,
        request: Request<Streaming<proto::AddArtifactsRequest>>,
    ) -> Reply<proto::AddArtifactsResponse> {
        let (_, extensions, mut messages) = request.into_parts();
        let (mut receiver, mut response) = (Receiver::default(), proto::AddArtifactsResponse::default());
        while let Some(message) = messages.message().await? {
            let known_as = message.client_observed_server_side_session_id.as_deref();
            let call = self.enter(extensions.get(), &message.session_id, known_as)?;
            response.artifacts.extend(call.check(receiver.take(message.payload, &call.session.uploads))?);
            (response.session_id, response.server_side_session_id) = call.ids();
        }
        Ok(Response::new(response))
    }

    async fn artifact_status(
        &self,
        request: Request<proto::ArtifactStatusesRequest>,
    ) -> Reply<proto::ArtifactStatusesResponse> {
        let (call, request) = enter!(self, request);
        let status =
            |name: &str| artifact_statuses_response::ArtifactStatus { exists: call.session.uploads.lock().has(name) };
        let statuses = request.names.iter().map(|name| (name.clone(), status(name))).collect();
        let (session_id, server_side_session_id) = call.ids();
        Ok(Response::new(proto::ArtifactStatusesResponse { session_id, server_side_session_id, statuses }))
    }

    async fn fetch_error_details(
        &self,
        request: Request<proto::FetchErrorDetailsRequest>,
    ) -> Reply<proto::FetchErrorDetailsResponse> {
        let (call, request) = enter!(self, request);
        let error =
            |message| fetch_error_details_response::Error { error_type_hierarchy: vec!["rillway".into()], message };
        let errors = Vec::from_iter(call.session.error_message(&request.error_id).map(error));
        let ((session_id, server_side_session_id), root_error_idx) = (call.ids(), errors.first().map(|_| 0));
        Ok(Response::new(proto::FetchErrorDetailsResponse {
            server_side_session_id,
            session_id,
            root_error_idx,
            errors,
        }))
    }

    async fn release_session(
        &self,
        request: Request<proto::ReleaseSessionRequest>,
    ) -> Reply<proto::ReleaseSessionResponse> {
        let mut response =
            proto::ReleaseSessionResponse { session_id: request.into_inner().session_id, ..Default::default() };
        if let Some(session) = self.host.find(&response.session_id).filter(|_| !self.is_for_workers) {
            response.server_side_session_id = session.own_id.clone();
            // A task of its own, so that the session ends even if the client does not wait.
            let _ = tokio::spawn(async move { session.host.release(&session).await }).await;
        }
        Ok(Response::new(response))
    }
}
