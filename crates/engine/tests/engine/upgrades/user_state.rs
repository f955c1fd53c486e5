//! A stateful function whose state's type changes.

use std::collections::BTreeMap;
use std::fmt::Debug;

use rillway::DataFrame;
use rillway::functions::col;
use rillway::processor::GroupState;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::rig::{Event, Rig};

/// Stores `first` for a key that has no state, and yields the state as it is read.
fn remembering<S>(rig: &Rig, name: &str, first: Value) -> DataFrame
where
    S: Serialize + DeserializeOwned + Debug + 'static,
{
    let function = move |_: &String, _: Vec<Event>, state: &mut GroupState<S>| {
        if state.get().is_none() {
            state.update(serde_json::from_value(first.clone())?);
        }
        Ok(vec![json!({"state": format!("{:?}", state.get())})])
    };
    rig.events.clone().group_by_key(name, [col("key")]).flat_map_groups_with_state("state STRING", function).unwrap()
}

async fn storing(state: Value) -> Rig {
    let mut rig = Rig::new().await;
    rig.step::<(String,)>(&remembering::<Value>(&rig, "visits", state), &[("a", 1, 1)]).await;
    rig
}

#[derive(Debug, Serialize, Deserialize)]
struct Visit {
    page: String,
    seconds: f64,
}

#[derive(Debug, Serialize, Deserialize)]
enum Phase {
    Idle,
    Active { since: i64, clicks: u32 },
}

#[derive(Debug, Serialize, Deserialize)]
struct Profile {
    count: u64,
    visits: BTreeMap<u8, Vec<Visit>>,
    phase: Phase,
    span: (i32, i32),
    best: Visit,
    last_phase: Phase,
    is_known: bool,
    address: std::net::Ipv4Addr,
    share: std::num::NonZeroU8,
    note: Option<String>,
    #[serde(default = "limit")]
    limit: i32,
}

fn limit() -> i32 {
    9
}

#[tokio::test]
async fn fields_that_a_state_type_gains_start_at_zero_at_any_depth() {
    let stored =
        json!({"count": 3, "visits": {"7": [{"page": "home"}]}, "phase": {"Active": {"since": 5}}, "span": [1]});
    let mut rig = storing(stored).await;
    let read = rig.step::<(String,)>(&remembering::<Profile>(&rig, "visits", Value::Null), &[("a", 1, 2)]).await;
    let expected = "Some(Profile { count: 3, visits: {7: [Visit { page: \"home\", seconds: 0.0 }]}, \
                    phase: Active { since: 5, clicks: 0 }, span: (1, 0), best: Visit { page: \"\", seconds: 0.0 }, \
                    last_phase: Idle, is_known: false, address: 0.0.0.0, share: 1, note: None, limit: 9 })";
    assert_eq!(read, [(expected.to_owned(),)]);
}

#[tokio::test]
async fn a_field_that_may_have_been_renamed_is_not_silently_zeroed() {
    let mut rig = storing(json!({"page": "home", "time": 4.5})).await;
    rig.push(&[("a", 1, 2)]);
    let error = rig.try_run(&remembering::<Visit>(&rig, "visits", Value::Null)).await.unwrap_err().to_string();
    assert!(error.contains("#[serde(alias = \"time\")]"), "{error}");
}

#[tokio::test]
async fn a_function_of_another_name_does_not_get_the_state() {
    let mut rig = storing(json!(1)).await;
    let renamed = remembering::<i64>(&rig, "orders", json!(2));
    assert!(rig.try_run(&renamed).await.unwrap_err().to_string().contains("in visits` (values) is dropped"));
    rig.options.allow_drop = true;
    assert_eq!(rig.step::<(String,)>(&renamed, &[("a", 1, 2)]).await, [("Some(2)".to_owned(),)]);
}
