//! The answer to `SHOW TABLES`.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use futures::{StreamExt, TryStreamExt, stream};
use rillway_connector::Epoch;
use rillway_driver::{Inspected, StateRead};
use rillway_functions::type_name;
use tokio::time::timeout;

use super::QueryTable;
use super::files::FileScan;
use super::provider::Subject;
use crate::Result;

/// A query that is busy for longer is listed without its sizes.
const PATIENCE: Duration = Duration::from_secs(2);
/// How many tables are measured at once. Counting the rows in files takes memory.
const AT_ONCE: usize = 4;

#[derive(Default)]
struct Size {
    epoch: Option<Epoch>,
    rows: Option<u64>,
    bytes: Option<u64>,
}

impl QueryTable {
    /// A row for each of `tables`, with its `name`, `query`, `kind`, `label`, `columns`, `epoch`, `rows` and `bytes`.
    ///
    /// The sizes of a running query are those of its stores now. Otherwise they are those of the checkpoint's files,
    /// which are read to count the rows.
    pub async fn listing(tables: &[Self]) -> Result<RecordBatch> {
        let measures: Vec<_> = tables.iter().map(Self::size).collect();
        let sizes: Vec<_> = stream::iter(measures).buffered(AT_ONCE).try_collect().await?;
        let texts = |text: fn(&Self) -> String| Arc::new(StringArray::from_iter_values(tables.iter().map(text)));
        let numbers = |number: fn(&Size) -> Option<u64>| {
            Arc::new(Int64Array::from_iter(sizes.iter().map(|size| number(size).map(|number| number as i64))))
        };
        let columns: [(_, ArrayRef); 8] = [
            ("name", texts(|table| table.name.clone())),
            ("query", texts(|table| table.query.clone())),
            ("kind", texts(|table| table.kind.to_string())),
            ("label", texts(|table| table.label.clone())),
            ("columns", texts(Self::spell_columns)),
            ("epoch", numbers(|size| size.epoch.map(|epoch| epoch.0))),
            ("rows", numbers(|size| size.rows)),
            ("bytes", numbers(|size| size.bytes)),
        ];
        Ok(RecordBatch::try_from_iter_with_nullable(columns.map(|(name, column)| (name, column, true)))?)
    }

    fn spell_columns(&self) -> String {
        let schema = self.schema();
        let columns = schema.fields().iter().map(|field| format!("{} {}", field.name(), type_name(field.data_type())));
        Vec::from_iter(columns).join(", ")
    }

    async fn size(&self) -> Result<Size> {
        let origin = &self.provider.origin;
        let view = match &self.provider.subject {
            Subject::State(view) => view,
            Subject::Sink(sink, _) => {
                let batches = sink.contents().into_iter().flat_map(|contents| contents.into_batches());
                let (rows, bytes) = batches.fold((0, 0), |(rows, bytes), batch| {
                    (rows + batch.num_rows() as u64, bytes + batch.get_array_memory_size() as u64)
                });
                return Ok(Size { epoch: None, rows: Some(rows), bytes: Some(bytes) });
            }
        };
        let read = StateRead { table: view.spec.name.clone(), limit: Some(0), ..StateRead::default() };
        let folder = match (timeout(PATIENCE, origin.ask([read.clone()].into(), Vec::new())).await, &origin.folder) {
            (Ok(Some(Inspected { epoch, tables: Ok(seen), .. })), _) => {
                let (rows, bytes) = seen.first().map(|seen| (seen.table_rows, seen.table_bytes)).unzip();
                return Ok(Size { epoch, rows, bytes });
            }
            (Ok(_), Some(folder)) => folder,
            _ => return Ok(Size::default()),
        };
        let (epoch, mut scans) = FileScan::open(folder, origin.epoch, &[(Arc::clone(view), read)]).await?;
        let Some(scan) = scans.pop() else { return Ok(Size::default()) };
        let bytes = Some(scan.bytes());
        let rows = scan.rows().try_fold(0, |rows, batch| std::future::ready(Ok(rows + batch.num_rows() as u64)));
        Ok(Size { epoch, rows: Some(rows.await?), bytes })
    }
}
