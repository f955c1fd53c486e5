//! Removes the files that no recovery will read again, and has the ledger forget them.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use rillway_connector::Result;
use rillway_storage::Folder;
use tokio::time::Instant;

use super::Shared;
use super::backlog::age;
use super::logged::{Ledger, Note, Plan, Seen};
use super::removals::{Removals, warn_of_staying};

/// How many files are removed side by side.
const MAX_REMOVALS: usize = 16;

pub(super) struct Sweeper {
    source: Arc<Shared>,
    scratch: Folder,
    /// The pieces of the ranges that have not been discarded, in order.
    needed: VecDeque<(String, Seen)>,
    /// The files of the position that the cursor was opened at. They come before all of `needed`.
    inherited: Vec<(String, Seen)>,
    /// The files that were read to their end in discarded ranges, and since when each has been watched.
    spent: BTreeMap<String, (Seen, Instant)>,
    /// `None` until it has been loaded.
    removals: Option<Removals>,
    /// The removed files that no range has told of yet.
    untold: Vec<String>,
}

impl Sweeper {
    pub(super) fn new(source: Arc<Shared>, scratch: Folder, ledger: &Ledger) -> Self {
        let inherited = ledger.files.iter().map(|(name, seen)| (name.clone(), seen.clone())).collect();
        let (needed, spent, untold) = Default::default();
        Self { source, scratch, needed, inherited, spent, removals: None, untold }
    }

    /// Has `ledger` forget what earlier runs removed. It is called before any range that this run makes.
    pub(super) async fn load(&mut self, ledger: &mut Ledger) -> Result<()> {
        let Some(disposal) = self.source.disposal.as_ref().filter(|_| self.removals.is_none()) else { return Ok(()) };
        let removals = Removals::load(&self.source.place.root, disposal, &self.scratch, ledger).await?;
        let gone = self.removals.insert(removals).gone();
        ledger.files.retain(|name, _| !gone.contains_key(name));
        self.untold = gone.keys().cloned().collect();
        Ok(())
    }

    /// Has a new range tell of the files that were removed since the last.
    pub(super) fn tell(&mut self, plan: &mut Plan) {
        plan.notes.extend(self.untold.drain(..).map(|name| (name, Note::Forgotten)));
    }

    pub(super) fn note_planned(&mut self, plan: &Plan) {
        for piece in &plan.files {
            self.spent.remove(&piece.name);
            self.needed.push_back((piece.name.clone(), piece.seen.clone()));
        }
    }

    /// Notes that `plan` and all before it are discarded, and removes what that frees.
    pub(super) async fn discard(&mut self, plan: Plan, ledger: &mut Ledger) -> Result<()> {
        self.load(ledger).await?;
        let pieces = Vec::from_iter(plan.files.into_iter().map(|piece| (piece.name, piece.seen)));
        let mut freed = Vec::new();
        if let Some(last) = pieces.last().and_then(|last| self.needed.iter().position(|piece| piece == last)) {
            freed.extend(self.inherited.drain(..).chain(self.needed.drain(..=last)));
        } else {
            // It is from before the position, and says nothing of the ranges between the two.
            freed.extend(pieces.into_iter().filter(|piece| !self.needed.contains(piece)));
        }
        let needed = HashSet::<_>::from_iter(self.needed.iter().map(|(name, _)| name));
        let is_last = |(name, seen): &(String, Seen)| ledger.files.get(name).is_some_and(|known| known.is_of(seen));
        let finished = freed.into_iter().filter(|it| it.1.complete && is_last(it) && !needed.contains(&it.0));
        self.spent.extend(finished.map(|(name, seen)| (name, (seen, Instant::now()))));
        if let Some(removals) = &mut self.removals {
            let is_told = |name: &String| plan.notes.get(name) == Some(&Note::Forgotten) && !self.untold.contains(name);
            removals.gone().retain(|name, _| !is_told(name));
        }
        self.sweep(ledger).await
    }

    /// Removes the spent files that count as finished. A younger one may yet grow.
    pub(super) async fn sweep(&mut self, ledger: &mut Ledger) -> Result<()> {
        self.spent.retain(|name, (seen, _)| ledger.files.get(name).is_some_and(|known| known.is_of(seen)));
        let is_due = |name: &String, since: &Instant| {
            ledger.files[name].age().max(since.elapsed()) >= self.source.settings.quiet_time
        };
        let due = Vec::from_iter(self.spent.iter().filter(|(name, it)| is_due(name, &it.1)).map(|it| it.0.clone()));
        let Some(removals) = &mut self.removals else { return Ok(()) };
        for names in due.chunks(MAX_REMOVALS) {
            let looks = names.iter().map(|it| look(&self.source, it, &ledger.files[it], self.spent[it].1.elapsed()));
            let (looks, mut finished) = (join_all(Vec::from_iter(looks)).await, Vec::new());
            for (name, look) in names.iter().zip(looks) {
                let (spent, seen) = (self.spent.remove(name), ledger.files[name].clone());
                // What is noted of an earlier file of this name must not pass for news of this one.
                removals.gone().remove(name);
                match look {
                    Ok(Look::Gone) => drop(removals.gone().insert(name.clone(), seen)),
                    Ok(Look::Finished) => finished.push((name.clone(), seen)),
                    Ok(Look::Changed) => self.spent.extend(spent.map(|it| (name.clone(), (it.0, Instant::now())))),
                    Err(error) => warn_of_staying(&error),
                }
            }
            if !finished.is_empty() {
                removals.remove(finished).await?;
            }
            for name in names.iter().filter(|name| removals.gone().contains_key(*name)) {
                ledger.files.remove(name);
                self.untold.push(name.clone());
            }
        }
        removals.store().await
    }
}

enum Look {
    Gone,
    Finished,
    /// It has changed since it was read, or its folder is away.
    Changed,
}

async fn look(Shared { place, settings, .. }: &Shared, name: &str, seen: &Seen, watched: Duration) -> Result<Look> {
    Ok(match place.root.stat(name).await? {
        None if !place.is_missing() => Look::Gone,
        Some(file) if seen.looks_like(&file) && age(&file).max(watched) >= settings.quiet_time => Look::Finished,
        _ => Look::Changed,
    })
}
