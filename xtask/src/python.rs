//! A virtual environment with the pinned Python tools.

use std::fs;
use std::path::PathBuf;

use crate::suites::Problem;
use crate::workspace::{Workspace, run};

const REQUIREMENTS: &str = "xtask/requirements.txt";

/// Gives the environment's interpreter. The environment is made anew whenever the pins have changed.
pub(crate) fn set_up(workspace: &Workspace) -> Result<PathBuf, String> {
    let folder = workspace.scratch("venv");
    let python = folder.join(if cfg!(windows) { "Scripts/python.exe" } else { "bin/python" });
    let (wanted, installed) = (workspace.root.join(REQUIREMENTS), folder.join("requirements.txt"));
    let pins = fs::read(&wanted).map_err(|error| format!("cannot read {REQUIREMENTS}: {error}"))?;
    if python.exists() && fs::read(&installed).is_ok_and(|installed| installed == pins) {
        return Ok(python);
    }
    let install = ["-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--requirement", REQUIREMENTS];
    run(workspace.command("python3").args(["-m", "venv", "--clear"]).arg(&folder))
        .and_then(|()| run(workspace.command(&python).args(install)))
        .map_err(|(Problem::Failed(reason) | Problem::Unavailable(reason))| {
            format!("it needs Python 3.11 or later, with venv and a way to install packages. {reason}")
        })?;
    // Written last, so that an interrupted install is done again.
    fs::write(&installed, pins).map_err(|error| format!("cannot write {}: {error}", installed.display()))?;
    Ok(python)
}
