//! Tells an observer, and the log, what becomes of a run.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use rillway_connector::Epoch;
use tracing::{Instrument, Span};

use crate::progress::{EventTimes, OperatorProgress, Pipeline, Standing};
use crate::{Error, Every, Progress, Query, Result, Trigger};

/// Gets each event of a run, with the query's name. It is called on the query's own threads, so it must not wait.
pub type Observer = Arc<dyn Fn(&str, &Event<'_>) + Send + Sync>;

/// Something that happened to a run. Unlike a [`Listener`](crate::Listener)'s reports, these also come while no epoch does.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub enum Event<'a> {
    /// The run is about to read its checkpoint.
    Starting {
        /// What it will run.
        pipeline: &'a Arc<Pipeline>,
        /// The least time between its epochs or its commits, as the user asked for it.
        period: Duration,
    },
    /// It has recovered this much state, and looks for input.
    Started(&'a [OperatorProgress]),
    /// An epoch has begun.
    Began(Epoch),
    /// A look for input found none.
    Waiting {
        /// The epoch that input would start. Those before it may still be published.
        next_epoch: Epoch,
        /// The watermark, and what it waits for.
        event_time: &'a EventTimes,
        /// Each source, by name.
        sources: &'a [(&'a str, Standing)],
    },
    /// An epoch has been published.
    Published(&'a Progress),
    /// The run has ended, with the reason if it failed or was refused.
    Ended(Option<&'a str>),
}

impl Query {
    pub(crate) fn tell(&self, event: &Event<'_>) {
        if let Some(observer) = &self.observer {
            observer(&self.name, event);
        }
    }
}

/// Follows one run. Its end is told once, however it comes.
pub(crate) struct Witness {
    name: String,
    observer: Option<Observer>,
    span: Span,
}

impl Witness {
    /// Says that `query` starts, and has its reports told too.
    pub(crate) fn starting(query: &mut Query) -> Self {
        let between_epochs = if let Trigger::Interval(time) = query.trigger { time } else { Duration::ZERO };
        let between_commits = if let Every::Time(time) = query.commit_period() { time } else { Duration::ZERO };
        query.tell(&Event::Starting { pipeline: &query.pipeline, period: between_epochs.max(between_commits) });
        let (listener, observer, late) = (Arc::clone(&query.listener), query.observer.clone(), Mutex::default());
        query.listener = Arc::new(move |progress| {
            log_epoch(progress, &late);
            observer.iter().for_each(|observer| observer(&progress.name, &Event::Published(progress)));
            listener(progress)
        });
        // A span at this level is there whatever the level of the log.
        let span = tracing::error_span!(parent: None, "query", query = query.name.as_str());
        Self { name: query.name.clone(), observer: query.observer.clone(), span }
    }

    pub(crate) async fn recovers<T>(&mut self, recovery: impl Future<Output = Result<T>>) -> Result<T> {
        recovery.instrument(self.span.clone()).await.inspect_err(|error| self.end(Some(error)))
    }

    pub(crate) async fn runs(
        mut self,
        (next_epoch, operators): (Epoch, Vec<OperatorProgress>),
        run: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        tracing::info!(parent: &self.span, "started at epoch {next_epoch}");
        self.observer.iter().for_each(|observer| observer(&self.name, &Event::Started(&operators)));
        let result = run.instrument(self.span.clone()).await;
        if result.is_ok() {
            tracing::info!(parent: &self.span, "ended");
        }
        self.end(result.as_ref().err());
        result
    }

    fn end(&mut self, error: Option<&Error>) {
        if let Some(observer) = self.observer.take() {
            observer(&self.name, &Event::Ended(error.map(Error::to_string).as_deref()));
        }
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        let panic = std::thread::panicking().then(|| Error::Failed("the query panicked".to_owned()));
        self.end(panic.as_ref());
    }
}

/// `late` has each operator's late rows in this run. They are logged each time that their count gains a digit.
fn log_epoch(progress: &Progress, late: &Mutex<BTreeMap<usize, u64>>) {
    let (epoch, rows_in, rows_out) = (progress.batch_id, progress.num_input_rows, progress.sink.num_output_rows);
    tracing::debug!(epoch, rows_in, rows_out, ms = progress.duration_ms.trigger_execution, "published");
    for operator in progress.state_operators.iter().filter(|it| it.num_rows_dropped_by_watermark > 0) {
        let mut late = late.lock().unwrap_or_else(PoisonError::into_inner);
        let total = late.entry(operator.node).or_default();
        let digits = total.checked_ilog10();
        *total += operator.num_rows_dropped_by_watermark;
        if total.checked_ilog10() > digits {
            let (node, operator) = (operator.node, operator.operator_name.as_str());
            tracing::info!(epoch, node, operator, "late rows dropped in this run: {total}");
        }
    }
}
