//! Decimals from and to text by a format such as `$9,999.99MI`.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Decimal128Array};
use arrow::datatypes::DataType::{self, Binary, Decimal128, Utf8};
use datafusion::common::{Result, exec_err, plan_err};

use crate::function::{Args, Call, Decimal, Library, Memo, Str, each_row};
use crate::types::{decimal, exact_digits, is_datetime};

pub(super) fn register(library: &mut Library) {
    for (name, is_strict) in [("to_number", true), ("try_to_number", false)] {
        // The check reports what is wrong with a format, so the typing lets a wrong one through.
        let typing = |call: &Call<'_>| {
            Some((vec![Utf8, Utf8], Layout::parse(call.text(1)?).map_or(DataType::Null, |layout| layout.data_type())))
        };
        library.add(name, typing, move |args| to_number(args, is_strict)).check_text(1, Layout::parse);
    }
    let number = |call: &Call<'_>| {
        let ty = call.types.first().filter(|ty| ty.is_numeric())?;
        let (precision, scale) = exact_digits(ty).unwrap_or((30, 15));
        Some((vec![decimal(precision, scale), Utf8], Utf8))
    };
    library.add(TO_CHAR, number, to_char).check_text(1, Layout::parse);
    let time = |call: &Call<'_>| {
        call.types.first().filter(|ty| is_datetime(ty)).map(|_| (vec![call.session.timestamp.clone(), Utf8], Utf8))
    };
    library.add(TO_CHAR, time, super::date_text::date_format).check_text(1, super::date_text::pattern);
    let bytes = |call: &Call<'_>| (*call.types.first()? == Binary).then(|| (vec![Binary, Utf8], Utf8));
    library.add(TO_CHAR, bytes, super::conversions::spell_bytes);
}

const TO_CHAR: &str = "to_char to_varchar";

#[derive(Clone, Copy, PartialEq)]
enum Sign {
    /// `S`: a plus or a minus.
    Either,
    /// `MI`: only a minus.
    Minus,
    /// `PR`: angle brackets around a negative number.
    Brackets,
}

struct Layout {
    /// The sign, and whether it comes first.
    sign: Option<(Sign, bool)>,
    has_dollar: bool,
    /// The places before the point: `0`, `9` or a comma.
    whole: String,
    /// The number of places after the point, if there is one.
    fraction: Option<usize>,
}

impl Layout {
    fn parse(text: &str) -> Result<Self> {
        let spelled = text.to_ascii_uppercase().replace('G', ",").replace('D', ".");
        let signs = [("S", Sign::Either), ("MI", Sign::Minus), ("PR", Sign::Brackets)];
        let first = signs[..2].iter().find_map(|(word, sign)| Some((spelled.strip_prefix(word)?, Some((*sign, true)))));
        let last = signs.iter().find_map(|(word, sign)| Some((spelled.strip_suffix(word)?, Some((*sign, false)))));
        let (rest, sign) = first.or(last).unwrap_or((&spelled, None));
        let digits = rest.strip_prefix('$').unwrap_or(rest);
        let (whole, fraction) = digits.split_once('.').map_or((digits, None), |(whole, after)| (whole, Some(after)));
        let is_places = |group: &str| group.bytes().all(|place| matches!(place, b'0' | b'9'));
        let is_grouped = whole.is_empty() || whole.split(',').all(|group| !group.is_empty() && is_places(group));
        let places = digits.bytes().filter(u8::is_ascii_digit).count();
        if !is_grouped || !is_places(fraction.unwrap_or_default()) || !(1..=38).contains(&places) {
            return plan_err!(
                "'{text}' is not the format of a number. It has S or MI, then $, then up to 38 of 0 or 9 with commas \
                 and a point, and then S, MI or PR if it began with no sign"
            );
        }
        Ok(Self {
            sign,
            has_dollar: digits.len() < rest.len(),
            whole: whole.to_owned(),
            fraction: fraction.map(str::len),
        })
    }

    fn scale(&self) -> usize {
        self.fraction.unwrap_or(0)
    }

    fn data_type(&self) -> DataType {
        Decimal128((self.whole.bytes().filter(u8::is_ascii_digit).count() + self.scale()) as u8, self.scale() as i8)
    }

    fn read(&self, text: &str) -> Option<i128> {
        let text = text.trim();
        let cut = |mark, is_first| if is_first { text.strip_prefix(mark) } else { text.strip_suffix(mark) };
        let (negative, positive) = match self.sign {
            Some((Sign::Brackets, _)) => (text.strip_prefix('<').and_then(|rest| rest.strip_suffix('>')), None),
            Some((sign, is_first)) => (cut('-', is_first), cut('+', is_first).filter(|_| sign == Sign::Either)),
            None => (None, None),
        };
        let rest = negative.or(positive).unwrap_or(text);
        let digits = if self.has_dollar { rest.strip_prefix('$')? } else { rest }.trim();
        let (whole, fraction) = digits.split_once('.').filter(|_| self.fraction.is_some()).unwrap_or((digits, ""));
        let is_in_place = |(given, place): (u8, u8)| if place == b',' { given == b',' } else { given.is_ascii_digit() };
        let fits = whole.len() <= self.whole.len()
            && (whole.len() == self.whole.len() || !self.whole.starts_with('0'))
            && whole.bytes().rev().zip(self.whole.bytes().rev()).all(is_in_place)
            && fraction.len() <= self.scale()
            && fraction.bytes().all(|digit| digit.is_ascii_digit())
            && digits.bytes().any(|digit| digit.is_ascii_digit());
        let unscaled = fits.then(|| format!("{}{fraction:0<1$}", whole.replace(',', ""), self.scale()));
        unscaled?.parse::<i128>().ok().map(|value| if negative.is_some() { -value } else { value })
    }

    /// A number that has more digits than there are places, on either side of the point, shows as `#`.
    fn write(&self, unscaled: i128, scale: usize) -> String {
        let digits = format!("{:0>scale$}", unscaled.unsigned_abs());
        let (whole, fraction) = digits.split_at(digits.len() - scale);
        let (whole, fraction) = (whole.trim_start_matches('0'), fraction.trim_end_matches('0'));
        let whole = if whole.is_empty() && self.fraction.is_some() && !self.whole.is_empty() { "0" } else { whole };
        let fits =
            whole.len() <= self.whole.bytes().filter(u8::is_ascii_digit).count() && fraction.len() <= self.scale();
        let (mut left, pads) = (whole.chars().rev().peekable(), self.whole.starts_with('0'));
        let backwards = self.whole.chars().rev().map(|place| match place {
            ',' if !fits => ' ',
            ',' if pads || left.peek().is_some() => ',',
            ',' => ' ',
            _ if !fits => '#',
            _ => left.next().unwrap_or(if pads { '0' } else { ' ' }),
        });
        let backwards: Vec<_> = backwards.collect();
        let mut text: String = self.has_dollar.then_some('$').into_iter().chain(backwards.into_iter().rev()).collect();
        match self.fraction {
            Some(places) if fits => text += &format!(".{fraction:0<places$}"),
            Some(places) => text += &format!(".{}", "#".repeat(places)),
            None => {}
        }
        let (before, after) = match (self.sign, unscaled < 0) {
            (None, _) => ("", ""),
            (Some((Sign::Brackets, _)), true) => ("<", ">"),
            (Some((Sign::Brackets, _)), false) => ("", "  "),
            (Some((sign, is_first)), is_negative) => {
                let mark = if is_negative { "-" } else { [" ", "+"][usize::from(sign == Sign::Either)] };
                if is_first { (mark, "") } else { ("", mark) }
            }
        };
        text.insert_str(text.len() - text.trim_start().len(), before);
        text + after
    }
}

fn to_number(args: &Args<'_>, is_strict: bool) -> Result<ArrayRef> {
    let format = args.values[1].as_string::<i32>().value(0);
    let layout = Layout::parse(format)?;
    let read = |text: Option<&str>| match text.map(|text| (text, layout.read(text))) {
        Some((text, None)) if is_strict => {
            exec_err!("'{text}' is not a number of the format '{format}'. Correct either, or use try_to_number")
        }
        read => Ok(read.and_then(|(_, number)| number)),
    };
    let numbers = args.values[0].as_string::<i32>().iter().map(read).collect::<Result<Decimal128Array>>()?;
    Ok(Arc::new(numbers.with_data_type(args.result.clone())))
}

fn to_char(args: &Args<'_>) -> Result<ArrayRef> {
    let scale = if let Decimal128(_, scale) = args.values[0].data_type() { scale.unsigned_abs().into() } else { 0 };
    let mut layouts = Memo::new(Layout::parse);
    each_row!(args, |number: Decimal, format: Str| -> Str { layouts.get(format)?.write(number, scale) })
}
