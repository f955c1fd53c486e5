//! Encoded rows in numbered slots.

use super::packed::Packed;
use super::ragged::Ragged;
use crate::codec::Parts;
use crate::{Error, Result};

/// A row's number for as long as it is stored.
pub(super) type Slot = u32;

/// No slot.
pub(super) const NONE: Slot = Slot::MAX;

pub(super) struct Records {
    layout: Layout,
    /// How many slots there are, in use or free.
    slots: Slot,
    free: Vec<Slot>,
}

enum Layout {
    Packed(Packed),
    Ragged(Ragged),
}

impl Records {
    /// `widths` are those of a row's parts, if they are fixed.
    pub(super) fn new(widths: Option<[usize; 3]>) -> Self {
        let layout = widths.map_or_else(|| Layout::Ragged(Ragged::default()), |it| Layout::Packed(Packed::new(it)));
        Self { layout, slots: 0, free: Vec::new() }
    }

    #[inline]
    pub(super) fn insert(&mut self, parts: Parts<'_>) -> Result<Slot> {
        let slot = self.free.last().copied().unwrap_or(self.slots);
        if slot == NONE {
            return Err(Error::Unsupported(format!("a partition holds at most {NONE} rows. Use more partitions")));
        }
        self.replace(slot, parts)?;
        self.slots += Slot::from(self.free.pop().is_none());
        Ok(slot)
    }

    #[inline(always)]
    pub(super) fn replace(&mut self, slot: Slot, parts: Parts<'_>) -> Result<()> {
        match &mut self.layout {
            Layout::Packed(rows) => rows.set(slot, parts),
            Layout::Ragged(rows) => rows.set(slot, parts)?,
        }
        Ok(())
    }

    pub(super) fn remove(&mut self, slot: Slot) {
        match &mut self.layout {
            Layout::Packed(rows) => rows.clear(slot),
            Layout::Ragged(rows) => rows.clear(slot),
        }
        self.free.push(slot);
    }

    #[inline(always)]
    pub(super) fn parts(&self, slot: Slot) -> Parts<'_> {
        match &self.layout {
            Layout::Packed(rows) => rows.parts(slot),
            Layout::Ragged(rows) => rows.parts(slot),
        }
    }

    /// Brings the rows of `slots` into the cache.
    pub(super) fn warm(&self, slots: &[Slot]) {
        match &self.layout {
            Layout::Packed(rows) => rows.warm(slots),
            Layout::Ragged(rows) => rows.warm(slots),
        }
    }

    /// The slots in use, from `first` on and then those before it.
    pub(super) fn live(&self, first: Slot) -> impl Iterator<Item = Slot> + '_ {
        (first..self.slots).chain(0..first).filter(|&slot| match &self.layout {
            Layout::Packed(rows) => rows.is_used(slot),
            Layout::Ragged(rows) => rows.is_used(slot),
        })
    }

    /// How many slots there are, in use or free, once `rows` rows have been added.
    pub(super) fn slots_after(&self, rows: usize) -> usize {
        (self.slots as usize).max(self.len() + rows)
    }

    /// The most that writing `rows` rows allocates. `bytes` gives their length in all.
    pub(super) fn growth(&self, rows: usize, bytes: impl FnOnce() -> usize) -> usize {
        match &self.layout {
            Layout::Packed(packed) => packed.growth(self.slots_after(rows)),
            Layout::Ragged(ragged) => ragged.growth(rows, bytes(), self.slots_after(rows)),
        }
    }

    pub(super) fn len(&self) -> usize {
        self.slots as usize - self.free.len()
    }

    pub(super) fn bytes(&self) -> usize {
        let rows = match &self.layout {
            Layout::Packed(rows) => rows.bytes(),
            Layout::Ragged(rows) => rows.bytes(),
        };
        rows + self.free.capacity() * size_of::<Slot>()
    }
}
