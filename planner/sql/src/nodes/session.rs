use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

use datafusion::common::{DFSchemaRef, Result};
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan, UserDefinedLogicalNodeCore};

use super::{exactly, listed};

/// An aggregate that first merges the overlapping or touching windows of rows whose other keys are equal.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct SessionAggregate {
    /// Rows that each have a time and a positive gap.
    pub input: LogicalPlan,
    /// The keys.
    pub group_expr: Vec<Expr>,
    /// Which key is the row's own window, from its time to its time plus the gap.
    pub window_index: usize,
    /// The aggregate calls.
    pub aggr_expr: Vec<Expr>,
    /// The keys, with the merged window, then the aggregates.
    pub schema: DFSchemaRef,
}

impl SessionAggregate {
    /// Builds the node and derives its schema.
    pub(crate) fn try_new(input: LogicalPlan, keys: Vec<Expr>, window_index: usize, calls: Vec<Expr>) -> Result<Self> {
        let Aggregate { input, group_expr, aggr_expr, schema, .. } = Aggregate::try_new(Arc::new(input), keys, calls)?;
        Ok(Self { input: Arc::unwrap_or_clone(input), group_expr, window_index, aggr_expr, schema })
    }
}

impl PartialOrd for SessionAggregate {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        (self == other).then_some(Ordering::Equal)
    }
}

impl UserDefinedLogicalNodeCore for SessionAggregate {
    fn name(&self) -> &str {
        "SessionAggregate"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        self.group_expr.iter().chain(&self.aggr_expr).cloned().collect()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "SessionAggregate: groupBy=[{}], aggr=[{}]", listed(&self.group_expr), listed(&self.aggr_expr))
    }

    fn with_exprs_and_inputs(&self, mut exprs: Vec<Expr>, inputs: Vec<LogicalPlan>) -> Result<Self> {
        let [input] = exactly(inputs)?;
        let calls = exprs.split_off(self.group_expr.len().min(exprs.len()));
        Self::try_new(input, exprs, self.window_index, calls)
    }

    /// Only the columns in the node's own expressions, which the optimizer adds itself.
    fn necessary_children_exprs(&self, _output_columns: &[usize]) -> Option<Vec<Vec<usize>>> {
        Some(vec![vec![]])
    }
}
