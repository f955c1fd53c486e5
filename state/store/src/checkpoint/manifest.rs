//! A version of a table, and reading one without an archive.

use arrow::datatypes::SchemaRef;
use rillway_storage::Folder;
use serde::{Deserialize, Serialize};

use super::segment::{self, Segment};
use crate::{Change, Result, TableSpec};

/// One version of a table: the files to replay, oldest first.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Manifest(pub Vec<Segment>);

/// Where an epoch ends in a manifest: after so many whole files, and so many batches of the next.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cut(pub(super) usize, pub(super) usize);

impl Manifest {
    /// The earlier version that ends at `cut`.
    #[must_use]
    pub fn up_to(&self, Cut(files, batches): Cut) -> Self {
        let part = self.0.get(files).filter(|_| batches > 0);
        let part = part.map(|file| Segment { batches: Some(batches), ..file.clone() });
        Self(self.0.iter().take(files).cloned().chain(part).collect())
    }

    /// Hands `apply` the changes that rebuild this version from the files of `folder`, in order.
    pub async fn replay<E: From<crate::Error>>(
        &self,
        folder: &Folder,
        spec: &TableSpec,
        mut apply: impl FnMut(Change) -> Result<(), E>,
    ) -> Result<(), E> {
        for segment in &self.0 {
            segment::read(folder, spec, segment).await?.into_iter().try_for_each(&mut apply)?;
        }
        Ok(())
    }

    /// Refuses a version that a later format has added to. It reads only the newest file.
    pub async fn check_version(&self, folder: &Folder) -> Result<()> {
        match self.0.last() {
            Some(newest) => segment::check_version(folder, newest).await,
            None => Ok(()),
        }
    }

    /// The table's columns as its files have them, if it has any file.
    pub async fn schema(&self, folder: &Folder) -> Result<Option<SchemaRef>> {
        match self.0.iter().min_by_key(|segment| segment.bytes) {
            Some(smallest) => segment::schema(folder, smallest).await.map(Some),
            None => Ok(None),
        }
    }
}
