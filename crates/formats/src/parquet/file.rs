//! A Parquet file's footer.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Once};

use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef, TimeUnit};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::basic::Type;
use parquet::errors::ParquetError;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData, ParquetMetaDataReader, RowGroupMetaData};
use rillway_connector::{BadRecord, Scan};

use super::ParquetScan;
use super::types::{canonical, map_leaves};
use super::widen::INT96_ZONE;
use crate::format::bad_file;

/// The footer's length and the magic bytes.
const TRAILER_BYTES: u64 = 8;
const MAX_FOOTER_BYTES: u64 = 256 << 20;

/// The footer of a Parquet file. Cheap to clone.
///
/// Each error here is a fault of the whole file, which the caller passes to its report.
#[derive(Debug, Clone)]
pub struct ParquetFile {
    pub(super) name: Arc<str>,
    pub(super) metadata: Arc<ParquetMetaData>,
    /// The columns as they are decoded, before any widening.
    pub(super) stored: Fields,
}

/// The size of a row group.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct RowGroup {
    /// Its rows.
    pub rows: u64,
    /// Its bytes once decompressed.
    pub bytes: u64,
}

impl ParquetFile {
    /// How many of a file's last bytes [`Self::open`] needs, given at least its last 8, or all of a shorter file.
    pub fn footer_bytes(name: &str, tail: &[u8], file_size: u64) -> Result<u64, BadRecord> {
        let reason = match tail {
            [.., a, b, c, d, b'P', b'A', b'R', b'1'] => {
                let needed = u64::from(u32::from_le_bytes([*a, *b, *c, *d])) + TRAILER_BYTES;
                if needed <= file_size.min(MAX_FOOTER_BYTES) {
                    return Ok(needed);
                }
                "the Parquet footer is damaged: it claims to be longer than the file or than 256 MB. Replace the file"
            }
            [.., b'P', b'A', b'R', b'E'] => "the Parquet file is encrypted. Decrypt it",
            [] => "the file is empty, which no Parquet file is. Replace or remove it",
            [.., b'}', b'\n'] => "this looks like JSON, not Parquet. Set format = 'json'",
            [.., b'\n'] if tail.iter().rev().take(64).all(|&byte| byte >= b'\t') => {
                "this looks like text, not Parquet. Set format = 'csv' or 'text'"
            }
            _ => "the file has no Parquet footer, so it is cut short or of another format. Replace it",
        };
        Err(bad_file(name, reason))
    }

    /// Reads the footer from the file's last bytes, at least [`Self::footer_bytes`] of them.
    pub fn open(name: &str, tail: &[u8], file_size: u64) -> Result<Self, BadRecord> {
        let needed = Self::footer_bytes(name, tail, file_size)?;
        let read = || {
            let start = tail.len().checked_sub(needed as usize).ok_or(ParquetError::NeedMoreData(needed as usize))?;
            let metadata =
                Arc::new(ParquetMetaDataReader::decode_metadata(&tail[start..tail.len() - TRAILER_BYTES as usize])?);
            check_row_groups(&metadata, file_size)?;
            Ok(Self { name: name.into(), stored: stored_fields(&metadata)?, metadata })
        };
        guard(read).map_err(|error| damaged(name, &error))
    }

    /// Its row groups, in order.
    pub fn row_groups(&self) -> Vec<RowGroup> {
        let size = |group: &RowGroupMetaData| RowGroup {
            rows: group.num_rows() as u64,
            bytes: group.total_byte_size().max(0) as u64,
        };
        self.metadata.row_groups().iter().map(size).collect()
    }

    /// Its columns in the types that a job declares, all nullable.
    pub fn schema(&self, time_zone: &str) -> Result<Schema, BadRecord> {
        let fields = self.stored.iter().map(|field| match canonical(field.data_type(), time_zone) {
            Some(ty) => Ok(Field::new(field.name(), ty, true)),
            None => {
                let reason = format!("no column type holds {}. Declare the other columns", field.data_type());
                Err(BadRecord { column: Some(field.name().clone()), ..bad_file(&self.name, reason) })
            }
        });
        Ok(Schema::new(fields.collect::<Result<Vec<_>, _>>()?))
    }

    /// Matches the declared columns, which `scan` indexes into, with the file's, or refuses the file.
    pub fn scan(&self, schema: &SchemaRef, scan: &Scan) -> Result<ParquetScan, BadRecord> {
        ParquetScan::new(self, schema, scan)
            .map_err(|mismatch| BadRecord { column: Some(mismatch.column), ..bad_file(&self.name, mismatch.reason) })
    }
}

/// Parquet's own types decide, not the Arrow types that the writer had in memory.
fn stored_fields(metadata: &Arc<ParquetMetaData>) -> Result<Fields, ParquetError> {
    let plain =
        ArrowReaderMetadata::try_new(metadata.clone(), ArrowReaderOptions::new().with_skip_arrow_metadata(true))?;
    let mut leaves = plain.parquet_schema().columns().iter().map(|leaf| leaf.physical_type());
    // As nanoseconds, INT96 would wrap outside the years 1677 to 2262.
    let mut change = |ty: &DataType| match leaves.next() {
        Some(Type::INT96) if ty.is_temporal() => DataType::Timestamp(TimeUnit::Microsecond, Some(INT96_ZONE.into())),
        _ => ty.clone(),
    };
    Ok(plain.schema().fields().iter().map(|field| map_leaves(field, &mut change)).collect())
}

fn check_row_groups(metadata: &ParquetMetaData, file_size: u64) -> Result<(), ParquetError> {
    let is_inside = |chunk: &ColumnChunkMetaData| {
        let (start, len) =
            (chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset()), chunk.compressed_size());
        start >= 0 && len >= 0 && start as u64 + len as u64 <= file_size
    };
    let groups = metadata.row_groups();
    if !groups.iter().all(|group| group.columns().iter().all(is_inside)) {
        return Err(ParquetError::General("a column lies outside the file".into()));
    }
    let rows =
        groups.iter().try_fold(0_i64, |sum, group| sum.checked_add(group.num_rows()).filter(|_| group.num_rows() >= 0));
    if rows != Some(metadata.file_metadata().num_rows()) {
        return Err(ParquetError::General("its row counts disagree".into()));
    }
    Ok(())
}

/// Runs a step of the Parquet library, which asserts in places on what only a damaged file breaks.
pub(super) fn guard<T>(step: impl FnOnce() -> Result<T, ParquetError>) -> Result<T, ParquetError> {
    thread_local!(static IS_GUARDED: Cell<bool> = const { Cell::new(false) });
    static HOOK: Once = Once::new();
    // Such a panic becomes an error, so it is not printed as well. Every other goes to the hook that was there.
    HOOK.call_once(|| {
        let outer = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if !IS_GUARDED.get() {
                outer(panic);
            }
        }));
    });
    let was_guarded = IS_GUARDED.replace(true);
    let result = catch_unwind(AssertUnwindSafe(step));
    IS_GUARDED.set(was_guarded);
    result.unwrap_or_else(|_| Err(ParquetError::General("its data is inconsistent".into())))
}

pub(super) fn damaged(place: &str, error: &ParquetError) -> BadRecord {
    match error {
        ParquetError::External(cause) if cause.is::<super::size::TooLarge>() => bad_file(place, cause.to_string()),
        _ => bad_file(place, format!("the Parquet file is damaged ({error}). Replace it")),
    }
}
