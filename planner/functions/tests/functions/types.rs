use rillway_functions::{parse_ddl_type, type_name, with_zone};

#[test]
fn a_name_reads_back_as_its_type() {
    for (text, name) in [
        ("long", "BIGINT"),
        ("decimal", "DECIMAL(10,0)"),
        ("array<map<varchar(3), timestamp_ntz>>", "ARRAY<MAP<STRING, TIMESTAMP_NTZ>>"),
        ("date DATE NOT NULL, `a``b c`: struct<x int comment 'it''s'>", "STRUCT<date: DATE, `a``b c`: STRUCT<x: INT>>"),
    ] {
        let ty = parse_ddl_type(text).unwrap();
        assert_eq!(type_name(&ty), name);
        assert_eq!(parse_ddl_type(name).unwrap(), ty);
    }
}

#[test]
fn a_bad_type_says_what_is_wrong() {
    let deep = "array<".repeat(100);
    for (text, reason) in [
        ("a INT, b STRNG", "STRNG is not a type"),
        ("decimal(40, 2)", "1 to 38"),
        ("array<int", "expected '>'"),
        ("a INT, a INT", "twice"),
        (&deep, "64 deep"),
    ] {
        assert!(parse_ddl_type(text).unwrap_err().to_string().contains(reason), "{text}");
    }
}

#[test]
fn a_zone_reaches_nested_timestamps_only() {
    let ty = with_zone(parse_ddl_type("a ARRAY<TIMESTAMP>, b TIMESTAMP_NTZ").unwrap(), "PST");
    assert_eq!(ty.to_string().matches("America/Los_Angeles").count(), 1);
}
