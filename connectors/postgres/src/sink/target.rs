//! The table that a sink writes, matched with the result, and the statements that change it.

use arrow::array::{RecordBatch, StringArray};
use arrow::compute::concat_batches;
use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use futures::{SinkExt, TryStreamExt};
use rillway_connector::{BatchStream, Error, NetChanges, OutputMode, Result};
use tokio_postgres::Client;

use super::images::{Images, Name};
use crate::encode::{Parameters, copy_lines, misfits, text, unnest};
use crate::fault::Attempt;
use crate::table::{Column, Table, TableName, quote};
use crate::types::sql_type;

/// Changes are netted and sent in runs of about this size, in order.
pub(super) const RUN_BYTES: usize = 16 << 20;

#[derive(Clone)]
pub(super) struct Target {
    pub(super) name: TableName,
    pub(super) table: Table,
    /// The result's columns, without a changelog's `_op`, and the table's column for each.
    pub(super) schema: SchemaRef,
    pub(super) columns: Vec<Column>,
    /// Empty if rows are only added.
    pub(super) key: Vec<usize>,
    pub(super) mode: OutputMode,
    /// Whether the user is known to be allowed to read the rows that are replaced.
    pub(super) is_readable: bool,
}

/// Columns read back from the checkpoint share one buffer, so its capacity says nothing of their size.
pub(super) fn bytes_in(rows: &RecordBatch) -> usize {
    rows.columns().iter().map(|it| it.to_data().get_slice_memory_size().unwrap_or(0)).sum()
}

impl Target {
    pub(super) fn new(table: &Table, schema: &SchemaRef, key: &[usize], mode: OutputMode) -> Result<Self> {
        let (name, mut columns) = (table.name.clone(), Vec::<Column>::new());
        let refuse = |why: String| Err(Error::Invalid(format!("cannot write the table {name}: {why}")));
        if !table.is_plain {
            return refuse("it is a view or a foreign table. Name a table of this database".into());
        }
        for field in schema.fields() {
            let (column, own) = (table.column(field.name())?, field.name());
            if columns.iter().any(|other| other.name == column.name) {
                return refuse(format!("two of the result's columns are called `{own}`. Rename one with AS"));
            }
            if column.is_generated {
                return refuse(format!("it generates the column `{own}` itself. Leave that out of the result"));
            }
            if !column.takes(field.data_type()) {
                let (wanted, castable) = (sql_type(field.data_type()).unwrap_or_default(), column.natural("UTC").1);
                let cast = if column.takes(&column.natural("UTC").0) {
                    format!(", or CAST it AS {castable}")
                } else {
                    String::new()
                };
                return refuse(format!(
                    "its column `{own}` is {}, which would not keep the result's values as they are. Make the column \
                     {wanted}{cast}",
                    column.shown
                ));
            }
            columns.push(column.clone());
        }
        let is_needed = |column: &&Column| column.is_not_null && !column.has_default;
        let is_filled = |column: &Column| columns.iter().any(|other| other.name == column.name);
        if let Some(column) = table.columns.iter().filter(is_needed).find(|column| !is_filled(column)) {
            return refuse(format!(
                "the result lacks its NOT NULL column `{}`. Select it, or give it a default",
                column.name
            ));
        }
        let key = if mode == OutputMode::Complete { Vec::new() } else { key.to_vec() };
        Ok(Self { name, table: table.clone(), schema: schema.clone(), columns, key, mode, is_readable: false })
    }

    /// Has the server plan each statement, which shows a missing privilege or unique index, and runs none.
    pub(super) async fn rehearse(&self, client: &Client) -> Attempt<()> {
        let mut statements = vec![(self.insert(self.columns.len()), self.columns.len())];
        match self.mode {
            OutputMode::Complete => statements.push((self.clear(), 0)),
            OutputMode::Changelog => statements.push((self.delete(false), self.key.len())),
            _ => {}
        }
        for (statement, width) in statements {
            let empty = vec![StringArray::new_null(0); width];
            client.query_typed(&format!("EXPLAIN {statement}"), &Parameters::new(&empty).typed()).await?;
        }
        Ok(())
    }

    /// Refuses rows that the table is sure to refuse or to cut. After their commit they could not be taken back.
    pub(super) fn check(&self, rows: &RecordBatch) -> Result<()> {
        for (array, column) in rows.columns().iter().zip(&self.columns) {
            let null = (column.is_not_null && array.null_count() > 0).then_some("is null, but the column is NOT NULL");
            if let Some(misfit) = null.or(misfits(array, column.kind)?.into_iter().flatten().next()) {
                return Err(Error::Failed(format!(
                    "a value for the column `{}` ({}) of {} {misfit}. Change it in the query, or alter the column",
                    column.name, column.shown, self.name
                )));
            }
        }
        Ok(())
    }

    /// Writes `rows` in the client's open transaction. With `images`, it stores what they replace, from that name on.
    pub(super) async fn apply(
        &self,
        client: &Client,
        mut rows: BatchStream,
        mut images: Option<(&Images, Name)>,
    ) -> Attempt<()> {
        if self.mode == OutputMode::Complete {
            client.batch_execute(&self.clear()).await?;
        }
        if self.key.is_empty() {
            return self.copy(client, rows).await;
        }
        let (mut run, mut bytes) = (Vec::new(), 0);
        while let Some(batch) = rows.try_next().await? {
            self.expect_columns(&batch)?;
            bytes += bytes_in(&batch);
            run.push(batch);
            if bytes >= RUN_BYTES {
                self.merge(client, &std::mem::take(&mut run), images).await?;
                images.iter_mut().for_each(|(_, (.., run))| *run += 1);
                bytes = 0;
            }
        }
        self.merge(client, &run, images).await
    }

    /// Rows that an earlier run committed may be another query's.
    fn expect_columns(&self, rows: &RecordBatch) -> Result<()> {
        let (found, signs) = (rows.schema_ref().fields(), usize::from(self.mode == OutputMode::Changelog));
        let is_same = found
            .iter()
            .zip(self.schema.fields())
            .zip(&self.columns)
            .all(|((found, field), column)| found.name() == field.name() && column.takes(found.data_type()));
        if is_same && found.len() == self.columns.len() + signs {
            return Ok(());
        }
        Err(Error::Failed(format!(
            "the checkpoint holds rows for {} with other columns than the result's. Run the earlier query once more",
            self.name
        )))
    }

    pub(super) async fn copy(&self, client: &Client, mut rows: BatchStream) -> Attempt<()> {
        let statement = format!("COPY {} ({}) FROM STDIN", self.name, self.names(0..self.columns.len()));
        let mut copy = std::pin::pin!(client.copy_in::<_, Bytes>(statement.as_str()).await?);
        while let Some(batch) = rows.try_next().await? {
            self.expect_columns(&batch)?;
            let columns = self.texts(&batch, 0..self.columns.len())?;
            copy.feed(copy_lines(&columns, batch.num_rows()).into()).await?;
        }
        copy.finish().await?;
        Ok(())
    }

    pub(super) async fn merge(
        &self,
        client: &Client,
        run: &[RecordBatch],
        images: Option<(&Images, Name)>,
    ) -> Attempt<()> {
        let Some(first) = run.first() else { return Ok(()) };
        let NetChanges { upserts, deletes } =
            NetChanges::of(&concat_batches(first.schema_ref(), run)?, &self.key, self.mode)?;
        if let Some((images, name)) = images.filter(|_| self.is_readable) {
            images.put(name, &self.image(client, [&upserts, &deletes]).await?).await?;
        }
        let has_null = |rows: &RecordBatch| self.key.iter().any(|&at| rows.column(at).null_count() > 0);
        // Neither `=` nor an ordinary unique index matches a null, so such a key's old row is deleted apart.
        let removals = [
            (&deletes, false, deletes.num_rows() > 0),
            (&deletes, true, has_null(&deletes)),
            (&upserts, true, has_null(&upserts)),
        ];
        for (rows, nulls, _) in removals.into_iter().filter(|(.., is_needed)| *is_needed) {
            let keys = self.texts(rows, self.key.iter().copied())?;
            client.execute_typed(&self.delete(nulls), &Parameters::new(&keys).typed()).await?;
        }
        if upserts.num_rows() > 0 {
            let columns = self.texts(&upserts, 0..self.columns.len())?;
            client.execute_typed(&self.insert(self.columns.len()), &Parameters::new(&columns).typed()).await?;
        }
        Ok(())
    }

    pub(super) fn texts(&self, rows: &RecordBatch, picks: impl Iterator<Item = usize>) -> Result<Vec<StringArray>> {
        picks.map(|at| text(rows.column(at), self.columns[at].kind)).collect()
    }

    fn names(&self, picks: impl Iterator<Item = usize>) -> String {
        Vec::from_iter(picks.map(|at| quote(&self.columns[at].name))).join(", ")
    }

    /// Unlike `TRUNCATE`, it lets readers see the old rows until the commit.
    pub(super) fn clear(&self) -> String {
        format!("DELETE FROM {}", self.name)
    }

    /// A row that is there already gets the first `updated` columns.
    pub(super) fn insert(&self, updated: usize) -> String {
        let all = 0..self.columns.len();
        let values = Vec::from_iter(all.clone().map(|at| format!("c{at}::{}", self.columns[at].base))).join(", ");
        let (names, key) = (self.names(all.clone()), self.names(self.key.iter().copied()));
        let insert = format!("INSERT INTO {} ({names}) SELECT {values} FROM {}", self.name, unnest(all.len()));
        let others = all.take(updated).filter(|at| !self.key.contains(at)).map(|at| quote(&self.columns[at].name));
        let updates = Vec::from_iter(others.map(|name| format!("{name} = EXCLUDED.{name}"))).join(", ");
        match (key.is_empty(), updates.is_empty()) {
            (true, _) => insert,
            (_, true) => format!("{insert} ON CONFLICT ({key}) DO NOTHING"),
            _ => format!("{insert} ON CONFLICT ({key}) DO UPDATE SET {updates}"),
        }
    }

    /// Deletes by the keys that hold a null, or by the others.
    pub(super) fn delete(&self, nulls: bool) -> String {
        format!("DELETE FROM {} AS t USING {} WHERE {}", self.name, unnest(self.key.len()), self.matches(nulls))
    }

    /// Whether the row `t` has the key `s`, for the keys that hold a null or for the others.
    pub(super) fn matches(&self, nulls: bool) -> String {
        let key = || self.key.iter().map(|&at| (quote(&self.columns[at].name), &self.columns[at].base)).enumerate();
        // Arrays take nulls for equal, and unlike IS NOT DISTINCT FROM they can be joined by hash.
        let mut conditions = Vec::from_iter(key().map(|(at, (name, base))| match nulls {
            true => format!("ARRAY[t.{name}::{base}] = ARRAY[s.c{at}::{base}]"),
            false => format!("t.{name} = s.c{at}::{base}"),
        }));
        let any_null = Vec::from_iter(key().map(|(_, (name, _))| format!("t.{name} IS NULL"))).join(" OR ");
        conditions.extend(nulls.then(|| format!("({any_null})")));
        conditions.join(" AND ")
    }
}
