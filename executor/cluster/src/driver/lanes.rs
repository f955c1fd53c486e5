//! The continuous executor on a cluster: a long-lived task, or lane, for each partition of a source.
//!
//! The driver still cuts the input, and sends each lane its splits over a connection of its own. A lane that is lost is
//! launched again, and sent all that it had in the open epoch. Its earlier epochs are staged and need nothing more.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use futures::future::join_all;
use rillway_connector::{EventTime, OpenSink, Sink, SinkContext, Split};
use rillway_driver::progress::OperatorProgress;
use rillway_driver::{Attachment, Delegable, Error, Executor, Outcome, Reading, Result, StateTable, Work};
use rillway_stages::Tally;
use rillway_state::Change;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::answers::{Answers, Writers};
use super::jobs::{Jobs, Tries, cores};
use super::link::Link;
use crate::attempt::attempt_of;
use crate::frames;
use crate::parcel::decode;
use crate::placement::{Hints, SLOTS_PER_CORE};
use crate::protocol::{Duty, LaneOrder, Step, garbled};
use crate::round::Draft;

/// How often the cluster's size is asked for, so that lanes spread to new workers.
const SURVEY: Duration = Duration::from_secs(5);
const HANDSHAKE: Duration = Duration::from_secs(2);

pub(super) struct Lanes {
    link: Link,
    cores: usize,
    lanes: Vec<Lane>,
    /// The lane of each source and partition.
    places: BTreeMap<(String, String), usize>,
    surveyed_at: Instant,
    outcome: Option<Outcome>,
}

struct Lane {
    jobs: Jobs,
    source: String,
    number: usize,
    listener: TcpListener,
    address: SocketAddr,
    token: String,
    /// The job whose task it is.
    job: JoinSet<Result<Result<Answers, String>>>,
    stream: Option<TcpStream>,
    /// The orders of the open epoch, and how many of them the task has answered.
    orders: Vec<Vec<u8>>,
    answered: usize,
    writers: Writers,
    tally: Tally,
    /// Whether a task of it was lost in the open epoch, and the attempts whose writers count.
    has_rivals: bool,
    winners: BTreeSet<u64>,
}

impl Lane {
    async fn new(jobs: &Jobs, source: &str, number: usize) -> Result<Self> {
        let failure = |cause| Error::Failed(format!("cannot listen for the workers: {cause}"));
        let listener = TcpListener::bind((jobs.client.address.own_side().await?, 0)).await.map_err(failure)?;
        let (address, token) = (listener.local_addr().map_err(failure)?, uuid::Uuid::new_v4().to_string());
        let (job, stream, orders, answered, writers, tally, has_rivals, winners) = Default::default();
        let (jobs, source) = (jobs.clone(), source.to_owned());
        Ok(Self {
            jobs,
            source,
            number,
            listener,
            address,
            token,
            job,
            stream,
            orders,
            answered,
            writers,
            tally,
            has_rivals,
            winners,
        })
    }

    fn launch(&mut self) {
        let (driver, token, source) = (self.address, self.token.clone(), self.source.clone());
        let assignment = self.jobs.assignment(Duty::Lane { driver, token, source, number: self.number });
        let (jobs, drafts) = (self.jobs.clone(), [Draft::apart(assignment, vec![None], None)]);
        self.job = JoinSet::new();
        self.job.spawn(async move { jobs.submit(&drafts, &Hints::default()).await });
    }

    /// Has `order` done, and gives what the source had in it.
    async fn step(&mut self, order: LaneOrder, link: &Link) -> Result<BTreeMap<String, Reading>> {
        self.orders.push(serde_json::to_vec(&order).map_err(garbled)?);
        let (mut tries, mut readings) = (Tries::new(format!("read `{}` on the cluster", self.source)), BTreeMap::new());
        while self.answered < self.orders.len() {
            match tries.judge(self.next_answer().await?)? {
                Ok(answers) => {
                    // Those of earlier steps have been counted.
                    readings.clear();
                    answers.add_readings(&mut readings);
                    let written = answers.reports.iter().flat_map(|report| &report.writers);
                    self.winners.extend(written.map(|writer| attempt_of(writer.outlet)));
                    self.writers.take_in(answers, &link.own_sinks, order.step.epoch, &mut self.tally).await?;
                    self.answered += 1;
                }
                Err(cause) => {
                    tracing::info!("launching lane {} of `{}` again: {cause}", self.number, self.source);
                    self.hang_up();
                    tries.attempts.failed(cause).await?;
                }
            }
        }
        if order.ends_epoch {
            (self.orders, self.answered) = Default::default();
        }
        Ok(readings)
    }

    fn hang_up(&mut self) {
        (self.job, self.stream) = Default::default();
        self.has_rivals = true;
    }

    /// The answer to the first order that has none, or why the task is lost.
    async fn next_answer(&mut self) -> Result<Result<Answers, String>> {
        loop {
            if self.stream.is_none() && self.job.is_empty() {
                self.launch();
            }
            let (is_connected, stream, order) = (self.stream.is_some(), &mut self.stream, &self.orders[self.answered]);
            let exchange = async {
                let Some(stream) = stream else { return std::future::pending().await };
                frames::send(stream, order).await?;
                frames::receive(stream, u64::MAX).await
            };
            tokio::select! {
                answer = exchange => return match answer {
                    Ok(answer) => Answers::read(&[decode(&answer)?]).map(Ok),
                    Err(cause) => Ok(Err(format!("its connection failed: {cause}"))),
                },
                // Ballista has given the task to another worker, or this is the first.
                stream = accept(&self.listener, &self.token) => {
                    self.has_rivals |= self.stream.is_some();
                    (self.stream, self.answered, self.writers) = (Some(stream), 0, Writers::default());
                }
                // Without its job nobody would notice that the worker has frozen.
                Some(ended) = self.job.join_next() => return match ended.map_err(rillway_state::Error::from)?? {
                    Ok(answers) if !is_connected && answers.failure().is_some() => Ok(Ok(answers)),
                    Ok(_) => Ok(Err("its task ended".to_owned())),
                    Err(cause) => Ok(Err(cause)),
                },
            }
        }
    }
}

/// The next connection that knows `token`.
async fn accept(listener: &TcpListener, token: &str) -> TcpStream {
    loop {
        let Ok((mut stream, _)) = listener.accept().await else {
            tokio::time::sleep(HANDSHAKE).await;
            continue;
        };
        let said = timeout(HANDSHAKE, frames::receive(&mut stream, token.len() as u64)).await;
        if said.is_ok_and(|said| said.is_ok_and(|said| said == token.as_bytes())) && stream.set_nodelay(true).is_ok() {
            return stream;
        }
    }
}

impl Lanes {
    pub(super) fn new(link: Link) -> Self {
        let (lanes, places, outcome) = Default::default();
        Self { link, cores: 1, lanes, places, surveyed_at: Instant::now(), outcome }
    }

    /// The lane of a partition. Partitions share lanes once those would take half of the cluster's slots.
    async fn place(&mut self, source: &str, partition: &str) -> Result<usize> {
        let key = (source.to_owned(), partition.to_owned());
        if let Some(&place) = self.places.get(&key) {
            return Ok(place);
        }
        let own = Vec::from_iter((0..self.lanes.len()).filter(|&at| self.lanes[at].source == source));
        let mut place = self.lanes.len();
        if place >= self.cores * SLOTS_PER_CORE / 2 && !own.is_empty() {
            place = own[self.places.len() % own.len()];
        } else {
            self.lanes.push(Lane::new(&self.link.jobs, source, place).await?);
        }
        self.places.insert(key, place);
        Ok(place)
    }

    /// Between epochs, launches all lanes anew if the cluster has grown.
    fn follow_cluster(&mut self) {
        if let Some(Ok(Ok(workers))) = self.link.survey.try_join_next()
            && std::mem::replace(&mut self.cores, cores(&workers)) < self.cores
        {
            (self.lanes, self.places) = Default::default();
        }
        if self.link.survey.is_empty() && self.surveyed_at.elapsed() >= SURVEY {
            self.link.survey = self.link.jobs.start_survey();
            self.surveyed_at = Instant::now();
        }
    }
}

#[async_trait]
impl Executor for Lanes {
    fn tables(&self) -> Vec<StateTable> {
        Vec::new()
    }

    fn is_remote(&self) -> bool {
        true
    }

    async fn open_sink(&mut self, name: &str, sink: &Arc<dyn Sink>, context: SinkContext) -> Result<Arc<dyn OpenSink>> {
        self.link.open_sink(name, sink, context).await
    }

    async fn attach(&mut self, attachment: Attachment, work: Delegable<'_>) -> Result<()> {
        self.link.attach(&attachment, work).await
    }

    fn restore(&mut self, _table: &str, _change: &Change) -> Result<()> {
        Ok(())
    }

    async fn prepare(&mut self, now: EventTime) -> Result<()> {
        self.cores = cores(&self.link.prepare(now).await?);
        Ok(())
    }

    fn is_continuous(&self) -> bool {
        true
    }

    async fn read(&mut self, work: &Work) -> Result<BTreeMap<String, Reading>> {
        // The steps of an epoch may be sent again, so its tables stay as they were at the first.
        let now = if work.step == 0 { work.processing_time } else { EventTime::MIN };
        let step = Step::of(work, self.link.table_files(now).await?);
        let sources = Vec::from_iter(self.link.stages.sources().map(|(name, it)| (name.clone(), Arc::clone(it))));
        let mut shares = BTreeMap::<usize, Vec<Split>>::new();
        for (name, source) in sources {
            let Some(range) = work.ranges.get(&name) else { continue };
            for split in source.split(range, 1).await? {
                shares.entry(self.place(&name, &split.partition).await?).or_default().push(split);
            }
        }
        let mut steps = Vec::new();
        for (place, lane) in self.lanes.iter_mut().enumerate() {
            let splits = shares.remove(&place).unwrap_or_default();
            if !splits.is_empty() || (work.ends_epoch && !lane.orders.is_empty()) {
                let horizon = work.horizons.get(&lane.source).copied().unwrap_or(EventTime::MAX);
                let order = LaneOrder { step: step.clone(), splits, horizon, ends_epoch: work.ends_epoch };
                steps.push(lane.step(order, &self.link));
            }
        }
        let mut readings = BTreeMap::<String, Reading>::new();
        for read in join_all(steps).await {
            for (name, reading) in read?.into_iter().filter(|(name, _)| work.ranges.contains_key(name)) {
                readings.entry(name).or_default().add(reading);
            }
        }
        if work.ends_epoch {
            let mut tally = Tally::default();
            self.lanes.iter_mut().for_each(|lane| tally.add(std::mem::take(&mut lane.tally)));
            let outcome = self.outcome.insert(tally.into_outcome(&self.link.stages));
            self.link.jobs.used.lock().extend(outcome.tasks.iter().map(|task| task.worker.to_string()));
            let (mut has_rivals, mut winners) = (false, BTreeSet::new());
            for lane in &mut self.lanes {
                has_rivals |= std::mem::take(&mut lane.has_rivals);
                winners.append(&mut lane.winners);
            }
            if has_rivals {
                self.link.jobs.losers.note_winners(work.epoch.to_string(), winners);
            }
            self.follow_cluster();
        }
        Ok(readings)
    }

    async fn advance(&mut self, _work: &Work, _watermark: EventTime) -> Result<()> {
        Ok(())
    }

    async fn next_outcome(&mut self, _unfinished: usize) -> Result<Option<Outcome>> {
        Ok(self.outcome.take())
    }

    async fn close(&mut self) {
        self.lanes.clear();
        self.link.close().await;
    }

    fn operators(&self) -> Vec<OperatorProgress> {
        Vec::new()
    }

    fn wakes_at(&self) -> Option<EventTime> {
        None
    }
}
