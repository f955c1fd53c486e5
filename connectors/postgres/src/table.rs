//! Names, and what the catalog says of a table.

use std::fmt;

use rillway_connector::{Error, Options, Result};
use tokio_postgres::Client;
use tokio_postgres::types::Type;

use crate::fault::Attempt;
use crate::server::Server;
use crate::types::Kind;

/// PostgreSQL cuts a longer name short without an error.
const MAX_NAME_BYTES: usize = 63;

/// Each column, with any domains resolved to the type beneath them.
const COLUMNS: &str = "
    WITH RECURSIVE c AS (
        SELECT attnum, attname::text AS name, format_type(atttypid, atttypmod) AS shown, attnotnull AS not_null,
               atthasdef OR attidentity <> '' AS has_default, attgenerated <> '' OR attidentity = 'a' AS is_generated,
               atttypid AS type, atttypmod AS modifier
        FROM pg_attribute WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped
        UNION ALL
        SELECT attnum, name, shown, not_null OR typnotnull, has_default OR typdefault IS NOT NULL, is_generated,
               typbasetype, typtypmod
        FROM c JOIN pg_type t ON t.oid = c.type WHERE typtype = 'd'
    )
    SELECT name, shown, not_null, has_default, is_generated, modifier, format('%I.%I', nspname, t.typname) AS base,
           e.oid IS NOT NULL AS is_array, coalesce(e.oid, t.oid) AS scalar,
           coalesce(e.typtype, t.typtype) = 'e' OR coalesce(e.typname, t.typname) = 'citext' AS is_word
    FROM c JOIN pg_type t ON t.oid = c.type AND t.typtype <> 'd' JOIN pg_namespace n ON n.oid = t.typnamespace
    LEFT JOIN pg_type e ON e.oid = t.typelem AND t.typcategory = 'A'
    ORDER BY attnum";

/// `name` as an identifier that means just that.
pub(crate) fn quote(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

pub(crate) fn is_name(name: &str) -> bool {
    (1..=MAX_NAME_BYTES).contains(&name.len()) && !name.contains('\0')
}

/// A table's name, which shows quoted.
#[derive(Debug, Clone)]
pub(crate) struct TableName {
    pub(crate) schema: Option<String>,
    pub(crate) name: String,
}

impl TableName {
    /// Takes the option `table`.
    pub(crate) fn required(options: &mut Options) -> Result<Self> {
        options.required("table")?;
        Self::read(options, "table")?.ok_or_else(|| Error::Invalid("the option `table` is missing".into()))
    }

    pub(crate) fn read(options: &mut Options, key: &str) -> Result<Option<Self>> {
        let expected = "name or schema.name, each of 1 to 63 bytes, and in double quotes if it has a dot or a quote";
        options.parsed(key, expected, |text| match part(text)? {
            (name, "") => Some(Self { schema: None, name }),
            (schema, rest) => {
                let (name, rest) = part(rest.strip_prefix('.')?)?;
                rest.is_empty().then_some(Self { schema: Some(schema), name })
            }
        })
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.schema.iter().try_for_each(|schema| write!(f, "{}.", quote(schema)))?;
        f.write_str(&quote(&self.name))
    }
}

/// The first part of a dotted name, and what follows it.
fn part(text: &str) -> Option<(String, &str)> {
    let (name, rest) = match text.strip_prefix('"') {
        Some(mut rest) => {
            let mut name = String::new();
            loop {
                let (piece, after) = rest.split_once('"')?;
                name.push_str(piece);
                let Some(more) = after.strip_prefix('"') else { break (name, after) };
                name.push('"');
                rest = more;
            }
        }
        None => {
            let (name, rest) = text.split_at(text.find(['.', '"']).unwrap_or(text.len()));
            (name.to_owned(), rest)
        }
    };
    is_name(&name).then_some((name, rest))
}

/// A table or a view that exists.
#[derive(Clone)]
pub(crate) struct Table {
    /// With its schema.
    pub(crate) name: TableName,
    /// Whether it is an ordinary or a partitioned table.
    pub(crate) is_plain: bool,
    pub(crate) columns: Vec<Column>,
}

#[derive(Debug, Clone)]
pub(crate) struct Column {
    pub(crate) name: String,
    /// Its type as users know it.
    pub(crate) shown: String,
    /// Its type in SQL, with no length or precision: a cast to one of those would cut a value without an error.
    pub(crate) base: String,
    /// Its type, or that of its elements.
    pub(crate) kind: Kind,
    pub(crate) is_array: bool,
    pub(crate) is_not_null: bool,
    pub(crate) has_default: bool,
    pub(crate) is_generated: bool,
}

impl Table {
    pub(crate) async fn find(client: &Client, name: &TableName) -> Attempt<Option<Self>> {
        let about = "SELECT nspname::text, relkind IN ('r', 'p') FROM pg_class c \
                     JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = to_regclass($1)";
        let quoted = name.to_string();
        let Some(about) = client.query_typed_opt(about, &[(&quoted, Type::TEXT)]).await? else { return Ok(None) };
        let mut columns = Vec::new();
        for row in client.query_typed(COLUMNS, &[(&quoted, Type::TEXT)]).await? {
            columns.push(Column {
                name: row.try_get("name")?,
                shown: row.try_get("shown")?,
                base: row.try_get("base")?,
                kind: Kind::of(row.try_get("scalar")?, row.try_get("modifier")?, row.try_get("is_word")?),
                is_array: row.try_get("is_array")?,
                is_not_null: row.try_get("not_null")?,
                has_default: row.try_get("has_default")?,
                is_generated: row.try_get("is_generated")?,
            });
        }
        let name = TableName { schema: Some(about.try_get(0)?), name: name.name.clone() };
        Ok(Some(Self { name, is_plain: about.try_get(1)?, columns }))
    }

    /// The column called exactly `name`, or else the only one called so in another letter case.
    pub(crate) fn column(&self, name: &str) -> Result<&Column> {
        let alike = Vec::from_iter(self.columns.iter().filter(|it| it.name.to_lowercase() == name.to_lowercase()));
        let exact = alike.iter().find(|column| column.name == name);
        exact.or(alike.first().filter(|_| alike.len() == 1)).copied().ok_or_else(|| {
            let all = Vec::from_iter(self.columns.iter().map(|column| column.name.as_str())).join(", ");
            Error::Invalid(format!("the table {} has no column `{name}`. Its columns are {all}", self.name))
        })
    }
}

pub(crate) fn missing(name: &TableName, server: &Server, cure: &str) -> Error {
    Error::Invalid(format!("there is no table {name} in {server}. Check its schema and letter case{cure}"))
}
