//! The DataFrame API. It builds the same logical plans that SQL does.

mod answer;
mod bind;
mod foreach;
mod grouped;
mod order;
mod plan;
mod reader;
mod writer;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, SchemaRef};
use datafusion::logical_expr::{Expr, ExprSchemable, JoinType, LogicalPlan, LogicalPlanBuilder, SortExpr};
use rillway_sql::nodes::{DedupWithinWatermark, Watermark, to_plan};

pub use self::answer::Answer;
pub use self::foreach::ForeachWriter;
pub use self::grouped::{Grouped, Keyed};
pub use self::reader::Reader;
pub use self::writer::StreamWriter;
use crate::functions::col;
use crate::relation::Relation;
use crate::{Error, Result, Session};

/// A query under construction. The same one runs as a stream, through [`write_stream`](Self::write_stream), or as a
/// batch, through [`collect`](Self::collect).
#[derive(Clone)]
pub struct DataFrame {
    pub(crate) session: Session,
    pub(crate) plan: LogicalPlan,
}

impl DataFrame {
    /// Its columns.
    pub fn schema(&self) -> SchemaRef {
        self.plan.schema().inner().clone()
    }

    /// The columns that `columns` compute.
    pub fn select(self, columns: impl IntoIterator<Item = Expr>) -> Result<Self> {
        let columns = self.bind_outputs(columns)?;
        self.then(|plan| plan.project(columns))
    }

    /// The same columns and one more, or with the one of that name replaced.
    pub fn with_column(self, name: &str, value: Expr) -> Result<Self> {
        let mut columns = self.columns();
        match self.plan.schema().fields().iter().position(|field| field.name().eq_ignore_ascii_case(name)) {
            Some(place) => columns[place] = value.unalias().alias(name),
            None => columns.push(value.unalias().alias(name)),
        }
        self.select(columns)
    }

    /// The rows for which `condition` is true.
    pub fn filter(self, condition: Expr) -> Result<Self> {
        let condition = self.bind(condition)?;
        self.then(|plan| plan.filter(condition))
    }

    /// The same rows, whose columns can be named as `name.column`.
    pub fn alias(self, name: &str) -> Result<Self> {
        self.then(|plan| plan.alias(datafusion::common::TableReference::bare(name)))
    }

    /// Makes `column` the event time, with a watermark that stays `delay`, such as `"10 seconds"`, behind it.
    pub fn with_watermark(mut self, column: &str, delay: &str) -> Result<Self> {
        let (time, delay_micros) =
            (self.bind(col(column))?, rillway_time::parse_duration(delay).map_err(Error::refused)?);
        let is_instant = matches!(
            time.get_type(self.plan.schema())?,
            DataType::Timestamp(arrow::datatypes::TimeUnit::Microsecond, _)
        );
        if !is_instant || !matches!(time, Expr::Column(_)) || delay_micros < 0 {
            return Err(Error::Refused(format!(
                "the watermark on `{column}` needs a TIMESTAMP column and a delay that is not negative"
            )));
        }
        let sources = Relation::sources_in(&self.plan);
        let source = Vec::from_iter(sources.iter().map(|source| source.name.as_str())).join(", ");
        self.plan = to_plan(Watermark { input: self.plan, time, delay_micros, source });
        // Late rows are kept as they are here, and found by their source's name.
        if let [only] = &sources[..]
            && only.late_rows.is_some()
        {
            self.session.catalog.replace(&only.name, &rillway_sql::frame::Frame::of(self.plan.clone()))?;
        }
        Ok(self)
    }

    /// The rows joined with those of `other` for which `condition` is true. It has the columns of both.
    pub fn join(mut self, other: Self, kind: JoinType, condition: Expr) -> Result<Self> {
        self.session.adopt_late_rows(&other)?;
        let both = self.plan.schema().join(other.plan.schema())?;
        let condition = bind::bind(condition, &both, self.session.catalog.state())?;
        self.then(|plan| plan.join_on(other.plan, kind, [condition]))
    }

    /// The rows of both, whose columns are matched by position.
    pub fn union(mut self, other: Self) -> Result<Self> {
        self.session.adopt_late_rows(&other)?;
        let mut session = self.session.clone();
        session.catalog.add_plan("left of the union", self.plan)?;
        session.catalog.add_plan("right of the union", other.plan)?;
        let plan = session
            .catalog
            .plan_sql("SELECT * FROM `left of the union` UNION ALL SELECT * FROM `right of the union`")?;
        Ok(Self { plan, ..self })
    }

    /// Each distinct row once.
    pub fn distinct(self) -> Result<Self> {
        self.then(LogicalPlanBuilder::distinct)
    }

    /// The first row to come for each value of `columns`.
    pub fn drop_duplicates(self, columns: &[&str]) -> Result<Self> {
        let (keys, all) = (self.bind_names(columns)?, self.columns());
        self.then(|plan| plan.distinct_on(keys, all, None))
    }

    /// The same, where a value is forgotten once the watermark is its delay past its first row.
    pub fn drop_duplicates_within_watermark(self, columns: &[&str]) -> Result<Self> {
        let keys = self.bind_names(columns)?;
        Ok(Self { plan: to_plan(DedupWithinWatermark { input: self.plan, keys }), ..self })
    }

    /// The rows in `order`, such as `col("total").sort(false, false)`.
    pub fn order_by(self, order: impl IntoIterator<Item = SortExpr>) -> Result<Self> {
        let order = order
            .into_iter()
            .map(|sort| Ok(sort.with_expr(self.bind(sort.expr.clone())?)))
            .collect::<Result<Vec<_>>>()?;
        self.then(|plan| plan.sort(order))
    }

    /// The first `rows` rows.
    pub fn limit(self, rows: usize) -> Result<Self> {
        self.then(|plan| plan.limit(0, Some(rows)))
    }

    /// The answer of a SQL `query`, in which these rows are the table `this`.
    pub fn sql(self, query: &str) -> Result<Self> {
        let mut catalog = self.session.catalog.clone();
        catalog.add_plan("this", self.plan)?;
        Ok(Self { plan: catalog.plan_sql(query)?, ..self })
    }

    /// Groups rows by `keys`, to aggregate them.
    pub fn group_by(self, keys: impl IntoIterator<Item = Expr>) -> Grouped {
        Grouped::new(self, keys.into_iter().collect())
    }

    /// Groups rows by `keys`, to run a stateful function on them. `name` names its state in the checkpoint.
    pub fn group_by_key(self, name: &str, keys: impl IntoIterator<Item = Expr>) -> Keyed {
        Keyed::new(self, name, keys.into_iter().collect())
    }

    /// Says where the rows go. `name` names the query, and its folder in a checkpoint.
    pub fn write_stream(self, name: &str) -> StreamWriter {
        StreamWriter::new(self, name)
    }

    /// The answer over all that the sources hold now.
    pub async fn collect(&self) -> Result<Vec<RecordBatch>> {
        crate::batch::collect(&self.session.catalog, &self.plan).await
    }

    fn then(
        self,
        step: impl FnOnce(LogicalPlanBuilder) -> datafusion::error::Result<LogicalPlanBuilder>,
    ) -> Result<Self> {
        let plan = step(LogicalPlanBuilder::from(self.plan)).and_then(LogicalPlanBuilder::build);
        Ok(Self { plan: plan.map_err(|error| Error::refused(Error::from(error)))?, ..self })
    }

    fn columns(&self) -> Vec<Expr> {
        self.plan.schema().columns().into_iter().map(Expr::Column).collect()
    }

    fn bind(&self, expr: Expr) -> Result<Expr> {
        Ok(bind::bind(expr, self.plan.schema(), self.session.catalog.state())?)
    }

    fn bind_names(&self, columns: &[&str]) -> Result<Vec<Expr>> {
        columns.iter().map(|name| self.bind(col(name))).collect()
    }

    fn bind_outputs(&self, exprs: impl IntoIterator<Item = Expr>) -> Result<Vec<Expr>> {
        exprs
            .into_iter()
            .map(|expr| Ok(bind::bind_output(expr, self.plan.schema(), self.session.catalog.state())?))
            .collect()
    }
}
