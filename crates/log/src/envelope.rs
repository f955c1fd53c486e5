//! The version and the checksum around every file of the log.

use bytes::Bytes;
use rillway_storage::Folder;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::{Error, Result};

const VERSION: u64 = 1;

#[derive(Deserialize)]
struct Envelope<'a> {
    version: u64,
    crc32: Option<u32>,
    #[serde(borrow)]
    body: Option<&'a RawValue>,
}

pub(crate) fn seal(body: &impl Serialize) -> Result<Bytes> {
    let body = serde_json::to_string(body)?;
    let crc32 = crc32fast::hash(body.as_bytes());
    Ok(format!("{{\"version\":{VERSION},\"crc32\":{crc32},\"body\":{body}}}\n").into())
}

pub(crate) async fn read<T: DeserializeOwned>(folder: &Folder, name: &str) -> Result<T> {
    let damaged = |reason: String| Error::Damaged { place: folder.describe(name), reason };
    let contents = match folder.get(name).await {
        Err(rillway_storage::Error::NotFound(_)) => return Err(damaged("it is missing".to_owned())),
        other => other?,
    };
    let envelope: Envelope<'_> =
        serde_json::from_slice(&contents).map_err(|error| damaged(format!("it is not a log entry ({error})")))?;
    if envelope.version > VERSION {
        return Err(Error::TooNew { place: folder.describe(name), version: envelope.version });
    }
    let body = envelope.body.map_or("", RawValue::get);
    if envelope.version != VERSION || envelope.crc32 != Some(crc32fast::hash(body.as_bytes())) {
        return Err(damaged("its checksum does not match".to_owned()));
    }
    serde_json::from_str(body).map_err(|error| damaged(error.to_string()))
}
