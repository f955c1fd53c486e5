//! Running a query's operators outside the process that drives it.

use std::collections::BTreeMap;
use std::sync::Arc;

use rillway_connector::Sink;
use rillway_driver::{Executor, Result};
use rillway_planner::Plan;
use rillway_storage::Folder;

use crate::Setup;

/// All that an executor is made from. Nothing in it has been opened.
pub struct Parts {
    /// The plan.
    pub plan: Plan,
    /// What it needs around it.
    pub setup: Setup,
    /// The query's own sink and those for bad and late rows, by name.
    pub sinks: BTreeMap<String, Arc<dyn Sink>>,
    /// The query's folder in the checkpoint.
    pub checkpoint: Option<Folder>,
    /// Whether rows are to move on as they arrive.
    pub is_continuous: bool,
    /// Whether the query's own sink shows rows as they are made.
    pub shows_at_once: bool,
}

/// A place to run operators, such as a cluster.
pub trait Site: Send + Sync {
    /// An executor there for the query of this name, or the reason that it cannot run there.
    fn executor(&self, query: &str, parts: Parts) -> Result<Box<dyn Executor>>;
}
