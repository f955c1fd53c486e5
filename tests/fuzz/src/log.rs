//! The log. Each line of an input is the body of an entry, which gets a right checksum so that it is read.

use rillway_connector::Epoch;
use rillway_log::{Claim, History, Timeline};
use rillway_storage::Folder;

use crate::{Target, block_on};

pub(crate) const LOG: Target = Target { name: "log", run, seeds };

fn seeds() -> Vec<Vec<u8>> {
    let plan = |epoch| format!(r#"{{"epoch":{epoch},"processing_time":5,"ranges":{{"in":[{epoch}]}}}}"#);
    let epoch = |epoch| format!(r#"[{{"plan":{},"staged":{{"out":[1]}},"watermark":7}}]"#, plan(epoch));
    let snapshot = r#""snapshot":{"before":1,"positions":{"in":0}}"#;
    let rollback = r#""event":{"time":9,"action":{"rollback":{"from":1,"sinks":["out"],"accepted":[]}}}"#;
    let commits = [
        format!(r#""epochs":{},"next_epoch":1,{snapshot}"#, epoch(0)),
        format!(r#""epochs":{},"next_epoch":2,"replay_from":1"#, epoch(1)),
        format!(r#""epochs":[],"next_epoch":1,{snapshot},{rollback}"#),
    ];
    let entries = Vec::from_iter(commits.iter().enumerate().map(|(id, commit)| {
        let head = format!(r#""query_id":"q","sequence":{id},"generation":1,"published":0,"planned":[{}]"#, plan(2));
        format!(r#"{{{head},"commit":{{"id":{id},"state":{{}},"retained_from":0,{commit}}}}}"#)
    }));
    [2, 3].map(|count| entries[..count].join("\n").into_bytes()).into()
}

/// A file of the log with this body.
pub(crate) fn seal(body: &[u8]) -> Vec<u8> {
    [format!("{{\"version\":1,\"crc32\":{},\"body\":", crc32fast::hash(body)).as_bytes(), body, b"}"].concat()
}

fn run(input: &[u8]) -> bool {
    block_on(async {
        let folder = Folder::memory();
        for (number, body) in input.split(|byte| *byte == b'\n').enumerate() {
            folder.put(&format!("log/{number:020}.json"), seal(body).into()).await.expect("memory");
        }
        let timeline = Timeline::read(&folder).await.unwrap_or_default();
        timeline.retained();
        for (commit, committed) in timeline.epochs_from(Epoch(0)) {
            timeline.saved_by(committed.plan.epoch);
            timeline.positions_after(committed.plan.epoch);
            timeline.before(commit.id).retained();
        }
        let Ok(history) = History::read(&folder).await else { return false };
        std::hint::black_box((history.positions(), history.unpublished().count(), history.entries()));
        let Ok((mut log, _)) = Claim::new(folder.clone()).await.expect("it was read").start("new").await else {
            return false;
        };
        log.recall(&timeline);
        log.append(None, Vec::new(), history.published).await.expect("the only writer");
        History::read(&folder).await.expect("a log that was read stays readable");
        true
    })
}
