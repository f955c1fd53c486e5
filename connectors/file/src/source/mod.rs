//! The file source. A cursor queues what a listing finds and takes a piece of each file; tasks read the pieces.

mod absence;
mod avro;
mod backlog;
mod chunks;
mod columns;
mod crowd;
mod cursor;
mod disposal;
mod glob;
mod input;
mod logged;
mod place;
mod projection;
mod read;
mod readers;
mod records;
mod removals;
mod repair;
mod settings;
mod split;
mod sweeper;
mod take;

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use rillway_connector::versioned::Versioned;
use rillway_connector::{
    BatchStream, Cursor, Error, Move, Options, Position, Range, Result, Scan, Source, SourceContext, SourceDefinition,
    Split,
};
use rillway_formats::Format;

use self::columns::Columns;
use self::cursor::FileCursor;
use self::disposal::Disposal;
use self::logged::{Plan, Work};
use self::place::Place;
use self::readers::Reader;
pub(crate) use self::readers::Readers;
use self::settings::{OnChange, Settings};
use crate::FileConnector;

pub(crate) struct FileSource {
    shared: Arc<Shared>,
    readers: Readers,
    /// The query that it is for. Without one, no file is removed.
    reader: Option<Arc<Reader>>,
}

/// What a source's cursors and readers all need.
struct Shared {
    name: String,
    place: Place,
    settings: Settings,
    columns: Columns,
    disposal: Option<Disposal>,
}

impl FileSource {
    pub(crate) async fn new(
        connector: &FileConnector,
        definition: &SourceDefinition,
        options: &mut Options,
    ) -> Result<Self> {
        let locator = connector.locator(options)?;
        let place = Place::find(&locator, &options.required("path")?, definition.is_table).await?;
        let settings = Settings::new(options, place.root.is_remote())?;
        let format = match options.choice("format", &Format::NAMES)?.or(place.format()) {
            Some(format) => format,
            None => Format::from_options(options)?,
        };
        let disposal = Disposal::new(&locator, &place, definition, options)?;
        let is_inferred = definition.columns.iter().all(|column| column.metadata_key.is_some());
        if disposal.is_some() && is_inferred && columns::are_in_files(format) {
            return Err(Error::Invalid(
                "`after_read` would leave a restart no file to take the columns from. Declare them".into(),
            ));
        }
        let columns = Columns::new(format, definition, options, &place).await?;
        let shared = Arc::new(Shared { name: definition.name.clone(), place, settings, columns, disposal });
        Ok(Self { shared, readers: connector.readers.clone(), reader: None })
    }
}

impl Shared {
    fn check_path(&self, logged: &str) -> Result<()> {
        if logged == self.place.path {
            return Ok(());
        }
        Err(Error::Invalid(format!(
            "the checkpoint has read `{}` from '{logged}', and its path is now '{}'. Go back to that path, rename the \
             source, or use a new checkpoint",
            self.name, self.place.path
        )))
    }

    fn plan(&self, range: &Range) -> Result<Plan> {
        let plan = Plan::from_json(&range.0)?;
        self.check_path(&plan.path)?;
        Ok(plan)
    }

    /// Reports a file that is gone though rows of it were planned or begun. On `Ok` they are left out.
    fn vanished(&self, name: &str) -> Result<()> {
        let place = self.place.root.describe(name);
        if self.settings.ignore_missing {
            tracing::warn!(
                "{place} vanished before all of it was read. It is left out, as ignore_missing_files = true"
            );
            return Ok(());
        }
        Err(Error::Failed(format!(
            "{place} vanished before all of it was read. Put it back, or go on without its rows: once with rillway \
             repair CHECKPOINT --source {} --skip-lost, or always with ignore_missing_files = true",
            self.name
        )))
    }
}

#[async_trait]
impl Source for FileSource {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.shared.columns.schema)
    }

    fn describe(&self) -> String {
        format!("file {} ({})", self.shared.place.path, self.shared.columns.format().name())
    }

    fn is_changelog(&self) -> bool {
        self.shared.columns.format().is_changelog()
    }

    /// A file that may change or vanish without an error may give other rows the second time.
    fn can_replay(&self) -> bool {
        self.shared.settings.on_change == OnChange::Fail && !self.shared.settings.ignore_missing
    }

    fn would_read(&self, folder: &rillway_storage::Folder) -> bool {
        self.shared.place.covers(folder)
    }

    fn for_query(&self, context: &SourceContext) -> Option<Arc<dyn Source>> {
        let reader = Some(self.readers.add(&self.shared, context));
        Some(Arc::new(Self { shared: Arc::clone(&self.shared), readers: self.readers.clone(), reader }))
    }

    fn join(&self, earlier: &Range, later: &Range) -> Option<Range> {
        Some(Range(self.shared.plan(earlier).ok()?.join(self.shared.plan(later).ok()?)?.to_json()))
    }

    async fn open(&self, position: Option<&Position>) -> Result<Box<dyn Cursor>> {
        self.reader.iter().try_for_each(|reader| self.readers.check(reader))?;
        let scratch = self.reader.as_ref().map(|reader| reader.context.scratch.clone());
        Ok(Box::new(FileCursor::new(Arc::clone(&self.shared), position, scratch)?))
    }

    async fn moved(&self, position: &Position, to: &Move) -> Result<Position> {
        repair::moved(&self.shared, position, to).await
    }

    async fn split(&self, range: &Range, tasks: usize) -> Result<Vec<Split>> {
        split::splits(&self.shared, self.shared.plan(range)?.files, tasks).await
    }

    async fn read(&self, split: &Split, scan: &Scan) -> Result<BatchStream> {
        read::start(Arc::clone(&self.shared), Work::from_json(&split.work)?, scan).await
    }
}
