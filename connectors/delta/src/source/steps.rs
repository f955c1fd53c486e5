//! Follows the log, and says what each version means for the stream.

use rillway_connector::{Error, Result};

use super::logged::Place;
use super::{OnChange, Shared, snapshot};
use crate::data::check_plain;
use crate::log::{Actions, DataFile, Next, Snapshot, Tip, check_readable};

/// The files of a snapshot, or those with which one version changes the table's rows.
pub(super) struct Step {
    pub(super) added: Vec<DataFile>,
    pub(super) removed: Vec<DataFile>,
}

/// The step at `place`, or `None` if that version is yet to come. `tip` is the caller's to keep between calls.
pub(super) async fn load(source: &Shared, place: &Place, tip: &mut Tip) -> Result<Option<Step>> {
    let (table, version) = (&source.table, place.table_version);
    let step = if place.in_snapshot {
        let snapshot = Snapshot::at(table, version).await?;
        source.check_snapshot(&snapshot)?;
        Step { added: snapshot.files().await?, removed: Vec::new() }
    } else {
        if tip.next != version {
            *tip = Tip::before(version);
        }
        match tip.peek(table).await? {
            Next::Commit(actions) => of_commit(source, version, *actions)?,
            Next::Nothing => return Ok(None),
            Next::Lost => match find_again(source, tip).await? {
                Some(actions) => of_commit(source, version, actions)?,
                None => return Ok(None),
            },
        }
    };
    step.added.iter().chain(&step.removed).try_for_each(|file| check_plain(table, file))?;
    Ok(Some(step))
}

async fn find_again(source: &Shared, tip: &mut Tip) -> Result<Option<Actions>> {
    let (table, wanted) = (&source.table, tip.next);
    let latest = snapshot(table, None).await?;
    source.check_id(&latest.metadata.id)?;
    let why = match (latest.version + 1).cmp(&wanted) {
        std::cmp::Ordering::Equal => return Ok(None),
        std::cmp::Ordering::Less => format!("is back at version {}, though later ones were read", latest.version),
        std::cmp::Ordering::Greater => match tip.peek(table).await? {
            Next::Commit(actions) => return Ok(Some(*actions)),
            _ => format!("no longer has version {wanted}: its log was cleaned before that was read"),
        },
    };
    Err(Error::Failed(format!("{table} {why}. Go on from another with rillway repair CHECKPOINT --offsets VERSION")))
}

fn of_commit(source: &Shared, version: u64, actions: Actions) -> Result<Step> {
    let (table, Actions { protocol, metadata, mut added, mut removed, operation, .. }) = (&source.table, actions);
    check_readable(table, protocol.as_ref(), metadata.as_ref())?;
    if let Some(metadata) = metadata {
        source.check_columns(&metadata, version)?;
        let new = metadata.columns.iter().filter(|column| source.metadata.column(&column.name).is_none());
        for column in new.filter(|_| source.is_inferred && version > source.first_seen) {
            tracing::warn!("version {version} adds the column `{}` to {table}. A restart will read it", column.name);
        }
    }
    added.retain(|file| file.data_change);
    removed.retain(|file| file.data_change);
    let what = format!("version {version} ({}) of {table}", operation.as_deref().unwrap_or("unnamed"));
    let bytes: u64 = added.iter().chain(&removed).filter_map(|file| file.size).sum();
    let is_partitioned = !source.metadata.partition_columns.is_empty();
    let why = match source.on_change {
        _ if removed.is_empty() => return Ok(Step { added, removed }),
        OnChange::Skip => return Ok(Step { added: Vec::new(), removed: Vec::new() }),
        OnChange::Fail => {
            "deletes or updates rows, which a stream of inserts cannot show. Set on_change = 'skip' to pass over such \
             versions, or on_change = 'changelog' to read their deletes and inserts"
                .to_owned()
        }
        _ if bytes > source.max_change_bytes => {
            format!("replaces files of {bytes} bytes, which are compared in memory. Raise max_change_size")
        }
        _ if is_partitioned && removed.iter().any(|file| file.partition_values.is_none()) => {
            "does not say which partitions it deletes from. Use a new checkpoint".to_owned()
        }
        OnChange::Changelog => return Ok(Step { added, removed }),
    };
    Err(Error::Failed(format!("{what} {why}")))
}
