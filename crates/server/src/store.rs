//! A server's directory: a definition and a checkpoint for each query.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use rillway::{Error, Folder, Result};
use rillway_driver::folder_name;
use rillway_storage::Lock;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::definition::Definition;
use crate::limits::NAME_BYTES;

const VERSION: u64 = 1;
const LIVE: &str = ".json";
/// A definition is renamed to this before its checkpoint is deleted, so no crash leaves a part of one to be resumed.
const DROPPED: &str = ".dropped";

#[derive(Serialize)]
struct Stored<'a> {
    version: u64,
    #[serde(flatten)]
    definition: &'a Definition,
}

pub(crate) struct Store {
    pub(crate) dir: PathBuf,
    definitions: Folder,
    checkpoints: Folder,
    lock: Mutex<Option<Lock>>,
}

fn failed(error: impl ToString) -> Error {
    Error::Failed(error.to_string())
}

impl Store {
    pub(crate) async fn open(dir: &Path) -> Result<Self> {
        let unfit = || Error::Refused(format!("{} cannot be a server's directory. Name a local folder", dir.display()));
        let location = dir.to_str().filter(|path| !path.contains("://") && !dir.is_file()).ok_or_else(unfit)?;
        let root = Folder::open(location).map_err(|error| Error::Refused(error.to_string()))?;
        let lock = root.lock("lock").await.map_err(|error| match error {
            rillway_storage::Error::Locked(_) => {
                Error::Refused(format!("another server uses the directory {root}. Stop it, or give this one its own"))
            }
            other => Error::Refused(other.to_string()),
        })?;
        let (definitions, checkpoints) = (root.child("queries"), root.child("checkpoints"));
        Ok(Self { dir: dir.to_owned(), definitions, checkpoints, lock: Mutex::new(lock) })
    }

    pub(crate) fn unlock(&self) {
        self.lock.lock().take();
    }

    /// Finishes the drops that were cut short, and gives each query's name with its definition.
    pub(crate) async fn recover(&self) -> Result<Vec<(String, Result<Definition>)>> {
        let files = self.definitions.list().await.map_err(failed)?;
        let names = |ending: &str| Vec::from_iter(files.iter().filter_map(|it| name_of(it.name.strip_suffix(ending)?)));
        let (dropped, mut found) = (names(DROPPED), Vec::new());
        for name in &dropped {
            if let Err(error) = self.finish_dropping(name).await {
                tracing::warn!("the query `{name}` was dropped, and some of its files are left: {error}");
            }
        }
        for name in names(LIVE).into_iter().filter(|name| !dropped.contains(name)) {
            let definition = self.read(&name).await;
            found.push((name, definition));
        }
        Ok(found)
    }

    async fn read(&self, name: &str) -> Result<Definition> {
        let (place, bytes) = (self.definitions.describe(&file(name, LIVE)), self.bytes(name).await?);
        let damaged = |error| Error::Refused(format!("{place} is damaged ({error}). Restore it, or replace the query"));
        let json: Value = serde_json::from_slice(&bytes.unwrap_or_default()).map_err(damaged)?;
        match u64::deserialize(&json["version"]).map_err(damaged)? {
            VERSION => Definition::deserialize(&json).map_err(damaged),
            other => Err(Error::Refused(format!(
                "{place} has version {other}, and this release reads version {VERSION}. Run the release that wrote it"
            ))),
        }
    }

    /// A definition's file as it is, readable or not.
    pub(crate) async fn bytes(&self, name: &str) -> Result<Option<Vec<u8>>> {
        match self.definitions.get(&file(name, LIVE)).await {
            Err(rillway_storage::Error::NotFound(_)) => Ok(None),
            other => other.map(|bytes| Some(bytes.to_vec())).map_err(failed),
        }
    }

    /// Makes the file what [`Store::bytes`] gave.
    pub(crate) async fn restore(&self, name: &str, bytes: Option<Vec<u8>>) -> Result<()> {
        match bytes {
            Some(bytes) => self.definitions.put(&file(name, LIVE), bytes.into()).await.map_err(failed),
            None => self.definitions.delete(&file(name, LIVE)).await.map_err(failed),
        }
    }

    pub(crate) async fn write(&self, name: &str, definition: &Definition) -> Result<()> {
        let bytes = serde_json::to_vec_pretty(&Stored { version: VERSION, definition }).map_err(failed)?;
        self.restore(name, Some(bytes)).await
    }

    /// The folder that `--checkpoint` would name.
    pub(crate) fn checkpoint(&self, name: &str) -> Folder {
        self.checkpoints.child(&folder_name(name))
    }

    /// From here on the query is gone, whatever crashes.
    pub(crate) async fn begin_dropping(&self, name: &str) -> Result<()> {
        match self.definitions.rename(&file(name, LIVE), &file(name, DROPPED)).await {
            Err(rillway_storage::Error::NotFound(_)) => {
                self.definitions.put(&file(name, DROPPED), Vec::new().into()).await.map_err(failed)
            }
            other => other.map_err(failed),
        }
    }

    /// Deletes what is left of a dropped query, if there was one of this name.
    pub(crate) async fn finish_dropping(&self, name: &str) -> Result<()> {
        if self.definitions.stat(&file(name, DROPPED)).await.map_err(failed)?.is_none() {
            return Ok(());
        }
        self.delete_checkpoint(name).await?;
        self.restore(name, None).await?;
        self.definitions.delete(&file(name, DROPPED)).await.map_err(failed)
    }

    pub(crate) fn has_checkpoint(&self, name: &str) -> bool {
        self.checkpoint(name).local_path("").is_some_and(|path| path.exists())
    }

    pub(crate) async fn delete_checkpoint(&self, name: &str) -> Result<()> {
        let Some(path) = self.checkpoint(name).local_path("") else { return Ok(()) };
        let delete = async {
            tokio::fs::remove_dir_all(&path).await?;
            tokio::fs::File::open(path.parent().unwrap_or(&path)).await?.sync_all().await
        };
        match delete.await {
            Err(error) if error.kind() != ErrorKind::NotFound => {
                Err(Error::Failed(format!("cannot delete {}: {error}", path.display())))
            }
            _ => Ok(()),
        }
    }
}

/// `name` as a stored query is known: in lower case.
pub(crate) fn checked_name(name: &str) -> Result<String> {
    let name = name.to_lowercase();
    let fault = if folder_name(&name).len() > NAME_BYTES {
        "is too long"
    } else if name.contains(char::is_control) {
        "has a control character"
    } else if name.trim() != name {
        "starts or ends with a space"
    } else if matches!(name.as_str(), "" | "." | "..") {
        "cannot be a part of a URL"
    } else {
        return Ok(name);
    };
    let shown: String = name.chars().take(40).flat_map(char::escape_debug).collect();
    Err(Error::Refused(format!(
        "the name `{shown}` {fault}. Name the query, or its sink, with up to {NAME_BYTES} letters, digits and _"
    )))
}

fn file(name: &str, ending: &str) -> String {
    folder_name(name) + ending
}

/// Undoes [`folder_name`], so that even a damaged definition has a name. Other files give `None`.
fn name_of(stem: &str) -> Option<String> {
    let mut parts = stem.split('~');
    let mut bytes = Vec::from(parts.next()?);
    for part in parts {
        let (code, rest) = part.split_at_checked(2)?;
        bytes.push(u8::from_str_radix(code, 16).ok()?);
        bytes.extend(rest.bytes());
    }
    String::from_utf8(bytes).ok().filter(|name| !name.is_empty() && folder_name(name) == stem)
}
