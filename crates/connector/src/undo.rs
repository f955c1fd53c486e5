//! Going back: what a rollback asks of a sink, and a repair of a source.

use std::fmt;

use crate::{Commit, CommitId, Epoch, EventTime, StagedEpoch};

/// The output that a rollback takes back.
#[derive(Debug, Clone, PartialEq)]
pub struct Undo {
    /// The rollback's own commit, above all others. A sink that stores ids knows by it that the work is done.
    pub id: CommitId,
    /// The last epoch that stays.
    pub to: Epoch,
    /// The commits from the one that holds `to` on, less the epochs that earlier rollbacks took back. The newest may not
    /// have been published.
    pub commits: Vec<Commit>,
}

impl Undo {
    /// The commits that lose epochs, oldest first. The first may also keep some.
    pub fn affected(&self) -> impl DoubleEndedIterator<Item = &Commit> {
        self.commits.iter().filter(|commit| commit.epochs.last().is_some_and(|last| last.epoch > self.to))
    }

    /// The epochs that go, oldest first.
    pub fn undone(&self) -> impl DoubleEndedIterator<Item = &StagedEpoch> {
        self.epochs().filter(|staged| staged.epoch > self.to)
    }

    /// The epochs that stay though their commit is affected, oldest first.
    pub fn spared(&self) -> impl Iterator<Item = &StagedEpoch> {
        self.affected().flat_map(|commit| &commit.epochs).filter(|staged| staged.epoch <= self.to)
    }

    /// The last epoch that stays, whose output is the whole result in complete mode.
    pub fn target(&self) -> Option<&StagedEpoch> {
        self.epochs().find(|staged| staged.epoch == self.to)
    }

    /// The same, as far as the commit `last`.
    #[must_use]
    pub fn through(&self, last: Option<CommitId>) -> Self {
        let commits = self.commits.iter().filter(|commit| Some(commit.id) <= last).cloned().collect();
        Self { commits, ..*self }
    }

    fn epochs(&self) -> impl DoubleEndedIterator<Item = &StagedEpoch> {
        self.commits.iter().flat_map(|commit| &commit.epochs)
    }
}

/// Why a sink cannot take all of some output back.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Obstacle {
    /// It can take back the rest.
    Partial(String),
    /// It can take back none of it.
    Total(String),
}

/// Where a repair moves a source.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Move {
    /// Past whatever is gone unread, and no further.
    PastLoss,
    /// To the oldest input that exists, whether or not it has been read.
    Earliest,
    /// Past all that exists now.
    Latest,
    /// To offsets in the source's own spelling.
    Offsets(String),
    /// To the first input of this time or later.
    Time(EventTime),
}

impl fmt::Display for Move {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::PastLoss => f.write_str("past its lost input"),
            Self::Earliest => f.write_str("to its earliest input"),
            Self::Latest => f.write_str("past its latest input"),
            Self::Offsets(offsets) => write!(f, "to {offsets}"),
            Self::Time(time) => {
                let mut text = Vec::new();
                rillway_time::write_rfc3339(time.0, &mut text);
                write!(f, "to {}", String::from_utf8_lossy(&text))
            }
        }
    }
}
