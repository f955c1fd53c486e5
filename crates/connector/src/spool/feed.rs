//! What a system that cannot replay implements.

use std::net::IpAddr;
use std::ops::Range;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use xxhash_rust::xxh3::xxh3_128;

use crate::{Hosted, Result, Scan, Seat, Whereabouts};

/// An input that hands over each message and then forgets it. [`Spool`](super::Spool) makes it a
/// [`Source`](crate::Source).
#[async_trait]
pub trait Feed: Send + Sync + 'static {
    /// See [`Source::schema`](crate::Source::schema).
    fn schema(&self) -> SchemaRef;

    /// See [`Source::describe`](crate::Source::describe).
    fn describe(&self) -> String;

    /// What a checkpoint knows the input by. It must change whenever stored records or ids would mean something else,
    /// and it holds no secret.
    fn identity(&self) -> String;

    /// See [`Source::is_changelog`](crate::Source::is_changelog).
    fn is_changelog(&self) -> bool {
        false
    }

    /// Whether each message goes to only one of those who connect. Such a feed refuses a second query and a batch run.
    fn is_exclusive(&self) -> bool {
        true
    }

    /// Where a cluster connects from. [`Seat::AnyWorker`] suits a system that sends again what was not acknowledged.
    fn seat(&self) -> Seat {
        Seat::Driver
    }

    /// Reaches the system. The checkpoint may still be another run's, so nothing is acknowledged yet.
    async fn connect(&self) -> Result<Box<dyn Inbox>>;

    /// See [`Source::open_on_worker`](crate::Source::open_on_worker).
    async fn connect_on_worker(&self, _host: IpAddr) -> Result<Hosted<Box<dyn Inbox>>> {
        self.connect().await.map(Hosted::new)
    }

    /// See [`Source::refer_clients`](crate::Source::refer_clients).
    async fn refer_clients(&self, _to: Whereabouts) -> Result<()> {
        Ok(())
    }

    /// Turns up to 8,192 stored records into the scan's columns, and gives bad ones to its report. Records are decoded
    /// only now so that a corrected job can read what an earlier one stored.
    fn decode(&self, records: &RecordBatch, scan: &Scan) -> Result<Vec<RecordBatch>>;
}

/// One run's connection to a [`Feed`].
#[async_trait]
pub trait Inbox: Send {
    /// Waits for messages, and gives those that have arrived, up to a few megabytes: each call costs one durable write.
    /// `None` ends the input. Dropping the future loses nothing.
    async fn receive(&mut self) -> Result<Option<Messages>>;

    /// Says that every message received so far is durable, or repeats one that is.
    async fn acknowledge(&mut self) -> Result<()>;

    /// Makes `receive` give `None` once it has given what exists now.
    fn freeze(&mut self);
}

/// Messages as they are to be stored: records in any columns that [`Feed::decode`] knows.
#[derive(Debug)]
pub struct Messages {
    pub(super) records: RecordBatch,
    pub(super) ids: Vec<(Id, Range<usize>)>,
}

/// The hash of a message's id. It is stored, so the function is part of the format.
pub(super) type Id = u128;

impl Messages {
    /// Records without ids, which are never taken for repeats.
    pub fn new(records: RecordBatch) -> Self {
        Self { records, ids: Vec::new() }
    }

    /// Says that `records` make up the message `id`. They are dropped if that id has been seen.
    ///
    /// # Panics
    ///
    /// If there are no such records.
    pub fn identify(&mut self, id: &[u8], records: Range<usize>) {
        assert!(records.start <= records.end && records.end <= self.records.num_rows(), "no records {records:?}");
        self.ids.push((xxh3_128(id), records));
    }
}
