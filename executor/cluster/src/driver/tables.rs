//! Static tables: the driver reads each once, and leaves it in the checkpoint for every worker to read once.

use std::sync::Arc;

use rillway_connector::{EventTime, Generation};
use rillway_driver::Result;
use rillway_stages::StaticTables;
use rillway_storage::Folder;

use crate::parcel::encode;

/// Their folder within the query's. Nothing in it outlives the run that wrote it.
pub(crate) const TABLES: &str = "broadcast";

pub(super) struct Tables {
    loader: Arc<dyn StaticTables>,
    folder: Folder,
    /// Each table's file, and the processing time from which it is stale.
    files: Vec<(String, EventTime)>,
    written: u64,
}

impl Tables {
    pub(super) fn new(loader: Arc<dyn StaticTables>, count: usize, checkpoint: &Folder) -> Self {
        Self {
            loader,
            folder: checkpoint.child(TABLES),
            files: vec![(String::new(), EventTime::MIN); count],
            written: 0,
        }
    }

    /// Reads the tables that are stale at `now`, and names each one's file.
    pub(super) async fn refresh(&mut self, generation: Generation, now: EventTime) -> Result<Vec<String>> {
        let before = self.written;
        for (index, file) in self.files.iter_mut().enumerate().filter(|(_, (_, stale_at))| *stale_at <= now) {
            let name = format!("{generation}-{}.arrow", self.written);
            self.folder.put(&name, encode(&self.loader.load(index).await?)?).await.map_err(stored)?;
            (*file, self.written) = ((name, self.loader.stale_at(index, now)), self.written + 1);
        }
        let names = Vec::from_iter(self.files.iter().map(|(name, _)| name.clone()));
        if self.written > before {
            let is_newer = |name: &str| name.split('-').next().and_then(|it| it.parse().ok()) > Some(generation.0);
            for file in self.folder.list().await.map_err(stored)? {
                if !names.contains(&file.name) && !is_newer(&file.name) {
                    self.folder.delete(&file.name).await.map_err(stored)?;
                }
            }
        }
        Ok(names)
    }

    pub(super) async fn remove(&mut self) -> Result<()> {
        for (name, _) in self.files.drain(..).filter(|(name, _)| !name.is_empty()) {
            self.folder.delete(&name).await.map_err(stored)?;
        }
        Ok(())
    }
}

fn stored(error: rillway_storage::Error) -> rillway_driver::Error {
    rillway_connector::Error::from(error).into()
}
