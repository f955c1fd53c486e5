//! How a query would go on from its checkpoint, found without changing anything.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rillway_connector::{Epoch, Sink, SinkContext};
use rillway_log::History;
use rillway_upgrade::{Changelog, Fate, Finding, Output, Upgrade};

use crate::history::writers;
use crate::inputs::Inputs;
use crate::record::{Record, refusal};
use crate::{Query, Result, state_folder};

/// What a query needs in order to take over from another version of itself, and to hand over to the next.
#[derive(Clone, Default)]
pub struct Succession {
    /// Whether it may go on without state that it cannot use, or that it would need.
    pub allows_drop: bool,
    /// The columns of each sink, by its name.
    pub outputs: BTreeMap<String, Output>,
    /// What its own sink gets, if that includes deletes.
    pub changelog: Option<Changelog>,
    /// For each of [`Fit::staged`], the sink as it is for those columns.
    pub earlier_sinks: BTreeMap<String, Arc<dyn Sink>>,
}

/// How a query fits its checkpoint.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Fit {
    /// What becomes of the sources and the state.
    pub upgrade: Upgrade,
    /// Whether the last run ended before it had saved its state, so that epochs must run again.
    pub replays: bool,
    /// Whether epochs would change the state otherwise than they did in the last run.
    pub is_changed: bool,
    /// The sinks that may still have to publish rows of other columns than they now get, with those columns.
    pub staged: BTreeMap<String, Output>,
}

impl Query {
    /// Reads the checkpoint, which may be in use, and says what [`recover`](Self::recover) would do with it. With
    /// `asks_sources`, each source that can be asked without effect is shown its position.
    pub async fn fit(&mut self, asks_sources: bool) -> Result<Fit> {
        let Some(folder) = self.checkpoint.clone() else { return Ok(Fit::default()) };
        let history = History::read(&folder).await?;
        if let Err(error @ rillway_log::Error::TooNew { .. }) = crate::Connectors::read(&folder).await {
            return Err(error.into());
        }
        let Some(stored) = Record::last(&history, &folder)? else { return Ok(Fit::default()) };
        for (name, table) in &stored.tables {
            table.files.check_version(&state_folder(&folder).child(name)).await?;
        }
        let mut record = Record::fresh(self);
        let mut fit = Fit {
            upgrade: record.inherit(self, &stored),
            replays: history.last_commit().is_some_and(|commit| commit.replay_from.is_some()),
            is_changed: !record.computes_as(&stored),
            staged: BTreeMap::new(),
        };
        let is_open = fit.upgrade.refusal(true).is_none();
        let mut refuse =
            |subject: String, why: String| fit.upgrade.findings.push(Finding::new(subject, Fate::Refused, why));
        for table in record.tables.values() {
            if let (Some(inheritance), true) = (&table.inheritance, is_open)
                && let Some(reason) = inheritance.obstacle(&folder).await?
            {
                refuse("a wider type".to_owned(), reason);
            }
        }
        for (name, binding) in &self.sources {
            if !asks_sources || binding.source.consumes_input() {
                continue;
            }
            match Inputs::open(&BTreeMap::from([(name.clone(), binding.clone())]), &history).await {
                Err(error) if error.is_refusal() => refuse(format!("the position of `{name}`"), error.to_string()),
                other => other.map(drop)?,
            }
        }
        for name in waiting_sinks(&history) {
            let Some(sink) = self.sinks.get(name) else {
                let reason = "rows for it may not have been published. Run the job once more with that sink";
                refuse(format!("leaving out the sink `{name}`"), reason.to_owned());
                continue;
            };
            let earlier = stored.outputs.get(name).filter(|&earlier| record.outputs.get(name) != Some(earlier));
            fit.staged.extend(earlier.filter(|_| !sink.publishes_any_columns()).map(|it| (name.clone(), it.clone())));
        }
        Ok(fit)
    }

    /// Refuses what `fit`, which is its own, does not allow.
    pub fn accept(&self, fit: &Fit) -> Result<()> {
        match self.checkpoint.as_ref().zip(fit.upgrade.refusal(self.succession.allows_drop)) {
            Some((checkpoint, reason)) => Err(refusal(checkpoint, &reason)),
            None => Ok(()),
        }
    }
}

impl Succession {
    /// Publishes the rows of the sink `name` that an earlier version staged under other columns, if there are any.
    /// `retained` is what the sink is told to keep for rollbacks.
    pub(crate) async fn publish_earlier(
        &self,
        name: &str,
        context: &SinkContext,
        history: &History,
        retained: Option<Epoch>,
    ) -> Result<()> {
        let Some(sink) = self.earlier_sinks.get(name) else { return Ok(()) };
        let sink = sink.open(context.clone()).await?;
        if let Some(from) = retained {
            sink.retain(from).await?;
        }
        let sinks = BTreeMap::from([(name.to_owned(), sink)]);
        for commit in Vec::from_iter(history.unpublished().filter(|commit| !commit.epochs.is_empty())) {
            crate::committer::publish(&sinks, commit).await?;
        }
        Ok(())
    }
}

/// The sinks that have rows in commits which are not known to have been published.
fn waiting_sinks(history: &History) -> BTreeSet<&String> {
    writers(history.unpublished().flat_map(|commit| &commit.epochs)).collect()
}
