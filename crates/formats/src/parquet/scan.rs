//! Reads chosen rows and columns of a Parquet file.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, RecordBatchOptions, UInt32Array, new_null_array};
use arrow::compute::take_record_batch;
use arrow::datatypes::{DataType, FieldRef, Schema};
use bytes::Bytes;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder,
};
use parquet::basic::Encoding;
use parquet::errors::ParquetError;
use parquet::file::metadata::ColumnChunkMetaData;
use rillway_connector::{BadRecord, Report, Result, Scan, Wanted};

use super::ParquetFile;
use super::chunks::Chunks;
use super::extremes::extremes;
use super::file::{damaged, guard};
use super::size::batch_rows;
use super::widen::{Mismatch, Widening, match_fields};
use crate::format::bad_file;

/// Some columns of one Parquet file. Cheap to clone.
#[derive(Debug, Clone)]
pub struct ParquetScan(Arc<Plan>);

#[derive(Debug)]
struct Plan {
    file: ParquetFile,
    /// Each wanted column, with its index in `roots` unless the file lacks it.
    columns: Vec<(FieldRef, Option<(usize, Widening)>)>,
    /// The file's columns that are read, rising.
    roots: Vec<usize>,
    /// The leaf columns of `roots`.
    leaves: Vec<usize>,
    /// Those of `roots` that may stay dictionaries.
    dictionaries: Vec<usize>,
    missing: Vec<String>,
    wanted: Wanted,
    report: Report,
}

impl ParquetScan {
    pub(super) fn new(file: &ParquetFile, schema: &Schema, scan: &Scan) -> Result<Self, Mismatch> {
        let found = match_fields(&file.stored, schema.fields(), "")?;
        let mut roots = Vec::from_iter(scan.columns.iter().filter_map(|&index| found[index]));
        roots.sort_unstable();
        roots.dedup();
        let (mut columns, mut missing) = (Vec::new(), Vec::new());
        for &index in &scan.columns {
            let field = &schema.fields()[index];
            let source = found[index].map(|root| {
                let widening =
                    Widening::new(file.stored[root].data_type(), field.data_type(), field.name(), &mut missing);
                Ok((roots.partition_point(|&other| other < root), widening?))
            });
            columns.push((field.clone(), source.transpose()?));
            missing.extend(found[index].is_none().then(|| field.name().clone()));
        }
        let descriptor = file.metadata.file_metadata().schema_descr();
        let leaves =
            (0..descriptor.num_columns()).filter(|&leaf| roots.contains(&descriptor.get_column_root_idx(leaf)));
        let is_string = |index: usize| schema.field(index).data_type() == &DataType::Utf8;
        // A stored column that fills two declared ones is decoded once, so both must accept a dictionary.
        let may_stay = |&root: &usize| {
            let mut users = scan.columns.iter().filter(|&&index| found[index] == Some(root));
            file.stored[root].data_type() == &DataType::Utf8
                && users.all(|&index| scan.dictionaries.contains(&index) && is_string(index))
        };
        Ok(Self(Arc::new(Plan {
            file: file.clone(),
            columns,
            leaves: leaves.collect(),
            dictionaries: roots.iter().copied().filter(may_stay).collect(),
            roots,
            missing: missing.iter().map(|name| format!("{name} (missing)")).collect(),
            wanted: scan.wanted.clone(),
            report: scan.report.clone(),
        })))
    }

    /// The bytes of the file that [`Self::decode`] needs for a row group, which may be none.
    pub fn byte_ranges(&self, row_group: usize) -> Vec<Range<u64>> {
        let group = self.0.file.metadata.row_groups().get(row_group).filter(|_| self.0.is_wanted(row_group));
        let Some(group) = group else { return Vec::new() };
        let chunks = self.0.leaves.iter().filter_map(|&leaf| group.columns().get(leaf));
        chunks.map(ColumnChunkMetaData::byte_range).map(|(start, len)| start..start + len).collect()
    }

    /// Decodes `rows`, counted within the row group, from `chunks`: one for each of [`Self::byte_ranges`].
    /// They are passed over if the group's statistics show that none is wanted.
    pub fn decode(&self, row_group: usize, rows: Range<u64>, chunks: Vec<Bytes>) -> ParquetBatches {
        if !self.0.is_wanted(row_group) {
            self.0.report.pass_over(rows.end.saturating_sub(rows.start));
            return ParquetBatches { plan: self.0.clone(), reader: None, rows };
        }
        let chunks = Chunks(self.byte_ranges(row_group).iter().map(|range| range.start).zip(chunks).collect());
        let reader = guard(|| self.0.reader(row_group, &rows, chunks));
        let earlier = self.0.file.metadata.row_groups().iter().take(row_group);
        let first = earlier.map(|group| group.num_rows() as u64).sum::<u64>();
        ParquetBatches {
            plan: self.0.clone(),
            reader: Some(reader),
            rows: first + rows.start..first.saturating_add(rows.end),
        }
    }
}

impl Plan {
    fn is_wanted(&self, row_group: usize) -> bool {
        let extremes_of = |name: &str| {
            let (at, widening) = self.columns.iter().find(|(field, _)| field.name() == name)?.1.as_ref()?;
            extremes(&self.file, row_group, self.roots[*at], widening)
        };
        guard(|| Ok(self.wanted.may_be_among(&extremes_of))).unwrap_or(true)
    }

    fn reader(
        &self,
        index: usize,
        rows: &Range<u64>,
        chunks: Chunks,
    ) -> Result<ParquetRecordBatchReader, ParquetError> {
        let metadata = &self.file.metadata;
        let group = metadata.row_groups().get(index).filter(|group| rows.end <= group.num_rows() as u64);
        let group = group.ok_or_else(|| ParquetError::General("it no longer has the planned rows".into()))?;
        let descriptor = metadata.file_metadata().schema_descr();
        let mut fields = self.file.stored.to_vec();
        for &leaf in &self.leaves {
            let root = descriptor.get_column_root_idx(leaf);
            if self.dictionaries.contains(&root) && is_dictionary_encoded(group.column(leaf)) {
                let ty = DataType::Dictionary(DataType::Int32.into(), DataType::Utf8.into());
                fields[root] = fields[root].as_ref().clone().with_data_type(ty).into();
            }
        }
        let options = ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(fields)));
        let metadata = ArrowReaderMetadata::try_new(metadata.clone(), options)?;
        let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(chunks, metadata)
            .with_projection(ProjectionMask::roots(descriptor, self.roots.iter().copied()))
            .with_row_groups(vec![index])
            .with_batch_size(batch_rows(group, &self.leaves)?);
        if *rows == (0..group.num_rows() as u64) {
            return builder.build();
        }
        builder.with_offset(rows.start as usize).with_limit(rows.end.saturating_sub(rows.start) as usize).build()
    }

    /// The declared columns of `stored`, whose first row is number `first` of the file, less its bad rows.
    fn convert(&self, stored: &RecordBatch, first: u64) -> Result<RecordBatch> {
        let (arrays, rows) = match self.widen(stored) {
            Ok(arrays) => (arrays, stored.num_rows()),
            Err(_) => {
                let mut good = Vec::new();
                for row in 0..stored.num_rows() as u32 {
                    match self.widen(&pick(stored, vec![row])?) {
                        Ok(_) => good.push(row),
                        Err(fault) => {
                            let place = format!("{} row {}", self.file.name, first + u64::from(row) + 1);
                            self.report.bad_record(BadRecord { place, ..fault })?;
                        }
                    }
                }
                let good = pick(stored, good)?;
                (self.widen(&good)?, good.num_rows())
            }
        };
        let fields = self.columns.iter().zip(&arrays).map(|((field, _), array)| match array.data_type() {
            ty @ DataType::Dictionary(..) => Arc::new(field.as_ref().clone().with_data_type(ty.clone())),
            _ => field.clone(),
        });
        let schema = Arc::new(Schema::new(Vec::from_iter(fields)));
        Ok(RecordBatch::try_new_with_options(schema, arrays, &RecordBatchOptions::new().with_row_count(Some(rows)))?)
    }

    fn widen(&self, stored: &RecordBatch) -> Result<Vec<ArrayRef>, BadRecord> {
        let arrays = self.columns.iter().map(|(field, source)| {
            let Some((at, widening)) = source else { return Ok(new_null_array(field.data_type(), stored.num_rows())) };
            let reason = match widening.apply(stored.column(*at)) {
                Ok(array) if field.is_nullable() || array.null_count() == 0 => return Ok(array),
                Ok(_) => "the value is null, but the column is NOT NULL. Drop the NOT NULL".to_owned(),
                Err(error) => format!("the value does not suit the column ({error}). Declare the file's own type"),
            };
            Err(BadRecord { column: Some(field.name().clone()), ..bad_file(&self.file.name, reason) })
        });
        arrays.collect()
    }
}

/// A copy of some rows. A slice would not do: its lists would still hold the other rows' items.
fn pick(batch: &RecordBatch, rows: Vec<u32>) -> Result<RecordBatch> {
    Ok(take_record_batch(batch, &UInt32Array::from(rows))?)
}

/// A chunk that fell back to plain pages would have its dictionary built anew for each batch.
fn is_dictionary_encoded(chunk: &ColumnChunkMetaData) -> bool {
    let kinds = [Encoding::RLE_DICTIONARY, Encoding::PLAIN_DICTIONARY];
    match chunk.page_encoding_stats_mask() {
        Some(pages) => kinds.into_iter().any(|kind| pages.is_only(kind)),
        None => chunk.encodings().any(|encoding| kinds.contains(&encoding)),
    }
}

/// Batches that are decoded as they are asked for. Bad rows, and damage, go to the scan's report.
pub struct ParquetBatches {
    plan: Arc<Plan>,
    reader: Option<Result<ParquetRecordBatchReader, ParquetError>>,
    /// The rows still to come, counted from the start of the file.
    rows: Range<u64>,
}

impl ParquetBatches {
    fn next_stored(&mut self) -> Option<Result<RecordBatch, ParquetError>> {
        let (reader, left) = (self.reader.take().filter(|_| !self.rows.is_empty())?, self.rows.end - self.rows.start);
        Some(guard(|| {
            let mut reader = reader?;
            let batch = reader.next().transpose()?.filter(|batch| (1..=left).contains(&(batch.num_rows() as u64)));
            let batch = batch.ok_or_else(|| ParquetError::General("its pages and its row count disagree".into()))?;
            self.reader = Some(Ok(reader));
            Ok(batch)
        }))
    }
}

impl Iterator for ParquetBatches {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        let first = self.rows.start;
        match self.next_stored()? {
            Ok(stored) => {
                self.rows.start += stored.num_rows() as u64;
                self.plan.missing.iter().for_each(|name| self.plan.report.unknown_key(name, stored.num_rows() as u64));
                Some(self.plan.convert(&stored, first))
            }
            Err(error) => {
                let place = format!("{} rows {} to {}", self.plan.file.name, first + 1, self.rows.end);
                self.plan.report.bad_record(damaged(&place, &error)).err().map(Err)
            }
        }
    }
}
