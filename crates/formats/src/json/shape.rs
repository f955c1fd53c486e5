//! Lines that differ only in their values, decoded a member at a time.
//!
//! Within a line, where a member starts depends on where the last one ended, which leaves a processor waiting. The same
//! member of many lines is a short loop of independent steps. This accepts only what [`Object`] reads alike, and leaves
//! every other line, and so every error, to it.

use super::instant::Instants;
use super::keys::Target;
use super::literal::{Literal, window};
use super::object::Object;
use super::search::special;
use super::token::{self, peek, skip_space};
use super::value::{self, Context};
use crate::values::{Column, Values};

/// A string of up to this many bytes is copied as if it were this long, which needs no call.
const SHORT_STRING: usize = 48;

/// The text around the values of a line, and where the values go.
pub(super) struct Shape {
    steps: Vec<Step>,
    /// The columns that the line has no key for.
    missing: Vec<usize>,
    unknown_keys: Vec<String>,
}

struct Step {
    text: Literal,
    then: Follower,
}

#[derive(Clone, Copy)]
enum Follower {
    Nothing,
    SkippedValue,
    Column(usize),
}

impl Shape {
    /// The shape of `line`, which ends in its newline, unless it is faulty or repeats a column.
    pub(super) fn of(line: &[u8], object: &Object, columns: &[Column]) -> Option<Self> {
        let mut shape = Self { steps: Vec::new(), missing: Vec::from_iter(0..columns.len()), unknown_keys: Vec::new() };
        let (mut last_end, mut has_declared, mut scratch) = (0, false, Vec::new());
        let mut member = |open| {
            let close = token::skip_key(line, open)?;
            let start = token::colon(line, close)?;
            let name = String::from_utf8_lossy(token::string(line, open, &mut scratch)?.0);
            let target = object.target(&name, false);
            has_declared |= target != Target::Unknown;
            shape.unknown_keys.extend((target == Target::Unknown).then(|| name.into_owned()));
            let then = match target {
                Target::Column { index, .. } => Follower::Column(index),
                Target::Unwanted | Target::Unknown => Follower::SkippedValue,
            };
            shape.expect(&line[last_end..start], then);
            last_end = token::skip_value(line, start)?;
            Ok(last_end)
        };
        let end = (peek(line, 0) == b'{').then(|| token::each(line, 0, b'}', &mut member))?.ok()?;
        shape.expect(&line[last_end..], Follower::Nothing);
        for step in &shape.steps {
            if let Follower::Column(index) = step.then {
                shape.missing.remove(shape.missing.binary_search(&index).ok()?);
            }
        }
        let may_miss = shape.missing.iter().all(|&index| columns[index].field.is_nullable());
        (has_declared && may_miss && skip_space(line, end) == line.len()).then_some(shape)
    }

    fn expect(&mut self, text: &[u8], then: Follower) {
        let pieces = text.chunks(Literal::MAX_BYTES);
        self.steps.extend(pieces.map(|piece| Step { text: Literal::new(piece), then: Follower::Nothing }));
        self.steps.last_mut().into_iter().for_each(|last| last.then = then);
    }

    /// Decodes lines of `text`, which end at `ends`, up to the first that does not fit, and says how many they were.
    /// The columns have `rows` rows before.
    pub(super) fn decode(
        &self,
        text: &[u8],
        ends: &[u32],
        columns: &mut [Column],
        rows: usize,
        context: &mut Context,
    ) -> usize {
        let mut cursors = [&[0], ends].concat();
        cursors.pop();
        for Step { text: before, then } in &self.steps {
            let mut lines = Lines { text, before: *before, cursors: &mut cursors };
            let fitting = match *then {
                Follower::Nothing => lines.advance(0, Some),
                Follower::SkippedValue => lines.advance(0, |at| token::skip_value(text, at).ok()),
                Follower::Column(index) => lines.fill(&mut columns[index], context),
            };
            cursors.truncate(fitting);
        }
        // A nested value may have run on into the next line.
        let count = cursors.iter().zip(ends).take_while(|(cursor, end)| cursor == end).count();
        columns.iter_mut().for_each(|column| column.truncate(rows + count));
        self.missing.iter().for_each(|&index| (0..count).for_each(|_| columns[index].push_null()));
        for key in self.unknown_keys.iter().filter(|_| count > 0) {
            context.report.unknown_key(key, count as u64);
        }
        count
    }
}

/// One step through many lines.
struct Lines<'a> {
    text: &'a [u8],
    before: Literal,
    /// How far each line has been read.
    cursors: &'a mut [u32],
}

impl Lines<'_> {
    /// Moves the lines from `first` on past the expected text and what `value` reads, and gives the first that fails.
    #[inline(never)]
    fn advance(&mut self, first: usize, mut value: impl FnMut(usize) -> Option<usize>) -> usize {
        let (text, before) = (self.text, self.before);
        for (line, cursor) in self.cursors.iter_mut().enumerate().skip(first) {
            let at = *cursor as usize;
            if !window(text, at).is_some_and(|block| before.starts(block)) {
                return line;
            }
            let Some(end) = value(at + before.len()) else { return line };
            *cursor = end as u32;
        }
        self.cursors.len()
    }

    /// Appends each line's value to `column`, and gives the first line that fails.
    fn fill(&mut self, column: &mut Column, context: &mut Context) -> usize {
        let (text, mut line, mut instants) = (self.text, 0, Instants::default());
        loop {
            line = match &mut column.values {
                Values::Integer(values, range) => {
                    let (least, most) = (*range.start(), *range.end());
                    self.advance(line, |at| {
                        let (value, end) = token::short_integer(text, at)?;
                        (least <= value && value <= most).then(|| values.push(value)).map(|()| end)
                    })
                }
                Values::String(bytes) => self.advance(line, |at| {
                    let stop = special(text, at + 1);
                    (peek(text, at) == b'"' && peek(text, stop) == b'"').then_some(())?;
                    match window::<SHORT_STRING>(text, at + 1) {
                        Some(block) if stop - at <= SHORT_STRING => {
                            let length = bytes.data.len() + (stop - at - 1);
                            bytes.data.extend_from_slice(block);
                            bytes.data.truncate(length);
                        }
                        _ => bytes.data.extend_from_slice(&text[at + 1..stop]),
                    }
                    bytes.end_value();
                    Some(stop + 1)
                }),
                Values::Timestamp { values, is_zoned } if context.spelling.reads_iso_first() => {
                    let zone = Some(&context.spelling.time.zone).filter(|zone| *is_zoned && !zone.is_utc());
                    self.advance(line, |at| {
                        let reading = instants.read(window(text, at)?)?;
                        let zone = zone.filter(|_| !reading.is_utc);
                        values.push(zone.map_or(Some(reading.local), |zone| zone.to_utc(reading.local))?);
                        Some(at + reading.len)
                    })
                }
                _ => return self.advance(line, |at| value::decode_item(text, at, column, context).ok()),
            };
            // One value that is less plain, such as a null.
            let Some(cursors) = self.cursors.get_mut(line..=line) else { return line };
            let mut odd = Lines { text, before: self.before, cursors };
            if odd.advance(0, |at| value::decode_item(text, at, column, context).ok()) == 0 {
                return line;
            }
            line += 1;
        }
    }
}
