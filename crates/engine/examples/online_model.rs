//! Trains a linear model for each machine as its readings come, in keyed state, starting from last month's weights.
//! It reports each model once an hour of event time.

use std::time::Duration;

use rillway::functions::col;
use rillway::processor::{
    Context, ListState, MapState, StatefulProcessor, Timer, UserResult, ValueState, read_rows, write_rows,
};
use rillway::{EventTime, Registry, RunOptions, Session, Settings, Trigger};
use rillway_basic::MemoryConnector;
use serde::{Deserialize, Serialize};
use serde_json::json;

const HOUR: i64 = 3_600_000_000;
const LEARNING_RATE: f64 = 0.3;

/// A machine that is silent for a month loses its model.
const MODEL: ValueState<Model> = ValueState::with_ttl("model", Duration::from_secs(30 * 86_400));
/// The errors since the last report.
const ERRORS: ListState<f64> = ListState::new("errors");
/// How many readings each sensor has sent.
const SENSORS: MapState<String, u64> = MapState::new("sensors");

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Model {
    slope: f64,
    base: f64,
}

#[derive(Deserialize)]
struct Reading {
    sensor: String,
    load: f64,
    heat: f64,
    ts: i64,
}

#[derive(Debug, Serialize, Deserialize)]
struct Report {
    machine: String,
    slope: f64,
    mean_error: f64,
    sensors: usize,
}

struct Trainer;

impl StatefulProcessor for Trainer {
    type Key = String;
    type Input = Reading;
    type Initial = Model;
    type Output = Report;

    fn on_initial_state(&self, _machine: &String, models: Vec<Model>, context: &mut Context<'_, Report>) -> UserResult {
        MODEL.set(context, &models[0])
    }

    fn on_rows(&self, _machine: &String, readings: Vec<Reading>, context: &mut Context<'_, Report>) -> UserResult {
        let mut model = MODEL.get(context)?.unwrap_or_default();
        for Reading { sensor, load, heat, ts } in readings {
            let error = heat - (model.slope * load + model.base);
            model =
                Model { slope: model.slope + LEARNING_RATE * error * load, base: model.base + LEARNING_RATE * error };
            ERRORS.push(context, &error.abs())?;
            let sent = SENSORS.get(context, &sensor)?.unwrap_or(0);
            SENSORS.insert(context, &sensor, &(sent + 1))?;
            context.set_timer(Timer::EventTime(EventTime((ts / HOUR + 1) * HOUR)));
        }
        MODEL.set(context, &model)
    }

    fn on_timer(&self, machine: &String, _timer: Timer, context: &mut Context<'_, Report>) -> UserResult {
        let (errors, sensors) = (ERRORS.get(context)?, SENSORS.entries(context)?.len());
        if let Some(model) = MODEL.get(context)?.filter(|_| !errors.is_empty()) {
            let mean_error = errors.iter().sum::<f64>() / errors.len() as f64;
            context.emit(Report { machine: machine.clone(), slope: model.slope, mean_error, sensors });
        }
        ERRORS.clear(context)
    }
}

#[tokio::main]
async fn main() -> UserResult {
    let memory = MemoryConnector::default();
    let session = Session::new(Registry::default().with(memory.clone()), Settings::default())?;
    let readings = session.read_stream("readings").connector("memory").option("max_rows_per_epoch", 30);
    let readings =
        readings.schema("machine STRING, sensor STRING, load DOUBLE, heat DOUBLE, ts TIMESTAMP").load().await?;
    let reading = |minute: i64| {
        let load = (minute * 7 % 10) as f64 / 10.0;
        json!({"machine": "press", "sensor": format!("s{}", minute % 3), "load": load, "heat": 40.0 * load + 20.0, "ts": minute * HOUR / 60})
    };
    memory.push("readings", write_rows(&readings.schema(), &Vec::from_iter((0..300).map(reading)))?);

    let reports = readings
        .with_watermark("ts", "1 minute")?
        .group_by_key("trainer", [col("machine")])
        .event_time("ts")
        .initial_state(session.sql("SELECT 'press' AS machine, 30D AS slope, 25D AS base")?)
        .process("machine STRING, slope DOUBLE, mean_error DOUBLE, sensors INT", Trainer)?;

    let mut options = RunOptions::default();
    (options.trigger, options.drain) = (Trigger::AvailableNow, true);
    reports.write_stream("reports").connector("memory").start(&options).await?.await_termination().await?;

    let mut reports: Vec<Report> = Vec::new();
    for batch in memory.rows("reports").ok_or("the sink was not opened")?.1 {
        reports.extend(read_rows::<Report>(&batch)?);
    }
    reports.iter().for_each(|report| println!("{report:?}"));
    assert!(reports.last().is_some_and(|report| (report.slope - 40.0).abs() < 0.1), "the model finds the true slope");
    Ok(())
}
