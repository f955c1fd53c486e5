//! Python functions that take a query's output.

use std::sync::Arc;

use arrow::array::RecordBatch;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::columns::encode_batch;
use crate::function::{Function, no_questions};
use crate::scope::Lease;
use crate::{Code, Error, Result, Scope};

/// A function with effects. It has a worker to itself until it is dropped, and a call is never tried again: the query
/// fails, and its restart delivers the epoch anew.
#[derive(Clone)]
struct Sink {
    function: Function,
    lease: Arc<Mutex<Option<Lease>>>,
}

impl Sink {
    fn new(scope: &Scope, code: Code, options: Value) -> Result<Self> {
        Ok(Self { function: Function::new(scope, code, options)?, lease: Arc::default() })
    }

    async fn call(&self, request: Value, rows: Vec<RecordBatch>) -> Result<()> {
        let Self { function, lease } = self.clone();
        let call = move || {
            let parts = rows.iter().map(|rows| encode_batch(rows, &function.scope.time_zone));
            let parts = parts.collect::<Result<Vec<_>>>()?;
            let mut kept = lease.lock();
            let mut lease = match kept.take().and_then(|mut lease| lease.worker.is_alive().then_some(lease)) {
                Some(lease) => lease,
                None => function.lease()?.map_err(|death| function.died(&death))?,
            };
            let parts = Vec::from_iter(parts.iter().map(Vec::as_slice));
            match function.converse(&mut lease.worker, &request, &parts, &no_questions) {
                Ok(answer) => answer.map(|_| *kept = Some(lease)),
                Err(_) => Err(function.died(&lease.end())),
            }
        };
        tokio::task::spawn_blocking(call).await.map_err(|error| Error::Failed(error.to_string()))?
    }
}

/// The function or writer of `writeStream.foreach`.
#[derive(Clone)]
pub struct Foreach(Sink);

impl Foreach {
    /// Hands it the rows of one epoch, as partition 0. Dropping the future does not end the call; an interrupt does.
    pub async fn call(&self, batch_id: u64, rows: Vec<RecordBatch>) -> Result<()> {
        self.0.call(json!({ "batch_id": batch_id }), rows).await
    }
}

/// The function of `writeStream.foreachBatch`.
#[derive(Clone)]
pub struct ForeachBatch(Sink);

impl ForeachBatch {
    /// Calls it with the DataFrame that its session knows as the cached remote relation `relation_id`. Dropping the
    /// future does not end the call; an interrupt does.
    pub async fn call(&self, batch_id: u64, relation_id: &str) -> Result<()> {
        self.0.call(json!({ "batch_id": batch_id, "relation": relation_id }), Vec::new()).await
    }
}

impl Scope {
    /// Readies the function of `writeStream.foreach`.
    pub fn foreach(&self, code: Code) -> Result<Foreach> {
        Sink::new(self, code, json!({ "sink": "foreach" })).map(Foreach)
    }

    /// Readies the function of `writeStream.foreachBatch`. Its worker reaches the query's session at `url`.
    pub fn foreach_batch(&self, code: Code, url: String) -> Result<ForeachBatch> {
        Sink::new(self, code, json!({ "sink": "foreachBatch", "url": url })).map(ForeachBatch)
    }
}
