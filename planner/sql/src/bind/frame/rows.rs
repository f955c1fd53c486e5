//! Steps that choose and order rows.

use std::sync::Arc;

use datafusion::logical_expr::{Distinct, DistinctOn, Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast::{self, OrderByExpr, SelectItem};

use super::super::expr::sort_key;
use super::super::items::SelectList;
use super::super::scope::Scope;
use super::{ColumnId, Frame, binding};
use crate::Catalog;
use crate::error::Result;
use crate::nodes::{DedupWithinWatermark, to_plan};
use crate::plans::{columns, filter};

impl Frame {
    /// The rows for which `condition` is true.
    pub fn filter(&self, catalog: &Catalog, condition: &ast::Expr) -> Result<Self> {
        let (frame, mut bound) = self.with_values(catalog, &[condition], "a filter")?;
        let bound = bound.pop().unwrap_or_default();
        let bound = binding(catalog, |binder| Scope::new(binder, &frame.rows).condition(bound, condition))?;
        Ok(frame.over(filter(frame.rows.plan.clone(), bound)?))
    }

    /// The rows in the order of `keys`.
    pub fn sort(&self, catalog: &Catalog, keys: &[OrderByExpr]) -> Result<Self> {
        let (mut frame, bound) =
            self.with_values(catalog, &Vec::from_iter(keys.iter().map(|key| &key.expr)), "an order")?;
        frame.order = bound.into_iter().zip(keys).map(|(expr, key)| sort_key(expr, key.options)).collect();
        Ok(frame)
    }

    /// At most `fetch` rows, after the first `skip`.
    pub fn limit(&self, skip: usize, fetch: Option<usize>) -> Result<Self> {
        Ok(self.with_plan(LogicalPlanBuilder::from(self.plan()?).limit(skip, fetch)?.build()?))
    }

    /// Each distinct row once.
    pub fn distinct(&self) -> Result<Self> {
        let plan = Self::new(self.rows.clone()).plan()?;
        Ok(self.with_plan(LogicalPlan::Distinct(Distinct::All(Arc::new(plan)))))
    }

    /// The first row for each value of `keys`: by the frame's order if it has one, and else the first to come.
    pub fn distinct_on(&self, keys: &[ColumnId]) -> Result<Self> {
        let on = self.exprs_of(keys);
        let order = on.iter().map(|key| key.clone().sort(true, true)).chain(self.order.clone());
        let order = (!self.order.is_empty()).then(|| order.collect());
        let (all, input) = (columns(self.rows.plan.schema()), Arc::new(self.rows.plan.clone()));
        let plan = LogicalPlan::Distinct(Distinct::On(DistinctOn::try_new(on, all, order, input)?));
        Ok(Self { order: Vec::new(), ..self.over(plan) })
    }

    /// The first row to come for each value of `keys`, which is forgotten when the watermark has passed.
    pub fn distinct_within_watermark(&self, keys: &[ColumnId]) -> Result<Self> {
        let frame = self.with_plan(self.plan()?);
        Ok(frame.over(to_plan(DedupWithinWatermark { input: frame.rows.plan.clone(), keys: frame.exprs_of(keys) })))
    }

    /// The values of `items` for each row, under their names, as expressions over the frame's own plan.
    pub fn bind(&self, catalog: &Catalog, items: &[SelectItem]) -> Result<Vec<Expr>> {
        binding(catalog, |binder| {
            let list = SelectList::bind(&mut Scope::new(binder, &self.rows), items)?;
            let value = |expr: Expr| {
                let deferred = list.deferred.iter().find(|(name, _)| expr == crate::plans::column(name));
                deferred.map_or(expr, |(_, value)| value.clone())
            };
            Ok(list.items.iter().map(|item| crate::plans::named(value(item.expr.clone()), &item.name)).collect())
        })
    }

    fn exprs_of(&self, ids: &[ColumnId]) -> Vec<Expr> {
        let mut exprs = Vec::new();
        for own in ids.iter().filter_map(|id| self.visible().find(|own| own.id == Some(*id))) {
            if !exprs.contains(&own.expr) {
                exprs.push(own.expr.clone());
            }
        }
        exprs
    }

    /// Binds `exprs`, which may use dropped columns, and aggregates that the step before has not computed.
    fn with_values(&self, catalog: &Catalog, exprs: &[&ast::Expr], clause: &str) -> Result<(Self, Vec<Expr>)> {
        let bound = binding(catalog, |binder| {
            let mut scope = Scope::new(binder, &self.rows);
            scope.aliases.clone_from(&self.dropped);
            exprs.iter().map(|expr| scope.row_expr(expr, clause)).collect::<Result<Vec<_>>>()
        });
        let (error, aggregation) = match (bound, &self.grouped) {
            (Ok(bound), _) => return Ok((self.over(self.rows.plan.clone()), bound)),
            (Err(error), None) => return Err(error),
            (Err(error), Some(aggregation)) => (error, aggregation),
        };
        let more: Vec<_> = exprs.iter().map(|&expr| SelectItem::UnnamedExpr(expr.clone())).collect();
        let mut frame = aggregation.apply(catalog, &more).map_err(|_| error)?;
        let values = frame.rows.attributes.split_off(self.rows.attributes.len());
        frame.rows.attributes.iter_mut().zip(&self.rows.attributes).for_each(|(new, old)| new.id = old.id);
        Ok((frame, values.into_iter().map(|value| value.expr).collect()))
    }
}
