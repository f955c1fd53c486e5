//! The checks. All cargo commands use the dev profile and the features of `--workspace`, so they share one build.

use std::path::Path;

use crate::moto::Moto;
use crate::workspace::{Workspace, run};

/// Why a suite did not pass.
#[derive(Clone)]
pub(crate) enum Problem {
    Failed(String),
    /// Something that it needs could not be set up.
    Unavailable(String),
}

type Suite = fn(&Workspace) -> Result<(), Problem>;

pub(crate) const SUITES: [(&str, Suite); 8] = [
    ("rustfmt", rustfmt),
    ("clippy", clippy),
    ("python", python),
    ("tests", tests),
    ("doctests", doctests),
    ("examples", examples),
    ("conformance", conformance),
    ("flights", flights),
];

fn component(workspace: &Workspace, command: &str, name: &str) -> Result<(), Problem> {
    let is_there = || workspace.cargo(&format!("{command} --version")).output().is_ok_and(|it| it.status.success());
    if is_there() || (run(workspace.command("rustup").args(["component", "add", name])).is_ok() && is_there()) {
        return Ok(());
    }
    Err(Problem::Unavailable(format!("the toolchain has no {name}, and rustup could not add it")))
}

fn rustfmt(workspace: &Workspace) -> Result<(), Problem> {
    component(workspace, "fmt", "rustfmt")?;
    run(&mut workspace.cargo("fmt --all --check"))
}

fn clippy(workspace: &Workspace) -> Result<(), Problem> {
    component(workspace, "clippy", "clippy")?;
    run(&mut workspace.cargo("clippy --workspace --all-targets --locked -- -D warnings"))
}

fn python(workspace: &Workspace) -> Result<(), Problem> {
    let files = workspace.files(Path::new(""), "py");
    let tool = |arguments: &str| -> Result<_, Problem> {
        let mut command = workspace.python()?;
        command.arg("-m").args(arguments.split(' ')).args(&files).env("MYPY_CACHE_DIR", workspace.scratch("mypy"));
        Ok(command)
    };
    let lints = run(&mut tool("ruff check --no-cache --line-length 120 --target-version py311")?);
    let layout = run(&mut tool("ruff format --check --no-cache --line-length 120 --target-version py311")?);
    // One script imports PySpark, which no check runs and so is not installed.
    lints.and(layout).and(run(&mut tool("mypy --strict --ignore-missing-imports")?))
}

/// The ignored tests are those that need an S3 server. Without one, the others still run.
fn tests(workspace: &Workspace) -> Result<(), Problem> {
    workspace.build()?;
    let mut command = workspace.cargo("test --workspace --locked --tests --no-fail-fast");
    match Moto::start(workspace) {
        Ok(moto) => run(moto.serve(&mut command).args(["--", "--include-ignored"])),
        Err(Problem::Unavailable(reason) | Problem::Failed(reason)) => {
            run(&mut command)?;
            Err(Problem::Unavailable(format!("the S3 tests, as {reason}. All others passed")))
        }
    }
}

fn doctests(workspace: &Workspace) -> Result<(), Problem> {
    run(&mut workspace.cargo("test --workspace --locked --doc --no-fail-fast"))
}

/// The library's examples. Those in SQL are among the binary's tests.
fn examples(workspace: &Workspace) -> Result<(), Problem> {
    let folder = workspace.root.join("crates/engine/examples");
    let mut names = Vec::new();
    for file in workspace.files(&folder, "rs") {
        match file.parent() {
            Some(parent) if parent == folder => names.extend(file.file_stem().map(ToOwned::to_owned)),
            Some(parent) if file.ends_with("main.rs") => names.extend(parent.file_name().map(ToOwned::to_owned)),
            _ => {}
        }
    }
    let mut result =
        if names.is_empty() { Err(Problem::Failed(format!("{} has no example", folder.display()))) } else { Ok(()) };
    for name in names {
        let program = workspace.program(&format!("examples/{}", name.display()))?;
        result = result.and(run(&mut workspace.command(program)));
    }
    result
}

fn conformance(workspace: &Workspace) -> Result<(), Problem> {
    run(workspace.python()?.arg("tests/conformance/run.py").arg(workspace.program("rillway")?))
}

fn flights(workspace: &Workspace) -> Result<(), Problem> {
    run(workspace.python()?.arg("tests/flights/check.py").arg(workspace.program("rillway")?))
}
