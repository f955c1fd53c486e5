//! Video quality for each viewing session. A session ends when the player says so, or after a minute of silence, which
//! is more than `session_window` can express. A second function keeps each viewer's totals.

use rillway::functions::col;
use rillway::processor::{GroupState, UserResult, read_rows, write_rows};
use rillway::{EventTime, Registry, RunOptions, Session, Settings, Trigger};
use rillway_basic::MemoryConnector;
use serde::{Deserialize, Serialize};
use serde_json::json;

const SILENCE_MICROS: i64 = 60_000_000;

#[derive(Deserialize)]
struct Beat {
    event: String,
    kbps: i64,
    ts: i64,
}

#[derive(Default, Serialize, Deserialize)]
struct Viewing {
    last_beat: i64,
    beats: i64,
    kbps: i64,
    stalls: i64,
}

#[derive(Debug, Serialize, Deserialize)]
struct Quality {
    viewer: String,
    mean_kbps: i64,
    stalls: i64,
}

#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize)]
struct Totals {
    viewer: String,
    sessions: i64,
    stalls: i64,
}

fn cut_sessions(viewer: &str, beats: Vec<Beat>, state: &mut GroupState<Viewing>) -> Vec<Quality> {
    let (mut open, mut ended) = (state.remove(), Vec::new());
    ended.extend(open.take_if(|_| state.has_timed_out()));
    for beat in beats {
        ended.extend(open.take_if(|viewing| beat.ts > viewing.last_beat + SILENCE_MICROS));
        let viewing = open.get_or_insert_default();
        (viewing.last_beat, viewing.beats, viewing.kbps) =
            (beat.ts.max(viewing.last_beat), viewing.beats + 1, viewing.kbps + beat.kbps);
        viewing.stalls += i64::from(beat.event == "stall");
        ended.extend(open.take_if(|_| beat.event == "stop"));
    }
    if let Some(viewing) = open {
        state.set_timeout_timestamp(EventTime(viewing.last_beat + SILENCE_MICROS));
        state.update(viewing);
    }
    let quality = |viewing: Viewing| Quality {
        viewer: viewer.to_owned(),
        mean_kbps: viewing.kbps / viewing.beats,
        stalls: viewing.stalls,
    };
    ended.into_iter().map(quality).collect()
}

#[tokio::main]
async fn main() -> UserResult {
    let memory = MemoryConnector::default();
    let session = Session::new(Registry::default().with(memory.clone()), Settings::default())?;
    let beats = session
        .read_stream("beats")
        .connector("memory")
        .schema("viewer STRING, event STRING, kbps BIGINT, ts TIMESTAMP");
    let beats = beats.option("max_rows_per_epoch", 2).load().await?;
    let rows = [
        ("play", 4000, "00:00"),
        ("stall", 1000, "00:20"),
        ("stop", 4000, "00:40"),
        ("play", 800, "01:00"),
        ("stall", 400, "05:00"),
    ];
    let rows = rows.map(|(event, kbps, time)| json!({"viewer": "ana", "event": event, "kbps": kbps, "ts": format!("2025-03-01T20:{time}Z")}));
    memory.push("beats", write_rows(&beats.schema(), &rows)?);

    let totals = beats
        .with_watermark("ts", "10 seconds")?
        .group_by_key("sessions", [col("viewer")])
        .event_time("ts")
        .flat_map_groups_with_state(
            "viewer STRING, mean_kbps BIGINT, stalls BIGINT",
            |viewer: &String, beats, state| Ok(cut_sessions(viewer, beats, state)),
        )?
        .group_by_key("totals", [col("viewer")])
        .map_groups_with_state(
            "viewer STRING, sessions BIGINT, stalls BIGINT",
            |viewer: &String, ended: Vec<Quality>, state| {
                let mut totals = state.remove().unwrap_or(Totals { viewer: viewer.clone(), ..Totals::default() });
                totals.sessions += ended.len() as i64;
                totals.stalls += ended.iter().map(|quality| quality.stalls).sum::<i64>();
                state.update(totals.clone());
                Ok(totals)
            },
        )?;

    let mut options = RunOptions::default();
    (options.trigger, options.drain) = (Trigger::AvailableNow, true);
    let sink = totals.clone().write_stream("totals").foreach_batch(|epoch, batches| async move {
        for batch in &batches {
            println!("epoch {epoch}: {:?}", read_rows::<Totals>(batch)?);
        }
        Ok(())
    });
    sink.start(&options).await?.await_termination().await?;

    let in_one_batch: Vec<Totals> = read_rows(&totals.collect().await?[0])?;
    assert_eq!(in_one_batch, [Totals { viewer: "ana".into(), sessions: 3, stalls: 2 }]);
    Ok(())
}
