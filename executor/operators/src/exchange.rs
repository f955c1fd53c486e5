//! The way into a stateful operator: its collector, and then the shuffle by key group.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, make_array};
use arrow::datatypes::{DataType, Float32Type, Float64Type};
use rillway_planner::operation::Stateful;
use rillway_state::Partitioner;

use crate::chunk::batch;
use crate::{Chunk, Collector, Operator, Result, Tick};

/// One task's rows for one input of a stateful operator.
pub struct Exchange<'a> {
    collector: Box<dyn Collector + 'a>,
    keys: usize,
    dealer: Dealer,
}

/// What an [`Exchange`] made of its rows.
#[derive(Debug)]
#[non_exhaustive]
pub struct Shuffled {
    /// The chunks for each partition, in order.
    pub shares: Vec<Vec<Chunk>>,
    /// How many rows were late.
    pub late: u64,
}

struct Dealer {
    partitioner: Partitioner,
    routing: usize,
    shares: Vec<Vec<Chunk>>,
}

impl Dealer {
    fn deal(&mut self, chunk: &Chunk) -> Result<()> {
        for (partition, rows) in self.partitioner.split(&chunk.rows, self.routing)? {
            self.shares[partition].push(Chunk { rows, retracts: chunk.retracts });
        }
        Ok(())
    }
}

impl<'a> Exchange<'a> {
    /// Starts on the `input`th input of `operator`, which was made for `node`.
    pub fn new(
        operator: &'a dyn Operator,
        node: &Stateful,
        input: usize,
        partitioner: Partitioner,
        tick: &Tick,
    ) -> Result<Self> {
        let dealer = Dealer { partitioner, routing: node.routing, shares: vec![Vec::new(); partitioner.partitions()] };
        Ok(Self { collector: operator.collector(input, tick)?, keys: node.keys, dealer })
    }

    /// Takes rows.
    pub fn push(&mut self, mut chunk: Chunk) -> Result<()> {
        if chunk.rows.columns()[..self.keys].iter().any(|key| has_floats(key.data_type())) {
            chunk.rows = with_canonical_keys(&chunk.rows, self.keys)?;
        }
        self.collector.push(chunk, &mut |chunk| self.dealer.deal(&chunk))
    }

    /// See [`Collector::move_to`].
    pub fn move_to(&mut self, tick: &Tick) -> bool {
        self.collector.move_to(tick)
    }

    /// Ends the task's input.
    pub fn finish(mut self) -> Result<Shuffled> {
        let late = self.collector.finish(&mut |chunk| self.dealer.deal(&chunk))?;
        Ok(Shuffled { shares: self.dealer.shares, late })
    }
}

fn has_floats(kind: &DataType) -> bool {
    match kind {
        DataType::Struct(fields) => fields.iter().any(|field| has_floats(field.data_type())),
        DataType::List(item) | DataType::LargeList(item) => has_floats(item.data_type()),
        other => matches!(other, DataType::Float32 | DataType::Float64),
    }
}

/// Gives -0.0 the bits of 0.0, and every NaN the same bits, since as keys they are equal.
pub(crate) fn canonical_keys(keys: &[ArrayRef]) -> Result<Vec<ArrayRef>> {
    keys.iter().map(canonical).collect()
}

/// `rows` with their first `count` columns as [`canonical_keys`] gives them.
pub(crate) fn with_canonical_keys(rows: &RecordBatch, count: usize) -> Result<RecordBatch> {
    let (keys, rest) = rows.columns().split_at(count);
    batch(rows.schema_ref(), [canonical_keys(keys)?, rest.to_vec()].concat(), rows.num_rows())
}

fn canonical(key: &ArrayRef) -> Result<ArrayRef> {
    Ok(match key.data_type() {
        DataType::Float64 => Arc::new(
            key.as_primitive::<Float64Type>().unary::<_, Float64Type>(|x| if x.is_nan() { f64::NAN } else { x + 0.0 }),
        ),
        DataType::Float32 => Arc::new(
            key.as_primitive::<Float32Type>().unary::<_, Float32Type>(|x| if x.is_nan() { f32::NAN } else { x + 0.0 }),
        ),
        nested if has_floats(nested) => {
            let data = key.to_data();
            let children = data.child_data().iter().map(|child| Ok(canonical(&make_array(child.clone()))?.to_data()));
            let children = children.collect::<Result<_>>()?;
            make_array(data.into_builder().child_data(children).build()?)
        }
        _ => key.clone(),
    })
}
