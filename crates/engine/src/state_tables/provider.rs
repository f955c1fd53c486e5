//! A state table or a memory sink, for DataFusion.

use std::fmt;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::{StreamExt, TryFutureExt};
use rillway_connector::Sink;
use rillway_driver::StateRead;

use super::keys::Wanted;
use super::snapshot::{Origin, Place, Round};
use super::view::View;

#[derive(Clone)]
pub(super) enum Subject {
    State(Arc<View>),
    Sink(Arc<dyn Sink>, SchemaRef),
}

#[derive(Debug)]
pub(super) struct Provider {
    pub(super) origin: Arc<Origin>,
    pub(super) subject: Subject,
}

impl fmt::Debug for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::State(view) => f.write_str(&view.spec.name),
            Self::Sink(sink, _) => f.write_str(&sink.describe()),
        }
    }
}

#[async_trait]
impl TableProvider for Provider {
    fn schema(&self) -> SchemaRef {
        match &self.subject {
            Subject::State(view) => Arc::clone(&view.schema),
            Subject::Sink(_, schema) => Arc::clone(schema),
        }
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        let support = |filter: &&Expr| match &self.subject {
            Subject::State(view) if !Wanted::of(filter, view).is_everything() => TableProviderFilterPushDown::Inexact,
            _ => TableProviderFilterPushDown::Unsupported,
        };
        Ok(filters.iter().map(support).collect())
    }

    /// Only notes what is wanted. All scans of a statement are planned before one runs, and are then read together.
    async fn scan(
        &self,
        statement: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let projection = projection.cloned().unwrap_or_else(|| (0..self.schema().fields().len()).collect());
        let (schema, round) = (Arc::new(self.schema().project(&projection)?), self.origin.round(statement));
        let place = match &self.subject {
            Subject::State(view) => {
                let wanted = filters.iter().fold(Wanted::default(), |all, filter| all.and(Wanted::of(filter, view)));
                let limit = limit.filter(|_| filters.is_empty());
                round.want_state(view, StateRead { columns: view.needs(&projection), limit, ..wanted.into_read(view)? })
            }
            Subject::Sink(sink, _) => round.want_sink(sink),
        };
        let scan = Scan { subject: self.subject.clone(), round, place, projection, schema: Arc::clone(&schema) };
        Ok(Arc::new(StreamingTableExec::try_new(schema, vec![Arc::new(scan)], None, [], false, limit)?))
    }
}

#[derive(Debug, Clone)]
struct Scan {
    subject: Subject,
    round: Arc<Round>,
    place: Place,
    projection: Vec<usize>,
    schema: SchemaRef,
}

impl Scan {
    fn show(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        match &self.subject {
            Subject::State(view) => view.show(&self.projection, &self.schema, rows),
            Subject::Sink(..) => {
                let columns = rows.project(&self.projection)?.columns().to_vec();
                let options = RecordBatchOptions::new().with_row_count(Some(rows.num_rows()));
                Ok(RecordBatch::try_new_with_options(Arc::clone(&self.schema), columns, &options)?)
            }
        }
    }
}

impl PartitionStream for Scan {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let (scan, place) = (self.clone(), self.place);
        let rows = self.round.snapshot().map_ok(move |snapshot| snapshot.rows(place)).try_flatten_stream();
        let shown = rows.map(move |rows| scan.show(&rows.map_err(|it| DataFusionError::Execution(it.to_string()))?));
        Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.schema), shown))
    }
}
