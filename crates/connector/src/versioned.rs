//! The JSON of ranges, positions and staged output: an object with a field `version`.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Error, Result};

/// A struct that is logged, and so must stay readable by later releases.
pub trait Versioned: Serialize + DeserializeOwned {
    /// What messages call it, such as `position of a file source`.
    const WHAT: &'static str;
    /// Raised whenever an older release would misread it.
    const VERSION: u64;

    /// Its fields, after `version`.
    ///
    /// # Panics
    ///
    /// If the type does not serialize as a JSON object.
    fn to_json(&self) -> Value {
        #[derive(Serialize)]
        struct Tagged<'a, T> {
            version: u64,
            #[serde(flatten)]
            fields: &'a T,
        }
        serde_json::to_value(Tagged { version: Self::VERSION, fields: self }).expect("a struct is a JSON object")
    }

    /// Reads it back, and refuses another version or another connector's JSON.
    fn from_json(json: &Value) -> Result<Self> {
        let what = Self::WHAT;
        let foreign = |cause: &dyn std::fmt::Display| {
            Error::Invalid(format!(
                "the checkpoint holds no {what} where one should be ({cause}). Go back to the connector that wrote \
                 it, or use a new checkpoint"
            ))
        };
        match u64::deserialize(&json["version"]) {
            Ok(version) if version == Self::VERSION => Self::deserialize(json).map_err(|cause| foreign(&cause)),
            Ok(version) => Err(Error::Invalid(format!(
                "the {what} in the checkpoint has version {version}, and this release reads version {}. Run the \
                 release that wrote it",
                Self::VERSION
            ))),
            Err(_) => Err(foreign(&"it has no version")),
        }
    }
}
