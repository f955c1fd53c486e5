//! A store that remembers what changed since the last checkpoint.

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::SchemaRef;

use crate::{Backend, Found, Result, Store, TableSpec};

/// One step in the history of a table.
#[derive(Debug, Clone)]
pub enum Change {
    /// Whole rows were written.
    Put(RecordBatch),
    /// Rows were removed. The batch has their key and id columns.
    Delete(RecordBatch),
}

impl Change {
    /// The rows, which start with their key and id.
    pub fn rows(&self) -> &RecordBatch {
        match self {
            Self::Put(rows) | Self::Delete(rows) => rows,
        }
    }

    /// The same kind of change to other rows.
    #[must_use]
    pub fn with_rows(&self, rows: RecordBatch) -> Self {
        match self {
            Self::Put(_) => Self::Put(rows),
            Self::Delete(_) => Self::Delete(rows),
        }
    }
}

/// A [`Store`] with a journal. The journal shares the batches that were written, so it costs no copy.
pub struct Table {
    store: Box<dyn Store>,
    spec: TableSpec,
    identity: SchemaRef,
    journal: Vec<Change>,
}

impl Table {
    /// An empty table.
    pub fn new(spec: &TableSpec, backend: &dyn Backend) -> Result<Self> {
        let identity = spec.schema.project(&Vec::from_iter(0..spec.identity_columns()))?.into();
        Ok(Self { store: backend.create(spec)?, spec: spec.clone(), identity, journal: Vec::new() })
    }

    /// The table's shape.
    pub fn spec(&self) -> &TableSpec {
        &self.spec
    }

    /// The rows, for reading.
    pub fn store(&self) -> &dyn Store {
        self.store.as_ref()
    }

    /// See [`Store::get`].
    pub fn get(&self, keys: &[ArrayRef]) -> Result<Found> {
        if self.store.rows() == 0 {
            return Ok(Found { rows: RecordBatch::new_empty(self.spec.schema.clone()), keys: Vec::new() });
        }
        self.store.get(keys)
    }

    /// See [`Store::put`].
    pub fn put(&mut self, columns: Vec<ArrayRef>) -> Result<()> {
        self.record(Change::Put(RecordBatch::try_new(self.spec.schema.clone(), columns)?))
    }

    /// See [`Store::delete`]. Columns after the key and the id are ignored.
    pub fn delete(&mut self, columns: &[ArrayRef]) -> Result<()> {
        self.record(self.deletion(columns)?)
    }

    /// See [`Store::expire`].
    pub fn expire(&mut self, time: i64) -> Result<Option<RecordBatch>> {
        let expired = self.store.expire(time)?;
        self.record_removal(expired)
    }

    /// See [`Store::drain`].
    pub fn drain(&mut self) -> Result<Option<RecordBatch>> {
        let drained = self.store.drain()?;
        self.record_removal(drained)
    }

    /// Applies a change from a checkpoint, without journalling it.
    pub fn restore(&mut self, change: &Change) -> Result<()> {
        match change {
            Change::Put(rows) => self.store.put(rows),
            Change::Delete(rows) => self.store.delete(rows.columns()),
        }
    }

    /// The changes that have not been taken, oldest first.
    pub fn changes(&self) -> &[Change] {
        &self.journal
    }

    /// The changes since the last call, oldest first.
    pub fn take_changes(&mut self) -> Vec<Change> {
        std::mem::take(&mut self.journal)
    }

    fn deletion(&self, columns: &[ArrayRef]) -> Result<Change> {
        let identities = columns.iter().take(self.spec.identity_columns()).cloned().collect();
        Ok(Change::Delete(RecordBatch::try_new(self.identity.clone(), identities)?))
    }

    fn record_removal(&mut self, removed: Option<RecordBatch>) -> Result<Option<RecordBatch>> {
        if let Some(rows) = &removed {
            self.journal.push(self.deletion(rows.columns())?);
        }
        Ok(removed)
    }

    fn record(&mut self, change: Change) -> Result<()> {
        if change.rows().num_rows() > 0 {
            self.restore(&change)?;
            self.journal.push(change);
        }
        Ok(())
    }
}
