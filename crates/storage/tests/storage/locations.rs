use rillway_storage::{Folder, kit};

fn refusal(location: &str) -> String {
    Folder::open(location).unwrap_err().to_string()
}

#[tokio::test]
async fn memory_keeps_the_contract() {
    kit::check(&Folder::memory()).await;
}

#[tokio::test]
#[ignore = "needs an S3 server"]
async fn s3_keeps_the_contract() {
    let endpoint = std::env::var("RILLWAY_TEST_S3").expect("RILLWAY_TEST_S3 holds an endpoint");
    // With keys given, the client asks no metadata service for any.
    let settings = [("aws_endpoint", &*endpoint), ("aws_access_key_id", "test"), ("aws_secret_access_key", "hush")];
    let location = format!("s3://rillway/{} 100%#", uuid::Uuid::new_v4());
    let folder = Folder::open_with(&location, &settings).unwrap();
    assert_eq!(folder.to_string(), location);
    assert!(folder.is_remote() && !format!("{folder:?}").contains("hush"));
    kit::check(&folder).await;
}

#[test]
fn an_unknown_scheme_is_refused_with_the_known_ones() {
    let message = refusal("hdfs://user:hush@host/data");
    assert!(message.contains("hdfs://") && message.contains("s3://") && !message.contains("hush"), "{message}");
}

#[test]
fn credentials_in_a_url_are_refused_and_not_repeated() {
    let message = refusal("s3://key:hush@bucket/data");
    assert!(message.contains("environment") && !message.contains("hush"), "{message}");
}

#[test]
fn a_location_that_names_nothing_is_refused() {
    assert!(refusal("").contains("empty"));
    assert!(refusal("s3://").contains("bucket"));
    assert!(refusal("file://relative/path").contains("file:///"));
}

#[test]
fn a_file_url_is_decoded_and_a_path_is_not() {
    assert_eq!(Folder::open("file:///a%20b/c#d?").unwrap().to_string(), "/a b/c#d?");
    assert_eq!(Folder::open("a%20b").unwrap().describe("c"), "a%20b/c");
}
