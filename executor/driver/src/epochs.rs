//! The epoch loop: looks for input as the trigger says, and runs a step over what it finds.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use rillway_connector::{Epoch, EventTime};
use rillway_log::{EpochPlan, History};
use tokio::sync::watch;
use tokio::time::sleep_until;

use crate::inputs::{Ranges, only_ranges};
use crate::queue::{Closing, Receipt, stopped};
use crate::steps::{Start, Steps};
use crate::watermark::{Observation, Watermarks};
use crate::{Result, Trigger};

/// How often the clock is looked at while a timer or an idle timeout may fall due.
const CLOCK_POLL: Duration = Duration::from_millis(50);

/// What ends a wait.
enum Wake {
    Look,
    Clock,
    Receipt(Option<Receipt>),
}

pub(crate) struct Epochs {
    steps: Steps,
    /// Epochs that an earlier run committed, of which the sources may not have heard.
    spent: Vec<EpochPlan>,
    /// Epochs that an earlier run planned and did not commit.
    logged: Vec<EpochPlan>,
}

impl Epochs {
    pub(crate) fn new(steps: Steps, history: &History) -> Self {
        let spent = history.epochs_from(Epoch(0)).map(|epoch| epoch.plan.clone()).collect();
        Self { steps, spent, logged: history.planned.clone() }
    }

    pub(crate) fn inspector(&self) -> crate::Inspector {
        self.steps.readers.inspector.clone()
    }

    pub(crate) fn attendant(&self) -> crate::Attendant {
        self.steps.waiters.attendant.clone()
    }

    /// The first epoch to run, and the state that it finds.
    pub(crate) fn outset(&self) -> (Epoch, Vec<crate::progress::OperatorProgress>) {
        (self.steps.next_epoch, self.steps.query.executor.operators())
    }

    pub(crate) async fn run(mut self, mut stop: watch::Receiver<bool>) -> Result<()> {
        let mut result = self.run_epochs(&mut stop).await;
        let steps = &mut self.steps;
        // Whatever went wrong in a later step, the epochs before it count.
        result = result.and(steps.catch_up(0).await);
        if result.is_ok() && steps.last_began.is_none() {
            result = steps.report_nothing_to_do();
        }
        steps.queue.close(match &result {
            Ok(()) => Closing::Clean(steps.watermarks.clone(), steps.inputs.snapshot_if_due(steps.next_epoch)),
            Err(error) if error.is_about_data() => Closing::Withdraw,
            Err(_) => Closing::Keep,
        });
        while let Some(receipt) = steps.queue.receipts.recv().await {
            result = result.and(steps.note(receipt).await);
        }
        steps.query.executor.close().await;
        result
    }

    async fn run_epochs(&mut self, stop: &mut watch::Receiver<bool>) -> Result<()> {
        self.steps.inputs.discard(&std::mem::take(&mut self.spent)).await?;
        if self.steps.watermarks.query == EventTime::MAX {
            return Ok(());
        }
        for plan in std::mem::take(&mut self.logged) {
            let (began, ranges) = (Instant::now(), self.steps.inputs.resume(&only_ranges(&plan)).await?);
            self.steps.run(Start { is_resumed: true, ..start(ranges, plan.processing_time, began) }).await?;
        }
        match self.steps.query.trigger {
            Trigger::Once => return self.once().await,
            Trigger::AvailableNow => {}
            Trigger::Eager | Trigger::Interval(_) => {
                self.follow(stop).await?;
                // A drain ends the stream for good, so what has arrived by now is read first.
                if *stop.borrow() && !self.steps.query.drain {
                    return Ok(());
                }
                *stop = watch::channel(false).1;
            }
        }
        self.steps.inputs.freeze(self.steps.query.clock.now()).await?;
        while !*stop.borrow() {
            let mut start = self.look(true, true).await?;
            if start.ranges.is_empty() {
                // No input that a paused source waits for is coming.
                start = self.look(true, false).await?;
            }
            if start.ranges.is_empty() {
                start.drains = self.steps.query.drain;
                return if start.drains || self.is_due(start.now).await? {
                    self.steps.run(start).await
                } else {
                    Ok(())
                };
            }
            self.steps.run(start).await?;
        }
        Ok(())
    }

    async fn once(&mut self) -> Result<()> {
        self.steps.inputs.freeze(self.steps.query.clock.now()).await?;
        let start = Start { drains: self.steps.query.drain, ..self.look(false, false).await? };
        if !start.ranges.is_empty() || start.drains || self.is_due(start.now).await? {
            self.steps.run(start).await
        } else {
            Ok(())
        }
    }

    /// Runs steps as input comes, until `stop` or the end of every source. It leaves no epoch open.
    async fn follow(&mut self, stop: &mut watch::Receiver<bool>) -> Result<()> {
        while !*stop.borrow() {
            let settled = if self.steps.waiters.begin_look() { self.steps.inputs.settled().await? } else { Vec::new() };
            let mut start = self.look(true, true).await?;
            let emptied = self.steps.inputs.emptied(settled, &start.ranges);
            let (began, now) = (start.began, start.now);
            let has_backlog = self.steps.inputs.left_backlog(&start.ranges);
            let is_spent = self.steps.open.as_ref().is_some_and(|open| self.steps.inputs.are_spent(&open.readings));
            let is_limited = is_spent || (has_backlog && self.steps.inputs.have_row_limits(&start.ranges));
            start.ends_epoch = has_backlog || self.steps.epoch_ends_at(began) <= began;
            let has_work = !start.ranges.is_empty()
                || self.is_due(start.now).await?
                || (start.ends_epoch && self.steps.open.is_some());
            self.steps.waiters.set_busy(has_work);
            if has_work {
                self.steps.run(start).await?;
            } else if self.steps.inputs.are_finished(&self.steps.watermarks) {
                break;
            } else {
                self.steps.tell_waiting(now);
            }
            let steps = &mut self.steps;
            steps.waiters.end_look(&emptied, Epoch(steps.next_epoch.0 + u64::from(steps.open.is_some())));
            steps.answer_waiters();
            match self.steps.next_look_at(began, is_limited, has_backlog) {
                Some(deadline) => self.wait(Some(deadline), stop).await?,
                None if !has_work => self.wait(None, stop).await?,
                // A stream that never pauses would keep this thread from the runtime's other tasks.
                None => tokio::task::coop::consume_budget().await,
            }
        }
        match self.steps.open {
            Some(_) => self.steps.run(start(Ranges::new(), self.steps.query.clock.now(), Instant::now())).await,
            None => Ok(()),
        }
    }

    /// Waits until `deadline`, or without one until there may be something to do.
    async fn wait(&mut self, deadline: Option<Instant>, stop: &mut watch::Receiver<bool>) -> Result<()> {
        self.steps.catch_up(0).await?;
        self.steps.serve_readers().await?;
        self.steps.waiters.set_busy(false);
        let heeds_clock = self.steps.inputs.have_idle_timeouts() || self.steps.query.executor.wakes_at().is_some();
        loop {
            let steps = &mut self.steps;
            let until = deadline.or_else(|| steps.open.as_ref().map(|_| steps.epoch_ends_at(Instant::now())));
            let wake = async {
                // In a set order, so that a simulation replays. Receipts come to an end, so they starve nothing.
                tokio::select! {
                    biased;
                    receipt = steps.queue.receipts.recv() => Wake::Receipt(receipt),
                    Ok(_) = stop.wait_for(|stop| *stop) => Wake::Look,
                    () = sleep_until(until.unwrap_or_else(Instant::now).into()), if until.is_some() => Wake::Look,
                    () = steps.inputs.ready(&steps.watermarks), if deadline.is_none() => Wake::Look,
                    () = steps.waiters.look_wanted(), if deadline.is_none() => Wake::Look,
                    () = sleep_until(next_clock_poll().into()), if deadline.is_none() && heeds_clock => Wake::Clock,
                }
            };
            match steps.readers.serve_during(steps.query.executor.as_mut(), wake).await? {
                Wake::Look => return Ok(()),
                Wake::Receipt(receipt) => steps.note(receipt.ok_or_else(stopped)?).await?,
                Wake::Clock if self.may_be_due(self.steps.query.clock.now()) => return Ok(()),
                Wake::Clock => {}
            }
        }
    }

    async fn look(&mut self, is_limited: bool, heeds_drift: bool) -> Result<Start> {
        let steps = &mut self.steps;
        while let Ok(receipt) = steps.queue.receipts.try_recv() {
            steps.note(receipt).await?;
        }
        steps.serve_readers().await?;
        // The clock is read first, so that a source found silent was silent at that time.
        let (began, now, nothing) = (Instant::now(), steps.query.clock.now(), BTreeMap::new());
        let read = is_limited.then_some(steps.open.as_ref().map_or(&nothing, |open| &open.readings));
        let (watermarks, machines) = (heeds_drift.then_some(&steps.watermarks), steps.query.executor.machines());
        Ok(start(steps.inputs.next(read, watermarks, machines, now).await?, now, began))
    }

    /// Whether a step without input at `now`, which would lead to `watermarks`, would fire a timer or move them.
    fn has_effect(&self, watermarks: &Watermarks, now: EventTime) -> bool {
        self.steps.query.executor.wakes_at().is_some_and(|time| time <= now)
            || watermarks.query > self.steps.watermarks.query
    }

    /// Whether a step would be due if a look found the sources still silent.
    fn may_be_due(&self, now: EventTime) -> bool {
        let (mut watermarks, readings) = (self.steps.watermarks.clone(), BTreeMap::new());
        let observed = self.steps.inputs.observe(&readings, false);
        watermarks.advance(observed.map(|it| Observation { surveyed_at: now, ..it }), now);
        self.has_effect(&watermarks, now)
    }

    /// Whether a step is due, just after a look found no input. If not, the sources' silence is still noted.
    async fn is_due(&mut self, now: EventTime) -> Result<bool> {
        // The steps on their way may set timers.
        self.steps.catch_up(0).await?;
        let mut watermarks = self.steps.watermarks.clone();
        watermarks.advance(self.steps.inputs.observe(&BTreeMap::new(), false), now);
        let is_due = self.has_effect(&watermarks, now);
        if !is_due {
            self.steps.watermarks = watermarks;
        }
        Ok(is_due)
    }
}

/// All queries of a process look at the clock at the same moments, so that its threads wake once for them all.
fn next_clock_poll() -> Instant {
    static FIRST: LazyLock<Instant> = LazyLock::new(Instant::now);
    let (first, now) = (*FIRST, Instant::now());
    now + CLOCK_POLL - Duration::from_nanos(((now - first).as_nanos() % CLOCK_POLL.as_nanos()) as u64)
}

/// A step that ends its epoch.
fn start(ranges: Ranges, now: EventTime, began: Instant) -> Start {
    Start { ranges, now, began, is_resumed: false, drains: false, ends_epoch: true }
}
