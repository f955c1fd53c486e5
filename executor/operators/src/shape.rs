//! Names the columns of an operator's tables, and says what each means.
//!
//! A [`Layout`](crate::chunk::Layout) numbers the columns that it takes from the plan: `key_0` and `column_0` from an
//! input, `state_0` and `value_0` from the calls. All others are the operator's own.

use std::collections::HashSet;

use arrow::datatypes::Field;
use rillway_planner::operation::{Call, Operation, Release, Stateful};
use rillway_state::TableSpec;
use rillway_upgrade::{Column, Meaning, Start, TableShape};

use crate::Result;
use crate::accumulators::Calls;

/// The shape of `spec`, which is one of the tables of the operator of `node`.
pub fn table_shape(node: &Stateful, spec: &TableSpec) -> Result<TableShape> {
    let part = spec.name.strip_prefix(&node.name).unwrap_or_default().trim_start_matches('-');
    let is_custom = matches!(node.operation, Operation::Custom(_));
    let side = usize::from(!is_custom && matches!(part, "right" | "versions"));
    let (input, given) = &node.shape.inputs[side];
    let states = match &node.operation {
        Operation::Aggregate(aggregate) => states(&aggregate.calls, &node.shape.calls)?,
        Operation::Session(session) => states(&session.calls, &node.shape.calls)?,
        _ => Vec::new(),
    };
    let first_column = if matches!(node.operation, Operation::Materialize) { 0 } else { node.keys };
    let columns = spec.schema.fields().iter().enumerate().map(|(place, field)| {
        let numbered = field.name().split_once('_').and_then(|(stem, at)| Some((stem, at.parse::<usize>().ok()?)));
        let column = match numbered {
            _ if place < node.keys => given[place].clone(),
            _ if is_custom && spec.expiry_column == Some(place) && place >= spec.identity_columns() => own(field),
            _ if is_custom => users(field, place < spec.identity_columns()),
            Some(("key", at)) => given[at].clone(),
            Some(("column", at)) => given[first_column + at].clone(),
            Some(("state", at)) if at < states.len() => states[at].clone(),
            Some(("value", at)) => {
                let call = &node.shape.calls[at];
                Column { name: format!("_yielded {}", call.name), is_derived: true, start: Start::Null, ..call.clone() }
            }
            _ if field.name() == "expiry" => expiry(node, side, spec, own(field)),
            _ => own(field),
        };
        Column { kind: field.data_type().clone(), ..column }
    });
    Ok(TableShape {
        kind: node.shape.kind.to_owned(),
        part: part.to_owned(),
        input: input.clone(),
        columns: named_apart(columns.collect(), node.keys),
        group_columns: node.keys,
        key_columns: spec.key_columns,
        id_columns: spec.id_columns,
        routing_columns: spec.routing_columns,
        expiry_column: spec.expiry_column,
    })
}

/// The state columns of `calls`, whose values are `values`.
fn states(calls: &[Call], values: &[Column]) -> Result<Vec<Column>> {
    let mut columns = Vec::new();
    for (call, value) in calls.iter().zip(values) {
        let empty = Calls::new(vec![call.clone()])?.empty_state()?;
        let is_sum = matches!(call.function.fun().name(), "avg" | "mean" | "try_avg" | "try_sum");
        let width = empty.len();
        for (part, empty) in empty.into_iter().enumerate() {
            let name = match ["sum", "count", "overflowed"].get(part) {
                _ if width == 1 => value.name.clone(),
                Some(word) if is_sum => format!("{}.{word}", value.name),
                _ => format!("{}.{part}", value.name),
            };
            let meaning = Meaning::call(&format!("part {part} of {width}"), &[&value.meaning]);
            let start = if matches!(value.start, Start::Never(_)) { value.start.clone() } else { Start::Empty(empty) };
            columns.push(Column { name, meaning, start, ..value.clone() });
        }
    }
    Ok(columns)
}

/// A column of the operator's bookkeeping.
fn own(field: &Field) -> Column {
    let name = format!("_{}", field.name().trim_start_matches('_'));
    let (kind, meaning) = (field.data_type().clone(), Meaning::constant(&name));
    Column { name, kind, meaning, is_derived: true, start: Start::default() }
}

/// A column of a user's function, which is known by its name.
fn users(field: &Field, identifies: bool) -> Column {
    let (name, kind) = (field.name().clone(), field.data_type().clone());
    let start = if identifies { Start::default() } else { Start::Null };
    Column { meaning: Meaning::constant(format!("field {name}")), name, kind, is_derived: false, start }
}

/// An expiry means what the rule that set it does, and can be set anew under some rules.
fn expiry(node: &Stateful, side: usize, spec: &TableSpec, column: Column) -> Column {
    let (release, retention) = match &node.operation {
        Operation::Aggregate(aggregate) => (aggregate.release, None),
        Operation::Session(session) => (session.release, None),
        Operation::Regroup(regroup) => (regroup.release, None),
        Operation::Dedup(dedup) => (dedup.release, None),
        Operation::Join(join) => (join.sides[side].release, Some(join.sides[side].retention)),
        _ => return column,
    };
    let time = spec.schema.index_of("column_0").ok();
    let (rule, start) = match (release, time.zip(retention)) {
        (Release::Never, _) => ("never".to_owned(), Start::Null),
        (Release::Idle(micros), _) => ("when idle".to_owned(), Start::FromNow(micros)),
        (_, Some((time, micros))) => (format!("{micros} after its time"), Start::After(time, micros)),
        (_, None) => ("by the watermark".to_owned(), Start::Never("the stored keys have no time to be freed by")),
    };
    Column { meaning: Meaning::constant(format!("expires {rule}")), start, ..column }
}

/// Makes the names unique, and marks the columns that only repeat one of the first `keys`.
fn named_apart(mut columns: Vec<Column>, keys: usize) -> Vec<Column> {
    let mut taken = HashSet::new();
    for place in 0..columns.len() {
        let repeats = place >= keys && columns[..keys].iter().any(|key| key.meaning == columns[place].meaning);
        let column = &mut columns[place];
        if repeats && !column.is_derived {
            (column.name, column.is_derived) = (format!("_{}", column.name), true);
        }
        let stem = column.name.clone();
        for number in 2.. {
            if taken.insert(column.name.to_lowercase()) {
                break;
            }
            column.name = format!("{stem}_{number}");
        }
    }
    columns
}
