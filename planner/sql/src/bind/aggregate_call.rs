//! Calls that read many rows: aggregates, and functions with `OVER`.

use arrow::datatypes::DataType;
use datafusion::functions::core::expr_fn::r#struct;
use datafusion::logical_expr::expr::{AggregateFunction, WindowFunction, WindowFunctionParams};
use datafusion::logical_expr::planner::{PlannerResult, RawAggregateExpr, RawWindowExpr};
use datafusion::logical_expr::{Expr, WindowFrame, WindowFunctionDefinition, cast, lit, when};
use datafusion::sql::sqlparser::ast::{
    self, DuplicateTreatment, FunctionArg, FunctionArgExpr, FunctionArgumentClause, NamedWindowExpr, WindowSpec,
    WindowType,
};

use super::scope::Scope;
use crate::error::{Result, refuse, unknown};
use crate::plans::{balanced, contains, same_name};

impl<'a> Scope<'a> {
    /// What aggregate and analytic calls share.
    fn parameters(
        &mut self,
        name: &str,
        call: &ast::Function,
        list: &ast::FunctionArgumentList,
    ) -> Result<WindowFunctionParams> {
        let distinct = list.duplicate_treatment == Some(DuplicateTreatment::Distinct);
        let args = match &list.args[..] {
            [FunctionArg::Unnamed(FunctionArgExpr::Wildcard)] if name == "count" && !distinct => vec![lit(1i64)],
            [] if name == "count" => refuse!("count() needs an argument. Write count(*)"),
            args => self.arguments(args)?,
        };
        let (mut order_by, mut null_treatment) = (self.sort_keys(&call.within_group)?, call.null_treatment);
        for clause in &list.clauses {
            match clause {
                FunctionArgumentClause::OrderBy(keys) => order_by.extend(self.sort_keys(keys)?),
                FunctionArgumentClause::IgnoreOrRespectNulls(treatment) => null_treatment = Some(*treatment),
                other => refuse!("`{other}` is not supported in a call"),
            }
        }
        let filter = call.filter.as_deref().map(|filter| {
            let bound = self.row_expr(filter, "FILTER")?;
            self.condition(bound, filter).map(Box::new)
        });
        let (filter, null_treatment) = (filter.transpose()?, null_treatment.map(Into::into));
        let (partition_by, window_frame) = (Vec::new(), WindowFrame::new(None));
        Ok(WindowFunctionParams { args, partition_by, order_by, window_frame, filter, null_treatment, distinct })
    }

    pub(super) fn aggregate(
        &mut self,
        name: &str,
        call: &ast::Function,
        list: &ast::FunctionArgumentList,
    ) -> Result<Expr> {
        let state = self.binder.catalog.state();
        let func = self.binder.aggregate_function(name).ok_or_else(|| self.unknown_function(name))?.clone();
        let WindowFunctionParams { mut args, order_by, filter, null_treatment, distinct, .. } =
            self.parameters(name, call, list)?;
        if args
            .iter()
            .any(|arg| contains(arg, |part| matches!(part, Expr::AggregateFunction(_) | Expr::WindowFunction(_))))
        {
            refuse!(@"NESTED_AGGREGATE_FUNCTION", "{name}() cannot hold another aggregate. Compute the inner one in a subquery");
        } else if args.iter().any(|arg| contains(arg, |part| self.is_lambda_parameter(part))) {
            refuse!("{name}() works on rows, not on a lambda's parameters. Use aggregate() for an array");
        } else if null_treatment.is_some() && !func.supports_null_handling_clause() {
            refuse!("{name}() takes neither IGNORE NULLS nor RESPECT NULLS");
        }
        if !call.within_group.is_empty() && func.supports_within_group_clause() {
            args.splice(..0, order_by.iter().map(|key| key.expr.clone()));
        }
        if name == "count" && distinct && args.len() > 1 {
            // DataFusion counts the distinct values of one argument only.
            let complete = balanced(args.iter().cloned().map(Expr::is_not_null).collect(), Expr::and);
            args = vec![when(complete.unwrap_or_default(), r#struct(args)).end()?];
        }
        let mut raw = RawAggregateExpr { func, args, distinct, filter, order_by, null_treatment };
        for planner in state.expr_planners() {
            match planner.plan_aggregate(raw)? {
                PlannerResult::Planned(expr) => return self.checked(expr.unalias()),
                PlannerResult::Original(original) => raw = original,
            }
        }
        let RawAggregateExpr { func, args, distinct, filter, order_by, null_treatment } = raw;
        let call = AggregateFunction::new_udf(func, args, distinct, filter, order_by, null_treatment);
        self.checked(Expr::AggregateFunction(call))
    }

    pub(super) fn analytic(
        &mut self,
        name: &str,
        call: &ast::Function,
        list: &ast::FunctionArgumentList,
        over: &WindowType,
    ) -> Result<Expr> {
        let state = self.binder.catalog.state();
        let func_def = match (state.window_functions().get(name), self.binder.aggregate_function(name)) {
            (Some(function), _) => WindowFunctionDefinition::WindowUDF(function.clone()),
            (None, Some(function)) => WindowFunctionDefinition::AggregateUDF(function.clone()),
            (None, None) => return Err(self.unknown_function(name)),
        };
        let WindowFunctionParams { args, order_by, filter, null_treatment, distinct, .. } =
            self.parameters(name, call, list)?;
        if !order_by.is_empty() {
            refuse!("with OVER, the order of {name}() belongs inside OVER (…)");
        }
        let spec = match over {
            WindowType::WindowSpec(spec) if spec.window_name.is_none() => spec,
            WindowType::WindowSpec(_) => refuse!("a named window cannot be extended. Write OVER name, or all of it"),
            WindowType::NamedWindow(name) => self.named_window(name)?,
        };
        let (partition_by, mut order_by) = (self.exprs(&spec.partition_by)?, self.sort_keys(&spec.order_by)?);
        const RANKS: [&str; 8] =
            ["row_number", "rank", "dense_rank", "percent_rank", "cume_dist", "ntile", "lag", "lead"];
        if order_by.is_empty() && RANKS.contains(&name) {
            refuse!("{name}() needs an ORDER BY inside OVER (…)");
        }
        let window_frame = match spec.window_frame.clone() {
            Some(frame) => WindowFrame::try_from(frame)?,
            None => WindowFrame::new((!order_by.is_empty()).then_some(false)),
        };
        window_frame.regularize_order_bys(&mut order_by)?;
        let mut raw =
            RawWindowExpr { func_def, args, partition_by, order_by, window_frame, filter, null_treatment, distinct };
        for planner in state.expr_planners() {
            match planner.plan_window(raw)? {
                PlannerResult::Planned(expr) => return self.checked(expr.unalias()),
                PlannerResult::Original(original) => raw = original,
            }
        }
        let RawWindowExpr { func_def, args, partition_by, order_by, window_frame, filter, null_treatment, distinct } =
            raw;
        let params =
            WindowFunctionParams { args, partition_by, order_by, window_frame, filter, null_treatment, distinct };
        let bound = Expr::from(WindowFunction { fun: func_def, params });
        // DataFusion counts ranks in an unsigned type, which Spark lacks.
        Ok(if self.type_of(&bound)? == DataType::UInt64 { cast(bound, DataType::Int32) } else { bound })
    }

    fn named_window(&self, name: &ast::Ident) -> Result<&'a WindowSpec> {
        let mut wanted = name;
        for _ in 0..=self.named_windows.len() {
            match self
                .named_windows
                .iter()
                .find(|window| same_name(&window.0.value, &wanted.value))
                .map(|window| &window.1)
            {
                Some(NamedWindowExpr::WindowSpec(spec)) if spec.window_name.is_none() => return Ok(spec),
                Some(NamedWindowExpr::WindowSpec(_)) => refuse!("a named window cannot be extended. Write all of it"),
                Some(NamedWindowExpr::NamedWindow(other)) => wanted = other,
                None => {
                    return Err(unknown(
                        "window",
                        &wanted.value,
                        self.named_windows.iter().map(|window| window.0.value.as_str()),
                    ));
                }
            }
        }
        refuse!("the window `{name}` is defined by itself")
    }
}
