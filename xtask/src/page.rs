//! Checks the web page's scripts: their format, their lints and their types.

use std::fs;

use crate::summary::Problem;
use crate::workspace::{Workspace, cannot, run};

const PAGE: &str = "crates/server/web";
const CHECKS: [&str; 3] = ["prettier --check .", "eslint --max-warnings 0 .", "tsc"];

/// It works on a copy, so that npm's packages stay out of the source tree.
pub(crate) fn check(workspace: &Workspace) -> Result<(), Problem> {
    let (page, copy) = (workspace.root.join(PAGE), workspace.scratch("page"));
    if copy.exists() {
        fs::remove_dir_all(&copy).map_err(cannot("remove", &copy))?;
    }
    fs::create_dir_all(&copy).map_err(cannot("create", &copy))?;
    for file in page.read_dir().map_err(cannot("list", &page))?.flatten().filter(|file| file.path().is_file()) {
        fs::copy(file.path(), copy.join(file.file_name())).map_err(cannot("copy", &file.path()))?;
    }
    let npm = |arguments: &str| run(workspace.command("npm").args(arguments.split(' ')).current_dir(&copy));
    npm("ci --prefer-offline --ignore-scripts --no-audit --no-fund").map_err(|problem| {
        Problem::Unavailable(format!("it needs Node.js 20 or later, and npm. {}", problem.reason()))
    })?;
    CHECKS.map(|check| npm(&format!("exec --no -- {check}"))).into_iter().collect()
}
