//! What a new version of a query makes of the state that an old one stored.

use std::collections::{BTreeMap, BTreeSet};

use crate::columns::{Nulled, judge};
use crate::pairing::{Pairing, broken_term, pair};
use crate::{Changelog, Fate, Finding, Migration, Start, TableShape, Upgrade};

/// The kinds of operator whose rows, when they start empty, are plainly those of the input from then on.
const STARTS_FREELY: [&str; 4] = ["aggregate", "sessions", "distinct values", "result"];

/// One version of a query.
#[derive(Debug, Clone)]
pub struct Version<'a> {
    /// The sources that it reads.
    pub sources: &'a BTreeSet<String>,
    /// Its tables by name, each with the label of its operator.
    pub tables: BTreeMap<&'a str, (&'a str, &'a TableShape)>,
    /// What its sink gets, if that includes deletes.
    pub changelog: Option<&'a Changelog>,
}

/// Judges how `new` goes on from the state of `old`. `changelogs` are the sources that take rows back.
pub fn compare(old: &Version<'_>, new: &Version<'_>, changelogs: &BTreeSet<String>) -> Upgrade {
    let (mut upgrade, pairing) = (Upgrade::default(), pair(old, new));
    for source in old.sources.union(new.sources) {
        let (fate, detail) = match (old.sources.contains(source), new.sources.contains(source)) {
            (true, true) => (Fate::Kept, ""),
            (true, false) => (Fate::Refused, "this query does not read it"),
            (false, _) => (Fate::Started, "it is read from its beginning, and its rows behind the watermark are late"),
        };
        upgrade.findings.push(Finding::new(format!("source `{source}`"), fate, detail));
    }

    let mut nulled = Nulled { meanings: Vec::new(), sources: old.sources };
    for (name, (_, places)) in &pairing.pairs {
        let added = new.tables[name].1.columns.iter().zip(places).filter(|(_, place)| place.is_none());
        let added = added.filter(|(column, _)| matches!(column.start, Start::Null));
        nulled.meanings.extend(added.map(|(column, _)| &column.meaning));
    }
    for (&name, &(label, table)) in &new.tables {
        let Some((stored_name, places)) = pairing.pairs.get(name) else {
            let is_variable = table.kind == "process" && pairing.pairs.keys().any(|kept| new.tables[kept].0 == label);
            let finding = start(label, table, old, &pairing, changelogs);
            upgrade.findings.push(Finding { needs_consent: finding.needs_consent && !is_variable, ..finding });
            continue;
        };
        let (stored, subject) = (old.tables[stored_name].1, subject(label, table));
        let doubt = "the checkpoint's operators of this kind and key cannot be told apart. Change one at a time";
        let obstacle = broken_term(stored, table).or(pairing.in_doubt.contains(name).then(|| doubt.to_owned()));
        upgrade.findings.push(match obstacle {
            Some(reason) => Finding::new(subject, Fate::Refused, reason),
            None => Finding::of_columns(subject, judge(stored, table, places, &nulled)),
        });
        upgrade.migrations.insert(name.to_owned(), Migration::new(stored_name, stored, table, places));
    }
    for (name, &(label, table)) in &old.tables {
        if !pairing.pairs.values().any(|(stored, _)| stored == name) {
            let detail = "this query does not compute it";
            let finding = Finding::new(subject(label, table), Fate::Dropped, detail);
            upgrade.findings.push(if is_deleted(label, table, new) { finding } else { finding.needing_consent() });
        }
    }
    upgrade.findings.extend(old.changelog.and_then(|written| deletes(written, new.changelog, &nulled)));
    upgrade
}

/// Whether a user's function has given up this variable, which it says by an empty table `deleted-NAME`, or it is such a
/// table itself.
fn is_deleted(label: &str, table: &TableShape, new: &Version<'_>) -> bool {
    let marks = |other: &TableShape| other.part.strip_prefix("deleted-") == Some(&table.part);
    table.part.starts_with("deleted-") || new.tables.values().any(|(own, other)| *own == label && marks(other))
}

fn subject(label: &str, table: &TableShape) -> String {
    if table.part.is_empty() { format!("`{label}`") } else { format!("`{label}` ({})", table.part.replace('_', " ")) }
}

/// The finding of a table that has no stored rows to go on from.
fn start(
    label: &str,
    table: &TableShape,
    old: &Version<'_>,
    pairing: &Pairing<'_>,
    changelogs: &BTreeSet<String>,
) -> Finding {
    let known: Vec<_> = table.input.sources.intersection(old.sources).collect();
    let is_remembered = |source: &String| {
        changelogs.contains(source)
            || pairing.pairs.values().any(|(stored, _)| old.tables[stored].1.input.sources.contains(source))
    };
    if table.input.retracts && known.iter().any(|source| is_remembered(source)) {
        let reason = "it is new, and would be asked to take back rows that it has never seen";
        return Finding::new(subject(label, table), Fate::Refused, reason);
    }
    let finding = Finding::new(subject(label, table), Fate::Started, "it knows only the rows from now on");
    if known.is_empty() || STARTS_FREELY.contains(&table.kind.as_str()) { finding } else { finding.needing_consent() }
}

/// What is to be said of the deletes that are still to come for rows that the sink has.
fn deletes(written: &Changelog, new: Option<&Changelog>, nulled: &Nulled<'_>) -> Option<Finding> {
    const SUBJECT: &str = "the changelog";
    let Some(new) = new.filter(|new| new.selection.covers(&written.selection)) else {
        let reason = "a delete must repeat a row that was written, but the rows that may be deleted are now grouped, \
                      joined or filtered in another way";
        return Some(Finding::new(SUBJECT, Fate::Refused, reason));
    };
    let columns = new.columns.iter().filter_map(|(name, meaning)| {
        let (fate, detail) = match written.columns.get(name) {
            Some(was) if meaning.covers(was) => return None,
            Some(_) => {
                (Fate::Refused, "it is computed in another way, so a delete would not repeat its row. Rename it")
            }
            None if nulled.has(meaning) => return None,
            None => (Fate::Started, "the delete of a row that was written without it has a value for it"),
        };
        Some(Finding::new(name, fate, detail))
    });
    Some(Finding::of_columns(SUBJECT.to_owned(), columns.collect())).filter(|finding| !finding.columns.is_empty())
}
