//! The static tables of a plan: read and indexed once, and again when they are due to refresh.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use rillway_connector::{Epoch, EventTime};
use rillway_driver::progress::Figures;
use rillway_driver::{Error, Result};
use rillway_operators::{Chunk, JoinTable, StepContext};
use rillway_planner::plan::TableJoin;

use crate::context::failure;
use crate::graph::count;
use crate::{Context, Delivery, Outlet, Stages};

/// Answers the batch queries in a plan's `tables`.
#[async_trait]
pub trait StaticTables: Send + Sync {
    /// All rows of the query at `index`, as of now.
    async fn load(&self, index: usize) -> Result<RecordBatch>;

    /// How often that query is to be answered again, if ever.
    fn refresh_interval(&self, index: usize) -> Option<Duration>;

    /// The processing time from which an answer given at `now` is stale.
    fn stale_at(&self, index: usize, now: EventTime) -> EventTime {
        let interval = self.refresh_interval(index).and_then(|interval| i64::try_from(interval.as_micros()).ok());
        interval.map_or(EventTime::MAX, |interval| EventTime(now.0.saturating_add(interval)))
    }
}

/// The static tables of a plan.
pub struct Statics {
    loader: Arc<dyn StaticTables>,
    /// Each join, with the processing time from which its table is stale.
    joins: Vec<(TableJoin, EventTime)>,
    pub(crate) tables: Arc<HashMap<usize, Arc<JoinTable>>>,
}

impl Statics {
    /// Readies the tables of `stages`, without reading any.
    pub fn new(loader: Arc<dyn StaticTables>, stages: &Stages) -> Self {
        Self {
            loader,
            joins: stages.table_joins.iter().map(|join| (join.clone(), EventTime::MIN)).collect(),
            tables: Arc::default(),
        }
    }

    /// Reads the tables that have not been read, or are stale at `now`.
    pub async fn refresh(&mut self, now: EventTime) -> Result<()> {
        for (join, stale_at) in self.joins.iter_mut().filter(|(_, stale_at)| *stale_at <= now) {
            let table = JoinTable::new(join, self.loader.load(join.table).await?).map_err(failure)?;
            Arc::make_mut(&mut self.tables).insert(join.table, Arc::new(table));
            *stale_at = self.loader.stale_at(join.table, now);
        }
        Ok(())
    }

    /// Sends each initial state on its way, if `context` is that of a query's very first step. They are bound for stages,
    /// so their outlets need no numbers.
    pub async fn seed(&self, stages: &Arc<Stages>, context: &Context) -> Result<Vec<Delivery>> {
        let mut deliveries = Vec::new();
        let is_first = context.tick.epoch == Epoch(0) && context.tick.step == 0;
        for (seed, (table, _)) in stages.seeds.iter().enumerate().filter(|_| is_first) {
            let (rows, stages, context) = (self.loader.load(*table).await?, Arc::clone(stages), context.clone());
            let send = move || {
                let route = &stages.seeds[seed].1;
                let mut outlet = Outlet::new(&stages, &route.to, 0);
                let mut steps = StepContext::new(context.tick, &context.tables);
                let mut out = |chunk| outlet.push(&context, chunk);
                context.enter(|| route.pipeline.run(Chunk::insert(rows), &mut steps, &mut out))?;
                let mut figures = Figures::default();
                count(&route.probes, &steps.passed, &mut figures);
                outlet.pass_on().map(|rows| rows.into_iter().chain([Delivery::Figures(figures)]))
            };
            deliveries
                .extend(tokio::task::spawn_blocking(send).await.map_err(|error| Error::Data(error.to_string()))??);
        }
        Ok(deliveries)
    }
}
