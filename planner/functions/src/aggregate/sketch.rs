//! `approx_count_distinct`: a set of hashes while it is small, and then HyperLogLog.
//!
//! The stored form is a tag byte and then sorted little-endian hashes, or one byte for each register. The hash is
//! XXH3-64 of a value's little-endian or UTF-8 bytes. Changing any of this breaks stored state.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryBuilder, Int64Array};
use arrow::datatypes::{DataType, Float64Type};
use datafusion::common::{Result, exec_err, plan_err};
use datafusion::logical_expr::EmitTo;
use xxhash_rust::xxh3::xxh3_64;

use super::{Batch, Groups, Setup};
use crate::cast::{OnFailure, cast};
use crate::function::{Bytes, Emit};
use crate::nested::normalize_floats;
use crate::session::Session;

const HASHES: u8 = 0;
const REGISTERS: u8 = 1;
/// 2,048 registers, for a standard error of 2.3%.
const LEAST_BITS: u32 = 11;
const MOST_BITS: u32 = 18;

#[derive(Clone)]
enum Sketch {
    Hashes(Vec<u64>),
    Registers(Box<[u8]>),
}

impl Sketch {
    fn add(&mut self, hash: u64, bits: u32) {
        match self {
            Self::Hashes(hashes) if hashes.len() * 8 < 1 << bits => {
                if let Err(at) = hashes.binary_search(&hash) {
                    hashes.insert(at, hash);
                }
            }
            Self::Hashes(hashes) if hashes.binary_search(&hash).is_ok() => {}
            _ => record(self.registers(bits), hash, bits),
        }
    }

    fn registers(&mut self, bits: u32) -> &mut [u8] {
        match self {
            Self::Registers(registers) => registers,
            Self::Hashes(hashes) => {
                let mut registers = vec![0; 1 << bits];
                hashes.iter().for_each(|&hash| record(&mut registers, hash, bits));
                *self = Self::Registers(registers.into());
                self.registers(bits)
            }
        }
    }

    fn estimate(&self) -> i64 {
        let registers = match self {
            Self::Hashes(hashes) => return hashes.len() as i64,
            Self::Registers(registers) => registers,
        };
        let (size, empty) = (registers.len() as f64, registers.iter().filter(|&&rank| rank == 0).count() as f64);
        let filled: f64 = registers.iter().filter(|&&rank| rank > 0).map(|&rank| 0.5f64.powi(rank.into())).sum();
        // This series weighs the empty registers so that small counts need no table of corrections.
        let (mut share, mut weight) = (empty / size, empty / size);
        for doubling in 0..64 {
            share *= share;
            weight += share * 2f64.powi(doubling);
        }
        (size * size / (2.0 * std::f64::consts::LN_2 * (size * weight + filled))).round() as i64
    }
}

fn record(registers: &mut [u8], hash: u64, bits: u32) {
    let register = &mut registers[(hash >> (64 - bits)) as usize];
    *register = (*register).max((hash << bits).leading_zeros().min(64 - bits) as u8 + 1);
}

struct Sketches {
    groups: Vec<Sketch>,
    bits: u32,
    session: Arc<Session>,
}

pub(super) fn make(setup: &Setup) -> Result<Box<dyn Groups>> {
    let error = setup.constant(1, "relative error")?.map_or(0.05, |given| given.as_primitive::<Float64Type>().value(0));
    let bits = (2.0 * (1.106 / error).log2()).ceil();
    if bits.is_nan() || bits > MOST_BITS.into() {
        return plan_err!("approx_count_distinct needs a relative error of at least 0.0022. Use count(DISTINCT x)");
    }
    Ok(Box::new(Sketches { groups: Vec::new(), bits: LEAST_BITS.max(bits as u32), session: setup.session.clone() }))
}

impl Groups for Sketches {
    fn update(&mut self, values: &[ArrayRef], batch: Batch<'_>) -> Result<()> {
        self.groups.resize(batch.group_count, Sketch::Hashes(Vec::new()));
        let values = normalize_floats(&values[0]);
        let mut add = |group: usize, bytes: &[u8]| self.groups[group].add(xxh3_64(bytes), self.bits);
        if let Some(width) = values.data_type().primitive_width() {
            let data = values.to_data();
            let bytes = &data.buffers()[0][data.offset() * width..];
            batch.for_each(Some(&values), |row, group| add(group, &bytes[row * width..][..width]));
        } else {
            let ty = if *values.data_type() == DataType::Binary { DataType::Binary } else { DataType::Utf8 };
            let bytes = arrow::compute::cast(&cast(&values, &ty, OnFailure::Error, &self.session)?, &DataType::Binary)?;
            batch.for_each(Some(&bytes), |row, group| add(group, bytes.as_binary::<i32>().value(row)));
        }
        Ok(())
    }

    fn merge(&mut self, state: &[ArrayRef], batch: Batch<'_>) -> Result<()> {
        self.groups.resize(batch.group_count, Sketch::Hashes(Vec::new()));
        for (stored, &group) in state[0].as_binary::<i32>().iter().zip(batch.groups) {
            let sketch = &mut self.groups[group];
            match stored {
                None => {}
                Some([HASHES, hashes @ ..]) if hashes.len().is_multiple_of(8) => {
                    hashes.as_chunks().0.iter().for_each(|&hash| sketch.add(u64::from_le_bytes(hash), self.bits));
                }
                Some([REGISTERS, ranks @ ..]) if ranks.len() == 1 << self.bits => {
                    sketch.registers(self.bits).iter_mut().zip(ranks).for_each(|(own, &rank)| *own = rank.max(*own));
                }
                _ => return exec_err!("the state of approx_count_distinct is damaged, or has another relative error"),
            }
        }
        Ok(())
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        let mut builder = BinaryBuilder::new();
        for sketch in emit.take_needed(&mut self.groups) {
            let bytes: Vec<u8> = match sketch {
                Sketch::Hashes(hashes) => {
                    [HASHES].into_iter().chain(hashes.into_iter().flat_map(u64::to_le_bytes)).collect()
                }
                Sketch::Registers(registers) => [&[REGISTERS], &*registers].concat(),
            };
            Emit::<Bytes>::emit(bytes, &mut builder)?;
        }
        Ok(vec![Arc::new(builder.finish())])
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        Ok(Arc::new(Int64Array::from_iter_values(emit.take_needed(&mut self.groups).iter().map(Sketch::estimate))))
    }

    fn size(&self) -> usize {
        let heap = |sketch: &Sketch| match sketch {
            Sketch::Hashes(hashes) => hashes.capacity() * 8,
            Sketch::Registers(registers) => registers.len(),
        };
        // Asked after every batch, so a sample stands for all groups.
        let stride = self.groups.len() / 256 + 1;
        self.groups.capacity() * size_of::<Sketch>()
            + self.groups.iter().step_by(stride).map(heap).sum::<usize>() * stride
    }
}
