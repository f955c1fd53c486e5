//! Hash indexes over slots.

use hashbrown::HashTable;

use super::records::{NONE, Slot};

/// Finds slots by a hash and a test. Entries keep their hash, so growing never reads a row.
#[derive(Default)]
pub(super) struct HashIndex {
    entries: HashTable<(u32, Slot)>,
}

/// The table picks a bucket by the low bits and a tag by the high ones, so both must vary.
fn widen(hash: u32) -> u64 {
    u64::from(hash).wrapping_mul(0x9E37_79B9_7F4A_7C15)
}

impl HashIndex {
    pub(super) fn find(&self, hash: u32, is_it: impl Fn(Slot) -> bool) -> Option<Slot> {
        self.entries.find(widen(hash), |&(stored, slot)| stored == hash && is_it(slot)).map(|&(_, slot)| slot)
    }

    pub(super) fn insert(&mut self, hash: u32, slot: Slot) {
        self.entries.insert_unique(widen(hash), (hash, slot), |&(hash, _)| widen(hash));
    }

    pub(super) fn remove(&mut self, hash: u32, slot: Slot) {
        if let Ok(entry) = self.entries.find_entry(widen(hash), |&(_, stored)| stored == slot) {
            entry.remove();
        }
    }

    pub(super) fn bytes(&self) -> usize {
        self.entries.allocation_size()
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

    pub(super) fn bytes(&self) -> usize {
        self.heads.bytes() + self.links.capacity() * size_of::<Link>()
    }
}
