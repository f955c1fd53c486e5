//! The page's files, which are part of the binary.

use axum::extract::Path;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{Html, IntoResponse};

use crate::http::Problem;

macro_rules! files {
    ($($name:literal),* $(,)?) => {
        &[$(($name, include_str!(concat!("../../web/", $name)))),*]
    };
}

const FILES: &[(&str, &str)] = files![
    "api.js",
    "app.js",
    "chart.js",
    "dom.js",
    "drawings.css",
    "format.js",
    "frame.css",
    "graph.js",
    "history.js",
    "icon.svg",
    "keys.js",
    "layout.js",
    "log.js",
    "main.js",
    "node.js",
    "overview.js",
    "parts.css",
    "parts.js",
    "query.js",
    "side.js",
    "sql.js",
    "state.js",
    "workers.js",
];

pub(super) async fn index() -> Html<&'static str> {
    Html(include_str!("../../web/index.html"))
}

pub(super) async fn file(Path(wanted): Path<String>) -> Result<impl IntoResponse, Problem> {
    let found = FILES.iter().find(|(name, _)| *name == wanted);
    let (name, text) = found.ok_or_else(|| Problem::new(StatusCode::NOT_FOUND, "the page has no such file"))?;
    let kind = match name.rsplit('.').next() {
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    Ok(([(CONTENT_TYPE, kind)], *text))
}
