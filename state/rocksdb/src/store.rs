//! A store of two tiers: a buffer in memory for the rows that were written last, and RocksDB for the others.
//!
//! Each row is in exactly one of them, so every answer is the union of theirs. The exception is a store that has not
//! been read yet, as when a checkpoint is loaded. Its writes look nothing up, and its first read puts that right.

use std::cell::OnceCell;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use arrow::compute::{filter, interleave_record_batch};
use rillway_state::{Backend, Error, Found, MemoryBackend, Result, Store, TableSpec};

use crate::budget::{Budget, Share};
use crate::database::Database;
use crate::disk::Disk;

pub(crate) struct TieredStore {
    spec: TableSpec,
    buffer: Box<dyn Store>,
    share: Share,
    disk: Disk,
    /// How the end of loading went. A failure is kept, since the first read may be one that cannot report it.
    loaded: OnceCell<Result<(), String>>,
}

impl TieredStore {
    pub(crate) fn new(spec: &TableSpec, database: Arc<Database>, budget: Arc<Budget>) -> Result<Self> {
        let (buffer, disk) = (empty_buffer(spec)?, Disk::new(spec, database)?);
        Ok(Self { spec: spec.clone(), buffer, share: Share::new(budget), disk, loaded: OnceCell::new() })
    }

    fn finish_loading(&self) -> Result<()> {
        let finish = || {
            if self.disk.rows() > 0 {
                self.buffer.scan().try_for_each(|rows| self.disk.delete(self.identities(&rows?)))?;
            }
            self.disk.finish_loading()
        };
        let outcome = self.loaded.get_or_init(|| finish().map_err(|error| error.to_string()));
        outcome.clone().map_err(Error::Unsupported)
    }

    fn identities<'a>(&self, rows: &'a RecordBatch) -> &'a [ArrayRef] {
        &rows.columns()[..self.spec.identity_columns()]
    }

    /// Makes sure that the disk has none of `identities`.
    fn delete_from_disk(&self, identities: &[ArrayRef]) -> Result<()> {
        if self.disk.rows() == 0 {
            return Ok(());
        }
        match not_found(identities, &self.buffer.get_exact(identities)?)? {
            Some((others, _)) => self.disk.delete(&others),
            None => Ok(()),
        }
    }

    fn spill(&mut self) -> Result<()> {
        self.disk.insert(self.buffer.scan(), self.share.budget().run_bytes())?;
        self.buffer = empty_buffer(&self.spec)?;
        self.share.set(0);
        give_back_free_memory();
        Ok(())
    }
}

/// RocksDB frees memtables and cached blocks on other threads than made them. The GNU allocator then keeps that memory
/// in each thread's arena, which would add a third or more to the budget.
fn give_back_free_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it takes no pointer, and may be called from any thread.
    unsafe {
        libc::malloc_trim(0);
    }
}

impl Store for TieredStore {
    fn get(&self, keys: &[ArrayRef]) -> Result<Found> {
        if self.spec.id_columns == 0 {
            return self.get_exact(keys);
        }
        self.finish_loading()?;
        let buffered = self.buffer.get(keys)?;
        if self.disk.rows() == 0 { Ok(buffered) } else { union(buffered, self.disk.get_groups(keys)?) }
    }

    fn get_exact(&self, identities: &[ArrayRef]) -> Result<Found> {
        self.finish_loading()?;
        let buffered = self.buffer.get_exact(identities)?;
        if self.disk.rows() > 0
            && let Some((others, is_other)) = not_found(identities, &buffered)?
        {
            let (mut stored, positions) = (self.disk.get_exact(&others)?, is_other.values().set_indices());
            let positions: Vec<_> = positions.take(stored.keys.last().map_or(0, |last| last + 1)).collect();
            stored.keys.iter_mut().for_each(|key| *key = positions[*key]);
            return union(buffered, stored);
        }
        Ok(buffered)
    }

    fn put(&mut self, rows: &RecordBatch) -> Result<()> {
        let (step, is_loading) = (self.share.budget().slice_rows(), self.disk.is_loading());
        if !is_loading {
            self.delete_from_disk(self.identities(rows))?;
        }
        // Once some of these rows have gone to disk, a later one may replace one of them there.
        let mut may_replace = None;
        for start in (0..rows.num_rows()).step_by(step) {
            let slice = rows.slice(start, step.min(rows.num_rows() - start));
            if may_replace == Some(true) {
                self.delete_from_disk(self.identities(&slice))?;
            }
            self.buffer.put(&slice)?;
            self.share.set(self.buffer.bytes());
            if self.share.is_over() {
                let next = start + step;
                if may_replace.is_none() && !is_loading && next < rows.num_rows() {
                    // What the later slices replace in the buffer must not go to disk, where nothing would remove it.
                    let later = rows.slice(next, rows.num_rows() - next);
                    self.buffer.delete(&later.columns()[..self.spec.identity_columns()])?;
                    may_replace = Some(!self.disk.are_distinct(self.identities(rows))?);
                }
                self.spill()?;
            }
        }
        Ok(())
    }

    fn delete(&mut self, identities: &[ArrayRef]) -> Result<()> {
        if self.disk.is_loading() && self.disk.rows() > 0 {
            self.disk.delete(identities)?;
        } else {
            self.delete_from_disk(identities)?;
        }
        self.buffer.delete(identities)
    }

    fn expire(&mut self, time: i64) -> Result<Option<RecordBatch>> {
        self.finish_loading()?;
        self.disk.expire(time)?.map_or_else(|| self.buffer.expire(time), |rows| Ok(Some(rows)))
    }

    fn drain(&mut self) -> Result<Option<RecordBatch>> {
        self.finish_loading()?;
        self.disk.drain()?.map_or_else(|| self.buffer.drain(), |rows| Ok(Some(rows)))
    }

    fn next_expiry(&self) -> Option<i64> {
        match self.finish_loading() {
            Ok(()) => self.buffer.next_expiry().into_iter().chain(self.disk.next_expiry()).min(),
            // This prompts an expiry, which reports the failure.
            Err(_) => Some(i64::MIN),
        }
    }

    fn scan(&self) -> Box<dyn Iterator<Item = Result<RecordBatch>> + '_> {
        match self.finish_loading().and_then(|()| (self.disk.rows() > 0).then(|| self.disk.scan()).transpose()) {
            Ok(stored) => Box::new(self.buffer.scan().chain(stored.into_iter().flatten())),
            Err(error) => Box::new(std::iter::once(Err(error))),
        }
    }

    fn rows(&self) -> usize {
        // After a failure the count is too high, never too low, and the next read reports it.
        let _ = self.finish_loading();
        self.buffer.rows() + self.disk.rows()
    }

    fn bytes(&self) -> usize {
        self.buffer.bytes() + self.disk.database().bytes() / self.share.budget().stores()
    }
}

/// A buffer is emptied when it is too large, so it needs no limit of its own.
fn empty_buffer(spec: &TableSpec) -> Result<Box<dyn Store>> {
    MemoryBackend::with_budget(usize::MAX).create(spec)
}

/// Those of `identities` that were not found, and which they are, if there are any.
fn not_found(identities: &[ArrayRef], found: &Found) -> Result<Option<(Vec<ArrayRef>, BooleanArray)>> {
    let count = identities.first().map_or(0, |column| column.len());
    if found.keys.len() == count {
        return Ok(None);
    }
    let mut is_other = vec![true; count];
    found.keys.iter().for_each(|&position| is_other[position] = false);
    let is_other = BooleanArray::from(is_other);
    let others = identities.iter().map(|column| filter(column, &is_other)).collect::<Result<_, _>>()?;
    Ok(Some((others, is_other)))
}

/// Two answers to one request, as one.
fn union(first: Found, second: Found) -> Result<Found> {
    if first.keys.is_empty() || second.keys.is_empty() {
        return Ok(if first.keys.is_empty() { second } else { first });
    }
    let both = [&first, &second];
    let mut picks: Vec<_> = (0..2).flat_map(|side| (0..both[side].keys.len()).map(move |row| (side, row))).collect();
    // A stable sort merges two sorted runs in one pass.
    picks.sort_by_key(|&(side, row)| both[side].keys[row]);
    let rows = interleave_record_batch(&[&first.rows, &second.rows], &picks)?;
    Ok(Found { rows, keys: picks.into_iter().map(|(side, row)| both[side].keys[row]).collect() })
}
