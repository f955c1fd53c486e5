//! The sink. Rows wait in the checkpoint, and go into the table in one transaction with their commit's id.

mod forward;
mod images;
mod ledger;
mod run;
mod target;
mod undo;

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use rillway_connector::{
    Error, NetChanges, Obstacle, OpenSink, Options, OutputMode, Reach, Result, Retry, Sink, SinkContext,
    SinkDefinition, Undo,
};
use tokio_postgres::Client;

use self::ledger::{Ledger, create_if_missing};
use self::run::Run;
use self::target::Target;
use crate::fault::{Attempt, persist};
use crate::server::Server;
use crate::table::{Table, TableName, is_name, missing, quote};
use crate::types::sql_type;

pub(crate) struct PostgresSink(Arc<Settings>);

struct Settings {
    /// The sink's name in the job.
    name: String,
    server: Server,
    table: TableName,
    commit_table: Option<TableName>,
    creates_table: bool,
    /// The result's columns, without a changelog's `_op`.
    schema: SchemaRef,
    /// Empty if there is none.
    key: Vec<usize>,
    mode: OutputMode,
    retry: Retry,
}

impl PostgresSink {
    pub(crate) async fn new(definition: &SinkDefinition, options: &mut Options) -> Result<Self> {
        let width = definition.schema.fields().len() - usize::from(definition.mode == OutputMode::Changelog);
        let settings = Settings {
            name: definition.name.clone(),
            server: Server::read(options)?,
            table: TableName::required(options)?,
            commit_table: TableName::read(options, "commit_table")?,
            creates_table: options.flag("create_table")?.unwrap_or(false),
            schema: Arc::new(definition.schema.project(&Vec::from_iter(0..width))?),
            key: NetChanges::key(definition, options)?.unwrap_or_default(),
            mode: definition.mode,
            retry: Retry::read(options)?,
        };
        settings.check_columns()?;
        persist(Retry::AT_START, &settings.action(), || async {
            let session = settings.server.connect().await?;
            match Table::find(&session, &settings.table).await? {
                Some(table) => settings.target(&table)?.rehearse(&session).await,
                None if settings.creates_table => Ok(()),
                None => Err(settings.missing().into()),
            }
        })
        .await?;
        Ok(Self(Arc::new(settings)))
    }
}

impl Settings {
    /// What completes "cannot …".
    fn action(&self) -> String {
        format!("write the table {} in {}", self.table, self.server)
    }

    fn missing(&self) -> Error {
        missing(&self.table, &self.server, ", or set create_table = true")
    }

    fn target(&self, table: &Table) -> Result<Target> {
        Target::new(table, &self.schema, &self.key, self.mode)
    }

    fn check_columns(&self) -> Result<()> {
        for (at, field) in self.schema.fields().iter().enumerate() {
            let (name, ty) = (field.name(), field.data_type());
            let why = if sql_type(ty).is_none() {
                "has a type that PostgreSQL lacks. Select its parts, or to_json of it, or cast it to STRING"
            } else if !is_name(name) {
                "needs a name of 1 to 63 bytes. Give it one with AS"
            } else if ty.is_nested() && self.key.contains(&at) {
                "is an array, which cannot be in `key`. Cast it to STRING"
            } else {
                continue;
            };
            return Err(Error::Invalid(format!("the column `{name}` {why}")));
        }
        Ok(())
    }

    /// The columns of a table that takes every row of the result.
    async fn definition(&self, client: &Client) -> Attempt<String> {
        let fields = self.schema.fields();
        let columns =
            fields.iter().map(|it| format!("{} {}", quote(it.name()), sql_type(it.data_type()).unwrap_or_default()));
        let mut parts = Vec::from_iter(columns);
        if !self.key.is_empty() {
            let is_recent = "SELECT current_setting('server_version_num')::integer >= 150000";
            let is_recent: bool = client.query_typed_one(is_recent, &[]).await?.try_get(0)?;
            // A primary key would refuse the group whose key is null.
            let key = Vec::from_iter(self.key.iter().map(|&at| quote(fields[at].name()))).join(", ");
            parts.push(format!("UNIQUE {}({key})", if is_recent { "NULLS NOT DISTINCT " } else { "" }));
        }
        Ok(parts.join(", "))
    }
}

#[async_trait]
impl Sink for PostgresSink {
    fn describe(&self) -> String {
        format!("postgres {} in {}", self.0.table, self.0.server)
    }

    fn can_forward(&self) -> bool {
        self.0.mode != OutputMode::Complete
    }

    fn reach(&self) -> Reach {
        Reach::Publishing
    }

    fn can_undo(&self) -> bool {
        true
    }

    async fn check_undo(&self, context: &SinkContext, undo: &Undo) -> Result<Option<Obstacle>> {
        let settings = &self.0;
        persist(Retry::AT_START, &settings.action(), || async {
            let session = settings.server.connect().await?;
            match Table::find(&session, &settings.table).await? {
                Some(table) => settings.target(&table)?.check_undo(&session, &context.scratch, undo).await,
                None => Ok(Some(Obstacle::Total(format!("there is no table {}", settings.table)))),
            }
        })
        .await
    }

    async fn open(&self, context: SinkContext) -> Result<Arc<dyn OpenSink>> {
        let settings = &self.0;
        let (target, ledger, session) = persist(settings.retry, &settings.action(), || async {
            let session = settings.server.connect().await?;
            if settings.creates_table && Table::find(&session, &settings.table).await?.is_none() {
                if !context.is_fresh {
                    tracing::warn!(
                        "{} does not exist, so it is created without the rows of earlier runs",
                        settings.table
                    );
                }
                create_if_missing(&session, &settings.table, &settings.definition(&session).await?).await?;
            }
            let table = Table::find(&session, &settings.table).await?.ok_or_else(|| settings.missing())?;
            let beside = || TableName { name: "rillway_commits".into(), ..table.name.clone() };
            let ledger = Ledger::new(settings.commit_table.clone().unwrap_or_else(beside), &context, &settings.name);
            ledger.claim(&session).await?;
            let mut target = settings.target(&table)?;
            target.is_readable = target.may(&session, "SELECT").await?;
            Ok((target, ledger, session))
        })
        .await?;
        Run::start(Arc::clone(settings), target, ledger, session, context).await
    }
}
