//! A join with a lookup table: each epoch asks once for each of its distinct keys, many calls at a time.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::interleave_record_batch;
use arrow::row::{RowConverter, SortField};
use futures::{Stream, StreamExt, stream};
use rillway_connector::LookupTable;
use rillway_planner::operation as plan;
use rillway_state::TableSpec;
use rillway_time::duration_micros;
use tokio::runtime::Handle;
use tracing::Instrument;

use super::JoinTable;
use crate::chunk::{batch, concat, keep, rows_of, take};
use crate::key_index::{Buckets, KeyIndex, NO_GROUP, any_null};
use crate::operator::Site;
use crate::{Chunk, Error, Operator, Output, Pipeline, Result, StepContext, Task, Tick};

/// The longest wait between two attempts is the first one doubled this often.
const MAX_DOUBLINGS: u32 = 8;

pub(crate) struct LookupJoin {
    site: Site,
    plan: plan::LookupJoin,
    steps: Pipeline,
    cache: Mutex<Cache>,
}

/// Answers by their encoded key. The oldest leaves first, which is also the first to go stale.
#[derive(Default)]
struct Cache {
    answers: HashMap<Arc<[u8]>, (RecordBatch, Vec<u32>)>,
    ages: VecDeque<(i64, Arc<[u8]>)>,
}

impl Cache {
    fn trim(&mut self, stale: i64, most: usize) {
        while self.ages.front().is_some_and(|(fetched, _)| *fetched <= stale || self.ages.len() > most) {
            self.ages.pop_front().map(|(_, key)| self.answers.remove(&key));
        }
    }
}

/// Asks `table` for `keys`, which are distinct and not null. Each item is a range of the keys and their rows, in the
/// order that the answers come.
pub fn fetch<'a>(
    table: &'a LookupTable,
    keys: &'a RecordBatch,
) -> impl Stream<Item = Result<(std::ops::Range<usize>, RecordBatch)>> + 'a {
    let size = table.options.batch_size.max(1);
    let call = move |start: usize| async move {
        let count = size.min(keys.num_rows() - start);
        Ok((start..start + count, call(table, keys.slice(start, count)).await?))
    };
    stream::iter((0..keys.num_rows()).step_by(size)).map(call).buffer_unordered(table.options.concurrency.max(1))
}

async fn call(table: &LookupTable, keys: RecordBatch) -> Result<RecordBatch> {
    let LookupTable { name, lookup, options } = table;
    let (schema, key) = (lookup.schema(), lookup.key());
    let keys = batch(&schema.project(&key)?.into(), keys.columns().to_vec(), keys.num_rows())?;
    let mut attempts = 0;
    let rows = loop {
        let problem = match tokio::time::timeout(options.timeout, lookup.get(keys.clone())).await {
            Ok(Ok(rows)) => break rows,
            Ok(Err(error @ rillway_connector::Error::Invalid(_))) => {
                return Err(Error::Failed(format!("the lookup in `{name}` failed: {error}")));
            }
            Ok(Err(error)) => error.to_string(),
            Err(_) => format!("no answer came in {:?}", options.timeout),
        };
        if attempts == options.retries {
            let tries = attempts + 1;
            return Err(Error::Failed(format!(
                "the lookup in `{name}` failed {tries} times: {problem}. Check the service, or raise lookup.retries or lookup.timeout"
            )));
        }
        tokio::time::sleep(options.backoff.saturating_mul(1 << attempts.min(MAX_DOUBLINGS))).await;
        attempts += 1;
    };
    if rows.num_columns() != schema.fields().len() {
        return Err(Error::Failed(format!(
            "the lookup in `{name}` gave {} columns for a table of {}",
            rows.num_columns(),
            schema.fields().len()
        )));
    }
    // Rows that were not asked for would be repeated by the call that does ask for them.
    let rows = batch(&schema, rows.columns().to_vec(), rows.num_rows())?;
    let owners = KeyIndex::new(keys.columns())?.find(rows.project(&key)?.columns(), false)?;
    keep(&rows, |row| owners[row] != NO_GROUP)
}

impl LookupJoin {
    pub(crate) fn new(site: Site, plan: plan::LookupJoin) -> Self {
        let steps = plan
            .steps
            .iter()
            .rev()
            .fold(Pipeline::default(), |later, (step, schema)| later.preceded_by(step.clone(), schema.clone()));
        Self { site, plan, steps, cache: Mutex::default() }
    }

    /// Joins `rows` with `answers`, which are whole rows of the table.
    fn join(&self, rows: &RecordBatch, answers: &[RecordBatch], tick: Tick, out: Output<'_>) -> Result<()> {
        let (no_tables, mut parts) = (HashMap::new(), Vec::new());
        for answer in answers {
            let scanned = Chunk::insert(answer.project(&self.plan.columns)?);
            self.steps.run(scanned, &mut StepContext::new(tick, &no_tables), &mut |chunk| {
                parts.push(batch(&self.plan.rows_of_table, chunk.rows.columns().to_vec(), chunk.rows.num_rows())?);
                Ok(())
            })?;
        }
        let table = JoinTable::new(&self.plan.join, concat(&self.plan.rows_of_table, &parts)?)?;
        let rows = rows.project(&Vec::from_iter(self.site.keys..rows.num_columns()))?;
        table.probe(&self.plan.join, &Chunk::insert(rows), &self.site.output, out)
    }

    fn encode(keys: &[ArrayRef]) -> Result<arrow::row::Rows> {
        Ok(RowConverter::new(keys.iter().map(|key| SortField::new(key.data_type().clone())).collect())?
            .convert_columns(keys)?)
    }

    /// Which of `keys` need no call, and the cached rows of those.
    fn cached(&self, keys: &RecordBatch, now: i64) -> Result<(Vec<bool>, Vec<RecordBatch>)> {
        let (options, nulls) = (&self.plan.table.options, any_null(keys.columns()));
        let mut is_known: Vec<_> =
            (0..keys.num_rows()).map(|key| nulls.as_ref().is_some_and(|nulls| nulls.is_null(key))).collect();
        let mut cache = self.cache.lock().unwrap_or_else(PoisonError::into_inner);
        cache.trim(now.saturating_sub(duration_micros(options.cache_ttl)), options.cache_keys);
        if cache.answers.is_empty() {
            return Ok((is_known, Vec::new()));
        }
        let (mut batches, mut picks) = (Vec::new(), Vec::new());
        for (key, is_known) in Self::encode(keys.columns())?.iter().zip(&mut is_known) {
            if let Some((answer, rows)) = cache.answers.get(key.data()) {
                *is_known = true;
                picks.extend(rows.iter().map(|&row| (batches.len(), row as usize)));
                batches.push(answer);
            }
        }
        Ok((
            is_known,
            Vec::from_iter((!picks.is_empty()).then(|| interleave_record_batch(&batches, &picks)).transpose()?),
        ))
    }

    fn remember(&self, keys: &RecordBatch, answer: &RecordBatch, now: i64) -> Result<()> {
        let LookupTable { lookup, options, .. } = &self.plan.table;
        if options.cache_ttl.is_zero() {
            return Ok(());
        }
        let owners = KeyIndex::new(keys.columns())?.find(answer.project(&lookup.key())?.columns(), false)?;
        let rows = Buckets::new(&owners, keys.num_rows(), |_| true);
        let mut cache = self.cache.lock().unwrap_or_else(PoisonError::into_inner);
        for (key, rows) in Self::encode(keys.columns())?.iter().zip(rows.iter()) {
            let key: Arc<[u8]> = key.data().into();
            cache.answers.insert(Arc::clone(&key), (answer.clone(), rows.to_vec()));
            cache.ages.push_back((now, key));
        }
        cache.trim(i64::MIN, options.cache_keys);
        Ok(())
    }
}

impl Operator for LookupJoin {
    fn tables(&self) -> Vec<TableSpec> {
        Vec::new()
    }

    fn process(&self, task: Task<'_>, out: Output<'_>) -> Result<()> {
        let (rows, now) = (rows_of(&self.site.inputs[0], &task.inputs[0])?, task.tick.processing_time.0);
        if rows.num_rows() == 0 {
            return Ok(());
        }
        let keys = rows.project(&Vec::from_iter(0..self.site.keys))?;
        let index = KeyIndex::new(keys.columns())?;
        let keys = take(&keys, index.first_rows())?;
        let (is_known, mut answers) = self.cached(&keys, now)?;
        let missing: Vec<_> = (0..index.len() as u32).filter(|&key| !is_known[key as usize]).collect();
        let (wanted, of_key) = (take(&keys, &missing)?, Buckets::new(&index.groups, index.len(), |_| true));
        let is_ordered = self.plan.table.options.ordered;
        if !is_ordered {
            self.join(&keep(&rows, |row| is_known[index.groups[row] as usize])?, &answers, task.tick, out)?;
        }

        // The calls run on the runtime, so that their timeouts do not count the time that rows take downstream.
        let runtime = Handle::try_current().map_err(|_| Error::Failed("a lookup needs a Tokio runtime".to_owned()))?;
        let (sender, mut receiver) = tokio::sync::mpsc::unbounded_channel();
        let (table, asked) = (self.plan.table.clone(), wanted.clone());
        let work = async move {
            let mut answers = std::pin::pin!(fetch(&table, &asked));
            while answers.next().await.is_some_and(|answer| sender.send(answer).is_ok()) {}
        };
        let calls = runtime.spawn(work.in_current_span());
        while let Some(answer) = receiver.blocking_recv() {
            let (range, answer) = answer?;
            self.remember(&wanted.slice(range.start, range.len()), &answer, now)?;
            if is_ordered {
                answers.push(answer);
            } else {
                let picks: Vec<_> = missing[range].iter().flat_map(|&key| of_key.of(key)).copied().collect();
                self.join(&take(&rows, &picks)?, &[answer], task.tick, out)?;
            }
        }
        runtime
            .block_on(calls)
            .map_err(|error| Error::Failed(format!("the lookup in `{}` failed: {error}", self.plan.table.name)))?;
        if is_ordered { self.join(&rows, &answers, task.tick, out) } else { Ok(()) }
    }
}
