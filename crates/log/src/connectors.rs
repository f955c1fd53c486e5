//! What a query's sources and sinks are, kept beside its log for commands that have no job file.

use std::collections::BTreeMap;

use rillway_storage::Folder;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Error, Result, envelope};

const FILE: &str = "connectors.json";

/// A query's sources and sinks, by their names.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Connectors {
    /// The sources.
    pub sources: BTreeMap<String, Recipe>,
    /// The sinks, those for bad and late rows included.
    pub sinks: BTreeMap<String, Recipe>,
}

/// What is known of one source or sink. It holds no secret.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Recipe {
    /// What it reads or writes, for people.
    pub description: String,
    /// Whether a sink can take output back, or a source keeps input that has been committed.
    pub is_reversible: bool,
    /// Whether a sink shows rows without staging them.
    pub is_at_once: bool,
    /// Whether only earlier runs had it.
    pub is_former: bool,
    /// How to make it again, in the engine's own terms.
    pub making: Value,
}

impl Connectors {
    /// Those of the checkpoint in `folder`.
    pub async fn read(folder: &Folder) -> Result<Self> {
        envelope::read(folder, FILE).await
    }

    /// Stores them. Those that only earlier runs had stay, as their epochs may yet be rolled back.
    pub async fn store(&self, folder: &Folder) -> Result<()> {
        let stored = match Self::read(folder).await {
            Err(Error::Damaged { .. }) => Self::default(),
            other => other?,
        };
        let mut all = stored.clone();
        all.sources.values_mut().chain(all.sinks.values_mut()).for_each(|recipe| recipe.is_former = true);
        all.sources.extend(self.sources.clone());
        all.sinks.extend(self.sinks.clone());
        if all != stored {
            folder.put(FILE, envelope::seal(&all)?).await?;
        }
        Ok(())
    }
}
