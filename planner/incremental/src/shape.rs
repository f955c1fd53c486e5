//! What the state of each stateful node means, so that a changed query can tell which of it still holds.

use std::collections::BTreeMap;

use arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{Expr, ExprSchemable};
use rillway_upgrade::{Changelog, Column, Input, Meaning, Start, Term};

use crate::facts::Facts;
use crate::operation::{Emit, GroupFunction, Join, Operation, Release};
use crate::plan::{Condition, JoinKind, Kind, Node, Side, Step};
use crate::state_name::fingerprint;
use crate::stream::Stream;

/// What a stateful node's state is made from.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Shape {
    /// The node's kind, such as `aggregate`.
    pub kind: &'static str,
    /// Each input that is a stream, with its columns.
    pub inputs: Vec<(Input, Vec<Column>)>,
    /// The value of each call whose state an aggregate or a session keeps.
    pub calls: Vec<Column>,
}

impl Shape {
    pub(crate) fn new(kind: &'static str, keys: usize, operation: &Operation, inputs: &[Stream]) -> Self {
        // Versions of a row replace each other by key, so what a retraction holds does not matter.
        let matches_rows = !matches!(operation, Operation::TemporalJoin(_));
        let inputs = inputs.iter().map(|input| describe(input, keys, matches_rows)).collect();
        let mut shape = Self { kind, inputs, calls: Vec::new() };
        let (emit, release) = match operation {
            Operation::Aggregate(aggregate) => (Some(aggregate.emit), aggregate.release),
            Operation::Session(session) => (Some(session.emit), session.release),
            Operation::Regroup(regroup) => (Some(regroup.emit), regroup.release),
            Operation::Dedup(dedup) => (None, dedup.release),
            Operation::Running(running) => (None, Release::Watermark { lag: running.lag }),
            Operation::TemporalJoin(join) => (None, Release::Watermark { lag: join.lag }),
            _ => (None, Release::Never),
        };
        for (input, _) in &mut shape.inputs {
            input.relies_on.extend(freeing(release));
            if emit == Some(Emit::Retract) {
                input.serves.push(term("what it has yielded, so as to take that back", Meaning::default()));
            }
        }
        match operation {
            Operation::Aggregate(_) => shape.relies_on("being kept as totals", &Meaning::default()),
            Operation::Session(_) => shape.inputs[0].1[keys..keys + 2].iter_mut().for_each(|end| {
                end.start = Start::Never("the stored sessions were formed by another time or gap");
            }),
            Operation::Regroup(regroup) => match &regroup.function {
                GroupFunction::Aggregate { .. } => shape.relies_on("being kept as rows", &Meaning::default()),
                GroupFunction::Over { top, prunes, .. } => {
                    let prunes = prunes.is_some();
                    let rows = Meaning::constant(format!("{top:?} {prunes} {:?}", regroup.emit));
                    shape.relies_on("how many rows of a key it keeps, and when it yields them", &rows);
                    shape.inputs[0].0.breaks_ties = regroup.emit == Emit::Retract && !(prunes && *top == Some(1));
                }
            },
            Operation::Running(_) => shape.note_times(keys, true),
            Operation::TemporalJoin(join) => {
                shape.note_times(keys, true);
                shape.note_tested(join.pairing.condition.as_ref());
            }
            Operation::Join(join) => shape.note_join(keys, join),
            _ => {}
        }
        shape
    }

    /// Notes something that must stay as it is for the state of every input to be of use.
    pub(crate) fn relies_on(&mut self, about: &str, meaning: &Meaning) {
        for (input, _) in &mut self.inputs {
            input.relies_on.push(term(about, meaning.clone().within(&input.sources)));
        }
    }

    /// Notes the calls of an aggregate or a session. `start` is what a new one holds for the stored groups.
    pub(crate) fn note_calls(&mut self, values: &[Facts], start: &Start) {
        let call = |value| Column { start: start.clone(), ..column(value, DataType::Null) };
        self.calls = values.iter().map(call).collect();
    }

    /// The column after the key is the time that the operator goes by.
    fn note_times(&mut self, keys: usize, is_needed: bool) {
        for (_, columns) in &mut self.inputs {
            let time = &mut columns[keys];
            (time.name, time.is_derived) = ("_time".to_owned(), true);
            if is_needed {
                time.start = Start::Never("the stored rows wait by another time");
            }
        }
    }

    fn note_tested(&mut self, condition: Option<&Condition>) {
        for &(side, column) in condition.iter().flat_map(|condition| &condition.columns) {
            let reason = "the join's condition reads it, so the stored rows would lose their matches";
            self.inputs[usize::from(side == Side::Right)].1[column].start = Start::Never(reason);
        }
    }

    fn note_join(&mut self, keys: usize, join: &Join) {
        let is_freed = join.sides.iter().any(|side| freeing(side.release).is_some());
        self.note_times(keys, join.band.is_some() || is_freed);
        self.note_tested(join.pairing.condition.as_ref());
        let kind = join.pairing.kind;
        for (((input, _), plan), side) in self.inputs.iter_mut().zip(join.sides).zip([Side::Left, Side::Right]) {
            let yields = match (kind, kind.yields_unmatched(side)) {
                (JoinKind::Semi | JoinKind::Anti, _) => format!("{kind:?} {side:?} {}", join.is_eager),
                (_, true) => format!("pairs and unmatched rows {}", join.is_eager),
                (_, false) => "pairs".to_owned(),
            };
            input.relies_on.push(term("the kind of join", Meaning::constant(yields)));
            input.relies_on.extend(freeing(plan.release));
        }
    }
}

pub(crate) fn term(about: impl Into<String>, meaning: Meaning) -> Term {
    Term { about: about.into(), meaning }
}

/// What the watermark has freed is gone, so a later version must not wait for more.
fn freeing(release: Release) -> Option<Term> {
    let Release::Watermark { lag } = release else { return None };
    Some(term("the watermark that frees it, and how far joins hold that back", Meaning::constant(lag.to_string())))
}

fn describe(stream: &Stream, keys: usize, matches_rows: bool) -> (Input, Vec<Column>) {
    let selection = stream.selection.clone().filter(|_| matches_rows);
    let columns = stream.columns.iter().zip(stream.types()).enumerate().map(|(place, (facts, kind))| {
        let start = match &selection {
            _ if place < keys => Start::default(),
            Some(_) => Start::AsUpstream,
            None => Start::Null,
        };
        let column = column(facts, kind);
        Column { start, meaning: column.meaning.clone().within(&stream.sources), ..column }
    });
    let columns = columns.collect();
    let about = "how the rows that may be taken back are grouped, joined and filtered before it";
    let input = Input {
        sources: stream.sources.clone(),
        filters: fingerprint(&filters(&stream.node)),
        retracts: selection.is_some(),
        relies_on: Vec::from_iter(selection.map(|selection| term(about, selection))),
        ..Input::default()
    };
    (input, columns)
}

fn column(facts: &Facts, kind: DataType) -> Column {
    let is_end = |end: &str| facts.origin.strip_prefix(end).is_some_and(|rest| rest.contains("window("));
    let name = match facts.origin.as_str() {
        "true" => "_all".to_owned(),
        _ if is_end("start(") => "window_start".to_owned(),
        _ if is_end("end(") => "window_end".to_owned(),
        other => other.replace("count(1)", "count(*)").replace(" distinct(", "(distinct "),
    };
    Column { is_derived: name == "_all", name, kind, meaning: facts.meaning.clone(), start: Start::default() }
}

fn filters(node: &Node) -> String {
    let own = node.label.clone().filter(|_| matches!(node.kind, Kind::Step(Step::Filter { .. })));
    node.inputs.iter().map(filters).chain(own).collect()
}

impl Stream {
    /// The shape of the stateful node that a draft has just been built into.
    pub(crate) fn shape_mut(&mut self) -> &mut Shape {
        match &mut self.node.kind {
            Kind::Stateful(stateful) => &mut stateful.shape,
            _ => unreachable!("a draft is built into a stateful node"),
        }
    }

    /// `function` of `exprs`, as a meaning.
    pub(crate) fn meaning(&self, function: &str, exprs: &[Expr]) -> Meaning {
        let parts: Vec<_> = exprs.iter().map(|expr| self.facts(expr).meaning).collect();
        Meaning::call(function, &Vec::from_iter(&parts)).within(&self.sources)
    }

    /// The facts of an aggregate's value over these rows.
    pub(crate) fn value_of(&self, call: &AggregateFunction) -> Facts {
        let Facts { origin, mut meaning, .. } = self.facts(&Expr::AggregateFunction(call.clone()));
        // A sketch holds hashes of its values' bytes, which differ from type to type.
        if matches!(call.func.name(), "approx_count_distinct" | "approx_distinct")
            && let Some(Ok(kind)) = call.params.args.first().map(|value| value.get_type(&self.names))
        {
            meaning = Meaning::call(&format!("of {}", crate::plain_type(&kind)), &[&meaning]);
        }
        Facts { origin, meaning: meaning.within(&self.sources), ..Facts::default() }
    }

    /// Notes that which rows pass, or how often, now also depends on `test`.
    pub(crate) fn select_by(&mut self, test: &Meaning) {
        let selected = |selection: Meaning| Meaning::call("where", &[&selection, test]);
        self.selection = self.selection.take().map(selected);
    }

    /// What a sink in changelog mode gets of these rows, if any is ever deleted.
    pub(crate) fn changelog(&self, names: &DFSchema) -> Option<Changelog> {
        let meanings = self.columns.iter().map(|facts| facts.meaning.clone().within(&self.sources));
        let columns: BTreeMap<_, _> =
            names.fields().iter().map(|field| field.name().to_lowercase()).zip(meanings).collect();
        Some(Changelog { selection: self.selection.clone()?, columns })
    }
}

/// What a join of `left` and `right`, each with its columns, tests a pair of rows for beside its keys.
pub(crate) fn pair_test(test: Option<&Expr>, left: (&DFSchema, &[Facts]), right: (&DFSchema, &[Facts])) -> Meaning {
    let Some(test) = test else { return Meaning::constant("true") };
    match left.0.join(right.0) {
        Ok(names) => Facts::of(test, &names, &[left.1, right.1].concat()).meaning,
        Err(_) => Meaning::constant(test.to_string()),
    }
}

/// The facts of the columns of a join's two inputs, such that no column of one means the same as one of the other.
pub(crate) fn told_apart(inputs: &[Stream; 2]) -> [Vec<Facts>; 2] {
    let is_self_join = !inputs[0].sources.is_disjoint(&inputs[1].sources);
    [0, 1].map(|side| {
        let tell = |facts: &Facts| {
            let meaning = facts.meaning.clone().within(&inputs[side].sources);
            let meaning = if is_self_join && side == 1 { Meaning::call("right", &[&meaning]) } else { meaning };
            Facts { meaning, ..facts.clone() }
        };
        inputs[side].columns.iter().map(tell).collect()
    })
}
