//! Which committed rows wait for a file, kept in the checkpoint.
//!
//! Records are numbered and written put-if-absent, and each may replace a run of those just before it. A run begins by
//! writing one, so the next record of an earlier run either finds its number taken or, if that record has since been
//! replaced, finds later ones. It looks for those before it shows or deletes anything.
//!
//! Each worker of a cluster that publishes begins in the same way. There one that wakes late can take the records from
//! the one that counts, so every record is followed by that look, and losing it calls for another attempt.

use rillway_connector::versioned::Versioned;
use rillway_connector::{CommitId, Error, Generation, Result};
use rillway_storage::Folder;
use serde::{Deserialize, Serialize};

use super::kept::Roll;
use super::names::TaskFiles;
use super::rows::Rows;
use super::side_by_side;

/// How often a start reads the records anew while an earlier run keeps adding to them.
const MAX_ATTEMPTS: usize = 10;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Record {
    /// The journal fills in this and `from`.
    pub(super) generation: Generation,
    /// The number of the first record that it replaces, or else its own.
    pub(super) from: u64,
    /// The last commit that it or an earlier record has taken in.
    pub(super) through: Option<CommitId>,
    /// When its first rows were committed, in milliseconds since 1970.
    pub(super) since: u64,
    /// How many times over its rows have been merged.
    pub(super) level: u32,
    pub(super) waiting: Vec<Rows>,
    /// Closed files that may not have been renamed yet.
    pub(super) closed: Vec<TaskFiles>,
    /// Those of them whose rows are to be kept for a rollback, and may not be yet.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) rolls: Vec<Roll>,
}

impl Versioned for Record {
    const WHAT: &'static str = "record of a file sink";
    const VERSION: u64 = 1;
}

pub(super) struct Journal {
    folder: Folder,
    generation: Generation,
    /// Those that nothing has replaced, in order.
    pub(super) records: Vec<Record>,
    /// The numbers of all that are stored, rising.
    stored: Vec<u64>,
    /// Whether others of its own run may take it over.
    pub(super) has_rivals: bool,
}

/// What a start finds.
pub(super) enum Claim {
    Own(Journal),
    /// There are no records, and none are needed.
    Unused,
    /// A later run has begun.
    Lost,
}

impl Journal {
    /// Takes the records over from earlier runs.
    pub(super) async fn claim(folder: &Folder, generation: Generation, is_needed: bool) -> Result<Claim> {
        let mut fault = None;
        for _ in 0..MAX_ATTEMPTS {
            let mut journal = Self::unread(folder, generation).await?;
            if journal.stored.is_empty() && !is_needed {
                return Ok(Claim::Unused);
            }
            match journal.read_to_go_on().await {
                Err(Error::Storage(rillway_storage::Error::NotFound(place))) => fault = Some(place),
                Err(error) => return Err(error),
                Ok(()) if journal.records.iter().any(|record| record.generation > generation) => {
                    return Ok(Claim::Lost);
                }
                Ok(()) => {
                    // It carries on what its forerunner may have left undone, so that only the last record ever has any.
                    let (closed, rolls) = journal.take_closed();
                    let record = Record { through: journal.through(), closed, rolls, ..Record::default() };
                    let empty = journal.records.iter().rev().take_while(|record| record.waiting.is_empty()).count();
                    if journal.write(record, empty).await? && journal.is_newest().await? {
                        journal.prune().await?;
                        return Ok(Claim::Own(journal));
                    }
                    fault = None;
                }
            }
        }
        Err(fault.map_or_else(|| taken_over(folder), |place| damaged(&place, "missing")))
    }

    /// Reads the records, and takes nothing over.
    pub(super) async fn peek(folder: &Folder) -> Result<Self> {
        let mut journal = Self::unread(folder, Generation::default()).await?;
        journal.read().await?;
        Ok(journal)
    }

    async fn unread(folder: &Folder, generation: Generation) -> Result<Self> {
        let stored = numbers(folder).await?;
        Ok(Self { folder: folder.clone(), generation, records: Vec::new(), stored, has_rivals: false })
    }

    /// What the last record leaves to be done.
    pub(super) fn take_closed(&mut self) -> (Vec<TaskFiles>, Vec<Roll>) {
        let last = self.records.last_mut();
        last.map(|last| (std::mem::take(&mut last.closed), std::mem::take(&mut last.rolls))).unwrap_or_default()
    }

    pub(super) fn through(&self) -> Option<CommitId> {
        self.records.last()?.through
    }

    pub(super) fn waiting(&self) -> impl Iterator<Item = &Rows> {
        self.records.iter().flat_map(|record| &record.waiting)
    }

    /// Adds a record that replaces none.
    pub(super) async fn append(&mut self, record: Record) -> Result<()> {
        let counts = self.write(record, 0).await? && (!self.has_rivals || self.is_newest().await?);
        if counts { Ok(()) } else { Err(self.lost()) }
    }

    /// Adds a record in place of the last `count`.
    pub(super) async fn replace(&mut self, count: usize, record: Record) -> Result<()> {
        if self.write(record, count).await? && self.is_newest().await? {
            return self.prune().await;
        }
        Err(self.lost())
    }

    fn lost(&self) -> Error {
        match self.has_rivals {
            true => Error::Interrupted(format!("another worker or run has taken over {}", self.folder)),
            false => taken_over(&self.folder),
        }
    }

    async fn read(&mut self) -> Result<()> {
        let mut next = self.stored.last().copied();
        while let Some(number) = next {
            let place = self.folder.describe(&name(number));
            let json = serde_json::from_slice(&self.folder.get(&name(number)).await?);
            let record = Record::from_json(&json.map_err(|_| damaged(&place, "damaged"))?)?;
            next = record.from.min(number).checked_sub(1);
            self.records.push(record);
        }
        self.records.reverse();
        Ok(())
    }

    /// The next record will count on the last, whose writer may have been killed before it was durable.
    async fn read_to_go_on(&mut self) -> Result<()> {
        self.read().await?;
        if let Some(&last) = self.stored.last() {
            self.folder.settle(&name(last)).await?;
        }
        Ok(())
    }

    /// Says whether its number was free.
    async fn write(&mut self, record: Record, replaced: usize) -> Result<bool> {
        let (number, kept) = (self.stored.last().map_or(0, |last| last + 1), self.records.len() - replaced);
        let from = self.records.get(kept).map_or(number, |first| first.from);
        let record = Record { generation: self.generation, from, ..record };
        match self.folder.create(&name(number), record.to_json().to_string().into()).await {
            Err(rillway_storage::Error::AlreadyExists(_)) => return Ok(false),
            other => other?,
        }
        self.records.truncate(kept);
        self.records.push(record);
        self.stored.push(number);
        Ok(true)
    }

    async fn is_newest(&self) -> Result<bool> {
        Ok(numbers(&self.folder).await?.last() == self.stored.last())
    }

    /// Deletes the records that have been replaced. Each that stays comes just before the next one's `from`.
    async fn prune(&mut self) -> Result<()> {
        let kept =
            self.records.iter().filter_map(|record| record.from.checked_sub(1)).chain(self.stored.last().copied());
        let kept = Vec::from_iter(kept);
        let names = Vec::from_iter(self.stored.extract_if(.., |number| kept.binary_search(number).is_err()).map(name));
        side_by_side(&self.folder, Vec::from_iter(names.iter().map(|name| self.folder.delete(name)))).await
    }
}

fn name(number: u64) -> String {
    format!("{number:020}.json")
}

async fn numbers(folder: &Folder) -> Result<Vec<u64>> {
    let files = folder.list().await?;
    let mut numbers = Vec::from_iter(files.iter().filter_map(|file| file.name.strip_suffix(".json")?.parse().ok()));
    numbers.sort_unstable();
    Ok(numbers)
}

pub(super) fn taken_over(folder: &Folder) -> Error {
    Error::Failed(format!("another run has taken over {folder}, so this one stops"))
}

fn damaged(place: &str, how: &str) -> Error {
    Error::Failed(format!(
        "{place} names committed rows that wait for their file, and it is {how}. Restore it, or use a new checkpoint"
    ))
}
