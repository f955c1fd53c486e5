//! One JSON record into one row.

use arrow::datatypes::Fields;
use rillway_connector::Report;

use super::fault::{Fault, Kind};
use super::object::Object;
use super::runs::{Bounds, Run, Runs};
use super::token::{self, MAX_DEPTH, peek, skip_space};
use super::value::{self, Context};
use crate::read::{BOM, Problem};
use crate::values::{Column, Spelling, Values, show};

/// Decodes the records of one JSON input.
pub(crate) struct JsonRecords {
    object: Object,
    runs: Runs,
    context: Context,
    declared: Fields,
    /// The wanted column that keeps unknown keys.
    rest: Option<usize>,
    /// Whether records bring along the brackets and commas before them.
    pub(crate) is_in_documents: bool,
}

impl JsonRecords {
    pub(crate) fn new(
        declared: &Fields,
        wanted: &[usize],
        rest_field: Option<usize>,
        spelling: &Spelling,
        report: &Report,
    ) -> Self {
        let context = Context {
            spelling: spelling.clone(),
            is_permissive: false,
            had_misfit: false,
            report: report.clone(),
            scratch: Vec::new(),
            item_fields: 0,
        };
        Self {
            object: Object::new(declared, wanted).with_rest(rest_field),
            runs: Runs::default(),
            context,
            declared: declared.clone(),
            rest: wanted.iter().position(|&field| Some(field) == rest_field),
            is_in_documents: false,
        }
    }

    #[inline]
    pub(crate) fn decode(&mut self, text: &[u8], columns: &mut [Column], row: usize) -> Result<(), Box<Problem>> {
        let start = if peek(text, 0) == b'{' { 0 } else { self.find_start(text)? };
        Self::check_end(text, self.decode_object(text, start, columns, row)?)
    }

    /// Decodes some like lines at the start of `text`, perhaps none, much faster than one at a time.
    #[inline]
    pub(crate) fn decode_run(&mut self, text: &[u8], bounds: Bounds, columns: &mut [Column], row: usize) -> Run {
        self.runs.decode(text, bounds, &self.object, (columns, row), &mut self.context)
    }

    #[inline]
    pub(super) fn check_end(text: &[u8], end: usize) -> Result<(), Box<Problem>> {
        let after = skip_space(text, end);
        if after < text.len() {
            let reason =
                format!("'{}' follows the object. Put one object on each line", show(text[after..].trim_ascii()));
            return Err(Problem::at(after, reason));
        }
        Ok(())
    }

    /// Decodes the object that opens at `start`, and gives its end.
    #[inline(always)]
    pub(super) fn decode_object(
        &mut self,
        text: &[u8],
        start: usize,
        columns: &mut [Column],
        row: usize,
    ) -> Result<usize, Box<Problem>> {
        let end = self.object.decode(text, start, columns, row, &mut self.context).map_err(|f| describe(*f, text))?;
        if self.object.is_foreign && self.declared.len() > usize::from(self.object.has_rest()) {
            let names = Vec::from_iter(self.declared.iter().take(5).map(|field| field.name().as_str())).join(", ");
            let record = show(&text[start..end]);
            let reason =
                format!("no key of {record} is a declared column ({names}). Declare the columns as the keys are named");
            return Err(Problem::at(start, reason));
        }
        match self.rest {
            Some(index) => self.keep_rest(&mut columns[index]).map(|()| end).map_err(|fault| describe(*fault, text)),
            None => Ok(end),
        }
    }

    /// About how much memory the items of the last record took besides its text.
    #[inline]
    pub(crate) fn take_item_bytes(&mut self) -> usize {
        8 * std::mem::take(&mut self.context.item_fields)
    }

    pub(crate) fn report_unknown_keys(&mut self, columns: &mut [Column]) {
        self.object.report(columns, &self.context.report, "");
    }

    fn keep_rest(&self, column: &mut Column) -> Result<(), Box<Fault>> {
        match (&mut column.values, self.object.rest.split_first()) {
            (Values::String(bytes), Some((_comma, members))) => {
                bytes.data.push(b'{');
                bytes.data.extend_from_slice(members);
                bytes.push(b"}");
                Ok(())
            }
            _ => value::null(0, column).map_err(|fault| fault.within(column.field.name())),
        }
    }

    pub(super) fn find_start(&self, text: &[u8]) -> Result<usize, Box<Problem>> {
        // Files joined end to end have a byte-order mark at each seam.
        let mut at = skip_space(text, if text.starts_with(BOM) { BOM.len() } else { 0 });
        while self.is_in_documents && matches!(peek(text, at), b'[' | b',') {
            at = skip_space(text, at + 1);
        }
        let rest = text[at..].trim_ascii_end();
        let cure = match rest {
            [b'{', ..] => return Ok(at),
            [] if self.is_in_documents => {
                return Err(Problem::at(0, "the array is cut short. Replace the file with a whole copy"));
            }
            [b'[', ..] if token::skip_value(text, at).is_ok() => "It is an array: put one object on each line",
            [b'/', b'/' | b'*', ..] | [b'#', ..] => "JSON has no comments: remove it",
            [b'`', b'`', b'`', ..] => "Remove the Markdown code fence",
            [b'<', ..] => "It looks like HTML or XML: replace the file",
            _ if rest.iter().any(|byte| b",;\t".contains(byte)) && !rest.windows(2).any(|pair| pair == b"\":") => {
                "If the file is CSV, set format = 'csv'"
            }
            _ => "Put one object on each line",
        };
        Err(Problem::at(at, format!("'{}' is not a JSON object. {cure}", show(rest))))
    }
}

#[cold]
pub(super) fn describe(fault: Fault, text: &[u8]) -> Box<Problem> {
    let rest = text[fault.at.min(text.len())..].trim_ascii();
    let reason = match fault.kind {
        Kind::Value(reason) => reason,
        Kind::TooDeep => format!("a value nests more than {MAX_DEPTH} deep. Flatten the record"),
        Kind::Syntax(expected) if rest.is_empty() => {
            format!("the JSON is cut short where {expected} should follow. Write each object whole on one line")
        }
        Kind::Syntax(_) if matches!(rest[0], b'}' | b']') && text[..fault.at].trim_ascii_end().ends_with(b",") => {
            format!("the JSON has a comma before '{}'. Remove the comma", char::from(rest[0]))
        }
        Kind::Syntax(expected) => {
            format!("the JSON has '{}' where {expected} should be. Correct the record", show(rest))
        }
    };
    let path = Vec::from_iter(fault.path.into_iter().rev());
    Box::new(Problem { at: fault.at, column: (!path.is_empty()).then(|| path.join(".")), reason, is_open_quote: false })
}

/// Whether a file that starts with `head` holds an array of objects or objects over several lines, rather than one
/// object a line. `None` if only more bytes can tell.
pub(crate) fn has_documents(head: &[u8], is_whole: bool) -> Option<bool> {
    let is_break = |byte: &u8| matches!(byte, b'\n' | b'\r');
    let start = skip_space(head, 0);
    let next = skip_space(head, start + 1);
    match peek(head, start) {
        b'[' | b'{' | 0 if next >= head.len() && !is_whole => None,
        b'[' => Some(matches!(peek(head, next), b'{' | b']')),
        b'{' => match token::skip_value(head, start) {
            Ok(end) if head[start..end].iter().any(is_break) => Some(true),
            Ok(end) => match head[end..].iter().find(|byte| !matches!(byte, b' ' | b'\t')) {
                Some(after) => Some(matches!(after, b',' | b'{')),
                None => is_whole.then_some(false),
            },
            // A fault on the last line may be no more than a token that the head cuts in two.
            Err(fault) if !is_whole && !head.iter().skip(fault.at).any(is_break) => None,
            Err(_) => Some(head[start..next].iter().any(is_break) && peek(head, next) == b'"'),
        },
        _ => Some(false),
    }
}
