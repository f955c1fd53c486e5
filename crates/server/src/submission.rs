//! Takes in a job: all of its queries start, or nothing changes.

use std::collections::BTreeMap;
use std::sync::Arc;

use rillway::{Error, Query, Ready, Result};
use rillway_sql::{Statement, parse_job};
use serde::Deserialize;

use crate::definition::{Definition, FILE, Wanted};
use crate::entry::Entry;
use crate::server::{carried_through, closed};
use crate::store::checked_name;
use crate::supervisor::contained;
use crate::{QueryInfo, Server, Status, secrets, sql};

/// A job, and how to run it. As JSON it is the body of `POST /api/queries`.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[non_exhaustive]
pub struct Submission {
    /// The job's statements. Each `INSERT` becomes a query.
    pub sql: String,
    /// The name of the job's only query. By default a query is named after its sink.
    pub name: Option<String>,
    /// When epochs start, as `rillway run --trigger` spells it.
    pub trigger: Option<String>,
    /// `microbatch` or `continuous`.
    pub executor: Option<String>,
    /// Into how many partitions work is cut.
    pub partitions: Option<usize>,
    /// Whether the stream ends when the trigger `once` or `available-now` is done.
    #[serde(default)]
    pub drain: bool,
    /// Settings that override the job's `SET` statements.
    #[serde(default)]
    pub settings: BTreeMap<String, String>,
    /// Whether a query of the same name gives way, and hands on its checkpoint.
    #[serde(default)]
    pub replace: bool,
    /// Whether state that the new code has no use for may be dropped.
    #[serde(default)]
    pub allow_drop: bool,
}

impl Submission {
    /// The job `sql`, run as by default.
    pub fn new(sql: impl Into<String>) -> Self {
        Self { sql: sql.into(), ..Self::default() }
    }
}

/// One query of a job.
struct Candidate {
    name: String,
    query: Query,
    plan: String,
    warnings: Vec<String>,
    definition: Definition,
}

/// What it takes to go back to before a query was changed.
struct Undo {
    entry: Arc<Entry>,
    file: Option<Vec<u8>>,
    had_checkpoint: bool,
}

impl Server {
    /// Stores and starts the queries of a job. If any is refused none starts, and those that they were to replace go on.
    pub async fn submit(&self, submission: Submission) -> Result<Vec<QueryInfo>> {
        carried_through(self.clone().install(submission)).await
    }

    async fn install(self, submission: Submission) -> Result<Vec<QueryInfo>> {
        self.store()?;
        let mut candidates = contained(self.read(&submission)).await?;
        let names: Vec<_> = candidates.iter().map(|candidate| candidate.name.clone()).collect();
        let sinks = candidates.iter().flat_map(|candidate| candidate.definition.memory_sinks.clone());
        let _turn = self.turn(sinks.chain(names.clone()).collect()).await?;
        for candidate in &mut candidates {
            self.claim(candidate, submission.replace, &names).await?;
            candidate.warnings = contained(self.forecast(candidate, submission.allow_drop)).await?;
        }
        let mut undos = Vec::new();
        let ready = contained(self.take_over(&candidates, submission.allow_drop, &mut undos)).await;
        let ready = match ready {
            Ok(ready) => ready,
            Err(error) => {
                for undo in undos {
                    self.undo(undo).await;
                }
                return Err(error);
            }
        };
        let mut started = Vec::new();
        for ((Candidate { query, plan, warnings, definition, .. }, ready), Undo { entry, .. }) in
            candidates.into_iter().zip(ready).zip(undos)
        {
            let (handle, replaced) = (ready.run(), entry.definition.lock().clone());
            entry.define(definition.clone());
            self.forget_rows(replaced);
            entry.info.send_modify(|info| (info.error, info.warnings, info.restarts) = (None, warnings, 0));
            entry.set_running(query, handle.clone(), Some(plan));
            self.keep_running(&entry, definition, Some(handle));
            started.push(entry.snapshot());
        }
        Ok(started)
    }

    async fn read(&self, submission: &Submission) -> Result<Vec<Candidate>> {
        sql::check_length(&submission.sql)?;
        let statements = parse_job(&submission.sql, FILE)?.statements;
        secrets::check(&statements)?;
        let inserts: Vec<_> =
            statements.iter().filter_map(|it| if let Statement::Insert(it) = it { Some(it) } else { None }).collect();
        if inserts.is_empty() {
            let reason = "a server keeps no declarations between requests. Send them together with their INSERT";
            return Err(Error::Refused(reason.to_owned()));
        } else if inserts.len() > 1 && submission.name.is_some() {
            let reason = "a name is for one INSERT. Leave it out, and each query is named after its sink";
            return Err(Error::Refused(reason.to_owned()));
        }
        let common = Definition {
            wanted: Wanted::Running,
            sql: submission.sql.as_str().into(),
            query: String::new(),
            trigger: submission.trigger.clone(),
            executor: submission.executor.clone(),
            partitions: submission.partitions,
            drain: submission.drain,
            settings: submission.settings.clone(),
            memory_sinks: Vec::new(),
        };
        common.options()?;
        let (job, mut candidates) = (common.load_job(self.registry()).await?, Vec::new());
        for (query, insert) in job.queries().iter().zip(inserts) {
            let name = checked_name(submission.name.as_deref().unwrap_or(query.name()))?;
            let memory_sinks = memory_sinks(&statements, &insert.sink);
            let definition = Definition { query: query.name().to_owned(), memory_sinks, ..common.clone() };
            let query = query.clone().shown_as(&name);
            candidates.push(Candidate { plan: query.explain().await?, warnings: Vec::new(), name, query, definition });
        }
        Ok(candidates)
    }

    /// Refuses a query whose name, or that of a memory sink, is not to be had. `names` are all those of its job.
    async fn claim(&self, candidate: &Candidate, replaces: bool, names: &[String]) -> Result<()> {
        let Candidate { name, definition, .. } = candidate;
        for sink in &definition.memory_sinks {
            if let Some(other) = self.writer_of(sink, names) {
                let other = &other.name;
                return Err(Error::Refused(format!("the query `{other}` has a memory sink `{sink}`. Rename this one")));
            }
        }
        match self.entry(name) {
            Ok(entry) if entry.is_stored() && replaces => Ok(()),
            Ok(entry) if entry.is_stored() => Err(Error::Refused(format!(
                "there is a query `{name}` already. Use another name, or, to run this job on its checkpoint, CREATE OR \
                 REPLACE QUERY (\"replace\": true in JSON)"
            ))),
            _ => self.make_room_for(name).await,
        }
    }

    /// Holds a query against its checkpoint while the one that it replaces still runs, and gives the warnings.
    async fn forecast(&self, candidate: &Candidate, allows_drop: bool) -> Result<Vec<String>> {
        let Candidate { name, query, definition, .. } = candidate;
        self.store()?.finish_dropping(name).await?;
        let mut options = self.options(name, definition)?;
        (options.allow_drop, options.observer) = (allows_drop, None);
        let forecast = self.closing().run_until_cancelled(query.forecast(&options)).await.ok_or_else(closed)??;
        forecast.refusal.map_or_else(|| Ok(forecast.upgrade.warnings()), Err)
    }

    /// Stores each query and loads its state. None has read any input when this returns.
    async fn take_over(
        &self,
        candidates: &[Candidate],
        allows_drop: bool,
        undos: &mut Vec<Undo>,
    ) -> Result<Vec<Ready>> {
        let (store, closing, mut ready) = (self.store()?, self.closing(), Vec::new());
        for Candidate { name, query, definition, .. } in candidates {
            let entry = self.entry(name).unwrap_or_else(|_| Entry::new(name, true, Some(store.checkpoint(name))));
            // The new run does again whatever the old one left unfinished.
            let _ = entry.halt().await;
            let file = store.bytes(name).await;
            let file = file.inspect_err(|_| self.go_on(&entry))?;
            self.list(&entry)?;
            entry.set_status(Status::Starting);
            undos.push(Undo { entry, file, had_checkpoint: store.has_checkpoint(name) });
            // Stored first, since after a crash the checkpoint may suit only the new code.
            store.write(name, definition).await?;
            let mut options = self.options(name, definition)?;
            options.allow_drop = allows_drop;
            ready.push(closing.run_until_cancelled(query.recover(&options)).await.ok_or_else(closed)??);
        }
        Ok(ready)
    }

    async fn undo(&self, Undo { entry, file, had_checkpoint }: Undo) {
        let (name, is_new) = (&entry.name, file.is_none());
        let restore = async {
            let store = self.store()?;
            if !had_checkpoint {
                store.delete_checkpoint(name).await?;
            }
            store.restore(name, file).await
        };
        if let Err(error) = restore.await {
            tracing::warn!(query = %name, "the query `{name}` was refused, and is still stored: {error}");
        }
        if is_new && entry.definition.lock().is_none() { self.unlist(&entry) } else { self.go_on(&entry) }
    }

    /// Has a query that was halted for a change that did not happen go on as it was.
    fn go_on(&self, entry: &Arc<Entry>) {
        let definition = entry.definition.lock().clone();
        match definition {
            Some(definition) => self.resume(entry, definition),
            None => entry.set_status(Status::Failed),
        }
    }
}

/// The memory sinks among `sink` and those for bad and late rows.
fn memory_sinks(statements: &[Statement], sink: &str) -> Vec<String> {
    let value = |options: &[(String, String)], key: &str| {
        options.iter().find(|(name, _)| name.eq_ignore_ascii_case(key)).map(|(_, value)| value.to_lowercase())
    };
    let (mut written, mut in_memory) = (vec![sink.to_lowercase()], Vec::new());
    for statement in statements {
        match statement {
            Statement::Source(source) => {
                written.extend(["dead_letter", "late_rows"].iter().filter_map(|key| value(&source.options, key)));
            }
            Statement::Sink(sink) if value(&sink.options, "connector").as_deref() == Some("memory") => {
                in_memory.push(sink.name.to_lowercase());
            }
            _ => {}
        }
    }
    in_memory.retain(|name| written.contains(name));
    in_memory
}
