//! Spark's formats and options, in the terms of rillway's connectors.

mod files;
mod infer;
mod lenient;
pub(crate) mod note;
mod options;
mod rate_batches;
mod read;
mod save;
mod systems;
mod target;

pub(crate) use self::files::location;
pub(crate) use self::options::Options;
pub(crate) use self::rate_batches::RateBatches;
pub(crate) use self::read::read;
pub(crate) use self::save::{SaveMode, save, write_to};
pub(crate) use self::target::Target;
use crate::plan::{Error, Result};

/// What Spark calls a format.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Format {
    /// Files, in the format that the connector `file` knows by this name.
    Files(&'static str),
    Console,
    Delta,
    DynamoDb,
    Flight,
    Jdbc,
    Kafka,
    Kinesis,
    Memory,
    Noop,
    PubSub,
    Rate,
    RateBatches,
    Socket,
}

/// Each format's name in Spark, and its connector.
const FORMATS: [(&str, Format, &str); 22] = [
    ("avro", Format::Files("avro"), "file"),
    ("aws-kinesis", Format::Kinesis, "kinesis"),
    ("console", Format::Console, "console"),
    ("csv", Format::Files("csv"), "file"),
    ("debezium-json", Format::Files("debezium-json"), "file"),
    ("delta", Format::Delta, "delta"),
    ("dynamodb", Format::DynamoDb, "dynamodb"),
    ("flight", Format::Flight, "flight"),
    ("jdbc", Format::Jdbc, "postgres"),
    ("json", Format::Files("json"), "file"),
    ("kafka", Format::Kafka, "kafka"),
    ("kinesis", Format::Kinesis, "kinesis"),
    ("memory", Format::Memory, "memory"),
    ("noop", Format::Noop, "noop"),
    ("parquet", Format::Files("parquet"), "file"),
    ("postgres", Format::Jdbc, "postgres"),
    ("postgresql", Format::Jdbc, "postgres"),
    ("pubsub", Format::PubSub, "pubsub"),
    ("rate", Format::Rate, "rate"),
    (rate_batches::NAME, Format::RateBatches, rate_batches::NAME),
    ("socket", Format::Socket, "socket"),
    ("text", Format::Files("text"), "file"),
];

impl Format {
    /// The format that Spark calls `name`, and its connector.
    fn find(name: &str) -> Result<(Self, &'static str)> {
        let found = FORMATS.iter().find(|(own, ..)| own.eq_ignore_ascii_case(name.trim()));
        found.map(|&(_, format, connector)| (format, connector)).ok_or_else(|| {
            let all = FORMATS.map(|(name, ..)| name).join(", ");
            Error::analysis("DATA_SOURCE_NOT_FOUND", format!("the format `{name}` is not supported. There are {all}"))
        })
    }
}

/// Whether `format` is kept at a path.
pub(crate) fn has_path(format: &str) -> bool {
    matches!(Format::find(format), Ok((Format::Files(_) | Format::Delta, _)))
}
