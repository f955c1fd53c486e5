//! Adding everything to a session.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::{Result, plan_datafusion_err};
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::planner::ExprPlanner;
use datafusion::optimizer::Analyzer;
use datafusion_spark::SessionStateBuilderSpark;
use rillway_time::Zone;

use crate::aggregate::AggregatePlanner;
use crate::function::Library;
use crate::operators::{SparkPlanner, SparkSemantics};
use crate::{aggregate, lambda, operators, scalar, types};

/// The settings that functions depend on.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Session {
    pub(crate) zone: Zone,
    /// `TIMESTAMP`, in the session's zone.
    pub(crate) timestamp: DataType,
    pub(crate) installed_at: i64,
}

impl Session {
    pub(crate) fn canonical(&self, ty: &DataType) -> DataType {
        types::canonical(ty, &self.timestamp)
    }
}

/// Gives a session Spark's functions, operators and casts, in place of those of DataFusion that differ.
///
/// Call it after the builder has its configuration and default features. Operators and casts follow Spark only in
/// plans that have been through the session's analyzer.
pub fn install(builder: SessionStateBuilder, time_zone: &str) -> Result<SessionStateBuilder> {
    let zone = Zone::parse(time_zone).map_err(|error| plan_datafusion_err!("{error}"))?;
    let timestamp = DataType::Timestamp(TimeUnit::Microsecond, Some(zone.to_string().into()));
    let installed_at = SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_micros() as i64);
    let session = Arc::new(Session { zone, timestamp, installed_at });

    let mut library = Library::default();
    operators::register(&mut library);
    scalar::register(&mut library);
    let functions = Arc::new(library.finish(&session));

    let mut builder = builder.with_spark_features();
    builder.config().get_or_insert_default().options_mut().execution.enable_ansi_mode = true;
    let scalars = functions.by_name.values().cloned().chain(scalar::series::all());
    replace(builder.scalar_functions(), scalars, |f| (f.name(), f.aliases()));
    replace(builder.aggregate_functions(), aggregate::all(&session), |f| (f.name(), f.aliases()));
    replace(builder.higher_order_functions(), lambda::all(&session), |f| (f.name(), f.aliases()));

    let planners: [Arc<dyn ExprPlanner>; 2] =
        [Arc::new(SparkPlanner(Arc::clone(&functions))), Arc::new(AggregatePlanner::new(&session))];
    builder.expr_planners().get_or_insert_default().splice(..0, planners);

    lambda::pushdown::protect(builder.physical_optimizers().get_or_insert_default());

    let rules = &mut builder.analyzer().get_or_insert_with(Analyzer::new).rules;
    let position = rules.iter().position(|rule| rule.name() == "type_coercion").unwrap_or(rules.len());
    rules.insert(position, Arc::new(SparkSemantics(functions)));
    Ok(builder)
}

/// Adds functions and removes every earlier one that shares a name with a later one. Were both kept, a copy of the
/// session would register them in any order, and an alias could shadow its replacement.
fn replace<F>(
    registered: &mut Option<Vec<Arc<F>>>,
    added: impl IntoIterator<Item = Arc<F>>,
    names: impl Fn(&F) -> (&str, &[String]),
) {
    let mut all = registered.take().unwrap_or_default();
    all.extend(added);
    let mut taken = HashSet::new();
    let kept = all.into_iter().rev().filter(|function| {
        let (name, aliases) = names(function);
        let own: Vec<_> = aliases.iter().cloned().chain([name.to_owned()]).collect();
        let is_free = !own.iter().any(|name| taken.contains(name));
        taken.extend(own.into_iter().filter(|_| is_free));
        is_free
    });
    *registered = Some(kept.collect());
}
