//! Brings a file's arrays to the declared types, where no value can be lost.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, StructArray, new_null_array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, FieldRef, Fields, Int64Type, TimeUnit, TimestampMicrosecondType};
use arrow::error::ArrowError;
use rillway_time::{MICROS_PER_DAY, Zone};

use super::types::canonical;
use crate::values::{find_name, sql_name, strict_cast};

/// The zone that marks INT96 values: instants, which some writers use for wall clock readings too.
pub(super) const INT96_ZONE: &str = "+00:00";

/// How one stored column becomes a declared one.
#[derive(Debug, Clone)]
pub(super) enum Widening {
    Same,
    Cast(DataType),
    /// Counts times `factor`, over `divisor`, are microseconds: on a wall clock in `zone`, if there is one.
    Timestamp {
        factor: i64,
        divisor: i64,
        zone: Option<Zone>,
        to: DataType,
    },
    List(FieldRef, Box<Widening>),
    Map(FieldRef, bool, Box<Widening>),
    /// For each declared field, the stored one, unless the file lacks it.
    Struct(Fields, Vec<Option<(usize, Widening)>>),
}

/// A declared column that the file cannot fill.
pub(super) struct Mismatch {
    pub(super) column: String,
    pub(super) reason: String,
}

/// For each declared field, the index of the stored one, unless the file lacks it.
pub(super) fn match_fields(stored: &Fields, declared: &Fields, path: &str) -> Result<Vec<Option<usize>>, Mismatch> {
    let mut found = Vec::new();
    for field in declared {
        let refuse = |reason: &str| Mismatch { column: format!("{path}{}", field.name()), reason: reason.to_owned() };
        let index = find_name(stored, field.name());
        let is_alike = |other: &&FieldRef| other.name().to_lowercase() == field.name().to_lowercase();
        match index {
            Some((_, false)) if stored.iter().filter(is_alike).count() > 1 => {
                return Err(refuse("the file has this name in several letter cases. Declare it in one of them"));
            }
            None if !field.is_nullable() => {
                return Err(refuse("the file lacks this NOT NULL column. Drop the NOT NULL"));
            }
            _ => found.push(index.map(|(index, _)| index)),
        }
    }
    if let Some(first) = declared.first().filter(|_| found.iter().all(Option::is_none)) {
        let names = Vec::from_iter(stored.iter().take(10).map(|field| field.name().as_str())).join(", ");
        let reason = format!("the file has neither this nor any other declared column. Declare its own ({names})");
        return Err(Mismatch { column: format!("{path}{}", first.name()), reason });
    }
    Ok(found)
}

impl Widening {
    /// Plans the column at `path`, and adds the paths of the struct fields that the file lacks to `missing`.
    pub(super) fn new(from: &DataType, to: &DataType, path: &str, missing: &mut Vec<String>) -> Result<Self, Mismatch> {
        use DataType::*;
        let mut inner =
            |from: &Field, to: &Field, path: &str| Self::new(from.data_type(), to.data_type(), path, missing);
        let timestamp = |factor, divisor, is_local: bool| {
            let zone =
                if let (true, Timestamp(_, Some(zone))) = (is_local, to) { Zone::parse(zone).ok() } else { None };
            Self::Timestamp { factor, divisor, zone: zone.filter(|zone| !zone.is_utc()), to: to.clone() }
        };
        Ok(match (from, to) {
            _ if from == to => Self::Same,
            (List(from), List(to)) => Self::List(to.clone(), inner(from, to, path)?.into()),
            (Map(from, _), Map(entry, is_sorted)) => {
                let (Struct(from), Struct(to)) = (from.data_type(), entry.data_type()) else { return Ok(Self::Same) };
                let sides =
                    from.iter().zip(to).enumerate().map(|(at, (from, to))| Ok(Some((at, inner(from, to, path)?))));
                Self::Map(entry.clone(), *is_sorted, Self::Struct(to.clone(), sides.collect::<Result<_, _>>()?).into())
            }
            (Struct(from), Struct(to)) => {
                let found = match_fields(from, to, &format!("{path}."))?;
                let fields = found.into_iter().zip(to).map(|(found, to)| {
                    let path = format!("{path}.{}", to.name());
                    let Some(at) = found else {
                        missing.push(path);
                        return Ok(None);
                    };
                    Ok(Some((at, Self::new(from[at].data_type(), to.data_type(), &path, missing)?)))
                });
                Self::Struct(to.clone(), fields.collect::<Result<_, _>>()?)
            }
            (Timestamp(unit, zone), Timestamp(TimeUnit::Microsecond, wanted))
                if wanted.is_some() || zone.as_deref().is_none_or(|zone| zone == INT96_ZONE) =>
            {
                let (factor, divisor) = [(1_000_000, 1), (1_000, 1), (1, 1), (1, 1_000)][*unit as usize];
                timestamp(factor, divisor, zone.is_none())
            }
            (Date32, Timestamp(TimeUnit::Microsecond, _)) => timestamp(MICROS_PER_DAY, 1, true),
            _ if is_lossless(from, to) => Self::Cast(to.clone()),
            _ => {
                let (stored, declared) = (canonical(from, "UTC").as_ref().map(sql_name), sql_name(to));
                let reason = match stored {
                    Some(stored) => {
                        format!("the file has {stored}, which {declared} cannot hold. Declare it as {stored}")
                    }
                    None => format!("the file has {from}, which no column type holds. Leave the column out"),
                };
                return Err(Mismatch { column: path.to_owned(), reason });
            }
        })
    }

    pub(super) fn apply(&self, array: &ArrayRef) -> Result<ArrayRef, ArrowError> {
        Ok(match self {
            Self::Same => array.clone(),
            Self::Cast(to) => strict_cast(array, to)?,
            Self::Timestamp { factor, divisor, zone, to } => {
                let counts = cast(array, &DataType::Int64)?;
                let counts = counts.as_primitive::<Int64Type>();
                let micros = match (factor, divisor, zone) {
                    (1, 1, None) => counts.reinterpret_cast::<TimestampMicrosecondType>(),
                    _ => counts.try_unary(|count| {
                        let micros = count.checked_mul(*factor).map(|scaled| scaled.div_euclid(*divisor));
                        let micros = micros.and_then(|at| zone.as_ref().map_or(Some(at), |zone| zone.to_utc(at)));
                        micros.ok_or_else(|| ArrowError::CastError(format!("{count} is out of a timestamp's range")))
                    })?,
                };
                Arc::new(micros.with_data_type(to.clone()))
            }
            Self::List(item, items) => {
                let list = array.as_list::<i32>();
                let values = items.apply(list.values())?;
                Arc::new(ListArray::try_new(item.clone(), list.offsets().clone(), values, list.nulls().cloned())?)
            }
            Self::Map(entry, is_sorted, entries) => {
                let map = array.as_map();
                let entries = entries.apply(&(Arc::new(map.entries().clone()) as ArrayRef))?.as_struct().clone();
                Arc::new(MapArray::try_new(
                    entry.clone(),
                    map.offsets().clone(),
                    entries,
                    map.nulls().cloned(),
                    *is_sorted,
                )?)
            }
            Self::Struct(fields, sources) => {
                let columns = fields.iter().zip(sources).map(|(field, source)| match source {
                    Some((at, widening)) => widening.apply(array.as_struct().column(*at)),
                    None => Ok(new_null_array(field.data_type(), array.len())),
                });
                let (columns, nulls) = (columns.collect::<Result<_, _>>()?, array.nulls().cloned());
                Arc::new(StructArray::try_new_with_length(fields.clone(), columns, nulls, array.len())?)
            }
        })
    }
}

fn is_lossless(from: &DataType, to: &DataType) -> bool {
    use DataType::*;
    // The bits of an integer's magnitude, and the decimal digits that it may need.
    let size = |ty: &DataType| {
        let bits = ty.primitive_width().filter(|_| ty.is_integer())? as u32 * 8 - u32::from(ty.is_signed_integer());
        Some((bits, (1_u128 << bits).ilog10() as i16 + 1))
    };
    match (from, size(from), to) {
        (Null, ..) | (Utf8 | Binary | FixedSizeBinary(_), _, Binary) | (Binary, _, Utf8) => true,
        (Float16, _, Float32 | Float64) | (Float32, _, Float64) => true,
        (_, Some((bits, _)), Float32) => bits <= f32::MANTISSA_DIGITS,
        (_, Some((bits, _)), Float64) => bits <= f64::MANTISSA_DIGITS,
        (_, Some((_, digits)), &Decimal128(precision, scale)) => {
            scale >= 0 && i16::from(precision) - i16::from(scale) >= digits
        }
        (_, Some((bits, _)), _) => to.is_signed_integer() && size(to).is_some_and(|(room, _)| room >= bits),
        (&Decimal128(digits, places) | &Decimal256(digits, places), _, &Decimal128(precision, scale)) => {
            scale >= places && i16::from(precision) - i16::from(scale) >= i16::from(digits) - i16::from(places)
        }
        _ => false,
    }
}
