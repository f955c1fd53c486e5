//! What stands between a changed query and its checkpoint, settled before anything in the checkpoint changes.

use std::fmt;

use rillway_driver::{Fate, Finding, Output, Succession, Upgrade, folder_name};
use rillway_planner::Plan;

use crate::relation::Relation;
use crate::{Error, Job, Query, Result, RunOptions, owner};

/// What a start would do with the checkpoint of one query.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Forecast {
    /// The query's name.
    pub query: String,
    /// The fate of each source, table and column.
    pub upgrade: Upgrade,
    /// Why the start would be refused, if it would.
    pub refusal: Option<Error>,
}

/// A query that has been built, and held against its checkpoint.
pub(crate) struct Takeover {
    forecast: Forecast,
    /// The version of the query that must first rebuild the state that it did not save.
    earlier: Option<rillway_driver::Query>,
}

impl Job {
    /// Says for each query what a start with `options` would keep, migrate, start empty or drop. It changes nothing, and
    /// the job may be running.
    pub async fn forecast(&self, options: &RunOptions) -> Result<Vec<Forecast>> {
        if let Some(folder) = &options.checkpoint {
            owner::check_owner(folder, self.queries()).await?;
        }
        let mut forecasts = Vec::new();
        for query in self.queries() {
            let mut built = query.build(&query.plan()?, options).await?.0;
            forecasts.push(query.takeover(&mut built, options, true).await?.forecast);
        }
        Ok(forecasts)
    }
}

impl Query {
    /// Like [`Job::forecast`], for a start of this query by itself.
    pub async fn forecast(&self, options: &RunOptions) -> Result<Forecast> {
        Ok(Job::new(vec![self.clone()])?.forecast(options).await?.remove(0))
    }

    /// Holds `built`, which is this query, against its checkpoint. Nothing outside the process changes.
    pub(crate) async fn takeover(
        &self,
        built: &mut rillway_driver::Query,
        options: &RunOptions,
        asks_sources: bool,
    ) -> Result<Takeover> {
        let mut fit = built.fit(asks_sources).await.map_err(|error| self.unfit(error))?;
        self.check_script(options).await?;
        let mut refuse =
            |subject: &str, reason| fit.upgrade.findings.push(Finding::new(subject, Fate::Refused, reason));
        let earlier = if fit.replays { self.earlier_version(options).await? } else { None };
        if fit.replays && fit.is_changed && earlier.is_none() {
            let reason = "the last run ended before it had saved its state, which only the query as it was can rebuild. \
                          Run that once more and stop it";
            refuse("a change now", reason.to_owned());
        }
        let staged = if earlier.is_some() { Default::default() } else { std::mem::take(&mut fit.staged) };
        for (name, output) in &staged {
            let declared = if *name == self.sink.name { &self.sink } else { self.session.sink(name)? };
            match declared.make(output.schema(), &output.keys, &self.session.settings.time_zone).await {
                Ok(sink) => drop(built.succession.earlier_sinks.insert(name.clone(), sink)),
                Err(Error::Refused(reason)) => refuse(
                    &format!("the change of the sink `{name}`"),
                    format!("it may still have to publish rows of the earlier columns, but {reason}"),
                ),
                Err(failure) => return Err(failure),
            }
        }
        let refusal = built.accept(&fit).err().map(|error| self.unfit(error));
        Ok(Takeover { forecast: Forecast { query: self.name.clone(), upgrade: fit.upgrade, refusal }, earlier })
    }

    /// What the driver needs in order to tell `plan` from other versions.
    pub(crate) fn succession(&self, plan: &Plan, options: &RunOptions) -> Succession {
        let own = (self.sink.name.clone(), Output::new(&plan.root.schema, plan.keys.clone()));
        // The columns of dead letters never change.
        let others = Relation::sources_in(&self.logical).into_iter().filter_map(|source| {
            Some((source.late_rows?, Output::new(&plan.late_rows.get(&source.name)?.schema, Vec::new())))
        });
        let (outputs, changelog) = (others.chain([own]).collect(), plan.changelog.clone());
        Succession { allows_drop: options.allow_drop, outputs, changelog, ..Succession::default() }
    }

    /// Its own folder of the job's checkpoint.
    pub(crate) fn own_checkpoint(&self, options: &RunOptions) -> Option<rillway_storage::Folder> {
        options.checkpoint.as_ref().map(|folder| folder.child(&folder_name(&self.name)))
    }
}

impl Takeover {
    /// Itself, unless the query is refused.
    pub(crate) fn accepted(self) -> Result<Self> {
        self.forecast.refusal.clone().map_or(Ok(self), Err)
    }

    /// Has the earlier version save what it left unsaved. It reads no new input.
    pub(crate) async fn begin(self) -> Result<()> {
        let Some(earlier) = self.earlier else { return Ok(()) };
        earlier.recover().await.map(drop).map_err(Error::from)
    }
}

impl fmt::Display for Forecast {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.upgrade.findings.is_empty() {
            return writeln!(f, "{}: the checkpoint has no epoch of it, so it starts from nothing", self.query);
        }
        write!(f, "{}: at a restart\n{}", self.query, self.upgrade)
    }
}
