//! The file sink. Tasks write under a hidden folder of the output, and publishing renames their files.

mod file;
mod names;
mod partitioner;
mod publish;
mod writer;

use std::sync::Arc;

use async_trait::async_trait;
use rillway_connector::{Error, OpenSink, Options, OutputMode, Result, Sink, SinkContext, SinkDefinition};
use rillway_formats::{Format, WriteFormat};
use rillway_storage::Folder;

use self::partitioner::Partitioner;
use self::publish::Run;
use crate::is_hidden;

/// Well below the 5 GB that S3 can rename.
const DEFAULT_MAX_FILE_BYTES: u64 = 1 << 30;

pub(crate) struct FileSink(Arc<Output>);

struct Output {
    folder: Folder,
    format: WriteFormat,
    partitioner: Option<Partitioner>,
    /// Whether each commit replaces one file.
    is_complete: bool,
    max_file_bytes: u64,
}

impl FileSink {
    pub(crate) fn new(folder: Folder, definition: &SinkDefinition, options: &mut Options) -> Result<Self> {
        if folder.local_path("").is_some_and(|path| path.exists() && !path.is_dir()) {
            return Err(Error::Invalid(format!("{folder} is a file. Set the sink's `path` to a folder")));
        }
        let format = Format::from_options(options)?;
        let is_complete = definition.mode == OutputMode::Complete;
        let (partition_by, max_file_bytes) = (options.text("partition_by"), options.bytes("max_file_size")?);
        if is_complete && (partition_by.is_some() || max_file_bytes.is_some()) {
            return Err(Error::Invalid(
                "complete mode replaces one file, so it takes neither `partition_by` nor `max_file_size`. Remove the \
                 option, or use update mode"
                    .into(),
            ));
        }
        let partitioner = partition_by.map(|names| Partitioner::new(&names, definition)).transpose()?;
        let stored = partitioner.as_ref().map_or(&definition.schema, Partitioner::stored_schema);
        let format = WriteFormat::new(format, options, Arc::clone(stored), &definition.time_zone)?;
        let max_file_bytes = if is_complete { u64::MAX } else { max_file_bytes.unwrap_or(DEFAULT_MAX_FILE_BYTES) };
        Ok(Self(Arc::new(Output { folder, format, partitioner, is_complete, max_file_bytes })))
    }
}

#[async_trait]
impl Sink for FileSink {
    fn describe(&self) -> String {
        format!("file {} ({})", self.0.folder, self.0.format.format().name())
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
