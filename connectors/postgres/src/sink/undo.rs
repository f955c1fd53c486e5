//! Takes epochs back, in one transaction.
//!
//! Appended rows are deleted by their values. Keyed rows go back commit by commit to what each found, and the epochs
//! that stay of the oldest commit are then written again.

use std::sync::Arc;

use arrow::array::{RecordBatch, StringArray};
use arrow::compute::concat_batches;
use futures::{StreamExt, TryStreamExt, stream};
use rillway_connector::{Commit, Obstacle, OutputMode, Result, Staged, StagedEpoch, Staging, Undo};
use rillway_storage::Folder;
use tokio_postgres::Client;
use tokio_postgres::types::Type;

use super::images::{Image, Images, Texts, arrays};
use super::target::{RUN_BYTES, Target, bytes_in};
use crate::encode::{Parameters, unnest};
use crate::fault::Attempt;
use crate::table::quote;

fn parts<'a>(epochs: impl IntoIterator<Item = &'a StagedEpoch>) -> Vec<&'a Staged> {
    epochs.into_iter().flat_map(|epoch| &epoch.parts).collect()
}

fn has_rows(commit: &&Commit) -> bool {
    !parts(&commit.epochs).is_empty()
}

impl Target {
    pub(super) async fn may(&self, client: &Client, privilege: &str) -> Attempt<bool> {
        let (query, name) = ("SELECT has_table_privilege($1, $2)", self.name.to_string());
        Ok(client.query_typed_one(query, &[(&name, Type::TEXT), (&privilege, Type::TEXT)]).await?.try_get(0)?)
    }

    pub(super) async fn check_undo(&self, client: &Client, scratch: &Folder, undo: &Undo) -> Attempt<Option<Obstacle>> {
        let needed = match self.mode {
            OutputMode::Complete => parts(undo.target()),
            _ if self.key.is_empty() => parts(undo.undone()),
            _ => parts(undo.spared()),
        };
        for privilege in ["SELECT", "DELETE"].into_iter().filter(|_| self.mode != OutputMode::Complete) {
            if !self.may(client, privilege).await? {
                return Ok(Some(Obstacle::Total(format!("the user may not {privilege} in {}. GRANT that", self.name))));
            }
        }
        let images = Images::new(scratch).list().await?;
        let lacks_image = |commit: &&Commit| !images.iter().any(|&(_, id, run)| (id, run) == (commit.id, 0));
        if let Some(commit) = undo.affected().filter(has_rows).find(lacks_image).filter(|_| !self.key.is_empty()) {
            let why = format!("the checkpoint lacks the rows that epoch {} replaced", commit.epochs[0].epoch);
            return Ok(Some(Obstacle::Total(why)));
        }
        Ok(Staging::lacks(scratch, &needed).await?.map(Obstacle::Total))
    }

    /// Does `undo` in the client's open transaction.
    pub(super) async fn undo(&self, client: &Client, scratch: &Folder, undo: &Undo) -> Attempt<()> {
        let again = match self.mode {
            OutputMode::Complete if undo.target().is_none() => return Ok(()),
            OutputMode::Complete => {
                client.batch_execute(&self.clear()).await?;
                parts(undo.target())
            }
            _ if self.key.is_empty() => return self.delete_rows(client, scratch, parts(undo.undone())).await,
            _ => {
                let images = Images::new(scratch);
                let mut names = Vec::from_iter(images.list().await?);
                names.retain(|(_, id, _)| undo.affected().any(|commit| commit.id == *id));
                for name in names.into_iter().rev() {
                    self.restore(client, &images.get(name).await?).await?;
                }
                parts(undo.spared())
            }
        };
        let mut batches = Staging::kept_rows(scratch, again)?;
        while let Some(rows) = batches.try_next().await? {
            let target = self.for_rows(&rows)?;
            match self.key.is_empty() {
                true => target.copy(client, stream::iter([Ok(rows)]).boxed()).await?,
                false => target.merge(client, &[rows], None).await?,
            }
        }
        Ok(())
    }

    /// What the table has under the keys of `changes`, none of which comes twice.
    pub(super) async fn image(&self, client: &Client, changes: [&RecordBatch; 2]) -> Attempt<Image> {
        let mut columns = Vec::from_iter(self.columns.iter().map(|column| column.name.clone()));
        // A row that is deleted loses its other columns too.
        let others = self.table.columns.iter().filter(|it| !it.is_generated && self.mode == OutputMode::Changelog);
        columns.extend(Vec::from_iter(others.map(|it| it.name.clone()).filter(|name| !columns.contains(name))));
        let (mut rows, mut new_keys): (Texts, Texts) =
            (vec![Vec::new(); columns.len()], vec![Vec::new(); self.key.len()]);
        let values = Vec::from_iter(columns.iter().map(|name| format!("t.{}::text", quote(name)))).join(", ");
        let numbered = unnest(self.key.len()).replace(" AS s(", " WITH ORDINALITY AS s(");
        for changes in changes.into_iter().filter(|changes| changes.num_rows() > 0) {
            let (keys, mut is_new) = (self.texts(changes, self.key.iter().copied())?, vec![true; changes.num_rows()]);
            for nulls in [false, true].into_iter().filter(|nulls| !nulls || has_null(&keys)) {
                let (table, condition) = (&self.name, self.matches(nulls));
                let query = format!("SELECT s.ordinality, {values} FROM {table} AS t, {numbered} WHERE {condition}");
                for row in client.query_typed(&query, &Parameters::new(&keys).typed()).await? {
                    is_new[row.try_get::<_, i64>(0)? as usize - 1] = false;
                    for (at, column) in rows.iter_mut().enumerate() {
                        column.push(row.try_get(at + 1)?);
                    }
                }
            }
            for (column, keys) in new_keys.iter_mut().zip(&keys) {
                column.extend(
                    keys.iter().zip(&is_new).filter(|(_, is_new)| **is_new).map(|(key, _)| key.map(str::to_owned)),
                );
            }
        }
        Ok(Image { columns, written: self.columns.len(), key: self.key.clone(), rows, new_keys })
    }

    async fn restore(&self, client: &Client, image: &Image) -> Attempt<()> {
        let columns = image.columns.iter().map(|name| self.table.column(name).cloned()).collect::<Result<_>>()?;
        let target = Self { columns, key: image.key.clone(), ..self.clone() };
        let (new_keys, rows) = (arrays(&image.new_keys), arrays(&image.rows));
        let old_keys = Vec::from_iter(image.key.iter().map(|&at| rows[at].clone()));
        let removals =
            [(&new_keys, false, true), (&new_keys, true, has_null(&new_keys)), (&old_keys, true, has_null(&old_keys))];
        for (keys, nulls, _) in removals.into_iter().filter(|(.., is_needed)| *is_needed) {
            client.execute_typed(&target.delete(nulls), &Parameters::new(keys).typed()).await?;
        }
        client.execute_typed(&target.insert(image.written), &Parameters::new(&rows).typed()).await?;
        Ok(())
    }

    /// Deletes one row of the table for each row of `parts`. Each statement reads the whole table, so they are few.
    async fn delete_rows(&self, client: &Client, scratch: &Folder, parts: Vec<&Staged>) -> Attempt<()> {
        let (mut batches, mut run, mut bytes) = (Staging::kept_rows(scratch, parts)?, Vec::<RecordBatch>::new(), 0);
        loop {
            let next = batches.try_next().await?;
            let is_over = |first: &&RecordBatch| {
                bytes >= RUN_BYTES || next.as_ref().is_none_or(|it| it.schema() != first.schema())
            };
            if let Some(first) = run.first().filter(is_over) {
                let (target, rows) = (self.for_rows(first)?, concat_batches(first.schema_ref(), &run)?);
                let columns = target.texts(&rows, 0..target.columns.len())?;
                client.execute_typed(&target.delete_equal(), &Parameters::new(&columns).typed()).await?;
                (run, bytes) = (Vec::new(), 0);
            }
            let Some(next) = next else { return Ok(()) };
            bytes += bytes_in(&next);
            run.push(next);
        }
    }

    /// Rows are compared as text, in the column's own type: that takes nulls for equal, and works for every type.
    fn delete_equal(&self) -> String {
        let columns = || self.columns.iter().enumerate();
        let given = Vec::from_iter(columns().map(|(at, it)| format!("c{at}::{}::{}", it.base, it.shown))).join(", ");
        let own = Vec::from_iter(columns().map(|(_, it)| format!("t.{}", quote(&it.name)))).join(", ");
        let (table, rows) = (&self.name, unnest(self.columns.len()));
        format!(
            "WITH given AS (SELECT ROW({given})::text AS image, count(*) AS copies FROM {rows} GROUP BY 1), \
             found AS (SELECT t.tableoid AS part, t.ctid AS place, g.copies, \
                              row_number() OVER (PARTITION BY g.image ORDER BY t.ctid DESC) AS nth \
                       FROM {table} AS t JOIN given AS g ON ROW({own})::text = g.image) \
             DELETE FROM {table} AS t USING found AS f WHERE t.tableoid = f.part AND t.ctid = f.place AND f.nth <= f.copies"
        )
    }

    /// The target for rows that an earlier version of the query wrote.
    fn for_rows(&self, rows: &RecordBatch) -> Result<Self> {
        let width = rows.num_columns() - usize::from(self.mode == OutputMode::Changelog);
        let schema = Arc::new(rows.schema_ref().project(&Vec::from_iter(0..width))?);
        let key = self.key.iter().map(|&at| schema.index_of(self.schema.field(at).name()));
        Self::new(&self.table, &schema, &key.collect::<Result<Vec<_>, _>>()?, self.mode)
    }
}

fn has_null(keys: &[StringArray]) -> bool {
    keys.iter().any(|column| arrow::array::Array::null_count(column) > 0)
}
