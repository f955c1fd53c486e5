//! Writing, and reading back.

use std::sync::Arc;

use arrow::array::*;
use arrow::compute::cast;
use arrow::datatypes::DataType::{self, *};
use arrow::datatypes::{IntervalMonthDayNano, TimeUnit};
use proptest::prelude::*;
use proptest::{collection, option, sample};
use rillway_formats::{Format, WriteFormat};

use crate::fixture::{Pairs, Reader, assert_mentions, list, options, schema, seeded, timestamp, write};

const ROWS: usize = 6;

fn column<T: std::fmt::Debug>(value: impl Strategy<Value = T>) -> impl Strategy<Value = Vec<Option<T>>> {
    collection::vec(option::of(value), ROWS)
}

fn batch() -> impl Strategy<Value = RecordBatch> {
    let parts = ["a", "NA", ",", ";", "\"", "\\", "\n", "\r", " ", "\t", "\u{feff}", "\0", "é"];
    let text = collection::vec(sample::select(parts.to_vec()), 0..4).prop_map(|parts| parts.concat());
    let numbers = (column(any::<i64>()), column(any::<f64>()), column(any::<f32>()), column(any::<i64>()));
    let times = (column(-60_000_000_000_000_000..250_000_000_000_000_000_i64), column(-800_000..3_000_000));
    let others = (column(text), column(any::<bool>()), column(collection::vec(any::<u8>(), 0..4)));
    (numbers, times, others).prop_map(|((long, double, float, decimal), (micros, days), (text, flag, bytes))| {
        let decimal = Decimal128Array::from_iter(decimal.iter().map(|value| value.map(i128::from)));
        let arrays: [ArrayRef; _] = [
            Arc::new(StringArray::from(text)),
            Arc::new(Int64Array::from(long)),
            Arc::new(Float64Array::from(double)),
            Arc::new(Float32Array::from(float)),
            Arc::new(decimal.with_data_type(Decimal128(22, 20))),
            Arc::new(TimestampMicrosecondArray::from(micros.clone()).with_timezone("UTC")),
            Arc::new(TimestampMicrosecondArray::from(micros)),
            Arc::new(Date32Array::from(days)),
            Arc::new(BooleanArray::from(flag)),
            Arc::new(BinaryArray::from_iter(bytes)),
        ];
        let columns = arrays.into_iter().enumerate().map(|(index, array)| (format!("c {index}"), array, true));
        RecordBatch::try_from_iter_with_nullable(columns).unwrap()
    })
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn what_is_written_reads_back_equal(batch in batch()) {
        let ways: [(Format, Pairs); _] = [
            (Format::Json, &[]),
            (Format::Json, &[("timestamp_unit", "seconds")]),
            (Format::Csv, &[]),
            (Format::Csv, &[("header", "true"), ("delimiter", ";"), ("null_value", "NA"), ("escape", "\\")]),
            (Format::Csv, &[("delimiter", "\t"), ("timestamp_format", "d MMM yyyy, HH:mm:ss.SSSSSS")]),
        ];
        for (format, pairs) in ways {
            prop_assert_eq!(&Reader::new(format, pairs, batch.schema()).batch(write(format, pairs, &batch)), &batch);
        }
        let file = write(Format::Parquet, &[], &batch);
        prop_assert_eq!(crate::parquet::read(&file, &batch.schema()).unwrap(), [batch]);
    }
}

#[test]
fn a_csv_row_of_nulls_is_not_an_empty_line() {
    let schema = schema(&[("name", Utf8), ("n", Int32)]);
    let nulls =
        RecordBatch::try_new(schema.clone(), vec![new_null_array(&Utf8, 1), new_null_array(&Int32, 1)]).unwrap();
    assert_eq!(Reader::new(Format::Csv, &[], schema).batch(write(Format::Csv, &[], &nulls)), nulls);
}

#[test]
fn every_type_that_a_query_yields_has_a_json_spelling() {
    let from = |text: &str, ty: DataType| cast(&StringArray::from(vec![text]), &ty).unwrap();
    let cases: [(ArrayRef, &str); _] = [
        (from("a\"\u{1}\n", Utf8View), r#""a\"\u0001\n""#),
        (from("a", LargeUtf8), r#""a""#),
        (from("a", Dictionary(Int32.into(), Utf8.into())), r#""a""#),
        (from("a", BinaryView), r#""YQ==""#),
        (from("a", DataType::new_large_list(Utf8View, true)), r#"["a"]"#),
        (from("18446744073709551615", UInt64), "18446744073709551615"),
        (from("-0.05", Decimal128(5, 3)), "-0.050"),
        (from("1.5", Decimal256(50, 1)), "1.5"),
        (from("-inf", Float32), r#""-Infinity""#),
        (
            from("2024-01-01T02:00:00+02:00", Timestamp(TimeUnit::Nanosecond, Some("+02:00".into()))),
            r#""2024-01-01T00:00:00Z""#,
        ),
        (from("2024-01-01T02:00:00", Timestamp(TimeUnit::Second, None)), r#""2024-01-01T02:00:00""#),
        (from("10:00:01", Time64(TimeUnit::Microsecond)), r#""10:00:01""#),
        (Arc::new(DurationMillisecondArray::from(vec![-90_061_500])), r#""INTERVAL '-1 01:01:01.5' DAY TO SECOND""#),
        (Arc::new(IntervalYearMonthArray::from(vec![14])), r#""INTERVAL '1-2' YEAR TO MONTH""#),
        (
            Arc::new(IntervalMonthDayNanoArray::from(vec![IntervalMonthDayNano::new(1, 1, 0)])),
            r#""1 months 86400 seconds""#,
        ),
    ];
    for (array, expected) in cases {
        let batch = RecordBatch::try_from_iter([("v", array), ("none", new_null_array(&Null, 1))]).unwrap();
        assert_eq!(String::from_utf8(write(Format::Json, &[], &batch)).unwrap(), format!("{{\"v\":{expected}}}\n"));
    }
}

#[test]
fn an_empty_csv_file_has_its_header_and_a_message_has_none() {
    let batch = Reader::new(Format::Csv, &[], schema(&[("a,b", Utf8), ("at", timestamp())])).batch("x,2024-01-01");
    assert_eq!(write(Format::Csv, &[("header", "true")], &batch.slice(0, 0)), b"\"a,b\",at\n");
    let mut options = options(&[("header", "true"), ("compression", "gzip")]);
    let format = WriteFormat::new(Format::Csv, &mut options, batch.schema(), "UTC").unwrap();
    assert_eq!(format.messages(&batch).unwrap().value(0), b"x,2024-01-01T00:00:00Z");
    assert_eq!(format.extension(), "csv.gz");
}

#[test]
fn columns_that_a_format_cannot_hold_are_refused_up_front() {
    let interval = Interval(arrow::datatypes::IntervalUnit::MonthDayNano);
    for (format, ty, cure) in [
        (Format::Csv, list(Int32), "to_json(v)"),
        (Format::Text, Int32, "STRING"),
        (Format::Parquet, interval, "CAST(v"),
    ] {
        let refusal = WriteFormat::new(format, &mut options(&[]), schema(&[("v", ty)]), "UTC").unwrap_err();
        assert_mentions(&refusal.to_string(), &[cure]);
    }
}
