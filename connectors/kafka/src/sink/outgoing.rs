//! Rows as messages, ready for a producer.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, AsArray, BinaryArray, Int32Array, Int64Array, ListArray, StringArray};
use rdkafka::message::{Header, OwnedHeaders};

use super::outbox::{Outbox, Record};
use crate::client::{Attempt, Fault, Ticket};

/// How many bytes of deleted rows are held back at most.
const MOST_HELD: usize = 32 << 20;

pub(super) enum Destination {
    All(Arc<str>),
    /// With no nulls.
    Each(StringArray),
}

pub(super) struct Outgoing {
    pub(super) topic: Destination,
    pub(super) keys: Option<BinaryArray>,
    /// Null for a tombstone.
    pub(super) values: BinaryArray,
    pub(super) partitions: Option<Int32Array>,
    /// In milliseconds.
    pub(super) timestamps: Option<Int64Array>,
    /// Structs of a string and bytes.
    pub(super) headers: Option<ListArray>,
    /// Whether a tombstone is pointless if a later message has its key.
    pub(super) is_upsert: bool,
}

impl Outgoing {
    pub(super) fn count(&self) -> usize {
        self.values.len()
    }

    /// About how many bytes it holds.
    pub(super) fn memory(&self) -> usize {
        let keys = self.keys.as_ref().map_or(0, Array::get_array_memory_size);
        let headers = self.headers.as_ref().map_or(0, Array::get_array_memory_size);
        size_of::<Self>() + self.values.get_array_memory_size() + keys + headers
    }

    #[inline]
    pub(super) fn record(&self, row: usize, ticket: Arc<Ticket>) -> Attempt<Record<'_>> {
        let number = |numbers: &Int32Array| numbers.is_valid(row).then(|| numbers.value(row));
        let millis = |millis: &Int64Array| millis.is_valid(row).then(|| millis.value(row));
        Ok(Record {
            topic: match &self.topic {
                Destination::All(topic) => topic,
                Destination::Each(topics) => topics.value(row),
            },
            partition: self.partitions.as_ref().and_then(number),
            payload: bytes(&self.values, row),
            key: self.key(row),
            timestamp: self.timestamps.as_ref().and_then(millis),
            headers: self.headers.as_ref().filter(|it| it.is_valid(row)).map(|it| headers(it, row)).transpose()?,
            delivery_opaque: ticket,
        })
    }

    fn key(&self, row: usize) -> Option<&[u8]> {
        bytes(self.keys.as_ref()?, row)
    }
}

fn bytes(array: &BinaryArray, row: usize) -> Option<&[u8]> {
    array.is_valid(row).then(|| array.value(row))
}

fn headers(lists: &ListArray, row: usize) -> Attempt<OwnedHeaders> {
    let entries = lists.values().as_struct();
    let (names, values) = (entries.column(0).as_string::<i32>(), entries.column(1).as_binary::<i32>());
    let range = lists.value_offsets()[row] as usize..lists.value_offsets()[row + 1] as usize;
    range.clone().try_fold(OwnedHeaders::new_with_capacity(range.len()), |headers, entry| {
        if entries.is_null(entry) || names.is_null(entry) {
            return Err(Fault::lasting("a header has no name. Leave such headers out"));
        }
        Ok(headers.insert(Header { key: names.value(entry), value: bytes(values, entry) }))
    })
}

/// Deletes that wait for the end of their transaction. An update is a delete and then an insert, and a reader should
/// not see its key vanish between the two.
#[derive(Default)]
pub(super) struct Tombstones {
    by_key: BTreeMap<Option<Vec<u8>>, (Arc<Outgoing>, usize)>,
    bytes: usize,
}

impl Tombstones {
    /// Holds the tombstones of `messages`, drops those that its other messages replace, and gives the rows to send.
    pub(super) fn hold_back(&mut self, messages: &Arc<Outgoing>) -> Vec<usize> {
        let mut rows = Vec::from_iter(0..messages.count());
        if !messages.is_upsert || (self.by_key.is_empty() && messages.values.null_count() == 0) {
            return rows;
        }
        if messages.values.null_count() > 0 {
            self.bytes += messages.values.get_buffer_memory_size() + 100 * messages.values.null_count();
        }
        rows.retain(|&row| {
            let (key, is_delete) = (messages.key(row).map(<[u8]>::to_vec), messages.values.is_null(row));
            match is_delete {
                true => self.by_key.insert(key, (Arc::clone(messages), row)),
                false => self.by_key.remove(&key),
            };
            !is_delete
        });
        rows
    }

    pub(super) fn is_full(&self) -> bool {
        self.bytes > MOST_HELD
    }

    pub(super) async fn send(&mut self, outbox: &Outbox) -> Attempt<()> {
        for (messages, row) in std::mem::take(self).by_key.into_values() {
            outbox.send(&messages, std::iter::once(row)).await?;
        }
        Ok(())
    }
}
