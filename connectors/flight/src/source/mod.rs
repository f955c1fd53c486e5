//! The source. A batch is fitted to the declared columns as it arrives, and acknowledged once it is in the spool.

mod conform;
mod put;
mod queue;

use std::net::IpAddr;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use async_trait::async_trait;
use rillway_connector::{
    BadRecord, Error, Feed, Hosted, Inbox, Options, Result, Scan, Seat, SourceDefinition, Spool, SpoolOptions,
    Whereabouts,
};

use self::conform::conform;
use self::put::Puts;
use self::queue::Arrivals;
use crate::listen::Listen;

const DEFAULT_MESSAGE_BYTES: u64 = 32 << 20;
const MAX_MESSAGE_BYTES: u64 = 1 << 30;

struct Pushed {
    listen: Listen,
    schema: SchemaRef,
    max_message_bytes: usize,
}

pub(crate) fn spool(definition: &SourceDefinition, options: &mut Options) -> Result<Spool> {
    let refuse = |reason: &str| Err(Error::Invalid(reason.to_owned()));
    if definition.is_table {
        return refuse("the connector 'flight' is no table. Use it in CREATE SOURCE");
    }
    if let Some(column) = definition.columns.iter().find(|column| column.metadata_key.is_some()) {
        return refuse(&format!("a Flight source has no metadata for the column `{}`. Remove it", column.field.name()));
    }
    if definition.columns.is_empty() {
        return refuse("a Flight source needs its columns before any client comes. Declare them");
    }
    let max_message_bytes = options.bytes("max_message_size")?.unwrap_or(DEFAULT_MESSAGE_BYTES);
    if max_message_bytes > MAX_MESSAGE_BYTES {
        return refuse("the option `max_message_size` must be at most '1 GB'");
    }
    let fields = Vec::from_iter(definition.columns.iter().map(|column| column.field.clone()));
    let (schema, max_message_bytes) = (Arc::new(Schema::new(fields)), max_message_bytes as usize);
    let pushed = Pushed { listen: Listen::read(options, max_message_bytes)?, schema, max_message_bytes };
    Ok(Spool::new(pushed, SpoolOptions::read_with_ids(options)?))
}

#[async_trait]
impl Feed for Pushed {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn describe(&self) -> String {
        format!("flight {}", self.listen.address)
    }

    /// Ids are the clients', so the address may change between runs.
    fn identity(&self) -> String {
        "flight".into()
    }

    fn seat(&self) -> Seat {
        Seat::AnyWorker
    }

    async fn connect(&self) -> Result<Box<dyn Inbox>> {
        let (queue, waiting) = queue::new();
        let server = self.listen.serve(Arc::new(Puts::new(self.schema(), self.max_message_bytes, queue))).await?;
        Ok(Box::new(Arrivals::new(waiting, server)))
    }

    async fn connect_on_worker(&self, host: IpAddr) -> Result<Hosted<Box<dyn Inbox>>> {
        let (queue, waiting) = queue::new();
        let puts = Arc::new(Puts::new(self.schema(), self.max_message_bytes, queue));
        let server = self.listen.serve_on_worker(host, puts).await?;
        let address = server.address;
        Ok(Hosted::at(Box::new(Arrivals::new(waiting, server)), address))
    }

    async fn refer_clients(&self, to: Whereabouts) -> Result<()> {
        self.listen.refer(self.schema(), to).await
    }

    fn decode(&self, records: &RecordBatch, scan: &Scan) -> Result<Vec<RecordBatch>> {
        if records.schema_ref() == &self.schema {
            return Ok(vec![records.project(&scan.columns)?]);
        }
        // An earlier run stored them, under other columns.
        let cause = match conform(records, &Arc::new(self.schema.project(&scan.columns)?)) {
            Ok(rows) => return Ok(vec![rows]),
            Err(cause) => cause,
        };
        let place = format!("a batch that {} received before its columns were changed", self.describe());
        let reason = format!("{cause}. Run the job with the earlier columns until it has read that batch");
        let bad = BadRecord { place, column: None, reason, record: None };
        (0..records.num_rows()).try_for_each(|_| scan.report.bad_record(bad.clone()))?;
        Ok(Vec::new())
    }
}
