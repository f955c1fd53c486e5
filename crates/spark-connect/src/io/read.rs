//! `spark.read` and `spark.readStream`.

use arrow::datatypes::{DataType, Field, Fields};
use rillway::DataFrame;
use rillway::connector::Column;

use super::lenient::Lenient;
use super::{Format, Options, files, infer, location, note, systems};
use crate::plan::{Error, Kind, Result};
use crate::proto::read::DataSource;
use crate::resolver::Request;
use crate::{conf, local};

/// A message's columns, as Spark's connectors of these systems name them: each with its type and its metadata key.
const KINESIS_COLUMNS: [(&str, &str); 5] = [
    ("partitionKey STRING", "partition_key"),
    ("data BINARY", "data"),
    ("shardId STRING", "shard_id"),
    ("sequenceNumber STRING", "sequence_number"),
    ("approximateArrivalTimestamp TIMESTAMP", "timestamp"),
];
const PUBSUB_COLUMNS: [(&str, &str); 4] = [
    ("messageId STRING", "message_id"),
    ("payload BINARY", "data"),
    ("attributes MAP<STRING, STRING>", "attributes"),
    ("published TIMESTAMP", "timestamp"),
];

struct Reading<'a> {
    request: &'a Request,
    is_streaming: bool,
    /// What the program calls the source, if anything.
    name: Option<&'a str>,
    connector: &'static str,
    options: Options,
    columns: Vec<Column>,
}

pub(crate) async fn read(request: &Request, source: &DataSource, is_streaming: bool) -> Result<DataFrame> {
    let named = source.format.clone().filter(|format| !format.is_empty()).or_else(|| request.conf.get(conf::FORMAT));
    let (format, connector) = Format::find(&named.unwrap_or_default())?;
    if !source.predicates.is_empty() {
        return Err(Error::unsupported("`predicates` for jdbc"));
    }
    let declared = source.schema.as_deref().filter(|schema| !schema.trim().is_empty());
    let declared = declared.map(|schema| local::columns(schema, request.zone())).transpose()?.unwrap_or_default();
    let mut options = Options::new(&source.options);
    let paths = Vec::from_iter(source.paths.iter().cloned().chain(options.take("path")).map(|path| location(&path)));
    let name = source.source_name.as_deref();
    let reading = Reading { request, is_streaming, name, connector, options, columns: columns(&declared) };
    let rows = match (format, &paths[..]) {
        (Format::Files(format), [_, ..]) => reading.files(format, paths).await,
        (Format::Delta, [path]) => reading.delta(path).await,
        (Format::Files(_) | Format::Delta, _) => Err(Error::invalid("give one path to read, as in load(path)")),
        (_, []) => reading.system(format).await,
        _ => Err(Error::unsupported(format!("a path for {connector}"))),
    };
    rows.map_err(|error| match error.kind {
        Kind::Analysis if error.message.contains("does not exist. Create it") => {
            Error { class: Some("PATH_NOT_FOUND"), ..error }
        }
        _ => error,
    })
}

/// As in Spark, what is read may be null whatever the schema says.
fn columns(fields: &Fields) -> Vec<Column> {
    let field = |field: &Field| Field::new(field.name(), field.data_type().clone(), true);
    fields.iter().map(|it| Column { field: field(it), metadata_key: None }).collect()
}

/// The name by which checkpoints know the source at `place`. It depends on nothing else, so it survives any edit.
fn source_name(connector: &str, place: &str) -> String {
    if place.is_empty() {
        return connector.replace('-', "_");
    }
    let last = place.rsplit('/').find(|part| !part.contains(['*', '?'])).unwrap_or_default();
    let label: String = last.chars().filter(|it| it.is_ascii_alphanumeric() || *it == '_').take(24).collect();
    let hash = xxhash_rust::xxh3::xxh3_64(format!("{connector} {place}").as_bytes()) >> 32;
    format!("{}_{hash:08x}", if label.is_empty() { connector } else { &label }).to_lowercase()
}

impl Reading<'_> {
    async fn load_as(&self, name: &str) -> Result<DataFrame> {
        let engine = &self.request.engine;
        let reader = if self.is_streaming { engine.read_stream(name) } else { engine.read(name) };
        let reader = reader.connector(self.connector).columns(self.columns.clone());
        Ok(self.options.pairs()?.iter().fold(reader, |reader, (key, value)| reader.option(key, value)).load().await?)
    }

    /// `place` is the option that says what is read, as opposed to how it is reached.
    async fn load(&self, place: &[&str]) -> Result<DataFrame> {
        let place = place.iter().find_map(|key| self.options.get(key)).unwrap_or_default();
        let name = match (self.name, source_name(self.connector, place)) {
            (Some(name), _) => name.to_owned(),
            (None, name) if self.is_streaming => name,
            // Reading the same place as a table must not renumber a source.
            (None, name) => format!("{name}_table"),
        };
        self.load_as(&self.request.unique_name(&name)).await
    }

    async fn files(mut self, format: &'static str, folders: Vec<String>) -> Result<DataFrame> {
        let (request, options) = (self.request, &mut self.options);
        let lenient = (format == "json").then(|| Lenient::if_asked(options, &self.columns)).flatten();
        files::reading(format, options, self.is_streaming)?;
        let (has_types, as_text) = (options.flag("inferSchema")?, options.flag("primitivesAsString")?);
        let filter = options.take("pathGlobFilter").map(|glob| format!("/**/{glob}")).unwrap_or_default();
        let paths = Vec::from_iter(folders.iter().map(|folder| format!("{folder}{filter}")));
        options.set("path", &paths[0]);
        let keys = files::partition_columns(&folders, request.zone()).await?;
        if self.columns.is_empty() {
            if self.is_streaming && ["json", "csv"].contains(&format) && !request.conf.is(conf::INFERS_STREAMS, "true")
            {
                return Err(Error::invalid(format!(
                    "Schema must be specified when creating a streaming source DataFrame of {format} files. Call \
                     schema(), or set {} to true",
                    conf::INFERS_STREAMS
                )));
            }
            let fields = match format {
                "json" => infer::json(request, &paths, &self.options, as_text.unwrap_or(false)).await,
                "csv" => infer::csv(request, &paths, &self.options, has_types.unwrap_or(false)).await,
                "text" => Ok(vec![Field::new("value", DataType::Utf8, true)].into()),
                _ => self.load_as(format).await.map(|rows| rows.schema().fields().clone()),
            };
            let fields = match fields {
                Ok(fields) => fields,
                Err(error) => note::read(&folders[0], request.zone()).await.ok_or(error)?,
            };
            self.columns = columns(&fields);
            self.columns.retain(|column| keys.iter().all(|key| !key.name().eq_ignore_ascii_case(column.field.name())));
        }
        // The folders' columns come last, in the types that were declared for them if any were.
        let key_count = keys.len();
        for field in keys {
            let place = self.columns.iter().position(|column| column.field.name().eq_ignore_ascii_case(field.name()));
            let column = place.map_or(Column { field, metadata_key: None }, |place| self.columns.remove(place));
            self.columns.push(column);
        }
        let parsing = lenient.map(|lenient| lenient.apply(&mut self.options, &mut self.columns, key_count));
        let mut parts = Vec::new();
        for path in &paths {
            self.options.set("path", path);
            parts.push(self.load(&["path"]).await?);
        }
        // In pairs, so that many paths make a shallow plan.
        while let [_, _, ..] = &parts[..] {
            let join = |pair: &[DataFrame]| pair[1..].iter().cloned().try_fold(pair[0].clone(), DataFrame::union);
            parts = parts.chunks(2).map(join).collect::<rillway::Result<_>>()?;
        }
        match parsing {
            Some(query) => Ok(parts.remove(0).sql(&query)?),
            None => Ok(parts.remove(0)),
        }
    }

    async fn delta(mut self, path: &str) -> Result<DataFrame> {
        let options = &mut self.options;
        options.set("path", path);
        options.rename(&[
            ("versionAsOf", "version"),
            ("startingVersion", "starting_version"),
            ("maxFilesPerTrigger", "max_files_per_epoch"),
            ("maxBytesPerTrigger", "max_bytes_per_epoch"),
        ]);
        options.only(&[("ignoreDeletes", "false"), ("ignoreChanges", "false"), ("readChangeFeed", "false")])?;
        if options.flag("skipChangeCommits")? == Some(true) {
            options.set("on_change", "skip");
        }
        self.load(&["path"]).await
    }

    /// Without a format of the payload, gives a source of messages the columns `of_messages`, and says so.
    fn read_messages(&mut self, of_messages: &[(&str, &str)]) -> Result<bool> {
        let is_raw = self.columns.is_empty() && self.options.get("format").is_none();
        for (declaration, key) in of_messages.iter().filter(|_| is_raw) {
            let field = Field::clone(&local::columns(declaration, self.request.zone())?[0]);
            self.columns.push(Column { field, metadata_key: Some((*key).to_owned()) });
        }
        Ok(is_raw)
    }

    async fn system(mut self, format: Format) -> Result<DataFrame> {
        let (options, mut select) = (&mut self.options, None);
        match format {
            Format::Rate => {
                options.rename(&[("rowsPerSecond", "rows_per_second")]);
                options.choice("rampUpTime", &[("0", ()), ("0s", ())])?;
                options.pass_over(&["numPartitions"]);
            }
            Format::RateBatches => {
                for key in ["rowsPerBatch", "advanceMillisPerBatch", "startTimestamp"] {
                    options.rename(&[(key, &key.to_lowercase())]);
                }
                options.pass_over(&["numPartitions"]);
            }
            Format::Socket => {
                select = options
                    .flag("includeTimestamp")?
                    .unwrap_or(false)
                    .then_some("value, current_timestamp() AS timestamp");
            }
            Format::Kafka => {
                systems::kafka(options)?;
                options.rename(&[
                    ("subscribe", "topic"),
                    ("subscribePattern", "topic_pattern"),
                    ("startingOffsets", "starting_offsets"),
                    ("startingTimestamp", "starting_timestamp"),
                    ("endingOffsets", "ending_offsets"),
                    ("endingTimestamp", "ending_timestamp"),
                    ("failOnDataLoss", "fail_on_data_loss"),
                    ("includeHeaders", "include_headers"),
                ]);
                if self.is_streaming {
                    options.rename(&[("maxOffsetsPerTrigger", "max_rows_per_epoch")]);
                    if options.get("starting_timestamp").is_none() {
                        options.default_to("starting_offsets", "latest");
                    }
                }
                options.pass_over(&[
                    "maxOffsetsPerTrigger",
                    "minPartitions",
                    "maxRecordsPerPartition",
                    "groupIdPrefix",
                ]);
                options.pass_over(&[
                    "kafkaConsumer.pollTimeoutMs",
                    "fetchOffset.numRetries",
                    "fetchOffset.retryIntervalMs",
                ]);
            }
            Format::Kinesis => {
                systems::kinesis(options);
                options.rename(&[
                    ("initialPosition", "starting_position"),
                    ("startingPosition", "starting_position"),
                    ("kinesis.startingPosition", "starting_position"),
                    ("consumerName", "consumer"),
                    ("kinesis.consumerName", "consumer"),
                    ("failOnDataLoss", "fail_on_data_loss"),
                    ("kinesis.failOnDataLoss", "fail_on_data_loss"),
                ]);
                options.pass_over(&["kinesis.consumerType", "consumerMode"]);
                let start = options.get("starting_position").unwrap_or("latest").to_owned();
                options.set(
                    "starting_position",
                    if start.eq_ignore_ascii_case("earliest") { "trim_horizon" } else { &start },
                );
                self.read_messages(&KINESIS_COLUMNS)?;
            }
            Format::PubSub => {
                systems::pubsub(options);
                // A subscription has one topic.
                options.pass_over(&["topicId"]);
                let columns = "messageId, payload, attributes, unix_millis(published) AS publishTimestampInMillis";
                select = self.read_messages(&PUBSUB_COLUMNS)?.then_some(columns);
            }
            Format::Jdbc => systems::jdbc(options)?,
            Format::DynamoDb => systems::dynamodb(options),
            Format::Memory => return Err(Error::unsupported("reading the format `memory`, rather than its table,")),
            _ => {}
        }
        let rows = self.load(&["topic", "topic_pattern", "stream", "subscription", "table"]).await?;
        match select {
            Some(columns) => Ok(rows.sql(&format!("SELECT {columns} FROM this"))?),
            None => Ok(rows),
        }
    }
}
