//! Finds a CSV file's separator and header among its first records.

use arrow::datatypes::{DataType, Fields};
use rillway_connector::BadRecord;

use super::layout::positions;
use super::options::{SEPARATORS, delimiter_option};
use super::{CsvOptions, Dialect, Layout, fields};
use crate::format::bad_file;
use crate::read::{Framer, Framing};
use crate::values::{Column, Spelling, show};

/// How many records are searched for the header.
const MAX_RECORDS: usize = 50;

/// Where a file's data starts, and how it is laid out.
pub(crate) struct Start {
    pub(crate) bytes: usize,
    pub(crate) lines: u64,
    pub(crate) layout: Layout,
}

pub(crate) struct Sniffer<'a> {
    pub(crate) options: &'a CsvOptions,
    pub(crate) declared: &'a Fields,
    pub(crate) spelling: &'a Spelling,
    pub(crate) name: &'a str,
    /// Whether the text is all of the file.
    pub(crate) is_whole: bool,
    /// Whether no longer text will be offered.
    pub(crate) is_final: bool,
}

/// One of the first records, as one separator cuts it.
struct Row {
    fields: Vec<String>,
    line: u64,
    /// The bytes and lines up to its end.
    end: (usize, u64),
    quotes_all: bool,
}

impl Row {
    /// How many fields it has without the empty ones at its end.
    fn width(&self) -> usize {
        self.fields.iter().rposition(|field| !field.trim().is_empty()).map_or(0, |last| last + 1)
    }

    fn is_padded(&self) -> bool {
        self.width() > 1
            && !self.fields[0].starts_with(' ')
            && self.fields[1..].iter().all(|field| field.starts_with(' '))
    }
}

/// The first records, as one separator cuts them.
struct Reading {
    dialect: Dialect,
    rows: Vec<Row>,
}

impl Sniffer<'_> {
    /// `None` asks for more text.
    pub(crate) fn sniff(&self, text: &[u8]) -> Result<Option<Start>, BadRecord> {
        let Some((from, named)) = self.skip_lines(text)? else { return Ok(None) };
        let given = self.options.delimiter.or(named);
        let separators = given.map_or(SEPARATORS.to_vec(), |separator| vec![separator]);
        let read = |limit| Vec::from_iter(separators.iter().map(|&separator| self.read(text, from, separator, limit)));
        // Nearly always the first record settles it, and a socket's first row need not wait for others.
        let mut readings = read(1);
        if readings.iter().any(|reading| reading.rows.is_empty()) && !self.is_final {
            return Ok(None);
        }
        if !self.is_settled(&readings) {
            readings = read(MAX_RECORDS);
            if readings.iter().all(|reading| reading.rows.len() < MAX_RECORDS) && !self.is_final {
                return Ok(None);
            }
        }
        let header = self.best_header(&readings);
        if header.is_none() {
            self.refuse_other_format(&text[from.0..])?;
        }
        let likeliest = self.likeliest(&readings);
        match (self.options.header, header, likeliest.rows.first()) {
            (Some(true), _, Some(row)) if self.options.by_position => {
                Ok(Some(Start { bytes: row.end.0, lines: row.end.1, layout: self.positional(likeliest) }))
            }
            (Some(true), Some((reading, index, _)), _) => self.by_header(reading, index).map(Some),
            (Some(true), None, Some(row)) => Err(self.no_header(text, from, row)),
            (None, Some((reading, index, count)), _) if count == self.declared.len() && count > 1 => {
                self.by_header(reading, index).map(Some)
            }
            (None, Some((reading, index, count)), _) if self.may_be_header(&reading.rows[index], count) => {
                let reason = "this looks like a header. Set header = true, set header = false to read it as data";
                Err(self.fault(reading.rows[index].line, reason))
            }
            (Some(true), None, None) if !self.is_whole => {
                Err(self.fault(from.1 + 1, "the header does not end within 1 MB. Close any open quote in it"))
            }
            _ => Ok(Some(Start { bytes: from.0, lines: from.1, layout: self.positional(likeliest) })),
        }
    }

    /// The bytes and lines that `skip_lines` and a `sep=;` line take, and the separator that such a line names.
    #[expect(clippy::type_complexity, reason = "private, and taken apart at once")]
    fn skip_lines(&self, text: &[u8]) -> Result<Option<((usize, u64), Option<u8>)>, BadRecord> {
        let line_end = |at: usize| match memchr::memchr2(b'\n', b'\r', &text[at..]).map(|len| &text[at + len..]) {
            Some([b'\r', b'\n', rest @ ..]) => Some(text.len() - rest.len()),
            Some([b'\r']) | None => self.is_whole.then_some(text.len()),
            Some(rest) => Some(text.len() - rest.len() + 1),
        };
        let (mut at, mut lines) = (0, 0);
        while lines < self.options.skip_lines && !(self.is_whole && at == text.len()) {
            match line_end(at) {
                Some(end) => (at, lines) = (end, lines + 1),
                None if self.is_final => return Err(self.fault(lines + 1, "skip_lines passes 1 MB. Lower it")),
                None => return Ok(None),
            }
        }
        let end = line_end(at).unwrap_or(at);
        Ok(Some(match text[at..end].split_at_checked(4) {
            Some((word, [separator, ending @ ..]))
                if word.eq_ignore_ascii_case(b"sep=")
                    && (separator.is_ascii_punctuation() || *separator == b'\t')
                    && ending.iter().all(|byte| byte.is_ascii_whitespace() || byte == separator) =>
            {
                ((end, lines + 1), Some(*separator))
            }
            _ => ((at, lines), None),
        }))
    }

    fn read(&self, text: &[u8], (mut at, mut lines): (usize, u64), separator: u8, limit: usize) -> Reading {
        let dialect = Dialect { separator, ..self.options.dialect(separator) };
        let mut framer = Framer::new(Framing::Csv { dialect, keeps_blank: false });
        let (mut rows, mut spans, mut scratch) = (Vec::new(), Vec::new(), Vec::new());
        while rows.len() < limit && at < text.len() {
            let last = |framer: &mut Framer| self.is_whole.then(|| framer.close(text.len() - at));
            let Some(piece) = framer.next(&text[at..]).or_else(|| last(&mut framer)) else { break };
            let (record, line) = (&text[at..at + piece.len], lines + 1);
            let record = &record[..record.iter().rposition(|byte| !b"\r\n".contains(byte)).map_or(0, |last| last + 1)];
            (at, lines) = (at + piece.len, lines + piece.lines);
            if piece.is_record {
                let fields = match fields::split(record, dialect, &mut spans) {
                    Ok(()) => spans.iter().map(|span| lossy(span.text(record, dialect, &mut scratch))).collect(),
                    Err(_) => vec![lossy(record)],
                };
                let quotes_all = spans.len() > 1 && spans.iter().all(|span| span.is_quoted);
                rows.push(Row { fields, line, end: (at, lines), quotes_all });
            }
        }
        Reading { dialect, rows }
    }

    /// Whether the first record makes a search of further ones needless.
    fn is_settled(&self, readings: &[Reading]) -> bool {
        let in_order = Vec::from_iter((0..self.declared.len()).map(|position| vec![position]));
        let mut firsts = readings.iter().filter_map(|reading| reading.rows.first());
        match self.options.header {
            Some(false) => true,
            Some(true) if self.options.by_position => true,
            Some(true) => firsts.any(|row| self.matches(row) == self.declared.len()),
            None => firsts.any(|row| {
                self.matches(row) == self.declared.len() || self.may_be_data(row, self.declared.len(), &in_order)
            }),
        }
    }

    /// How many declared columns the row names.
    fn matches(&self, row: &Row) -> usize {
        positions(self.declared, &row.fields).iter().filter(|found| !found.is_empty()).count()
    }

    /// The earliest row that names the most columns, with its index and their number.
    fn best_header<'r>(&self, readings: &'r [Reading]) -> Option<(&'r Reading, usize, usize)> {
        let rows = readings.iter().flat_map(|reading| (0..reading.rows.len()).map(move |index| (reading, index)));
        let scored = rows.map(|(reading, index)| (reading, index, self.matches(&reading.rows[index])));
        scored.filter(|found| found.2 > 0).min_by_key(|&(_, index, count)| (usize::MAX - count, index))
    }

    fn may_be_header(&self, row: &Row, matches: usize) -> bool {
        2 * matches >= row.width().min(self.declared.len())
    }

    /// Whether the row has the table's width, and either fills every field or has a value of a column's type.
    fn may_be_data(&self, row: &Row, width: usize, positions: &[Vec<usize>]) -> bool {
        let mut typed = self.declared.iter().zip(positions).filter(|(field, _)| field.data_type() != &DataType::Utf8);
        let is_value = |field, text: &String| {
            Column::new(field).is_ok_and(|mut column| column.push_text(text.as_bytes(), self.spelling).is_some())
        };
        (row.width()..=row.fields.len()).contains(&width)
            && (row.fields[..width].iter().all(|field| !field.trim().is_empty())
                || typed.any(|(field, found)| found.iter().any(|&at| is_value(field, &row.fields[at]))))
    }

    /// The reading whose first record has the declared number of fields, or else the most fields.
    fn likeliest<'r>(&self, readings: &'r [Reading]) -> &'r Reading {
        let misfit = |reading: &&Reading| match reading.rows.first() {
            Some(row) if !(row.width()..=row.fields.len()).contains(&self.declared.len()) => {
                usize::MAX - row.fields.len()
            }
            _ => 0,
        };
        // One column gives no evidence of a separator.
        readings.iter().min_by_key(misfit).filter(|_| self.declared.len() > 1).unwrap_or(&readings[0])
    }

    fn positional(&self, reading: &Reading) -> Layout {
        let width = self.declared.len();
        let first = reading.rows.first().filter(|row| row.width() <= width);
        let spare = first.map_or(0, |row| row.fields.len().saturating_sub(width));
        Layout { spare, ..Layout::positional(reading.dialect, width) }
    }

    fn by_header(&self, reading: &Reading, index: usize) -> Result<Start, BadRecord> {
        let row = &reading.rows[index];
        let (found, width) = (positions(self.declared, &row.fields), row.width());
        let names = Vec::from_iter(row.fields[..width].iter().map(|name| name.trim().to_owned()));
        for (field, found) in self.declared.iter().zip(&found) {
            let shown = || show(names.join(", ").as_bytes());
            let reason = match found.len() {
                0 if names.iter().any(|name| name.contains('\u{fffd}')) => {
                    "the header is not UTF-8. Save the file as UTF-8, set encoding = 'windows-1252'".to_owned()
                }
                0 if !field.is_nullable() => format!("the header ({}) lacks this NOT NULL column. Add it", shown()),
                0 if !self.options.allows_missing_columns => format!(
                    "the header ({}) lacks this column. Correct its name, set allow_missing_columns = true to read \
                     nulls",
                    shown()
                ),
                0 | 1 => continue,
                times => format!("the header has this column {times} times. Rename all but one"),
            };
            return Err(BadRecord { column: Some(field.name().clone()), ..self.fault(row.line, reason) });
        }
        if let Some(above) = reading.rows[..index].iter().find(|above| self.may_be_data(above, width, &found)) {
            let (line, skipped) = (row.line, row.line - 1);
            let reason =
                format!("this may be data, but the header is on line {line}. If it is not, set skip_lines = {skipped}");
            return Err(self.fault(above.line, reason));
        }
        let layout = Layout {
            header: Some(names),
            spare: row.fields.len() - width,
            is_padded: row.is_padded(),
            quotes_all: row.quotes_all,
            ..Layout::positional(reading.dialect, width)
        };
        Ok(Start { bytes: row.end.0, lines: row.end.1, layout })
    }

    fn no_header(&self, text: &[u8], from: (usize, u64), first: &Row) -> BadRecord {
        let others = SEPARATORS.map(|separator| self.read(text, from, separator, MAX_RECORDS));
        let reason = match self.best_header(&others) {
            Some((reading, ..)) => {
                format!("the header has another separator. Set {}", delimiter_option(reading.dialect.separator))
            }
            None => format!(
                "the header ({}) names no declared column. Correct the names or the delimiter, set match_columns = \
                 'position', set header = false if there is none",
                show(first.fields.join(", ").as_bytes())
            ),
        };
        self.fault(first.line, reason)
    }

    fn refuse_other_format(&self, text: &[u8]) -> Result<(), BadRecord> {
        let start =
            Vec::from_iter(text.iter().filter(|byte| !byte.is_ascii_whitespace()).take(9).map(u8::to_ascii_lowercase));
        let is_lone_string = self.declared.len() == 1 && self.options.header != Some(true);
        let reason = match start.as_slice() {
            _ if is_lone_string || self.options.header == Some(false) => return Ok(()),
            [b'{', b'"', ..] | [b'[', b'{', b'"', ..] => "this looks like JSON. Set format = 'json'",
            b"<!doctype" | [b'<', b'?', b'x', b'm', b'l', ..] | [b'<', b'h', b't', b'm', b'l', ..] => {
                "this is HTML or XML, not CSV. Replace the file"
            }
            _ => return Ok(()),
        };
        Err(bad_file(self.name, reason))
    }

    fn fault(&self, line: u64, reason: impl Into<String>) -> BadRecord {
        bad_file(&format!("{} line {line}", self.name), reason)
    }
}

fn lossy(text: &[u8]) -> String {
    String::from_utf8_lossy(text).into_owned()
}
