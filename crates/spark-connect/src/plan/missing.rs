//! `fillna`, `dropna` and `replace`. NaN counts as missing.

use arrow::datatypes::DataType;
use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, SelectItem};
use rillway_sql::frame::{Column, Frame};

use super::columns::position;
use super::literal::literal;
use super::step::Step;
use super::syntax::{aliased, binary, call, case, cast, identifier, is_not_null, kept, null, number, path};
use super::{Error, Result, required};
use crate::proto::expression::Literal;
use crate::proto::expression::literal::LiteralType;
use crate::proto::{NaDrop, NaFill, NaReplace};

/// Whether `value` is of the kind of a column of the type `ty`: a number, a string or a boolean.
fn suits(value: &Literal, ty: &DataType) -> bool {
    match value.literal_type {
        Some(LiteralType::String(_)) => ty.is_string(),
        Some(LiteralType::Boolean(_)) => *ty == DataType::Boolean,
        Some(LiteralType::Null(_)) => true,
        _ => ty.is_numeric(),
    }
}

fn unless_nan(value: Expr, ty: &DataType) -> Expr {
    if ty.is_floating() { call("nanvl", [value, cast(null(), ty)]) } else { value }
}

impl Step<'_> {
    /// One value fills the columns that it suits. Several fill one column each.
    pub(super) fn fill(&self, fill: &NaFill) -> Result<Frame> {
        if fill.values.len() != 1 && fill.values.len() != fill.cols.len() {
            return Err(Error::invalid("fillna() takes one value, or one for each column"));
        }
        self.change(&fill.cols, |index, column| {
            let value = match &fill.values[..] {
                [only] => Some(only).filter(|only| suits(only, &column.data_type)),
                each => each.get(index),
            };
            let Some(value) = value else { return Ok(None) };
            let value = cast(literal(value, self.catalog.time_zone())?, &column.data_type);
            Ok(Some(call("coalesce", [unless_nan(column.reference(), &column.data_type), value])))
        })
    }

    pub(super) fn replace(&self, replace: &NaReplace) -> Result<Frame> {
        self.change(&replace.cols, |_, column| {
            let (zone, mut arms) = (self.catalog.time_zone(), Vec::new());
            for pair in &replace.replacements {
                let (old, new) =
                    (required(pair.old_value.as_ref(), "a value")?, required(pair.new_value.as_ref(), "a value")?);
                if suits(old, &column.data_type) {
                    let is_old = binary(column.reference(), BinaryOperator::Eq, literal(old, zone)?);
                    arms.push((is_old, cast(literal(new, zone)?, &column.data_type)));
                }
            }
            Ok((!arms.is_empty()).then(|| case(arms, Some(column.reference()))))
        })
    }

    /// Gives each of the columns `names`, or each column if there are none, the value that `new` has for it.
    fn change(&self, names: &[String], new: impl Fn(usize, &Column) -> Result<Option<Expr>>) -> Result<Frame> {
        let input = self.input(0)?;
        let columns = input.columns()?;
        let places: Vec<_> = match names {
            [] => (0..columns.len()).collect(),
            _ => names.iter().map(|name| position(self.catalog, input, name)).collect::<Result<_>>()?,
        };
        let mut items = kept(&columns);
        for (index, place) in places.into_iter().enumerate() {
            if let Some(value) = new(index, &columns[place])? {
                items[place] = aliased(value, &columns[place].name);
            }
        }
        Ok(input.select(self.catalog, &items)?)
    }

    pub(super) fn drop_missing(&self, drop: &NaDrop) -> Result<Frame> {
        let input = self.input(0)?;
        let values: Vec<_> = match &drop.cols[..] {
            [] => input.columns()?.iter().map(Column::reference).collect(),
            names => names.iter().map(|name| Ok(identifier(&path(name)?))).collect::<Result<_>>()?,
        };
        let typed = input.select(self.catalog, &Vec::from_iter(values.iter().cloned().map(SelectItem::UnnamedExpr)))?;
        let tests =
            values.into_iter().zip(typed.columns()?).map(|(value, it)| is_not_null(unless_nan(value, &it.data_type)));
        let condition = match drop.min_non_nulls {
            None => tests.reduce(|all, next| binary(all, BinaryOperator::And, next)),
            Some(1) => tests.reduce(|any, next| binary(any, BinaryOperator::Or, next)),
            Some(least) => {
                let count = total(tests.map(|test| cast(test, &DataType::Int32)).collect());
                Some(binary(count, BinaryOperator::GtEq, number(least)))
            }
        };
        Ok(condition.map_or_else(|| Ok(input.clone()), |condition| input.filter(self.catalog, &condition))?)
    }
}

/// Adds in halves, as there may be more columns than an expression may be deep.
fn total(mut terms: Vec<Expr>) -> Expr {
    if terms.len() < 2 {
        return terms.pop().unwrap_or_else(|| number(0));
    }
    let second = terms.split_off(terms.len() / 2);
    binary(total(terms), BinaryOperator::Plus, total(second))
}
