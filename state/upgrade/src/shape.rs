//! What a commit records of each table and each sink, so that a later version of the query can judge them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use serde::{Deserialize, Serialize};

use crate::{Meaning, stored_type};

/// One column of state.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Column {
    /// Its name for people. That of a column which only the engine reads starts with `_`.
    pub name: String,
    /// Its type.
    #[serde(rename = "type", with = "stored_type")]
    pub kind: DataType,
    /// What it holds.
    pub meaning: Meaning,
    /// Whether it follows from the others or is bookkeeping, so that nothing is lost with it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_derived: bool,
    /// What the stored rows get, if they lack it.
    #[serde(skip)]
    pub start: Start,
}

/// What a column that is new holds in the rows that were stored without it.
#[derive(Debug, Clone)]
pub enum Start {
    /// Nothing would be right, for this reason.
    Never(&'static str),
    /// Null.
    Null,
    /// Null, if an operator upstream starts it so. Only then will a row that is taken back equal the stored one.
    AsUpstream,
    /// This one value, which is an aggregate's state before any row.
    Empty(ArrayRef),
    /// The time in the table's column at this place, plus this many microseconds.
    After(usize, i64),
    /// The time of the restart, plus this many microseconds.
    FromNow(i64),
}

impl Default for Start {
    fn default() -> Self {
        Self::Never("the stored rows lack it, and it cannot be worked out from them")
    }
}

/// Something about an operator, apart from its columns, that its state depends on.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Term {
    /// What it is, as a phrase.
    pub about: String,
    /// Its value.
    pub meaning: Meaning,
}

/// The rows that a table is made from.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Input {
    /// The sources that they come from.
    pub sources: BTreeSet<String>,
    /// A digest of the filters on their way. It only tells like operators apart.
    pub filters: String,
    /// What must stay as it is for the stored rows to be of use. A later version may add to it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub relies_on: Vec<Term>,
    /// What the stored rows are good for. A later version may ask for less, and not for more.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub serves: Vec<Term>,
    /// Whether some are taken back.
    #[serde(skip)]
    pub retracts: bool,
    /// Whether the order of their columns breaks ties between rows that were yielded.
    #[serde(skip)]
    pub breaks_ties: bool,
}

/// A table of state. Its columns are the key, then the id, then the values.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TableShape {
    /// Its operator's kind, such as `aggregate` or `join`.
    pub kind: String,
    /// Which of the operator's tables it is, such as `left`. It is empty for the only one.
    pub part: String,
    /// What it is made from.
    pub input: Input,
    /// Its columns.
    pub columns: Vec<Column>,
    /// How many of the first columns its operator groups by.
    pub group_columns: usize,
    /// How many make the key.
    pub key_columns: usize,
    /// How many after the key tell its rows apart.
    pub id_columns: usize,
    /// How many decide the key group.
    pub routing_columns: usize,
    /// The column by which rows expire.
    pub expiry_column: Option<usize>,
}

impl TableShape {
    /// Its columns' names and types.
    pub fn schema(&self) -> SchemaRef {
        let fields = self.columns.iter().map(|column| Field::new(&column.name, column.kind.clone(), true));
        Arc::new(Schema::new(Fields::from_iter(fields)))
    }

    pub(crate) fn identity_columns(&self) -> usize {
        self.key_columns + self.id_columns
    }

    /// Whether it holds each distinct row once, followed by how often it occurs.
    pub(crate) fn counts_rows(&self) -> bool {
        self.columns.get(self.identity_columns()).is_some_and(|column| column.is_derived && column.name == "_count")
    }
}

/// The rows that a sink gets in changelog mode, of which some will be deleted.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Changelog {
    /// Which of the rows that may be taken back reach it.
    pub selection: Meaning,
    /// What each column holds, by name.
    pub columns: BTreeMap<String, Meaning>,
}

/// The columns that a sink gets, and so those of the rows that are staged for it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Output {
    /// A struct of the columns.
    #[serde(with = "stored_type")]
    row: DataType,
    /// Sets of columns, each of which identifies a row.
    pub keys: Vec<Vec<usize>>,
}

impl Output {
    /// Rows of `schema`.
    pub fn new(schema: &Schema, keys: Vec<Vec<usize>>) -> Self {
        Self { row: DataType::Struct(schema.fields().clone()), keys }
    }

    /// Their columns.
    pub fn schema(&self) -> SchemaRef {
        Arc::new(Schema::new(if let DataType::Struct(fields) = &self.row { fields.clone() } else { Fields::empty() }))
    }
}
