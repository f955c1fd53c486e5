//! A twin of the workspace made of links, to which packages can be added while the checkout stays as it is.
//!
//! Cargo knows a workspace's crates by their relative paths, so in the same target directory it builds only the new ones.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::summary::Problem;
use crate::workspace::{Workspace, cannot, clear};

pub(crate) struct Twin<'a> {
    workspace: &'a Workspace,
    /// The files here are copies, and `connectors` is a folder of its own.
    pub(crate) root: PathBuf,
}

impl<'a> Twin<'a> {
    pub(crate) fn new(workspace: &'a Workspace, name: &str) -> Result<Self, Problem> {
        let root = workspace.scratch(name);
        clear(&root)?;
        fs::create_dir(root.join("connectors")).map_err(cannot("make", &root))?;
        for path in entries(&workspace.root).chain(entries(&workspace.root.join("connectors"))) {
            let copy = root.join(path.strip_prefix(&workspace.root).expect("it was found there"));
            if path.is_file() {
                fs::copy(&path, &copy).map_err(cannot("write", &copy))?;
            } else if !copy.exists() && !root.starts_with(&path) {
                link(&path, &copy)?;
            }
        }
        Ok(Self { workspace, root })
    }

    /// Like [`Workspace::compile_all`], in the twin.
    pub(crate) fn compile_all(&self, verb: &str, flags: &str) -> Result<Command, Problem> {
        let mut cargo = self.workspace.compile_all(verb, &format!("{flags} --target-dir"))?;
        cargo.arg(self.root.parent().expect("it is in the target directory")).current_dir(&self.root);
        Ok(cargo)
    }

    pub(crate) fn remove(self) -> Result<(), Problem> {
        fs::remove_dir_all(&self.root).map_err(cannot("remove", &self.root))
    }
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).filter(|path| !path.ends_with(".git"))
}

#[cfg(unix)]
fn link(original: &Path, link: &Path) -> Result<(), Problem> {
    std::os::unix::fs::symlink(original, link).map_err(cannot("make", link))
}

#[cfg(not(unix))]
fn link(_original: &Path, _link: &Path) -> Result<(), Problem> {
    Err(Problem::Unavailable("it needs symbolic links".to_owned()))
}
