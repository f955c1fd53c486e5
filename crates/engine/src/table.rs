//! Reads a relation once and whole, for DataFusion: a static table, or a source in a batch run.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{AsArray, RecordBatch, UInt32Array};
use arrow::compute::{concat_batches, take_record_batch};
use arrow::datatypes::SchemaRef;
use arrow::row::{RowConverter, SortField};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, TableReference};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::datasource::provider_as_source;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, TableScan, TableType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::physical_plan::{ExecutionPlan, collect};
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use rillway_connector::{Budget, OnError, Report, Scan, Split, Wanted};
use rillway_operators::wanted_by;
use rillway_sql::Catalog;
use rillway_stages::{StaticTables, share_splits};

use crate::relation::Relation;

/// Where the scans of one batch run leave their findings: a report for each relation. It rides in the session's config.
#[derive(Debug, Default)]
pub(crate) struct Reports(Mutex<HashMap<String, Report>>);

impl Reports {
    /// Only the first scan of a relation is heard, so that a bad record is not reported twice.
    fn report_for(&self, relation: &Relation) -> Report {
        let report = Report::new(relation.on_error);
        self.0.lock().entry(relation.name.clone()).or_insert_with(|| report.clone());
        report
    }

    /// Warns of what was found in `relation`, and gives the bad records that were kept.
    pub(crate) fn conclude(&self, relation: &Relation) -> Vec<rillway_connector::BadRecord> {
        let findings = self.0.lock().get(&relation.name).map(Report::take).unwrap_or_default();
        if findings.skipped > 0 {
            tracing::warn!("`{}` had {} bad records, which were skipped", relation.name, findings.skipped);
        }
        if !findings.unknown_keys.is_empty() {
            tracing::warn!(
                "the records of `{}` differ from its declared columns in {:?}",
                relation.name,
                findings.unknown_keys
            );
        }
        findings.kept
    }
}

/// The plan that reads `provider`, and shows it as `name`.
pub(crate) fn scan(name: &str, provider: Arc<dyn TableProvider>) -> Result<LogicalPlan> {
    LogicalPlanBuilder::scan(TableReference::bare(name), provider_as_source(provider), None)?.build()
}

/// Makes `plan` runnable, and gives the context to run it in and the reports that it will fill.
pub(crate) async fn prepare(
    catalog: &Catalog,
    plan: &LogicalPlan,
) -> Result<(Arc<dyn ExecutionPlan>, Arc<TaskContext>, Arc<Reports>)> {
    let (mut state, reports) = (catalog.state().clone(), Arc::new(Reports::default()));
    state.config_mut().set_extension(Arc::clone(&reports));
    let plan = crate::precompute::precompute(&state, plan.clone()).await?;
    let plan = state.optimize(&plan)?.transform_up_with_subqueries(show_filter)?.data;
    Ok((state.query_planner().create_physical_plan(&plan, &state).await?, state.task_ctx(), reports))
}

/// Lets the scan of a relation see the filter above it. The optimizer is not asked to, as it also plans streams.
fn show_filter(mut plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    if let LogicalPlan::Filter(filter) = &mut plan
        && let LogicalPlan::TableScan(scan) = filter.input.as_ref()
        && Relation::of(scan).is_some()
    {
        let scan = TableScan { filters: vec![filter.predicate.clone()], ..scan.clone() };
        filter.input = Arc::new(LogicalPlan::TableScan(scan));
        return Ok(Transformed::yes(plan));
    }
    Ok(Transformed::no(plan))
}

/// Which rows of `schema` may pass `filters`. One that cannot be planned by itself, as with a subquery, says nothing.
fn wanted_rows(state: &dyn Session, schema: &SchemaRef, filters: &[Expr]) -> Wanted {
    let names = Vec::from_iter(schema.fields().iter().map(|field| field.name().as_str()));
    let Ok(columns) = DFSchema::try_from(Arc::clone(schema)) else { return Wanted::Anything };
    let tests = filters.iter().flat_map(split_conjunction);
    let tests = tests.filter_map(|test| state.create_physical_expr(test.clone(), &columns).ok());
    Wanted::AllOf(tests.map(|test| wanted_by(&test, &names)).collect())
}

fn external(error: rillway_connector::Error) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}

#[async_trait]
impl TableProvider for Relation {
    fn schema(&self) -> SchemaRef {
        self.source.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let mut cursor = self.source.open(None).await.map_err(external)?;
        cursor.freeze().await.map_err(external)?;
        let (tasks, mut splits) = (state.config().target_partitions(), Vec::new());
        while let Some(range) = cursor.next(Budget::Unlimited).await.map_err(external)? {
            splits.extend(self.source.split(&range, tasks).await.map_err(external)?);
        }
        let all: Vec<_> = (0..self.schema().fields().len()).collect();
        let wanted = projection.unwrap_or(&all);
        // A changelog's rows cancel only as a whole, and a skipped record must be skipped by every scan.
        let (mut columns, rows) = if self.source.is_changelog() || self.on_error != OnError::Fail {
            (all.clone(), Wanted::Anything)
        } else {
            (wanted.clone(), wanted_rows(state, &self.schema(), filters))
        };
        columns.sort_unstable();
        columns.dedup();
        let picks: Vec<_> = wanted.iter().filter_map(|column| columns.binary_search(column).ok()).collect();
        let schema = Arc::new(self.schema().project(&columns)?);
        let report = state.config().get_extension::<Reports>().unwrap_or_default().report_for(self);
        let scan = Scan { columns, wanted: rows, report, ..Scan::default() };
        let part = |splits| Part { relation: self.clone(), schema: schema.clone(), splits, scan: scan.clone() };

        if self.source.is_changelog() {
            let rows = net(&schema, &self.metadata, &part(splits).read().try_collect::<Vec<_>>().await?)?;
            return Ok(MemorySourceConfig::try_new_exec(&[vec![rows]], schema.clone(), Some(picks))?);
        }
        let mut runs = share_splits(splits, tasks);
        runs.extend(runs.is_empty().then(Vec::new));
        let parts = runs.into_iter().map(|splits| Arc::new(part(splits)) as _).collect();
        Ok(Arc::new(StreamingTableExec::try_new(schema.clone(), parts, Some(&picks), [], false, None)?))
    }
}

/// The rows that a changelog leaves. A delete of a row that is not there is ignored, as it is in a stream.
/// A delete has `metadata` of its own, so those columns are not compared.
fn net(schema: &SchemaRef, metadata: &[String], changes: &[RecordBatch]) -> Result<RecordBatch> {
    let Some(first) = changes.first() else { return Ok(RecordBatch::new_empty(schema.clone())) };
    let all = concat_batches(first.schema_ref(), changes)?;
    let (columns, signs) = all.columns().split_at(schema.fields().len());
    let own = columns.iter().zip(schema.fields()).filter(|(_, field)| !metadata.contains(field.name()));
    let mut own: Vec<_> = own.map(|(column, _)| Arc::clone(column)).collect();
    if own.is_empty() {
        own.push(Arc::new(arrow::array::BooleanArray::new_null(all.num_rows())));
    }
    let encoded = RowConverter::new(own.iter().map(|column| SortField::new(column.data_type().clone())).collect())?
        .convert_columns(&own)?;
    let mut live = HashMap::<_, Vec<u32>>::new();
    for (row, sign) in signs[0].as_string::<i32>().iter().enumerate() {
        let copies = live.entry(encoded.row(row)).or_default();
        if sign == Some("-") { copies.truncate(copies.len().saturating_sub(1)) } else { copies.push(row as u32) }
    }
    let mut picks: Vec<_> = live.into_values().flatten().collect();
    picks.sort_unstable();
    Ok(take_record_batch(&RecordBatch::try_new(schema.clone(), columns.to_vec())?, &UInt32Array::from(picks))?)
}

#[derive(Debug)]
struct Part {
    relation: Relation,
    schema: SchemaRef,
    splits: Vec<Split>,
    scan: Scan,
}

impl Part {
    fn read(&self) -> impl futures::Stream<Item = Result<RecordBatch>> + Send + use<> {
        let (source, scan) = (Arc::clone(&self.relation.source), self.scan.clone());
        let open = move |split: Split| {
            let (source, scan) = (Arc::clone(&source), scan.clone());
            async move { source.read(&split, &scan).await }
        };
        stream::iter(self.splits.clone()).then(open).try_flatten().map_err(external)
    }
}

impl PartitionStream for Part {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _context: Arc<TaskContext>) -> SendableRecordBatchStream {
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), self.read()))
    }
}

/// The table sides of a query's joins.
pub(crate) struct Statics {
    pub(crate) catalog: Catalog,
    pub(crate) plans: Vec<LogicalPlan>,
}

impl Statics {
    async fn answer(&self, plan: &LogicalPlan) -> Result<RecordBatch> {
        let (physical, context, reports) = prepare(&self.catalog, plan).await?;
        let rows = concat_batches(&physical.schema(), &collect(Arc::clone(&physical), context).await?)?;
        Relation::all_in(plan).iter().for_each(|relation| drop(reports.conclude(relation)));
        Ok(rows)
    }
}

#[async_trait]
impl StaticTables for Statics {
    async fn load(&self, index: usize) -> rillway_driver::Result<RecordBatch> {
        self.answer(&self.plans[index])
            .await
            .map_err(|error| rillway_driver::Error::Failed(crate::Error::from(error).to_string()))
    }

    fn refresh_interval(&self, index: usize) -> Option<Duration> {
        Relation::all_in(&self.plans[index]).iter().filter_map(|relation| relation.refresh_interval).min()
    }
}
