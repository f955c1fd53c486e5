//! `spark.conf`. A setting that could change a result is obeyed or refused, never ignored.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use rillway::Settings;

use crate::limits;
use crate::plan::{Error, Result};
use crate::proto::KeyValue;
use crate::proto::config_request::operation::OpType;
use crate::status::failure;

pub(crate) const TIME_ZONE: &str = "spark.sql.session.timeZone";
pub(crate) const CHECKPOINTS: &str = "spark.sql.streaming.checkpointLocation";
pub(crate) const FORMAT: &str = "spark.sql.sources.default";
pub(crate) const INFERS_STREAMS: &str = "spark.sql.streaming.schemaInference";
pub(crate) const OVERWRITE_MODE: &str = "spark.sql.sources.partitionOverwriteMode";
pub(crate) const STOPS_EARLIER_RUN: &str = "spark.sql.streaming.stopActiveRunOnRestart";
const RECENT_REPORTS: &str = "spark.sql.streaming.numRecentProgressUpdates";
const PARTITIONS: &str = "spark.rillway.partitions";
const LINGER: &str = "spark.rillway.session.linger";
/// What follows it is a name of [`Settings`].
const OURS: &str = "spark.rillway.";

/// Settings that the service or the client obeys, with their defaults.
const FREE: &[(&str, &str)] = &[
    (TIME_ZONE, "UTC"),
    (FORMAT, "parquet"),
    (INFERS_STREAMS, "false"),
    (OVERWRITE_MODE, "STATIC"),
    (STOPS_EARLIER_RUN, "true"),
    (RECENT_REPORTS, "100"),
    (LINGER, "30 seconds"),
    ("spark.sql.connect.serverStacktrace.enabled", "false"),
    ("spark.sql.execution.arrow.maxRecordsPerBatch", "10000"),
    ("spark.sql.execution.arrow.pyspark.enabled", "true"),
    ("spark.sql.execution.arrow.pyspark.fallback.enabled", "true"),
    ("spark.sql.execution.arrow.pyspark.selfDestruct.enabled", "false"),
    ("spark.sql.execution.arrow.useLargeVarTypes", "false"),
    ("spark.sql.execution.pandas.convertToArrowArraySafely", "true"),
    ("spark.sql.execution.pandas.inferPandasDictAsMap", "false"),
    ("spark.sql.execution.pandas.structHandlingMode", "legacy"),
    ("spark.sql.execution.pyspark.binaryAsBytes", "true"),
    ("spark.sql.execution.pythonUDF.arrow.enabled", "true"),
    ("spark.sql.execution.pythonUDF.pandas.intToDecimalCoercionEnabled", "false"),
    ("spark.sql.execution.pythonUDF.pandas.preferIntExtensionDtype", "false"),
    ("spark.sql.execution.pythonUDTF.arrow.enabled", "true"),
    ("spark.sql.legacy.execution.pandas.groupedMap.assignColumnsByName", "true"),
    ("spark.sql.pyspark.inferNestedDictAsStruct.enabled", "false"),
    ("spark.sql.pyspark.jvmStacktrace.enabled", "false"),
    ("spark.sql.pyspark.legacy.inferArrayTypeFromFirstElement.enabled", "false"),
    ("spark.sql.pyspark.legacy.inferMapTypeFromFirstPair.enabled", "false"),
    ("spark.sql.repl.eagerEval.enabled", "false"),
    ("spark.sql.repl.eagerEval.maxNumRows", "20"),
    ("spark.sql.repl.eagerEval.truncate", "20"),
    ("spark.sql.session.localRelationBatchOfChunksSizeBytes", "67108864"),
    ("spark.sql.session.localRelationCacheThreshold", "1048576"),
    ("spark.sql.session.localRelationChunkSizeBytes", "16777216"),
    ("spark.sql.session.localRelationChunkSizeRows", "10000"),
    ("spark.sql.shuffle.partitions", "200"),
];

/// Settings of which rillway has one value.
const FIXED: &[(&str, &str)] = &[
    ("spark.connect.session.planCompression.defaultAlgorithm", "NONE"),
    ("spark.connect.session.planCompression.threshold", "-1"),
    ("spark.sql.ansi.enabled", "true"),
    ("spark.sql.caseSensitive", "false"),
    ("spark.sql.crossJoin.enabled", "true"),
    ("spark.sql.files.ignoreCorruptFiles", "false"),
    ("spark.sql.files.ignoreMissingFiles", "false"),
    ("spark.sql.legacy.timeParserPolicy", "CORRECTED"),
    ("spark.sql.mapKeyDedupPolicy", "EXCEPTION"),
    ("spark.sql.parquet.mergeSchema", "false"),
    ("spark.sql.sources.partitionColumnTypeInference.enabled", "true"),
    ("spark.sql.storeAssignmentPolicy", "ANSI"),
    ("spark.sql.streaming.multipleWatermarkPolicy", "min"),
    ("spark.sql.streaming.noDataMicroBatches.enabled", "true"),
    ("spark.sql.timestampType", "TIMESTAMP_LTZ"),
];

/// The families in which a setting may change a result, or where data goes. Others size and watch Spark's processes.
const GUARDED: [&str; 3] = ["spark.sql.", "spark.hadoop.", "spark.databricks."];

/// The starts of those of their names that only tune Spark's machinery.
const HARMLESS: &[&str] = &[
    "spark.sql.adaptive.",
    "spark.sql.autoBroadcastJoinThreshold",
    "spark.sql.broadcastTimeout",
    "spark.sql.catalog.spark_catalog",
    "spark.sql.catalogImplementation",
    "spark.sql.cbo.",
    "spark.sql.codegen.",
    "spark.sql.debug.",
    "spark.sql.execution.arrow.",
    "spark.sql.execution.pyspark.udf.",
    "spark.sql.extensions",
    "spark.sql.files.maxPartitionBytes",
    "spark.sql.files.minPartitionNum",
    "spark.sql.files.openCostInBytes",
    "spark.sql.inMemoryColumnarStorage.",
    "spark.sql.join.",
    "spark.sql.optimizer.",
    "spark.sql.parquet.compression.codec",
    "spark.sql.parquet.enableVectorizedReader",
    "spark.sql.parquet.filterPushdown",
    "spark.sql.streaming.forceDeleteTempCheckpointLocation",
    "spark.sql.streaming.metricsEnabled",
    "spark.sql.streaming.minBatchesToRetain",
    "spark.sql.streaming.noDataProgressEventInterval",
    "spark.sql.streaming.pollingDelay",
    "spark.sql.streaming.queryEvolution.",
    "spark.sql.streaming.stateStore.",
    "spark.sql.streaming.statefulOperator.checkCorrectness.enabled",
    "spark.sql.streaming.stopTimeout",
    "spark.sql.streaming.ui.",
    "spark.sql.ui.",
    "spark.sql.warehouse.dir",
];

/// A session's settings at one time. A clone goes its own way.
#[derive(Clone, Default)]
pub(crate) struct Conf(Arc<BTreeMap<String, String>>);

fn default_of(key: &str) -> Option<String> {
    match key {
        "spark.sql.session.localRelationSizeLimit" => Some(limits::UPLOADED_BYTES.to_string()),
        _ => FREE.iter().chain(FIXED).find(|(name, _)| *name == key).map(|(_, value)| (*value).to_owned()),
    }
}

impl Conf {
    pub(crate) fn get(&self, key: &str) -> Option<String> {
        self.0.get(key).cloned().or_else(|| default_of(key))
    }

    pub(crate) fn is(&self, key: &str, value: &str) -> bool {
        self.get(key).is_some_and(|own| own.trim().eq_ignore_ascii_case(value))
    }

    /// Every setting that has a value.
    pub(crate) fn all(&self) -> BTreeMap<String, String> {
        let defaults = FREE.iter().chain(FIXED).map(|(key, value)| ((*key).to_owned(), (*value).to_owned()));
        defaults.chain(self.0.as_ref().clone()).collect()
    }

    pub(crate) fn set(&mut self, key: &str, value: Option<&str>) -> Result<()> {
        let mut changed = self.clone();
        let Some(value) = value else {
            Arc::make_mut(&mut self.0).remove(key);
            return Ok(());
        };
        Arc::make_mut(&mut changed.0).insert(key.to_owned(), value.to_owned());
        let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| key.starts_with(prefix));
        match FIXED.iter().find(|(name, _)| *name == key) {
            Some((_, only)) if !changed.is(key, only) => {
                return Err(Error::unsupported(format!("the setting {key} with any value but {only}")));
            }
            None if starts(&GUARDED) && !starts(HARMLESS) && key != CHECKPOINTS && default_of(key).is_none() => {
                return Err(Error::unsupported(format!("the setting {key}, which could change a result,")));
            }
            _ => {}
        }
        if key == TIME_ZONE {
            rillway_time::Zone::parse(value).map_err(|error| Error::invalid(format!("{key}: {error}")))?;
        }
        changed.settings().and(changed.partitions()).and(changed.linger()).and(changed.recent_reports())?;
        *self = changed;
        Ok(())
    }

    /// What the engine is told.
    pub(crate) fn engine_pairs(&self) -> Vec<(String, String)> {
        let ours = self.0.iter().filter(|(key, _)| ![PARTITIONS, LINGER].contains(&key.as_str()));
        let named =
            |key: &'_ str| Some(if key == TIME_ZONE { "time_zone" } else { key.strip_prefix(OURS)? }.to_owned());
        ours.filter_map(|(key, value)| Some((named(key)?, value.clone()))).collect()
    }

    pub(crate) fn settings(&self) -> Result<Settings> {
        Settings::from_pairs(self.engine_pairs()).map_err(|error| Error::invalid(error.to_string()))
    }

    fn count(&self, key: &str) -> Result<Option<usize>> {
        let refusal = || Error::invalid(format!("{key} must be a whole number of at least 1"));
        self.get(key).map(|text| text.trim().parse().ok().filter(|&count| count > 0).ok_or_else(refusal)).transpose()
    }

    pub(crate) fn partitions(&self) -> Result<Option<usize>> {
        self.count(PARTITIONS)
    }

    pub(crate) fn recent_reports(&self) -> Result<usize> {
        Ok(self.count(RECENT_REPORTS)?.unwrap_or(1))
    }

    /// How long the session outlives its client.
    pub(crate) fn linger(&self) -> Result<Duration> {
        let micros = self.get(LINGER).and_then(|text| u64::try_from(rillway_time::parse_duration(&text).ok()?).ok());
        let refusal = || Error::invalid(format!("{LINGER} must be a duration such as '30 seconds'"));
        micros.map(Duration::from_micros).ok_or_else(refusal)
    }

    /// Does what the client asks, and gives the pairs of the answer.
    pub(crate) fn answer(&mut self, operation: OpType) -> Result<Vec<KeyValue>> {
        let pair = |key, value| KeyValue { key, value };
        let look_up = |key: String, otherwise: Option<String>| pair(key.clone(), self.get(&key).or(otherwise));
        Ok(match operation {
            OpType::Get(get) => {
                let pairs = Vec::from_iter(get.keys.into_iter().map(|key| look_up(key, None)));
                if let Some(KeyValue { key, .. }) = pairs.iter().find(|pair| pair.value.is_none()) {
                    return Err(failure("SQL_CONF_NOT_FOUND", format!("the setting {key} has no value")));
                }
                pairs
            }
            OpType::GetOption(get) => get.keys.into_iter().map(|key| look_up(key, None)).collect(),
            OpType::GetWithDefault(get) => {
                let own = |it: KeyValue| pair(it.key.clone(), self.0.get(&it.key).cloned().or(it.value));
                get.pairs.into_iter().map(own).collect()
            }
            OpType::GetAll(get) => {
                let prefix = get.prefix.unwrap_or_default();
                let within = |(key, value): (String, _)| Some(pair(key.strip_prefix(&prefix)?.to_owned(), Some(value)));
                self.all().into_iter().filter_map(within).collect()
            }
            OpType::IsModifiable(asked) => {
                let is_free = |key: &str| key == CHECKPOINTS || FREE.iter().any(|(name, _)| *name == key);
                asked.keys.into_iter().map(|key| pair(key.clone(), Some(is_free(&key).to_string()))).collect()
            }
            // Also when the client asks for silence, as the builder does, since the program would then run on.
            OpType::Set(set) => {
                set.pairs.iter().try_for_each(|it| self.set(&it.key, it.value.as_deref())).map(|()| Vec::new())?
            }
            OpType::Unset(unset) => unset.keys.iter().try_for_each(|key| self.set(key, None)).map(|()| Vec::new())?,
        })
    }
}
