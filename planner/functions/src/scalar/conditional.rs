//! Functions that choose among their arguments, test them or convert them.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Datum, NullArray, Scalar, StringArray};
use arrow::compute::kernels::zip::zip;
use arrow::compute::{is_not_null, is_null, nullif};
use arrow::datatypes::DataType::{self, Boolean, Float64, Null, Utf8};
use arrow::datatypes::Float64Type;
use datafusion::common::{Result, ScalarValue, exec_err};
use datafusion::logical_expr::{Case, Expr};

use super::all_alike;
use crate::cast::{OnFailure, cast, is_castable};
use crate::function::{Args, Call, Column, Library, Str};
use crate::nested::{chain, pick, sort_keys, validity};
use crate::types::{common_type, parse_ddl_type, type_name};

pub(super) fn register(library: &mut Library) {
    choices(library);
    let predicate = |call: &Call<'_>| Some((vec![call.types.first()?.clone()], Boolean));
    library.add("isnull", predicate, |args| Ok(Arc::new(is_null(&args.values[0])?)));
    library.add("isnotnull", predicate, |args| Ok(Arc::new(is_not_null(&args.values[0])?)));
    library.add("isnan", |_| Some((vec![Float64], Boolean)), |args| Ok(Arc::new(is_nan(&args.values[0]))));
    library.add(
        "typeof",
        |call| Some((vec![call.types.first()?.clone()], Utf8)),
        |args| {
            let name = type_name(args.values[0].data_type()).to_lowercase().replace(": ", ":").replace(", ", ",");
            Ok(Arc::new(StringArray::from(vec![name; args.rows])))
        },
    );
    library.add("raise_error", |_| Some((vec![Utf8], Null)), |args| raise(&args.values[0], 0));
    let assert = |args: &Args<'_>| match args.values[0].as_boolean().iter().position(|holds| holds != Some(true)) {
        Some(row) => raise(&args.values[1], row),
        None => Ok(Arc::new(NullArray::new(args.rows)) as ArrayRef),
    };
    library.add("assert_true", |_| Some((vec![Boolean, Utf8], Null)), assert).defaults(1, ["an assertion is not true"]);
    for name in "boolean tinyint smallint int bigint float double decimal string binary date timestamp".split(' ') {
        let typing = move |call: &Call<'_>| {
            let to = call.session.canonical(&parse_ddl_type(name).ok()?);
            matches!(call.types, [from] if is_castable(from, &to)).then(|| (call.types.to_vec(), to))
        };
        library.add(name, typing, |args| cast(&args.values[0], args.result, OnFailure::Error, args.session));
    }
}

/// The lowerings to `CASE` keep a branch that is not taken from raising its error.
fn choices(library: &mut Library) {
    let branches = |test: Option<DataType>| {
        move |call: &Call<'_>| {
            let [subject, yes, no] = call.types else { return None };
            let common = common_type(yes, no)?;
            Some((vec![test.clone().unwrap_or_else(|| subject.clone()), common.clone(), common.clone()], common))
        }
    };
    library
        .add("if", branches(Some(Boolean)), |args| Ok(zip(args.full(0)?.as_boolean(), &args.full(1)?, &args.full(2)?)?))
        .lowering(|args, _| Ok(case([(args[0].clone(), args[1].clone())], args[2].clone())));
    library
        .add("nvl2", branches(None), |args| Ok(zip(&is_not_null(&args.full(0)?)?, &args.full(1)?, &args.full(2)?)?))
        .lowering(|args, _| Ok(case([(args[0].clone().is_not_null(), args[1].clone())], args[2].clone())));
    library.add("coalesce nvl ifnull", all_alike, coalesce).lowering(|mut args, functions| {
        // A CASE evaluates all but the last argument twice, which is a waste when the later ones cannot fail.
        if args[1..].iter().all(is_plain) {
            return functions.call("coalesce", args);
        }
        let last = args.pop().unwrap_or_default();
        Ok(case(args.into_iter().map(|arg| (arg.clone().is_not_null(), arg)), last))
    });
    library.add("zeroifnull", all_alike, coalesce).defaults(1, [0]);
    let first_of_two = |call: &Call<'_>| match call.types {
        [first, second] => common_type(first, second).map(|_| (call.types.to_vec(), first.clone())),
        _ => None,
    };
    let pair = |call: &Call<'_>| all_alike(call).map(|(_, common)| (vec![common; 2], Boolean));
    library.add("equal_null", pair, |args| Ok(Arc::new(are_equal(args)?)));
    library.add("nullif", first_of_two, null_if_equal);
    library.add("nullifzero", first_of_two, null_if_equal).defaults(1, [ScalarValue::Int32(Some(0))]);
    library.add(
        "nanvl",
        |call| {
            Some(all_alike(call).filter(|(_, ty)| ty.is_floating()).map_or(Float64, |(_, ty)| ty))
                .map(|ty| (vec![ty.clone(); 2], ty))
        },
        |args| {
            let first = args.full(0)?;
            Ok(zip(&is_nan(&arrow::compute::cast(&first, &Float64)?), &args.full(1)?, &first)?)
        },
    );
    library.add("greatest", all_alike, |args| extreme(args, true));
    library.add("least", all_alike, |args| extreme(args, false));
}

fn is_plain(expr: &Expr) -> bool {
    match expr {
        Expr::Cast(cast) => is_plain(&cast.expr),
        _ => matches!(expr, Expr::Column(_) | Expr::Literal(..)),
    }
}

fn case(branches: impl IntoIterator<Item = (Expr, Expr)>, otherwise: Expr) -> Expr {
    let branches: Vec<_> = branches.into_iter().map(|(when, then)| (Box::new(when), Box::new(then))).collect();
    if branches.is_empty() { otherwise } else { Expr::Case(Case::new(None, branches, Some(Box::new(otherwise)))) }
}

fn is_nan(doubles: &ArrayRef) -> BooleanArray {
    doubles.as_primitive::<Float64Type>().iter().map(|x| Some(x.is_some_and(f64::is_nan))).collect()
}

fn raise(messages: &ArrayRef, row: usize) -> Result<ArrayRef> {
    exec_err!("{}", Column::<Str>::new(messages)?.get(row).unwrap_or("an error was raised"))
}

fn coalesce(args: &Args<'_>) -> Result<ArrayRef> {
    let mut result = args.full(0)?;
    for next in &args.values[1..] {
        if result.logical_null_count() == 0 || result.data_type().is_null() {
            break;
        }
        let next: &dyn Datum = if next.len() == 1 { &Scalar::new(next) } else { next };
        result = zip(&is_not_null(&result)?, &result, next)?;
    }
    Ok(result)
}

/// Null equals null.
fn are_equal(args: &Args<'_>) -> Result<BooleanArray> {
    let (first, second) = (args.full(0)?, args.full(1)?);
    let common = common_type(first.data_type(), second.data_type()).unwrap_or(Null);
    let keys = |array| sort_keys(&cast(array, &common, OnFailure::Error, args.session)?);
    Ok(keys(&first)?.iter().zip(&keys(&second)?).map(|(a, b)| Some(a == b)).collect())
}

fn null_if_equal(args: &Args<'_>) -> Result<ArrayRef> {
    let (first, equal) = (args.full(0)?, are_equal(args)?);
    if first.data_type().is_null() { Ok(first) } else { Ok(nullif(&first, &equal)?) }
}

fn extreme(args: &Args<'_>, greatest: bool) -> Result<ArrayRef> {
    let (values, starts) = chain(&args.values)?;
    let (keys, is_valid) = (sort_keys(&values)?, validity(&values));
    let choose = |row: usize| {
        let positions = starts.iter().zip(&args.values).map(|(start, value)| start + row.min(value.len() - 1));
        let candidates = positions.filter(|&at| is_valid(at));
        if greatest { candidates.max_by_key(|&at| keys.row(at)) } else { candidates.min_by_key(|&at| keys.row(at)) }
    };
    pick(&values, (0..args.rows).map(choose))
}
