//! The source. Messages go into the spool as they are, and are decoded when an epoch reads them.

mod pull;
mod stored;

use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use rillway_connector::{Error, Feed, Inbox, Options, Result, Scan, Seat, SourceDefinition, Spool, SpoolOptions};
use rillway_formats::{Format, MessageFormat};

use self::pull::{Pull, Settings};
use self::stored::Stored;
use crate::resource::{Kind, Resource};

struct Subscription {
    resource: Resource,
    format: MessageFormat,
    settings: Settings,
}

pub(crate) fn spool(definition: &SourceDefinition, options: &mut Options) -> Result<Spool> {
    if definition.is_table {
        return Err(Error::Invalid("the connector 'pubsub' is no table. Use it in CREATE SOURCE".into()));
    }
    let resource = Resource::read(Kind::Subscription, options)?;
    let format = options.choice("format", &Format::NAMES)?;
    let format = MessageFormat::new(format, definition, options, &stored::offered())?;
    let streams = options.parsed("streams", "a number from 1 to 16", |text| {
        text.trim().parse().ok().filter(|streams| (1..=16).contains(streams))
    })?;
    let settings = Settings {
        streams: streams.unwrap_or(1),
        id_attribute: options.text("id_attribute"),
        quiet_time: options.duration("quiet_time")?.unwrap_or(Duration::from_secs(5)),
    };
    if settings.quiet_time.is_zero() {
        return Err(Error::Invalid("the option `quiet_time` must be more than 0, or no message could arrive".into()));
    }
    Ok(Spool::new(Subscription { resource, format, settings }, SpoolOptions::read_with_ids(options)?))
}

#[async_trait]
impl Feed for Subscription {
    fn schema(&self) -> SchemaRef {
        self.format.schema().clone()
    }

    fn describe(&self) -> String {
        let format = self.format.format().map(|format| format!(" ({})", format.name())).unwrap_or_default();
        format!("{}{format}", self.identity())
    }

    fn identity(&self) -> String {
        format!("pubsub {}", self.resource.name)
    }

    fn is_changelog(&self) -> bool {
        self.format.is_changelog()
    }

    fn seat(&self) -> Seat {
        Seat::AnyWorker
    }

    async fn connect(&self) -> Result<Box<dyn Inbox>> {
        Ok(Box::new(Pull::new(self.resource.connect().await?, self.settings.clone())))
    }

    fn decode(&self, records: &RecordBatch, scan: &Scan) -> Result<Vec<RecordBatch>> {
        self.format.decoder(scan).decode(&Stored::new(&self.resource.name, records))
    }
}
