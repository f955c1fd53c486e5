use std::sync::Arc;

use arrow::array::{ArrayRef, DictionaryArray, Int32Array, Int64Array, RecordBatch, StringArray, StringViewArray};
use arrow::datatypes::Int32Type;
use rillway_state::{KeyGroup, Partitioner};

fn groups(column: ArrayRef) -> Vec<u16> {
    KeyGroup::of(std::slice::from_ref(&column), column.len()).unwrap().into_iter().map(|group| group.0).collect()
}

#[test]
fn the_hash_never_changes() {
    assert_eq!(groups(Arc::new(Int64Array::from(vec![Some(0), Some(1), Some(-7), None]))), [807, 971, 879, 0]);
    assert_eq!(groups(Arc::new(StringArray::from(vec!["", "rillway"]))), [634, 572]);
}

#[test]
fn a_value_hashes_alike_in_every_layout() {
    assert_eq!(groups(Arc::new(Int32Array::from(vec![-5, 9]))), groups(Arc::new(Int64Array::from(vec![-5, 9]))));
    let plain = groups(Arc::new(StringArray::from(vec!["a", "b", "a"])));
    assert_eq!(groups(Arc::new(StringViewArray::from(vec!["a", "b", "a"]))), plain);
    assert_eq!(groups(Arc::new(DictionaryArray::<Int32Type>::from_iter(["a", "b", "a"]))), plain);
}

#[test]
fn regular_keys_spread_evenly() {
    for stride in [1, 4, 1_000_000] {
        let keys: ArrayRef = Arc::new(Int64Array::from_iter_values((0..30_000).map(|key| key * stride)));
        let shares = Partitioner::new(3).split(&RecordBatch::try_from_iter([("key", keys)]).unwrap(), 1).unwrap();
        assert_eq!(shares.len(), 3);
        assert!(shares.iter().all(|(_, rows)| rows.num_rows().abs_diff(10_000) < 500));
    }
}
