//! Aggregates that keep their values: all of them, the distinct ones, or the distinct ones with their counts.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, new_empty_array};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Int64Type};
use datafusion::common::Result;
use datafusion::logical_expr::EmitTo;

use super::{Batch, Groups, Setup};
use crate::function::check_size;
use crate::nested::{Lists, chain, normalize_floats, pick, sort_keys};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Keep {
    /// Every value, in order of arrival.
    All,
    /// Each value once, sorted.
    Distinct,
    /// Each value once, sorted, and how often it came.
    Counts,
    /// Like `Counts`, but neighbours are joined while together they are at most one part in so many of their group.
    Buckets(i64),
}

/// The values of each group, and the count of each value.
pub(super) struct Collected {
    pub(super) lists: Lists,
    pub(super) counts: Vec<i64>,
}

#[derive(Clone, Copy)]
struct Entry {
    group: usize,
    count: i64,
    /// The value's position in all chunks together.
    at: usize,
}

type Finish = Box<dyn Fn(Collected) -> Result<ArrayRef> + Send>;

/// Appends values as they come, and sorts them into groups when it is read or has doubled.
struct Collect {
    keep: Keep,
    finish: Finish,
    chunks: Vec<ArrayRef>,
    entries: Vec<Entry>,
    group_count: usize,
    tidy_at: usize,
}

const FIRST_TIDYING: usize = 65_536;

pub(super) fn make(
    item: &DataType,
    keep: Keep,
    finish: impl Fn(Collected) -> Result<ArrayRef> + Send + 'static,
) -> Box<dyn Groups> {
    let (finish, chunks) = (Box::new(finish), vec![new_empty_array(item)]);
    Box::new(Collect { keep, finish, chunks, entries: Vec::new(), group_count: 0, tidy_at: FIRST_TIDYING })
}

/// Any aggregate of the distinct values of its first argument.
pub(super) fn distinct(setup: Setup) -> Box<dyn Groups> {
    make(&setup.inputs[0].clone(), Keep::Distinct, move |Collected { lists, .. }| {
        let (mut inner, groups) = (setup.groups()?, lists.rows_of_elements().collect::<Vec<_>>());
        inner.update(
            std::slice::from_ref(&lists.values),
            Batch { groups: &groups, filter: None, group_count: lists.len() },
        )?;
        inner.evaluate(EmitTo::All)
    })
}

impl Collect {
    /// `added` gives the group, count and position in `values` of each new entry.
    fn append(&mut self, values: &ArrayRef, added: Vec<Entry>, group_count: usize) -> Result<()> {
        self.group_count = group_count;
        let chunk = pick(values, added.iter().map(|entry| Some(entry.at)))?;
        self.chunks.push(if self.keep == Keep::All { chunk } else { normalize_floats(&chunk) });
        let start = self.entries.len();
        self.entries.extend(added.into_iter().zip(start..).map(|(entry, at)| Entry { at, ..entry }));
        check_size(self.entries.len())?;
        if self.keep != Keep::All && self.entries.len() > self.tidy_at { self.tidy() } else { Ok(()) }
    }

    /// Leaves one chunk, in the order of the entries, which are in the order of their groups.
    fn tidy(&mut self) -> Result<()> {
        let (values, _) = chain(&self.chunks)?;
        if self.keep == Keep::All {
            self.entries.sort_by_key(|entry| entry.group);
        } else {
            let keys = sort_keys(&values)?;
            let key = |entry: &Entry| (entry.group, keys.row(entry.at));
            self.entries.sort_by(|a, b| key(a).cmp(&key(b)));
            self.entries.dedup_by(|next, kept| {
                let same = key(next) == key(kept);
                kept.count += if same { next.count } else { 0 };
                same
            });
        }
        if let Keep::Buckets(parts) = self.keep {
            self.entries =
                self.entries.chunk_by(|a, b| a.group == b.group).flat_map(|group| buckets(group, parts)).collect();
        }
        self.chunks = vec![pick(&values, self.entries.iter().map(|entry| Some(entry.at)))?];
        self.entries.iter_mut().enumerate().for_each(|(at, entry)| entry.at = at);
        self.tidy_at = FIRST_TIDYING.max(2 * self.entries.len());
        Ok(())
    }

    fn take(&mut self, emit: EmitTo) -> Result<Collected> {
        self.tidy()?;
        let groups = if let EmitTo::First(groups) = emit { groups } else { self.group_count };
        let taken = self.entries.partition_point(|entry| entry.group < groups);
        let (mut lengths, mut counts) = (vec![0; groups], Vec::with_capacity(taken));
        for entry in self.entries.drain(..taken) {
            lengths[entry.group] += 1;
            counts.push(entry.count);
        }
        self.entries
            .iter_mut()
            .for_each(|entry| *entry = Entry { group: entry.group - groups, at: entry.at - taken, ..*entry });
        self.group_count -= groups;
        let values = self.chunks[0].slice(0, taken);
        self.chunks[0] = self.chunks[0].slice(taken, self.entries.len());
        Ok(Collected { lists: Lists { offsets: OffsetBuffer::from_lengths(lengths), values, nulls: None }, counts })
    }
}

/// A joined bucket keeps the value of its heavier part, so that joining again and again does not drift one way.
/// The least and the greatest value stay alone.
fn buckets(group: &[Entry], parts: i64) -> Vec<Entry> {
    let capacity = group.iter().map(|entry| entry.count).sum::<i64>() / parts;
    let mut joined: Vec<Entry> = Vec::with_capacity(group.len());
    for (index, &entry) in group.iter().enumerate() {
        match joined.last_mut().filter(|_| index > 1 && index + 1 < group.len()) {
            Some(last) if last.count + entry.count <= capacity => {
                let at = if entry.count > last.count { entry.at } else { last.at };
                *last = Entry { at, count: last.count + entry.count, ..entry };
            }
            _ => joined.push(entry),
        }
    }
    joined
}

impl Groups for Collect {
    fn update(&mut self, values: &[ArrayRef], batch: Batch<'_>) -> Result<()> {
        let mut added = Vec::with_capacity(batch.groups.len());
        batch.for_each(Some(&values[0]), |at, group| added.push(Entry { group, count: 1, at }));
        self.append(&values[0], added, batch.group_count)
    }

    fn merge(&mut self, state: &[ArrayRef], batch: Batch<'_>) -> Result<()> {
        let (lists, counts) = (Lists::of(&state[0])?, state.get(1).map(Lists::of).transpose()?);
        let counts = counts.as_ref().map(|counts| counts.values.as_primitive::<Int64Type>().values());
        let entry = |(at, row): (usize, usize)| Entry {
            group: batch.groups[row],
            count: counts.map_or(1, |counts| counts[at]),
            at,
        };
        self.append(&lists.values, lists.rows_of_elements().enumerate().map(entry).collect(), batch.group_count)
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        let Collected { lists, counts } = self.take(emit)?;
        let counts = Lists { offsets: lists.offsets.clone(), values: Arc::new(Int64Array::from(counts)), nulls: None };
        let counts = (!matches!(self.keep, Keep::All | Keep::Distinct)).then_some(counts);
        [lists].into_iter().chain(counts).map(Lists::into_array).collect()
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        let collected = self.take(emit)?;
        (self.finish)(collected)
    }

    fn size(&self) -> usize {
        let chunks: usize = self.chunks.iter().map(|chunk| chunk.get_array_memory_size()).sum();
        chunks + self.entries.capacity() * size_of::<Entry>()
    }
}
