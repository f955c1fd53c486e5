//! Confluent's schema registry, and the header that names a message's schema in it.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use parking_lot::Mutex;
use reqwest::{Certificate, Client, StatusCode, Url};
use rillway_connector::{Error, Options, Result, Retry};
use rillway_formats::AvroSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::client::{Attempt, Fault, persist};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(8);
const CONTENT_TYPE: &str = "application/vnd.schemaregistry.v1+json";
/// The most schemas that one may refer to, directly or not.
const MAX_REFERENCES: usize = 256;

/// What comes before a datum written with the schema `id`.
pub(crate) fn header(id: u32) -> [u8; 5] {
    let [a, b, c, d] = id.to_be_bytes();
    [0, a, b, c, d]
}

/// The id of a message's schema, and its datum.
pub(crate) fn split_header(message: &[u8]) -> Option<(u32, &[u8])> {
    match *message {
        [0, a, b, c, d, ref datum @ ..] => Some((u32::from_be_bytes([a, b, c, d]), datum)),
        _ => None,
    }
}

/// A schema, or why messages that name it cannot be read.
pub(crate) type Writer = Result<AvroSchema, String>;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Stored {
    schema: String,
    schema_type: Option<String>,
    references: Option<Vec<Reference>>,
}

#[derive(Deserialize, Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Reference {
    subject: String,
    version: i64,
}

pub(crate) struct SchemaRegistry {
    client: Client,
    /// Without the user and password.
    url: Url,
    login: Option<(String, Option<String>)>,
    retry: Retry,
    by_id: Mutex<HashMap<u32, AvroSchema>>,
}

impl SchemaRegistry {
    /// The registry that the option `schema_registry_url` names, if it is given. It is not yet asked anything.
    pub(crate) fn read(options: &mut Options, retry: Retry) -> Result<Option<Self>> {
        let Some(url) = options.text("schema_registry_url") else { return Ok(None) };
        let is_plain = |url: &Url| {
            matches!(url.scheme(), "http" | "https") && url.authority().find('@').is_none() && url.query().is_none()
        };
        let url = Url::parse(&url).ok().filter(is_plain).ok_or_else(|| {
            Error::Invalid(
                "the option `schema_registry_url` must be one URL such as 'https://host:8081'. A login goes in \
                 schema_registry_user and schema_registry_password"
                    .into(),
            )
        })?;
        let login = options.text("schema_registry_user").map(|user| (user, options.text("schema_registry_password")));
        let mut client = Client::builder().timeout(REQUEST_TIMEOUT);
        if let Some(path) = options.text("schema_registry_ca") {
            let bad = |cause: String| Error::Invalid(format!("`schema_registry_ca` must name a PEM file: {cause}"));
            let pem = std::fs::read(rillway_storage::resolve(path)).map_err(|cause| bad(cause.to_string()))?;
            let certificates = Certificate::from_pem_bundle(&pem).map_err(|cause| bad(cause.to_string()))?;
            client = certificates.into_iter().fold(client, |client, it| client.add_root_certificate(it));
        }
        let client = client.build().map_err(|cause| Error::Failed(format!("cannot make an HTTP client: {cause}")))?;
        Ok(Some(Self { client, url, login, retry, by_id: Mutex::default() }))
    }

    /// Fails unless a registry answers.
    pub(crate) async fn check(&self) -> Result<()> {
        let types: Option<serde_json::Value> = self.call(Retry::AT_START, &["schemas", "types"], None).await?;
        types.map(drop).ok_or_else(|| {
            Error::Invalid(format!("{} is no schema registry. Correct the option `schema_registry_url`", self.url))
        })
    }

    /// The schema `id`, which is fetched only once.
    pub(crate) async fn writer(&self, id: u32) -> Result<Writer> {
        if let Some(schema) = self.by_id.lock().get(&id) {
            return Ok(Ok(schema.clone()));
        }
        let Some(stored) = self.call(self.retry, &["schemas", "ids", &id.to_string()], None).await? else {
            return Ok(Err(format!("the registry has no schema {id}. Check schema_registry_url")));
        };
        let schema = self.parse(stored).await?.map_err(|reason| format!("its schema, {id}, cannot be used: {reason}"));
        self.by_id.lock().extend(schema.clone().map(|schema| (id, schema)));
        Ok(schema)
    }

    /// The newest schema of `subject`.
    pub(crate) async fn latest(&self, subject: &str) -> Result<AvroSchema> {
        let stored = self.call(Retry::AT_START, &["subjects", subject, "versions", "latest"], None).await?;
        let stored = stored.ok_or_else(|| {
            Error::Invalid(format!("the registry has no subject '{subject}'. Declare the columns, or set `subject`"))
        })?;
        let unusable =
            |reason| Error::Invalid(format!("the schema of the subject '{subject}' cannot be used: {reason}"));
        self.parse(stored).await?.map_err(unusable)
    }

    /// The id of `schema` under `subject`. If it is new there it is registered, or else refused.
    pub(crate) async fn id_of(&self, subject: &str, schema: &AvroSchema, may_register: bool) -> Result<u32> {
        #[derive(Deserialize)]
        struct Registered {
            id: u32,
        }
        let body = serde_json::json!({ "schema": schema.json() }).to_string();
        let path = ["subjects", subject, "versions"];
        let found: Option<Registered> =
            self.call(self.retry, &path[..2 + usize::from(may_register)], Some(&body)).await?;
        found.map(|found| found.id).ok_or_else(|| {
            Error::Invalid(format!(
                "the subject '{subject}' lacks the sink's schema. Set register_schemas = true, or register this: {}",
                schema.json()
            ))
        })
    }

    async fn parse(&self, stored: Stored) -> Result<Writer> {
        if let Some(kind) = stored.schema_type.filter(|kind| kind != "AVRO") {
            return Ok(Err(format!("it is {kind}, not Avro. Read the messages without a format")));
        }
        // Depth first, so that each schema comes after those that it uses.
        let (mut fetched, mut ordered) = (BTreeMap::<Reference, Option<String>>::new(), Vec::new());
        let mut stack = Vec::from_iter(stored.references.into_iter().flatten().map(|it| (it, false)));
        while let Some((reference, is_expanded)) = stack.pop() {
            if let Some(json) = fetched.get_mut(&reference) {
                ordered.extend(json.take_if(|_| is_expanded));
                continue;
            }
            if fetched.len() == MAX_REFERENCES {
                return Ok(Err(format!("it refers to more than {MAX_REFERENCES} others. Merge some")));
            }
            let Reference { subject, version } = &reference;
            let path = ["subjects", subject, "versions", &version.to_string()];
            let Some(used) = self.call::<Stored>(self.retry, &path, None).await? else {
                return Ok(Err(format!("it refers to version {version} of '{subject}', which is gone. Restore that")));
            };
            stack.push((reference.clone(), true));
            stack.extend(used.references.into_iter().flatten().map(|it| (it, false)));
            fetched.insert(reference, Some(used.schema));
        }
        Ok(AvroSchema::parse_with(&stored.schema, &ordered).map_err(|error| error.to_string()))
    }

    /// Gets `path`, or posts `body` to it. What is not found gives `None`.
    async fn call<T: DeserializeOwned>(&self, retry: Retry, path: &[&str], body: Option<&str>) -> Result<Option<T>> {
        let mut url = self.url.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path);
        }
        persist(retry, &format!("use the schema registry at {url}"), || self.call_once(url.clone(), body)).await
    }

    async fn call_once<T: DeserializeOwned>(&self, url: Url, body: Option<&str>) -> Attempt<Option<T>> {
        let mut request = match body {
            Some(body) => self.client.post(url).header("content-type", CONTENT_TYPE).body(body.to_owned()),
            None => self.client.get(url),
        };
        if let Some((user, password)) = &self.login {
            request = request.basic_auth(user, password.as_ref());
        }
        let response = request.header("accept", CONTENT_TYPE).send().await.map_err(no_answer)?;
        let (status, bytes) = (response.status(), response.bytes().await.map_err(no_answer)?);
        if status.is_success() {
            let foreign = |cause| Fault::lasting(format!("the answer is not a registry's ({cause}). Check the URL"));
            return serde_json::from_slice(&bytes).map(Some).map_err(foreign);
        }
        let answer: serde_json::Value = serde_json::from_slice(&bytes).unwrap_or_default();
        let said = format!("{status}{}", answer["message"].as_str().map(|it| format!(" ({it})")).unwrap_or_default());
        Err(match status {
            StatusCode::NOT_FOUND => return Ok(None),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                Fault::lasting(format!("{status}. Check schema_registry_user and schema_registry_password"))
            }
            StatusCode::CONFLICT => {
                Fault::lasting(format!("{said}. Match its columns and avro_name, or set another `subject`"))
            }
            StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS => Fault::passing(said),
            _ if status.is_server_error() => Fault::passing(said),
            _ => Fault::lasting(said),
        })
    }
}

fn no_answer(error: reqwest::Error) -> Fault {
    let first: &dyn std::error::Error = &error;
    let root = std::iter::successors(Some(first), |error| error.source()).last().unwrap_or(first);
    Fault::passing(format!("{root}. Check schema_registry_url, and that the registry is up"))
}
