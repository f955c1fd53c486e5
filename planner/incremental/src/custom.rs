//! Plans a user's operator.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::common::DFSchemaRef;
use datafusion::logical_expr::{Expr, LogicalPlan, UserDefinedLogicalNodeCore};
use rillway_upgrade::Meaning;

use crate::error::{Result, refuse};
use crate::facts::{Facts, Time};
use crate::operation::{Custom, CustomLogic, Kept, Operation};
use crate::plan::{Kind, Node};
use crate::planner::{Draft, Planner};
use crate::stream::{Flow, Stream, converted, positional};

/// A user's operator in a logical plan. It takes inserts and yields inserts.
#[derive(Debug, Clone)]
pub struct CustomNode {
    /// The name of its state, which stays the same when its code changes.
    pub name: String,
    /// The stream, and then perhaps a batch query whose rows it gets once, in the first epoch. Both start with the key.
    pub inputs: Vec<LogicalPlan>,
    /// How many columns make the key.
    pub keys: usize,
    /// Whether the stream's column after the key is an event time, which must have a watermark.
    pub has_time: bool,
    /// The output column that later operators may take as event time.
    pub output_time: Option<usize>,
    /// Whatever the executor needs to run it.
    pub logic: Arc<dyn CustomLogic>,
    /// The columns that it yields.
    pub schema: DFSchemaRef,
}

impl PartialEq for CustomNode {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.logic, &other.logic) && self.inputs == other.inputs
    }
}

impl Eq for CustomNode {}

impl PartialOrd for CustomNode {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        (self == other).then_some(Ordering::Equal)
    }
}

impl Hash for CustomNode {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.name, &self.inputs).hash(state);
    }
}

impl UserDefinedLogicalNodeCore for CustomNode {
    fn name(&self) -> &str {
        "Process"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        self.inputs.iter().collect()
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Process: {}", self.name)
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, inputs: Vec<LogicalPlan>) -> datafusion::common::Result<Self> {
        Ok(Self { inputs, ..self.clone() })
    }

    fn necessary_children_exprs(&self, _: &[usize]) -> Option<Vec<Vec<usize>>> {
        Some(self.inputs.iter().map(|input| (0..input.schema().fields().len()).collect()).collect())
    }
}

impl Planner<'_> {
    pub(crate) fn custom(&mut self, node: &CustomNode) -> Result<Stream> {
        let (name, input) = (&node.name, self.final_input(&node.inputs[0])?);
        if input.flow.retraction().is_some() {
            return refuse(format!(
                "the function `{name}` needs rows that are final, and its input takes rows back. Let a watermark close them first"
            ));
        }
        let time = input.columns.get(node.keys).and_then(|facts| facts.time.clone()).filter(|_| node.has_time);
        if node.has_time && time.is_none() {
            return refuse(format!(
                "the function `{name}` goes by event time, but that column has no watermark. Add with_watermark"
            ));
        }
        let lag = time.as_ref().map_or(input.lag, |time| self.heed(time, input.lag));
        let column = |(index, field): (usize, &arrow::datatypes::FieldRef)| {
            let time = time.as_ref().filter(|_| node.output_time == Some(index));
            let time = time.map(|time| Time { delay: time.delay, slack: time.slack, ..Time::default() });
            (
                field.data_type().clone(),
                Facts { time, ..Facts::computed(format!("{name}.{}", field.name().to_lowercase())) },
            )
        };
        let draft = Draft {
            kind: "process",
            by: format!("{} in {name}", input.describe(&input.all_columns()[..node.keys])),
            layout: String::new(),
            keys: node.keys,
            routing: node.keys,
            operation: Operation::Custom(Custom {
                logic: Arc::clone(&node.logic),
                time: time.as_ref().map(|_| node.keys),
                lag,
            }),
            kept: vec![Kept {
                what: "what the function stores".to_owned(),
                freed: Some("when the function says".to_owned()),
            }],
            columns: node.schema.fields().iter().enumerate().map(column).collect(),
            flow: Flow::Append,
        };
        let mut stream = draft.build(vec![input])?;
        // Functions of other names never take over each other's state.
        for key in &mut stream.shape_mut().inputs[0].1[..node.keys] {
            key.meaning = Meaning::call(name, &[&key.meaning]);
        }
        if let Some(initial) = node.inputs.get(1) {
            if self.is_stream(initial) {
                return refuse(format!("the initial state of `{name}` must come from static tables"));
            }
            let schema = positional(initial.schema().fields().iter().map(|field| field.data_type().clone()));
            let label = Some("read the initial state, in the first epoch".to_owned());
            let seed = Node { kind: Kind::Seed(self.tables.len()), inputs: Vec::new(), schema: schema.clone(), label };
            stream.node.inputs.push(converted(seed, schema));
            self.tables.push(initial.clone());
        }
        Ok(stream)
    }
}
