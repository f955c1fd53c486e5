use std::fmt;

use datafusion::common::{DFSchemaRef, Result};
use datafusion::logical_expr::{Expr, LogicalPlan, UserDefinedLogicalNodeCore};

use super::{exactly, listed, unaliased};

/// Keeps the first row of each key, and forgets the key when the watermark has passed. No column is pruned below it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Hash)]
pub struct DedupWithinWatermark {
    /// The rows, with their event time.
    pub input: LogicalPlan,
    /// What makes two rows the same.
    pub keys: Vec<Expr>,
}

impl UserDefinedLogicalNodeCore for DedupWithinWatermark {
    fn name(&self) -> &str {
        "DedupWithinWatermark"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        self.input.schema()
    }

    fn expressions(&self) -> Vec<Expr> {
        self.keys.clone()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "DedupWithinWatermark: {}", listed(&self.keys))
    }

    fn with_exprs_and_inputs(&self, exprs: Vec<Expr>, inputs: Vec<LogicalPlan>) -> Result<Self> {
        let [input] = exactly(inputs)?;
        Ok(Self { input, keys: unaliased(exprs) })
    }
}
