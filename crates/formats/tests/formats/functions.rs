//! `from_json` and `to_json`.

use arrow::array::{RecordBatch, StringArray};
use arrow::datatypes::DataType::{self, Decimal128, Float64, Int32, Utf8};
use rillway_formats::json::{Rules, format_column, parse_column};
use rillway_time::Zone;

use crate::fixture::{list, map, rows, structure, timestamp};

#[track_caller]
fn check(ty: DataType, cases: &[(&str, &str)]) {
    let texts = StringArray::from_iter(cases.iter().map(|(text, _)| Some(text)).chain([None]));
    let parsed =
        RecordBatch::try_from_iter([("v", parse_column(&texts, &ty, &Rules::new(Zone::UTC)).unwrap().0)]).unwrap();
    assert_eq!(rows(&[parsed]), Vec::from_iter(cases.iter().map(|(_, expected)| *expected).chain(["∅"])));
}

#[test]
fn from_json_gives_null_for_what_does_not_fit() {
    let ty =
        structure(&[("id", Int32), ("geo", structure(&[("lat", Float64), ("city", Utf8)])), ("tags", list(Int32))]);
    let nulls = "{id: ∅, geo: ∅, tags: ∅}";
    let cases = [
        (r#"{"id":1,"geo":{"lat":"x","city":7},"tags":[1],"more":0}"#, "{id: 1, geo: {lat: ∅, city: 7}, tags: [1]}"),
        (r#"{"tags":[1,"2"],"geo":3,"id":2}"#, "{id: 2, geo: ∅, tags: ∅}"),
        (r#"{"id":"1"}"#, nulls),
        (r#"{"id":1.0}"#, nulls),
        (r#"{"ID":1}"#, nulls),
        (r#"{"id":1,"tags":[1"#, nulls),
        (r#"{'id':3,'geo':{'city':'"it\'s"',"x":"'"}} x"#, r#"{id: 3, geo: {lat: ∅, city: "it's"}, tags: ∅}"#),
        (r#"{"geo":{"city":{"a": [1.50, "\/"]}}}"#, r#"{id: ∅, geo: {lat: ∅, city: {"a":[1.5,"/"]}}, tags: ∅}"#),
        ("broken", nulls),
        (" ", "∅"),
    ];
    check(ty, &cases);
    check(list(structure(&[("a", Int32)])), &[(r#"[{"a":1}]"#, "[{a: 1}]"), (r#"{"a":2}"#, "[{a: 2}]"), ("[", "∅")]);
    check(map(Utf8, Decimal128(3, 1)), &[(r#"{"a":1.25}"#, "{a: 1.3}"), (r#"{"a":true}"#, "∅")]);
    check(list(timestamp()), &[("[1]", "[1970-01-01T00:00:01Z]")]);
}

#[test]
fn to_json_has_sparks_spellings() {
    let ty = structure(&[
        ("at", timestamp()),
        ("xs", list(Float64)),
        ("m", map(Int32, Utf8)),
        ("d", Decimal128(12, 10)),
        ("none", Utf8),
    ]);
    let text =
        r#"{"at":"2024-07-01T12:00:00.000-04:00","xs":[100.0,1.0E7,1.5E-4,"NaN",null],"m":{"1":null},"d":1.200E-7}"#;
    let (texts, zone) = (StringArray::from(vec![Some(text), None]), Zone::parse("America/New_York").unwrap());
    let rules = Rules::new(zone);
    assert_eq!(format_column(&parse_column(&texts, &ty, &rules).unwrap().0, &rules).unwrap(), texts);
}
