//! Lookup tables: an outside service that is asked for rows by key.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;

use crate::{Options, Result};

/// A table that is too large or too lively to read whole. The engine batches, bounds, times, retries and caches calls.
///
/// It may answer differently each time: an answer counts only once the epoch that used it is committed.
#[async_trait]
pub trait Lookup: Send + Sync {
    /// The table's columns.
    fn schema(&self) -> SchemaRef;

    /// The columns by which rows are asked for. A join must equate each of them with something of the stream.
    fn key(&self) -> Vec<usize>;

    /// All rows of `keys`, in any order. The keys are distinct and never null, and one may have no row or many.
    ///
    /// The future is dropped when it times out. Every error but [`Error::Invalid`](crate::Error::Invalid) is retried.
    async fn get(&self, keys: RecordBatch) -> Result<RecordBatch>;
}

/// How a [`Lookup`] is called.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct LookupOptions {
    /// `lookup.batch_size`: the most keys in one call. 100 by default.
    pub batch_size: usize,
    /// `lookup.concurrency`: the most calls that one task has in flight. 64 by default.
    pub concurrency: usize,
    /// `lookup.timeout`: how long one attempt may take. 10 seconds by default.
    pub timeout: Duration,
    /// `lookup.retries`: how often a call is tried again before the query fails. 3 by default.
    pub retries: u32,
    /// `lookup.backoff`: the wait before the first retry, which doubles for each further one. 100 ms by default.
    pub backoff: Duration,
    /// `lookup.cache_ttl`: how long an answer, even an empty one, is used again. Zero by default, for no cache.
    pub cache_ttl: Duration,
    /// `lookup.cache_keys`: the most keys in the cache. 100,000 by default.
    pub cache_keys: usize,
    /// `lookup.ordered`: whether rows leave the join in the order that they came, through one task. Otherwise each
    /// partition has a task, and rows leave as their answers come. True by default.
    pub ordered: bool,
}

impl Default for LookupOptions {
    fn default() -> Self {
        Self {
            batch_size: 100,
            concurrency: 64,
            timeout: Duration::from_secs(10),
            retries: 3,
            backoff: Duration::from_millis(100),
            cache_ttl: Duration::ZERO,
            cache_keys: 100_000,
            ordered: true,
        }
    }
}

impl LookupOptions {
    /// Takes the `lookup.*` options of a table.
    pub fn read(options: &mut Options) -> Result<Self> {
        let defaults = Self::default();
        let mut count =
            |key, default| Ok::<_, crate::Error>(options.positive(key)?.map_or(default, |count| count as usize));
        Ok(Self {
            batch_size: count("lookup.batch_size", defaults.batch_size)?,
            concurrency: count("lookup.concurrency", defaults.concurrency)?,
            cache_keys: count("lookup.cache_keys", defaults.cache_keys)?,
            timeout: options.duration("lookup.timeout")?.unwrap_or(defaults.timeout),
            retries: options
                .parsed("lookup.retries", "a whole number", |text| text.parse().ok())?
                .unwrap_or(defaults.retries),
            backoff: options.duration("lookup.backoff")?.unwrap_or(defaults.backoff),
            cache_ttl: options.duration("lookup.cache_ttl")?.unwrap_or(defaults.cache_ttl),
            ordered: options.flag("lookup.ordered")?.unwrap_or(defaults.ordered),
        })
    }
}

/// A [`Lookup`] as a query knows it.
#[derive(Clone)]
pub struct LookupTable {
    /// Its name in the job.
    pub name: String,
    /// The service.
    pub lookup: Arc<dyn Lookup>,
    /// How it is called.
    pub options: LookupOptions,
}

impl fmt::Debug for LookupTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

impl PartialEq for LookupTable {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.lookup, &other.lookup) && self.options == other.options
    }
}

impl Eq for LookupTable {}
