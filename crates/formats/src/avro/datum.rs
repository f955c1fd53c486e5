//! One Avro datum into one row.

use arrow::datatypes::Fields;
use rillway_connector::Report;
use rillway_time::{MICROS_PER_DAY, Zone};

use super::AvroSchema;
use super::input::{Fault, Input, Parsed};
use super::plan::{Fill, Mismatch, Planner, Root, Row, Step};
use super::schema::Types;
use crate::read::Problem;
use crate::values::{Column, Values, sql_name};

/// What an item of an array or a map, and each field of its struct, counts for towards the size of its record.
const ITEM_BYTES: usize = 8;
/// The same for an item that takes no bytes, of which a tiny datum can claim any number.
const VOID_ITEM_BYTES: usize = 1024;

/// Decodes datums of any number of schemas.
pub(crate) struct AvroRecords {
    declared: Fields,
    wanted: Vec<usize>,
    max_record_bytes: usize,
    plans: Vec<Plan>,
}

struct Plan {
    schema: AvroSchema,
    root: Result<Root, Mismatch>,
    missing: Vec<String>,
    /// The rows since `missing` was last reported.
    rows: u64,
}

impl AvroRecords {
    pub(crate) fn new(declared: &Fields, wanted: &[usize], max_record_bytes: usize) -> Self {
        Self { declared: declared.clone(), wanted: wanted.to_vec(), max_record_bytes, plans: Vec::new() }
    }

    /// Refuses a schema that cannot fill the columns.
    pub(crate) fn check(&mut self, schema: &AvroSchema) -> Result<(), Box<Problem>> {
        self.plan(schema).root.as_ref().map(drop).map_err(problem)
    }

    /// Decodes the datum at the start of `bytes` and moves past it. It gives about how much memory the row took. After
    /// a problem `bytes` is as it was, and the caller truncates the columns.
    #[inline]
    pub(crate) fn decode(
        &mut self,
        schema: &AvroSchema,
        bytes: &mut &[u8],
        columns: &mut [Column],
    ) -> Result<usize, Box<Problem>> {
        let limit = self.max_record_bytes;
        let plan = self.plan(schema);
        let mut reader = Reader { input: Input(bytes), types: schema.types(), room: limit };
        let row = match plan.root.as_ref().map_err(problem)? {
            Root::Row(row) => row,
            Root::Union(rows) => reader.input.choice(rows).map_err(|it| describe(*it))?.as_ref().map_err(problem)?,
        };
        reader.row(row, columns).map_err(|fault| describe(*fault))?;
        (*bytes, plan.rows) = (&bytes[bytes.len() - reader.input.0.len()..], plan.rows + 1);
        Ok(limit - reader.room)
    }

    /// Moves past the datum at the start of `bytes`.
    pub(crate) fn skip(schema: &AvroSchema, bytes: &mut &[u8]) -> Result<(), Box<Problem>> {
        let mut input = Input(bytes);
        input.skip(schema.types(), schema.root(), 0).map_err(|fault| describe(*fault))?;
        *bytes = input.0;
        Ok(())
    }

    pub(crate) fn report_missing(&mut self, report: &Report) {
        for plan in self.plans.iter_mut().filter(|plan| plan.rows > 0) {
            plan.missing.iter().for_each(|name| report.unknown_key(&format!("{name} (missing)"), plan.rows));
            plan.rows = 0;
        }
    }

    #[inline]
    fn plan(&mut self, schema: &AvroSchema) -> &mut Plan {
        let index = self.plans.iter().position(|plan| plan.schema.is(schema)).unwrap_or_else(|| {
            let mut planner = Planner::new(schema.types());
            let root = planner.root(schema.root(), &self.declared, &self.wanted);
            planner.missing.sort_unstable();
            planner.missing.dedup();
            self.plans.push(Plan { schema: schema.clone(), root, missing: planner.missing, rows: 0 });
            self.plans.len() - 1
        });
        &mut self.plans[index]
    }
}

struct Reader<'a> {
    input: Input<'a>,
    types: &'a Types,
    /// How much more memory the row may take.
    room: usize,
}

impl Reader<'_> {
    fn row(&mut self, row: &Row, columns: &mut [Column]) -> Parsed<()> {
        for member in &row.members {
            match member {
                Fill::Skip(id) => self.input.skip(self.types, *id, 0)?,
                Fill::Column(index, step) => {
                    let column = &mut columns[*index];
                    self.value(step, column).map_err(|fault| fault.within(column.field.name()))?;
                }
            }
        }
        let absent = |&index: &usize| null(&mut columns[index]).map_err(|it| it.within(columns[index].field.name()));
        row.absent.iter().try_for_each(absent)
    }

    fn value(&mut self, step: &Step, column: &mut Column) -> Parsed<()> {
        let step = if let Step::Union(branches) = step { self.input.choice(branches)? } else { step };
        match (step, &mut column.values) {
            (Step::Null, _) => return null(column),
            (Step::Int, _) => return integer(self.input.int()?.into(), column),
            (Step::Long, _) => return integer(self.input.long()?, column),
            (Step::Boolean, Values::Boolean(values)) => values.push(match self.input.array()? {
                [flag @ (0 | 1)] => flag == 1,
                _ => return Err(Fault::damaged("a boolean that is neither true nor false")),
            }),
            (Step::Float, Values::Float(values)) => values.push(f32::from_le_bytes(self.input.array()?)),
            (Step::Float, Values::Double(values)) => values.push(f32::from_le_bytes(self.input.array()?).into()),
            (Step::Double, Values::Double(values)) => values.push(f64::from_le_bytes(self.input.array()?)),
            (Step::Bytes { size }, _) => return self.bytes(*size, column),
            (Step::Uuid, Values::String(texts)) => {
                let uuid = uuid::Uuid::from_bytes(self.input.array()?);
                self.spend(36)?;
                texts.push(uuid.hyphenated().encode_lower(&mut [0; 36]).as_bytes());
            }
            (Step::Enum(symbols), Values::String(texts)) => {
                let symbol = self.input.choice(symbols)?;
                self.spend(symbol.len())?;
                texts.push(symbol.as_bytes());
            }
            (Step::Decimal { size, scale }, _) => {
                let digits = twos_complement(self.input.bytes(*size)?);
                return digits.and_then(|it| decimal(it, *scale, column)).ok_or_else(|| too_large("the value", column));
            }
            (Step::Date(_), Values::Date(values)) => values.push(self.input.int()?),
            (Step::Date(zone), Values::Timestamp { values, .. }) => {
                values.push(instant(i64::from(self.input.int()?).checked_mul(MICROS_PER_DAY), zone.as_ref())?);
            }
            (Step::Timestamp { exponent, zone }, Values::Timestamp { values, .. }) => {
                let micros = match (self.input.long()?, exponent) {
                    (count, 0) => Some(count),
                    (count, 1..) => count.checked_mul(1000),
                    (count, ..0) => Some(count.div_euclid(1000)),
                };
                values.push(instant(micros, zone.as_ref())?);
            }
            (Step::Array { item, is_void }, Values::List { offsets, items }) => {
                while let count @ 1.. = self.items(if *is_void { VOID_ITEM_BYTES } else { ITEM_BYTES })? {
                    self.spend(count.saturating_mul(ITEM_BYTES * items.fields()))?;
                    (0..count).try_for_each(|_| self.value(item, items))?;
                }
                offsets.push(items.len() as i32);
            }
            (Step::Map(item), Values::Map { offsets, keys, items }) => {
                while let count @ 1.. = self.items(ITEM_BYTES)? {
                    self.spend(count.saturating_mul(ITEM_BYTES * items.fields()))?;
                    (0..count).try_for_each(|_| self.bytes(None, keys).and_then(|()| self.value(item, items)))?;
                }
                offsets.push(items.len() as i32);
            }
            (Step::Record(row), Values::Struct { rows, columns, .. }) => {
                self.row(row, columns)?;
                *rows += 1;
            }
            (Step::Misfit(mismatch), _) => return Err(Fault::value(mismatch.reason.clone())),
            _ => unreachable!("a step is planned for its column's type"),
        }
        Ok(())
    }

    #[inline]
    fn bytes(&mut self, size: Option<usize>, column: &mut Column) -> Parsed<()> {
        let bytes = self.input.bytes(size)?;
        self.spend(bytes.len())?;
        match &mut column.values {
            Values::String(_) if !bytes.is_ascii() && simdutf8::basic::from_utf8(bytes).is_err() => {
                return Err(Fault::value("the value is not UTF-8. Declare it as BINARY"));
            }
            Values::String(values) | Values::Binary(values) => values.push(bytes),
            _ => unreachable!("bytes are planned for strings and binary only"),
        }
        Ok(())
    }

    fn items(&mut self, bytes_each: usize) -> Parsed<usize> {
        let count = usize::try_from(self.input.items()?).unwrap_or(usize::MAX);
        if bytes_each == ITEM_BYTES && count > self.input.0.len() {
            return Err(Box::new(Fault::Short));
        }
        self.spend(count.saturating_mul(bytes_each)).map(|()| count)
    }

    #[inline]
    fn spend(&mut self, bytes: usize) -> Parsed<()> {
        let too_large = || Fault::value("the record is larger than max_record_bytes once decoded. Raise that");
        self.room = self.room.checked_sub(bytes).ok_or_else(too_large)?;
        Ok(())
    }
}

fn null(column: &mut Column) -> Parsed<()> {
    if !column.field.is_nullable() {
        return Err(Fault::value("the value is null, but the column is NOT NULL. Give it a value, drop the NOT NULL"));
    }
    column.push_null();
    Ok(())
}

#[inline]
fn integer(value: i64, column: &mut Column) -> Parsed<()> {
    match &mut column.values {
        Values::Integer(values, range) if range.contains(&value) => values.push(value),
        Values::Float(values) if value as f32 as i128 == value.into() => values.push(value as f32),
        Values::Double(values) if value as f64 as i128 == value.into() => values.push(value as f64),
        _ => return decimal(value.into(), 0, column).ok_or_else(|| too_large(&value.to_string(), column)),
    }
    Ok(())
}

/// Appends `digits` at the scale `from` to a decimal column, if none of them is lost.
fn decimal(digits: i128, from: u8, column: &mut Column) -> Option<()> {
    let Values::Decimal { values, limit, scale } = &mut column.values else { return None };
    let shift = i32::from(*scale) - i32::from(from);
    let factor = 10_i128.checked_pow(shift.unsigned_abs())?;
    let value =
        if shift >= 0 { digits.checked_mul(factor)? } else { (digits % factor == 0).then(|| digits / factor)? };
    (value.unsigned_abs() < *limit).then(|| values.push(value))
}

fn twos_complement(bytes: &[u8]) -> Option<i128> {
    let Some((&first, rest)) = bytes.split_first() else { return Some(0) };
    rest.iter().try_fold(i128::from(first as i8), |value, &byte| Some(value.checked_mul(256)? | i128::from(byte)))
}

#[inline]
fn instant(micros: Option<i64>, zone: Option<&Zone>) -> Parsed<i64> {
    let micros = micros.and_then(|micros| zone.map_or(Some(micros), |zone| zone.to_utc(micros)));
    micros.ok_or_else(|| Fault::value("the value is out of a timestamp's range. Correct the record"))
}

#[cold]
fn too_large(value: &str, column: &Column) -> Box<Fault> {
    Fault::value(format!("{} cannot hold {value} exactly. Declare a wider type", sql_name(column.field.data_type())))
}

#[cold]
fn problem(Mismatch { column, reason }: &Mismatch) -> Box<Problem> {
    Box::new(Problem { at: 0, column: column.clone(), reason: reason.clone(), is_open_quote: false })
}

#[cold]
fn describe(fault: Fault) -> Box<Problem> {
    let sign = match fault {
        Fault::Value { path, reason } => return problem(&Mismatch { column: Some(path.join(".")), reason }),
        Fault::Short => "it ends early".to_owned(),
        Fault::Damaged(what) => format!("it holds {what}"),
    };
    Problem::at(0, format!("the Avro is damaged or of another schema: {sign}. Check what wrote it"))
}
