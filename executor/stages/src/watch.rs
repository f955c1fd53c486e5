//! Times a task, and gives what it logs its query, epoch and number.

use std::time::{Duration, Instant};

use rillway_driver::Result;
use rillway_driver::progress::{TaskProgress, millis};

use crate::Context;

/// A step of a task that takes this long is logged.
const SLOW: Duration = Duration::from_secs(5);

/// Runs one step of the task that `figures` are of. `operator` is what people call its node.
pub(crate) fn watched<T>(
    context: &Context,
    operator: &str,
    figures: &mut TaskProgress,
    step: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let (node, task, began) = (figures.node, figures.task, Instant::now());
    let _task = tracing::error_span!(parent: &context.span, "task", node, task, operator).entered();
    let result = step();
    let took = began.elapsed();
    figures.duration_ms += millis(took);
    match &result {
        // Whoever started the query reports the failure. This says where it was.
        Err(error) => tracing::info!("the task failed: {error}"),
        Ok(_) if took >= SLOW => tracing::info!("the task took {:.1} s", took.as_secs_f64()),
        Ok(_) => tracing::trace!(ms = millis(took), "the task ran"),
    }
    result
}
