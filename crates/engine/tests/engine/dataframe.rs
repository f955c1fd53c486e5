use std::sync::{Arc, Mutex};

use rillway::functions::{call, col, count, lit, session_window, sliding_window, sum};
use rillway::processor::UserResult;
use rillway::{Epoch, Error, ForeachWriter, Trigger};

use crate::rig::{Event, Rig, SECOND, rows, sorted};

#[tokio::test]
async fn windows_give_the_same_rows_as_a_stream_and_as_a_batch() {
    let windows = [
        (sliding_window(col("ts"), "10 seconds", "5 seconds"), "window"),
        (session_window(col("TS"), lit("4 seconds")), "session_window"),
    ];
    for (window, name) in windows {
        let mut rig = Rig::new().await;
        let totals = rig
            .events
            .clone()
            .group_by([col("key"), window])
            .agg([(sum(col("value")) * lit(2)).alias("twice")])
            .unwrap();
        let query = totals.select([col("key"), col(&format!("{name}.start")), col("twice")]).unwrap();
        let mut streamed: Vec<(String, i64, i64)> = rig.step(&query, &[("a", 1, 1), ("b", 2, 3), ("a", 4, 4)]).await;
        streamed.extend(rig.step(&query, &[("a", 8, 12)]).await);
        streamed.extend(rig.drain(&query).await);
        assert!(streamed.contains(&("a".to_owned(), if name == "window" { 0 } else { SECOND }, 10)));
        assert_eq!(sorted(streamed), sorted(rows(&query.collect().await.unwrap())));
    }
}

#[tokio::test]
async fn expressions_mean_what_they_do_in_spark() {
    let rig = Rig::new().await;
    rig.push(&[("a", 7, 0)]);
    let halves = rig
        .events
        .clone()
        .with_column("value", col("VALUE") / lit(2))
        .unwrap()
        .select([call("upper", [col("key")]), col("value")]);
    assert_eq!(rows::<(String, f64)>(&halves.unwrap().collect().await.unwrap()), [("A".to_owned(), 3.5)]);
    let overflow = rig.events.clone().select([col("value") * lit(i64::MAX)]).unwrap().collect().await;
    assert!(overflow.unwrap_err().to_string().to_lowercase().contains("overflow"));
}

#[tokio::test]
async fn unions_duplicates_and_sql_chain() {
    let mut rig = Rig::new().await;
    let doubled = rig.events.clone().union(rig.events.clone()).unwrap();
    let firsts =
        doubled.drop_duplicates_within_watermark(&["key", "value"]).unwrap().drop_duplicates(&["key"]).unwrap();
    let query = firsts.sql("SELECT concat(key, value) FROM this").unwrap().distinct().unwrap().limit(2).unwrap();
    assert_eq!(rig.step::<String>(&query, &[("a", 1, 1)]).await, ["a1"]);
    assert_eq!(rig.step::<String>(&query, &[("a", 2, 2), ("b", 3, 3)]).await, ["b3"]);
    assert!(rig.step::<String>(&query, &[("c", 4, 4)]).await.is_empty());
}

#[tokio::test]
async fn late_rows_can_be_kept_of_either_side_of_a_union_and_through_a_view() {
    let mut session = Rig::new().await.session;
    session.execute("CREATE SINK missed WITH (connector = 'memory')").await.unwrap();
    let reader = |name: &str| session.read_stream(name).connector("memory").schema("key STRING, ts TIMESTAMP");
    let plain = reader("plain").load().await.unwrap().with_watermark("ts", "0 seconds").unwrap();
    let kept = reader("kept").option("late_rows", "missed").load().await.unwrap();
    let kept = kept.with_watermark("ts", "0 seconds").unwrap();
    session.create_view("seen", kept.clone()).unwrap();
    let viewed = session.sql("SELECT * FROM seen").unwrap();
    for rows in [kept.clone().union(plain.clone()).unwrap(), plain.union(kept).unwrap(), viewed] {
        let query = rows.write_stream("out").connector("memory").query().unwrap();
        let parts = query.parts(&rillway::RunOptions::default()).await.unwrap();
        assert_eq!(Vec::from_iter(parts.sinks.keys().map(String::as_str)), ["missed", "out"]);
    }
}

#[tokio::test]
async fn mistakes_are_refused_by_name() {
    let mut rig = Rig::new().await;
    let events = || rig.events.clone();
    let mistakes = [
        (events().select([col("valeu")]).err(), "no column `valeu`"),
        (events().select([call("frobnicate", [col("key")])]).err(), "no function `frobnicate`"),
        (events().with_watermark("key", "1 second").err(), "TIMESTAMP"),
        (
            rig.session
                .read_stream("x")
                .connector("memory")
                .schema("a INT")
                .option("max_row_per_epoch", 1)
                .load()
                .await
                .err(),
            "max_rows_per_epoch",
        ),
    ];
    for (error, expected) in mistakes {
        assert!(matches!(&error, Some(Error::Refused(message)) if message.contains(expected)), "{error:?}");
    }
    let open_ended = events().group_by([col("key")]).agg([count(lit(1))]).unwrap();
    assert!(matches!(rig.try_run(&open_ended).await, Err(Error::Refused(message)) if message.contains("watermark")));
}

#[tokio::test]
async fn a_handle_reports_progress_and_stops() {
    let mut rig = Rig::new().await;
    rig.options.trigger = Trigger::Eager;
    let mut query = rig.events.clone().write_stream("out").connector("memory").start(&rig.options).await.unwrap();
    rig.push(&[("a", 1, 1), ("b", 2, 2)]);
    assert_eq!(query.next_progress().await.unwrap().num_input_rows, 2);
    assert!(query.is_active());
    query.stop().await.unwrap();
    assert!(query.next_progress().await.is_none());
}

#[tokio::test]
async fn foreach_batch_gets_a_failed_epoch_again_with_the_same_id_and_rows() {
    let rig = Rig::new().await;
    let calls = Arc::new(Mutex::new(Vec::new()));
    for (value, panics) in [(1, false), (2, true), (3, false)] {
        rig.push(&[("a", value, value)]);
        let calls = Arc::clone(&calls);
        let sink = rig.events.clone().select([col("value")]).unwrap().write_stream("out").foreach_batch(
            move |epoch, batches| {
                calls.lock().unwrap().push((epoch.0, rows::<i64>(&batches)));
                async move { if panics { panic!("the disk is on fire") } else { Ok(()) } }
            },
        );
        let result = sink.start(&rig.options).await.unwrap().await_termination().await;
        assert_eq!(result.is_err_and(|error| error.to_string().contains("the disk is on fire")), panics);
    }
    assert_eq!(*calls.lock().unwrap(), [(0, vec![1]), (1, vec![2]), (1, vec![2]), (2, vec![3])]);
}

#[tokio::test]
async fn a_foreach_writer_can_pass_over_an_epoch() {
    struct Writer(Arc<Mutex<Vec<String>>>);

    impl ForeachWriter<Event> for Writer {
        fn open(&mut self, epoch: Epoch) -> UserResult<bool> {
            Ok(epoch.0 != 0)
        }

        fn process(&mut self, event: Event) -> UserResult {
            self.0.lock().unwrap().push(event.key);
            Ok(())
        }

        fn close(&mut self, epoch: Epoch) -> UserResult {
            self.0.lock().unwrap().push(format!("end of {epoch}"));
            Ok(())
        }
    }

    let (rig, seen) = (Rig::new().await, Arc::new(Mutex::new(Vec::new())));
    for key in ["a", "b"] {
        rig.push(&[(key, 0, 0)]);
        let sink = rig.events.clone().write_stream("out").foreach(Writer(Arc::clone(&seen)));
        sink.start(&rig.options).await.unwrap().await_termination().await.unwrap();
    }
    assert_eq!(*seen.lock().unwrap(), ["b", "end of 1"]);
}
