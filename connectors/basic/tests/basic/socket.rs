use std::sync::Arc;

use rillway_basic::SocketConnector;
use rillway_connector::{Budget, Cursor, OnError, Report, Source};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpSocket, TcpStream};

use crate::fixture::*;

const ONE: Budget = Budget::Limited { rows: Some(1), bytes: u64::MAX };

async fn socket(port: u16) -> Arc<dyn Source> {
    let options = [("host", "127.0.0.1"), ("port", &port.to_string()), ("max_line_length", "1 KB")];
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
async fn it_says_that_it_cannot_replay() {
    let (source, mut cursor, mut peer) = connect().await;
    peer.write_all(b"one\n").await.unwrap();
    cursor.ready().await;
    let range = cursor.next(ALL).await.unwrap().unwrap();
    cursor.discard(&range).await.unwrap();
    assert!(read(&*source, &range, &Report::default()).await.unwrap_err().to_string().contains("cannot replay"));
    assert_eq!(cursor.resume(&range).await.unwrap(), None);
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
