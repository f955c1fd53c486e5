//! Keeps the metadata columns of a changelog out of places where a delete must repeat the row that it cancels.
//!
//! A delete has the time and the file of its own record. Only a temporal join, which matches by key, can use that.

use datafusion::logical_expr::{Expr, LogicalPlan};
use rillway_sql::nodes::{TemporalJoin, Watermark, downcast};

use crate::relation::Relation;
use crate::{Error, Result};

/// For each column of a plan, the metadata column of a changelog that it is computed from, if any.
type Origins = Vec<Option<String>>;

/// Refuses an optimized streaming plan whose answer would depend on such a column.
pub(crate) fn check(plan: &LogicalPlan) -> Result<()> {
    if !Relation::all_in(plan).iter().any(|relation| relation.source.is_changelog()) {
        return Ok(());
    }
    refuse_any(origins(plan)?)
}

fn refuse_any(origins: impl IntoIterator<Item = Option<String>>) -> Result<()> {
    origins.into_iter().flatten().next().map_or(Ok(()), |column| {
        Err(Error::Refused(format!(
            "`{column}` is metadata of a change, so a delete does not repeat the value of the row that it takes back. \
             Use it only for the watermark and on the right of FOR SYSTEM_TIME AS OF, and leave it out of SELECT *"
        )))
    })
}

fn origins(plan: &LogicalPlan) -> Result<Origins> {
    let mut inputs = plan.inputs().into_iter().map(origins).collect::<Result<Vec<_>>>()?;
    let origin_of = |expr: &Expr| {
        let schema = plan.inputs()[0].schema();
        expr.column_refs().into_iter().find_map(|column| inputs[0][schema.maybe_index_of_column(column)?].clone())
    };
    match plan {
        LogicalPlan::TableScan(scan) => {
            let changelog = Relation::of(scan).filter(|it| !it.is_table && it.source.is_changelog());
            let metadata = changelog.map(|relation| relation.metadata).unwrap_or_default();
            let names = scan.projected_schema.fields().iter().map(|field| field.name());
            return Ok(names.map(|name| metadata.contains(name).then(|| name.clone())).collect());
        }
        LogicalPlan::Projection(projection) => return Ok(projection.expr.iter().map(origin_of).collect()),
        LogicalPlan::Filter(filter) => return refuse_any([origin_of(&filter.predicate)]).map(|()| inputs.remove(0)),
        LogicalPlan::SubqueryAlias(_) => return Ok(inputs.remove(0)),
        LogicalPlan::Union(_) => {
            let first_of = |column: usize| inputs.iter().find_map(|input| input[column].clone());
            return Ok((0..inputs[0].len()).map(first_of).collect());
        }
        LogicalPlan::Aggregate(_) => refuse_any(plan.expressions().iter().map(origin_of))?,
        _ if downcast::<Watermark>(plan).is_some() => return Ok(inputs.remove(0)),
        _ if downcast::<TemporalJoin>(plan).is_some() => refuse_any(inputs.remove(0))?,
        _ => refuse_any(inputs.concat())?,
    }
    Ok(vec![None; plan.schema().fields().len()])
}
