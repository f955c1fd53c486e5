//! The text of a job, kept in its checkpoint so that a later version can have this one rebuild its state.
//!
//! Under `checkpoint.state_every` a crash leaves epochs to run again, and only the code that first ran them is sure to
//! leave the state that fits their output. The text has no options, since they may be secrets: the later version lends
//! its own, and each epoch's digest proves that they read the same rows.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use rillway_connector::versioned::Versioned;
use rillway_sql::{Statement, outline, parse_job};
use serde::{Deserialize, Serialize};

use crate::{Error, Query, Result, RunOptions, Session};

const FILE: &str = "job.json";

/// The job file that a query is one `INSERT` of.
#[derive(Clone)]
pub(crate) struct Script {
    outline: Arc<str>,
    insert: usize,
    /// The options of each source and table, by its name in lower case.
    options: Arc<BTreeMap<String, Vec<(String, String)>>>,
}

#[derive(PartialEq, Serialize, Deserialize)]
struct Kept {
    sql: String,
    /// Which of the `INSERT`s is the query.
    insert: usize,
    time_zone: String,
    time_to_live: Option<Duration>,
}

impl Versioned for Kept {
    const WHAT: &'static str = "text of a job";
    const VERSION: u64 = 1;
}

impl Script {
    /// The script of each `INSERT` of `sql`, whose statements are `statements`.
    pub(crate) fn each(sql: &str, file: &str, statements: &[Statement]) -> Result<impl Iterator<Item = Self> + use<>> {
        let options = statements.iter().filter_map(|statement| match statement {
            Statement::Source(it) | Statement::Table(it) => Some((it.name.to_lowercase(), it.options.clone())),
            _ => None,
        });
        let (outline, options) = (Arc::<str>::from(outline(sql, file)?), Arc::new(options.collect()));
        Ok((0..usize::MAX).map(move |insert| Self {
            outline: Arc::clone(&outline),
            insert,
            options: Arc::clone(&options),
        }))
    }
}

impl Query {
    /// Keeps the job's text if a crash may leave epochs to run again. The query holds its checkpoint, and has none to run.
    pub(crate) async fn keep_script(&self, options: &RunOptions) -> Result<()> {
        let Some(folder) = self.own_checkpoint(options).filter(|_| self.session.settings.cadence.state.is_some())
        else {
            return Ok(());
        };
        match self.kept() {
            Some(kept) => folder.put(FILE, kept.to_json().to_string().into()).await.map_err(Error::failed),
            None => Ok(()),
        }
    }

    /// Refuses a text that a later release has kept, which this run would otherwise write over.
    pub(crate) async fn check_script(&self, options: &RunOptions) -> Result<()> {
        match self.stored_script(options).await? {
            Some(json) if json["version"].as_u64() > Some(Kept::VERSION) => {
                Kept::from_json(&json).map(drop).map_err(Error::refused)
            }
            _ => Ok(()),
        }
    }

    async fn stored_script(&self, options: &RunOptions) -> Result<Option<serde_json::Value>> {
        let Some(folder) = self.own_checkpoint(options) else { return Ok(None) };
        match folder.get(FILE).await {
            Err(rillway_storage::Error::NotFound(_)) => Ok(None),
            other => Ok(serde_json::from_slice(&other.map_err(Error::failed)?).ok()),
        }
    }

    /// The query as it was in the last run, if that was another text and it fits the checkpoint.
    pub(crate) async fn earlier_version(&self, options: &RunOptions) -> Result<Option<rillway_driver::Query>> {
        let Some(script) = &self.script else { return Ok(None) };
        let kept = self.stored_script(options).await?.and_then(|json| Kept::from_json(&json).ok());
        let Some(kept) = kept.filter(|kept| self.kept().as_ref() != Some(kept)) else { return Ok(None) };
        let quiet = RunOptions { checkpoint: options.checkpoint.clone(), ..RunOptions::default() };
        let build = async {
            let query = self.as_it_was(kept, script).await?;
            query.build(&query.plan()?, &quiet).await
        };
        let mut built = match build.await {
            Err(Error::Refused(_)) => return Ok(None),
            other => other?.0,
        };
        let fit = built.fit(false).await?;
        Ok((!fit.is_changed && fit.staged.is_empty() && built.accept(&fit).is_ok()).then_some(built))
    }

    fn kept(&self) -> Option<Kept> {
        let (script, settings) = (self.script.as_ref()?, &self.session.settings);
        let (time_zone, time_to_live) = (settings.time_zone.clone(), settings.time_to_live);
        Some(Kept { sql: script.outline.to_string(), insert: script.insert, time_zone, time_to_live })
    }

    async fn as_it_was(&self, kept: Kept, script: &Script) -> Result<Self> {
        let mut settings = self.session.settings.clone();
        (settings.time_zone, settings.time_to_live) = (kept.time_zone, kept.time_to_live);
        settings.cadence.state = None;
        let mut session = Session::new(self.session.registry.clone(), settings)?;
        session.sinks.clone_from(&self.session.sinks);
        let mut inserts = Vec::new();
        for mut statement in parse_job(&kept.sql, FILE)?.statements {
            match &mut statement {
                Statement::Insert(_) => {
                    inserts.push(statement);
                    continue;
                }
                Statement::Source(relation) | Statement::Table(relation) => {
                    relation.options = script.options.get(&relation.name.to_lowercase()).cloned().unwrap_or_default();
                }
                _ => {}
            }
            // What cannot be declared any more may have served only another query. If not, planning this one fails.
            let _ = session.declare(vec![statement]).await;
        }
        let job = session.declare(Vec::from_iter(inserts.into_iter().nth(kept.insert))).await?;
        let mut query = job.queries().first().cloned().ok_or_else(|| Error::refused("the kept job lacks the query"))?;
        query.name.clone_from(&self.name);
        Ok(query)
    }
}
