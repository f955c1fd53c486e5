//! The buffers of one column while a batch is decoded.

use std::mem;
use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, BooleanArray, ListArray, MapArray, PrimitiveArray, StringArray, StructArray,
};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer, OffsetBuffer};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, Decimal128Type, FieldRef, Float32Type, Float64Type, Int8Type, Int16Type,
    Int32Type, Int64Type, TimeUnit, TimestampMicrosecondType,
};
use arrow::error::ArrowError;
use base64::prelude::{BASE64_STANDARD, Engine};

use super::Spelling;
use super::number::{self, Excess};
use crate::json::Object;

/// A growing column whose last rows can be taken back.
pub(crate) struct Column {
    pub(crate) field: FieldRef,
    pub(crate) values: Values,
    /// The rows that are null, rising. A list costs the other rows nothing.
    nulls: Vec<usize>,
    /// Room to respell a number in.
    scratch: Vec<u8>,
}

/// A plain tag is quicker to branch on than one folded into a vector's capacity.
#[repr(u8)]
pub(crate) enum Values {
    Boolean(Vec<bool>),
    Integer(Vec<i64>, RangeInclusive<i64>),
    Float(Vec<f32>),
    Double(Vec<f64>),
    Decimal { values: Vec<i128>, limit: u128, scale: i8 },
    Date(Vec<i32>),
    Timestamp { values: Vec<i64>, is_zoned: bool },
    String(Bytes),
    Binary(Bytes),
    List { offsets: Vec<i32>, items: Box<Column> },
    Map { offsets: Vec<i32>, keys: Box<Column>, items: Box<Column> },
    Struct { rows: usize, object: Box<Object>, columns: Vec<Column> },
}

/// Values of any length, end to end.
pub(crate) struct Bytes {
    offsets: Vec<i32>,
    pub(crate) data: Vec<u8>,
}

impl Bytes {
    fn new() -> Self {
        Self { offsets: vec![0], data: Vec::new() }
    }

    /// Ends the value that was appended to `data`. A batch is cut long before offsets overflow.
    #[inline]
    pub(crate) fn end_value(&mut self) {
        self.offsets.push(self.data.len() as i32);
    }

    #[inline]
    pub(crate) fn push(&mut self, value: &[u8]) {
        self.data.extend_from_slice(value);
        self.end_value();
    }

    pub(crate) fn get(&self, row: usize) -> &[u8] {
        &self.data[self.offsets[row] as usize..self.offsets[row + 1] as usize]
    }

    fn take(&mut self) -> (OffsetBuffer<i32>, Buffer) {
        (take_offsets(&mut self.offsets), take(&mut self.data).into())
    }
}

impl Column {
    /// An empty column, or the part of the field's type that text cannot fill.
    pub(crate) fn new(field: &FieldRef) -> Result<Self, DataType> {
        let integer = |bits: u32| Values::Integer(Vec::new(), i64::MIN >> (64 - bits)..=i64::MAX >> (64 - bits));
        let values = match field.data_type() {
            DataType::Boolean => Values::Boolean(Vec::new()),
            DataType::Int8 => integer(8),
            DataType::Int16 => integer(16),
            DataType::Int32 => integer(32),
            DataType::Int64 => integer(64),
            DataType::Float32 => Values::Float(Vec::new()),
            DataType::Float64 => Values::Double(Vec::new()),
            &DataType::Decimal128(precision @ 1..=38, scale) => {
                Values::Decimal { values: Vec::new(), limit: 10_u128.pow(precision.into()), scale }
            }
            DataType::Date32 => Values::Date(Vec::new()),
            DataType::Timestamp(TimeUnit::Microsecond, zone) => {
                Values::Timestamp { values: Vec::new(), is_zoned: zone.is_some() }
            }
            DataType::Utf8 => Values::String(Bytes::new()),
            DataType::Binary => Values::Binary(Bytes::new()),
            DataType::List(item) => Values::List { offsets: vec![0], items: Self::new(item)?.into() },
            DataType::Map(entry, _) => match entry.data_type() {
                DataType::Struct(pair) if pair.len() == 2 && !pair[0].data_type().is_nested() => Values::Map {
                    offsets: vec![0],
                    keys: Self::new(&pair[0])?.into(),
                    items: Self::new(&pair[1])?.into(),
                },
                _ => return Err(field.data_type().clone()),
            },
            DataType::Struct(fields) => Values::Struct {
                rows: 0,
                object: Object::new(fields, &Vec::from_iter(0..fields.len())).into(),
                columns: fields.iter().map(Self::new).collect::<Result<_, _>>()?,
            },
            other => return Err(other.clone()),
        };
        Ok(Self { field: field.clone(), values, nulls: Vec::new(), scratch: Vec::new() })
    }

    pub(crate) fn len(&self) -> usize {
        match &self.values {
            Values::Boolean(values) => values.len(),
            Values::Integer(values, _) | Values::Timestamp { values, .. } => values.len(),
            Values::Float(values) => values.len(),
            Values::Double(values) => values.len(),
            Values::Decimal { values, .. } => values.len(),
            Values::Date(values) => values.len(),
            Values::String(bytes) | Values::Binary(bytes) => bytes.offsets.len() - 1,
            Values::List { offsets, .. } | Values::Map { offsets, .. } => offsets.len() - 1,
            Values::Struct { rows, .. } => *rows,
        }
    }

    /// How many fields of structs one value has. Each takes memory, even if the input leaves it out.
    pub(crate) fn fields(&self) -> usize {
        let Values::Struct { columns, .. } = &self.values else { return 0 };
        columns.iter().map(|column| 1 + column.fields()).sum()
    }

    /// Takes back every row from `len` on, and any part of a row that was begun.
    pub(crate) fn truncate(&mut self, len: usize) {
        while self.nulls.pop_if(|row| *row >= len).is_some() {}
        let cut = |offsets: &mut Vec<i32>| {
            offsets.truncate(len + 1);
            offsets[offsets.len() - 1] as usize
        };
        match &mut self.values {
            Values::Boolean(values) => values.truncate(len),
            Values::Integer(values, _) | Values::Timestamp { values, .. } => values.truncate(len),
            Values::Float(values) => values.truncate(len),
            Values::Double(values) => values.truncate(len),
            Values::Decimal { values, .. } => values.truncate(len),
            Values::Date(values) => values.truncate(len),
            Values::String(bytes) | Values::Binary(bytes) => bytes.data.truncate(cut(&mut bytes.offsets)),
            Values::List { offsets, items } => items.truncate(cut(offsets)),
            Values::Map { offsets, keys, items } => {
                let entries = cut(offsets);
                keys.truncate(entries);
                items.truncate(entries);
            }
            Values::Struct { rows, columns, .. } => {
                *rows = len.min(*rows);
                columns.iter_mut().for_each(|column| column.truncate(len));
            }
        }
    }

    /// Appends a null, whether or not the field allows it.
    pub(crate) fn push_null(&mut self) {
        self.nulls.push(self.len());
        match &mut self.values {
            Values::Boolean(values) => values.push(false),
            Values::Integer(values, _) | Values::Timestamp { values, .. } => values.push(0),
            Values::Float(values) => values.push(0.0),
            Values::Double(values) => values.push(0.0),
            Values::Decimal { values, .. } => values.push(0),
            Values::Date(values) => values.push(0),
            Values::String(bytes) | Values::Binary(bytes) => bytes.end_value(),
            Values::List { offsets, .. } | Values::Map { offsets, .. } => offsets.push(offsets[offsets.len() - 1]),
            Values::Struct { rows, columns, .. } => {
                *rows += 1;
                columns.iter_mut().for_each(Self::push_null);
            }
        }
    }

    /// Appends the value that a CSV field or a JSON string spells, or leaves the column as it is.
    #[inline]
    pub(crate) fn push_text(&mut self, text: &[u8], spelling: &Spelling) -> Option<()> {
        match &mut self.values {
            Values::String(bytes) => bytes.push(text),
            Values::Timestamp { values, is_zoned } => {
                values.push(spelling.time.timestamp(text.trim_ascii(), *is_zoned)?)
            }
            Values::Integer(values, range) => match number::short_integer(text) {
                Some(value) => values.push(range.contains(&value).then_some(value)?),
                None => return self.push_other_text(text.trim_ascii(), spelling),
            },
            _ => return self.push_other_text(text.trim_ascii(), spelling),
        }
        Some(())
    }

    fn push_other_text(&mut self, text: &[u8], spelling: &Spelling) -> Option<()> {
        match &mut self.values {
            Values::Boolean(values) => values.push(boolean(text)?),
            Values::Date(values) => values.push(spelling.time.date(text)?),
            Values::Binary(bytes) => {
                let start = bytes.data.len();
                BASE64_STANDARD.decode_vec(text, &mut bytes.data).map_err(|_| bytes.data.truncate(start)).ok()?;
                bytes.end_value();
            }
            _ if spelling.has_separators() => {
                number::respell(text, spelling.decimal, spelling.thousands, &mut self.scratch)?;
                return self.values.push_number(&self.scratch, Excess::Refuse);
            }
            Values::Integer(..) if number::may_be_thousands(text) => return None,
            values => return values.push_number(text, Excess::Refuse),
        }
        Some(())
    }

    /// Takes the rows as an array, and keeps room for as many more.
    pub(crate) fn finish(&mut self) -> Result<ArrayRef, ArrowError> {
        let nulls = (!self.nulls.is_empty()).then(|| {
            let mut bits = vec![u8::MAX; self.len().div_ceil(8)];
            self.nulls.iter().for_each(|row| bits[row / 8] &= !(1 << (row % 8)));
            NullBuffer::new(BooleanBuffer::new(bits.into(), 0, self.len()))
        });
        self.nulls.clear();
        let ty = self.field.data_type();
        Ok(match (&mut self.values, ty) {
            (Values::Boolean(values), _) => Arc::new(BooleanArray::new(values.drain(..).collect(), nulls)),
            (Values::Integer(values, _), DataType::Int8) => {
                primitive::<Int8Type>(values.drain(..).map(|value| value as i8).collect(), nulls, ty)
            }
            (Values::Integer(values, _), DataType::Int16) => {
                primitive::<Int16Type>(values.drain(..).map(|value| value as i16).collect(), nulls, ty)
            }
            (Values::Integer(values, _), DataType::Int32) => {
                primitive::<Int32Type>(values.drain(..).map(|value| value as i32).collect(), nulls, ty)
            }
            (Values::Integer(values, _), _) => primitive::<Int64Type>(take(values), nulls, ty),
            (Values::Float(values), _) => primitive::<Float32Type>(take(values), nulls, ty),
            (Values::Double(values), _) => primitive::<Float64Type>(take(values), nulls, ty),
            (Values::Decimal { values, .. }, _) => primitive::<Decimal128Type>(take(values), nulls, ty),
            (Values::Date(values), _) => primitive::<Date32Type>(take(values), nulls, ty),
            (Values::Timestamp { values, .. }, _) => primitive::<TimestampMicrosecondType>(take(values), nulls, ty),
            (Values::String(bytes), _) => {
                let (offsets, data) = bytes.take();
                Arc::new(StringArray::try_new(offsets, data, nulls)?)
            }
            (Values::Binary(bytes), _) => {
                let (offsets, data) = bytes.take();
                Arc::new(BinaryArray::try_new(offsets, data, nulls)?)
            }
            (Values::List { offsets, items }, _) => {
                Arc::new(ListArray::try_new(items.field.clone(), take_offsets(offsets), items.finish()?, nulls)?)
            }
            (Values::Map { offsets, keys, items }, DataType::Map(entry, is_sorted)) => {
                let pair = vec![keys.field.clone(), items.field.clone()].into();
                let entries = StructArray::try_new(pair, vec![keys.finish()?, items.finish()?], None)?;
                Arc::new(MapArray::try_new(entry.clone(), take_offsets(offsets), entries, nulls, *is_sorted)?)
            }
            (Values::Struct { rows, columns, .. }, DataType::Struct(fields)) => {
                let arrays = columns.iter_mut().map(Self::finish).collect::<Result<_, _>>()?;
                Arc::new(StructArray::try_new_with_length(fields.clone(), arrays, nulls, mem::take(rows))?)
            }
            (Values::Map { .. } | Values::Struct { .. }, _) => unreachable!("`new` picks the buffers by the type"),
        })
    }
}

impl Values {
    /// Appends a number in its plain spelling to a numeric column. `excess` applies to decimals.
    pub(crate) fn push_number(&mut self, text: &[u8], excess: Excess) -> Option<()> {
        match self {
            Self::Integer(values, range) => {
                let value = number::scaled(text, 0, Excess::Refuse).ok()?.try_into().ok()?;
                values.push(range.contains(&value).then_some(value)?);
            }
            Self::Float(values) => values.push(number::float(text)?),
            Self::Double(values) => values.push(number::float(text)?),
            Self::Decimal { values, limit, scale } => {
                values.push(number::scaled(text, *scale, excess).ok().filter(|value| value.unsigned_abs() < *limit)?);
            }
            _ => return None,
        }
        Some(())
    }
}

fn boolean(text: &[u8]) -> Option<bool> {
    let is_among = |words: [&str; 5]| words.iter().any(|word| word.as_bytes().eq_ignore_ascii_case(text));
    if is_among(["true", "t", "yes", "y", "1"]) {
        return Some(true);
    }
    is_among(["false", "f", "no", "n", "0"]).then_some(false)
}

fn primitive<T: ArrowPrimitiveType>(values: Vec<T::Native>, nulls: Option<NullBuffer>, ty: &DataType) -> ArrayRef {
    Arc::new(PrimitiveArray::<T>::new(values.into(), nulls).with_data_type(ty.clone()))
}

/// Leaves a little more room than was used, so that the next batch seldom has to grow.
fn take<T>(values: &mut Vec<T>) -> Vec<T> {
    mem::replace(values, Vec::with_capacity(values.len() + values.len() / 16))
}

fn take_offsets(offsets: &mut Vec<i32>) -> OffsetBuffer<i32> {
    let taken = take(offsets);
    offsets.push(0);
    OffsetBuffer::new(taken.into())
}
