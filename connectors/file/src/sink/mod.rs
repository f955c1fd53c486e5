//! The file sink. Tasks write under a hidden folder of the output, and publishing renames their files.

mod file;
mod gatherer;
mod journal;
mod kept;
mod names;
mod partitioner;
mod publish;
mod roller;
mod rows;
mod undo;
mod writer;

use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use rillway_connector::{
    Epoch, Error, Generation, Obstacle, OpenSink, Options, OutputMode, Reach, Result, Sink, SinkContext,
    SinkDefinition, Undo,
};
use rillway_formats::{Format, WriteFormat};
use rillway_storage::Folder;

use self::names::TaskFiles;
use self::partitioner::Partitioner;
use self::publish::Run;
use self::roller::Rolling;
use crate::is_hidden;

/// Well below the 5 GB that S3 can rename.
const DEFAULT_MAX_FILE_BYTES: u64 = 1 << 30;
/// How many files of an object store are renamed or deleted side by side.
const MAX_REQUESTS: usize = 16;
const PARTITION_BY: &str = "partition_by";

pub(crate) struct FileSink(Arc<Output>);

struct Output {
    folder: Folder,
    /// The columns, with the option `partition_by` as metadata. Rows that wait for a file carry both with them.
    schema: SchemaRef,
    format: WriteFormat,
    partitioner: Option<Partitioner>,
    /// Whether each commit replaces one file.
    is_complete: bool,
    max_file_bytes: u64,
    rolling: Option<Rolling>,
    options: Options,
    time_zone: String,
}

impl FileSink {
    pub(crate) fn new(folder: Folder, definition: &SinkDefinition, options: &mut Options) -> Result<Self> {
        if folder.local_path("").is_some_and(|path| path.exists() && !path.is_dir()) {
            return Err(Error::Invalid(format!("{folder} is a file. Set the sink's `path` to a folder")));
        }
        let is_complete = definition.mode == OutputMode::Complete;
        for option in [PARTITION_BY, "max_file_size", "roll_interval", "roll_size"] {
            if options.text(option).is_some() && is_complete {
                return Err(Error::Invalid(format!(
                    "complete mode replaces one file, so it takes no `{option}`. Remove the option, or use update mode"
                )));
            }
        }
        let metadata = options.text(PARTITION_BY).map(|names| (PARTITION_BY.to_owned(), names));
        let schema = Schema::new_with_metadata(definition.schema.fields().clone(), metadata.into_iter().collect());
        Ok(Self(Output::new(folder, schema.into(), is_complete, options, &definition.time_zone)?))
    }
}

impl Output {
    fn new(
        folder: Folder,
        schema: SchemaRef,
        is_complete: bool,
        options: &mut Options,
        zone: &str,
    ) -> Result<Arc<Self>> {
        let columns = Arc::new(Schema::new(schema.fields().clone()));
        let partitioner = schema.metadata().get(PARTITION_BY).map(|names| Partitioner::new(names, &columns));
        let partitioner = partitioner.transpose()?;
        let stored = partitioner.as_ref().map_or(&columns, Partitioner::stored_schema);
        let format = WriteFormat::new(Format::from_options(options)?, options, Arc::clone(stored), zone)?;
        let max_file_bytes = options.bytes("max_file_size")?.unwrap_or(DEFAULT_MAX_FILE_BYTES);
        // On an object store, a file for each small epoch would cost requests without bound.
        let default = (folder.is_remote() && !is_complete).then_some(Rolling::EACH_COMMIT);
        Ok(Arc::new(Self {
            folder,
            schema,
            format,
            partitioner,
            is_complete,
            max_file_bytes: if is_complete { u64::MAX } else { max_file_bytes },
            rolling: Rolling::from_options(options)?.or(default),
            options: options.clone(),
            time_zone: zone.to_owned(),
        }))
    }

    /// The output for rows that have waited, which an earlier run may have given other columns or folders.
    fn for_rows(self: &Arc<Self>, schema: SchemaRef) -> Result<Arc<Self>> {
        if schema == self.schema {
            return Ok(Arc::clone(self));
        }
        Self::new(self.folder.clone(), schema, false, &mut self.options.clone(), &self.time_zone)
    }

    fn staging(&self, query: &str) -> Folder {
        self.folder.child(&names::staging(query))
    }

    fn files(&self, generation: Generation, epoch: Epoch, task: usize) -> TaskFiles {
        let (extension, replaces) = (self.format.extension(), self.is_complete);
        TaskFiles { generation, epoch, task, roll: None, extension, replaces, folders: Vec::new() }
    }
}

/// Runs `steps` on the files of `folder`: in turn on a disk, and several at once on an object store.
async fn side_by_side<E>(folder: &Folder, steps: Vec<impl Future<Output = Result<(), E>>>) -> Result<()>
where
    Error: From<E>,
{
    let at_once = if folder.is_remote() { MAX_REQUESTS } else { 1 };
    Ok(stream::iter(steps).buffer_unordered(at_once).try_collect::<()>().await?)
}

#[async_trait]
impl Sink for FileSink {
    fn describe(&self) -> String {
        format!("file {} ({})", self.0.folder, self.0.format.format().name())
    }

    /// Publishing only renames files, unless it writes the rows that waited or keeps a copy of a whole result.
    fn reach(&self) -> Reach {
        if self.0.rolling.is_some() || self.0.is_complete { Reach::Publishing } else { Reach::Writers }
    }

    fn staging(&self, context: &SinkContext) -> Folder {
        self.0.staging(&context.query_id)
    }

    async fn join(&self, context: SinkContext) -> Result<Arc<dyn OpenSink>> {
        Ok(Arc::new(Run::joined(Arc::clone(&self.0), context)))
    }

    fn publishes_any_columns(&self) -> bool {
        true
    }

    fn can_undo(&self) -> bool {
        true
    }

    async fn check_undo(&self, context: &SinkContext, undo: &Undo) -> Result<Option<Obstacle>> {
        undo::check(&self.0, context, undo).await
    }

    async fn open(&self, context: SinkContext) -> Result<Arc<dyn OpenSink>> {
        let folder = &self.0.folder;
        if context.is_fresh
            && let Some(file) = folder.list_where(Arc::new(|name, _| !is_hidden(name))).await?.first()
        {
            tracing::warn!(
                "{folder} already holds output, such as {}, and this query starts from the beginning, so rows may be \
                 repeated or replaced. To go on from an earlier run, use its checkpoint",
                file.name
            );
        }
        Ok(Arc::new(Run::new(Arc::clone(&self.0), context)))
    }
}
