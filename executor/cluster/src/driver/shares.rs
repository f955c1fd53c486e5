//! What each reader gets of an epoch's input, and is told to expect of the next.

use std::collections::BTreeMap;

use rillway_connector::{EventTime, Range, Split};
use rillway_driver::{Result, Work};
use rillway_stages::Stages;

use super::answers::Answers;
use super::paces::{Paces, Sample};
use crate::protocol::{Order, Share};

/// By source.
#[derive(Default)]
pub(super) struct Shares(BTreeMap<String, OfSource>);

#[derive(Default)]
struct OfSource {
    paces: Paces,
    /// The range that is expected, and how it was cut for so many tasks. Those have begun to read it so.
    upcoming: Option<(Range, usize, Vec<Vec<Split>>)>,
}

impl Shares {
    /// The orders of the readers of `work`: up to `tasks` for each source. `worker_of` says who did each task last.
    pub(super) async fn orders<'a>(
        &mut self,
        stages: &Stages,
        work: &Work,
        tasks: usize,
        worker_of: impl Fn(usize) -> Option<&'a str>,
    ) -> Result<Vec<Order>> {
        let mut orders = Vec::new();
        for (name, source) in stages.sources() {
            let Some(range) = work.ranges.get(name) else { continue };
            let horizon = work.horizons.get(name).copied().unwrap_or(EventTime::MAX);
            let workers = Vec::from_iter((0..tasks).map(|number| worker_of(orders.len() + number)));
            let OfSource { paces, upcoming } = self.0.entry(name.clone()).or_default();
            let runs = match upcoming.take().filter(|(expected, then, _)| expected == range && *then == tasks) {
                Some((.., runs)) => runs,
                None => paces.share(source.as_ref(), range, &workers).await?,
            };
            if let Some(range) = work.upcoming.get(name) {
                // A fault in it is for its own epoch to meet.
                let runs = paces.share(source.as_ref(), range, &workers).await;
                *upcoming = runs.ok().map(|runs| (range.clone(), tasks, runs));
            }
            for (number, splits) in runs.into_iter().enumerate() {
                let share = |splits| Share { source: name.clone(), number, splits, horizon };
                let upcoming = upcoming.as_ref().and_then(|(.., runs)| runs.get(number)).cloned().map(share);
                orders.push(Order { task: orders.len(), share: Some(share(splits)), upcoming, base: None });
            }
        }
        Ok(orders)
    }

    /// Learns how fast the workers were that carried out `orders`.
    pub(super) fn note(&mut self, orders: &[Order], answers: &Answers) {
        for (name, OfSource { paces, .. }) in &mut self.0 {
            let own = orders.iter().flat_map(|order| &order.share).zip(&answers.reports);
            let samples = own.filter(|(share, _)| share.source == *name).map(|(share, report)| Sample {
                worker: &report.worker,
                weight: share.weight(),
                millis: report.figures.tasks.iter().map(|task| task.duration_ms).sum(),
            });
            paces.note(&Vec::from_iter(samples));
        }
    }
}
