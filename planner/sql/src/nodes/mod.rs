//! Plan nodes for what DataFusion cannot express. No filter is ever pushed through one.

mod dedup;
mod session;
mod temporal_join;
mod watermark;

use datafusion::common::{Result, internal_datafusion_err};
use datafusion::logical_expr::{Expr, Extension, LogicalPlan, UserDefinedLogicalNodeCore};
pub use dedup::DedupWithinWatermark;
pub use session::SessionAggregate;
pub use temporal_join::TemporalJoin;
pub use watermark::Watermark;

/// Wraps a node as a plan.
pub fn to_plan(node: impl UserDefinedLogicalNodeCore) -> LogicalPlan {
    LogicalPlan::Extension(Extension { node: std::sync::Arc::new(node) })
}

/// The node at the top of `plan`, if it is a `Node`.
pub fn downcast<Node: UserDefinedLogicalNodeCore>(plan: &LogicalPlan) -> Option<&Node> {
    match plan {
        LogicalPlan::Extension(extension) => extension.node.as_any().downcast_ref(),
        _ => None,
    }
}

pub(crate) fn exactly<T, const COUNT: usize>(parts: Vec<T>) -> Result<[T; COUNT]> {
    parts.try_into().map_err(|_| internal_datafusion_err!("a plan node was rebuilt from the wrong number of parts"))
}

/// Rules alias what they rewrite, to keep its name; expressions that are not output have no use for one.
pub(crate) fn unaliased(exprs: Vec<Expr>) -> Vec<Expr> {
    exprs.into_iter().map(Expr::unalias).collect()
}

fn listed(exprs: &[Expr]) -> String {
    exprs.iter().map(Expr::to_string).collect::<Vec<_>>().join(", ")
}
