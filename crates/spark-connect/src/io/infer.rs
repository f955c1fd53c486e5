//! Finds the columns of JSON and CSV files from what they hold, by Spark's rules. It reads every record.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::{DataType, Field, Fields, TimeUnit};
use futures::TryStreamExt;
use rillway::connector::{self, Budget, Column, Scan, SourceDefinition};
use rillway_time::{Pattern, Zone};
use serde_json::Value;

use super::Options;
use crate::plan::{Error, Result};
use crate::resolver::Request;

/// The narrowest type that holds the values seen so far. Numbers are in the order in which they widen.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum Guess {
    Null,
    Boolean,
    Int,
    Long,
    /// A whole number of this many digits, which is too large for a `Long`.
    Decimal(u8),
    Double,
    Date,
    Timestamp,
    Text,
    List(Box<Guess>),
    Record(BTreeMap<String, Guess>),
}

impl Guess {
    pub(super) fn widen(&mut self, other: Self) {
        match (&mut *self, other) {
            (_, Self::Null) | (Self::Long | Self::Double, Self::Int) => {}
            (Self::Double, Self::Long) | (Self::Timestamp, Self::Date) => {}
            (Self::Decimal(_), Self::Int | Self::Long) | (Self::Double, Self::Decimal(_)) => {}
            (Self::Decimal(own), Self::Decimal(other)) => *own = other.max(*own),
            (Self::List(own), Self::List(other)) => own.widen(*other),
            (Self::Record(own), Self::Record(other)) => {
                other.into_iter().for_each(|(name, guess)| own.entry(name).or_insert(Self::Null).widen(guess));
            }
            (Self::Null, wider)
            | (Self::Int, wider @ Self::Long)
            | (Self::Int | Self::Long, wider @ Self::Decimal(_))
            | (Self::Int | Self::Long | Self::Decimal(_), wider @ Self::Double)
            | (Self::Date, wider @ Self::Timestamp) => *self = wider,
            (own, other) if *own == other => {}
            _ => *self = Self::Text,
        }
    }

    /// A double would round `whole`, so it is one only if no decimal holds it.
    fn of_large(whole: i128) -> Self {
        match whole.unsigned_abs().checked_ilog10().unwrap_or(0) + 1 {
            digits @ ..=38 => Self::Decimal(digits as u8),
            _ => Self::Double,
        }
    }

    fn of_json(value: Value, as_text: bool) -> Self {
        match value {
            Value::Null => Self::Null,
            Value::Array(items) => {
                let mut item = Self::Null;
                items.into_iter().for_each(|value| item.widen(Self::of_json(value, as_text)));
                Self::List(Box::new(item))
            }
            Value::Object(fields) => {
                Self::Record(fields.into_iter().map(|(name, value)| (name, Self::of_json(value, as_text))).collect())
            }
            Value::Bool(_) if !as_text => Self::Boolean,
            Value::Number(number) if !as_text => {
                if number.is_i64() {
                    Self::Long
                } else {
                    number.as_u64().map(i128::from).map_or(Self::Double, Self::of_large)
                }
            }
            _ => Self::Text,
        }
    }

    /// Whether it is made only of objects that never had a key, for which there is no type.
    fn is_empty(&self) -> bool {
        match self {
            Self::List(item) => item.is_empty(),
            Self::Record(fields) => fields.values().all(Self::is_empty),
            _ => false,
        }
    }

    pub(super) fn data_type(self, zone: &str) -> DataType {
        match self {
            Self::Null | Self::Text => DataType::Utf8,
            Self::Boolean => DataType::Boolean,
            Self::Int => DataType::Int32,
            Self::Long => DataType::Int64,
            Self::Decimal(digits) => DataType::Decimal128(digits, 0),
            Self::Double => DataType::Float64,
            Self::Date => DataType::Date32,
            Self::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, Some(zone.into())),
            Self::List(item) => DataType::new_list(item.data_type(zone), true),
            Self::Record(fields) => {
                let fields = fields.into_iter().filter(|(_, guess)| !guess.is_empty());
                DataType::Struct(fields.map(|(name, guess)| Field::new(name, guess.data_type(zone), true)).collect())
            }
        }
    }
}

/// Tells the type of a value that is written as text.
pub(super) struct Guesser {
    zone: Zone,
    dates: Option<Pattern>,
    timestamps: Option<Pattern>,
}

impl Guesser {
    pub(super) fn new(options: &Options, zone: &str) -> Result<Self> {
        let pattern =
            |key| options.get(key).map(Pattern::compile).transpose().map_err(|error| Error::invalid(error.to_string()));
        let zone = Zone::parse(zone).map_err(|error| Error::invalid(error.to_string()))?;
        Ok(Self { zone, dates: pattern("date_format")?, timestamps: pattern("timestamp_format")? })
    }

    pub(super) fn text(&self, text: &str) -> Guess {
        let fits = |pattern: &Option<Pattern>| pattern.as_ref().is_some_and(|it| it.parse(text, &self.zone).is_some());
        let starts_with_date = text.get(..10).is_some_and(|day| rillway_time::parse_date(day.as_bytes()).is_some());
        match text {
            "" => Guess::Null,
            _ if text.parse::<i32>().is_ok() => Guess::Int,
            _ if text.parse::<i64>().is_ok() => Guess::Long,
            "NaN" => Guess::Double,
            _ if text.trim().parse::<f64>().is_ok_and(f64::is_finite) => {
                text.parse::<i128>().map_or(Guess::Double, Guess::of_large)
            }
            _ if fits(&self.dates) || (starts_with_date && text.len() == 10) => Guess::Date,
            _ if fits(&self.timestamps) => Guess::Timestamp,
            _ if starts_with_date && rillway_time::parse_timestamp(text.as_bytes(), &self.zone).is_some() => {
                Guess::Timestamp
            }
            _ if text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false") => Guess::Boolean,
            _ => Guess::Text,
        }
    }
}

/// Hands `take` each line of the files at `paths`, in order, with whether it is the first of its file, for as long as
/// that asks for more.
async fn each_line(
    request: &Request,
    paths: &[String],
    options: &Options,
    mut take: impl FnMut(&str, bool) -> bool + Send,
) -> rillway::Result<()> {
    let column = |name, key: Option<&str>| Column {
        field: Field::new(name, DataType::Utf8, true),
        metadata_key: key.map(Into::into),
    };
    let columns = vec![column("_line", None), column("_file", Some("file_path"))];
    let definition =
        SourceDefinition { name: "files".to_owned(), columns, is_table: true, time_zone: request.zone().to_owned() };
    let (scan, mut last_file) = (Scan { columns: vec![0, 1], ..Scan::default() }, String::new());
    for path in paths {
        let own = [("connector", "file"), ("format", "text"), ("path", path)];
        let mut own =
            connector::Options::new(own.into_iter().chain(options.get("encoding").map(|it| ("encoding", it))))?;
        let source = request.session.host.server.registry().select(&mut own)?.source(&definition, &mut own).await?;
        let mut cursor = source.open(None).await?;
        cursor.freeze().await?;
        while let Some(range) = cursor.next(Budget::Unlimited).await? {
            for split in source.split(&range, 1).await? {
                let mut batches = source.read(&split, &scan).await?;
                while let Some(batch) = batches.try_next().await? {
                    let [lines, files] = [0, 1].map(|column| batch.column(column).as_string::<i32>());
                    for (line, file) in lines.iter().zip(files.iter().map(Option::unwrap_or_default)) {
                        let is_first = file != last_file;
                        if is_first {
                            file.clone_into(&mut last_file);
                        }
                        if !take(line.unwrap_or_default(), is_first) {
                            return Ok(());
                        }
                    }
                }
            }
        }
    }
    Ok(())
}

fn no_columns(paths: &[String]) -> Error {
    let message = format!("{} has no record to take the columns from. Give them with schema()", paths.join(", "));
    Error::analysis("UNABLE_TO_INFER_SCHEMA", message)
}

/// The JSON values of a file, which may span lines.
struct Values {
    seen: Guess,
    as_text: bool,
    unread: String,
    /// How long `unread` must be to be tried again. It doubles, so that a long value is not parsed for each line.
    retry_at: usize,
}

impl Values {
    /// A bad line is passed over here. Reading it is what reports it.
    fn parse(&mut self, is_at_end: bool) {
        let mut rest = self.unread.as_str();
        loop {
            let mut values = serde_json::Deserializer::from_str(rest).into_iter::<Value>();
            let records = match values.next() {
                Some(Ok(Value::Array(records))) => records,
                Some(Ok(record)) => vec![record],
                Some(Err(error)) if error.is_eof() && !is_at_end => break,
                Some(Err(_)) => {
                    rest = rest.trim_start().split_once('\n').map_or("", |(_, rest)| rest);
                    continue;
                }
                None => {
                    rest = "";
                    break;
                }
            };
            records
                .into_iter()
                .filter(Value::is_object)
                .for_each(|it| self.seen.widen(Guess::of_json(it, self.as_text)));
            rest = &rest[values.byte_offset()..];
        }
        (self.retry_at, self.unread) = (rest.len() * 2, rest.to_owned());
    }
}

pub(super) async fn json(request: &Request, paths: &[String], options: &Options, as_text: bool) -> Result<Fields> {
    let mut values = Values { seen: Guess::Null, as_text, unread: String::new(), retry_at: 0 };
    let take = |line: &str, is_first| {
        if is_first {
            values.parse(true);
        }
        values.unread.extend([line, "\n"]);
        if values.unread.len() >= values.retry_at {
            values.parse(false);
        }
        true
    };
    each_line(request, paths, options, take).await?;
    values.parse(true);
    match values.seen.data_type(request.zone()) {
        DataType::Struct(fields) if !fields.is_empty() => Ok(fields),
        _ => Err(no_columns(paths)),
    }
}

/// The fields of a CSV record that may span lines.
struct Record {
    marks: [char; 3],
    fields: Vec<String>,
    is_quoted: bool,
}

impl Record {
    /// Takes a line, and gives the fields if it ends the record.
    fn add(&mut self, line: &str) -> Option<Vec<String>> {
        let ([delimiter, quote, escape], mut letters) = (self.marks, line.chars().peekable());
        let mut field = if self.is_quoted { self.fields.pop()? + "\n" } else { String::new() };
        while let Some(letter) = letters.next() {
            let is_escape = self.is_quoted && (letter == escape || letter == quote);
            match letters.next_if(|&next| is_escape && (next == quote || (next == escape && letter == escape))) {
                Some(escaped) => field.push(escaped),
                None if letter == quote && (self.is_quoted || field.is_empty()) => self.is_quoted ^= true,
                None if letter == delimiter && !self.is_quoted => self.fields.push(std::mem::take(&mut field)),
                None => field.push(letter),
            }
        }
        self.fields.push(field);
        (!self.is_quoted).then(|| std::mem::take(&mut self.fields))
    }
}

/// Without `has_types` all columns are text, and only the first record is read.
pub(super) async fn csv(request: &Request, paths: &[String], options: &Options, has_types: bool) -> Result<Fields> {
    let is_on = |key| options.get(key).is_some_and(|value| value.eq_ignore_ascii_case("true"));
    let mark = |key| options.get(key).and_then(|value| value.chars().next()).unwrap_or('"');
    let mut record = Record { marks: ["delimiter", "quote", "escape"].map(mark), fields: Vec::new(), is_quoted: false };
    let (guesser, has_header, trims) = (Guesser::new(options, request.zone())?, is_on("header"), is_on("trim"));
    let (mut columns, mut is_at_top) = (Vec::<(String, Guess)>::new(), true);
    let take = |line: &str, is_first: bool| {
        is_at_top |= is_first;
        let Some(fields) = (record.is_quoted || !line.trim().is_empty()).then(|| record.add(line)).flatten() else {
            return true;
        };
        let fields = Vec::from_iter(fields.iter().map(|field| if trims { field.trim() } else { field }));
        if columns.is_empty() {
            let name = |(place, &field): (usize, &&str)| match field {
                _ if !has_header || field.is_empty() => format!("_c{place}"),
                _ if fields.iter().filter(|other| other.eq_ignore_ascii_case(field)).count() > 1 => {
                    format!("{field}{place}")
                }
                _ => field.to_owned(),
            };
            columns.extend(fields.iter().enumerate().map(name).map(|name| (name, Guess::Null)));
        }
        if !(std::mem::take(&mut is_at_top) && has_header) && has_types {
            let values = columns.iter_mut().zip(fields).filter(|(_, field)| Some(*field) != options.get("null_value"));
            values.for_each(|((_, guess), field)| guess.widen(guesser.text(field)));
        }
        has_types
    };
    each_line(request, paths, options, take).await?;
    let field = |(name, guess): (String, Guess)| Arc::new(Field::new(name, guess.data_type(request.zone()), true));
    if columns.is_empty() { Err(no_columns(paths)) } else { Ok(columns.into_iter().map(field).collect()) }
}
