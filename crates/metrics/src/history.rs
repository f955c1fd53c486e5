//! A query's recent past, for charts. It is written as events come, and the silence between them is filled in on reading.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::meter::{Micros, SECOND, seconds};
use crate::view::PHASES;

/// How far back a history goes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[non_exhaustive]
pub enum Span {
    /// Five minutes, by the second.
    #[default]
    #[serde(rename = "5m")]
    Minutes,
    /// An hour, by 15 seconds.
    #[serde(rename = "1h")]
    Hour,
    /// A day, by 6 minutes.
    #[serde(rename = "24h")]
    Day,
}

/// The width and the number of the buckets of each [`Span`].
const TIERS: [(Micros, i64); 3] = [(SECOND, 300), (15 * SECOND, 240), (360 * SECOND, 240)];

/// A stretch of a query's past. Rates are per second.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Point {
    /// Its end, in seconds since 1970.
    pub at: f64,
    /// The rate of rows read.
    pub rows_in: f32,
    /// The rate of rows written.
    pub rows_out: f32,
    /// The rate of late rows.
    pub late_rows: f32,
    /// The rate of bad records.
    pub bad_rows: f32,
    /// The mean seconds of each of [`PHASES`] in its epochs, if it had any.
    pub phases: Option<[f32; PHASES.len()]>,
    /// The rows in state at its end.
    pub state_rows: u64,
    /// About how much memory those took.
    pub state_bytes: u64,
    /// The sources' backlog at its end.
    pub backlog: u64,
    /// How many seconds the watermark was behind the clock then.
    pub watermark_lag: Option<f64>,
}

/// What adds up over time.
#[derive(Debug, Clone, Default)]
pub(crate) struct Flows {
    pub(crate) epochs: u64,
    pub(crate) rows_in: u64,
    pub(crate) rows_out: u64,
    pub(crate) late_rows: u64,
    pub(crate) bad_rows: u64,
    pub(crate) phases: [f64; PHASES.len()],
}

/// What stays as it is until it is changed.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct Levels {
    pub(crate) state_rows: u64,
    pub(crate) state_bytes: u64,
    pub(crate) backlog: u64,
    pub(crate) watermark: Option<Micros>,
}

struct Bucket {
    /// Its start, over its width.
    number: i64,
    flows: Flows,
    levels: Levels,
}

pub(crate) struct History {
    began: Micros,
    /// Only buckets in which something happened. One that is too old stays for its levels.
    tiers: [VecDeque<Bucket>; TIERS.len()],
}

impl History {
    pub(crate) fn new(now: Micros) -> Self {
        Self { began: now, tiers: Default::default() }
    }

    pub(crate) fn record(&mut self, now: Micros, flows: &Flows, levels: Levels) {
        for (buckets, (width, count)) in self.tiers.iter_mut().zip(TIERS) {
            let number = now.div_euclid(width);
            match buckets.back_mut() {
                Some(last) if last.number >= number => {
                    last.flows.add(flows);
                    last.levels = levels;
                }
                Some(last) if flows.epochs == 0 && last.levels == levels => {}
                _ => {
                    while buckets.get(1).is_some_and(|second| second.number < number - count) {
                        buckets.pop_front();
                    }
                    buckets.push_back(Bucket { number, flows: flows.clone(), levels });
                }
            }
        }
    }

    /// The whole stretches up to `now`. Each is at least `period` long where the span allows, so that it holds an epoch.
    pub(crate) fn read(&self, span: Span, period: Micros, now: Micros) -> Vec<Point> {
        let (width, count) = TIERS[span as usize];
        let together = ((period + width - 1) / width).clamp(1, count / 10);
        let length = width * together;
        let end = now.div_euclid(length);
        let mut buckets = self.tiers[span as usize].iter().peekable();
        let mut levels = Levels::default();
        let point = |stretch: i64| {
            let mut flows = Flows::default();
            while let Some(bucket) = buckets.next_if(|bucket| bucket.number < (stretch + 1) * together) {
                levels = bucket.levels;
                if bucket.number >= stretch * together {
                    flows.add(&bucket.flows);
                }
            }
            let at = (stretch + 1) * length;
            let rate = |count: u64| (count as f64 / seconds(length.min((at - self.began).max(SECOND)))) as f32;
            Point {
                at: seconds(at),
                rows_in: rate(flows.rows_in),
                rows_out: rate(flows.rows_out),
                late_rows: rate(flows.late_rows),
                bad_rows: rate(flows.bad_rows),
                phases: (flows.epochs > 0).then(|| flows.phases.map(|time| (time / flows.epochs as f64) as f32)),
                state_rows: levels.state_rows,
                state_bytes: levels.state_bytes,
                backlog: levels.backlog,
                watermark_lag: levels.watermark.map(|watermark| seconds(at - watermark)),
            }
        };
        ((end - count / together).max(self.began.div_euclid(length))..end).map(point).collect()
    }
}

impl Flows {
    fn add(&mut self, more: &Self) {
        self.epochs += more.epochs;
        self.rows_in += more.rows_in;
        self.rows_out += more.rows_out;
        self.late_rows += more.late_rows;
        self.bad_rows += more.bad_rows;
        self.phases.iter_mut().zip(more.phases).for_each(|(total, time)| *total += time);
    }
}
