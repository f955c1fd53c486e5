//! An object store that fails in a set order.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rillway_storage::Folder;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;

/// A status and a body. The status 0 drops the connection.
type Reply = (u16, &'static str);

const OK: Reply = (200, "");
const BEGUN: Reply = (200, "<InitiateMultipartUploadResult><UploadId>u</UploadId></InitiateMultipartUploadResult>");

/// A bucket whose server gives `replies` in turn, the last one for ever, and the requests that it has had.
async fn bucket(replies: &'static [Reply], retry_timeout: Duration) -> (Folder, Arc<Mutex<Vec<String>>>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let endpoint = format!("http://user:hush@{}", listener.local_addr().unwrap());
    let requests = Arc::new(Mutex::new(Vec::new()));
    let seen = Arc::clone(&requests);
    tokio::spawn(async move {
        for (status, body) in replies.iter().chain(std::iter::repeat(replies.last().unwrap())) {
            let (mut stream, mut head) = (BufReader::new(listener.accept().await.unwrap().0), String::new());
            while stream.read_line(&mut head).await.unwrap() > 2 {}
            let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
            stream.read_exact(&mut vec![0; length.unwrap_or(0)]).await.unwrap();
            seen.lock().push(head.split(" HTTP").next().unwrap().to_owned());
            if *status > 0 {
                let headers = format!("etag: \"1\"\r\nconnection: close\r\ncontent-length: {}", body.len());
                let body = if head.starts_with("HEAD") { "" } else { *body };
                stream.write_all(format!("HTTP/1.1 {status} X\r\n{headers}\r\n\r\n{body}").as_bytes()).await.unwrap();
            }
        }
    });
    let settings = [("aws_endpoint", &*endpoint), ("aws_access_key_id", "test"), ("aws_secret_access_key", "hush")];
    (Folder::open_retrying("s3://b", &settings, retry_timeout).unwrap(), requests)
}

#[tokio::test]
async fn failures_that_may_pass_are_ridden_out() {
    let (folder, requests) = bucket(&[OK, (503, ""), (0, ""), (429, ""), OK], Duration::MAX).await;
    folder.put("a", "1".into()).await.unwrap();
    folder.create("b", "2".into()).await.unwrap();
    assert_eq!(*requests.lock(), ["PUT /b/a", "PUT /b/b", "PUT /b/b", "PUT /b/b", "PUT /b/b"]);
}

#[tokio::test]
async fn only_the_part_that_failed_is_sent_again() {
    const DONE: Reply = (200, "<CompleteMultipartUploadResult><ETag>e</ETag></CompleteMultipartUploadResult>");
    let (folder, requests) = bucket(&[BEGUN, OK, (0, ""), OK, DONE], Duration::MAX).await;
    let mut upload = folder.upload("a").await.unwrap();
    upload.write(vec![0; 11 << 20].into()).await.unwrap();
    upload.finish().await.unwrap();
    let parts = Vec::from_iter(requests.lock().iter().filter_map(|it| it.split_once("partNumber=")?.1.chars().next()));
    assert_eq!(parts, ['1', '2', '2']);
}

#[tokio::test]
async fn an_upload_that_is_gone_is_finished_only_if_an_answer_was_lost() {
    const SIZE: usize = 10 << 20;
    let (lost, gone, object): (Reply, Reply, Reply) = ((0, ""), (404, ""), (200, "x".repeat(SIZE).leak()));
    let cases = [(vec![lost, gone, object], true), (vec![lost, gone, (200, "x")], false), (vec![gone, object], false)];
    for (number, (ending, is_finished)) in cases.into_iter().enumerate() {
        let (folder, _) = bucket([vec![BEGUN, OK], ending].concat().leak(), Duration::MAX).await;
        let mut upload = folder.upload("a").await.unwrap();
        upload.write(vec![0; SIZE].into()).await.unwrap();
        let result = upload.finish().await;
        assert_eq!(result.is_ok(), is_finished, "case {number}: {result:?}");
    }
}

#[tokio::test]
async fn an_outage_that_outlasts_the_timeout_is_an_error() {
    let (folder, _) = bucket(&[OK, (500, "")], Duration::from_millis(100)).await;
    folder.put("a", "1".into()).await.unwrap();
    let message = folder.get("a").await.unwrap_err().to_string();
    assert!(message.contains("cannot read s3://b/a") && message.contains("500"), "{message}");
}

#[tokio::test]
async fn a_refusal_is_final_and_shows_no_secret() {
    const REFUSAL: &str = "<?xml version=\"1.0\"?><Error><Code>SignatureDoesNotMatch</Code><Message>Check your key.\
                           </Message><CanonicalRequest>x-amz-security-token:hush</CanonicalRequest></Error>";
    let (folder, requests) = bucket(&[(403, REFUSAL)], Duration::MAX).await;
    let error = folder.list().await.unwrap_err();
    assert!(error.to_string().contains("SignatureDoesNotMatch: Check your key. Check the URL"), "{error}");
    assert!(!format!("{error} {error:?}").contains("hush"), "{error:?}");
    assert_eq!(requests.lock().len(), 1);
}
