//! Checks that a [`Backend`] keeps the contract of [`Store`]. The checks panic, as tests do.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Int64Type, Schema};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::{Backend, Result, Store, TableSpec};

/// A row of the test table: its key, id, value and expiry.
type Row = (Option<i64>, i64, String, Option<i64>);

/// Runs seeded random puts, deletes, reads and expiries against `backend` and a plain map, and compares the two.
pub fn check_backend(backend: &dyn Backend) -> Result<()> {
    let fields = [("key", DataType::Int64), ("id", DataType::Int64), ("text", DataType::Utf8), ("at", DataType::Int64)];
    let schema = Arc::new(Schema::new(fields.map(|(name, kind)| Field::new(name, kind, true)).to_vec()));
    for seed in 0..8 {
        let spec = TableSpec::new("kit", schema.clone(), 1).with_id(seed as usize % 2).expiring_by(Some(3));
        check_store(backend.create(&spec)?.as_mut(), &spec, seed)?;
    }
    Ok(())
}

fn check_store(store: &mut dyn Store, spec: &TableSpec, seed: u64) -> Result<()> {
    let mut draws = 0u64;
    let mut below = |bound: u64| {
        draws += 1;
        (xxh3_64_with_seed(&draws.to_le_bytes(), seed) % bound) as i64
    };
    let identity = |row: &Row| (row.0, if spec.id_columns > 0 { row.1 } else { 0 });
    let mut model = BTreeMap::new();
    for _ in 0..150 {
        let rows: Vec<Row> = (0..below(20))
            .map(|_| {
                let key = Some(below(30)).filter(|&key| key > 0);
                let expiry = Some(below(40) * 9_000 - 100_000).filter(|_| below(8) > 0);
                (key, below(4), "x".repeat(below(20).pow(2) as usize), expiry)
            })
            .collect();
        let batch = RecordBatch::try_new(spec.schema.clone(), columns(&rows))?;
        match below(6) {
            0 => {
                store.delete(&batch.columns()[..spec.identity_columns()])?;
                model.retain(|stored, _| rows.iter().all(|row| identity(row) != *stored));
            }
            1 => {
                let time = below(40) * 9_000 - 100_000;
                let due = model.extract_if(.., |_, row: &mut Row| row.3.is_some_and(|expiry| expiry <= time));
                let expired: Vec<_> = std::iter::from_fn(|| store.expire(time).transpose()).collect::<Result<_>>()?;
                assert_eq!(sorted(expired.iter().flat_map(read)), sorted(due.map(|(_, row)| row)), "expire({time})");
            }
            _ => {
                store.put(&batch)?;
                model.extend(rows.iter().map(|row| (identity(row), row.clone())));
            }
        }
        let exact = store.get_exact(&batch.columns()[..spec.identity_columns()])?;
        let wanted = rows.iter().enumerate().filter_map(|(at, row)| Some((at, model.get(&identity(row))?.clone())));
        assert_eq!(Vec::from_iter(exact.keys.into_iter().zip(read(&exact.rows))), Vec::from_iter(wanted), "get_exact");
        let found = store.get(&batch.columns()[..1])?;
        let of_key = |(at, wanted): (usize, Row)| {
            model.values().filter(move |row| row.0 == wanted.0).map(move |row| (at, row.clone()))
        };
        assert!(found.keys.is_sorted(), "get gives rows in the order of the keys");
        let got = found.keys.iter().copied().zip(read(&found.rows));
        assert_eq!(sorted(got), sorted(rows.into_iter().enumerate().flat_map(of_key)), "get");
        let all: Vec<_> = store.scan().collect::<Result<_>>()?;
        assert_eq!(sorted(all.iter().flat_map(read)), sorted(model.values().cloned()), "scan");
        assert_eq!(store.rows(), model.len(), "rows");
        let (promised, earliest) = (store.next_expiry(), model.values().filter_map(|row| row.3).min());
        assert!(promised.is_some() == earliest.is_some() && promised <= earliest, "next_expiry");
    }
    Ok(())
}

fn columns(rows: &[Row]) -> Vec<ArrayRef> {
    vec![
        Arc::new(Int64Array::from_iter(rows.iter().map(|row| row.0))),
        Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| row.1))),
        Arc::new(StringArray::from_iter_values(rows.iter().map(|row| &row.2))),
        Arc::new(Int64Array::from_iter(rows.iter().map(|row| row.3))),
    ]
}

fn read(batch: &RecordBatch) -> Vec<Row> {
    let numbers = |column: usize| batch.column(column).as_primitive::<Int64Type>().iter();
    let texts = batch.column(2).as_string::<i32>().iter();
    let rows = numbers(0).zip(numbers(1)).zip(texts).zip(numbers(3));
    rows.map(|(((key, id), text), at)| (key, id.unwrap_or(-1), text.unwrap_or("null").to_owned(), at)).collect()
}

fn sorted<T: Ord>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut items: Vec<_> = items.collect();
    items.sort();
    items
}
