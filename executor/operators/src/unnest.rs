//! `explode`: a row for each item of a list, and a column for each field of a struct.

use arrow::array::{Array, ArrayRef, AsArray, ListArray, RecordBatch, UInt32Array, make_array};
use arrow::buffer::NullBuffer;
use arrow::compute::take;
use arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::NullHandling;

use crate::chunk::{BATCH_ROWS, batch, conform};
use crate::{Chunk, Output, Result};

pub(crate) struct Unnest<'a> {
    pub(crate) lists: &'a [usize],
    pub(crate) structs: &'a [usize],
    pub(crate) nulls: NullHandling,
    pub(crate) output: &'a SchemaRef,
}

impl Unnest<'_> {
    pub(crate) fn run(&self, chunk: &Chunk, out: Output<'_>) -> Result<()> {
        let lists = self.lists.iter().map(|&column| as_list(chunk.rows.column(column))).collect::<Result<Vec<_>>>()?;
        let length =
            |list: &ListArray, row: usize| if list.is_valid(row) { list.value_length(row) as usize } else { 0 };
        let copies = |row: usize| {
            let least = |list: &ListArray| match self.nulls {
                NullHandling::Drop => 0,
                NullHandling::Preserve => usize::from(list.is_null(row)),
                NullHandling::PreserveAndExpandEmpty => 1,
            };
            lists.iter().map(|list| length(list, row).max(least(list))).max().unwrap_or(1)
        };
        let mut places =
            (0..chunk.rows.num_rows()).flat_map(|row| (0..copies(row)).map(move |item| (row, item))).peekable();
        while places.peek().is_some() {
            let places: Vec<_> = places.by_ref().take(BATCH_ROWS).collect();
            let items = lists.iter().map(|list| {
                let item = |&(row, item): &(usize, usize)| {
                    (item < length(list, row)).then(|| (list.offsets()[row] as usize + item) as u32)
                };
                take(list.values(), &UInt32Array::from_iter(places.iter().map(item)), None)
            });
            let rows = UInt32Array::from_iter_values(places.iter().map(|&(row, _)| row as u32));
            let rows = self.assemble(&chunk.rows, &rows, &items.collect::<Result<Vec<_>, _>>()?)?;
            out(Chunk { rows, retracts: chunk.retracts })?;
        }
        Ok(())
    }

    fn assemble(&self, input: &RecordBatch, rows: &UInt32Array, items: &[ArrayRef]) -> Result<RecordBatch> {
        let mut columns = Vec::new();
        for (index, column) in input.columns().iter().enumerate() {
            if self.lists.contains(&index) {
                columns.extend(
                    self.lists.iter().zip(items).filter(|(list, _)| **list == index).map(|(_, items)| items.clone()),
                );
                continue;
            }
            let column = take(column, rows, None)?;
            if !self.structs.contains(&index) {
                columns.push(column);
                continue;
            }
            for field in column.as_struct().columns() {
                let nulls =
                    NullBuffer::union(column.nulls(), field.nulls()).filter(|_| *field.data_type() != DataType::Null);
                columns.push(make_array(field.to_data().into_builder().nulls(nulls).build()?));
            }
        }
        batch(self.output, columns, rows.len())
    }
}

fn as_list(column: &ArrayRef) -> Result<ListArray> {
    let kind = match column.data_type() {
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            DataType::List(item.clone())
        }
        other => DataType::new_list(other.clone(), true),
    };
    Ok(conform(column.clone(), &kind)?.as_list().clone())
}
