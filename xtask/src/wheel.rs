//! The Python wheel, which carries the binary.

use crate::summary::Problem;
use crate::workspace::{Workspace, run};

/// Builds it as `pyproject.toml` describes, into `wheels` in the target directory. `flags` are maturin's.
pub(crate) fn build(workspace: &Workspace, flags: &[&str]) -> Result<(), Problem> {
    let mut command = workspace.python()?;
    run(command.args(["-m", "maturin", "build", "--release", "--out"]).arg(workspace.scratch("wheels")).args(flags))
}
