//! The statements of a job file.

use std::fmt;

use datafusion::sql::sqlparser::ast::{self, Ident};

/// A job file, parsed but not yet planned.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Job {
    /// The statements, in the order of the file.
    pub statements: Vec<Statement>,
}

/// One statement of a job file.
#[derive(Debug, Clone)]
pub enum Statement {
    /// `CREATE SOURCE`: an unbounded table.
    Source(Relation),
    /// `CREATE TABLE`: a static one.
    Table(Relation),
    /// `CREATE SINK`.
    Sink(Sink),
    /// `CREATE VIEW`.
    View(View),
    /// `INSERT INTO`.
    Insert(Insert),
    /// `SET key = value`. `SET TIME ZONE` has the key `time_zone`.
    Set {
        /// The setting's name.
        key: String,
        /// Its value, as text.
        value: String,
        /// Where its name is.
        place: String,
    },
}

/// The declaration of a source or a table.
#[derive(Clone)]
pub struct Relation {
    /// The name, as spelled.
    pub name: String,
    /// The `WITH` options in order, each value as text.
    pub options: Vec<(String, String)>,
    /// The columns of `PRIMARY KEY`, spelled as they were declared; empty without one.
    pub primary_key: Vec<String>,
    /// Where its name is, such as `job.sql line 3, column 15`.
    pub place: String,
    /// Where its parts are: each option by its key in lower case, and each of the clauses `WATERMARK`, `JOIN`,
    /// `GROUP BY`, `ORDER BY`, `LIMIT`, `DISTINCT` and `OVER` by those words.
    pub parts: Vec<(String, String)>,
    pub(crate) file: String,
    pub(crate) columns: Vec<ColumnDeclaration>,
    pub(crate) watermark: Option<WatermarkDeclaration>,
}

#[derive(Debug, Clone)]
pub(crate) struct ColumnDeclaration {
    pub(crate) name: Ident,
    pub(crate) kind: ColumnKind,
}

#[derive(Debug, Clone)]
pub(crate) enum ColumnKind {
    Stored { data_type: String, nullable: bool, metadata_key: Option<String> },
    Computed(Box<ast::Expr>),
}

#[derive(Debug, Clone)]
pub(crate) struct WatermarkDeclaration {
    pub(crate) column: Ident,
    pub(crate) delay_micros: i64,
}

/// The declaration of a sink.
#[derive(Clone)]
#[non_exhaustive]
pub struct Sink {
    /// The name, as spelled.
    pub name: String,
    /// The `WITH` options in order, each value as text.
    pub options: Vec<(String, String)>,
    /// Where the name is.
    pub place: String,
    /// See [`Relation::parts`].
    pub parts: Vec<(String, String)>,
}

/// A named query.
#[derive(Debug, Clone)]
pub struct View {
    /// The name, as spelled.
    pub name: String,
    /// Where the name is.
    pub place: String,
    /// See [`Relation::parts`].
    pub parts: Vec<(String, String)>,
    pub(crate) file: String,
    pub(crate) columns: Vec<Ident>,
    pub(crate) query: Box<ast::Query>,
}

/// A query and the sink that takes its rows.
#[derive(Debug, Clone)]
pub struct Insert {
    /// The sink's name, as spelled here.
    pub sink: String,
    /// Where the name is.
    pub place: String,
    /// See [`Relation::parts`].
    pub parts: Vec<(String, String)>,
    pub(crate) file: String,
    pub(crate) query: Box<ast::Query>,
}

/// Values may be secrets, so `Debug` shows only the keys.
fn keys(options: &[(String, String)]) -> Vec<&str> {
    options.iter().map(|(key, _)| key.as_str()).collect()
}

impl fmt::Debug for Relation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Relation")
            .field("name", &self.name)
            .field("options", &keys(&self.options))
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for Sink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sink").field("name", &self.name).field("options", &keys(&self.options)).finish_non_exhaustive()
    }
}
