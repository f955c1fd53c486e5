//! DataFrames to and from logical plans, for front ends that plan queries themselves.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::datasource::MemTable;
use datafusion::logical_expr::LogicalPlan;
use rillway_sql::Catalog;

use super::DataFrame;
use crate::relation::Relation;
use crate::{Result, Session};

impl Session {
    /// The names and functions that its queries can use.
    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    /// The rows of `plan`, which is neither analyzed nor optimized yet.
    pub fn frame(&self, plan: LogicalPlan) -> DataFrame {
        DataFrame { session: self.clone(), plan }
    }

    /// A static table that holds `batches`, in their order. Plans show it as `name`.
    pub fn rows(&self, name: &str, schema: SchemaRef, batches: Vec<RecordBatch>) -> Result<DataFrame> {
        let table = MemTable::try_new(schema, vec![batches])?;
        Ok(self.frame(crate::table::scan(name, Arc::new(table))?))
    }
}

impl DataFrame {
    /// Its logical plan, neither analyzed nor optimized.
    pub fn plan(&self) -> &LogicalPlan {
        &self.plan
    }

    /// The session that it runs in.
    pub fn session(&self) -> &Session {
        &self.session
    }

    /// Whether it reads a source, and not only static tables.
    pub fn is_streaming(&self) -> bool {
        !Relation::sources_in(&self.plan).is_empty()
    }
}
