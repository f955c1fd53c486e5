//! Keeps a job from starting afresh, unnoticed, beside another job's checkpoint.

use std::collections::{BTreeMap, BTreeSet};

use rillway_driver::folder_name;
use rillway_storage::Folder;

use crate::{Error, Query, Result};

/// Refuses a folder in which one query has no checkpoint while another's has no query: a sink was renamed, or the
/// folder is another job's.
pub(crate) async fn check_owner(folder: &Folder, queries: &[Query]) -> Result<()> {
    let files = folder.list().await.map_err(Error::failed)?;
    if files.iter().any(|file| file.name.starts_with("writers/")) {
        return Err(Error::Refused(format!("{folder} is the checkpoint of one query. Name the folder that holds it")));
    }
    let stored =
        files.iter().filter_map(|file| file.name.split_once('/').filter(|(_, rest)| rest.starts_with("writers/")));
    let stored: BTreeSet<_> = stored.map(|(query, _)| query.to_owned()).collect();
    let ours: BTreeMap<_, _> = queries.iter().map(|query| (folder_name(query.name()), query)).collect();
    match (stored.iter().find(|it| !ours.contains_key(*it)), ours.keys().find(|it| !stored.contains(*it))) {
        (Some(other), Some(new)) => Err(Error::Refused(format!(
            "{}: the checkpoint {folder} belongs to another query: it holds `{other}`, and nothing for `{new}`. Give this \
             job a new checkpoint, or, if only its sink's name or its sources have changed, rename {} to {new}",
            ours[new].place,
            folder.child(other)
        ))),
        (Some(other), None) => {
            tracing::warn!("the checkpoint {folder} also holds the query `{other}`, which this job does not run");
            Ok(())
        }
        (None, _) => Ok(()),
    }
}
