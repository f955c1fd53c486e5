//! Session windows: spans of one key that overlap or touch are merged, before the shuffle and again with the stored ones.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, TimestampMicrosecondArray};
use rillway_planner::operation as plan;
use rillway_state::{Table, TableSpec};

use crate::accumulators::widened;
use crate::aggregate::Groups;
use crate::chunk::{batch, concat, keep, rows_of, take_columns, times};
use crate::key_index::{Buckets, KeyIndex};
use crate::operator::{OnTime, Site};
use crate::{Chunk, Collector, Operator, Output, Result, Task, Tick};

/// How many rows are gathered before they are merged into sessions.
const GATHERED_ROWS: usize = 32_768;

pub(crate) struct Session {
    site: Site,
    release: plan::Release,
    groups: Groups,
}

/// The sessions that some spans make.
struct Merged {
    /// The session of each span.
    owners: Vec<u32>,
    /// The key, start and end of each session.
    head: Vec<ArrayRef>,
    count: usize,
}

impl Session {
    pub(crate) fn new(site: Site, plan: plan::Session) -> Result<Self> {
        let groups = Groups::new(&site, site.keys + 2, plan.calls, plan.emit, plan.release)?;
        Ok(Self { site, release: plan.release, groups })
    }

    /// `spans` start with a key, a start and an end. `groups` numbers their keys, of which there are `keys`.
    fn merge(&self, spans: &RecordBatch, groups: &[u32], keys: usize) -> Result<Merged> {
        let (starts, ends) = (times(spans, self.site.keys).values(), times(spans, self.site.keys + 1));
        let (mut owners, mut firsts, mut session_ends) = (vec![0; groups.len()], Vec::new(), Vec::<i64>::new());
        for rows in Buckets::new(groups, keys, |_| true).sorted_by(|row| starts[row]).iter() {
            for (place, &row) in rows.iter().enumerate() {
                let (start, end) = (starts[row as usize], ends.value(row as usize));
                match session_ends.last_mut() {
                    Some(open) if place > 0 && start <= *open => *open = end.max(*open),
                    _ => {
                        firsts.push(row);
                        session_ends.push(end);
                    }
                }
                owners[row as usize] = firsts.len() as u32 - 1;
            }
        }
        let mut head = take_columns(&spans.columns()[..=self.site.keys], &firsts)?;
        head.push(Arc::new(TimestampMicrosecondArray::from(session_ends).with_data_type(ends.data_type().clone())));
        Ok(Merged { owners, head, count: firsts.len() })
    }

    fn apply(&self, partials: &RecordBatch, table: &mut Table, tick: &Tick, out: Output<'_>) -> Result<()> {
        let keys = &partials.columns()[..self.site.keys];
        let index = KeyIndex::new(keys)?;
        let found = table.get(&index.firsts(keys)?)?;
        let stored = found.rows.project(&Vec::from_iter(0..partials.num_columns()))?;
        let all = concat(&self.groups.partial, [&stored, partials])?;
        let groups: Vec<_> = found.keys.iter().map(|&key| key as u32).chain(index.groups.iter().copied()).collect();
        let Merged { owners, head, count } = self.merge(&all, &groups, index.len())?;
        let states = self.groups.calls.merge(&all.columns()[head.len()..], &widened(&owners), count)?.states()?;
        let sessions = batch(&self.groups.partial, [head, states].concat(), count)?;

        let mut has_changed = vec![false; count];
        owners[stored.num_rows()..].iter().for_each(|&session| has_changed[session as usize] = true);
        let replaced = keep(&found.rows, |row| has_changed[owners[row] as usize])?;
        table.delete(replaced.columns())?;
        self.groups.retract(&replaced, out)?;
        self.groups.settle(&keep(&sessions, |session| has_changed[session])?, table, tick, out)
    }
}

impl Operator for Session {
    fn tables(&self) -> Vec<TableSpec> {
        vec![self.groups.table(&self.site).with_id(1)]
    }

    fn collector(&self, _input: usize, tick: &Tick) -> Result<Box<dyn Collector + '_>> {
        let on_time = OnTime::under(self.release, self.site.keys + 1, tick);
        Ok(Box::new(Gather { session: self, on_time, chunks: Vec::new(), rows: 0 }))
    }

    fn process(&self, task: Task<'_>, out: Output<'_>) -> Result<()> {
        let table = &mut task.tables[0];
        self.groups.forget_idle(table, &task.tick, out)?;
        let partials = rows_of(&self.groups.partial, &task.inputs[0])?;
        if partials.num_rows() > 0 {
            self.apply(&partials, table, &task.tick, out)?;
        }
        self.groups.finish_epoch(table, &task.tick, out)
    }
}

struct Gather<'a> {
    session: &'a Session,
    on_time: OnTime,
    chunks: Vec<Chunk>,
    rows: usize,
}

impl Gather<'_> {
    fn flush(&mut self, out: Output<'_>) -> Result<()> {
        let Session { site, groups, .. } = self.session;
        let rows = rows_of(&site.inputs[0], &std::mem::take(&mut self.chunks))?;
        if std::mem::take(&mut self.rows) == 0 {
            return Ok(());
        }
        let index = KeyIndex::new(&rows.columns()[..site.keys])?;
        let Merged { owners, head, count } = self.session.merge(&rows, &index.groups, index.len())?;
        let mut accumulators = groups.calls.start()?;
        accumulators.update(&rows, &widened(&owners), count)?;
        out(Chunk::insert(batch(&groups.partial, [head, accumulators.states()?].concat(), count)?))
    }
}

impl Collector for Gather<'_> {
    fn push(&mut self, chunk: Chunk, out: Output<'_>) -> Result<()> {
        let chunk = self.on_time.filter(chunk)?;
        self.rows += chunk.rows.num_rows();
        self.chunks.push(chunk);
        if self.rows >= GATHERED_ROWS { self.flush(out) } else { Ok(()) }
    }

    fn move_to(&mut self, tick: &Tick) -> bool {
        self.on_time.move_to(tick)
    }

    fn finish(mut self: Box<Self>, out: Output<'_>) -> Result<u64> {
        self.flush(out)?;
        Ok(self.on_time.late)
    }
}
