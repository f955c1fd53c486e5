//! A checkpoint from outside its runs: its log, rollback and repairs.

mod backfill;
mod recipe;
mod stand_in;

use std::collections::BTreeSet;
use std::sync::Arc;

use rillway_connector::{Epoch, Registry};
use rillway_driver::{Listing, Repair, Retained, RolledBack, folder_name};
use rillway_storage::{Entry, Folder};

use self::recipe::Rebuilder;
pub(crate) use self::recipe::{connectors, of_source};
use crate::{Error, Job, Query, Result};

/// The checkpoint of a job: a folder for each of its queries.
#[derive(Debug, Clone)]
pub struct Checkpoint {
    folder: Folder,
}

/// The checkpoint of one query.
///
/// A rollback or a repair makes the query's sources and sinks again. It takes them from the job if it is
/// [given](Self::with_job), and otherwise makes them as the checkpoint has recorded them, which is without any secret.
#[derive(Clone)]
pub struct QueryCheckpoint {
    name: String,
    folder: Folder,
    rebuilder: Rebuilder,
}

impl Checkpoint {
    /// The checkpoint in `folder`. Nothing is read yet.
    pub fn new(folder: Folder) -> Self {
        Self { folder }
    }

    /// The names of its queries' folders, in order.
    pub async fn queries(&self) -> Result<Vec<String>> {
        let is_wanted = |path: &str, entry| match path.split('/').nth(1) {
            Some(inner) => inner == "writers",
            None => entry == Entry::Folder,
        };
        let files = self.folder.list_where(Arc::new(is_wanted)).await.map_err(Error::failed)?;
        let names = files.iter().filter_map(|file| Some(file.name.split_once("/writers/")?.0.to_owned()));
        Ok(Vec::from_iter(BTreeSet::from_iter(names)))
    }

    /// The query called `name`, or the only one.
    pub async fn query(&self, name: Option<&str>) -> Result<QueryCheckpoint> {
        let (folder, names) = (&self.folder, self.queries().await?);
        let found = match (name, names.as_slice()) {
            (_, []) => {
                return Err(Error::Refused(format!(
                    "there is no checkpoint at {folder}. Name the folder that was given to --checkpoint"
                )));
            }
            (Some(name), _) => names.iter().find(|known| *known == name || **known == folder_name(name)),
            (None, [only]) => Some(only),
            (None, _) => None,
        };
        let unknown =
            || Error::Refused(format!("the queries of {folder} are {}. Name one with --query", names.join(", ")));
        let name = found.ok_or_else(unknown)?.clone();
        Ok(QueryCheckpoint { folder: folder.child(&name), name, rebuilder: Rebuilder::default() })
    }
}

impl QueryCheckpoint {
    /// The name of its folder.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its folder.
    pub fn folder(&self) -> &Folder {
        &self.folder
    }

    /// Makes recorded sources and sinks with the connectors of `registry`.
    #[must_use]
    pub fn with_connectors(mut self, registry: Registry) -> Self {
        self.rebuilder.registry = registry;
        self
    }

    /// Takes sources and sinks from the query of `job` that this checkpoint is for.
    pub fn with_job(self, job: &Job) -> Result<Self> {
        match job.queries().iter().find(|query| folder_name(query.name()) == self.name) {
            Some(query) => Ok(self.with_query(query)),
            None => Err(Error::Refused(format!(
                "the job has no query `{}`. Give the job that wrote {}",
                self.name, self.folder
            ))),
        }
    }

    /// Takes sources and sinks from `query`.
    #[must_use]
    pub fn with_query(mut self, query: &Query) -> Self {
        self.rebuilder = Rebuilder { registry: query.session.registry.clone(), query: Some(query.clone()) };
        self
    }

    /// The epochs, rollbacks and repairs that its log still holds. The query may be running.
    pub async fn log(&self) -> Result<Listing> {
        Retained::read(&self.folder).await.and_then(|retained| retained.listing()).map_err(Error::from)
    }

    /// Keeps the epoch `to` and undoes those after it: the log, the state and, where the sinks can, the output.
    ///
    /// Output that cannot be taken back, and input that cannot be read again, are named in a refusal unless `force` is
    /// set. A running query is refused on a local disk, and elsewhere stops at its next write. Dropping the future is as
    /// safe as a crash: the next rollback or run finishes what was begun.
    pub async fn roll_back(&self, to: Epoch, force: bool) -> Result<RolledBack> {
        Box::pin(rillway_driver::roll_back(&self.folder, to, force, &self.rebuilder)).await.map_err(Error::from)
    }

    /// Moves a source or resets the watermark, once, and keeps the state. It says what was done, as the log will.
    pub async fn repair(&self, repair: &Repair) -> Result<String> {
        Box::pin(rillway_driver::repair(&self.folder, repair, &self.rebuilder)).await.map_err(Error::from)
    }
}
