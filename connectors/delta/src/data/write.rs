//! Writes rows to new files of a table, which no commit names yet.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::take_record_batch;
use bytes::Bytes;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use rillway_connector::{Error, Result};

use super::stats::Stats;
use super::{Layout, bytes_in, partition, row_converter};
use crate::log::{DataFile, now};
use crate::table::Table;

/// An encoder is costly, so a partition's rows wait as they are until there are this many bytes.
const WAITING_BYTES: usize = 1 << 20;
/// About what an array takes besides its values.
const ARRAY_BYTES: usize = 256;
/// What all open files may hold, besides one file's size.
const SPARE_BYTES: usize = 64 << 20;

/// The partition columns' values, outermost first.
type Partition = Vec<Option<String>>;

/// A file is built in memory and written in one request, which can be repeated after an outage.
pub(crate) struct FileWriter {
    table: Table,
    layout: Arc<Layout>,
    key: Vec<usize>,
    file_bytes: usize,
    open: BTreeMap<Partition, Draft>,
    written: Vec<DataFile>,
}

struct Draft {
    waiting: Vec<RecordBatch>,
    waiting_bytes: usize,
    encoder: Option<ArrowWriter<Vec<u8>>>,
    stats: Stats,
}

impl Draft {
    fn memory(&self) -> usize {
        self.waiting_bytes + self.encoder.as_ref().map_or(0, |it| it.bytes_written() + it.memory_size())
    }

    /// Gives the file's size so far.
    fn encode(&mut self) -> parquet::errors::Result<usize> {
        for rows in self.waiting.drain(..) {
            let encoder = match &mut self.encoder {
                Some(encoder) => encoder,
                none => {
                    // Coercion gives the parts of lists and maps their standard names.
                    let properties =
                        WriterProperties::builder().set_compression(Compression::SNAPPY).set_coerce_types(true);
                    let options =
                        ArrowWriterOptions::new().with_properties(properties.build()).with_skip_arrow_metadata(true);
                    none.insert(ArrowWriter::try_new_with_options(Vec::new(), rows.schema(), options)?)
                }
            };
            encoder.write(&rows)?;
        }
        self.waiting_bytes = 0;
        Ok(self.encoder.as_ref().map_or(0, |it| it.bytes_written() + it.in_progress_size()))
    }
}

impl FileWriter {
    /// `key` has the columns that must have statistics.
    pub(crate) fn new(table: &Table, layout: &Arc<Layout>, key: &[usize], file_bytes: u64) -> Self {
        let (table, layout, key) = (table.clone(), Arc::clone(layout), key.to_vec());
        Self { table, layout, key, file_bytes: file_bytes as usize, open: BTreeMap::new(), written: Vec::new() }
    }

    /// Takes rows in the layout's columns.
    pub(crate) async fn write(&mut self, rows: &RecordBatch) -> Result<()> {
        let partitions = self.divide(rows)?;
        for (partition, rows) in partitions {
            if self.add(&partition, rows)? {
                self.close(&partition).await?;
            }
        }
        while let Some(partition) = self.in_excess() {
            self.close(&partition).await?;
        }
        Ok(())
    }

    /// Says whether the partition's file is then full.
    fn add(&mut self, partition: &Partition, rows: RecordBatch) -> Result<bool> {
        let stats = || Stats::new(&self.layout.schema, &self.layout.stored, &self.key);
        let new = || Draft { waiting: Vec::new(), waiting_bytes: 0, encoder: None, stats: stats() };
        let draft = self.open.entry(partition.clone()).or_insert_with(new);
        draft.stats.add(&rows)?;
        draft.waiting_bytes += bytes_in(&rows) + ARRAY_BYTES * rows.num_columns();
        draft.waiting.push(rows);
        Ok(draft.waiting_bytes >= WAITING_BYTES.min(self.file_bytes)
            && draft.encode().map_err(failed)? >= self.file_bytes)
    }

    /// The partition with the largest file, if all together take too much memory.
    fn in_excess(&self) -> Option<Partition> {
        let is_over = self.open.values().map(Draft::memory).sum::<usize>() > self.file_bytes + SPARE_BYTES;
        self.open.iter().filter(|_| is_over).max_by_key(|(_, draft)| draft.memory()).map(|(largest, _)| largest.clone())
    }

    /// The files are durable when it returns.
    pub(crate) async fn finish(mut self) -> Result<Vec<DataFile>> {
        let partitions = Vec::from_iter(self.open.keys().cloned());
        for partition in partitions {
            self.close(&partition).await?;
        }
        Ok(self.written)
    }

    /// Each partition's rows, in their order and in the stored columns.
    fn divide(&self, rows: &RecordBatch) -> Result<Vec<(Partition, RecordBatch)>> {
        let (keys, stored) = (rows.project(&self.layout.partitions)?, rows.project(&self.layout.stored)?);
        if keys.num_columns() == 0 {
            return Ok(Vec::from_iter((rows.num_rows() > 0).then_some((Vec::new(), stored))));
        }
        let converter = row_converter(keys.schema_ref())?;
        let (encoded, mut groups) = (converter.convert_columns(keys.columns())?, HashMap::<_, Vec<u32>>::new());
        for (row, key) in (0..).zip(&encoded) {
            groups.entry(key).or_default().push(row);
        }
        let group = |rows: Vec<u32>| {
            let values = keys.columns().iter().map(|column| partition::format(column, rows[0] as usize));
            Ok((values.collect::<Result<_>>()?, take_record_batch(&stored, &UInt32Array::from(rows))?))
        };
        groups.into_values().map(group).collect()
    }

    async fn close(&mut self, partition: &Partition) -> Result<()> {
        let Some(mut draft) = self.open.remove(partition) else { return Ok(()) };
        draft.encode().map_err(failed)?;
        let Some(encoder) = draft.encoder else { return Ok(()) };
        let bytes = Bytes::from(encoder.into_inner().map_err(failed)?);
        let names = self.layout.partitions.iter().map(|&column| self.layout.schema.field(column).name());
        let values = Vec::from_iter(names.cloned().zip(partition.iter().cloned()));
        let folders = partition::folders(values.iter().map(|(name, value)| (name.as_str(), value.as_deref())));
        // Readers take files of the same millisecond in the order of their names.
        let name = format!("{folders}part-{:05}-{}.snappy.parquet", self.written.len(), uuid::Uuid::new_v4());
        self.table.call(|| self.table.folder.put(&name, bytes.clone())).await?;
        self.written.push(DataFile {
            path: name.replace('%', "%25"),
            partition_values: Some(values.into_iter().collect()),
            size: Some(bytes.len() as u64),
            modification_time: Some(now()),
            data_change: true,
            stats: Some(draft.stats.to_json()),
            deletion_vector: None,
        });
        Ok(())
    }
}

fn failed(cause: parquet::errors::ParquetError) -> Error {
    Error::Failed(format!("cannot write Parquet: {cause}"))
}
