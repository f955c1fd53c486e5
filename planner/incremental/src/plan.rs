//! The incremental plan: a tree from scans to the sink, in which every column is known by its position.
//!
//! Rows move through it in chunks that are all inserts or all retractions, so stateless steps treat both alike and
//! an append-only plan pays nothing for retractions.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::common::NullHandling;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_expr::PhysicalExpr;
use rillway_connector::OutputMode;
pub use rillway_sql::window::MAX_WINDOWS_AT_ONCE;
use rillway_upgrade::Changelog;

use crate::operation::Stateful;

/// A compiled expression.
pub type Expression = Arc<dyn PhysicalExpr>;

/// How to keep a query's answer current.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Plan {
    /// The node whose rows go to the sink.
    pub root: Node,
    /// What those rows mean.
    pub mode: OutputMode,
    /// Sets of columns, each of which is known to identify a row of the result. The most natural one comes first.
    pub keys: Vec<Vec<usize>>,
    /// Why a row may leave the result and yet stay in the sink, if one may. This is so only in update mode.
    pub stale_rows: Option<String>,
    /// What the sink gets, if that includes deletes.
    pub changelog: Option<Changelog>,
    /// Why running epochs again might not rebuild the same state, if it might not.
    pub unrepeatable: Option<String>,
    /// The sources that are read, by name.
    pub sources: BTreeMap<String, SourceUse>,
    /// The batch queries over static tables that [`TableJoin`]s and seeds refer to.
    pub tables: Vec<LogicalPlan>,
    /// For each source whose late rows are kept, the branch that picks them out.
    pub late_rows: BTreeMap<String, Node>,
}

impl Plan {
    /// The stateful nodes, each after those that feed it.
    pub fn stateful(&self) -> Vec<(&Node, &Stateful)> {
        fn visit<'a>(node: &'a Node, found: &mut Vec<(&'a Node, &'a Stateful)>) {
            node.inputs.iter().for_each(|input| visit(input, found));
            if let Kind::Stateful(stateful) = &node.kind {
                found.push((node, stateful));
            }
        }
        let mut found = Vec::new();
        visit(&self.root, &mut found);
        found
    }
}

/// What a plan needs of one source. It is read once an epoch, however many scans name it.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct SourceUse {
    /// The columns to read, as rising indices into the source's schema.
    pub columns: Vec<usize>,
    /// Its watermark's delay in microseconds, if it has a watermark.
    pub delay: Option<i64>,
    /// Whether its batches end in a column `_op` that tells inserts from deletes.
    pub is_changelog: bool,
    /// Whether its inserts and deletes must keep their order among each other.
    pub is_ordered: bool,
}

/// A node of the plan.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Node {
    /// What it does.
    pub kind: Kind,
    /// The nodes that feed it.
    pub inputs: Vec<Node>,
    /// The columns that it yields.
    pub schema: SchemaRef,
    /// What `explain` calls it. A node that only arranges columns for the next has no label.
    pub label: Option<String>,
}

/// What a node does.
#[derive(Debug, Clone)]
pub enum Kind {
    /// Yields the new rows of the source of this name.
    Scan(String),
    /// Yields the rows of the batch query at this place in [`Plan::tables`], in epoch 0.
    Seed(usize),
    /// Yields the rows of all its inputs.
    Union,
    /// Turns each batch into others, and remembers nothing.
    Step(Step),
    /// Brings rows together by key, and sees a whole epoch of them at once.
    Stateful(Box<Stateful>),
}

/// A stateless step.
#[derive(Debug, Clone)]
pub enum Step {
    /// Notes the greatest event time in this column, for the watermark of the source being read.
    Watermark(usize),
    /// Computes new columns.
    Project(Vec<Expression>),
    /// Keeps the rows for which `predicate` is true.
    Filter {
        /// The condition.
        predicate: Expression,
        /// The columns to yield.
        output: Vec<usize>,
    },
    /// Yields each row once for each of several projections.
    Expand(Vec<Vec<Expression>>),
    /// Yields a row for each item of the lists, side by side, and a column for each field of the structs.
    Unnest {
        /// The list columns.
        lists: Vec<usize>,
        /// The struct columns.
        structs: Vec<usize>,
        /// What a null or empty list yields.
        nulls: NullHandling,
    },
    /// Joins with a static table.
    TableJoin(Box<TableJoin>),
    /// Turns retractions into inserts with these columns negated, so that sums over them go down.
    Negate(Vec<usize>),
    /// Drops retractions, where each is followed by the row that replaces it.
    KeepInserts,
    /// Keeps only the rows that the query drops as late.
    Late {
        /// The event time.
        column: usize,
        /// When a row is late.
        rule: Lateness,
    },
}

/// When a source's row is late for the first operator that heeds its time.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Lateness {
    /// The row is late if any of these windows that holds it has closed. Without them, if the watermark has reached it.
    pub windows: Option<Windows>,
    /// How far that operator's watermark is behind the query's, in microseconds.
    pub lag: i64,
}

/// Windows of one size that start at regular times, all in microseconds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Windows {
    /// A window's length.
    pub size: i64,
    /// The time from one start to the next.
    pub slide: i64,
    /// The start of one of them.
    pub offset: i64,
}

impl Windows {
    /// The last end of a window at or before `time`.
    pub fn last_end(self, time: i64) -> i64 {
        let past = (i128::from(time) - i128::from(self.offset) - i128::from(self.size)).rem_euclid(self.slide.into());
        time.saturating_sub(past as i64)
    }
}

/// One of a join's two inputs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Side {
    /// The first input. In a join with a table, the stream.
    Left,
    /// The second input.
    Right,
}

/// Which rows a join yields.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum JoinKind {
    /// The matching pairs.
    Inner,
    /// The pairs, and the left rows without a match.
    Left,
    /// The pairs, and the right rows without a match.
    Right,
    /// The pairs, and all rows without a match.
    Full,
    /// The left rows with a match.
    Semi,
    /// The left rows without a match.
    Anti,
    /// Every left row, with one right column that says whether it has a match.
    Mark,
}

impl JoinKind {
    /// Whether it yields the matching pairs.
    pub fn yields_pairs(self) -> bool {
        matches!(self, Self::Inner | Self::Left | Self::Right | Self::Full)
    }

    /// Whether it yields the rows of `side` that have no match.
    pub fn yields_unmatched(self, side: Side) -> bool {
        matches!((self, side), (Self::Full, _) | (Self::Left | Self::Anti, Side::Left) | (Self::Right, Side::Right))
    }
}

/// How a join tests a pair of rows with equal keys, and what it yields of it.
#[derive(Debug, Clone)]
pub struct Pairing {
    /// Which rows it yields.
    pub kind: JoinKind,
    /// Whether a null key matches a null key.
    pub nulls_match: bool,
    /// What a pair must also satisfy.
    pub condition: Option<Condition>,
    /// The columns to yield.
    pub output: Vec<(Side, usize)>,
}

/// A test of a pair of rows.
#[derive(Debug, Clone)]
pub struct Condition {
    /// The test, over a batch of just `columns`.
    pub predicate: Expression,
    /// The columns that it reads.
    pub columns: Vec<(Side, usize)>,
    /// Their schema.
    pub schema: SchemaRef,
}

/// A join of a stream, on the left, with a static table.
#[derive(Debug, Clone)]
pub struct TableJoin {
    /// The table's place in [`Plan::tables`].
    pub table: usize,
    /// The key of a stream row. Without one, every pair is tested.
    pub stream_keys: Vec<Expression>,
    /// The key of a table row.
    pub table_keys: Vec<Expression>,
    /// The rest of the join.
    pub pairing: Pairing,
}
