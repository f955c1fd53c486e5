//! What the planner knows of a column, and how that passes through an expression.

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::Expr;
use rillway_sql::window::{WindowCall, window_call};
use rillway_time::format_duration;
use rillway_upgrade::Meaning;

use crate::plan::Windows;
use crate::spelling;

/// An origin longer than this is cut and given a hash, so that nested views cannot blow it up.
const MAX_ORIGIN: usize = 240;

#[derive(Debug, Clone, Default)]
pub(crate) struct Facts {
    /// How the column is computed from the sources' columns, for people. It ignores aliases and casts.
    pub(crate) origin: String,
    /// The same exactly, which is what stored columns are known by.
    pub(crate) meaning: Meaning,
    /// Set if the watermark bounds the column: a timestamp, or a window by its end.
    pub(crate) time: Option<Time>,
    pub(crate) form: Form,
    /// Whether the value may differ between a retracted row and the row that replaces it.
    pub(crate) varies: bool,
}

/// Whether a column holds time windows.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Form {
    #[default]
    Plain,
    /// A struct of a start and an end, or a list of them, with their length if that is fixed.
    Window(Option<i64>),
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Time {
    /// How much further than the stream's watermark the values of rows that are not late may lie behind.
    pub(crate) slack: i64,
    /// The delay of the watermark that it comes from.
    pub(crate) delay: i64,
    /// The sources whose rows arrive here without having been tested for lateness.
    pub(crate) untested: Vec<String>,
    /// The windows that those rows' times were put in.
    pub(crate) windows: Option<Windows>,
}

impl Time {
    fn behind_by(self, micros: i64) -> Self {
        Self { slack: self.slack.saturating_add(micros), ..self }
    }

    /// The time of a window's end, which is after every row in it.
    pub(crate) fn windowed(self, windows: Option<Windows>) -> Self {
        Self { slack: (self.slack - 1).max(0), windows, ..self }
    }
}

impl Facts {
    /// The facts of a column that follows from no other.
    pub(crate) fn computed(origin: String) -> Self {
        let meaning = Meaning::constant(&origin);
        if origin.len() <= MAX_ORIGIN {
            return Self { origin, meaning, ..Self::default() };
        }
        let start = &origin[..origin.floor_char_boundary(MAX_ORIGIN / 2)];
        Self { origin: format!("{start}…{}", crate::state_name::fingerprint(&origin)), meaning, ..Self::default() }
    }

    /// The facts of a column that `spell` writes in terms of this one.
    pub(crate) fn wrapped(&self, spell: impl Fn(&str) -> String) -> Self {
        let meaning = Meaning::combine(&[&self.meaning], |parts| spell(parts[0]));
        Self { meaning, varies: self.varies, ..Self::computed(spell(&self.origin)) }
    }

    /// The facts of `windows` over this time, which are spelled as in SQL.
    pub(crate) fn in_windows(&self, Windows { size, slide, offset }: Windows) -> Self {
        let count = if offset != 0 { 3 } else { 1 + usize::from(slide != size) };
        let lengths = [size, slide, offset].map(|micros| format!("'{}'", format_duration(micros)))[..count].join(", ");
        self.wrapped(|time| format!("window({time}, {lengths})"))
    }

    /// The facts of `expr` over columns with the facts `columns`.
    pub(crate) fn of(expr: &Expr, schema: &DFSchema, columns: &[Self]) -> Self {
        let of = |expr: &Expr| Self::of(expr, schema, columns);
        match expr {
            Expr::Alias(alias) => return of(&alias.expr),
            Expr::Column(column) => {
                if let Some(index) = schema.maybe_index_of_column(column) {
                    return columns[index].clone();
                }
            }
            _ => {}
        }
        let mut parts = Vec::new();
        // The closure never fails.
        let _ = expr.apply_children(|child| {
            parts.push(of(child));
            Ok(TreeNodeRecursion::Continue)
        });
        let mut facts = match window_call(expr) {
            Some(WindowCall::Tumbling { time, size, offset }) => {
                of(time).in_windows(Windows { size, slide: size, offset })
            }
            Some(WindowCall::Sliding { time, size, slide, offset }) => {
                of(time).in_windows(Windows { size, slide, offset })
            }
            _ => {
                let (origins, meanings): (Vec<_>, Vec<_>) =
                    parts.iter().map(|part| (part.origin.as_str(), &part.meaning)).unzip();
                let meaning = Meaning::combine(&meanings, |parts| spelling::exact(expr, parts));
                Self { meaning, ..Self::computed(spelling::readable(expr, &origins)) }
            }
        };
        facts.varies = parts.iter().any(|part| part.varies);
        let window = |time: &Expr, windows: Option<Windows>| {
            (of(time).time.map(|time| time.windowed(windows)), Form::Window(windows.map(|windows| windows.size)))
        };
        (facts.time, facts.form) = match (window_call(expr), expr) {
            (Some(WindowCall::Tumbling { time, size, offset }), _) => {
                window(time, Some(Windows { size, slide: size, offset }))
            }
            (Some(WindowCall::Sliding { time, size, slide, offset }), _) => {
                window(time, Some(Windows { size, slide, offset }))
            }
            (Some(WindowCall::Calendar { time } | WindowCall::Session { time }), _) => window(time, None),
            (Some(WindowCall::Time { window }), _) => (of(window).time.map(|time| time.behind_by(1)), Form::Plain),
            (None, Expr::ScalarFunction(call)) if call.name() == "get_field" && call.args.len() == 2 => {
                (window_field(&parts[0], &call.args[1]), Form::Plain)
            }
            // Only the zone that an instant is shown in changes, or the names inside a window.
            (None, Expr::Cast(cast)) if keeps_instants(&cast.expr, expr, schema) => {
                (parts[0].time.clone(), parts[0].form)
            }
            _ => (None, Form::Plain),
        };
        facts
    }
}

fn keeps_instants(from: &Expr, to: &Expr, schema: &DFSchema) -> bool {
    use arrow::datatypes::DataType::{Struct, Timestamp};
    use datafusion::logical_expr::ExprSchemable;
    match (from.get_type(schema), to.get_type(schema)) {
        (Ok(Timestamp(a, Some(_))), Ok(Timestamp(b, Some(_)))) => a == b,
        (Ok(from @ Struct(_)), Ok(to)) => DFSchema::datatype_is_logically_equal(&from, &to),
        (from, to) => from.is_ok() && from.ok() == to.ok(),
    }
}

fn window_field(window: &Facts, name: &Expr) -> Option<Time> {
    match (window.form, name.as_literal().and_then(ScalarValue::try_as_str).flatten()?) {
        (Form::Window(_), "end") => window.time.clone(),
        (Form::Window(Some(size)), "start") => window.time.clone().map(|time| time.behind_by(size)),
        _ => None,
    }
}
