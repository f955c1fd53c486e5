//! How far delivery has come. Without that, staged rows that were lost would pass for delivered.
//!
//! Each receipt is a file of its own and the greatest counts, so that a process that wakes late cannot take one back.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::versioned::Versioned;
use crate::{CommitId, Epoch, Error, Result, SinkContext};

/// Starts each receipt's name.
pub(super) const PREFIX: &str = "delivered";

/// The last epoch delivered.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Receipt {
    pub(super) commit: CommitId,
    pub(super) epoch: Epoch,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    #[serde(flatten)]
    receipt: Receipt,
    /// The query's id. A worker cannot tell otherwise that a receipt outlived its log.
    query: Option<String>,
}

impl Versioned for Stored {
    const WHAT: &'static str = "record of delivery";
    const VERSION: u64 = 1;
}

pub(super) struct Receipts {
    pub(super) last: Option<Receipt>,
    /// The files that the next receipt outdates.
    names: Vec<String>,
}

impl Receipts {
    pub(super) async fn read(context: &SinkContext) -> Result<Self> {
        let (scratch, mut missed) = (&context.scratch, Vec::new());
        'listing: loop {
            let mut receipts = Self { last: None, names: Vec::new() };
            for file in scratch.list_where(Arc::new(|name, _| name.starts_with(PREFIX))).await? {
                receipts.names.push(file.name.clone());
                if context.is_fresh {
                    continue;
                }
                let bytes = match scratch.get(&file.name).await {
                    // A later one has taken its place, unless it is listed again.
                    Err(rillway_storage::Error::NotFound(_)) if !missed.contains(&file.name) => {
                        missed.push(file.name);
                        continue 'listing;
                    }
                    other => other?,
                };
                let json = serde_json::from_slice(&bytes).map_err(|cause| {
                    let place = scratch.describe(&file.name);
                    Error::Failed(format!(
                        "{place} is damaged ({cause}). Restore it from a backup, or use a new checkpoint"
                    ))
                })?;
                let Stored { receipt, query } = Stored::from_json(&json)?;
                if query.is_none_or(|query| query == context.query_id) {
                    receipts.last = receipts.last.max(Some(receipt));
                }
            }
            return Ok(receipts);
        }
    }

    /// Stores a later receipt, and gives the files that may now be deleted.
    pub(super) async fn add(&mut self, context: &SinkContext, receipt: Receipt) -> Result<Vec<String>> {
        let name = format!("{PREFIX}-{}-{}.json", receipt.commit.0, receipt.epoch.0);
        let stored = Stored { receipt, query: Some(context.query_id.clone()) };
        context.scratch.put(&name, stored.to_json().to_string().into()).await?;
        self.names.retain(|earlier| *earlier != name);
        self.last = Some(receipt);
        Ok(std::mem::replace(&mut self.names, vec![name]))
    }
}
