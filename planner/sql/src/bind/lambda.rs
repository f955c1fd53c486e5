//! Calls that take lambdas.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::logical_expr::expr::{HigherOrderFunction, Lambda, LambdaVariable};
use datafusion::logical_expr::type_coercion::functions::value_fields_with_higher_order_udf;
use datafusion::logical_expr::{Expr, ExprSchemable, HigherOrderUDF, LambdaParametersProgress, ValueOrLambda};
use datafusion::sql::sqlparser::ast;

use super::scope::Scope;
use crate::error::{Result, refuse};
use crate::limits::LAMBDA_DEPTH;
use crate::plans::{fresh_name, same_name};

impl Scope<'_> {
    /// A lambda's parameters may get their types from another lambda's result, so binding takes several rounds.
    pub(super) fn higher_order(&mut self, function: &Arc<HigherOrderUDF>, args: &[&ast::Expr]) -> Result<Expr> {
        let (mut bound, mut fields, mut lambdas) = (Vec::new(), Vec::new(), Vec::new());
        for (index, arg) in args.iter().enumerate() {
            if let ast::Expr::Lambda(lambda) = arg {
                lambdas.push((index, lambda));
                fields.push(ValueOrLambda::Lambda(None));
                bound.push(Expr::default());
            } else {
                let value = self.expr(arg)?;
                fields.push(ValueOrLambda::Value(value.to_field(&self.schema)?.1));
                bound.push(value);
            }
        }
        let mut fields = value_fields_with_higher_order_udf(&fields, function.as_ref())?;
        for round in 0..=function.signature().lambda_parameters_max_iterations {
            let (known, complete) = match function.lambda_parameters(round, &fields)? {
                LambdaParametersProgress::Partial(known) => (known, false),
                LambdaParametersProgress::Complete(all) => (all.into_iter().map(Some).collect(), true),
            };
            if known.len() != lambdas.len() {
                refuse!("{}() takes {} lambdas, such as x -> x + 1", function.name(), known.len());
            }
            for ((index, lambda), parameters) in lambdas.iter().zip(known) {
                let Some(parameters) = parameters else { continue };
                let lambda = self.lambda(lambda, parameters)?;
                fields[*index] = ValueOrLambda::Lambda(Some(lambda.body.to_field(&self.schema)?.1));
                bound[*index] = Expr::Lambda(lambda);
            }
            if complete {
                return self.checked(Expr::HigherOrderFunction(HigherOrderFunction::new(function.clone(), bound)));
            }
        }
        refuse!("the types of the lambdas of {}() do not settle. Cast their results", function.name())
    }

    fn lambda(&mut self, lambda: &ast::LambdaFunction, offered: Vec<FieldRef>) -> Result<Lambda> {
        let params: Vec<_> = lambda.params.iter().map(|parameter| parameter.name.value.to_lowercase()).collect();
        if params.len() > offered.len() {
            refuse!("this lambda has {} parameters, but is given only {}", params.len(), offered.len());
        } else if params.iter().enumerate().any(|(index, name)| params[..index].contains(name)) {
            refuse!("the parameters of a lambda need different names");
        } else if lambda.params.iter().any(|parameter| parameter.data_type.is_some()) {
            refuse!("the parameters of a lambda take no types");
        } else if self.lambda_depth == LAMBDA_DEPTH {
            refuse!("lambdas are nested more than {LAMBDA_DEPTH} deep. Explode the outer arrays");
        }
        let outer = self.lambda_parameters.len();
        let fields = params.iter().zip(offered).map(|(name, field)| Arc::new(field.as_ref().clone().with_name(name)));
        self.lambda_parameters.extend(fields);
        self.lambda_depth += 1;
        let body = self.expr(&lambda.body);
        self.lambda_depth -= 1;
        self.lambda_parameters.truncate(outer);
        Ok(Lambda::new(params, body?))
    }

    /// Whether `expr` is a parameter of a lambda that is being bound.
    pub(super) fn is_lambda_parameter(&self, expr: &Expr) -> bool {
        let Expr::LambdaVariable(variable) = expr else { return false };
        self.lambda_parameters.iter().any(|field| *field.name() == variable.name)
    }

    /// `transform(array, item -> body(item))`.
    pub(super) fn map_items(
        &mut self,
        array: Expr,
        item: &DataType,
        body: impl FnOnce(&mut Self, Expr) -> Result<Expr>,
    ) -> Result<Expr> {
        let functions = self.binder.catalog.state().higher_order_functions();
        let Some(transform) = functions.get("transform") else { refuse!("this session has no transform()") };
        let name = fresh_name("item", |name| self.lambda_parameters.iter().any(|field| same_name(field.name(), name)));
        let variable = LambdaVariable::new(name.clone(), Some(Arc::new(Field::new(&name, item.clone(), true))));
        let lambda = Expr::Lambda(Lambda::new(vec![name], body(self, Expr::LambdaVariable(variable))?));
        self.checked(Expr::HigherOrderFunction(HigherOrderFunction::new(transform.clone(), vec![array, lambda])))
    }
}
