//! A long-lived task of the continuous executor. It reads a partition of a source as far as the driver says.

use std::net::SocketAddr;
use std::sync::Arc;

use rillway_driver::{Error, Result};
use rillway_metrics::Logs;
use rillway_stages::{Delivery, Scanner, Stages, Tally};
use tokio::net::TcpStream;
use tokio::runtime::Handle;

use super::on_own_thread;
use super::run::LoadedRun;
use super::sinks::{self, Carried};
use crate::attempt::{first_outlet, new_attempt};
use crate::frames;
use crate::parcel::{Label, Parcel, encode, pack};
use crate::protocol::{LaneOrder, Report, garbled};

/// Serves until the driver hangs up.
pub(super) async fn serve(
    worker: String,
    run: Arc<LoadedRun>,
    driver: SocketAddr,
    token: &str,
    source: String,
    number: usize,
) -> Result<()> {
    let connect = async {
        let mut stream = TcpStream::connect(driver).await?;
        stream.set_nodelay(true)?;
        frames::send(&mut stream, token.as_bytes()).await.map(|()| stream)
    };
    let mut stream = connect.await.map_err(|cause| {
        Error::Failed(format!("cannot reach the driver at {driver}: {cause}. Let workers connect to its machine"))
    })?;
    let (stages, runtime, span) = (run.stages(1)?, Handle::current(), tracing::Span::current());
    let thread = move || {
        let _query = span.entered();
        let scanner = Scanner::new(&stages, &source, first_outlet(number, new_attempt())).numbered(number);
        let mut lane = Lane { run: &run, stages: &stages, source: &source, scanner, carried: Carried::default() };
        while let Ok(order) = runtime.block_on(frames::receive(&mut stream, u64::MAX)) {
            let order = serde_json::from_slice(&order).map_err(garbled)?;
            let mut report = match lane.step(&runtime, &order) {
                Ok(report) => report,
                Err(error) => Report { failure: Some(error.into()), ..Report::default() },
            };
            report.figures = std::mem::take(&mut report.figures).on_worker(&worker);
            (report.worker, report.logs) = (worker.clone(), Logs::global().take(&run.query));
            let mut parcels = lane.carried.take(0)?;
            parcels.push(Parcel::bare(0, Label::Report(Box::new(report))));
            if runtime.block_on(frames::send(&mut stream, &encode(&pack(&parcels, &[0])?)?)).is_err() {
                break;
            }
        }
        Ok(())
    };
    on_own_thread(thread).await
}

struct Lane<'a> {
    run: &'a LoadedRun,
    stages: &'a Stages,
    source: &'a str,
    scanner: Scanner<'a>,
    carried: Carried,
}

impl Lane<'_> {
    fn step(&mut self, runtime: &Handle, order: &LaneOrder) -> Result<Report> {
        let _epoch = tracing::error_span!("epoch", epoch = order.step.epoch.0).entered();
        let context = self.run.context(self.stages, &order.step, order.step.watermark, &self.carried);
        let context = runtime.block_on(context)?;
        let reading = self.scanner.read(&context, &order.splits, order.horizon)?;
        let mut report = Report { readings: [(self.source.to_owned(), reading)].into(), ..Report::default() };
        if order.ends_epoch {
            let (mut tally, mut writers) = (Tally::default(), Vec::new());
            for delivery in self.scanner.finish(&context)? {
                match delivery {
                    Delivery::Sink { name, task, rows, writer } => writers.push((name, task, rows, writer)),
                    // A plan with a stage is refused, so these are figures.
                    other => tally.deliver(other, |_, _, _, _| {}),
                }
            }
            (report.writers, report.figures) = (runtime.block_on(sinks::finish(writers))?, tally.take_figures());
        }
        Ok(report)
    }
}
