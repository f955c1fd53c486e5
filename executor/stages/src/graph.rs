//! Draws a plan as a [`Pipeline`], and says where on a route each node's rows are counted.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use rillway_connector::Sink;
use rillway_driver::progress::{self, Figures, NodeKind, Pipeline};
use rillway_planner::Plan;
use rillway_planner::operation::{Emit, Operation, Stateful};
use rillway_planner::plan::{Kind, Node, Side};

use crate::Setup;

/// The graph of `plan`, with the ids that its figures go by. Nodes that only arrange columns are left out.
pub fn pipeline(plan: &Plan, setup: &Setup, sinks: &BTreeMap<String, Arc<dyn Sink>>) -> Pipeline {
    let mut nodes = Graph::new(plan, setup).nodes;
    for node in nodes.iter_mut().filter(|node| matches!(node.kind, NodeKind::Sink | NodeKind::SideSink)) {
        node.details.extend(node.name.as_ref().and_then(|name| sinks.get(name)).map(|sink| sink.describe()));
    }
    Pipeline { nodes }
}

#[derive(Default)]
pub(crate) struct Graph<'a> {
    pub(crate) nodes: Vec<progress::Node>,
    /// The steps, seeds and operators that are drawn.
    ids: HashMap<*const Node, usize>,
    pub(crate) sources: BTreeMap<&'a str, usize>,
    pub(crate) sink: usize,
    /// By source.
    pub(crate) dead_letters: BTreeMap<&'a str, usize>,
    pub(crate) late_rows: BTreeMap<&'a str, usize>,
}

impl<'a> Graph<'a> {
    pub(crate) fn new(plan: &'a Plan, setup: &Setup) -> Self {
        let mut graph = Self::default();
        let last = graph.draw(&plan.root, setup);
        graph.sink = graph.add_sink(NodeKind::Sink, "write", &setup.sink, last);
        for name in plan.sources.keys() {
            let source = graph.source(name, format!("read {name}"), setup);
            let Some(own) = setup.sources.get(name) else { continue };
            if let Some(sink) = &own.dead_letter {
                let id = graph.add_sink(NodeKind::SideSink, "write bad records to", sink, source);
                graph.dead_letters.insert(name, id);
            }
            if let Some(sink) = &own.late_rows {
                let id = graph.add_sink(NodeKind::SideSink, "write late rows to", sink, source);
                graph.late_rows.insert(name, id);
            }
        }
        graph
    }

    pub(crate) fn id(&self, node: &Node) -> Option<usize> {
        self.ids.get(&std::ptr::from_ref(node)).copied()
    }

    /// Draws `node` and all that feeds it, and gives the id of the node whose rows come out of it.
    fn draw(&mut self, node: &'a Node, setup: &Setup) -> usize {
        let inputs = Vec::from_iter(node.inputs.iter().map(|input| self.draw(input, setup)));
        let mut drawn = progress::Node { label: node.label.clone().unwrap_or_default(), inputs, ..Default::default() };
        match &node.kind {
            Kind::Scan(name) => return self.source(name, drawn.label, setup),
            Kind::Step(_) if node.label.is_none() => return drawn.inputs[0],
            Kind::Step(_) | Kind::Seed(_) | Kind::Union => {}
            Kind::Stateful(stateful) => {
                (drawn.kind, drawn.name) = (NodeKind::Operator, Some(stateful.name.clone()));
                drawn.waits_for_watermark = waits_for_watermark(stateful);
                for kept in &stateful.kept {
                    drawn.details.push(format!(
                        "keeps {}, freed {}",
                        kept.what,
                        kept.freed.as_deref().unwrap_or("never")
                    ));
                }
            }
        }
        let id = self.add(drawn);
        self.ids.insert(node, id);
        id
    }

    /// The id of a source, which is drawn when it is first named.
    fn source(&mut self, name: &'a str, label: String, setup: &Setup) -> usize {
        if !self.sources.contains_key(name) {
            let details = Vec::from_iter(setup.sources.get(name).map(|own| own.source.describe()));
            let (kind, own_name) = (NodeKind::Source, Some(name.to_owned()));
            let id = self.add(progress::Node { kind, label, name: own_name, details, ..Default::default() });
            self.sources.insert(name, id);
        }
        self.sources[name]
    }

    fn add_sink(&mut self, kind: NodeKind, verb: &str, name: &str, input: usize) -> usize {
        let (label, name) = (format!("{verb} {name}"), Some(name.to_owned()));
        self.add(progress::Node { kind, label, name, inputs: vec![input], ..Default::default() })
    }

    fn add(&mut self, node: progress::Node) -> usize {
        let id = self.nodes.len();
        self.nodes.push(progress::Node { id, ..node });
        id
    }
}

fn waits_for_watermark(stateful: &Stateful) -> bool {
    match &stateful.operation {
        Operation::Aggregate(aggregate) => aggregate.emit == Emit::Final,
        Operation::Session(session) => session.emit == Emit::Final,
        Operation::Regroup(regroup) => regroup.emit == Emit::Final,
        Operation::Join(join) => {
            !join.is_eager && [Side::Left, Side::Right].into_iter().any(|side| join.pairing.kind.yields_unmatched(side))
        }
        Operation::TemporalJoin(_) | Operation::Running(_) => true,
        Operation::Custom(custom) => custom.time.is_some(),
        _ => false,
    }
}

/// Where a route passes a node. A place is the number of the route's steps that are still to come.
#[derive(Clone, Copy)]
pub(crate) struct Probe {
    pub(crate) node: usize,
    pub(crate) enters: Option<usize>,
    pub(crate) leaves: Option<usize>,
}

/// Counts the rows that have `passed` each place of a route into `figures`, and gives those that reached its end.
pub(crate) fn count(probes: &[Probe], passed: &[u64], figures: &mut Figures) -> u64 {
    let at = |place: Option<usize>| place.and_then(|place| passed.get(place)).copied().unwrap_or(0);
    for probe in probes {
        let rows = figures.node(probe.node);
        rows.rows_in += at(probe.enters);
        rows.rows_out += at(probe.leaves);
    }
    at(Some(0))
}
