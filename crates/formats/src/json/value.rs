//! One JSON value into a column.

use std::collections::HashSet;

use rillway_connector::Report;

use super::fault::{Fault, Kind, Parsed};
use super::respell;
use super::token::{self, peek};
use crate::values::number::{self, Excess};
use crate::values::{Column, Spelling, Values, explain, show, sql_name};

/// How many fields the structs in a record's arrays and maps may have, unless it is long enough to spell more. Those
/// that it leaves out take memory too.
const MAX_ITEM_FIELDS: usize = 1 << 24;

/// What holds for all values of an input.
pub(super) struct Context {
    pub(super) spelling: Spelling,
    /// Whether `from_json`'s rules apply: keys match exactly, types are not coerced, and a misfit is null.
    pub(super) is_permissive: bool,
    /// Set when a misfit is made null.
    pub(super) had_misfit: bool,
    pub(super) report: Report,
    pub(super) scratch: Vec<u8>,
    /// The fields of the structs in this record's arrays and maps.
    pub(super) item_fields: usize,
}

impl Context {
    /// Counts one more item of `items`, whose number of fields is worked out once and kept in `fields`.
    #[inline]
    fn count_item(&mut self, text: &[u8], at: usize, items: &Column, fields: &mut Option<usize>) -> Parsed<()> {
        if self.is_permissive || !matches!(items.values, Values::Struct { .. }) {
            return Ok(());
        }
        self.item_fields += *fields.get_or_insert_with(|| items.fields());
        if self.item_fields > MAX_ITEM_FIELDS.max(text.len() / 4) {
            let reason = format!(
                "the record's items have more than {MAX_ITEM_FIELDS} fields, counting those left out. Declare fewer"
            );
            return Err(Fault::new(at, Kind::Value(reason)));
        }
        Ok(())
    }
}

/// Appends the value that starts at `at`. The commonest kinds are inlined into the loop over an object's keys.
#[inline(always)]
pub(super) fn decode(text: &[u8], at: usize, column: &mut Column, context: &mut Context) -> Parsed<usize> {
    match &mut column.values {
        Values::String(bytes) if peek(text, at) == b'"' => {
            let end = token::append_string(text, at, &mut bytes.data)?;
            bytes.end_value();
            return Ok(end);
        }
        Values::Integer(values, range) => {
            if let Some((value, end)) = token::short_integer(text, at).filter(|(value, _)| range.contains(value)) {
                values.push(value);
                return Ok(end);
            }
        }
        Values::Timestamp { values, is_zoned } if peek(text, at) == b'"' => {
            let (string, end) = token::string(text, at, &mut context.scratch)?;
            if let Some(value) = context.spelling.time.timestamp(string, *is_zoned)
                && !context.spelling.is_null(string)
            {
                values.push(value);
                return Ok(end);
            }
        }
        _ => {}
    }
    decode_any(text, at, column, context)
}

#[inline(never)]
fn decode_any(text: &[u8], at: usize, column: &mut Column, context: &mut Context) -> Parsed<usize> {
    let first = peek(text, at);
    match (&mut column.values, first) {
        (_, b'n') => token::literal(text, at, b"null").and_then(|end| null(at, column).map(|()| end)),
        (Values::String(bytes), _) if context.is_permissive => {
            token::skip_value(text, at)?;
            respell::compact(text, at, &mut bytes.data, &mut context.scratch).inspect(|_| bytes.end_value())
        }
        (Values::String(bytes), _) => token::skip_value(text, at).inspect(|&end| bytes.push(&text[at..end])),
        (_, b'"') => quoted(text, at, column, context),
        (Values::Boolean(values), b't' | b'f') => {
            values.push(first == b't');
            token::literal(text, at, if first == b't' { b"true" } else { b"false" })
        }
        (Values::List { offsets, items }, b'[') => {
            let mut fields = None;
            let end = token::each(text, at, b']', |at| {
                context.count_item(text, at, items, &mut fields)?;
                decode_item(text, at, items, context)
            })?;
            offsets.push(items.len() as i32);
            Ok(end)
        }
        (Values::Map { offsets, keys, items }, b'{') => {
            let end = map(text, at, keys, items, context)?;
            offsets.push(items.len() as i32);
            Ok(end)
        }
        (Values::Struct { rows, object, columns }, b'{') => {
            object.decode(text, at, columns, *rows, context).inspect(|_| *rows += 1)
        }
        (_, b'{' | b'[' | b't' | b'f') => Err(wrong_kind(text, at, column)),
        _ => bare_number(text, at, column, context),
    }
}

/// [`decode`] as a call, for the places where inlining it only adds code.
#[inline(never)]
pub(super) fn decode_item(text: &[u8], at: usize, column: &mut Column, context: &mut Context) -> Parsed<usize> {
    decode(text, at, column, context)
}

pub(super) fn null(at: usize, column: &mut Column) -> Parsed<()> {
    if !column.field.is_nullable() {
        let reason = "the value is null or missing, but the column is NOT NULL. Give it a value, drop the NOT NULL";
        return Err(Fault::new(at, Kind::Value(reason.into())));
    }
    column.push_null();
    Ok(())
}

fn quoted(text: &[u8], at: usize, column: &mut Column, context: &mut Context) -> Parsed<usize> {
    let Context { spelling, is_permissive, scratch, .. } = context;
    let (string, end) = token::string(text, at, scratch)?;
    if spelling.is_null(string) {
        return null(at, column).map(|()| end);
    }
    let pushed = match &mut column.values {
        Values::List { .. } | Values::Map { .. } | Values::Struct { .. } => return Err(wrong_kind(text, at, column)),
        values if *is_permissive => match values {
            Values::Integer(..) | Values::Boolean(_) => None,
            Values::Float(_) | Values::Double(_) if string.iter().any(u8::is_ascii_digit) => None,
            Values::Decimal { .. } => values.push_number(string, Excess::HalfUp),
            Values::Date(days) if spelling.time.date_format.is_none() => {
                rillway_time::parse_date(string).map(|day| days.push(day))
            }
            Values::Timestamp { values, is_zoned: true } if spelling.time.timestamp_format.is_none() => {
                rillway_time::parse_timestamp(string, &spelling.time.zone).map(|micros| values.push(micros))
            }
            _ => column.push_text(string, spelling),
        },
        _ => column.push_text(string, spelling),
    };
    pushed.map(|()| end).ok_or_else(|| misfit(string, at, column, spelling, *is_permissive))
}

fn bare_number(text: &[u8], at: usize, column: &mut Column, context: &Context) -> Parsed<usize> {
    let end = token::skip_number(text, at)?;
    let digits = &text[at..end];
    let pushed = match (&mut column.values, context.is_permissive) {
        (Values::List { .. } | Values::Map { .. } | Values::Struct { .. } | Values::Binary(_), _) => {
            return Err(wrong_kind(text, at, column));
        }
        (Values::Boolean(_) | Values::Date(_) | Values::Timestamp { .. }, false) => {
            match context.spelling.is_null(digits) {
                true => return null(at, column).map(|()| end),
                false => column.push_text(digits, &context.spelling),
            }
        }
        (values, false) => values.push_number(digits, Excess::Refuse),
        (Values::Timestamp { values, is_zoned: true }, true) => {
            number::short_integer(digits).and_then(|seconds| seconds.checked_mul(1_000_000)).map(|at| values.push(at))
        }
        (Values::Integer(..), true) if digits.iter().any(|byte| matches!(byte, b'.' | b'e' | b'E')) => None,
        (values, true) => values.push_number(digits, Excess::HalfUp),
    };
    pushed.map(|()| end).ok_or_else(|| {
        // The separator options are about text; JSON's own numbers always have a point.
        let spelling = Spelling { decimal: '.', thousands: None, ..context.spelling.clone() };
        misfit(digits, at, column, &spelling, context.is_permissive)
    })
}

fn map(text: &[u8], at: usize, keys: &mut Column, items: &mut Column, context: &mut Context) -> Parsed<usize> {
    let (first, mut fields) = (keys.len(), None);
    let mut entry = |at, keys: &mut Column, items: &mut Column| {
        context.count_item(text, at, items, &mut fields)?;
        let close = token::skip_key(text, at)?;
        let (key, _) = token::string(text, at, &mut context.scratch)?;
        if keys.push_text(key, &context.spelling).is_none() {
            return Err(misfit(key, at, keys, &context.spelling, context.is_permissive));
        }
        decode_item(text, token::colon(text, close)?, items, context)
    };
    let end = token::each(text, at, b'}', |at| entry(at, keys, items))?;
    if let Some(is_last) = last_of_each_key(keys, first) {
        keys.truncate(first);
        items.truncate(first);
        let mut is_last = is_last.into_iter();
        token::each(text, at, b'}', |at| match is_last.next() {
            Some(true) => entry(at, keys, items),
            _ => token::skip_value(text, token::colon(text, token::skip_key(text, at)?)?),
        })?;
    }
    Ok(end)
}

/// If a key repeats among the entries from `first` on: for each entry, whether it is the last with its key.
fn last_of_each_key(keys: &Column, first: usize) -> Option<Vec<bool>> {
    fn mark<K: Eq + std::hash::Hash>(rows: std::ops::Range<usize>, key: impl Fn(usize) -> K) -> Option<Vec<bool>> {
        // Small maps are the rule, and are checked without allocating.
        if rows.len() <= 16 && rows.clone().all(|row| (rows.start..row).all(|earlier| key(earlier) != key(row))) {
            return None;
        }
        let mut seen = HashSet::with_capacity(rows.len());
        let mut is_last = Vec::from_iter(rows.rev().map(|row| seen.insert(key(row))));
        is_last.reverse();
        is_last.contains(&false).then_some(is_last)
    }
    let rows = first..keys.len();
    match &keys.values {
        Values::String(bytes) | Values::Binary(bytes) => mark(rows, |row| bytes.get(row)),
        Values::Integer(values, _) | Values::Timestamp { values, .. } => mark(rows, |row| values[row]),
        Values::Boolean(values) => mark(rows, |row| values[row]),
        Values::Float(values) => mark(rows, |row| values[row].to_bits()),
        Values::Double(values) => mark(rows, |row| values[row].to_bits()),
        Values::Decimal { values, .. } => mark(rows, |row| values[row]),
        Values::Date(values) => mark(rows, |row| values[row]),
        Values::List { .. } | Values::Map { .. } | Values::Struct { .. } => None,
    }
}

/// `from_json` shows no reasons, so none is worked out for it.
#[cold]
fn misfit(value: &[u8], at: usize, column: &Column, spelling: &Spelling, is_permissive: bool) -> Box<Fault> {
    let reason = if is_permissive { String::new() } else { explain(value, column.field.data_type(), spelling) };
    Fault::new(at, Kind::Value(reason))
}

#[cold]
fn wrong_kind(text: &[u8], at: usize, column: &Column) -> Box<Fault> {
    let end = match token::skip_value(text, at) {
        Ok(end) => end,
        Err(fault) => return fault,
    };
    let kind = match text[at] {
        b'{' => "an object",
        b'[' => "an array",
        b'"' => "a string",
        b't' | b'f' => "a boolean",
        _ => "a number",
    };
    let (value, ty) = (show(&text[at..end]), sql_name(column.field.data_type()));
    Fault::new(at, Kind::Value(format!("{value} is {kind}, not {ty}. Declare the column as that type or as STRING")))
}
