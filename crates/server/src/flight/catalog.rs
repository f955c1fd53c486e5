//! What a client can ask about the server and its tables.

use arrow::array::RecordBatch;
use arrow_flight::error::Result;
use arrow_flight::sql::metadata::SqlInfoDataBuilder;
use arrow_flight::sql::{Command, SqlInfo, SqlSupportedCaseSensitivity, SqlSupportedTransaction};

use crate::Server;

/// SQL names a table by its name alone, so the one catalog and the one schema have none.
const UNNAMED: &str = "";
const TABLE_TYPE: &str = "TABLE";

/// The answer to `command`, if it is a call about the catalog.
pub(super) async fn answer(server: &Server, command: Command) -> Result<Option<RecordBatch>> {
    Ok(Some(match command {
        Command::CommandGetCatalogs(command) => {
            let mut rows = command.into_builder();
            rows.append(UNNAMED);
            rows.build()?
        }
        Command::CommandGetDbSchemas(command) => {
            let mut rows = command.into_builder();
            rows.append(UNNAMED, UNNAMED);
            rows.build()?
        }
        Command::CommandGetTableTypes(command) => {
            let mut rows = command.into_builder();
            rows.append(TABLE_TYPE);
            rows.build()?
        }
        Command::CommandGetTables(command) => {
            let mut rows = command.into_builder();
            for table in server.tables().await {
                rows.append(UNNAMED, UNNAMED, &table.name, TABLE_TYPE, &table.schema())?;
            }
            rows.build()?
        }
        Command::CommandGetSqlInfo(command) => command.into_builder(&facts(server).build()?).build()?,
        _ => return Ok(None),
    }))
}

fn facts(server: &Server) -> SqlInfoDataBuilder {
    let mut facts = SqlInfoDataBuilder::new();
    facts.append(SqlInfo::FlightSqlServerName, "rillway");
    facts.append(SqlInfo::FlightSqlServerVersion, env!("CARGO_PKG_VERSION"));
    facts.append(SqlInfo::FlightSqlServerArrowVersion, arrow::ARROW_VERSION);
    facts.append(SqlInfo::FlightSqlServerReadOnly, server.dir().is_none());
    facts.append(SqlInfo::FlightSqlServerSql, true);
    facts.append(SqlInfo::FlightSqlServerSubstrait, false);
    facts.append(SqlInfo::FlightSqlServerTransaction, SqlSupportedTransaction::None as i32);
    facts.append(SqlInfo::FlightSqlServerCancel, false);
    facts.append(SqlInfo::SqlDdlCatalog, false);
    facts.append(SqlInfo::SqlDdlSchema, false);
    facts.append(SqlInfo::SqlDdlTable, false);
    facts.append(SqlInfo::SqlIdentifierQuoteChar, "`");
    let any_case = SqlSupportedCaseSensitivity::SqlCaseSensitivityCaseInsensitive as i32;
    facts.append(SqlInfo::SqlIdentifierCase, any_case);
    facts.append(SqlInfo::SqlQuotedIdentifierCase, any_case);
    facts
}
