//! Spark Connect's relations as logical plans.
//!
//! Expressions become the syntax trees of SQL, and each relation a step of a [`Frame`], so the one binder decides
//! what they mean.

mod call;
mod columns;
mod error;
mod event_time;
mod expression;
mod grouping;
mod lineage;
mod literal;
mod missing;
mod rows;
mod sets;
mod show;
mod sql;
mod statistics;
mod step;
mod syntax;
mod translator;
pub(crate) mod types;

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::logical_expr::Expr;
use rillway::{DataFrame, Session};
use rillway_python::Udf;
use rillway_sql::frame::Frame;

pub(crate) use self::error::{Error, Kind, Result};
use self::translator::Translator;
use crate::proto;

/// A relation, planned.
#[derive(Clone)]
pub(crate) struct Planned {
    /// A name that repeats is numbered here.
    pub(crate) rows: DataFrame,
    /// The columns as Spark reports them, where a name may repeat.
    pub(crate) schema: SchemaRef,
}

/// What a relation needs of the session that it is planned in.
#[async_trait]
pub(crate) trait Resolver: Send + Sync {
    /// Its functions and time zone.
    fn session(&self) -> Session;

    /// The rows of a source, a table, a catalog's listing or a client's own data. Asked once for each plan id.
    async fn leaf(&self, relation: &proto::Relation) -> Result<DataFrame>;

    /// The table or view that SQL calls `name`, if there is one.
    async fn table(&self, name: &str) -> Result<Option<DataFrame>>;

    /// A Python function that an expression calls.
    fn function(&self, function: &proto::CommonInlineUserDefinedFunction) -> Result<Udf>;

    /// The rows that the Python function of `relation` makes of `inputs`.
    async fn apply(&self, relation: &proto::Relation, inputs: Vec<Input>) -> Result<DataFrame>;

    /// All of `rows`, for a relation whose columns or text depend on them.
    async fn collect(&self, rows: &DataFrame) -> Result<Vec<RecordBatch>> {
        Ok(rows.collect().await?)
    }
}

/// Rows for a Python function.
pub(crate) struct Input {
    pub(crate) rows: DataFrame,
    /// What they are grouped by, under Spark's names.
    pub(crate) keys: Vec<Expr>,
    /// The column that has a watermark.
    pub(crate) event_time: Option<String>,
}

/// Plans `relation`. One whose columns or text depend on its rows, such as a pivot or `show`, reads them now.
pub(crate) async fn translate(relation: &proto::Relation, resolver: &dyn Resolver) -> Result<Planned> {
    let mut translator = Translator::new(resolver);
    let frame: Arc<Frame> = translator.relation(relation).await?.frame;
    let plan = frame.plan()?;
    Ok(Planned { schema: Arc::new(frame.schema(&plan)), rows: translator.session.frame(plan) })
}

/// A part that the protocol lets a message leave out, and that no client does.
fn required<'a, T>(part: Option<&'a T>, what: &str) -> Result<&'a T> {
    part.ok_or_else(|| Error::invalid(format!("the plan lacks {what}, or has a kind of it that is not supported")))
}
