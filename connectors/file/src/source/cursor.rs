//! Cuts the files of a source into ranges.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::SystemTime;

use async_trait::async_trait;
use futures::future::join_all;
use rillway_connector::versioned::Versioned;
use rillway_connector::{Budget, Cursor, Error, Position, Range, Result, Status};
use rillway_storage::{FileInfo, Folder};
use serde_json::json;
use tokio::time::Instant;

use super::backlog::{Backlog, Until, Waiting, age};
use super::input::Input;
use super::logged::{Ledger, Note, Piece, Plan, micros};
use super::place::partition_of;
use super::sweeper::Sweeper;
use super::take::{Allowance, Outcome, Take};
use super::{Shared, absence};

/// How many files of an object store are looked at side by side.
const MAX_PROBES: usize = 16;

pub(super) struct FileCursor {
    source: Arc<Shared>,
    /// As of the last range.
    ledger: Ledger,
    /// What has been learnt since, for the next range to carry.
    notes: BTreeMap<String, Note>,
    backlog: Backlog,
    is_frozen: bool,
    was_missing: bool,
    /// Whether a survey has just listed, so that `next` need not.
    is_surveyed: bool,
    /// Set while the bound on bytes spreads one epoch's worth of files over several ranges: how many of them are done.
    files_before_cut: Option<u64>,
    sweeper: Option<Sweeper>,
}

/// What the next range would take from the queue.
#[derive(Default)]
struct Draft {
    files: Vec<Piece>,
    /// The files of which only the time has changed.
    touched: Vec<FileInfo>,
    /// For each file that leaves the queue, until when it is held back.
    holds: Vec<Option<Until>>,
    is_cut: bool,
}

impl FileCursor {
    /// Only with a query's `scratch` does it remove files.
    pub(super) fn new(source: Arc<Shared>, position: Option<&Position>, scratch: Option<Folder>) -> Result<Self> {
        let ledger = match position {
            Some(position) => Ledger::from_json(&position.0)?,
            None => Ledger { path: source.place.path.clone(), ..Ledger::default() },
        };
        source.check_path(&ledger.path)?;
        let backlog = Backlog::new(&ledger);
        let scratch = scratch.filter(|_| source.disposal.is_some());
        Ok(Self {
            sweeper: scratch.map(|scratch| Sweeper::new(Arc::clone(&source), scratch, &ledger)),
            source,
            ledger,
            notes: BTreeMap::new(),
            backlog,
            is_frozen: false,
            was_missing: false,
            is_surveyed: false,
            files_before_cut: None,
        })
    }

    async fn list(&mut self, is_frozen: bool) -> Result<()> {
        if let Some(sweeper) = &mut self.sweeper {
            sweeper.load(&mut self.ledger).await?;
            sweeper.sweep(&mut self.ledger).await?;
        }
        let Shared { place, settings, .. } = &*self.source;
        let began = Instant::now();
        let (files, folders) = place.list_with_folders().await?;
        let is_missing = files.is_empty() && place.is_missing();
        if is_missing && is_frozen {
            return Err(Error::Failed(place.absence()));
        } else if is_missing && !self.was_missing {
            tracing::warn!("{} no longer exists. The source waits for it to return", place.root);
        }
        self.was_missing = is_missing;
        self.notes = absence::notes(&self.source, &self.ledger, &files, &self.notes)?;
        let count = files.len();
        self.backlog.fill(files, folders, &self.ledger, settings, is_frozen);
        self.backlog.schedule(began, count, place.root.is_remote(), settings);
        Ok(())
    }

    async fn take(&self, input: &Input, end: u64, is_final: bool, allowance: Allowance) -> Result<Outcome> {
        let seen = self.ledger.files.get(&input.info.name);
        let was_missing = match self.notes.get(&input.info.name) {
            Some(note) => !matches!(note, Note::Present(_)),
            None => seen.is_some_and(|seen| seen.missing_since.is_some()),
        };
        // A finished file may have been removed just before a crash, which leaves no word of it.
        let was_missing = was_missing || (self.sweeper.is_some() && seen.is_some_and(|seen| seen.complete));
        Take { source: &self.source, input, seen, was_missing, end, is_final, allowance }.run().await
    }

    /// Looks at a queued file as it is now, which may not be as it was listed. `None` leaves it to a later listing.
    async fn examine(&self, waiting: &Waiting, input: Option<&Input>, allowance: Allowance) -> Result<Option<Outcome>> {
        let (settings, listed) = (&self.source.settings, &waiting.file);
        let Some(input) = input else {
            match self.ledger.files.get(&listed.name) {
                Some(seen) if !seen.complete => self.source.vanished(&listed.name)?,
                Some(_) => {}
                None => {
                    tracing::warn!("{} was removed before its turn came", self.source.place.root.describe(&listed.name))
                }
            }
            return Ok(None);
        };
        let size = input.info.size;
        let quiet = if input.info == *listed { waiting.age() } else { age(&input.info) };
        if self.is_frozen {
            // A file that has grown since the freeze is still being written, so its old end is no end of a record.
            self.take(input, size.min(listed.size), size <= listed.size, allowance).await.map(Some)
        } else if input.info == *listed || quiet >= settings.settle_time || waiting.is_overdue(settings) {
            self.take(input, size, quiet >= settings.quiet_time, allowance).await.map(Some)
        } else {
            Ok(None)
        }
    }

    /// A guess gives up at a file that has changed or gone, so that only the real look warns of it.
    async fn draft(&self, budget: Budget, is_guess: bool) -> Result<Draft> {
        let (max_files, mut left) = match budget {
            Budget::Unlimited => (u64::MAX, Allowance { rows: None, bytes: u64::MAX }),
            Budget::Limited { rows, bytes } => {
                (self.source.settings.max_files, Allowance { rows: rows.map(|rows| rows.max(1)), bytes })
            }
        };
        let (root, whole) = (&self.source.place.root, left.bytes);
        let (mut files, mut touched, mut holds) = (Vec::<Piece>::new(), Vec::new(), Vec::new());
        let (mut probes, mut is_cut) = (VecDeque::new(), false);
        let max_files = max_files.saturating_sub(self.files_before_cut.unwrap_or(0)).max(1);
        for (turn, waiting) in self.backlog.queue.iter().enumerate() {
            let room = max_files - files.len() as u64;
            // A file that fits a range of its own is not cut to fill this one.
            let fits_later = left.bytes < waiting.file.size && (waiting.file.size <= whole || left.bytes == 0);
            if room == 0 || left.rows == Some(0) || (fits_later && !files.is_empty()) {
                is_cut = room > 0 && left.rows != Some(0);
                break;
            }
            if probes.is_empty() {
                let count = if root.is_remote() { (turn + 1).min(room.min(MAX_PROBES as u64) as usize) } else { 1 };
                let next = self.backlog.queue.range(turn..).take(count);
                probes.extend(join_all(next.map(|waiting| Input::probe(root, &waiting.file.name))).await);
            }
            let input = probes.pop_front().transpose()?.flatten();
            let seen = self.ledger.files.get(&waiting.file.name);
            if is_guess && input.as_ref().is_none_or(|input| seen.is_some_and(|seen| !seen.looks_like(&input.info))) {
                return Ok(Draft::default());
            }
            holds.push(match self.examine(waiting, input.as_ref(), left).await? {
                Some(Outcome::Piece { piece, .. }) if piece.weight > left.bytes && !files.is_empty() => {
                    is_cut = true;
                    break;
                }
                Some(Outcome::Piece { piece, has_more }) => {
                    left.bytes = left.bytes.saturating_sub(piece.weight);
                    left.rows = left.rows.map(|rows| rows.saturating_sub(piece.rows.unwrap_or(0)));
                    let hold = (!piece.seen.complete).then_some(Until::Quiet);
                    files.push(piece);
                    if has_more {
                        is_cut = left.rows != Some(0);
                        break;
                    }
                    hold
                }
                Some(Outcome::Unchanged) => {
                    touched.extend(input.map(|input| input.info));
                    None
                }
                Some(Outcome::Incomplete) => Some(Until::Quiet),
                Some(Outcome::Ignored) => Some(Until::Changed),
                None => None,
            });
        }
        Ok(Draft { files, touched, holds, is_cut })
    }

    /// Plans from the queue. The cursor changes only after the last wait, so a failure leaves it as it was.
    async fn plan(&mut self, budget: Budget) -> Result<Option<Range>> {
        let Draft { files, touched, holds, is_cut } = self.draft(budget, false).await?;
        holds.into_iter().for_each(|hold| self.backlog.pop(hold));
        for file in touched {
            // Known at once, so that the next listing does not queue the file again.
            self.ledger.files.entry(file.name.clone()).and_modify(|seen| seen.modified = micros(file.modified));
            self.notes.insert(file.name, Note::Present(micros(file.modified)));
        }
        if files.is_empty() {
            self.files_before_cut = None;
            return Ok(None);
        }
        let mut plan = Plan { path: self.ledger.path.clone(), files, notes: std::mem::take(&mut self.notes), is_cut };
        self.sweeper.iter_mut().for_each(|sweeper| sweeper.tell(&mut plan));
        Ok(Some(self.pass(&plan)))
    }

    fn pass(&mut self, plan: &Plan) -> Range {
        self.ledger.apply(plan);
        self.sweeper.iter_mut().for_each(|sweeper| sweeper.note_planned(plan));
        let done = plan.files.iter().filter(|piece| piece.seen.complete).count() as u64;
        self.files_before_cut = plan.is_cut.then(|| self.files_before_cut.unwrap_or(0) + done);
        for piece in &plan.files {
            self.backlog.know(&piece.name);
            self.notes.remove(&piece.name);
        }
        Range(plan.to_json())
    }

    /// The piece to read in place of one that was logged and not committed.
    async fn retake(&self, piece: Piece) -> Result<Option<Piece>> {
        let Some(input) = Input::probe(&self.source.place.root, &piece.name).await? else {
            return self.source.vanished(&piece.name).map(|()| None);
        };
        let follows = self.ledger.files.get(&piece.name).map(|seen| seen.mark());
        if piece.seen.looks_like(&input.info) && piece.follows == follows {
            return Ok(Some(piece));
        }
        if piece.rows == Some(0) {
            return Ok(None);
        }
        let allowance =
            Allowance { rows: piece.rows, bytes: if piece.seen.complete { u64::MAX } else { piece.weight } };
        let is_final = self.is_frozen || age(&input.info) >= self.source.settings.quiet_time;
        Ok(match self.take(&input, input.info.size, is_final, allowance).await? {
            Outcome::Piece { piece, .. } => Some(piece),
            _ => None,
        })
    }
}

#[async_trait]
impl Cursor for FileCursor {
    async fn next(&mut self, budget: Budget) -> Result<Option<Range>> {
        let is_listed = std::mem::take(&mut self.is_surveyed) || self.is_frozen;
        if (is_listed || budget != Budget::Unlimited)
            && let Some(range) = self.plan(budget).await?
        {
            return Ok(Some(range));
        }
        if is_listed || (budget != Budget::Unlimited && Instant::now() < self.backlog.rested) {
            return Ok(None);
        }
        self.list(false).await?;
        self.plan(budget).await
    }

    async fn peek(&mut self, budget: Budget) -> Option<Range> {
        let Draft { files, is_cut, .. } = self.draft(budget, true).await.ok().filter(|it| !it.files.is_empty())?;
        Some(Range(Plan { path: self.ledger.path.clone(), files, notes: self.notes.clone(), is_cut }.to_json()))
    }

    fn advance(&mut self, range: &Range) -> Result<()> {
        self.pass(&self.source.plan(range)?);
        Ok(())
    }

    async fn resume(&mut self, range: &Range) -> Result<Option<Range>> {
        let logged = self.source.plan(range)?;
        if let Some(sweeper) = &mut self.sweeper {
            sweeper.load(&mut self.ledger).await?;
        }
        // A file that was gone may have been put back to cure a failure, so a listing must say so anew.
        let now = micros(SystemTime::now());
        let absent = logged.notes.into_iter().filter(|(_, note)| !matches!(note, Note::Present(_)));
        let notes: BTreeMap<_, _> = absent.map(|(name, _)| (name, Note::Missing(now))).collect();
        let mut plan = Plan { path: logged.path, files: Vec::new(), notes, is_cut: logged.is_cut };
        self.sweeper.iter_mut().for_each(|sweeper| sweeper.tell(&mut plan));
        self.ledger.apply(&plan);
        for piece in logged.files {
            plan.files.extend(self.retake(piece).await?);
        }
        Ok(Some(self.pass(&plan)))
    }

    async fn freeze(&mut self) -> Result<()> {
        if !self.is_frozen {
            self.list(true).await?;
            self.is_frozen = true;
        }
        Ok(())
    }

    fn position(&self) -> Position {
        Position(self.ledger.to_json())
    }

    fn backlog(&self) -> Option<rillway_connector::Backlog> {
        Some(rillway_connector::Backlog { unit: "files", partitions: self.backlog.queued() })
    }

    fn status(&self) -> Status {
        let last = self.ledger.last.as_ref().map(|name| self.source.place.root.describe(name));
        Status {
            offset: json!({ "files": self.ledger.taken, "last": last }),
            partitions: self.backlog.partitions(),
            fraction: Some(self.backlog.fraction(&self.ledger)),
            is_cut: self.files_before_cut.is_some(),
            // A later run may find more files.
            finished: false,
        }
    }

    async fn survey(&mut self) -> Result<Option<Vec<String>>> {
        let (Shared { place, settings, .. }, began) = (&*self.source, Instant::now());
        if began < self.backlog.rested {
            return Ok(None);
        }
        let partitions: BTreeSet<_> = if self.is_frozen {
            // What has come since the freeze is left to a later run, which must not find it behind the watermark.
            let files = place.list().await?;
            self.backlog.schedule(began, files.len(), place.root.is_remote(), settings);
            let untaken = files.iter().filter(|file| {
                let seen = self.ledger.files.get(&file.name);
                seen.map_or(file.size > 0, |seen| !seen.complete || seen.size != file.size)
                    && !self.backlog.ignores(file)
            });
            untaken.map(|file| partition_of(&file.name).to_owned()).collect()
        } else {
            self.list(false).await?;
            self.is_surveyed = true;
            self.backlog.pending().map(|file| partition_of(&file.name).to_owned()).collect()
        };
        Ok(Some(partitions.into_iter().collect()))
    }

    async fn discard(&mut self, range: &Range) -> Result<()> {
        let Some(sweeper) = &mut self.sweeper else { return Ok(()) };
        sweeper.discard(self.source.plan(range)?, &mut self.ledger).await
    }

    async fn ready(&mut self) {
        if !self.backlog.queue.is_empty() {
            return;
        }
        match self.is_frozen {
            true => tokio::time::sleep(self.source.settings.max_poll).await,
            false => tokio::time::sleep_until(self.backlog.due).await,
        }
    }
}
