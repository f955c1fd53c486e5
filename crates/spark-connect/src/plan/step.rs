//! One relation over its planned inputs, where that needs no waiting.

use rillway_sql::Catalog;
use rillway_sql::frame::Frame;

use super::lineage::Reach;
use super::{Error, Resolver, Result, required};
use crate::proto::arm_name;
use crate::proto::relation::RelType;

pub(super) struct Step<'a> {
    pub(super) catalog: &'a mut Catalog,
    pub(super) resolver: &'a dyn Resolver,
    pub(super) reach: Reach<'a>,
    /// Whether the query reads a stream.
    pub(super) is_streaming: bool,
    /// The tables that SQL text has named.
    pub(super) tables: Vec<String>,
}

impl<'a> Step<'a> {
    pub(super) fn input(&self, index: usize) -> Result<&'a Frame> {
        Ok(&required(self.reach.inputs.get(index), "an input")?.frame)
    }

    pub(super) fn plan(&mut self, relation: &RelType) -> Result<Frame> {
        self.reach.has_dropped = matches!(relation, RelType::Filter(_) | RelType::Sort(_));
        match relation {
            RelType::Sql(query) => self.sql(query),
            RelType::Range(range) => self.range(range),
            RelType::UnresolvedTableValuedFunction(call) => self.table_function(call),
            RelType::Project(project) => self.project(project),
            RelType::WithColumns(with) => self.with_columns(with),
            RelType::WithColumnsRenamed(with) => self.rename(with),
            RelType::ToDf(names) => Ok(self.input(0)?.renamed(&names.column_names)?),
            RelType::ToSchema(to) => self.conform(to),
            RelType::Drop(drop) => self.drop_columns(drop),
            RelType::SubqueryAlias(alias) => Ok(self.input(0)?.alias(&alias.alias)),
            RelType::Filter(filter) => self.filter(filter),
            RelType::Sort(sort) => self.sort(sort),
            RelType::Limit(limit) => self.slice(0, Some(limit.limit)),
            RelType::Offset(offset) => self.slice(offset.offset, None),
            RelType::Sample(sample) => self.sample(sample),
            RelType::Deduplicate(keys) => self.deduplicate(keys),
            RelType::Join(join) => self.join(join),
            RelType::SetOp(operation) => self.combine(operation),
            RelType::Aggregate(aggregate) => self.aggregate(aggregate),
            RelType::Unpivot(unpivot) => self.unpivot(unpivot),
            RelType::FillNa(fill) => self.fill(fill),
            RelType::DropNa(drop) => self.drop_missing(drop),
            RelType::Replace(replace) => self.replace(replace),
            RelType::Describe(describe) => self.describe(describe),
            RelType::Summary(summary) => self.summary(summary),
            RelType::Cov(pair) => self.of_pair("covar_samp", [&pair.col1, &pair.col2]),
            RelType::Corr(pair) => self.of_pair("corr", [&pair.col1, &pair.col2]),
            RelType::ApproxQuantile(quantiles) => self.quantiles(quantiles),
            // The engine places rows and chooses joins itself, and none of these changes which rows there are.
            RelType::Repartition(_)
            | RelType::RepartitionByExpression(_)
            | RelType::Hint(_)
            | RelType::WithRelations(_) => Ok(self.input(0)?.clone()),
            RelType::CollectMetrics(_) => Err(Error::unsupported("observe()")),
            other => Err(Error::unsupported(format!("the DataFrame operation {}", arm_name(other)))),
        }
    }
}
