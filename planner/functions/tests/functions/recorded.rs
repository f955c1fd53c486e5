//! Every expression in `tests/spark` gives Spark's type and value, or an error where Spark has one.

use arrow::array::new_null_array;
use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, LogicalPlan, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility,
};
use rillway_sql::Catalog;

use crate::query::{Outcome, catalog, execute, texts};

/// Functions whose literal arguments decide the type of their result.
const NEED_LITERALS: &str = "named_struct get_field from_json date_part round bround floor ceil";

/// A literal as a column that cannot be folded, and is a slice from the middle of its buffers.
fn as_column(literal: Expr) -> Expr {
    ScalarUDF::new_from_impl(Spread(Signature::any(1, Volatility::Volatile))).call(vec![literal])
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Spread(Signature);

impl ScalarUDFImpl for Spread {
    fn name(&self) -> &str {
        "spread"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(types[0].clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let (values, null) = (call.args[0].to_array(call.number_rows + 1)?, new_null_array(call.return_type(), 1));
        Ok(arrow::compute::concat(&[&null, &values, &null])?.slice(2, call.number_rows).into())
    }
}

fn is_field_of_elements(args: &[Expr]) -> bool {
    let ty = |expr: &Expr| expr.get_type(&DFSchema::empty());
    matches!((ty(&args[0]), ty(&args[1])), (Ok(DataType::List(_)), Ok(DataType::Utf8)))
}

fn over_columns(expr: Expr) -> Result<Transformed<Expr>> {
    expr.transform_down(|mut expr| match &mut expr {
        Expr::Literal(..) => Ok(Transformed::new(as_column(expr), true, TreeNodeRecursion::Jump)),
        Expr::ScalarFunction(call) if call.name() == "subscript" && is_field_of_elements(&call.args) => {
            call.args[0] = over_columns(call.args[0].clone())?.data;
            Ok(Transformed::new(expr, true, TreeNodeRecursion::Jump))
        }
        Expr::ScalarFunction(call) if NEED_LITERALS.split(' ').any(|name| name == call.name()) => {
            let name = call.name().to_owned();
            let data = call.args.iter_mut().skip(usize::from(name == "date_part" || name == "named_struct"));
            for arg in data.step_by(2) {
                *arg = over_columns(arg.clone())?.data;
            }
            Ok(Transformed::new(expr, true, TreeNodeRecursion::Jump))
        }
        _ => Ok(Transformed::no(expr)),
    })
}

async fn answer(catalog: &Catalog, expression: &str, relation: &str, columns: bool) -> Outcome<String> {
    let query = format!("SELECT typeof(v), CAST(v AS STRING) FROM (SELECT {expression} AS v FROM {relation})");
    let mut plan = catalog.plan_sql(&query)?;
    if columns {
        let state = catalog.state();
        let analyzed = state.analyzer().execute_and_check(plan, state.config_options(), |_, _| {})?;
        let spread = analyzed.transform_up(|node| {
            let LogicalPlan::Projection(_) = node else { return Ok(Transformed::no(node)) };
            let names = NamePreserver::new(&node);
            node.map_expressions(|expr| {
                let name = names.save(&expr);
                Ok(over_columns(expr)?.update_data(|expr| name.restore(expr)))
            })
        });
        plan = spread?.data;
    }
    let batch = execute(catalog, plan).await?;
    let (types, mut values) = (texts(batch.column(0)), texts(batch.column(1)));
    values.dedup();
    let values: Vec<_> = values.iter().map(serde_json::to_string).collect::<Result<_, _>>()?;
    Ok(format!("{} | {}", types[0].as_deref().unwrap_or_default().replace('`', ""), values.join(", ")))
}

/// What an error must say, by the class of Spark's.
fn cure(class: &str) -> &'static str {
    match class {
        "DIVIDE_BY_ZERO" | "REMAINDER_BY_ZERO" => "try_",
        "ARITHMETIC_OVERFLOW" | "BINARY_ARITHMETIC_OVERFLOW" => "overflows",
        "CAST_INVALID_INPUT" | "CAST_OVERFLOW" => "try_cast",
        "INVALID_ARRAY_INDEX" => "Use get",
        "INVALID_ARRAY_INDEX_IN_ELEMENT_AT" => "try_element_at",
        "CANNOT_PARSE_TIMESTAMP" => "try_to_timestamp",
        _ => "",
    }
}

async fn check(cases: &str) {
    let (mut session, mut relation) = (catalog("UTC"), "(VALUES (1), (2), (3)) t(row)");
    let (mut faults, mut checked) = (Vec::new(), 0);
    for line in cases.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        if let Some(zone) = line.strip_prefix("@zone ") {
            session = catalog(zone);
        } else if let Some(from) = line.strip_prefix("@from ") {
            relation = from;
        } else {
            let (expression, expected) = line.split_once(" --> ").expect("run record.py");
            let expected = expected.split_once(" --> here ").map_or(expected, |(_, ours)| ours);
            for columns in [false, true] {
                let got = answer(&session, expression, relation, columns).await.map_err(|error| error.to_string());
                let agrees = match (&got, expected.strip_prefix("error ")) {
                    (Ok(got), None) => got == expected,
                    (Err(error), Some(class)) => {
                        let is_bug = error.contains("Internal error") || error.contains("nknown function");
                        error.contains(cure(class)) && !is_bug
                    }
                    _ => false,
                };
                if !agrees {
                    faults.push(format!("{line}\n    {} {got:?}", if columns { "over columns:" } else { "got:" }));
                    break;
                }
            }
            checked += 1;
        }
    }
    assert!(faults.is_empty() && checked > 0, "{} of {checked} differ:\n{}", faults.len(), faults.join("\n"));
}

macro_rules! recorded {
    ($($name:ident)*) => {$(
        #[tokio::test]
        async fn $name() {
            check(include_str!(concat!("../spark/", stringify!($name), ".txt"))).await;
        }
    )*};
}

recorded!(aggregates casts collections datetime math operators strings);
