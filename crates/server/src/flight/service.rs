//! The calls of Flight SQL. A statement is planned, or a command run, at `GetFlightInfo`, and its rows come at `DoGet`.

use std::future::ready;
use std::pin::Pin;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use arrow::ipc::writer::IpcWriteOptions;
use arrow_flight::decode::FlightRecordBatchStream;
use arrow_flight::encode::FlightDataEncoderBuilder;
use arrow_flight::error::FlightError;
use arrow_flight::sql::server::{FlightSqlService, PeekableFlightDataStream};
use arrow_flight::sql::{
    ActionClosePreparedStatementRequest, ActionCreatePreparedStatementRequest, ActionCreatePreparedStatementResult,
    Command, CommandGetCatalogs, CommandGetDbSchemas, CommandGetSqlInfo, CommandGetTableTypes, CommandGetTables,
    CommandPreparedStatementQuery, CommandPreparedStatementUpdate, CommandStatementQuery, CommandStatementUpdate,
    DoPutPreparedStatementResult, ProstMessageExt, SqlInfo, TicketStatementQuery,
};
use arrow_flight::{
    Action, FlightData, FlightDescriptor, FlightEndpoint, FlightInfo, HandshakeRequest, HandshakeResponse, IpcMessage,
    SchemaAsIpc, Ticket,
};
use datafusion::physical_plan::SendableRecordBatchStream;
use futures::{Stream, TryStreamExt, stream};
use prost::Message;
use tonic::{Request, Response, Status, Streaming};

use super::parameters::{Prepared, literals};
use super::tickets::Tickets;
use super::{catalog, status};
use crate::Server;
use crate::limits::{FLIGHT_MESSAGE_BYTES, PARAMETER_ROWS, TICKET_TIME};
use crate::supervisor::contained;
use crate::tables::streamed;

type Reply<T> = Result<T, Status>;
type Messages<T> = Response<Pin<Box<dyn Stream<Item = Reply<T>> + Send>>>;
type Info = Reply<Response<FlightInfo>>;
type Described = Request<FlightDescriptor>;
type Upload = Request<PeekableFlightDataStream>;

pub(super) struct Service {
    server: Server,
    tickets: Tickets,
}

impl Service {
    pub(super) fn new(server: Server) -> Self {
        Self { server, tickets: Tickets::default() }
    }

    async fn run(&self, sql: &str) -> Reply<SendableRecordBatchStream> {
        contained(self.server.sql(sql)).await.map_err(status)
    }

    /// Runs `sql` to its end, and gives how many queries it changed.
    async fn update(&self, sql: &str) -> Reply<i64> {
        let count = self.run(sql).await?.try_fold(0, |count, rows| ready(Ok(count + rows.num_rows() as i64)));
        let count = count.await.map_err(status)?;
        Ok(if Server::command_schema(sql).is_some() { count } else { 0 })
    }

    /// Keeps `answer` for the client to fetch.
    fn offer(&self, answer: SendableRecordBatchStream, request: Described) -> Info {
        let info = FlightInfo::new().try_with_schema(&answer.schema()).map_err(status)?;
        let ticket = TicketStatementQuery { statement_handle: self.tickets.issue(answer).into() };
        let endpoint = FlightEndpoint::new().with_ticket(Ticket::new(ticket.as_any().encode_to_vec()));
        Ok(Response::new(info.with_endpoint(endpoint).with_descriptor(request.into_inner()).with_ordered(true)))
    }

    async fn offer_catalog(&self, command: Command, request: Described) -> Info {
        let rows =
            catalog::answer(&self.server, command).await?.ok_or_else(|| Status::unimplemented("no such call"))?;
        self.offer(streamed(rows.into()), request)
    }

    /// The columns of the answer to `prepared`, unless they depend on its parameters. Nothing is changed.
    async fn describe(&self, prepared: &Prepared, count: usize) -> Reply<Option<SchemaRef>> {
        let unbound = Prepared { sql: prepared.sql.clone(), values: vec!["NULL".to_owned(); count] };
        let sql = unbound.text().map_err(status)?;
        if let Some(schema) = Server::command_schema(&sql) {
            return Ok(Some(schema));
        }
        let schema = self.run(&sql).await.map(|answer| answer.schema());
        let is_known = |schema: &SchemaRef| schema.fields().iter().all(|field| !field.data_type().is_null());
        if count == 0 { schema.map(Some) } else { Ok(schema.ok().filter(is_known)) }
    }
}

/// Each row of the parameters that a client sends, as literals.
async fn parameter_rows(request: Upload) -> Reply<Vec<Vec<String>>> {
    // The first message may hold nothing but the command.
    let messages = request.into_inner().try_filter(|message: &FlightData| ready(!message.data_header.is_empty()));
    let mut batches = FlightRecordBatchStream::new_from_flight_data(messages.map_err(FlightError::from));
    let (mut rows, mut bytes) = (Vec::new(), 0);
    while let Some(batch) = batches.try_next().await? {
        for row in 0..batch.num_rows() {
            let values = literals(&batch, row).map_err(status)?;
            bytes += values.iter().map(String::len).sum::<usize>();
            rows.push(values);
            if rows.len() > PARAMETER_ROWS || bytes > FLIGHT_MESSAGE_BYTES / 4 {
                return Err(Status::invalid_argument(format!(
                    "one call may bind at most {PARAMETER_ROWS} rows of parameters, and {} MiB",
                    FLIGHT_MESSAGE_BYTES >> 22
                )));
            }
        }
    }
    Ok(rows)
}

fn encoded(schema: &Schema) -> Reply<prost::bytes::Bytes> {
    Ok(IpcMessage::try_from(SchemaAsIpc::new(schema, &IpcWriteOptions::default())).map_err(status)?.0)
}

#[tonic::async_trait]
impl FlightSqlService for Service {
    type FlightService = Self;

    /// The port has checked the token by now, and tells it to a client that logged in with it as a password.
    async fn do_handshake(&self, _: Request<Streaming<HandshakeRequest>>) -> Reply<Messages<HandshakeResponse>> {
        Ok(Response::new(Box::pin(stream::iter([Ok(HandshakeResponse::default())]))))
    }

    async fn get_flight_info_statement(&self, command: CommandStatementQuery, request: Described) -> Info {
        self.offer(self.run(&command.query).await?, request)
    }

    async fn get_flight_info_prepared_statement(
        &self,
        command: CommandPreparedStatementQuery,
        request: Described,
    ) -> Info {
        let sql = Prepared::from_handle(&command.prepared_statement_handle).and_then(|prepared| prepared.text());
        self.offer(self.run(&sql.map_err(status)?).await?, request)
    }

    async fn get_flight_info_catalogs(&self, command: CommandGetCatalogs, request: Described) -> Info {
        self.offer_catalog(Command::CommandGetCatalogs(command), request).await
    }

    async fn get_flight_info_schemas(&self, command: CommandGetDbSchemas, request: Described) -> Info {
        self.offer_catalog(Command::CommandGetDbSchemas(command), request).await
    }

    async fn get_flight_info_tables(&self, command: CommandGetTables, request: Described) -> Info {
        self.offer_catalog(Command::CommandGetTables(command), request).await
    }

    async fn get_flight_info_table_types(&self, command: CommandGetTableTypes, request: Described) -> Info {
        self.offer_catalog(Command::CommandGetTableTypes(command), request).await
    }

    async fn get_flight_info_sql_info(&self, command: CommandGetSqlInfo, request: Described) -> Info {
        self.offer_catalog(Command::CommandGetSqlInfo(command), request).await
    }

    async fn do_get_statement(&self, ticket: TicketStatementQuery, _: Request<Ticket>) -> Reply<Messages<FlightData>> {
        let answer = self.tickets.redeem(&ticket.statement_handle).ok_or_else(|| {
            let seconds = TICKET_TIME.as_secs();
            Status::not_found(format!("a ticket serves once, within {seconds} seconds. Run the statement again"))
        })?;
        let encoder = FlightDataEncoderBuilder::new().with_schema(answer.schema());
        let messages = encoder.build(answer.map_err(|error| FlightError::from(status(error))));
        Ok(Response::new(Box::pin(messages.map_err(Status::from))))
    }

    async fn do_put_statement_update(&self, command: CommandStatementUpdate, _: Upload) -> Reply<i64> {
        self.update(&command.query).await
    }

    async fn do_put_prepared_statement_query(
        &self,
        command: CommandPreparedStatementQuery,
        request: Upload,
    ) -> Reply<DoPutPreparedStatementResult> {
        let prepared = Prepared::from_handle(&command.prepared_statement_handle).map_err(status)?;
        let mut rows = parameter_rows(request).await?;
        if rows.len() > 1 {
            return Err(Status::invalid_argument("a query takes one row of parameters. For several keys, use IN"));
        }
        let bound = Prepared { values: rows.pop().unwrap_or_default(), ..prepared };
        Ok(DoPutPreparedStatementResult { prepared_statement_handle: Some(bound.handle().map_err(status)?.into()) })
    }

    async fn do_put_prepared_statement_update(
        &self,
        command: CommandPreparedStatementUpdate,
        request: Upload,
    ) -> Reply<i64> {
        let mut prepared = Prepared::from_handle(&command.prepared_statement_handle).map_err(status)?;
        let (mut rows, mut count) = (parameter_rows(request).await?, 0);
        if rows.is_empty() {
            rows.push(std::mem::take(&mut prepared.values));
        }
        for values in rows {
            prepared.values = values;
            count += self.update(&prepared.text().map_err(status)?).await?;
        }
        Ok(count)
    }

    async fn do_action_create_prepared_statement(
        &self,
        request: ActionCreatePreparedStatementRequest,
        _: Request<Action>,
    ) -> Reply<ActionCreatePreparedStatementResult> {
        let prepared = Prepared { sql: request.query, values: Vec::new() };
        let count = prepared.count().map_err(status)?;
        // A parameter takes the type of its value.
        let parameters = (1..=count).map(|number| Field::new(format!("${number}"), DataType::Null, true));
        let columns = self.describe(&prepared, count).await?;
        Ok(ActionCreatePreparedStatementResult {
            prepared_statement_handle: prepared.handle().map_err(status)?.into(),
            dataset_schema: columns.map(|schema| encoded(&schema)).transpose()?.unwrap_or_default(),
            parameter_schema: encoded(&Schema::new(Vec::from_iter(parameters)))?,
        })
    }

    async fn do_action_close_prepared_statement(
        &self,
        _: ActionClosePreparedStatementRequest,
        _: Request<Action>,
    ) -> Reply<()> {
        Ok(())
    }

    /// The facts about the server are fixed.
    async fn register_sql_info(&self, _: i32, _: &SqlInfo) {}
}
