//! Every aggregate gives its one-pass result when its state is stored and merged again after every batch.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::compute::filter;
use arrow::datatypes::{DataType, Float64Type, Int32Type};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Accumulator, EmitTo};
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::{ExecutionPlan, collect};
use rillway_sql::Catalog;

use crate::query::{Outcome, catalog, execute, values};

const GROUPS: usize = 6;
const ROWS: usize = 120;
const BATCH_ROWS: usize = 13;

/// Group 0 has only nulls, group 1 only filtered rows, group 2 nulls until late, and group 3 nulls from early on.
const INPUT: &str = "
    SELECT n % 6 AS g, n % 6 <> 1 AND nullif(n % 11, 0) <> 3 AS passes, i, i * 1.25 AS d,
           i / 4 AS x, i * i % 7 / 2 AS y,
           if(i % 9 = 0, double('NaN'), double('-inf') * i) AS odd, i % 3 = 0 AS b, 'v' || i AS s,
           timestamp_seconds(i) AS ts, if(i IS NULL, NULL, named_struct('a', array(i))) AS nested
    FROM (SELECT n, if(n % 6 = 0 OR (n % 6 = 2 AND n < 90) OR (n % 6 = 3 AND n > 20) OR n % 7 = 0,
                       NULL, n * 37 % 23) AS i
          FROM (SELECT explode(sequence(0, 119)) AS n))";

/// `{}` stands for the name.
const CALLS: &[&str] = &[
    "{}(i)",
    "{}(d)",
    "{}(x)",
    "{}(odd)",
    "{}(b)",
    "{}(s)",
    "{}(ts)",
    "{}(nested)",
    "{}(DISTINCT i)",
    "{}(s, true)",
    "{}(x, y)",
    "{}(s, i)",
    "{}(x, 0.25)",
    "{}(x, array(0.5, 1.0))",
    "{}(s, ',')",
    "{}(s, 2)",
    "{}(x, 1D, 0.5)",
    "{}(s ORDER BY x)",
];

fn find_aggregate(plan: &Arc<dyn ExecutionPlan>) -> Option<&AggregateExec> {
    plan.children().into_iter().find_map(find_aggregate).or(plan.downcast_ref())
}

struct Case {
    aggregate: Arc<AggregateFunctionExpr>,
    arguments: Vec<ArrayRef>,
    groups: Vec<usize>,
    passes: BooleanArray,
}

impl Case {
    async fn plan(catalog: &Catalog, call: &str) -> Outcome<Self> {
        let query = format!("SELECT g, {call} FILTER (WHERE passes), count(x) FROM input GROUP BY g");
        let plan = catalog.state().create_physical_plan(&catalog.batch_plan(catalog.plan_sql(&query)?)?).await?;
        let node = find_aggregate(&plan).ok_or("not an aggregate")?;
        let batch: RecordBatch = collect(node.input().clone(), catalog.state().task_ctx()).await?.remove(0);
        let aggregate = node.aggr_expr()[0].clone();
        let order = aggregate.order_bys().iter().map(|sort| sort.expr.clone());
        let arguments =
            aggregate.expressions().into_iter().chain(order).map(|expr| expr.evaluate(&batch)?.into_array(ROWS));
        let arguments = arguments.collect::<Result<_, _>>()?;
        let groups = batch["g"].as_primitive::<Int32Type>().values().iter().map(|&group| group as usize).collect();
        Ok(Self { aggregate, arguments, groups, passes: batch["passes"].as_boolean().clone() })
    }

    fn check_types(&self, state: &[ArrayRef]) -> Outcome<()> {
        let declared: Vec<_> = self.aggregate.state_fields()?.iter().map(|field| field.data_type().clone()).collect();
        let actual: Vec<_> = state.iter().map(|array| array.data_type().clone()).collect();
        if declared == actual { Ok(()) } else { Err(format!("declares {declared:?} but stores {actual:?}").into()) }
    }

    fn update(&self, accumulator: &mut dyn Accumulator, group: usize, start: usize, rows: usize) -> Outcome<()> {
        let counts = |row| self.groups[row] == group && self.passes.is_valid(row) && self.passes.value(row);
        let mask: BooleanArray =
            (0..ROWS).map(|row| Some((start..start + rows).contains(&row) && counts(row))).collect();
        let values = self.arguments.iter().map(|values| filter(values, &mask)).collect::<Result<Vec<_>, _>>()?;
        Ok(accumulator.update_batch(&values)?)
    }

    fn one_pass(&self, group: usize) -> Outcome<ScalarValue> {
        let mut accumulator = self.aggregate.create_accumulator()?;
        self.update(accumulator.as_mut(), group, 0, ROWS)?;
        Ok(accumulator.evaluate()?)
    }

    fn stored_alone(&self, group: usize) -> Outcome<ScalarValue> {
        let state = |accumulator: &mut dyn Accumulator| -> Outcome<Vec<ArrayRef>> {
            let state = accumulator.state()?.iter().map(ScalarValue::to_array).collect::<Result<Vec<_>, _>>()?;
            self.check_types(&state).map(|()| state)
        };
        let mut total = self.aggregate.create_accumulator()?;
        for start in (0..ROWS).step_by(BATCH_ROWS) {
            let mut partial = self.aggregate.create_accumulator()?;
            self.update(partial.as_mut(), group, start, BATCH_ROWS)?;
            let stored = state(total.as_mut())?;
            total = self.aggregate.create_accumulator()?;
            total.merge_batch(&stored)?;
            total.merge_batch(&state(partial.as_mut())?)?;
        }
        Ok(total.evaluate()?)
    }

    fn stored_together(&self) -> Outcome<Vec<ScalarValue>> {
        let (mut stored, all) = (None::<Vec<ArrayRef>>, Vec::from_iter(0..GROUPS));
        for start in (0..ROWS).step_by(BATCH_ROWS) {
            let rows = BATCH_ROWS.min(ROWS - start);
            let values: Vec<_> = self.arguments.iter().map(|values| values.slice(start, rows)).collect();
            let (groups, passes) = (&self.groups[start..][..rows], self.passes.slice(start, rows));
            let mut partial = self.aggregate.create_groups_accumulator()?;
            partial.update_batch(&values, groups, Some(&passes), GROUPS)?;
            let mut total = self.aggregate.create_groups_accumulator()?;
            for state in stored.into_iter().chain([partial.state(EmitTo::All)?]) {
                self.check_types(&state)?;
                total.merge_batch(&state, &all, GROUPS)?;
            }
            stored = Some(total.state(EmitTo::All)?);
        }
        let mut total = self.aggregate.create_groups_accumulator()?;
        total.merge_batch(&stored.ok_or("no batches")?, &all, GROUPS)?;
        let results = arrow::compute::concat(&[&total.evaluate(EmitTo::First(2))?, &total.evaluate(EmitTo::All)?])?;
        Ok(all.into_iter().map(|group| ScalarValue::try_from_array(&results, group)).collect::<Result<_, _>>()?)
    }

    fn compare(&self, expected: &[ScalarValue]) -> Outcome<()> {
        let mut ways = vec![("alone", (0..GROUPS).map(|group| self.stored_alone(group)).collect::<Outcome<_>>()?)];
        if self.aggregate.groups_accumulator_supported() {
            ways.push(("together", self.stored_together()?));
        }
        match ways.iter().find(|(_, got): &&(_, Vec<_>)| !got.iter().zip(expected).all(|(a, b)| is_close(a, b))) {
            Some((way, got)) => Err(format!("{way}: {got:?}, not {expected:?}").into()),
            None => Ok(()),
        }
    }
}

fn is_close(a: &ScalarValue, b: &ScalarValue) -> bool {
    let number = |value: &ScalarValue| {
        let array = value.to_array().ok().filter(|array| *array.data_type() == DataType::Float64)?;
        array.as_primitive::<Float64Type>().iter().next()?
    };
    a == b || number(a).zip(number(b)).is_some_and(|(a, b)| (a - b).abs() < 1e-9 || (a.is_nan() && b.is_nan()))
}

#[tokio::test]
async fn every_aggregate_survives_storing_its_state() {
    let mut catalog = catalog("UTC");
    let input = execute(&catalog, catalog.plan_sql(INPUT).unwrap()).await.unwrap();
    let table = datafusion::prelude::SessionContext::new().read_batch(input).unwrap();
    catalog.add_plan("input", table.into_unoptimized_plan()).unwrap();
    let mut names: BTreeSet<_> = catalog.state().aggregate_functions().values().map(|f| f.name().to_owned()).collect();
    names.remove("grouping");
    let mut faults = Vec::new();
    for name in names {
        let mut tried = 0;
        for call in CALLS.iter().map(|call| call.replace("{}", &name)) {
            // A call that cannot be planned or run in one pass is not one of this aggregate's forms.
            let Ok(case) = Case::plan(&catalog, &call).await else { continue };
            let Ok(expected) = (0..GROUPS).map(|group| case.one_pass(group)).collect::<Outcome<Vec<_>>>() else {
                continue;
            };
            tried += 1;
            faults.extend(case.compare(&expected).err().map(|fault| format!("{call} {fault}")));
        }
        faults.extend((tried == 0).then(|| format!("{name} takes none of the calls")));
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

const MANY: &str = "(SELECT explode(sequence(1, 200000)) AS n)";

#[tokio::test]
async fn sketches_of_many_values_are_close() {
    let query = format!("SELECT abs(approx_count_distinct(n) / 200000 - 1) < 0.05 FROM {MANY}");
    assert_eq!(values(&query).await.unwrap(), "true");
    let query = format!("SELECT abs(percentile_approx(n * 7919 % 200000, 0.9, 100) - 180000) <= 4000 FROM {MANY}");
    assert_eq!(values(&query).await.unwrap(), "true");
}

#[tokio::test]
async fn compaction_keeps_every_choice_and_value() {
    let aggregates =
        "array(first(n), last(n), max_by(n, -abs(n - 1000)), size(collect_set(n % 70000)), int(median(n)))";
    let query = format!("SELECT {aggregates} FROM {MANY} GROUP BY n % 2 ORDER BY 1");
    assert_eq!(values(&query).await.unwrap(), "[1, 199999, 1001, 35000, 100000] [2, 200000, 1000, 35000, 100001]");
}

#[tokio::test]
async fn the_stored_sketch_is_the_same_in_every_process() {
    let mut catalog = catalog("UTC");
    let plan =
        catalog.plan_sql("SELECT 0 AS g, true AS passes, '' AS s, n AS x FROM (SELECT explode(sequence(1, 120)) n)");
    let input = execute(&catalog, plan.unwrap()).await.unwrap();
    let table = datafusion::prelude::SessionContext::new().read_batch(input).unwrap();
    catalog.add_plan("input", table.into_unoptimized_plan()).unwrap();
    let case = Case::plan(&catalog, "approx_count_distinct(s)").await.unwrap();
    let mut accumulator = case.aggregate.create_accumulator().unwrap();
    accumulator.update_batch(&case.arguments).unwrap();
    let xxh3_of_nothing = 0x2d06_8005_38d3_94c2_u64.to_le_bytes();
    assert_eq!(accumulator.state().unwrap(), [ScalarValue::Binary(Some([&[0], &xxh3_of_nothing[..]].concat()))]);
}
