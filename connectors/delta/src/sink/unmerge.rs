//! Takes merges back. A key gets its earlier row from the files that a merge replaced, unless another writer has changed
//! the key since.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::SchemaRef;
use arrow::row::RowConverter;
use futures::TryStreamExt;
use rillway_connector::{Commit, CommitId, Error, OutputMode, Result, StagedEpoch, Staging, Undo};
use rillway_storage::Folder;
use serde_json::Value;

use super::head::Head;
use super::rewrite::{read, sift};
use super::undo::Parts;
use crate::data::{KeyRanges, KeyValues, row_converter};
use crate::log::{DataFile, Next, Tip};

const BATCH_ROWS: usize = 8192;

/// A key or a whole row, encoded.
type Bytes = Box<[u8]>;

/// What is to become of one key.
struct Return {
    /// The row that the last merge left it, if any.
    written: Option<Bytes>,
    earlier: Vec<Bytes>,
    /// Whether `earlier` is another writer's, so that still earlier merges no longer matter.
    is_foreign: bool,
    /// Whether the table has the written row now, and whether it has another of this key.
    has_written: bool,
    has_other: bool,
}

/// The files that each affected commit removed, or why that cannot be told.
pub(super) async fn replaced_files(
    head: &Head,
    undo: &Undo,
) -> Result<Result<BTreeMap<CommitId, Vec<DataFile>>, String>> {
    let has_rows = |commit: &&Commit| commit.epochs.iter().any(|epoch| !epoch.parts.is_empty());
    let mut wanted = HashSet::<_>::from_iter(undo.affected().filter(has_rows).map(|commit| commit.id));
    let (table, mut files, mut versions) = (&head.settings.table, BTreeMap::new(), (0..=head.version()).rev());
    while let Some(&first) = wanted.iter().min() {
        let found = match versions.next() {
            Some(version) => Tip::before(version).peek(table).await?,
            None => Next::Nothing,
        };
        let Next::Commit(actions) = found else {
            return Ok(Err(format!("the log of {table} no longer has the version of commit {first}")));
        };
        if let Some(id) = head.commit_of(&actions).filter(|id| wanted.remove(id)) {
            files.insert(id, actions.removed);
        }
    }
    Ok(Ok(files))
}

pub(super) async fn actions(head: &Head, scratch: &Folder, undo: &Undo) -> Result<Vec<Value>> {
    let (codec, mut returns) = (Codec::new(head)?, HashMap::<Bytes, Return>::new());
    let mut replaced = replaced_files(head, undo).await?.map_err(Error::Failed)?;
    for commit in Vec::from_iter(undo.affected().rev()) {
        let written = codec.last_rows(head, scratch, &commit.epochs).await?;
        let spared = &commit.epochs[..commit.epochs.partition_point(|staged| staged.epoch <= undo.to)];
        let (mut spared, mut before) = (codec.last_rows(head, scratch, spared).await?, HashMap::<_, Vec<_>>::new());
        for file in replaced.remove(&commit.id).unwrap_or_default() {
            let note = |rows: &RecordBatch| {
                let changed = codec.encode(rows)?.into_iter().filter(|(key, _)| written.contains_key(key));
                changed.for_each(|(key, row)| before.entry(key).or_default().push(row));
                Ok(())
            };
            read(head, &file, note).await?;
        }
        for (key, written) in written {
            let earlier = spared.remove(&key).map(Vec::from_iter).or_else(|| before.remove(&key)).unwrap_or_default();
            match returns.entry(key) {
                Entry::Vacant(entry) => {
                    entry.insert(Return { written, earlier, is_foreign: false, has_written: false, has_other: false });
                }
                Entry::Occupied(mut entry) => {
                    let later = entry.get_mut();
                    later.is_foreign |= later.earlier != written.as_slice();
                    if !later.is_foreign {
                        later.earlier = earlier;
                    }
                }
            }
        }
    }
    returns.retain(|_, it| it.earlier != it.written.as_slice());
    if returns.is_empty() {
        return Ok(Vec::new());
    }

    let values = KeyValues::of(&decode(&codec.keys, &codec.key_schema, &Vec::from_iter(returns.keys()))?)?;
    let mut actions = Vec::new();
    for file in Vec::from_iter(head.files.values().map(|live| &live.file)) {
        let stays = |rows: &RecordBatch| {
            let stays = |(key, row): (Bytes, Bytes)| {
                let Some(it) = returns.get_mut(&key) else { return true };
                let is_written = it.written == Some(row);
                (it.has_written, it.has_other) = (it.has_written || is_written, it.has_other || !is_written);
                !is_written
            };
            Ok(codec.encode(rows)?.into_iter().map(stays).collect())
        };
        if values.may_be_in(&KeyRanges::of(file, &codec.key_schema)?) {
            actions.extend(sift(head, file, stays).await?);
        }
    }
    let untouched = returns.values().filter(|it| it.has_written || (it.written.is_none() && !it.has_other));
    let (rows, mut writer) = (Vec::from_iter(untouched.flat_map(|it| &it.earlier)), head.settings.writer(&head.layout));
    for some in rows.chunks(BATCH_ROWS) {
        writer.write(&decode(&codec.rows, &head.layout.schema, some)?).await?;
    }
    actions.extend(writer.finish().await?.iter().map(|file| file.addition(true)));
    Ok(actions)
}

struct Codec {
    key: Vec<usize>,
    key_schema: SchemaRef,
    keys: RowConverter,
    rows: RowConverter,
}

impl Codec {
    fn new(head: &Head) -> Result<Self> {
        let key = head.settings.key_in(&head.layout);
        let key_schema = Arc::new(head.layout.schema.project(&key)?);
        Ok(Self { keys: row_converter(&key_schema)?, rows: row_converter(&head.layout.schema)?, key, key_schema })
    }

    /// The key and the whole of each row, which is in the table's columns.
    fn encode(&self, rows: &RecordBatch) -> Result<Vec<(Bytes, Bytes)>> {
        let keys = self.keys.convert_columns(rows.project(&self.key)?.columns())?;
        let rows = self.rows.convert_columns(rows.columns())?;
        Ok(keys.iter().zip(&rows).map(|(key, row)| (key.data().into(), row.data().into())).collect())
    }

    /// The row that `epochs` leave each key that they change, if they leave it one.
    async fn last_rows(
        &self,
        head: &Head,
        scratch: &Folder,
        epochs: &[StagedEpoch],
    ) -> Result<HashMap<Bytes, Option<Bytes>>> {
        let (mut batches, mut last) = (Staging::kept_rows(scratch, Parts::of(epochs)?.rows)?, HashMap::new());
        while let Some(mut rows) = batches.try_next().await? {
            let signs =
                (head.settings.mode == OutputMode::Changelog).then(|| rows.remove_column(rows.num_columns() - 1));
            let signs = signs.as_ref().and_then(|signs| signs.as_string_opt::<i32>());
            for (at, (key, row)) in self.encode(&head.layout.conform(&rows)?)?.into_iter().enumerate() {
                last.insert(key, signs.is_none_or(|signs| signs.value(at) != "-").then_some(row));
            }
        }
        Ok(last)
    }
}

fn decode(converter: &RowConverter, schema: &SchemaRef, rows: &[&Bytes]) -> Result<RecordBatch> {
    let parser = converter.parser();
    Ok(RecordBatch::try_new(Arc::clone(schema), converter.convert_rows(rows.iter().map(|row| parser.parse(row)))?)?)
}
