//! The checkpoint and the sink on an S3 server.

use std::time::{SystemTime, UNIX_EPOCH};

use rillway::Folder;
use tokio::runtime::Runtime;

use crate::fixture::*;

const SECRET: &str = "not-a-real-secret";

struct Remote {
    work: Work,
    root: Folder,
    follow: String,
    runtime: Runtime,
}

impl Remote {
    /// A job that writes each id that it has not seen before.
    fn new(name: &str) -> Self {
        let endpoint = std::env::var("RILLWAY_TEST_S3").expect("RILLWAY_TEST_S3 holds an endpoint");
        let url = format!("s3://rillway/{name}-{}", SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_nanos());
        let mut work = Work::copying("max_rows_per_epoch = 10");
        work.edit_job("'out'", &format!("'{url}/out'"));
        work.edit_job("SELECT id", "SELECT DISTINCT id");
        // With keys given, the client asks no metadata service for any.
        let settings = [("aws_endpoint", &*endpoint), ("aws_access_key_id", "test"), ("aws_secret_access_key", SECRET)];
        let variables = ["AWS_ENDPOINT", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"];
        work.environment = variables.into_iter().zip(settings.map(|(_, value)| value.to_owned())).collect();
        let follow = format!("run job.sql --checkpoint {url}/ck --progress progress");
        Self { work, root: Folder::open_with(&url, &settings).unwrap(), follow, runtime: Runtime::new().unwrap() }
    }

    /// The contents of the objects in `folder` whose names end in `suffix`.
    fn text(&self, folder: &str, suffix: &str) -> String {
        self.runtime.block_on(async {
            let (folder, mut text) = (self.root.child(folder), String::new());
            for file in folder.list().await.unwrap().iter().filter(|file| file.name.ends_with(suffix)) {
                text += &String::from_utf8_lossy(&folder.get(&file.name).await.unwrap());
            }
            text
        })
    }

    fn catch_up(&self) -> Ended {
        self.work.run(&format!("{} --trigger available-now", self.follow))
    }
}

#[test]
#[ignore = "needs an S3 server"]
fn kills_lose_and_repeat_nothing() {
    let remote = Remote::new("kills");
    for round in 0..4 {
        remote.work.write(&format!("in/{round}"), records(round * 100..round * 100 + 150));
        let (before, mut job) = (remote.work.progress().len(), remote.work.start(&remote.follow));
        job.until(|| remote.work.progress().len() > before);
        std::thread::sleep(std::time::Duration::from_millis(round * 40));
        drop(job);
        let visible = rows(&remote.text("out", ".json"));
        assert!(visible.windows(2).all(|pair| pair[0] != pair[1]), "{visible:?}");
    }
    remote.catch_up().ok();
    assert_eq!(rows(&remote.text("out", ".json")), ids(0..450));
    assert_eq!(remote.text("out", ".staged"), "");
    assert!(!remote.text("ck", "").contains(SECRET));
}

#[test]
#[ignore = "needs an S3 server"]
fn a_second_process_takes_over_and_the_first_stops() {
    let remote = Remote::new("takeover");
    let mut first = remote.work.write("in/a", records(0..500)).start(&remote.follow);
    first.until(|| !remote.work.progress().is_empty());
    remote.catch_up().exits(0, &[]);
    // If the first had already caught up, it finds out at its next epoch.
    remote.work.write("in/b", records(400..520));
    first.wait().exits(1, &["another process has taken over"]);
    remote.catch_up().ok();
    assert_eq!(rows(&remote.text("out", ".json")), ids(0..520));
}
