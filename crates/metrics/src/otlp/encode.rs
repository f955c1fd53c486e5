//! Metrics as OTLP's messages.

use std::collections::BTreeMap;

use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use opentelemetry_proto::tonic::common::v1::{AnyValue, InstrumentationScope, KeyValue, any_value};
use opentelemetry_proto::tonic::metrics::v1::metric::Data;
use opentelemetry_proto::tonic::metrics::v1::{self as proto, AggregationTemporality, number_data_point};
use opentelemetry_proto::tonic::resource::v1::Resource;

use crate::meter::Micros;
use crate::{Distribution, Kind, Metric, Value};

pub(super) fn request(
    metrics: Vec<Metric>,
    resource: &BTreeMap<String, String>,
    now: Micros,
) -> ExportMetricsServiceRequest {
    let (name, version) = ("rillway".to_owned(), env!("CARGO_PKG_VERSION").to_owned());
    let metrics = metrics.into_iter().filter(|metric| !metric.series.is_empty());
    let scope = proto::ScopeMetrics {
        scope: Some(InstrumentationScope { name, version, ..Default::default() }),
        metrics: metrics.map(|metric| encoded(metric, now as u64 * 1_000)).collect(),
        ..Default::default()
    };
    let attributes = resource.iter().map(|(key, value)| attribute(key, value.clone())).collect();
    let resource = Some(Resource { attributes, ..Default::default() });
    let all = proto::ResourceMetrics { resource, scope_metrics: vec![scope], ..Default::default() };
    ExportMetricsServiceRequest { resource_metrics: vec![all] }
}

fn encoded(metric: Metric, time_unix_nano: u64) -> proto::Metric {
    let (mut numbers, mut distributions) = (Vec::new(), Vec::new());
    for series in metric.series {
        let attributes = series.labels.into_iter().map(|(key, value)| attribute(key, value)).collect();
        let start_time_unix_nano = (series.since * 1e6).round() as u64 * 1_000;
        match series.value {
            Value::Number(value) => numbers.push(proto::NumberDataPoint {
                attributes,
                start_time_unix_nano,
                time_unix_nano,
                value: Some(number_data_point::Value::AsDouble(value)),
                ..Default::default()
            }),
            Value::Distribution(Distribution { counts, sum }) => distributions.push(proto::HistogramDataPoint {
                attributes,
                start_time_unix_nano,
                time_unix_nano,
                count: counts.iter().sum(),
                sum: Some(sum),
                bucket_counts: counts.to_vec(),
                explicit_bounds: Distribution::BOUNDS.to_vec(),
                ..Default::default()
            }),
        }
    }
    let aggregation_temporality = AggregationTemporality::Cumulative.into();
    let data = match metric.kind {
        Kind::Gauge => Data::Gauge(proto::Gauge { data_points: numbers }),
        Kind::Counter => Data::Sum(proto::Sum { data_points: numbers, aggregation_temporality, is_monotonic: true }),
        Kind::Histogram => Data::Histogram(proto::Histogram { data_points: distributions, aggregation_temporality }),
    };
    // A collector that writes to Prometheus adds a unit's name only where the metric's lacks it, so names stay the same.
    let unit = [("_seconds", "s"), ("_bytes", "By")].into_iter().find(|(suffix, _)| metric.name.contains(suffix));
    proto::Metric {
        name: metric.name.to_owned(),
        description: metric.help.to_owned(),
        unit: unit.map_or("", |(_, unit)| unit).to_owned(),
        data: Some(data),
        ..Default::default()
    }
}

fn attribute(key: &str, value: String) -> KeyValue {
    let value = Some(AnyValue { value: Some(any_value::Value::StringValue(value)) });
    KeyValue { key: key.to_owned(), value, ..Default::default() }
}
