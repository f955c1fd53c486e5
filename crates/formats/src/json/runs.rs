//! Finds runs of lines of one [`Shape`], and stops looking for a while where there are none.

use super::object::Object;
use super::search::line_ends;
use super::shape::Shape;
use super::value::Context;
use crate::values::{Column, Values};

/// How many lines are tried at once. All work past a line that does not fit is lost, so this follows the recent runs.
const FEWEST_LINES: usize = 8;
const MOST_LINES: usize = 256;
/// A shorter run than this does not pay.
const SHORTEST_RUN: usize = 4;
const LONGEST_PAUSE: usize = 8192;
/// Lines this near the end of the text are left out, so that reading whole words never passes it.
const MARGIN_BYTES: usize = 64;

/// The lines that were decoded together.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Run {
    pub(crate) lines: usize,
    pub(crate) bytes: usize,
}

/// How far a [`Run`] may go.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Bounds {
    pub(crate) lines: usize,
    pub(crate) line_bytes: usize,
}

#[derive(Default)]
pub(super) struct Runs {
    shape: Option<Shape>,
    ends: Vec<u32>,
    lines: usize,
    /// How many calls are still to be passed over, and how many were after the last failure.
    pause: usize,
    last_pause: usize,
}

impl Runs {
    /// Decodes some lines at the start of `text`, perhaps none, as the rows from `row` on.
    #[inline]
    pub(super) fn decode(
        &mut self,
        text: &[u8],
        bounds: Bounds,
        object: &Object,
        (columns, row): (&mut [Column], usize),
        context: &mut Context,
    ) -> Run {
        if self.pause > 0 || text.len() <= MARGIN_BYTES {
            self.pause = self.pause.saturating_sub(1);
            return Run::default();
        }
        if object.has_rest() || (self.shape.is_none() && columns.iter().any(has_struct)) {
            self.pause = usize::MAX;
            return Run::default();
        }
        let wanted = self.lines.max(FEWEST_LINES).min(bounds.lines);
        line_ends(&text[..text.len() - MARGIN_BYTES], wanted, &mut self.ends);
        if text.len() > bounds.line_bytes {
            let starts = [0].iter().chain(&self.ends);
            let fits = |(start, end): &(&u32, &u32)| (*end - *start) as usize <= bounds.line_bytes;
            self.ends.truncate(starts.zip(&self.ends).take_while(fits).count());
        }
        let Some(&first_end) = self.ends.first() else { return Run::default() };
        if self.shape.is_none() {
            self.shape = Shape::of(&text[..first_end as usize], object, columns);
        }
        let lines = self.shape.as_ref().map_or(0, |shape| shape.decode(text, &self.ends, columns, row, context));
        self.adapt(lines);
        Run { lines, bytes: self.ends[..lines].last().map_or(0, |&end| end as usize) }
    }

    fn adapt(&mut self, run: usize) {
        if run == self.ends.len() {
            self.lines = (2 * self.lines).clamp(FEWEST_LINES, MOST_LINES);
            self.last_pause /= 2;
            return;
        }
        (self.lines, self.pause) = (self.lines / 4, 1);
        if run < SHORTEST_RUN {
            self.last_pause = (2 * self.last_pause).clamp(FEWEST_LINES, LONGEST_PAUSE);
            (self.shape, self.pause) = (None, self.last_pause);
        }
    }
}

/// A struct counts its unknown keys as it goes, and would count those of a line that is given up twice.
fn has_struct(column: &Column) -> bool {
    match &column.values {
        Values::List { items, .. } | Values::Map { items, .. } => has_struct(items),
        values => matches!(values, Values::Struct { .. }),
    }
}
