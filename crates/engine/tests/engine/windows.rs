use std::time::Duration;

use rillway::DataFrame;
use rillway::functions::col;
use rillway::processor::windows::{CountWindows, CustomWindows, Evictor, KeepLast, TimeWindows, Triggers, Window};
use serde_json::json;

use crate::rig::{Event, Rig, rows};

const TEN_SECONDS: Duration = Duration::from_secs(10);

/// Each firing as its timing and its values.
fn firings(rig: &Rig, windows: CustomWindows<Event>) -> DataFrame {
    let windowed = windows.apply(|_: &String, firing, events| {
        let values: Vec<_> = events.iter().map(|event| event.value).collect();
        Ok(vec![json!({"firing": format!("{:?} {values:?}", firing.timing)})])
    });
    rig.events.clone().group_by_key("test", [col("key")]).event_time("ts").process("firing STRING", windowed).unwrap()
}

#[tokio::test]
async fn sliding_count_windows_span_epochs_and_equal_the_batch() {
    let mut rig = Rig::new().await;
    let query = firings(&rig, CustomWindows::new(CountWindows::sliding(3, 2)));
    let mut all: Vec<String> = rig.step(&query, &[("a", 1, 1), ("a", 2, 2)]).await;
    all.extend(rig.step(&query, &[("a", 3, 3), ("a", 4, 4), ("a", 5, 5), ("a", 6, 6)]).await);
    assert_eq!(all, ["OnTime [1, 2, 3]", "OnTime [3, 4, 5]"]);
    all.extend(rig.drain(&query).await);
    assert_eq!(all[2..], ["OnTime [5, 6]"]);
    assert_eq!(rows::<String>(&query.collect().await.unwrap()), all);
}

#[tokio::test]
async fn a_window_fires_early_on_time_and_late_and_then_drops_rows() {
    let mut rig = Rig::new().await;
    let windows =
        CustomWindows::new(TimeWindows::tumbling(TEN_SECONDS)).trigger(Triggers::default().early_every_rows(2));
    let query = firings(&rig, windows.allowed_lateness(Duration::from_secs(5)));
    assert_eq!(rig.step::<String>(&query, &[("a", 1, 1), ("a", 2, 2), ("a", 3, 3)]).await, ["Early [1, 2]"]);
    assert_eq!(rig.step::<String>(&query, &[("b", 0, 10)]).await, ["OnTime [1, 2, 3]"]);
    assert_eq!(rig.step::<String>(&query, &[("a", 4, 4), ("c", 0, 15)]).await, ["Late [1, 2, 3, 4]"]);
    rig.push(&[("a", 5, 5)]);
    assert_eq!(rig.try_run(&query).await.unwrap().state_operators[0].num_rows_dropped_by_watermark, 1);
    assert_eq!(rig.drain::<String>(&query).await, ["OnTime [0]", "OnTime [0]"]);
}

#[tokio::test]
async fn a_purging_trigger_on_the_clock_gives_each_row_once() {
    let mut rig = Rig::new().await;
    let trigger = Triggers::default().early_after(Duration::from_secs(2)).purging();
    let query = firings(&rig, CustomWindows::new(TimeWindows::tumbling(TEN_SECONDS)).trigger(trigger));
    assert!(rig.step::<String>(&query, &[("a", 1, 1), ("a", 2, 2)]).await.is_empty());
    rig.set_clock(2);
    assert_eq!(rig.step::<String>(&query, &[]).await, ["Early [1, 2]"]);
    assert!(rig.step::<String>(&query, &[("a", 3, 3)]).await.is_empty());
    assert_eq!(rig.drain::<String>(&query).await, ["OnTime [3]"]);
}

#[tokio::test]
async fn evictors_run_before_and_after_the_function() {
    struct DropOdd;

    impl Evictor<Event> for DropOdd {
        fn after(&self, events: &mut Vec<Event>, _: &Window) {
            events.retain(|event| event.value % 2 == 0);
        }
    }

    let mut rig = Rig::new().await;
    let windows =
        CustomWindows::new(TimeWindows::tumbling(TEN_SECONDS)).trigger(Triggers::default().early_every_rows(4));
    let query = firings(&rig, windows.evictor(KeepLast(3)).evictor(DropOdd));
    assert_eq!(
        rig.step::<String>(&query, &[("a", 2, 1), ("a", 3, 2), ("a", 4, 3), ("a", 5, 4)]).await,
        ["Early [3, 4, 5]"]
    );
    assert!(rig.step::<String>(&query, &[("a", 7, 5)]).await.is_empty());
    assert_eq!(rig.drain::<String>(&query).await, ["OnTime [4, 7]"]);
}
