//! Decides which of the files that a listing lacks are gone for good.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::SystemTime;

use rillway_connector::Result;
use rillway_storage::FileInfo;

use super::Shared;
use super::logged::{Ledger, Note, micros};

/// What a listing says of the files in the ledger. `earlier` is what other listings said since the last range.
///
/// A file is forgotten once its folder shows other files without it. A folder that shows none may merely be
/// unmounted, so its files are remembered for `forget_after`, and for as long as the whole listing is empty.
pub(super) fn notes(
    source: &Shared,
    ledger: &Ledger,
    listed: &[FileInfo],
    earlier: &BTreeMap<String, Note>,
) -> Result<BTreeMap<String, Note>> {
    let now = micros(SystemTime::now());
    let present: HashMap<_, _> = listed.iter().map(|file| (file.name.as_str(), file)).collect();
    let mut folders = None;
    let mut notes = BTreeMap::new();
    for (name, seen) in &ledger.files {
        let missing_since = match earlier.get(name) {
            Some(Note::Present(_)) => None,
            Some(Note::Missing(since)) => Some(*since),
            Some(Note::Forgotten) => seen.missing_since.or(Some(now)),
            None => seen.missing_since,
        };
        let note = match (present.get(name.as_str()), missing_since) {
            (Some(file), _) if seen.looks_like(file) => seen.missing_since.map(|_| Note::Present(seen.modified)),
            // It stays missing until its contents tell whether it is the same file or a new one.
            (Some(_), since) => since.map(Note::Missing),
            (None, since) => {
                let since = since.unwrap_or(now);
                let folder = name.rsplit_once('/').map_or("", |(folder, _)| folder);
                let is_expired =
                    now.saturating_sub(since) as u128 >= source.settings.forget_after.as_micros() && now >= since;
                let is_gone = folders.get_or_insert_with(|| folders_of(listed)).contains(folder)
                    || (is_expired && !listed.is_empty());
                if is_gone && !seen.complete && earlier.get(name) != Some(&Note::Forgotten) {
                    source.vanished(name)?;
                }
                Some(if is_gone { Note::Forgotten } else { Note::Missing(since) })
            }
        };
        let is_news = |note: &Note| seen.missing_since.map(Note::Missing) != Some(*note);
        notes.extend(note.filter(is_news).map(|note| (name.clone(), note)));
    }
    Ok(notes)
}

/// Every folder with a file somewhere below it.
fn folders_of(files: &[FileInfo]) -> HashSet<&str> {
    let ends = |name: &str| Vec::from_iter(name.match_indices('/').map(|(end, _)| end).chain([0]));
    files.iter().flat_map(|file| ends(&file.name).into_iter().map(|end| &file.name[..end])).collect()
}
