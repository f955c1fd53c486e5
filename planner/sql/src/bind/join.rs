//! Joins.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::{Column, DFSchema};
use datafusion::logical_expr::utils::{find_valid_equijoin_key_pair, split_conjunction_owned};
use datafusion::logical_expr::{
    BinaryExpr, Expr, ExprSchemable, JoinType, LogicalPlan, Operator, build_join_schema, cast,
};
use datafusion::sql::sqlparser::ast::{
    self, BinaryOperator, Ident, JoinConstraint, JoinOperator, Spanned, TableFactor, TableVersion, Value,
};

use super::from::generator_call;

use super::scope::{Scope, lookup};
use super::{Attribute, Binder, Rows, single};
use crate::error::{Result, refuse, unknown};
use crate::limits::check_plan;
use crate::nodes::{DedupWithinWatermark, TemporalJoin, Watermark, downcast, to_plan};
use crate::plans::{self, balanced, columns, fresh_name, project, replace, same_name, widen};

impl Binder<'_> {
    pub(super) fn join(&self, left: Rows, factor: &TableFactor, operator: &JoinOperator) -> Result<Rows> {
        let joined = self.unplaced_join(left, factor, operator).and_then(|rows| check_plan(&rows.plan).map(|()| rows));
        joined.map_err(|error| if error.place.is_some() { error } else { self.place(error, factor.span()) })
    }

    fn unplaced_join(&self, left: Rows, factor: &TableFactor, operator: &JoinOperator) -> Result<Rows> {
        use JoinOperator::*;
        let (kind, constraint) = match operator {
            Join(on) | Inner(on) | CrossJoin(on) => (JoinType::Inner, on),
            Left(on) | LeftOuter(on) => (JoinType::Left, on),
            Right(on) | RightOuter(on) => (JoinType::Right, on),
            FullOuter(on) => (JoinType::Full, on),
            Semi(on) | LeftSemi(on) => (JoinType::LeftSemi, on),
            Anti(on) | LeftAnti(on) => (JoinType::LeftAnti, on),
            _ => refuse!("Spark SQL has no such join. Swap the sides, and use LEFT SEMI or LEFT ANTI"),
        };
        if generator_call(factor).is_some() {
            let always = match constraint {
                JoinConstraint::On(ast::Expr::Value(value)) => value.value == Value::Boolean(true),
                other => *other == JoinConstraint::None,
            };
            let rows = self.generated(|| left, factor);
            return match rows.filter(|_| always && kind == JoinType::Inner) {
                Some(rows) => rows,
                None => refuse!(
                    "a function that makes rows is joined with a comma. Filter in WHERE, or use explode_outer()"
                ),
            };
        }
        let as_of = match factor {
            TableFactor::Table { version: Some(TableVersion::ForSystemTimeAsOf(time)), .. } => Some(time),
            _ => None,
        };
        self.joined(left, self.current(factor)?, kind, constraint, as_of)
    }

    pub(super) fn joined(
        &self,
        left: Rows,
        right: Rows,
        kind: JoinType,
        constraint: &JoinConstraint,
        as_of: Option<&ast::Expr>,
    ) -> Result<Rows> {
        let right = apart_from(left.plan.schema(), right)?;
        let schema = Arc::new(build_join_schema(left.plan.schema(), right.plan.schema(), &JoinType::Inner)?);
        let both = [left.attributes.as_slice(), &right.attributes].concat();
        let mut scope = Scope::over(self, &both, schema);
        let shared = match constraint {
            JoinConstraint::Using(names) => names.iter().map(|name| single(name).cloned()).collect::<Result<_>>()?,
            JoinConstraint::Natural => shared_names(&left, &right),
            _ => Vec::new(),
        };
        let (mut conditions, mut attributes) = using(&scope, &shared, [&left, &right], kind)?;
        if let JoinConstraint::On(condition) = constraint {
            let bound = scope.row_expr(condition, "ON")?;
            conditions.push(scope.condition(bound, condition)?);
        }
        if matches!(kind, JoinType::LeftSemi | JoinType::LeftAnti) {
            attributes.retain(|attribute| within(&attribute.expr, left.plan.schema()));
        }
        let condition = balanced(conditions, Expr::and);
        let plan = match as_of {
            Some(time) => {
                let time = Scope::new(self, &left).row_expr(time, "AS OF")?;
                temporal(self.catalog, left.plan, right.plan, kind, time, condition)?
            }
            None => plans::join(left.plan, right.plan, kind, condition)?,
        };
        Ok(Rows { plan, attributes })
    }
}

fn within(expr: &Expr, schema: &DFSchema) -> bool {
    expr.column_refs().iter().all(|column| schema.iter().any(|own| Column::from(own) == **column))
}

/// Renames the plan's columns that DataFusion could not tell from those of `other`.
fn apart_from(other: &DFSchema, rows: Rows) -> Result<Rows> {
    let clashes = |own: &Column| {
        let alike = other.iter().filter(|(_, field)| *field.name() == own.name);
        alike
            .into_iter()
            .any(|(theirs, _)| theirs.is_none() || own.relation.is_none() || theirs == own.relation.as_ref())
    };
    let old = rows.plan.schema().columns();
    if !old.iter().any(clashes) {
        return Ok(rows);
    }
    let fields = other.fields().iter().chain(rows.plan.schema().fields());
    let mut taken: HashSet<_> = fields.map(|field| field.name().clone()).collect();
    let exprs = old.iter().map(|own| match clashes(own) {
        true => {
            let name = fresh_name(&own.name, |name| taken.contains(name));
            taken.insert(name.clone());
            Expr::Column(own.clone()).alias(name)
        }
        false => Expr::Column(own.clone()),
    });
    let plan = project(rows.plan, exprs.collect())?;
    let new = columns(plan.schema());
    let renamed =
        |part: &Expr| Ok(old.iter().position(|own| part.try_as_col() == Some(own)).map(|index| new[index].clone()));
    let attributes = rows.attributes.into_iter().map(|own| Ok(Attribute { expr: replace(own.expr, renamed)?, ..own }));
    Ok(Rows { attributes: attributes.collect::<Result<_>>()?, plan })
}

fn shared_names(left: &Rows, right: &Rows) -> Vec<Ident> {
    let on_right = |name: &str| right.attributes.iter().any(|other| !other.hidden && same_name(&other.name, name));
    let shared = left.attributes.iter().filter(|own| !own.hidden && on_right(&own.name));
    shared.map(|own| Ident::new(&own.name)).collect()
}

/// The equalities of `USING`, and the join's attributes: each shared name once and first, then the others.
fn using(scope: &Scope, names: &[Ident], sides: [&Rows; 2], kind: JoinType) -> Result<(Vec<Expr>, Vec<Attribute>)> {
    let (mut conditions, mut attributes) = (Vec::new(), Vec::<Attribute>::new());
    for name in names {
        let [left, right] = [("left", sides[0]), ("right", sides[1])].map(|(side, rows)| {
            let known = rows.attributes.iter().map(|attribute| attribute.name.as_str());
            let missing = || {
                unknown(&format!("column on the {side} side of the join,"), &name.value, known)
                    .of_class("UNRESOLVED_USING_COLUMN_FOR_JOIN")
            };
            let found =
                lookup(&rows.attributes, std::slice::from_ref(name)).and_then(|found| found.ok_or_else(missing));
            found.map(|(expr, _)| expr).map_err(|error| scope.binder.place(error, name.span))
        });
        let (left, right) = (left?, right?);
        conditions.push(scope.binary(left.clone(), BinaryOperator::Eq, right.clone())?);
        let spelled = sides[0].attributes.iter().find(|own| own.expr == left).map_or(&name.value, |own| &own.name);
        let expr = match kind {
            JoinType::Right => right,
            JoinType::Full => scope.scalar("coalesce", vec![left, right])?,
            _ => left,
        };
        attributes.push(Attribute::new(None, spelled.clone(), expr));
    }
    attributes.extend(scope.attributes.iter().map(|own| {
        let hidden = own.hidden || names.iter().any(|name| same_name(&name.value, &own.name));
        Attribute { hidden, ..own.clone() }
    }));
    Ok((conditions, attributes))
}

fn temporal(
    catalog: &crate::Catalog,
    left: LogicalPlan,
    right: LogicalPlan,
    kind: JoinType,
    time: Expr,
    on: Option<Expr>,
) -> Result<LogicalPlan> {
    if !matches!(kind, JoinType::Inner | JoinType::Left) {
        refuse!("FOR SYSTEM_TIME AS OF works with JOIN and LEFT JOIN only");
    }
    let Some(right_time) = event_time(&right).map(|index| columns(right.schema()).swap_remove(index)) else {
        refuse!("a join with FOR SYSTEM_TIME AS OF needs a WATERMARK on its right side, to order the versions by")
    };
    let (time_type, wanted) = (time.get_type(left.schema())?, right_time.get_type(right.schema())?);
    if !matches!(time_type, arrow::datatypes::DataType::Timestamp(_, Some(_))) {
        refuse!("FOR SYSTEM_TIME AS OF takes a TIMESTAMP, not {}", rillway_functions::type_name(&time_type));
    }
    let time = if time_type == wanted { time } else { cast(time, wanted) };
    let (mut keys, mut rest) = (Vec::new(), Vec::new());
    for condition in on.into_iter().flat_map(split_conjunction_owned) {
        if let Expr::BinaryExpr(BinaryExpr { left: a, op: Operator::Eq, right: b }) = &condition
            && let Some((a, b)) = find_valid_equijoin_key_pair(a, b, left.schema(), right.schema())?
        {
            let common = catalog.common_type(&[a.get_type(left.schema())?, b.get_type(right.schema())?])?;
            keys.push((widen(a, &common, left.schema())?, widen(b, &common, right.schema())?));
        } else {
            rest.push(condition);
        }
    }
    let keep_unmatched = kind == JoinType::Left;
    let (schema, filter) = (TemporalJoin::schema_of(&left, &right, keep_unmatched)?, balanced(rest, Expr::and));
    Ok(to_plan(TemporalJoin { left, right, time, right_time, on: keys, filter, keep_unmatched, schema }))
}

/// Which column is a source's event time, passed on unchanged.
fn event_time(plan: &LogicalPlan) -> Option<usize> {
    if let Some(watermark) = downcast::<Watermark>(plan) {
        return plan.schema().maybe_index_of_column(watermark.time.try_as_col()?);
    }
    let selected = |input: &LogicalPlan, exprs: &[Expr]| {
        let time = columns(input.schema()).swap_remove(event_time(input)?);
        exprs.iter().position(|expr| expr.clone().unalias() == time)
    };
    match plan {
        LogicalPlan::Projection(projection) => selected(&projection.input, &projection.expr),
        LogicalPlan::Distinct(datafusion::logical_expr::Distinct::On(on)) => selected(&on.input, &on.select_expr),
        LogicalPlan::Filter(_) | LogicalPlan::SubqueryAlias(_) | LogicalPlan::Distinct(_) | LogicalPlan::Unnest(_) => {
            event_time(plan.inputs().first()?)
        }
        LogicalPlan::Union(union) => {
            let first = event_time(union.inputs.first()?);
            first.filter(|_| union.inputs.iter().skip(1).all(|input| event_time(input) == first))
        }
        _ => event_time(&downcast::<DedupWithinWatermark>(plan)?.input),
    }
}
