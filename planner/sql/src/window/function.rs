//! The window functions as DataFusion sees them.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, Field, Fields, TimeUnit, TimestampMicrosecondType};
use datafusion::common::{Result, ScalarValue, exec_datafusion_err};
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

use super::calendar::Calendar;
use super::kernels::{self, Grid};
use crate::error::refuse;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    /// As a query spells it. It becomes `Tumbling` or `Sliding` before it runs.
    Window,
    Tumbling,
    Sliding,
    Calendar,
    Session,
    Time,
}

impl Kind {
    pub(crate) fn of(expr: &Expr) -> Option<(Self, &[Expr])> {
        let Expr::ScalarFunction(call) = expr else { return None };
        Some((call.func.inner().downcast_ref::<WindowFunction>()?.kind, &call.args))
    }

    /// The name of the column that a query's call of this function makes.
    pub(crate) fn column_name(self) -> Option<&'static str> {
        match self {
            Self::Window | Self::Calendar => Some("window"),
            Self::Session => Some("session_window"),
            Self::Tumbling | Self::Sliding | Self::Time => None,
        }
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Window => "window",
            Self::Tumbling => "tumbling_window",
            Self::Sliding => "sliding_windows",
            Self::Calendar => "calendar_window",
            Self::Session => "session_window",
            Self::Time => "window_time",
        }
    }

    pub(super) fn udf(self) -> Arc<ScalarUDF> {
        let signature = Signature::variadic_any(Volatility::Immutable);
        Arc::new(ScalarUDF::new_from_impl(WindowFunction { kind: self, signature }))
    }

    pub(super) fn call(self, args: Vec<Expr>) -> Expr {
        Expr::ScalarFunction(ScalarFunction::new_udf(self.udf(), args))
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct WindowFunction {
    kind: Kind,
    signature: Signature,
}

pub(super) fn window_fields(time: &DataType) -> Fields {
    ["start", "end"].map(|name| Arc::new(Field::new(name, time.clone(), true))).into()
}

/// The type of `start` and `end`, if this is the type of a window.
pub(super) fn bound_type(window: &DataType) -> Option<&DataType> {
    let DataType::Struct(fields) = window else { return None };
    let [start, end] = fields.as_ref() else { return None };
    let is_time = matches!(end.data_type(), DataType::Timestamp(TimeUnit::Microsecond, _));
    (start.name() == "start" && end.name() == "end" && is_time).then(|| end.data_type())
}

impl ScalarUDFImpl for WindowFunction {
    fn name(&self) -> &str {
        self.kind.name()
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arg_types: &[DataType]) -> Result<DataType> {
        let Some(first) = arg_types.first() else { refuse!("{}() needs arguments", self.name()) };
        let time = match (bound_type(first), first) {
            (Some(bound), _) => bound.clone(),
            (None, _) if self.kind == Kind::Time => {
                refuse!("window_time() takes a window, not {}", rillway_functions::type_name(first))
            }
            (None, DataType::Timestamp(_, zone)) => DataType::Timestamp(TimeUnit::Microsecond, zone.clone()),
            // Resolving the call casts the time, to the session's zone.
            (None, _) => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        };
        Ok(match self.kind {
            Kind::Time => time,
            Kind::Sliding => DataType::new_list(DataType::Struct(window_fields(&time)), true),
            _ => DataType::Struct(window_fields(&time)),
        })
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        use ColumnarValue::Scalar;
        use ScalarValue::{Int64, Utf8};
        let misuse = || exec_datafusion_err!("{}() cannot run with these arguments. Call window()", self.name());
        let (first, rest) = call.args.split_first().ok_or_else(misuse)?;
        let first = first.to_array(call.number_rows)?;
        let times = || first.as_primitive_opt::<TimestampMicrosecondType>().ok_or_else(misuse);
        let result: ArrayRef = match (self.kind, rest) {
            (Kind::Tumbling, [Scalar(Int64(Some(size))), Scalar(Int64(Some(offset)))]) => {
                kernels::tumbling(times()?, Grid::new(*size, *size, *offset)?)?
            }
            (Kind::Sliding, [Scalar(Int64(Some(size))), Scalar(Int64(Some(slide))), Scalar(Int64(Some(offset)))]) => {
                kernels::sliding(times()?, Grid::new(*size, *slide, *offset)?)?
            }
            (Kind::Calendar, [Scalar(Utf8(Some(length))), Scalar(Utf8(Some(zone)))]) => {
                Calendar::new(length, zone)?.windows(times()?)?
            }
            (Kind::Session, [gap]) => kernels::sessions(times()?, gap)?,
            (Kind::Time, []) => kernels::last_instants(first.as_struct_opt().ok_or_else(misuse)?)?,
            _ => return Err(misuse()),
        };
        Ok(ColumnarValue::Array(result))
    }
}
