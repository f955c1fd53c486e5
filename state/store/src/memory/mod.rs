//! The store that keeps its rows in memory.

mod arena;
mod budget;
mod bytes;
mod expiry;
mod index;
mod machine;
mod packed;
mod ragged;
mod records;

use std::hash::BuildHasher;
use std::hint::black_box;
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use arrow::array::{Array, ArrayRef, RecordBatch};
use hashbrown::DefaultHashBuilder;

use self::budget::{Account, Budget};
use self::bytes::same;
use self::expiry::ExpiryIndex;
use self::index::{Chains, HashIndex};
use self::records::{NONE, Records, Slot};
use crate::codec::{EncodedRows, Parts, RowCodec};
use crate::{Backend, Found, Result, Store, TableSpec};

/// The most rows that a scan or an expiry returns at once, and that are encoded at once.
const BATCH_ROWS: usize = 8192;
/// How many rows are fetched into the cache at once.
const BLOCK_ROWS: usize = 256;
/// A store with fewer rows than this stays in the cache by itself.
const CACHED_ROWS: usize = 16_384;

/// Makes stores that keep their rows in memory, within one budget. A clone shares that budget.
#[derive(Debug, Clone)]
pub struct MemoryBackend {
    budget: Arc<Budget>,
}

impl MemoryBackend {
    /// A backend whose stores may take `bytes` together. A put that could pass that fails before it allocates.
    pub fn with_budget(bytes: usize) -> Self {
        Self { budget: Budget::new(bytes) }
    }
}

/// All default backends share half of the memory that the process may have: the least of the machine's, its control
/// group's limit, and its limits on address space and data.
impl Default for MemoryBackend {
    fn default() -> Self {
        static BUDGET: LazyLock<Arc<Budget>> = LazyLock::new(|| Budget::new(machine::memory_limit() / 2));
        Self { budget: Arc::clone(&BUDGET) }
    }
}

impl Backend for MemoryBackend {
    fn create(&self, spec: &TableSpec) -> Result<Box<dyn Store>> {
        let codec = RowCodec::new(spec)?;
        Ok(Box::new(MemoryStore {
            account: Account::new(Arc::clone(&self.budget)),
            hasher: DefaultHashBuilder::default(),
            records: Records::new(codec.widths()),
            codec,
            identities: HashIndex::default(),
            chains: (spec.id_columns > 0).then(Chains::default),
            expiries: spec.expiry_column.map(|_| ExpiryIndex::default()),
            drained_to: 0,
        }))
    }
}

struct MemoryStore {
    codec: RowCodec,
    account: Account,
    hasher: DefaultHashBuilder,
    records: Records,
    /// Every slot, by its key and id.
    identities: HashIndex,
    chains: Option<Chains>,
    expiries: Option<ExpiryIndex>,
    /// Where the last drain stopped, so that the next need not pass the slots that it freed.
    drained_to: Slot,
}

impl MemoryStore {
    #[inline]
    fn hash(&self, key: &[u8], id: &[u8]) -> u32 {
        (if id.is_empty() { self.hasher.hash_one(key) } else { self.hasher.hash_one((key, id)) } >> 32) as u32
    }

    #[inline(always)]
    fn find(&self, hash: u32, key: &[u8], id: &[u8]) -> Option<Slot> {
        self.identities.find(hash, |slot| {
            let parts = self.records.parts(slot);
            same(parts[0], key) && (id.is_empty() || same(parts[1], id))
        })
    }

    /// Gives each row with its hash, a block at a time, once what `index` has for the block is in the cache.
    /// A large state then costs a few overlapping cache misses for each row, rather than several in a row.
    fn warmed<'a>(&'a self, index: &'a HashIndex, hashes: &'a [u32]) -> impl Iterator<Item = (usize, u32)> + 'a {
        hashes.chunks(BLOCK_ROWS).inspect(|block| self.warm(index, block)).flatten().copied().enumerate()
    }

    fn warm(&self, index: &HashIndex, hashes: &[u32]) {
        if self.records.len() < CACHED_ROWS {
            return;
        }
        black_box(hashes.iter().fold(0, |sum, &hash| sum ^ index.touch(hash)));
        // Whether a key is stored cannot be predicted, so this has no branch on it.
        let (mut slots, mut count) = ([0; BLOCK_ROWS], 0);
        for &hash in hashes {
            slots[count] = index.guess(hash);
            count += usize::from(slots[count] != NONE);
        }
        self.records.warm(&slots[..count]);
    }

    /// The index by key alone.
    fn by_key(&self) -> &HashIndex {
        self.chains.as_ref().map_or(&self.identities, |chains| &chains.heads)
    }

    /// The slots of those of `identities` that are stored, and their positions.
    fn find_all(&self, identities: &[ArrayRef]) -> Result<(Vec<Slot>, Vec<usize>)> {
        let rows = self.codec.encode(identities)?;
        let hashes: Vec<_> = (0..rows.rows()).map(|row| self.hash(rows.key(row), rows.id(row))).collect();
        let find = |(row, hash)| Some((self.find(hash, rows.key(row), rows.id(row))?, row));
        Ok(self.warmed(&self.identities, &hashes).filter_map(find).unzip())
    }

    /// The only row of `key`, or the head of its chain.
    #[inline(always)]
    fn first_of(&self, key_hash: u32, key: &[u8]) -> Option<Slot> {
        self.by_key().find(key_hash, |slot| same(self.records.parts(slot)[0], key))
    }

    #[inline]
    fn insert(&mut self, hash: u32, parts: Parts<'_>) -> Result<Slot> {
        let slot = self.records.insert(parts)?;
        self.identities.insert(hash, slot);
        if self.chains.is_some() {
            let key_hash = self.hash(parts[0], &[]);
            let head = self.first_of(key_hash, parts[0]);
            self.chains.iter_mut().for_each(|chains| chains.add(key_hash, head, slot));
        }
        Ok(slot)
    }

    fn remove(&mut self, slot: Slot) {
        let [key, id, _] = self.records.parts(slot);
        let (hash, key_hash) = (self.hash(key, id), self.hash(key, &[]));
        self.identities.remove(hash, slot);
        self.chains.iter_mut().for_each(|chains| chains.remove(key_hash, slot));
        self.expiries.iter_mut().for_each(|expiries| expiries.set(slot, None));
        self.records.remove(slot);
    }

    fn remove_all(&mut self, slots: Vec<Slot>) {
        slots.into_iter().for_each(|slot| self.remove(slot));
        self.account.settle(self.bytes());
    }

    /// Removes `slots` and returns their rows, if there are any.
    fn take(&mut self, slots: Vec<Slot>) -> Result<Option<RecordBatch>> {
        if slots.is_empty() {
            return Ok(None);
        }
        let rows = self.decode(&slots)?;
        self.remove_all(slots);
        Ok(Some(rows))
    }

    /// Takes from the budget what writing `block` allocates if all its rows are new.
    fn reserve(&mut self, rows: &EncodedRows, block: Range<usize>) -> Result<()> {
        let (count, slots) = (block.len(), self.records.slots_after(block.len()));
        let bytes = || block.flat_map(|row| rows.parts(row)).map(<[u8]>::len).sum();
        let growth = self.records.growth(count, bytes)
            + self.identities.growth(count)
            + self.chains.as_ref().map_or(0, |chains| chains.growth(count, slots))
            + self.expiries.as_ref().map_or(0, |expiries| expiries.growth(count, slots));
        self.account.reserve(self.bytes() + growth)
    }

    fn put_batch(&mut self, rows: &RecordBatch) -> Result<()> {
        let (encoded, times) = (self.codec.encode(rows.columns())?, self.codec.expiries(rows)?);
        let hashes: Vec<_> = (0..encoded.rows()).map(|row| self.hash(encoded.key(row), encoded.id(row))).collect();
        for (row, &hash) in hashes.iter().enumerate() {
            if row.is_multiple_of(BLOCK_ROWS) {
                let block = row..hashes.len().min(row + BLOCK_ROWS);
                self.reserve(&encoded, block.clone())?;
                self.warm(&self.identities, &hashes[block]);
            }
            let parts = encoded.parts(row);
            let slot = match self.find(hash, parts[0], parts[1]) {
                Some(slot) => self.records.replace(slot, parts).map(|()| slot)?,
                None => self.insert(hash, parts)?,
            };
            if let (Some(expiries), Some(times)) = (&mut self.expiries, &times) {
                expiries.set(slot, times.is_valid(row).then(|| times.value(row)));
            }
        }
        self.account.settle(self.bytes());
        Ok(())
    }

    fn decode(&self, slots: &[Slot]) -> Result<RecordBatch> {
        self.codec.decode(&Vec::from_iter(slots.iter().map(|&slot| self.records.parts(slot))))
    }
}

impl Store for MemoryStore {
    fn get(&self, keys: &[ArrayRef]) -> Result<Found> {
        let encoded = self.codec.encode(keys)?;
        let hashes: Vec<_> = (0..encoded.rows()).map(|row| self.hash(encoded.key(row), &[])).collect();
        let (mut slots, mut positions) = (Vec::with_capacity(hashes.len()), Vec::with_capacity(hashes.len()));
        for (row, hash) in self.warmed(self.by_key(), &hashes) {
            match (self.first_of(hash, encoded.key(row)), &self.chains) {
                (Some(head), Some(chains)) => slots.extend(chains.from(head)),
                (Some(slot), None) => slots.push(slot),
                (None, _) => continue,
            }
            positions.resize(slots.len(), row);
        }
        Ok(Found { rows: self.decode(&slots)?, keys: positions })
    }

    fn get_exact(&self, identities: &[ArrayRef]) -> Result<Found> {
        let (slots, keys) = self.find_all(identities)?;
        Ok(Found { rows: self.decode(&slots)?, keys })
    }

    fn put(&mut self, rows: &RecordBatch) -> Result<()> {
        // All rows at once would take their size again while they are encoded.
        let mut starts = (0..rows.num_rows()).step_by(BATCH_ROWS);
        starts.try_for_each(|start| self.put_batch(&rows.slice(start, BATCH_ROWS.min(rows.num_rows() - start))))
    }

    fn delete(&mut self, identities: &[ArrayRef]) -> Result<()> {
        let mut slots = self.find_all(identities)?.0;
        slots.sort_unstable();
        slots.dedup();
        self.remove_all(slots);
        Ok(())
    }

    fn expire(&mut self, time: i64) -> Result<Option<RecordBatch>> {
        let due = self.expiries.as_mut().map(|expiries| expiries.take_due(time, BATCH_ROWS)).unwrap_or_default();
        self.take(due)
    }

    fn drain(&mut self) -> Result<Option<RecordBatch>> {
        let slots: Vec<_> = self.records.live(self.drained_to).take(BATCH_ROWS.min(self.rows())).collect();
        self.drained_to = slots.last().copied().unwrap_or(0);
        self.take(slots)
    }

    fn next_expiry(&self) -> Option<i64> {
        self.expiries.as_ref()?.earliest()
    }

    fn scan(&self) -> Box<dyn Iterator<Item = Result<RecordBatch>> + '_> {
        let mut live = self.records.live(0);
        Box::new(std::iter::from_fn(move || {
            let slots: Vec<_> = live.by_ref().take(BATCH_ROWS).collect();
            (!slots.is_empty()).then(|| self.decode(&slots))
        }))
    }

    fn rows(&self) -> usize {
        self.records.len()
    }

    fn bytes(&self) -> usize {
        let optional =
            self.chains.as_ref().map_or(0, Chains::bytes) + self.expiries.as_ref().map_or(0, ExpiryIndex::bytes);
        self.records.bytes() + self.identities.bytes() + optional
    }
}
