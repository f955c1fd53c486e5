//! The declared type that stands for each type in a file.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, TimeUnit};

/// `field` with `change` applied to each scalar type in it, in the order of a file's leaf columns.
pub(super) fn map_leaves(field: &Field, change: &mut impl FnMut(&DataType) -> DataType) -> FieldRef {
    let ty = match field.data_type() {
        DataType::List(item) => DataType::List(map_leaves(item, change)),
        DataType::LargeList(item) => DataType::LargeList(map_leaves(item, change)),
        DataType::FixedSizeList(item, len) => DataType::FixedSizeList(map_leaves(item, change), *len),
        DataType::Map(entry, is_sorted) => DataType::Map(map_leaves(entry, change), *is_sorted),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(|field| map_leaves(field, change)).collect()),
        leaf => change(leaf),
    };
    Arc::new(field.clone().with_data_type(ty))
}

/// The narrowest declarable type that holds every value of `ty`. All is nullable, as another file's may be.
pub(super) fn canonical(ty: &DataType, zone: &str) -> Option<DataType> {
    use DataType::*;
    let field = |name: &str, of: &Field| Some(Field::new(name, canonical(of.data_type(), zone)?, true));
    Some(match ty {
        Boolean | Int8 | Int16 | Int32 | Int64 | Float32 | Float64 | Decimal128(..) | Date32 | Utf8 | Binary => {
            ty.clone()
        }
        Null => Utf8,
        UInt8 => Int16,
        UInt16 => Int32,
        UInt32 => Int64,
        UInt64 => Decimal128(20, 0),
        Float16 => Float32,
        &Decimal256(precision @ ..=38, scale) => Decimal128(precision, scale),
        FixedSizeBinary(_) => Binary,
        Timestamp(_, from) => Timestamp(TimeUnit::Microsecond, from.as_ref().map(|_| zone.into())),
        List(item) => List(field("item", item)?.into()),
        Struct(fields) => Struct(fields.iter().map(|of| field(of.name(), of)).collect::<Option<_>>()?),
        Map(entry, _) => {
            let Struct(pair) = entry.data_type() else { return None };
            let pair = vec![field("key", pair.first()?)?.with_nullable(false), field("value", pair.get(1)?)?];
            Map(Field::new("entries", Struct(pair.into()), false).into(), false)
        }
        _ => return None,
    })
}
