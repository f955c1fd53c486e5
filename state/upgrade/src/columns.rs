//! The fate of each column of a table that goes on from a stored one.

use std::collections::BTreeSet;

use crate::widen::{Widening, spelled, widening};
use crate::{Column, Fate, Finding, Meaning, Start, TableShape};

const TAKEN_BACK: &str = "its input takes rows back, and those that are stored would no longer match them";

/// The columns that start as null in some table of the query, and the sources whose rows are stored.
pub(crate) struct Nulled<'a> {
    pub(crate) meanings: Vec<&'a Meaning>,
    pub(crate) sources: &'a BTreeSet<String>,
}

impl Nulled<'_> {
    pub(crate) fn has(&self, meaning: &Meaning) -> bool {
        meaning.is_among(&self.meanings, self.sources)
    }
}

/// A finding for each column of either table. Those of the engine's own columns are left out unless they stop the job.
pub(crate) fn judge(old: &TableShape, new: &TableShape, places: &[Option<usize>], nulled: &Nulled<'_>) -> Vec<Finding> {
    let ours = new.columns.iter().zip(places).enumerate().map(|(place, (column, stored))| {
        let finding = match stored {
            Some(at) => carried(&old.columns[*at], column, place < new.identity_columns(), new.input.retracts),
            None => started(column, nulled),
        };
        (column, finding)
    });
    let lost = old.columns.iter().enumerate().filter(|(at, _)| !places.contains(&Some(*at)));
    let lost = lost.map(|(at, column)| {
        let finding = match at < old.identity_columns() && !old.counts_rows() {
            true => Finding::new(&column.name, Fate::Refused, "it is gone, and the stored rows are found by it"),
            false => Finding::new(&column.name, Fate::Dropped, "").needing_consent(),
        };
        (column, finding)
    });
    let is_told = |(column, finding): &(&Column, Finding)| !column.is_derived || finding.fate == Fate::Refused;
    let mut findings: Vec<_> = ours.chain(lost).filter(is_told).map(|(_, finding)| finding).collect();

    let order = places[new.group_columns..new.identity_columns()].iter().flatten().copied();
    if new.input.breaks_ties && !order.eq(old.group_columns..old.identity_columns()) {
        let reason = "they break ties between the rows that it has yielded, so none can be removed or moved";
        findings.push(Finding::new("its columns", Fate::Refused, reason));
    }
    findings
}

fn carried(old: &Column, new: &Column, identifies: bool, retracts: bool) -> Finding {
    let (from, to) = (spelled(&old.kind), spelled(&new.kind));
    let (fate, detail) = match widening(&old.kind, &new.kind) {
        Some(_) if from == to => (Fate::Kept, String::new()),
        None => (Fate::Refused, format!("it is stored as {from}, and {to} is no wider type")),
        Some(Widening::Rounded) if identifies => {
            (Fate::Refused, format!("rows are found by it, and a {from} is not the same value as a {to}"))
        }
        Some(Widening::Finer) if identifies && retracts && old.meaning.is_computed() => {
            (Fate::Refused, format!("it is now computed as {to} rather than {from}, but {TAKEN_BACK}"))
        }
        Some(_) => (Fate::Migrated, format!("from {from} to {to}")),
    };
    Finding::new(&new.name, fate, detail)
}

fn started(column: &Column, nulled: &Nulled<'_>) -> Finding {
    let (fate, detail) = match &column.start {
        Start::Never(reason) => (Fate::Refused, format!("it is new, and {reason}")),
        Start::AsUpstream if !nulled.has(&column.meaning) => (Fate::Refused, format!("it is new, but {TAKEN_BACK}")),
        Start::Null | Start::AsUpstream => (Fate::Started, "it is null in the rows that are stored".to_owned()),
        Start::Empty(_) => (Fate::Started, "it covers only the rows from now on".to_owned()),
        Start::After(..) | Start::FromNow(_) => (Fate::Migrated, String::new()),
    };
    Finding::new(&column.name, fate, detail)
}
