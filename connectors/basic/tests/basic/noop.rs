use rillway_basic::NoopConnector;
use rillway_connector::{OutputMode, kit};
use rillway_storage::Folder;

use crate::fixture::*;

#[tokio::test]
async fn nothing_is_staged() {
    let scratch = Folder::memory();
    let sink = sink(&NoopConnector::default(), &definition(OutputMode::Complete), &[]).await;
    let sink = sink.open(kit::context("q", 1, &scratch)).await.unwrap();
    assert_eq!(kit::stage(&*sink, 0, &[kit::numbered(0..3)]).await.unwrap().parts, []);
    assert_eq!(scratch.list().await.unwrap(), []);
}
