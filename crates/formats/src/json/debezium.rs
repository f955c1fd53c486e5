//! One Debezium change event into the rows that it deletes and inserts.

use arrow::datatypes::{DataType, Fields};
use rillway_connector::Report;

use super::fault::{Fault, Parsed};
use super::record::{JsonRecords, describe};
use super::token::{self, peek};
use super::value;
use crate::read::Problem;
use crate::values::{Column, Spelling, Values, find_name, number, show};

const WHOLE_ROWS: &str = "Have the database log whole rows (in PostgreSQL, ALTER TABLE … REPLICA IDENTITY FULL)";

/// A time in a change event, in milliseconds since 1970.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ChangeTime {
    /// When the database made the change.
    Made,
    /// When Debezium saw it.
    Captured,
}

impl ChangeTime {
    pub(crate) fn named(key: &str) -> Option<Self> {
        [Self::Made, Self::Captured].into_iter().find(|time| time.key().eq_ignore_ascii_case(key))
    }

    fn key(self) -> &'static str {
        match self {
            Self::Made => "source.ts_ms",
            Self::Captured => "ts_ms",
        }
    }
}

/// Decodes the change events of one input. Its columns are the row's, then the times, then the sign.
pub(crate) struct Changes {
    pub(crate) rows: JsonRecords,
    /// The declared columns of the row.
    declared: Fields,
    times: Vec<ChangeTime>,
    allows_sparse_deletes: bool,
}

/// Where the values of an event's members start. A null counts as absent.
#[derive(Default)]
struct Event {
    op: Option<usize>,
    before: Option<usize>,
    after: Option<usize>,
    source: Option<usize>,
    captured: Option<usize>,
    /// `Some(None)` is a tombstone in an envelope.
    payload: Option<Option<usize>>,
}

impl Changes {
    /// `wanted` indexes into `declared`.
    pub(crate) fn new(
        declared: Fields,
        wanted: &[usize],
        times: Vec<ChangeTime>,
        allows_sparse_deletes: bool,
        spelling: &Spelling,
        report: &Report,
    ) -> Self {
        Self {
            rows: JsonRecords::new(&declared, wanted, None, spelling, report),
            declared,
            times,
            allows_sparse_deletes,
        }
    }

    /// Gives how many rows the record made. After a problem the caller truncates the columns.
    pub(crate) fn decode(&mut self, text: &[u8], columns: &mut [Column], row: usize) -> Result<usize, Box<Problem>> {
        let is_filler = |byte: &u8| byte.is_ascii_whitespace() || b"[,".contains(byte);
        if text.is_empty() || text.iter().filter(|byte| !is_filler(byte)).eq(b"null") {
            return Ok(0);
        }
        let start = self.rows.find_start(text)?;
        let located = |fault: Box<Fault>| describe(*fault, text);
        let (mut event, end) = Event::read(text, start).map_err(located)?;
        JsonRecords::check_end(text, end)?;
        match event.payload.filter(|_| event.op.is_none()) {
            Some(None) => return Ok(0),
            Some(Some(at)) if peek(text, at) == b'{' => event = Event::read(text, at).map_err(located)?.0,
            _ => {}
        }
        let Some(op) = event.op else {
            let reason = "it has no `op`, so it is no Debezium change event. If it is a plain row, set format = 'json'";
            return Err(Problem::at(start, reason));
        };
        let object = |at: Option<usize>| at.filter(|&at| peek(text, at) == b'{');
        let after =
            || object(event.after).ok_or_else(|| Problem::at(op, "the change has no `after` row. Correct the record"));
        let before = |what: &str| {
            object(event.before).ok_or_else(|| Problem::at(op, format!("the {what} has no `before` row. {WHOLE_ROWS}")))
        };
        let (deleted, inserted) = match &text[op..token::skip_value(text, op).map_err(located)?] {
            br#""c""# | br#""r""# => (None, Some(after()?)),
            br#""u""# => (Some(before("update")?), Some(after()?)),
            br#""d""# => (Some(before("delete")?), None),
            // A message that an application put in the database's log changes no row.
            br#""m""# => return Ok(0),
            br#""t""# => {
                let reason = "the table was truncated, and the event does not say which rows went. Start again from a \
                              new snapshot";
                return Err(Problem::at(op, reason));
            }
            other => {
                return Err(Problem::at(op, format!("the op {} is not c, r, u or d. Correct the record", show(other))));
            }
        };
        if let Some(reason) = deleted.map(|at| self.gap(text, at, inserted)).transpose().map_err(located)?.flatten() {
            return Err(Problem::at(op, reason));
        }
        let (values, rest) = columns.split_at_mut(columns.len() - self.times.len() - 1);
        let (times, sign) = rest.split_at_mut(self.times.len());
        let mut count = 0;
        for (at, mark) in [(deleted, b"-"), (inserted, b"+")].into_iter().filter_map(|(at, mark)| Some((at?, mark))) {
            self.rows.decode_object(text, at, values, row + count).map_err(|problem| advise(problem, values))?;
            for (&time, column) in self.times.iter().zip(&mut *times) {
                event.push_time(text, time, column)?;
            }
            if let Values::String(signs) = &mut sign[0].values {
                signs.push(mark);
            }
            count += 1;
        }
        Ok(count)
    }

    /// What shows that the `before` row is not whole, and so would not cancel the row that was inserted.
    fn gap(&self, text: &[u8], before: usize, after: Option<usize>) -> Parsed<Option<String>> {
        let (mut count, mut filled) = (0, 0);
        members(text, before, |_, at| (count, filled) = (count + 1, filled + usize::from(peek(text, at) != b'n')))?;
        let lacked_by_before = |of: Option<usize>| -> Parsed<Option<&String>> {
            let expected = of.map_or_else(|| Ok(vec![true; self.declared.len()]), |at| self.columns_in(text, at))?;
            let present = self.columns_in(text, before)?;
            let index = (0..present.len()).find(|&index| expected[index] && !present[index]);
            Ok(index.map(|index| self.declared[index].name()))
        };
        if let Some(after) = after {
            let mut expected = 0;
            members(text, after, |_, _| expected += 1)?;
            let lacked = if count < expected { lacked_by_before(Some(after))? } else { None };
            return Ok(lacked.map(|name| format!("the update's `before` row lacks `{name}`. {WHOLE_ROWS}")));
        }
        let sign = match self.allows_sparse_deletes {
            true => None,
            false if filled <= 1 && count > 1 => Some("is null in all but one column".to_owned()),
            false => lacked_by_before(None)?.map(|name| format!("lacks `{name}`")),
        };
        Ok(sign.map(|sign| {
            format!(
                "the delete's `before` row {sign}, as when only its key is logged. {WHOLE_ROWS}; if it already does, \
                 set allow_sparse_deletes = true"
            )
        }))
    }

    /// Which declared columns the object at `at` names.
    fn columns_in(&self, text: &[u8], at: usize) -> Parsed<Vec<bool>> {
        let (mut present, mut scratch) = (vec![false; self.declared.len()], Vec::new());
        members(text, at, |key, _| {
            let name = token::string(key, 0, &mut scratch).map(|(name, _)| String::from_utf8_lossy(name));
            if let Some((index, _)) = name.ok().and_then(|name| find_name(&self.declared, &name)) {
                present[index] = true;
            }
        })?;
        Ok(present)
    }
}

impl Event {
    fn read(text: &[u8], at: usize) -> Parsed<(Self, usize)> {
        let mut event = Self::default();
        let end = members(text, at, |key, at| {
            let value = (peek(text, at) != b'n').then_some(at);
            match key {
                br#""op""# => event.op = value,
                br#""before""# => event.before = value,
                br#""after""# => event.after = value,
                br#""source""# => event.source = value,
                br#""ts_ms""# => event.captured = value,
                br#""payload""# => event.payload = Some(value),
                _ => {}
            }
        })?;
        Ok((event, end))
    }

    fn push_time(&self, text: &[u8], time: ChangeTime, column: &mut Column) -> Result<(), Box<Problem>> {
        let name = column.field.name().clone();
        let located = |fault: Box<Fault>| describe(*fault.within(&name), text);
        let at = match (time, self.source.filter(|&at| peek(text, at) == b'{')) {
            (ChangeTime::Captured, _) => self.captured,
            (ChangeTime::Made, Some(source)) => Self::read(text, source).map_err(located)?.0.captured,
            (ChangeTime::Made, None) => None,
        };
        let Some(at) = at else { return value::null(0, column).map_err(located) };
        let digits = &text[at..token::skip_value(text, at).map_err(located)?];
        let pushed = number::short_integer(digits).and_then(|millis| {
            match &mut column.values {
                Values::Timestamp { values, .. } => values.push(millis.checked_mul(1_000)?),
                Values::Integer(values, _) => values.push(millis),
                _ => return None,
            }
            Some(())
        });
        pushed.ok_or_else(|| {
            Problem::at(at, format!("`{}` is {}, not milliseconds. Correct the record", time.key(), show(digits)))
        })
    }
}

/// Calls `visit` with each key, in its quotes, and the start of its value. It gives the object's end.
fn members(text: &[u8], at: usize, mut visit: impl FnMut(&[u8], usize)) -> Parsed<usize> {
    token::each(text, at, b'}', |key| {
        let close = token::skip_key(text, key)?;
        let value = token::colon(text, close)?;
        visit(&text[key..close], value);
        token::skip_value(text, value)
    })
}

/// Unless told otherwise, Debezium writes a decimal's bytes in base64, without its scale.
#[cold]
fn advise(mut problem: Box<Problem>, columns: &[Column]) -> Box<Problem> {
    let is_decimal = |column: &Column| {
        Some(column.field.name()) == problem.column.as_ref()
            && matches!(column.field.data_type(), DataType::Decimal128(..) | DataType::Float64)
    };
    if columns.iter().any(is_decimal) {
        problem.reason += ", give Debezium decimal.handling.mode=string";
    }
    problem
}
