//! SQL text in a plan: whole queries with their parameters, single expressions, and subqueries.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    Expr, SelectItem, TableFactor, Value, ValueWithSpan, Visit, Visitor, visit_expressions, visit_expressions_mut,
    visit_relations,
};
use rillway_sql::frame::{Frame, parse_item, parse_text_query};

use super::literal::literal;
use super::step::Step;
use super::syntax::number;
use super::{Error, Result};
use crate::proto::subquery_expression::SubqueryType;
use crate::proto::{Range, Sql, SubqueryExpression, UnresolvedTableValuedFunction};

/// The name of the table that holds the relation `plan_id`.
pub(super) fn subquery_name(plan_id: i64) -> String {
    format!("subquery {plan_id}")
}

/// Notes the tables that `dedup_within_watermark` is given, which are its first argument.
struct Deduplicated<'a>(&'a mut Vec<String>);

impl Visitor for Deduplicated<'_> {
    type Break = ();

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<()> {
        if let TableFactor::Table { name, args: Some(given), .. } = factor
            && name.to_string().eq_ignore_ascii_case("dedup_within_watermark")
        {
            self.0.extend(given.args.first().map(|table| table.to_string().replace('`', "")));
        }
        ControlFlow::Continue(())
    }
}

impl Step<'_> {
    pub(super) fn sql(&mut self, sql: &Sql) -> Result<Frame> {
        let zone = self.catalog.time_zone().to_owned();
        let mut by_position = sql.pos_args.iter().map(|value| literal(value, &zone)).collect::<Result<Vec<_>>>()?;
        by_position.extend(self.expanded(&sql.pos_arguments)?);
        let mut by_name = BTreeMap::new();
        for (name, value) in &sql.args {
            by_name.insert(format!(":{name}"), literal(value, &zone)?);
        }
        for (name, value) in &sql.named_arguments {
            by_name.insert(format!(":{name}"), self.expr(Some(value))?);
        }
        self.query(&sql.query, by_position, &by_name)
    }

    pub(super) fn range(&mut self, range: &Range) -> Result<Frame> {
        let bounds = [range.start.unwrap_or(0), range.end, range.step];
        self.rows_of("range", bounds.map(|bound| number(format!("{bound}L"))).into())
    }

    pub(super) fn table_function(&mut self, call: &UnresolvedTableValuedFunction) -> Result<Frame> {
        let args = self.expanded(&call.arguments)?;
        self.rows_of(&call.function_name, args)
    }

    fn rows_of(&mut self, function: &str, args: Vec<Expr>) -> Result<Frame> {
        let query = format!("SELECT * FROM `{}`({})", function.replace('`', "``"), vec!["?"; args.len()].join(", "));
        self.query(&query, args, &BTreeMap::new())
    }

    /// A parameter's value takes its place in the syntax tree, so it is never read as SQL.
    fn query(&mut self, text: &str, by_position: Vec<Expr>, by_name: &BTreeMap<String, Expr>) -> Result<Frame> {
        let (mut query, mut places) = (parse_text_query(text)?, Vec::new());
        self.note_tables(&query);
        let _ = visit_expressions(&query, |expr| {
            if let Expr::Value(ValueWithSpan { value: Value::Placeholder(name), span }) = expr {
                places.extend((name == "?").then_some(span.start));
            }
            ControlFlow::<()>::Continue(())
        });
        places.sort();
        let by_place: BTreeMap<_, _> = places.into_iter().zip(by_position).collect();
        let _ = visit_expressions_mut(&mut query, |expr| {
            if let Expr::Value(ValueWithSpan { value: Value::Placeholder(name), span }) = expr
                && let Some(value) = by_name.get(name).or(by_place.get(&span.start))
            {
                *expr = Expr::Nested(Box::new(value.clone()));
            }
            ControlFlow::<()>::Continue(())
        });
        Ok(Frame::query(self.catalog, &query)?)
    }

    pub(super) fn parsed_item(&mut self, text: &str) -> Result<SelectItem> {
        let item = parse_item(text)?;
        self.note_tables(&item);
        Ok(item)
    }

    fn note_tables(&mut self, tree: &impl Visit) {
        let _ = visit_relations(tree, |name| {
            let parts = name.0.iter().filter_map(|part| Some(part.as_ident()?.value.as_str()));
            self.tables.push(Vec::from_iter(parts).join("."));
            ControlFlow::<()>::Continue(())
        });
        let _ = tree.visit(&mut Deduplicated(&mut self.tables));
    }

    pub(super) fn subquery(&mut self, given: &SubqueryExpression) -> Result<Expr> {
        let subquery = parse_text_query(&format!("SELECT * FROM `{}`", subquery_name(given.plan_id)))?;
        Ok(match given.subquery_type() {
            SubqueryType::Scalar => Expr::Subquery(subquery),
            SubqueryType::Exists => Expr::Exists { subquery, negated: false },
            SubqueryType::In => {
                let mut values = self.expanded(&given.in_subquery_values)?;
                let value = if values.len() == 1 { values.remove(0) } else { Expr::Tuple(values) };
                Expr::InSubquery { expr: Box::new(value), subquery, negated: false }
            }
            SubqueryType::TableArg | SubqueryType::Unknown => return Err(Error::unsupported("a table as an argument")),
        })
    }
}
