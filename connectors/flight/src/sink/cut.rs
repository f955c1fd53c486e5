//! Cuts an epoch's rows into pieces, each of which is one message to subscribers.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::compute::{cast, concat_batches};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use arrow::ipc::writer::StreamWriter;
use futures::TryStreamExt;
use rillway_connector::{BatchStream, Result};

/// Half of what gRPC clients accept by default.
const PIECE_BYTES: usize = 2 << 20;

/// `schema` with no dictionaries or views, whose slices are as large as the whole and which some clients cannot read.
pub(super) fn plain_schema(schema: &Schema) -> SchemaRef {
    Arc::new(Schema::new(Vec::from_iter(schema.fields().iter().map(|field| plain_field(field).with_nullable(true)))))
}

fn plain_field(field: &Field) -> Field {
    Field::new(field.name(), plain(field.data_type()), field.is_nullable())
}

fn plain(kind: &DataType) -> DataType {
    match kind {
        DataType::Dictionary(_, values) => plain(values),
        DataType::Utf8View => DataType::Utf8,
        DataType::BinaryView => DataType::Binary,
        DataType::List(item) => DataType::List(Arc::new(plain_field(item))),
        DataType::Map(entry, is_sorted) => DataType::Map(Arc::new(plain_field(entry)), *is_sorted),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(|field| plain_field(field)).collect()),
        other => other.clone(),
    }
}

/// `rows` with the names and types of `schema`.
pub(super) fn plain_rows(rows: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let columns = rows.columns().iter().zip(schema.fields()).map(|(column, field)| cast(column, field.data_type()));
    let count = RecordBatchOptions::new().with_row_count(Some(rows.num_rows()));
    Ok(RecordBatch::try_new_with_options(Arc::clone(schema), columns.collect::<Result<_, _>>()?, &count)?)
}

/// `rows` as an Arrow IPC stream.
pub(super) fn encode(rows: &RecordBatch) -> Result<Vec<u8>> {
    let mut writer = StreamWriter::try_new(Vec::new(), rows.schema_ref())?;
    writer.write(rows)?;
    Ok(writer.into_inner()?)
}

pub(super) struct Cutter {
    input: BatchStream,
    /// How many rows an earlier run has dealt with.
    skip: usize,
    /// Rows that each fit into a piece, with their size.
    parts: VecDeque<(RecordBatch, usize)>,
}

impl Cutter {
    pub(super) fn new(input: BatchStream, skip: usize) -> Self {
        Self { input, skip, parts: VecDeque::new() }
    }

    /// The next piece, and whether it is the last.
    pub(super) async fn next(&mut self) -> Result<Option<(RecordBatch, bool)>> {
        let (mut taken, mut bytes) = (Vec::new(), 0);
        while self.refill().await?
            && let Some((part, size)) = self.parts.pop_front_if(|(_, size)| bytes == 0 || bytes + *size <= PIECE_BYTES)
        {
            taken.push(part);
            bytes += size;
        }
        let Some(first) = taken.first() else { return Ok(None) };
        Ok(Some((concat_batches(first.schema_ref(), &taken)?, self.parts.is_empty())))
    }

    /// Whether any rows are left.
    async fn refill(&mut self) -> Result<bool> {
        while self.parts.is_empty() {
            let Some(batch) = self.input.try_next().await? else { return Ok(false) };
            self.divide(batch)?;
        }
        Ok(true)
    }

    /// Rows are skipped only after they are divided, so that every process comes to the same pieces.
    fn divide(&mut self, rows: RecordBatch) -> Result<()> {
        let count = rows.num_rows();
        if count <= self.skip {
            self.skip -= count;
            return Ok(());
        }
        let size = encode(&rows)?.len();
        if size <= PIECE_BYTES || count == 1 {
            let skipped = std::mem::take(&mut self.skip);
            self.parts.push_back((rows.slice(skipped, count - skipped), size));
            return Ok(());
        }
        let each = count.div_ceil(size.div_ceil(PIECE_BYTES));
        (0..count).step_by(each).try_for_each(|start| self.divide(rows.slice(start, each.min(count - start))))
    }
}
