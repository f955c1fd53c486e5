//! The fixture of a stateful function in Rust. Those that the binary can write are in `tests/stored`, beside it.

use std::collections::BTreeMap;
use std::path::Path;
use std::{env, fs};

use base64::prelude::{BASE64_STANDARD, Engine};
use rillway::functions::col;
use rillway::processor::{Context, ListState, MapState, StatefulProcessor, Timer, UserResult, ValueState};
use rillway::{EventTime, Folder, Registry, RunOptions, Session, Settings, Trigger};
use rillway_basic::MemoryConnector;
use rillway_file::FileConnector;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::rig::{rows, sorted};

const TOTAL: ValueState<i64> = ValueState::new("total");
const AMOUNTS: ListState<i64> = ListState::new("amounts");
const TIMES: MapState<i64, u64> = MapState::new("times");

#[derive(Deserialize)]
struct Sale {
    amount: i64,
}

/// Tells each user's state when the stream ends, which takes the timer that it has stored.
struct Summary;

impl StatefulProcessor for Summary {
    type Key = String;
    type Input = Sale;
    type Initial = ();
    type Output = Value;

    fn on_rows(&self, _user: &String, sales: Vec<Sale>, context: &mut Context<'_, Value>) -> UserResult {
        for Sale { amount } in sales {
            let (total, times) = (TOTAL.get(context)?.unwrap_or(0), TIMES.get(context, &amount)?.unwrap_or(0));
            TOTAL.set(context, &(total + amount))?;
            TIMES.insert(context, &amount, &(times + 1))?;
            AMOUNTS.push(context, &amount)?;
        }
        context.set_timer(Timer::EventTime(EventTime(1 << 60)));
        Ok(())
    }

    fn on_timer(&self, user: &String, _timer: Timer, context: &mut Context<'_, Value>) -> UserResult {
        let state = (TOTAL.get(context)?, AMOUNTS.get(context)?, BTreeMap::from_iter(TIMES.entries(context)?));
        context.emit(json!({"user": user, "state": format!("{state:?}")}));
        Ok(())
    }
}

type Told = Vec<(String, String)>;

/// Runs over one more file of sales, and gives what the stream has written and what a batch answers.
async fn run(root: &Folder, second: i64, sales: &[(&str, i64)], drain: bool) -> (Told, Told) {
    let ts = format!("2024-01-01T00:00:{second:02}Z");
    let lines = sales.iter().map(|(user, amount)| format!("{}\n", json!({"user": user, "amount": amount, "ts": ts})));
    root.put(&format!("in/{second}.json"), String::from_iter(lines).into()).await.unwrap();

    let memory = MemoryConnector::default();
    let registry = Registry::default().with(FileConnector::within(root.clone())).with(memory.clone());
    let session = Session::new(registry, Settings::default()).unwrap();
    let reader = session.read_stream("sales").connector("file").option("path", "in").option("format", "json");
    let sales = reader.schema("user STRING, amount BIGINT, ts TIMESTAMP").load().await.unwrap();
    let keyed = sales.with_watermark("ts", "1 minute").unwrap().group_by_key("summary", [col("user")]);
    let summaries = keyed.event_time("ts").process("user STRING, state STRING", Summary).unwrap();

    let mut options = RunOptions::default();
    (options.checkpoint, options.trigger, options.drain) = (Some(root.child("checkpoint")), Trigger::Once, drain);
    let query = summaries.clone().write_stream("out").connector("memory").start(&options).await.unwrap();
    query.await_termination().await.unwrap();
    (sorted(rows(&memory.rows("out").unwrap().1)), sorted(rows(&summaries.collect().await.unwrap())))
}

#[tokio::test]
async fn a_function_resumes_from_the_state_and_the_timers_that_the_release_stored() {
    let fixture = Path::new("../..").join("tests/stored/fixtures/rust-function.json");
    if env::var_os("RILLWAY_WRITE_FIXTURES").is_some() {
        let (root, mut files) = (Folder::memory(), BTreeMap::new());
        run(&root, 1, &[("ann", 5), ("bob", 1), ("ann", 7)], false).await;
        // That one names the working directory, and a run needs none.
        for file in root.list().await.unwrap().into_iter().filter(|file| !file.name.ends_with("connectors.json")) {
            let contents = root.get(&file.name).await.unwrap();
            files.insert(file.name, BASE64_STANDARD.encode(contents));
        }
        fs::write(&fixture, serde_json::to_string_pretty(&files).unwrap() + "\n").unwrap();
    }
    let root = Folder::memory();
    let files: BTreeMap<String, String> = serde_json::from_slice(&fs::read(fixture).unwrap()).unwrap();
    assert!(files.keys().any(|name| name.starts_with("checkpoint/out/state/")), "the fixture has state");
    for (name, contents) in files {
        root.put(&name, BASE64_STANDARD.decode(contents).unwrap().into()).await.unwrap();
    }
    let (streamed, batch) = run(&root, 2, &[("ann", 5)], true).await;
    assert_eq!(streamed[0].1, "(Some(17), [5, 7, 5], {5: 2, 7: 1})");
    assert_eq!(streamed, batch);
}
