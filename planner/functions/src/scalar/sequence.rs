//! `sequence`, of integers, dates and timestamps.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, IntervalMonthDayNano};
use datafusion::common::{Result, exec_err};
use rillway_time::{MICROS_PER_DAY, Zone};

use super::item_type;
use crate::cast::{OnFailure, cast};
use crate::function::{Args, Call, Column, Library, Long, Period, Typed};
use crate::nested::Lists;
use crate::operators::calendar::shift;
use crate::types::{INTERVAL, TIMESTAMP_NTZ, array_of, common_type_of, is_datetime};

/// A mistaken bound would otherwise take all memory.
const MAX_ELEMENTS: usize = 100_000_000;

pub(crate) fn check_count(count: usize) -> Result<()> {
    if count > MAX_ELEMENTS {
        return exec_err!("the arrays of one batch would have over {MAX_ELEMENTS} elements. Check their bounds");
    }
    Ok(())
}

pub(super) fn register(library: &mut Library) {
    library.add("sequence", typing, sequence);
}

fn typing(call: &Call<'_>) -> Option<Typed> {
    let (item, step) = match common_type_of(call.types.get(..2)?)? {
        item if is_datetime(&item) => (item, INTERVAL),
        _ => common_type_of(call.types).filter(DataType::is_integer).map(|item| (item, DataType::Int64))?,
    };
    Some(([item.clone(), item.clone(), step].get(..call.types.len())?.to_vec(), array_of(item)))
}

fn sequence(args: &Args<'_>) -> Result<ArrayRef> {
    let item = item_type(args.result).unwrap_or(&DataType::Null);
    let (unit, zone) = match item {
        DataType::Timestamp(_, Some(_)) => (item, &args.session.zone),
        _ => (if item.is_integer() { &DataType::Int64 } else { &TIMESTAMP_NTZ }, &Zone::UTC),
    };
    let numbers = |index: usize| -> Result<ArrayRef> {
        Ok(arrow::compute::cast(&cast(&args.values[index], unit, OnFailure::Error, args.session)?, &DataType::Int64)?)
    };
    let (starts, stops) = (numbers(0)?, numbers(1)?);
    let (starts, stops) = (Column::<Long>::new(&starts)?, Column::<Long>::new(&stops)?);
    let counts = args.values.get(2).filter(|_| item.is_integer()).map(Column::<Long>::new).transpose()?;
    let periods = args.values.get(2).filter(|_| !item.is_integer()).map(Column::<Period>::new).transpose()?;
    let step = |row, sign: i64| match (&counts, &periods) {
        (Some(counts), _) => counts.get(row).map(|count| (0, 0, count)),
        (_, Some(periods)) => periods
            .get(row)
            .map(|IntervalMonthDayNano { months, days, nanoseconds }| (months, i64::from(days), nanoseconds / 1000)),
        _ => Some(if item.is_integer() { (0, 0, sign) } else { (0, sign, 0) }),
    };
    let (mut values, mut lengths, mut valid) = (Vec::new(), Vec::new(), Vec::new());
    for row in 0..args.rows {
        let before = values.len();
        if let Some((start, stop)) = starts.get(row).zip(stops.get(row))
            && let Some((months, days, rest)) = step(row, if stop < start { -1 } else { 1 })
        {
            let stride = (i128::from(months) * 28 + i128::from(days)) * i128::from(MICROS_PER_DAY) + i128::from(rest);
            let distance = i128::from(stop) - i128::from(start);
            if distance != 0 && distance.signum() != stride.signum() {
                return exec_err!("the step of a sequence must lead from its start to its end");
            }
            check_count(
                usize::try_from(distance.checked_div(stride).unwrap_or(0) + before as i128).unwrap_or(usize::MAX),
            )?;
            let nth =
                |n: i32| shift(start, months.checked_mul(n)?, days * i64::from(n), rest.checked_mul(n.into())?, zone);
            let range = start.min(stop)..=start.max(stop);
            values.push(start);
            values.extend((1..).map_while(nth).take_while(|value| distance != 0 && range.contains(value)));
        }
        lengths.push(values.len() - before);
        valid.push(values.len() > before);
    }
    let values = arrow::compute::cast(&Int64Array::from(values), &TIMESTAMP_NTZ)?;
    let values = match unit {
        DataType::Timestamp(_, zone) => {
            use arrow::array::AsArray;
            let times = values.as_primitive::<arrow::datatypes::TimestampMicrosecondType>();
            Arc::new(times.clone().with_timezone_opt(zone.clone()))
        }
        _ => arrow::compute::cast(&values, unit)?,
    };
    let values = cast(&values, item, OnFailure::Error, args.session)?;
    Lists { offsets: OffsetBuffer::from_lengths(lengths), values, nulls: Some(valid.into()) }.into_array()
}
