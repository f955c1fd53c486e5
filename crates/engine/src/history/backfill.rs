//! Starts a stream from the state of a run over history.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{LogicalPlan, TableScan};
use futures::future::join_all;
use rillway_driver::{Trigger, WatermarkOptions, end_backfill, folder_name, has_backfilled};

use super::stand_in::StandIn;
use crate::relation::Relation;
use crate::{Error, Job, Query, Result, RunOptions};

impl Job {
    /// Backfills each query that reads one of the sources of `from`. See [`Query::backfill`].
    pub async fn backfill(&self, from: &[(&str, &str)], options: &RunOptions) -> Result<()> {
        backfill(self.queries(), from, options).await
    }
}

impl Query {
    /// Runs the query over history, into a new checkpoint that a stream then goes on from.
    ///
    /// `from` pairs a source with the declared table or source that holds its history. No row of that is late: the
    /// watermark waits until all is read, and then closes the windows that it has passed. The others stay open. No source
    /// is read, and each later starts at its own starting position.
    ///
    /// After a crash, call it again. Until it has ended, the checkpoint refuses a stream. The trigger and `drain` of
    /// `options` do not apply.
    pub async fn backfill(&self, from: &[(&str, &str)], options: &RunOptions) -> Result<()> {
        backfill(std::slice::from_ref(self), from, options).await
    }
}

async fn backfill(queries: &[Query], from: &[(&str, &str)], options: &RunOptions) -> Result<()> {
    let checkpoint = options.checkpoint.as_ref().ok_or_else(|| Error::refused("a backfill needs a checkpoint"))?;
    let pairs =
        BTreeMap::from_iter(from.iter().map(|(source, history)| (source.to_lowercase(), history.to_lowercase())));
    if pairs.is_empty() || pairs.len() < from.len() {
        return Err(Error::refused("a backfill takes one history for each source. Name each once, as SOURCE=HISTORY"));
    }
    let sources = |query: &Query| Relation::sources_in(&query.logical).into_iter().map(|source| source.name);
    let all = Vec::from_iter(queries.iter().flat_map(sources));
    if let Some(stray) = pairs.keys().find(|source| !all.contains(source)) {
        return Err(Error::Refused(format!("no query reads a source `{stray}`. The sources are {}", all.join(", "))));
    }
    let what = Vec::from_iter(pairs.iter().map(|(source, history)| format!("{source}={history}"))).join(" --from ");
    let (mut waiting, folder) = (Vec::new(), |query: &Query| checkpoint.child(&folder_name(query.name())));
    for query in queries {
        let is_concerned = sources(query).any(|source| pairs.contains_key(&source));
        if is_concerned && !has_backfilled(&folder(query), &what).await? {
            waiting.push(over_history(query, &pairs, &what)?);
        }
    }
    if waiting.is_empty() {
        return Ok(());
    }
    let options = RunOptions { trigger: Trigger::AvailableNow, drain: false, ..options.clone() };
    let handles = crate::job::start(&waiting, &options).await?;
    join_all(handles.iter().map(|handle| handle.await_termination())).await.into_iter().collect::<Result<()>>()?;
    for query in &waiting {
        end_backfill(&folder(query)).await?;
    }
    Ok(())
}

/// `query` with a stand-in for each of its sources.
fn over_history(query: &Query, pairs: &BTreeMap<String, String>, what: &str) -> Result<Query> {
    let mut stand_ins = BTreeMap::new();
    for live in Relation::sources_in(&query.logical) {
        let mut watermark = WatermarkOptions::default();
        (watermark.after_backlog, watermark.max_future) = (true, live.watermark.max_future);
        let mut relation = Relation { source: Arc::new(StandIn::silent(&live)), watermark, ..live.clone() };
        if let Some(name) = pairs.get(&live.name) {
            let history = declared(query, name)?;
            relation.source = Arc::new(StandIn::new(&live, &history)?);
            (relation.on_error, relation.dead_letter) = (history.on_error, history.dead_letter);
            (relation.max_rows, relation.max_bytes) = (history.max_rows, history.max_bytes);
        }
        stand_ins.insert(live.name, provider_as_source(Arc::new(relation)));
    }
    let swap = |node| match node {
        LogicalPlan::TableScan(scan) => {
            let stand_in = Relation::of(&scan).filter(|it| !it.is_table).and_then(|it| stand_ins.get(&it.name));
            let source = Arc::clone(stand_in.unwrap_or(&scan.source));
            Ok(Transformed::yes(LogicalPlan::TableScan(TableScan { source, ..scan })))
        }
        other => Ok(Transformed::no(other)),
    };
    let mut query = query.clone();
    query.logical = query.logical.transform_up_with_subqueries(swap)?.data;
    (query.backfill, query.planned) = (Some(what.to_owned()), None);
    query.session.settings.cadence.state = None;
    Ok(query)
}

fn declared(query: &Query, name: &str) -> Result<Relation> {
    let plan = query.session.select_all(name);
    let relations = plan.map(|plan| Relation::all_in(&plan)).unwrap_or_default();
    relations.into_iter().find(|relation| relation.name == name).ok_or_else(|| {
        Error::Refused(format!("there is no table or source `{name}`. Declare the history with CREATE TABLE"))
    })
}
