//! Whole queries: CTEs, set operations, `VALUES` and `LIMIT`.

use std::rc::Rc;
use std::sync::Arc;

use datafusion::common::{JoinConstraint, NullEquality, ScalarValue};
use datafusion::logical_expr::{Distinct, Expr, Join, JoinType, LogicalPlan, LogicalPlanBuilder, Union};
use datafusion::sql::sqlparser::ast::{self, LimitClause, SetExpr, SetOperator, SetQuantifier, Spanned};

use super::from::one_row;
use super::items::SelectList;
use super::scope::Scope;
use super::{Binder, Table};
use crate::error::{Error, Result, refuse};
use crate::limits::check_plan;
use crate::plans::{columns, qualify, same_name, widen};

impl Binder<'_> {
    pub(crate) fn query(&self, query: &ast::Query) -> Result<Table> {
        let bind = || {
            let binder = self.with_ctes(query.with.as_ref())?;
            let mut table = match (query.body.as_ref(), &query.order_by) {
                (SetExpr::Select(select), order) => binder.select(select, order.as_ref())?,
                (body, None) => binder.body(body)?,
                (body, Some(order)) => {
                    let rows = binder.body(body)?.into_rows(None);
                    let mut scope = Scope::new(&binder, &rows);
                    let list = SelectList::of(rows.attributes.clone());
                    let keys = list.order_by(&mut scope, order)?;
                    list.finish(rows.plan.clone(), keys)?
                }
            };
            if let Some(limit) = &query.limit_clause {
                table.plan = binder.limit(table.plan, limit)?;
            }
            check_plan(&table.plan)?;
            Ok(table)
        };
        bind().map_err(|error: Error| if error.place.is_some() { error } else { self.place(error, query.span()) })
    }

    fn with_ctes(&self, with: Option<&ast::With>) -> Result<Self> {
        let mut binder = self.clone();
        if with.is_some_and(|with| with.recursive) {
            refuse!("WITH RECURSIVE is not supported");
        }
        for ast::Cte { alias, query, .. } in with.iter().flat_map(|with| &with.cte_tables) {
            let name = &alias.name.value;
            if binder.ctes[self.ctes.len()..].iter().any(|other| same_name(&other.0, name)) {
                return Err(self.place(Error::new(format!("WITH defines `{name}` twice. Rename one")), alias.name.span));
            }
            let table = binder.query(query)?.renamed(alias.columns.iter().map(|column| &column.name));
            binder.ctes.push(Rc::new((name.clone(), table.map_err(|error| self.place(error, alias.name.span))?)));
        }
        Ok(binder)
    }

    fn body(&self, body: &SetExpr) -> Result<Table> {
        match body {
            SetExpr::Select(select) => self.select(select, None),
            SetExpr::Query(query) => self.query(query),
            SetExpr::Values(values) => self.values(values),
            SetExpr::SetOperation { op: SetOperator::Union, set_quantifier, .. } => self.union(body, *set_quantifier),
            SetExpr::SetOperation {
                op,
                set_quantifier: SetQuantifier::None | SetQuantifier::Distinct,
                left,
                right,
            } => {
                let kind = if *op == SetOperator::Intersect { JoinType::LeftSemi } else { JoinType::LeftAnti };
                self.compared(vec![self.body(left)?, self.body(right)?], kind)
            }
            SetExpr::SetOperation { op, set_quantifier, .. } => {
                refuse!("{op} {set_quantifier} is not supported. Use {op}, which removes duplicates")
            }
            _ => refuse!("expected SELECT, WITH or VALUES"),
        }
    }

    /// The distinct rows of the first side that the second has, or lacks.
    pub(super) fn compared(&self, sides: Vec<Table>, kind: JoinType) -> Result<Table> {
        let (names, plans) = self.widened(sides)?;
        let [left, right] = crate::nodes::exactly(plans)?;
        let (left, right) = (qualify(left, "left")?, qualify(right, "right")?);
        let on = columns(left.schema()).into_iter().zip(columns(right.schema())).collect();
        let (left, right, nulls) = (Arc::new(left), Arc::new(right), NullEquality::NullEqualsNull);
        let join = Join::try_new(left, right, on, None, kind, JoinConstraint::On, nulls, false)?;
        let plan = LogicalPlan::Distinct(Distinct::All(Arc::new(LogicalPlan::Join(join))));
        check_plan(&plan)?;
        Ok(Table { plan, names })
    }

    /// A row of unions of one kind is a single node.
    fn union(&self, mut body: &SetExpr, quantifier: SetQuantifier) -> Result<Table> {
        if !matches!(quantifier, SetQuantifier::All | SetQuantifier::Distinct | SetQuantifier::None) {
            refuse!("UNION {quantifier} is not supported. List the columns in the same order");
        }
        let mut sides = Vec::new();
        while let SetExpr::SetOperation { left, op: SetOperator::Union, set_quantifier, right } = body
            && *set_quantifier == quantifier
        {
            sides.push(right.as_ref());
            body = left;
        }
        sides.push(body);
        let sides = sides.into_iter().rev().map(|side| self.body(side)).collect::<Result<_>>()?;
        self.united(sides, quantifier != SetQuantifier::All)
    }

    pub(super) fn united(&self, sides: Vec<Table>, distinct: bool) -> Result<Table> {
        let (names, plans) = self.widened(sides)?;
        let mut plan = LogicalPlan::Union(Union::try_new_with_loose_types(plans.into_iter().map(Arc::new).collect())?);
        if distinct {
            plan = LogicalPlan::Distinct(Distinct::All(Arc::new(plan)));
        }
        check_plan(&plan)?;
        Ok(Table { plan, names })
    }

    fn values(&self, values: &ast::Values) -> Result<Table> {
        let nothing = one_row();
        let mut scope = Scope::new(self, &nothing);
        let mut rows = Vec::new();
        for row in &values.rows {
            rows.push(row.content.iter().map(|value| scope.row_expr(value, "VALUES")).collect::<Result<Vec<_>>>()?);
        }
        let width = rows.first().map_or(0, Vec::len);
        if width == 0 || rows.iter().any(|row| row.len() != width) {
            refuse!("each row of VALUES needs the same number of values, at least one");
        }
        for index in 0..width {
            let common = self
                .catalog
                .common_type(&rows.iter().map(|row| scope.type_of(&row[index])).collect::<Result<Vec<_>>>()?)?;
            for row in &mut rows {
                row[index] = widen(std::mem::take(&mut row[index]), &common, &scope.schema)?;
            }
        }
        let plan = LogicalPlanBuilder::values(rows)?.build()?;
        let items = (1..).map(|number| format!("col{number}")).zip(columns(plan.schema())).collect();
        Table::select(plan, items)
    }

    fn limit(&self, plan: LogicalPlan, clause: &LimitClause) -> Result<LogicalPlan> {
        let LimitClause::LimitOffset { limit, offset, .. } = clause else { refuse!("write LIMIT n OFFSET m") };
        let count = |expr: &ast::Expr| {
            let count = match Scope::new(self, &one_row()).expr(expr)? {
                Expr::Literal(ScalarValue::Int32(Some(count)), _) => usize::try_from(count).ok(),
                Expr::Literal(ScalarValue::Int64(Some(count)), _) => usize::try_from(count).ok(),
                _ => None,
            };
            count.ok_or_else(|| self.place(Error::new("LIMIT and OFFSET take a whole number, 0 or more"), expr.span()))
        };
        let skip = offset.as_ref().map_or(Ok(0), |offset| count(&offset.value))?;
        Ok(match limit.as_ref().map(count).transpose()? {
            None if skip == 0 => plan,
            fetch => LogicalPlanBuilder::from(plan).limit(skip, fetch)?.build()?,
        })
    }

    /// Gives the sides of a set operation the names of the first, and the same types.
    fn widened(&self, sides: Vec<Table>) -> Result<(Vec<String>, Vec<LogicalPlan>)> {
        let names = sides.first().map(|first| first.names.clone()).unwrap_or_default();
        if let Some(other) = sides.iter().find(|side| side.names.len() != names.len()) {
            refuse!(@"NUM_COLUMNS_MISMATCH", "one side has {} columns and another {}. Select the same number", names.len(), other.names.len());
        }
        let mut types = Vec::new();
        for (index, name) in names.iter().enumerate() {
            let each: Vec<_> = sides.iter().map(|side| side.plan.schema().field(index).data_type().clone()).collect();
            types.push(self.catalog.common_type(&each).map_err(|error| {
                Error::new(format!("in the column `{name}`, {error}")).of_class("INCOMPATIBLE_COLUMN_TYPE")
            })?);
        }
        let convert = |side: Table| {
            let schema = side.plan.schema().clone();
            let exprs = columns(&schema).into_iter().zip(&types).map(|(column, wider)| widen(column, wider, &schema));
            let items = names.iter().cloned().zip(exprs.collect::<Result<Vec<_>, _>>()?).collect();
            Ok(Table::select(side.plan, items)?.plan)
        };
        let plans = sides.into_iter().map(convert).collect::<Result<_>>()?;
        Ok((names, plans))
    }
}
