//! What each commit records of the query, and how a restarted query goes on from it.

use std::collections::{BTreeMap, BTreeSet};

use rillway_connector::{EventTime, OutputMode};
use rillway_log::History;
use rillway_state::{Manifest, TableSpec};
use rillway_storage::Folder;
use rillway_upgrade::{Changelog, Fate, Finding, Migration, Output, TableShape, Upgrade, Version, compare};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::watermark::Watermarks;
use crate::{Error, Query, Result, StateTable};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Record {
    mode: OutputMode,
    /// What the query's own sink writes to.
    sink: String,
    sources: BTreeSet<String>,
    /// The columns of each sink, by its name.
    pub(crate) outputs: BTreeMap<String, Output>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    changelog: Option<Changelog>,
    pub(crate) watermarks: Watermarks,
    /// The watermark from before the first epoch that a restart must run again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) replay_watermark: Option<EventTime>,
    pub(crate) tables: BTreeMap<String, RecordedTable>,
    /// What the user is to be told of the restart.
    #[serde(skip)]
    warnings: Vec<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct RecordedTable {
    label: String,
    shape: TableShape,
    /// How readers of the state show it. It has no bearing on a restart.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    hints: Value,
    pub(crate) files: Manifest,
    /// Where its rows come from, if they have yet to be written in its shape and its folder.
    #[serde(skip)]
    pub(crate) inheritance: Option<Inheritance>,
}

/// A stored table that another goes on from.
#[derive(Debug, Clone)]
pub(crate) struct Inheritance {
    pub(crate) spec: TableSpec,
    pub(crate) files: Manifest,
    pub(crate) migration: Migration,
}

impl Record {
    /// The record from which `query` goes on, or the reason that it cannot go on from `history`.
    pub(crate) fn resume(query: &Query, history: &History, checkpoint: &Folder) -> Result<Self> {
        let mut record = Self::fresh(query);
        let Some(stored) = Self::last(history, checkpoint)? else { return Ok(record) };
        let upgrade = record.inherit(query, &stored);
        match upgrade.refusal(query.succession.allows_drop) {
            Some(reason) => Err(refusal(checkpoint, &reason)),
            None => Ok(Self { warnings: upgrade.warnings(), ..record }),
        }
    }

    /// The record of the last commit, if any epoch has been committed.
    pub(crate) fn last(history: &History, checkpoint: &Folder) -> Result<Option<Self>> {
        let Some(commit) = history.last_commit().filter(|commit| commit.next_epoch.0 > 0) else { return Ok(None) };
        Self::deserialize(&commit.state).map(Some).map_err(|error| {
            Error::Refused(format!("the checkpoint {checkpoint} was not written by rillway's driver: {error}"))
        })
    }

    pub(crate) fn fresh(query: &Query) -> Self {
        let tables = query.executor.tables().into_iter().map(|StateTable { spec, label, shape }| {
            let hints = query.hints.get(&spec.name).cloned().unwrap_or_default();
            (spec.name, RecordedTable { label, shape, hints, files: Manifest::default(), inheritance: None })
        });
        Self {
            mode: query.mode,
            sink: query.sinks.get(&query.sink).map(|sink| sink.describe()).unwrap_or_default(),
            sources: query.sources.keys().cloned().collect(),
            outputs: query.succession.outputs.clone(),
            changelog: query.succession.changelog.clone(),
            watermarks: Watermarks::default(),
            replay_watermark: None,
            tables: tables.collect(),
            warnings: Vec::new(),
        }
    }

    /// Takes over what `stored` has for `query`, whose fresh record this is, and says what that comes to.
    pub(crate) fn inherit(&mut self, query: &Query, stored: &Self) -> Upgrade {
        let changelogs = query.sources.iter().filter(|(_, binding)| binding.source.is_changelog());
        let mut upgrade = compare(&stored.version(), &self.version(), &changelogs.map(|it| it.0.clone()).collect());
        let mut refuse = |reason| upgrade.findings.insert(0, Finding::new("the sink", Fate::Refused, reason));
        if self.mode != stored.mode {
            refuse(format!("it was in {} mode, and is now in {} mode", stored.mode, self.mode));
        }
        if self.sink != stored.sink {
            refuse(format!("it wrote to {}, and now writes to {}", stored.sink, self.sink));
        }
        (self.watermarks, self.replay_watermark) = (stored.watermarks.clone(), stored.replay_watermark);
        for (name, table) in &mut self.tables {
            let Some(migration) = upgrade.migrations.remove(name) else { continue };
            let RecordedTable { shape, files, .. } = &stored.tables[&migration.from];
            if migration.from == *name && migration.is_identity() {
                table.files = files.clone();
            } else {
                table.inheritance =
                    Some(Inheritance { spec: spec(&migration.from, shape), files: files.clone(), migration });
            }
        }
        upgrade
    }

    /// Whether epochs would change its state just as they would that of `other`, as far as the records show.
    pub(crate) fn computes_as(&self, other: &Self) -> bool {
        let shapes =
            |record: &Self| serde_json::to_value(Vec::from_iter(record.tables.values().map(|it| &it.shape))).ok();
        self.sources == other.sources && self.tables.keys().eq(other.tables.keys()) && shapes(self) == shapes(other)
    }

    /// Tells the user what starts empty and what is dropped.
    pub(crate) fn announce(&self, query: &str) {
        self.warnings.iter().for_each(|warning| tracing::warn!("the query `{query}` has changed, and {warning}"));
    }

    fn version(&self) -> Version<'_> {
        let tables = self.tables.iter().map(|(name, table)| (name.as_str(), (table.label.as_str(), &table.shape)));
        Version { sources: &self.sources, tables: tables.collect(), changelog: self.changelog.as_ref() }
    }
}

pub(crate) fn refusal(checkpoint: &Folder, reason: &str) -> Error {
    Error::Refused(format!("the checkpoint {checkpoint} belongs to another query: {reason}"))
}

fn spec(name: &str, shape: &TableShape) -> TableSpec {
    let spec = TableSpec::new(name, shape.schema(), shape.key_columns);
    spec.with_id(shape.id_columns).routed_by(shape.routing_columns).expiring_by(shape.expiry_column)
}

impl StateTable {
    /// The table `name`, of the operator that people call `label`.
    pub fn new(name: &str, label: String, shape: TableShape) -> Self {
        Self { spec: spec(name, &shape), label, shape }
    }

    /// The table `name`, from what a commit records of it.
    pub fn from_record(name: &str, recorded: &Value) -> Result<Self> {
        let RecordedTable { label, shape, .. } = RecordedTable::deserialize(recorded).map_err(|error| {
            Error::Refused(format!("the table `{name}` was not recorded by rillway's driver: {error}"))
        })?;
        Ok(Self::new(name, label, shape))
    }

    /// Its operator's kind, such as `aggregate` or `join`.
    pub fn kind(&self) -> &str {
        &self.shape.kind
    }

    /// Which of its operator's tables it is, such as `left`. It is empty for the only one.
    pub fn part(&self) -> &str {
        &self.shape.part
    }
}
