//! The source.

mod consumer;
mod cursor;
mod draft;
mod feed;
mod held;
mod message;
mod notes;
mod offsets;
mod readers;
mod replay;
mod tail;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use rillway_connector::versioned::Versioned;
use rillway_connector::{
    BatchStream, Cursor, Error, Options, Position, Range, Result, Retry, Scan, Seat, Source, SourceContext,
    SourceDefinition, Split,
};
use rillway_formats::{Format, MessageFormat};

use self::cursor::KinesisCursor;
use self::held::Held;
use self::message::{Message, ShardMessages};
use self::notes::Notes;
use self::offsets::{Offsets, Origin, Span, Step};
use crate::clock::Millis;
use crate::stream::{HOUR_MILLIS, Stream};

const DEFAULT_BUFFER_BYTES: u64 = 64 << 20;
const BUFFER_BYTES: std::ops::RangeInclusive<u64> = 64 << 10..=4 << 30;
const DEFAULT_POLL_INTERVAL: Duration = Duration::from_secs(1);
/// An iterator lasts five minutes.
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(240);
/// The most messages that are decoded at once.
const BATCH_MESSAGES: usize = 8192;

#[derive(Clone, Copy, PartialEq)]
enum StartingPosition {
    TrimHorizon,
    Latest,
    Time(Millis),
}

/// What the options say.
struct Settings {
    stream: Arc<Stream>,
    format: MessageFormat,
    start: StartingPosition,
    consumer: Option<String>,
    /// The query that has the consumer. A second subscriber would take each shard from the first.
    subscriber: OnceLock<String>,
    poll_interval: Duration,
    buffer_bytes: u64,
    fails_on_data_loss: bool,
}

impl Settings {
    /// Fails, or warns if the user allows it. `gap` says what is known of the shard.
    fn report_loss(&self, shard: &str, gap: &str) -> Result<()> {
        let (title, hours) = (&self.stream.title, self.stream.retention_millis() / HOUR_MILLIS);
        let loss = format!("records of {shard} of {title} may have expired unread, as it keeps {hours} hours: {gap}");
        if self.fails_on_data_loss {
            return Err(Error::Failed(format!("{loss}. To go on with what is left, set fail_on_data_loss = false")));
        }
        tracing::warn!("{loss}. Going on with what is left");
        Ok(())
    }
}

#[derive(Clone)]
pub(crate) struct KinesisSource {
    settings: Arc<Settings>,
    held: Arc<Held>,
    context: Option<SourceContext>,
}

impl KinesisSource {
    pub(crate) async fn new(definition: &SourceDefinition, options: &mut Options) -> Result<Self> {
        let format = options.choice("format", &Format::NAMES)?;
        let format = MessageFormat::new(format, definition, options, &message::metadata())?;
        let expected = "'trim_horizon', 'latest' or a time such as '2026-01-31T08:00:00Z'";
        let start = options.parsed("starting_position", expected, |text| start(text, &definition.time_zone))?;
        let poll_interval = options.duration("poll_interval")?.unwrap_or(DEFAULT_POLL_INTERVAL);
        if poll_interval > MAX_POLL_INTERVAL {
            return Err(Error::Invalid("the option `poll_interval` must be at most '4 minutes'".into()));
        }
        let buffer_bytes = options.bytes("buffer_size")?.unwrap_or(DEFAULT_BUFFER_BYTES);
        if !BUFFER_BYTES.contains(&buffer_bytes) {
            return Err(Error::Invalid("the option `buffer_size` must be from '64 KB' to '4 GB'".into()));
        }
        let settings = Settings {
            format,
            start: start.unwrap_or(StartingPosition::TrimHorizon),
            consumer: options.text("consumer"),
            subscriber: OnceLock::new(),
            poll_interval,
            buffer_bytes,
            fails_on_data_loss: options.flag("fail_on_data_loss")?.unwrap_or(true),
            stream: Arc::new(Stream::read(options).await?),
        };
        Ok(Self { settings: Arc::new(settings), held: Arc::default(), context: None })
    }

    fn is_continuous(&self) -> bool {
        self.context.as_ref().is_some_and(|context| context.is_continuous)
    }

    /// A read outside a query, of a table or in a batch run, polls and leaves the consumer to the query.
    async fn consumer(&self, stream_arn: &str) -> Result<Option<String>> {
        let (Some(given), Some(context)) = (&self.settings.consumer, &self.context) else { return Ok(None) };
        let first = self.settings.subscriber.get_or_init(|| context.query.clone());
        if *first != context.query {
            return Err(Error::Invalid(format!(
                "the queries `{first}` and `{}` both read through the consumer '{given}', which serves one. Declare a \
                 source with its own consumer for each",
                context.query
            )));
        }
        consumer::activate(&self.settings.stream, stream_arn, given).await.map(Some)
    }
}

fn start(text: &str, time_zone: &str) -> Option<StartingPosition> {
    Some(match text.trim().to_ascii_lowercase().as_str() {
        "trim_horizon" | "earliest" => StartingPosition::TrimHorizon,
        "latest" => StartingPosition::Latest,
        _ => {
            let micros = rillway_time::parse_timestamp(text.as_bytes(), &rillway_time::Zone::parse(time_zone).ok()?)?;
            StartingPosition::Time(Millis(micros.div_euclid(1000)))
        }
    })
}

#[async_trait]
impl Source for KinesisSource {
    fn schema(&self) -> SchemaRef {
        Arc::clone(self.settings.format.schema())
    }

    fn describe(&self) -> String {
        let Settings { stream, consumer, .. } = &*self.settings;
        format!("kinesis {}{}", stream.given, if consumer.is_some() { " (enhanced fan-out)" } else { "" })
    }

    fn is_changelog(&self) -> bool {
        self.settings.format.is_changelog()
    }

    fn can_replay(&self) -> bool {
        self.settings.fails_on_data_loss
    }

    /// The trim horizon moves too, and what is owed is counted from the first start.
    fn starts_from_now(&self) -> bool {
        !matches!(self.settings.start, StartingPosition::Time(_))
    }

    /// Only records tell where a shard ends.
    fn seat(&self) -> Seat {
        Seat::AnyWorker
    }

    fn for_query(&self, context: &SourceContext) -> Option<Arc<dyn Source>> {
        Some(Arc::new(Self {
            settings: Arc::clone(&self.settings),
            held: Arc::default(),
            context: Some(context.clone()),
        }))
    }

    fn join(&self, earlier: &Range, later: &Range) -> Option<Range> {
        Some(Range(Step::from_json(&earlier.0).ok()?.then(Step::from_json(&later.0).ok()?).to_json()))
    }

    async fn open(&self, position: Option<&Position>) -> Result<Box<dyn Cursor>> {
        let logged = position.map(|position| Offsets::from_json(&position.0)).transpose()?;
        let Settings { stream, start, .. } = &*self.settings;
        let summary = stream.describe(Retry::AT_START).await?;
        let since = match *start {
            StartingPosition::Time(time) if time > stream.now() && logged.is_none() => {
                return Err(Error::Invalid(format!(
                    "the option `starting_position` is {time}, which is in the future. Give a past time, or 'latest'"
                )));
            }
            StartingPosition::Time(time) => time,
            _ => stream.now(),
        };
        let from_horizon = *start == StartingPosition::TrimHorizon;
        let origin = Origin { stream: summary.arn.clone(), created: summary.created, since, from_horizon };
        let offsets = match logged {
            Some(logged) => origin.check_same_stream(&logged.origin).map(|()| logged)?,
            None => Offsets { origin, marks: Default::default(), ended: Default::default() },
        };
        let shards = stream.shards(Retry::AT_START).await?;
        let scratch = self.context.as_ref().map(|context| context.scratch.clone());
        let notes = Notes::load(scratch, stream.retention_millis()).await?;
        let consumer = self.consumer(&summary.arn).await?;
        Ok(Box::new(KinesisCursor::new(self.clone(), consumer, offsets, shards, notes)))
    }

    /// A shard gives at most 2 MB a second, which is not worth sharing among tasks.
    async fn split(&self, range: &Range, _tasks: usize) -> Result<Vec<Split>> {
        let split = |span: Span| Split { work: span.to_json(), weight: span.count, partition: span.shard };
        Ok(Step::from_json(&range.0)?.spans.into_iter().map(split).collect())
    }

    async fn read(&self, split: &Split, scan: &Scan) -> Result<BatchStream> {
        let (span, settings) = (Span::from_json(&split.work)?, Arc::clone(&self.settings));
        let (shard, mut decoder) = (span.shard.clone(), settings.format.decoder(scan));
        let pages = match self.held.take(&span) {
            Some(messages) => stream::iter([Ok(messages)]).boxed(),
            None => replay::replay(Arc::clone(&settings), span),
        };
        let chunks = pages.map_ok(|page: Vec<Message>| stream::iter(page).chunks(BATCH_MESSAGES).map(Ok)).try_flatten();
        let decode = move |messages: Result<Vec<Message>>| {
            let messages = ShardMessages { stream: &settings.stream.given, shard: &shard, messages: &messages? };
            Ok::<_, Error>(stream::iter(decoder.decode(&messages)?).map(Ok))
        };
        Ok(chunks.map(decode).try_flatten().boxed())
    }
}
