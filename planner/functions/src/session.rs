//! Adding everything to a session.

use datafusion::common::{Result, plan_datafusion_err};
use datafusion::execution::SessionStateBuilder;
use datafusion_spark::SessionStateBuilderSpark;
use rillway_time::Zone;

/// Gives a session Spark's functions, operators and casts.
pub fn install(builder: SessionStateBuilder, time_zone: &str) -> Result<SessionStateBuilder> {
    Zone::parse(time_zone).map_err(|error| plan_datafusion_err!("{error}"))?;
    Ok(builder.with_spark_features())
}
