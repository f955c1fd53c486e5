//! Which topics a source reads, and how.

use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use regex::Regex;
use rillway_connector::{Error, Options, Result, Retry, SourceDefinition};

use super::boundary::Boundary;
use super::columns::Columns;
use super::logged::Offsets;
use crate::client::{Attempt, Cluster, PartitionId, Settings, Topics, check_topic_name, persist};
use crate::sink::DEFAULT_COMMITS_TOPIC;

const DEFAULT_PREFETCH_BYTES: u64 = 128 << 20;
const DEFAULT_DISCOVERY_INTERVAL: Duration = Duration::from_secs(5);
const SHORTEST_DISCOVERY_INTERVAL: Duration = Duration::from_millis(10);
/// Fetching further ahead in one partition gains nothing.
const MOST_AHEAD: u64 = 32 << 20;

/// A source's options, and the cluster that they lead to.
pub(super) struct Input {
    pub(super) name: String,
    pub(super) cluster: Cluster,
    pub(super) selection: Selection,
    pub(super) columns: Columns,
    pub(super) start: Boundary,
    /// Where a table ends, if before the latest offsets.
    pub(super) end: Option<Boundary>,
    /// The bytes to fetch ahead in each partition.
    pub(super) ahead: u64,
    pub(super) discovery_interval: Duration,
    pub(super) commits_offsets: bool,
    pub(super) group_id: Option<String>,
    pub(super) can_replay: bool,
    pub(super) fails_on_loss: bool,
}

impl Input {
    pub(super) async fn new(definition: &SourceDefinition, options: &mut Options) -> Result<Self> {
        let settings = Settings::read(options)?;
        let selection = Selection::read(options)?;
        let start = Boundary::read(options, "starting", &definition.time_zone)?.unwrap_or(Boundary::Earliest);
        let fails_on_loss = options.flag("fail_on_data_loss")?.unwrap_or(true);
        let prefetch_bytes = options.bytes("prefetch_bytes")?.unwrap_or(DEFAULT_PREFETCH_BYTES);
        // The options of the other kind of relation are left to be refused as unknown.
        let mut none = Options::default();
        let (stream, table) = if definition.is_table { (&mut none, &mut *options) } else { (&mut *options, &mut none) };
        let end = Boundary::read(table, "ending", &definition.time_zone)?;
        let discovery_interval = stream.duration("discovery_interval")?.unwrap_or(DEFAULT_DISCOVERY_INTERVAL);
        let commits_offsets = stream.flag("commit_offsets")?.unwrap_or(true);
        let group_id = stream.text("group_id").or(settings.group_id.clone());
        if definition.is_table && (matches!(start, Boundary::Latest) || matches!(end, Some(Boundary::Earliest))) {
            return Err(Error::Invalid(
                "a table that starts at 'latest' or ends at 'earliest' is always empty. Remove the option".into(),
            ));
        }
        if group_id.as_deref() == Some("") {
            return Err(Error::Invalid("the option `group_id` is empty. Name a group, or remove it".into()));
        }
        let columns = Columns::new(definition, options, selection.listed().first(), settings.retry).await?;
        // A misspelt option should not wait for the brokers.
        options.finish()?;

        let cluster = Cluster::connect(&settings, &[])?;
        let topics = match &selection {
            Selection::List(names) => cluster.require(names).await?,
            Selection::Pattern(..) => {
                persist(Retry::AT_START, &cluster.reaching(), || selection.topics(&cluster)).await?
            }
        };
        if topics.is_empty() {
            tracing::warn!("no topic matches the `topic_pattern` of `{}` yet", definition.name);
        }
        // Compaction changes what a range holds, and a pattern may come to match a compacted topic.
        let mut can_replay = fails_on_loss && matches!(selection, Selection::List(_));
        for name in topics.keys() {
            can_replay = can_replay && cluster.cleanup_policy(name).await.is_some_and(|policy| policy == "delete");
        }
        Ok(Self {
            name: definition.name.clone(),
            cluster,
            selection,
            columns,
            start,
            end,
            ahead: (prefetch_bytes / PartitionId::all_in(&topics).len().max(1) as u64).min(MOST_AHEAD),
            discovery_interval: discovery_interval.max(SHORTEST_DISCOVERY_INTERVAL),
            commits_offsets,
            group_id,
            can_replay,
            fails_on_loss,
        })
    }

    pub(super) fn retry(&self) -> Retry {
        self.cluster.settings.retry
    }

    /// Fails for messages that are gone unread, or only warns if the user has opted out.
    pub(super) fn lose(&self, loss: Loss<'_>) -> Result<()> {
        if self.fails_on_loss {
            return Err(Error::Failed(format!(
                "{loss}. Go on without what is gone: once with rillway repair CHECKPOINT --job JOB --source {} \
                 --skip-lost, or always with fail_on_data_loss = false",
                self.name
            )));
        }
        tracing::warn!("{loss}. The source `{}` goes on, as fail_on_data_loss is false", self.name);
        Ok(())
    }
}

/// A way for messages to be gone.
pub(super) enum Loss<'a> {
    Expired { partition: &'a PartitionId, wanted: i64, earliest: i64 },
    Truncated { partition: &'a PartitionId, wanted: i64, end: i64 },
    Recreated { topic: &'a str, old: &'a Option<String>, new: &'a Option<String> },
    Deleted { topic: &'a str },
}

impl fmt::Display for Loss<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Expired { partition, wanted, earliest } => {
                write!(f, "the offsets {wanted} to {} of {partition} were deleted before they were read", earliest - 1)
            }
            Self::Truncated { partition, wanted, end } => {
                write!(f, "{partition} ends at offset {end}, but had reached {wanted}, so it has lost messages")
            }
            Self::Recreated { topic, old, new } => {
                let [old, new] = [old, new].map(|id| id.as_deref().unwrap_or("unknown"));
                write!(
                    f,
                    "the topic '{topic}' was created anew or is on another cluster: its id was {old}, and is {new}"
                )
            }
            Self::Deleted { topic } => write!(f, "the topic '{topic}' was deleted, maybe with unread messages"),
        }
    }
}

pub(super) enum Selection {
    /// Sorted, with no name twice.
    List(Vec<String>),
    /// The pattern as it was written, and anchored.
    Pattern(String, Regex),
}

impl Selection {
    fn read(options: &mut Options) -> Result<Self> {
        match (options.text("topic"), options.text("topic_pattern")) {
            (Some(_), Some(_)) => Err(Error::Invalid("`topic` and `topic_pattern` are both set. Keep one".into())),
            (None, Some(pattern)) => {
                let anchored = Regex::new(&pattern).and_then(|_| Regex::new(&format!("^(?:{pattern})$")));
                let wrong = |cause| Error::Invalid(format!("`topic_pattern` is no regular expression: {cause}"));
                Ok(Self::Pattern(pattern, anchored.map_err(wrong)?))
            }
            (_, None) => {
                let names = BTreeSet::from_iter(options.required("topic")?.split(',').map(|it| it.trim().to_owned()));
                names.iter().try_for_each(|name| check_topic_name(name))?;
                Ok(Self::List(Vec::from_iter(names)))
            }
        }
    }

    fn listed(&self) -> &[String] {
        if let Self::List(names) = self { names } else { &[] }
    }

    pub(super) fn includes(&self, topic: &str) -> bool {
        match self {
            Self::List(names) => names.iter().any(|name| name == topic),
            Self::Pattern(_, regex) => {
                !topic.starts_with("__") && topic != DEFAULT_COMMITS_TOPIC && regex.is_match(topic)
            }
        }
    }

    /// The selected topics that exist now.
    pub(super) async fn topics(&self, cluster: &Cluster) -> Attempt<Topics> {
        let names = match self {
            Self::List(names) => names.clone(),
            Self::Pattern(..) => cluster.names().await?.into_iter().filter(|name| self.includes(name)).collect(),
        };
        cluster.describe(names).await
    }

    /// A logged position without the topics that are no longer selected. One that has only such topics is refused.
    pub(super) fn adopt(&self, mut offsets: Offsets) -> Result<Offsets> {
        let dropped = Vec::from_iter(offsets.topics.keys().filter(|name| !self.includes(name)).cloned()).join(", ");
        offsets.topics.retain(|name, _| self.includes(name));
        if !dropped.is_empty() {
            if offsets.topics.is_empty() {
                return Err(Error::Invalid(format!(
                    "the checkpoint has read {dropped}, and the source now reads {self}. Use a new checkpoint, or \
                     give the source a new name"
                )));
            }
            tracing::warn!("the source no longer reads {dropped}, and forgets how far it had come there");
        }
        Ok(offsets)
    }
}

impl fmt::Display for Selection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::List(names) => f.write_str(&names.join(", ")),
            Self::Pattern(pattern, _) => write!(f, "/{pattern}/"),
        }
    }
}
