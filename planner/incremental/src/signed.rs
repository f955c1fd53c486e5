//! Counts and exact sums over rows that may be retracted, as plain sums in which a retracted row counts negatively.
//!
//! Floating-point sums are left out: subtracting does not undo their rounding, an infinity or a NaN.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{AggregateUDF, Expr, ExprSchemable, cast, lit, when};

use crate::error::Result;
use crate::facts::Facts;
use crate::plan::Step;
use crate::stream::{Flow, Stream};

/// Why such a sum cannot start empty.
pub(crate) const NO_START: &str =
    "its input takes rows back, so rows that it never counted would be subtracted from it";

pub(crate) struct Signed {
    sum: Arc<AggregateUDF>,
    /// What is summed. The first is 1 for every row.
    terms: Vec<Expr>,
    /// What people call the sum of each term.
    names: Vec<String>,
    results: Vec<Outcome>,
}

/// How a call's value follows from the sums at these places.
enum Outcome {
    Count(usize),
    Sum { count: usize, total: usize },
    Mean { count: usize, total: usize },
}

/// The sums that stand for `calls`, if all of them can be had that way.
pub(crate) fn rewrite(session: &SessionState, input: &Stream, calls: &[AggregateFunction]) -> Result<Option<Signed>> {
    let (terms, names) = (vec![lit(1i64)], vec!["count(*)".to_owned()]);
    let mut signed = Signed { sum: session.udaf("sum")?, terms, names, results: Vec::new() };
    for call in calls {
        let params = &call.params;
        let ([arg], false) = (&params.args[..], params.distinct) else { return Ok(None) };
        let counted =
            params.filter.iter().fold(arg.clone().is_not_null(), |test, filter| test.and(filter.as_ref().clone()));
        let (tested, name) = (input.facts(arg).origin, input.value_of(call).origin);
        let count = match (arg.as_literal(), &params.filter) {
            (Some(value), None) if !value.is_null() => 0,
            _ => signed.term(when(counted.clone(), lit(1i64)).otherwise(lit(0i64))?, format!("count({tested})")),
        };
        let uncast = if let Expr::Cast(cast) = arg { cast.expr.as_ref() } else { arg };
        let whole = uncast.get_type(&input.names)?.is_signed_integer().then(|| cast(uncast.clone(), DataType::Int64));
        let outcome = match (call.func.name(), arg.get_type(&input.names)?, whole) {
            ("count", ..) => Outcome::Count(count),
            ("sum", DataType::Decimal128(..), _) => {
                Outcome::Sum { count, total: signed.term(when(counted, arg.clone()).end()?, name) }
            }
            ("sum", kind, Some(whole)) if kind.is_integer() => {
                Outcome::Sum { count, total: signed.term(when(counted, whole).end()?, name) }
            }
            ("avg", kind, Some(whole)) if !kind.is_decimal() => {
                let wide = cast(whole, DataType::Decimal128(28, 0));
                Outcome::Mean { count, total: signed.term(when(counted, wide).end()?, format!("{name}.sum")) }
            }
            _ => return Ok(None),
        };
        signed.results.push(outcome);
    }
    Ok(Some(signed))
}

impl Signed {
    fn term(&mut self, term: Expr, name: String) -> usize {
        self.terms.iter().position(|known| *known == term).unwrap_or_else(|| {
            self.terms.push(term);
            self.names.push(name);
            self.terms.len() - 1
        })
    }

    /// Makes `input` append-only, and gives the sums to take of it.
    pub(crate) fn apply(&self, input: Stream) -> Result<(Stream, Vec<AggregateFunction>)> {
        let terms = 0..self.terms.len();
        let stream = input.prefix(self.terms.clone())?.then(Step::Negate(terms.clone().collect()), None);
        let sum = |term| {
            AggregateFunction::new_udf(self.sum.clone(), vec![stream.column(term)], false, None, Vec::new(), None)
        };
        let sums = terms.map(sum).collect();
        Ok((Stream { flow: Flow::Append, ..stream }, sums))
    }

    /// The facts of the `sums` of `input`, which [`apply`](Self::apply) gave.
    pub(crate) fn values(&self, input: &Stream, sums: &[AggregateFunction]) -> Vec<Facts> {
        sums.iter().zip(&self.names).map(|(sum, name)| Facts { origin: name.clone(), ..input.value_of(sum) }).collect()
    }

    /// The calls' values, from the columns that hold the sums.
    pub(crate) fn finish(&self, sums: &[Expr]) -> Result<Vec<Expr>> {
        let if_any = |count: usize, value: Expr| when(sums[count].clone().gt(lit(0i64)), value);
        let float = |sum: usize| cast(sums[sum].clone(), DataType::Float64);
        let value = |outcome: &Outcome| match *outcome {
            Outcome::Count(count) => if_any(count, sums[count].clone()).otherwise(lit(0i64)),
            Outcome::Sum { count, total } => if_any(count, sums[total].clone()).end(),
            Outcome::Mean { count, total } => if_any(count, float(total) / float(count)).end(),
        };
        Ok(self.results.iter().map(value).collect::<Result<_, _>>()?)
    }
}
