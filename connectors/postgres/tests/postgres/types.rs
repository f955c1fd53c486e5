use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, BooleanArray, Date32Array, Decimal128Array, Float32Array, Float64Array, Int8Array,
    Int64Array, ListArray, RecordBatch, StringArray, TimestampMicrosecondArray,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::concat_batches;
use arrow::datatypes::{Field, Float64Type, Int64Type};
use rillway_connector::OutputMode::{Append, Update};
use rillway_connector::Report;

use crate::fixture::{Database, batch, fails_with, publish, texts};

fn decimals(values: Vec<Option<i128>>, digits: u8, places: i8) -> ArrayRef {
    Arc::new(Decimal128Array::from(values).with_precision_and_scale(digits, places).unwrap())
}

fn extremes() -> RecordBatch {
    let times = TimestampMicrosecondArray::from(vec![Some(-1), Some(-210_866_803_200_000_000), Some(i64::MAX), None]);
    let items = StringArray::from(vec![Some("NULL"), None, Some("a,\"b\\\" {}\t"), Some("")]);
    let item = Arc::new(Field::new_list_field(arrow::datatypes::DataType::Utf8, true));
    let nulls = Some(NullBuffer::from(vec![true, true, true, false]));
    let lists = ListArray::new(item, OffsetBuffer::from_lengths([3, 0, 1, 0]), Arc::new(items), nulls);
    let most = 10_i128.pow(38) - 1;
    batch([
        ("id", Arc::new(Int64Array::from(vec![i64::MIN, 0, 1, i64::MAX])) as ArrayRef),
        ("flag", Arc::new(BooleanArray::from(vec![Some(true), Some(false), None, None]))),
        ("tiny", Arc::new(Int8Array::from(vec![Some(-128), Some(127), Some(0), None]))),
        ("single", Arc::new(Float32Array::from(vec![0.1, f32::MAX, f32::NEG_INFINITY, 1e-45]))),
        ("double", Arc::new(Float64Array::from(vec![0.1 + 0.2, f64::NAN, -0.0, 5e-324]))),
        ("exact", decimals(vec![Some(most), Some(-most), Some(-1), None], 38, 10)),
        ("text", Arc::new(StringArray::from(vec![Some("\\N"), Some("a\tb\r\n\\.\n'é😀"), Some(""), None]))),
        ("bytes", Arc::new(BinaryArray::from(vec![Some(&b"\0\xff\\"[..]), Some(b""), Some(b"x"), None]))),
        ("day", Arc::new(Date32Array::from(vec![-2_440_588, 2_145_042_905, -719_163, 19_782]))),
        ("wall", Arc::new(times.clone())),
        ("instant", Arc::new(times.with_timezone("America/New_York"))),
        ("list", Arc::new(lists)),
    ])
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn extreme_values_come_back_as_they_went_by_copy_and_by_upsert() {
    let rows = extremes();
    for (mode, pairs) in [(Append, &[][..]), (Update, &[("key", "id")])] {
        let database = Database::with("").await;
        let sink = database.open(&rows, mode, &[pairs, &[("create_table", "true")]].concat()).await;
        publish(&*sink, 0, &rows).await.unwrap();
        let fields = Vec::from_iter(rows.schema().fields().iter().map(|field| field.as_ref().clone()));
        let found = database.read(&fields, &Report::default()).await.unwrap();
        assert_eq!(concat_batches(rows.schema_ref(), &found).unwrap(), rows);
        let seen = database.rows("SELECT exact, day, instant FROM t WHERE id < 0").await;
        assert_eq!(seen, ["9999999999999999999999999999.9999999999|4714-11-24 BC|1969-12-31 23:59:59.999999+00"]);
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn arrays_of_numbers_are_written() {
    let whole = ListArray::from_iter_primitive::<Int64Type, _, _>([Some([Some(1), None, Some(3)])]);
    let real = ListArray::from_iter_primitive::<Float64Type, _, _>([Some([Some(0.5)])]);
    let rows = batch([("a", Arc::new(whole) as ArrayRef), ("b", Arc::new(real))]);
    let database = Database::with("CREATE TABLE t (a bigint[], b float8[])").await;
    publish(&*database.open(&rows, Append, &[]).await, 0, &rows).await.unwrap();
    assert_eq!(database.rows("SELECT * FROM t").await, ["{1,NULL,3}|{0.5}"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn text_fills_the_types_that_are_written_as_text() {
    let setup = "CREATE TYPE mood AS ENUM ('ok'); CREATE DOMAIN code AS varchar(3);
                 CREATE TABLE t (id uuid PRIMARY KEY, doc jsonb, m mood, c code, p char(3), wide float8)";
    let (database, id) = (Database::with(setup).await, "123e4567-e89b-12d3-a456-426614174000");
    let rows = batch([
        ("id", texts(&[id])),
        ("doc", texts(&["{\"a\":1}"])),
        ("m", texts(&["ok"])),
        ("c", texts(&["éée"])),
        ("p", texts(&["abc"])),
        ("wide", Arc::new(Float32Array::from(vec![0.1]))),
    ]);
    publish(&*database.open(&rows, Update, &[("key", "id")]).await, 0, &rows).await.unwrap();
    assert_eq!(database.rows("SELECT * FROM t").await, [format!("{id}|{{\"a\": 1}}|ok|éée|abc|0.10000000149011612")]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_column_that_would_round_is_refused_at_the_start() {
    let (all, cents) = (extremes(), decimals(vec![Some(1)], 10, 2));
    let of = |name| all.column_by_name(name).unwrap().clone();
    for (ty, array) in [
        ("numeric(10, 1)", cents.clone()),
        ("integer", cents.clone()),
        ("float8", cents),
        ("real", of("double")),
        ("float8", of("id")),
        ("timestamptz(3)", of("instant")),
        ("timestamp", of("instant")),
        ("date", of("wall")),
        ("name", of("text")),
    ] {
        let database = Database::with(&format!("CREATE TABLE t (x {ty})")).await;
        fails_with(database.sink(batch([("x", array)]).schema(), Append, &[]).await, "would not keep");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_value_that_does_not_fit_fails_before_its_commit() {
    let numbers = |number| Arc::new(Int64Array::from(vec![number])) as ArrayRef;
    for (ty, array, why) in [
        ("text", texts(&["a\0"]), "U+0000"),
        ("varchar(2)", texts(&["ab "]), "longer"),
        ("uuid", texts(&["x"]), "no UUID"),
        ("integer", numbers(Some(1 << 31)), "range"),
        ("numeric(3, 1)", numbers(Some(-100)), "range"),
        ("numeric(4, 3)", decimals(vec![Some(1000)], 10, 2), "range"),
        ("date", Arc::new(Date32Array::from(vec![-2_440_589])), "range"),
        ("bigint NOT NULL", numbers(None), "is null"),
    ] {
        let (database, rows) = (Database::with(&format!("CREATE TABLE t (x {ty})")).await, batch([("x", array)]));
        let sink = database.open(&rows, Append, &[]).await;
        fails_with(rillway_connector::kit::stage(&*sink, 0, &[rows]).await, why);
    }
}
