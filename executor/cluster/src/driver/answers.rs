//! What the tasks of one job sent back.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::FutureExt;
use rillway_connector::{Epoch, OpenSink, Writer};
use rillway_driver::{Finishing, Reading, Result};
use rillway_metrics::{Level, LogLine, Logs};
use rillway_stages::{Delivery, Tally};

use crate::parcel::{Label, decode, unpack};
use crate::protocol::{Failure, Report, Written, garbled, lineage};

pub(super) struct Answers {
    /// By round and task.
    pub(super) reports: Vec<Report>,
    /// The rows for the driver's own sinks, by outlet and number.
    output: BTreeMap<(usize, usize), (String, bytes::Bytes)>,
}

impl Answers {
    pub(super) fn read(batches: &[RecordBatch]) -> Result<Self> {
        let (mut reports, mut output) = (Vec::new(), BTreeMap::new());
        for parcel in unpack(batches)? {
            match parcel.label {
                Label::Report(mut report) => {
                    std::mem::take(&mut report.logs).into_iter().for_each(|line| log(&report.worker, line));
                    reports.push(*report);
                }
                Label::Output { sink, outlet, number } => drop(output.insert((outlet, number), (sink, parcel.body))),
                Label::Rows { .. } | Label::Note(_) => return Err(garbled("rows for a stage came to the driver")),
            }
        }
        reports.sort_by_key(|report| report.from);
        Ok(Self { reports, output })
    }

    /// The first task that failed, with its worker.
    pub(super) fn failure(&self) -> Option<(&Failure, &str)> {
        self.reports.iter().find_map(|report| Some((report.failure.as_ref()?, report.worker.as_str())))
    }

    /// Whether each of the rounds' `tasks` answered once, and all used the outputs of just those attempts.
    pub(super) fn agree(&self, tasks: impl Iterator<Item = usize>) -> bool {
        let expected = tasks.enumerate().flat_map(|(round, tasks)| (0..tasks).map(move |task| (round, task)));
        let mut earlier = 0_u64;
        let mut follows = |round: &[Report]| {
            let own = lineage(round.iter().map(|report| (report.from, report.digest)));
            let used = earlier;
            earlier = used.wrapping_add(own);
            round.iter().all(|report| report.lineage == used)
        };
        self.reports.iter().map(|report| report.from).eq(expected) && self.rounds().all(&mut follows)
    }

    pub(super) fn rounds(&self) -> impl Iterator<Item = &[Report]> {
        self.reports.chunk_by(|a, b| a.from.0 == b.from.0)
    }

    pub(super) fn add_readings(&self, readings: &mut BTreeMap<String, Reading>) {
        for (name, reading) in self.reports.iter().flat_map(|report| &report.readings) {
            readings.entry(name.clone()).or_default().add(reading.clone());
        }
    }
}

/// The driver's writers for the rows that are brought to it, by outlet.
#[derive(Default)]
pub(super) struct Writers(BTreeMap<usize, Box<dyn Writer>>);

type Sinks = BTreeMap<String, Arc<dyn OpenSink>>;

impl Writers {
    /// Writes the rows of `answers`, and counts the figures and the writers that they have finished into `tally`.
    /// `own` has the sinks whose writers run here.
    pub(super) async fn take_in(
        &mut self,
        answers: Answers,
        own: &Sinks,
        epoch: Epoch,
        tally: &mut Tally,
    ) -> Result<()> {
        for ((outlet, _), (sink, rows)) in answers.output {
            let sink = own.get(&sink).ok_or_else(|| garbled("it names an unknown sink"))?;
            let mut writer = self.take(sink.as_ref(), epoch, outlet).await?;
            writer.write(decode(&rows)?).await?;
            self.0.insert(outlet, writer);
        }
        for report in answers.reports {
            tally.add_figures(report.figures);
            for Written { sink, outlet, rows, staged } in report.writers {
                let writer: Finishing = match own.get(&sink) {
                    Some(sink) => {
                        let finishing = tokio::spawn(self.take(sink.as_ref(), epoch, outlet).await?.finish());
                        async { Ok(finishing.await.map_err(rillway_state::Error::from)??) }.boxed()
                    }
                    None => std::future::ready(Ok(staged)).boxed(),
                };
                tally.deliver(Delivery::Sink { name: sink, task: outlet, rows, writer }, |_, _, _, _| {});
            }
        }
        Ok(())
    }

    async fn take(&mut self, sink: &dyn OpenSink, epoch: Epoch, outlet: usize) -> Result<Box<dyn Writer>> {
        match self.0.remove(&outlet) {
            Some(writer) => Ok(writer),
            None => Ok(sink.writer(epoch, outlet).await?),
        }
    }
}

/// Keeps a line of `worker`'s. A warning is given here as one process would give it.
fn log(worker: &str, line: LogLine) {
    if line.level > Level::Warn {
        return Logs::global().extend_from(worker, [line]);
    }
    let LogLine { query, epoch, node, operator, task, message, .. } = line;
    tracing::warn!(parent: None, query, epoch, node, operator, task, worker, "{message}");
}
