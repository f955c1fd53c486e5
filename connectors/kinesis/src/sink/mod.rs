//! The sink: rows to messages with partition keys.

mod put;
mod records;

use std::fmt::Write;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringArray, StringBuilder};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use md5::{Digest, Md5};
use rillway_aws::Target;
use rillway_connector::{Error, Options, OutputMode, Result, Retry, SinkDefinition};
use rillway_formats::{Format, WriteFormat};

use self::records::{RANDOM_KEY_BYTES, Record};
use crate::stream::Stream;

const DEFAULT_IN_FLIGHT: u64 = 8;
/// The service's limit.
const MAX_KEY_CHARS: usize = 256;

pub(crate) struct Producer {
    stream: Stream,
    format: WriteFormat,
    /// The columns of the partition key. Without any, keys are random.
    key: Option<Vec<usize>>,
    /// The columns that make a record's data.
    data: Vec<usize>,
    is_ordered: bool,
    aggregates: bool,
    max_in_flight: usize,
    max_record_bytes: usize,
}

impl Producer {
    pub(crate) async fn new(definition: &SinkDefinition, options: &mut Options) -> Result<Self> {
        let (format, width) = (Format::from_options(options)?, definition.schema.fields().len());
        // Text has room for one column, so beside another the key's are left out.
        let left_out = definition.key_columns(options)?.filter(|key| format == Format::Text && key.len() < width);
        let data = Vec::from_iter((0..width).filter(|column| left_out.iter().flatten().all(|key| key != column)));
        let schema = Arc::new(definition.schema.project(&data)?);
        let format = WriteFormat::for_messages(format, options, schema, &definition.time_zone)?;
        // A row that changes must stay in one shard, or a reader could not tell which version is the last.
        let own_key = match definition.mode {
            OutputMode::Append => None,
            OutputMode::Update | OutputMode::Complete => definition.key.clone(),
            OutputMode::Changelog => {
                let all_but_sign = 0..definition.schema.fields().len().saturating_sub(1);
                definition.key.clone().or(Some(all_but_sign.collect()))
            }
        };
        let key = definition.key_columns(options)?.or(own_key);
        let is_ordered = options.flag("ordered")?.unwrap_or(key.is_some() && definition.mode != OutputMode::Append);
        if is_ordered && key.is_none() {
            return Err(Error::Invalid("rows are ordered only within a partition key. Add key = '…'".into()));
        }
        let aggregates = options.flag("aggregate")?.unwrap_or(false);
        let max_in_flight = options.positive("max_in_flight")?.unwrap_or(DEFAULT_IN_FLIGHT) as usize;
        let stream = Stream::read(options).await?;
        let max_record_bytes = stream.describe(Retry::AT_START).await?.max_record_bytes;
        Ok(Self { stream, format, key, data, is_ordered, aggregates, max_in_flight, max_record_bytes })
    }
}

/// The values of `columns` joined by commas, made to fit the 1 to 256 characters of a partition key.
fn partition_keys(rows: &RecordBatch, columns: &[usize]) -> Result<StringArray> {
    let options = FormatOptions::new().with_null("null");
    let columns = columns.iter().map(|&column| ArrayFormatter::try_new(rows.column(column), &options));
    let (columns, mut keys, mut key) = (columns.collect::<Result<Vec<_>, _>>()?, StringBuilder::new(), String::new());
    for row in 0..rows.num_rows() {
        key.clear();
        for (index, column) in columns.iter().enumerate() {
            key.extend((index > 0).then_some(','));
            column.value(row).write(&mut key)?;
        }
        if key.is_empty() || key.encode_utf16().count() > MAX_KEY_CHARS {
            let digest = Md5::digest(&key);
            key.clear();
            let _ = write!(key, "{digest:x}");
        }
        keys.append_value(&key);
    }
    Ok(keys.finish())
}

#[async_trait]
impl Target for Producer {
    fn describe(&self) -> String {
        format!("kinesis {} ({})", self.stream.given, self.format.format().name())
    }

    /// Gives the columns `key`, which is null for a random one, and `data`.
    fn prepare(&self, rows: RecordBatch) -> Result<RecordBatch> {
        let data = self.format.messages(&rows.project(&self.data)?)?;
        let keys = match &self.key {
            Some(columns) => partition_keys(&rows, columns)?,
            None => StringArray::new_null(data.len()),
        };
        for (key, data) in keys.iter().zip(&data) {
            let bytes = key.map_or(RANDOM_KEY_BYTES, str::len) + data.map_or(0, <[u8]>::len);
            if bytes > self.max_record_bytes {
                return Err(Error::Failed(format!(
                    "cannot write a row to {}: with its key it has {bytes} bytes, and a record may have {}. Select \
                     less, or raise the stream's maximum record size",
                    self.stream.title, self.max_record_bytes
                )));
            }
        }
        let columns: [(_, ArrayRef, _); 2] = [("key", Arc::new(keys), true), ("data", Arc::new(data), true)];
        Ok(RecordBatch::try_from_iter_with_nullable(columns)?)
    }

    async fn send(&self, batches: &[RecordBatch]) -> Result<()> {
        let mut messages = Vec::new();
        for batch in batches {
            let keys = batch.column_by_name("key").and_then(|keys| keys.as_string_opt::<i32>());
            let data = batch.column_by_name("data").and_then(|data| data.as_binary_opt::<i32>());
            let Some((keys, data)) = keys.zip(data) else {
                return Err(Error::Invalid(
                    "the checkpoint holds rows that another connector has yet to write. Run the job once more with it"
                        .into(),
                ));
            };
            messages.extend(keys.iter().zip(data.iter().map(Option::unwrap_or_default)));
        }
        let records = if self.aggregates { Record::aggregated(messages) } else { Record::plain(messages) };
        for wave in if self.is_ordered { records::waves(records) } else { vec![records] } {
            let requests = stream::iter(records::requests(wave)).map(Ok);
            requests.try_for_each_concurrent(self.max_in_flight, |records| put::put_all(&self.stream, records)).await?;
        }
        Ok(())
    }
}
