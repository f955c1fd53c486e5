//! What one request's plans see of their session.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::common::TableReference;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::LogicalPlanBuilder;
use parking_lot::Mutex;
use rillway::DataFrame;
use rillway_python::{Scope, Udf};

use crate::conf::Conf;
use crate::plan::{self, Error, Input, Planned, Resolver, Result};
use crate::proto::read::{DataSource, ReadType};
use crate::proto::relation::RelType;
use crate::proto::{self, Relation};
use crate::session::Session;
use crate::status::lacking;
use crate::tables::Table;
use crate::views::{self, View, Views};
use crate::{catalog, io, local, python};

#[derive(Clone)]
pub(crate) struct Request {
    pub(crate) session: Arc<Session>,
    pub(crate) conf: Conf,
    pub(crate) engine: rillway::Session,
    pub(crate) scope: Scope,
    /// Within a view, the views that it uses. They stand in for the session's.
    within: Option<Views>,
    seen: Arc<Mutex<Seen>>,
}

/// What the request has resolved, so that a DataFrame which is reached twice is one source.
#[derive(Default)]
struct Seen {
    reads: Vec<(Relation, DataFrame)>,
    views: Vec<(Arc<View>, DataFrame)>,
    used: Views,
    names: HashMap<String, usize>,
}

impl Request {
    pub(crate) fn new(session: &Arc<Session>) -> Result<Self> {
        let conf = session.conf.lock().clone();
        let (engine, scope) = session.engine(&conf)?;
        Ok(Self { session: Arc::clone(session), conf, engine, scope, within: None, seen: Arc::default() })
    }

    pub(crate) fn zone(&self) -> &str {
        self.engine.catalog().time_zone()
    }

    pub(crate) async fn translate(&self, relation: &Relation) -> Result<Planned> {
        plan::translate(relation, self).await
    }

    /// The same, ready to run with its Python functions in this request's scope.
    pub(crate) async fn prepare(&self, relation: Option<&Relation>) -> Result<Planned> {
        let Planned { rows, schema } = self.translate(relation.ok_or_else(|| lacking("plan"))?).await?;
        Ok(Planned { rows: rows.session().frame(self.scope.bind(rows.plan().clone())?), schema })
    }

    /// The same, for `what`, which cannot be done with a stream.
    pub(crate) async fn prepare_batch(&self, relation: Option<&Relation>, what: &str) -> Result<Planned> {
        let planned = self.prepare(relation).await?;
        if planned.rows.is_streaming() {
            let message = format!(
                "{what} needs a DataFrame that ends. Queries with streaming sources must be executed with \
                 writeStream.start()"
            );
            return Err(Error::analysis("UNSUPPORTED_OPERATION", message));
        }
        Ok(planned)
    }

    /// The session's views that the request has named itself.
    pub(crate) fn used_views(&self) -> Views {
        self.seen.lock().used.clone()
    }

    /// `name`, or from its second use in the request on, `name` and a number.
    pub(crate) fn unique_name(&self, name: &str) -> String {
        match *self.seen.lock().names.entry(name.to_lowercase()).and_modify(|uses| *uses += 1).or_insert(1) {
            1 => name.to_owned(),
            uses => format!("{name}_{uses}"),
        }
    }

    pub(crate) fn rows(&self, (schema, batches): (SchemaRef, Vec<RecordBatch>)) -> Result<DataFrame> {
        Ok(self.engine.rows(&self.unique_name("rows"), schema, batches)?)
    }

    async fn view(&self, key: &str) -> Result<Option<DataFrame>> {
        let view = match &self.within {
            Some(views) => views.get(key).cloned(),
            None => self.session.views_for(key).lock().get(key).cloned(),
        };
        let Some(view) = view else { return Ok(None) };
        {
            let mut seen = self.seen.lock();
            seen.used.extend(self.within.is_none().then(|| (key.to_owned(), Arc::clone(&view))));
            if let Some((_, rows)) = seen.views.iter().find(|(known, _)| Arc::ptr_eq(known, &view)) {
                return Ok(Some(rows.clone()));
            }
        }
        let rows = match &*view {
            View::Plan { relation, uses, .. } => {
                Self { within: Some(uses.clone()), ..self.clone() }.translate(relation).await?.rows
            }
            View::Table(table) => {
                let table = provider_as_source(Arc::clone(table));
                self.engine.frame(LogicalPlanBuilder::scan(TableReference::bare(key), table, None)?.build()?)
            }
        };
        self.seen.lock().views.push((view, rows.clone()));
        Ok(Some(rows))
    }

    /// A view, a table, or files named as in ``parquet.`/data` ``.
    async fn named(
        &self,
        name: &str,
        options: &BTreeMap<String, String>,
        is_streaming: bool,
    ) -> Result<Option<DataFrame>> {
        if let Some(rows) = self.view(&views::key(name)).await? {
            if is_streaming && !rows.is_streaming() {
                let message = format!("`{name}` is not a view of a stream. Read it with spark.read.table");
                return Err(Error::analysis("UNSUPPORTED_OPERATION", message));
            }
            return Ok(Some(rows));
        }
        let (format, path) = match name.split_once('.').filter(|(format, _)| io::has_path(format)) {
            Some((format, path)) => (format, path.trim_matches('`').to_owned()),
            None => match Table::find(&self.session, name) {
                Some(table) => ("delta", table.path()),
                None => return Ok(None),
            },
        };
        let (format, options) = (Some(format.to_owned()), options.clone());
        let source = DataSource { format, options, paths: vec![path], ..DataSource::default() };
        io::read(self, &source, is_streaming).await.map(Some)
    }

    async fn read(&self, relation: &Relation, read: &proto::Read) -> Result<DataFrame> {
        let source = match read.read_type.as_ref().ok_or_else(|| lacking("source"))? {
            ReadType::DataSource(source) => source,
            ReadType::NamedTable(table) => {
                let name = &table.unparsed_identifier;
                return self
                    .named(name, &table.options, read.is_streaming)
                    .await?
                    .ok_or_else(|| views::not_found(name));
            }
        };
        if let Some((_, rows)) = self.seen.lock().reads.iter().find(|(known, _)| known == relation) {
            return Ok(rows.clone());
        }
        let rows = io::read(self, source, read.is_streaming).await?;
        self.seen.lock().reads.push((relation.clone(), rows.clone()));
        Ok(rows)
    }
}

#[async_trait]
impl Resolver for Request {
    fn session(&self) -> rillway::Session {
        self.engine.clone()
    }

    async fn leaf(&self, relation: &Relation) -> Result<DataFrame> {
        match relation.rel_type.as_ref().ok_or_else(|| lacking("relation"))? {
            RelType::Read(read) => self.read(relation, read).await,
            RelType::LocalRelation(rows) => {
                self.rows(local::decode(rows.data.as_deref().as_slice(), rows.schema.as_deref(), self.zone())?)
            }
            RelType::ChunkedCachedLocalRelation(rows) => {
                let part = |hash: &String| self.session.uploads.lock().part(hash);
                let parts = rows.data_hashes.iter().map(part).collect::<Result<Vec<_>>>()?;
                let schema = rows.schema_hash.as_ref().map(part).transpose()?;
                let schema = schema.as_deref().map(String::from_utf8_lossy);
                let parts = Vec::from_iter(parts.iter().map(|part| &**part));
                self.rows(local::decode(&parts, schema.as_deref(), self.zone())?)
            }
            RelType::CachedRemoteRelation(held) => {
                let rows = self.session.held_rows.lock().get(&held.relation_id).cloned();
                let reason = "the rows of this DataFrame are gone. Those of foreachBatch last for one call";
                self.rows(rows.ok_or_else(|| Error::invalid(reason))?)
            }
            RelType::Catalog(call) => {
                let rows = catalog::answer(self, call).await?;
                self.rows((rows.schema(), vec![rows]))
            }
            other => Err(Error::unsupported(format!("the relation {}", proto::arm_name(other)))),
        }
    }

    async fn table(&self, name: &str) -> Result<Option<DataFrame>> {
        self.named(name, &BTreeMap::new(), false).await
    }

    fn function(&self, function: &proto::CommonInlineUserDefinedFunction) -> Result<Udf> {
        python::function(&self.scope, function)
    }

    async fn apply(&self, relation: &Relation, inputs: Vec<Input>) -> Result<DataFrame> {
        python::apply(&self.scope, relation, inputs)
    }

    async fn collect(&self, rows: &DataFrame) -> Result<Vec<RecordBatch>> {
        Ok(rows.session().frame(self.scope.bind(rows.plan().clone())?).in_order().collect().await?)
    }
}
