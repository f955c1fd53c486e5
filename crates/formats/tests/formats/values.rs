//! Single values in the text formats.

use arrow::datatypes::DataType::{self, *};
use arrow::datatypes::TimeUnit;
use rillway_connector::OnError;
use rillway_formats::{Format, ReadFormat};

use crate::fixture::{Pairs, Reader, options, rows, scan_all, schema, timestamp};

const LOCAL: DataType = Timestamp(TimeUnit::Microsecond, None);

/// The value as a CSV field and as a JSON string, each with its reader.
fn spelled(text: &str, ty: &DataType, pairs: Pairs) -> [(Reader, String); 2] {
    let reader = |format| Reader::new(format, pairs, schema(&[("v", ty.clone())]));
    [(reader(Format::Csv), format!("\"{text}\"")), (reader(Format::Json), format!("{{\"v\":\"{text}\"}}"))]
}

#[test]
fn values_read_exactly() {
    let cases: [(&str, DataType, Pairs, &str); _] = [
        ("-9223372036854775808", Int64, &[], "-9223372036854775808"),
        (" +127 ", Int8, &[], "127"),
        ("1.2e3", Int16, &[], "1200"),
        ("0e999999999999", Int32, &[], "0"),
        ("-Infinity", Float64, &[], "-inf"),
        ("NaN", Float32, &[], "NaN"),
        ("-.50", Decimal128(3, 1), &[], "-0.5"),
        ("99999999999999999999999999999999999999", Decimal128(38, 0), &[], "99999999999999999999999999999999999999"),
        ("1.234,5", Decimal128(6, 2), &[("thousands_separator", ".")], "1234.50"),
        ("1\u{a0}234,5", Float64, &[("thousands_separator", " "), ("decimal_separator", ",")], "1234.5"),
        ("12,34,567", Int32, &[("thousands_separator", ",")], "1234567"),
        ("TRUE", Boolean, &[], "true"),
        ("AP8=", Binary, &[], "00ff"),
        ("n/a", Int32, &[("null_value", "n/a")], "∅"),
        ("2024-01-31 00:00:00", Date32, &[], "2024-01-31"),
        ("1/2/2024", Date32, &[("date_format", "d/M/yyyy")], "2024-02-01"),
        ("2024-01-01T00:00:00.123", timestamp(), &[], "2024-01-01T00:00:00.123Z"),
        ("2024-01-01 02:00:00+02:00", timestamp(), &[], "2024-01-01T00:00:00Z"),
        ("1/2/2024 3:04", timestamp(), &[("timestamp_format", "M/d/yyyy H:mm")], "2024-01-02T03:04:00Z"),
        ("1704067200.25", timestamp(), &[("timestamp_unit", "seconds")], "2024-01-01T00:00:00.250Z"),
        ("-1", timestamp(), &[("timestamp_unit", "ns")], "1969-12-31T23:59:59.999999Z"),
        ("2024-01-01 02:00", LOCAL, &[], "2024-01-01T02:00:00"),
    ];
    for (text, ty, pairs, expected) in cases {
        for (reader, input) in spelled(text, &ty, pairs) {
            assert_eq!(reader.rows(input), [expected]);
        }
    }
}

#[test]
fn a_value_that_would_be_misread_names_its_cure() {
    let cases: [(&str, DataType, Pairs, &str); _] = [
        ("128", Int8, &[], "does not fit in TINYINT"),
        ("9223372036854775808", Int64, &[], "does not fit in BIGINT"),
        ("1.5", Int32, &[], "not a whole number"),
        ("12.000", Int32, &[], "thousands_separator = '.'"),
        ("1e999", Float64, &[], "does not fit in DOUBLE"),
        ("1.234", Decimal128(10, 2), &[], "more decimal places"),
        ("100", Decimal128(4, 2), &[], "does not fit in DECIMAL(4, 2)"),
        ("n/a", Float64, &[], "null_value = 'n/a'"),
        ("Total", Int32, &[], "remove the line if it holds totals"),
        ("1,234", Float64, &[], "ambiguous"),
        ("1,234.5", Float64, &[], "thousands_separator = ','"),
        ("1.234,5", Float64, &[], "decimal_separator = ',' and thousands_separator = '.'"),
        ("1,5", Float64, &[("thousands_separator", ",")], "decimal_separator = ','"),
        ("1.5", Float64, &[("decimal_separator", ",")], "decimal_separator = '.'"),
        ("(12)", Int32, &[], "plain '-'"),
        ("12 kg", Int32, &[], "unit"),
        ("maybe", Boolean, &[], "not true or false"),
        ("31/01/2024", Date32, &[], "date_format = 'd/M/yyyy'"),
        ("01/02/2024", Date32, &[], "'d/M/yyyy' for the day first or 'M/d/yyyy'"),
        ("31 Jan 2024 10:00:00", timestamp(), &[], "timestamp_format = 'd MMM yyyy H:mm:ss'"),
        ("2024-02-30", Date32, &[], "not a valid date"),
        ("2024-01-31 10:00", Date32, &[], "time of day"),
        ("45293", Date32, &[], "spreadsheet"),
        ("1704067200000", timestamp(), &[], "timestamp_unit = 'milliseconds'"),
        ("1704067200000", timestamp(), &[("timestamp_unit", "seconds")], "timestamp_unit = 'milliseconds'"),
        ("2024-01-01T00:00:00+02:00", LOCAL, &[], "time zone"),
    ];
    for (text, ty, pairs, cure) in cases {
        for (reader, input) in spelled(text, &ty, pairs) {
            reader.refuses(input, &["in line 1, column `v`", text, cure]);
        }
    }
}

#[test]
fn a_bare_json_number_is_a_timestamp_only_with_its_unit() {
    let reader = |pairs| Reader::new(Format::Json, pairs, schema(&[("v", timestamp())]));
    reader(&[]).refuses("{\"v\":1704067200}", &["timestamp_unit = 'seconds'"]);
    assert_eq!(reader(&[("timestamp_unit", "ms")]).rows("{\"v\":1704067200123}"), ["2024-01-01T00:00:00.123Z"]);
}

#[test]
fn a_time_without_a_zone_is_in_the_jobs_zone() {
    let schema = schema(&[("v", Timestamp(TimeUnit::Microsecond, Some("America/New_York".into())))]);
    let reader = Reader(ReadFormat::new(Format::Csv, &mut options(&[]), schema.clone(), "America/New_York").unwrap());
    let batches = reader.decode(b"2024-07-01 12:00:00", 9, &scan_all(&schema, OnError::Fail)).unwrap();
    assert_eq!(rows(&batches), ["2024-07-01T12:00:00-04:00"]);
}
