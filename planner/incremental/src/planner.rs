//! Walks the logical plan, and fits its result to the output mode.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Distinct, Extension, LogicalPlan, TableScan, lit};
use rillway_connector::{LookupTable, OutputMode};
use rillway_sql::nodes;
use rillway_time::format_duration;
use rillway_upgrade::Meaning;

use crate::error::{Result, refuse};
use crate::facts::{Facts, Time};
use crate::operation::{Kept, Operation, Release, Slice, Stateful};
use crate::plan::{Kind, Lateness, Node, Plan, SourceUse, Step};
use crate::shape::Shape;
use crate::state_name;
use crate::stream::{Flow, Stream, converted, positional};

/// What a scan of the logical plan reads.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Input {
    /// A source of this name.
    Stream(String),
    /// A source of this name that also takes rows back.
    Changelog(String),
    /// A static table.
    Table,
    /// A static table that is read again from time to time.
    RefreshingTable,
    /// An outside service that is asked by key.
    Lookup(LookupTable),
}

/// What to plan.
#[non_exhaustive]
pub struct Request<'a> {
    /// The query, optimized by `rillway_sql::Catalog::optimize`.
    pub query: &'a LogicalPlan,
    /// What the sink is to get.
    pub mode: OutputMode,
    /// The functions that the query was planned with.
    pub session: &'a SessionState,
    /// Says what each scan reads.
    pub inputs: &'a dyn Fn(&TableScan) -> Input,
    /// How many microseconds state that no watermark frees is kept after its last write.
    pub time_to_live: Option<i64>,
    /// The sources whose late rows are kept, each with the optimized plan of all its columns.
    pub late_rows: &'a [(String, LogicalPlan)],
}

impl<'a> Request<'a> {
    /// A request in which each scan reads the source of its name, state has no time to live, and no late row is kept.
    pub fn new(query: &'a LogicalPlan, mode: OutputMode, session: &'a SessionState) -> Self {
        fn stream(scan: &TableScan) -> Input {
            Input::Stream(scan.table_name.to_string())
        }
        Self { query, mode, session, inputs: &stream, time_to_live: None, late_rows: &[] }
    }
}

/// Plans how to keep a query's answer current, or says why that cannot be done in the mode asked for.
pub fn plan(request: &Request<'_>) -> Result<Plan> {
    let mut planner = Planner {
        request,
        mode: request.mode,
        sources: BTreeMap::new(),
        tables: Vec::new(),
        lateness: BTreeMap::new(),
    };
    if !planner.is_stream(request.query) {
        return refuse(
            "the query reads no source, so its answer never changes. Run it with `rillway batch`, or declare its input with CREATE SOURCE",
        );
    }
    planner.note_columns(request.query)?;
    let late_rows: Vec<_> = request.late_rows.iter().filter(|(name, _)| planner.sources.contains_key(name)).collect();
    late_rows.iter().try_for_each(|(_, whole)| planner.note_columns(whole))?;

    let stream = planner.stream(request.query, Want { is_top: true, rank: None })?;
    let keys = stream.row_keys.clone();
    let stale_rows = stream.flow.deletion().filter(|_| request.mode == OutputMode::Update);
    let changelog = stream.changelog(request.query.schema()).filter(|_| request.mode == OutputMode::Changelog);
    let mut root = named_for_sink(planner.fit_to_mode(stream)?, request.query.schema());
    state_name::make_unique(&mut root);

    let late_rows = late_rows.into_iter().map(|(name, whole)| Ok((name.clone(), planner.late_branch(name, whole)?)));
    let late_rows = late_rows.collect::<Result<_>>()?;
    let Planner { sources, tables, .. } = planner;
    let plan =
        Plan { root, mode: request.mode, keys, stale_rows, changelog, unrepeatable: None, sources, tables, late_rows };
    Ok(Plan { unrepeatable: crate::repeat::obstacle(&plan, request.query), ..plan })
}

/// What the nodes above want of a subplan.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Want {
    /// Whether its rows reach the sink without meeting state, so that it may yield them as the output mode has them.
    pub(crate) is_top: bool,
    /// A column, and the greatest value of it that a filter above lets through.
    pub(crate) rank: Option<(usize, u64)>,
}

pub(crate) struct Planner<'a> {
    pub(crate) request: &'a Request<'a>,
    /// The request's, except below a node that needs final rows.
    mode: OutputMode,
    pub(crate) sources: BTreeMap<String, SourceUse>,
    pub(crate) tables: Vec<LogicalPlan>,
    lateness: BTreeMap<String, Lateness>,
}

/// A stateful node, before it is named and joined to its inputs.
pub(crate) struct Draft {
    pub(crate) kind: &'static str,
    /// What it groups by, in terms of the sources' columns.
    pub(crate) by: String,
    pub(crate) layout: String,
    pub(crate) keys: usize,
    pub(crate) routing: usize,
    pub(crate) operation: Operation,
    pub(crate) kept: Vec<Kept>,
    pub(crate) columns: Vec<(DataType, Facts)>,
    pub(crate) flow: Flow,
}

impl Draft {
    /// A node that gets every row of `input` in one partition and yields rows like them. The input has a constant key.
    pub(crate) fn unkeyed(kind: &'static str, operation: Operation, input: &Stream, flow: Flow) -> Self {
        let columns = input.types().zip(input.columns.clone()).skip(1).collect();
        Self {
            kind,
            by: String::new(),
            layout: String::new(),
            keys: 1,
            routing: 0,
            operation,
            kept: Vec::new(),
            columns,
            flow,
        }
    }

    pub(crate) fn build(self, inputs: Vec<Stream>) -> Result<Stream> {
        let Self { kind, by, layout, keys, routing, operation, kept, columns, flow } = self;
        let sources: BTreeSet<_> = inputs.iter().flat_map(|input| input.sources.clone()).collect();
        let identity = format!("{by} of {}", Vec::from_iter(sources.iter().map(|name| name.to_lowercase())).join(", "));
        let name = format!("{}-{}", kind.replace(' ', "_"), state_name::fingerprint(&identity));
        let (types, mut columns): (Vec<_>, Vec<_>) = columns.into_iter().unzip();
        columns.iter_mut().filter_map(|facts| facts.time.as_mut()).for_each(|time| time.untested.clear());
        let (schema, lag) = (positional(types), inputs.iter().map(|input| input.lag).max().unwrap_or(0));
        let shape = Shape::new(kind, keys, &operation, &inputs);
        // Rows are taken back by their key, so those that were yielded under another key never would be.
        let selection = flow.retraction().map(|_| {
            let key = Vec::from_iter(inputs[0].columns[..keys].iter().map(|facts| &facts.meaning));
            Meaning::call(kind, &key).within(&sources)
        });
        let node = Node {
            kind: Kind::Stateful(Box::new(Stateful { name, layout, shape, keys, routing, operation, kept })),
            inputs: inputs.into_iter().map(|input| input.node).collect(),
            schema: schema.clone(),
            label: Some(if by.is_empty() { kind.to_owned() } else { format!("{kind} by {by}") }),
        };
        Ok(Stream {
            node,
            names: Arc::new(DFSchema::try_from(schema)?),
            columns,
            flow,
            lag,
            sources,
            selection,
            row_keys: Vec::new(),
        })
    }
}

/// What is kept, with `watermark` completing "when the watermark …" if that is what frees it.
pub(crate) fn kept(what: impl Into<String>, release: Release, watermark: &str) -> Kept {
    let freed = match release {
        Release::Never => None,
        Release::Watermark { .. } => Some(format!("when the watermark {watermark}")),
        Release::Idle(micros) => Some(format!("{} after its last write", format_duration(micros))),
    };
    Kept { what: what.into(), freed }
}

impl Planner<'_> {
    pub(crate) fn mode(&self) -> OutputMode {
        self.mode
    }

    pub(crate) fn stream(&mut self, plan: &LogicalPlan, want: Want) -> Result<Stream> {
        let stream = match plan {
            LogicalPlan::TableScan(scan) => self.scan(scan),
            LogicalPlan::SubqueryAlias(alias) => self.stream(&alias.input, want),
            LogicalPlan::Repartition(repartition) => self.stream(&repartition.input, want),
            LogicalPlan::Projection(projection) => self.projection(projection, want),
            LogicalPlan::Filter(filter) => self.filter(filter, want),
            LogicalPlan::Unnest(unnest) => self.unnest(unnest, want),
            LogicalPlan::Union(union) => self.union(union, want),
            LogicalPlan::Join(join) if self.is_stream(&join.left) && self.is_stream(&join.right) => self.join(join),
            LogicalPlan::Join(join) => match crate::lookup_keys(join, self.request.inputs)? {
                Some(lookup) => self.lookup_join(join, lookup, want),
                None => self.table_join(join, want),
            },
            LogicalPlan::Aggregate(aggregate) => self.aggregate(aggregate, want),
            LogicalPlan::Distinct(Distinct::All(input)) => self.distinct(input, want),
            LogicalPlan::Distinct(Distinct::On(distinct)) => self.distinct_on(distinct),
            LogicalPlan::Window(window) => self.over(window, want),
            LogicalPlan::Sort(sort) => self.sort(sort, Slice::default(), want),
            LogicalPlan::Limit(limit) => self.limit(limit, want),
            LogicalPlan::Extension(extension) => self.extension(extension, want),
            other => refuse(format!("this cannot run on a stream: {}", other.display())),
        };
        Ok(stream?.named(plan.schema()))
    }

    /// Plans the input of a stateful node.
    pub(crate) fn input(&mut self, plan: &LogicalPlan) -> Result<Stream> {
        self.stream(plan, Want::default())
    }

    /// Plans the input of a node that cannot take rows back. If it would have retractions, it is planned as in append
    /// mode, where rows wait for the watermark instead. Without a watermark it still has them.
    pub(crate) fn final_input(&mut self, plan: &LogicalPlan) -> Result<Stream> {
        let (tables, lateness) = (self.tables.len(), self.lateness.clone());
        let stream = self.input(plan)?;
        if stream.flow.retraction().is_none() || self.mode == OutputMode::Append {
            return Ok(stream);
        }
        self.tables.truncate(tables);
        self.lateness = lateness;
        let mode = std::mem::replace(&mut self.mode, OutputMode::Append);
        let stream = self.input(plan);
        self.mode = mode;
        let mut stream = stream?;
        stream.node = Node {
            label: Some("wait until rows are final".to_owned()),
            ..converted(stream.node.clone(), stream.node.schema)
        };
        Ok(stream)
    }

    pub(crate) fn reads(&self, plan: &LogicalPlan, test: impl Fn(Input) -> bool) -> bool {
        let is_it =
            |node: &LogicalPlan| Ok(matches!(node, LogicalPlan::TableScan(scan) if test((self.request.inputs)(scan))));
        plan.exists(is_it).unwrap_or(false)
    }

    pub(crate) fn is_stream(&self, plan: &LogicalPlan) -> bool {
        self.reads(plan, |input| matches!(input, Input::Stream(_) | Input::Changelog(_)))
    }

    /// Notes that an operator drops rows that are late by `time`, and gives how far its watermark is held back.
    pub(crate) fn heed(&mut self, time: &Time, stream_lag: i64) -> i64 {
        let lag = stream_lag.saturating_add(time.slack);
        for source in &time.untested {
            let lag = if time.windows.is_some() { stream_lag } else { lag };
            self.lateness.entry(source.clone()).or_insert(Lateness { windows: time.windows, lag });
        }
        lag
    }

    /// What frees state that is bounded by `time`, or else by nothing but a time to live.
    pub(crate) fn release(&mut self, time: Option<&Time>, input: &Stream) -> Release {
        match (time, self.request.time_to_live, &input.flow) {
            (Some(time), ..) => Release::Watermark { lag: self.heed(time, input.lag) },
            // State that a retraction may still need has to stay.
            (None, Some(micros), Flow::Append) => Release::Idle(micros),
            _ => Release::Never,
        }
    }

    fn extension(&mut self, extension: &Extension, want: Want) -> Result<Stream> {
        let node = extension.node.as_any();
        if let Some(watermark) = node.downcast_ref::<nodes::Watermark>() {
            self.watermark(watermark)
        } else if let Some(session) = node.downcast_ref::<nodes::SessionAggregate>() {
            self.session(session, want)
        } else if let Some(dedup) = node.downcast_ref::<nodes::DedupWithinWatermark>() {
            self.dedup_within_watermark(dedup)
        } else if let Some(join) = node.downcast_ref::<nodes::TemporalJoin>() {
            self.temporal_join(join)
        } else if let Some(custom) = node.downcast_ref::<crate::CustomNode>() {
            self.custom(custom)
        } else {
            refuse(format!("this cannot run on a stream: {}", extension.node.name()))
        }
    }

    /// Adds the columns that `plan` scans to those that its sources must read.
    fn note_columns(&mut self, plan: &LogicalPlan) -> Result<()> {
        plan.apply(|node| {
            let LogicalPlan::TableScan(scan) = node else { return Ok(TreeNodeRecursion::Continue) };
            let input = (self.request.inputs)(scan);
            if let Input::Stream(name) | Input::Changelog(name) = &input {
                let source = self.sources.entry(name.clone()).or_default();
                source.is_changelog = matches!(input, Input::Changelog(_));
                source.columns.extend(crate::stateless::scanned_columns(scan));
                source.columns.sort_unstable();
                source.columns.dedup();
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        Ok(())
    }

    fn late_branch(&mut self, source: &str, whole: &LogicalPlan) -> Result<Node> {
        let stream = self.input(whole)?;
        let Some(column) = stream.columns.iter().position(|facts| facts.time.is_some()) else {
            return refuse(format!(
                "the source `{source}` has late_rows but no watermark. Add WATERMARK FOR … DELAY '…'"
            ));
        };
        // A query that never heeds the source's time drops none of its rows.
        let rule = self.lateness.get(source).copied().unwrap_or(Lateness { windows: None, lag: i64::MAX });
        let late =
            stream.then(Step::KeepInserts, None).then(Step::Late { column, rule }, Some("keep late rows".to_owned()));
        Ok(named_for_sink(late, whole.schema()))
    }

    fn fit_to_mode(&mut self, stream: Stream) -> Result<Stream> {
        match (self.mode(), stream.flow.retraction()) {
            (OutputMode::Append, Some(retraction)) => refuse(format!(
                "append mode writes only rows that are final, but {}, or set output_mode to {}",
                retraction.cause,
                if retraction.deletion.is_some() {
                    "'complete' or 'changelog'"
                } else {
                    "'update', 'complete' or 'changelog'"
                }
            )),
            (OutputMode::Update, Some(retraction)) => match &retraction.deletion {
                Some(reason) => refuse(format!(
                    "update mode cannot delete a row from the sink, but {reason}. Set output_mode to 'changelog' or 'complete'"
                )),
                None => Ok(stream.then(Step::KeepInserts, None)),
            },
            (OutputMode::Append | OutputMode::Update, None) => Ok(stream),
            (OutputMode::Complete, _) => self.gather(stream),
            (OutputMode::Changelog, _) => {
                let input = stream.prefix(vec![lit(true)])?;
                let mut draft = Draft::unkeyed("net changes", Operation::Net, &input, Flow::Append);
                draft.columns.push((DataType::Utf8, Facts::default()));
                draft.build(vec![input])
            }
        }
    }
}

/// Names the columns as the query does, in the few types that sinks must know.
fn named_for_sink(stream: Stream, names: &DFSchema) -> Node {
    let names = names.fields().iter().map(|field| field.name().as_str()).chain(["_op"]);
    let fields: Vec<_> =
        names.zip(stream.types()).map(|(name, kind)| Field::new(name, plain_type(&kind), true)).collect();
    converted(stream.node, Arc::new(Schema::new(fields)))
}

/// The type in which a sink gets a column of type `kind`.
pub fn plain_type(kind: &DataType) -> DataType {
    let plain_field = |field: &Arc<Field>| Arc::new(Field::new(field.name(), plain_type(field.data_type()), true));
    match kind {
        DataType::Utf8View | DataType::LargeUtf8 | DataType::Null => DataType::Utf8,
        DataType::BinaryView | DataType::LargeBinary | DataType::FixedSizeBinary(_) => DataType::Binary,
        DataType::UInt8 => DataType::Int16,
        DataType::UInt16 => DataType::Int32,
        DataType::UInt32 | DataType::UInt64 => DataType::Int64,
        DataType::Dictionary(_, values) => plain_type(values),
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            DataType::new_list(plain_type(item.data_type()), true)
        }
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(plain_field).collect()),
        other => other.clone(),
    }
}
