//! Rows whose columns all have a fixed width: for each, a byte that is 1 unless it is null, and then its bytes or zeros.
//! The bytes are reversed, so that keys which count up stay neighbours in a store that sorts them.

use arrow::array::{Array, ArrayData, ArrayRef, make_array};
use arrow::buffer::{BooleanBuffer, MutableBuffer, NullBuffer};
use arrow::datatypes::{DataType, FieldRef};
use arrow::error::ArrowError;

use crate::Result;

pub(crate) struct Fixed {
    /// Each column's type, and its width without the flag.
    columns: Vec<(DataType, usize)>,
    pub(super) width: usize,
}

impl Fixed {
    pub(super) fn new(fields: &[FieldRef]) -> Option<Self> {
        let column = |field: &FieldRef| Some((field.data_type().clone(), field.data_type().primitive_width()?));
        let columns: Vec<_> = fields.iter().map(column).collect::<Option<_>>()?;
        Some(Self { width: columns.iter().map(|(_, width)| 1 + width).sum(), columns })
    }

    /// All rows, end to end. There is at least one column.
    pub(super) fn encode(&self, columns: &[ArrayRef]) -> Result<Vec<u8>> {
        let fits = |(column, (kind, _)): (&ArrayRef, &(DataType, usize))| {
            column.data_type() == kind && column.len() == columns[0].len()
        };
        if columns.len() != self.columns.len() || !columns.iter().zip(&self.columns).all(fits) {
            let [ours, theirs] = [
                Vec::from_iter(self.columns.iter().map(|(kind, _)| kind)),
                Vec::from_iter(columns.iter().map(|column| column.data_type())),
            ];
            let reason = format!("the table has columns of {ours:?} and one length, not of {theirs:?}");
            return Err(ArrowError::InvalidArgumentError(reason).into());
        }
        let (mut bytes, mut start) = (vec![0; columns[0].len() * self.width], 0);
        for (column, &(_, width)) in columns.iter().zip(&self.columns) {
            let data = column.to_data();
            let values = &data.buffers()[0][data.offset() * width..][..data.len() * width];
            let cells = bytes.chunks_exact_mut(self.width).map(|row| &mut row[start..=start + width]);
            match width {
                4 => fill(cells, values, 4),
                8 => fill(cells, values, 8),
                _ => fill(cells, values, width),
            }
            let nulls = data.nulls().filter(|nulls| nulls.null_count() > 0).map(|nulls| !nulls.inner());
            for row in nulls.iter().flat_map(BooleanBuffer::set_indices) {
                bytes[row * self.width + start..][..=width].fill(0);
            }
            start += 1 + width;
        }
        Ok(bytes)
    }

    pub(super) fn decode(&self, rows: &[&[u8]]) -> Result<Vec<ArrayRef>> {
        let mut end = 0;
        let column = |(kind, width): &(DataType, usize)| {
            let (flag, mut values) = (end, MutableBuffer::from_len_zeroed(rows.len() * width));
            end += 1 + width;
            match *width {
                4 => gather(rows, flag + 1, &mut values, 4),
                8 => gather(rows, flag + 1, &mut values, 8),
                width => gather(rows, flag + 1, &mut values, width),
            }
            let nulls = NullBuffer::new(BooleanBuffer::collect_bool(rows.len(), |row| rows[row][flag] == 1));
            let data = ArrayData::builder(kind.clone()).len(rows.len()).add_buffer(values.into());
            Ok(make_array(data.nulls(Some(nulls)).align_buffers(true).build()?))
        };
        self.columns.iter().map(column).collect()
    }
}

/// Inlined, so that a constant `width` makes each copy one instruction.
#[inline(always)]
fn fill<'a>(cells: impl Iterator<Item = &'a mut [u8]>, values: &[u8], width: usize) {
    for (cell, value) in cells.zip(values.chunks_exact(width)) {
        cell[0] = 1;
        copy_reversed(&mut cell[1..=width], value);
    }
}

#[inline(always)]
fn gather(rows: &[&[u8]], start: usize, values: &mut [u8], width: usize) {
    for (row, value) in rows.iter().zip(values.chunks_exact_mut(width)) {
        copy_reversed(value, &row[start..start + width]);
    }
}

#[inline(always)]
fn copy_reversed(to: &mut [u8], from: &[u8]) {
    match <[u8; 8]>::try_from(from) {
        Ok(word) => to.copy_from_slice(&u64::from_le_bytes(word).to_be_bytes()),
        Err(_) => to.iter_mut().zip(from.iter().rev()).for_each(|(to, from)| *to = *from),
    }
}
