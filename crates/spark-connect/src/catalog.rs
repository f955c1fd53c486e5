//! `spark.catalog`. There is one catalog with one database. The client reads each answer's columns by position.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, ListBuilder, RecordBatch, StringArray, StringBuilder};
use arrow::datatypes::{Field, Schema, SchemaRef};
use rillway_functions::type_name;

use crate::plan::{Error, Resolver, Result};
use crate::proto::catalog::CatType;
use crate::proto::{self, Catalog};
use crate::resolver::Request;
use crate::session::Session;
use crate::status::lacking;
use crate::tables::{Table, no_database};
use crate::views::{self, GLOBAL};

const CATALOG: &str = "spark_catalog";
pub(crate) const DATABASE: &str = "default";

pub(crate) fn texts<T: AsRef<str>>(values: impl IntoIterator<Item = T>) -> ArrayRef {
    Arc::new(StringArray::from_iter(values.into_iter().map(Some)))
}

pub(crate) fn flags(values: impl IntoIterator<Item = bool>) -> ArrayRef {
    Arc::new(BooleanArray::from_iter(values.into_iter().map(Some)))
}

pub(crate) fn nulls(rows: usize) -> ArrayRef {
    Arc::new(StringArray::new_null(rows))
}

pub(crate) fn batch<const N: usize>(columns: [(&str, ArrayRef); N]) -> Result<RecordBatch> {
    let fields = columns.iter().map(|(name, values)| Field::new(*name, values.data_type().clone(), true));
    let schema = Arc::new(Schema::new(Vec::from_iter(fields)));
    if N == 0 {
        return Ok(RecordBatch::new_empty(schema));
    }
    Ok(RecordBatch::try_new(schema, columns.map(|(_, values)| values).into()).map_err(rillway::Error::from)?)
}

fn flag(value: bool) -> Result<RecordBatch> {
    batch([("value", flags([value]))])
}

/// The answer of a call that has none. It needs a column to be an Arrow table.
fn done() -> Result<RecordBatch> {
    batch([("value", nulls(0))])
}

pub(crate) async fn answer(request: &Request, call: &Catalog) -> Result<RecordBatch> {
    let session = &request.session;
    match call.cat_type.as_ref().ok_or_else(|| lacking("catalog call"))? {
        CatType::CurrentCatalog(_) => batch([("value", texts([CATALOG]))]),
        CatType::CurrentDatabase(_) => batch([("value", texts([DATABASE]))]),
        CatType::SetCurrentDatabase(call) => check_database(Some(&call.db_name)).and_then(|()| done()),
        CatType::SetCurrentCatalog(call) if call.catalog_name == CATALOG => done(),
        CatType::DatabaseExists(call) => flag(check_database(Some(&call.db_name)).is_ok()),
        CatType::GetDatabase(call) => check_database(Some(&call.db_name)).and_then(|()| databases(session, None)),
        CatType::ListDatabases(call) => databases(session, call.pattern.as_deref()),
        CatType::ListCatalogs(call) => {
            let rows = usize::from(matches(call.pattern.as_deref(), CATALOG));
            batch([("name", texts(vec![CATALOG; rows])), ("description", nulls(rows))])
        }
        CatType::ListTables(call) => tables(&listing(session, call.db_name.as_deref(), call.pattern.as_deref())?),
        CatType::TableExists(call) => flag(entry(session, &call.table_name, call.db_name.as_deref()).is_ok()),
        CatType::GetTable(call) => tables(&[entry(session, &call.table_name, call.db_name.as_deref())?]),
        CatType::ListColumns(call) => {
            check_database(call.db_name.as_deref())?;
            let schema = schema_of(request, &call.table_name).await?;
            let (fields, rows) = (schema.fields(), schema.fields().len());
            batch([
                ("name", texts(fields.iter().map(|field| field.name()))),
                ("description", nulls(rows)),
                ("dataType", type_names(&schema)),
                ("nullable", flags(fields.iter().map(|field| field.is_nullable()))),
                ("isPartition", Arc::new(BooleanArray::new_null(rows))),
                ("isBucket", flags(vec![false; rows])),
                ("isCluster", flags(vec![false; rows])),
            ])
        }
        CatType::FunctionExists(call) => {
            let (state, name) = (request.engine.catalog().state(), call.function_name.to_lowercase());
            let is_windowed = state.window_functions().contains_key(&name);
            flag(
                is_windowed
                    || state.scalar_functions().contains_key(&name)
                    || state.aggregate_functions().contains_key(&name),
            )
        }
        CatType::DropTempView(call) => flag(session.drop_view(&call.view_name)),
        CatType::DropGlobalTempView(call) => flag(session.drop_view(&format!("{GLOBAL}{}", call.view_name))),
        CatType::DropView(call) => drop_view(session, &call.view_name, call.if_exists).and_then(|()| done()),
        CatType::DropTable(call) => drop_table(session, &call.table_name, call.if_exists).await.and_then(|()| done()),
        // Nothing is cached, so there is nothing to fill, clear or refresh.
        CatType::IsCached(call) => entry(session, &call.table_name, None).and_then(|_| flag(false)),
        CatType::CacheTable(proto::CacheTable { table_name })
        | CatType::UncacheTable(proto::UncacheTable { table_name }) => {
            entry(session, table_name, None).and_then(|_| done())
        }
        CatType::ClearCache(_) | CatType::RefreshTable(_) | CatType::RefreshByPath(_) => done(),
        other => Err(Error::unsupported(format!("the catalog call {}", proto::arm_name(other)))),
    }
}

pub(crate) fn check_database(name: Option<&str>) -> Result<()> {
    name.filter(|name| views::key(name) != DATABASE).map_or(Ok(()), |name| Err(no_database(name)))
}

pub(crate) async fn schema_of(request: &Request, name: &str) -> Result<SchemaRef> {
    Ok(request.table(name).await?.ok_or_else(|| views::not_found(name))?.schema())
}

pub(crate) fn type_names(schema: &Schema) -> ArrayRef {
    texts(schema.fields().iter().map(|field| type_name(field.data_type()).to_lowercase()))
}

pub(crate) fn drop_view(session: &Session, name: &str, may_be_missing: bool) -> Result<()> {
    if session.drop_view(name) || may_be_missing { Ok(()) } else { Err(views::not_found(name)) }
}

/// As in Spark, a view hides a table of its name.
pub(crate) async fn drop_table(session: &Session, name: &str, may_be_missing: bool) -> Result<()> {
    if session.drop_view(name) {
        return Ok(());
    }
    match Table::find(session, name) {
        Some(table) => table.remove(None).await,
        None => drop_view(session, name, may_be_missing),
    }
}

/// A table or a view.
pub(crate) struct Entry {
    pub(crate) database: Option<&'static str>,
    pub(crate) name: String,
    pub(crate) is_view: bool,
}

fn view_entry(key: &str) -> Entry {
    let global = key.strip_prefix(GLOBAL);
    let database = global.map(|_| GLOBAL.trim_end_matches('.'));
    Entry { database, name: global.unwrap_or(key).to_owned(), is_view: true }
}

fn table_entry(name: String) -> Entry {
    Entry { database: Some(DATABASE), name, is_view: false }
}

fn entry(session: &Session, name: &str, database: Option<&str>) -> Result<Entry> {
    let key = views::key(&database.map_or_else(|| name.to_owned(), |database| format!("{database}.{name}")));
    if session.views_for(&key).lock().contains_key(&key) {
        return Ok(view_entry(&key));
    }
    Table::find(session, &key).map(|table| table_entry(table.name)).ok_or_else(|| views::not_found(name))
}

/// The tables of `database`, and the session's views, whose names fit `pattern`.
pub(crate) fn listing(session: &Session, database: Option<&str>, pattern: Option<&str>) -> Result<Vec<Entry>> {
    let mut entries: Vec<_> = match database {
        Some(name) if format!("{name}.") == GLOBAL => {
            session.host.global_views.lock().keys().map(|key| view_entry(key)).collect()
        }
        _ => check_database(database).map(|()| Table::names(session).into_iter().map(table_entry).collect())?,
    };
    entries.extend(session.views.lock().keys().map(|key| view_entry(key)));
    entries.retain(|entry| matches(pattern, &entry.name));
    Ok(entries)
}

/// In a pattern `*` is any text, and `|` stands between choices.
fn matches(pattern: Option<&str>, name: &str) -> bool {
    let fits = |choice: &str| {
        let expression = format!("(?i)^{}$", regex::escape(choice.trim()).replace(r"\*", ".*"));
        regex::Regex::new(&expression).is_ok_and(|expression| expression.is_match(name))
    };
    pattern.is_none_or(|pattern| pattern.split('|').any(fits))
}

fn tables(entries: &[Entry]) -> Result<RecordBatch> {
    let mut namespaces = ListBuilder::new(StringBuilder::new());
    entries.iter().for_each(|entry| namespaces.append_value(entry.database.map(Some)));
    let catalogs = StringArray::from_iter(entries.iter().map(|entry| (!entry.is_view).then_some(CATALOG)));
    batch([
        ("name", texts(entries.iter().map(|entry| &entry.name))),
        ("catalog", Arc::new(catalogs)),
        ("namespace", Arc::new(namespaces.finish())),
        ("description", nulls(entries.len())),
        ("tableType", texts(entries.iter().map(|entry| if entry.is_view { "TEMPORARY" } else { "MANAGED" }))),
        ("isTemporary", flags(entries.iter().map(|entry| entry.is_view))),
    ])
}

fn databases(session: &Session, pattern: Option<&str>) -> Result<RecordBatch> {
    let rows = usize::from(matches(pattern, DATABASE));
    let place = session.host.server.dir().map(|dir| format!("file:{}", dir.join("tables").display()));
    batch([
        ("name", texts(vec![DATABASE; rows])),
        ("catalog", texts(vec![CATALOG; rows])),
        ("description", nulls(rows)),
        ("locationUri", texts(vec![place.unwrap_or_default(); rows])),
    ])
}
