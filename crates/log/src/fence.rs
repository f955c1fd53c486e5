//! Writer generations: one small file for the newest writer, which every writer looks for after each write.
//!
//! Put-if-absent alone would not stop a paused writer, because compaction frees the numbers that it would write to.

use rillway_connector::Generation;
use rillway_storage::Folder;
use serde::{Deserialize, Serialize};

use crate::entry::{file_name, file_number};
use crate::{Error, Result, envelope};

const WRITERS: &str = "writers";

#[derive(Serialize, Deserialize)]
struct Writer {
    /// Tells two writers that race for one generation apart.
    token: String,
    /// How many entries had been written when this writer started, or when it stopped cleanly.
    entries: u64,
}

/// A writer's hold on its checkpoint, which a later writer ends.
#[derive(Clone)]
pub struct Fence {
    checkpoint: Folder,
    token: String,
    pub(crate) generation: Generation,
}

impl Fence {
    /// Takes the next generation, and so stops all earlier writers.
    pub(crate) async fn raise(checkpoint: &Folder, entries: u64, last_logged: Generation) -> Result<Self> {
        let (writers, token) = (checkpoint.child(WRITERS), uuid::Uuid::new_v4().to_string());
        let earlier = generations(checkpoint).await?;
        let generation = earlier.iter().copied().fold(last_logged, Generation::max).next();
        match writers.create(&file_name(generation.0), envelope::seal(&Writer { token: token.clone(), entries })?).await
        {
            Err(rillway_storage::Error::AlreadyExists(_)) => return Err(Error::InUse(checkpoint.to_string())),
            other => other?,
        }
        for old in earlier {
            writers.delete(&file_name(old.0)).await?;
        }
        Ok(Self { checkpoint: checkpoint.clone(), token, generation })
    }

    /// Fails with [`Error::Fenced`] if a later writer has started.
    pub async fn check(&self) -> Result<()> {
        if generations(&self.checkpoint).await?.into_iter().any(|other| other > self.generation) {
            return Err(self.fenced());
        }
        Ok(())
    }

    pub(crate) fn fenced(&self) -> Error {
        Error::Fenced(self.checkpoint.to_string())
    }

    /// Records how long the log is, so that the loss of its newest entries shows.
    pub(crate) async fn record(&self, entries: u64) -> Result<()> {
        let writer = envelope::seal(&Writer { token: self.token.clone(), entries })?;
        Ok(self.checkpoint.child(WRITERS).put(&file_name(self.generation.0), writer).await?)
    }
}

/// How many entries the newest writer knew to have been written.
pub(crate) async fn recorded_entries(checkpoint: &Folder) -> Result<u64> {
    let Some(newest) = generations(checkpoint).await?.into_iter().max() else { return Ok(0) };
    Ok(envelope::read::<Writer>(&checkpoint.child(WRITERS), &file_name(newest.0)).await?.entries)
}

async fn generations(checkpoint: &Folder) -> Result<Vec<Generation>> {
    let files = checkpoint.child(WRITERS).list().await?;
    Ok(files.iter().filter_map(|file| file_number(&file.name)).map(Generation).collect())
}
