//! Named tables. Each is a Delta table in the folder `tables` of the server's directory, which is all the catalog.

use std::path::{Path, PathBuf};

use rillway::{DataFrame, OutputMode};
use rillway_functions::type_name;

use crate::io::{Options, SaveMode, Target};
use crate::plan::{Error, Resolver, Result};
use crate::replace::{aside, hide, replace};
use crate::resolver::Request;
use crate::session::Session;
use crate::status::failure;
use crate::views;

const MAX_NAME_BYTES: usize = 128;

pub(crate) struct Table {
    pub(crate) name: String,
    folder: PathBuf,
}

fn root(session: &Session) -> Result<PathBuf> {
    let dir = session.host.server.dir().ok_or_else(|| Error::unsupported("a table on a server with no directory"))?;
    Ok(dir.join("tables"))
}

fn trouble(folder: &Path) -> impl Fn(std::io::Error) -> Error {
    move |error| failure("FAILED_TABLE_OPERATION", format!("cannot change {}: {error}", folder.display()))
}

pub(crate) fn quoted(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

impl Table {
    /// The table `name`, which need not exist.
    pub(crate) fn new(session: &Session, name: &str) -> Result<Self> {
        let name = views::key(name);
        if let Some((database, _)) = name.rsplit_once('.') {
            return Err(no_database(database));
        }
        if !(1..=MAX_NAME_BYTES).contains(&name.len())
            || !name.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'_')
        {
            let message = format!("`{name}` cannot name a table. Use up to {MAX_NAME_BYTES} letters, digits and `_`");
            return Err(Error::analysis("INVALID_SCHEMA_OR_RELATION_NAME", message));
        }
        Ok(Self { folder: root(session)?.join(&name), name })
    }

    pub(crate) fn find(session: &Session, name: &str) -> Option<Self> {
        Self::new(session, name).ok().filter(Self::exists)
    }

    pub(crate) fn names(session: &Session) -> Vec<String> {
        let entries = root(session).ok().and_then(|root| root.read_dir().ok()).into_iter().flatten().flatten();
        let tables = entries.filter_map(|entry| Self::find(session, entry.file_name().to_str()?));
        let mut names = Vec::from_iter(tables.map(|table| table.name));
        names.sort();
        names
    }

    pub(crate) fn exists(&self) -> bool {
        self.folder.join("_delta_log").read_dir().is_ok_and(|mut entries| entries.next().is_some())
    }

    pub(crate) fn path(&self) -> String {
        self.folder.to_string_lossy().into_owned()
    }

    /// Removes the table, and puts any folder `successor` in its place.
    pub(crate) async fn remove(&self, successor: Option<&Path>) -> Result<()> {
        let old = successor.map_or_else(|| hide(&self.folder), |successor| replace(&self.folder, successor));
        let Some(old) = old.map_err(trouble(&self.folder))? else { return Ok(()) };
        tokio::fs::remove_dir_all(&old).await.map_err(trouble(&old))
    }

    /// Where `rows` go to be added to the table. A format that the program names says nothing of how it is kept.
    pub(crate) fn target(
        &self,
        format: Option<&str>,
        mut options: Options,
        partition_by: Vec<String>,
    ) -> Result<Target> {
        if let Some(format) = format.filter(|it| !["delta", "parquet", "orc"].contains(&it.to_lowercase().as_str())) {
            return Err(Error::unsupported(format!("a table in the format `{format}`, rather than Delta,")));
        }
        if options.take("path").is_some() {
            return Err(Error::unsupported("a named table with the option `path`"));
        }
        Ok(Target { format: "delta".to_owned(), path: Some(self.path()), options, partition_by })
    }

    async fn rows(&self, request: &Request) -> Result<DataFrame> {
        request.table(&format!("delta.{}", self.path())).await?.ok_or_else(|| views::not_found(&self.name))
    }

    /// `rows` cast to the types of the table's columns, which they match by name or else by position.
    pub(crate) async fn fit(&self, request: &Request, rows: DataFrame, is_by_name: bool) -> Result<DataFrame> {
        let (theirs, own) = (self.rows(request).await?.schema(), rows.schema());
        if !is_by_name && theirs.fields().len() != own.fields().len() {
            let (name, wanted, given) = (&self.name, theirs.fields().len(), own.fields().len());
            let message = format!("the table `{name}` has {wanted} columns, and the rows have {given}");
            return Err(Error::analysis("INSERT_COLUMN_ARITY_MISMATCH", message));
        }
        let column = |(place, field): (usize, &arrow::datatypes::FieldRef)| {
            let by_name = || theirs.fields().iter().find(|it| it.name().eq_ignore_ascii_case(field.name()));
            let wanted = if is_by_name { by_name().unwrap_or(field) } else { &theirs.fields()[place] };
            let (value, name) = (quoted(field.name()), quoted(wanted.name()));
            match type_name(wanted.data_type()) {
                kind if kind == type_name(field.data_type()) => format!("{value} AS {name}"),
                kind => format!("CAST({value} AS {kind}) AS {name}"),
            }
        };
        let columns = Vec::from_iter(own.fields().iter().enumerate().map(column)).join(", ");
        Ok(rows.sql(&format!("SELECT {columns} FROM this"))?)
    }

    /// Adds `rows`, which fit the table, or puts them in place of its own.
    pub(crate) async fn insert(
        &self,
        request: &Request,
        rows: DataFrame,
        options: Options,
        mode: SaveMode,
    ) -> Result<()> {
        let mut target = self.target(None, options, Vec::new())?;
        let mode = if mode == SaveMode::Overwrite { OutputMode::Complete } else { OutputMode::Append };
        if target.overwrites_by_partition(&request.conf) && mode == OutputMode::Complete {
            return Err(Error::unsupported("partitionOverwriteMode = dynamic for a table"));
        }
        target.write(rows, mode).await.map(drop)
    }

    /// Writes `rows` to `target`, which is this table's.
    pub(crate) async fn save(&self, request: &Request, rows: DataFrame, target: Target, mode: SaveMode) -> Result<()> {
        match (self.exists(), mode) {
            (false, _) => target.write(rows, OutputMode::Append).await.map(drop),
            (true, SaveMode::Ignore) => Ok(()),
            (true, SaveMode::Create) => {
                let message = format!("the table `{}` exists. Append to it, overwrite it or drop it", self.name);
                Err(Error::analysis("TABLE_OR_VIEW_ALREADY_EXISTS", message))
            }
            (true, SaveMode::Append) => {
                target.write(self.fit(request, rows, true).await?, OutputMode::Append).await.map(drop)
            }
            (true, SaveMode::Overwrite) => {
                let columns = |rows: &DataFrame| {
                    Vec::from_iter(
                        rows.schema().fields().iter().map(|it| (it.name().clone(), type_name(it.data_type()))),
                    )
                };
                if target.partition_by.is_empty() && columns(&rows) == columns(&self.rows(request).await?) {
                    return target.write(rows, OutputMode::Complete).await.map(drop);
                }
                // A sink keeps a table's columns and partitions, so another table takes this one's place.
                let successor = aside(&self.folder);
                let target = Target { path: Some(successor.to_string_lossy().into_owned()), ..target };
                match target.write(rows, OutputMode::Append).await {
                    Ok(_) => self.remove(Some(&successor)).await,
                    Err(error) => {
                        let _ = tokio::fs::remove_dir_all(&successor).await;
                        Err(error)
                    }
                }
            }
        }
    }
}

pub(crate) fn no_database(name: &str) -> Error {
    Error::analysis("SCHEMA_NOT_FOUND", format!("there is no database `{name}`. Any but `default` is not supported"))
}
