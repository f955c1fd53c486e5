//! `rillway state`.

use clap::Args;
use rillway::{Epoch, Error, Folder, QueryTable, Registry, Result, Session, Settings};
use rillway_server::limits::SELECT_MEMORY;

use crate::output::{self, Format};

#[derive(Debug, Args)]
pub(crate) struct State {
    /// The folder that the job's --checkpoint names. It is only read, and the job may be running
    #[arg(value_name = "CHECKPOINT")]
    checkpoint: String,
    /// A query over the state tables, or DESCRIBE and a table's name [default: list the tables]
    #[arg(value_name = "SQL")]
    sql: Option<String>,
    /// Show the state just after this epoch, which must be one that is retained [default: the newest]
    #[arg(long, value_name = "N")]
    epoch: Option<u64>,
    /// Read only this query's state. Each query counts its own epochs
    #[arg(long, value_name = "NAME")]
    query: Option<String>,
    /// How to print the answer
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

pub(crate) async fn state(arguments: State) -> Result<()> {
    let State { checkpoint, sql, epoch, query, format } = arguments;
    let (folder, epoch) = (Folder::open(&checkpoint).map_err(|it| Error::Refused(it.to_string()))?, epoch.map(Epoch));
    let tables = match query {
        None => QueryTable::stored(&folder, epoch).await?,
        Some(name) => {
            let query = rillway::Checkpoint::new(folder).query(Some(&name)).await?;
            QueryTable::stored_as(query.folder(), query.name(), epoch).await?
        }
    };
    let mut settings = Settings::default();
    if let Some(table) = tables.first() {
        settings.time_zone = table.time_zone().to_owned();
    }
    let (session, sql) = (Session::new(Registry::default(), settings)?, sql.as_deref().unwrap_or("SHOW TABLES"));
    output::print(session.ask(&tables, sql, Some(SELECT_MEMORY)).await?, format).await
}
