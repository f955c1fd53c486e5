#![doc = include_str!("../README.md")]

mod catalog;
mod family;
mod history;
mod layer;
mod logs;
mod meter;
mod metric;
mod otlp;
mod prometheus;
mod registry;
mod sources;
mod tracked;
mod verdict;
pub mod view;

pub use history::{Point, Span};
pub use layer::LogLayer;
pub use logs::{Level, LogLine, Logs};
pub use metric::{Distribution, Kind, Metric, Series, Value};
pub use otlp::{Exporter, OtlpError};
pub use prometheus::PROMETHEUS_TYPE;
pub use registry::Metrics;
pub use verdict::{Cause, Verdict};
