//! What needs no Python: plans, refusals and interpreters that will not do. `tests/pyspark` has the rest.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int32Array, RecordBatch};
use arrow::datatypes::{DataType, Field, Fields};
use datafusion::logical_expr::{ScalarUDF, col};
use rillway::{DataFrame, Registry, Session, Settings};
use rillway_python::{Code, Config, INTERRUPTED, Input, Python, Scope, Udf};

fn scope(interpreter: &str) -> Scope {
    let mut config = Config::default();
    config.interpreter = Some(interpreter.into());
    Python::new(config).scope("UTC", [])
}

fn code(eval_type: i32, is_deterministic: bool) -> Code {
    Code { name: "f".to_owned(), eval_type, command: Vec::new(), python_version: "3.12".to_owned(), is_deterministic }
}

fn function(scope: &Scope, is_deterministic: bool) -> ScalarUDF {
    match scope.udf(code(100, is_deterministic), DataType::Int32, Vec::new()).unwrap() {
        Udf::Scalar(function) => function,
        Udf::Aggregate(_) => panic!("a plain udf is no aggregate"),
    }
}

fn numbers() -> DataFrame {
    let rows = RecordBatch::try_from_iter([("n", Arc::new(Int32Array::from(vec![1, 2])) as ArrayRef)]).unwrap();
    Session::new(Registry::default(), Settings::default()).unwrap().rows("numbers", rows.schema(), vec![rows]).unwrap()
}

/// Why a function that was made in one scope fails when it runs in `scope`.
async fn failure(scope: &Scope) -> String {
    let call = function(&self::scope("/the/first/scope"), true).call(vec![col("n")]);
    let frame = numbers().select([call.alias("m")]).unwrap();
    frame.session().frame(scope.bind(frame.plan().clone()).unwrap()).collect().await.unwrap_err().to_string()
}

#[tokio::test]
async fn a_missing_interpreter_is_named_with_the_cure() {
    let message = failure(&scope("/no/such/python")).await;
    assert!(
        message.contains("`/no/such/python` could not be started") && message.contains("PYSPARK_PYTHON"),
        "{message}"
    );
}

#[tokio::test]
async fn workers_that_keep_dying_fail_the_call() {
    let message = failure(&scope("false")).await;
    assert!(message.contains("`false` ended") && message.contains("the 2 before it"), "{message}");
}

#[tokio::test]
async fn an_interrupted_scope_starts_no_worker() {
    let scope = scope("/no/such/python");
    scope.interrupt();
    assert!(failure(&scope).await.contains(INTERRUPTED));
}

#[test]
fn only_deterministic_calls_are_shared() {
    for (is_deterministic, calls) in [(true, 1), (false, 2)] {
        let scope = scope("python");
        let call = || function(&scope, is_deterministic).call(vec![col("n")]);
        let frame = numbers().select([call().alias("a"), (call() + col("n")).alias("b")]).unwrap();
        let plan = scope.bind(frame.plan().clone()).unwrap();
        assert_eq!(plan.display_indent().to_string().matches("f(").count(), calls, "{plan}");
        assert_eq!(plan.schema().columns(), frame.plan().schema().columns());
    }
}

#[test]
fn what_cannot_run_is_refused_by_name() {
    let (scope, fields) = (scope("python"), Fields::from(vec![Field::new("n", DataType::Int32, true)]));
    let input = || Input { plan: numbers().plan().clone(), keys: vec![col("n")], event_time: None };
    let with_timeout =
        |timeout| scope.apply_with_state(code(208, true), input(), fields.clone(), fields.clone(), timeout);
    let versioned = Code { python_version: "3/../x".to_owned(), ..code(100, true) };
    for (error, expected) in [
        (with_timeout("EventTimeTimeout").unwrap_err(), "needs a watermark"),
        (with_timeout("Soon").unwrap_err(), "does not know 'Soon'"),
        (scope.group_map(code(201, true), input(), Fields::empty()).unwrap_err(), "needs a column"),
        (scope.udf(code(300, true), DataType::Int32, Vec::new()).unwrap_err(), "evaluation type 300"),
        (scope.udf(versioned, DataType::Int32, Vec::new()).unwrap_err(), "not a version of Python"),
    ] {
        assert!(error.to_string().contains(expected), "{error}");
    }
}
