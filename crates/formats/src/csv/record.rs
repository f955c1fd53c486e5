//! One CSV record into one row.

use arrow::datatypes::Fields;
use rillway_connector::Report;

use super::fields::{self, Span};
use super::layout::positions;
use super::options::{SEPARATORS, delimiter_option};
use super::{CsvOptions, Dialect, Layout};
use crate::read::{BOM, Problem};
use crate::values::{Column, Spelling, Values, explain, show};

/// Decodes the records of one CSV input.
pub(crate) struct CsvRecords {
    declared: Fields,
    wanted: Vec<usize>,
    options: CsvOptions,
    spelling: Spelling,
    layout: Layout,
    /// For each wanted column, its field, unless the file lacks it.
    sources: Vec<Option<usize>>,
    /// What is counted for each row: the header's undeclared names, and the columns that it lacks.
    unmatched: Vec<String>,
    /// The names that a repeated header would have, in order.
    names: Vec<String>,
    /// A bit for each of their lengths. Few values pass this test, so few are compared with the names.
    name_lengths: u64,
    spans: Vec<Span>,
    scratch: Vec<u8>,
}

impl CsvRecords {
    pub(crate) fn new(
        declared: &Fields,
        wanted: &[usize],
        options: &CsvOptions,
        spelling: &Spelling,
        layout: Layout,
    ) -> Self {
        let in_order = || Vec::from_iter(declared.iter().map(|field| field.name().clone()));
        let names = layout.header.clone().unwrap_or_else(in_order);
        let found = match &layout.header {
            Some(header) => Vec::from_iter(positions(declared, header).iter().map(|found| found.first().copied())),
            None => (0..declared.len()).map(Some).collect(),
        };
        let unknown = names.iter().enumerate().filter(|(at, _)| !found.contains(&Some(*at)));
        let unknown =
            unknown.map(|(at, name)| if name.is_empty() { format!("field {}", at + 1) } else { name.clone() });
        let missing = declared.iter().zip(&found).filter(|(_, found)| found.is_none());
        Self {
            declared: declared.clone(),
            wanted: wanted.to_vec(),
            options: options.clone(),
            spelling: spelling.clone(),
            sources: wanted.iter().map(|&index| found[index]).collect(),
            unmatched: unknown.chain(missing.map(|(field, _)| format!("{} (missing)", field.name()))).collect(),
            name_lengths: names.iter().fold(0, |bits, name| bits | 1 << (name.len() % 64)),
            names,
            layout,
            spans: Vec::new(),
            scratch: Vec::new(),
        }
    }

    pub(crate) fn set_layout(&mut self, layout: Layout) {
        *self = Self::new(&self.declared, &self.wanted, &self.options, &self.spelling, layout);
    }

    /// Says whether the record gave a row. After a problem the caller truncates the columns.
    pub(crate) fn decode(&mut self, record: &[u8], columns: &mut [Column]) -> Result<bool, Box<Problem>> {
        // Files joined end to end have a byte-order mark at each seam.
        let record = record.strip_prefix(BOM).unwrap_or(record);
        let dialect = self.layout.dialect;
        fields::split(record, dialect, &mut self.spans)?;
        if self.spans.len() != self.layout.width && !self.has_only_spare_fields(record) {
            return if record.trim_ascii().is_empty() { Ok(false) } else { Err(self.wrong_width(record)) };
        }
        let quotes_all = self.layout.quotes_all && self.spans.iter().all(|span| span.is_quoted);
        let is_empty =
            quotes_all && !self.options.keeps_empty_rows && self.spans.iter().all(|span| span.start == span.end);
        if is_empty || self.is_repeated_header(record)? {
            return Ok(false);
        }
        for (column, &source) in columns.iter_mut().zip(&self.sources) {
            let Some(position) = source else {
                column.push_null();
                continue;
            };
            let span = self.spans[position];
            let text = span.text(record, dialect, &mut self.scratch);
            let is_string = matches!(column.values, Values::String(_));
            let text = match text {
                _ if !is_string || (self.options.trims && !span.is_quoted) => text.trim_ascii(),
                [b' ', rest @ ..] if self.layout.is_padded && position > 0 && !span.is_quoted => rest,
                _ => text,
            };
            // Quotes keep a text from meaning null, unless they are on everything.
            let is_literal =
                || span.is_quoted && !quotes_all && matches!(column.values, Values::String(_) | Values::Binary(_));
            let reason = if (text.is_empty() || self.spelling.is_null(text)) && !is_literal() {
                if column.field.is_nullable() {
                    column.push_null();
                    continue;
                }
                "the value is missing, but the column is NOT NULL. Give it a value, drop the NOT NULL".to_owned()
            } else if column.push_text(text, &self.spelling).is_some() {
                continue;
            } else if text.eq_ignore_ascii_case(column.field.name().as_bytes()) && self.layout.header.is_none() {
                format!("'{}' is the column's name. If this line is a header, set header = true", show(text))
            } else {
                explain(text, column.field.data_type(), &self.spelling)
            };
            let column = Some(column.field.name().clone());
            return Err(Box::new(Problem { at: span.start, column, reason, is_open_quote: false }));
        }
        Ok(true)
    }

    pub(crate) fn report_unknown_columns(&self, report: &Report, rows: usize) {
        self.unmatched.iter().filter(|_| rows > 0).for_each(|name| report.unknown_key(name, rows as u64));
    }

    fn has_only_spare_fields(&self, record: &[u8]) -> bool {
        self.spans.get(self.layout.width..).is_some_and(|extra| {
            extra.len() <= self.layout.spare
                && extra.iter().all(|span| record[span.start..span.end].trim_ascii().is_empty())
        })
    }

    /// A lone column's name is as likely to be a value, and `header = false` says that all is data.
    #[inline]
    fn is_repeated_header(&self, record: &[u8]) -> Result<bool, Box<Problem>> {
        let text = |span: &Span| record[span.start..span.end].trim_ascii();
        let is = |name: &String, span: &Span| name.as_bytes().eq_ignore_ascii_case(text(span));
        let spans = &self.spans[..self.layout.width];
        if spans.len() < 2
            || self.options.header == Some(false)
            || !spans.iter().all(|span| self.name_lengths & 1 << (text(span).len() % 64) != 0)
            || !self.names.iter().all(|name| spans.iter().any(|span| is(name, span)))
        {
            return Ok(false);
        }
        match self.names.iter().zip(spans).all(|(name, span)| is(name, span)) {
            true => Ok(true),
            false => Err(Problem::at(
                0,
                "this is a header with the columns in another order. Put what follows in its own file",
            )),
        }
    }

    #[cold]
    fn wrong_width(&self, record: &[u8]) -> Box<Problem> {
        let (count, Layout { width, dialect, .. }) = (self.spans.len(), &self.layout);
        let fits = |&separator: &u8| {
            let mut spans = Vec::new();
            fields::split(record, Dialect { separator, ..*dialect }, &mut spans).is_ok() && spans.len() == *width
        };
        let cure = match SEPARATORS.into_iter().find(fits) {
            _ if record.starts_with(b"```") => "Remove the Markdown code fence".into(),
            Some(separator) if *width > 1 => format!("It has another separator: set {}", delimiter_option(separator)),
            _ if count < *width => "Complete the line, remove it if it is a title or a note".into(),
            _ if self.spans[*width..].iter().all(|span| span.start == span.end) => {
                "Remove the separator at its end, put quotes around values that hold one".into()
            }
            _ => format!("Put quotes around values that hold a '{}'", char::from(dialect.separator).escape_default()),
        };
        let expected = if self.layout.header.is_some() { "the header has" } else { "the declaration has" };
        let plural = if count == 1 { "" } else { "s" };
        Problem::at(0, format!("'{}' has {count} field{plural}, but {expected} {width}. {cure}", show(record)))
    }
}
