//! Writes a stored table's rows anew, in the shape of the table that goes on from it.
//!
//! The new files count only once a commit names them, and the old ones are never touched. So a crash half way leaves
//! the checkpoint as it was, for the old query as for the new.

use arrow::array::RecordBatch;
use rillway_connector::EventTime;
use rillway_state::{Archive, Backend, Change, Manifest, MemoryBackend, TableSpec};
use rillway_storage::Folder;

use crate::record::{Inheritance, Record};
use crate::{Error, Result};

impl Record {
    /// The archive of the table `spec`, with its rows migrated if they must be. The record then names its files.
    pub(crate) async fn archive(
        &mut self,
        checkpoint: &Folder,
        spec: TableSpec,
        generation: u64,
        now: EventTime,
    ) -> Result<Archive> {
        let unknown = || Error::Failed(format!("the query has no table `{}`", spec.name));
        let table = self.tables.get_mut(&spec.name).ok_or_else(unknown)?;
        let mut archive = Archive::new(folder_of(checkpoint, &spec), spec, table.files.clone(), generation);
        if let Some(inheritance) = table.inheritance.take() {
            inheritance.write(checkpoint, &mut archive, now).await?;
            table.files = archive.manifest().clone();
        }
        Ok(archive)
    }
}

fn folder_of(checkpoint: &Folder, spec: &TableSpec) -> Folder {
    crate::state_folder(checkpoint).child(&spec.name)
}

impl Inheritance {
    /// Reads the stored rows if their types change, and says why one of them cannot be converted, if one cannot.
    pub(crate) async fn obstacle(&self, checkpoint: &Folder) -> Result<Option<String>> {
        if !self.migration.casts() {
            return Ok(None);
        }
        let check = |change: Change| self.convert(&change, EventTime::MIN).map(drop);
        match self.files.replay(&folder_of(checkpoint, &self.spec), &self.spec, check).await {
            Err(Error::Refused(reason)) => Ok(Some(reason)),
            other => other.map(|()| None),
        }
    }

    async fn write(&self, checkpoint: &Folder, archive: &mut Archive, now: EventTime) -> Result<()> {
        let folder = folder_of(checkpoint, &self.spec);
        // How many rows are live is not known. Too high a figure only leaves the dead ones to a later snapshot.
        let rows = self.files.0.iter().map(|segment| segment.rows).sum();
        if self.migration.merges() {
            let live = self.live_rows(&folder, now).await?;
            let merged = self.migration.merge(&live).map_err(rillway_state::Error::from)?;
            archive.append(merged.into_iter().map(Change::Put).collect(), rows).await?;
        } else {
            for segment in &self.files.0 {
                let (file, mut changes) = (Manifest(vec![segment.clone()]), Vec::new());
                file.replay(&folder, &self.spec, |change| self.convert(&change, now).map(|it| changes.push(it)))
                    .await?;
                archive.append(changes, rows).await?;
            }
        }
        archive.finish_merge().await?;
        Ok(())
    }

    async fn live_rows(&self, folder: &Folder, now: EventTime) -> Result<Vec<RecordBatch>> {
        let mut store = MemoryBackend::default().create(&self.spec)?;
        let apply = |change| match change {
            Change::Put(rows) => store.put(&rows),
            Change::Delete(rows) => store.delete(rows.columns()),
        };
        self.files.replay(folder, &self.spec, apply).await?;
        store.scan().map(|rows| self.migration.convert(&rows?, false, now.0).map_err(Error::Refused)).collect()
    }

    fn convert(&self, change: &Change, now: EventTime) -> Result<Change> {
        let rows = self.migration.convert(change.rows(), matches!(change, Change::Delete(_)), now.0);
        Ok(change.with_rows(rows.map_err(Error::Refused)?))
    }
}
