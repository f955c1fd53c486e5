//! DataFusion's accumulators over [`Groups`].

use std::fmt;

use arrow::array::{ArrayRef, BooleanArray};
use arrow::compute::concat;
use datafusion::common::{Result, ScalarValue, internal_err};
use datafusion::logical_expr::{Accumulator, EmitTo, GroupsAccumulator};
use parking_lot::Mutex;

use super::{Batch, Groups, Setup};

pub(super) struct Grouped {
    pub(super) groups: Box<dyn Groups>,
    pub(super) setup: Setup,
}

impl GroupsAccumulator for Grouped {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        self.groups.update(values, Batch { groups, filter, group_count })
    }

    fn merge_batch(&mut self, state: &[ArrayRef], groups: &[usize], group_count: usize) -> Result<()> {
        self.groups.merge(state, Batch { groups, filter: None, group_count })
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        self.groups.evaluate(emit)
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        self.groups.state(emit)
    }

    fn convert_to_state(&self, values: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        let (mut each_row, groups) = (self.setup.groups()?, Vec::from_iter(0..values[0].len()));
        each_row.update(values, Batch { groups: &groups, filter, group_count: groups.len() })?;
        each_row.state(EmitTo::All)
    }

    fn size(&self) -> usize {
        self.groups.size()
    }
}

fn one_group(rows: &[usize]) -> Batch<'_> {
    Batch { groups: rows, filter: None, group_count: 1 }
}

/// One group. The lock is never contended; it is there because accumulators must be `Sync`.
pub(super) struct Single {
    group: Mutex<Box<dyn Groups>>,
}

impl Single {
    pub(super) fn new(setup: Setup) -> Result<Self> {
        let mut single = Self { group: Mutex::new(setup.groups()?) };
        single.update_batch(&setup.inputs.iter().map(arrow::array::new_empty_array).collect::<Vec<_>>())?;
        Ok(single)
    }

    /// Reads the state and puts it back, since a window evaluates its accumulator after every row.
    fn peek<T>(&mut self, read: impl FnOnce(&mut dyn Groups, &[ArrayRef]) -> Result<T>) -> Result<T> {
        let group = self.group.get_mut().as_mut();
        let state = group.state(EmitTo::All)?;
        let result = read(group, &state)?;
        group.merge(&state, one_group(&[0])).map(|()| result)
    }
}

impl Accumulator for Single {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.group.get_mut().update(values, one_group(&vec![0; values[0].len()]))
    }

    fn merge_batch(&mut self, state: &[ArrayRef]) -> Result<()> {
        self.group.get_mut().merge(state, one_group(&vec![0; state[0].len()]))
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.peek(|_, state| state.iter().map(|array| ScalarValue::try_from_array(array, 0)).collect())
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        self.peek(|group, state| {
            group.merge(state, one_group(&[0]))?;
            ScalarValue::try_from_array(&group.evaluate(EmitTo::All)?, 0)
        })
    }

    fn size(&self) -> usize {
        self.group.lock().size()
    }
}

/// A window frame whose start moves. It keeps its rows and aggregates them afresh.
pub(super) struct Sliding {
    pub(super) frame: Vec<ArrayRef>,
    pub(super) setup: Setup,
}

impl Accumulator for Sliding {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        for (kept, added) in self.frame.iter_mut().zip(values) {
            *kept = concat(&[kept.as_ref(), added.as_ref()])?;
        }
        Ok(())
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        for (kept, removed) in self.frame.iter_mut().zip(values) {
            *kept = kept.slice(removed.len(), kept.len() - removed.len());
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let mut group = self.setup.groups()?;
        group.update(&self.frame, one_group(&vec![0; self.frame[0].len()]))?;
        ScalarValue::try_from_array(&group.evaluate(EmitTo::All)?, 0)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        internal_err!("a window frame has no partial state")
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        internal_err!("a window frame has no partial state")
    }

    fn size(&self) -> usize {
        self.frame.iter().map(|array| array.get_array_memory_size()).sum()
    }
}

impl fmt::Debug for Single {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("Single")
    }
}

impl fmt::Debug for Sliding {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("Sliding")
    }
}
