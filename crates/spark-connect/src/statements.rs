//! `spark.sql`. A query is only checked here, and a command is run at once.

use std::sync::{Arc, LazyLock};

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use regex::{Captures, Regex};

use crate::catalog::{self, batch, flags, nulls, texts};
use crate::interrupter::Interrupter;
use crate::io::{Options, SaveMode};
use crate::plan::{Error, Result};
use crate::proto::relation::RelType;
use crate::proto::{LocalRelation, Relation, ToDf};
use crate::resolver::Request;
use crate::session::Session;
use crate::status::lacking;
use crate::tables::Table;
use crate::{conf, local, views};

#[derive(Clone, Copy)]
enum Command {
    CreateView,
    CreateTable,
    Insert,
    DropView,
    DropTable,
    SetZone,
    Set,
    Reset,
    ShowTables,
    ShowDatabases,
    Describe,
    Use,
    Cache,
    Other,
}

/// Each command's form. A space stands for white space and `_` for any or none, NAME for a name, NAMES for a list of
/// them in brackets, and QUERY for the rest.
const FORMS: [(Command, &str); 14] = [
    (
        Command::CreateView,
        "CREATE (?<replace>OR REPLACE )?(?<global>GLOBAL )?TEMP(?:ORARY)? VIEW NAME(?:_NAMES)?_AS\\bQUERY",
    ),
    (
        Command::CreateTable,
        "CREATE (?<replace>OR REPLACE )?TABLE (?<if>IF NOT EXISTS )?NAME(?:_\\((?<schema>.*?)\\))??(?:_USING (?<format>\\w+))?\
         (?:_PARTITIONED BY_NAMES)?(?:_\\bAS\\bQUERY)?",
    ),
    (Command::Insert, "INSERT (?:INTO|(?<replace>OVERWRITE)) (?:TABLE )?NAME(?:_NAMES)?QUERY"),
    (Command::DropView, "DROP VIEW (?<if>IF EXISTS )?NAME"),
    (Command::DropTable, "DROP TABLE (?<if>IF EXISTS )?NAME(?: PURGE)?"),
    (Command::SetZone, "SET TIME ZONE '(?<value>[^']*)'"),
    (Command::Set, "SET NAME(?:_=_(?<value>.*?))?"),
    (Command::Reset, "RESET NAME"),
    (Command::ShowTables, "SHOW TABLES(?: (?:IN|FROM) NAME)?(?: (?:LIKE )?'(?<value>[^']*)')?"),
    (Command::ShowDatabases, "SHOW (?:DATABASES|SCHEMAS|namespaces)"),
    (Command::Describe, "DESC(?:RIBE)? (?:TABLE )?NAME"),
    (Command::Use, "USE (?:DATABASE |SCHEMA )?NAME"),
    (Command::Cache, "(?:CACHE (?:LAZY )?|UNCACHE |REFRESH )TABLE (?<if>IF EXISTS )?NAME"),
    (
        Command::Other,
        "(?<value>(?:ALTER|ANALYZE|CACHE|CLEAR|CREATE|DELETE|DESC|DESCRIBE|DROP|EXPLAIN|INSERT|MERGE|OPTIMIZE|REFRESH|\
         RESET|SET|SHOW|TRUNCATE|UPDATE|USE|VACUUM)\\b(?: [a-z]+\\b){0,2}).*",
    ),
];

/// Finds the first word, after any comments, of what may be a command. The forms are compiled only once one is seen.
fn command_text(mut text: &str) -> Option<&str> {
    loop {
        text = text.trim_start();
        text = match (text.strip_prefix("--"), text.strip_prefix("/*")) {
            (Some(rest), _) => rest.split_once('\n')?.1,
            (_, Some(rest)) => rest.split_once("*/")?.1,
            _ => break,
        };
    }
    let word = text.split(|letter: char| !letter.is_ascii_alphabetic()).next()?.to_uppercase();
    (!["", "SELECT", "WITH", "VALUES", "FROM", "TABLE"].contains(&word.as_str())).then_some(text)
}

static COMMANDS: LazyLock<Vec<(Command, Regex)>> = LazyLock::new(|| {
    let part = r"(?:`[^`]+`|[[:word:]]+)";
    let compile = |(command, form): (Command, &str)| {
        let form = form.replace(' ', "[[:space:]]+").replace('_', "[[:space:]]*").replace(r"\w", "[[:word:]]");
        let form = form.replace(
            "NAMES",
            &format!(r"\([[:space:]]*(?<list>{part}(?:[[:space:]]*,[[:space:]]*{part})*)[[:space:]]*\)"),
        );
        let form = form.replace("NAME", &format!(r"(?<name>{part}(?:\.{part})*)")).replace("QUERY", "(?<query>.+?)");
        (command, Regex::new(&format!("(?is)^{form}[[:space:];]*$")).expect("the forms are valid"))
    };
    FORMS.into_iter().map(compile).collect()
});

fn sql_in(relation: &mut Relation) -> Option<&mut String> {
    match relation.rel_type.as_mut()? {
        RelType::Sql(sql) => Some(&mut sql.query),
        RelType::WithRelations(with) => sql_in(with.root.as_mut()?),
        _ => None,
    }
}

/// Gives the relation that stands for the statement's answer.
pub(crate) async fn run(session: &Arc<Session>, mut relation: Relation) -> Result<Relation> {
    let (request, text) = (Request::new(session)?, sql_in(&mut relation).ok_or_else(|| lacking("SQL"))?.clone());
    let found = command_text(&text)
        .and_then(|text| COMMANDS.iter().find_map(|(command, form)| Some((*command, form.captures(text)?))));
    let Some((command, parts)) = found else {
        return request.translate(&relation).await.map(|_| relation);
    };
    let _interrupter = Interrupter::new(&request.scope);
    let rows = Statement { request: &request, relation, parts }.run(command).await?;
    let rows = LocalRelation { data: Some(local::encode(&rows)?), schema: None };
    Ok(Relation { common: None, rel_type: Some(RelType::LocalRelation(rows)) })
}

struct Statement<'a> {
    request: &'a Request,
    /// The whole statement, with its parameters.
    relation: Relation,
    parts: Captures<'a>,
}

impl Statement<'_> {
    fn part(&self, name: &str) -> Option<&str> {
        self.parts.name(name).map(|part| part.as_str())
    }

    fn has(&self, name: &str) -> bool {
        self.part(name).is_some()
    }

    fn list(&self) -> Vec<String> {
        let names = self.part("list").into_iter().flat_map(|list| list.split(','));
        names.map(|name| name.trim().trim_matches('`').to_owned()).collect()
    }

    /// The statement's query, with `column_names` if there are any.
    fn query(&self, column_names: Vec<String>) -> Option<Relation> {
        let mut query = self.relation.clone();
        *sql_in(&mut query)? = self.part("query")?.to_owned();
        if column_names.is_empty() {
            return Some(query);
        }
        let renamed = ToDf { input: Some(Box::new(query)), column_names };
        Some(Relation { common: None, rel_type: Some(RelType::ToDf(Box::new(renamed))) })
    }

    async fn run(&self, command: Command) -> Result<RecordBatch> {
        let (session, name, value) = (&self.request.session, self.part("name").unwrap_or_default(), self.part("value"));
        match command {
            Command::CreateView => {
                let query = self.query(self.list()).ok_or_else(|| lacking("query"))?;
                session.create_view(name, query, self.has("global"), self.has("replace")).await?;
            }
            Command::CreateTable => self.create_table(Table::new(session, name)?).await?,
            Command::Insert => {
                let table = Table::find(session, name).ok_or_else(|| views::not_found(name))?;
                let rows = self.request.prepare_batch(self.query(self.list()).as_ref(), "INSERT").await?.rows;
                let rows = table.fit(self.request, rows, self.has("list")).await?;
                let mode = if self.has("replace") { SaveMode::Overwrite } else { SaveMode::Append };
                table.insert(self.request, rows, Options::default(), mode).await?;
            }
            Command::DropView => catalog::drop_view(session, name, self.has("if"))?,
            Command::DropTable => catalog::drop_table(session, name, self.has("if")).await?,
            Command::SetZone | Command::Set => {
                let (key, mut settings) =
                    (self.part("name").unwrap_or(conf::TIME_ZONE).trim_matches('`'), session.conf.lock());
                value.map_or(Ok(()), |value| settings.set(key, Some(value)))?;
                let value = settings.get(key).unwrap_or_else(|| "<undefined>".to_owned());
                return batch([("key", texts([key])), ("value", texts([value]))]);
            }
            Command::Reset => session.conf.lock().set(name, None)?,
            Command::ShowTables => {
                let entries = catalog::listing(session, self.part("name"), value)?;
                return batch([
                    ("namespace", texts(entries.iter().map(|entry| entry.database.unwrap_or_default()))),
                    ("tableName", texts(entries.iter().map(|entry| &entry.name))),
                    ("isTemporary", flags(entries.iter().map(|entry| entry.is_view))),
                ]);
            }
            Command::ShowDatabases => return batch([("namespace", texts([catalog::DATABASE]))]),
            Command::Describe => {
                let schema = catalog::schema_of(self.request, name).await?;
                let (names, comments) =
                    (texts(schema.fields().iter().map(|it| it.name())), nulls(schema.fields().len()));
                return batch([
                    ("col_name", names),
                    ("data_type", catalog::type_names(&schema)),
                    ("comment", comments),
                ]);
            }
            Command::Use => catalog::check_database(Some(name))?,
            Command::Cache if self.has("if") => {}
            Command::Cache => drop(catalog::schema_of(self.request, name).await?),
            Command::Other => {
                return Err(Error::unsupported(format!("this statement, {} …,", value.unwrap_or_default())));
            }
        }
        batch([])
    }

    async fn create_table(&self, table: Table) -> Result<()> {
        let rows = match (self.part("schema"), self.query(Vec::new())) {
            (None, Some(query)) => self.request.prepare_batch(Some(&query), "CREATE TABLE").await?.rows,
            (Some(columns), None) => {
                self.request.rows((Arc::new(Schema::new(local::columns(columns, self.request.zone())?)), Vec::new()))?
            }
            _ => {
                return Err(Error::analysis("UNABLE_TO_INFER_SCHEMA", "give a table either columns or AS and a query"));
            }
        };
        let mode = match (self.has("replace"), self.has("if")) {
            (true, _) => SaveMode::Overwrite,
            (_, true) => SaveMode::Ignore,
            _ => SaveMode::Create,
        };
        table.save(self.request, rows, table.target(self.part("format"), Options::default(), self.list())?, mode).await
    }
}
