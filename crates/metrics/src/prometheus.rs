//! Prometheus's text format.

use crate::{Distribution, Kind, Metric, Value};

/// The content type of [`Metrics::prometheus`](crate::Metrics::prometheus).
pub const PROMETHEUS_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

pub(crate) fn text(metrics: &[Metric]) -> String {
    let mut text = String::new();
    for Metric { name, help, kind, series } in metrics.iter().filter(|metric| !metric.series.is_empty()) {
        let kind = match kind {
            Kind::Counter => "counter",
            Kind::Gauge => "gauge",
            Kind::Histogram => "histogram",
        };
        text += &format!("# HELP {name} {help}\n# TYPE {name} {kind}\n");
        for series in series {
            let labels = series.labels.iter().map(|(label, value)| format!("{label}=\"{}\"", escaped(value)));
            let labels = Vec::from_iter(labels).join(",");
            match &series.value {
                Value::Number(value) => text += &format!("{name}{{{labels}}} {value}\n"),
                Value::Distribution(Distribution { counts, sum }) => {
                    let bounds = Distribution::BOUNDS.iter().map(f64::to_string).chain(["+Inf".to_owned()]);
                    let mut total = 0;
                    for (bound, count) in bounds.zip(counts) {
                        total += count;
                        text += &format!("{name}_bucket{{{labels},le=\"{bound}\"}} {total}\n");
                    }
                    text += &format!("{name}_sum{{{labels}}} {sum}\n{name}_count{{{labels}}} {total}\n");
                }
            }
        }
    }
    text
}

fn escaped(value: &str) -> String {
    value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n")
}
