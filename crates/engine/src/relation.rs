//! A declared source or static table, with the options that every connector shares.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{LogicalPlan, TableScan};
use rillway_connector::{Connector, Error, OnError, Options, Result, Source, SourceDefinition};
use rillway_driver::{Recipe, WatermarkOptions};
use rillway_planner::Input;

use crate::mistakes::check_unknown;
use crate::place::Place;

pub(crate) const WATERMARK_OPTIONS: [&str; 6] =
    ["watermark_per_partition", "watermark_after_backlog", "idle_timeout", "max_future", "max_drift", "late_rows"];

#[derive(Clone)]
pub(crate) struct Relation {
    /// In lower case, as checkpoints know it.
    pub(crate) name: String,
    pub(crate) source: Arc<dyn Source>,
    pub(crate) place: Place,
    pub(crate) is_table: bool,
    /// The names of the columns that describe a record rather than its row.
    pub(crate) metadata: Vec<String>,
    pub(crate) on_error: OnError,
    pub(crate) dead_letter: Option<String>,
    pub(crate) late_rows: Option<String>,
    pub(crate) max_rows: Option<u64>,
    pub(crate) max_bytes: Option<u64>,
    /// All but the delay, which is the plan's.
    pub(crate) watermark: WatermarkOptions,
    /// An option that was given and means nothing without a watermark.
    pub(crate) needs_watermark: Option<&'static str>,
    pub(crate) refresh_interval: Option<Duration>,
    /// What a checkpoint records of it.
    pub(crate) recipe: Arc<Recipe>,
}

impl Relation {
    pub(crate) async fn new(
        connector: &dyn Connector,
        definition: SourceDefinition,
        mut options: Options,
    ) -> Result<Self> {
        let on_error = options.choice("on_error", &[("fail", OnError::Fail), ("skip", OnError::Skip)])?;
        // A table has no epochs and no watermark, so for one these options are left to be refused as unknown.
        let mut none = Options::default();
        let (stream, table) = if definition.is_table { (&mut none, &mut options) } else { (&mut options, &mut none) };
        let dead_letter = stream.text("dead_letter").map(|sink| sink.to_lowercase());
        let on_error = match (on_error, &dead_letter) {
            (Some(OnError::Skip), Some(_)) => OnError::Keep,
            (_, Some(_)) => {
                return Err(Error::Invalid(
                    "dead_letter keeps the records that are skipped. Add on_error = 'skip'".to_owned(),
                ));
            }
            (on_error, None) => on_error.unwrap_or_default(),
        };
        let max_bytes = stream.bytes("max_bytes_per_epoch")?;
        let mut watermark = WatermarkOptions::default();
        // A limit that the user never asked for must not change the answer.
        watermark.waits_at_cuts = max_bytes.is_none();
        watermark.per_partition = stream.flag("watermark_per_partition")?.unwrap_or(false);
        watermark.after_backlog = stream.flag("watermark_after_backlog")?.unwrap_or(false);
        watermark.idle_timeout = stream.duration("idle_timeout")?;
        watermark.max_future = stream.duration("max_future")?;
        watermark.max_drift = stream.duration("max_drift")?;
        let relation = Self {
            name: definition.name.to_lowercase(),
            place: Place::named(format!("`{}`", definition.name)),
            is_table: definition.is_table,
            metadata: definition
                .columns
                .iter()
                .filter_map(|it| it.metadata_key.as_ref().map(|_| it.field.name().clone()))
                .collect(),
            on_error,
            dead_letter,
            late_rows: stream.text("late_rows").map(|sink| sink.to_lowercase()),
            max_rows: stream.positive("max_rows_per_epoch")?,
            max_bytes,
            watermark,
            needs_watermark: WATERMARK_OPTIONS.into_iter().find(|key| stream.text(key).is_some()),
            refresh_interval: table.duration("refresh_interval")?,
            source: connector.source(&definition, &mut options).await?,
            recipe: Arc::default(),
        };
        let recipe = Arc::new(crate::history::of_source(connector, &definition, &options, relation.source.as_ref()));
        check_unknown(&options).map(|()| Self { recipe, ..relation })
    }

    /// The relation that `scan` reads, unless it reads a table that a program registered.
    pub(crate) fn of(scan: &TableScan) -> Option<Self> {
        source_as_provider(&scan.source).ok()?.downcast_ref::<Self>().cloned()
    }

    /// Each relation that `plan` reads, once.
    pub(crate) fn all_in(plan: &LogicalPlan) -> Vec<Self> {
        let mut found: Vec<Self> = Vec::new();
        // The closure never fails.
        let _ = plan.apply_with_subqueries(|node| {
            if let LogicalPlan::TableScan(scan) = node {
                found.extend(
                    Self::of(scan).filter(|new| found.iter().all(|known| !Arc::ptr_eq(&known.source, &new.source))),
                );
            }
            Ok(TreeNodeRecursion::Continue)
        });
        found
    }

    /// Those of them that are sources, not static tables.
    pub(crate) fn sources_in(plan: &LogicalPlan) -> Vec<Self> {
        Self::all_in(plan).into_iter().filter(|relation| !relation.is_table).collect()
    }

    pub(crate) fn input(scan: &TableScan) -> Input {
        match Self::of(scan) {
            Some(relation) if relation.refresh_interval.is_some() => Input::RefreshingTable,
            Some(relation) if !relation.is_table && relation.source.is_changelog() => Input::Changelog(relation.name),
            Some(relation) if !relation.is_table => Input::Stream(relation.name),
            _ => crate::lookup::LookupProvider::of(scan).map_or(Input::Table, Input::Lookup),
        }
    }
}

impl fmt::Debug for Relation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}
