//! The window kernels against their definitions.

use std::sync::Arc;

use arrow::array::{Array, AsArray, RecordBatch, TimestampMicrosecondArray};
use arrow::datatypes::TimestampMicrosecondType;
use datafusion::datasource::{MemTable, provider_as_source};
use datafusion::logical_expr::LogicalPlanBuilder;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use rillway_sql::{Catalog, Result};

use crate::fixture::run;

/// The sorted bounds that `query` selects from a table `t` of these times.
fn bounds(catalog: &Catalog, times: &[Option<i64>], query: &str) -> Result<Vec<(i64, i64)>> {
    let times = TimestampMicrosecondArray::from(times.to_vec()).with_timezone("UTC");
    let batch = RecordBatch::try_from_iter_with_nullable([("ts", Arc::new(times) as Arc<dyn Array>, true)]).unwrap();
    let table = Arc::new(MemTable::try_new(batch.schema(), vec![vec![batch]])?);
    let mut catalog = catalog.clone();
    catalog.add_plan("t", LogicalPlanBuilder::scan("t", provider_as_source(table), None)?.build()?)?;
    let mut bounds = Vec::new();
    for batch in run(&catalog, catalog.plan_sql(query)?)? {
        let [starts, ends] =
            [0, 1].map(|index| batch.column(index).as_primitive::<TimestampMicrosecondType>().values());
        bounds.extend(starts.iter().copied().zip(ends.iter().copied()));
    }
    bounds.sort_unstable();
    Ok(bounds)
}

fn config() -> Config {
    Config { cases: 40, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

fn times() -> impl Strategy<Value = Vec<Option<i64>>> {
    prop::collection::vec(prop::option::weighted(0.9, -40i64..40), 0..20)
}

#[test]
fn a_row_is_in_exactly_the_windows_that_hold_it() {
    let catalog = Catalog::new("UTC").unwrap();
    proptest!(config(), |(times in times(), slide in 1i64..8, extra in -5i64..12, offset in -7i64..8)| {
        let (size, offset) = (slide + extra.max(0), offset % slide);
        let query = format!("SELECT window(ts, '{size} us', '{slide} us', '{offset} us').* FROM t");
        let starts = |time: i64| (time - size + 1..=time).filter(move |start| (start - offset) % slide == 0);
        let starts = times.iter().flatten().flat_map(|time| starts(*time));
        let mut wanted: Vec<_> = starts.map(|start| (start, start + size)).collect();
        wanted.sort_unstable();
        prop_assert_eq!(bounds(&catalog, &times, &query).unwrap(), wanted);
    });
}

#[test]
fn sessions_merge_where_they_overlap_or_touch() {
    let catalog = Catalog::new("UTC").unwrap();
    proptest!(config(), |(mut times in times(), gap in 1i64..8)| {
        let query = format!("SELECT session_window.* FROM t GROUP BY session_window(ts, '{gap} us')");
        let got = bounds(&catalog, &times, &query).unwrap();
        times.sort_unstable();
        let mut wanted: Vec<(i64, i64)> = Vec::new();
        for time in times.into_iter().flatten() {
            match wanted.last_mut() {
                Some((_, end)) if time <= *end => *end = time + gap,
                _ => wanted.push((time, time + gap)),
            }
        }
        prop_assert_eq!(got, wanted);
    });
}

#[test]
fn a_window_beyond_the_range_of_time_is_an_error() {
    let catalog = Catalog::new("UTC").unwrap();
    for call in [
        "window(ts, '1 day')",
        "window(ts, '2 days', '1 day')",
        "session_window(ts, '1 day')",
        "calendar_window(ts, '1 day')",
    ] {
        let error = bounds(&catalog, &[Some(i64::MAX)], &format!("SELECT {call}.* FROM t")).unwrap_err();
        assert!(error.message.contains("beyond the range"), "{call}: {error}");
    }
}
