//! The SQL that a server answers.

mod command;

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::SchemaRef;
use datafusion::physical_plan::SendableRecordBatchStream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::stream;
use rillway::{Error, Result};

use self::command::Command;
use crate::control::definition_of;
use crate::limits::SQL_BYTES;
use crate::supervisor::contained;
use crate::{QueryInfo, Server};

impl Server {
    /// Runs a job, a statement about queries, or a `SELECT` over memory sinks and state. A `SELECT` is only planned
    /// here, and runs as its rows are read.
    pub async fn sql(&self, sql: &str) -> Result<SendableRecordBatchStream> {
        check_length(sql)?;
        let rows = match Command::parse(sql)? {
            Command::Submit(submission) => listing(&self.submit(*submission).await?),
            Command::Start(name) => listing(&[self.start(&name).await?]),
            Command::Stop(name) => listing(&[self.stop(&name).await?]),
            Command::Restart(name) => listing(&[self.restart(&name).await?]),
            Command::Drop { name, may_be_missing } => {
                self.store()?;
                if !may_be_missing || self.entry(&name).is_ok() {
                    self.remove(&name).await?;
                }
                listing(&[])
            }
            Command::ShowQueries => listing(&self.queries()),
            Command::ShowCreate(name) => {
                let unwritten = || Error::Refused(format!("the query `{name}` is not stored, so it has no text here"));
                one_text("sql", self.entry(&name)?.snapshot().sql.ok_or_else(unwritten)?.trim())
            }
            Command::Explain(name) => one_text("plan", &self.plan(&name).await?),
            Command::Select(sql) => return self.select(sql).await,
        }?;
        Ok(Box::pin(RecordBatchStreamAdapter::new(rows.schema(), stream::iter([Ok(rows)]))))
    }

    /// The columns of the answer to `sql`, if running it would change anything. Otherwise running it tells them.
    pub fn command_schema(sql: &str) -> Option<SchemaRef> {
        Command::parse(sql).ok().filter(Command::has_effect)?;
        listing(&[]).ok().map(|rows| rows.schema())
    }

    /// A query's incremental plan. One that has not run since the server started is planned for this.
    pub(crate) async fn plan(&self, name: &str) -> Result<Arc<str>> {
        let entry = self.entry(name)?;
        if let Some(plan) = entry.snapshot().plan {
            return Ok(plan);
        }
        let definition = definition_of(&entry)?;
        contained(async { definition.load(self.registry()).await?.explain().await.map(Arc::from) }).await
    }
}

pub(crate) fn check_length(sql: &str) -> Result<()> {
    if sql.len() > SQL_BYTES {
        return Err(Error::Refused(format!("the SQL is longer than the server's limit of {} MiB", SQL_BYTES >> 20)));
    }
    Ok(())
}

fn texts(values: impl Iterator<Item = Option<String>>) -> ArrayRef {
    Arc::new(StringArray::from_iter(values))
}

fn one_text(column: &str, text: &str) -> Result<RecordBatch> {
    Ok(RecordBatch::try_from_iter([(column, texts([Some(text.to_owned())].into_iter()))])?)
}

fn listing(queries: &[QueryInfo]) -> Result<RecordBatch> {
    let text = |value: fn(&QueryInfo) -> Option<String>| texts(queries.iter().map(value));
    let number = |value: fn(&QueryInfo) -> Option<u64>| -> ArrayRef {
        Arc::new(Int64Array::from_iter(queries.iter().map(|query| i64::try_from(value(query)?).ok())))
    };
    Ok(RecordBatch::try_from_iter_with_nullable([
        ("name", text(|query| Some(query.name.clone())), false),
        ("status", text(|query| Some(query.status.to_string())), false),
        ("trigger", text(|query| Some(query.trigger.clone())), false),
        ("executor", text(|query| Some(query.executor.clone())), false),
        ("epoch", number(|query| Some(query.last_progress.as_ref()?.batch_id)), true),
        ("watermark", text(|query| query.last_progress.as_ref()?.event_time.watermark.clone()), true),
        ("restarts", number(|query| Some(query.restarts)), false),
        ("warnings", text(|query| (!query.warnings.is_empty()).then(|| query.warnings.join("; "))), true),
        ("error", text(|query| query.error.clone()), true),
    ])?)
}
