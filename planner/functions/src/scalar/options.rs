//! The map of options that the functions of JSON, CSV and Avro take as their last argument.

use arrow::array::{ArrayRef, AsArray, BooleanArray, StructArray};
use arrow::compute::nullif;
use arrow::datatypes::DataType::{self, Utf8};
use datafusion::common::{Result, exec_err, plan_datafusion_err, plan_err};
use rillway_formats::json::Rules;
use rillway_time::Pattern;

use super::date_text::{pattern, zone};
use crate::cast::{OnFailure, cast, show};
use crate::function::{Args, Call};
use crate::nested::Lists;
use crate::session::Session;
use crate::types::map_of;

/// Options that Spark takes in these functions too, and that mean something only for files.
const FOR_FILES: [&str; 5] = ["multiline", "header", "inferschema", "samplingratio", "compression"];

/// The options that are not yet taken.
pub(super) struct Options(Vec<(String, String)>);

/// The types of a call's arguments: `required`, and then the options if they are given.
pub(super) fn with_options(call: &Call<'_>, mut required: Vec<DataType>) -> Vec<DataType> {
    required.extend((call.types.len() > required.len()).then(|| map_of(Utf8, Utf8)));
    required
}

impl Options {
    /// The argument at `index`, while the call is planned.
    pub(super) fn planned(call: &Call<'_>, index: usize) -> Result<Self> {
        match call.literal(index) {
            Some(map) => Self::of(&map.to_array()?, call.session),
            None if call.types.len() <= index => Ok(Self(Vec::new())),
            None => plan_err!("options must be a constant map, such as map('mode', 'FAILFAST')"),
        }
    }

    /// The argument at `index`, when the call runs.
    pub(super) fn given(args: &Args<'_>, index: usize) -> Result<Self> {
        args.values.get(index).map_or(Ok(Self(Vec::new())), |map| Self::of(map, args.session))
    }

    fn of(map: &ArrayRef, session: &Session) -> Result<Self> {
        let entries = Lists::of(&cast(&map.slice(0, 1), &map_of(Utf8, Utf8), OnFailure::Error, session)?)?;
        let (keys, values) = (entries.field(0)?, entries.field(1)?);
        let pairs = keys.as_string::<i32>().iter().zip(values.as_string::<i32>());
        Ok(Self(pairs.filter_map(|(key, value)| Some((key?.to_owned(), value?.to_owned()))).collect()))
    }

    pub(super) fn text(&mut self, key: &str) -> Option<String> {
        let place = self.0.iter().position(|(other, _)| other.eq_ignore_ascii_case(key))?;
        Some(self.0.remove(place).1)
    }

    pub(super) fn flag(&mut self, key: &str) -> Result<Option<bool>> {
        let read = |text: String| {
            let truth = text.to_ascii_lowercase().parse();
            truth.map_err(|_| plan_datafusion_err!("the option `{key}` is true or false, not '{text}'"))
        };
        self.text(key).map(read).transpose()
    }

    pub(super) fn character(&mut self, key: &str) -> Result<Option<char>> {
        let read = |text: String| match text.as_str() {
            "\\t" => Ok('\t'),
            _ => text.parse().map_err(|_| plan_datafusion_err!("the option `{key}` is one character, not '{text}'")),
        };
        self.text(key).map(read).transpose()
    }

    /// Whether a malformed record is an error.
    pub(super) fn fails_fast(&mut self, default: bool) -> Result<bool> {
        match self.text("mode") {
            None => Ok(default),
            Some(mode) if mode.eq_ignore_ascii_case("FAILFAST") => Ok(true),
            Some(mode) if mode.eq_ignore_ascii_case("PERMISSIVE") => Ok(false),
            Some(mode) => plan_err!("the option `mode` is PERMISSIVE or FAILFAST, not '{mode}'"),
        }
    }

    pub(super) fn on_malformed(&mut self) -> Result<OnMalformed> {
        let field = self.text("columnNameOfCorruptRecord").unwrap_or_else(|| "_corrupt_record".to_owned());
        Ok(OnMalformed { fails: self.fails_fast(false)?, field })
    }

    /// How dates and instants are spelled.
    pub(super) fn times(&mut self, session: &Session) -> Result<Rules> {
        let mut rules = Rules::new(self.text("timeZone").map_or(Ok(session.zone.clone()), |name| zone(&name))?);
        let mut layout = |key| -> Result<Option<Pattern>> { self.text(key).map(|text| pattern(&text)).transpose() };
        (rules.timestamp_format, rules.date_format) = (layout("timestampFormat")?, layout("dateFormat")?);
        Ok(rules)
    }

    /// Refuses what has not been taken, as it might change the result.
    pub(super) fn finish(self, function: &str) -> Result<()> {
        match self.0.iter().find(|(key, _)| !FOR_FILES.contains(&key.to_ascii_lowercase().as_str())) {
            Some((key, _)) => plan_err!("the option `{key}` of {function} is not supported. Leave it out"),
            None => Ok(()),
        }
    }
}

/// What becomes of a text that does not fit its schema.
pub(super) struct OnMalformed {
    fails: bool,
    /// The field that keeps such a text, if the schema has it.
    pub(super) field: String,
}

impl OnMalformed {
    /// `rows` are the malformed ones among the texts of the first argument, in order.
    pub(super) fn apply(&self, parsed: ArrayRef, rows: &[usize], args: &Args<'_>) -> Result<ArrayRef> {
        if let Some(&row) = rows.first().filter(|_| self.fails) {
            let text = show(&args.values[0], row, args.session);
            return exec_err!("{} cannot read {text}. Correct it, or set the option `mode` to PERMISSIVE", args.name);
        }
        let is_keeper = |field: &arrow::datatypes::FieldRef| *field.name() == self.field && *field.data_type() == Utf8;
        let Some(whole) = parsed.as_struct_opt() else { return Ok(parsed) };
        let Some(place) = whole.fields().iter().position(is_keeper) else { return Ok(parsed) };
        let (fields, mut columns, nulls) = whole.clone().into_parts();
        let is_sound: BooleanArray = (0..parsed.len()).map(|row| Some(rows.binary_search(&row).is_err())).collect();
        columns[place] = nullif(&args.values[0], &is_sound)?;
        Ok(std::sync::Arc::new(StructArray::try_new(fields, columns, nulls)?))
    }
}
