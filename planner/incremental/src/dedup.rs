//! Plans `DISTINCT`, `DISTINCT ON` and `dedup_within_watermark`.

use arrow::datatypes::DataType;
use datafusion::logical_expr::{DistinctOn, Expr, LogicalPlan, lit};
use rillway_connector::OutputMode;
use rillway_sql::nodes::DedupWithinWatermark;
use rillway_time::format_duration;
use rillway_upgrade::{Start, Term};

use crate::error::{Result, refuse};
use crate::facts::{Facts, Form};
use crate::operation::{Dedup, Operation, Slice};
use crate::planner::{Draft, Planner, Want, kept};
use crate::stream::{Flow, Stream};
use crate::window_parts::{instant, no_time};

/// The time that a de-duplication heeds, and how.
#[derive(Default)]
struct Timing {
    /// Rows that are late by this are dropped.
    time: Option<Expr>,
    /// Keys are freed this long after it.
    retention: Option<i64>,
}

impl Timing {
    /// Frees a key by the time within it, if there is one.
    fn within(input: &Stream, keys: &[Expr]) -> Self {
        let timed = keys.iter().filter(|key| input.facts(key).time.is_some());
        let time = timed.min_by_key(|key| input.facts(key).form == Form::Plain).cloned();
        Self { retention: time.as_ref().map(|_| 0), time }
    }
}

impl Planner<'_> {
    pub(crate) fn distinct(&mut self, input: &LogicalPlan, want: Want) -> Result<Stream> {
        let input = self.input(input)?;
        let all = input.all_columns();
        if input.flow.retraction().is_some() {
            return self.group(input, &all, Vec::new(), None, want);
        }
        self.first_of_each(input, &all)
    }

    pub(crate) fn distinct_on(&mut self, distinct: &DistinctOn) -> Result<Stream> {
        let (input, keys) = (self.input(&distinct.input)?, &distinct.on_expr);
        let order = distinct.sort_expr.iter().flatten().filter(|sort| !keys.contains(&sort.expr));
        let order: Vec<_> = order.cloned().collect();
        let first = if order.is_empty() && input.flow.retraction().is_none() {
            self.first_of_each(input, keys)?
        } else {
            self.top(input, keys, order, Slice { skip: 0, fetch: Some(1) })?
        };
        first.project(&distinct.select_expr)
    }

    pub(crate) fn dedup_within_watermark(&mut self, node: &DedupWithinWatermark) -> Result<Stream> {
        let input = self.final_input(&node.input)?;
        let mut times = input.columns.iter().enumerate().filter(|(_, facts)| facts.form == Form::Plain);
        let Some((column, delay)) = times.find_map(|(column, facts)| Some((column, facts.time.as_ref()?.delay))) else {
            return refuse(
                "dedup_within_watermark needs a column with a watermark. Add WATERMARK FOR ts DELAY '…' to the source",
            );
        };
        if input.flow.retraction().is_some() {
            return refuse(
                "dedup_within_watermark needs rows that are final, and its input takes rows back. Use DISTINCT ON",
            );
        }
        let timing = Timing { time: Some(input.column(column)), retention: Some(delay) };
        self.dedup(input, &node.keys, timing, None)
    }

    /// Puts a column before the others that is true in the first row to bring `values` to its `group`.
    pub(crate) fn mark_first(
        &mut self,
        input: Stream,
        group: &[Expr],
        values: &[Expr],
        served: Vec<Term>,
    ) -> Result<Stream> {
        let timing =
            if self.mode() == OutputMode::Complete { Timing::default() } else { Timing::within(&input, group) };
        self.dedup(input, &[group, values].concat(), timing, Some(served))
    }

    fn first_of_each(&mut self, input: Stream, keys: &[Expr]) -> Result<Stream> {
        let mut timing = Timing::within(&input, keys);
        // As in Spark, late rows are dropped even where the time is no part of the key.
        timing.time = timing.time.or(Timing::within(&input, &input.all_columns()).time);
        self.dedup(input, keys, timing, None)
    }

    /// With `served`, which are the calls that it is for, it marks first rows rather than drop the others.
    fn dedup(&mut self, input: Stream, keys: &[Expr], timing: Timing, served: Option<Vec<Term>>) -> Result<Stream> {
        let marks = served.is_some();
        let (names, by, width) = (input.names.clone(), input.describe(keys), input.columns.len());
        let key = keys.iter().map(|key| input.index_of(key)).collect::<Option<Vec<_>>>().filter(|_| !marks);
        let facts = timing.time.as_ref().map(|time| input.facts(time)).unwrap_or_default();
        let lag = facts.time.as_ref().map(|time| self.heed(time, input.lag));
        let release = self.release(facts.time.as_ref().filter(|_| timing.retention.is_some()), &input);
        let retention = timing.retention.unwrap_or(0);

        let mut prefix = keys.to_vec();
        prefix.extend(keys.is_empty().then(|| lit(true)));
        let count = prefix.len();
        prefix.push(timing.time.map_or_else(no_time, |time| instant(time, &facts)));
        let input = input.prefix(prefix)?;
        let mut columns: Vec<_> = input.types().zip(input.columns.clone()).collect();
        columns.extend(marks.then(|| (DataType::Boolean, Facts::computed(format!("first of {by}")))));
        let freed = match retention {
            0 => "reaches the key's time".to_owned(),
            delay => format!("is {} past the key's first row", format_duration(delay)),
        };
        let draft = Draft {
            kind: if marks { "distinct values" } else { "de-duplicate" },
            by,
            layout: String::new(),
            keys: count,
            routing: keys.len(),
            operation: Operation::Dedup(Dedup { time: lag.map(|lag| (count, lag)), retention, marks, release }),
            kept: vec![kept("each key", release, &freed)],
            columns,
            flow: Flow::Append,
        };
        let mut output = draft.build(vec![input])?;
        let (stored, columns) = &mut output.shape_mut().inputs[0];
        stored.serves.extend(served.into_iter().flatten());
        // The key is the whole row, so a row that was yielded without a column is the one that has a null there.
        if key.as_ref().is_some_and(|key| (0..width).all(|column| key.contains(&column))) {
            columns[..count].iter_mut().for_each(|column| column.start = Start::Null);
        }
        let kept = output.all_columns().split_off(count + 1);
        let mut stream = Stream { row_keys: Vec::from_iter(key), ..output.project(&kept)? };
        if !marks {
            return Ok(stream.named(&names));
        }
        stream = stream.rotated(width)?;
        stream.keep_names(1, &names)
    }
}
