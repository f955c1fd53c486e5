//! The web page, `/metrics`, and the read-only routes that the page polls.

mod files;
mod live;

use axum::Router;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::get;
use rillway_metrics::PROMETHEUS_TYPE;

use crate::Server;

pub(crate) fn routes() -> Router<Server> {
    Router::new()
        .route("/", get(files::index))
        .route("/page/{file}", get(files::file))
        .route("/metrics", get(metrics))
        .route("/api/overview", get(live::overview))
        .route("/api/queries/{name}/live", get(live::query))
        .route("/api/queries/{name}/logs", get(live::logs))
}

async fn metrics(State(server): State<Server>) -> impl IntoResponse {
    ([(CONTENT_TYPE, PROMETHEUS_TYPE)], server.metrics().prometheus())
}
