//! What `--set` and `SET` can change.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use rillway_connector::Options;
use rillway_driver::Cadence;
use rillway_state::{Backend, MemoryBackend};

use crate::{Error, Result};

/// The settings of a session.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Settings {
    /// `time_zone`: the zone of times that name none, and of date functions. UTC by default.
    pub time_zone: String,
    /// `state.backend`, with `state.memory` and `state.dir`: where state is kept. In memory by default.
    pub backend: Arc<dyn Backend>,
    /// `state.ttl`: how long state that no watermark frees is kept after its last write. For ever by default.
    pub time_to_live: Option<Duration>,
    /// `checkpoint.commit_every`, `checkpoint.state_every` and `checkpoint.background`: when the log and the state are
    /// written. `checkpoint.retain`: how many epochs can be read and rolled back to.
    pub cadence: Cadence,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            time_zone: "UTC".to_owned(),
            backend: Arc::new(MemoryBackend::default()),
            time_to_live: None,
            cadence: Cadence::default(),
        }
    }
}

impl Settings {
    /// Reads settings by name. A later value overrides an earlier one, and an unknown name is refused.
    pub fn from_pairs(pairs: impl IntoIterator<Item = (String, String)>) -> Result<Self> {
        let named = |(key, value): (String, String)| match key.to_lowercase().as_str() {
            "spark.sql.session.timezone" => ("time_zone".to_owned(), value),
            key => (key.to_owned(), value),
        };
        Self::read(pairs.into_iter().map(named).collect()).map_err(|error| Error::refused(error).at("settings"))
    }

    fn read(pairs: BTreeMap<String, String>) -> rillway_connector::Result<Self> {
        let mut options = Options::new(pairs)?;
        let settings = Self {
            time_zone: options.text("time_zone").unwrap_or_else(|| "UTC".to_owned()),
            backend: backend(&mut options)?,
            time_to_live: options.duration("state.ttl")?,
            cadence: cadence(&mut options)?,
        };
        options.finish().map(|()| settings)
    }
}

fn backend(options: &mut Options) -> rillway_connector::Result<Arc<dyn Backend>> {
    let is_on_disk = options.choice("state.backend", &[("memory", false), ("rocksdb", true)])?.unwrap_or(false);
    let memory = options.bytes("state.memory")?.map(|bytes| usize::try_from(bytes).unwrap_or(usize::MAX));
    // Taken under either store, so that one flag switches between them.
    let directory = options.text("state.dir").map(PathBuf::from);
    if is_on_disk {
        return rocksdb(directory, memory);
    }
    Ok(Arc::new(memory.map_or_else(MemoryBackend::default, MemoryBackend::with_budget)))
}

#[cfg(feature = "rocksdb")]
fn rocksdb(directory: Option<PathBuf>, memory: Option<usize>) -> rillway_connector::Result<Arc<dyn Backend>> {
    const DEFAULT_MEMORY: usize = 512 << 20;
    Ok(Arc::new(rillway_state_rocksdb::RocksDbBackend::new(directory, memory.unwrap_or(DEFAULT_MEMORY))))
}

#[cfg(not(feature = "rocksdb"))]
fn rocksdb(_directory: Option<PathBuf>, _memory: Option<usize>) -> rillway_connector::Result<Arc<dyn Backend>> {
    let reason = "state.backend = rocksdb was left out of this build. Build rillway with --features rocksdb";
    Err(rillway_connector::Error::Invalid(reason.to_owned()))
}

fn cadence(options: &mut Options) -> rillway_connector::Result<Cadence> {
    let mut period = |key| options.parsed(key, "a period such as '10 epochs' or '5 seconds'", |text| text.parse().ok());
    let mut cadence = Cadence::default();
    (cadence.commits, cadence.state) = (period("checkpoint.commit_every")?, period("checkpoint.state_every")?);
    let retain = options.parsed("checkpoint.retain", "a number of epochs, such as 100", |text| {
        text.to_lowercase().trim().trim_end_matches("epochs").trim_end_matches("epoch").trim().parse().ok()
    })?;
    cadence.retain = retain.unwrap_or(cadence.retain);
    cadence.is_background = options.flag("checkpoint.background")?.unwrap_or(true);
    if cadence.commits.is_some() && !cadence.is_background {
        let reason =
            "checkpoint.background = false commits each epoch before the next. Leave out checkpoint.commit_every";
        return Err(rillway_connector::Error::Invalid(reason.to_owned()));
    }
    Ok(cadence)
}
