#![doc = include_str!("../README.md")]

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use futures::{StreamExt, stream};
use rillway_connector::{EventTime, Split};
use rillway_driver::progress::OperatorProgress;
use rillway_driver::{Error, Executor, Outcome, Reading, Result, StateTable, Work};
use rillway_planner::Plan;
use rillway_stages::{
    Context, Delivery, Outlet, Partition, Partitions, Scanner, Setup, Stages, Statics, Tally, share_splits,
};
use rillway_state::Change;

/// The micro-batch executor.
pub struct MicroBatch {
    stages: Arc<Stages>,
    statics: Statics,
    partitions: Partitions,
    threads: usize,
    /// What the epoch that is running has come to so far, and how many outlets it has numbered.
    tally: Tally,
    outlets: usize,
    outcome: Option<Outcome>,
}

struct ScanTask {
    source: String,
    splits: Vec<Split>,
    horizon: EventTime,
    first_outlet: usize,
    /// Its place among the tasks of its source.
    number: usize,
}

impl MicroBatch {
    /// Readies `plan` to run, with empty state.
    pub fn new(plan: &Plan, setup: Setup) -> Result<Self> {
        let stages = Stages::new(plan, &setup)?;
        Ok(Self {
            partitions: Partitions::new(&stages, setup.backend.as_ref())?,
            statics: Statics::new(setup.tables, &stages),
            threads: stages.parallelism(),
            stages: Arc::new(stages),
            tally: Tally::default(),
            outlets: 0,
            outcome: None,
        })
    }

    /// Numbers `count` outlets of this epoch, and gives the first.
    fn number_outlets(&mut self, count: usize) -> usize {
        self.outlets += count;
        self.outlets - count
    }

    fn deliver(&mut self, deliveries: impl IntoIterator<Item = Delivery>) {
        for delivery in deliveries {
            self.tally.deliver(delivery, |stage, partition, input, chunks| {
                self.partitions.0[stage][partition].receive(input, chunks);
            });
        }
    }

    /// Runs `task` on each of `inputs`, each on a thread of its own, and gives their results in order. It waits for all
    /// of them even if one fails.
    async fn run_all<I: Send + 'static, T: Send + 'static>(
        &mut self,
        context: &Context,
        inputs: Vec<I>,
        task: fn(&Stages, &Context, I) -> Result<T>,
    ) -> Result<Vec<T>> {
        let start = |(index, input): (usize, I)| {
            let (stages, context) = (Arc::clone(&self.stages), context.clone());
            async move { (index, tokio::task::spawn_blocking(move || task(&stages, &context, input)).await) }
        };
        let starts: Vec<_> = inputs.into_iter().enumerate().map(start).collect();
        let mut results: Vec<_> = stream::iter(starts).buffer_unordered(self.threads).collect().await;
        results.sort_by_key(|(index, _)| *index);
        results.into_iter().map(|(_, result)| result.map_err(|error| Error::Data(error.to_string()))?).collect()
    }
}

fn scan(stages: &Stages, context: &Context, task: ScanTask) -> Result<(String, Reading, Vec<Delivery>)> {
    let mut scanner = Scanner::new(stages, &task.source, task.first_outlet).numbered(task.number);
    Ok((task.source.clone(), scanner.read(context, &task.splits, task.horizon)?, scanner.finish(context)?))
}

fn run_stage(
    stages: &Stages,
    context: &Context,
    (stage, mut partition, outlet): (usize, Partition, usize),
) -> Result<(Partition, Option<Delivery>)> {
    let mut outlet = Outlet::of_stage(stages, stage, outlet);
    partition.run(stages, context, &mut outlet)?;
    Ok((partition, outlet.finish(context)?))
}

#[async_trait]
impl Executor for MicroBatch {
    fn tables(&self) -> Vec<StateTable> {
        self.stages.tables()
    }

    fn restore(&mut self, table: &str, change: &Change) -> Result<()> {
        self.partitions.restore(&self.stages, table, change)
    }

    async fn prepare(&mut self, now: EventTime) -> Result<()> {
        self.statics.refresh(now).await
    }

    async fn read(&mut self, work: &Work) -> Result<BTreeMap<String, Reading>> {
        self.statics.refresh(work.processing_time).await?;
        let (stages, context) = (Arc::clone(&self.stages), Context::new(work, work.watermark, &self.statics));
        let seeds = self.statics.seed(&stages, &context).await?;
        self.deliver(seeds);
        self.outlets = 0;
        let mut tasks = Vec::new();
        for (name, source) in stages.sources() {
            let Some(range) = work.ranges.get(name) else { continue };
            let horizon = work.horizons.get(name).copied().unwrap_or(EventTime::MAX);
            let shares = share_splits(source.split(range, self.threads).await?, self.threads);
            for (number, splits) in shares.into_iter().enumerate() {
                let first_outlet = self.number_outlets(Scanner::outlets(&stages, name));
                tasks.push(ScanTask { source: name.clone(), splits, horizon, first_outlet, number });
            }
        }
        let mut readings = BTreeMap::<_, Reading>::new();
        for (name, reading, deliveries) in self.run_all(&context, tasks, scan).await? {
            readings.entry(name).or_default().add(reading);
            self.deliver(deliveries);
        }
        Ok(readings)
    }

    async fn advance(&mut self, work: &Work, watermark: EventTime) -> Result<()> {
        let context = Context::new(work, watermark, &self.statics);
        for stage in (0..self.stages.count()).rev() {
            let partitions = std::mem::take(&mut self.partitions.0[stage]);
            let outlets = self.number_outlets(partitions.len())..;
            let tasks = partitions.into_iter().zip(outlets).map(|(partition, outlet)| (stage, partition, outlet));
            for (mut partition, delivery) in self.run_all(&context, tasks.collect(), run_stage).await? {
                partition.end_epoch(&mut self.tally);
                self.partitions.0[stage].push(partition);
                self.deliver(delivery);
            }
        }
        self.outcome = Some(std::mem::take(&mut self.tally).into_outcome(&self.stages));
        Ok(())
    }

    async fn next_outcome(&mut self, _unfinished: usize) -> Result<Option<Outcome>> {
        Ok(self.outcome.take())
    }

    async fn inspect(&mut self, inspection: &Arc<rillway_driver::Inspection>) -> Result<bool> {
        self.partitions.show(inspection).await.map(|()| true)
    }

    fn operators(&self) -> Vec<OperatorProgress> {
        self.partitions.operators(&self.stages)
    }

    fn wakes_at(&self) -> Option<EventTime> {
        self.partitions.wakes_at(&self.stages)
    }
}
