//! Spark's `hash`: 32-bit MurmurHash3, in which each value's hash seeds the next.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int32Array};
use arrow::compute::cast;
use arrow::datatypes::*;
use datafusion::common::{Result, exec_err};

use crate::function::Library;
use crate::nested::{Lists, normalize_floats, struct_field};
use crate::types::type_name;

/// Folds the value at a position into a seed.
type Hasher = Box<dyn Fn(usize, u32) -> u32>;

pub(super) fn register(library: &mut Library) {
    library.add(
        "hash",
        |call| (!call.types.is_empty()).then(|| (call.types.to_vec(), DataType::Int32)),
        |args| {
            let hashers = args.all_full()?.iter().map(hasher).collect::<Result<Vec<_>>>()?;
            let hashes = (0..args.rows).map(|row| hashers.iter().fold(42, |seed, hash| hash(row, seed)) as i32);
            Ok(Arc::new(Int32Array::from_iter_values(hashes)))
        },
    );
}

fn hasher(array: &ArrayRef) -> Result<Hasher> {
    use DataType::*;
    fn fixed<T: ArrowPrimitiveType>(array: &dyn Array) -> Hasher {
        let values = array.as_primitive::<T>().values().clone();
        Box::new(move |at, seed| murmur(values[at].to_byte_slice(), seed))
    }
    let hash: Hasher = match array.data_type() {
        Null => Box::new(|_, seed| seed),
        Boolean | Int8 | Int16 | Int32 | Date32 => fixed::<Int32Type>(&cast(array, &Int32)?),
        Int64 | Timestamp(..) | Duration(_) => fixed::<Int64Type>(&cast(array, &Int64)?),
        Float32 => fixed::<Float32Type>(&normalize_floats(array)),
        Float64 => fixed::<Float64Type>(&normalize_floats(array)),
        &Decimal128(precision, _) => {
            let values = array.as_primitive::<Decimal128Type>().values().clone();
            Box::new(move |at, seed| {
                let value = values[at];
                let sign_bytes = ((if value < 0 { !value } else { value }).leading_zeros() as usize - 1) / 8;
                match precision {
                    ..=18 => murmur(&(value as i64).to_le_bytes(), seed),
                    _ => murmur(&value.to_be_bytes()[sign_bytes..], seed),
                }
            })
        }
        Utf8 | Binary => {
            let values = cast(array, &Binary)?.as_binary::<i32>().clone();
            Box::new(move |at, seed| murmur(values.value(at), seed))
        }
        List(_) => {
            let lists = Lists::of(array)?;
            let hash = hasher(&lists.values)?;
            Box::new(move |row, seed| lists.range(row).fold(seed, |seed, at| hash(at, seed)))
        }
        Struct(fields) => {
            let hashers = (0..fields.len()).map(|index| hasher(&struct_field(array.as_struct(), index)?));
            let hashers = hashers.collect::<Result<Vec<_>>>()?;
            Box::new(move |at, seed| hashers.iter().fold(seed, |seed, hash| hash(at, seed)))
        }
        other => return exec_err!("hash does not take {}. Cast it to STRING", type_name(other)),
    };
    let is_valid = crate::nested::validity(array);
    Ok(Box::new(move |at, seed| if is_valid(at) { hash(at, seed) } else { seed }))
}

/// Spark departs from the published algorithm in giving each trailing byte, signed, a round of its own.
fn murmur(bytes: &[u8], seed: u32) -> u32 {
    let (words, tail) = bytes.as_chunks::<4>();
    let words = words.iter().map(|&word| u32::from_le_bytes(word)).chain(tail.iter().map(|&byte| byte as i8 as u32));
    let hash = words.fold(seed, |hash, word| {
        let word = word.wrapping_mul(0xcc9e_2d51).rotate_left(15).wrapping_mul(0x1b87_3593);
        (hash ^ word).rotate_left(13).wrapping_mul(5).wrapping_add(0xe654_6b64)
    }) ^ bytes.len() as u32;
    let hash = (hash ^ (hash >> 16)).wrapping_mul(0x85eb_ca6b);
    let hash = (hash ^ (hash >> 13)).wrapping_mul(0xc2b2_ae35);
    hash ^ (hash >> 16)
}
