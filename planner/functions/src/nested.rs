//! Taking arrays and maps apart, comparing their elements, and putting them together.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, StructArray, UInt32Array, make_array};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::take;
use arrow::datatypes::{DataType, Float32Type, Float64Type};
use arrow::row::{RowConverter, Rows, SortField};
use datafusion::common::{Result, exec_err};

use crate::function::one_nan;
use crate::types::{entry_fields, item_field};

/// The rows of an array or map column. `values` holds the elements of its non-null rows and no others, so that
/// nothing hidden behind a null or outside a slice can raise an error. A map's elements are its entries.
pub(crate) struct Lists {
    pub(crate) offsets: OffsetBuffer<i32>,
    pub(crate) values: ArrayRef,
    pub(crate) nulls: Option<NullBuffer>,
}

impl Lists {
    pub(crate) fn of(array: &ArrayRef) -> Result<Self> {
        let (offsets, values) = match array.as_map_opt() {
            Some(map) => (map.offsets(), Arc::new(map.entries().clone()) as ArrayRef),
            None => (array.as_list::<i32>().offsets(), Arc::clone(array.as_list::<i32>().values())),
        };
        let whole = Self { offsets: offsets.clone(), values, nulls: array.nulls().cloned() };
        if whole.nulls.is_some() && (0..whole.len()).any(|row| !whole.is_valid(row) && !whole.range(row).is_empty()) {
            return Self::gather(&whole.values, whole.len(), |row, picks| {
                picks.extend(whole.range(row));
                Ok(whole.is_valid(row))
            });
        }
        let (first, last) = (offsets[0] as usize, offsets[offsets.len() - 1] as usize);
        let offsets = if first == 0 { whole.offsets } else { OffsetBuffer::from_lengths(offsets.lengths()) };
        Ok(Self { offsets, values: whole.values.slice(first, last - first), nulls: whole.nulls })
    }

    /// Builds each row from positions in `values`. `pick` returns false to make its row null.
    pub(crate) fn gather(
        values: &ArrayRef,
        rows: usize,
        mut pick: impl FnMut(usize, &mut Vec<usize>) -> Result<bool>,
    ) -> Result<Self> {
        let (mut picks, mut offsets, mut valid) = (Vec::new(), vec![0], Vec::with_capacity(rows));
        for row in 0..rows {
            let start = picks.len();
            valid.push(pick(row, &mut picks)?);
            if !valid[row] {
                picks.truncate(start);
            }
            offsets.push(crate::function::check_size(picks.len())?);
        }
        let values = take(values, &UInt32Array::from_iter_values(picks.into_iter().map(|pick| pick as u32)), None)?;
        let nulls = Some(NullBuffer::from(valid)).filter(|nulls| nulls.null_count() > 0);
        Ok(Self { offsets: OffsetBuffer::new(offsets.into()), values, nulls })
    }

    pub(crate) fn len(&self) -> usize {
        self.offsets.len() - 1
    }

    /// A column of one row stands for all rows.
    fn index(&self, row: usize) -> usize {
        if self.len() == 1 { 0 } else { row }
    }

    pub(crate) fn is_valid(&self, row: usize) -> bool {
        self.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(self.index(row)))
    }

    pub(crate) fn range(&self, row: usize) -> Range<usize> {
        let row = self.index(row);
        self.offsets[row] as usize..self.offsets[row + 1] as usize
    }

    /// The positions of a row's elements, unless it is null.
    pub(crate) fn get(&self, row: usize) -> Option<Range<usize>> {
        self.is_valid(row).then(|| self.range(row))
    }

    /// The row of each element.
    pub(crate) fn rows_of_elements(&self) -> impl Iterator<Item = usize> {
        self.offsets.lengths().enumerate().flat_map(|(row, length)| std::iter::repeat_n(row, length))
    }

    /// Pads each row of each part with nulls to the longest, giving the rows and the elements of each part.
    pub(crate) fn align(parts: &[Self], rows: usize) -> Result<(Self, Vec<ArrayRef>)> {
        let nulls: NullBuffer = (0..rows).map(|row| parts.iter().all(|part| part.is_valid(row))).collect();
        let length =
            |row| parts.iter().map(|part| part.range(row).len()).max().filter(|_| nulls.is_valid(row)).unwrap_or(0);
        crate::function::check_size((0..rows).map(length).sum())?;
        let padded = |part: &Self| {
            let row = |row| part.range(row).map(Some).chain(std::iter::repeat(None)).take(length(row));
            pick(&part.values, (0..rows).flat_map(row))
        };
        let columns = parts.iter().map(padded).collect::<Result<Vec<_>>>()?;
        let offsets = OffsetBuffer::from_lengths((0..rows).map(length));
        Ok((Self { offsets, values: Arc::clone(&columns[0]), nulls: Some(nulls) }, columns))
    }

    /// One field of elements that are structs, such as the keys (0) or values (1) of a map.
    pub(crate) fn field(&self, index: usize) -> Result<ArrayRef> {
        struct_field(self.values.as_struct(), index)
    }

    pub(crate) fn with_values(self, values: ArrayRef) -> Self {
        Self { values, ..self }
    }

    pub(crate) fn into_array(self) -> Result<ArrayRef> {
        let field = item_field(self.values.data_type().clone());
        Ok(Arc::new(ListArray::try_new(field, self.offsets, self.values, self.nulls)?))
    }

    /// A map of these rows with the given keys and values, one for each element.
    pub(crate) fn into_map(self, keys: ArrayRef, values: ArrayRef) -> Result<ArrayRef> {
        if keys.logical_null_count() > 0 {
            return exec_err!("a map cannot have NULL as a key. Filter such entries out first");
        }
        let fields = entry_fields(keys.data_type().clone(), values.data_type().clone());
        let entries = StructArray::try_new(fields, vec![keys, values], None)?;
        let field = arrow::datatypes::Field::new("entries", entries.data_type().clone(), false);
        Ok(Arc::new(MapArray::try_new(field.into(), self.offsets, entries, self.nulls, false)?))
    }
}

/// A struct's field, null wherever the struct is.
pub(crate) fn struct_field(array: &StructArray, index: usize) -> Result<ArrayRef> {
    let field = array.column(index);
    if array.null_count() == 0 || field.data_type().is_null() {
        return Ok(Arc::clone(field));
    }
    let nulls = NullBuffer::union(array.nulls(), field.nulls());
    Ok(make_array(field.to_data().into_builder().nulls(nulls).build()?))
}

/// The value at each position, or null.
pub(crate) fn pick(values: &ArrayRef, positions: impl IntoIterator<Item = Option<usize>>) -> Result<ArrayRef> {
    let positions: UInt32Array = positions.into_iter().map(|position| position.map(|at| at as u32)).collect();
    if values.is_empty() {
        return Ok(arrow::array::new_null_array(values.data_type(), positions.len()));
    }
    Ok(take(values, &positions, None)?)
}

/// Makes the zeros one value, and the NaNs another.
pub(crate) fn normalize_floats(array: &ArrayRef) -> ArrayRef {
    match array.data_type() {
        DataType::Float64 => {
            Arc::new(array.as_primitive::<Float64Type>().unary::<_, Float64Type>(|x| one_nan(x + 0.0)))
        }
        DataType::Float32 => {
            let normal = |x: f32| if x.is_nan() { f32::NAN } else { x + 0.0 };
            Arc::new(array.as_primitive::<Float32Type>().unary::<_, Float32Type>(normal))
        }
        _ => Arc::clone(array),
    }
}

/// Bytes that compare as the values do in Spark, nulls first. They are never stored.
pub(crate) fn sort_keys(array: &ArrayRef) -> Result<Rows> {
    let converter = RowConverter::new(vec![SortField::new(array.data_type().clone())])?;
    Ok(converter.convert_columns(&[normalize_floats(array)])?)
}

/// Whether each position holds a value. Unlike `Array::is_valid`, this is right for arrays of type `Null`.
pub(crate) fn validity(array: &ArrayRef) -> impl Fn(usize) -> bool + use<> {
    let nulls = array.logical_nulls();
    move |at| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(at))
}

/// Several arrays of one type as one, and where each starts in it.
pub(crate) fn chain<'a>(arrays: impl IntoIterator<Item = &'a ArrayRef>) -> Result<(ArrayRef, Vec<usize>)> {
    let arrays: Vec<&dyn Array> = arrays.into_iter().map(AsRef::as_ref).collect();
    let starts = arrays.iter().scan(0, |next, array| Some(std::mem::replace(next, *next + array.len()))).collect();
    Ok((arrow::compute::concat(&arrays)?, starts))
}
