//! Tests of the RocksDB store.

mod scratch;

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryArray, Int64Array, RecordBatch};
use arrow::datatypes::{DataType, Field, Int64Type, Schema};
use rillway_state::{Backend, Store, TableSpec, kit};
use rillway_state_rocksdb::RocksDbBackend;

fn spec() -> TableSpec {
    let fields = [("key", DataType::Int64), ("at", DataType::Int64), ("filler", DataType::Binary)];
    TableSpec::new("test", Arc::new(Schema::new(fields.map(|(name, kind)| Field::new(name, kind, true)).to_vec())), 1)
}

/// Wide rows, which soon fill a memtable. The key `k` expires at `k + delay`.
fn rows(keys: Range<i64>, delay: i64) -> RecordBatch {
    let columns: Vec<ArrayRef> = vec![
        Arc::new(Int64Array::from_iter_values(keys.clone())),
        Arc::new(Int64Array::from_iter_values(keys.clone().map(|key| key + delay))),
        Arc::new(BinaryArray::from_iter_values(keys.map(|key| [key as u8; 500]))),
    ];
    RecordBatch::try_new(spec().schema, columns).unwrap()
}

fn expired(store: &mut dyn Store, time: i64) -> Vec<i64> {
    let keys = |rows: RecordBatch| rows.column(0).as_primitive::<Int64Type>().values().to_vec();
    let mut keys: Vec<_> = std::iter::from_fn(|| store.expire(time).unwrap()).flat_map(keys).collect();
    keys.sort_unstable();
    keys
}

#[test]
fn it_keeps_the_contract_when_every_write_goes_to_disk() {
    kit::check_backend(&RocksDbBackend::new(None, 0)).unwrap();
}

#[test]
fn it_keeps_the_contract_when_rows_move_between_memory_and_disk() {
    kit::check_backend(&RocksDbBackend::new(None, 256 << 10)).unwrap();
}

#[test]
fn it_keeps_the_contract_when_all_rows_fit_in_memory() {
    kit::check_backend(&RocksDbBackend::new(None, 512 << 20)).unwrap();
}

#[test]
fn a_put_that_spills_part_way_replaces_the_rows_that_were_in_memory() {
    let mut store = RocksDbBackend::new(None, 2 << 20).create(&spec().expiring_by(Some(1))).unwrap();
    store.put(&rows(9_990..10_000, 0)).unwrap();
    // The first read ends the loading, during which writes look nothing up.
    assert_eq!(store.rows(), 10);
    store.put(&rows(0..10_000, 100_000)).unwrap();
    assert_eq!(store.rows(), 10_000);
    assert!(expired(store.as_mut(), 99_999).is_empty());
    assert_eq!(expired(store.as_mut(), 109_999), Vec::from_iter(0..10_000));
}

#[test]
fn stores_on_several_threads_keep_their_rows_through_flushes_and_compactions() {
    let backend = RocksDbBackend::new(None, 2 << 20);
    let churn = |id_columns: usize| {
        // With an id, the time tells a key's rows apart, so the second round adds rows where it would replace them.
        let mut store = backend.create(&spec().with_id(id_columns).expiring_by(Some(1))).unwrap();
        for (round, delay) in [0, 100_000].into_iter().enumerate() {
            (0..20).for_each(|part| store.put(&rows(part * 1_000..(part + 1) * 1_000, delay)).unwrap());
            assert_eq!(store.rows(), 20_000 * (1 + round * id_columns));
        }
        assert_eq!(expired(store.as_mut(), 99_999).len(), 20_000 * id_columns);
        assert_eq!(expired(store.as_mut(), 109_999), Vec::from_iter(0..10_000));
        assert_eq!(store.get(&rows(0..30_000, 0).columns()[..1]).unwrap().rows, rows(10_000..20_000, 100_000));
    };
    std::thread::scope(|scope| {
        for id_columns in [0, 0, 1] {
            scope.spawn(move || churn(id_columns));
        }
    });
}

#[test]
fn thousands_of_stores_stay_within_one_budget() {
    const BUDGET: usize = 16 << 20;
    let backend = RocksDbBackend::new(None, BUDGET);
    let mut stores: Vec<_> = (0..3 * 1_024).map(|_| backend.create(&spec()).unwrap()).collect();
    for round in 0..4 {
        stores.iter_mut().for_each(|store| store.put(&rows(round * 8..(round + 1) * 8, 0)).unwrap());
        let bytes: usize = stores.iter().map(|store| store.bytes()).sum();
        assert!(bytes <= BUDGET, "{bytes} bytes");
    }
    let all = rows(0..32, 0);
    assert!(stores.iter().all(|store| store.get(&all.columns()[..1]).unwrap().rows == all));
}
