//! Rows of any length, in an arena.

use std::hint::black_box;

use super::arena::{Address, Arena};
use super::budget::growth;
use super::bytes::write_parts;
use super::records::Slot;
use crate::codec::Parts;
use crate::{Error, Result};

/// The largest encoded row. Arrow's 32-bit offsets could not give a larger one back.
const MAX_ROW_BYTES: usize = 1 << 30;

#[derive(Clone, Copy, Default)]
struct Record {
    address: Address,
    /// Where each part ends. An encoded key is never empty, so zeros mark a free slot.
    ends: [u32; 3],
}

#[derive(Default)]
pub(super) struct Ragged {
    arena: Arena,
    slots: Vec<Record>,
}

impl Ragged {
    /// Writes a slot that is in use, free, or the next.
    pub(super) fn set(&mut self, slot: Slot, parts: Parts<'_>) -> Result<()> {
        let ends = ends(parts)?;
        if slot as usize == self.slots.len() {
            self.slots.push(Record::default());
        }
        let (old, length) = (self.slots[slot as usize], ends[2] as usize);
        let mut address = old.address;
        if !Arena::same_class(old.ends[2] as usize, length) {
            self.clear(slot);
            address = self.arena.allocate(length);
        }
        self.slots[slot as usize] = Record { address, ends };
        write_parts(self.arena.get_mut(address, length), parts);
        Ok(())
    }

    pub(super) fn clear(&mut self, slot: Slot) {
        if self.is_used(slot) {
            let record = std::mem::take(&mut self.slots[slot as usize]);
            self.arena.free(record.address, record.ends[2] as usize);
        }
    }

    pub(super) fn is_used(&self, slot: Slot) -> bool {
        self.slots[slot as usize].ends[0] > 0
    }

    #[inline]
    pub(super) fn parts(&self, slot: Slot) -> Parts<'_> {
        let Record { address, ends } = self.slots[slot as usize];
        let [key, id, values] = ends.map(|end| end as usize);
        let bytes = self.arena.get(address, values);
        [&bytes[..key], &bytes[key..id], &bytes[id..]]
    }

    /// Each loop's reads are independent, so their misses overlap.
    pub(super) fn warm(&self, slots: &[Slot]) {
        let records = || slots.iter().map(|&slot| self.slots[slot as usize]);
        black_box(records().fold(0, |sum, record| sum ^ record.ends[2] ^ record.ends[0]));
        let edges = |Record { address, ends }| {
            let bytes = self.arena.get(address, ends[2] as usize);
            bytes[0] ^ bytes[bytes.len() - 1]
        };
        black_box(records().map(edges).fold(0, |sum, byte| sum ^ byte));
    }

    /// The most that writing `rows` rows of `bytes` bytes in all allocates, after which there are `slots` slots.
    pub(super) fn growth(&self, rows: usize, bytes: usize, slots: usize) -> usize {
        self.arena.growth(rows, bytes) + growth(&self.slots, slots)
    }

    pub(super) fn bytes(&self) -> usize {
        self.arena.bytes() + self.slots.capacity() * size_of::<Record>()
    }
}

fn ends([key, id, values]: Parts<'_>) -> Result<[u32; 3]> {
    let ends = [key.len(), key.len() + id.len(), key.len() + id.len() + values.len()];
    if ends[2] > MAX_ROW_BYTES {
        return Err(Error::Unsupported(
            "one row of state has passed 1 GB. Group by a finer key or a window".to_owned(),
        ));
    }
    Ok(ends.map(|end| end as u32))
}
