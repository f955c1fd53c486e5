//! The plan as text, for `rillway explain`.

use std::fmt;

use crate::plan::{Kind, Node, Plan};

impl Plan {
    /// A sentence for each thing in state that nothing frees, and one if the sink may keep rows that are out of date.
    pub fn warnings(&self) -> Vec<String> {
        let unbounded = self.stateful().into_iter().flat_map(|(node, stateful)| {
            stateful.kept.iter().filter(|kept| kept.freed.is_none()).map(move |kept| (node, kept))
        });
        let warn = |(node, kept): (&Node, &crate::operation::Kept)| {
            let label = node.label.as_deref().unwrap_or_default();
            format!(
                "state grows without bound: {label} keeps {} for ever. Bound it by a watermark, or set state.ttl",
                kept.what
            )
        };
        let stale = self.stale_rows.iter().map(|reason| {
            format!(
                "the sink may keep stale rows: update mode deletes none, but {reason}. Set output_mode to 'changelog' \
                 to have them deleted"
            )
        });
        unbounded.map(warn).chain(stale).collect()
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.root)?;
        self.warnings().iter().try_for_each(|warning| writeln!(f, "warning: {warning}"))
    }
}

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_node(self, 1, f)
    }
}

fn write_node(node: &Node, mut depth: usize, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    if let Some(label) = &node.label {
        let indent = "  ".repeat(depth);
        writeln!(f, "{indent}{label}")?;
        if let Kind::Stateful(stateful) = &node.kind {
            for kept in &stateful.kept {
                let holding = if stateful.layout.is_empty() || stateful.kept.len() > 1 {
                    String::new()
                } else {
                    format!(": {}", stateful.layout)
                };
                writeln!(f, "{indent}│ keeps {}{holding}", kept.what)?;
                writeln!(f, "{indent}│ freed {}", kept.freed.as_deref().unwrap_or("never"))?;
            }
        }
        depth += 1;
    }
    node.inputs.iter().try_for_each(|input| write_node(input, depth, f))
}
