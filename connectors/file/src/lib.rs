#![doc = include_str!("../README.md")]

mod hive;
mod sink;
mod source;

use std::sync::Arc;

use async_trait::async_trait;
use rillway_connector::{Connector, Error, Options, Result, Retry, Sink, SinkDefinition, Source, SourceDefinition};
use rillway_storage::Folder;

/// The connector `file`. By default its `path` is a URL, or a path from the working directory.
#[derive(Debug, Clone, Default)]
pub struct FileConnector {
    root: Option<Folder>,
    readers: source::Readers,
}

impl FileConnector {
    /// A connector whose every `path` is inside `root`.
    pub fn within(root: Folder) -> Self {
        Self { root: Some(root), ..Self::default() }
    }

    fn locator(&self, options: &mut Options) -> Result<Locator> {
        Ok(Locator { root: self.root.clone(), retry: Retry::read(options)? })
    }
}

/// Finds the folders that the options of one source or sink name.
struct Locator {
    root: Option<Folder>,
    retry: Retry,
}

impl Locator {
    fn folder(&self, path: &str) -> Result<Folder> {
        let Some(root) = &self.root else {
            return Folder::open_retrying(path, &[], self.retry.timeout())
                .map_err(|error| Error::Invalid(error.to_string()));
        };
        if path.contains("://") || path.split('/').any(|segment| segment == "..") {
            return Err(Error::Invalid(format!(
                "the option `path` must stay inside {root}. Write it without `..` or a scheme"
            )));
        }
        Ok(root.child(&Vec::from_iter(path.split('/').filter(|segment| !matches!(*segment, "" | "."))).join("/")))
    }
}

#[async_trait]
impl Connector for FileConnector {
    fn name(&self) -> &str {
        "file"
    }

    /// A `path` with credentials in it is refused.
    fn is_public(&self, _key: &str, _value: &str) -> bool {
        true
    }

    async fn source(&self, definition: &SourceDefinition, options: &mut Options) -> Result<Arc<dyn Source>> {
        Ok(Arc::new(source::FileSource::new(self, definition, options).await?))
    }

    async fn sink(&self, definition: &SinkDefinition, options: &mut Options) -> Result<Arc<dyn Sink>> {
        let folder = self.locator(options)?.folder(&options.required("path")?)?;
        Ok(Arc::new(sink::FileSink::new(folder, definition, options)?))
    }
}

/// Whether a path's last part marks it as no data, as `_SUCCESS` and `.a.tmp` do.
fn is_hidden(path: &str) -> bool {
    path.rsplit('/').next().is_some_and(|name| name.starts_with(['.', '_']))
}
