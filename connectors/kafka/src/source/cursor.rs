//! Planning ranges of offsets.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use rillway_connector::versioned::Versioned;
use rillway_connector::{Backlog, Budget, Cursor, Partition, Position, Range, Result, Status};

use super::KafkaSource;
use super::budget::share;
use super::group::Group;
use super::input::Loss;
use super::logged::{Offsets, Spans};
use super::prefetch::{Peek, REST};
use super::tracks::{Survey, Track, Tracks};
use super::watch::{Sighting, Watch};
use crate::client::{PartitionId, persist};

/// How often a cursor that fetches nothing asks where the partitions end.
const POLL: Duration = Duration::from_millis(10);
/// The least time between two looks that the continuous executor, or an idle timeout, leads to.
const LOOK_PAUSE: Duration = Duration::from_millis(100);
/// A continuous query that is this many offsets behind asks for the ends, so that its partitions catch up together.
const FAR_BEHIND: i64 = 10_000;

pub(super) struct KafkaCursor {
    source: KafkaSource,
    /// As of the last range.
    offsets: Offsets,
    tracks: Tracks,
    /// When the tracks were last checked in full. That first happens once all committed ranges have been passed.
    checked_at: Option<Instant>,
    /// Whether the topics may have changed since. Nothing is planned until that is settled.
    is_in_doubt: bool,
    looked_at: Instant,
    surveyed_at: Option<Instant>,
    is_frozen: bool,
    is_cut: bool,
    /// Whether the last call of `next` gave a range, so that more may be waiting unannounced.
    was_fruitful: bool,
    /// How many offsets this run has planned.
    taken: u64,
    watch: Option<Watch>,
    group: Option<Group>,
}

impl KafkaCursor {
    pub(super) fn new(source: KafkaSource, offsets: Offsets) -> Self {
        Self {
            source,
            offsets,
            tracks: Tracks::default(),
            checked_at: None,
            is_in_doubt: false,
            looked_at: Instant::now(),
            surveyed_at: None,
            is_frozen: false,
            is_cut: false,
            was_fruitful: true,
            taken: 0,
            watch: None,
            group: None,
        }
    }

    /// Compares the offsets with the cluster, waiting out an outage.
    async fn check(&mut self) -> Result<()> {
        let input = Arc::clone(&self.source.input);
        let survey = persist(input.retry(), &input.cluster.reaching(), || Survey::take(&input)).await?;
        let is_first = self.checked_at.is_none();
        self.conform(survey)?;
        if is_first {
            // A topic that goes while the job runs keeps its offsets, in case only one broker is behind.
            let gone = self.offsets.topics.extract_if(.., |name, _| !self.tracks.topics.contains_key(name));
            gone.into_iter().try_for_each(|(topic, _)| input.lose(Loss::Deleted { topic: &topic }))?;
            if let Some(query) = self.source.query.as_ref().filter(|_| input.commits_offsets) {
                let id = input.group_id.clone().unwrap_or_else(|| format!("rillway-{}-{}", query.query, input.name));
                self.group = Some(Group::start(&input.cluster.settings, id, &self.offsets)?);
            }
        }
        Ok(())
    }

    fn conform(&mut self, survey: Survey) -> Result<()> {
        self.tracks.conform(&self.source, &self.offsets, survey)?;
        (self.checked_at, self.looked_at, self.is_in_doubt) = (Some(Instant::now()), Instant::now(), false);
        Ok(())
    }

    async fn begin(&mut self) -> Result<()> {
        if self.checked_at.is_none() { self.check().await } else { Ok(()) }
    }

    /// Asks where the partitions end, and tells whether that is now known. An outage is the watch's to report.
    async fn look(&mut self) -> bool {
        let input = &self.source.input;
        let names = self.tracks.topics.keys().cloned().collect();
        let sighting = async { Sighting::of(input, input.cluster.describe(names).await?).await }.await;
        self.is_in_doubt |= !sighting.is_ok_and(|sighting| self.tracks.extend(sighting));
        self.looked_at = Instant::now();
        !self.is_in_doubt
    }

    /// Learns of new messages, with no round trip for a continuous query that keeps up.
    async fn refresh(&mut self) -> Result<()> {
        let KafkaSource { input, prefetch, query } = &self.source;
        let watch = self.watch.get_or_insert_with(|| Watch::start(Arc::clone(input), Arc::clone(&prefetch.news)));
        if let Some(sighting) = watch.take()? {
            self.is_in_doubt |= !self.tracks.extend(sighting);
        }
        let (mut may_have_more, is_fetching) = (false, self.source.fetches_ahead());
        for track in &mut self.tracks.all {
            let peek = if is_fetching && track.backlog() == 0 {
                prefetch.peek(&track.slot, track.planned)
            } else {
                Peek::Unknown
            };
            may_have_more |= !matches!(peek, Peek::Arrived { end, lag: 0 } if end == track.planned);
            match peek {
                Peek::Arrived { end, lag } => (track.end, track.lag) = (track.end.max(end), lag),
                Peek::Unknown => {}
                Peek::Failed => self.is_in_doubt = true,
            }
        }
        let is_continuous = query.as_ref().is_some_and(|query| query.is_continuous);
        let wants_look = match is_fetching && is_continuous && self.source.confirms_at_commit() {
            true => self.tracks.all.iter().any(|it| it.lag > FAR_BEHIND) && self.looked_at.elapsed() >= LOOK_PAUSE,
            false => may_have_more,
        };
        if wants_look && !self.is_in_doubt && self.look().await {
            self.tracks.all.iter_mut().for_each(|track| track.lag = 0);
        }
        if self.is_in_doubt
            && self.checked_at.is_none_or(|at| at.elapsed() >= LOOK_PAUSE)
            && let Ok(survey) = Survey::take(&self.source.input).await
        {
            self.conform(survey)?;
        }
        Ok(())
    }

    /// A logged range without the topics that are no longer selected.
    fn selected(&self, range: &Range) -> Result<Spans> {
        let mut spans = Spans::from_json(&range.0)?;
        spans.topics.retain(|name, _| self.source.input.selection.includes(name));
        Ok(spans)
    }

    /// Moves past `spans`, and has all of them fetched at once if the query goes on after them.
    fn plan(&mut self, spans: &Spans) -> Range {
        for (topic, logged) in &spans.topics {
            for (&number, &(from, to)) in logged.partitions.iter().filter(|(_, (from, to))| from < to) {
                self.taken += to.abs_diff(from);
                let index = self.tracks.index_of(&PartitionId::new(topic, number));
                if let Some(index) = index.filter(|_| self.source.query.is_some() && self.source.fetches_ahead()) {
                    self.source.prefetch.warm(&self.tracks.all[index].slot, from);
                }
            }
        }
        self.offsets.pass(spans);
        self.is_cut = spans.is_cut;
        Range(spans.to_json())
    }

    fn is_behind(&self, track: &Track) -> bool {
        track.backlog() > 0 || (track.lag > 0 && !self.is_frozen)
    }
}

#[async_trait]
impl Cursor for KafkaCursor {
    async fn next(&mut self, budget: Budget) -> Result<Option<Range>> {
        self.begin().await?;
        if !self.is_frozen {
            self.refresh().await?;
        }
        let (by_rows, by_bytes) = match budget {
            Budget::Unlimited => (u64::MAX, u64::MAX),
            Budget::Limited { rows, bytes } => {
                // An update in a changelog is two rows.
                let rows_each = 1 + u64::from(self.source.input.columns.format.is_changelog());
                (rows.map_or(u64::MAX, |rows| rows / rows_each), bytes / self.source.prefetch.mean_size())
            }
        };
        let shares = share(&mut self.tracks.all, by_rows.min(by_bytes).max(1));
        let total: u64 = shares.iter().sum();
        self.was_fruitful = total > 0 && !self.is_in_doubt;
        let spans = self.was_fruitful.then(|| self.tracks.take(&shares));
        // Another partition may hold earlier rows than those taken.
        self.is_cut = total < by_rows && self.tracks.all.iter().any(|track| self.is_behind(track));
        Ok(spans.map(|spans| self.plan(&Spans { is_cut: self.is_cut, ..spans })))
    }

    fn advance(&mut self, range: &Range) -> Result<()> {
        self.selected(range).map(|spans| self.offsets.pass(&spans))
    }

    async fn resume(&mut self, range: &Range) -> Result<Option<Range>> {
        self.begin().await?;
        let mut spans = self.selected(range)?;
        self.tracks.retake(&self.source.input, &mut spans)?;
        Ok(Some(self.plan(&spans)))
    }

    async fn freeze(&mut self) -> Result<()> {
        self.check().await?;
        (self.is_frozen, self.watch) = (true, None);
        let Some(end) = &self.source.input.end else { return Ok(()) };
        let ends = end.resolve(&self.source.input, "ending_offsets").await?;
        for track in &mut self.tracks.all {
            let PartitionId { topic, number } = &track.slot.partition;
            let end = ends.topics.get(&**topic).and_then(|topic| topic.partitions.get(number));
            track.end = end.copied().unwrap_or(track.end);
        }
        Ok(())
    }

    fn position(&self) -> Position {
        Position(self.offsets.to_json())
    }

    fn backlog(&self) -> Option<Backlog> {
        Some(Backlog { unit: "records", partitions: self.tracks.all.iter().map(Track::backlog).collect() })
    }

    fn status(&self) -> Status {
        let partition =
            |track: &Track| Partition { name: track.slot.partition.name(), has_backlog: self.is_behind(track) };
        let known = self.taken + self.tracks.all.iter().map(Track::backlog).sum::<u64>();
        Status {
            offset: self.offsets.summary(),
            partitions: self.tracks.all.iter().map(partition).collect(),
            fraction: (known > 0).then(|| self.taken as f64 / known as f64),
            is_cut: self.is_cut,
            finished: false,
        }
    }

    async fn survey(&mut self) -> Result<Option<Vec<String>>> {
        self.begin().await?;
        let is_due = !self.is_in_doubt && self.surveyed_at.is_none_or(|at| at.elapsed() >= LOOK_PAUSE);
        if is_due {
            self.surveyed_at = Some(Instant::now());
        }
        let is_known = self.is_frozen || (is_due && self.look().await);
        Ok(is_known.then(Vec::new))
    }

    async fn ready(&mut self) {
        let news = self.source.prefetch.news.notified();
        if std::mem::take(&mut self.was_fruitful) {
            return;
        }
        if !self.source.fetches_ahead() {
            return tokio::time::sleep(POLL).await;
        }
        // A feed that has failed brings no news until `next` starts it again.
        if self.is_in_doubt || self.checked_at.is_none_or(|at| at.elapsed() < 2 * REST) {
            let _ = tokio::time::timeout(REST, news).await;
        } else {
            news.await;
        }
    }

    async fn discard(&mut self, range: &Range) -> Result<()> {
        let spans = self.selected(range)?;
        for (topic, logged) in &spans.topics {
            let is_current = self.tracks.topics.get(topic).is_some_and(|now| now.id == logged.id);
            for (&number, &(_, to)) in logged.partitions.iter().filter(|_| is_current) {
                if let Some(index) = self.tracks.index_of(&PartitionId::new(topic, number)) {
                    self.tracks.all[index].slot.pass(to);
                }
            }
        }
        self.group.iter().for_each(|group| group.pass(&spans));
        Ok(())
    }
}
