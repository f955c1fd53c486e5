//! A restart from a checkpoint whose JSON has been edited: the log's entries, with the driver's record of the query and
//! the file source's and sink's records in them, and the files beside the log.
//!
//! A restart is too slow for blind edits of text. Each three bytes of an input pick a value and what becomes of it.

use std::sync::LazyLock;

use rillway::{Folder, Job, Registry, Result, RunOptions, STACK_BYTES, Trigger};
use rillway_file::FileConnector;
use serde_json::{Value, json};

use crate::log::seal;
use crate::{Target, block_on};

pub(crate) const RESTART: Target =
    Target { name: "restart", run, seeds: || vec![vec![0, 0, 0], vec![9, 1, 0, 200, 0, 0]] };

const JOB: &str = "\
CREATE SOURCE e (i INT, t TIMESTAMP, WATERMARK FOR t DELAY '1 second')
  WITH (connector = 'file', path = 'in', format = 'json', max_rows_per_epoch = 2);
CREATE SINK o WITH (connector = 'file', path = 'out', format = 'json', roll_interval = '1 hour');
INSERT INTO o SELECT i, count(*) AS n FROM e GROUP BY i, window(t, '1 minute')";

/// The files of a job that has run, with more input to read.
static FILES: LazyLock<Vec<(String, Vec<u8>)>> = LazyLock::new(|| {
    let rows = |minutes: std::ops::Range<u32>| {
        String::from_iter(minutes.map(|minute| format!("{{\"i\":1,\"t\":\"2024-01-01 00:0{minute}:30\"}}\n")))
    };
    block_on(async {
        let (root, mut files) = (Folder::memory(), vec![("in/b".to_owned(), rows(3..5).into_bytes())]);
        root.put("in/a", rows(0..3).into()).await.expect("memory");
        catch_up(&root).await.expect("a valid job");
        for file in root.list().await.expect("memory") {
            files.push((file.name.clone(), root.get(&file.name).await.expect("memory").to_vec()));
        }
        files.sort();
        files
    })
});

async fn catch_up(root: &Folder) -> Result<()> {
    let registry = Registry::default().with(FileConnector::within(root.clone()));
    let mut options = RunOptions::default();
    (options.checkpoint, options.trigger, options.partitions) = (Some(root.child("ck")), Trigger::AvailableNow, 1);
    Job::load(JOB, "job", registry, Vec::new()).await?.start(&options).await?[0].await_termination().await
}

/// The JSON pointer of everything in `value`.
fn pointers(value: &Value, own: &str, all: &mut Vec<String>) {
    let items = value.as_array().into_iter().flatten().enumerate().map(|(index, item)| (index.to_string(), item));
    let fields =
        value.as_object().into_iter().flatten().map(|(key, it)| (key.replace('~', "~0").replace('/', "~1"), it));
    for (step, inner) in items.chain(fields) {
        let pointer = format!("{own}/{step}");
        pointers(inner, &pointer, all);
        all.push(pointer);
    }
}

fn edited(value: &Value, how: u8) -> Value {
    match (value, how % 12) {
        (_, 0) => value.clone(),
        (_, 1) => Value::Null,
        (Value::Number(number), how) => {
            let near = |step| json!(number.as_i64().unwrap_or(0).saturating_add(step));
            let far = [json!(0), json!(1 << 20), json!(1_u64 << 40), json!(i64::MAX), json!(i64::MIN), json!(u64::MAX)];
            far.into_iter().chain([1, -1, 2, 100].map(near)).nth(usize::from(how) - 2).unwrap_or_default()
        }
        (Value::String(text), how) => {
            json!(["", "../a", "é", "in/b", &text.repeat(2), text.get(1..).unwrap_or_default()][usize::from(how) % 6])
        }
        (Value::Bool(flag), _) => json!(!flag),
        (Value::Array(items), 2..6) => json!([items.clone(), items.clone()].concat()),
        (Value::Array(items), 6..9) => items.iter().rev().cloned().collect(),
        (Value::Array(items), _) => items.iter().skip(1).cloned().collect(),
        (Value::Object(fields), _) => fields.iter().skip(1).map(|(key, it)| (key.clone(), it.clone())).collect(),
        (Value::Null, _) => json!(how),
    }
}

fn run(input: &[u8]) -> bool {
    stacker::grow(STACK_BYTES, || {
        let json = |(name, bytes): &(String, Vec<u8>)| {
            serde_json::from_slice(bytes).ok().filter(|_| name.starts_with("ck/")).unwrap_or(Value::Null)
        };
        let mut documents = Value::from_iter(FILES.iter().map(json));
        let mut all = Vec::new();
        pointers(&documents, "", &mut all);
        for edit in input.chunks_exact(3).take(4) {
            let place = usize::from(u16::from_le_bytes([edit[0], edit[1]])) % all.len();
            if let Some(value) = documents.pointer_mut(&all[place]) {
                *value = edited(value, edit[2]);
            }
        }
        block_on(async {
            let root = Folder::memory();
            for (index, (name, bytes)) in FILES.iter().enumerate() {
                let bytes = match &documents[index] {
                    Value::Null => bytes.clone(),
                    document if document.get("crc32").is_some() => seal(document["body"].to_string().as_bytes()),
                    document => document.to_string().into_bytes(),
                };
                root.put(name, bytes.into()).await.expect("memory");
            }
            let result = catch_up(&root).await;
            assert!(!result.as_ref().is_err_and(|error| error.to_string().contains("panicked")), "{result:?}");
            result.is_ok()
        })
    })
}
