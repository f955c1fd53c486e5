//! Delivered rows that stay in the checkpoint while a rollback may need them.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, TryStreamExt, stream};
use rillway_storage::Folder;

use super::Staging;
use super::segment::{Segment, Segments};
use crate::versioned::Versioned;
use crate::{BatchStream, Epoch, Result, Staged};

/// The names of the files that are kept, by their epoch.
#[derive(Default)]
pub(super) struct Kept(BTreeMap<Epoch, BTreeSet<String>>);

impl Kept {
    /// Takes a file in, unless it holds no rows of an epoch up to `delivered`.
    pub(super) fn take(&mut self, name: &str, delivered: Option<Epoch>) -> bool {
        let epoch = name.strip_suffix(".arrows").and_then(|stem| stem.split('-').nth(1)?.parse().ok().map(Epoch));
        let epoch = epoch.filter(|&epoch| Some(epoch) <= delivered);
        epoch.map(|epoch| self.0.entry(epoch).or_default().insert(name.to_owned())).is_some()
    }

    /// Gives up the files of the epochs before `from`.
    pub(super) fn release(&mut self, from: Epoch) -> Vec<String> {
        let later = self.0.split_off(&from);
        std::mem::replace(&mut self.0, later).into_values().flatten().collect()
    }
}

fn segments<'a>(parts: impl IntoIterator<Item = &'a Staged>) -> Result<Vec<Segment>> {
    let parts = parts.into_iter().map(|part| Segments::from_json(&part.0)).collect::<Result<Vec<_>>>()?;
    Ok(parts.iter().flat_map(Segments::each).collect())
}

impl Staging {
    /// The rows of `parts` again, for a target that [keeps rows](super::Deliver::keeps_rows).
    pub fn kept_rows<'a>(scratch: &Folder, parts: impl IntoIterator<Item = &'a Staged>) -> Result<BatchStream> {
        let folder = scratch.clone();
        Ok(stream::iter(segments(parts)?).then(move |segment| segment.read(folder.clone())).try_flatten().boxed())
    }

    /// Says what [`kept_rows`](Self::kept_rows) would miss, if anything.
    pub async fn lacks(scratch: &Folder, parts: &[&Staged]) -> Result<Option<String>> {
        let present = BTreeSet::from_iter(scratch.list().await?.into_iter().map(|file| file.name));
        let missing = segments(parts.iter().copied())?.into_iter().find(|segment| !present.contains(&segment.name));
        Ok(missing.map(|segment| format!("{} held rows that it wrote, and is gone", scratch.describe(&segment.name))))
    }
}
