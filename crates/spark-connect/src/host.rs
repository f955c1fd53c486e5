//! What all sessions share, and the sessions themselves.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rillway_python::Python;
use rillway_server::{Access, QueryInfo, Server};
use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;

use crate::limits;
use crate::plan::{Error, Result};
use crate::service::Service;
use crate::session::Session;
use crate::status::failure;
use crate::views::Views;

pub(crate) struct Host {
    pub(crate) server: Server,
    pub(crate) python: Python,
    pub(crate) global_views: Mutex<Views>,
    /// The names on the page, in lower case, of the queries that are starting.
    starting: Mutex<HashSet<String>>,
    /// Cancelled when the service has ended.
    pub(crate) ended: CancellationToken,
    sessions: Mutex<HashMap<String, Arc<Session>>>,
    worker_url: OnceCell<String>,
}

impl Host {
    pub(crate) fn new(server: Server, python: Python) -> Arc<Self> {
        Arc::new(Self {
            server,
            python,
            global_views: Mutex::default(),
            starting: Mutex::default(),
            ended: CancellationToken::new(),
            sessions: Mutex::default(),
            worker_url: OnceCell::new(),
        })
    }

    pub(crate) fn sessions(&self) -> Vec<Arc<Session>> {
        self.sessions.lock().values().cloned().collect()
    }

    pub(crate) fn find(&self, id: &str) -> Option<Arc<Session>> {
        self.sessions.lock().get(id).cloned()
    }

    /// The session `id`, which is made if the client has never heard from it. `known_as` is what it has heard.
    pub(crate) fn session(self: &Arc<Self>, id: &str, known_as: Option<&str>) -> Result<Arc<Session>> {
        let mut sessions = self.sessions.lock();
        match (sessions.get(id), known_as.filter(|known| !known.is_empty())) {
            (Some(session), known) if known.is_none_or(|known| known == session.own_id) => Ok(Arc::clone(session)),
            (None, None) if uuid::Uuid::parse_str(id).is_err() => Err(Error::invalid("a session's id must be a UUID")),
            (None, None) if sessions.len() >= limits::SESSIONS => {
                Err(Error::invalid(format!("the server has {} sessions. Stop one", limits::SESSIONS)))
            }
            (None, None) => Ok(Arc::clone(sessions.entry(id.to_owned()).or_insert(Session::new(Arc::clone(self), id)))),
            _ => Err(session_gone()),
        }
    }

    /// Ends a session, and waits until its queries have stopped.
    pub(crate) async fn release(&self, session: &Session) {
        // It stays until then, since the last epoch of a `foreachBatch` still calls it.
        session.stop_queries().await;
        self.sessions.lock().remove(&session.id);
        session.close();
    }

    /// Ends, for ever, the sessions and the actions that their clients have left.
    pub(crate) async fn tidy(self: &Arc<Self>) {
        loop {
            tokio::time::sleep(Duration::from_millis(500)).await;
            for session in self.sessions() {
                session.drop_unread_operations();
                if !session.closing.is_cancelled() && session.is_abandoned() {
                    tracing::info!("the client of the session {} has gone, so the session ends", session.id);
                    session.closing.cancel();
                    let host = Arc::clone(self);
                    tokio::spawn(async move { host.release(&session).await });
                }
            }
        }
    }

    /// Ends the service. Sessions hold the host, so they are let go here.
    pub(crate) fn end(&self) {
        self.ended.cancel();
        let sessions = std::mem::take(&mut *self.sessions.lock());
        sessions.values().for_each(|session| session.close());
    }

    /// A name for the page that is as like `wanted` as can be. Sessions need not agree on names, and the server's must
    /// differ.
    pub(crate) fn reserve_name(&self, wanted: &str) -> Reserved<'_> {
        let mut starting = self.starting.lock();
        let is_free = |name: &String| {
            let is_held = |query: QueryInfo| query.is_stored || query.handle.is_some_and(|handle| handle.is_active());
            !starting.contains(&name.to_lowercase()) && !self.server.query(name).is_some_and(is_held)
        };
        let numbered = (2..).map(|number| format!("{wanted}_{number}"));
        let name = std::iter::once(wanted.to_owned()).chain(numbered).find(is_free).unwrap_or_default();
        starting.insert(name.to_lowercase());
        Reserved { host: self, name }
    }

    /// Where a Python worker reaches `session`. Workers have a port and a token of their own, so they need no
    /// certificate, never learn the server's token, and do not count as the client being there.
    pub(crate) async fn worker_url(self: &Arc<Self>, session: &Session) -> Result<String> {
        let open = || async {
            let token = uuid::Uuid::new_v4().simple().to_string();
            let port = Access::default().with_token(&token)?.bind("127.0.0.1:0").await?;
            let url = format!("sc://{}/;authorization=Bearer%20{token}", port.address());
            let serving = port.serve_grpc(Service { host: Arc::clone(self), is_for_workers: true }.routes());
            tokio::spawn(self.ended.clone().run_until_cancelled_owned(serving));
            Ok::<_, Error>(url)
        };
        Ok(format!("{};session_id={}", self.worker_url.get_or_try_init(open).await?, session.id))
    }
}

/// A name that no other query takes until this is dropped.
pub(crate) struct Reserved<'a> {
    host: &'a Host,
    pub(crate) name: String,
}

impl Drop for Reserved<'_> {
    fn drop(&mut self) {
        self.host.starting.lock().remove(&self.name.to_lowercase());
    }
}

pub(crate) fn session_gone() -> Error {
    failure(
        "INVALID_HANDLE.SESSION_CHANGED",
        "the session has ended: it was stopped, its client was away for too long, or the server was restarted. Make \
         a new SparkSession",
    )
}
