//! The sink that prints committed rows.

use std::fmt;
use std::io::{self, ErrorKind, Write};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field};
use arrow::util::display::FormatOptions;
use arrow::util::pretty::pretty_format_batches_with_options;
use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use rillway_connector::{
    BatchStream, CommitId, Connector, Deliver, Epoch, Error, Options, OutputMode, Result, Sink, SinkDefinition, Staging,
};
use rillway_formats::{Format, WriteFormat};

const DEFAULT_MAX_ROWS: u64 = 20;

/// The connector `console`: a sink that prints each epoch once it is committed, by default on standard output.
#[derive(Clone)]
pub struct ConsoleConnector {
    out: Arc<Mutex<dyn Write + Send>>,
}

impl Default for ConsoleConnector {
    fn default() -> Self {
        Self::to(io::stdout())
    }
}

impl fmt::Debug for ConsoleConnector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ConsoleConnector").finish_non_exhaustive()
    }
}

impl ConsoleConnector {
    /// A console that prints to `out`.
    pub fn to(out: impl Write + Send + 'static) -> Self {
        Self { out: Arc::new(Mutex::new(out)) }
    }

    /// Prints whole lines at once, so that sinks which share the console never break each other's.
    async fn print(&self, lines: Vec<u8>) -> Result<()> {
        let out = Arc::clone(&self.out);
        let printed = tokio::task::spawn_blocking(move || {
            let mut out = out.lock();
            out.write_all(&lines).and_then(|()| out.flush())
        });
        printed.await.map_err(io::Error::other).flatten().map_err(|cause| match cause.kind() {
            ErrorKind::BrokenPipe => {
                Error::Failed("cannot print: the program that reads the output has closed it".into())
            }
            _ => Error::Failed(format!("cannot print: {cause}")),
        })
    }
}

#[async_trait]
impl Connector for ConsoleConnector {
    fn name(&self) -> &str {
        "console"
    }

    async fn sink(&self, definition: &SinkDefinition, options: &mut Options) -> Result<Arc<dyn Sink>> {
        let console = self.clone();
        let is_json = options.choice("format", &[("table", false), ("json", true)])?.unwrap_or(false);
        Ok(Arc::new(match (is_json, options.positive("max_rows")?) {
            (true, Some(_)) => {
                return Err(Error::Invalid("format = 'json' prints every row. Remove `max_rows`".into()));
            }
            (true, None) => {
                let format =
                    WriteFormat::new(Format::Json, &mut Options::default(), Arc::clone(&definition.schema), "UTC")?;
                Staging::new(Json { console, format })
            }
            (false, max_rows) => {
                let max_rows = usize::try_from(max_rows.unwrap_or(DEFAULT_MAX_ROWS)).unwrap_or(usize::MAX);
                Staging::new(Table { console, definition: definition.clone(), max_rows })
            }
        }))
    }
}

struct Json {
    console: ConsoleConnector,
    format: WriteFormat,
}

#[async_trait]
impl Deliver for Json {
    fn describe(&self) -> String {
        "console (json)".into()
    }

    async fn deliver(&self, _commit: CommitId, _epoch: Epoch, mut rows: BatchStream) -> Result<()> {
        let mut encoder = self.format.encoder()?;
        while let Some(batch) = rows.try_next().await? {
            let mut lines = Vec::new();
            encoder.write(&batch, &mut lines)?;
            self.console.print(lines).await?;
        }
        Ok(())
    }

    fn can_forward(&self) -> bool {
        true
    }

    async fn forward(&self, rows: RecordBatch) -> Result<()> {
        let mut lines = Vec::new();
        self.format.encoder()?.write(&rows, &mut lines)?;
        self.console.print(lines).await
    }
}

struct Table {
    console: ConsoleConnector,
    definition: SinkDefinition,
    max_rows: usize,
}

impl Table {
    async fn show(&self, title: &str, mut rows: BatchStream) -> Result<()> {
        let (mut shown, mut total) = (Vec::new(), 0);
        while let Some(batch) = rows.try_next().await? {
            if total < self.max_rows {
                shown.push(self.localize(&batch.slice(0, batch.num_rows().min(self.max_rows - total)))?);
            }
            total += batch.num_rows();
        }
        let count = match total {
            // Most epochs of a windowed query close no window. Only in complete mode is an empty one an answer.
            0 if self.definition.mode != OutputMode::Complete => return Ok(()),
            0 => "no rows".into(),
            1 => "1 row".into(),
            _ if total > self.max_rows => format!("the first {} of {total} rows (see max_rows)", self.max_rows),
            _ => format!("{total} rows"),
        };
        let mut text = format!("{title}: {count}\n");
        if total > 0 {
            text +=
                &format!("{}\n", pretty_format_batches_with_options(&shown, &FormatOptions::new().with_null("NULL"))?);
        }
        // Rows are data, and must not be able to steer the terminal.
        let harmless = text.replace(|c: char| c.is_control() && !matches!(c, '\n' | '\t'), "\u{fffd}");
        self.console.print(harmless.into_bytes()).await
    }

    /// The batch with its instants in the job's zone. They stay in UTC if Arrow does not know that zone's name.
    fn localize(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let zone = self.definition.time_zone.as_str();
        if zone.parse::<arrow::array::timezone::Tz>().is_err() {
            return Ok(batch.clone());
        }
        let columns = batch.schema_ref().fields().iter().zip(batch.columns());
        let columns =
            columns.map(|(field, column)| Ok((field.name(), cast(column, &in_zone(column.data_type(), zone))?)));
        Ok(RecordBatch::try_from_iter(columns.collect::<Result<Vec<_>>>()?)?)
    }
}

fn in_zone(kind: &DataType, zone: &str) -> DataType {
    let inner = |field: &Arc<Field>| Arc::new(Field::clone(field).with_data_type(in_zone(field.data_type(), zone)));
    match kind {
        DataType::Timestamp(unit, Some(_)) => DataType::Timestamp(*unit, Some(zone.into())),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(inner).collect()),
        DataType::List(field) => DataType::List(inner(field)),
        DataType::Map(entries, is_sorted) => DataType::Map(inner(entries), *is_sorted),
        other => other.clone(),
    }
}

#[async_trait]
impl Deliver for Table {
    fn describe(&self) -> String {
        "console (table)".into()
    }

    async fn deliver(&self, _commit: CommitId, epoch: Epoch, rows: BatchStream) -> Result<()> {
        self.show(&format!("{}, epoch {epoch}", self.definition.name), rows).await
    }

    fn can_forward(&self) -> bool {
        true
    }

    async fn forward(&self, rows: RecordBatch) -> Result<()> {
        self.show(&self.definition.name, stream::iter([Ok(rows)]).boxed()).await
    }
}
