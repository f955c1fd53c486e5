//! On extreme arguments, every function gives an error or a column of the type that it declared. None panics.

use std::panic::{AssertUnwindSafe, catch_unwind};

use arrow::array::{ArrayRef, new_null_array};
use arrow::compute::concat;
use arrow::datatypes::Field;
use datafusion::common::{DataFusionError, ScalarValue};
use datafusion::logical_expr::{ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF};
use rillway_sql::Catalog;

use crate::query::{catalog, execute};

/// The values of each type.
const EDGES: &[&str] = &[
    "NULL",
    "0, -1, 2147483647, -2147483647 - 1",
    "9223372036854775807, -9223372036854775807 - 1",
    "double('NaN'), -1.7e308, 4.9e-324",
    "99999999999999999999999999999999999999",
    "-0.99999999999999999999999999999999999999",
    r"'', 'é\\', 'month'",
    "date_from_unix_date(2147483647), date_from_unix_date(-2147483647 - 1)",
    "timestamp_micros(9223372036854775807), timestamp_micros(-9223372036854775807 - 1)",
    "make_interval(0, -2147483647 - 1, 0, 2147483647)",
    "array()",
    "array(NULL, 1)",
    "map('a', array('b'))",
];

async fn edge_values(catalog: &Catalog) -> Vec<Vec<ArrayRef>> {
    let mut by_type = Vec::new();
    for values in EDGES {
        let batch = execute(catalog, catalog.plan_sql(&format!("SELECT {values}")).unwrap()).await.unwrap();
        by_type.push(batch.columns().to_vec());
    }
    by_type
}

fn choices<T: Clone>(options: &[&[T]]) -> Vec<Vec<T>> {
    options.iter().fold(vec![vec![]], |chosen, next| {
        chosen
            .iter()
            .flat_map(|start| next.iter().map(|item| [start.as_slice(), std::slice::from_ref(item)].concat()))
            .collect()
    })
}

/// One argument is a column of a value and a null, and the others are constants. False if the call is refused.
fn call(function: &ScalarUDF, values: &[ArrayRef], column: usize) -> Result<bool, String> {
    let arg_fields: Vec<_> =
        values.iter().map(|value| Field::new("", value.data_type().clone(), true).into()).collect();
    let scalars: Vec<_> = values.iter().map(|value| ScalarValue::try_from_array(value, 0).unwrap()).collect();
    let literals: Vec<_> = scalars.iter().enumerate().map(|(at, scalar)| (at != column).then_some(scalar)).collect();
    let planned =
        function.return_field_from_args(ReturnFieldArgs { arg_fields: &arg_fields, scalar_arguments: &literals });
    let Ok(return_field) = planned else { return Ok(false) };
    let mut args: Vec<ColumnarValue> = scalars.into_iter().map(Into::into).collect();
    args[column] = concat(&[&values[column], &new_null_array(values[column].data_type(), 1)]).unwrap().into();
    let (declared, config_options) = (return_field.data_type().clone(), Default::default());
    let args = ScalarFunctionArgs { args, arg_fields, number_rows: 2, return_field, config_options };
    match catch_unwind(AssertUnwindSafe(|| function.invoke_with_args(args)?.into_array_of_size(2))) {
        Err(_) => Err("panics".to_owned()),
        Ok(Err(error @ DataFusionError::Internal(_))) => Err(error.to_string()),
        Ok(Ok(result)) if *result.data_type() != declared => Err(format!("gives {}", result.data_type())),
        Ok(_) => Ok(true),
    }
}

#[tokio::test]
async fn no_function_panics_or_changes_its_type() {
    let catalog = catalog("America/New_York");
    let by_type = edge_values(&catalog).await;
    let by_type: Vec<_> = by_type.iter().map(Vec::as_slice).collect();
    let later_arguments = [by_type[1], by_type[6], by_type[8]];
    let signatures = [
        choices(&[&by_type]),
        choices(&[&by_type, &by_type]),
        choices(&[&by_type, &later_arguments, &later_arguments]),
    ];
    let own = catalog.state().scalar_functions().iter().filter(|(name, f)| format!("{:?}", f.inner()) == **name);
    let (mut faults, mut calls) = (Vec::new(), 0);
    for (name, function) in own {
        let fault = signatures.iter().flatten().find_map(|signature| {
            let mut refusals = 0;
            for (turn, values) in choices(signature).into_iter().enumerate() {
                match call(function, &values, turn % values.len()) {
                    Ok(true) => calls += 1,
                    Ok(false) if refusals == turn && turn >= 2 => break,
                    Ok(false) => refusals += 1,
                    Err(fault) => {
                        let values: Vec<_> =
                            values.iter().flat_map(|value| ScalarValue::try_from_array(value, 0)).collect();
                        return Some(format!("{name}{values:?} {fault}"));
                    }
                }
            }
            None
        });
        faults.extend(fault);
    }
    assert!(faults.is_empty() && calls > 10_000, "after {calls} calls:\n{}", faults.join("\n"));
}

#[tokio::test]
async fn neighbouring_instants_are_each_formatted_for_themselves() {
    let micros = "(-1), (0), (999999), (1000000), (60000000), (3599999999), (3600000000), (86400000000), (0)";
    for (pattern, expected) in [
        ("d", "31 1 1 1 1 1 1 2 1"),
        ("d[/H]", "31/23 1/0 1/0 1/0 1/0 1/0 1/1 2/0 1/0"),
        ("m", "59 0 0 0 1 59 0 0 0"),
        ("s", "59 0 0 1 0 59 0 0 0"),
        ("S", "9 0 9 0 0 9 0 0 0"),
    ] {
        let query = format!("SELECT date_format(timestamp_micros(m), '{pattern}') FROM (VALUES {micros}) t(m)");
        assert_eq!(crate::query::values(&query).await.unwrap(), expected, "{pattern}");
    }
}
