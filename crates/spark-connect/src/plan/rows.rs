//! Relations that choose and order rows, and joins.

use datafusion::logical_expr::JoinType;
use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, Ident, JoinConstraint, ObjectName};
use rillway_sql::frame::{Column, Frame, same_name};

use super::literal::double;
use super::step::Step;
use super::syntax::{aliased, binary, call, kept, number, repeat_number};
use super::{Error, Result};
use crate::proto::{Deduplicate, Filter, Join, Sample, Sort, join};

impl Step<'_> {
    pub(super) fn filter(&mut self, filter: &Filter) -> Result<Frame> {
        let condition = self.expr(filter.condition.as_ref())?;
        Ok(self.input(0)?.filter(self.catalog, &condition)?)
    }

    /// An order of all the rows is one within each partition too.
    pub(super) fn sort(&mut self, sort: &Sort) -> Result<Frame> {
        let keys = self.sort_keys(&sort.order)?;
        Ok(self.input(0)?.sort(self.catalog, &keys)?)
    }

    pub(super) fn slice(&self, skip: i32, fetch: Option<i32>) -> Result<Frame> {
        let count = |count: i32| {
            let message = format!("a limit or an offset is 0 or more, not {count}");
            usize::try_from(count).map_err(|_| Error::analysis("INVALID_LIMIT_LIKE_EXPRESSION.IS_NEGATIVE", message))
        };
        Ok(self.input(0)?.limit(count(skip)?, fetch.map(count).transpose()?)?)
    }

    pub(super) fn deduplicate(&self, given: &Deduplicate) -> Result<Frame> {
        let (input, mut keys) = (self.input(0)?, Vec::new());
        let columns = input.columns()?;
        for name in &given.column_names {
            let count = keys.len();
            keys.extend(columns.iter().filter(|column| same_name(&column.name, name)).map(|column| column.id));
            if keys.len() == count {
                return Err(not_among(name, columns.iter().map(|column| column.name.as_str())));
            }
        }
        Ok(match (given.within_watermark(), keys.is_empty()) {
            (false, true) => input.distinct()?,
            (false, false) => input.distinct_on(&keys)?,
            (true, true) => input.distinct_within_watermark(&Vec::from_iter(columns.iter().map(|column| column.id)))?,
            (true, false) => input.distinct_within_watermark(&keys)?,
        })
    }

    /// Keeps the rows whose lot, a number from 0 to 1, lies between the bounds.
    pub(super) fn sample(&self, sample: &Sample) -> Result<Frame> {
        if sample.with_replacement() {
            return Err(Error::unsupported("a sample with replacement"));
        }
        let (input, seed) = (self.input(0)?, sample.seed.map(|seed| number(format!("{seed}L"))));
        let columns = input.columns()?;
        let lot = if sample.deterministic_order {
            // The parts of a split are separate queries, which must agree on a row's lot in whatever order it comes.
            const LOTS: u32 = 1 << 30;
            let values = columns.iter().map(Column::reference).collect();
            let row = call("to_json", [Expr::Struct { values, fields: Vec::new() }]);
            let hash = call("xxhash64", [row.clone(), repeat_number(vec![row])].into_iter().chain(seed));
            binary(call("pmod", [hash, number(LOTS)]), BinaryOperator::Divide, number(LOTS))
        } else {
            call("rand", seed.filter(|_| !self.is_streaming))
        };
        let drawn = input.select(self.catalog, &[vec![aliased(lot, "lot")], kept(&columns)].concat())?;
        let lot = drawn.columns()?.swap_remove(0);
        let side = |op, bound| binary(lot.reference(), op, double(bound));
        let (from, to) = (side(BinaryOperator::GtEq, sample.lower_bound), side(BinaryOperator::Lt, sample.upper_bound));
        Ok(drawn.filter(self.catalog, &binary(from, BinaryOperator::And, to))?.without(&[lot.id]))
    }

    pub(super) fn join(&mut self, given: &Join) -> Result<Frame> {
        let kind = match given.join_type() {
            join::JoinType::Unspecified | join::JoinType::Inner | join::JoinType::Cross => JoinType::Inner,
            join::JoinType::LeftOuter => JoinType::Left,
            join::JoinType::RightOuter => JoinType::Right,
            join::JoinType::FullOuter => JoinType::Full,
            join::JoinType::LeftSemi => JoinType::LeftSemi,
            join::JoinType::LeftAnti => JoinType::LeftAnti,
        };
        let shared = given.using_columns.iter().map(|name| ObjectName::from(vec![Ident::new(name)]));
        let constraint = match (given.join_condition.as_ref(), given.using_columns.is_empty()) {
            (None, true) => JoinConstraint::None,
            (None, false) => JoinConstraint::Using(shared.collect()),
            (Some(condition), true) => JoinConstraint::On(self.expr(Some(condition))?),
            (Some(_), false) => return Err(Error::invalid("a join has a condition or a list of columns, not both")),
        };
        Ok(self.input(0)?.join(self.catalog, self.input(1)?, kind, &constraint)?)
    }
}

pub(super) fn not_among<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> Error {
    let message = format!("there is no `{name}` among `{}`", Vec::from_iter(known).join("`, `"));
    Error::analysis("UNRESOLVED_COLUMN_AMONG_FIELD_NAMES", message)
}
