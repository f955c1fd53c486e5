//! Reading a live file whole, and writing it again without some of its rows.

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::Schema;
use futures::TryStreamExt;
use rillway_connector::{BatchStream, Result, Scan};
use serde_json::Value;

use super::head::Head;
use crate::data::OpenFile;
use crate::log::DataFile;

/// All of a file's rows, in the columns of `schema`. A bad one is an error.
pub(super) fn whole(file: &OpenFile, schema: &Schema) -> Result<BatchStream> {
    file.read(0..file.rows(), schema, &Scan { columns: (0..schema.fields().len()).collect(), ..Scan::default() })
}

/// Hands `take` the rows of `file`, in the table's columns.
pub(super) async fn read(
    head: &Head,
    file: &DataFile,
    mut take: impl FnMut(&RecordBatch) -> Result<()> + Send,
) -> Result<()> {
    let mut batches = whole(&OpenFile::open(&head.settings.table, file).await?, &head.layout.schema)?;
    while let Some(rows) = batches.try_next().await? {
        take(&rows)?;
    }
    Ok(())
}

/// Writes to new files those rows of `file` that stay. `stays` has an entry for each row.
pub(super) async fn remains(head: &Head, file: &OpenFile, stays: Vec<bool>) -> Result<Vec<DataFile>> {
    if !stays.contains(&true) {
        return Ok(Vec::new());
    }
    let (stays, mut writer, mut done) = (BooleanArray::from(stays), head.settings.writer(&head.layout), 0);
    let mut batches = whole(file, &head.layout.schema)?;
    while let Some(rows) = batches.try_next().await? {
        writer.write(&filter_record_batch(&rows, &stays.slice(done, rows.num_rows()))?).await?;
        done += rows.num_rows();
    }
    writer.finish().await
}

/// The actions that leave only those rows of a live file which `stays` picks.
pub(super) async fn sift(
    head: &Head,
    file: &DataFile,
    mut stays: impl FnMut(&RecordBatch) -> Result<Vec<bool>> + Send,
) -> Result<Vec<Value>> {
    let mut picks = Vec::new();
    read(head, file, |rows| stays(rows).map(|more| picks.extend(more))).await?;
    if !picks.contains(&false) {
        return Ok(Vec::new());
    }
    let open = OpenFile::open(&head.settings.table, file).await?;
    let added = remains(head, &open, picks).await?;
    Ok([file.removal(true)].into_iter().chain(added.iter().map(|file| file.addition(true))).collect())
}
