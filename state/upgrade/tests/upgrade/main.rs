//! Meanings, and types as they are recorded. Whole upgrades are tested through the engine.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, IntervalUnit, Schema, TimeUnit};
use rillway_upgrade::{Meaning, Output};

#[test]
fn every_type_is_read_back_as_it_was_recorded() {
    let odd = Field::new("a \"b\", c: <d>", DataType::Utf8View, false);
    let odd = odd.with_metadata(HashMap::from([("PARQUET:field_id".to_owned(), "7".to_owned())]));
    let entry =
        Field::new("entries", DataType::Struct(vec![odd.clone(), odd.clone().with_name("value")].into()), false);
    let kinds = [
        DataType::Null,
        DataType::Decimal128(38, 4),
        DataType::Timestamp(TimeUnit::Microsecond, Some("America/New_York".into())),
        DataType::Timestamp(TimeUnit::Microsecond, Some("+05:30".into())),
        DataType::Timestamp(TimeUnit::Microsecond, None),
        DataType::Interval(IntervalUnit::MonthDayNano),
        DataType::Duration(TimeUnit::Microsecond),
        DataType::Time64(TimeUnit::Nanosecond),
        DataType::FixedSizeBinary(16),
        DataType::Dictionary(Box::new(DataType::Int32), Box::new(DataType::Utf8)),
        DataType::new_list(DataType::Struct(vec![odd.clone()].into()), true),
        DataType::FixedSizeList(Arc::new(odd), 3),
        DataType::Map(Arc::new(entry), false),
    ];
    let schema = Schema::new(Vec::from_iter(kinds.map(|kind| Field::new("column", kind, true))));
    let json = serde_json::to_value(Output::new(&schema, Vec::new())).unwrap();
    assert_eq!(*serde_json::from_value::<Output>(json).unwrap().schema(), schema);
}

#[test]
fn a_union_covers_its_arms_in_any_order_and_a_constant_goes_with_its_arm() {
    let tag = |source: &str, text: &str| Meaning::constant(text).within(&BTreeSet::from([source.to_owned()]));
    let (web, app) = (tag("a", "'web'"), tag("b", "'app'"));
    let both = web.clone().united(app.clone());
    assert_eq!(both, app.clone().united(web.clone()));
    assert!(both.covers(&web) && both.covers(&app) && !web.covers(&both));
    assert!(!tag("a", "'app'").united(tag("b", "'web'")).covers(&both));
}

#[test]
fn columns_of_one_name_in_two_sources_are_not_confused() {
    let (a, b) = (Meaning::of("a", "v"), Meaning::of("b", "v"));
    assert!(!Meaning::call("minus", &[&a, &b]).covers(&Meaning::call("minus", &[&b, &a])));
    assert!(!Meaning::call("minus", &[&a, &b]).covers(&Meaning::call("minus", &[&a, &a])));
}

#[test]
fn a_meaning_stays_short_however_deep_and_still_tells_columns_apart() {
    let deep = |name| (0..200).fold(Meaning::of("a", name), |inner, _| Meaning::call("add", &[&inner, &inner]));
    assert!(serde_json::to_string(&deep("v")).unwrap().len() < 200);
    assert!(!deep("v").covers(&deep("w")));
}
