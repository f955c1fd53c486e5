//! Where a writer's rows go, for a stream and for a batch.

use rillway::{DataFrame, OutputMode, StreamWriter};
use rillway_basic::MemoryConnector;

use super::{Format, Options, files, location, systems};
use crate::conf::{self, Conf};
use crate::plan::{Error, Result};
use crate::tables::quoted;

#[derive(Clone)]
pub(crate) struct Target {
    /// As Spark names it.
    pub(crate) format: String,
    pub(crate) path: Option<String>,
    pub(crate) options: Options,
    pub(crate) partition_by: Vec<String>,
}

impl Target {
    pub(crate) fn new(
        conf: &Conf,
        format: Option<&str>,
        path: Option<String>,
        mut options: Options,
        partition_by: Vec<String>,
    ) -> Self {
        let format = format.map(str::to_owned).or_else(|| conf.get(conf::FORMAT)).unwrap_or_default();
        let path = path.or(options.take("path")).map(|path| location(&path));
        Self { format: format.to_lowercase(), path, options, partition_by }
    }

    /// Whether its rows outlive the server, so that a stream into it must be able to go on where it stopped.
    pub(crate) fn is_durable(&self) -> Result<bool> {
        Ok(!matches!(Format::find(&self.format)?.0, Format::Console | Format::Memory | Format::Noop))
    }

    /// The folder of its files, if it is made of plain ones.
    pub(crate) fn folder(&self) -> Option<String> {
        self.path.clone().filter(|_| matches!(Format::find(&self.format), Ok((Format::Files(_), _))))
    }

    /// Whether it can show a row before the row's epoch ends.
    pub(crate) fn can_forward(&self) -> bool {
        !matches!(Format::find(&self.format), Ok((Format::Files(_) | Format::Delta | Format::Flight, _)))
    }

    /// Takes the option that says whether an overwrite leaves the partitions that it has no rows for.
    pub(crate) fn overwrites_by_partition(&mut self, conf: &Conf) -> bool {
        let own = self.options.take("partitionOverwriteMode");
        own.map_or_else(|| conf.is(conf::OVERWRITE_MODE, "dynamic"), |mode| mode.eq_ignore_ascii_case("dynamic"))
    }

    /// `name` names the sink, and the query's folder in its checkpoint.
    pub(crate) fn writer(self, mut rows: DataFrame, name: &str) -> Result<StreamWriter> {
        let Self { format: spelled, path, mut options, partition_by } = self;
        let (format, connector) = Format::find(&spelled)?;
        if matches!(format, Format::Files(_) | Format::Delta) {
            options.set("path", path.ok_or_else(|| Error::invalid(format!("give the path to write {spelled} to")))?);
            if !partition_by.is_empty() {
                options.set("partition_by", partition_by.join(","));
            }
        } else if path.is_some() || !partition_by.is_empty() {
            return Err(Error::unsupported(format!("a path or partitionBy for {spelled}")));
        }
        // With no format of the payload, some columns make a message, and the others are left out as in Spark.
        let is_raw = options.get("format").is_none();
        let has =
            |rows: &DataFrame, name: &str| rows.schema().fields().iter().any(|it| it.name().eq_ignore_ascii_case(name));
        match format {
            Format::Files(format) => files::writing(format, &mut options)?,
            // The sink refuses other columns than the table's, whatever these ask for.
            Format::Delta => options.pass_over(&["mergeSchema", "overwriteSchema", "optimizeWrite", "userMetadata"]),
            Format::Console => {
                options.rename(&[("numRows", "max_rows")]);
                options.pass_over(&["truncate"]);
            }
            Format::Kafka => {
                systems::kafka(&mut options)?;
                if is_raw && has(&rows, "value") {
                    let used =
                        ["key", "value", "headers", "partition", "topic"].into_iter().filter(|name| has(&rows, name));
                    let used = used.filter(|name| *name != "topic" || options.get("topic").is_none());
                    let used = Vec::from_iter(used.map(quoted)).join(", ");
                    rows = rows.sql(&format!("SELECT {used} FROM this"))?;
                }
            }
            Format::Kinesis => {
                systems::kinesis(&mut options);
                if is_raw {
                    let key = has(&rows, "partitionKey").then_some("partitionKey");
                    rows = with_text(rows, "data", key)?;
                    options.set("format", "text");
                    key.into_iter().for_each(|key| options.set("key", key));
                }
            }
            Format::PubSub => {
                systems::pubsub(&mut options);
                options.rename(&[("topicId", "topic")]);
                if is_raw {
                    let attributes = has(&rows, "attributes").then_some("attributes");
                    rows = with_text(rows, "payload", attributes)?;
                    options.set("format", "text");
                    attributes.into_iter().for_each(|column| options.set("attributes", column));
                }
            }
            Format::Jdbc => {
                systems::jdbc(&mut options)?;
                options.default_to("create_table", "true");
            }
            Format::DynamoDb => systems::dynamodb(&mut options),
            _ => {}
        }
        let writer = rows.write_stream(name);
        // Each query gets a memory of its own, so that it starts empty and no other session's name matters.
        let writer =
            if format == Format::Memory { writer.to(MemoryConnector::default()) } else { writer.connector(connector) };
        Ok(options.pairs()?.iter().fold(writer, |writer, (key, value)| writer.option(key, value)))
    }

    /// Writes a batch, and gives the number of its rows.
    pub(crate) async fn write(self, rows: DataFrame, mode: OutputMode) -> Result<u64> {
        Ok(self.writer(rows, "batch")?.output_mode(mode).query()?.run_batch().await?)
    }
}

/// The column `name` as text, and any `other`. Bytes that are not UTF-8 are an error, where a cast would change them.
fn with_text(rows: DataFrame, name: &str, other: Option<&str>) -> Result<DataFrame> {
    let schema = rows.schema();
    let field = schema.fields().iter().find(|field| field.name().eq_ignore_ascii_case(name));
    let text = match field.map(|field| field.data_type()) {
        Some(arrow::datatypes::DataType::Binary) => format!("decode({name}, 'UTF-8')"),
        _ => format!("CAST({name} AS STRING)"),
    };
    let other = other.map(|other| format!(", {other}")).unwrap_or_default();
    Ok(rows.sql(&format!("SELECT {text} AS {name}{other} FROM this"))?)
}
