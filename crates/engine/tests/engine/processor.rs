use std::time::Duration;

use rillway::functions::{col, sum, window};
use rillway::processor::{Context, GroupState, ListState, MapState, StatefulProcessor, Timer, UserResult, ValueState};
use rillway::{DataFrame, Error, EventTime, Keyed, OutputMode};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::rig::{Event, Rig, SECOND, rows, sorted};

type Total = (String, i64);

fn keyed(rig: &Rig) -> Keyed {
    rig.events.clone().group_by_key("test", [col("key")])
}

fn total(key: &str, total: i64) -> Total {
    (key.to_owned(), total)
}

/// Sums each key's values, and yields the sum when the timeout that `arm` sets has passed.
fn sums(keyed: Keyed, arm: fn(&mut GroupState<i64>, &Event)) -> DataFrame {
    let function = move |key: &String, events: Vec<Event>, state: &mut GroupState<i64>| {
        let sum = state.remove().unwrap_or(0) + events.iter().map(|event| event.value).sum::<i64>();
        let Some(last) = events.last() else { return Ok(vec![json!({"key": key, "total": sum})]) };
        state.update(sum);
        arm(state, last);
        Ok(Vec::new())
    };
    keyed.flat_map_groups_with_state("key STRING, total BIGINT", function).unwrap()
}

#[tokio::test]
async fn an_event_time_timeout_fires_once_the_watermark_reaches_the_last_one_set() {
    let mut rig = Rig::new().await;
    let query =
        sums(keyed(&rig).event_time("ts"), |state, last| state.set_timeout_timestamp(EventTime(last.ts + 10 * SECOND)));
    assert_eq!(rig.step::<Total>(&query, &[("a", 2, 5), ("a", 1, 1), ("b", 4, 2)]).await, []);
    assert_eq!(
        rig.step::<Total>(&query, &[("a", 8, 12), ("b", 100, 5)]).await,
        [total("b", 4)],
        "the late row is dropped"
    );
    assert_eq!(rig.step::<Total>(&query, &[("c", 1, 21)]).await, []);
    assert_eq!(rig.step::<Total>(&query, &[("c", 1, 22)]).await, [total("a", 11)]);
    assert_eq!(rig.drain::<Total>(&query).await, [total("c", 2)]);
    assert_eq!(
        sorted(rows::<Total>(&query.collect().await.unwrap())),
        [total("a", 11), total("b", 104), total("c", 2)]
    );
}

#[tokio::test]
async fn a_processing_time_timeout_fires_without_input() {
    let mut rig = Rig::new().await;
    let query = sums(keyed(&rig), |state, _| state.set_timeout_duration(Duration::from_secs(60)));
    assert_eq!(rig.step::<Total>(&query, &[("a", 1, 0), ("b", 2, 0)]).await, []);
    rig.set_clock(59);
    assert_eq!(rig.step::<Total>(&query, &[("b", 2, 0)]).await, []);
    rig.set_clock(60);
    assert_eq!(rig.step::<Total>(&query, &[]).await, [total("a", 1)]);
    assert_eq!(rig.drain::<Total>(&query).await, [total("b", 4)]);
}

#[tokio::test]
async fn the_initial_state_is_taken_once_in_streams_and_batches() {
    let mut rig = Rig::new().await;
    let initial = rig.session.sql("SELECT 'a' AS key, 100L AS total").unwrap();
    let running = keyed(&rig).initial_state(initial).map_groups_with_state(
        "total BIGINT",
        |_: &String, events: Vec<Event>, state| {
            let total =
                state.remove().map_or(0, |Sum { total }| total) + events.iter().map(|event| event.value).sum::<i64>();
            state.update(Sum { total });
            Ok(Sum { total })
        },
    );
    let query = running.unwrap();
    assert_eq!(rig.step::<i64>(&query, &[("b", 1, 0)]).await, [1]);
    assert_eq!(rig.step::<i64>(&query, &[("a", 2, 0)]).await, [102]);
    assert_eq!(rig.step::<i64>(&query, &[("a", 4, 0)]).await, [106]);
    assert_eq!(sorted(rows::<i64>(&query.collect().await.unwrap())), [1, 106]);
}

#[derive(Serialize, Deserialize)]
struct Sum {
    total: i64,
}

/// Runs a closure for each row and each timer.
struct Script(fn(Option<&Event>, Option<Timer>, &mut Context<'_, Value>) -> UserResult);

impl StatefulProcessor for Script {
    type Key = String;
    type Input = Event;
    type Initial = ();
    type Output = Value;

    fn on_rows(&self, _: &String, events: Vec<Event>, context: &mut Context<'_, Value>) -> UserResult {
        events.iter().try_for_each(|event| self.0(Some(event), None, context))
    }

    fn on_timer(&self, _: &String, timer: Timer, context: &mut Context<'_, Value>) -> UserResult {
        self.0(None, Some(timer), context)
    }
}

#[tokio::test]
async fn values_lists_and_maps_survive_restarts_and_expire_item_by_item() {
    const TTL: Duration = Duration::from_secs(10);
    const FIRST: ValueState<i64> = ValueState::with_ttl("first", TTL);
    const ALL: ListState<i64> = ListState::with_ttl("all", TTL);
    const BY_PARITY: MapState<i64, i64> = MapState::with_ttl("by parity", TTL);
    let script = Script(|event, _, context| {
        let value = event.unwrap().value;
        if FIRST.get(context)?.is_none() {
            FIRST.set(context, &value)?;
        }
        ALL.push(context, &value)?;
        let replaced = BY_PARITY.get(context, &(value % 2))?;
        BY_PARITY.insert(context, &(value % 2), &value)?;
        let all =
            format!("{:?} {:?} {:?} {replaced:?}", FIRST.get(context)?, ALL.get(context)?, BY_PARITY.entries(context)?);
        context.emit(json!({"all": all}));
        Ok(())
    });
    let mut rig = Rig::new().await;
    let query = keyed(&rig).process("all STRING", script).unwrap();
    assert_eq!(
        rig.step::<String>(&query, &[("a", 1, 0), ("a", 2, 0)]).await[1],
        "Some(1) [1, 2] [(0, 2), (1, 1)] None"
    );
    rig.set_clock(5);
    assert_eq!(rig.step::<String>(&query, &[("a", 3, 0)]).await, ["Some(1) [1, 2, 3] [(0, 2), (1, 3)] Some(1)"]);
    rig.set_clock(10);
    assert_eq!(rig.step::<String>(&query, &[("a", 5, 0)]).await, ["Some(5) [3, 5] [(1, 5)] Some(3)"]);
}

#[tokio::test]
async fn a_list_keeps_its_order_over_the_steps_of_an_epoch() {
    const ALL: ListState<i64> = ListState::new("all");
    let script = Script(|event, _, context| {
        ALL.push(context, &event.unwrap().value)?;
        let all = format!("{:?}", ALL.get(context)?);
        context.emit(json!({"all": all}));
        Ok(())
    });
    let mut rig = Rig::new().await;
    let query = keyed(&rig).process("all STRING", script).unwrap();
    let handle = rig.follow(&query, OutputMode::Append, "at_once").await;
    rig.send::<String>(&[("a", 3, 0), ("a", 2, 0)], 2).await;
    rig.send::<String>(&[("a", 1, 0)], 1).await;
    assert_eq!(rig.send::<String>(&[("a", 0, 0)], 1).await, ["[3, 2, 1, 0]"]);
    handle.stop().await.unwrap();
}

#[tokio::test]
async fn a_timer_fires_in_an_open_epoch_that_gets_no_more_input() {
    let script = Script(|event, _, context| {
        match event {
            Some(_) => context.set_timer(Timer::ProcessingTime(EventTime(5 * SECOND))),
            None => context.emit(json!({"what": "timer"})),
        }
        context.emit(json!({"what": "call"}));
        Ok(())
    });
    let mut rig = Rig::new().await;
    let query = keyed(&rig).process("what STRING", script).unwrap();
    let handle = rig.follow(&query, OutputMode::Append, "at_once").await;
    assert_eq!(rig.send::<String>(&[("a", 1, 0)], 1).await, ["call"]);
    rig.set_clock(5);
    assert_eq!(rig.send::<String>(&[], 2).await, ["timer", "call"]);
    handle.stop().await.unwrap();
}

#[tokio::test]
async fn timers_fire_in_order_and_can_set_and_cancel_others() {
    let script = Script(|event, timer, context| {
        let at = |seconds: i64| Timer::EventTime(EventTime(seconds * SECOND));
        if let Some(event) = event {
            context.set_timer(at(event.value));
        } else if timer == Some(at(10)) {
            context.set_timer(at(15));
            context.cancel_timer(at(20));
        }
        if let Some(Timer::EventTime(time)) = timer {
            context.emit(json!({"fired": time.0 / SECOND, "left": context.timers()?.len()}));
        }
        Ok(())
    });
    let mut rig = Rig::new().await;
    let query = keyed(&rig).event_time("ts").process("fired INT, left INT", script).unwrap();
    assert_eq!(rig.step::<(i32, i32)>(&query, &[("a", 30, 1), ("a", 10, 1), ("a", 20, 1), ("a", 10, 1)]).await, []);
    assert_eq!(rig.step::<(i32, i32)>(&query, &[("a", 99, 30)]).await, [(10, 3), (15, 2), (30, 1)]);
    assert_eq!(rig.drain::<(i32, i32)>(&query).await, [(99, 0)]);
}

#[tokio::test]
async fn a_function_s_output_can_feed_a_window() {
    let mut rig = Rig::new().await;
    let echo = Script(|event, _, context| {
        context.emit(serde_json::to_value(event)?);
        Ok(())
    });
    let echoed = keyed(&rig)
        .event_time("ts")
        .output_event_time("ts")
        .process("key STRING, value BIGINT, ts TIMESTAMP", echo)
        .unwrap();
    let query = echoed
        .group_by([window(col("ts"), "10 seconds")])
        .agg([sum(col("value")).alias("n")])
        .unwrap()
        .select([col("n")])
        .unwrap();
    assert_eq!(rig.step::<i64>(&query, &[("a", 1, 1), ("b", 2, 9), ("a", 4, 10)]).await, [3]);
    assert_eq!(rig.drain::<i64>(&query).await, [4]);
}

#[tokio::test]
async fn an_optional_nan_in_state_is_refused_and_not_taken_for_none() {
    for (value, is_stored) in [(None, true), (Some(f32::NAN), false), (Some(f32::INFINITY), false)] {
        let mut rig = Rig::new().await;
        let function = move |key: &String, _: Vec<Event>, state: &mut GroupState<Vec<(u8, Option<f32>)>>| {
            state.update(vec![(1, Some(1.5)), (2, value)]);
            UserResult::Ok(json!({"key": key}))
        };
        let query = keyed(&rig).map_groups_with_state("key STRING", function).unwrap();
        rig.push(&[("a", 0, 0)]);
        let error = rig.try_run(&query).await.err().map(|error| error.to_string());
        assert_eq!(error.map(|text| text.contains("NaN")), (!is_stored).then_some(true));
    }
}

#[tokio::test]
async fn a_failing_function_names_its_key_and_leaves_the_checkpoint_good() {
    type Fault = fn(&mut GroupState<f64>) -> UserResult;
    let faults: [(Fault, &str); 4] = [
        (|_| panic!("no such account"), "panicked: no such account"),
        (|_| Err("the balance is negative".into()), "the balance is negative"),
        (
            |state| {
                state.update(f64::NAN);
                Ok(())
            },
            "NaN",
        ),
        (
            |state| {
                state.set_timeout_timestamp(EventTime(0));
                Ok(())
            },
            "no event time",
        ),
    ];
    for (fault, expected) in faults {
        let mut rig = Rig::new().await;
        let query = |rig: &Rig, fault: Fault| {
            let function = move |key: &String, events: Vec<Event>, state: &mut GroupState<f64>| {
                let total = state.get().unwrap_or(&0.0) + events.len() as f64;
                state.update(total);
                if key == "bad" { fault(state) } else { Ok(()) }.map(|()| json!({"key": key, "total": total as i64}))
            };
            keyed(rig).map_groups_with_state("key STRING, total BIGINT", function).unwrap()
        };
        let (broken, fixed) = (query(&rig, fault), query(&rig, |_| Ok(())));
        assert_eq!(rig.step::<Total>(&broken, &[("a", 0, 0)]).await, [total("a", 1)]);
        rig.push(&[("a", 0, 0), ("bad", 0, 0)]);
        for error in [rig.try_run(&broken).await.err(), broken.collect().await.err()] {
            assert!(
                matches!(&error, Some(Error::Failed(text)) if text.contains("key (bad)") && text.contains(expected)),
                "{error:?}"
            );
        }
        assert_eq!(sorted(rig.step::<Total>(&fixed, &[]).await), [total("a", 2), total("bad", 1)]);
    }
}

#[tokio::test]
async fn a_row_that_does_not_fit_its_type_names_the_column() {
    #[derive(Deserialize)]
    struct Wrong {
        #[serde(rename = "key")]
        _key: i64,
    }
    let mut rig = Rig::new().await;
    let function = |_: &String, _: Vec<Wrong>, _: &mut GroupState<()>| Ok(Sum { total: 0 });
    let query = keyed(&rig).map_groups_with_state("total BIGINT", function).unwrap();
    rig.push(&[("a", 0, 0)]);
    assert!(rig.try_run(&query).await.unwrap_err().to_string().contains("column `key`"));
}
