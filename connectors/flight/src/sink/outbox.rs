//! The committed rows that some subscriber has not acknowledged.

use std::collections::BTreeMap;
use std::time::Duration;

use arrow::array::RecordBatch;
use rillway_connector::{BatchStream, CommitId, Epoch, Error, Result, SinkContext};
use tokio::sync::{Mutex, OnceCell, watch};
use tokio::time::timeout;

use super::Settings;
use super::cut::Cutter;
use super::files::{Contents, Files, Label, piece_name};

/// What a piece counts as beyond its size. It bounds the number of tiny files.
const PIECE_OVERHEAD: u64 = 4096;
/// A wait for subscribers that is shorter than this is not worth a warning.
const BRIEF: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    Running,
    /// The run has ended well, and no more pieces will come.
    Closed,
    Interrupted,
}

pub(super) struct State {
    pub(super) phase: Phase,
    /// The number of the newest piece. Its file always stays, as it says how far delivery has come.
    pub(super) head: u64,
    /// The newest that is known of. Another process may be ahead of `head`, within the commit being published.
    pub(super) horizon: u64,
    newest: Option<Label>,
    /// The last piece that each subscriber is done with.
    pub(super) acknowledged: BTreeMap<String, u64>,
    /// The size of each piece that has a file.
    sizes: BTreeMap<u64, u64>,
    /// The cost of the pieces after the floor.
    retained: u64,
}

impl State {
    /// The last piece that all subscribers are done with.
    pub(super) fn floor(&self) -> u64 {
        self.acknowledged.values().copied().min().unwrap_or_default()
    }

    fn note(&mut self, acknowledged: BTreeMap<String, u64>) {
        let before = self.floor();
        self.acknowledged = acknowledged;
        self.retained -= self.cost(before, self.floor());
    }

    fn cost(&self, after: u64, through: u64) -> u64 {
        self.sizes.range(after + 1..through + 1).map(|(_, size)| size + PIECE_OVERHEAD).sum()
    }
}

pub(super) struct Outbox {
    pub(super) settings: Settings,
    pub(super) query_id: String,
    pub(super) files: Files,
    pub(super) state: watch::Sender<State>,
    /// The files of acknowledgements that the next one outdates. It is held while one is stored.
    acknowledging: Mutex<Vec<String>>,
    settled: OnceCell<()>,
}

impl Outbox {
    pub(super) async fn open(settings: Settings, context: &SinkContext) -> Result<Self> {
        let acknowledged = settings.subscribers.iter().map(|name| (name.clone(), 0)).collect();
        let (head, horizon, newest, sizes, retained) = Default::default();
        let state = State { phase: Phase::Running, head, horizon, newest, acknowledged, sizes, retained };
        let (query_id, files, state) = (context.query_id.clone(), Files::of(context), watch::Sender::new(state));
        let outbox =
            Self { settings, query_id, files, state, acknowledging: Mutex::default(), settled: OnceCell::new() };
        outbox.adopt().await?;
        Ok(outbox)
    }

    /// Follows each publish. The last process to have the outbox may have gone on with the first commit, and with no other.
    pub(super) async fn settle(&self) -> Result<()> {
        self.settled.get_or_try_init(|| self.adopt()).await.copied()
    }

    /// Goes on after the newest piece that is stored. No piece may be added meanwhile.
    async fn adopt(&self) -> Result<()> {
        let mut missed = None;
        let (sizes, head, newest) = loop {
            let sizes = self.refresh().await?;
            let head = self.state.borrow().horizon;
            if head == 0 {
                return Ok(());
            }
            match self.files.read_piece(head).await {
                Ok((newest, _)) => break (sizes, head, newest),
                Err(cause) if missed.replace(head) == Some(head) => return Err(cause),
                // It goes once there is a later one.
                Err(_) => {}
            }
        };
        self.state.send_modify(|state| {
            (state.sizes, state.head, state.newest) = (sizes, head, Some(newest));
            state.retained = state.cost(state.floor(), head.max(state.floor()));
        });
        Ok(())
    }

    /// Learns what subscribers have had of another process, and gives the size of each piece that is stored.
    pub(super) async fn refresh(&self) -> Result<BTreeMap<u64, u64>> {
        let mut names = self.acknowledging.lock().await;
        let Contents { sizes, acknowledged: stored } = self.files.contents().await?;
        self.state.send_modify(|state| {
            let furthest = |(name, own): (&String, &u64)| {
                (name.clone(), stored.values().map(|it| it.by(name)).fold(*own, u64::max))
            };
            state.note(state.acknowledged.iter().map(furthest).collect());
            let known = stored.values().flat_map(|it| it.subscribers.values()).chain(sizes.keys());
            state.horizon = known.copied().fold(state.horizon, u64::max);
        });
        *names = stored.into_keys().collect();
        Ok(sizes)
    }

    /// Adds those rows of an epoch that are not there yet.
    pub(super) async fn add(&self, commit: CommitId, epoch: Epoch, rows: BatchStream) -> Result<()> {
        let newest = self.state.borrow().newest.filter(|newest| (newest.commit, newest.epoch) >= (commit, epoch));
        if newest.is_some_and(|newest| newest.ends_epoch || (newest.commit, newest.epoch) > (commit, epoch)) {
            return Ok(());
        }
        let mut label = newest.unwrap_or(Label { commit, epoch, rows: 0, ends_epoch: false });
        let mut cutter = Cutter::new(rows, label.rows);
        let empty = || (RecordBatch::new_empty(self.settings.schema.clone()), true);
        let mut next = cutter.next().await?.or_else(|| self.settings.sends_empty_epochs.then(empty));
        // Only between epochs, as a subscriber may acknowledge nothing but whole ones.
        if next.is_some() && newest.is_none() {
            let cure = "Start it, raise max_retained_size, or remove it from `subscribers`. No row is lost";
            self.await_subscribers(|state| state.retained < self.settings.max_retained_bytes, cure).await?;
        }
        while let Some((rows, ends_epoch)) = next {
            label = Label { rows: label.rows + rows.num_rows(), ends_epoch, ..label };
            let number = self.state.borrow().head + 1;
            let size = self.files.write_piece(number, label, &rows).await?;
            self.state.send_modify(|state| {
                (state.head, state.horizon, state.newest) = (number, number.max(state.horizon), Some(label));
                state.sizes.insert(number, size);
                if number > state.floor() {
                    state.retained += size + PIECE_OVERHEAD;
                }
            });
            next = if ends_epoch { None } else { cutter.next().await? };
        }
        Ok(())
    }

    /// Notes durably that `subscriber` is done with the pieces up to `number`, and removes what nobody needs.
    pub(super) async fn acknowledge(&self, subscriber: String, number: u64) -> Result<()> {
        let mut names = self.acknowledging.lock().await;
        let mut acknowledged = self.state.borrow().acknowledged.clone();
        if acknowledged.insert(subscriber, number).is_some_and(|earlier| earlier >= number) {
            return Ok(());
        }
        let name = self.files.write_acknowledged(acknowledged.clone()).await?;
        let mut obsolete = std::mem::replace(&mut *names, vec![name]);
        self.state.send_modify(|state| {
            state.note(acknowledged);
            let kept = state.sizes.split_off(&state.head.min(state.floor() + 1));
            obsolete.extend(std::mem::replace(&mut state.sizes, kept).into_keys().map(piece_name));
        });
        self.files.delete(obsolete).await
    }

    /// Ends the subscribers' streams after the last row, and gives them time to acknowledge it.
    pub(super) async fn close(&self) -> Result<()> {
        self.state.send_modify(|state| state.phase = Phase::Closed);
        let (folder, is_empty) = (&self.files.0, |state: &State| state.retained == 0);
        if folder.local_path("").is_none() && !folder.is_remote() {
            let cure = "Those rows are lost. Start it in time, or run with a checkpoint, which keeps them";
            return self.await_subscribers(is_empty, cure).await;
        }
        if !self.comes_within(self.settings.linger, is_empty).await {
            tracing::warn!("{}. They stay in the checkpoint, and the next run serves them", self.delay());
        }
        Ok(())
    }

    /// Fails the subscribers' streams, unless the run has ended well.
    pub(super) fn interrupt(&self) {
        self.state.send_modify(|state| {
            if state.phase == Phase::Running {
                state.phase = Phase::Interrupted;
            }
        });
    }

    /// Waits for `is_enough` for as long as the slowest subscriber keeps moving.
    async fn await_subscribers(&self, is_enough: impl Fn(&State) -> bool + Sync, cure: &str) -> Result<()> {
        let patience = self.settings.retry.timeout();
        if self.comes_within(BRIEF.min(patience), &is_enough).await {
            return Ok(());
        }
        tracing::warn!("{}, so the query waits", self.delay());
        while !is_enough(&self.state.borrow()) {
            let floor = self.state.borrow().floor();
            if !self.comes_within(patience, |state| is_enough(state) || state.floor() > floor).await {
                let (delay, seconds) = (self.delay(), patience.as_secs());
                return Err(Error::Failed(format!("{delay}, and has acknowledged none for {seconds} s. {cure}")));
            }
        }
        Ok(())
    }

    async fn comes_within(&self, time: Duration, holds: impl Fn(&State) -> bool) -> bool {
        timeout(time, self.state.subscribe().wait_for(holds)).await.is_ok()
    }

    fn delay(&self) -> String {
        let state = self.state.borrow();
        let slowest = state.acknowledged.iter().min_by_key(|(_, number)| **number).map_or("", |(name, _)| name);
        let (sink, count) = (&self.settings.description, state.head.saturating_sub(state.floor()));
        format!("the subscriber '{slowest}' of {sink} is {count} messages behind")
    }
}
