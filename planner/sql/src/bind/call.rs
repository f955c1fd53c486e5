//! Finds the function that a call names, and binds its arguments.

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Field, Fields};
use datafusion::common::{DFSchema, DataFusionError, ScalarValue};
use datafusion::functions_aggregate::grouping::grouping_udaf;
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{Expr, cast, lit};
use datafusion::sql::sqlparser::ast::{self, FunctionArg, FunctionArgExpr, FunctionArguments};

use super::frame::Function;
use super::naming::own_name;
use super::scope::Scope;
use super::{generator, parts, single};
use crate::error::{Error, Result, refuse, unknown};
use crate::plans::contains;
use crate::window::{Kind, resolve};

/// Functions whose first of three arguments is a bare unit, as in `timestampadd(HOUR, 1, ts)`.
const TAKE_A_UNIT: [(&str, &str); 7] = [
    ("timestampadd", "timestampadd"),
    ("dateadd", "timestampadd"),
    ("date_add", "timestampadd"),
    ("timestampdiff", "timestampdiff"),
    ("timediff", "timestampdiff"),
    ("datediff", "timestampdiff"),
    ("date_diff", "timestampdiff"),
];

/// Functions whose later arguments, such as a schema or options, decide their type or are checked beforehand.
const TAKE_CONSTANTS: [&str; 5] = ["from_json", "to_json", "from_csv", "to_csv", "from_avro"];

/// The lower-case name of the function that `expr` calls, and the call.
pub(super) fn call_of(expr: &ast::Expr) -> Option<(String, &ast::Function)> {
    match expr {
        ast::Expr::Nested(inner) => call_of(inner),
        ast::Expr::Function(call) => Some((single(&call.name).ok()?.value.to_lowercase(), call)),
        _ => None,
    }
}

pub(super) fn plain(args: &[FunctionArg]) -> Result<Vec<&ast::Expr>> {
    let each = args.iter().map(|arg| match arg {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Ok(expr),
        other => refuse!("`{other}` cannot be an argument here. Give each value by its position"),
    });
    each.collect()
}

/// The arguments of a call that has nothing but arguments.
pub(super) fn plain_arguments(call: &ast::Function) -> Result<Vec<&ast::Expr>> {
    let list = argument_list(call)?;
    check_not_aggregate(call, list)?;
    plain(&list.args)
}

fn argument_list(call: &ast::Function) -> Result<&ast::FunctionArgumentList> {
    match (&call.parameters, &call.args) {
        (FunctionArguments::None, FunctionArguments::List(list)) => Ok(list),
        _ => refuse!("{} takes one list of arguments", call.name),
    }
}

fn check_not_aggregate(call: &ast::Function, list: &ast::FunctionArgumentList) -> Result<()> {
    let modified = call.filter.is_some() || call.over.is_some() || call.null_treatment.is_some();
    if modified || list.duplicate_treatment.is_some() || !list.clauses.is_empty() || !call.within_group.is_empty() {
        refuse!("{}() is not an aggregate, so it takes no DISTINCT, FILTER, OVER, ORDER BY or IGNORE NULLS", call.name);
    }
    Ok(())
}

impl Scope<'_> {
    pub(super) fn call(&mut self, call: &ast::Function) -> Result<Expr> {
        let name = single(&call.name)?.value.to_lowercase();
        let list = argument_list(call)?;
        let state = self.binder.catalog.state();
        let has_lambda = list
            .args
            .iter()
            .any(|arg| matches!(arg, FunctionArg::Unnamed(FunctionArgExpr::Expr(ast::Expr::Lambda(_)))));
        let is_scalar = state.scalar_functions().contains_key(&name);
        let is_aggregate = self.binder.aggregate_function(&name).is_some();
        let is_analytic = state.window_functions().contains_key(&name);
        if let Some(Function::Scalar(function)) = self.binder.attached(&name) {
            check_not_aggregate(call, list)?;
            let args = self.arguments(&list.args)?;
            return self.checked(function.call(args));
        } else if generator::NAMES.contains(&name.as_str()) {
            refuse!(@"UNSUPPORTED_GENERATOR.NESTED_IN_EXPRESSIONS", "{name}() makes rows, so it must be a whole item of a select list, or follow LATERAL VIEW");
        } else if name == "grouping" || name == "grouping_id" {
            let mut args = self.input_arguments(&list.args)?;
            args.extend(args.is_empty().then(super::grouping::all_keys));
            return Ok(cast(
                grouping_udaf().call(args),
                if name == "grouping" { DataType::Int8 } else { DataType::Int64 },
            ));
        } else if let Some(over) = call.over.as_ref().filter(|_| is_aggregate || is_analytic) {
            return self.analytic(&name, call, list, over);
        } else if is_aggregate && !is_scalar {
            let outer = std::mem::replace(&mut self.input_first, true);
            let bound = self.aggregate(&name, call, list);
            self.input_first = outer;
            return bound;
        } else if is_analytic && !is_scalar {
            refuse!(@"WINDOW_FUNCTION_WITHOUT_OVER_CLAUSE", "{name}() needs an OVER clause");
        }
        if let Some(function) = state.higher_order_functions().get(&name).filter(|_| has_lambda || !is_scalar) {
            return self.higher_order(function, &plain_arguments(call)?);
        }
        if let Some((_, target)) = TAKE_A_UNIT.iter().find(|(alias, _)| *alias == name)
            && let [ast::Expr::Identifier(unit), first, second] = plain_arguments(call)?[..]
        {
            let args = vec![lit(unit.value.to_uppercase()), self.expr(first)?, self.expr(second)?];
            return self.scalar(target, args);
        }
        if !is_scalar {
            return self.conversion(&name, call);
        }
        check_not_aggregate(call, list)?;
        let is_window = ["window", "session_window", "calendar_window"].contains(&name.as_str());
        let mut args = if is_window { self.input_arguments(&list.args)? } else { self.arguments(&list.args)? };
        if TAKE_CONSTANTS.contains(&name.as_str()) {
            for arg in args.iter_mut().skip(1) {
                *arg = self.folded(std::mem::take(arg))?;
            }
        }
        let bound = self.scalar(&name, args)?;
        if name == "arrays_zip" {
            return self.named_after(bound, &list.args);
        }
        if let Some((kind, args)) = Kind::of(&bound).filter(|_| is_window) {
            resolve(kind, args, &self.schema, self.binder.catalog.time_zone())?;
        }
        Ok(bound)
    }

    pub(super) fn scalar(&self, name: &str, args: Vec<Expr>) -> Result<Expr> {
        let Some(function) = self.binder.catalog.state().scalar_functions().get(name) else {
            return Err(self.unknown_function(name));
        };
        self.checked(Expr::ScalarFunction(ScalarFunction::new_udf(function.clone(), args)))
    }

    /// Asking for the type finds wrong arguments now, while their place is known.
    pub(super) fn checked(&self, call: Expr) -> Result<Expr> {
        self.type_of(&call)?;
        Ok(call)
    }

    /// The value of `expr` as a literal, if it is the same for all rows.
    pub(super) fn folded(&self, expr: Expr) -> Result<Expr> {
        let is_constant = |part: &Expr| {
            matches!(part, Expr::Literal(..) | Expr::ScalarFunction(_) | Expr::BinaryExpr(_) | Expr::Cast(_))
        };
        if expr.as_literal().is_some() || expr.is_volatile() || contains(&expr, |part| !is_constant(part)) {
            return Ok(expr);
        }
        let (nothing, one) = (DFSchema::empty(), RecordBatchOptions::new().with_row_count(Some(1)));
        let row =
            RecordBatch::try_new_with_options(nothing.inner().clone(), vec![], &one).map_err(DataFusionError::from)?;
        let value = self.binder.catalog.state().create_physical_expr(expr, &nothing)?.evaluate(&row)?;
        Ok(lit(ScalarValue::try_from_array(&value.into_array(1)?, 0)?))
    }

    /// Gives each field of zipped arrays the name of the column that it came from.
    fn named_after(&self, zipped: Expr, args: &[FunctionArg]) -> Result<Expr> {
        let (DataType::List(item), Ok(args)) = (self.type_of(&zipped)?, plain(args)) else { return Ok(zipped) };
        let DataType::Struct(old) = item.data_type() else { return Ok(zipped) };
        let named = old
            .iter()
            .zip(args)
            .map(|(field, arg)| Field::clone(field).with_name(own_name(arg).unwrap_or(field.name())));
        let new: Fields = named.collect();
        let repeats =
            new.iter().enumerate().any(|(at, field)| new[..at].iter().any(|other| other.name() == field.name()));
        Ok(if repeats || new == *old { zipped } else { cast(zipped, DataType::new_list(DataType::Struct(new), true)) })
    }

    /// A type's name is also a function that casts to it.
    fn conversion(&mut self, name: &str, call: &ast::Function) -> Result<Expr> {
        let Ok(data_type) = self.binder.data_type(name) else { return Err(self.unknown_function(name)) };
        let [value] = plain_arguments(call)?[..] else { refuse!("{name}() takes one argument") };
        Ok(cast(self.expr(value)?, data_type))
    }

    pub(super) fn unknown_function(&self, name: &str) -> Error {
        let state = self.binder.catalog.state();
        let known = state.scalar_functions().keys().chain(state.higher_order_functions().keys());
        let known = known.chain(state.aggregate_functions().keys()).chain(state.window_functions().keys());
        unknown("function", name, known.map(String::as_str).chain(generator::NAMES))
    }

    pub(super) fn arguments(&mut self, args: &[FunctionArg]) -> Result<Vec<Expr>> {
        let mut bound = Vec::new();
        for arg in args {
            let starred = match arg {
                FunctionArg::Unnamed(FunctionArgExpr::Wildcard) => self.star(&[])?,
                FunctionArg::Unnamed(FunctionArgExpr::QualifiedWildcard(name)) => self.star(&parts(name))?,
                other => {
                    bound.extend(self.exprs(plain(std::slice::from_ref(other))?)?);
                    continue;
                }
            };
            bound.extend(starred.into_iter().map(|attribute| attribute.expr));
        }
        Ok(bound)
    }

    fn input_arguments(&mut self, args: &[FunctionArg]) -> Result<Vec<Expr>> {
        let outer = std::mem::replace(&mut self.input_first, true);
        let bound = self.arguments(args);
        self.input_first = outer;
        bound
    }
}
