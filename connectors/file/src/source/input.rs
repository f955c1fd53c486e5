//! One open input file, read by ranges.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::ops::Range;

use bytes::Bytes;
use futures::future::try_join;
use rillway_connector::{Error, Result};
use rillway_formats::ParquetFile;
use rillway_storage::{FileInfo, Folder};
use xxhash_rust::xxh3::Xxh3;

use super::logged::Seen;

/// How much a fingerprint takes from each end of what it covers. Changing it changes the log's meaning.
const SAMPLE_BYTES: u64 = 32 << 10;
/// How much of each end of a file is read at a first look.
pub(super) const END_BYTES: u64 = 64 << 10;

/// A local file is read on the calling thread: the task that waits for the bytes is the one that decodes them, and
/// they usually come from the page cache. One task uses it at a time.
pub(super) struct Input {
    root: Folder,
    local: Option<File>,
    /// The file when it was opened.
    pub(super) info: FileInfo,
    /// What messages call it.
    pub(super) place: String,
    /// Ranges that were fetched ahead, by their start.
    ends: [(u64, Bytes); 2],
}

impl Input {
    /// Gives `None` if there is no such file.
    pub(super) async fn open(root: &Folder, name: &str) -> Result<Option<Self>> {
        let place = root.describe(name);
        let local = match root.local_path(name).map(File::open).transpose() {
            Err(cause) if matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => return Ok(None),
            other => other.map_err(|cause| failure(&place, cause))?,
        };
        let Some(info) = look(root, local.as_ref(), name).await? else { return Ok(None) };
        Ok(Some(Self { root: root.clone(), local, info, place, ends: Default::default() }))
    }

    /// Like [`Self::open`], and fetches the two ends of a remote file, which is all that planning usually reads.
    pub(super) async fn probe(root: &Folder, name: &str) -> Result<Option<Self>> {
        let Some(mut input) = Self::open(root, name).await? else { return Ok(None) };
        if input.local.is_none() {
            let size = input.info.size;
            let (head_end, tail) = if size <= 2 * END_BYTES { (size, size) } else { (END_BYTES, size - END_BYTES) };
            let (first, last) = try_join(input.read(0..head_end), input.read(tail..size)).await?;
            input.ends = [(0, first), (tail, last)];
        }
        Ok(Some(input))
    }

    pub(super) fn is_local(&self) -> bool {
        self.local.is_some()
    }

    /// Reads all of `range`, or fails.
    pub(super) async fn read(&self, range: Range<u64>) -> Result<Bytes> {
        self.read_reusing(range, Bytes::new()).await
    }

    /// Like [`Self::read`], into the memory of `spent` where that is possible.
    pub(super) async fn read_reusing(&self, range: Range<u64>, spent: Bytes) -> Result<Bytes> {
        if range.is_empty() {
            return Ok(Bytes::new());
        }
        if range.end > self.info.size {
            return Err(self.short(range.end));
        }
        let length = range.end - range.start;
        let holds = |(start, bytes): &&(u64, Bytes)| *start <= range.start && range.end <= start + bytes.len() as u64;
        let bytes = if let Some(mut file) = self.local.as_ref() {
            let mut buffer = spent.try_into_mut().map_or_else(|_| Vec::new(), Vec::from);
            buffer.clear();
            buffer.reserve_exact(length as usize);
            let read = file.seek(SeekFrom::Start(range.start)).and_then(|_| file.take(length).read_to_end(&mut buffer));
            read.map_err(|cause| failure(&self.place, cause))?;
            buffer.into()
        } else if let Some((start, bytes)) = self.ends.iter().find(holds) {
            bytes.slice((range.start - start) as usize..(range.end - start) as usize)
        } else {
            self.root.get_range(&self.info.name, range.clone()).await?
        };
        if bytes.len() as u64 == length { Ok(bytes) } else { Err(self.short(range.end)) }
    }

    fn short(&self, end: u64) -> Error {
        Error::Failed(format!("{} ends before byte {end}: it was cut short while being read. Run again", self.place))
    }

    /// A hash of the first `length` bytes, from samples at both ends. It has 53 bits, so any JSON reader keeps it.
    pub(super) async fn fingerprint(&self, length: u64) -> Result<u64> {
        let head = length.min(SAMPLE_BYTES);
        let mut hasher = Box::new(Xxh3::with_seed(length));
        hasher.update(&self.read(0..head).await?);
        hasher.update(&self.read(length.saturating_sub(SAMPLE_BYTES).max(head)..length).await?);
        Ok(hasher.digest() >> 11)
    }

    /// Whether what was taken of the file is still its start.
    pub(super) async fn still_holds(&self, seen: &Seen) -> Result<bool> {
        let length = seen.fingerprinted();
        Ok(seen.looks_like(&self.info)
            || (length <= self.info.size && self.fingerprint(length).await? == seen.fingerprint))
    }

    /// Looks at the file again, and says whether it is still there.
    pub(super) async fn refresh(&mut self) -> Result<bool> {
        let Some(info) = look(&self.root, self.local.as_ref(), &self.info.name).await? else { return Ok(false) };
        (self.info, self.ends) = (info, Default::default());
        Ok(true)
    }

    /// The footer of a Parquet file. A fault of the file is an [`Error::BadRecord`] that is not yet reported.
    pub(super) async fn footer(&self) -> Result<ParquetFile> {
        let size = self.info.size;
        let mut tail = self.read(size.saturating_sub(END_BYTES)..size).await?;
        let needed = ParquetFile::footer_bytes(&self.place, &tail, size)?;
        if needed > tail.len() as u64 {
            tail = self.read(size.saturating_sub(needed)..size).await?;
        }
        Ok(ParquetFile::open(&self.place, &tail, size)?)
    }
}

async fn look(root: &Folder, local: Option<&File>, name: &str) -> Result<Option<FileInfo>> {
    let Some(file) = local else {
        return Ok(root.stat(name).await?);
    };
    let info =
        file.metadata().and_then(|it| Ok(FileInfo { name: name.to_owned(), size: it.len(), modified: it.modified()? }));
    info.map(Some).map_err(|cause| failure(&root.describe(name), cause))
}

fn failure(place: &str, cause: io::Error) -> Error {
    rillway_storage::Error::from_io("read", place.to_owned(), cause).into()
}

/// Turns a fault of the file's contents into `None`. Planning goes on past one, and reading reports it.
pub(super) fn if_sound<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(Error::BadRecord(_)) => Ok(None),
        other => other.map(Some),
    }
}
