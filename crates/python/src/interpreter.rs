//! Finds the Python that workers run.

use std::env;
use std::path::{Path, PathBuf};

use crate::{Error, Result};

/// How to name another interpreter, for the end of a message.
pub(crate) const CURE: &str = "start the server with --python PATH, or with PYSPARK_PYTHON set";

/// The interpreter for a client of Python `version`, such as `3.12`.
pub(crate) fn find(setting: Option<&Path>, version: &str) -> Result<PathBuf> {
    let chosen = setting.map(PathBuf::from).or(env::var_os("PYSPARK_PYTHON").map(PathBuf::from));
    if let Some(chosen) = chosen.filter(|path| !path.as_os_str().is_empty()) {
        return Ok(chosen);
    }
    let folders = Vec::from_iter(env::split_paths(&env::var_os("PATH").unwrap_or_default()));
    let search = |name: &String| folders.iter().map(|folder| folder.join(name)).find(|path| path.is_file());
    [format!("python{version}"), "python3".to_owned(), "python".to_owned()].iter().find_map(search).ok_or_else(|| {
        Error::Failed(format!(
            "this job has a Python function, and there is no Python on the server's PATH. Install Python {version} \
             with pyspark-client there, or {CURE}"
        ))
    })
}
