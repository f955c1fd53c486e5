//! Cuts the durable records into ranges.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use async_trait::async_trait;
use futures::FutureExt;
use futures::future::{BoxFuture, join};
use serde_json::json;
use tokio::task::JoinSet;
use tracing::Instrument;

use super::feed::Inbox;
use super::files::Name;
use super::intake::Intake;
use super::run::{Demand, Run};
use super::{Offset, Span};
use crate::versioned::Versioned;
use crate::{Budget, Cursor, Error, Partition, Position, Range, Result, Status};

pub(super) type Connecting = BoxFuture<'static, Result<Box<dyn Inbox>>>;

pub(super) struct SpoolCursor {
    run: Arc<Run>,
    /// Until the checkpoint is known to be this run's.
    idle_inbox: Option<Connecting>,
    /// Ends with the cursor, which is as safe as a crash.
    task: JoinSet<()>,
    has_backlog: bool,
    is_finished: bool,
}

impl SpoolCursor {
    pub(super) fn new(run: Arc<Run>, inbox: Connecting) -> Self {
        Self { run, idle_inbox: Some(inbox), task: JoinSet::new(), has_backlog: false, is_finished: false }
    }

    fn planned(&self) -> u64 {
        *self.run.planned.borrow()
    }

    pub(super) fn start(&mut self) {
        let Some(inbox) = self.idle_inbox.take() else { return };
        let run = Arc::clone(&self.run);
        let work = async move {
            if AssertUnwindSafe(tend(&run, inbox)).catch_unwind().await.is_err() {
                run.fail(Error::Failed(format!("receiving from {} ended in a panic", run.files.input)));
            }
        };
        self.task.spawn(work.in_current_span());
    }

    async fn recovered(&mut self) -> Result<()> {
        self.start();
        self.run.until(|contents| contents.is_recovered || contents.failure.is_some()).await;
        let is_recovered = self.run.contents.borrow().is_recovered;
        if is_recovered { Ok(()) } else { self.failure() }
    }

    fn failure(&self) -> Result<()> {
        let mut result = Ok(());
        self.run.contents.send_if_modified(|contents| {
            if let Some(failure) = &mut contents.failure {
                let copy = Error::Failed(failure.to_string());
                result = Err(std::mem::replace(failure, copy));
            }
            false
        });
        result
    }
}

async fn tend(run: &Run, inbox: Connecting) {
    let note = |result: Result<()>| result.unwrap_or_else(|error| run.fail(error));
    match async { Ok((inbox.await?, Intake::recover(run).await?)) }.await {
        Ok((inbox, (intake, sweeper))) => drop(join(intake.fill(inbox).map(note), sweeper.follow().map(note)).await),
        Err(error) => run.fail(error),
    }
}

#[async_trait]
impl Cursor for SpoolCursor {
    async fn next(&mut self, budget: Budget) -> Result<Option<Range>> {
        self.recovered().await?;
        let (run, from) = (&self.run, self.planned());
        // What existed at the freeze may still be on its way.
        let is_frozen = *run.demand.borrow() != Demand::Following;
        if is_frozen && budget == Budget::Unlimited {
            run.demand.send_replace(Demand::Whole);
            run.until(|contents| contents.is_over()).await;
            self.failure()?;
        } else if is_frozen {
            run.until(|contents| contents.head > from || contents.is_over()).await;
        }
        let (to, has_failed) = {
            let contents = run.contents.borrow();
            let to = match budget {
                Budget::Unlimited => contents.head,
                Budget::Limited { rows, bytes } => {
                    let most = from.saturating_add(rows.unwrap_or(u64::MAX));
                    contents.reach(from, bytes).min(most).max(from + 1).min(contents.head)
                }
            };
            self.has_backlog = to < contents.head;
            self.is_finished = !self.has_backlog && contents.ended_under == Some(Demand::Following);
            (to, contents.failure.is_some())
        };
        if to == from {
            // A failure comes after the messages that came before it.
            return if has_failed { self.failure().map(|()| None) } else { Ok(None) };
        }
        run.planned.send_replace(to);
        Ok(Some(Range(Span { from, to }.to_json())))
    }

    fn advance(&mut self, range: &Range) -> Result<()> {
        self.run.planned.send_replace(Span::from_json(&range.0)?.to);
        Ok(())
    }

    async fn resume(&mut self, range: &Range) -> Result<Option<Range>> {
        self.recovered().await?;
        let (span, head) = (Span::from_json(&range.0)?, self.run.contents.borrow().head);
        if head < span.to {
            return Err(self.run.files.lost(&Name::Segment { first: head }.text(), "missing"));
        }
        self.run.planned.send_replace(span.to);
        self.has_backlog = span.to < head;
        Ok(Some(range.clone()))
    }

    async fn freeze(&mut self) -> Result<()> {
        self.run.demand.send_modify(|demand| *demand = Demand::Frozen.max(*demand));
        self.recovered().await
    }

    fn position(&self) -> Position {
        Position(Offset { input: self.run.files.input.clone(), records: self.planned() }.to_json())
    }

    fn status(&self) -> Status {
        Status {
            offset: json!(self.planned()),
            partitions: vec![Partition { name: self.run.files.input.clone(), has_backlog: self.has_backlog }],
            finished: self.is_finished,
            ..Status::default()
        }
    }

    async fn ready(&mut self) {
        self.start();
        let planned = self.planned();
        self.run.until(|contents| contents.head > planned || contents.is_over()).await;
    }

    async fn discard(&mut self, range: &Range) -> Result<()> {
        let to = Span::from_json(&range.0)?.to;
        self.run.discarded.send_modify(|discarded| *discarded = to.max(*discarded));
        let is_last = {
            let contents = self.run.contents.borrow();
            contents.ended_under.is_some() && contents.head == to
        };
        // Nothing is held up by waiting now, and the run may end before a later chance.
        if is_last {
            self.run.until(|contents| contents.swept >= to || contents.failure.is_some()).await;
            self.failure()?;
        }
        Ok(())
    }
}
