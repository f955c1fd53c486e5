use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

use datafusion::common::{DFSchemaRef, FunctionalDependencies, Result, internal_datafusion_err};
use datafusion::logical_expr::{Expr, JoinType, LogicalPlan, UserDefinedLogicalNodeCore, build_join_schema};

use super::{exactly, listed, unaliased};

/// Joins each left row with the right row of its key whose event time is the greatest at or before its own time.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct TemporalJoin {
    /// The rows that ask.
    pub left: LogicalPlan,
    /// The versions of each key.
    pub right: LogicalPlan,
    /// The time that a left row asks about.
    pub time: Expr,
    /// The right side's watermark column: when a version starts to hold.
    pub right_time: Expr,
    /// The keys, as pairs of a left and a right expression of one type.
    pub on: Vec<(Expr, Expr)>,
    /// The rest of the condition. It tests the chosen version; an older one is never tried.
    pub filter: Option<Expr>,
    /// Whether a left row without a match is kept, with nulls.
    pub keep_unmatched: bool,
    /// The left columns, then the right ones.
    pub schema: DFSchemaRef,
}

impl TemporalJoin {
    /// The schema of a temporal join of these inputs.
    pub(crate) fn schema_of(left: &LogicalPlan, right: &LogicalPlan, keep_unmatched: bool) -> Result<DFSchemaRef> {
        let kind = if keep_unmatched { JoinType::Left } else { JoinType::Inner };
        let schema = build_join_schema(left.schema(), right.schema(), &kind)?;
        Ok(Arc::new(schema.with_functional_dependencies(FunctionalDependencies::empty())?))
    }
}

impl PartialOrd for TemporalJoin {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        (self == other).then_some(Ordering::Equal)
    }
}

impl UserDefinedLogicalNodeCore for TemporalJoin {
    fn name(&self) -> &str {
        "TemporalJoin"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.left, &self.right]
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        let keys = self.on.iter().flat_map(|(left, right)| [left, right]);
        [&self.time, &self.right_time].into_iter().chain(keys).chain(&self.filter).cloned().collect()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let keys = self.on.iter().map(|(left, right)| left.clone().eq(right.clone()));
        let conditions: Vec<_> = keys.chain(self.filter.clone()).collect();
        let kind = if self.keep_unmatched { "Left" } else { "Inner" };
        write!(f, "{kind} TemporalJoin: {} as of {}, on {}", self.right_time, self.time, listed(&conditions))
    }

    fn with_exprs_and_inputs(&self, exprs: Vec<Expr>, inputs: Vec<LogicalPlan>) -> Result<Self> {
        let [left, right] = exactly(inputs)?;
        let mut exprs = unaliased(exprs).into_iter();
        let mut next = || exprs.next().ok_or_else(|| internal_datafusion_err!("a temporal join lost an expression"));
        let (time, right_time) = (next()?, next()?);
        let on = self.on.iter().map(|_| Ok((next()?, next()?))).collect::<Result<_>>()?;
        let schema = Self::schema_of(&left, &right, self.keep_unmatched)?;
        let filter = exprs.next();
        Ok(Self { left, right, time, right_time, on, filter, keep_unmatched: self.keep_unmatched, schema })
    }

    fn necessary_children_exprs(&self, output_columns: &[usize]) -> Option<Vec<Vec<usize>>> {
        let width = self.left.schema().fields().len();
        let (left, right): (Vec<_>, Vec<_>) = output_columns.iter().partition(|index| **index < width);
        Some(vec![left, right.into_iter().map(|index| index - width).collect()])
    }
}
