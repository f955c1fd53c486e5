//! The JSON decoder against serde_json.

use arrow::datatypes::DataType::{Boolean, Float64, Int64, Utf8};
use proptest::prelude::*;
use proptest::{collection, option};
use rillway_formats::Format;
use serde_json::{Value, json};

use crate::fixture::{Reader, list, map, schema, seeded, structure, write};

fn text() -> impl Strategy<Value = String> {
    collection::vec(prop_oneof![4 => proptest::char::range('a', 'e'), 1 => any::<char>()], 0..40)
        .prop_map(String::from_iter)
}

fn integer() -> impl Strategy<Value = i64> {
    (any::<i64>(), 0..64).prop_map(|(value, shift)| value >> shift)
}

fn anything() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        any::<Option<bool>>().prop_map(Value::from),
        integer().prop_map(Value::from),
        any::<f64>().prop_map(Value::from),
        text().prop_map(Value::from),
    ];
    leaf.prop_recursive(3, 12, 4, |inner| {
        prop_oneof![
            collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            collection::vec((text(), inner), 0..4).prop_map(Value::from_iter),
        ]
    })
}

/// Members in any order, with repeats and strangers.
fn members() -> impl Strategy<Value = Vec<(&'static str, Value)>> {
    let member = prop_oneof![
        option::of(integer()).prop_map(|value| ("n", json!(value))),
        any::<f64>().prop_map(|value| ("x", json!(value))),
        option::of(text()).prop_map(|value| ("a rather long name for a key", json!(value))),
        collection::vec(option::of(text()), 0..4).prop_map(|value| ("list", json!(value))),
        collection::btree_map(text(), option::of(integer()), 0..3).prop_map(|value| ("map", json!(value))),
        any::<bool>().prop_map(|value| ("struct", json!({ "flag": value }))),
        anything().prop_map(|value| ("other", value)),
    ];
    collection::vec(member, 0..9).prop_map(|members| [vec![("n", json!(0))], members].concat())
}

fn spell(members: &[(&str, Value)], space: &str, escapes: bool) -> String {
    let members = members.iter().map(|(key, value)| format!("{space}\"{key}\"{space}:{space}{value}{space}"));
    let text = format!("{{{}}}", Vec::from_iter(members).join(","));
    let escape = |c: char| c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect::<String>();
    text.chars().map(|c| if escapes && !c.is_ascii() { escape(c) } else { c.into() }).collect()
}

proptest! {
    #![proptest_config(seeded(128))]

    #[test]
    fn values_equal_those_of_serde_json(records in collection::vec((members(), 0..3_usize, any::<bool>()), 1..8)) {
        let columns = [
            ("n", Int64),
            ("x", Float64),
            ("a rather long name for a key", Utf8),
            ("list", list(Utf8)),
            ("map", map(Utf8, Int64)),
            ("struct", structure(&[("flag", Boolean)])),
        ];
        // Each record comes twice, so that its keys are read both unexpected and expected.
        let lines = records.iter().map(|(members, space, escapes)| spell(members, ["", " ", "\t "][*space], *escapes));
        let lines = Vec::from_iter(lines.flat_map(|line| [line.clone(), line]));
        let batch = Reader::new(Format::Json, &[], schema(&columns)).batch(lines.join("\n"));
        let written = String::from_utf8(write(Format::Json, &[], &batch)).unwrap();
        prop_assert_eq!(written.lines().count(), lines.len());
        for (line, written) in lines.iter().zip(written.lines()) {
            let mut expected: serde_json::Map<_, _> = serde_json::from_str(line).unwrap();
            expected.retain(|key, value| key != "other" && !value.is_null());
            prop_assert_eq!(serde_json::from_str::<Value>(written).unwrap(), Value::Object(expected));
        }
    }
}

proptest! {
    #![proptest_config(seeded(1500))]

    #[test]
    fn damage_is_found_exactly_when_serde_json_finds_it(
        value in anything(),
        at in any::<prop::sample::Index>(),
        patch in option::of(prop::sample::select(b"\"\\{}[],:0-.eu \t\x01\xff\xc3".to_vec())),
    ) {
        let good = format!("{{\"n\":\"\",\"other\":{value}}}");
        let mut bad = good.clone().into_bytes();
        let at = 7 + at.index(bad.len() - 7);
        bad.splice(at..=at, patch);
        let parses = |text| serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok();
        let is_json = str::from_utf8(&bad).is_ok_and(parses);
        let reader = Reader::new(Format::Json, &[], schema(&[("n", Utf8)]));
        let (rows, findings) = reader.read([good.as_bytes(), b"\n", &bad].concat());
        prop_assert_eq!((rows.len(), findings.skipped), if is_json { (2, 0) } else { (1, 1) });
    }
}
