//! Hash indexes over slots.

use super::budget::growth;
use super::records::{NONE, Slot};

/// Finds slots by a hash and a test, by linear probing.
///
/// A look-up reads one place that follows from the hash alone, so a batch can fetch all its places at once. Entries
/// keep their hash and lie in its order, so growing is one sequential pass that reads no row.
pub(super) struct HashIndex {
    /// A power of two of entries, at most three quarters of them in use.
    entries: Vec<Entry>,
    used: usize,
}

#[derive(Clone, Copy)]
struct Entry {
    hash: u32,
    slot: Slot,
}

const VACANT: Entry = Entry { hash: 0, slot: NONE };

impl Default for HashIndex {
    fn default() -> Self {
        Self { entries: vec![VACANT; 8], used: 0 }
    }
}

impl HashIndex {
    #[inline]
    fn home(&self, hash: u32) -> usize {
        ((u64::from(hash) * self.entries.len() as u64) >> 32) as usize
    }

    #[inline]
    fn after(&self, place: usize) -> usize {
        (place + 1) & (self.entries.len() - 1)
    }

    /// The first place from the home of `hash` on that is vacant or holds an entry that `is_it`.
    #[inline(always)]
    fn probe(&self, hash: u32, is_it: impl Fn(Entry) -> bool) -> usize {
        let mut place = self.home(hash);
        while self.entries[place].slot != NONE && !is_it(self.entries[place]) {
            place = self.after(place);
        }
        place
    }

    /// Reads the place where a look-up of `hash` starts, to bring it into the cache.
    #[inline]
    pub(super) fn touch(&self, hash: u32) -> u32 {
        self.entries[self.home(hash)].slot
    }

    /// The slot that `hash` is likely to find, judged by the first few places. It may be `NONE`, or miss one.
    #[inline]
    pub(super) fn guess(&self, hash: u32) -> Slot {
        let (home, last) = (self.home(hash), self.entries.len() - 1);
        let slot_at = |entry: Entry| std::hint::select_unpredictable(entry.hash == hash, entry.slot, NONE);
        (0..4).fold(NONE, |slot, step| slot.min(slot_at(self.entries[(home + step) & last])))
    }

    #[inline(always)]
    pub(super) fn find(&self, hash: u32, is_it: impl Fn(Slot) -> bool) -> Option<Slot> {
        Some(self.entries[self.probe(hash, |entry| entry.hash == hash && is_it(entry.slot))].slot)
            .filter(|&slot| slot != NONE)
    }

    #[inline]
    pub(super) fn insert(&mut self, hash: u32, slot: Slot) {
        if self.used * 4 >= self.entries.len() * 3 {
            self.double();
        }
        self.place(Entry { hash, slot });
        self.used += 1;
    }

    #[cold]
    fn double(&mut self) {
        let larger = vec![VACANT; self.entries.len() * 2];
        let entries = std::mem::replace(&mut self.entries, larger);
        entries.into_iter().filter(|entry| entry.slot != NONE).for_each(|entry| self.place(entry));
    }

    #[inline]
    fn place(&mut self, entry: Entry) {
        let place = self.probe(entry.hash, |_| false);
        self.entries[place] = entry;
    }

    pub(super) fn remove(&mut self, hash: u32, slot: Slot) {
        let mut gap = self.probe(hash, |entry| entry.slot == slot);
        if self.entries[gap].slot == NONE {
            return;
        }
        // Each later entry of the run moves into the gap, unless that would put it before its home.
        let (mut next, mask) = (self.after(gap), self.entries.len() - 1);
        while self.entries[next].slot != NONE {
            if next.wrapping_sub(self.home(self.entries[next].hash)) & mask >= next.wrapping_sub(gap) & mask {
                self.entries[gap] = self.entries[next];
                gap = next;
            }
            next = self.after(next);
        }
        self.entries[gap] = VACANT;
        self.used -= 1;
    }

    /// The most that `rows` inserts allocate. The old entries are freed only once the new ones are filled.
    pub(super) fn growth(&self, rows: usize) -> usize {
        let needed = ((self.used + rows) * 4).div_ceil(3);
        if needed <= self.entries.len() { 0 } else { needed.next_power_of_two() * size_of::<Entry>() }
    }

    pub(super) fn bytes(&self) -> usize {
        self.entries.len() * size_of::<Entry>()
    }
}

/// Links the slots of each key, for tables where a key has many rows.
#[derive(Default)]
pub(super) struct Chains {
    pub(super) heads: HashIndex,
    links: Vec<Link>,
}

#[derive(Clone, Copy)]
struct Link {
    previous: Slot,
    next: Slot,
}

impl Chains {
    /// Adds `slot` to the chain that starts at `head`, or starts a chain with it.
    pub(super) fn add(&mut self, key_hash: u32, head: Option<Slot>, slot: Slot) {
        let mut link = Link { previous: NONE, next: NONE };
        if self.links.len() <= slot as usize {
            self.links.resize(slot as usize + 1, link);
        }
        if let Some(head) = head {
            link = Link { previous: head, next: std::mem::replace(&mut self.links[head as usize].next, slot) };
            if link.next != NONE {
                self.links[link.next as usize].previous = slot;
            }
        } else {
            self.heads.insert(key_hash, slot);
        }
        self.links[slot as usize] = link;
    }

    pub(super) fn remove(&mut self, key_hash: u32, slot: Slot) {
        let Link { previous, next } = self.links[slot as usize];
        if next != NONE {
            self.links[next as usize].previous = previous;
        }
        if previous != NONE {
            self.links[previous as usize].next = next;
            return;
        }
        self.heads.remove(key_hash, slot);
        if next != NONE {
            self.heads.insert(key_hash, next);
        }
    }

    pub(super) fn from(&self, head: Slot) -> impl Iterator<Item = Slot> + '_ {
        std::iter::successors(Some(head), |&slot| Some(self.links[slot as usize].next).filter(|&next| next != NONE))
    }

    /// The most that adding `rows` rows allocates, after which there are `slots` slots.
    pub(super) fn growth(&self, rows: usize, slots: usize) -> usize {
        self.heads.growth(rows) + growth(&self.links, slots)
    }

    pub(super) fn bytes(&self) -> usize {
        self.heads.bytes() + self.links.capacity() * size_of::<Link>()
    }
}
