use std::io::{self, Write};
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray, TimestampMicrosecondArray};
use parking_lot::Mutex;
use rillway_basic::ConsoleConnector;
use rillway_connector::kit::{self, commit, context, numbered, stage};
use rillway_connector::{OutputMode, Result, SinkDefinition};
use rillway_storage::Folder;
use serde_json::Value;

use crate::fixture::*;

#[derive(Clone, Default)]
struct Screen(Arc<Mutex<Vec<u8>>>);

impl Screen {
    fn text(&self) -> String {
        String::from_utf8(self.0.lock().clone()).unwrap()
    }
}

impl Write for Screen {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Prints an epoch of `tasks` and then an empty one, for a job in New York.
async fn print(out: impl Write + Send + 'static, options: Pairs<'_>, tasks: &[RecordBatch]) -> Result<()> {
    let time_zone = "America/New_York".into();
    let definition = SinkDefinition { schema: tasks[0].schema(), time_zone, ..definition(OutputMode::Append) };
    let sink =
        sink(&ConsoleConnector::to(out), &definition, options).await.open(context("q", 1, &Folder::memory())).await?;
    sink.publish(&commit(0, [stage(&*sink, 4, tasks).await?, stage(&*sink, 5, &[]).await?])).await
}

#[tokio::test]
async fn json_keeps_the_contract_and_prints_only_rows() {
    let screen = Screen::default();
    let sink =
        sink(&ConsoleConnector::to(screen.clone()), &definition(OutputMode::Append), &[("format", "json")]).await;
    let row = |line: &str| {
        let object: Value = serde_json::from_str(line).unwrap();
        format!("{}|{}", object["id"], object["name"].as_str().unwrap())
    };
    kit::check_sink(&*sink, OutputMode::Append, async || screen.text().lines().map(row).collect()).await;
}

#[tokio::test]
async fn a_table_shows_the_epoch_and_its_first_rows_unless_it_has_none() {
    let screen = Screen::default();
    print(screen.clone(), &[("max_rows", "2")], &[numbered(0..1), numbered(1..5)]).await.unwrap();
    let expected = "\
Result, epoch 4: the first 2 of 5 rows (see max_rows)
+----+------+
| id | name |
+----+------+
| 0  | n0   |
| 1  | n1   |
+----+------+
";
    assert_eq!(screen.text(), expected);
}

#[tokio::test]
async fn a_table_has_local_times_and_json_has_utc_and_neither_has_escape_codes() {
    let time: ArrayRef = Arc::new(TimestampMicrosecondArray::from(vec![0]).with_timezone("UTC"));
    let batch =
        RecordBatch::try_from_iter([("at", time), ("text", Arc::new(StringArray::from(vec!["\x1b[2J"])))]).unwrap();
    for (format, time) in [("table", "1969-12-31T19:00:00-05:00"), ("json", "1970-01-01T00:00:00")] {
        let screen = Screen::default();
        print(screen.clone(), &[("format", format)], std::slice::from_ref(&batch)).await.unwrap();
        assert!(screen.text().contains(time) && !screen.text().contains('\x1b'), "{}", screen.text());
    }
}

#[tokio::test]
async fn an_instant_in_a_map_is_in_the_zone_of_the_job_too() {
    let times = TimestampMicrosecondArray::from(vec![0]).with_timezone("UTC");
    let map = arrow::array::MapArray::new_from_strings(["a"].into_iter(), &times, &[0, 1]).unwrap();
    let screen = Screen::default();
    print(screen.clone(), &[], &[RecordBatch::try_from_iter([("at", Arc::new(map) as ArrayRef)]).unwrap()])
        .await
        .unwrap();
    assert!(screen.text().contains("1969-12-31T19:00:00-05:00"), "{}", screen.text());
}

#[tokio::test]
async fn a_closed_pipe_is_an_error() {
    let (reader, writer) = io::pipe().unwrap();
    drop(reader);
    let message = print(writer, &[("format", "json")], &[numbered(0..1)]).await.unwrap_err().to_string();
    assert!(message.contains("closed"), "{message}");
}
