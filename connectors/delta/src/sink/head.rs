//! The table as a sink knows it, kept up to date commit by commit.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use bytes::Bytes;
use rillway_connector::{CommitId, Result};
use serde_json::{Value, json};

use super::Settings;
use crate::data::{KeyRanges, Layout};
use crate::log::{self, Actions, DataFile, Metadata, Next, Protocol, Snapshot, Tip, Writes, check_writable, now};

const DEFAULT_CHECKPOINT_INTERVAL: u64 = 100;
/// Cleaning lists the whole log.
const CLEANING_INTERVAL: Duration = Duration::from_secs(3600);

pub(super) struct Head {
    pub(super) settings: Arc<Settings>,
    pub(super) layout: Arc<Layout>,
    /// By path.
    pub(super) files: HashMap<String, LiveFile>,
    /// What the table's transactions call this sink, and the last commit that they record of it.
    writer_id: String,
    published: Option<i64>,
    protocol: Protocol,
    metadata: Metadata,
    tip: Tip,
    checkpointed: u64,
    cleaned: Option<Instant>,
}

pub(super) struct LiveFile {
    pub(super) file: DataFile,
    /// Parsed by the first merge that meets the file.
    pub(super) ranges: OnceLock<KeyRanges>,
}

fn live(file: DataFile) -> (String, LiveFile) {
    (file.path.clone(), LiveFile { file, ranges: OnceLock::new() })
}

pub(super) fn lines(actions: &[Value]) -> Bytes {
    String::from_iter(actions.iter().map(|action| format!("{action}\n"))).into()
}

/// Its random id makes each attempt's commit unique, so that finding the same bytes means finding one's own write.
pub(super) fn commit_info(operation: &str, parameters: &Value, is_blind_append: bool) -> Value {
    json!({ "commitInfo": {
        "timestamp": now(), "operation": operation, "operationParameters": parameters, "isBlindAppend": is_blind_append,
        "engineInfo": concat!("rillway/", env!("CARGO_PKG_VERSION")), "txnId": uuid::Uuid::new_v4().to_string(),
    } })
}

impl Head {
    pub(super) async fn new(settings: Arc<Settings>, writer_id: String, snapshot: Snapshot) -> Result<Self> {
        Ok(Self {
            layout: settings.layout(&snapshot.protocol, &snapshot.metadata)?,
            files: snapshot.files().await?.into_iter().map(live).collect(),
            published: snapshot.transaction(&writer_id).await?,
            checkpointed: log::last_checkpoint(&settings.table).await?,
            tip: Tip::before(snapshot.version + 1),
            protocol: snapshot.protocol,
            metadata: snapshot.metadata,
            cleaned: None,
            writer_id,
            settings,
        })
    }

    pub(super) fn has(&self, commit: CommitId) -> bool {
        self.published >= Some(commit.0 as i64)
    }

    pub(super) fn last_commit(&self) -> Option<CommitId> {
        self.published.map(|id| CommitId(id as u64))
    }

    /// The commit of this sink that a version records, if any.
    pub(super) fn commit_of(&self, actions: &Actions) -> Option<CommitId> {
        actions.transactions.iter().find(|(writer, _)| *writer == self.writer_id).map(|(_, id)| CommitId(*id as u64))
    }

    pub(super) fn version(&self) -> u64 {
        self.tip.next - 1
    }

    /// Refuses a table that rows cannot be taken out of.
    pub(super) fn check_removals(&self) -> Result<()> {
        let writes = if self.settings.writes == Writes::Overwrites { Writes::Overwrites } else { Writes::Merges };
        check_writable(&self.settings.table, &self.protocol, &self.metadata, writes)
    }

    /// The action that records `commit`.
    pub(super) fn transaction(&self, commit: CommitId) -> Value {
        json!({ "txn": { "appId": self.writer_id, "version": commit.0, "lastUpdated": now() } })
    }

    /// Takes in what others have committed.
    pub(super) async fn catch_up(&mut self) -> Result<()> {
        let (settings, table) = (Arc::clone(&self.settings), self.settings.table.clone());
        loop {
            match self.tip.peek(&table).await? {
                Next::Nothing => return Ok(()),
                Next::Commit(actions) => {
                    self.apply(*actions)?;
                    self.tip = Tip::before(self.tip.next + 1);
                }
                Next::Lost => {
                    let is_same = |it: &Snapshot| it.metadata.id == self.metadata.id && it.version + 1 >= self.tip.next;
                    let gone = "it was deleted or replaced while the query ran. Restore it, or use a new checkpoint";
                    let snapshot =
                        Snapshot::latest(&table).await?.filter(is_same).ok_or_else(|| table.failed("write", gone))?;
                    *self = Self::new(settings, self.writer_id.clone(), snapshot).await?;
                    return Ok(());
                }
            }
        }
    }

    fn apply(&mut self, actions: Actions) -> Result<()> {
        if actions.protocol.is_some() || actions.metadata.is_some() {
            let protocol = actions.protocol.unwrap_or_else(|| self.protocol.clone());
            let metadata = actions.metadata.unwrap_or_else(|| self.metadata.clone());
            self.layout = self.settings.layout(&protocol, &metadata)?;
            (self.protocol, self.metadata) = (protocol, metadata);
            self.files.values_mut().for_each(|file| file.ranges = OnceLock::new());
        }
        actions.removed.iter().for_each(|file| drop(self.files.remove(&file.path)));
        self.files.extend(actions.added.into_iter().map(live));
        let own = actions.transactions.into_iter().filter(|(id, _)| *id == self.writer_id);
        self.published = own.map(|(_, commit)| commit).max().or(self.published);
        Ok(())
    }

    /// Commits `actions` right after the version that this knows, unless another writer has come between.
    pub(super) async fn try_commit(&mut self, actions: &[Value]) -> Result<bool> {
        let (lines, table) = (lines(actions), &self.settings.table);
        let actions = Actions::parse(&lines).map_err(|cause| table.failed("write", cause))?;
        let is_written = self.tip.write(table, lines).await?;
        if is_written {
            self.apply(actions)?;
        }
        Ok(is_written)
    }

    pub(super) async fn checkpoint_if_due(&mut self) -> Result<()> {
        let own = self.metadata.property("delta.checkpointInterval").and_then(|text| text.parse().ok());
        let interval = self.settings.checkpoint_interval.or(own).unwrap_or(DEFAULT_CHECKPOINT_INTERVAL);
        let version = self.version();
        if version < self.checkpointed.saturating_add(interval.max(1)) {
            return Ok(());
        }
        let cleans = self.cleaned.is_none_or(|last| last.elapsed() >= CLEANING_INTERVAL);
        (self.checkpointed, self.cleaned) = (version, if cleans { Some(Instant::now()) } else { self.cleaned });
        log::checkpoint(&self.settings.table, version, cleans).await
    }
}
