//! Runs a DataFrame as a batch whose rows are taken as they come.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::logical_expr::{FetchType, LogicalPlan, SkipType, TableScan};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use rillway_connector::OutputMode;

use super::DataFrame;
use crate::batch::{answer_schema, batch_plan, conformed};
use crate::table::prepare;
use crate::{Error, Result};

/// The answer of a batch query. It is computed as its rows are taken, and dropping it ends the work.
pub struct Answer {
    /// Its columns.
    pub schema: SchemaRef,
    /// Its rows.
    pub rows: BoxStream<'static, Result<RecordBatch>>,
}

impl From<RecordBatch> for Answer {
    fn from(rows: RecordBatch) -> Self {
        Self { schema: rows.schema(), rows: stream::iter([Ok(rows)]).boxed() }
    }
}

impl DataFrame {
    /// Plans the answer over all that the sources and tables hold. Past `memory` bytes, its sorts and groups spill to
    /// temporary files, and its joins fail.
    pub async fn execute(&self, memory: Option<usize>) -> Result<Answer> {
        let plan = batch_plan(&self.session.catalog, &self.plan)?.transform_down(limit_scan)?.data;
        let schema = answer_schema(&plan, OutputMode::Append);
        let (physical, mut context, _) = prepare(&self.session.catalog, &plan).await?;
        if let Some(bytes) = memory {
            let runtime = RuntimeEnvBuilder::new().with_memory_limit(bytes, 1.0).build_arc()?;
            let own = Arc::into_inner(context).ok_or_else(|| Error::failed("a statement's context is shared"))?;
            context = Arc::new(own.with_runtime(runtime));
        }
        let columns = Arc::clone(&schema);
        let rows = stream::once(async move { conformed(physical, context, columns) }).try_flatten();
        Ok(Answer { schema, rows: rows.boxed() })
    }
}

/// Tells a scan how many rows are enough, where a `LIMIT` reads it with no step between that drops or orders rows.
fn limit_scan(plan: LogicalPlan) -> datafusion::error::Result<Transformed<LogicalPlan>> {
    fn tell(plan: LogicalPlan, rows: usize) -> datafusion::error::Result<Transformed<LogicalPlan>> {
        match plan {
            LogicalPlan::TableScan(scan) if scan.filters.is_empty() => {
                Ok(Transformed::yes(LogicalPlan::TableScan(TableScan { fetch: Some(rows), ..scan })))
            }
            LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_) => plan.map_children(|input| tell(input, rows)),
            other => Ok(Transformed::no(other)),
        }
    }
    let LogicalPlan::Limit(limit) = &plan else { return Ok(Transformed::no(plan)) };
    match (limit.get_skip_type()?, limit.get_fetch_type()?) {
        (SkipType::Literal(skip), FetchType::Literal(Some(fetch))) => {
            plan.map_children(|input| tell(input, skip.saturating_add(fetch)))
        }
        _ => Ok(Transformed::no(plan)),
    }
}
