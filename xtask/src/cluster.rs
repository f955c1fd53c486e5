//! A cluster on this machine, to try jobs on.

use std::env;

use crate::summary::Problem;
use crate::workspace::{Workspace, run};

/// Runs the binary that the tests use, unless the flags start with `--binary PATH`.
pub(crate) fn start(workspace: &Workspace, flags: &[&str]) -> Result<(), Problem> {
    let (binary, flags) = match flags {
        ["--binary", path, rest @ ..] => (path.into(), rest),
        _ => (workspace.program("rillway")?, flags),
    };
    let mut command = workspace.python()?;
    command.arg(workspace.root.join("tests/cluster/local.py")).arg(binary).args(flags);
    run(command.current_dir(env::current_dir().unwrap_or_else(|_| workspace.root.clone())))
}
