//! The least and greatest value of a column in a row group, where the file's statistics can be trusted.

use arrow::array::ArrayRef;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::basic::{ColumnOrder, SortOrder};

use super::ParquetFile;
use super::widen::Widening;

/// Those of the file's column `root`, in its declared type.
pub(super) fn extremes(file: &ParquetFile, group: usize, root: usize, widening: &Widening) -> Option<[ArrayRef; 2]> {
    let (about, group, field) =
        (file.metadata.file_metadata(), file.metadata.row_groups().get(group)?, &file.stored[root]);
    let descriptor = about.schema_descr();
    let leaf = (0..descriptor.num_columns()).find(|&leaf| descriptor.get_column_root_idx(leaf) == root)?;
    // Older writers compared text and decimals as signed bytes.
    let is_ordered = matches!(
        about.column_orders()?.get(leaf)?,
        ColumnOrder::TYPE_DEFINED_ORDER(SortOrder::SIGNED | SortOrder::UNSIGNED)
    ) && !group.columns().get(leaf)?.statistics()?.is_min_max_deprecated();
    // Around a change of the clocks, a later reading can be an earlier instant.
    let is_wall_clock = matches!(widening, Widening::Timestamp { zone: Some(_), .. });
    if !is_ordered || is_wall_clock || field.data_type().is_nested() {
        return None;
    }
    let statistics = StatisticsConverter::from_column_index(leaf, field, descriptor).ok()?;
    let (least, most) = (statistics.row_group_mins([group]).ok()?, statistics.row_group_maxes([group]).ok()?);
    Some([widening.apply(&least).ok()?, widening.apply(&most).ok()?])
}
