//! Structs from and to one line of CSV, by Spark's rules: a backslash escapes a quote, and a misfit is null.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringArray, StringBuilder, StructArray, TimestampMicrosecondArray};
use arrow::datatypes::DataType::{self, Date32, Struct, Timestamp, Utf8};
use arrow::datatypes::{Fields, TimestampMicrosecondType};
use datafusion::common::{Result, plan_err};
use rillway_formats::json::Rules;
use rillway_time::Zone;

use super::date_text::pattern;
use super::json_columns::by_schema;
use super::options::{OnMalformed, Options, with_options};
use crate::cast::{OnFailure, cast};
use crate::function::{Args, Call, Emit, Library, Str};
use crate::session::Session;
use crate::types::{TIMESTAMP_NTZ, parse_ddl_type, type_name};

pub(super) fn register(library: &mut Library) {
    library.add("from_csv", by_schema, read).check(|call| {
        flat_fields(&parse_ddl_type(call.text(1).unwrap_or_default())?)?;
        Layout::new(Options::planned(call, 2)?, "from_csv", call.session).map(drop)
    });
    let typing = |call: &Call<'_>| Some((with_options(call, vec![call.types.first()?.clone()]), Utf8));
    library.add("to_csv", typing, write).check(|call| {
        flat_fields(&call.types[0])?;
        Layout::new(Options::planned(call, 1)?, "to_csv", call.session).map(drop)
    });
}

fn flat_fields(ty: &DataType) -> Result<&Fields> {
    match ty {
        Struct(fields) if fields.iter().all(|field| !field.data_type().is_nested()) => Ok(fields),
        _ => plan_err!("a line of CSV is a struct of plain values, such as 'a INT, b STRING', not {}", type_name(ty)),
    }
}

struct Layout {
    separator: String,
    quote: char,
    escape: char,
    null: String,
    /// Whether white space is cut from the start of a value, and from its end.
    trims: [bool; 2],
    times: Rules,
    on_malformed: OnMalformed,
}

impl Layout {
    fn new(mut options: Options, function: &str, session: &Session) -> Result<Self> {
        let separator = options.text("sep").or(options.text("delimiter")).unwrap_or_else(|| ",".to_owned());
        if separator.is_empty() {
            return plan_err!("the option `sep` cannot be empty");
        }
        let mut trims = |key| options.flag(key).map(|given| given.unwrap_or(function == "to_csv"));
        let layout = Self {
            trims: [trims("ignoreLeadingWhiteSpace")?, trims("ignoreTrailingWhiteSpace")?],
            separator: separator.replace("\\t", "\t"),
            quote: options.character("quote")?.unwrap_or('"'),
            escape: options.character("escape")?.unwrap_or('\\'),
            null: options.text("nullValue").unwrap_or_default(),
            times: options.times(session)?,
            on_malformed: options.on_malformed()?,
        };
        options.finish(function).map(|()| layout)
    }

    fn trimmed<'a>(&self, text: &'a str) -> &'a str {
        let text = if self.trims[0] { text.trim_start() } else { text };
        if self.trims[1] { text.trim_end() } else { text }
    }

    /// Leaves the first value of `line` in `value`, and gives what follows its separator, if it has one.
    fn next<'a>(&self, line: &'a str, value: &mut String) -> Option<&'a str> {
        value.clear();
        let mut rest = if self.trims[0] { line.trim_start_matches(' ') } else { line };
        if let Some(quoted) = rest.strip_prefix(self.quote) {
            let mut chars = quoted.chars();
            while let Some(c) = chars.next() {
                let escapes = c == self.escape && chars.as_str().starts_with([self.quote, self.escape]);
                match c {
                    _ if escapes => value.extend(chars.next()),
                    _ if c == self.quote => break,
                    _ => value.push(c),
                }
            }
            rest = chars.as_str();
        }
        let (plain, after) =
            rest.split_once(&self.separator).map_or((rest, None), |(plain, after)| (plain, Some(after)));
        value.push_str(self.trimmed(plain));
        after
    }

    fn put(&self, value: &str, line: &mut String) {
        let value = self.trimmed(value);
        if !value.is_empty() && !value.contains(&self.separator) && !value.contains([self.quote, '\n', '\r']) {
            return line.push_str(value);
        }
        line.push(self.quote);
        for c in value.chars() {
            line.extend((c == self.quote || c == self.escape).then_some(self.escape).into_iter().chain([c]));
        }
        line.push(self.quote);
    }

    fn typed(&self, texts: StringArray, to: &DataType, session: &Session) -> Result<ArrayRef> {
        let Rules { zone, timestamp_format, date_format, .. } = &self.times;
        let read = |text: &str| match (to, timestamp_format, date_format) {
            (Date32, _, Some(layout)) | (Timestamp(_, None), Some(layout), _) => layout.parse_local(text),
            (_, Some(layout), _) => layout.parse(text, zone),
            _ => rillway_time::parse_timestamp(text.as_bytes(), zone),
        };
        let times = || texts.iter().map(|text| read(text?)).collect::<TimestampMicrosecondArray>();
        let values: ArrayRef = match to {
            Timestamp(_, Some(_)) => Arc::new(times().with_data_type(to.clone())),
            Timestamp(..) if timestamp_format.is_some() => Arc::new(times()),
            Date32 if date_format.is_some() => Arc::new(times()),
            _ => Arc::new(texts),
        };
        cast(&values, to, OnFailure::Null, session)
    }

    fn texts(&self, values: &ArrayRef, session: &Session) -> Result<StringArray> {
        let (given, default, zone) = match values.data_type() {
            Timestamp(_, Some(_)) => (&self.times.timestamp_format, "yyyy-MM-dd'T'HH:mm:ss.SSSXXX", &self.times.zone),
            Timestamp(..) => (&None, "yyyy-MM-dd'T'HH:mm:ss.SSS", &Zone::UTC),
            Date32 => (&self.times.date_format, "yyyy-MM-dd", &Zone::UTC),
            _ => return Ok(cast(values, &Utf8, OnFailure::Error, session)?.as_string().clone()),
        };
        let layout = given.clone().map_or_else(|| pattern(default), Ok)?;
        let to = if *values.data_type() == Date32 { &TIMESTAMP_NTZ } else { values.data_type() };
        let text = |micros| {
            let mut text = String::new();
            layout.format(micros, zone, &mut text);
            text
        };
        let times = cast(values, to, OnFailure::Error, session)?;
        Ok(times.as_primitive::<TimestampMicrosecondType>().iter().map(|micros| micros.map(text)).collect())
    }
}

fn read(args: &Args<'_>) -> Result<ArrayRef> {
    let layout = Layout::new(Options::given(args, 2)?, args.name, args.session)?;
    let (fields, lines) = (flat_fields(args.result)?, args.values[0].as_string::<i32>());
    let mut cells: Vec<_> = fields.iter().map(|_| StringBuilder::new()).collect();
    let (mut value, mut is_malformed) = (String::new(), vec![false; lines.len()]);
    for (line, is_malformed) in lines.iter().zip(&mut is_malformed) {
        let mut rest = line;
        for (field, cells) in fields.iter().zip(&mut cells) {
            let is_read = *field.name() != layout.on_malformed.field;
            let Some(text) = rest.filter(|_| is_read) else {
                *is_malformed |= is_read && line.is_some();
                cells.append_null();
                continue;
            };
            rest = layout.next(text, &mut value);
            cells.append_option(Some(&value).filter(|value| **value != layout.null && !value.is_empty()));
        }
        *is_malformed |= rest.is_some();
    }
    let mut columns = Vec::new();
    for (field, mut cells) in fields.iter().zip(cells) {
        let texts = cells.finish();
        let values = layout.typed(texts.clone(), field.data_type(), args.session)?;
        (0..texts.len()).for_each(|row| is_malformed[row] |= texts.is_valid(row) && values.is_null(row));
        columns.push(values);
    }
    let parsed = Arc::new(StructArray::try_new(fields.clone(), columns, lines.nulls().cloned())?);
    layout.on_malformed.apply(parsed, &Vec::from_iter((0..lines.len()).filter(|&row| is_malformed[row])), args)
}

fn write(args: &Args<'_>) -> Result<ArrayRef> {
    let layout = Layout::new(Options::given(args, 1)?, args.name, args.session)?;
    let rows = args.values[0].as_struct();
    let columns = rows.columns().iter().map(|values| layout.texts(values, args.session)).collect::<Result<Vec<_>>>()?;
    let (mut lines, mut line) = (StringBuilder::new(), String::new());
    for row in 0..rows.len() {
        line.clear();
        for (place, column) in columns.iter().enumerate() {
            line.push_str(if place == 0 { "" } else { &layout.separator });
            match column.is_valid(row) {
                true => layout.put(column.value(row), &mut line),
                false => line.push_str(&layout.null),
            }
        }
        Emit::<Str>::emit(rows.is_valid(row).then_some(line.as_str()), &mut lines)?;
    }
    Ok(Arc::new(lines.finish()))
}
