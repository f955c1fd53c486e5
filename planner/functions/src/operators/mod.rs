//! Spark's operators: their kernels, and the planning that puts them in place of DataFusion's.

mod analyzer;
pub(crate) mod calendar;
mod guard;
mod numeric;
mod planner;

use arrow::datatypes::DataType;

pub(crate) use analyzer::SparkSemantics;
pub use guard::guard;
pub(crate) use numeric::divide_decimals;
pub(crate) use planner::SparkPlanner;

use crate::cast::OnFailure;
use crate::function::{Call, Library};
use numeric::Arithmetic::*;

/// The operator that a function stands for.
pub(crate) fn symbol(function: &str) -> Option<&'static str> {
    Some(match function {
        "add" => "+",
        "subtract" => "-",
        "multiply" => "*",
        "divide" => "/",
        "div" => "div",
        "mod" => "%",
        _ => return None,
    })
}

pub(crate) fn register(library: &mut Library) {
    for (name, lenient_name, operator) in [
        ("add", Some("try_add"), Add),
        ("subtract", Some("try_subtract"), Subtract),
        ("multiply", Some("try_multiply"), Multiply),
        ("divide", Some("try_divide"), Divide),
        ("mod", Some("try_mod"), Remainder),
        ("pmod", None, PositiveRemainder),
        ("div", None, Quotient),
    ] {
        for (name, on_failure) in [(Some(name), OnFailure::Error), (lenient_name, OnFailure::Null)] {
            let Some(name) = name else { continue };
            library.add(name, move |call| operator.typing(call), move |args| operator.evaluate(args, on_failure));
            calendar::register(library, name, operator, on_failure);
        }
    }
    let signed = |call: &Call<'_>| {
        let ty = match call.types {
            [DataType::Utf8 | DataType::Null] => DataType::Float64,
            [ty] if ty.is_numeric() || *ty == crate::types::DURATION => ty.clone(),
            _ => return None,
        };
        Some((vec![ty.clone()], ty))
    };
    library.add("positive", signed, |args| args.full(0));
    library.add("negative", signed, |args| numeric::change_sign(args, true));
    library.add("abs", signed, |args| numeric::change_sign(args, false));
}
