//! What the server knows of its queries, together with what the metrics have counted.

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use rillway_metrics::view::QueryView;
use rillway_metrics::{Span, Verdict};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::http::Problem;
use crate::{QueryInfo, Server, Status};

/// How many points of each query's input the overview has.
const SPARK_POINTS: usize = 60;
/// How many of one source's partitions are sent. Those that hold the watermark or have the most backlog come first.
const MAX_PARTITIONS: usize = 256;

#[derive(Deserialize)]
pub(super) struct Wanted {
    #[serde(default)]
    span: Span,
}

pub(super) async fn overview(State(server): State<Server>) -> Json<Value> {
    let summary = |info: QueryInfo| {
        let (view, history) = (server.metrics().query(&info.name), server.metrics().history(&info.name, Span::Minutes));
        let spark =
            history[history.len().saturating_sub(SPARK_POINTS)..].iter().map(|point| point.rows_in.round() as u64);
        let figures = view.as_ref().map(|view| {
            json!({
                "rowsIn": view.rows_in,
                "rowsOut": view.rows_out,
                "watermarkLag": view.watermark.map(|watermark| view.now - watermark),
                "stateBytes": view.state_bytes,
                "workers": view.workers,
            })
        });
        let (verdict, spark) = (verdict(&info, view.as_ref()), Vec::from_iter(spark));
        json!({ "name": info.name, "status": info.status, "verdict": verdict, "figures": figures, "spark": spark })
    };
    Json(json!({ "queries": Vec::from_iter(server.queries().into_iter().map(summary)) }))
}

pub(super) async fn query(
    State(server): State<Server>,
    Path(name): Path<String>,
    wanted: Result<Query<Wanted>, QueryRejection>,
) -> Result<Json<Value>, Problem> {
    let wanted = wanted.map_err(|_| Problem::new(StatusCode::BAD_REQUEST, "`span` must be 5m, 1h or 24h"))?;
    let info = server.found(&name)?;
    let (mut view, history) = (server.metrics().query(&info.name), server.metrics().history(&info.name, wanted.span));
    let verdict = verdict(&info, view.as_ref());
    for source in view.iter_mut().flat_map(|view| &mut view.sources).filter(|it| it.partitions.len() > MAX_PARTITIONS) {
        source.partitions.sort_by_key(|it| std::cmp::Reverse((it.holds_watermark, it.backlog)));
        source.partitions.truncate(MAX_PARTITIONS);
    }
    let info = QueryInfo { sql: None, plan: None, last_progress: None, ..info };
    Ok(Json(json!({ "info": info, "verdict": verdict, "view": view, "history": history })))
}

pub(super) async fn logs(State(server): State<Server>, Path(name): Path<String>) -> Result<Json<Value>, Problem> {
    Ok(Json(json!({ "lines": server.metrics().logs().of(&server.found(&name)?.name) })))
}

/// The server also knows of queries that have not run in this process, and of failures between runs.
fn verdict(info: &QueryInfo, view: Option<&QueryView>) -> Verdict {
    match (info.status, view) {
        (Status::Failed | Status::Restarting, _) => Verdict::failed(info.error.as_deref().unwrap_or_default()),
        (Status::Stopped | Status::Finished, _) => Verdict::ended(),
        (Status::Starting, _) | (_, None) => Verdict::starting(),
        (_, Some(view)) => view.verdict(),
    }
}
