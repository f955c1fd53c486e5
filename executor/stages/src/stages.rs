//! Cuts a plan at its stateful nodes. Rows get from a source or a stage to the next by a route of stateless steps.

use std::collections::BTreeMap;
use std::num::NonZero;
use std::sync::Arc;

use rillway_connector::{OutputMode, Source};
use rillway_driver::StateTable;
use rillway_operators::{Operator, Pipeline, Result, operator, table_shape};
use rillway_planner::Plan;
use rillway_planner::operation::Stateful;
use rillway_planner::plan::{Kind, Node, SourceUse, Step, TableJoin};
use rillway_state::Partitioner;

use crate::context::failure;
use crate::graph::{Graph, Probe};
use crate::{Setup, SourceSetup};

#[derive(Clone)]
pub(crate) struct Route {
    pub(crate) pipeline: Pipeline,
    pub(crate) to: Destination,
    /// How many steps it has, and where among them the rows of the graph's nodes are counted.
    steps: usize,
    pub(crate) probes: Arc<[Probe]>,
}

impl Route {
    /// A route of no steps. It ends in `node` of the graph, if that is drawn.
    fn new(to: Destination, node: Option<usize>) -> Self {
        Self { pipeline: Pipeline::default(), to, steps: 0, probes: Arc::default() }.probed(node, Some(0), None)
    }

    fn probed(self, node: Option<usize>, enters: Option<usize>, leaves: Option<usize>) -> Self {
        let probe = node.map(|node| Probe { node, enters, leaves });
        Self { probes: self.probes.iter().copied().chain(probe).collect(), ..self }
    }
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
    /// Its id in the graph.
    pub(crate) id: usize,
    pub(crate) inputs: usize,
    pub(crate) route: Route,
}

/// A plan's stateful operators and the routes between them. Stages are numbered so that each comes before those that
/// feed it.
pub struct Stages {
    pub(crate) stages: Vec<Stage>,
    pub(crate) readers: BTreeMap<String, Reader>,
    /// Where the rows of each seed go, with the place of its batch query.
    pub(crate) seeds: Vec<(usize, Route)>,
    pub(crate) table_joins: Vec<TableJoin>,
    tables: Vec<StateTable>,
    pub(crate) sink: String,
    pub(crate) mode: OutputMode,
    pub(crate) partitioner: Partitioner,
    /// How many nodes the graph has.
    pub(crate) nodes: usize,
}

/// A source, and where its rows go.
pub(crate) struct Reader {
    pub(crate) setup: SourceSetup,
    pub(crate) used: SourceUse,
    pub(crate) routes: Vec<Route>,
    pub(crate) dead_letters: Option<Destination>,
    /// Its id in the graph, and that of its dead letters.
    pub(crate) id: usize,
    pub(crate) dead_letters_id: Option<usize>,
}

impl Reader {
    pub(crate) fn feeds_only_stages(&self) -> bool {
        self.routes.iter().all(|route| matches!(route.to, Destination::Stage { .. }))
    }
}

impl Stages {
    /// Cuts `plan`.
    pub fn new(plan: &Plan, setup: &Setup) -> rillway_driver::Result<Self> {
        let (mut readers, graph) = (BTreeMap::new(), Graph::new(plan, setup));
        for (name, used) in &plan.sources {
            let missing = || rillway_driver::Error::Refused(format!("the source `{name}` was not given"));
            let setup = setup.sources.get(name).ok_or_else(missing)?.clone();
            let dead_letters = setup.dead_letter.clone().map(Destination::Sink);
            let id = graph.sources.get(name.as_str()).copied().ok_or_else(missing)?;
            let dead_letters_id = graph.dead_letters.get(name.as_str()).copied();
            let reader = Reader { setup, used: used.clone(), routes: Vec::new(), dead_letters, id, dead_letters_id };
            readers.insert(name.clone(), reader);
        }
        let mut stages = Self {
            stages: Vec::new(),
            readers,
            seeds: Vec::new(),
            table_joins: Vec::new(),
            tables: Vec::new(),
            sink: setup.sink.clone(),
            mode: plan.mode,
            partitioner: Partitioner::new(setup.partitions),
            nodes: graph.nodes.len(),
        };
        let late = plan.late_rows.iter().filter_map(|(name, branch)| {
            Some((branch, setup.sources.get(name)?.late_rows.as_ref()?, graph.late_rows.get(name.as_str()).copied()))
        });
        for (root, sink, id) in [(&plan.root, &setup.sink, Some(graph.sink))].into_iter().chain(late) {
            stages.walk(root, Route::new(Destination::Sink(sink.clone()), id), &graph).map_err(failure)?;
        }
        Ok(stages)
    }

    /// How many stages there are.
    pub fn count(&self) -> usize {
        self.stages.len()
    }

    /// Which partition owns each key.
    pub fn partitioner(&self) -> Partitioner {
        self.partitioner
    }

    /// How many partitions `stage` has.
    pub fn partitions(&self, stage: usize) -> usize {
        if self.stages[stage].node.routing == 0 { 1 } else { self.partitioner.partitions() }
    }

    /// The state tables of `stage`.
    pub fn tables_of(&self, stage: usize) -> Vec<StateTable> {
        let own = self.stages[stage].operator.tables();
        self.tables().into_iter().filter(|table| own.iter().any(|spec| spec.name == table.spec.name)).collect()
    }

    /// How many tasks are worth running side by side.
    pub fn parallelism(&self) -> usize {
        std::thread::available_parallelism().map_or(1, NonZero::get).min(self.partitioner.partitions())
    }

    /// The stage that `stage` feeds, unless its rows go to a sink.
    pub fn consumer(&self, stage: usize) -> Option<usize> {
        match self.stages[stage].route.to {
            Destination::Stage { stage, .. } => Some(stage),
            Destination::Sink(_) => None,
        }
    }

    /// The sources that are read, by name.
    pub fn sources(&self) -> impl Iterator<Item = (&String, &Arc<dyn Source>)> {
        self.readers.iter().map(|(name, reader)| (name, &reader.setup.source))
    }

    /// Whether rows of `source` reach the query's sink without passing a stage.
    pub fn is_direct(&self, source: &str) -> bool {
        let is_sink = |route: &Route| matches!(&route.to, Destination::Sink(name) if *name == self.sink);
        self.readers.get(source).is_some_and(|reader| reader.routes.iter().any(is_sink))
    }

    /// Whether all rows of `source` go to stages, so that a scanner can [read it ahead](crate::Scanner::read_ahead).
    pub fn feeds_only_stages(&self, source: &str) -> bool {
        self.readers.get(source).is_some_and(Reader::feeds_only_stages)
    }

    /// The state tables of all stages.
    pub fn tables(&self) -> Vec<StateTable> {
        self.tables.clone()
    }

    fn walk(&mut self, node: &Node, route: Route, graph: &Graph<'_>) -> Result<()> {
        let (id, here) = (graph.id(node), Some(route.steps));
        match &node.kind {
            Kind::Scan(source) => self.readers.get_mut(source).into_iter().for_each(|it| it.routes.push(route.clone())),
            Kind::Seed(table) => self.seeds.push((*table, route.probed(id, here, here))),
            Kind::Union => {
                let route = route.probed(id, here, here);
                node.inputs.iter().try_for_each(|input| self.walk(input, route.clone(), graph))?;
            }
            Kind::Step(step) => {
                if let Step::TableJoin(join) = step {
                    self.table_joins.push(join.as_ref().clone());
                }
                let pipeline = route.pipeline.preceded_by(step.clone(), node.schema.clone());
                let steps = route.steps + 1;
                self.walk(&node.inputs[0], Route { pipeline, steps, ..route }.probed(id, Some(steps), here), graph)?;
            }
            Kind::Stateful(stateful) => {
                let (stage, label) = (self.stages.len(), node.label.clone().unwrap_or_default());
                let (operator, inputs) = (operator(node, stateful)?, node.inputs.len());
                for spec in operator.tables() {
                    self.tables.push(StateTable::new(&spec.name, label.clone(), table_shape(stateful, &spec)?));
                }
                let (route, own_id) = (route.probed(id, None, here), id.unwrap_or_default());
                self.stages.push(Stage { operator, node: stateful.as_ref().clone(), label, id: own_id, inputs, route });
                for (input, feeder) in node.inputs.iter().enumerate() {
                    self.walk(feeder, Route::new(Destination::Stage { stage, input }, id), graph)?;
                }
            }
        }
        Ok(())
    }
}
