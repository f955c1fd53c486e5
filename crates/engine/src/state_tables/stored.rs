//! The state in a checkpoint, read without its job. Nothing here writes or locks.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use rillway_connector::Epoch;
use rillway_driver::{Retained, StateAt, StateTable};
use rillway_sql::Catalog;
use rillway_storage::Folder;

use super::QueryTable;
use super::catalog::{Names, Tables};
use super::snapshot::Origin;
use super::view::Hints;
use crate::{Checkpoint, Error, Result};

impl QueryTable {
    /// The state of every query in `checkpoint`, just after `epoch` or at the newest that is saved when it is read.
    /// The job may be running.
    pub async fn stored(checkpoint: &Folder, epoch: Option<Epoch>) -> Result<Vec<Self>> {
        let (mut tables, mut names, all) = (Vec::new(), Names::default(), Checkpoint::new(checkpoint.clone()));
        let queries = all.queries().await?;
        if queries.is_empty() {
            // This is refused, with the cure.
            all.query(None).await?;
        }
        for query in queries {
            let own = Self::stored_as(&checkpoint.child(&query), &query, epoch).await;
            tables.extend(own.map_err(|error| error.at(format!("query `{query}`")))?);
        }
        tables.iter_mut().for_each(|table| table.name = names.unique(&table.name));
        Ok(tables)
    }

    /// The same for the one query whose own `folder` in a checkpoint this is, as if its name were `query`.
    pub async fn stored_as(folder: &Folder, query: &str, epoch: Option<Epoch>) -> Result<Vec<Self>> {
        let (mut tables, mut hints) = (Vec::new(), BTreeMap::new());
        for (name, table) in state_at(folder, epoch).await?.into_iter().flat_map(|state| state.tables) {
            tables.push(StateTable::from_record(&name, &table.recorded)?);
            hints.extend(table.recorded.get("hints").map(|own| (name, own.clone())));
        }
        let time_zone = Hints::read(hints.values().next()).time_zone.unwrap_or_else(|| "UTC".to_owned());
        let functions = functions(&time_zone)?;
        let origin = Origin::new(query.to_owned(), time_zone, None, Some(folder.clone()), epoch);
        Ok(Tables::stored(origin, tables, &hints, functions.state()).named(query))
    }
}

/// The state of the query in `folder`, or `None` if it has saved none and no epoch is asked for.
pub(super) async fn state_at(folder: &Folder, epoch: Option<Epoch>) -> Result<Option<StateAt>> {
    let retained = Retained::read(folder).await?;
    let is_wanted = epoch.is_some() || retained.epochs().is_some();
    is_wanted.then(|| retained.state_at(epoch)).transpose().map_err(Error::from)
}

/// The built-in functions. They take milliseconds to set up, which a server must not spend on each statement.
fn functions(time_zone: &str) -> Result<Arc<Catalog>> {
    static BY_ZONE: LazyLock<Mutex<HashMap<String, Arc<Catalog>>>> = LazyLock::new(Mutex::default);
    let mut by_zone = BY_ZONE.lock();
    if let Some(known) = by_zone.get(time_zone) {
        return Ok(Arc::clone(known));
    }
    Ok(Arc::clone(by_zone.entry(time_zone.to_owned()).or_insert(Arc::new(Catalog::new(time_zone)?))))
}
