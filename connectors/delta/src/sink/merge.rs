//! A merge by key, copy-on-write: files that hold a changed key are written again without it.
//!
//! The new rows go to files of their own. Keys that change often so gather in small files, and the rest stay put.

use std::collections::{HashMap, HashSet};

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::datatypes::SchemaRef;
use arrow::row::RowConverter;
use futures::TryStreamExt;
use rillway_connector::{NetChanges, Result};
use serde_json::Value;

use super::Settings;
use super::head::Head;
use super::rewrite::{remains, whole};
use crate::data::{KeyRanges, KeyValues, Layout, OpenFile, row_converter};
use crate::log::DataFile;

const BATCH_ROWS: usize = 8192;

/// The keys whose old rows must go.
pub(super) struct Merge {
    /// The key's columns, in the table's types.
    key: SchemaRef,
    converter: RowConverter,
    keys: HashSet<Box<[u8]>>,
    values: KeyValues,
    /// What replaces each file that was read, unless it stays. After a conflict only new files need reading.
    examined: HashMap<String, Option<Vec<DataFile>>>,
}

impl Merge {
    /// Nets `changes`, which must not be empty, and also gives the new rows in the table's columns.
    pub(super) fn new(
        settings: &Settings,
        layout: &Layout,
        changes: Vec<RecordBatch>,
    ) -> Result<(Self, Vec<RecordBatch>)> {
        let all = concat_batches(changes[0].schema_ref(), &changes)?;
        drop(changes);
        // The rows may be an earlier run's, whose query had its columns in another order.
        let own = settings.key.iter().map(|&column| all.schema_ref().index_of(settings.schema.field(column).name()));
        let net = NetChanges::of(&all, &own.collect::<Result<Vec<_>, _>>()?, settings.mode)?;
        let (upserts, deletes, key) =
            (layout.conform(&net.upserts)?, layout.conform(&net.deletes)?, settings.key_in(layout));
        let both = [upserts.project(&key)?, deletes.project(&key)?];
        let keys = concat_batches(both[0].schema_ref(), &both)?;
        let converter = row_converter(keys.schema_ref())?;
        let merge = Self {
            key: keys.schema(),
            keys: converter.convert_columns(keys.columns())?.iter().map(|row| row.data().into()).collect(),
            values: KeyValues::of(&keys)?,
            converter,
            examined: HashMap::new(),
        };
        let slice = |start: usize| upserts.slice(start, BATCH_ROWS.min(upserts.num_rows() - start));
        Ok((merge, (0..upserts.num_rows()).step_by(BATCH_ROWS).map(slice).collect()))
    }

    /// The actions that take the old rows out of the table as it is at `head`.
    pub(super) async fn displace(&mut self, head: &Head) -> Result<Vec<Value>> {
        let mut actions = Vec::new();
        for (path, live) in &head.files {
            let ranges = match live.ranges.get() {
                Some(ranges) => ranges,
                None => KeyRanges::of(&live.file, &self.key).map(|ranges| live.ranges.get_or_init(|| ranges))?,
            };
            if !self.values.may_be_in(ranges) {
                continue;
            }
            if !self.examined.contains_key(path) || live.file.deletion_vector.is_some() {
                let outcome = self.rewrite(head, &live.file).await?;
                self.examined.insert(path.clone(), outcome);
            }
            if let Some(added) = &self.examined[path] {
                actions.push(live.file.removal(true));
                actions.extend(added.iter().map(|file| file.addition(true)));
            }
        }
        Ok(actions)
    }

    /// Reads the key's columns first, and the others only if a row must go.
    async fn rewrite(&self, head: &Head, file: &DataFile) -> Result<Option<Vec<DataFile>>> {
        let (open, mut stays) = (OpenFile::open(&head.settings.table, file).await?, Vec::new());
        let mut batches = whole(&open, &self.key)?;
        while let Some(keys) = batches.try_next().await? {
            stays.extend(
                self.converter.convert_columns(keys.columns())?.iter().map(|row| !self.keys.contains(row.data())),
            );
        }
        if !stays.contains(&false) {
            return Ok(None);
        }
        remains(head, &open, stays).await.map(Some)
    }
}
