//! Walks a tree of relations, and plans those that have to wait for a source, a table or rows.

use std::collections::{HashMap, HashSet};

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{DataType, Int64Type};
use futures::FutureExt;
use futures::future::BoxFuture;
use rillway::{DataFrame, Session};
use rillway_sql::Catalog;
use rillway_sql::frame::Frame;

use super::columns::position;
use super::event_time::event_time;
use super::lineage::{Node, Reach};
use super::sql::subquery_name;
use super::step::Step;
use super::syntax::{aliased, call, number, path};
use super::{Error, Input, Kind, Resolver, Result, required};
use crate::proto::aggregate::GroupType;
use crate::proto::read::ReadType;
use crate::proto::relation::RelType;
use crate::proto::{self, Expression, Relation};

pub(super) struct Translator<'a> {
    resolver: &'a dyn Resolver,
    pub(super) session: Session,
    /// The session's, with the tables and functions that the query brings.
    pub(super) catalog: Catalog,
    /// By plan id, so that a DataFrame that is used twice reads one source.
    leaves: HashMap<i64, DataFrame>,
    /// The names that the resolver has been asked for or need not be, in lower case.
    tables: HashSet<String>,
    is_streaming: bool,
}

impl<'a> Translator<'a> {
    pub(super) fn new(resolver: &'a dyn Resolver) -> Self {
        let session = resolver.session();
        let (catalog, leaves, tables) = (session.catalog().clone(), HashMap::new(), HashSet::new());
        Self { resolver, session, catalog, leaves, tables, is_streaming: false }
    }

    /// Follows first inputs in a loop, as a program's steps make a chain of them that may be long.
    pub(super) fn relation<'b>(&'b mut self, last: &'b Relation) -> BoxFuture<'b, Result<Node>> {
        let chain: Vec<_> = std::iter::successors(Some(last), |relation| inputs_of(relation)[0]).collect();
        let work = async move {
            for relation in &chain {
                if let Some(RelType::WithRelations(with)) = &relation.rel_type {
                    self.declare(&with.references).await?;
                }
            }
            let mut inputs = Vec::new();
            for relation in chain.into_iter().rev() {
                if let Some(second) = inputs_of(relation)[1].filter(|_| !inputs.is_empty()) {
                    inputs.push(self.relation(second).await?);
                }
                let frame = self.frame(relation, &inputs).boxed().await?;
                inputs = vec![Node::new(frame, plan_id(relation), inputs)];
            }
            inputs.pop().ok_or_else(|| Error::invalid("the plan is empty"))
        };
        work.boxed()
    }

    /// Names the relations that subqueries use by their plan id, and that SQL text uses by their alias.
    async fn declare(&mut self, references: &[Relation]) -> Result<()> {
        for reference in references {
            let frame = self.relation(reference).await?.frame;
            self.catalog.replace(&subquery_name(plan_id(reference).unwrap_or(-1)), &frame)?;
            if let Some(RelType::SubqueryAlias(named)) = &reference.rel_type {
                self.tables.insert(named.alias.to_lowercase());
                self.catalog.replace(&named.alias, &frame)?;
            }
        }
        Ok(())
    }

    pub(super) fn step<'b>(&'b mut self, inputs: &'b [Node]) -> Step<'b> {
        let (reach, is_streaming) = (Reach { inputs, has_dropped: false }, self.is_streaming);
        Step { catalog: &mut self.catalog, resolver: self.resolver, reach, is_streaming, tables: Vec::new() }
    }

    async fn frame(&mut self, relation: &Relation, inputs: &[Node]) -> Result<Frame> {
        let kind = required(relation.rel_type.as_ref(), "a relation")?;
        let input = || required(inputs.first(), "an input").map(|input| &*input.frame);
        match kind {
            RelType::Read(_)
            | RelType::LocalRelation(_)
            | RelType::CachedLocalRelation(_)
            | RelType::ChunkedCachedLocalRelation(_)
            | RelType::CachedRemoteRelation(_)
            | RelType::Catalog(_) => self.leaf(relation).await,
            RelType::MapPartitions(_) => self.python(relation, inputs, [&[], &[]]).await,
            RelType::ApplyInPandasWithState(it) => self.python(relation, inputs, [&it.grouping_expressions, &[]]).await,
            RelType::GroupMap(it) => {
                self.python(relation, inputs, [&it.grouping_expressions, &it.initial_grouping_expressions]).await
            }
            RelType::CoGroupMap(it) => {
                self.python(relation, inputs, [&it.input_grouping_expressions, &it.other_grouping_expressions]).await
            }
            RelType::WithWatermark(watermark) => self.watermark(input()?, watermark),
            RelType::Aggregate(it) if it.group_type() == GroupType::Pivot => self.pivot(it, inputs).await,
            RelType::ShowString(show) => self.show(input()?, show).await,
            RelType::HtmlString(show) => self.html(input()?, show).await,
            RelType::Tail(tail) => self.tail(input()?, tail.limit).await,
            _ => loop {
                // Which tables the step's SQL text names is known only once it has been tried.
                let mut step = self.step(inputs);
                let (frame, mut named) = (step.plan(kind), step.tables);
                named.retain(|name| self.tables.insert(name.to_lowercase()));
                if named.is_empty() {
                    return frame;
                }
                for name in named {
                    if let Some(rows) = self.resolver.table(&name).await? {
                        let frame = self.read(&rows);
                        self.catalog.replace(&name, &frame)?;
                    }
                }
            },
        }
    }

    fn read(&mut self, rows: &DataFrame) -> Frame {
        self.is_streaming |= rows.is_streaming();
        Frame::of(rows.plan().clone())
    }

    async fn leaf(&mut self, relation: &Relation) -> Result<Frame> {
        let rows = match plan_id(relation).and_then(|id| self.leaves.get(&id)) {
            Some(rows) => rows.clone(),
            None => self.resolver.leaf(relation).await?,
        };
        let frame = self.read(&rows);
        self.leaves.extend(plan_id(relation).map(|id| (id, rows)));
        if let Some(RelType::Read(read)) = &relation.rel_type
            && let Some(ReadType::NamedTable(table)) = &read.read_type
        {
            return Ok(frame.alias(&path(&table.unparsed_identifier)?.pop().unwrap_or_default()));
        }
        Ok(frame)
    }

    async fn python(&mut self, relation: &Relation, inputs: &[Node], keys: [&[Expression]; 2]) -> Result<Frame> {
        let mut given = Vec::new();
        for (input, keys) in inputs.iter().zip(keys) {
            let (plan, keys) = (input.frame.plan()?, self.step(std::slice::from_ref(input)).items(keys)?);
            let keys = input.frame.with_plan(plan.clone()).bind(&self.catalog, &keys)?;
            given.push(Input { keys, event_time: event_time(&plan), rows: self.session.frame(plan) });
        }
        Ok(Frame::of(self.resolver.apply(relation, given).await?.plan().clone()))
    }

    fn watermark(&mut self, input: &Frame, watermark: &proto::WithWatermark) -> Result<Frame> {
        let (name, delay) = (&watermark.event_time, &watermark.delay_threshold);
        rillway_time::parse_duration(delay)
            .map_err(|error| Error::analysis("CANNOT_PARSE_INTERVAL", error.to_string()))?;
        let (place, rows) = (position(&self.catalog, input, name)?, self.session.frame(input.plan()?));
        let time = rows.schema().field(place).clone();
        if !matches!(time.data_type(), DataType::Timestamp(..)) {
            let message = format!("the watermark is on `{name}`, which is not a TIMESTAMP. Put it on a column that is");
            return Err(Error::analysis("EVENT_TIME_IS_NOT_ON_TIMESTAMP_TYPE", message));
        } else if !rows.is_streaming() {
            return Ok(input.clone());
        }
        let rows = rows.with_watermark(time.name(), delay)?;
        self.session = rows.session().clone();
        Ok(input.with_plan(rows.plan().clone()))
    }

    async fn tail(&self, input: &Frame, rows: i32) -> Result<Frame> {
        let total = input.select(&self.catalog, &[aliased(call("count", [number(1)]), "rows")])?;
        let total = self.collect(&total, "tail()").await?.column(0).as_primitive::<Int64Type>().value(0);
        Ok(input.limit(usize::try_from(total - i64::from(rows.max(0))).unwrap_or(0), None)?)
    }

    /// All the rows of `frame`, which `action` needs.
    pub(super) async fn collect(&self, frame: &Frame, action: &str) -> Result<RecordBatch> {
        let rows = self.session.frame(frame.plan()?);
        if rows.is_streaming() {
            let message = format!(
                "Queries with streaming sources must be executed with writeStream.start(), and {action} needs all \
                 the rows"
            );
            return Err(Error { kind: Kind::Analysis, class: None, message });
        }
        let batches = self.resolver.collect(&rows).await?;
        let schema = batches.first().map_or_else(|| rows.schema(), RecordBatch::schema);
        Ok(arrow::compute::concat_batches(&schema, &batches).map_err(rillway::Error::from)?)
    }
}

fn plan_id(relation: &Relation) -> Option<i64> {
    relation.common.as_ref()?.plan_id
}

fn inputs_of(relation: &Relation) -> [Option<&Relation>; 2] {
    macro_rules! inputs {
        ($($unary:ident)*; $($binary:ident($first:ident, $second:ident))*) => {
            match &relation.rel_type {
                $(Some(RelType::$unary(it)) => [it.input.as_deref(), None],)*
                $(Some(RelType::$binary(it)) => [it.$first.as_deref(), it.$second.as_deref()],)*
                Some(RelType::WithRelations(it)) => [it.root.as_deref(), None],
                _ => [None, None],
            }
        };
    }
    inputs!(
        Project Filter Sort Limit Offset Tail Aggregate Sample Deduplicate SubqueryAlias Repartition
        RepartitionByExpression Hint ToDf ToSchema WithColumns WithColumnsRenamed Drop Unpivot WithWatermark ShowString
        HtmlString FillNa DropNa Replace Describe Summary Cov Corr ApproxQuantile MapPartitions ApplyInPandasWithState;
        Join(left, right) SetOp(left_input, right_input) GroupMap(input, initial_input) CoGroupMap(input, other)
    )
}
