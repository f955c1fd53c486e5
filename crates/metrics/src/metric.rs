//! A metric as plain data.

/// One metric of all queries.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Metric {
    /// Its name, the same in Prometheus and in OpenTelemetry.
    pub name: &'static str,
    /// What it means.
    pub help: &'static str,
    /// How it moves.
    pub kind: Kind,
    /// Its values.
    pub series: Vec<Series>,
}

/// How a metric moves.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// It only rises.
    Counter,
    /// It goes up and down.
    Gauge,
    /// It counts observations by their size.
    Histogram,
}

/// A metric's value for one set of labels.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Series {
    /// The labels, of which the first is `query`.
    pub labels: Vec<(&'static str, String)>,
    /// When counting began, in seconds since 1970.
    pub since: f64,
    /// The value.
    pub value: Value,
}

/// The value of a series.
#[derive(Debug, Clone, PartialEq)]
pub enum Value {
    /// That of a counter or a gauge.
    Number(f64),
    /// That of a histogram.
    Distribution(Distribution),
}

/// Lengths of time, counted by size.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Distribution {
    /// How many were at most each of [`Self::BOUNDS`] and more than the one before, and then how many were more than all.
    pub counts: [u64; Self::BOUNDS.len() + 1],
    /// Their sum.
    pub sum: f64,
}

impl Distribution {
    /// The upper bounds of the buckets, in seconds.
    pub const BOUNDS: [f64; 12] = [0.001, 0.0025, 0.01, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 30.0, 120.0, 600.0];

    pub(crate) fn add(&mut self, seconds: f64) {
        self.counts[Self::BOUNDS.partition_point(|&bound| bound < seconds)] += 1;
        self.sum += seconds;
    }
}
