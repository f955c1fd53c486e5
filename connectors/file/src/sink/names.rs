//! The names of staged and published files.

use rillway_connector::versioned::Versioned;
use rillway_connector::{Epoch, Generation, Result, Staged};
use serde::{Deserialize, Serialize};

use super::rows::Rows;

/// What one task staged.
pub(super) enum Part {
    Files(TaskFiles),
    Rows(Rows),
}

impl Part {
    pub(super) fn read(Staged(json): &Staged) -> Result<Self> {
        match json.get("rows") {
            Some(_) => Rows::from_json(json).map(Self::Rows),
            None => TaskFiles::from_json(json).map(Self::Files),
        }
    }
}

/// The files of one task, or of rows that waited and start with that task's.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct TaskFiles {
    pub(super) generation: Generation,
    pub(super) epoch: Epoch,
    pub(super) task: usize,
    /// For rows that waited, a number that nothing else in the run has. Epochs repeat after a rollback.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) roll: Option<u64>,
    /// Logged like `replaces`, because the run that publishes may have other options.
    pub(super) extension: String,
    /// Whether the one file is a whole result.
    pub(super) replaces: bool,
    /// The folder of each file, empty or ending in `/`.
    pub(super) folders: Vec<String>,
}

impl Versioned for TaskFiles {
    const WHAT: &'static str = "list of staged files";
    const VERSION: u64 = 1;
}

impl TaskFiles {
    /// It has no data file's extension, as some globs enter hidden folders.
    pub(super) fn staged(&self, query: &str, file: usize) -> String {
        format!("{}/{}-{}-{}-{file}{}.staged", staging(query), self.generation, self.epoch, self.task, self.suffix())
    }

    /// The name in the staging folder of rows that wait for a file.
    pub(super) fn waiting(&self) -> String {
        format!("{}-{}-{}{}.waiting", self.generation, self.epoch, self.task, self.suffix())
    }

    fn suffix(&self) -> String {
        self.roll.map(|roll| format!("r{roll}")).unwrap_or_default()
    }

    /// Within a run, names sort in the order of their rows.
    pub(super) fn published(&self, query: &str, file: usize) -> String {
        let Self { generation, epoch, task, extension, replaces, folders, .. } = self;
        match replaces {
            true => format!("result.{extension}"),
            false => {
                let (folder, run) = (&folders[file], format!("{generation}{}", self.suffix()));
                format!("{folder}part-{:010}-{task:03}-{file:03}-{run}-{query}.{extension}", epoch.0)
            }
        }
    }
}

pub(super) fn staging(query: &str) -> String {
    format!(".staging/{query}")
}

pub(super) fn retained(query: &str) -> String {
    format!(".retained/{query}")
}

/// The first epoch of a published file and the run that wrote it, if it is one of `query`'s.
pub(super) fn origin(path: &str, query: &str) -> Option<(Epoch, Generation)> {
    let (numbers, _) = path.rsplit('/').next()?.strip_prefix("part-")?.split_once(&format!("-{query}."))?;
    let (epoch, run) = (numbers.split('-').next()?, numbers.rsplit('-').next()?);
    Some((Epoch(epoch.parse().ok()?), Generation(run.split('r').next()?.parse().ok()?)))
}

/// The run that wrote a file of a staging folder. The temporary name of an unfinished write is the real one after a
/// dot.
pub(super) fn generation_of(name: &str) -> Option<Generation> {
    name.trim_start_matches('.').split('-').next()?.parse().ok().map(Generation)
}
