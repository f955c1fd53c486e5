//! What the planner knows of a column, and how that passes through an expression.

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::Expr;
use rillway_sql::window::{WindowCall, window_call};
use rillway_time::format_duration;

use crate::plan::Windows;

/// An origin longer than this is cut and given a hash, so that nested views cannot blow it up.
const MAX_ORIGIN: usize = 240;

#[derive(Debug, Clone, Default)]
pub(crate) struct Facts {
    /// How the column is computed from the sources' columns. It names state, so it ignores aliases and casts.
    pub(crate) origin: String,
    /// Set if the watermark bounds the column: a timestamp, or a window by its end.
    pub(crate) time: Option<Time>,
    pub(crate) shape: Shape,
    /// Whether the value may differ between a retracted row and the row that replaces it.
    pub(crate) varies: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Shape {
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
    pub(crate) fn computed(origin: String) -> Self {
        if origin.len() <= MAX_ORIGIN {
            return Self { origin, ..Self::default() };
        }
        let start = &origin[..origin.floor_char_boundary(MAX_ORIGIN / 2)];
        Self { origin: format!("{start}…{}", crate::state_name::fingerprint(&origin)), ..Self::default() }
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
        let mut facts = Self::computed(match window_call(expr) {
            Some(WindowCall::Tumbling { time, size, offset }) => {
                window_origin(&of(time), Windows { size, slide: size, offset })
            }
            Some(WindowCall::Sliding { time, size, slide, offset }) => {
                window_origin(&of(time), Windows { size, slide, offset })
            }
            _ => origin(expr, &parts),
        });
        facts.varies = parts.iter().any(|part| part.varies);
        let window = |time: &Expr, windows: Option<Windows>| {
            (of(time).time.map(|time| time.windowed(windows)), Shape::Window(windows.map(|windows| windows.size)))
        };
        (facts.time, facts.shape) = match (window_call(expr), expr) {
            (Some(WindowCall::Tumbling { time, size, offset }), _) => {
                window(time, Some(Windows { size, slide: size, offset }))
            }
            (Some(WindowCall::Sliding { time, size, slide, offset }), _) => {
                window(time, Some(Windows { size, slide, offset }))
            }
            (Some(WindowCall::Calendar { time } | WindowCall::Session { time }), _) => window(time, None),
            (Some(WindowCall::Time { window }), _) => (of(window).time.map(|time| time.behind_by(1)), Shape::Plain),
            (None, Expr::ScalarFunction(call)) if call.name() == "get_field" && call.args.len() == 2 => {
                (window_field(&parts[0], &call.args[1]), Shape::Plain)
            }
            // Only the zone that an instant is shown in changes, or the names inside a window.
            (None, Expr::Cast(cast)) if keeps_instants(&cast.expr, expr, schema) => {
                (parts[0].time.clone(), parts[0].shape)
            }
            _ => (None, Shape::Plain),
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
    match (window.shape, name.as_literal().and_then(ScalarValue::try_as_str).flatten()?) {
        (Shape::Window(_), "end") => window.time.clone(),
        (Shape::Window(Some(size)), "start") => window.time.clone().map(|time| time.behind_by(size)),
        _ => None,
    }
}

/// Spells windows over `time` as SQL does.
pub(crate) fn window_origin(time: &Facts, Windows { size, slide, offset }: Windows) -> String {
    let lengths = [size, slide, offset].into_iter().take(if offset != 0 { 3 } else { 1 + usize::from(slide != size) });
    format!(
        "window({}, {})",
        time.origin,
        Vec::from_iter(lengths.map(|micros| format!("'{}'", format_duration(micros)))).join(", ")
    )
}

/// Spells one node of an expression. DataFusion's own spelling is not used, as it may change between versions.
fn origin(expr: &Expr, parts: &[Facts]) -> String {
    let parts: Vec<_> = parts.iter().map(|part| part.origin.as_str()).collect();
    let head = match expr {
        Expr::Literal(value, _) => return value.to_string(),
        Expr::IsNotNull(_) => return format!("({} IS NOT NULL)", parts.concat()),
        Expr::IsNull(_) => return format!("({} IS NULL)", parts.concat()),
        Expr::Cast(_) => return parts.concat(),
        Expr::BinaryExpr(binary) => return format!("({})", parts.join(&format!(" {} ", binary.op))),
        Expr::ScalarFunction(call) => call.name().to_owned(),
        Expr::AggregateFunction(call) => {
            let mut head = call.func.name().to_owned();
            head.extend(call.params.distinct.then_some(" distinct"));
            head.extend(call.params.filter.as_ref().map(|_| " filtered"));
            head.extend(call.params.null_treatment.map(|nulls| format!(" {nulls}").to_lowercase()));
            head.extend(call.params.order_by.iter().map(|sort| if sort.asc { " ascending" } else { " descending" }));
            head
        }
        Expr::WindowFunction(call) => format!("{} {}", call.fun.name(), call.params.window_frame).to_lowercase(),
        Expr::HigherOrderFunction(call) => call.name().to_owned(),
        other => other.variant_name().to_lowercase(),
    };
    format!("{head}({})", parts.join(", "))
}
