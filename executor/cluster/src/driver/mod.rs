//! The driver's side: executors whose tasks run on the cluster.

mod answers;
mod batches;
mod client;
mod cursor;
mod jobs;
mod lanes;
mod light;
mod link;
mod losers;
mod paces;
mod post;
mod relay;
mod shares;
mod stragglers;
mod tables;

use std::sync::Arc;

use parking_lot::Mutex;
use rillway_driver::{Error, Executor, Result};
use rillway_stages::{Parts, Site, Stages};

use self::batches::Batches;
use self::client::Client;
use self::jobs::{Jobs, Survey};
use self::lanes::Lanes;
use self::link::Link;
pub(crate) use self::tables::TABLES;
use crate::protocol::{JobFile, Run};

/// A cluster, and the job that it is to run.
pub struct Cluster {
    /// Of no query.
    jobs: Jobs,
    /// For the first query.
    survey: Mutex<Option<Survey>>,
    partitions: Option<usize>,
}

impl Cluster {
    /// Connects to the scheduler at `url`. Without `partitions` there are one or two for each of the cluster's cores,
    /// and more are made if it outgrows them.
    pub async fn connect(url: &str, job: JobFile, partitions: Option<usize>) -> Result<Self> {
        job.checkpoint()?;
        let jobs = Jobs::new(Arc::new(Client::connect(url.parse()?).await?), Run::of(job));
        Ok(Self { survey: Mutex::new(Some(jobs.start_survey())), jobs, partitions })
    }
}

impl Site for Cluster {
    fn executor(&self, query: &str, parts: Parts) -> Result<Box<dyn Executor>> {
        let stages = Stages::new(&parts.plan, &parts.setup)?;
        if let Some((node, _)) = parts.plan.stateful().first().filter(|_| parts.is_continuous) {
            return Err(Error::Refused(format!(
                "on a cluster the continuous executor runs only stateless plans, and this one has `{}`. Run it in \
                 micro-batches, with --executor microbatch",
                node.label.as_deref().unwrap_or("state")
            )));
        }
        let link = Link::new(&self.jobs, self.survey.lock().take(), query, &parts, stages)?;
        Ok(if parts.is_continuous { Box::new(Lanes::new(link)) } else { Box::new(Batches::new(link, self.partitions)) })
    }
}
