//! Expressions for [`DataFrame`](crate::DataFrame)s. They are DataFusion's [`Expr`], with Spark's names and meanings:
//! `/` on integers gives a double, and an overflow is an error.

use std::time::Duration;

use arrow::datatypes::{DataType, IntervalMonthDayNano};
use datafusion::common::{Column, Result, ScalarValue, plan_err};
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility};
pub use datafusion::logical_expr::{Expr, lit, when};
use rillway_sql::window as windows;

/// A column in any letter case: `amount`, `orders.amount`, or a struct's field as in `window.start`.
pub fn col(name: &str) -> Expr {
    Expr::Column(Column::new_unqualified(name))
}

/// A call of any function or aggregate that SQL can call, the session's own included.
pub fn call(name: &str, arguments: impl IntoIterator<Item = Expr>) -> Expr {
    ScalarUDF::from(Named(name.to_lowercase(), Signature::variadic_any(Volatility::Volatile)))
        .call(arguments.into_iter().collect())
}

macro_rules! aggregates {
    ($($name:ident: $doc:literal,)*) => {$(
        #[doc = $doc]
        pub fn $name(value: Expr) -> Expr {
            call(stringify!($name), [value])
        }
    )*};
}

aggregates! {
    count: "How many values are not null. `count(lit(1))` counts rows.",
    sum: "The sum of the values.",
    avg: "The mean of the values.",
    min: "The least value.",
    max: "The greatest value.",
}

/// A length of time to add to a timestamp or take from it.
pub fn interval(length: Duration) -> Expr {
    let nanoseconds = i64::try_from(length.as_nanos()).unwrap_or(i64::MAX);
    lit(ScalarValue::IntervalMonthDayNano(Some(IntervalMonthDayNano::new(0, 0, nanoseconds))))
}

/// The tumbling window of `size`, such as `"1 hour"`, that holds `time`. Its column is `window`.
pub fn window(time: Expr, size: &str) -> Expr {
    windows::window(time, size, None, None).alias("window")
}

/// Each window of `size`, one starting every `slide`, that holds `time`. Its column is `window`.
pub fn sliding_window(time: Expr, size: &str, slide: &str) -> Expr {
    windows::window(time, size, Some(slide), None).alias("window")
}

/// The day, week, month or year, such as `"1 day"`, that holds `time` in `zone`. Its column is `window`.
pub fn calendar_window(time: Expr, length: &str, zone: &str) -> Expr {
    windows::calendar_window(time, length, zone).alias("window")
}

/// The session that ends when no row comes for `gap`, such as `lit("30 minutes")`. Its column is `session_window`.
pub fn session_window(time: Expr, gap: Expr) -> Expr {
    windows::session_window(time, gap).alias("session_window")
}

/// The event time of a window: its last instant.
pub fn window_time(window: Expr) -> Expr {
    windows::window_time(window)
}

/// A function that is known only by name, until a DataFrame finds it in its session.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Named(String, Signature);

impl ScalarUDFImpl for Named {
    fn name(&self) -> &str {
        &self.0
    }

    fn signature(&self) -> &Signature {
        &self.1
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        plan_err!("there is no function `{}`. Register it in the session before it is used", self.0)
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        plan_err!("there is no function `{}`", self.0)
    }
}
