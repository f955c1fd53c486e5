//! The files of a simulation, which of their changes a power cut may undo, and the record of what happened to them.

use std::collections::BTreeMap;
use std::fmt;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::{Duration, UNIX_EPOCH};

use bytes::Bytes;
use rillway_storage::{Error, FileInfo, Result};

use super::scheduler::{now, process};
use super::system::DATE;

const LOG: &str = "checkpoint/result/log/";
const WRITERS: &str = "checkpoint/result/writers/";
pub(super) const OUTPUT: &str = "out";

#[derive(Debug, Clone)]
pub(super) struct File {
    pub(super) contents: Bytes,
    /// Until then it is not there. This is how input arrives.
    pub(super) written: Duration,
}

/// A change to the files, which happens whole or not at all.
#[derive(Debug, Clone)]
pub(super) enum Edit {
    Put(Bytes),
    Create(Bytes),
    CopyOf(String),
    MoveOf(String),
    Delete,
}

/// What the audit is told.
pub(super) enum Happening {
    /// An entry of the log, with this name, has become durable.
    Logged(String, Bytes),
    /// Readers of the sink can see a file, which was staged as `origin`.
    Shown { name: String, origin: String, contents: Bytes },
    /// The newest run has ended without an error.
    Finished,
}

/// A line of the trace: a call of the storage, or something that befell a process.
pub(super) struct Line {
    moment: Duration,
    process: usize,
    what: String,
    contents: Bytes,
}

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:>9} µs, run {}: {}", self.moment.as_micros(), self.process, self.what)?;
        if self.contents.is_empty() {
            return Ok(());
        }
        let digest = BuildHasherDefault::<DefaultHasher>::default().hash_one(&self.contents);
        write!(f, " ({} bytes, {digest:016x})", self.contents.len())
    }
}

/// A change that can be seen, and whose folder has not been synced.
struct Unsynced {
    name: String,
    contents: Option<Bytes>,
    before: Vec<(String, Option<File>)>,
}

#[derive(Default)]
pub(super) struct Disk {
    pub(super) files: BTreeMap<String, File>,
    unsynced: Vec<Unsynced>,
    pub(super) power_cuts: u32,
    /// The process that holds the checkpoint's lock.
    pub(super) holder: Option<usize>,
    /// Each writer generation that was taken, with its process.
    pub(super) writers: Vec<(String, usize)>,
    pub(super) story: Vec<Happening>,
    pub(super) trace: Vec<Line>,
}

pub(super) fn is_output(name: &str) -> bool {
    name.split_once('/').is_some_and(|(folder, rest)| folder == OUTPUT && !rest.starts_with('.'))
}

fn folder_of(name: &str) -> Option<&str> {
    Some(name.rsplit_once('/')?.0)
}

impl File {
    pub(super) fn info(&self, name: &str) -> FileInfo {
        FileInfo { name: name.to_owned(), size: self.contents.len() as u64, modified: UNIX_EPOCH + DATE + self.written }
    }
}

impl Disk {
    pub(super) fn note(&mut self, what: String, contents: Bytes) {
        self.trace.push(Line { moment: now(), process: process(), what, contents });
    }

    pub(super) fn get(&self, name: &str) -> Result<&File> {
        self.files.get(name).filter(|file| file.written <= now()).ok_or_else(|| Error::NotFound(name.to_owned()))
    }

    pub(super) fn list(&self, folder: &str) -> Vec<FileInfo> {
        let (prefix, now) = (format!("{folder}/"), now());
        let below = self.files.range(prefix.clone()..);
        let below = below.map_while(|(name, file)| Some((name.strip_prefix(&prefix)?, file)));
        below.filter(|(_, file)| file.written <= now).map(|(name, file)| file.info(name)).collect()
    }

    pub(super) fn edit(&mut self, name: &str, edit: &Edit) -> Result<()> {
        let (origin, contents) = match edit {
            Edit::Create(contents) if self.files.get(name).is_some_and(|file| file.contents != *contents) => {
                return Err(Error::AlreadyExists(name.to_owned()));
            }
            Edit::Put(contents) | Edit::Create(contents) => (name, Some(contents.clone())),
            Edit::CopyOf(from) | Edit::MoveOf(from) => (from.as_str(), Some(self.get(from)?.contents.clone())),
            Edit::Delete => (name, None),
        };
        let file = contents.clone().map(|contents| File { contents, written: now() });
        let mut before = vec![(name.to_owned(), self.set(name, file))];
        match edit {
            Edit::MoveOf(from) => before.push((from.clone(), self.set(from, None))),
            Edit::Create(_) if name.starts_with(WRITERS) => self.writers.push((name.to_owned(), process())),
            _ => {}
        }
        if let Some(contents) = contents.clone().filter(|_| is_output(name)) {
            self.story.push(Happening::Shown { name: name.to_owned(), origin: origin.to_owned(), contents });
        }
        self.unsynced.push(Unsynced { name: name.to_owned(), contents, before });
        Ok(())
    }

    /// Takes a row out of the last file that showed one, as if it had never been there. It says whether there was one.
    pub(super) fn lose_a_row(&mut self) -> bool {
        let last = self.story.iter().rev().find_map(|happening| match happening {
            Happening::Shown { name, contents, .. } if !contents.is_empty() => Some((name.clone(), contents.clone())),
            _ => None,
        });
        let Some((last, whole)) = last else { return false };
        let rest = whole.slice(whole.iter().position(|byte| *byte == b'\n').unwrap() + 1..);
        let shown = self.story.iter_mut().filter_map(|happening| match happening {
            Happening::Shown { name, contents, .. } if *name == last => Some(contents),
            _ => None,
        });
        let stored = self.files.get_mut(&last).map(|file| &mut file.contents);
        shown.chain(stored).filter(|contents| **contents == whole).for_each(|contents| *contents = rest.clone());
        true
    }

    fn set(&mut self, name: &str, file: Option<File>) -> Option<File> {
        match file {
            Some(file) => self.files.insert(name.to_owned(), file),
            None => self.files.remove(name),
        }
    }

    /// Makes all changes to the folder of `name` durable, whoever made them.
    pub(super) fn sync(&mut self, name: &str) {
        let synced = Vec::from_iter(self.unsynced.extract_if(.., |it| folder_of(&it.name) == folder_of(name)));
        synced.into_iter().for_each(|change| self.settle(change));
    }

    fn settle(&mut self, Unsynced { name, contents, .. }: Unsynced) {
        if let Some(contents) = contents.filter(|_| name.starts_with(LOG) && name.ends_with(".json")) {
            self.story.push(Happening::Logged(name, contents));
        }
    }

    /// Undoes each unsynced change that `is_lost`, unless a later one to the same file lasts. It says how many.
    pub(super) fn cut_power(&mut self, mut is_lost: impl FnMut() -> bool) -> usize {
        let (mut lasting, count) = (Vec::<Unsynced>::new(), self.unsynced.len());
        while let Some(change) = self.unsynced.pop() {
            let mut later = lasting.iter().flat_map(|it| &it.before);
            if later.any(|(other, _)| change.before.iter().any(|(name, _)| name == other)) || !is_lost() {
                lasting.push(change);
            } else {
                self.note(format!("the change to {} is lost", change.name), Bytes::new());
                change.before.into_iter().for_each(|(name, file)| drop(self.set(&name, file)));
            }
        }
        (self.power_cuts, self.holder) = (self.power_cuts + 1, None);
        let lost = count - lasting.len();
        lasting.into_iter().rev().for_each(|change| self.settle(change));
        lost
    }
}
