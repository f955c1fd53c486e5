//! Sends the metrics to an OpenTelemetry collector, as protobuf over HTTP.

mod encode;
mod settings;

use std::error::Error as _;

use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceResponse;
use prost::Message;
use reqwest::header::CONTENT_TYPE;

use crate::Metrics;
use settings::Settings;

/// No more of a collector's answer is read.
const MAX_ANSWER_BYTES: usize = 64 << 10;

/// Why metrics cannot be exported. It holds no header and no password.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct OtlpError(String);

/// Sends metrics by OTLP. Totals are cumulative, so the next export makes up for one that failed.
pub struct Exporter {
    metrics: Metrics,
    settings: Settings,
    client: reqwest::Client,
}

impl Exporter {
    /// An exporter to `endpoint`, or else to where the standard `OTEL_*` variables say. `variable` reads one of them.
    /// Without an endpoint from either there is none.
    pub fn new(
        metrics: Metrics,
        endpoint: Option<&str>,
        variable: &dyn Fn(&str) -> Option<String>,
    ) -> Result<Option<Self>, OtlpError> {
        let Some(settings) = Settings::read(endpoint, variable).map_err(OtlpError)? else { return Ok(None) };
        // The headers may hold a key, which must not follow a redirect to another host.
        let mut client = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none());
        for certificate in &settings.roots {
            client = client.add_root_certificate(certificate.clone());
        }
        if let Some(identity) = &settings.identity {
            client = client.identity(identity.clone());
        }
        if let Some(timeout) = settings.timeout {
            client = client.timeout(timeout);
        }
        let client = client.build().map_err(|error| OtlpError(format!("cannot set up OTLP: {}", causes(error))))?;
        Ok(Some(Self { metrics, settings, client }))
    }

    /// Exports once in each interval, until the future is dropped. The first failure in a row is warned of.
    pub async fn run(&self) -> std::convert::Infallible {
        let mut is_failing = false;
        loop {
            tokio::time::sleep(self.settings.interval).await;
            let result = self.export().await;
            if let (Err(error), false) = (&result, is_failing) {
                tracing::warn!("{error}. The export goes on trying");
            }
            is_failing = result.is_err();
        }
    }

    /// Exports the metrics as they are now.
    pub async fn export(&self) -> Result<(), OtlpError> {
        let origin = self.settings.url.origin().ascii_serialization();
        self.send().await.map_err(|reason| OtlpError(format!("cannot send metrics to {origin}: {reason}")))
    }

    async fn send(&self) -> Result<(), String> {
        let metrics = self.metrics.collect();
        if metrics.iter().all(|metric| metric.series.is_empty()) {
            return Ok(());
        }
        let body = encode::request(metrics, &self.settings.resource, self.metrics.now()).encode_to_vec();
        let request = self.client.post(self.settings.url.clone()).headers(self.settings.headers.clone());
        let mut response =
            request.header(CONTENT_TYPE, "application/x-protobuf").body(body).send().await.map_err(causes)?;
        if !response.status().is_success() {
            return Err(format!("it answered {}", response.status()));
        }
        let mut answer = Vec::new();
        while answer.len() < MAX_ANSWER_BYTES
            && let Some(chunk) = response.chunk().await.map_err(causes)?
        {
            answer.extend_from_slice(&chunk);
        }
        match ExportMetricsServiceResponse::decode(&answer[..]).ok().and_then(|answer| answer.partial_success) {
            Some(part) if part.rejected_data_points > 0 => {
                Err(format!("it refused {} values: {}", part.rejected_data_points, part.error_message))
            }
            _ => Ok(()),
        }
    }
}

/// The innermost cause, which says the most.
fn causes(error: reqwest::Error) -> String {
    let error = error.without_url();
    let innermost = std::iter::successors(error.source(), |&cause| cause.source()).last();
    innermost.map_or_else(|| error.to_string(), ToString::to_string)
}
