//! Windows of event time: the functions that queries call, and how to recognise them in an optimized plan.
//!
//! A window is a struct of `start` and `end`. Optimizing drops rows without a time and checks the arguments. It
//! turns `window` into `tumbling_window`, or into `sliding_windows`, which gives a list that is then unnested.

mod calendar;
mod function;
mod kernels;
mod resolve;

use std::sync::Arc;

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, ScalarUDF, lit};
pub(crate) use function::Kind;
pub(crate) use resolve::{Resolved, resolve};

/// The most sliding windows that one row may fall into.
pub const MAX_WINDOWS_PER_ROW: i64 = 100_000;
/// The most sliding windows that the rows of one batch, or the groups of one task and epoch, may fall into.
pub const MAX_WINDOWS_AT_ONCE: usize = 100_000_000;

/// A call of a window function in an optimized plan. Lengths are in microseconds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WindowCall<'a> {
    /// The one window that holds `time`.
    Tumbling {
        /// A timestamp.
        time: &'a Expr,
        /// The window's length.
        size: i64,
        /// Windows start this long after a multiple of the size. It may be negative.
        offset: i64,
    },
    /// The list of windows that hold `time`, earliest first.
    Sliding {
        /// A timestamp.
        time: &'a Expr,
        /// The window's length.
        size: i64,
        /// The distance between starts, less than the size.
        slide: i64,
        /// Windows start this long after a multiple of the slide. It may be negative.
        offset: i64,
    },
    /// The local days, weeks or months that hold `time`.
    Calendar {
        /// A timestamp.
        time: &'a Expr,
    },
    /// A row's own session, from `time` to `time` plus its gap.
    Session {
        /// A timestamp.
        time: &'a Expr,
    },
    /// The last microsecond of `window`.
    Time {
        /// A window.
        window: &'a Expr,
    },
}

/// Recognises a call of a window function in an optimized plan, under any aliases.
pub fn window_call(expr: &Expr) -> Option<WindowCall<'_>> {
    if let Expr::Alias(alias) = expr {
        return window_call(&alias.expr);
    }
    let micros = |expr: &Expr| match expr {
        Expr::Literal(ScalarValue::Int64(micros), _) => *micros,
        _ => None,
    };
    Some(match Kind::of(expr)? {
        (Kind::Tumbling, [time, size, offset]) => {
            WindowCall::Tumbling { time, size: micros(size)?, offset: micros(offset)? }
        }
        (Kind::Sliding, [time, size, slide, offset]) => {
            WindowCall::Sliding { time, size: micros(size)?, slide: micros(slide)?, offset: micros(offset)? }
        }
        (Kind::Calendar, [time, ..]) => WindowCall::Calendar { time },
        (Kind::Session, [time, _]) => WindowCall::Session { time },
        (Kind::Time, [window]) => WindowCall::Time { window },
        _ => return None,
    })
}

/// `window(time, size, slide, offset)`, named `window`. Without a slide the windows tumble.
pub fn window(time: Expr, size: &str, slide: Option<&str>, offset: Option<&str>) -> Expr {
    let lengths = [size, slide.unwrap_or(size), offset.unwrap_or("0 seconds")];
    Kind::Window.call([time].into_iter().chain(lengths.map(lit)).collect()).alias("window")
}

/// `session_window(time, gap)`, named `session_window`. The gap is a duration as a string, or an interval.
pub fn session_window(time: Expr, gap: Expr) -> Expr {
    Kind::Session.call(vec![time, gap]).alias("session_window")
}

/// `calendar_window(time, length, zone)`, named `window`.
pub fn calendar_window(time: Expr, length: &str, zone: &str) -> Expr {
    Kind::Calendar.call(vec![time, lit(length), lit(zone)]).alias("window")
}

/// `window_time(window)`: the window's event time, one microsecond before its end.
pub fn window_time(window: Expr) -> Expr {
    Kind::Time.call(vec![window])
}

/// Every function of this module, those that only optimized plans hold included.
pub(crate) fn functions() -> Vec<Arc<ScalarUDF>> {
    [Kind::Window, Kind::Tumbling, Kind::Sliding, Kind::Calendar, Kind::Session, Kind::Time].map(Kind::udf).into()
}
