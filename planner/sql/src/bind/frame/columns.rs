//! Steps that choose, compute and name columns.

use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::sql::sqlparser::ast::SelectItem;

use super::super::Attribute;
use super::super::grouping::Grouping;
use super::super::items::{SelectList, sorted, window_name};
use super::super::scope::Scope;
use super::super::select::{Clauses, evaluate, is_aggregate};
use super::{ColumnId, Frame, binding};
use crate::Catalog;
use crate::error::{Result, refuse};
use crate::plans::{column, contains, extend, fresh_name, project, same_name};
use crate::window::Kind;

impl Frame {
    /// The columns of a select list.
    pub fn select(&self, catalog: &Catalog, items: &[SelectItem]) -> Result<Self> {
        let (frame, attributes) = self.compute(catalog, items, is_session)?;
        Ok(frame.showing(attributes))
    }

    /// The same columns and those of `items`, which take the place of any of their name.
    pub fn with_columns(&self, catalog: &Catalog, items: &[SelectItem]) -> Result<Self> {
        let (frame, added) = self.compute(catalog, items, |_| false)?;
        if frame.rows.attributes.is_empty() && !self.rows.attributes.is_empty() {
            refuse!(@"MISSING_GROUP_BY", "an added column cannot be an aggregate. Group the rows, or give it a window");
        }
        let mut attributes = frame.rows.attributes.clone();
        for new in added {
            let mut namesakes = attributes.iter_mut().filter(|old| !old.hidden && same_name(&old.name, &new.name));
            match namesakes.next() {
                Some(first) => [first].into_iter().chain(namesakes).for_each(|old| *old = new.clone()),
                None => attributes.push(new),
            }
        }
        Ok(frame.showing(attributes))
    }

    /// The same columns, less those in `ids`.
    #[must_use]
    pub fn without(&self, ids: &[ColumnId]) -> Self {
        let kept = self.rows.attributes.iter().filter(|own| !own.id.is_some_and(|id| ids.contains(&id)));
        self.over(self.rows.plan.clone()).showing(kept.cloned().collect())
    }

    /// The same columns under `names`, by position.
    pub fn renamed(&self, names: &[String]) -> Result<Self> {
        let (given, count) = (names.len(), self.visible().count());
        if given != count {
            refuse!(@"ASSIGNMENT_ARITY_MISMATCH", "{given} column names are given for {count} columns. Name each once");
        }
        let mut attributes = self.rows.attributes.clone();
        for (own, name) in attributes.iter_mut().filter(|own| !own.hidden).zip(names) {
            if own.name != *name {
                *own =
                    Attribute { id: Some(ColumnId::fresh()), ..Attribute::new(None, name.clone(), own.expr.clone()) };
            }
        }
        Ok(self.over(self.rows.plan.clone()).showing(attributes))
    }

    /// The same columns, which can be named as `qualifier.column`.
    #[must_use]
    pub fn alias(&self, qualifier: &str) -> Self {
        let mut frame = self.over(self.rows.plan.clone());
        frame.rows.attributes.retain(|own| !own.hidden);
        frame.rows.attributes.iter_mut().for_each(|own| own.qualifier = Some(qualifier.to_owned()));
        frame
    }

    /// A frame whose plan has a column for each item too, and those columns. If they aggregate, it has no others.
    ///
    /// An item that `waits` is left to the steps that use it.
    fn compute(
        &self,
        catalog: &Catalog,
        items: &[SelectItem],
        waits: fn(&Expr) -> bool,
    ) -> Result<(Self, Vec<Attribute>)> {
        binding(catalog, |binder| {
            let mut list = SelectList::bind(&mut Scope::new(binder, &self.rows), items)?;
            self.identify(&mut list.items);
            let exprs = || list.items.iter().map(|item| &item.expr).chain(list.deferred.iter().map(|(_, expr)| expr));
            let (mut frame, aggregates) = (self.over(self.rows.plan.clone()), exprs().any(is_aggregate));
            if aggregates || !list.generators.is_empty() || exprs().any(numbers_rows) {
                frame.rows.plan = sorted(frame.rows.plan, std::mem::take(&mut frame.order));
            }
            if aggregates {
                (frame.rows.attributes, frame.dropped) = (Vec::new(), Vec::new());
            }
            let plan = evaluate(frame.rows.plan, &mut list, Grouping::default(), &mut Clauses::default())?;
            frame.rows.plan = store(plan, &mut list.items, waits)?;
            Ok((frame, list.items))
        })
    }

    /// An item that is one of these columns, under its own name, stays that column.
    pub(super) fn identify(&self, items: &mut [Attribute]) {
        for item in items {
            match self.rows.attributes.iter().find(|own| own.expr == item.expr && same_name(&own.name, &item.name)) {
                Some(own) => (item.qualifier, item.id) = (own.qualifier.clone(), own.id),
                None => item.id = Some(ColumnId::fresh()),
            }
        }
    }

    /// Of dropped columns with one name, that name means the last.
    fn showing(mut self, attributes: Vec<Attribute>) -> Self {
        let mut gone = std::mem::replace(&mut self.rows.attributes, attributes);
        gone.retain(|old| self.rows.attributes.iter().all(|kept| kept.id != old.id));
        for earlier in &mut self.dropped {
            earlier.hidden |= gone.iter().any(|old| same_name(&old.name, &earlier.name));
        }
        self.dropped.extend(gone);
        self
    }
}

/// Sessions merge only in an aggregate that has the call itself as a key. In Spark a selected one does, and an added
/// one does not.
fn is_session(expr: &Expr) -> bool {
    matches!(Kind::of(expr), Some((Kind::Session, _)))
}

fn numbers_rows(expr: &Expr) -> bool {
    contains(expr, |part| matches!(part, Expr::ScalarFunction(call) if call.name() == "monotonically_increasing_id"))
}

/// Adds a column to `plan` for each item that is not one yet, so that it is computed once however often it is used.
fn store(plan: LogicalPlan, items: &mut [Attribute], waits: fn(&Expr) -> bool) -> Result<LogicalPlan> {
    let is_computed = |expr: &Expr| expr.try_as_col().is_none() && !waits(expr);
    let (mut added, mut names) = (Vec::new(), Vec::new());
    for item in items.iter_mut().filter(|item| is_computed(&item.expr)) {
        let name = fresh_name(&item.name, |name| {
            names.iter().any(|taken| taken == name) || plan.schema().has_column_with_unqualified_name(name)
        });
        added.push(std::mem::replace(&mut item.expr, column(&name)).alias(&name));
        names.push(name);
    }
    // Columns that do not depend on each other share a projection, which keeps a long chain of steps shallow.
    let needs_own_step = |part: &Expr| {
        window_name(part).is_some() || matches!(part, Expr::Exists(_) | Expr::InSubquery(_) | Expr::ScalarSubquery(_))
    };
    if let LogicalPlan::Projection(last) = &plan
        && !added.is_empty()
        && !added.iter().any(|expr| contains(expr, needs_own_step))
        && added
            .iter()
            .flat_map(Expr::column_refs)
            .all(|used| last.expr.iter().any(|own| own.try_as_col() == Some(used)))
    {
        return Ok(project(last.input.as_ref().clone(), [last.expr.clone(), added].concat())?);
    }
    Ok(extend(plan, added)?)
}
