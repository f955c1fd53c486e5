//! The one RocksDB instance of a backend.

use std::fmt::Display;
use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use rillway_state::{Error, Result};
use rillway_storage::Scratch;
use rocksdb::{
    Cache, ColumnFamily, DB, DBRawIterator, ErrorKind, LruCacheOptions, ReadOptions, WriteBatch, WriteOptions,
    properties,
};

use crate::budget::Budget;
use crate::layout::{Entries, Layout, StorePrefix};
use crate::sieve::Sieve;
use crate::strings::Strings;
use crate::tuning::{Family, database_options, family_options};

/// How many keys are read at once. Each pins a block in the cache until its value is copied.
const READ_KEYS: usize = 256;
/// How many bytes are written at once, and so how far a memtable can overfill.
const WRITE_BYTES: usize = 256 << 10;
const STALL_PAUSE: Duration = Duration::from_millis(5);
/// The most rows that a scan or an expiry returns at once.
pub(crate) const BATCH_ROWS: usize = 8192;
/// A scan's batch also ends once it has this many bytes.
const BATCH_BYTES: usize = 8 << 20;

pub(crate) struct Database {
    /// Opened when the first row leaves memory, and closed before its folder is removed.
    opened: OnceLock<Result<(DB, Cache), rocksdb::Error>>,
    scratch: Scratch,
    sieve: OnceLock<Sieve>,
    budget: Arc<Budget>,
    stores_made: AtomicU32,
}

/// What to do to one key.
pub(crate) enum Write<'a> {
    Put(&'a [u8], &'a [u8]),
    Delete(&'a [u8]),
    /// Deletes a key that was put just once. The tombstone vanishes as soon as it meets that put.
    DeleteOnce(&'a [u8]),
}

impl Database {
    pub(crate) fn new(directory: &Path, budget: Arc<Budget>) -> Result<Self> {
        let scratch = Scratch::new(directory).map_err(|error| failure(directory, error))?;
        Ok(Self { opened: OnceLock::new(), scratch, sieve: OnceLock::new(), budget, stores_made: AtomicU32::new(0) })
    }

    /// A range of keys that no store has had.
    pub(crate) fn next_prefix(&self) -> Result<StorePrefix> {
        let number = self.stores_made.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |made| made.checked_add(1));
        number
            .map(u32::to_be_bytes)
            .map_err(|made| Error::Unsupported(format!("a backend makes at most {made} stores")))
    }

    /// It must be told of every row that is put.
    pub(crate) fn sieve(&self) -> &Sieve {
        self.sieve.get_or_init(|| Sieve::new(self.budget.sieve_bytes()))
    }

    /// Calls `found` with the index and the value of each of `keys` that is there. `order` picks them, sorted.
    pub(crate) fn read(
        &self,
        family: Family,
        keys: &Strings,
        order: &[usize],
        mut found: impl FnMut(usize, &[u8]),
    ) -> Result<()> {
        let ((db, family), options) = (self.family(family)?, ReadOptions::default());
        for indexes in order.chunks(READ_KEYS) {
            let values = db.batched_multi_get_cf_opt(family, indexes.iter().map(|&at| keys.get(at)), true, &options);
            for (&index, value) in indexes.iter().zip(values) {
                if let Some(value) = value.map_err(|error| self.failure(error))? {
                    found(index, &value);
                }
            }
        }
        Ok(())
    }

    /// Calls `found` with the index of each of `keys`, which have no id, and with each entry that starts with it.
    pub(crate) fn read_groups(&self, keys: &Strings, mut found: impl FnMut(usize, &[u8], &[u8])) -> Result<()> {
        let ((db, family), mut options) = (self.family(Family::Groups)?, ReadOptions::default());
        options.set_prefix_same_as_start(true);
        let mut cursor = db.raw_iterator_cf_opt(family, options);
        for index in self.sieve().candidates(keys) {
            cursor.seek(keys.get(index));
            while let Some((key, value)) = cursor.item() {
                found(index, key, value);
                cursor.next();
            }
            self.check(&cursor)?;
        }
        Ok(())
    }

    /// A cursor over one store's entries, at the first from `start` on.
    pub(crate) fn cursor(&self, family: Family, layout: Layout, start: &[u8]) -> Result<DBRawIterator<'_>> {
        let ((db, family), mut options) = (self.family(family)?, ReadOptions::default());
        options.set_total_order_seek(true);
        options.set_iterate_upper_bound(layout.end());
        options.fill_cache(false);
        let mut cursor = db.raw_iterator_cf_opt(family, options);
        cursor.seek(start);
        Ok(cursor)
    }

    /// The next entries of `cursor`, or none at its end.
    pub(crate) fn next_batch(&self, cursor: &mut DBRawIterator<'_>) -> Result<Entries> {
        let mut entries = Entries::default();
        while entries.len() < BATCH_ROWS
            && entries.bytes() < BATCH_BYTES
            && let Some((key, value)) = cursor.item()
        {
            entries.push(key, value);
            cursor.next();
        }
        self.check(cursor).map(|()| entries)
    }

    /// Tells a cursor that failed from one that reached its end.
    pub(crate) fn check(&self, cursor: &DBRawIterator<'_>) -> Result<()> {
        cursor.status().map_err(|error| self.failure(error))
    }

    pub(crate) fn write<'a>(&self, family: Family, writes: impl Iterator<Item = Write<'a>>) -> Result<()> {
        let mut writes = writes.peekable();
        while writes.peek().is_some() {
            let (mut batch, mut bytes) = (Vec::new(), 0);
            while let Some(write) = writes.next_if(|_| bytes < WRITE_BYTES) {
                bytes += match write {
                    Write::Put(key, value) => key.len() + value.len(),
                    Write::Delete(key) | Write::DeleteOnce(key) => key.len(),
                };
                batch.push(write);
            }
            self.write_batch(family, &batch)?;
        }
        Ok(())
    }

    /// Waits here while flushes and compactions catch up. Left to wait in RocksDB, a write would outwait a full disk.
    fn write_batch(&self, family: Family, writes: &[Write<'_>]) -> Result<()> {
        let (db, family) = self.family(family)?;
        loop {
            let mut batch = WriteBatch::default();
            for write in writes {
                match write {
                    Write::Put(key, value) => batch.put_cf(family, key, value),
                    Write::Delete(key) => batch.delete_cf(family, key),
                    Write::DeleteOnce(key) => batch.single_delete_cf(family, key),
                }
            }
            match db.write_opt(batch, &unlogged()) {
                Err(error) if error.kind() == ErrorKind::Incomplete => std::thread::sleep(STALL_PAUSE),
                written => return written.map_err(|error| self.failure(error)),
            }
            if db.property_int_value(properties::BACKGROUND_ERRORS).map_err(|error| self.failure(error))? > Some(0) {
                // A second try gets the cause itself, unless RocksDB means to wait for room.
                let cause = db.write_opt(WriteBatch::default(), &unlogged()).err();
                return Err(match cause.filter(|cause| cause.kind() != ErrorKind::Incomplete) {
                    Some(cause) => self.failure(cause),
                    None => self.failure("a file could not be written, most likely because the disk is full"),
                });
            }
        }
    }

    /// Frees the disk that a store took, in time.
    pub(crate) fn forget(&self, family: Family, layout: Layout) -> Result<()> {
        let (db, family) = self.family(family)?;
        db.delete_range_cf_opt(family, layout.store, layout.end(), &unlogged()).map_err(|error| self.failure(error))
    }

    /// The memory that RocksDB and the sieve take.
    pub(crate) fn bytes(&self) -> usize {
        let cache = self.opened.get().and_then(|opened| opened.as_ref().ok()).map_or(0, |(_, cache)| cache.get_usage());
        cache + self.sieve.get().map_or(0, Sieve::bytes)
    }

    pub(crate) fn failure(&self, reason: impl Display) -> Error {
        failure(self.scratch.path(), reason)
    }

    fn family(&self, family: Family) -> Result<(&DB, &ColumnFamily)> {
        let (db, _) = self.opened.get_or_init(|| self.open()).as_ref().map_err(|error| self.failure(error))?;
        Ok((db, db.cf_handle(family.name()).ok_or_else(|| self.failure("a column family is missing"))?))
    }

    fn open(&self) -> Result<(DB, Cache), rocksdb::Error> {
        let mut options = LruCacheOptions::default();
        options.set_capacity(self.budget.cache_bytes());
        options.set_num_shard_bits(4);
        let cache = Cache::new_lru_cache_opts(&options);
        let families = Family::ALL.map(|family| (family.name(), family_options(family, &self.budget, &cache)));
        let db = DB::open_cf_with_opts(&database_options(&self.budget, &cache)?, self.scratch.path(), families)?;
        Ok((db, cache))
    }
}

fn unlogged() -> WriteOptions {
    let mut options = WriteOptions::default();
    options.disable_wal(true);
    options.set_no_slowdown(true);
    options.set_memtable_insert_hint_per_batch(true);
    options
}

fn failure(folder: &Path, reason: impl Display) -> Error {
    let reason = reason.to_string();
    let is_full = ["No space left", "quota exceeded"].iter().any(|sign| reason.contains(sign));
    let reason = if is_full { "the disk is full".to_owned() } else { reason };
    Error::Scratch { place: folder.display().to_string(), reason }
}
