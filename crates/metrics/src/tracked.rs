//! Counts one query's events.

use std::collections::BTreeMap;
use std::sync::Arc;

use rillway_driver::progress::{
    Durations, EventTimes, OperatorProgress, Pipeline, SourceProgress, Standing, TaskProgress,
};
use rillway_driver::{Event, Progress};

use crate::Distribution;
use crate::history::{Flows, History, Levels};
use crate::meter::{Meter, Micros, SECOND, Slots, Tick, micros, seconds};
use crate::sources::TrackedSource;
use crate::view::{Loss, NodeView, PHASES, QueryView, Run, TaskView, WorkerView};

/// A worker that has run nothing for this long is forgotten once another appears.
const WORKER_MEMORY: Micros = 600 * SECOND;
/// Reports date the watermark of a drained stream in the year that begins here.
const YEAR_9999: Micros = 253_370_764_800 * SECOND;

pub(crate) struct Tracked {
    run: Run,
    error: Option<String>,
    is_told_by_run: bool,
    starts: u64,
    failures: u64,
    started_at: Micros,
    pipeline: Arc<Pipeline>,
    pub(crate) period: Micros,
    slots: Slots,
    counts: Counts,
    pub(crate) history: History,
}

/// All that starts again from nothing when the query's pipeline changes.
#[derive(Default)]
struct Counts {
    epoch: Option<u64>,
    epochs: Meter,
    rows_in: Meter,
    rows_out: Meter,
    late_rows: Meter,
    bad_rows: Meter,
    phases: [f64; PHASES.len()],
    /// The times of the last commit, which each of its epochs reports.
    commit_times: [f64; 4],
    latency: Distribution,
    /// The last epoch to have begun, while it is not published, and since when nothing has been.
    pending: Option<(u64, Micros)>,
    watermark: Option<Micros>,
    held_by: Option<String>,
    /// The reports of epochs before this are older than what is known of the sources.
    standing_from: u64,
    loss: Option<Loss>,
    nodes: Vec<TrackedNode>,
    sources: Vec<TrackedSource>,
    tasks: BTreeMap<(usize, usize), TrackedTask>,
    workers: BTreeMap<Arc<str>, TrackedWorker>,
}

#[derive(Clone, Default)]
struct TrackedNode {
    rows_in: Meter,
    rows_out: Meter,
    late_rows: Meter,
    unanswered: u64,
    state_rows: u64,
    state_bytes: u64,
}

struct TrackedTask {
    last: TaskProgress,
    rows_in: Meter,
    rows_out: Meter,
    busy: Meter,
}

#[derive(Default)]
struct TrackedWorker {
    rows_in: Meter,
    busy: Meter,
    seen_at: Micros,
}

impl Tracked {
    pub(crate) fn new(now: Micros) -> Self {
        Self {
            run: Run::Starting,
            error: None,
            is_told_by_run: false,
            starts: 0,
            failures: 0,
            started_at: now,
            pipeline: Arc::default(),
            period: 0,
            slots: Slots::new(now, 0),
            counts: Counts::default(),
            history: History::new(now),
        }
    }

    pub(crate) fn observe(&mut self, event: &Event<'_>, now: Micros) {
        match *event {
            Event::Starting { pipeline, period } => self.start(pipeline, micros(period), now),
            Event::Started(operators) => {
                self.run = Run::Running;
                self.counts.measure(operators);
                self.history.record(now, &Flows::default(), self.counts.levels());
            }
            Event::Began(epoch) => {
                self.counts.pending = Some((epoch.0, self.counts.pending.map_or(now, |(_, since)| since)));
            }
            Event::Waiting { next_epoch, event_time, sources } => {
                self.counts.standing_from = next_epoch.0;
                self.counts.stand(event_time, sources.iter().map(|(name, standing)| (*name, standing)), now);
                self.history.record(now, &Flows::default(), self.counts.levels());
            }
            Event::Published(progress) => {
                let flows = self.counts.count(progress, self.slots.at(now));
                self.history.record(now, &flows, self.counts.levels());
            }
            Event::Ended(error) => self.end(error),
            _ => {}
        }
    }

    fn start(&mut self, pipeline: &Arc<Pipeline>, period: Micros, now: Micros) {
        if *pipeline != self.pipeline || period != self.period {
            (self.pipeline, self.period, self.slots) = (Arc::clone(pipeline), period, Slots::new(now, period));
            self.counts = Counts { nodes: vec![TrackedNode::default(); pipeline.nodes.len()], ..Counts::default() };
        }
        (self.run, self.error, self.starts, self.started_at) = (Run::Starting, None, self.starts + 1, now);
        // This run may have other partitions, and after a rollback it has earlier epochs.
        self.counts.tasks.clear();
        (self.counts.standing_from, self.counts.loss) = (0, None);
    }

    fn end(&mut self, error: Option<&str>) {
        self.failures += u64::from(error.is_some());
        (self.run, self.error) = (if error.is_some() { Run::Failed } else { Run::Ended }, error.map(str::to_owned));
        (self.counts.pending, self.is_told_by_run) = (None, true);
    }

    /// Counts a start that failed, and tells whether that is news. It is not if the run itself has just said the same.
    pub(crate) fn fail_to_start(&mut self, error: &str) -> bool {
        let is_known = self.is_told_by_run && self.error.as_deref().is_some_and(|known| error.contains(known));
        if !is_known {
            self.starts += 1;
            self.end(Some(error));
        }
        self.is_told_by_run = false;
        !is_known
    }

    pub(crate) fn view(&self, name: &str, now: Micros) -> QueryView {
        let (counts, tick, levels) = (&self.counts, self.slots.at(now), self.counts.levels());
        let age = |since: Micros| seconds((now - since).max(0));
        let node = |node: &TrackedNode| NodeView {
            rows_in: node.rows_in.read(tick),
            rows_out: node.rows_out.read(tick),
            late_rows: node.late_rows.read(tick),
            unanswered: node.unanswered,
            state_rows: node.state_rows,
            state_bytes: node.state_bytes,
        };
        let task = |task: &TrackedTask| TaskView {
            node: task.last.node,
            task: task.last.task,
            worker: Arc::clone(&task.last.worker),
            rows_in: task.rows_in.read(tick),
            rows_out: task.rows_out.read(tick),
            busy: task.busy.read(tick),
            state_rows: task.last.state_rows,
            state_bytes: task.last.state_bytes,
        };
        let worker = |(name, worker): (&Arc<str>, &TrackedWorker)| {
            let own = || counts.tasks.values().map(|task| &task.last).filter(|task| task.worker == *name);
            let view = WorkerView {
                tasks: own().count(),
                rows_in: worker.rows_in.read(tick),
                busy: worker.busy.read(tick),
                state_bytes: own().map(|task| task.state_bytes).sum(),
                silence: age(worker.seen_at),
            };
            (Arc::clone(name), view)
        };
        QueryView {
            name: name.to_owned(),
            now: seconds(now),
            counted_since: seconds(self.slots.origin),
            started_at: seconds(self.started_at),
            run: self.run,
            error: self.error.clone(),
            restarts: self.starts.saturating_sub(1),
            failures: self.failures,
            period: seconds(self.period),
            window: seconds(self.slots.window()),
            epoch: counts.epoch,
            epochs: counts.epochs.read(tick),
            rows_in: counts.rows_in.read(tick),
            rows_out: counts.rows_out.read(tick),
            late_rows: counts.late_rows.read(tick),
            bad_rows: counts.bad_rows.read(tick),
            output_age: counts.rows_out.rose_at.map(age),
            checkpoint_age: age(counts.epochs.rose_at.unwrap_or(self.slots.origin)),
            pending_age: counts.pending.map_or(0.0, |(_, since)| age(since)),
            watermark: counts.watermark.map(seconds),
            held_by: counts.held_by.clone(),
            state_rows: levels.state_rows,
            state_bytes: levels.state_bytes,
            phases: counts.phases,
            latency: counts.latency.clone(),
            pipeline: Arc::clone(&self.pipeline),
            nodes: counts.nodes.iter().map(node).collect(),
            sources: counts.sources.iter().map(|source| source.view(counts.held_by.as_deref(), tick)).collect(),
            tasks: counts.tasks.values().map(task).collect(),
            workers: counts.workers.iter().map(worker).collect(),
            loss: counts.loss.clone(),
        }
    }
}

impl Counts {
    fn levels(&self) -> Levels {
        Levels {
            state_rows: self.nodes.iter().map(|node| node.state_rows).sum(),
            state_bytes: self.nodes.iter().map(|node| node.state_bytes).sum(),
            backlog: self.sources.iter().filter_map(|source| source.standing.backlog()).sum(),
            watermark: self.watermark,
        }
    }

    fn measure(&mut self, operators: &[OperatorProgress]) {
        for operator in operators {
            if let Some(node) = self.nodes.get_mut(operator.node) {
                (node.state_rows, node.state_bytes) = (operator.num_rows_total, operator.memory_used_bytes);
            }
        }
    }

    fn stand<'a>(&mut self, times: &EventTimes, sources: impl Iterator<Item = (&'a str, &'a Standing)>, now: Micros) {
        let watermark = times.watermark.as_deref().and_then(|time| chrono::DateTime::parse_from_rfc3339(time).ok());
        self.watermark = watermark.map(|time| time.timestamp_micros()).filter(|&time| time < YEAR_9999);
        self.held_by.clone_from(&times.held_by);
        for (name, standing) in sources {
            let place = self.sources.iter().position(|source| source.name == name).unwrap_or_else(|| {
                self.sources.push(TrackedSource::new(name, now));
                self.sources.len() - 1
            });
            self.sources[place].stand(standing, now);
        }
    }

    fn count(&mut self, progress: &Progress, tick: Tick) -> Flows {
        if progress.batch_id >= self.standing_from {
            let sources = progress.sources.iter().map(|source| (source.name.as_str(), &source.standing));
            self.stand(&progress.event_time, sources, tick.now);
        }
        self.measure(&progress.state_operators);
        // The report of a run that found nothing to do is of no epoch.
        if progress.num_steps == 0 {
            return Flows::default();
        }
        self.epoch = Some(progress.batch_id);
        self.pending = self.pending.filter(|(last, _)| *last > progress.batch_id).map(|(last, _)| (last, tick.now));
        let flows = Flows {
            epochs: 1,
            rows_in: progress.num_input_rows,
            rows_out: progress.sink.num_output_rows,
            late_rows: progress.state_operators.iter().map(|it| it.num_rows_dropped_by_watermark).sum(),
            bad_rows: progress.sources.iter().map(|source| source.num_skipped_records).sum(),
            phases: self.time(&progress.duration_ms),
        };
        self.epochs.add(1, tick);
        self.rows_in.add(flows.rows_in, tick);
        self.rows_out.add(flows.rows_out, tick);
        self.late_rows.add(flows.late_rows, tick);
        self.bad_rows.add(flows.bad_rows, tick);
        for (node, rows) in self.nodes.iter_mut().zip(&progress.nodes) {
            node.rows_in.add(rows.rows_in, tick);
            node.rows_out.add(rows.rows_out, tick);
            node.unanswered = if rows.rows_out > 0 { 0 } else { node.unanswered + rows.rows_in };
        }
        for operator in &progress.state_operators {
            if let Some(node) = self.nodes.get_mut(operator.node) {
                node.late_rows.add(operator.num_rows_dropped_by_watermark, tick);
            }
        }
        for source in &progress.sources {
            self.sources.iter_mut().filter(|ours| ours.name == source.name).for_each(|ours| ours.count(source, tick));
        }
        progress.tasks.iter().for_each(|task| self.count_task(task, tick));
        self.note_loss(progress, &flows, tick.now);
        flows
    }

    /// Counts an epoch's times in, and gives the seconds of each phase that the epoch adds.
    fn time(&mut self, times: &Durations) -> [f64; PHASES.len()] {
        let commit = [times.stage_output, times.commit_state, times.commit_offsets, times.publish];
        let saving = times.stage_output.max(times.commit_state) + times.commit_offsets + times.publish;
        self.latency.add((times.trigger_execution + times.commit_wait + saving) / 1_000.0);
        let is_shared = std::mem::replace(&mut self.commit_times, commit) == commit;
        let [stage, state, log, publish] = if is_shared { [0.0; 4] } else { commit };
        let (plan, process) = (times.latest_offset + times.wal_commit, (times.add_batch - times.get_batch).max(0.0));
        let phases =
            [plan, times.get_batch, process, times.backpressure, times.commit_wait, stage, state, log, publish];
        let phases = phases.map(|millis| millis / 1_000.0);
        self.phases.iter_mut().zip(phases).for_each(|(total, time)| *total += time);
        phases
    }

    fn count_task(&mut self, progress: &TaskProgress, tick: Tick) {
        let busy = (progress.duration_ms * 1_000.0).round() as u64;
        let task = self.tasks.entry((progress.node, progress.task)).or_insert_with(|| TrackedTask {
            last: progress.clone(),
            rows_in: Meter::default(),
            rows_out: Meter::default(),
            busy: Meter::default(),
        });
        task.last.clone_from(progress);
        task.rows_in.add(progress.rows_in, tick);
        task.rows_out.add(progress.rows_out, tick);
        task.busy.add(busy, tick);
        if !self.workers.contains_key(&progress.worker) {
            self.workers.retain(|_, worker| tick.now - worker.seen_at < WORKER_MEMORY);
        }
        let worker = self.workers.entry(Arc::clone(&progress.worker)).or_default();
        worker.rows_in.add(progress.rows_in, tick);
        worker.busy.add(busy, tick);
        worker.seen_at = tick.now;
    }

    fn note_loss(&mut self, progress: &Progress, flows: &Flows, now: Micros) {
        let read = |source: &&SourceProgress| source.num_input_rows + source.num_skipped_records;
        let Some(source) = progress.sources.iter().max_by_key(read).filter(|source| read(source) > 0) else { return };
        let drops_all = |operator: &OperatorProgress| {
            let entered = progress.nodes.get(operator.node).map_or(0, |rows| rows.rows_in);
            operator.num_rows_dropped_by_watermark >= entered.max(1)
        };
        let is_late = flows.rows_in > 0;
        if flows.rows_out > 0 || (is_late && !progress.state_operators.iter().any(drops_all)) {
            self.loss = None;
            return;
        }
        let before = self.loss.take().filter(|loss| loss.is_late == is_late);
        let (rows, since) = before.map_or((0, seconds(now)), |loss| (loss.rows, loss.since));
        let rows = rows + if is_late { flows.late_rows } else { flows.bad_rows };
        self.loss = Some(Loss { is_late, source: source.name.clone(), rows, since });
    }
}
