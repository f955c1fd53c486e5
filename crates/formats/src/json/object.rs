//! One JSON object into one row of columns.

use std::mem;

use arrow::datatypes::Fields;
use rillway_connector::Report;

use super::fault::{Fault, Kind, Parsed};
use super::keys::{Keys, START, Target};
use super::token::{self, peek, skip_space};
use super::value::{self, Context};
use crate::values::{Column, Values, find_name};

/// Decodes the objects of one record type or struct column.
pub(crate) struct Object {
    declared: Fields,
    /// For each column, its index in `declared`.
    wanted: Vec<usize>,
    keys: Keys,
    /// Rises by two with each object. A column's stamp is this once it is filled, or one more if by its exact name.
    serial: u64,
    stamps: Vec<u64>,
    /// The declared field that gathers unknown keys, and so matches no key itself.
    rest_field: Option<usize>,
    /// The unknown members of the last object, each with a comma before it, if there is a `rest_field`.
    pub(super) rest: Vec<u8>,
    /// Whether the last object had keys, none of them declared.
    pub(super) is_foreign: bool,
}

impl Object {
    pub(crate) fn new(declared: &Fields, wanted: &[usize]) -> Self {
        Self {
            declared: declared.clone(),
            wanted: wanted.to_vec(),
            keys: Keys::new(),
            serial: 0,
            stamps: vec![0; wanted.len()],
            rest_field: None,
            rest: Vec::new(),
            is_foreign: false,
        }
    }

    /// Gathers unknown members for the declared field `rest_field`, whose column the caller fills.
    pub(super) fn with_rest(self, rest_field: Option<usize>) -> Self {
        Self { rest_field, ..self }
    }

    pub(super) fn has_rest(&self) -> bool {
        self.rest_field.is_some()
    }

    /// Decodes the object that opens at `at` as row number `row`. After a fault the caller truncates the columns.
    #[inline]
    pub(super) fn decode(
        &mut self,
        text: &[u8],
        mut at: usize,
        columns: &mut [Column],
        row: usize,
        context: &mut Context,
    ) -> Parsed<usize> {
        if self.keys.is_full(self.declared.len()) {
            self.report_own(&context.report, "");
            self.keys = Keys::new();
        }
        self.serial += 2;
        self.rest.clear();
        let (mut key, mut filled, mut has_declared) = (START, 0, false);
        let end = loop {
            let start = at;
            (key, at) = match self.keys.guess(key, text, at) {
                Some(found) => found,
                None if peek(text, at) == b'}' => break at + 1,
                None => match self.next_key(key, text, at, context)? {
                    (START, end) => break end,
                    found => found,
                },
            };
            at = skip_space(text, at);
            at = match self.keys.all[key].target {
                Target::Column { index, is_exact } => {
                    has_declared = true;
                    let (column, stamp) = (&mut columns[index], self.serial + u64::from(is_exact));
                    // Of duplicate keys the last one wins, but never over one that is spelled exactly.
                    if self.stamps[index] > stamp {
                        at = self.pass_unknown(key, text, start, at)?;
                        continue;
                    }
                    match mem::replace(&mut self.stamps[index], stamp) < self.serial {
                        true => filled += 1,
                        false => column.truncate(row),
                    }
                    match value::decode(text, at, column, context) {
                        Ok(end) => end,
                        Err(fault) => recover(fault, text, at, column, row, context)?,
                    }
                }
                Target::Unwanted => {
                    has_declared = true;
                    token::skip_value(text, at)?
                }
                Target::Unknown => self.pass_unknown(key, text, start, at)?,
            };
        };
        self.is_foreign = key != START && !has_declared;
        if filled < columns.len() {
            self.fill_missing(columns, end - 1)?;
        }
        Ok(end)
    }

    /// Reads up to the next value the slow way, and gives its key; or `START` and the object's end.
    fn next_key(
        &mut self,
        previous: usize,
        text: &[u8],
        start: usize,
        context: &mut Context,
    ) -> Parsed<(usize, usize)> {
        let mark = skip_space(text, start);
        let open = skip_space(text, mark + 1);
        match peek(text, mark) {
            b'{' if previous == START && peek(text, open) == b'}' => return Ok((START, open + 1)),
            b'{' if previous == START => {}
            b'}' => return Ok((START, mark + 1)),
            b',' => {}
            _ => return Err(Fault::syntax(mark, "',' or '}'")),
        }
        let close = token::skip_key(text, open)?;
        let key = match self.keys.find(&text[open..close]) {
            Some(key) => key,
            None => {
                let name = token::string(text, open, &mut context.scratch).map_or(&text[open..close], |found| found.0);
                let name = String::from_utf8_lossy(name);
                let target = self.target(&name, context.is_permissive);
                self.keys.add(&text[open..close], &name, target)
            }
        };
        let end = token::colon(text, close)?;
        self.keys.learn(previous, &text[start..end], key);
        Ok((key, end))
    }

    pub(super) fn target(&self, name: &str, must_be_exact: bool) -> Target {
        match find_name(&self.declared, name) {
            Some((field, is_exact)) if Some(field) != self.rest_field && (is_exact || !must_be_exact) => {
                let index = self.wanted.iter().position(|&wanted| wanted == field);
                index.map_or(Target::Unwanted, |index| Target::Column { index, is_exact })
            }
            _ => Target::Unknown,
        }
    }

    /// Passes the value at `at`, whose member starts at the comma or brace after `start`.
    #[inline]
    fn pass_unknown(&mut self, key: usize, text: &[u8], start: usize, at: usize) -> Parsed<usize> {
        let end = token::skip_value(text, at)?;
        self.keys.all[key].count += 1;
        if self.rest_field.is_some() {
            self.rest.push(b',');
            self.rest.extend_from_slice(text[skip_space(text, start) + 1..end].trim_ascii_start());
        }
        Ok(end)
    }

    fn fill_missing(&self, columns: &mut [Column], at: usize) -> Parsed<()> {
        for (index, column) in columns.iter_mut().enumerate() {
            if self.stamps[index] < self.serial && Some(self.wanted[index]) != self.rest_field {
                value::null(at, column).map_err(|fault| fault.within(column.field.name()))?;
            }
        }
        Ok(())
    }

    /// Reports the unknown keys counted since the last call, those of nested structs under their paths.
    pub(super) fn report(&mut self, columns: &mut [Column], report: &Report, prefix: &str) {
        self.report_own(report, prefix);
        for outer in columns.iter_mut().filter(|column| column.field.data_type().is_nested()) {
            let (prefix, mut column) = (format!("{prefix}{}.", outer.field.name()), outer);
            loop {
                match &mut column.values {
                    Values::List { items, .. } | Values::Map { items, .. } => column = items,
                    Values::Struct { object, columns, .. } => break object.report(columns, report, &prefix),
                    _ => break,
                }
            }
        }
    }

    fn report_own(&mut self, report: &Report, prefix: &str) {
        for key in self.keys.all.iter_mut().filter(|key| key.count > 0) {
            report.unknown_key(&format!("{prefix}{}", key.name), mem::take(&mut key.count));
        }
    }
}

/// Turns a field of the wrong type into null, where that is allowed.
#[cold]
fn recover(
    fault: Box<Fault>,
    text: &[u8],
    at: usize,
    column: &mut Column,
    row: usize,
    context: &mut Context,
) -> Parsed<usize> {
    if !(context.is_permissive && matches!(fault.kind, Kind::Value(_))) {
        return Err(fault.within(column.field.name()));
    }
    context.had_misfit = true;
    column.truncate(row);
    value::null(at, column)?;
    token::skip_value(text, at)
}
