//! The sink: each row puts or deletes the item of its key.

use std::collections::HashMap;
use std::sync::OnceLock;

use arrow::array::{AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Schema};
use async_trait::async_trait;
use aws_sdk_dynamodb::types::{DeleteRequest, PutRequest, WriteRequest};
use futures::{StreamExt, TryStreamExt, stream};
use rillway_aws::{Fault, Target, Turn, attempt};
use rillway_connector::{AtOnce, Error, Options, OutputMode, Result, SinkDefinition};

use crate::fence::Fence;
use crate::table::{Item, Table, identity};
use crate::{encode, types};

/// DynamoDB's limits on a request and on an item.
const MAX_WRITES: usize = 25;
const MAX_ITEM_BYTES: usize = 400 << 10;
/// Keeps a request under 16 MB even if JSON spells each byte with six.
const MAX_REQUEST_BYTES: usize = 2 << 20;

const DEFAULT_IN_FLIGHT: u64 = 16;
const OP: &str = "_op";

pub(crate) struct Upserts {
    table: Table,
    /// The names of the columns, with `_op` last in a changelog.
    names: Vec<String>,
    max_in_flight: usize,
    name: String,
    /// Such rows have no turns.
    is_at_once: bool,
    fence: OnceLock<Fence>,
}

struct Write {
    /// For a delete, only the key.
    item: Item,
    is_delete: bool,
    size: usize,
}

impl Upserts {
    pub(crate) async fn new(definition: &SinkDefinition, options: &mut Options) -> Result<Self> {
        if definition.mode == OutputMode::Complete {
            return Err(Error::Invalid(
                "a DynamoDB table cannot be replaced as a whole. Set output_mode = 'changelog', which leaves the same \
                 items"
                    .into(),
            ));
        }
        let (fields, is_changelog) = (definition.schema.fields(), definition.mode == OutputMode::Changelog);
        let names = Vec::from_iter(fields.iter().map(|field| field.name().clone()));
        for (index, field) in fields.iter().enumerate() {
            types::check(field)?;
            let is_sign = is_changelog && index + 1 == names.len();
            if names[..index].contains(field.name()) || (field.name() == OP && !is_sign) {
                return Err(Error::Invalid(format!("the name of the column `{}` is taken. Rename it", field.name())));
            }
        }
        let given = definition.key_columns(options)?;
        given.as_deref().map(|key| definition.check_upsert_key(key)).transpose()?;
        let max_in_flight = options.positive("max_in_flight")?.unwrap_or(DEFAULT_IN_FLIGHT) as usize;
        let fence_table = options.text("fence_table");
        let is_at_once = AtOnce::is_chosen(options)?;

        let table = Table::find(options).await?;
        let key = table.key_columns(&definition.schema, table.key.len())?;
        if given.is_some_and(|given| given.len() != key.len() || given.iter().any(|column| !key.contains(column))) {
            return Err(Error::Invalid(format!(
                "the option `key` differs from the key of {}, which is '{}'. Use a table with the result's key",
                table.title,
                table.key_names()
            )));
        }
        definition.check_upsert_key(&key)?;
        let fence = match fence_table {
            Some(name) => Fence::find(&table, name, &definition.name).await?.into(),
            None => OnceLock::new(),
        };
        Ok(Self { table, names, max_in_flight, name: definition.name.clone(), is_at_once, fence })
    }

    /// A batch is read by its own names, as it may have been staged by an earlier version of the job.
    fn writes(&self, batch: &RecordBatch) -> Result<Vec<Write>> {
        let refusal = |reason: String| Error::Failed(format!("cannot write a row to {}: {reason}", self.table.title));
        let signs = batch.column_by_name(OP).map(|signs| cast(signs, &DataType::Utf8)).transpose()?;
        let mut columns = Vec::new();
        for (field, column) in batch.schema_ref().fields().iter().zip(batch.columns()) {
            let is_key = self.table.key.iter().any(|part| &part.name == field.name());
            if field.name() != OP {
                columns.push((field.name(), is_key, encode::encoder(column).map_err(refusal)?));
            }
        }
        let write = |row| {
            let is_delete = signs.as_ref().is_some_and(|signs| signs.as_string::<i32>().value(row) == "-");
            let (mut item, mut size) = (Item::with_capacity(columns.len()), 0);
            for (name, _, value) in columns.iter().filter(|(_, is_key, _)| *is_key || !is_delete) {
                let value = value(row).map_err(|reason| refusal(format!("in the column `{name}`, {reason}")))?;
                if !value.is_null() {
                    size += name.len() + encode::size(&value);
                    item.insert((*name).clone(), value);
                }
            }
            for part in &self.table.key {
                if let Some(objection) = part.objection(item.get(&part.name)) {
                    let name = &part.name;
                    return Err(refusal(format!("its key `{name}` {objection}. Filter out or change such rows")));
                }
            }
            if size > MAX_ITEM_BYTES {
                let key = self.table.show_key(&item);
                return Err(refusal(format!("the item with {key} has {size} bytes, over 400 KB. Select less")));
            }
            Ok(Write { item, is_delete, size })
        };
        (0..batch.num_rows()).map(write).collect()
    }

    /// The last write of each key. As no key comes twice, the requests may run in any order.
    fn requests(&self, batches: &[RecordBatch]) -> Result<Vec<Vec<WriteRequest>>> {
        let mut last = HashMap::new();
        for batch in batches {
            for write in self.writes(batch)? {
                let key = Vec::from_iter(self.table.key.iter().map(|part| identity(&write.item[&part.name])));
                last.insert(key, write);
            }
        }
        let (mut requests, mut bytes) = (Vec::<Vec<_>>::new(), 0);
        for Write { item, is_delete, size } in last.into_values() {
            let request = if is_delete {
                WriteRequest::builder().set_delete_request(DeleteRequest::builder().set_key(Some(item)).build().ok())
            } else {
                WriteRequest::builder().set_put_request(PutRequest::builder().set_item(Some(item)).build().ok())
            };
            bytes += size;
            match requests.last_mut().filter(|last| last.len() < MAX_WRITES && bytes <= MAX_REQUEST_BYTES) {
                Some(last) => last.push(request.build()),
                None => {
                    requests.push(vec![request.build()]);
                    bytes = size;
                }
            }
        }
        Ok(requests)
    }

    async fn write_all(&self, mut writes: Vec<WriteRequest>) -> Result<()> {
        let Table { client, name, retry, title, .. } = &self.table;
        let what = format!("write to {title}");
        let mut attempts = retry.attempts(&what);
        loop {
            let fault =
                match attempt(*retry, client.batch_write_item().request_items(name, writes.clone()).send()).await {
                    Err(fault) => fault,
                    Ok(answer) => {
                        let left = Vec::from_iter(answer.unprocessed_items.unwrap_or_default().into_values().flatten());
                        if left.is_empty() {
                            return Ok(());
                        }
                        if left.len() < writes.len() {
                            attempts.succeeded();
                        }
                        writes = left;
                        Fault::passing("items stay unprocessed. Add capacity, or raise retry_timeout")
                    }
                };
            fault.wait_out(&what, &mut attempts).await?;
        }
    }
}

#[async_trait]
impl Target for Upserts {
    async fn guard_turns(&self) -> Result<()> {
        if self.fence.get().is_none() && !self.is_at_once {
            let fence = Fence::by_default(&self.table, &self.name).await?;
            self.fence.get_or_init(|| fence);
        }
        Ok(())
    }

    fn describe(&self) -> String {
        format!("dynamodb {}", self.table.name)
    }

    fn prepare(&self, rows: RecordBatch) -> Result<RecordBatch> {
        let fields = rows.schema_ref().fields().iter().zip(&self.names);
        let fields = Vec::from_iter(fields.map(|(field, name)| field.as_ref().clone().with_name(name)));
        let named = RecordBatch::try_new(Schema::new(fields).into(), rows.columns().to_vec())?;
        self.writes(&named)?;
        Ok(named)
    }

    async fn send(&self, batches: &[RecordBatch]) -> Result<()> {
        let requests = stream::iter(self.requests(batches)?).map(Ok);
        requests.try_for_each_concurrent(self.max_in_flight, |writes| self.write_all(writes)).await
    }

    async fn send_in_turn(&self, turn: &Turn, batches: &[RecordBatch]) -> Result<()> {
        match self.fence.get() {
            Some(fence) => fence.write(&self.table, turn, self.requests(batches)?, self.max_in_flight).await,
            None => self.send(batches).await,
        }
    }
}
