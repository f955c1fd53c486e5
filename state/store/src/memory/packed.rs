//! Rows of one length, side by side. A slot's number says where its row is, which saves a pointer and a cache miss.

use std::hint::black_box;

use super::bytes::write_parts;
use super::records::Slot;
use crate::codec::Parts;

/// A page has at most this many bytes, unless one row has more.
const PAGE_BYTES: usize = 256 << 10;
/// What a free slot starts with. A row of fixed width starts with 0 or 1.
const FREE: u8 = u8::MAX;

/// The first page grows by doubling, so that a small table stays small. The others never move.
pub(super) struct Packed {
    /// Where each part ends.
    ends: [usize; 3],
    /// A page has two to the power of this many slots.
    page_bits: u32,
    pages: Vec<Vec<u8>>,
}

impl Packed {
    pub(super) fn new([key, id, values]: [usize; 3]) -> Self {
        let ends = [key, key + id, key + id + values];
        Self { ends, page_bits: (PAGE_BYTES / ends[2].max(1)).max(1).ilog2(), pages: Vec::new() }
    }

    #[inline]
    fn place(&self, slot: Slot) -> (usize, usize) {
        ((slot >> self.page_bits) as usize, (slot as usize & ((1 << self.page_bits) - 1)) * self.ends[2])
    }

    #[inline]
    fn row(&self, slot: Slot) -> &[u8] {
        let (page, start) = self.place(slot);
        &self.pages[page][start..][..self.ends[2]]
    }

    /// Writes a slot that is in use, free, or the next.
    #[inline]
    pub(super) fn set(&mut self, slot: Slot, parts: Parts<'_>) {
        let (page, start) = self.place(slot);
        if self.pages.get(page).is_none_or(|page| page.len() == start) {
            self.grow(slot);
        }
        write_parts(&mut self.pages[page][start..][..self.ends[2]], parts);
    }

    #[cold]
    fn grow(&mut self, slot: Slot) {
        let (page, _) = self.place(slot);
        let length = self.bytes_for(slot as usize + 1) - self.bytes_for(page << self.page_bits);
        self.pages.resize_with(page + 1, Vec::new);
        let page = &mut self.pages[page];
        page.reserve_exact(length - page.len());
        page.resize(length, FREE);
    }

    /// How long the pages are together, once they hold `slots` slots.
    fn bytes_for(&self, slots: usize) -> usize {
        let page = 1 << self.page_bits;
        self.ends[2] * if (1..page).contains(&slots) { slots.next_power_of_two() } else { slots.next_multiple_of(page) }
    }

    pub(super) fn clear(&mut self, slot: Slot) {
        let (page, start) = self.place(slot);
        self.pages[page][start] = FREE;
    }

    pub(super) fn is_used(&self, slot: Slot) -> bool {
        self.row(slot)[0] != FREE
    }

    #[inline]
    pub(super) fn parts(&self, slot: Slot) -> Parts<'_> {
        let ([key, id, _], bytes) = (self.ends, self.row(slot));
        [&bytes[..key], &bytes[key..id], &bytes[id..]]
    }

    /// The reads are independent, so their misses overlap.
    pub(super) fn warm(&self, slots: &[Slot]) {
        black_box(slots.iter().map(|&slot| self.row(slot)).fold(0, |sum, row| sum ^ row[0] ^ row[row.len() - 1]));
    }

    /// The most that is allocated on the way to `slots` slots. The first page is copied as it grows.
    pub(super) fn growth(&self, slots: usize) -> usize {
        2 * self.bytes_for(slots).saturating_sub(self.bytes())
    }

    pub(super) fn bytes(&self) -> usize {
        self.pages.first().map_or(0, |first| first.len() * self.pages.len())
    }
}
