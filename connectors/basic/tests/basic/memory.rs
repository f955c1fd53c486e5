use arrow::datatypes::DataType;
use futures::FutureExt;
use rillway_basic::MemoryConnector;
use rillway_connector::kit::{self, numbered};
use rillway_connector::{OutputMode, Report};

use crate::fixture::*;

#[tokio::test]
async fn the_sink_keeps_the_contract_in_every_mode() {
    for (_, mode) in OutputMode::NAMES {
        let memory = MemoryConnector::default();
        let sink = sink(&memory.clone(), &definition(mode), &[]).await;
        assert!(memory.rows("result").is_none());
        kit::check_exactly_once(async || sink.clone(), mode, async || kit::rows(&memory.rows("result").unwrap().1))
            .await;
    }
}

#[tokio::test]
async fn the_source_keeps_the_contract() {
    let memory = MemoryConnector::default();
    [0..4, 4..4, 4..9].into_iter().for_each(|ids| memory.push("events", numbered(ids)));
    kit::check_source(&*source(&memory, &[], &[]).await.unwrap(), &numbered(0..9)).await;
}

#[tokio::test]
async fn the_source_gives_each_row_once_whenever_its_query_dies() {
    let memory = MemoryConnector::default();
    memory.push("events", numbered(0..0));
    let append = async |ids: std::ops::Range<i64>| {
        memory.push("events", numbered(ids.clone()));
        numbered(ids)
    };
    kit::check_recovery(async || source(&memory, &[], &[]).await.unwrap(), append).await;
}

#[tokio::test]
async fn a_push_wakes_the_cursor_and_a_close_finishes_it() {
    let memory = MemoryConnector::default();
    let source = source(&memory, &[("NAME", DataType::Utf8), ("id", DataType::Int32)], &[]).await.unwrap();
    let mut cursor = source.open(None).await.unwrap();
    assert!(cursor.ready().now_or_never().is_none());
    let feed = async {
        tokio::task::yield_now().await;
        memory.push("events", numbered(0..2));
        tokio::task::yield_now().await;
        memory.close("events");
    };
    let report = Report::default();
    assert_eq!(tokio::join!(finish(&*source, &mut *cursor, &report), feed).0.unwrap(), ["n0|0", "n1|1"]);
}

#[tokio::test]
async fn rows_that_do_not_fit_the_columns_are_an_error() {
    let memory = MemoryConnector::default();
    assert!(source(&memory, &[], &[]).await.err().unwrap().to_string().contains("push a batch first"));
    memory.push("events", numbered(0..1));
    for name in ["name", "other"] {
        let source = source(&memory, &[(name, DataType::Int64)], &[]).await.unwrap();
        let range = source.open(None).await.unwrap().next(ALL).await.unwrap().unwrap();
        assert!(
            read(&*source, &range, &Report::default()).await.unwrap_err().to_string().contains(&format!("`{name}`"))
        );
    }
}

#[tokio::test]
async fn a_position_of_another_connector_is_refused() {
    let open = async |position| {
        source(&MemoryConnector::default(), &[("id", DataType::Int64)], &[]).await.unwrap().open(position).await
    };
    let position = open(None).await.unwrap().position();
    assert!(open(Some(&position)).await.err().unwrap().to_string().contains("new checkpoint"));
}
