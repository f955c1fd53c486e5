use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::datatypes::{DataType, TimestampMicrosecondType};
use rillway_basic::RateConnector;
use rillway_connector::{Cursor, Report, Scan, Source, kit};

use crate::fixture::*;

async fn rate(rows_per_second: &str, rows: &str) -> Arc<dyn Source> {
    source(&RateConnector::default(), &[], &[("rows_per_second", rows_per_second), ("rows", rows)]).await.unwrap()
}

async fn times(source: &dyn Source, cursor: &mut dyn Cursor) -> Vec<i64> {
    let mut times = Vec::new();
    while !cursor.status().finished {
        cursor.ready().await;
        let Some(range) = cursor.next(ALL).await.unwrap() else { continue };
        for batch in kit::read(source, &range, 1, &Scan { columns: vec![0], ..Scan::default() }).await.unwrap() {
            times.extend(batch.column(0).as_primitive::<TimestampMicrosecondType>().values());
        }
    }
    times
}

#[tokio::test]
async fn it_keeps_the_contract() {
    // At this rate all ten rows are due in the microsecond in which the cursor opens.
    let values: ArrayRef = Arc::new(Int64Array::from_iter_values(0..10));
    kit::check_source(&*rate("1000000000", "10").await, &RecordBatch::try_from_iter([("value", values)]).unwrap())
        .await;
}

#[tokio::test]
async fn times_are_evenly_spaced_across_a_restart_at_another_rate() {
    let (first, second) = (rate("1000", "3").await, rate("500", "6").await);
    let mut cursor = first.open(None).await.unwrap();
    let mut found = times(&*first, &mut *cursor).await;
    found.extend(times(&*second, &mut *second.open(Some(&cursor.position())).await.unwrap()).await);
    assert_eq!(Vec::from_iter(found.iter().map(|time| time - found[0])), [0, 1000, 2000, 3000, 5000, 7000]);
}

#[tokio::test]
async fn many_rows_are_shared_among_tasks_in_order() {
    let options = [("rows_per_second", "1000000000"), ("rows", "30000")];
    let source = source(&RateConnector::default(), &[("value", DataType::Int64)], &options).await.unwrap();
    let found = finish(&*source, &mut *source.open(None).await.unwrap(), &Report::default()).await.unwrap();
    assert!(found.into_iter().eq((0..30_000).map(|value| value.to_string())));
}

#[tokio::test]
async fn a_column_that_it_lacks_is_refused() {
    let error = source(&RateConnector::default(), &[("value", DataType::Utf8)], &[]).await.err().unwrap();
    assert!(error.to_string().contains("(timestamp TIMESTAMP, value BIGINT)"), "{error}");
}
