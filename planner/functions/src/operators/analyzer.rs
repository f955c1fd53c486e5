//! The rule that gives a plan Spark's casts and coercions, before DataFusion would add its own.

use std::mem::take;
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result, ScalarValue, plan_err};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{
    BinaryExpr, Expr, ExprSchemable, LogicalPlan, Operator, Projection, Union, WindowFunctionDefinition, lit,
};
use datafusion::optimizer::AnalyzerRule;

use super::guard::guard;
use super::planner::span_literal;
use crate::aggregate::Aggregate;
use crate::cast::{OnFailure, cast_expr};
use crate::function::{Function, Functions};
use crate::types::{common_type_of, is_interval, type_name};

#[derive(Debug)]
pub(crate) struct SparkSemantics(pub(crate) Arc<Functions>);

impl AnalyzerRule for SparkSemantics {
    fn name(&self) -> &str {
        "spark_semantics"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        Ok(plan.transform_up_with_subqueries(|plan| self.node(plan).map(Transformed::yes))?.data)
    }
}

impl SparkSemantics {
    fn node(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let mut schema = merge_schema(&plan.inputs());
        if let LogicalPlan::TableScan(scan) = &plan {
            schema.merge(&DFSchema::try_from_qualified_schema(scan.table_name.clone(), &scan.source.schema())?);
        }
        let rewriter = Rewriter { functions: &self.0, schema: &schema };
        let names = NamePreserver::new(&plan);
        let mut rewrite = |expr: Expr| {
            let name = names.save(&expr);
            Ok(Transformed::yes(name.restore(rewriter.tree(expr)?)))
        };
        let plan = plan.map_expressions(|expr| match expr {
            Expr::GroupingSet(_) => expr.map_children(&mut rewrite),
            _ => rewrite(expr),
        })?;
        match plan.data {
            LogicalPlan::Union(union) => self.union(union),
            LogicalPlan::Join(mut join) => {
                for (left, right) in &mut join.on {
                    rewriter.unify_for_comparison(vec![left, right])?;
                }
                LogicalPlan::Join(join).recompute_schema()
            }
            other => other.recompute_schema(),
        }
    }

    fn union(&self, union: Union) -> Result<LogicalPlan> {
        let common = |column: usize| {
            let types = union.inputs.iter().map(|input| input.schema().field(column).data_type());
            let canonical: Vec<_> = types.clone().map(|ty| self.0.session.canonical(ty)).collect();
            common_type_of(&canonical).filter(|_| types.clone().zip(types.clone().skip(1)).any(|(a, b)| a != b))
        };
        let targets: Vec<_> = (0..union.schema.fields().len()).map(common).collect();
        let convert = |input: &Arc<LogicalPlan>| {
            if targets.iter().all(Option::is_none) {
                return Ok(Arc::clone(input));
            }
            let rewriter = Rewriter { functions: &self.0, schema: input.schema() };
            let columns = input.schema().columns().into_iter().zip(&targets).map(|(column, target)| match target {
                Some(ty) => Ok(rewriter.cast(column.clone().into(), ty)?.alias_qualified(column.relation, column.name)),
                None => Ok(column.into()),
            });
            Ok(Arc::new(LogicalPlan::Projection(Projection::try_new(columns.collect::<Result<_>>()?, input.clone())?)))
        };
        let inputs: Vec<_> = union.inputs.iter().map(convert).collect::<Result<_>>()?;
        let fields = union.schema.iter().enumerate().map(|(column, (qualifier, field))| {
            let nullable = inputs.iter().any(|input| input.schema().field(column).is_nullable());
            let ty = inputs[0].schema().field(column).data_type().clone();
            (qualifier.cloned(), Arc::new(field.as_ref().clone().with_data_type(ty).with_nullable(nullable)))
        });
        let schema = Arc::new(DFSchema::new_with_metadata(fields.collect(), union.schema.metadata().clone())?);
        Ok(LogicalPlan::Union(Union { inputs, schema }))
    }
}

pub(super) struct Rewriter<'a> {
    pub(super) functions: &'a Functions,
    pub(super) schema: &'a DFSchema,
}

impl Rewriter<'_> {
    /// A lambda's variables carry their types, which follow those of the input and of the rewritten arguments.
    fn tree(&self, expr: Expr) -> Result<Expr> {
        let expr = expr.resolve_lambda_variables(self.schema)?.data;
        let expr = expr.transform_up(|expr| self.node(expr).map(Transformed::yes))?.data;
        Ok(expr.resolve_lambda_variables(self.schema)?.data)
    }

    fn node(&self, mut expr: Expr) -> Result<Expr> {
        let session = &self.functions.session;
        match &mut expr {
            Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::And | Operator::Or), right }) => {
                **right = guard(left, *op, take(right))?;
            }
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => return self.binary(take(left), *op, take(right)),
            Expr::Negative(value) if value.get_type(self.schema)?.is_numeric() => {
                return self.functions.call("negative", vec![take(value)]);
            }
            Expr::Cast(cast) if self.is_sparks(&cast.expr, cast.field.data_type())? => {
                return self.cast(take(&mut cast.expr), cast.field.data_type());
            }
            Expr::TryCast(cast) if self.is_sparks(&cast.expr, cast.field.data_type())? => {
                return cast_expr(take(&mut cast.expr), cast.field.data_type(), OnFailure::Null, self.schema, session);
            }
            Expr::Between(range) => {
                self.unify_for_comparison(vec![&mut range.expr, &mut range.low, &mut range.high])?
            }
            Expr::InList(set) => {
                self.unify_for_comparison([&mut *set.expr].into_iter().chain(&mut set.list).collect())?;
                // DataFusion looks floats up by their bits. Adding zero makes the two zeros one.
                let ty = self.canonical_type(&set.expr)?;
                for operand in [&mut *set.expr].into_iter().chain(&mut set.list).filter(|_| ty.is_floating()) {
                    *operand = self.functions.call("add", vec![take(operand), lit(ScalarValue::new_zero(&ty)?)])?;
                }
            }
            Expr::Like(like) => {
                for operand in [&mut like.expr, &mut like.pattern] {
                    if self.canonical_type(operand)? != DataType::Utf8 {
                        **operand = self.cast(take(operand), &DataType::Utf8)?;
                    }
                }
            }
            Expr::Case(case) => {
                let (conditions, results): (Vec<_>, Vec<_>) =
                    case.when_then_expr.iter_mut().map(|(when, then)| (&mut **when, &mut **then)).unzip();
                if let Some(subject) = case.expr.as_deref_mut() {
                    self.unify_for_comparison([subject].into_iter().chain(conditions).collect())?;
                }
                self.unify(
                    results.into_iter().chain(case.else_expr.as_deref_mut()).collect(),
                    "be the results of a CASE",
                )?;
            }
            Expr::ScalarFunction(call) => {
                if let Some(function) = call.func.inner().downcast_ref::<Function>().filter(|f| f.may_lower())
                    && let Some((lower, wanted)) = function.lowering(&self.types(&call.args)?)?
                {
                    self.cast_each(&mut call.args, &wanted)?;
                    return lower(take(&mut call.args), self.functions);
                }
            }
            Expr::AggregateFunction(call) if call.func.inner().is::<Aggregate>() => {
                let wanted = call.func.coerce_types(&self.types(&call.params.args)?)?;
                self.cast_each(&mut call.params.args, &wanted)?;
            }
            Expr::WindowFunction(call) => {
                if let WindowFunctionDefinition::AggregateUDF(function) = &call.fun
                    && function.inner().is::<Aggregate>()
                {
                    let wanted = function.coerce_types(&self.types(&call.params.args)?)?;
                    self.cast_each(&mut call.params.args, &wanted)?;
                }
            }
            _ => {}
        }
        Ok(expr)
    }

    /// Casts to or from types that only Arrow has are left to it.
    fn is_sparks(&self, value: &Expr, to: &DataType) -> Result<bool> {
        let is_time = |ty: &DataType| matches!(ty, DataType::Time32(_) | DataType::Time64(_));
        Ok(self.functions.session.canonical(to) == *to && !is_time(to) && !is_time(&value.get_type(self.schema)?))
    }

    fn canonical_type(&self, expr: &Expr) -> Result<DataType> {
        Ok(self.functions.session.canonical(&expr.get_type(self.schema)?))
    }

    fn types(&self, exprs: &[Expr]) -> Result<Vec<DataType>> {
        exprs.iter().map(|expr| expr.get_type(self.schema)).collect()
    }

    pub(super) fn cast(&self, expr: Expr, to: &DataType) -> Result<Expr> {
        cast_expr(expr, to, OnFailure::Error, self.schema, &self.functions.session)
    }

    fn cast_each(&self, exprs: &mut [Expr], types: &[DataType]) -> Result<()> {
        for (expr, ty) in exprs.iter_mut().zip(types) {
            *expr = self.cast(take(expr), ty)?;
        }
        Ok(())
    }

    pub(super) fn unify_for_comparison(&self, mut operands: Vec<&mut Expr>) -> Result<()> {
        // Arrow compares the days of two intervals before their times, so 25 hours would be less than a day.
        for operand in &mut operands {
            if let Some(span) = span_literal(operand) {
                **operand = span;
            }
        }
        let types = operands.iter().map(|operand| self.canonical_type(operand)).collect::<Result<Vec<_>>>()?;
        // Encodings of one type, such as a dictionary and its values, are compared faster as they are.
        if types.iter().all(|ty| *ty == types[0] && !ty.is_nested() && !is_interval(ty)) {
            return Ok(());
        }
        self.unify(operands, "be compared")
    }

    fn unify(&self, operands: Vec<&mut Expr>, purpose: &str) -> Result<()> {
        let types = operands.iter().map(|operand| self.canonical_type(operand)).collect::<Result<Vec<_>>>()?;
        let Some(common) = common_type_of(&types) else {
            let mut names: Vec<_> = types.iter().map(type_name).collect();
            names.dedup();
            return plan_err!("{} cannot {purpose}. Cast them to one type", names.join(" and "));
        };
        for operand in operands {
            *operand = self.cast(take(operand), &common)?;
        }
        Ok(())
    }
}
