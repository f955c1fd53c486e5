//! The source: a cursor plans ranges of offsets, and a task reads one partition's share of a range.

mod boundary;
mod budget;
mod columns;
mod cursor;
mod decode;
mod group;
mod input;
mod logged;
mod prefetch;
mod read;
mod repair;
mod tracks;
mod watch;

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use rillway_connector::versioned::Versioned;
use rillway_connector::{
    BatchStream, Cursor, Move, Options, Position, Range, Result, Scan, Source, SourceContext, SourceDefinition, Split,
};

use self::boundary::Boundary;
use self::cursor::KafkaCursor;
use self::input::{Input, Loss};
use self::logged::{Offsets, Spans, Work, differ};
use self::prefetch::Prefetch;
use crate::client::{PartitionId, persist};

#[derive(Clone)]
pub(crate) struct KafkaSource {
    input: Arc<Input>,
    prefetch: Arc<Prefetch>,
    /// `None` in a batch run and for a table.
    query: Option<SourceContext>,
}

impl KafkaSource {
    pub(crate) async fn new(definition: &SourceDefinition, options: &mut Options) -> Result<Self> {
        Ok(Self::reading(Arc::new(Input::new(definition, options).await?), None))
    }

    fn reading(input: Arc<Input>, query: Option<SourceContext>) -> Self {
        Self { prefetch: Arc::new(Prefetch::new(Arc::clone(&input), query.is_some())), input, query }
    }

    /// Whether the cursor learns of messages by fetching them for the readers.
    fn fetches_ahead(&self) -> bool {
        self.query.as_ref().is_none_or(|query| !query.is_read_elsewhere)
    }

    /// Whether topics' ids are checked before each commit, rather than before each message is used.
    ///
    /// librdkafka goes on at its offset in a topic that was created anew, and says nothing. An id never comes back, so
    /// one that holds after a fetch proves whose messages came. A commit is late enough only where another id is fatal.
    fn confirms_at_commit(&self) -> bool {
        self.query.is_some() && self.input.fails_on_loss
    }

    fn start(&self) -> &Boundary {
        match &self.input.start {
            // A batch is over all that the topics hold, and nothing comes after their latest offsets.
            Boundary::Latest if self.query.is_none() => &Boundary::Earliest,
            start => start,
        }
    }
}

#[async_trait]
impl Source for KafkaSource {
    fn schema(&self) -> SchemaRef {
        Arc::clone(self.input.columns.format.schema())
    }

    fn describe(&self) -> String {
        let format = self.input.columns.format.format().map_or("bytes", |format| format.name());
        format!("kafka {} ({format})", self.input.selection)
    }

    fn is_changelog(&self) -> bool {
        self.input.columns.format.is_changelog()
    }

    fn can_replay(&self) -> bool {
        self.input.can_replay
    }

    fn starts_from_now(&self) -> bool {
        self.start().depends_on_now()
    }

    fn for_query(&self, context: &SourceContext) -> Option<Arc<dyn Source>> {
        Some(Arc::new(Self::reading(Arc::clone(&self.input), Some(context.clone()))))
    }

    fn join(&self, earlier: &Range, later: &Range) -> Option<Range> {
        let joined = Spans::from_json(&earlier.0).ok()?.join(Spans::from_json(&later.0).ok()?)?;
        Some(Range(joined.to_json()))
    }

    async fn open(&self, position: Option<&Position>) -> Result<Box<dyn Cursor>> {
        let offsets = match position {
            Some(position) => self.input.selection.adopt(Offsets::from_json(&position.0)?)?,
            None => self.start().resolve(&self.input, "starting_offsets").await?,
        };
        Ok(Box::new(KafkaCursor::new(self.clone(), offsets)))
    }

    async fn moved(&self, position: &Position, to: &Move) -> Result<Position> {
        Ok(Position(repair::moved(&self.input, Offsets::from_json(&position.0)?, to).await?.to_json()))
    }

    async fn split(&self, range: &Range, _tasks: usize) -> Result<Vec<Split>> {
        let mut splits = Vec::new();
        for (topic, logged) in Spans::from_json(&range.0)?.topics {
            for (partition, (from, to)) in logged.partitions.into_iter().filter(|(_, (from, to))| from < to) {
                let work = Work { topic: topic.clone(), id: logged.id.clone(), partition, from, to }.to_json();
                splits.push(Split {
                    work,
                    weight: to.abs_diff(from),
                    partition: PartitionId::new(&topic, partition).name(),
                });
            }
        }
        Ok(splits)
    }

    async fn read(&self, split: &Split, scan: &Scan) -> Result<BatchStream> {
        Ok(read::read(self, Work::from_json(&split.work)?, scan))
    }

    async fn confirm(&self, ranges: &[&Range]) -> Result<()> {
        let (input, mut read) = (&self.input, BTreeSet::new());
        for range in ranges.iter().filter(|_| self.confirms_at_commit()) {
            let topics = Spans::from_json(&range.0)?.topics.into_iter();
            let has_rows =
                topics.filter(|(_, it)| it.id.is_some() && it.partitions.values().any(|(from, to)| from < to));
            read.extend(has_rows.map(|(topic, logged)| (topic, logged.id)));
        }
        let mut names = Vec::from_iter(read.iter().map(|(topic, _)| topic.clone()));
        names.dedup();
        let topics =
            persist(input.retry(), &input.cluster.reaching(), || input.cluster.describe(names.clone())).await?;
        read.iter().try_for_each(|(topic, old)| match topics.get(topic) {
            None => input.lose(Loss::Deleted { topic }),
            Some(now) if differ(old, &now.id) => input.lose(Loss::Recreated { topic, old, new: &now.id }),
            Some(_) => Ok(()),
        })
    }
}
