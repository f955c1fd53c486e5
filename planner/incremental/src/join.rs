//! Plans a join of two streams.

use datafusion::common::{JoinType, NullEquality};
use datafusion::logical_expr::{self as logical, Expr, lit};
use rillway_connector::OutputMode;
use rillway_time::format_duration;
use rillway_upgrade::Meaning;

use crate::bounds::{self, Bound};
use crate::error::{Result, refuse};
use crate::facts::Time;
use crate::operation::{Join, JoinSide, Kept, Operation, Release};
use crate::plan::{JoinKind, Pairing, Side};
use crate::planner::{Draft, Planner, kept};
use crate::row_keys::{RowKeys, shifted};
use crate::shape::{pair_test, told_apart};
use crate::stream::{Flow, Retraction, Stream};
use crate::table_join::condition;
use crate::window_parts::{instant, no_time};

pub(crate) const SIDES: [Side; 2] = [Side::Left, Side::Right];

/// The two times that bound a join.
struct Timing {
    times: [Expr; 2],
    /// For each side, how far the other's time can be past its own, as Spark counts it: an inclusive bound holds a row
    /// a millisecond longer.
    ahead: [Option<i64>; 2],
    band: Option<(i64, i64)>,
}

impl Timing {
    /// Frees nothing, and still drops the rows that are late by an event time among their columns, as Spark does.
    fn unbounded(inputs: &[Stream; 2]) -> Self {
        let time =
            |input: &Stream| input.columns.iter().position(|facts| facts.time.is_some()).map(|at| input.column(at));
        Self { times: inputs.each_ref().map(|input| time(input).unwrap_or_else(no_time)), ahead: [None; 2], band: None }
    }

    /// The bound that frees the most state.
    fn find(inputs: &[Stream; 2], keys: &[Vec<Expr>; 2], test: Option<Expr>) -> Option<Self> {
        let equal = keys[0].iter().zip(&keys[1]).filter(|(a, b)| inputs[0].facts(a).form == inputs[1].facts(b).form);
        let equal = equal.map(|(a, b)| Self { times: [a.clone(), b.clone()], ahead: [Some(0); 2], band: None });
        let ranged =
            test.iter().flat_map(|test| bounds::find(test, [&inputs[0].names, &inputs[1].names])).map(|found| {
                let held = |bound: Bound| bound.micros.saturating_add(if bound.is_inclusive { 1_000 } else { 0 });
                let [after, before] = found.ahead.map(|bound| bound.map_or(i64::MAX, |bound| bound.micros));
                Self {
                    times: [0, 1].map(|side| inputs[side].column(found.columns[side])),
                    ahead: found.ahead.map(|bound| bound.map(held)),
                    band: Some((before.saturating_neg(), after)),
                }
            });
        let frees = |timing: &Self, side: usize| {
            timing.ahead[side].is_some() && inputs[1 - side].facts(&timing.times[1 - side]).time.is_some()
        };
        let scored = equal.chain(ranged).map(|timing| ((0..2).filter(|&side| frees(&timing, side)).count(), timing));
        let useful = scored.filter(|(score, timing)| *score > 0 || timing.band.is_some());
        useful.min_by_key(|(score, _)| std::cmp::Reverse(*score)).map(|(_, timing)| timing)
    }
}

impl Planner<'_> {
    pub(crate) fn join(&mut self, join: &logical::Join) -> Result<Stream> {
        let mut inputs = [self.input(&join.left)?, self.input(&join.right)?];
        let mut keys: [Vec<_>; 2] = <(Vec<_>, Vec<_>)>::into(join.on.iter().cloned().unzip());
        let kind = match join.join_type {
            JoinType::Inner => JoinKind::Inner,
            JoinType::Left => JoinKind::Left,
            JoinType::Right => JoinKind::Right,
            JoinType::Full => JoinKind::Full,
            JoinType::LeftSemi | JoinType::RightSemi => JoinKind::Semi,
            JoinType::LeftAnti | JoinType::RightAnti if !join.null_aware => JoinKind::Anti,
            _ => {
                return refuse(
                    "NOT IN, or a subquery under OR, cannot read a second stream. Write it as a join or NOT EXISTS",
                );
            }
        };
        if matches!(join.join_type, JoinType::RightSemi | JoinType::RightAnti) {
            inputs.reverse();
            keys.reverse();
        }
        if join.filter.as_ref().is_some_and(crate::costly::is_unsteady) {
            return refuse(
                "the condition of a join of two streams must give the same answer each time that it is tested",
            );
        }
        let equalities = join.on.iter().filter(|_| join.null_equality == NullEquality::NullEqualsNothing);
        let implied = equalities.map(|(a, b)| a.clone().eq(b.clone())).chain(join.filter.clone()).reduce(Expr::and);
        let is_as_in_spark = kind == JoinKind::Inner
            && matches!(self.mode(), OutputMode::Append | OutputMode::Update)
            && inputs.iter().all(|input| input.flow.retraction().is_none());
        let timing =
            Timing::find(&inputs, &keys, implied).or_else(|| is_as_in_spark.then(|| Timing::unbounded(&inputs)));
        let facts = [0, 1]
            .map(|side| timing.as_ref().map(|timing| inputs[side].facts(&timing.times[side])).unwrap_or_default());
        let lag = inputs[0].lag.max(inputs[1].lag);
        let sides = [0, 1].map(|side| {
            let ahead = timing.as_ref().and_then(|timing| timing.ahead[side]);
            self.join_side(&inputs[side], facts[side].time.as_ref(), ahead.zip(facts[1 - side].time.as_ref()), lag)
        });
        let (is_eager, flow) = self.join_flow(kind, &inputs, &keys, join.filter.as_ref(), &sides);

        let count = keys[0].len().max(1);
        let (mut output, mut columns, apart) = (Vec::new(), Vec::new(), told_apart(&inputs));
        let tested = pair_test(join.filter.as_ref(), (&inputs[0].names, &apart[0]), (&inputs[1].names, &apart[1]));
        let [ours, theirs] = [0, 1].map(|side| inputs[side].meaning("key", &keys[side]));
        let matching = Meaning::call(&format!("{:?}", join.null_equality), &[&ours, &theirs, &tested]);
        for side in 0..if kind.yields_pairs() { 2 } else { 1 } {
            let is_freed = matches!(sides[side].release, Release::Watermark { .. });
            let timed =
                timing.as_ref().filter(|_| is_freed).and_then(|timing| inputs[side].index_of(&timing.times[side]));
            for (index, (kind_of, mut facts)) in inputs[side].types().zip(apart[side].clone()).enumerate() {
                // Only the time that frees a row says how long the row may have waited.
                facts.time = facts.time.filter(|_| Some(index) == timed);
                facts.varies |= is_eager && kind.yields_unmatched(SIDES[1 - side]);
                output.push((SIDES[side], count + 1 + index));
                columns.push((kind_of, facts));
            }
        }
        let by = Vec::from_iter(
            keys[0]
                .iter()
                .zip(&keys[1])
                .map(|(a, b)| format!("{} = {}", inputs[0].facts(a).origin, inputs[1].facts(b).origin)),
        );
        let layout = format!("{kind:?} join of {}", describe_rows(&inputs)).to_lowercase();
        let row_keys = joined_keys(kind, &inputs, &keys);
        let prefixed = inputs.into_iter().enumerate().map(|(side, input)| {
            let time = timing.as_ref().map_or_else(no_time, |timing| instant(timing.times[side].clone(), &facts[side]));
            with_key_and_time(input, &keys[side], time)
        });
        let inputs = prefixed.collect::<Result<Vec<_>>>()?;
        let condition =
            join.filter.as_ref().map(|test| condition(test, &inputs[0].names, &inputs[1].names)).transpose()?;
        let pairing =
            Pairing { kind, nulls_match: join.null_equality == NullEquality::NullEqualsNull, condition, output };
        let draft = Draft {
            kind: "join",
            by: by.join(", "),
            layout,
            keys: count,
            routing: keys[0].len(),
            operation: Operation::Join(Join { sides, band: timing.and_then(|timing| timing.band), is_eager, pairing }),
            kept: vec![kept_side("left", &sides[0]), kept_side("right", &sides[1])],
            columns,
            flow,
        };
        let held = sides.iter().map(|side| side.retention).fold(0, i64::max);
        let mut joined = draft.build(inputs)?;
        if sides.iter().any(|side| side.retracts) {
            joined.shape_mut().relies_on("which rows match, since pairs are taken back", &matching);
        }
        Ok(Stream { lag: lag.saturating_add(held), row_keys, ..joined })
    }

    /// `bound` is how far the other side's time can be past this one's, and what bounds that time.
    fn join_side(&mut self, input: &Stream, time: Option<&Time>, bound: Option<(i64, &Time)>, lag: i64) -> JoinSide {
        let retracts = input.flow.retraction().is_some();
        let late_lag = time.map(|time| self.heed(time, lag));
        let retention = bound.map(|(ahead, other)| ahead.saturating_add(other.slack));
        // A row must stay for as long as it may be retracted.
        let retention = if retracts { retention.zip(time).map(|(kept, time)| kept.max(time.slack)) } else { retention };
        let release = if retention.is_some() { Release::Watermark { lag } } else { self.release(None, input) };
        JoinSide { retracts, late_lag, retention: retention.unwrap_or(0), release }
    }

    /// Whether rows without a match are yielded at once, and what the join's rows mean.
    fn join_flow(
        &self,
        kind: JoinKind,
        inputs: &[Stream; 2],
        keys: &[Vec<Expr>; 2],
        test: Option<&Expr>,
        sides: &[JoinSide; 2],
    ) -> (bool, Flow) {
        let mut flow = inputs[0].flow.merged(&inputs[1].flow);
        let varies = |side: usize| {
            let read = keys[side].iter().chain(test).flat_map(Expr::column_refs);
            read.filter_map(|column| inputs[side].names.maybe_index_of_column(column))
                .any(|at| inputs[side].columns[at].varies)
        };
        if varies(0) || varies(1) {
            flow = flow.deleting("a row that changes may stop matching in a join");
        }
        let outer: Vec<_> = (0..2).filter(|&side| kind.yields_unmatched(SIDES[side])).collect();
        let can_wait = outer.iter().all(|&side| matches!(sides[side].release, Release::Watermark { .. }));
        let waits =
            can_wait && flow.retraction().is_none() && matches!(self.mode(), OutputMode::Append | OutputMode::Update);
        if outer.is_empty() || waits {
            return (false, flow);
        }
        let cause = "a row that this join finds no match for may always get one later. Give both sources a watermark and \
                     bound the join in time (b.ts BETWEEN a.ts AND a.ts + INTERVAL 1 HOUR)";
        // A keyed row that can have only one match is updated by it.
        let is_update = matches!(kind, JoinKind::Left | JoinKind::Right)
            && !inputs[outer[0]].row_keys.is_empty()
            && is_unique(&inputs[1 - outer[0]], &keys[1 - outer[0]]);
        let deletion = (!is_update).then(|| "a join takes back a row without a match when one comes".to_owned());
        (true, flow.merged(&Flow::Retract(Retraction { cause: cause.to_owned(), deletion })))
    }
}

/// A side keeps its keys if each of its rows has at most one match, and no row comes without one of them.
fn joined_keys(kind: JoinKind, inputs: &[Stream; 2], keys: &[Vec<Expr>; 2]) -> RowKeys {
    if !kind.yields_pairs() {
        return inputs[0].row_keys.clone();
    }
    let keeps =
        |&side: &usize| !kind.yields_unmatched(SIDES[1 - side]) && is_unique(&inputs[1 - side], &keys[1 - side]);
    (0..2).filter(keeps).flat_map(|side| shifted(&inputs[side].row_keys, side * inputs[0].columns.len())).collect()
}

fn is_unique(input: &Stream, keys: &[Expr]) -> bool {
    let joined: Vec<_> = keys.iter().filter_map(|key| input.index_of(key)).collect();
    input.row_keys.iter().any(|key| key.iter().all(|column| joined.contains(column)))
}

pub(crate) fn with_key_and_time(input: Stream, keys: &[Expr], time: Expr) -> Result<Stream> {
    input.prefix(keys.iter().cloned().chain(keys.is_empty().then(|| lit(true))).chain([time]).collect())
}

/// What each side of a join stores.
pub(crate) fn describe_rows(inputs: &[Stream; 2]) -> String {
    let side = |input: &Stream| {
        format!(
            "{} ({})",
            Vec::from_iter(input.sources.iter().cloned()).join(", "),
            input.describe(&input.all_columns())
        )
    };
    format!("{} with {}", side(&inputs[0]), side(&inputs[1]))
}

fn kept_side(name: &str, side: &JoinSide) -> Kept {
    let freed = match side.retention {
        0 => "reaches its time".to_owned(),
        micros => format!("is {} past its time", format_duration(micros)),
    };
    kept(format!("each {name} row"), side.release, &freed)
}
