//! The JSON API, the metrics and the page.

mod rows;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use rillway::Error;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use self::rows::Rows;
use crate::limits::RESULT_ROWS;
use crate::supervisor::contained;
use crate::{Port, QueryInfo, Server};

/// The one path that needs no token, so that a probe needs none.
pub(crate) const HEALTH: &str = "/health";
const DEFAULT_ROWS: usize = 1_000;

/// A request that was not carried out.
pub(crate) struct Problem {
    status: StatusCode,
    reason: String,
}

impl Problem {
    pub(crate) fn new(status: StatusCode, reason: impl ToString) -> Self {
        Self { status, reason: reason.to_string() }
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let is_refusal = matches!(error, Error::Refused(_));
        Self::new(if is_refusal { StatusCode::BAD_REQUEST } else { StatusCode::INTERNAL_SERVER_ERROR }, error)
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        (self.status, Json(json!({ "error": self.reason }))).into_response()
    }
}

type Reply<T> = Result<Json<T>, Problem>;

impl Server {
    /// Serves the JSON API, `/metrics` and the page. Dropping the future closes the port and its connections.
    pub async fn serve_http(&self, port: Port) {
        let router = Router::new()
            .route(HEALTH, get(health))
            .route("/api/server", get(about))
            .route("/api/queries", get(list).post(submit))
            .route("/api/queries/{name}", get(show).delete(remove))
            .route("/api/queries/{name}/state", get(state))
            .route("/api/queries/{name}/start", post(start))
            .route("/api/queries/{name}/stop", post(stop))
            .route("/api/queries/{name}/restart", post(restart))
            .route("/api/sql", post(sql))
            .merge(crate::page::routes())
            .fallback(async || Problem::new(StatusCode::NOT_FOUND, "there is nothing at this path"))
            .method_not_allowed_fallback(async || {
                Problem::new(StatusCode::METHOD_NOT_ALLOWED, "this path takes another method")
            });
        port.serve_http(router.with_state(self.clone())).await;
    }

    pub(crate) fn found(&self, name: &str) -> Result<QueryInfo, Problem> {
        self.entry(name).map(|entry| entry.snapshot()).map_err(|error| Problem::new(StatusCode::NOT_FOUND, error))
    }

    fn writable(&self) -> Result<&Self, Problem> {
        self.store().map(|_| self).map_err(|error| Problem::new(StatusCode::FORBIDDEN, error))
    }

    fn changeable(&self, name: &str) -> Result<&Self, Problem> {
        self.writable()?.found(name).map(|_| self)
    }
}

fn body<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Problem> {
    serde_json::from_slice(bytes)
        .map_err(|error| Problem::new(StatusCode::BAD_REQUEST, format!("the request's JSON is wrong: {error}")))
}

async fn health(State(server): State<Server>) -> Reply<Value> {
    if server.closing().is_cancelled() {
        return Err(Problem::new(StatusCode::SERVICE_UNAVAILABLE, crate::server::closed()));
    }
    Ok(Json(json!({ "status": "ok" })))
}

async fn about(State(server): State<Server>) -> Json<Value> {
    Json(json!({ "version": env!("CARGO_PKG_VERSION"), "readOnly": server.dir().is_none() }))
}

async fn list(State(server): State<Server>) -> Json<Value> {
    let brief = |query| QueryInfo { sql: None, plan: None, ..query };
    Json(json!({ "queries": Vec::from_iter(server.queries().into_iter().map(brief)) }))
}

async fn submit(State(server): State<Server>, bytes: axum::body::Bytes) -> Reply<Value> {
    let queries = server.writable()?.submit(body(&bytes)?).await?;
    Ok(Json(json!({ "queries": queries })))
}

async fn show(State(server): State<Server>, Path(name): Path<String>) -> Reply<QueryInfo> {
    server.found(&name).map(Json)
}

async fn state(State(server): State<Server>, Path(name): Path<String>) -> Reply<Rows> {
    let listing = rillway::QueryTable::listing(&server.found(&name)?.tables().await?).await?;
    Ok(Json(Rows::of(crate::tables::streamed(listing.into()), RESULT_ROWS).await?))
}

async fn remove(State(server): State<Server>, Path(name): Path<String>) -> Reply<Value> {
    server.changeable(&name)?.remove(&name).await?;
    Ok(Json(json!({})))
}

async fn start(State(server): State<Server>, Path(name): Path<String>) -> Reply<QueryInfo> {
    Ok(Json(server.changeable(&name)?.start(&name).await?))
}

async fn stop(State(server): State<Server>, Path(name): Path<String>) -> Reply<QueryInfo> {
    Ok(Json(server.changeable(&name)?.stop(&name).await?))
}

async fn restart(State(server): State<Server>, Path(name): Path<String>) -> Reply<QueryInfo> {
    Ok(Json(server.changeable(&name)?.restart(&name).await?))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Statement {
    sql: String,
    limit: Option<usize>,
}

async fn sql(State(server): State<Server>, bytes: axum::body::Bytes) -> Reply<Rows> {
    let Statement { sql, limit } = body(&bytes)?;
    let limit = limit.unwrap_or(DEFAULT_ROWS);
    if limit > RESULT_ROWS {
        let reason = format!("`limit` may be at most {RESULT_ROWS}. Use Flight SQL for more rows");
        return Err(Problem::new(StatusCode::BAD_REQUEST, reason));
    }
    if Server::command_schema(&sql).is_some() {
        server.writable()?;
    }
    Ok(Json(contained(async { Rows::of(server.sql(&sql).await?, limit).await }).await?))
}
