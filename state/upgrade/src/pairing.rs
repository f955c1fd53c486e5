//! Finds the stored table that each new one goes on from, and the stored column of each new column.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use crate::{Start, TableShape, Term, Version};

/// For each column of a new table, the place of the stored column that holds the same thing.
pub(crate) type Places = Vec<Option<usize>>;

#[derive(Default)]
pub(crate) struct Pairing<'a> {
    /// By the new table's name, the stored table's name.
    pub(crate) pairs: BTreeMap<&'a str, (&'a str, Places)>,
    /// The new tables among these pairs for which another pair was just as good.
    pub(crate) in_doubt: BTreeSet<&'a str>,
}

/// Pairs tables of one kind that group the same sources' rows by the same keys. Of several, the most alike go together.
pub(crate) fn pair<'a>(old: &Version<'a>, new: &Version<'a>) -> Pairing<'a> {
    let mut candidates = Vec::new();
    for (&ours, (_, table)) in &new.tables {
        for (&theirs, (_, stored)) in &old.tables {
            let is_alike = table.kind == stored.kind
                && role(table) == role(stored)
                && table.input.sources.intersection(old.sources).eq(&stored.input.sources);
            let Some(places) = is_alike.then(|| places(stored, table)).flatten() else { continue };
            let is_kept = |column: usize| stored.columns[column].is_derived || places.contains(&Some(column));
            let likeness = (
                broken_term(stored, table).is_none(),
                (0..stored.columns.len()).all(is_kept),
                table.input.filters == stored.input.filters,
                ours == theirs,
                table.part == stored.part,
                places.iter().flatten().count(),
            );
            candidates.push((likeness, ours, theirs, places));
        }
    }
    candidates.sort_by_key(|(likeness, ..)| Reverse(*likeness));
    let mut pairing = Pairing::default();
    while !candidates.is_empty() {
        let (likeness, ours, theirs, places) = candidates.remove(0);
        let mut rivals = candidates.iter().filter(|other| other.1 == ours || other.2 == theirs);
        pairing.in_doubt.extend(rivals.any(|other| other.0 == likeness).then_some(ours));
        candidates.retain(|other| other.1 != ours && other.2 != theirs);
        pairing.pairs.insert(ours, (theirs, places));
    }
    pairing
}

/// The sides of a join may change places.
fn role(table: &TableShape) -> &str {
    if matches!(table.part.as_str(), "left" | "right") { "side" } else { &table.part }
}

/// Where each column of `new` is in `old`, unless they group by other keys.
fn places(old: &TableShape, new: &TableShape) -> Option<Places> {
    let mut places = Places::new();
    for (place, column) in new.columns.iter().enumerate() {
        let part_of =
            |table: &TableShape, place: usize| (place < table.group_columns, place < table.identity_columns());
        let same = (0..old.columns.len())
            .filter(|&at| part_of(old, at) == part_of(new, place) && column.meaning.covers(&old.columns[at].meaning));
        let found = same.min_by_key(|&at| (old.columns[at].kind != column.kind, places.contains(&Some(at))));
        if found.is_none() && place < new.group_columns && !matches!(column.start, Start::Null) {
            return None;
        }
        places.push(found);
    }
    (0..old.group_columns).all(|at| places.contains(&Some(at))).then_some(places)
}

/// Why the rows of `old` are of no use to `new`, whatever their columns.
pub(crate) fn broken_term(old: &TableShape, new: &TableShape) -> Option<String> {
    let holds = |old: &Term, new: &Term| old.about == new.about && new.meaning.covers(&old.meaning);
    let (old, new) = (&old.input, &new.input);
    if let Some(term) = old.relies_on.iter().find(|term| !new.relies_on.iter().any(|ours| holds(term, ours))) {
        return Some(format!("its state relies on {}, and that has changed", term.about));
    }
    let term = new.serves.iter().find(|term| !old.serves.iter().any(|theirs| holds(theirs, term)))?;
    Some(format!("it now needs {}, which its state does not have", term.about))
}
