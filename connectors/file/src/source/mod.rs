//! The file source. A cursor queues what a listing finds and takes a piece of each file; tasks read the pieces.

mod absence;
mod backlog;
mod chunks;
mod columns;
mod cursor;
mod glob;
mod input;
mod logged;
mod place;
mod projection;
mod read;
mod records;
mod settings;
mod split;
mod take;

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use rillway_connector::versioned::Versioned;
use rillway_connector::{
    BatchStream, Cursor, Error, Options, Position, Range, Result, Scan, Source, SourceDefinition, Split,
};
use rillway_formats::Format;

use self::columns::Columns;
use self::cursor::FileCursor;
use self::logged::{Plan, Work};
use self::place::Place;
use self::settings::Settings;
use crate::FileConnector;

pub(crate) struct FileSource(Arc<Shared>);

/// What a source's cursors and readers all need.
struct Shared {
    name: String,
    place: Place,
    settings: Settings,
    columns: Columns,
}

impl FileSource {
    pub(crate) async fn new(
        connector: &FileConnector,
        definition: &SourceDefinition,
        options: &mut Options,
    ) -> Result<Self> {
        let place = Place::find(connector, &options.required("path")?, definition.is_table).await?;
        let settings = Settings::new(options, place.root.is_remote())?;
        let format = match options.choice("format", &Format::NAMES)?.or(place.format()) {
            Some(format) => format,
            None => Format::from_options(options)?,
        };
        let columns = Columns::new(format, definition, options, &place).await?;
        Ok(Self(Arc::new(Shared { name: definition.name.clone(), place, settings, columns })))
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
            "{place} vanished before all of it was read. Put it back, or set ignore_missing_files = true to go on \
             without its rows"
        )))
    }
}

#[async_trait]
impl Source for FileSource {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.0.columns.schema)
    }

    fn describe(&self) -> String {
        format!("file {} ({})", self.0.place.path, self.0.columns.format().name())
    }

    fn is_changelog(&self) -> bool {
        self.0.columns.format().is_changelog()
    }

    async fn open(&self, position: Option<&Position>) -> Result<Box<dyn Cursor>> {
        Ok(Box::new(FileCursor::new(Arc::clone(&self.0), position)?))
    }

    async fn split(&self, range: &Range, tasks: usize) -> Result<Vec<Split>> {
        split::splits(&self.0, self.0.plan(range)?.files, tasks).await
    }

    async fn read(&self, split: &Split, scan: &Scan) -> Result<BatchStream> {
        read::start(Arc::clone(&self.0), Work::from_json(&split.work)?, scan).await
    }
}
