//! Aggregates, and the turning of rows into columns and back.

use arrow::array::AsArray;
use arrow::datatypes::DataType;
use datafusion::sql::sqlparser::ast::{self, BinaryOperator, Expr, GroupByWithModifier, Ident, SelectItem};
use rillway_sql::frame::{Column, Frame};

use super::lineage::Node;
use super::literal::literal;
use super::step::Step;
use super::syntax::{aliased, ascending, binary, call, cast, function, kept, null, number, text};
use super::translator::Translator;
use super::{Error, Result, required};
use crate::proto::aggregate::GroupType;
use crate::proto::{Aggregate, Unpivot};

/// The most columns that a pivot makes of the values that it finds, as in Spark.
const PIVOT_VALUES: usize = 10_000;

impl Step<'_> {
    pub(super) fn aggregate(&mut self, given: &Aggregate) -> Result<Frame> {
        let (keys, values) = (self.items(&given.grouping_expressions)?, self.items(&given.aggregate_expressions)?);
        let modifier = match given.group_type() {
            GroupType::Rollup => Some(GroupByWithModifier::Rollup),
            GroupType::Cube => Some(GroupByWithModifier::Cube),
            GroupType::GroupingSets => {
                let sets = given.grouping_sets.iter().map(|set| self.expanded(&set.grouping_set));
                Some(GroupByWithModifier::GroupingSets(Expr::GroupingSets(sets.collect::<Result<_>>()?)))
            }
            GroupType::Unspecified | GroupType::Groupby | GroupType::Pivot => None,
        };
        Ok(self.input(0)?.aggregate(self.catalog, keys, modifier, values)?)
    }

    pub(super) fn unpivot(&mut self, given: &Unpivot) -> Result<Frame> {
        let (input, ids) = (self.input(0)?, self.items(&given.ids)?);
        let kept_columns = input.select(self.catalog, &ids)?.columns()?;
        let values = match &given.values {
            Some(listed) => self.items(&listed.values)?,
            None => {
                let others = input.columns()?.into_iter().filter(|it| kept_columns.iter().all(|id| id.id != it.id));
                kept(&Vec::from_iter(others))
            }
        };
        if values.is_empty() {
            return Err(Error::analysis("UNPIVOT_REQUIRES_VALUE_COLUMNS", "unpivot() needs a column that is no id"));
        }
        let wide = input.select(self.catalog, &[ids, values].concat())?;
        let mut ids = wide.columns()?;
        let values = ids.split_off(kept_columns.len());
        let pairs = values.iter().flat_map(|value| [text(&value.name), value.reference()]);
        let rows = SelectItem::ExprWithAliases {
            expr: call("stack", [number(values.len())].into_iter().chain(pairs)),
            aliases: vec![Ident::new(&given.variable_column_name), Ident::new(&given.value_column_name)],
        };
        Ok(wide.select(self.catalog, &[kept(&ids), vec![rows]].concat())?)
    }
}

impl Translator<'_> {
    /// Aggregates by the keys and the pivot, and then gives each value of the pivot its own columns.
    pub(super) async fn pivot(&mut self, given: &Aggregate, inputs: &[Node]) -> Result<Frame> {
        let pivot = required(given.pivot.as_ref(), "a pivot")?;
        let mut step = self.step(inputs);
        let mut keys = step.items(&given.grouping_expressions)?;
        let (input, values) = (step.input(0)?.clone(), step.items(&given.aggregate_expressions)?);
        keys.push(aliased(step.expr(pivot.col.as_ref())?, "pivot"));
        let count = values.len();
        let long = input.aggregate(&self.catalog, keys, None, values)?;
        let mut keys = long.columns()?;
        let results = keys.split_off(keys.len().saturating_sub(count));
        let by = required(keys.pop().as_ref(), "a pivot")?.clone();

        let mut headings = Vec::new();
        for value in &pivot.values {
            let value = literal(value, self.catalog.time_zone())?;
            let named = input.select(&self.catalog, &[SelectItem::UnnamedExpr(value.clone())])?.columns()?;
            headings.extend(named.into_iter().map(|named| (named.name, value.clone())));
        }
        if headings.is_empty() {
            headings = self.values_of(&long, &by).await?;
        }
        let mut cells = Vec::new();
        for (heading, value) in headings {
            let is_own = binary(by.reference(), BinaryOperator::Spaceship, cast(value, &by.data_type));
            for result in &results {
                let filter = Some(Box::new(is_own.clone()));
                let cell = Expr::Function(ast::Function { filter, ..function("first", [result.reference()], false) });
                cells.push(aliased(
                    cell,
                    &if count == 1 { heading.clone() } else { format!("{heading}_{}", result.name) },
                ));
            }
        }
        Ok(long.aggregate(&self.catalog, kept(&keys), None, cells)?)
    }

    /// The distinct values of `column` in order, each with its heading.
    async fn values_of(&self, rows: &Frame, column: &Column) -> Result<Vec<(String, Expr)>> {
        let values = rows.select(&self.catalog, &kept(std::slice::from_ref(column)))?.distinct()?;
        let values = values.sort(&self.catalog, &[ascending(column.reference())])?;
        let texts = values.select(&self.catalog, &[aliased(cast(column.reference(), &DataType::Utf8), "text")])?;
        let texts = self.collect(&texts.limit(0, Some(PIVOT_VALUES + 1))?, "a pivot without its values").await?;
        if texts.num_rows() > PIVOT_VALUES {
            return Err(Error::invalid(format!("the pivot has more than {PIVOT_VALUES} values. List the wanted ones")));
        }
        let texts = texts.column(0).as_string::<i32>().iter();
        Ok(texts.map(|value| (value.unwrap_or("null").to_owned(), value.map_or_else(null, text))).collect())
    }
}
