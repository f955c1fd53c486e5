//! Stores groups' states, and yields their values when the plan says so. Aggregates and sessions share it.
//!
//! A partial row is a group's head (its key, and a session's start and end) and then its state. A stored row adds the
//! values last yielded, if they may have to be retracted exactly, and an expiry, if the clock frees it.

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, SchemaRef};
use rillway_planner::operation::{Call, Emit, Release};
use rillway_state::{Table, TableSpec};

use crate::accumulators::Calls;
use crate::chunk::{Layout, batch, emit, is_due, keep, times};
use crate::expiry::expire;
use crate::operator::Site;
use crate::{Output, Result, Tick};

pub(crate) struct Groups {
    pub(crate) calls: Calls,
    pub(crate) partial: SchemaRef,
    /// How many columns the head has. Under a watermark, the last is the group's time.
    head: usize,
    stored: SchemaRef,
    output: SchemaRef,
    emit: Emit,
    release: Release,
}

impl Groups {
    pub(crate) fn new(site: &Site, head: usize, calls: Vec<Call>, emit: Emit, release: Release) -> Result<Self> {
        let calls = Calls::new(calls)?;
        let partial =
            Layout::default().like("key", &site.inputs[0].fields()[..head]).like("state", &calls.state_fields);
        let mut stored = partial.clone();
        if emit == Emit::Retract {
            stored = stored.like("value", &site.output.fields()[head..]);
        }
        if matches!(release, Release::Idle(_)) {
            stored = stored.with("expiry", DataType::Int64);
        }
        Ok(Self {
            calls,
            partial: partial.finish(),
            head,
            stored: stored.finish(),
            output: site.output.clone(),
            emit,
            release,
        })
    }

    pub(crate) fn table(&self, site: &Site) -> TableSpec {
        site.table("", self.stored.clone()).expiring_by(match self.release {
            Release::Never => None,
            Release::Watermark { .. } => Some(self.head - 1),
            Release::Idle(_) => Some(self.stored.fields().len() - 1),
        })
    }

    /// The state columns of partial or stored rows, one batch after the other.
    pub(crate) fn states_of(&self, batches: &[&RecordBatch]) -> Result<Vec<ArrayRef>> {
        let column = |column: usize| {
            let parts: Vec<_> =
                batches.iter().map(|batch| batch.column(column).as_ref()).filter(|part| !part.is_empty()).collect();
            arrow::compute::concat(&parts)
        };
        Ok((self.head..self.partial.fields().len()).map(column).collect::<Result<_, _>>()?)
    }

    /// The output rows of partial or stored rows.
    pub(crate) fn results(&self, groups: &RecordBatch) -> Result<RecordBatch> {
        let (head, states) = groups.columns()[..self.partial.fields().len()].split_at(self.head);
        batch(&self.output, [head.to_vec(), self.calls.values(states, groups.num_rows())?].concat(), groups.num_rows())
    }

    /// Takes back what was yielded for stored rows that are being replaced.
    pub(crate) fn retract(&self, stored: &RecordBatch, out: Output<'_>) -> Result<()> {
        if self.emit != Emit::Retract {
            return Ok(());
        }
        let values = &stored.columns()[self.partial.fields().len()..][..self.output.fields().len() - self.head];
        emit(&batch(&self.output, [&stored.columns()[..self.head], values].concat(), stored.num_rows())?, true, out)
    }

    /// Yields and stores the groups that changed. Those that this epoch's watermark closes are never stored.
    pub(crate) fn settle(&self, changed: &RecordBatch, table: &mut Table, tick: &Tick, out: Output<'_>) -> Result<()> {
        let (mut columns, count) = (changed.columns().to_vec(), changed.num_rows());
        if matches!(self.emit, Emit::Upsert | Emit::Retract) {
            let results = self.results(changed)?;
            emit(&results, false, out)?;
            columns.extend_from_slice(if self.emit == Emit::Retract { &results.columns()[self.head..] } else { &[] });
        }
        columns.extend(tick.idle_expiries(self.release, count));
        let mut open = batch(&self.stored, columns, count)?;
        if let Some(watermark) = self.watermark(tick) {
            let times = times(changed, self.head - 1);
            if self.emit == Emit::Final {
                emit(&self.results(&keep(changed, |group| is_due(times, group, watermark))?)?, false, out)?;
            }
            open = keep(&open, |group| !is_due(times, group, watermark))?;
        }
        Ok(table.put(open.columns().to_vec())?)
    }

    /// Frees the groups whose time to live has passed. It comes before the epoch's rows, which then start afresh.
    pub(crate) fn forget_idle(&self, table: &mut Table, tick: &Tick, out: Output<'_>) -> Result<()> {
        while matches!(self.release, Release::Idle(_))
            && let Some(idle) = table.expire(tick.processing_time.0)?
        {
            self.retract(&idle, out)?;
        }
        Ok(())
    }

    /// Closes the groups that the watermark has reached, and yields the snapshot if the plan wants one.
    pub(crate) fn finish_epoch(&self, table: &mut Table, tick: &Tick, out: Output<'_>) -> Result<()> {
        while let Some(watermark) = self.watermark(tick)
            && let Some(closed) = expire(table, watermark)?
        {
            if self.emit == Emit::Final {
                emit(&self.results(&closed)?, false, out)?;
            }
        }
        if self.emit == Emit::Snapshot {
            table.store().scan().try_for_each(|groups| emit(&self.results(&groups?)?, false, out))?;
        }
        Ok(())
    }

    pub(crate) fn watermark(&self, tick: &Tick) -> Option<i64> {
        tick.frees(self.release).filter(|_| matches!(self.release, Release::Watermark { .. }))
    }
}
