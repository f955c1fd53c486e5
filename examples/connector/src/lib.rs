#![doc = include_str!("../README.md")]

mod sink;
mod source;

use std::sync::Arc;

use arrow::datatypes::DataType::{Int64, Utf8};
use async_trait::async_trait;
use rillway_connector::*;
use rillway_storage::Folder;

/// Serves `connector = 'mailbox'`.
#[derive(Debug, Default)]
pub struct MailboxConnector;

#[async_trait]
impl Connector for MailboxConnector {
    fn name(&self) -> &str {
        "mailbox"
    }

    async fn source(&self, definition: &SourceDefinition, options: &mut Options) -> Result<Arc<dyn Source>> {
        if !definition.columns.is_empty() {
            return Err(Error::Invalid("this source has the columns `id` and `text`. Declare none".into()));
        }
        Ok(Arc::new(Numbered::new(source::Inbox(Folder::open(&options.required("path")?)?))))
    }

    async fn sink(&self, definition: &SinkDefinition, options: &mut Options) -> Result<Arc<dyn Sink>> {
        let types = definition.schema.fields().iter().map(|field| field.data_type());
        if !types.eq([&Int64, &Utf8]) || definition.mode != OutputMode::Append {
            return Err(Error::Invalid("this sink appends a BIGINT and a STRING. Select those two".into()));
        }
        Ok(Arc::new(Staging::new(sink::Outbox(Folder::open(&options.required("path")?)?))))
    }
}
