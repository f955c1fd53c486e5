//! The names of staged and published files.

use rillway_connector::versioned::Versioned;
use rillway_connector::{Epoch, Generation};
use serde::{Deserialize, Serialize};

/// The files of one task.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct TaskFiles {
    pub(super) generation: Generation,
    pub(super) epoch: Epoch,
    pub(super) task: usize,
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
        format!("{}/{}-{}-{}-{file}.staged", staging(query), self.generation, self.epoch, self.task)
    }

    /// Within a run, names sort in the order of their rows.
    pub(super) fn published(&self, query: &str, file: usize) -> String {
        let Self { generation, epoch, task, extension, replaces, folders } = self;
        match replaces {
            true => format!("result.{extension}"),
            false => {
                format!("{}part-{:010}-{task:03}-{file:03}-{generation}-{query}.{extension}", folders[file], epoch.0)
            }
        }
    }
}

pub(super) fn staging(query: &str) -> String {
    format!(".staging/{query}")
}

/// The run that wrote a file of a staging folder. The temporary name of an unfinished write is the real one after a
/// dot.
pub(super) fn generation_of(name: &str) -> Option<Generation> {
    name.trim_start_matches('.').split('-').next()?.parse().ok().map(Generation)
}
