//! Runs the parts of a batch plan that DataFusion has no operator for, and puts their rows in their place.

use std::any::Any;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DataFusionError, Result, internal_err};
use datafusion::datasource::{MemTable, provider_as_source};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, TableScan, TableSource};
use datafusion::physical_plan::collect_partitioned;
use futures::TryStreamExt;
use rillway_driver::{Clock, SystemClock};
use rillway_operators::processor::Processor;
use rillway_planner::{CustomNode, LookupKeys, lookup_keys};
use rillway_sql::nodes::downcast;

use crate::lookup::LookupProvider;
use crate::relation::Relation;

/// `plan` without users' operators and lookup tables.
pub(crate) async fn precompute(state: &SessionState, mut plan: LogicalPlan) -> Result<LogicalPlan> {
    while let Some(node) = deepest(&plan)? {
        let replacement = match (downcast::<CustomNode>(&node), keys_of(&node)?) {
            (Some(custom), _) => process(state, custom).await?,
            (None, Some(keys)) => look_up(state, &node, keys).await?,
            (None, None) => break,
        };
        plan = plan
            .transform_down(|other| {
                Ok(if other == node { Transformed::yes(replacement.clone()) } else { Transformed::no(other) })
            })?
            .data;
    }
    Ok(plan)
}

fn keys_of(node: &LogicalPlan) -> Result<Option<LookupKeys<'_>>> {
    let LogicalPlan::Join(join) = node else { return Ok(None) };
    lookup_keys(join, &Relation::input).map_err(|error| DataFusionError::Plan(error.to_string()))
}

fn deepest(plan: &LogicalPlan) -> Result<Option<LogicalPlan>> {
    for input in plan.inputs() {
        if let Some(node) = deepest(input)? {
            return Ok(Some(node));
        }
    }
    Ok((downcast::<CustomNode>(plan).is_some() || keys_of(plan)?.is_some()).then(|| plan.clone()))
}

/// All rows of `plan`. It runs in one partition, so that they keep the order in which they came.
async fn answer(state: &SessionState, plan: &LogicalPlan) -> Result<RecordBatch> {
    let mut state = state.clone();
    state.config_mut().options_mut().execution.target_partitions = 1;
    let physical = state.create_physical_plan(plan).await?;
    Ok(concat_batches(
        &physical.schema(),
        collect_partitioned(Arc::clone(&physical), state.task_ctx()).await?.iter().flatten(),
    )?)
}

fn table(schema: SchemaRef, rows: Vec<RecordBatch>) -> Result<Arc<dyn TableSource>> {
    Ok(provider_as_source(Arc::new(MemTable::try_new(schema, vec![rows])?)))
}

fn failed(error: rillway_operators::Error) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}

async fn process(state: &SessionState, node: &CustomNode) -> Result<LogicalPlan> {
    let Some(processor) = (node.logic.as_ref() as &dyn Any).downcast_ref::<Processor>().cloned() else {
        return internal_err!("no operator runs {:?}", node.logic);
    };
    let (mut inputs, has_time) = (Vec::new(), node.has_time);
    for input in &node.inputs {
        inputs.push(answer(state, input).await?);
    }
    let rows = tokio::task::spawn_blocking(move || processor.run_batch(&inputs, has_time, SystemClock.now())).await;
    let rows = rows.map_err(|error| DataFusionError::External(Box::new(error)))?.map_err(failed)?;
    // Plans compare scans by name, so each result needs its own.
    let name = datafusion::common::TableReference::bare(uuid::Uuid::new_v4().to_string());
    let scan = LogicalPlanBuilder::scan(name, table(node.schema.inner().clone(), rows)?, None)?;
    let columns: Vec<_> =
        scan.schema().columns().into_iter().map(|column| Expr::Column(column.clone()).alias(column.name)).collect();
    scan.project(columns)?.build()
}

async fn look_up(state: &SessionState, join: &LogicalPlan, found: LookupKeys<'_>) -> Result<LogicalPlan> {
    let named = found.keys.iter().enumerate().map(|(place, key)| key.clone().alias(format!("#{place}")));
    let keys = LogicalPlanBuilder::from(found.input.clone()).project(named)?;
    let columns: Vec<_> = keys.schema().columns().into_iter().map(Expr::Column).collect();
    let keys = columns.iter().try_fold(keys, |keys, column| keys.filter(column.clone().is_not_null()))?;
    let keys = answer(state, &keys.aggregate(columns, Vec::<Expr>::new())?.build()?).await?;
    let rows =
        rillway_operators::fetch(&found.table, &keys).map_ok(|(_, rows)| rows).try_collect().await.map_err(failed)?;
    let source = table(found.table.lookup.schema(), rows)?;
    let fill = |node| match node {
        LogicalPlan::TableScan(scan) if LookupProvider::of(&scan).is_some() => {
            Ok(Transformed::yes(LogicalPlan::TableScan(TableScan { source: Arc::clone(&source), ..scan })))
        }
        other => Ok(Transformed::no(other)),
    };
    Ok(join.clone().transform_down(fill)?.data)
}
