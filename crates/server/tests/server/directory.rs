//! What a server keeps, and makes of it when it starts again.

use std::fs;

use rillway::{Error, Registry};
use rillway_server::{Server, Status, Submission};

use crate::rig::Rig;

#[tokio::test]
async fn each_query_comes_back_as_it_was_left() {
    let mut rig = Rig::new().await;
    rig.feed(1);
    rig.sql(&rig.copy("running")).await;
    rig.sql(&rig.copy("stopped")).await;
    rig.sql(&format!("CREATE QUERY WITH (trigger = once, drain = true) AS {}", rig.copy("finished"))).await;
    rig.gets("stopped", &[1]).await;
    rig.sql("STOP QUERY stopped").await;
    rig.reaches("finished", Status::Finished).await;
    rig.reopen(|rig| rig.feed(2)).await;
    rig.gets("running", &[1, 2]).await;
    let statuses: Vec<_> = rig.server.queries().iter().map(|query| query.status).collect();
    assert_eq!(statuses, [Status::Finished, Status::Running, Status::Stopped]);
    assert_eq!((rig.probes.numbers("stopped"), rig.probes.numbers("finished")), (vec![1], vec![1]));
    assert!(rig.sql("EXPLAIN QUERY stopped").await[0][0].contains("numbers"));
}

#[tokio::test]
async fn queries_that_no_longer_load_keep_no_other_down() {
    let mut rig = Rig::new().await;
    for name in ["damaged", "newer", "unfit", "well"] {
        rig.sql(&rig.copy(name)).await;
    }
    rig.reopen(|rig| {
        let edit = |name: &str, old: &str, new: &str| {
            let path = rig.path(&format!("data/queries/{name}.json"));
            fs::write(&path, fs::read_to_string(&path).unwrap().replace(old, new)).unwrap();
        };
        edit("damaged", "\"sql\"", "\"");
        edit("newer", "\"version\": 1", "\"version\": 2");
        edit("unfit", "'probe'", "'gone'");
        rig.feed(1);
    })
    .await;
    rig.gets("well", &[1]).await;
    rig.reaches("unfit", Status::Restarting).await;
    assert!(rig.query("unfit").error.unwrap().contains("unknown connector 'gone'"));
    assert_eq!((rig.query("damaged").status, rig.query("newer").status), (Status::Failed, Status::Failed));
    rig.refuses("START QUERY damaged", "damaged.json is damaged").await;
    rig.refuses("START QUERY newer", "has version 2").await;
    rig.sql(&format!("CREATE OR REPLACE QUERY AS {}", rig.copy("damaged"))).await;
    rig.gets("damaged", &[1]).await;
    rig.sql("DROP QUERY newer").await;
    assert!(!rig.files().await.iter().any(|file| file.contains("newer")));
}

#[tokio::test]
async fn a_drop_that_was_cut_short_is_finished() {
    let mut rig = Rig::new().await;
    rig.sql(&rig.copy("out")).await;
    rig.reopen(|rig| fs::rename(rig.path("data/queries/out.json"), rig.path("data/queries/out.dropped")).unwrap())
        .await;
    assert_eq!((rig.names(), rig.files().await), (vec![], vec![]));
}

#[tokio::test]
async fn a_second_server_is_refused_the_directory() {
    let rig = Rig::new().await;
    let second = Server::open(&rig.path("data"), Registry::default()).await.err();
    assert!(matches!(second, Some(Error::Refused(reason)) if reason.contains("another server uses")));
}

#[tokio::test]
async fn names_stay_text_in_paths() {
    let mut rig = Rig::new().await;
    let named = |name: &str| {
        let mut submission = Submission::new(rig.copy("out"));
        submission.name = Some(name.to_owned());
        rig.server.submit(submission)
    };
    for name in ["", ".", "..", " a", "a\nb", &"a".repeat(201), &"é".repeat(34)] {
        assert!(matches!(named(name).await, Err(Error::Refused(reason)) if reason.starts_with("the name")), "{name}");
    }
    let names = ["../../up", "<b>é~2f</b>", &"z".repeat(200)];
    for name in names {
        named(name).await.unwrap();
    }
    rig.reopen(|_| {}).await;
    assert_eq!(rig.names(), names);
    assert_eq!(fs::read_dir(rig.path("")).unwrap().count(), 2);
    assert_eq!(fs::read_dir(rig.path("data/checkpoints")).unwrap().count(), 3);
}

#[tokio::test]
async fn a_secret_that_is_spelled_out_is_refused_and_not_repeated() {
    let rig = Rig::new().await;
    let job = |option: &str| rig.copy("out").replace("'probe'", &format!("'probe', {option}"));
    for option in [
        "password = 'hunter2'",
        "PASSWORD = '${PATH}hunter2'",
        "token = '$${hunter2}'",
        "secret_access_key = 'hunter2'",
        "kafka.sasl.password = 'hunter2'",
        "'kafka.ssl.key.pem' = 'hunter2'",
        "storage.azure_storage_account_key = 'hunter2'",
        "url = 'postgres://me:hunter2@db/shop'",
        "url = 'postgres://me:hunter2/x@db/shop'",
        "url = 'postgres://db/shop?user=me&password=hunter2'",
        "url = 'host=db password = hunter2'",
        "path = 'az://box/in?sv=1&sig=hunter2'",
    ] {
        assert!(!rig.refuses(&job(option), "write ${NAME} in its place").await.contains("hunter2"));
    }
    // These get as far as the connector, which has no such options.
    for option in [
        "password = '${PATH}'",
        "key = 'user'",
        "url = 'postgres://me:${PATH}@db/shop'",
        "url = 'host=db password=${PATH} user=me'",
        "url = 'http://store:9000/mail/a@b'",
        "path = 'in/token=7/'",
    ] {
        rig.refuses(&job(option), "unknown option").await;
    }
    assert_eq!(rig.files().await, Vec::<String>::new());
}
