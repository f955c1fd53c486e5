//! Interval literals. Every spelling is brought to one: a string of numbers and units.

use arrow::datatypes::IntervalMonthDayNano;
use datafusion::sql::sqlparser::ast::{Expr, Interval, Value};
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Span, Token};

use super::dialect::Parsed;
use super::forms::eat_word;
use crate::error::{Error, Result};

const UNITS: [&str; 9] = ["year", "month", "day", "hour", "minute", "second", "week", "millisecond", "microsecond"];

fn unit_named(word: &str) -> Option<usize> {
    let word = word.strip_suffix(['s', 'S']).unwrap_or(word);
    UNITS.iter().position(|unit| unit.eq_ignore_ascii_case(word))
}

fn unit_of(token: &Token) -> Option<usize> {
    match token {
        Token::Word(word) if word.quote_style.is_none() => unit_named(&word.value),
        _ => None,
    }
}

pub(super) fn is_unit(token: &Token) -> bool {
    unit_of(token).is_some()
}

/// Takes a signed number or a string, and the unit after it, if that is what follows.
fn quantity(parser: &mut Parser) -> Option<(bool, String, usize)> {
    let negative = parser.peek_token_ref().token == Token::Minus;
    let signs = usize::from(negative || parser.peek_token_ref().token == Token::Plus);
    let (Token::Number(value, _) | Token::SingleQuotedString(value)) = &parser.peek_nth_token_ref(signs).token else {
        return None;
    };
    let (value, unit) = (value.trim().to_owned(), unit_of(&parser.peek_nth_token_ref(signs + 1).token)?);
    (0..signs + 2).for_each(|_| parser.advance_token());
    Some(match value.strip_prefix('-') {
        Some(rest) => (!negative, rest.to_owned(), unit),
        None => (negative, value.trim_start_matches('+').to_owned(), unit),
    })
}

/// Parses what follows the word `INTERVAL`. `None` means that the word is a name.
pub(super) fn parse(parser: &mut Parser, span: Span) -> Option<Parsed<Expr>> {
    let mut parts = Vec::new();
    while let Some((negative, value, first)) = quantity(parser) {
        let last = if eat_word(parser, "to") { unit_of(&parser.next_token().token) } else { Some(first) };
        let Some(fields) = last.and_then(|last| fields(&value, first, last)) else {
            let cure = "Write it like '1-6' YEAR TO MONTH or '1 12:30:00' DAY TO SECOND";
            return Some(Err(ParserError::ParserError(format!(
                "'{value}' does not fit its units. {cure}{}",
                span.start
            ))));
        };
        let sign = if negative { "-" } else { "" };
        parts.extend(fields.iter().zip(&UNITS[first..]).map(|(field, unit)| format!("{sign}{field} {unit}")));
    }
    if parts.is_empty() {
        let Token::SingleQuotedString(text) = parser.peek_token().token else { return None };
        parser.advance_token();
        parts.push(text);
    }
    Some(Ok(Expr::Interval(Interval {
        value: Box::new(Expr::Value(Value::SingleQuotedString(parts.join(" ")).with_span(span))),
        leading_field: None,
        leading_precision: None,
        last_field: None,
        fractional_seconds_precision: None,
    })))
}

/// Splits `1 02:03` into one number for each unit from `first` to `last`.
fn fields(value: &str, first: usize, last: usize) -> Option<Vec<&str>> {
    if last < first {
        return None;
    }
    let (mut fields, mut rest) = (Vec::new(), value);
    for unit in first + 1..=last {
        let (separator, bound) = match *UNITS.get(unit)? {
            "month" => ('-', 12.0),
            "hour" => (' ', 24.0),
            "minute" | "second" => (':', 60.0),
            _ => return None,
        };
        let (field, after) = rest.split_once(separator)?;
        fields.push(field);
        rest = after;
        after.split(':').next()?.parse().ok().filter(|number: &f64| (0.0..bound).contains(number))?;
    }
    fields.push(rest);
    Some(fields)
}

/// Reads numbers and units, such as `1 year -2 days 1.5 seconds`.
pub(crate) fn interval_value(text: &str) -> Result<IntervalMonthDayNano> {
    let value = || {
        let spaced = text.to_ascii_lowercase().replace("- ", "-").replace("+ ", "+");
        let words: Vec<_> = spaced.trim().trim_start_matches("interval").split_whitespace().collect();
        let (mut months, mut days, mut micros) = (0i32, 0i32, 0i64);
        for pair in words.chunks(2) {
            let [number, unit] = pair else { return None };
            let times = |factor| number.parse::<i32>().ok()?.checked_mul(factor);
            match UNITS[unit_named(unit)?] {
                "year" => months = months.checked_add(times(12)?)?,
                "month" => months = months.checked_add(times(1)?)?,
                "week" => days = days.checked_add(times(7)?)?,
                "day" => days = days.checked_add(times(1)?)?,
                unit => micros = micros.checked_add(rillway_time::parse_duration(&format!("{number} {unit}")).ok()?)?,
            }
        }
        (!words.is_empty()).then_some(IntervalMonthDayNano::new(months, days, micros.checked_mul(1_000)?))
    };
    value().ok_or_else(|| {
        Error::new(format!("'{text}' is not an interval, or is too long. Write it like INTERVAL '1 hour 30 minutes'"))
    })
}
