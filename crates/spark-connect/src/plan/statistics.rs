//! `describe`, `summary`, `cov`, `corr` and `approxQuantile`.

use arrow::datatypes::DataType::{self, Float64, Utf8};
use datafusion::sql::sqlparser::ast::{Expr, Ident, SelectItem};
use rillway_sql::frame::{Column, Frame};

use super::literal::double;
use super::step::Step;
use super::syntax::{aliased, call, cast, function, identifier, null, number, path, text, try_cast};
use super::{Error, Result};
use crate::proto::{StatApproxQuantile, StatDescribe, StatSummary};

fn real(name: &str) -> Result<Expr> {
    Ok(cast(identifier(&path(name)?), &Float64))
}

fn statistic(name: &str, column: &Column) -> Result<Expr> {
    let value = column.reference();
    let number = if column.data_type.is_string() { try_cast(value.clone(), &Float64) } else { value.clone() };
    let percentage = name.strip_suffix('%').and_then(|digits| digits.parse::<f64>().ok());
    Ok(match (name.to_lowercase().as_str(), percentage) {
        (name @ ("count" | "min" | "max" | "approx_count_distinct"), _) => call(name, [value]),
        (name @ ("mean" | "stddev"), _) => call(name, [number]),
        ("count_distinct", _) => Expr::Function(function("count", [value], true)),
        (_, Some(percentage @ 0.0..=100.0)) => call("percentile_approx", [number, double(percentage / 100.0)]),
        _ => {
            return Err(Error::invalid(format!(
                "'{name}' is not a statistic. Use count, mean, stddev, min, max or 50%"
            )));
        }
    })
}

impl Step<'_> {
    pub(super) fn describe(&self, given: &StatDescribe) -> Result<Frame> {
        let chosen = given.cols.iter().map(|name| Ok(SelectItem::UnnamedExpr(identifier(&path(name)?))));
        let (chosen, input) = (chosen.collect::<Result<Vec<_>>>()?, self.input(0)?);
        let input = if chosen.is_empty() { input.clone() } else { input.select(self.catalog, &chosen)? };
        self.table_of(&input, &["count", "mean", "stddev", "min", "max"])
    }

    pub(super) fn summary(&self, given: &StatSummary) -> Result<Frame> {
        match &given.statistics[..] {
            [] => self.table_of(self.input(0)?, &["count", "mean", "stddev", "min", "25%", "50%", "75%", "max"]),
            names => self.table_of(self.input(0)?, &Vec::from_iter(names.iter().map(String::as_str))),
        }
    }

    /// A row for each statistic, with its text for each column of numbers or strings.
    fn table_of(&self, input: &Frame, statistics: &[&str]) -> Result<Frame> {
        let mut columns = input.columns()?;
        columns.retain(|column| column.data_type.is_numeric() || column.data_type.is_string());
        if columns.is_empty() {
            return Err(Error::invalid("there is no column of numbers or strings to describe"));
        }
        let mut cells = vec![number(statistics.len())];
        for name in statistics {
            cells.push(text(*name));
            for column in &columns {
                cells.push(cast(statistic(name, column)?, &Utf8));
            }
        }
        let aliases =
            ["summary"].into_iter().chain(columns.iter().map(|it| it.name.as_str())).map(Ident::new).collect();
        let rows = SelectItem::ExprWithAliases { expr: call("stack", cells), aliases };
        Ok(input.aggregate(self.catalog, Vec::new(), None, vec![rows])?)
    }

    /// As in Spark, null counts as 0 here.
    pub(super) fn of_pair(&self, function: &str, names: [&String; 2]) -> Result<Frame> {
        let values = names.into_iter().map(|name| Ok(call("coalesce", [real(name)?, double(0.0)])));
        let result = call(function, values.collect::<Result<Vec<_>>>()?);
        let result = call("coalesce", [result, double(if function == "corr" { f64::NAN } else { 0.0 })]);
        Ok(self.input(0)?.select(self.catalog, &[aliased(result, function)])?)
    }

    pub(super) fn quantiles(&self, given: &StatApproxQuantile) -> Result<Frame> {
        let accuracy = given.relative_error.recip().ceil().clamp(1.0, i32::MAX.into()) as i32;
        let each = |name: &String| {
            let percentages = call("array", given.probabilities.iter().copied().map(double));
            let found =
                call("percentile_approx", [call("nanvl", [real(name)?, null()]), percentages, number(accuracy)]);
            Ok(call("coalesce", [found, cast(call("array", []), &DataType::new_list(Float64, true))]))
        };
        let all = call("array", given.cols.iter().map(each).collect::<Result<Vec<_>>>()?);
        Ok(self.input(0)?.select(self.catalog, &[aliased(all, "approx_quantile")])?)
    }
}
