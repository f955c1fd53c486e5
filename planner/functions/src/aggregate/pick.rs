//! Aggregates that give one row's value: `first`, `last`, `max_by` and `min_by`.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, new_null_array};
use arrow::compute::interleave;
use arrow::row::Rows;
use datafusion::common::Result;
use datafusion::logical_expr::EmitTo;

use super::{Batch, Groups, Setup};
use crate::nested::sort_keys;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Rule {
    First,
    Last,
    Greatest,
    Least,
}

/// A batch and a row of it. The first batch is one row of nulls, which stands for "none yet".
type Place = (usize, usize);
const NOWHERE: Place = (0, 0);

/// Keeps the batches that hold a group's choice, and copies the choices out now and then.
///
/// The state is the value, and then the key that it was chosen by, or whether there is one.
struct Pick {
    rule: Rule,
    ignore_nulls: bool,
    batches: Vec<(Vec<ArrayRef>, Option<Rows>)>,
    kept_rows: usize,
    choices: Vec<Place>,
}

pub(super) fn make(setup: &Setup, rule: Rule) -> Result<Box<dyn Groups>> {
    let nulls = setup.inputs.iter().map(|ty| new_null_array(ty, 1)).collect();
    let (ignore_nulls, batches) = (setup.ignore_nulls, vec![(nulls, None)]);
    Ok(Box::new(Pick { rule, ignore_nulls, batches, kept_rows: 0, choices: Vec::new() }))
}

impl Pick {
    fn has_key(&self) -> bool {
        matches!(self.rule, Rule::Greatest | Rule::Least)
    }

    fn keep(&mut self, columns: &[ArrayRef]) -> Result<()> {
        let keys = self.has_key().then(|| sort_keys(&columns[1])).transpose()?;
        self.kept_rows += columns[0].len();
        self.batches.push((columns.to_vec(), keys));
        Ok(())
    }

    fn offer(&mut self, columns: &[ArrayRef], present: Option<&ArrayRef>, batch: Batch<'_>) -> Result<()> {
        const SLACK_ROWS: usize = 16_384;
        self.choices.resize(batch.group_count, NOWHERE);
        if self.kept_rows + 16 * self.batches.len() > 2 * self.choices.len() + SLACK_ROWS {
            self.compact()?;
        }
        self.keep(columns)?;
        let (newest, batches) = (self.batches.len() - 1, &self.batches);
        let key = |(batch, row): Place| batches[batch].1.as_ref().map(|keys| keys.row(row));
        batch.for_each(present, |row, group| {
            let (new, old) = ((newest, row), self.choices[group]);
            // As in Spark, the later of two rows with equal keys wins.
            let wins = match self.rule {
                _ if old == NOWHERE => true,
                Rule::First => false,
                Rule::Last => true,
                Rule::Greatest => key(new) >= key(old),
                Rule::Least => key(new) <= key(old),
            };
            if wins {
                self.choices[group] = new;
            }
        });
        Ok(())
    }

    fn gather(&self, places: &[Place]) -> Result<Vec<ArrayRef>> {
        let column = |index: usize| {
            let arrays: Vec<_> = self.batches.iter().map(|(columns, _)| columns[index].as_ref()).collect();
            Ok(interleave(&arrays, places)?)
        };
        (0..self.batches[0].0.len()).map(column).collect()
    }

    fn compact(&mut self) -> Result<()> {
        let columns = self.gather(&self.choices)?;
        self.batches.truncate(1);
        self.kept_rows = 0;
        for (group, choice) in self.choices.iter_mut().enumerate().filter(|(_, choice)| **choice != NOWHERE) {
            *choice = (1, group);
        }
        self.keep(&columns)
    }
}

impl Groups for Pick {
    fn update(&mut self, values: &[ArrayRef], batch: Batch<'_>) -> Result<()> {
        let present = if self.has_key() { values.get(1) } else { values.first().filter(|_| self.ignore_nulls) };
        self.offer(values, present, batch)
    }

    fn merge(&mut self, state: &[ArrayRef], batch: Batch<'_>) -> Result<()> {
        if self.has_key() {
            return self.update(state, batch);
        }
        self.offer(&state[..1], None, Batch { filter: Some(state[1].as_boolean()), ..batch })
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        let places = emit.take_needed(&mut self.choices);
        let mut state = self.gather(&places)?;
        if !self.has_key() {
            state.push(Arc::new(places.iter().map(|&place| Some(place != NOWHERE)).collect::<BooleanArray>()));
        }
        if self.choices.is_empty() {
            self.batches.truncate(1);
            self.kept_rows = 0;
        }
        Ok(state)
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        Ok(self.state(emit)?.swap_remove(0))
    }

    fn size(&self) -> usize {
        let arrays = self.batches.iter().flat_map(|(columns, _)| columns).map(|array| array.get_array_memory_size());
        let keys = self.batches.iter().flat_map(|(_, keys)| keys).map(Rows::size);
        arrays.chain(keys).sum::<usize>() + self.choices.capacity() * size_of::<Place>()
    }
}
