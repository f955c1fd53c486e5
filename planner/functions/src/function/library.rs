//! The scalar functions of a session, by name.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field};
use datafusion::common::{Result, ScalarValue, internal_datafusion_err};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::type_coercion::functions::fields_with_udf;
use datafusion::logical_expr::{ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF};

use super::{Args, Call, Function, Overload, Typed, as_scalar};
use crate::cast::{OnFailure, cast};
use crate::session::Session;

/// Collects overloads. A function's names are separated by spaces: `"upper ucase"`.
#[derive(Default)]
pub(crate) struct Library(BTreeMap<&'static str, Vec<Overload>>);

impl Library {
    pub(crate) fn add(
        &mut self,
        names: &'static str,
        typing: impl Fn(&Call<'_>) -> Option<Typed> + Send + Sync + 'static,
        kernel: impl Fn(&Args<'_>) -> Result<ArrayRef> + Send + Sync + 'static,
    ) -> &mut Overload {
        self.push(names, Overload::new(typing, kernel))
    }

    fn push(&mut self, names: &'static str, overload: Overload) -> &mut Overload {
        let overloads = self.0.entry(names).or_default();
        let index = overloads.len();
        overloads.push(overload);
        &mut overloads[index]
    }

    /// Adds a function of DataFusion's whose values are Spark's, with Spark's argument and result types.
    pub(crate) fn delegate(
        &mut self,
        names: &'static str,
        parameters: &[DataType],
        result: DataType,
        inner: Arc<ScalarUDF>,
    ) -> &mut Overload {
        let typed = (parameters.to_vec(), result);
        self.add(names, move |_| Some(typed.clone()), move |args| invoke(&inner, args))
    }

    pub(crate) fn finish(self, session: &Arc<Session>) -> Functions {
        let mut by_name = BTreeMap::new();
        for (names, overloads) in self.0 {
            let overloads: Arc<[Overload]> = overloads.into();
            for name in names.split(' ') {
                let function = Function::new(name, Arc::clone(&overloads), Arc::clone(session));
                let earlier = by_name.insert(name, Arc::new(ScalarUDF::new_from_impl(function)));
                debug_assert!(earlier.is_none(), "the overloads of {name} spell its names differently");
            }
        }
        Functions { by_name, session: Arc::clone(session) }
    }
}

#[derive(Debug)]
pub(crate) struct Functions {
    pub(crate) by_name: BTreeMap<&'static str, Arc<ScalarUDF>>,
    pub(crate) session: Arc<Session>,
}

impl Functions {
    pub(crate) fn call(&self, name: &str, args: Vec<Expr>) -> Result<Expr> {
        let function = self.by_name.get(name).ok_or_else(|| internal_datafusion_err!("no function {name}"))?;
        Ok(Expr::ScalarFunction(ScalarFunction::new_udf(Arc::clone(function), args)))
    }
}

fn invoke(inner: &ScalarUDF, args: &Args<'_>) -> Result<ArrayRef> {
    static OPTIONS: LazyLock<Arc<ConfigOptions>> = LazyLock::new(|| {
        let mut options = ConfigOptions::default();
        options.execution.enable_ansi_mode = true;
        Arc::new(options)
    });
    let fields: Vec<_> =
        args.values.iter().map(|value| Field::new("", value.data_type().clone(), true).into()).collect();
    let arg_fields = fields_with_udf(&fields, inner)?;
    let values = args.values.iter().zip(&arg_fields).map(|(value, field)| {
        let value = arrow::compute::cast(value, field.data_type())?;
        Ok(if value.len() < args.rows { ScalarValue::try_from_array(&value, 0)?.into() } else { value.into() })
    });
    let values: Vec<ColumnarValue> = values.collect::<Result<_>>()?;
    let scalar_arguments: Vec<_> = values.iter().map(as_scalar).collect();
    let return_field = inner
        .return_field_from_args(ReturnFieldArgs { arg_fields: &arg_fields, scalar_arguments: &scalar_arguments })?;
    let config_options = Arc::clone(&OPTIONS);
    let call = ScalarFunctionArgs { args: values, arg_fields, number_rows: args.rows, return_field, config_options };
    cast(&inner.invoke_with_args(call)?.into_array(args.rows)?, args.result, OnFailure::Error, args.session)
}
