//! Running queries.

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::compute::concat_batches;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::collect;
use rillway_sql::Catalog;

pub(crate) type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

pub(crate) fn catalog(zone: &str) -> Catalog {
    let mut catalog = Catalog::new(zone).unwrap();
    catalog.state_mut().config_mut().options_mut().execution.target_partitions = 1;
    catalog
}

pub(crate) async fn execute(catalog: &Catalog, plan: LogicalPlan) -> Outcome<RecordBatch> {
    let physical = catalog.state().create_physical_plan(&catalog.batch_plan(plan)?).await?;
    let schema = physical.schema();
    Ok(concat_batches(&schema, &collect(physical, catalog.state().task_ctx()).await?)?)
}

pub(crate) fn texts(column: &ArrayRef) -> Vec<Option<String>> {
    column.as_string::<i32>().iter().map(|text| text.map(str::to_owned)).collect()
}

/// The values of a query's one column, separated by spaces.
pub(crate) async fn values(query: &str) -> Outcome<String> {
    let catalog = catalog("UTC");
    let batch = execute(&catalog, catalog.plan_sql(&format!("SELECT CAST(v AS STRING) FROM ({query}) q(v)"))?).await?;
    Ok(texts(batch.column(0)).iter().map(|text| text.as_deref().unwrap_or("NULL")).collect::<Vec<_>>().join(" "))
}
