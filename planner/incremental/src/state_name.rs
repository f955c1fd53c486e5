//! Names for state that survive edits elsewhere in the query.

use std::collections::HashMap;

use xxhash_rust::xxh3::xxh3_64;

use crate::plan::{Kind, Node};

/// A short, stable digest of `text`.
pub(crate) fn fingerprint(text: &str) -> String {
    format!("{:012x}", xxh3_64(text.as_bytes()) >> 16)
}

/// Tells apart the nodes that would share a name: first by what they keep and all that feeds them, and only where
/// even that is the same, by their order.
pub(crate) fn make_unique(root: &mut Node) {
    rename_clashes(root, |node, _| match &node.kind {
        Kind::Stateful(stateful) => fingerprint(&format!("{}\n{node}", stateful.layout)),
        _ => String::new(),
    });
    rename_clashes(root, |_, occurrence| occurrence.to_string());
}

fn rename_clashes(root: &mut Node, suffix: impl Fn(&Node, usize) -> String) {
    let (mut totals, mut seen) = (HashMap::<String, usize>::new(), HashMap::<String, usize>::new());
    visit(root, &mut |node| {
        if let Kind::Stateful(stateful) = &node.kind {
            *totals.entry(stateful.name.clone()).or_default() += 1;
        }
    });
    visit(root, &mut |node| {
        let Kind::Stateful(stateful) = &node.kind else { return };
        if totals[&stateful.name] > 1 {
            let occurrence = seen.entry(stateful.name.clone()).or_default();
            *occurrence += 1;
            let name = format!("{}-{}", stateful.name, suffix(node, *occurrence));
            if let Kind::Stateful(stateful) = &mut node.kind {
                stateful.name = name;
            }
        }
    });
}

fn visit(node: &mut Node, action: &mut impl FnMut(&mut Node)) {
    action(node);
    node.inputs.iter_mut().for_each(|input| visit(input, action));
}
