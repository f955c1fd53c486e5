//! All that it takes to start a stored query again.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use rillway::{Error, Executor, Job, Query, Registry, Result, RunOptions, Trigger};
use serde::{Deserialize, Serialize};

/// What messages call a job's text.
pub(crate) const FILE: &str = "the job";

/// Whether a query is to run when the server starts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Wanted {
    Running,
    Stopped,
    Finished,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Definition {
    pub(crate) wanted: Wanted,
    /// The whole job, with each `${NAME}` as it was written.
    pub(crate) sql: Arc<str>,
    /// Which of the job's queries this is.
    pub(crate) query: String,
    pub(crate) trigger: Option<String>,
    pub(crate) executor: Option<String>,
    pub(crate) partitions: Option<usize>,
    pub(crate) drain: bool,
    pub(crate) settings: BTreeMap<String, String>,
    /// The memory sinks that it writes. Their names are tables of the whole server.
    pub(crate) memory_sinks: Vec<String>,
}

impl Definition {
    /// Reads the job afresh, so that nothing of a run that failed is used again.
    pub(crate) async fn load_job(&self, registry: &Registry) -> Result<Job> {
        Job::load(&self.sql, FILE, registry.clone(), self.settings.clone().into_iter().collect()).await
    }

    pub(crate) async fn load(&self, registry: &Registry) -> Result<Query> {
        let job = self.load_job(registry).await?;
        let query = job.queries().iter().find(|query| query.name() == self.query).cloned();
        query.ok_or_else(|| Error::Refused(format!("{FILE} has no query `{}`. Replace the query", self.query)))
    }

    /// How it runs, but for where.
    pub(crate) fn options(&self) -> Result<RunOptions> {
        let is = |text: &str, word: &str| text.trim().eq_ignore_ascii_case(word);
        let mut options = RunOptions::default();
        let is_continuous = self.trigger.as_deref().is_some_and(|trigger| is(trigger, "continuous"));
        options.trigger = match &self.trigger {
            None => Trigger::default(),
            Some(_) if is_continuous => Trigger::Interval(Duration::from_secs(1)),
            Some(trigger) => trigger.parse().map_err(Error::Refused)?,
        };
        options.executor = match self.executor.as_deref() {
            None if is_continuous => Executor::Continuous,
            None => Executor::MicroBatch,
            Some(name) if is(name, "continuous") => Executor::Continuous,
            Some(name) if is(name, "microbatch") && !is_continuous => Executor::MicroBatch,
            Some(name) if is(name, "microbatch") => {
                let reason = "the trigger `continuous` means the continuous executor. Leave out the executor";
                return Err(Error::Refused(reason.to_owned()));
            }
            Some(name) => return Err(Error::Refused(format!("'{name}' is no executor. Use microbatch or continuous"))),
        };
        if self.drain && !matches!(options.trigger, Trigger::Once | Trigger::AvailableNow) {
            let reason = "`drain` would end the stream for good when the server stops. Use it with the trigger once or \
                          available-now";
            return Err(Error::Refused(reason.to_owned()));
        }
        (options.partitions, options.drain) = (self.partitions.unwrap_or(options.partitions), self.drain);
        Ok(options)
    }
}
