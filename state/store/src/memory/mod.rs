//! The store that keeps its rows in memory.

mod arena;
pub(crate) mod codec;
mod expiry;
mod index;
mod records;

use std::hash::BuildHasher;
use std::hint::black_box;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type};
use hashbrown::DefaultHashBuilder;

use self::codec::Codec;
use self::expiry::ExpiryIndex;
use self::index::{Chains, HashIndex};
use self::records::{Parts, Records, Slot};
use crate::{Backend, Found, Result, Store, TableSpec};

/// The most rows that a scan or an expiry returns at once.
const BATCH_ROWS: usize = 8192;
/// How many rows are fetched into the cache at once.
const BLOCK_ROWS: usize = 256;
/// A store with fewer rows than this stays in the cache by itself.
const CACHED_ROWS: usize = 16_384;

/// Makes stores that keep their rows in memory.
#[derive(Debug, Clone, Copy, Default)]
pub struct MemoryBackend;

impl Backend for MemoryBackend {
    fn create(&self, spec: &TableSpec) -> Result<Box<dyn Store>> {
        let (identity, values) = spec.schema.fields().split_at(spec.identity_columns());
        let (key, id) = identity.split_at(spec.key_columns);
        Ok(Box::new(MemoryStore {
            spec: spec.clone(),
            codecs: [Codec::new(key)?, Codec::new(id)?, Codec::new(values)?],
            hasher: DefaultHashBuilder::default(),
            records: Records::default(),
            identities: HashIndex::default(),
            chains: (spec.id_columns > 0).then(Chains::default),
            expiries: spec.expiry_column.map(|_| ExpiryIndex::default()),
        }))
    }
}

struct MemoryStore {
    spec: TableSpec,
    codecs: [Codec; 3],
    hasher: DefaultHashBuilder,
    records: Records,
    /// Every slot, by its key and id.
    identities: HashIndex,
    chains: Option<Chains>,
    expiries: Option<ExpiryIndex>,
}

impl MemoryStore {
    fn hash(&self, key: &[u8], id: &[u8]) -> u32 {
        (if id.is_empty() { self.hasher.hash_one(key) } else { self.hasher.hash_one((key, id)) } >> 32) as u32
    }

    fn find(&self, hash: u32, key: &[u8], id: &[u8]) -> Option<Slot> {
        self.identities.find(hash, |slot| {
            let parts = self.records.parts(slot);
            parts[0] == key && (id.is_empty() || parts[1] == id)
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
        self.records.warm(&Vec::from_iter(hashes.iter().filter_map(|&hash| index.find(hash, |_| true))));
    }

    /// The index by key alone.
    fn by_key(&self) -> &HashIndex {
        self.chains.as_ref().map_or(&self.identities, |chains| &chains.heads)
    }

    /// The slots of those of `identities` that are stored, and their positions.
    fn find_all(&self, identities: &[ArrayRef]) -> Result<(Vec<Slot>, Vec<usize>)> {
        let (key, id) = identities.split_at(self.spec.key_columns);
        let (keys, ids) = (self.codecs[0].encode(key)?, self.codecs[1].encode(id)?);
        let hashes: Vec<_> = (0..key[0].len()).map(|row| self.hash(keys.row(row), ids.row(row))).collect();
        let find = |(row, hash)| Some((self.find(hash, keys.row(row), ids.row(row))?, row));
        Ok(self.warmed(&self.identities, &hashes).filter_map(find).unzip())
    }

    /// The only row of `key`, or the head of its chain.
    fn first_of(&self, key_hash: u32, key: &[u8]) -> Option<Slot> {
        self.by_key().find(key_hash, |slot| self.records.parts(slot)[0] == key)
    }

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

    fn decode(&self, slots: &[Slot]) -> Result<RecordBatch> {
        let rows: Vec<_> = slots.iter().map(|&slot| self.records.parts(slot)).collect();
        let mut columns = Vec::with_capacity(self.spec.schema.fields().len());
        for (part, codec) in self.codecs.iter().enumerate() {
            columns.extend(codec.decode(rows.iter().map(|parts| parts[part]))?);
        }
        for (column, field) in columns.iter_mut().zip(self.spec.schema.fields()) {
            // Dictionaries come back as their values.
            if column.data_type() != field.data_type() {
                *column = cast(column, field.data_type())?;
            }
        }
        Ok(RecordBatch::try_new(self.spec.schema.clone(), columns)?)
    }
}

impl Store for MemoryStore {
    fn get(&self, keys: &[ArrayRef]) -> Result<Found> {
        let count = keys.first().map_or(0, |column| column.len());
        let encoded = self.codecs[0].encode(keys)?;
        let hashes: Vec<_> = (0..count).map(|row| self.hash(encoded.row(row), &[])).collect();
        let (mut slots, mut positions) = (Vec::new(), Vec::new());
        for (row, hash) in self.warmed(self.by_key(), &hashes) {
            match (self.first_of(hash, encoded.row(row)), &self.chains) {
                (Some(head), Some(chains)) => slots.extend(chains.from(head)),
                (slot, _) => slots.extend(slot),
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
        let (identity, values) = rows.columns().split_at(self.spec.identity_columns());
        let (key, id) = identity.split_at(self.spec.key_columns);
        let encoded = [self.codecs[0].encode(key)?, self.codecs[1].encode(id)?, self.codecs[2].encode(values)?];
        let times = self.spec.expiry_column.map(|column| cast(rows.column(column), &DataType::Int64)).transpose()?;
        let times = times.as_ref().map(|times| times.as_primitive::<Int64Type>());
        let hashes: Vec<_> =
            (0..rows.num_rows()).map(|row| self.hash(encoded[0].row(row), encoded[1].row(row))).collect();
        for (row, &hash) in hashes.iter().enumerate() {
            if row.is_multiple_of(BLOCK_ROWS) {
                self.warm(&self.identities, &hashes[row..hashes.len().min(row + BLOCK_ROWS)]);
            }
            let parts = [encoded[0].row(row), encoded[1].row(row), encoded[2].row(row)];
            let slot = match self.find(hash, parts[0], parts[1]) {
                Some(slot) => self.records.replace(slot, parts).map(|()| slot)?,
                None => self.insert(hash, parts)?,
            };
            if let (Some(expiries), Some(times)) = (&mut self.expiries, times) {
                expiries.set(slot, times.is_valid(row).then(|| times.value(row)));
            }
        }
        Ok(())
    }

    fn delete(&mut self, identities: &[ArrayRef]) -> Result<()> {
        let mut slots = self.find_all(identities)?.0;
        slots.sort_unstable();
        slots.dedup();
        slots.into_iter().for_each(|slot| self.remove(slot));
        Ok(())
    }

    fn expire(&mut self, time: i64) -> Result<Option<RecordBatch>> {
        let due = self.expiries.as_mut().map(|expiries| expiries.take_due(time, BATCH_ROWS)).unwrap_or_default();
        if due.is_empty() {
            return Ok(None);
        }
        let rows = self.decode(&due)?;
        due.into_iter().for_each(|slot| self.remove(slot));
        Ok(Some(rows))
    }

    fn next_expiry(&self) -> Option<i64> {
        self.expiries.as_ref()?.earliest()
    }

    fn scan(&self) -> Box<dyn Iterator<Item = Result<RecordBatch>> + '_> {
        let mut live = self.records.live();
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
