//! Keeps a worker that wakes late from overwriting newer items.
//!
//! Some items of a second table say whose turn it is. A turn begins by raising them all, and each of its transactions
//! checks one. There are several because transactions that touch one item conflict.

use aws_sdk_dynamodb::error::SdkError;
use aws_sdk_dynamodb::operation::transact_write_items::TransactWriteItemsError;
use aws_sdk_dynamodb::types::{
    AttributeDefinition, AttributeValue, BillingMode, ConditionCheck, Delete, KeySchemaElement, KeyType, Put,
    ScalarAttributeType, TableStatus, TransactWriteItem, WriteRequest,
};
use futures::future::try_join_all;
use rillway_aws::{Fault, Turn, persist};
use rillway_connector::{Error, Result, Retry};

use crate::table::{Item, Table};

const DEFAULT_TABLE: &str = "rillway-fences";
const ITEMS: usize = 8;
const TURN: &str = "turn";
/// Starts each stored turn.
const VERSION: u8 = 1;
const PASSING: [&str; 3] = ["ProvisionedThroughputExceeded", "ThrottlingError", "TransactionConflict"];

pub(crate) struct Fence {
    table: String,
    /// The name of that table's key, and of the sink.
    key: String,
    sink: String,
}

impl Fence {
    /// The fence of `sink` in the table `name`, which is in the same region as `beside`.
    pub(crate) async fn find(beside: &Table, name: String, sink: &str) -> Result<Self> {
        let describe = || beside.client.describe_table().table_name(&name).send();
        let table = persist(Retry::AT_START, &format!("open the fence_table '{name}'"), describe).await?.table;
        let key = table.as_ref().and_then(|table| {
            let [key] = table.key_schema() else { return None };
            let definition = table.attribute_definitions().iter().find(|it| it.attribute_name == key.attribute_name)?;
            (definition.attribute_type.as_str() == "S").then(|| key.attribute_name.clone())
        });
        match key.filter(|key| key != TURN && name != beside.name) {
            Some(key) => Ok(Self { table: name, key, sink: sink.to_owned() }),
            None => Err(Error::Invalid(format!(
                "the fence_table '{name}' must be a table of its own, whose whole key is one string, such as `id`"
            ))),
        }
    }

    /// The fence of a sink that names no table for it.
    pub(crate) async fn by_default(beside: &Table, sink: &str) -> Result<Self> {
        let what = format!("create the table '{DEFAULT_TABLE}'");
        persist(beside.retry, &what, || provide(beside)).await.map_err(|cause| {
            Error::Invalid(format!(
                "on a cluster, writing {} takes a second table, and the worker {cause}. Or create one whose whole key \
                 is one string, and name it in fence_table",
                beside.title
            ))
        })?;
        Self::find(beside, DEFAULT_TABLE.to_owned(), sink).await
    }

    /// Makes `requests`, unless a later turn has begun.
    pub(crate) async fn write(
        &self,
        table: &Table,
        turn: &Turn,
        requests: Vec<Vec<WriteRequest>>,
        max_in_flight: usize,
    ) -> Result<()> {
        if requests.is_empty() {
            return Ok(());
        }
        let [run, commit, part] = turn.order;
        let commit = format!("{VERSION}-{run:020}-{commit:020}-");
        let own = &AttributeValue::S(format!("{commit}{part:020}"));
        let key = |number: usize| {
            Item::from([(self.key.clone(), AttributeValue::S(format!("{}/{}/{number}", turn.query_id, self.sink)))])
        };
        let raise = |number| {
            let put = Put::builder().table_name(&self.table).set_item(Some(key(number))).item(TURN, own.clone());
            let put = put.condition_expression("attribute_not_exists(#turn) OR #turn <= :turn");
            let put = put.expression_attribute_names("#turn", TURN).expression_attribute_values(":turn", own.clone());
            TransactWriteItem::builder().set_put(put.build().ok()).build()
        };
        let (requests, key, lanes) = (&requests, &key, max_in_flight.min(ITEMS));
        let lane = |number: usize| async move {
            let check = ConditionCheck::builder().table_name(&self.table).set_key(Some(key(number)));
            let check = check.condition_expression("#turn = :turn").expression_attribute_names("#turn", TURN);
            let check = check.expression_attribute_values(":turn", own.clone()).build().ok();
            let check = TransactWriteItem::builder().set_condition_check(check).build();
            for writes in requests.iter().skip(number).step_by(lanes) {
                let items = Vec::from_iter(writes.iter().map(|write| item_of(table, write)).chain([check.clone()]));
                if !transact(table, items).await? {
                    return Ok(false);
                }
            }
            Ok::<_, Error>(true)
        };
        if transact(table, (0..ITEMS).map(raise).collect()).await?
            && !try_join_all(Vec::from_iter((0..lanes).map(lane))).await?.contains(&false)
        {
            return Ok(());
        }
        // Another worker has sent these rows if it has gone on to a later part of the same commit.
        let get = || table.client.get_item().table_name(&self.table).set_key(Some(key(0))).consistent_read(true).send();
        let found = persist(table.retry, &format!("read the fence_table '{}'", self.table), get).await?.item;
        match found.as_ref().and_then(|item| item.get(TURN)?.as_s().ok()) {
            Some(theirs) if theirs.starts_with(&commit) => Ok(()),
            _ => Err(Error::Failed(format!(
                "the fence_table '{}' says that a later run or commit has written {}. If the checkpoint was restored \
                 from a backup, delete the items there that start with {}",
                self.table, table.title, turn.query_id
            ))),
        }
    }
}

/// Succeeds once the default table can be used, and creates it if it is missing.
async fn provide(beside: &Table) -> Result<(), Fault> {
    let table = match beside.client.describe_table().table_name(DEFAULT_TABLE).send().await {
        Ok(answer) => answer.table,
        Err(error) if error.as_service_error().is_some_and(|it| it.is_resource_not_found_exception()) => {
            let key = KeySchemaElement::builder().attribute_name("id").key_type(KeyType::Hash).build();
            let column = AttributeDefinition::builder().attribute_name("id").attribute_type(ScalarAttributeType::S);
            let create = beside.client.create_table().table_name(DEFAULT_TABLE);
            let create = create.set_key_schema(key.ok().map(|key| vec![key]));
            let create = create.set_attribute_definitions(column.build().ok().map(|column| vec![column]));
            match create.billing_mode(BillingMode::PayPerRequest).send().await {
                Ok(answer) => {
                    tracing::warn!(
                        "created the table '{DEFAULT_TABLE}', which keeps late workers from {}",
                        beside.title
                    );
                    answer.table_description
                }
                Err(error) if error.as_service_error().is_some_and(|it| it.is_resource_in_use_exception()) => None,
                Err(error) => return Err(error.into()),
            }
        }
        Err(error) => return Err(error.into()),
    };
    match table.and_then(|table| table.table_status) {
        None | Some(TableStatus::Creating) => Err(Fault::passing("it is still being created")),
        Some(_) => Ok(()),
    }
}

fn item_of(table: &Table, write: &WriteRequest) -> TransactWriteItem {
    let put = write.put_request().map(|put| Put::builder().table_name(&table.name).set_item(Some(put.item.clone())));
    let delete =
        write.delete_request().map(|it| Delete::builder().table_name(&table.name).set_key(Some(it.key.clone())));
    let (put, delete) = (put.and_then(|put| put.build().ok()), delete.and_then(|delete| delete.build().ok()));
    TransactWriteItem::builder().set_put(put).set_delete(delete).build()
}

/// Says whether the conditions of `items` held.
async fn transact(table: &Table, items: Vec<TransactWriteItem>) -> Result<bool> {
    let call = || {
        let answer = table.client.transact_write_items().set_transact_items(Some(items.clone())).send();
        async { answer.await.map(|_| true).or_else(sort) }
    };
    persist(table.retry, &format!("write to {}", table.title), call).await
}

fn sort(error: SdkError<TransactWriteItemsError>) -> Result<bool, Fault> {
    let reasons = match error.as_service_error() {
        Some(TransactWriteItemsError::TransactionCanceledException(cause)) => cause.cancellation_reasons(),
        _ => &[],
    };
    let has = |code: &str| reasons.iter().any(|reason| reason.code() == Some(code));
    match PASSING.into_iter().find(|code| has(code)) {
        _ if has("ConditionalCheckFailed") => Ok(false),
        Some(code) => Err(Fault::passing(format!("{code}. Add capacity, or raise retry_timeout"))),
        None => Err(error.into()),
    }
}
