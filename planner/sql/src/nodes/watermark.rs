use std::fmt;

use datafusion::common::{DFSchemaRef, Result};
use datafusion::logical_expr::{Expr, LogicalPlan, UserDefinedLogicalNodeCore};

use super::exactly;

/// Marks a column as event time. It passes every row on, and its column is never pruned.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Hash)]
pub struct Watermark {
    /// All the rows of the source.
    pub input: LogicalPlan,
    /// The event-time column.
    pub time: Expr,
    /// How far the watermark trails the greatest event time.
    pub delay_micros: i64,
    /// The source's name.
    pub source: String,
}

impl UserDefinedLogicalNodeCore for Watermark {
    fn name(&self) -> &str {
        "Watermark"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        self.input.schema()
    }

    fn expressions(&self) -> Vec<Expr> {
        vec![self.time.clone()]
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Watermark: {}, delay {}", self.time, rillway_time::format_duration(self.delay_micros))
    }

    fn with_exprs_and_inputs(&self, exprs: Vec<Expr>, inputs: Vec<LogicalPlan>) -> Result<Self> {
        let ([time], [input]) = (exactly(exprs)?, exactly(inputs)?);
        Ok(Self { input, time: time.unalias(), delay_micros: self.delay_micros, source: self.source.clone() })
    }

    fn necessary_children_exprs(&self, output_columns: &[usize]) -> Option<Vec<Vec<usize>>> {
        Some(vec![output_columns.to_vec()])
    }
}
