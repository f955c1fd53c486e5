//! The checks that run one at a time, as each uses all cores.

use std::collections::BTreeMap;
use std::path::Path;

use crate::summary::Problem;
use crate::workspace::{Workspace, run};
use crate::{new_connector, rust_tests};

type Suite = fn(&Workspace) -> Result<(), Problem>;

pub(crate) const SUITES: &[(&str, Suite)] = &[
    ("rustfmt", rustfmt),
    ("layers", crate::layers::check),
    ("clippy", clippy),
    ("default-features", default_features),
    ("python", python),
    ("javascript", crate::page::check),
    ("tests", rust_tests::run_all),
    ("doctests", doctests),
    ("examples", examples),
    ("new-connector", new_connector::check),
    ("outside", crate::outside::check),
];

/// The folders from which scripts elsewhere import.
const PYTHON_PATH: [&str; 6] =
    ["tests/cluster", "tests/conformance", "tests/connectors", "tests/latency", "tests/pyspark", "tests/server"];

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
    run(&mut workspace.compile_all("clippy", "--all-targets --locked -- -D warnings")?)
}

fn default_features(workspace: &Workspace) -> Result<(), Problem> {
    run(&mut workspace.compile(&format!("check {} --locked", workspace.libraries().packages())))
}

fn python(workspace: &Workspace) -> Result<(), Problem> {
    let files = workspace.files(Path::new(""), "py");
    let files = Vec::from_iter(files.iter().filter_map(|file| file.strip_prefix(&workspace.root).ok()));
    let tool = |arguments: &str, files: &[&Path]| {
        let mut command = workspace.python()?;
        command.env("MYPY_CACHE_DIR", workspace.scratch("mypy"));
        command.env("MYPYPATH", PYTHON_PATH.join(if cfg!(windows) { ";" } else { ":" }));
        run(command.arg("-m").args(arguments.split(' ')).args(files))
    };
    let mut result = tool("ruff check --no-cache --line-length 120 --target-version py311", &files)
        .and(tool("ruff format --check --no-cache --line-length 120 --target-version py311", &files));
    // mypy refuses two modules of one name, so it gets one folder of scripts at a time, with the packages in it.
    let mut folders = BTreeMap::<_, Vec<_>>::new();
    for file in files {
        let folder = file.ancestors().skip(1).find(|folder| !workspace.root.join(folder).join("__init__.py").exists());
        folders.entry(folder).or_default().push(file);
    }
    for files in folders.values() {
        // Some libraries that the scripts import have no types.
        result = result.and(tool("mypy --strict --ignore-missing-imports", files));
    }
    result
}

fn doctests(workspace: &Workspace) -> Result<(), Problem> {
    run(&mut workspace.compile_all("test", "--locked --doc --no-fail-fast")?)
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
