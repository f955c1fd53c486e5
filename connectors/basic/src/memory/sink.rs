//! The memory sink.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use parking_lot::Mutex;
use rillway_connector::versioned::Versioned;
use rillway_connector::{
    Commit, Contents, Epoch, Generation, OpenSink, OutputMode, Result, Sink, SinkContext, SinkDefinition, Staged,
    Writer,
};
use serde::{Deserialize, Serialize};

#[derive(Debug, Default)]
pub(super) struct Table {
    /// `None` until a job opens the sink.
    pub(super) visible: Option<Contents>,
    /// Publishing takes rows out of here, so publishing again finds none.
    staged: HashMap<Part, Vec<RecordBatch>>,
}

impl Table {
    fn show(&mut self, batches: Vec<RecordBatch>, replaces: bool) {
        let Some(visible) = &mut self.visible else { return };
        if replaces {
            visible.clear();
        }
        batches.into_iter().for_each(|rows| visible.push(rows));
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Part {
    query: String,
    generation: Generation,
    epoch: Epoch,
    task: usize,
}

impl Versioned for Part {
    const WHAT: &'static str = "staged part of a memory sink";
    const VERSION: u64 = 1;
}

#[derive(Clone)]
pub(super) struct MemorySink {
    pub(super) definition: SinkDefinition,
    pub(super) table: Arc<Mutex<Table>>,
}

#[async_trait]
impl Sink for MemorySink {
    fn describe(&self) -> String {
        format!("memory {}", self.definition.name)
    }

    fn can_forward(&self) -> bool {
        true
    }

    fn contents(&self) -> Option<Contents> {
        self.table.lock().visible.clone()
    }

    async fn open(&self, context: SinkContext) -> Result<Arc<dyn OpenSink>> {
        let (mut table, schema) = (self.table.lock(), &self.definition.schema);
        // Rows of other columns cannot share a snapshot with the new ones.
        let columns = |schema: &SchemaRef| {
            Vec::from_iter(schema.fields().iter().map(|it| (it.name().clone(), it.data_type().clone())))
        };
        if table.visible.as_ref().map(|rows| columns(rows.schema())) != Some(columns(schema)) {
            *table = Table { visible: Some(Contents::new(Arc::clone(schema))), ..Table::default() };
        }
        Ok(Arc::new(Run { sink: self.clone(), context }))
    }
}

struct Run {
    sink: MemorySink,
    context: SinkContext,
}

#[async_trait]
impl OpenSink for Run {
    async fn writer(&self, epoch: Epoch, task: usize) -> Result<Box<dyn Writer>> {
        let part = Part { query: self.context.query_id.clone(), generation: self.context.generation, epoch, task };
        Ok(Box::new(PartWriter { sink: self.sink.clone(), part, batches: Vec::new() }))
    }

    async fn publish(&self, commit: &Commit) -> Result<()> {
        let parts = commit.epochs.iter().flat_map(|epoch| &epoch.parts);
        let parts = parts.map(|part| Part::from_json(&part.0)).collect::<Result<Vec<_>>>()?;
        let mut table = self.sink.table.lock();
        for part in parts {
            if let Some(batches) = table.staged.remove(&part) {
                table.show(batches, self.sink.definition.mode == OutputMode::Complete);
            }
        }
        Ok(())
    }

    async fn abort(&self) -> Result<()> {
        let SinkContext { query_id, generation, .. } = &self.context;
        self.sink.table.lock().staged.retain(|part, _| part.query != *query_id || part.generation >= *generation);
        Ok(())
    }

    async fn forward(&self, rows: RecordBatch) -> Result<()> {
        self.sink.table.lock().show(vec![rows], false);
        Ok(())
    }
}

struct PartWriter {
    sink: MemorySink,
    part: Part,
    batches: Vec<RecordBatch>,
}

#[async_trait]
impl Writer for PartWriter {
    async fn write(&mut self, batch: RecordBatch) -> Result<()> {
        self.batches.extend(Some(batch).filter(|batch| batch.num_rows() > 0));
        Ok(())
    }

    async fn finish(self: Box<Self>) -> Result<Option<Staged>> {
        if self.batches.is_empty() && self.sink.definition.mode != OutputMode::Complete {
            return Ok(None);
        }
        let staged = Staged(self.part.to_json());
        self.sink.table.lock().staged.insert(self.part, self.batches);
        Ok(Some(staged))
    }
}
