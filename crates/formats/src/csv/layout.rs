//! Which field of a file's records holds which column.

use arrow::datatypes::Fields;
use serde::{Deserialize, Serialize};

use super::Dialect;
use crate::values::find_name;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Layout {
    pub(crate) dialect: Dialect,
    /// The header's names. Without a header, fields are the declared columns in order.
    pub(super) header: Option<Vec<String>>,
    /// How many fields a record has.
    pub(super) width: usize,
    /// How many empty fields may follow those, from separators at the ends of lines.
    pub(super) spare: usize,
    /// Whether a space follows each separator.
    pub(super) is_padded: bool,
    /// Whether every field is in quotes, so that quotes do not set an empty string apart from null.
    pub(super) quotes_all: bool,
}

impl Layout {
    pub(crate) fn positional(dialect: Dialect, width: usize) -> Self {
        Self { dialect, header: None, width, spare: 0, is_padded: false, quotes_all: false }
    }
}

/// A name without what differs between a header and SQL: letter case, spaces, hyphens and underscores.
fn bare(name: &str) -> String {
    let kept = name.chars().filter(|c| !c.is_whitespace() && !matches!(c, '_' | '-' | '\u{feff}'));
    kept.flat_map(char::to_lowercase).collect()
}

/// For each declared column, the positions of the names that match it best: exactly, in any case, or loosely.
pub(super) fn positions(declared: &Fields, names: &[String]) -> Vec<Vec<usize>> {
    let bare_declared = Vec::from_iter(declared.iter().map(|field| bare(field.name())));
    let mut best = vec![(0, Vec::new()); declared.len()];
    for (position, name) in names.iter().enumerate() {
        let loosely = || {
            let name = Some(bare(name)).filter(|name| !name.is_empty())?;
            bare_declared.iter().position(|other| *other == name).map(|index| (index, 1))
        };
        let found = find_name(declared, name.trim()).map(|(index, is_exact)| (index, 2 + u8::from(is_exact)));
        let Some((index, rank)) = found.or_else(loosely) else { continue };
        if rank > best[index].0 {
            best[index] = (rank, Vec::new());
        }
        if rank == best[index].0 {
            best[index].1.push(position);
        }
    }
    best.into_iter().map(|(_, positions)| positions).collect()
}
