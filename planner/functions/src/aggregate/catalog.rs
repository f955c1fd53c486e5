//! The names, types and makers of the aggregates.

use std::sync::Arc;

use arrow::datatypes::DataType::{self, Boolean, Decimal128, Float64, Int64, List};
use datafusion::functions_aggregate::bool_and_or::{bool_and_udaf, bool_or_udaf};
use datafusion::functions_aggregate::string_agg::string_agg_udaf;
use datafusion::logical_expr::{AggregateUDF, Signature, Volatility};

use super::collect::{self, Keep};
use super::extreme::Extreme;
use super::fold::{BitXor, CountIf, Product};
use super::pick::{self, Rule};
use super::{Aggregate, Make, moments, percentile, sketch, sum};
use crate::cast::OnFailure;
use crate::function::Typed;
use crate::session::Session;
use crate::types::{array_of, decimal, is_datetime};

type Typing = fn(&[DataType]) -> Option<Typed>;

const DEFINITIONS: [(&str, Typing, Make); 24] = [
    ("sum", sum_typing, |setup| sum::make(setup, false, OnFailure::Error)),
    ("try_sum", sum_typing, |setup| sum::make(setup, false, OnFailure::Null)),
    ("avg mean", average_typing, |setup| sum::make(setup, true, OnFailure::Error)),
    ("try_avg", average_typing, |setup| sum::make(setup, true, OnFailure::Null)),
    ("count_if", |_| Some((vec![Boolean], Int64)), |_| Ok(Box::<CountIf>::default())),
    ("product", real, |_| Ok(Box::<Product>::default())),
    ("bit_xor", integer, |setup| Ok(Box::new(BitXor { result: setup.result.clone(), bits: Vec::new() }))),
    ("first any_value", same_type, |setup| pick::make(setup, Rule::First)),
    ("last", same_type, |setup| pick::make(setup, Rule::Last)),
    ("max_by", value_and_key, |setup| pick::make(setup, Rule::Greatest)),
    ("min_by", value_and_key, |setup| pick::make(setup, Rule::Least)),
    ("collect_list", collection, |setup| Ok(collect::make(&setup.inputs[0], Keep::All, |all| all.lists.into_array()))),
    ("collect_set", collection, |setup| {
        Ok(collect::make(&setup.inputs[0], Keep::Distinct, |all| all.lists.into_array()))
    }),
    ("approx_count_distinct approx_distinct", sketch_typing, sketch::make),
    ("variance var_samp var var_sample", real, |_| moments::make(|[n, _, m2]| (n > 1.0).then(|| m2 / (n - 1.0)))),
    ("var_pop var_population", real, |_| moments::make(|[n, _, m2]| (n > 0.0).then(|| m2 / n))),
    ("stddev stddev_samp std", real, |_| moments::make(|[n, _, m2]| (n > 1.0).then(|| (m2 / (n - 1.0)).sqrt()))),
    ("stddev_pop", real, |_| moments::make(|[n, _, m2]| (n > 0.0).then(|| (m2 / n).sqrt()))),
    ("skewness", real, |_| moments::make(|[n, _, m2, m3, _]| (m2 != 0.0).then(|| n.sqrt() * m3 / m2.powi(3).sqrt()))),
    ("kurtosis", real, |_| moments::make(|[n, _, m2, _, m4]| (m2 != 0.0).then(|| n * m4 / (m2 * m2) - 3.0))),
    ("median", real, percentile::exact),
    ("percentile", |types| percentile_typing(Float64, types.get(1)?), percentile::exact),
    ("percentile_approx approx_percentile", approximate_typing, percentile::approximate),
    ("mode", same_type, percentile::mode),
];

pub(crate) fn all(session: &Arc<Session>) -> Vec<Arc<AggregateUDF>> {
    let own = DEFINITIONS.into_iter().flat_map(|(names, typing, make)| {
        names.split(' ').map(move |name| {
            let signature = Signature::user_defined(Volatility::Immutable);
            AggregateUDF::new_from_impl(Aggregate { name, typing, make, signature, session: Arc::clone(session) })
        })
    });
    let extremes = [true, false].map(|greatest| AggregateUDF::new_from_impl(Extreme::new(greatest, session)));
    let aliased =
        [(bool_and_udaf(), &["every"][..]), (bool_or_udaf(), &["some", "any"]), (string_agg_udaf(), &["listagg"])];
    let aliased = aliased.map(|(function, names)| function.as_ref().clone().with_aliases(names.iter().copied()));
    own.chain(extremes).chain(aliased).map(Arc::new).collect()
}

fn sum_typing(types: &[DataType]) -> Option<Typed> {
    Some(match types.first()? {
        ty @ &Decimal128(precision, scale) => (vec![ty.clone()], decimal(i32::from(precision) + 10, scale.into())),
        ty if ty.is_integer() => (vec![Int64], Int64),
        _ => (vec![Float64], Float64),
    })
}

fn average_typing(types: &[DataType]) -> Option<Typed> {
    match types.first()? {
        ty @ &Decimal128(precision, scale) => {
            Some((vec![ty.clone()], decimal(i32::from(precision) + 4, i32::from(scale) + 4)))
        }
        _ => real(types),
    }
}

fn real(_: &[DataType]) -> Option<Typed> {
    Some((vec![Float64], Float64))
}

fn same_type(types: &[DataType]) -> Option<Typed> {
    types.first().map(|ty| (vec![ty.clone()], ty.clone()))
}

fn integer(types: &[DataType]) -> Option<Typed> {
    same_type(types).filter(|(_, ty)| ty.is_integer())
}

fn value_and_key(types: &[DataType]) -> Option<Typed> {
    Some((types.get(..2)?.to_vec(), types[0].clone()))
}

fn collection(types: &[DataType]) -> Option<Typed> {
    types.first().map(|ty| (vec![ty.clone()], array_of(ty.clone())))
}

fn sketch_typing(types: &[DataType]) -> Option<Typed> {
    Some(([types.first()?.clone(), Float64].get(..types.len())?.to_vec(), Int64))
}

fn percentile_typing(value: DataType, percentage: &DataType) -> Option<Typed> {
    Some(match percentage {
        List(_) => (vec![value.clone(), array_of(Float64)], array_of(value)),
        _ => (vec![value.clone(), Float64], value),
    })
}

fn approximate_typing(types: &[DataType]) -> Option<Typed> {
    let value = types.first().filter(|ty| ty.is_numeric() || is_datetime(ty)).cloned().unwrap_or(Float64);
    let (mut wanted, result) = percentile_typing(value, types.get(1)?)?;
    wanted.extend(types.get(2).map(|_| Int64));
    Some((wanted, result))
}
