//! Runs a query once, over all that its sources hold now, on DataFusion's own operators.

use std::sync::Arc;

use arrow::array::{RecordBatch, StringArray};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use rillway_connector::{Commit, CommitId, Epoch, Generation, OpenSink, OutputMode, Sink, SinkContext, StagedEpoch};
use rillway_planner::plain_type;
use rillway_sql::Catalog;
use rillway_sql::nodes::{TemporalJoin, downcast};
use rillway_stages::{dead_letter_batch, dead_letter_schema};
use rillway_storage::Folder;

use crate::relation::Relation;
use crate::table::{Reports, prepare};
use crate::{Error, Query, Result};

type Rows = BoxStream<'static, Result<RecordBatch>>;

/// The columns in which `plan`'s answer is given. A changelog's end in `_op`.
pub(crate) fn answer_schema(plan: &LogicalPlan, mode: OutputMode) -> SchemaRef {
    let fields =
        plan.schema().fields().iter().map(|field| Field::new(field.name(), plain_type(field.data_type()), true));
    let sign = (mode == OutputMode::Changelog).then(|| Field::new("_op", DataType::Utf8, true));
    Arc::new(Schema::new(fields.chain(sign).collect::<Vec<_>>()))
}

/// A batch reads a changelog as the rows that it leaves, so a join that asks for earlier ones is refused.
pub(crate) fn batch_plan(catalog: &Catalog, logical: &LogicalPlan) -> Result<LogicalPlan> {
    let mut versioned = Vec::new();
    logical.apply_with_subqueries(|node| {
        versioned.extend(downcast::<TemporalJoin>(node).into_iter().flat_map(|join| Relation::all_in(&join.right)));
        Ok(TreeNodeRecursion::Continue)
    })?;
    if let Some(relation) = versioned.iter().find(|relation| relation.source.is_changelog()) {
        return Err(Error::Refused(format!(
            "a batch sees only the last rows of `{}`, and FOR SYSTEM_TIME AS OF needs their history. Run the job as a \
             stream, with --trigger once --drain",
            relation.name
        )));
    }
    Ok(catalog.batch_plan(logical.clone())?)
}

/// Starts answering a plan that [`batch_plan`] made.
async fn answer(catalog: &Catalog, plan: &LogicalPlan, schema: SchemaRef) -> Result<(Rows, Arc<Reports>)> {
    let (physical, context, reports) = prepare(catalog, plan).await?;
    Ok((conformed(physical, context, schema)?, reports))
}

/// Starts running `physical`, and gives its rows in the columns `schema`.
pub(crate) fn conformed(
    physical: Arc<dyn ExecutionPlan>,
    context: Arc<TaskContext>,
    schema: SchemaRef,
) -> Result<Rows> {
    let conform = move |rows: datafusion::error::Result<RecordBatch>| {
        let (rows, strict) = (rows?, CastOptions { safe: false, ..CastOptions::default() });
        let columns = rows
            .columns()
            .iter()
            .zip(schema.fields())
            .map(|(column, field)| cast_with_options(column, field.data_type(), &strict));
        let mut columns = columns.collect::<Result<Vec<_>, _>>()?;
        columns.resize_with(schema.fields().len(), || Arc::new(StringArray::from(vec!["+"; rows.num_rows()])));
        let count = arrow::array::RecordBatchOptions::new().with_row_count(Some(rows.num_rows()));
        Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &count)?)
    };
    if context.session_config().target_partitions() == 1 {
        // A union still has a partition for each of its inputs, and these come in turn.
        let parts = 0..physical.properties().output_partitioning().partition_count();
        let parts = stream::iter(parts).map(move |part| physical.execute(part, Arc::clone(&context)));
        return Ok(parts.try_flatten().map(conform).boxed());
    }
    Ok(execute_stream(physical, context)?.map(conform).boxed())
}

/// The whole answer of `logical`.
pub(crate) async fn collect(catalog: &Catalog, logical: &LogicalPlan) -> Result<Vec<RecordBatch>> {
    let plan = batch_plan(catalog, logical)?;
    let (rows, reports) = answer(catalog, &plan, answer_schema(&plan, OutputMode::Append)).await?;
    let rows = rows.try_collect().await?;
    Relation::all_in(logical).iter().for_each(|relation| drop(reports.conclude(relation)));
    Ok(rows)
}

impl Query {
    /// Answers the query once, over all that its sources hold now, and writes that to its sink as one epoch. No row is
    /// late, and no checkpoint is used. It gives the number of rows written.
    pub async fn run_batch(&self) -> Result<u64> {
        let (catalog, relations) = (&self.session.catalog, Relation::all_in(&self.logical));
        let plan = batch_plan(catalog, &self.logical).map_err(|error| error.at(&self.place))?;
        let schema = answer_schema(&plan, self.sink.mode);
        let keys = self.plan().map(|plan| plan.keys).unwrap_or_default();
        let sink = self.sink.make(schema.clone(), &keys, &self.session.settings.time_zone).await?;
        let wanted =
            relations.iter().filter_map(|relation| Some((relation.dead_letter.clone()?, dead_letter_schema())));
        let side_sinks = self.side_sinks(wanted.collect()).await?;

        let (rows, reports) = answer(catalog, &plan, schema).await?;
        let (count, staged) = stage(sink.as_ref(), rows).await?;
        let mut all = vec![staged];
        for relation in &relations {
            let kept = reports.conclude(relation);
            if let Some(sink) = relation.dead_letter.as_ref().filter(|_| !kept.is_empty()).map(|name| &side_sinks[name])
            {
                all.push(
                    stage(sink.as_ref(), stream::iter([Ok(dead_letter_batch(&relation.name, &kept)?)]).boxed())
                        .await?
                        .1,
                );
            }
        }
        for (sink, commit) in all {
            sink.publish(&commit).await?;
            sink.close().await?;
        }
        Ok(count)
    }

    /// The query's answer over all that its sources hold now. Its sink is not touched.
    pub async fn collect(&self) -> Result<Vec<RecordBatch>> {
        collect(&self.session.catalog, &self.logical).await
    }
}

/// Stages `rows` as the only epoch of a new query, and gives their number and what to publish.
async fn stage(sink: &dyn Sink, mut rows: Rows) -> Result<(u64, (Arc<dyn OpenSink>, Commit))> {
    let query_id = uuid::Uuid::new_v4().to_string();
    let context = |generation| SinkContext {
        query_id: query_id.clone(),
        generation,
        is_fresh: generation == Generation(1),
        scratch: Folder::memory(),
    };
    let (open, mut count) = (sink.open(context(Generation(1))).await?, 0);
    let write = async {
        let mut writer = open.writer(Epoch(0), 0).await?;
        while let Some(batch) = rows.try_next().await? {
            count += batch.num_rows() as u64;
            writer.write(batch).await?;
        }
        Ok(writer.finish().await?)
    };
    let staged: Result<_> = write.await;
    // No restart will come to remove what was staged. The first error matters more than one in doing so.
    if staged.is_err()
        && let Ok(later) = sink.open(context(Generation(2))).await
    {
        let _ = later.abort().await;
    }
    let epochs = vec![StagedEpoch { epoch: Epoch(0), parts: staged?.into_iter().collect() }];
    Ok((count, (open, Commit { id: CommitId(0), epochs })))
}
