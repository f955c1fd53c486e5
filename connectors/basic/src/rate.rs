//! The source that counts at a steady pace.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use arrow::array::{ArrayRef, Int64Array, TimestampMicrosecondArray};
use arrow::datatypes::{DataType, Field, SchemaRef, TimeUnit};
use async_trait::async_trait;
use futures::{StreamExt, stream};
use rillway_connector::versioned::Versioned;
use rillway_connector::{
    Backlog, BatchStream, Budget, Connector, Cursor, Error, Options, Partition, Position, Range, Result, Scan, Source,
    SourceContext, SourceDefinition, Split, Status,
};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::columns;

const PARTITION: &str = "rate";
const BATCH_ROWS: u64 = 8192;
const ROW_BYTES: u64 = 16;
const MAX_ROWS_PER_SECOND: u64 = 1_000_000_000;
/// An idle source waits at least this long, so that a high rate does not make an epoch of each row.
const MIN_WAIT_MICROS: i64 = 10_000;
/// The runtime's timers are good to about this. A continuous query's shorter waits are slept on a thread.
const TIMER_MICROS: i64 = 2_000;

/// The connector `rate`: a source of rising numbers, each with the time at which it fell due.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct RateConnector;

#[async_trait]
impl Connector for RateConnector {
    fn name(&self) -> &str {
        "rate"
    }

    async fn source(&self, definition: &SourceDefinition, options: &mut Options) -> Result<Arc<dyn Source>> {
        if definition.is_table {
            return Err(Error::Invalid("the connector 'rate' is no table. Use it in CREATE SOURCE".into()));
        }
        let valid = |text: &str| text.trim().parse().ok().filter(|rate| (1..=MAX_ROWS_PER_SECOND).contains(rate));
        let per_second = options.parsed("rows_per_second", "a whole number from 1 to 1000000000", valid)?.unwrap_or(1);
        let timestamp = Field::new("timestamp", DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())), true);
        let own = [(timestamp, "TIMESTAMP"), (Field::new("value", DataType::Int64, true), "BIGINT")];
        let schema = columns::choose("rate", definition, &own)?;
        Ok(Arc::new(Rate {
            schema,
            per_second,
            limit: options.positive("rows")?.unwrap_or(u64::MAX),
            is_prompt: false,
        }))
    }
}

fn now() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_micros() as i64)
}

/// When values fall due: `value` at `micros`, and those after it at even steps.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Pace {
    value: u64,
    micros: i64,
    per_second: u64,
}

impl Pace {
    fn time_of(self, value: u64) -> i64 {
        let steps = u128::from(value.saturating_sub(self.value));
        self.micros.saturating_add((steps * 1_000_000 / u128::from(self.per_second.max(1))) as i64)
    }

    /// The first value that is not yet due at `micros`.
    fn due_by(self, micros: i64) -> u64 {
        let elapsed = u128::try_from(micros.saturating_sub(self.micros).saturating_add(1)).unwrap_or(0);
        self.value.saturating_add((elapsed * u128::from(self.per_second)).div_ceil(1_000_000) as u64)
    }
}

/// The values `from..to`. It serves as range, split and position, the last being empty.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Span {
    from: u64,
    to: u64,
    pace: Pace,
}

impl Versioned for Span {
    const WHAT: &'static str = "offset of a rate source";
    const VERSION: u64 = 1;
}

#[derive(Clone)]
struct Rate {
    schema: SchemaRef,
    per_second: u64,
    limit: u64,
    /// Whether the reader wants each row the moment that it is due.
    is_prompt: bool,
}

#[async_trait]
impl Source for Rate {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn describe(&self) -> String {
        format!("rate ({} rows a second)", self.per_second)
    }

    fn can_replay(&self) -> bool {
        true
    }

    fn for_query(&self, context: &SourceContext) -> Option<Arc<dyn Source>> {
        Some(Arc::new(Self { is_prompt: context.is_continuous, ..self.clone() }))
    }

    fn join(&self, earlier: &Range, later: &Range) -> Option<Range> {
        let (earlier, later) = (Span::from_json(&earlier.0).ok()?, Span::from_json(&later.0).ok()?);
        (earlier.pace == later.pace).then(|| Range(Span { from: earlier.from, ..later }.to_json()))
    }

    async fn open(&self, position: Option<&Position>) -> Result<Box<dyn Cursor>> {
        let start = Span { from: 0, to: 0, pace: Pace { value: 0, micros: now(), per_second: self.per_second } };
        let last = position.map_or(Ok(start), |position| Span::from_json(&position.0))?;
        Ok(Box::new(RateCursor { rate: self.clone(), last, frozen_at: None, seen_due: 0 }))
    }

    async fn split(&self, range: &Range, tasks: usize) -> Result<Vec<Split>> {
        let span = Span::from_json(&range.0)?;
        let step = span.to.saturating_sub(span.from).div_ceil(tasks.max(1) as u64).max(BATCH_ROWS);
        let parts =
            (span.from..span.to).step_by(step as usize).map(|from| Span { from, to: span.to.min(from + step), ..span });
        Ok(parts
            .map(|part| Split { work: part.to_json(), weight: part.to - part.from, partition: PARTITION.into() })
            .collect())
    }

    async fn read(&self, split: &Split, scan: &Scan) -> Result<BatchStream> {
        let (span, schema, scan) = (Span::from_json(&split.work)?, self.schema(), scan.clone());
        let batches = (span.from..span.to).step_by(BATCH_ROWS as usize).map(move |from| {
            let values = from..span.to.min(from + BATCH_ROWS);
            columns::batch(&schema, &scan, (values.end - from) as usize, |name| -> Result<ArrayRef> {
                if name.eq_ignore_ascii_case("value") {
                    return Ok(Arc::new(Int64Array::from_iter_values(values.clone().map(|value| value as i64))));
                }
                let times = values.clone().map(|value| span.pace.time_of(value));
                Ok(Arc::new(TimestampMicrosecondArray::from_iter_values(times).with_timezone("UTC")))
            })
        });
        Ok(stream::iter(batches).boxed())
    }
}

struct RateCursor {
    rate: Rate,
    last: Span,
    frozen_at: Option<i64>,
    /// The first value that was not due at the last look.
    seen_due: u64,
}

impl RateCursor {
    /// The pace from here on. A changed rate starts at the next value, so time never goes back.
    fn pace(&self) -> Pace {
        let Span { to, pace, .. } = self.last;
        let per_second = self.rate.per_second;
        if pace.per_second == per_second { pace } else { Pace { value: to, micros: pace.time_of(to), per_second } }
    }
}

#[async_trait]
impl Cursor for RateCursor {
    async fn next(&mut self, budget: Budget) -> Result<Option<Range>> {
        let (from, pace) = (self.last.to, self.pace());
        self.seen_due = pace.due_by(self.frozen_at.unwrap_or_else(now)).min(self.rate.limit);
        let most = match budget {
            Budget::Unlimited => u64::MAX,
            Budget::Limited { rows, bytes } => rows.unwrap_or(u64::MAX).min(bytes / ROW_BYTES).max(1),
        };
        if self.seen_due <= from {
            return Ok(None);
        }
        self.last = Span { from, to: self.seen_due.min(from.saturating_add(most)), pace };
        Ok(Some(Range(self.last.to_json())))
    }

    fn advance(&mut self, range: &Range) -> Result<()> {
        self.last = Span::from_json(&range.0)?;
        Ok(())
    }

    async fn resume(&mut self, range: &Range) -> Result<Option<Range>> {
        self.advance(range).map(|()| Some(range.clone()))
    }

    async fn freeze(&mut self) -> Result<()> {
        self.seen_due = self.pace().due_by(*self.frozen_at.get_or_insert_with(now)).min(self.rate.limit);
        Ok(())
    }

    fn position(&self) -> Position {
        Position(Span { from: self.last.to, ..self.last }.to_json())
    }

    fn backlog(&self) -> Option<Backlog> {
        Some(Backlog { unit: "records", partitions: vec![self.seen_due.saturating_sub(self.last.to)] })
    }

    fn status(&self) -> Status {
        let taken = self.last.to;
        Status {
            offset: json!(taken),
            partitions: vec![Partition { name: PARTITION.into(), has_backlog: taken < self.seen_due }],
            fraction: (self.seen_due > 0).then(|| (taken as f64 / self.seen_due as f64).min(1.0)),
            is_cut: false,
            finished: taken >= self.rate.limit,
        }
    }

    async fn ready(&mut self) {
        if self.last.to < self.seen_due {
            return;
        }
        let has_ended = self.frozen_at.is_some() || self.last.to >= self.rate.limit;
        let wait = if has_ended { i64::MAX } else { self.pace().time_of(self.last.to).saturating_sub(now()) };
        let pause = |micros: i64| Duration::from_micros(micros.clamp(0, 1_000_000) as u64);
        match self.rate.is_prompt {
            false => tokio::time::sleep(pause(wait.max(MIN_WAIT_MICROS))).await,
            true if wait > TIMER_MICROS => tokio::time::sleep(pause(wait - TIMER_MICROS)).await,
            true if wait > 0 => drop(tokio::task::spawn_blocking(move || std::thread::sleep(pause(wait))).await),
            true => {}
        }
    }
}
