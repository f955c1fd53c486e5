//! Cuts a plan at its stateful nodes. Rows get from a source or a stage to the next by a route of stateless steps.

use std::collections::BTreeMap;
use std::sync::Arc;

use rillway_operators::{Operator, Pipeline, Result, operator};
use rillway_planner::operation::Stateful;
use rillway_planner::plan::{Kind, Node, Step, TableJoin};

#[derive(Clone)]
pub(crate) struct Route {
    pub(crate) pipeline: Pipeline,
    pub(crate) to: Destination,
}

#[derive(Clone)]
pub(crate) enum Destination {
    Stage { stage: usize, input: usize },
    Sink(String),
}

pub(crate) struct Stage {
    pub(crate) operator: Arc<dyn Operator>,
    pub(crate) node: Stateful,
    pub(crate) label: String,
    pub(crate) inputs: usize,
    pub(crate) route: Route,
}

#[derive(Default)]
pub(crate) struct Stages {
    /// Each stage comes before those that feed it.
    pub(crate) stages: Vec<Stage>,
    /// Where the rows of each source go.
    pub(crate) routes: BTreeMap<String, Vec<Route>>,
    /// Where the rows of each seed go, with the place of its batch query.
    pub(crate) seeds: Vec<(usize, Route)>,
    pub(crate) table_joins: Vec<TableJoin>,
}

impl Stages {
    /// Adds the tree under `root`, whose rows go to `sink`.
    pub(crate) fn add(&mut self, root: &Node, sink: &str) -> Result<()> {
        self.walk(root, Route { pipeline: Pipeline::default(), to: Destination::Sink(sink.to_owned()) })
    }

    fn walk(&mut self, node: &Node, route: Route) -> Result<()> {
        match &node.kind {
            Kind::Scan(source) => self.routes.entry(source.clone()).or_default().push(route),
            Kind::Seed(table) => self.seeds.push((*table, route)),
            Kind::Union => node.inputs.iter().try_for_each(|input| self.walk(input, route.clone()))?,
            Kind::Step(step) => {
                if let Step::TableJoin(join) = step {
                    self.table_joins.push(join.as_ref().clone());
                }
                let pipeline = route.pipeline.preceded_by(step.clone(), node.schema.clone());
                self.walk(&node.inputs[0], Route { pipeline, ..route })?;
            }
            Kind::Stateful(stateful) => {
                let (stage, label) = (self.stages.len(), node.label.clone().unwrap_or_default());
                let (operator, inputs) = (operator(node, stateful)?, node.inputs.len());
                self.stages.push(Stage { operator, node: stateful.as_ref().clone(), label, inputs, route });
                for (input, feeder) in node.inputs.iter().enumerate() {
                    self.walk(
                        feeder,
                        Route { pipeline: Pipeline::default(), to: Destination::Stage { stage, input } },
                    )?;
                }
            }
        }
        Ok(())
    }
}
