//! OpenTelemetry's variables. `tests/server/check_metrics.py` decodes an export.

use rillway_metrics::{Exporter, Metrics, OtlpError};

const ENDPOINT: (&str, &str) = ("OTEL_EXPORTER_OTLP_ENDPOINT", "http://collector.invalid:4318");

fn is_exported(flag: Option<&str>, variables: &[(&str, &str)]) -> Result<bool, OtlpError> {
    let variable = |name: &str| variables.iter().rfind(|(key, _)| *key == name).map(|(_, value)| (*value).to_owned());
    Ok(Exporter::new(Metrics::default(), flag, &variable)?.is_some())
}

#[test]
fn nothing_is_exported_unless_an_endpoint_is_named() {
    assert!(!is_exported(None, &[("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc"), (ENDPOINT.0, "")]).unwrap());
    assert!(!is_exported(None, &[ENDPOINT, ("OTEL_METRICS_EXPORTER", "none")]).unwrap());
    assert!(!is_exported(None, &[ENDPOINT, ("OTEL_SDK_DISABLED", "TRUE")]).unwrap());
    assert!(is_exported(Some(ENDPOINT.1), &[("OTEL_SDK_DISABLED", "true")]).unwrap());
}

#[test]
fn a_wrong_variable_is_refused_by_name_and_without_its_secret() {
    for wrong in [
        (ENDPOINT.0, "user:hush@collector"),
        ("OTEL_EXPORTER_OTLP_METRICS_ENDPOINT", "ftp://user:hush@collector"),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc"),
        ("OTEL_EXPORTER_OTLP_HEADERS", "hush"),
        ("OTEL_EXPORTER_OTLP_HEADERS", "key=hush%0D%0Aother: line"),
        ("OTEL_EXPORTER_OTLP_TIMEOUT", "-1"),
        ("OTEL_EXPORTER_OTLP_CERTIFICATE", "Cargo.toml"),
        ("OTEL_EXPORTER_OTLP_CLIENT_KEY", "key.pem"),
        ("OTEL_METRIC_EXPORT_INTERVAL", "0"),
    ] {
        let error = is_exported(None, &[ENDPOINT, wrong]).unwrap_err().to_string();
        assert!(error.contains(wrong.0) && !error.contains("hush"), "{error}");
    }
}
