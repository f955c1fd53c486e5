//! Compares each crate's API with that of an earlier commit.
//!
//! By itself cargo-semver-checks would check all dependencies twice for each crate. So it is given rustdoc's JSON, from
//! one run over each side that shares its dependencies with clippy.

use std::fs;
use std::path::{Path, PathBuf};

use crate::layers;
use crate::summary::Problem;
use crate::workspace::{Workspace, cannot, clear, output, run, write};

/// Only rustdoc may see the variable, as build scripts that watch it would run again.
const RUSTDOC: &str = r#"#!/bin/sh
RUSTC_BOOTSTRAP=1 exec rustdoc "$@" -Z unstable-options --output-format json --document-hidden-items --cap-lints allow
"#;
const RUSTC: &str = "#!/bin/sh\nexec \"$@\"\n";

/// Fails if a crate's API has changed since the commit `against` by more than its version admits.
pub(crate) fn check(workspace: &Workspace, against: &str) -> Result<(), Problem> {
    let commit = format!("{against}^{{commit}}");
    let commit = output(workspace.command("git").args(["rev-parse", "--verify", "--end-of-options", &commit]))?;
    let (tool, crates) = (tool(workspace)?, layers::published(workspace)?);
    let [before, now] = [commit.trim(), "now"].map(|side| workspace.scratch("semver").join(side));
    let (sources, archive) = (before.join("sources"), before.join("sources.tar"));
    [&before, &sources, &now].into_iter().try_for_each(|folder| clear(folder))?;
    run(workspace.command("git").args(["archive", commit.trim(), "--output"]).arg(&archive))?;
    run(workspace.command("tar").arg("-xf").arg(&archive).current_dir(&sources))?;
    describe(workspace, &sources, &before, &crates)?;
    describe(workspace, &workspace.root, &now, &crates)?;

    let mut broken = Vec::new();
    for name in &crates {
        let [before, now] = [&before, &now].map(|side| side.join(json_of(name)));
        if !now.exists() {
            return Err(Problem::Failed(format!("rustdoc has not described {name}")));
        } else if !before.exists() {
            println!("{name} is new");
            continue;
        }
        let mut command = workspace.command(&tool);
        command.args(["semver-checks", "--baseline-rustdoc"]).arg(before).arg("--current-rustdoc").arg(now);
        broken.extend(run(&mut command).err().map(|_| name.as_str()));
    }
    if broken.is_empty() { Ok(()) } else { Err(Problem::Failed(format!("the check fails for {}", broken.join(", ")))) }
}

fn tool(workspace: &Workspace) -> Result<PathBuf, Problem> {
    let (tool, root) = (PathBuf::from("cargo-semver-checks"), workspace.scratch("semver-tool"));
    if output(workspace.command(&tool).args(["semver-checks", "--version"])).is_ok() {
        return Ok(tool);
    }
    run(workspace.cargo("install --locked cargo-semver-checks --root").arg(&root))?;
    Ok(root.join("bin").join(tool))
}

fn json_of(name: &str) -> String {
    format!("{}.json", name.replace('-', "_"))
}

/// Puts into `side` the JSON of each of `crates` that the workspace at `root` has.
fn describe(workspace: &Workspace, root: &Path, side: &Path, crates: &[String]) -> Result<(), Problem> {
    let (written, rustdoc, rustc) = (workspace.scratch("doc"), side.join("rustdoc"), side.join("rustc"));
    for (path, text) in [(&rustdoc, RUSTDOC), (&rustc, RUSTC)] {
        write(path, text)?;
        run(workspace.command("chmod").arg("+x").arg(path))?;
    }
    // The examples bring the features of dev-dependencies, as clippy's build has them.
    let mut cargo = workspace.compile_all("doc", "--locked --no-deps --lib --examples --document-private-items")?;
    // Cargo takes two checkouts of a crate for one, unless their wrappers differ.
    cargo.env("RUSTC_WORKSPACE_WRAPPER", rustc).env("RUSTDOC", rustdoc);
    clear(&written)?;
    run(cargo.arg("--target-dir").arg(workspace.scratch("")).current_dir(root))?;
    for file in crates.iter().map(|name| json_of(name)).filter(|file| written.join(file).exists()) {
        fs::rename(written.join(&file), side.join(&file)).map_err(cannot("write", side))?;
    }
    Ok(())
}
