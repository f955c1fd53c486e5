use std::sync::Arc;
use std::time::Duration;

use arrow::array::*;
use arrow::datatypes::{DataType, Field, Int32Type, Schema, TimeUnit};
use arrow_flight::FlightData;
use arrow_flight::encode::{DictionaryHandling, FlightDataEncoderBuilder};
use arrow_flight::error::FlightError;
use arrow_flight::utils::batches_to_flight_data;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use rillway_connector::{Budget, Cursor, OnError, Report, Scan, Source, kit};
use rillway_storage::{Faulty, Folder};

use crate::fixture::*;

/// The messages of one call, where each batch has an id or "".
fn tagged(batches: &[(&'static str, RecordBatch)]) -> Vec<FlightData> {
    let mut messages = batches_to_flight_data(batches[0].1.schema_ref(), vec![]).unwrap();
    for (id, batch) in batches {
        messages.extend(batches_to_flight_data(batch.schema_ref(), vec![batch.clone()]).unwrap().split_off(1));
        messages.last_mut().unwrap().app_metadata = Bytes::from(*id);
    }
    messages
}

async fn put(port: u16, messages: Vec<FlightData>) -> Result<Vec<Bytes>, FlightError> {
    client(port).do_put(stream::iter(messages).map(Ok)).await?.map_ok(|it| it.app_metadata).try_collect().await
}

struct Run {
    port: u16,
    source: Arc<dyn Source>,
    cursor: Box<dyn Cursor>,
}

impl Run {
    async fn start(schema: &Schema, folder: &Folder, options: Pairs<'_>) -> Self {
        let port = port();
        let source = in_folder(source(port, schema, options).await, folder);
        let mut cursor = source.open(None).await.unwrap();
        cursor.next(Budget::Limited { rows: Some(0), bytes: 0 }).await.unwrap();
        Self { port, source, cursor }
    }

    /// All that this run and earlier ones have stored.
    async fn rows(self, report: Report) -> rillway_connector::Result<Vec<String>> {
        drop(self.cursor);
        let scan = Scan { columns: (0..self.source.schema().fields().len()).collect(), report, ..Scan::default() };
        let Some(range) = self.source.open(None).await?.next(Budget::Unlimited).await? else { return Ok(vec![]) };
        Ok(kit::rows(&kit::read(&*self.source, &range, 2, &scan).await?))
    }
}

fn batch<const N: usize>(columns: [(&str, ArrayRef); N]) -> RecordBatch {
    RecordBatch::try_from_iter(columns).unwrap()
}

#[tokio::test]
async fn it_keeps_the_contract() {
    let run = Run::start(&numbered(), &Folder::memory(), &[]).await;
    put(run.port, tagged(&[("", kit::numbered(0..1)), ("", kit::numbered(1..4))])).await.unwrap();
    drop(run.cursor);
    kit::check_source(&*run.source, &kit::numbered(0..4)).await;
}

#[tokio::test]
async fn a_client_that_resends_until_it_is_acknowledged_gets_each_row_in_once_whenever_the_query_dies() {
    let port = port();
    let append = async |ids: std::ops::Range<i64>| {
        let mut messages = tagged(&[("", kit::numbered(ids.clone()))]);
        messages[1].app_metadata = ids.start.to_string().into();
        tokio::spawn(async move {
            while put(port, messages.clone()).await.is_err() {
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
        });
        kit::numbered(ids)
    };
    kit::check_recovery(async || source(port, &numbered(), &[]).await.unwrap(), append).await;
}

#[tokio::test]
async fn a_batch_sent_again_under_its_id_is_acknowledged_and_dropped_after_a_restart_too() {
    let (folder, n) = (Folder::memory(), kit::numbered);
    let run = Run::start(&numbered(), &folder, &[]).await;
    let first = tagged(&[("a", n(0..2)), ("a", n(0..2)), ("", n(2..3)), ("empty", n(0..0))]);
    assert_eq!(put(run.port, first).await.unwrap(), ["a", "a", "", "empty"]);
    drop(run);
    let run = Run::start(&numbered(), &folder, &[]).await;
    assert_eq!(put(run.port, tagged(&[("a", n(0..2)), ("", n(2..3)), ("b", n(3..4))])).await.unwrap(), ["a", "", "b"]);
    assert_eq!(run.rows(Report::default()).await.unwrap(), ["0|n0", "1|n1", "2|n2", "2|n2", "3|n3"]);
}

#[tokio::test]
async fn a_batch_that_cannot_be_stored_is_not_acknowledged() {
    let faulty = Faulty::new(Folder::memory());
    let run = Run::start(&numbered(), &Folder::new(faulty.clone()), &[]).await;
    faulty.set_full(true);
    assert_fails(put(run.port, tagged(&[("a", kit::numbered(0..1))])).await, "the query is stopping");
}

#[tokio::test]
async fn columns_match_by_name_at_any_depth_and_are_converted_without_loss() {
    let point =
        DataType::Struct(vec![Field::new("x", DataType::Int64, true), Field::new("y", DataType::Utf8, true)].into());
    let declared = Schema::new(vec![
        Field::new("Name", DataType::Utf8, true),
        Field::new("point", point, true),
        Field::new("list", DataType::new_list(DataType::Int64, true), true),
        Field::new("at", DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())), true),
        Field::new("none", DataType::Float64, true),
    ]);
    let point = batch([("y", Arc::new(LargeStringArray::from(vec!["up"]))), ("x", Arc::new(Int8Array::from(vec![7])))]);
    let sent = batch([
        ("none", Arc::new(NullArray::new(1))),
        ("extra", Arc::new(BooleanArray::from(vec![true]))),
        ("at", Arc::new(TimestampSecondArray::from(vec![60]).with_timezone("Asia/Tokyo"))),
        ("list", Arc::new(FixedSizeListArray::from_iter_primitive::<Int32Type, _, _>([Some([Some(1), None])], 2))),
        ("point", Arc::new(StructArray::from(point))),
        ("name", Arc::new(DictionaryArray::<Int32Type>::from_iter(["Ada"]))),
    ]);
    let run = Run::start(&declared, &Folder::memory(), &[]).await;
    let encoder = FlightDataEncoderBuilder::new().with_dictionary_handling(DictionaryHandling::Resend);
    put(run.port, encoder.build(stream::iter([Ok(sent)])).try_collect().await.unwrap()).await.unwrap();
    assert_eq!(run.rows(Report::default()).await.unwrap(), ["Ada|{x: 7, y: up}|[1, NULL]|1970-01-01T00:01:00Z|NULL"]);
}

#[tokio::test]
async fn what_does_not_fit_is_refused_to_its_client_and_the_query_goes_on() {
    let run = Run::start(&numbered(), &Folder::memory(), &[("max_message_size", "64 KB")]).await;
    let name = || ("name", Arc::new(StringArray::from(vec!["x"])) as ArrayRef);
    let id = || ("id", Arc::new(Int64Array::from(vec![1])) as ArrayRef);
    let nulls = || Arc::new(NullArray::new(1 << 40)) as ArrayRef;
    for (sent, words) in [
        (batch([name()]), "`id` is declared, and is not among those sent (name)"),
        (batch([name(), id(), id()]), "`id` is sent more than once"),
        (batch([name(), ("id", Arc::new(Float64Array::from(vec![1.5])))]), "sent as Float64, and is declared as Int64"),
        (batch([name(), ("id", Arc::new(UInt64Array::from(vec![u64::MAX])))]), "batch 1: the column `id` has a value"),
        (kit::numbered(0..10_000), "raise max_message_size"),
        (batch([("id", nulls()), ("name", nulls())]), "more values than"),
    ] {
        assert_fails(put(run.port, tagged(&[("a", sent)])).await, words);
    }
    let good = tagged(&[("a", kit::numbered(0..1))]);
    let changed = |change: fn(&mut FlightData)| {
        let mut messages = good.clone();
        change(&mut messages[1]);
        put(run.port, messages)
    };
    assert_fails(changed(|it| it.app_metadata = vec![1; 257].into()).await, "over 256 bytes");
    assert_fails(changed(|it| it.data_body.truncate(3)).await, "not valid Arrow IPC");
    assert_fails(changed(|it| it.data_header.truncate(9)).await, "not valid Arrow IPC");
    assert_fails(put(run.port, good[1..].to_vec()).await, "not valid Arrow IPC");
    put(run.port, good).await.unwrap();
    assert_eq!(run.rows(Report::default()).await.unwrap(), ["0|n0"]);
}

#[tokio::test]
async fn views_that_stand_for_more_than_a_column_holds_are_refused() {
    let declared = Schema::new(vec![Field::new("data", DataType::Binary, true)]);
    let run = Run::start(&declared, &Folder::memory(), &[]).await;
    let mut views = BinaryViewBuilder::new();
    let block = views.append_block(arrow::buffer::Buffer::from_vec(vec![0_u8; 1 << 20]));
    for _ in 0..4096 {
        views.try_append_view(block, 0, 1 << 20).unwrap();
    }
    let sent = batch([("data", Arc::new(views.finish()) as ArrayRef)]);
    assert_fails(put(run.port, tagged(&[("a", sent)])).await, "`data` add up to over 2 GB");
}

#[tokio::test]
async fn stored_batches_follow_a_change_of_columns_or_are_bad_records() {
    let folder = Folder::memory();
    let run = Run::start(&numbered(), &folder, &[]).await;
    put(run.port, tagged(&[("", kit::numbered(0..2))])).await.unwrap();
    drop(run);
    let read = async |name: &str, report| {
        let schema = Schema::new(vec![Field::new(name, DataType::Int32, true)]);
        Run::start(&schema, &folder, &[]).await.rows(report).await
    };
    assert_eq!(read("id", Report::default()).await.unwrap(), ["0", "1"]);
    assert_fails(read("other", Report::default()).await, "before its columns were changed");
    let report = Report::new(OnError::Skip);
    assert!(read("other", report.clone()).await.unwrap().is_empty());
    assert_eq!(report.take().skipped, 2);
}

#[tokio::test]
async fn a_fast_client_is_held_back_and_loses_nothing() {
    let mut run = Run::start(&numbered(), &Folder::memory(), &[("max_spool_size", "1")]).await;
    let client = tokio::spawn(put(run.port, tagged(&vec![("", kit::numbered(0..50_000)); 12])));
    run.cursor.ready().await;
    tokio::time::sleep(Duration::from_millis(200)).await;
    assert!(!client.is_finished());
    while run.cursor.status().offset != 600_000 {
        run.cursor.ready().await;
        run.cursor.next(Budget::Unlimited).await.unwrap();
    }
    assert_eq!(client.await.unwrap().unwrap().len(), 12);
}
