//! Makes metrics that have a series for each of the same queries, sources, nodes or tasks.

use crate::view::QueryView;
use crate::{Distribution, Kind, Metric, Series, Value};

pub(crate) type Labels = Vec<(&'static str, String)>;

/// Something that has series: a query, or a part of one.
struct Subject<'a, T> {
    query: &'a QueryView,
    labels: Labels,
    since: f64,
    part: T,
}

/// Adds metrics that have a series for each of the same subjects.
pub(crate) struct Family<'a, T> {
    subjects: Vec<Subject<'a, T>>,
    metrics: &'a mut Vec<Metric>,
}

impl<'a, T> Family<'a, T> {
    pub(crate) fn of<I>(
        queries: &'a [QueryView],
        metrics: &'a mut Vec<Metric>,
        parts: impl Fn(&'a QueryView) -> I,
    ) -> Self
    where
        I: IntoIterator<Item = (Labels, T)>,
    {
        let mut subjects = Vec::new();
        for query in queries {
            for (own, part) in parts(query) {
                let labels = [("query", query.name.clone())].into_iter().chain(own).collect();
                subjects.push(Subject { query, labels, since: query.counted_since, part });
            }
        }
        Self { subjects, metrics }
    }

    /// For what is counted anew in each run.
    pub(crate) fn of_this_run(mut self) -> Self {
        self.subjects.iter_mut().for_each(|subject| subject.since = subject.query.started_at);
        self
    }

    pub(crate) fn add<V: Reading>(
        &mut self,
        kind: Kind,
        name: &'static str,
        help: &'static str,
        read: impl Fn(&T) -> V,
    ) -> &mut Self {
        let series = |Subject { labels, since, part, .. }: &Subject<'_, T>| {
            Some(Series { value: read(part).value()?, labels: labels.clone(), since: *since })
        };
        self.metrics.push(Metric { name, help, kind, series: self.subjects.iter().filter_map(series).collect() });
        self
    }
}

/// What can be a series' value.
pub(crate) trait Reading {
    fn value(self) -> Option<Value>;
}

impl Reading for f64 {
    fn value(self) -> Option<Value> {
        Some(Value::Number(self))
    }
}

impl Reading for u64 {
    fn value(self) -> Option<Value> {
        Some(Value::Number(self as f64))
    }
}

impl Reading for bool {
    fn value(self) -> Option<Value> {
        u64::from(self).value()
    }
}

impl Reading for Distribution {
    fn value(self) -> Option<Value> {
        Some(Value::Distribution(self))
    }
}

impl<T: Reading> Reading for Option<T> {
    fn value(self) -> Option<Value> {
        self?.value()
    }
}
