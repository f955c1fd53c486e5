//! Reads OpenTelemetry's standard variables.

use std::collections::BTreeMap;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use reqwest::{Certificate, Identity, Url};

pub(super) struct Settings {
    pub(super) url: Url,
    pub(super) headers: HeaderMap,
    pub(super) interval: Duration,
    pub(super) timeout: Option<Duration>,
    pub(super) roots: Vec<Certificate>,
    pub(super) identity: Option<Identity>,
    pub(super) resource: BTreeMap<String, String>,
}

/// A variable that is set.
struct Variable {
    name: String,
    value: String,
}

impl Settings {
    pub(super) fn read(endpoint: Option<&str>, read: &dyn Fn(&str) -> Option<String>) -> Result<Option<Self>, String> {
        let variable = |name: &str| {
            let value = read(name).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())?;
            Some(Variable { name: name.to_owned(), value })
        };
        let option = |name: &str| {
            variable(&format!("OTEL_EXPORTER_OTLP_METRICS_{name}"))
                .or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
        };
        let is = |name: &str, value: &str| variable(name).is_some_and(|it| it.value.eq_ignore_ascii_case(value));
        let is_off = is("OTEL_SDK_DISABLED", "true") || is("OTEL_METRICS_EXPORTER", "none");
        let given = endpoint.map(|value| Variable { name: "the OTLP endpoint".to_owned(), value: value.to_owned() });
        let Some(endpoint) = given.or_else(|| option("ENDPOINT").filter(|_| !is_off)) else { return Ok(None) };
        if let Some(Variable { name, value }) = option("PROTOCOL").filter(|it| it.value != "http/protobuf") {
            return Err(format!(
                "{name} is '{value}', but metrics are sent as http/protobuf. Set OTEL_EXPORTER_OTLP_METRICS_PROTOCOL to \
                 that with the collector's HTTP port, or OTEL_METRICS_EXPORTER to none"
            ));
        }
        let mut resource = BTreeMap::from(
            [("service.name", "rillway".to_owned()), ("service.instance.id", uuid::Uuid::new_v4().to_string())]
                .map(|(key, value)| (key.to_owned(), value)),
        );
        resource.extend(variable("OTEL_RESOURCE_ATTRIBUTES").map(|it| it.pairs()).transpose()?.into_iter().flatten());
        resource.extend(variable("OTEL_SERVICE_NAME").map(|it| ("service.name".to_owned(), it.value)));
        let interval =
            variable("OTEL_METRIC_EXPORT_INTERVAL").map_or(Ok(Duration::from_secs(60)), |it| it.millis(1))?;
        let timeout = option("TIMEOUT").map_or(Ok(Duration::from_secs(10)), |it| it.millis(0))?;
        Ok(Some(Self {
            url: endpoint.url()?,
            headers: option("HEADERS").map(|it| it.headers()).transpose()?.unwrap_or_default(),
            interval,
            timeout: Some(timeout).filter(|timeout| !timeout.is_zero()),
            roots: option("CERTIFICATE").map(|it| it.certificates()).transpose()?.unwrap_or_default(),
            identity: identity(option("CLIENT_CERTIFICATE"), option("CLIENT_KEY"))?,
            resource,
        }))
    }
}

fn identity(certificate: Option<Variable>, key: Option<Variable>) -> Result<Option<Identity>, String> {
    match (certificate, key) {
        (None, None) => Ok(None),
        (Some(certificate), Some(key)) => Identity::from_pem(&[certificate.file()?, key.file()?].join(&b'\n'))
            .map(Some)
            .map_err(|_| format!("{} and {} must name a certificate and its key in PEM", certificate.name, key.name)),
        _ => Err("set both OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE and OTEL_EXPORTER_OTLP_CLIENT_KEY".to_owned()),
    }
}

// No message shows a value that may hold a secret.
impl Variable {
    fn url(&self) -> Result<Url, String> {
        let url = Url::parse(&self.value).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let mut url = url.ok_or_else(|| format!("{} must be a URL such as http://localhost:4318", self.name))?;
        // Only the variable for metrics gives the whole path.
        if !self.name.contains("METRICS") {
            url.set_path(&format!("{}/v1/metrics", url.path().trim_end_matches('/')));
        }
        Ok(url)
    }

    fn millis(&self, least: u32) -> Result<Duration, String> {
        let millis = self.value.parse::<u32>().ok().filter(|&millis| millis >= least);
        let refusal = || format!("{} must be a number of milliseconds, such as 10000", self.name);
        Ok(Duration::from_millis(millis.ok_or_else(refusal)?.into()))
    }

    fn pairs(&self) -> Result<Vec<(String, String)>, String> {
        let decoded = |text: &str| Some(percent_decode_str(text.trim()).decode_utf8().ok()?.into_owned());
        let pair = |pair: &str| pair.split_once('=').and_then(|(key, value)| decoded(key).zip(decoded(value)));
        let pairs = self.value.split(',').filter(|pair| !pair.trim().is_empty()).map(pair);
        pairs
            .collect::<Option<_>>()
            .ok_or_else(|| format!("{} must be a list such as key=value,other=value", self.name))
    }

    fn headers(&self) -> Result<HeaderMap, String> {
        let header = |(name, value): (String, String)| {
            let mut value = HeaderValue::try_from(value).ok()?;
            value.set_sensitive(true);
            Some((HeaderName::try_from(name).ok()?, value))
        };
        let headers = self.pairs()?.into_iter().map(header).collect::<Option<_>>();
        headers.ok_or_else(|| format!("{} has a character that no HTTP header may have", self.name))
    }

    fn file(&self) -> Result<Vec<u8>, String> {
        std::fs::read(&self.value).map_err(|error| format!("cannot read the file that {} names: {error}", self.name))
    }

    fn certificates(&self) -> Result<Vec<Certificate>, String> {
        let certificates = Certificate::from_pem_bundle(&self.file()?).ok().filter(|found| !found.is_empty());
        certificates.ok_or_else(|| format!("{} must name a file of certificates in PEM", self.name))
    }
}
