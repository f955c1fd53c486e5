//! Group keys: how they are laid out for an operator, and `ROLLUP`, `CUBE` and `GROUPING SETS`.

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::utils::enumerate_grouping_sets;
use datafusion::logical_expr::{Expr, ExprSchemable, GroupingSet, lit};

use crate::error::{Result, refuse};
use crate::facts::{Facts, Form, Time};
use crate::plan::{Kind, Node, Step, Windows};
use crate::stream::Stream;
use crate::window_parts;

/// The key columns of an operator, for a query's group expressions.
pub(crate) struct Keys {
    /// The columns. The one that closes a group, if there is one, is last.
    pub(crate) exprs: Vec<Expr>,
    /// How many of them choose the partition.
    pub(crate) routing: usize,
    /// What bounds the last column.
    pub(crate) time: Option<Time>,
    /// The facts of each group expression.
    pub(crate) facts: Vec<Facts>,
    /// For each group expression, its column, and its type and size if it is a window that is kept as its end.
    places: Vec<(usize, Option<(DataType, i64)>)>,
}

/// A group expression that holds a row's time and stands for its sliding windows, which have this type.
pub(crate) type PaneKey = (usize, Windows, DataType);

impl Keys {
    pub(crate) fn new(input: &Stream, group: &[Expr], panes: Option<&PaneKey>, heeds_time: bool) -> Result<Self> {
        let mut facts: Vec<_> = group.iter().map(|expr| input.facts(expr)).collect();
        if let Some(&(key, windows, _)) = panes {
            let time = facts[key].time.take().map(|time| time.windowed(Some(windows)));
            facts[key] = Facts { time, form: Form::Window(Some(windows.size)), ..facts[key].in_windows(windows) };
        }
        let timed =
            |is_window: bool| facts.iter().position(|key| key.time.is_some() && (key.form != Form::Plain) == is_window);
        let last = panes.map(|panes| panes.0).or(timed(true).or(timed(false)).filter(|_| heeds_time));
        let time = last.and_then(|last| facts[last].time.clone()).filter(|_| heeds_time);

        let (mut exprs, mut places) = (Vec::new(), vec![(0, None); group.len()]);
        for index in (0..group.len()).filter(|&index| Some(index) != last).chain(last) {
            let expr = group[index].clone();
            places[index].0 = exprs.len();
            match (panes, facts[index].form) {
                (Some((key, windows, kind)), _) if *key == index => {
                    places[index].1 = Some((kind.clone(), windows.size));
                    exprs.push(expr);
                }
                (_, Form::Window(Some(size))) => {
                    places[index].1 = Some((expr.get_type(&input.names)?, size));
                    exprs.push(window_parts::end_of(expr));
                }
                (_, Form::Window(None)) if Some(index) == last => {
                    exprs.extend([expr.clone(), window_parts::end_of(expr)])
                }
                _ => exprs.push(expr),
            }
            // Groups that the watermark does not close through this key may be yielded at any time.
            if Some(index) != last || time.is_none() {
                facts[index].time = None;
            }
        }
        let routing = exprs.len() - usize::from(last.is_some());
        if exprs.is_empty() {
            exprs.push(lit(true));
        }
        Ok(Self { exprs, routing, time, facts, places })
    }

    pub(crate) fn describe(&self) -> String {
        Vec::from_iter(self.facts.iter().map(|facts| facts.origin.as_str())).join(", ")
    }

    /// The group expressions, over an operator's output that starts with the key columns.
    pub(crate) fn restore(&self, output: &Stream) -> Vec<Expr> {
        let restore = |(column, window): &(usize, Option<(DataType, i64)>)| match window {
            Some((kind, size)) => window_parts::ending(kind.clone(), *size, output.column(*column)),
            None => output.column(*column),
        };
        self.places.iter().map(restore).collect()
    }
}

/// Turns grouping sets into plain keys, by yielding each row once for each set with the keys outside the set null,
/// and a last key that numbers the set as DataFusion does.
pub(crate) fn expand(input: Stream, sets: &GroupingSet, id_type: &DataType) -> Result<(Stream, Vec<Expr>)> {
    let keys: Vec<_> = sets.distinct_expr().into_iter().cloned().collect();
    // DataFusion spells out the sets only where they are crossed with others.
    let crossed = [sets.clone(), GroupingSet::GroupingSets(vec![Vec::new()])].map(Expr::GroupingSet).to_vec();
    let Some(Expr::GroupingSet(GroupingSet::GroupingSets(sets))) = enumerate_grouping_sets(crossed)?.pop() else {
        return refuse("these grouping sets cannot be listed");
    };
    if keys.len() > 48 {
        return refuse("grouping sets may have at most 48 keys");
    }
    let id = |value: u64| Ok::<_, crate::Error>(lit(ScalarValue::UInt64(Some(value)).cast_to(id_type)?));
    let mut stream = input.prefix(keys.iter().cloned().chain([id(0)?]).collect())?;
    let (mut projections, mut masks) = (Vec::new(), Vec::new());
    for set in &sets {
        let (mut exprs, mut mask) = (stream.all_columns(), 0u64);
        for (index, (key, kind)) in keys.iter().zip(stream.types().collect::<Vec<_>>()).enumerate() {
            mask = mask << 1 | u64::from(!set.contains(key));
            if !set.contains(key) {
                exprs[index] = lit(ScalarValue::try_from(&kind)?);
                stream.columns[index].time = None;
            }
        }
        let repeats = masks.iter().filter(|&&earlier| earlier == mask).count() as u64;
        exprs[keys.len()] = id(mask | repeats << keys.len())?;
        masks.push(mask);
        projections.push(exprs.iter().map(|expr| stream.compile(expr)).collect::<Result<_>>()?);
    }
    stream.columns[keys.len()] = Facts::computed(format!("sets {masks:?}"));
    let (schema, group) = (stream.node.schema.clone(), (0..=keys.len()).map(|index| stream.column(index)).collect());
    let node = Node { kind: Kind::Step(Step::Expand(projections)), inputs: vec![stream.node], schema, label: None };
    Ok((Stream { node, row_keys: Vec::new(), ..stream }, group))
}
