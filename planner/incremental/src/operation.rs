//! The stateful nodes of a plan. The input of each starts with its key, which has at least one column.

use std::any::Any;
use std::fmt::Debug;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::physical_expr::PhysicalSortExpr;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::window::WindowExpr;
use rillway_connector::LookupTable;

use crate::Shape;
use crate::plan::{Expression, Pairing, Step, TableJoin, Windows};

/// A node that brings rows together by key.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Stateful {
    /// The name of its state's folders, which follows from what it groups and not from its place in the plan.
    pub name: String,
    /// What the state holds for each key, for people.
    pub layout: String,
    /// What its state means, by which a changed query knows what it can take over.
    pub shape: Shape,
    /// How many of the input's first columns are the key.
    pub keys: usize,
    /// How many of those choose the partition. With none, the first partition gets every row.
    pub routing: usize,
    /// What it computes.
    pub operation: Operation,
    /// What it keeps and what frees that, for people. Empty if it keeps nothing between epochs.
    pub kept: Vec<Kept>,
}

/// Something that a node keeps between epochs.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Kept {
    /// What it is.
    pub what: String,
    /// What frees it, or `None` if nothing does.
    pub freed: Option<String>,
}

/// What frees a row of state.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Release {
    /// Nothing.
    Never,
    /// The watermark, once it is `lag` microseconds past the row's time. Input that old is late.
    Watermark {
        /// How far the operators upstream hold the watermark back.
        lag: i64,
    },
    /// The clock, once the row has not been written for this many microseconds.
    Idle(i64),
}

/// When a group's result is yielded.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Emit {
    /// Once, when the watermark closes it.
    Final,
    /// In each epoch that brings it input.
    Upsert,
    /// Whenever it changes, after a retraction of the last one.
    Retract,
    /// In every epoch.
    Snapshot,
}

/// What a stateful node computes.
#[derive(Debug, Clone)]
pub enum Operation {
    /// See [`Aggregate`].
    Aggregate(Aggregate),
    /// See [`Session`].
    Session(Session),
    /// See [`Dedup`].
    Dedup(Dedup),
    /// See [`Join`].
    Join(Join),
    /// See [`TemporalJoin`].
    TemporalJoin(TemporalJoin),
    /// See [`LookupJoin`].
    Lookup(Box<LookupJoin>),
    /// See [`Regroup`].
    Regroup(Regroup),
    /// See [`Running`].
    Running(Running),
    /// Yields a slice of the stream's rows, without the key.
    Limit(Slice),
    /// Keeps the rows that are inserted and not retracted, and yields them all in every epoch, without the key.
    Materialize,
    /// Yields a slice of this epoch's rows in order, without the key.
    Sort(Vec<PhysicalSortExpr>, Slice),
    /// Cancels this epoch's inserts against its retractions, and yields the rest as inserts without the key and with
    /// a last column of `-` or `+`, retractions first.
    Net,
    /// A user's operator, which the planner passes on unopened.
    Custom(Custom),
}

/// `OFFSET` and `LIMIT`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Slice {
    /// How many rows to pass over.
    pub skip: usize,
    /// How many to yield after those, at most.
    pub fetch: Option<usize>,
}

/// One aggregate function and its arguments.
#[derive(Debug, Clone)]
pub struct Call {
    /// The function.
    pub function: Arc<AggregateFunctionExpr>,
    /// Its `FILTER`.
    pub filter: Option<Expression>,
}

/// Aggregates inserts by key. It yields the key and then each call's value.
///
/// Under [`Release::Watermark`], and with `panes`, the key's last column is the group's time.
#[derive(Debug, Clone)]
pub struct Aggregate {
    /// The aggregates.
    pub calls: Vec<Call>,
    /// If set, the input's time is a row's own, and the row counts in each of these windows that holds it. The
    /// output's time is the window's end.
    pub panes: Option<Windows>,
    /// A call whose value is how many rows the group has left. A group without any ceases to exist.
    pub row_count: Option<usize>,
    /// Whether the query has no key, so that its one group exists before any row does.
    pub is_global: bool,
    /// When groups are yielded.
    pub emit: Emit,
    /// What frees them.
    pub release: Release,
}

/// Aggregates inserts by key and session. After the key, the input has each row's start and end. It yields the key,
/// the session's start and end, and each call's value.
#[derive(Debug, Clone)]
pub struct Session {
    /// The aggregates.
    pub calls: Vec<Call>,
    /// When sessions are yielded.
    pub emit: Emit,
    /// What frees them.
    pub release: Release,
}

/// Yields the first row of each key, whole.
#[derive(Debug, Clone)]
pub struct Dedup {
    /// The column by which rows are late, and how far the watermark is held back for it.
    pub time: Option<(usize, i64)>,
    /// How long past its first row's time the watermark must be to free a key.
    pub retention: i64,
    /// Whether to yield later rows too, with a last column that is true for first rows.
    pub marks: bool,
    /// What frees keys.
    pub release: Release,
}

/// Joins two streams. After the key, each input has the time that bounds the join, or a null.
#[derive(Debug, Clone)]
pub struct Join {
    /// The left input, then the right.
    pub sides: [JoinSide; 2],
    /// The least and the greatest that a match's right time can be past its left time, if the condition bounds that.
    pub band: Option<(i64, i64)>,
    /// Whether a row without a match is yielded at once and retracted if one comes, rather than when it is freed.
    pub is_eager: bool,
    /// The rest of the join.
    pub pairing: Pairing,
}

/// How a join keeps the rows of one input.
#[derive(Debug, Clone, Copy)]
pub struct JoinSide {
    /// Whether the input has retractions.
    pub retracts: bool,
    /// How far the watermark is held back for this input's time, if rows behind it are late.
    pub late_lag: Option<i64>,
    /// How long past a row's time the watermark must be to free it.
    pub retention: i64,
    /// What frees rows.
    pub release: Release,
}

/// Joins each left row with the version of the right row of its key that held at its time. After the key, each input
/// has its time.
#[derive(Debug, Clone)]
pub struct TemporalJoin {
    /// How far the watermark is held back.
    pub lag: i64,
    /// The rest of the join.
    pub pairing: Pairing,
}

/// Joins each row, without the key, with what an outside service has for its key. It keeps nothing between epochs.
#[derive(Debug, Clone)]
pub struct LookupJoin {
    /// The service.
    pub table: LookupTable,
    /// The columns of its answers that are used.
    pub columns: Vec<usize>,
    /// The steps that make those the table's side of the join, each with the schema that it yields.
    pub steps: Vec<(Step, SchemaRef)>,
    /// The schema of that side.
    pub rows_of_table: SchemaRef,
    /// The join.
    pub join: TableJoin,
}

/// Keeps each key's rows, and computes a key's result anew when they change.
///
/// Under [`Release::Watermark`] the key's last column is the group's time.
#[derive(Debug, Clone)]
pub struct Regroup {
    /// What is computed of a key's rows.
    pub function: GroupFunction,
    /// [`Emit::Final`] or [`Emit::Retract`].
    pub emit: Emit,
    /// What frees keys.
    pub release: Release,
}

/// A function of all the rows of a key.
#[derive(Debug, Clone)]
pub enum GroupFunction {
    /// One row: the key and then each call's value.
    Aggregate {
        /// The aggregates.
        calls: Vec<Call>,
        /// Whether the query has no key, so that its one group exists even without rows.
        is_global: bool,
        /// Whether repeating a row could change a value.
        counts_repeats: bool,
    },
    /// Each row, followed by each function's value.
    Over {
        /// The order within a key. Ties are broken by the rest of the row.
        order: Vec<PhysicalSortExpr>,
        /// The window functions.
        functions: Vec<Arc<dyn WindowExpr>>,
        /// If set, the only function is a rank, and rows that rank after this are left out.
        top: Option<u64>,
        /// Set if rows that are left out can never return, and so need not be kept.
        prunes: Option<Ranking>,
    },
}

/// How rows that the order does not tell apart are ranked.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ranking {
    /// One after the other: 1, 2, 3.
    RowNumber,
    /// Alike, with a gap after them: 1, 1, 3.
    Rank,
    /// Alike, with no gap: 1, 1, 2.
    DenseRank,
}

/// Holds rows until the watermark reaches them, and then yields each, in order, followed by each function's value.
/// After the key, the input has its time.
#[derive(Debug, Clone)]
pub struct Running {
    /// The order within a key, which starts with the time. Ties are broken by the rest of the row.
    pub order: Vec<PhysicalSortExpr>,
    /// The window functions.
    pub functions: Vec<RunningFunction>,
    /// How many of a key's last rows the [`RunningFunction::Recent`] functions reach back to.
    pub reach_rows: usize,
    /// How many microseconds they reach back.
    pub reach_time: Option<i64>,
    /// How far the watermark is held back.
    pub lag: i64,
    /// What frees a key's totals and last rows.
    pub release: Release,
}

/// A window function that never looks ahead.
#[derive(Debug, Clone)]
pub enum RunningFunction {
    /// One that looks back a bounded way.
    Recent(Arc<dyn WindowExpr>),
    /// `row_number` or `rank`, which go on from the number of earlier rows.
    Rank(Arc<dyn WindowExpr>),
    /// `dense_rank`, which goes on from its last value.
    DenseRank(Arc<dyn WindowExpr>),
    /// An aggregate of all earlier rows and this one.
    Total {
        /// The aggregate.
        call: Call,
        /// Whether it includes the later rows that tie with this one.
        includes_ties: bool,
    },
}

/// A user's operator.
#[derive(Debug, Clone)]
pub struct Custom {
    /// Whatever the executor needs to run it.
    pub logic: Arc<dyn CustomLogic>,
    /// The input's event time, if it has one.
    pub time: Option<usize>,
    /// How far the watermark is held back.
    pub lag: i64,
}

/// What a user's operator is made from. The operators crate knows the types that implement it.
pub trait CustomLogic: Any + Debug + Send + Sync {}
