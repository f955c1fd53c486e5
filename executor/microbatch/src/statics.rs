//! The static tables of a plan: read and indexed once, and again when they are due to refresh.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use rillway_connector::EventTime;
use rillway_driver::Result;
use rillway_operators::JoinTable;
use rillway_planner::plan::TableJoin;

use crate::tasks::failure;

/// Answers the batch queries in a plan's `tables`.
#[async_trait]
pub trait StaticTables: Send + Sync {
    /// All rows of the query at `index`, as of now.
    async fn load(&self, index: usize) -> Result<RecordBatch>;

    /// How often that query is to be answered again, if ever.
    fn refresh_interval(&self, index: usize) -> Option<Duration>;
}

pub(crate) struct Statics {
    pub(crate) loader: Arc<dyn StaticTables>,
    /// Each join, with the processing time from which its table is stale.
    joins: Vec<(TableJoin, EventTime)>,
    pub(crate) tables: Arc<HashMap<usize, Arc<JoinTable>>>,
}

impl Statics {
    pub(crate) fn new(loader: Arc<dyn StaticTables>, joins: &[TableJoin]) -> Self {
        Self {
            loader,
            joins: joins.iter().map(|join| (join.clone(), EventTime::MIN)).collect(),
            tables: Arc::default(),
        }
    }

    pub(crate) async fn refresh(&mut self, now: EventTime) -> Result<()> {
        for (join, stale_at) in self.joins.iter_mut().filter(|(_, stale_at)| *stale_at <= now) {
            let table = JoinTable::new(join, self.loader.load(join.table).await?).map_err(failure)?;
            Arc::make_mut(&mut self.tables).insert(join.table, Arc::new(table));
            let interval =
                self.loader.refresh_interval(join.table).and_then(|interval| i64::try_from(interval.as_micros()).ok());
            *stale_at = interval.map_or(EventTime::MAX, |interval| EventTime(now.0.saturating_add(interval)));
        }
        Ok(())
    }
}
