//! Why a value cannot be read as its column's type, and what would cure that.

use std::sync::LazyLock;

use arrow::datatypes::DataType;
use rillway_time::{Date, Pattern};

use super::number::{self, Excess, Misfit};
use super::{Spelling, sql_name};

const SHOWN_CHARACTERS: usize = 60;

const DATES: [&str; 20] = [
    "yyyy-M-d",
    "d/M/yyyy",
    "M/d/yyyy",
    "d.M.yyyy",
    "d-M-yyyy",
    "M-d-yyyy",
    "yyyy/M/d",
    "yyyy.M.d",
    "d/M/yy",
    "M/d/yy",
    "d.M.yy",
    "d MMM yyyy",
    "d MMMM yyyy",
    "d-MMM-yyyy",
    "d-MMM-yy",
    "MMM d, yyyy",
    "MMMM d, yyyy",
    "d/MMM/yyyy",
    "yyyyMMdd",
    "yyyy-MM",
];
const TIMES: [&str; 11] = [
    "",
    " H:mm",
    " H:mm:ss",
    " H:mm:ss.SSSSSS",
    " H:mm:ss,SSS",
    " h:mm a",
    " h:mm:ss a",
    "''T''HH:mm:ss",
    ":HH:mm:ss Z",
    "HHmmss",
    "''T''HHmmssX",
];

/// Common spellings, each as a job writes it and compiled.
static PATTERNS: LazyLock<Vec<(String, Pattern)>> = LazyLock::new(|| {
    let texts = DATES.iter().flat_map(|date| TIMES.iter().map(move |time| format!("{date}{time}")));
    texts.filter_map(|text| Pattern::compile(&text.replace("''", "'")).ok().map(|pattern| (text, pattern))).collect()
});

/// The start of a value, safe to print.
pub(crate) fn show(text: &[u8]) -> String {
    let text = String::from_utf8_lossy(&text[..text.len().min(SHOWN_CHARACTERS * 4 + 4)]);
    let mut shown = String::new();
    for (index, c) in text.chars().enumerate() {
        match c {
            _ if index == SHOWN_CHARACTERS => return shown + "…",
            _ if c.is_control() => shown.extend(c.escape_default()),
            _ => shown.push(c),
        }
    }
    shown
}

/// The reason for a bad record whose `text` the type refused.
#[cold]
pub(crate) fn explain(text: &[u8], ty: &DataType, spelling: &Spelling) -> String {
    let text = text.trim_ascii();
    let (shown, name) = (show(text), sql_name(ty));
    let fault = match ty {
        DataType::Boolean => format!("is not true or false. {}", last_resort(text)),
        DataType::Binary => "is not base64. Declare the column as STRING".into(),
        DataType::Date32 | DataType::Timestamp(..) => time_fault(text, ty, spelling),
        _ if ty.is_numeric() => number_fault(text, ty, spelling),
        _ => format!("cannot be read as {name}. Declare the column as STRING"),
    };
    format!("'{shown}' {fault}")
}

/// `null_value` is suggested only for the usual marks: for `Total` it would turn a row of totals into data.
fn last_resort(text: &[u8]) -> String {
    const NULLS: [&str; 10] = ["na", "n/a", "n.a.", "null", "nil", "none", "nan", "missing", "unknown", "\\N"];
    let is_mark = text.starts_with(b"#") || text.iter().all(|byte| b"-.?".contains(byte));
    if is_mark || NULLS.iter().any(|word| word.as_bytes().eq_ignore_ascii_case(text)) {
        return format!("If it stands for no value, set null_value = '{}'", show(text).replace('\\', "\\\\"));
    }
    "Correct it, remove the line if it holds totals or units, name it in null_value if it means no value".into()
}

fn number_fault(text: &[u8], ty: &DataType, spelling: &Spelling) -> String {
    let (name, mut plain) = (sql_name(ty), Vec::new());
    let scale = if let DataType::Decimal128(_, scale) = ty { *scale } else { 0 };
    let mut read_as = |decimal, thousands| {
        let respelled = number::respell(text, decimal, thousands, &mut plain);
        respelled.map_or(Err(Misfit::NotANumber), |()| number::scaled(&plain, scale, Excess::Refuse))
    };
    match read_as(spelling.decimal, spelling.thousands) {
        Ok(_) | Err(Misfit::Fraction)
            if ty.is_integer() && !spelling.has_separators() && number::may_be_thousands(text) =>
        {
            return "is a fraction or has a thousands point. Set thousands_separator = '.', declare the column as DOUBLE"
                .into();
        }
        Err(Misfit::Fraction) if ty.is_integer() => {
            return format!("is not a whole number, as {name} needs. Declare the column as DOUBLE or DECIMAL");
        }
        Err(Misfit::Fraction) if !ty.is_floating() => {
            return format!("has more decimal places than {name}. Declare a larger scale");
        }
        Err(Misfit::NotANumber) => {}
        _ => return format!("does not fit in {name}. Declare a wider type"),
    }
    let mut reads = |decimal, thousands| read_as(decimal, thousands) != Err(Misfit::NotANumber);
    let cure = match (reads(',', None), reads('.', Some(','))) {
        (true, true) if text.contains(&b',') => {
            "Its comma is ambiguous: set decimal_separator = ',' or thousands_separator = ','".into()
        }
        (true, false) => "It has a decimal comma: set decimal_separator = ','".into(),
        (false, true) if text.contains(&b',') => "Set thousands_separator = ','".into(),
        (false, true) => "It has a decimal point: set decimal_separator = '.'".into(),
        _ => {
            let styles = [(',', '.'), ('.', ' '), (',', ' '), ('.', '\''), ('.', '’')];
            match styles.into_iter().find(|&(decimal, thousands)| reads(decimal, Some(thousands))) {
                Some((decimal, thousands)) => {
                    let thousands = thousands.to_string().replace('\'', "''");
                    format!("Set decimal_separator = '{decimal}' and thousands_separator = '{thousands}'")
                }
                None => odd_number(text).map_or_else(|| last_resort(text), str::to_owned),
            }
        }
    };
    format!("is not a number. {cure}")
}

fn odd_number(text: &[u8]) -> Option<&'static str> {
    let text = str::from_utf8(text).ok().filter(|text| text.chars().any(char::is_numeric) && !text.starts_with('#'))?;
    Some(if text.starts_with(['−', '–', '(']) || text.ends_with('-') {
        "Write a negative number with a plain '-' before it"
    } else if text.chars().any(|c| c.is_numeric() && !c.is_ascii()) {
        "Write it with the digits 0 to 9"
    } else {
        "Remove any unit or other text around the digits, declare the column as STRING"
    })
}

fn time_fault(text: &[u8], ty: &DataType, spelling: &Spelling) -> String {
    let is_date = *ty == DataType::Date32;
    let (kind, option) = if is_date { ("date", "date_format") } else { ("timestamp", "timestamp_format") };
    if spelling.time.timestamp_format.is_none()
        && spelling.time.unit.is_none()
        && spelling.time.timestamp(text, true).is_some()
    {
        let extra = if is_date { "a time of day" } else { "a time zone" };
        return format!("has {extra}, which {} cannot hold. Declare the column as TIMESTAMP", sql_name(ty));
    }
    let fits = |pattern: &Pattern| {
        let local = str::from_utf8(text).ok().and_then(|text| pattern.parse_local(text));
        local.is_some_and(|local| (1900..2200).contains(&Date::from_micros(local).year()))
    };
    let mut fitting = PATTERNS.iter().filter(|(_, pattern)| fits(pattern)).map(|(text, _)| text);
    let first = fitting.next();
    match (first, fitting.find(|other| first.is_some_and(|first| first[..1] != other[..1]))) {
        (Some(one), Some(other)) => {
            format!("is an ambiguous {kind}. Set {option} = '{one}' for the day first or '{other}' for the month first")
        }
        (Some(only), None) => format!("is not a {kind} in the expected spelling. Set {option} = '{only}'"),
        _ => match number::scaled(text, 0, Excess::Floor).map(i128::unsigned_abs) {
            Ok(20_000..80_000) => {
                format!("is a number, perhaps a spreadsheet's day count. Save it as a {kind} like 2024-01-31")
            }
            Ok(_) if is_date => format!("is a number, not a date. Set {option}, declare the column as INT"),
            Ok(size) => {
                let units = ["seconds", "milliseconds", "microseconds", "nanoseconds"];
                let unit = units[(size.max(1).ilog10().saturating_sub(8) / 3).min(3) as usize];
                format!("is a number, and needs its unit to be a timestamp. Set timestamp_unit = '{unit}'")
            }
            Err(_) if !text.iter().any(u8::is_ascii_digit) => format!("is not a {kind}. {}", last_resort(text)),
            Err(_) => format!("is not a valid {kind}. Correct it, set {option} to its pattern"),
        },
    }
}
