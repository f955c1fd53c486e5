//! One client's settings, views, functions, actions and queries.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use parking_lot::Mutex;
use rillway_python::{Scope, Udf};
use rillway_server::Connection;
use tokio_util::sync::CancellationToken;
use tonic::Status;

use crate::conf::Conf;
use crate::host::Host;
use crate::io::RateBatches;
use crate::local::Uploads;
use crate::operation::Operation;
use crate::plan::{Error, Result};
use crate::proto::CommonInlineUserDefinedFunction as Function;
use crate::streams::Streams;
use crate::views::Views;
use crate::{limits, python};

/// How many long messages of errors are kept for the client to fetch.
const KEPT_ERRORS: usize = 32;

pub(crate) struct Session {
    pub(crate) host: Arc<Host>,
    /// The client's name for it.
    pub(crate) id: String,
    /// Ours, by which a client notices that its name now stands for another session.
    pub(crate) own_id: String,
    pub(crate) conf: Mutex<Conf>,
    pub(crate) views: Mutex<Views>,
    pub(crate) uploads: Mutex<Uploads>,
    /// Rows that the client refers to by an id: an epoch of `foreachBatch`, or what `checkpoint()` computed.
    pub(crate) held_rows: Mutex<HashMap<String, (SchemaRef, Vec<RecordBatch>)>>,
    pub(crate) operations: Mutex<HashMap<String, Arc<Operation>>>,
    pub(crate) streams: Streams,
    /// Cancelled when it begins to end.
    pub(crate) closing: CancellationToken,
    engine: Mutex<Engine>,
    errors: Mutex<VecDeque<(String, String)>>,
    attendance: Mutex<Attendance>,
}

/// The engine's session takes milliseconds to make, so it is kept for as long as its settings hold.
#[derive(Default)]
struct Engine {
    functions: BTreeMap<String, Function>,
    made: Option<(Vec<(String, String)>, rillway::Session)>,
}

struct Attendance {
    connections: Vec<Connection>,
    last_call: Instant,
    alone_since: Option<Instant>,
}

impl Session {
    pub(crate) fn new(host: Arc<Host>, id: &str) -> Arc<Self> {
        Arc::new(Self {
            host,
            id: id.to_owned(),
            own_id: uuid::Uuid::new_v4().to_string(),
            conf: Mutex::default(),
            views: Mutex::default(),
            uploads: Mutex::default(),
            held_rows: Mutex::default(),
            operations: Mutex::default(),
            streams: Streams::default(),
            closing: CancellationToken::new(),
            engine: Mutex::default(),
            errors: Mutex::default(),
            attendance: Mutex::new(Attendance {
                connections: Vec::new(),
                last_call: Instant::now(),
                alone_since: None,
            }),
        })
    }

    /// The engine's session under `conf`, with the registered functions, and a scope for one request's Python work.
    pub(crate) fn engine(&self, conf: &Conf) -> Result<(rillway::Session, Scope)> {
        let paths = self.uploads.lock().python_paths();
        let (mut engine, pairs) = (self.engine.lock(), conf.engine_pairs());
        let scope_for = |session: &rillway::Session| {
            self.host.python.scope(session.catalog().time_zone(), conf.all()).with_paths(paths.clone())
        };
        let session = match &engine.made {
            Some((made_with, session)) if *made_with == pairs => session.clone(),
            _ => {
                let connectors = self.host.server.registry().clone().with(RateBatches);
                let mut session = rillway::Session::new(connectors, conf.settings()?)?;
                let scope = scope_for(&session);
                engine.functions.values().try_for_each(|function| register(&mut session, &scope, function))?;
                engine.made = Some((pairs, session.clone()));
                session
            }
        };
        let scope = scope_for(&session);
        Ok((session, scope))
    }

    pub(crate) fn register(&self, function: Function) -> Result<()> {
        let conf = self.conf.lock().clone();
        let (mut trial, scope) = self.engine(&conf)?;
        register(&mut trial, &scope, &function)?;
        let mut engine = self.engine.lock();
        engine.functions.insert(function.function_name.to_lowercase(), function);
        engine.made = None;
        Ok(())
    }

    pub(crate) fn status(&self, error: &Error) -> Status {
        crate::status::status(error, |message| {
            let (mut errors, id) = (self.errors.lock(), uuid::Uuid::new_v4().to_string());
            errors.push_front((id.clone(), message));
            errors.truncate(KEPT_ERRORS);
            Some(id)
        })
    }

    pub(crate) fn error_message(&self, id: &str) -> Option<String> {
        self.errors.lock().iter().find(|(own, _)| own == id).map(|(_, message)| message.clone())
    }

    /// Notes that the client is calling, or has just had its answer.
    pub(crate) fn note_call(&self, connection: Option<&Connection>) {
        let mut attendance = self.attendance.lock();
        let new = connection.filter(|new| attendance.connections.iter().all(|known| known.0 != new.0));
        attendance.connections.extend(new.cloned());
        (attendance.last_call, attendance.alone_since) = (Instant::now(), None);
    }

    /// Whether the client has had no connection for longer than the session is to outlive it.
    pub(crate) fn is_abandoned(&self) -> bool {
        let linger = self.conf.lock().linger().unwrap_or_default();
        let mut attendance = self.attendance.lock();
        attendance.connections.retain(|connection| !connection.0.is_cancelled());
        if !attendance.connections.is_empty() {
            return false;
        }
        let alone_since = *attendance.alone_since.get_or_insert_with(Instant::now);
        let was_silent = alone_since.duration_since(attendance.last_call) >= limits::SILENCE;
        alone_since.elapsed() >= if was_silent { linger.max(limits::SILENT_SESSION) } else { linger }
    }

    pub(crate) fn drop_unread_operations(&self) {
        let mut operations = self.operations.lock();
        operations.extract_if(|_, operation| operation.is_unread()).for_each(|(_, operation)| operation.interrupt());
    }

    pub(crate) async fn stop_queries(&self) {
        self.closing.cancel();
        futures::future::join_all(self.streams.active().iter().map(|stream| stream.stop())).await;
    }

    /// Lets go of all that may hold the session, or a worker, in turn.
    pub(crate) fn close(&self) {
        self.closing.cancel();
        self.operations.lock().drain().for_each(|(_, operation)| operation.interrupt());
        self.streams.clear();
        *self.views.lock() = Views::default();
    }
}

fn register(session: &mut rillway::Session, scope: &Scope, function: &Function) -> Result<()> {
    match python::function(scope, function)? {
        Udf::Scalar(function) => Ok(session.register_udf(function)?),
        Udf::Aggregate(function) => Ok(session.register_udaf(function)?),
    }
}
