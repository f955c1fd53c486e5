//! The rows of a sink that keeps them in this process.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;

/// Batches are shared in pages of this many, so that a clone costs little however many epochs made them.
const PAGE_BATCHES: usize = 512;

/// What a sink holds as of one commit. A clone shares the rows, and does not see those that are added later.
#[derive(Debug, Clone)]
pub struct Contents {
    schema: SchemaRef,
    pages: Vec<Arc<Vec<RecordBatch>>>,
}

impl Contents {
    /// No rows of these columns.
    pub fn new(schema: SchemaRef) -> Self {
        Self { schema, pages: Vec::new() }
    }

    /// The columns.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// Adds rows after the others.
    pub fn push(&mut self, rows: RecordBatch) {
        match self.pages.last_mut().filter(|page| page.len() < PAGE_BATCHES) {
            Some(page) => Arc::make_mut(page).push(rows),
            None => self.pages.push(Arc::new(vec![rows])),
        }
    }

    /// Removes all rows.
    pub fn clear(&mut self) {
        self.pages.clear();
    }

    /// The rows, in the order in which they were added.
    pub fn into_batches(self) -> impl Iterator<Item = RecordBatch> + Send {
        self.pages.into_iter().flat_map(Arc::unwrap_or_clone)
    }
}
