//! Rows to and from bytes, for stores. The bytes must not outlive the process, since their layout may change.

mod fixed;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, FieldRef};
use arrow::row::{RowConverter, Rows, SortField};

use self::fixed::Fixed;
use crate::{Result, TableSpec};

/// A row's encoded key, id and values. Equal columns give equal bytes.
pub type Parts<'a> = [&'a [u8]; 3];

/// Encodes the rows of one table.
pub struct RowCodec {
    spec: TableSpec,
    codecs: [Codec; 3],
}

/// What a [`RowCodec`] made of some columns.
pub struct EncodedRows {
    parts: [Encoded; 3],
    rows: usize,
}

impl RowCodec {
    /// A codec for the table, if its types can be encoded.
    pub fn new(spec: &TableSpec) -> Result<Self> {
        let (identity, values) = spec.schema.fields().split_at(spec.identity_columns());
        let (key, id) = identity.split_at(spec.key_columns);
        Ok(Self { spec: spec.clone(), codecs: [Codec::new(key)?, Codec::new(id)?, Codec::new(values)?] })
    }

    /// Encodes the key's columns, those and the id's, or all. The parts that are left out are empty.
    pub fn encode(&self, columns: &[ArrayRef]) -> Result<EncodedRows> {
        let (identity, values) = columns.split_at(self.spec.identity_columns().min(columns.len()));
        let (key, id) = identity.split_at(self.spec.key_columns.min(identity.len()));
        let parts = [self.codecs[0].encode(key)?, self.codecs[1].encode(id)?, self.codecs[2].encode(values)?];
        Ok(EncodedRows { parts, rows: columns.first().map_or(0, |column| column.len()) })
    }

    /// How long each part of every row is, if that is fixed. A row then starts with 0 or 1.
    pub(crate) fn widths(&self) -> Option<[usize; 3]> {
        let [Codec::Fixed(key), Codec::Fixed(id), Codec::Fixed(values)] = &self.codecs else { return None };
        Some([key.width, id.width, values.width])
    }

    /// When each of `rows` expires, if the table's rows do.
    pub fn expiries(&self, rows: &RecordBatch) -> Result<Option<Int64Array>> {
        let times = self.spec.expiry_column.map(|column| cast(rows.column(column), &DataType::Int64)).transpose()?;
        Ok(times.map(|times| times.as_primitive().clone()))
    }

    /// The whole rows that [`RowCodec::encode`] made these bytes of. Other bytes may cause a panic.
    pub fn decode(&self, rows: &[Parts<'_>]) -> Result<RecordBatch> {
        let mut columns = Vec::with_capacity(self.spec.schema.fields().len());
        for (part, codec) in self.codecs.iter().enumerate() {
            columns.extend(codec.decode(rows.iter().map(|parts| parts[part]))?);
        }
        for (column, field) in columns.iter_mut().zip(self.spec.schema.fields()) {
            // Dictionaries come back as their values.
            if column.data_type() != field.data_type() {
                *column = cast(column, field.data_type())?;
            }
        }
        Ok(RecordBatch::try_new(self.spec.schema.clone(), columns)?)
    }
}

impl EncodedRows {
    /// How many rows there are.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// One row's key.
    #[inline]
    pub fn key(&self, row: usize) -> &[u8] {
        self.parts[0].row(row)
    }

    /// One row's id.
    #[inline]
    pub fn id(&self, row: usize) -> &[u8] {
        self.parts[1].row(row)
    }

    /// One row's key, id and values.
    #[inline]
    pub fn parts(&self, row: usize) -> Parts<'_> {
        [self.key(row), self.id(row), self.parts[2].row(row)]
    }
}

/// Encodes a run of columns, which may be empty.
pub(crate) enum Codec {
    Fixed(Fixed),
    Any(RowConverter),
}

/// What a [`Codec`] made of some columns.
pub(crate) enum Encoded {
    Fixed { bytes: Vec<u8>, width: usize },
    Any(Rows),
}

impl Codec {
    pub(crate) fn new(fields: &[FieldRef]) -> Result<Self> {
        if let Some(fixed) = Fixed::new(fields) {
            return Ok(Self::Fixed(fixed));
        }
        Ok(Self::Any(RowConverter::new(
            fields.iter().map(|field| SortField::new(field.data_type().clone())).collect(),
        )?))
    }

    pub(crate) fn encode(&self, columns: &[ArrayRef]) -> Result<Encoded> {
        Ok(match self {
            _ if columns.is_empty() => Encoded::Fixed { bytes: Vec::new(), width: 0 },
            Self::Fixed(fixed) => Encoded::Fixed { bytes: fixed.encode(columns)?, width: fixed.width },
            Self::Any(converter) => Encoded::Any(converter.convert_columns(columns)?),
        })
    }

    fn decode<'a>(&self, rows: impl Iterator<Item = &'a [u8]>) -> Result<Vec<ArrayRef>> {
        match self {
            Self::Fixed(fixed) if fixed.width == 0 => Ok(Vec::new()),
            Self::Fixed(fixed) => fixed.decode(&Vec::from_iter(rows)),
            Self::Any(converter) => {
                let (parser, rows) = (converter.parser(), Vec::from_iter(rows));
                Ok(converter.convert_rows(rows.iter().map(|bytes| parser.parse(bytes)))?)
            }
        }
    }
}

impl Encoded {
    #[inline(always)]
    pub(crate) fn row(&self, row: usize) -> &[u8] {
        match self {
            Self::Fixed { bytes, width } => &bytes[row * width..][..*width],
            Self::Any(rows) => rows.row(row).data(),
        }
    }
}
