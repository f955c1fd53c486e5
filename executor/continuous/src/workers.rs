//! The threads that run the stages.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

use rillway_connector::EventTime;
use rillway_driver::{Inspection, Result};
use rillway_operators::Chunk;
use rillway_stages::{Context, Delivery, Outlet, Partition, Partitions, Stages, Tally};
use tokio::sync::mpsc;

use crate::threads::Threads;
use crate::{STEPS_IN_FLIGHT, guarded, vanished};

/// Rows for one partition of a worker.
struct Share {
    /// The partition's place among the worker's.
    partition: usize,
    input: usize,
    chunks: Vec<Chunk>,
}

/// All that one sender has for one worker in one step. There is exactly one, so it also marks the step's end.
type Parcel = Vec<Share>;

/// Tells a worker that the sources of a step have been read.
struct Marker {
    context: Arc<Context>,
    ends_epoch: bool,
    /// The rows that came straight from the sources.
    parcel: Parcel,
    reports: mpsc::Sender<Result<Report>>,
}

enum Order {
    Step(Marker),
    /// Shows a reader the worker's state, and then says so.
    Show(Arc<Inspection>, mpsc::Sender<()>),
}

/// What a worker says of a step.
pub(crate) struct Report {
    pub(crate) wakes_at: Option<EventTime>,
    /// What it made in the epoch, if that has ended.
    pub(crate) tally: Tally,
}

/// The driver's end of all workers.
#[derive(Default)]
pub(crate) struct Workers {
    /// By stage and worker: its channel, and the rows that wait for the next marker.
    ports: Vec<Vec<(SyncSender<Order>, Parcel)>>,
}

struct Worker {
    stage: usize,
    /// Those that [`seat`] gives it.
    partitions: Vec<Partition>,
    markers: Receiver<Order>,
    /// From each worker that feeds this one, in the order of their rows.
    feeds: Vec<Receiver<Parcel>>,
    /// To each worker of the stage that this one feeds.
    consumers: Vec<SyncSender<Parcel>>,
    tally: Tally,
}

/// Which of a stage's `workers` has `partition`, and its place among that worker's.
fn seat(partition: usize, workers: usize) -> (usize, usize) {
    (partition % workers, partition / workers)
}

impl Workers {
    /// Starts the threads, and numbers their outlets from `first_outlet` on.
    pub(crate) fn start(stages: &Arc<Stages>, all: Partitions, first_outlet: usize, threads: &Threads) -> Result<Self> {
        let (mut ports, mut workers) = (Vec::new(), Vec::<Vec<Worker>>::new());
        for (stage, partitions) in all.0.into_iter().enumerate() {
            let count = stages.parallelism().min(partitions.len());
            let start = |_| {
                let (port, markers) = sync_channel(STEPS_IN_FLIGHT);
                let (partitions, feeds, consumers, tally) = Default::default();
                ((port, Parcel::new()), Worker { stage, partitions, markers, feeds, consumers, tally })
            };
            let (own_ports, mut own): (Vec<_>, Vec<_>) = (0..count).map(start).unzip();
            partitions.into_iter().enumerate().for_each(|(index, it)| own[seat(index, count).0].partitions.push(it));
            ports.push(own_ports);
            workers.push(own);
        }
        let mut outlets = first_outlet..;
        // A stage's feeders have higher numbers, so it is wired up by the time that it is taken.
        while let Some(own) = workers.pop() {
            for (mut worker, outlet) in own.into_iter().zip(&mut outlets) {
                for consumer in stages.consumer(worker.stage).map(|stage| &mut workers[stage]).into_iter().flatten() {
                    let (sender, receiver) = sync_channel(STEPS_IN_FLIGHT);
                    worker.consumers.push(sender);
                    consumer.feeds.push(receiver);
                }
                let stages = Arc::clone(stages);
                threads.spawn(format!("stage-{}", worker.stage), move || worker.serve(&stages, outlet))?;
            }
        }
        Ok(Self { ports })
    }

    pub(crate) fn count(&self) -> usize {
        self.ports.iter().map(Vec::len).sum()
    }

    /// Keeps the rows of `delivery` for the next marker, and counts the rest into `tally`.
    pub(crate) fn deliver(&mut self, delivery: Delivery, tally: &mut Tally) {
        tally.deliver(delivery, |stage, partition, input, chunks| {
            let (worker, partition) = seat(partition, self.ports[stage].len());
            self.ports[stage][worker].1.push(Share { partition, input, chunks });
        });
    }

    /// Sends a marker to every worker. Each reports once, unless one before it has failed.
    pub(crate) fn mark(&mut self, context: &Arc<Context>, ends_epoch: bool) -> mpsc::Receiver<Result<Report>> {
        let (reports, received) = mpsc::channel(self.count().max(1));
        for (port, parcel) in self.ports.iter_mut().rev().flatten() {
            let (context, parcel) = (Arc::clone(context), std::mem::take(parcel));
            // A worker that has ended has said why in an earlier step.
            let _ = port.send(Order::Step(Marker { context, ends_epoch, parcel, reports: reports.clone() }));
        }
        received
    }

    /// Shows `inspection` the state of every worker. None has a step to do, so the channels have room.
    pub(crate) async fn show(&mut self, inspection: &Arc<Inspection>) -> Result<()> {
        let (done, mut received) = mpsc::channel(self.count().max(1));
        for (port, _) in self.ports.iter().flatten() {
            port.send(Order::Show(Arc::clone(inspection), done.clone())).map_err(|_| vanished())?;
        }
        drop(done);
        for _ in 0..self.count() {
            received.recv().await.ok_or_else(vanished)?;
        }
        Ok(())
    }
}

impl Worker {
    fn serve(mut self, stages: &Stages, outlet: usize) {
        let mut outlet = Outlet::of_stage(stages, self.stage, outlet);
        while let Ok(order) = self.markers.recv() {
            let Marker { context, ends_epoch, parcel, reports } = match order {
                Order::Step(marker) => marker,
                Order::Show(inspection, done) => {
                    self.partitions.iter().for_each(|partition| partition.show(&inspection));
                    let _ = done.try_send(());
                    continue;
                }
            };
            // Feeds are taken in a set order, so no result depends on which thread was faster.
            let Ok(fed) = self.feeds.iter().map(Receiver::recv).collect::<Result<Vec<_>, _>>() else { return };
            for Share { partition, input, chunks } in [parcel].into_iter().chain(fed).flatten() {
                self.partitions[partition].receive(input, chunks);
            }
            let report = guarded(|| self.step(stages, &context, ends_epoch, &mut outlet));
            let has_failed = report.is_err();
            if reports.try_send(report).is_err() || has_failed {
                return;
            }
        }
    }

    fn step(
        &mut self,
        stages: &Stages,
        context: &Context,
        ends_epoch: bool,
        outlet: &mut Outlet<'_>,
    ) -> Result<Report> {
        self.partitions.iter_mut().try_for_each(|partition| partition.run(stages, context, outlet))?;
        let count = self.consumers.len();
        let mut parcels = Vec::from_iter((0..count).map(|_| Parcel::new()));
        if let Some(delivery) = if ends_epoch { outlet.finish(context)? } else { outlet.pass_on()? } {
            self.tally.deliver(delivery, |_, partition, input, chunks| {
                let (worker, partition) = seat(partition, count);
                parcels[worker].push(Share { partition, input, chunks });
            });
        }
        for (consumer, parcel) in self.consumers.iter().zip(parcels) {
            // A consumer that has ended has said why.
            let _ = consumer.send(parcel);
        }
        let wakes_at = self.partitions.iter().filter_map(|partition| partition.wakes_at(stages)).min();
        if !ends_epoch {
            return Ok(Report { wakes_at, tally: Tally::default() });
        }
        self.partitions.iter_mut().for_each(|partition| partition.end_epoch(&mut self.tally));
        Ok(Report { wakes_at, tally: std::mem::take(&mut self.tally) })
    }
}
