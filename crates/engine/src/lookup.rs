//! A lookup table in a logical plan.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Result, plan_err};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{Expr, TableScan, TableType};
use datafusion::physical_plan::ExecutionPlan;
use rillway_connector::LookupTable;

#[derive(Debug)]
pub(crate) struct LookupProvider(LookupTable);

impl LookupProvider {
    pub(crate) fn new(table: LookupTable) -> crate::Result<Self> {
        let (key, width) = (table.lookup.key(), table.lookup.schema().fields().len());
        if key.is_empty() || key.iter().any(|&column| column >= width) {
            return Err(crate::Error::Refused(format!(
                "the lookup table `{}` needs a key among its columns",
                table.name
            )));
        }
        Ok(Self(table))
    }

    /// The lookup table that `scan` reads, if it reads one.
    pub(crate) fn of(scan: &TableScan) -> Option<LookupTable> {
        Some(source_as_provider(&scan.source).ok()?.downcast_ref::<Self>()?.0.clone())
    }
}

#[async_trait]
impl TableProvider for LookupProvider {
    fn schema(&self) -> SchemaRef {
        self.0.lookup.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        _: &dyn Session,
        _: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        plan_err!("the lookup table `{}` cannot be read whole. Join it directly, on its key", self.0.name)
    }
}
