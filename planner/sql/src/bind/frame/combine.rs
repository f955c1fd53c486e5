//! Steps that make one row of several: aggregates, joins and set operations.

use std::sync::Arc;

use datafusion::logical_expr::JoinType;
use datafusion::sql::sqlparser::ast::{self, GroupByExpr, GroupByWithModifier, JoinConstraint, SelectItem, Value};

use super::super::Rows;
use super::super::grouping::Grouping;
use super::super::items::{SelectList, sorted};
use super::super::scope::Scope;
use super::super::select::{Clauses, evaluate};
use super::{Frame, binding};
use crate::Catalog;
use crate::error::Result;
use crate::limits::check_plan;

/// How the rows of two frames, whose columns are matched by position, become one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SetOperation {
    /// All the rows of both.
    Union,
    /// The distinct rows that both have.
    Intersect,
    /// The distinct rows that only the first has.
    Except,
}

#[derive(Debug)]
pub(super) struct Aggregation {
    pub(super) input: Frame,
    keys: Vec<SelectItem>,
    modifier: Option<GroupByWithModifier>,
    values: Vec<SelectItem>,
}

impl Aggregation {
    /// The keys, the values, and then `more`.
    pub(super) fn apply(&self, catalog: &Catalog, more: &[SelectItem]) -> Result<Frame> {
        let input = &self.input;
        binding(catalog, |binder| {
            let mut scope = Scope::new(binder, &input.rows);
            let mut list = SelectList::bind(&mut scope, &self.keys)?;
            let positions = (1..=list.items.len()).map(|key| ast::Expr::value(Value::Number(key.to_string(), false)));
            let group_by = GroupByExpr::Expressions(positions.collect(), Vec::from_iter(self.modifier.clone()));
            let grouping = Grouping::bind(&mut scope, &group_by, &list)?;
            list.add(&mut scope, &self.values)?;
            list.add(&mut scope, more)?;
            input.identify(&mut list.items);
            let plan = sorted(input.rows.plan.clone(), input.order.clone());
            let plan = evaluate(plan, &mut list, grouping, &mut Clauses::default())?;
            // Later steps would pass on every column, and that which tells grouping sets apart does not last.
            let frame = Frame::new(Rows { plan, attributes: list.items });
            Ok(frame.with_plan(frame.plan()?))
        })
    }
}

impl Frame {
    /// One row for each group: its `keys`, and then `values`, which are aggregates or are computed from them.
    pub fn aggregate(
        &self,
        catalog: &Catalog,
        keys: Vec<SelectItem>,
        modifier: Option<GroupByWithModifier>,
        values: Vec<SelectItem>,
    ) -> Result<Self> {
        let aggregation = Arc::new(Aggregation { input: self.clone(), keys, modifier, values });
        let frame = aggregation.apply(catalog, &[])?;
        Ok(Self { grouped: Some(aggregation), ..frame })
    }

    /// These rows joined with those of `right`.
    pub fn join(&self, catalog: &Catalog, right: &Self, kind: JoinType, constraint: &JoinConstraint) -> Result<Self> {
        let Rows { plan, mut attributes } =
            binding(catalog, |binder| binder.joined(self.rows.clone(), right.rows.clone(), kind, constraint, None))?;
        check_plan(&plan)?;
        // A column of USING is that of one side, except in a full join.
        for shared in 0..attributes.iter().take_while(|attribute| attribute.id.is_none()).count() {
            if let Some(own) = attributes.iter().position(|own| own.hidden && own.expr == attributes[shared].expr) {
                attributes[shared] = attributes.remove(own);
                attributes[shared].hidden = false;
            }
        }
        Ok(Self::new(Rows { plan, attributes }))
    }

    /// These rows and those of `right`, under these names and in the types that both widen to.
    pub fn combine(&self, catalog: &Catalog, right: &Self, operation: SetOperation) -> Result<Self> {
        let sides = vec![self.table()?, right.table()?];
        let table = binding(catalog, |binder| match operation {
            SetOperation::Union => binder.united(sides, false),
            SetOperation::Intersect => binder.compared(sides, JoinType::LeftSemi),
            SetOperation::Except => binder.compared(sides, JoinType::LeftAnti),
        })?;
        Ok(self.with_plan(table.plan))
    }
}
