//! Keeps the order of rows through a batch query that has no reason to change it.

use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::LogicalPlan;

use super::DataFrame;

impl DataFrame {
    /// The same rows. If no step joins, groups or sorts them, a batch run gives them in the order of their sources, and
    /// uses one core to do so.
    #[must_use]
    pub fn in_order(mut self) -> Self {
        use LogicalPlan::{Aggregate, Distinct, Join, Sort, Window};
        let mixes =
            self.plan.exists(|step| Ok(matches!(step, Aggregate(_) | Distinct(_) | Join(_) | Sort(_) | Window(_))));
        if matches!(mixes, Ok(false)) {
            self.session.catalog.state_mut().config_mut().options_mut().execution.target_partitions = 1;
        }
        self
    }
}
