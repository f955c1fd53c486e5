//! Reads one data file.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{DataType, Field, Schema};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use percent_encoding::percent_decode_str;
use rillway_connector::{BatchStream, Error, Result, Scan};
use rillway_formats::ParquetFile;

use super::partition;
use crate::log::{DataFile, PartitionValues};
use crate::table::Table;
use crate::types::{cast, in_zone};

/// A file of up to this size takes one request. Of a larger one, the first request takes `FOOTER_BYTES`.
const SMALL_BYTES: u64 = 1 << 20;
const FOOTER_BYTES: u64 = 64 << 10;
const MAX_FETCHES: usize = 8;

/// Refuses a file whose rows are not simply those that it holds.
pub(crate) fn check_plain(table: &Table, file: &DataFile) -> Result<()> {
    if file.deletion_vector.is_some() {
        return Err(table.refused(format!(
            "has deletion vectors (deletionVectors), which this connector cannot read: {} has one. Turn off \
             delta.enableDeletionVectors and run REORG TABLE … APPLY (PURGE)",
            file.path
        )));
    }
    Ok(())
}

/// A file whose footer has been read.
pub(crate) struct OpenFile {
    bytes: FileBytes,
    footer: ParquetFile,
    partition_values: Option<PartitionValues>,
}

#[derive(Clone)]
struct FileBytes {
    table: Table,
    name: String,
    /// The file's last bytes, and where they start.
    tail: (u64, Bytes),
}

impl FileBytes {
    async fn get(&self, range: Range<u64>) -> Result<Bytes> {
        let (Self { table, name, tail: (start, tail) }, length) = (self, (range.end - range.start) as usize);
        if let Some(skipped) = range.start.checked_sub(*start).filter(|_| range.end <= start + tail.len() as u64) {
            return Ok(tail.slice(skipped as usize..skipped as usize + length));
        }
        match table.call(|| table.folder.get_range(name, range.clone())).await {
            Ok(bytes) if bytes.len() == length => Ok(bytes),
            Ok(_) => {
                Err(Error::Failed(format!("{} is shorter than its log says. Restore it", table.folder.describe(name))))
            }
            Err(Error::Storage(rillway_storage::Error::NotFound(_))) => Err(vacuumed(table, name)),
            Err(error) => Err(error),
        }
    }
}

fn vacuumed(table: &Table, name: &str) -> Error {
    Error::Failed(format!(
        "{} is missing, most likely removed by VACUUM. Restore it, or start from a later version with a new checkpoint",
        table.folder.describe(name)
    ))
}

impl DataFile {
    /// Its name in the table's folder.
    pub(crate) fn name(&self, table: &Table) -> Result<String> {
        if self.path.starts_with('/') || self.path.contains(":/") {
            return Err(table.refused("names files by absolute paths, as a shallow clone does. Use a deep clone"));
        }
        Ok(percent_decode_str(&self.path).decode_utf8_lossy().into_owned())
    }
}

impl OpenFile {
    pub(crate) async fn open(table: &Table, file: &DataFile) -> Result<Self> {
        check_plain(table, file)?;
        let name = file.name(table)?;
        let size = match file.size {
            Some(size) => size,
            None => table.call(|| table.folder.stat(&name)).await?.ok_or_else(|| vacuumed(table, &name))?.size,
        };
        let (place, start) = (table.folder.describe(&name), if size <= SMALL_BYTES { 0 } else { size - FOOTER_BYTES });
        let mut bytes = FileBytes { table: table.clone(), name, tail: (size, Bytes::new()) };
        bytes.tail = (start, bytes.get(start..size).await?);
        let needed = ParquetFile::footer_bytes(&place, &bytes.tail.1, size)?;
        let footer = ParquetFile::open(&place, &bytes.get(size - needed..size).await?, size)?;
        Ok(Self { bytes, footer, partition_values: file.partition_values.clone() })
    }

    pub(crate) fn rows(&self) -> u64 {
        self.footer.row_groups().iter().map(|group| group.rows).sum()
    }

    /// The rows of each row group.
    pub(crate) fn row_groups(&self) -> Vec<Range<u64>> {
        let mut end = 0;
        let range = |group: rillway_formats::RowGroup| {
            end += group.rows;
            end - group.rows..end
        };
        self.footer.row_groups().into_iter().map(range).collect()
    }

    /// Reads `rows` in the columns of `schema` that `scan` picks. A column that the file predates is null.
    pub(crate) fn read(&self, rows: Range<u64>, schema: &Schema, scan: &Scan) -> Result<BatchStream> {
        let mut inner = Scan { wanted: scan.wanted.clone(), report: scan.report.clone(), ..Scan::default() };
        let (mut stored, mut wanted) = (Vec::new(), Vec::new());
        for &column in &scan.columns {
            // A timestamp that a file stores without a zone is in UTC, whatever the job's zone is.
            let (field, ty) = (schema.field(column), in_zone(schema.field(column).data_type(), "UTC"));
            let constant = partition::parse(self.partition_values.as_ref(), field.name(), &ty)?;
            if constant.is_none() {
                inner.dictionaries.extend(scan.dictionaries.contains(&column).then_some(stored.len()));
                inner.columns.push(stored.len());
                stored.push(field.clone().with_data_type(ty));
            }
            wanted.push((field.clone(), constant));
        }
        // The reader refuses a file that has none of the declared columns, so one of its own is declared too.
        stored.extend(self.footer.schema("UTC").ok().and_then(|own| Some(own.fields().first()?.as_ref().clone())));
        let (plan, bytes) = (self.footer.scan(&Arc::new(Schema::new(stored)), &inner)?, self.bytes.clone());
        let within = move |(number, group): (usize, Range<u64>)| {
            let own = rows.start.saturating_sub(group.start)..rows.end.min(group.end).saturating_sub(group.start);
            (!own.is_empty()).then_some((number, own))
        };
        let decode = move |(group, rows): (usize, Range<u64>)| {
            let (plan, bytes) = (plan.clone(), bytes.clone());
            async move {
                let fetches = stream::iter(plan.byte_ranges(group)).map(|range| bytes.get(range));
                let chunks = fetches.buffered(MAX_FETCHES).try_collect().await?;
                Ok::<_, Error>(stream::iter(plan.decode(group, rows, chunks)))
            }
        };
        let groups = stream::iter(self.row_groups().into_iter().enumerate().filter_map(within));
        Ok(groups.then(decode).try_flatten().map(move |batch| assemble(&wanted, &batch?)).boxed())
    }
}

/// Puts the partition values among the stored columns.
fn assemble(wanted: &[(Field, Option<ArrayRef>)], stored: &RecordBatch) -> Result<RecordBatch> {
    let (mut fields, mut arrays, mut used) = (Vec::new(), Vec::new(), 0);
    for (field, constant) in wanted {
        used += usize::from(constant.is_none());
        let array = match constant {
            Some(value) => {
                take(&cast(value, field.data_type())?, &UInt32Array::from(vec![0; stored.num_rows()]), None)?
            }
            None if matches!(stored.column(used - 1).data_type(), DataType::Dictionary(..)) => {
                stored.column(used - 1).clone()
            }
            None => cast(stored.column(used - 1), field.data_type())?,
        };
        fields.push(field.clone().with_data_type(array.data_type().clone()));
        arrays.push(array);
    }
    let size = RecordBatchOptions::new().with_row_count(Some(stored.num_rows()));
    Ok(RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), arrays, &size)?)
}
