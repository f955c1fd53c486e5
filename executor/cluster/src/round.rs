//! The one plan node that rillway adds to Ballista, and its codec.
//!
//! A job is a chain of rounds with a shuffle between each two. Whatever is bound for a later round, or for the driver,
//! is passed along the chain, so the plan is never more than a line. What Ballista takes for one task is a bundle of a
//! round's tasks, one for each core, as it costs far more than they may.

use std::fmt;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema};
use ballista_core::serde::BallistaPhysicalExtensionCodec;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::common::collect;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning, PlanProperties,
};
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use crate::parcel::{self, ROUTE, SCHEMA};
use crate::placement::{Bundle, Hints};
use crate::protocol::{Assignment, Grant, Order, garbled};
use crate::worker::Worker;

/// Starts the bytes of a round. None of Ballista's own nodes starts with it.
const MARK: u8 = 0;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Round {
    pub(crate) number: usize,
    /// The bundle of each task of the next round, if there is one.
    pub(crate) next: Vec<usize>,
    pub(crate) hints: Hints,
    pub(crate) grant: Grant,
    /// An [`Assignment`], which the scheduler need not read.
    pub(crate) assignment: Arc<RawValue>,
}

/// A round as the driver plans it.
pub(crate) struct Draft {
    pub(crate) assignment: Assignment,
    pub(crate) orders: Vec<Order>,
    pub(crate) bundles: Vec<Bundle>,
    /// Whether one worker should get all bundles, if few rows come to them.
    pub(crate) may_gather: bool,
    /// How long the round takes as a rule, if that is known.
    pub(crate) usual_millis: Option<u64>,
}

impl Draft {
    /// A round that has a task for each of `owners`, in a bundle of its own, and follows the attempt `base`.
    pub(crate) fn apart(assignment: Assignment, owners: Vec<Option<String>>, base: Option<u64>) -> Self {
        let orders = (0..owners.len()).map(|task| Order { task, base, ..Order::default() }).collect();
        let bundles = owners.into_iter().enumerate().map(|(task, owner)| Bundle { tasks: vec![task], owner }).collect();
        Self { assignment, orders, bundles, may_gather: false, usual_millis: None }
    }

    fn bundle_of_each_task(&self) -> Vec<usize> {
        let mut places = vec![0; self.orders.len()];
        for (place, bundle) in self.bundles.iter().enumerate() {
            bundle.tasks.iter().for_each(|&task| places[task] = place);
        }
        places
    }
}

fn external(error: impl std::error::Error + Send + Sync + 'static) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}

/// The job that runs `drafts` one after the other.
pub(crate) fn chain(drafts: &[Draft], hints: &Hints) -> Result<Arc<dyn ExecutionPlan>> {
    let schema = Arc::new(Schema::new(vec![Field::new("order", DataType::Utf8, false)]));
    let mut plan: Option<Arc<dyn ExecutionPlan>> = None;
    for (number, draft) in drafts.iter().enumerate() {
        let partition = |bundle: &Bundle| {
            let orders = Vec::from_iter(bundle.tasks.iter().map(|&task| &draft.orders[task]));
            let column = StringArray::from(vec![serde_json::to_string(&orders).map_err(external)?]);
            Ok(vec![RecordBatch::try_new(schema.clone(), vec![Arc::new(column)])?])
        };
        // Ballista cuts only its own kinds of leaf to each task's share.
        let orders = draft.bundles.iter().map(partition).collect::<Result<Vec<_>>>()?;
        let mut inputs: Vec<Arc<dyn ExecutionPlan>> =
            vec![MemorySourceConfig::try_new_exec(&orders, schema.clone(), None)?];
        if let Some(earlier) = plan {
            let by_route = Partitioning::Hash(vec![Arc::new(Column::new(ROUTE, 0))], orders.len());
            inputs.push(Arc::new(RepartitionExec::try_new(earlier, by_route)?));
        }
        let owners = draft.bundles.iter().map(|bundle| bundle.owner.clone()).collect();
        let round = Round {
            number,
            next: drafts.get(number + 1).map(Draft::bundle_of_each_task).unwrap_or_default(),
            hints: Hints {
                owners,
                is_free: draft.assignment.duty.mostly_waits(),
                may_gather: draft.may_gather,
                usual_millis: draft.usual_millis,
                ..hints.clone()
            },
            grant: Grant::default(),
            assignment: to_raw_value(&draft.assignment).map_err(external)?.into(),
        };
        plan = Some(Arc::new(RoundExec::new(Arc::new(round), inputs, None)));
    }
    plan.ok_or_else(|| external(garbled("a job has no round")))
}

/// Its first input has each bundle's orders, and its second, unless it is the first round, their parcels.
pub(crate) struct RoundExec {
    pub(crate) round: Arc<Round>,
    inputs: Vec<Arc<dyn ExecutionPlan>>,
    /// `None` in the driver and the scheduler.
    worker: Option<Arc<Worker>>,
    properties: Arc<PlanProperties>,
}

impl RoundExec {
    pub(crate) fn new(round: Arc<Round>, inputs: Vec<Arc<dyn ExecutionPlan>>, worker: Option<Arc<Worker>>) -> Self {
        let tasks = inputs.first().map_or(0, |orders| orders.output_partitioning().partition_count());
        let (columns, tasks) = (EquivalenceProperties::new(SCHEMA.clone()), Partitioning::UnknownPartitioning(tasks));
        let properties = Arc::new(PlanProperties::new(columns, tasks, EmissionType::Final, Boundedness::Bounded));
        Self { round, inputs, worker, properties }
    }

    /// The round that one of Ballista's stages runs. Above it is only the writer of the shuffle.
    pub(crate) fn in_stage(stage: &dyn ExecutionPlan) -> Option<&Self> {
        stage.children().first().and_then(|child| child.downcast_ref())
    }

    pub(crate) fn granted(&self, grant: Grant) -> Arc<dyn ExecutionPlan> {
        let Round { number, next, assignment, .. } = &*self.round;
        let round = Round {
            number: *number,
            next: next.clone(),
            grant,
            hints: Hints::default(),
            assignment: assignment.clone(),
        };
        Arc::new(Self::new(Arc::new(round), self.inputs.clone(), None))
    }
}

impl fmt::Debug for RoundExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The assignment has the job's text, which may hold a secret.
        write!(f, "Round {}", self.round.number)
    }
}

impl DisplayAs for RoundExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self:?}")
    }
}

impl ExecutionPlan for RoundExec {
    fn name(&self) -> &str {
        "RoundExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        self.inputs.iter().collect()
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false; self.inputs.len()]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, inputs: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self::new(Arc::clone(&self.round), inputs, self.worker.clone())))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let worker = self.worker.clone().ok_or_else(|| external(garbled("a round came to no worker")))?;
        let inputs = self.inputs.iter().map(|input| input.execute(partition, Arc::clone(&context)));
        let (inputs, round) = (inputs.collect::<Result<Vec<_>>>()?, Arc::clone(&self.round));
        let task = async move {
            let inputs = futures::future::try_join_all(inputs.into_iter().map(collect)).await?;
            let orders = match inputs.first().map(Vec::as_slice) {
                Some([only]) if only.num_rows() == 1 => only.column(0).as_string_opt::<i32>().map(|it| it.value(0)),
                _ => None,
            };
            let orders = serde_json::from_str(orders.unwrap_or_default()).map_err(|cause| external(garbled(cause)))?;
            let parcels = parcel::unpack(inputs.get(1).map_or(&[], Vec::as_slice)).map_err(external)?;
            // Ballista tries a task again only after this kind of error.
            let parcels = worker.run(Arc::clone(&round), orders, parcels).await.map_err(std::io::Error::other)?;
            parcel::pack(&parcels, if round.next.is_empty() { &[0] } else { &round.next }).map_err(external)
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(SCHEMA.clone(), futures::stream::once(task))))
    }
}

#[derive(Default)]
pub(crate) struct Codec {
    pub(crate) worker: Option<Arc<Worker>>,
    pub(crate) ballista: BallistaPhysicalExtensionCodec,
}

impl fmt::Debug for Codec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Codec")
    }
}

impl PhysicalExtensionCodec for Codec {
    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Arc<dyn ExecutionPlan>],
        context: &TaskContext,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let [MARK, json @ ..] = bytes else { return self.ballista.try_decode(bytes, inputs, context, converter) };
        let round = serde_json::from_slice(json).map_err(|cause| external(garbled(cause)))?;
        Ok(Arc::new(RoundExec::new(Arc::new(round), inputs.to_vec(), self.worker.clone())))
    }

    fn try_encode(
        &self,
        node: Arc<dyn ExecutionPlan>,
        bytes: &mut Vec<u8>,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        let Some(own) = node.downcast_ref::<RoundExec>() else {
            return self.ballista.try_encode(node, bytes, converter);
        };
        bytes.push(MARK);
        serde_json::to_writer(bytes, &own.round).map_err(external)
    }
}
