use std::ops::Range;
use std::sync::{Arc, Mutex};

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use rillway_basic::SocketConnector;
use rillway_connector::{Budget, Cursor, OnError, Report, Source, SourceContext, kit};
use rillway_storage::Folder;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpSocket, TcpStream};

use crate::fixture::*;

const ONE: Budget = Budget::Limited { rows: Some(1), bytes: u64::MAX };

async fn socket(port: u16) -> Arc<dyn Source> {
    let options =
        [("host", "127.0.0.1"), ("port", &port.to_string()), ("max_line_length", "1 KB"), ("max_spool_size", "4 MB")];
    source(&SocketConnector::default(), &[], &options).await.unwrap()
}

async fn connect() -> (Arc<dyn Source>, Box<dyn Cursor>, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let source = socket(listener.local_addr().unwrap().port()).await;
    let cursor = source.open(None).await.unwrap();
    (source, cursor, listener.accept().await.unwrap().0)
}

#[tokio::test]
async fn lines_arrive_whole_and_the_source_finishes_when_the_peer_closes() {
    let (source, mut cursor, mut peer) = connect().await;
    peer.write_all(b"one\r\n\ntw").await.unwrap();
    cursor.ready().await;
    let first = cursor.next(ONE).await.unwrap().unwrap();
    assert_eq!(read(&*source, &first, &Report::default()).await.unwrap(), ["one"]);
    peer.write_all(b"o\nthree").await.unwrap();
    drop(peer);
    assert_eq!(finish(&*source, &mut *cursor, &Report::default()).await.unwrap(), ["", "two", "three"]);
}

#[tokio::test]
async fn a_later_run_replays_lines_from_the_checkpoint_and_goes_on_with_its_own_connection() {
    let (listener, scratch) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Folder::memory());
    let context = SourceContext { query: "query".into(), scratch, is_continuous: false, is_read_elsewhere: false };
    let run = async |text: &[u8]| {
        let source = socket(listener.local_addr().unwrap().port()).await.for_query(&context).unwrap();
        let cursor = source.open(None).await.unwrap();
        listener.accept().await.unwrap().0.write_all(text).await.unwrap();
        (source, cursor)
    };
    let (_, mut cursor) = run(b"one\ntwo\n").await;
    cursor.ready().await;
    let range = cursor.next(ONE).await.unwrap().unwrap();
    drop(cursor);
    let (source, mut cursor) = run(b"three\n").await;
    assert_eq!(cursor.resume(&range).await.unwrap().as_ref(), Some(&range));
    assert_eq!(read(&*source, &range, &Report::default()).await.unwrap(), ["one"]);
    assert_eq!(finish(&*source, &mut *cursor, &Report::default()).await.unwrap(), ["two", "three"]);
}

#[tokio::test]
async fn it_keeps_the_contract() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let context = SourceContext {
        query: "query".into(),
        scratch: Folder::memory(),
        is_continuous: false,
        is_read_elsewhere: false,
    };
    let source = socket(listener.local_addr().unwrap().port()).await.for_query(&context).unwrap();
    let mut cursor = source.open(None).await.unwrap();
    listener.accept().await.unwrap().0.write_all(b"a\nb\n\nc\n").await.unwrap();
    cursor.ready().await;
    drop(cursor);
    tokio::spawn(async move { while listener.accept().await.is_ok() {} });
    let values: ArrayRef = Arc::new(StringArray::from(vec!["a", "b", "", "c"]));
    kit::check_source(&*source, &RecordBatch::try_from_iter([("value", values)]).unwrap()).await;
}

#[tokio::test]
async fn a_crash_loses_no_line_that_was_logged_and_repeats_none() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (port, unsent) = (listener.local_addr().unwrap().port(), Arc::new(Mutex::new(String::new())));
    let queue = Arc::clone(&unsent);
    tokio::spawn(async move {
        while let Ok((mut peer, _)) = listener.accept().await {
            let text = std::mem::take(&mut *queue.lock().unwrap());
            // The source may have died already.
            let _ = peer.write_all(text.as_bytes()).await;
        }
    });
    let append = async |ids: Range<i64>| {
        let lines = Vec::from_iter(ids.map(|id| format!("line {id}")));
        *unsent.lock().unwrap() = lines.join("\n") + "\n";
        RecordBatch::try_from_iter([("value", Arc::new(StringArray::from(lines)) as ArrayRef)]).unwrap()
    };
    kit::check_lossy_recovery(async || socket(port).await, append).await;
}

#[tokio::test]
async fn a_frozen_cursor_ends_though_the_peer_stays() {
    let (source, mut cursor, mut peer) = connect().await;
    peer.write_all(b"one\ntw").await.unwrap();
    cursor.ready().await;
    cursor.freeze().await.unwrap();
    let range = cursor.next(Budget::Unlimited).await.unwrap().unwrap();
    assert_eq!(read(&*source, &range, &Report::default()).await.unwrap(), ["one"]);
    assert_eq!(cursor.next(ALL).await.unwrap(), None);
}

#[tokio::test]
async fn a_line_that_is_too_long_or_not_text_is_a_bad_record() {
    let (source, mut cursor, mut peer) = connect().await;
    let longest = "x".repeat(1024);
    peer.write_all(&[format!("{longest}\r\n{longest}y\n").as_bytes(), b"\xff\nlast\n"].concat()).await.unwrap();
    drop(peer);
    let report = Report::new(OnError::Keep);
    assert_eq!(finish(&*source, &mut *cursor, &report).await.unwrap(), [&longest, "last"]);
    let kept = Vec::from_iter(report.take().kept.iter().map(ToString::to_string));
    assert!(kept.len() == 2 && kept[0].contains("line 2: it is longer") && kept[1].contains("line 3"), "{kept:?}");
}

#[tokio::test]
async fn a_fast_peer_is_held_back_and_loses_nothing() {
    const LINES: usize = 64_000;
    let (source, mut cursor, mut peer) = connect().await;
    let sender = tokio::spawn(async move { peer.write_all(("x".repeat(999) + "\n").repeat(LINES).as_bytes()).await });
    for _ in 0..500 {
        cursor.ready().await;
        while cursor.next(ONE).await.unwrap().is_none() {
            cursor.ready().await;
        }
        tokio::task::yield_now().await;
    }
    assert!(!sender.is_finished(), "all 64 MB were taken in");
    assert_eq!(finish(&*source, &mut *cursor, &Report::default()).await.unwrap().len(), LINES - 500);
}

#[tokio::test]
async fn a_port_where_nothing_listens_is_an_error_that_names_it() {
    let bound = TcpSocket::new_v4().unwrap();
    bound.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = bound.local_addr().unwrap();
    let message = socket(address.port()).await.open(None).await.err().unwrap().to_string();
    assert!(message.contains(&format!("cannot connect to {address}")), "{message}");
}
