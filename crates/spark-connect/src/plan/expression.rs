//! Expressions as the syntax trees of SQL.

use datafusion::sql::sqlparser::ast::helpers::attached_token::AttachedToken;
use datafusion::sql::sqlparser::ast::{
    Expr, Ident, ObjectName, OrderByExpr, OrderByOptions, SelectItem, SelectItemQualifiedWildcardKind,
};
use rillway_sql::frame::Column;

use super::lineage::out_of_reach;
use super::literal::literal;
use super::step::Step;
use super::syntax::{self, call, identifier, part, path, text};
use super::{Error, Result, required, types};
use crate::proto::expression::cast::{CastToType, EvalMode};
use crate::proto::expression::sort_order::{NullOrdering, SortDirection};
use crate::proto::expression::{Alias, Cast, ExprType, SortOrder, UnresolvedRegex, UnresolvedStar, UpdateFields};
use crate::proto::{Expression, arm_name};

pub(super) fn kind_of(expression: Option<&Expression>) -> Result<&ExprType> {
    required(expression.and_then(|expression| expression.expr_type.as_ref()), "an expression")
}

impl Step<'_> {
    /// The items of a select list.
    pub(super) fn items(&mut self, expressions: &[Expression]) -> Result<Vec<SelectItem>> {
        let mut items = Vec::new();
        for expression in expressions {
            match kind_of(Some(expression))? {
                ExprType::Alias(alias) => items.push(self.named_item(alias)?),
                ExprType::ExpressionString(sql) => items.push(self.parsed_item(&sql.expression)?),
                _ => {
                    items.extend(self.expanded(std::slice::from_ref(expression))?.into_iter().map(|expr| match expr {
                        Expr::QualifiedWildcard(name, _) => SelectItem::QualifiedWildcard(
                            SelectItemQualifiedWildcardKind::ObjectName(name),
                            <_>::default(),
                        ),
                        other => SelectItem::UnnamedExpr(other),
                    }))
                }
            }
        }
        Ok(items)
    }

    pub(super) fn named_item(&mut self, alias: &Alias) -> Result<SelectItem> {
        let expr = unnamed(self.expr(alias.expr.as_deref())?);
        Ok(match &alias.name[..] {
            [name] => syntax::aliased(expr, name),
            names => SelectItem::ExprWithAliases { expr, aliases: names.iter().map(Ident::new).collect() },
        })
    }

    /// A list in which a star or a pattern stands for several columns.
    pub(super) fn expanded(&mut self, expressions: &[Expression]) -> Result<Vec<Expr>> {
        let mut exprs = Vec::new();
        for expression in expressions {
            match kind_of(Some(expression))? {
                ExprType::UnresolvedStar(star) => exprs.extend(self.star(star)?),
                ExprType::UnresolvedRegex(pattern) => exprs.extend(self.matching(pattern)?),
                _ => exprs.push(self.expr(Some(expression))?),
            }
        }
        Ok(exprs)
    }

    pub(super) fn expr(&mut self, expression: Option<&Expression>) -> Result<Expr> {
        match kind_of(expression)? {
            ExprType::Literal(value) => literal(value, self.catalog.time_zone()),
            ExprType::UnresolvedAttribute(name) => self.attribute(&name.unparsed_identifier, name.plan_id),
            ExprType::UnresolvedFunction(it) => self.call(&it.function_name, &it.arguments, it.is_distinct),
            ExprType::CallFunction(it) => self.call(&it.function_name, &it.arguments, false),
            ExprType::CommonInlineUserDefinedFunction(function) => self.python_call(function),
            ExprType::Window(window) => self.over(window),
            ExprType::ExpressionString(sql) => expr_of(self.parsed_item(&sql.expression)?),
            ExprType::Alias(alias) => expr_of(self.named_item(alias)?),
            ExprType::Cast(cast) => self.cast(cast),
            ExprType::SortOrder(order) => self.expr(order.child.as_deref()),
            ExprType::UnresolvedExtractValue(it) => {
                Ok(part(self.expr(it.child.as_deref())?, self.expr(it.extraction.as_deref())?))
            }
            ExprType::UpdateFields(update) => self.update_fields(update),
            ExprType::LambdaFunction(lambda) => {
                let parameters = lambda.arguments.iter().map(|parameter| parameter.name_parts.join("."));
                Ok(syntax::lambda(parameters, self.expr(lambda.function.as_deref())?))
            }
            ExprType::UnresolvedNamedLambdaVariable(it) => Ok(identifier(&[it.name_parts.join(".")])),
            ExprType::SubqueryExpression(subquery) => self.subquery(subquery),
            ExprType::UnresolvedStar(_) | ExprType::UnresolvedRegex(_) => Err(Error::analysis(
                "INVALID_USAGE_OF_STAR_OR_REGEX",
                "a star stands for several columns, so it can only be selected or be a function's argument",
            )),
            other => Err(Error::unsupported(format!("the expression {}", arm_name(other)))),
        }
    }

    pub(super) fn sort_keys(&mut self, keys: &[SortOrder]) -> Result<Vec<OrderByExpr>> {
        let key = |key: &SortOrder| {
            let nulls_first = match key.null_ordering() {
                NullOrdering::SortNullsUnspecified => None,
                given => Some(given == NullOrdering::SortNullsFirst),
            };
            let options = OrderByOptions { asc: Some(key.direction() != SortDirection::Descending), nulls_first };
            Ok(OrderByExpr { options, ..syntax::ascending(self.expr(key.child.as_deref())?) })
        };
        keys.iter().map(key).collect()
    }

    fn attribute(&self, name: &str, plan_id: Option<i64>) -> Result<Expr> {
        let path = path(name)?;
        let Some(plan_id) = plan_id else { return Ok(identifier(&path)) };
        let (id, path) = self.reach.column(plan_id, &path)?.ok_or_else(|| out_of_reach(name))?;
        Ok(id.reference(path.iter().map(String::as_str)))
    }

    fn star(&self, star: &UnresolvedStar) -> Result<Vec<Expr>> {
        match (&star.unparsed_target, star.plan_id) {
            (Some(target), _) => {
                let owner = path(target.strip_suffix(".*").unwrap_or(target))?;
                let owner = ObjectName::from(Vec::from_iter(owner.into_iter().map(Ident::new)));
                Ok(vec![Expr::QualifiedWildcard(owner, AttachedToken::empty())])
            }
            (None, Some(plan_id)) => self.reach.star(plan_id),
            (None, None) => Ok(self.input(0)?.columns()?.iter().map(Column::reference).collect()),
        }
    }

    /// As in Spark, only a pattern in backticks is one.
    fn matching(&self, given: &UnresolvedRegex) -> Result<Vec<Expr>> {
        let Some(pattern) = given.col_name.strip_prefix('`').and_then(|rest| rest.strip_suffix('`')) else {
            return Ok(vec![self.attribute(&given.col_name, given.plan_id)?]);
        };
        let whole = regex::Regex::new(&format!("(?i)^(?:{pattern})$"));
        let whole = whole.map_err(|error| Error::invalid(format!("colRegex() cannot use its pattern: {error}")))?;
        Ok(self.input(0)?.columns()?.iter().filter(|it| whole.is_match(&it.name)).map(Column::reference).collect())
    }

    fn cast(&mut self, cast: &Cast) -> Result<Expr> {
        let to = match required(cast.cast_to_type.as_ref(), "the type of a cast")? {
            CastToType::Type(ty) => types::to_arrow(ty, self.catalog.time_zone())?,
            CastToType::TypeStr(text) => types::parse(text, self.catalog.time_zone())?,
        };
        let value = self.expr(cast.expr.as_deref())?;
        match cast.eval_mode() {
            EvalMode::Unspecified | EvalMode::Ansi => Ok(syntax::cast(value, &to)),
            EvalMode::Try => Ok(syntax::try_cast(value, &to)),
            EvalMode::Legacy => Err(Error::unsupported("a cast by the rules from before ANSI mode")),
        }
    }

    /// A field inside another is edited there, and that one is then replaced.
    fn update_fields(&mut self, update: &UpdateFields) -> Result<Expr> {
        let mut owners = vec![self.expr(update.struct_expression.as_deref())?];
        let names = path(&update.field_name)?;
        if names.len() > types::MAX_NESTING {
            return Err(Error::invalid(format!("the path of a field has at most {} parts", types::MAX_NESTING)));
        }
        for name in &names[..names.len() - 1] {
            owners.extend(owners.last().cloned().map(|owner| part(owner, text(name))));
        }
        let mut value = update.value_expression.as_deref().map(|value| self.expr(Some(value))).transpose()?;
        for (owner, name) in owners.into_iter().zip(names).rev() {
            let function = if value.is_some() { "with_field" } else { "drop_field" };
            value = Some(call(function, [owner, text(name)].into_iter().chain(value)));
        }
        Ok(value.unwrap_or_else(syntax::null))
    }
}

fn unnamed(expr: Expr) -> Expr {
    if let Expr::Named { expr, .. } = expr { *expr } else { expr }
}

/// An item inside an expression.
fn expr_of(item: SelectItem) -> Result<Expr> {
    match item {
        SelectItem::UnnamedExpr(expr) => Ok(expr),
        SelectItem::ExprWithAlias { expr, alias } => Ok(Expr::Named { expr: Box::new(expr), name: alias }),
        SelectItem::Wildcard(_) => Ok(Expr::Wildcard(AttachedToken::empty())),
        SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), _) => {
            Ok(Expr::QualifiedWildcard(name, AttachedToken::empty()))
        }
        _ => Err(Error::analysis("MULTI_ALIAS_WITHOUT_GENERATOR", "several columns cannot be a part of an expression")),
    }
}
