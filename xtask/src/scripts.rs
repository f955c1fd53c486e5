//! The checks that are Python scripts driving the binary. They mostly wait, and share nothing, so two run at a time.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::summary::{Problem, Summary};
use crate::workspace::{Workspace, cannot, line, run};

/// The exit status of a script that could not set up what it needs.
pub(crate) const UNAVAILABLE: i32 = 77;
const AT_A_TIME: usize = 2;
const LAST_LINES: usize = 20;

pub(crate) struct Script {
    pub(crate) name: String,
    path: PathBuf,
    flags: Vec<&'static str>,
    /// The binary's feature that it cannot do without, if that is one which may be left out.
    feature: String,
}

impl Script {
    pub(crate) fn all(workspace: &Workspace) -> Vec<Self> {
        let mut scripts = Vec::new();
        for (vary, feature) in [("none", ""), ("continuous", ""), ("rocksdb", "rocksdb"), ("all", "rocksdb")] {
            let (name, path) = (format!("conformance-{vary}"), "tests/conformance/run.py".into());
            scripts.push(Self { name, path, flags: vec!["--vary", vary], feature: feature.to_owned() });
        }
        let path = "tests/flights/check.py".into();
        scripts.push(Self { name: "flights".to_owned(), path, flags: Vec::new(), feature: String::new() });
        let path = "tests/bench/check_nexmark.py".into();
        scripts.push(Self { name: "nexmark".to_owned(), path, flags: Vec::new(), feature: String::new() });
        let conformance = vec!["--check", "tests/conformance/run.py", "--partitions", "3"];
        for (subject, flags) in [("conformance", conformance), ("flights", vec!["--check", "tests/flights/check.py"])] {
            let (name, path) = (format!("cluster-{subject}"), "tests/cluster/local.py".into());
            scripts.push(Self { name, path, flags, feature: String::new() });
        }
        let path = "tests/cluster/check_cluster.py".into();
        scripts.push(Self { name: "cluster-faults".to_owned(), path, flags: Vec::new(), feature: "kafka".to_owned() });
        let (name, path) = ("cluster-systems".to_owned(), "tests/cluster/check_systems.py".into());
        scripts.push(Self { name, path, flags: Vec::new(), feature: "rocksdb".to_owned() });
        let (name, path) = ("cluster-clients".to_owned(), "tests/cluster/check_clients.py".into());
        scripts.push(Self { name, path, flags: Vec::new(), feature: "flight".to_owned() });
        for path in workspace.files(Path::new("tests/connectors"), "py") {
            if let Some(subject) = path.file_stem().and_then(|stem| stem.to_str()?.strip_prefix("check_")) {
                let feature = subject.split('_').next().unwrap_or_default().to_owned();
                scripts.push(Self { name: format!("connectors-{subject}"), path, flags: Vec::new(), feature });
            }
        }
        for path in workspace.files(Path::new("tests/server"), "py") {
            if let Some(subject) = path.file_stem().and_then(|stem| stem.to_str()?.strip_prefix("check_")) {
                scripts.push(Self {
                    name: format!("server-{subject}"),
                    path,
                    flags: Vec::new(),
                    feature: String::new(),
                });
            }
        }
        for path in workspace.files(Path::new("tests/pyspark"), "py") {
            if let Some(subject) = path.file_stem().and_then(|stem| stem.to_str()?.strip_prefix("check_")) {
                let feature = if subject == "systems" { "kafka" } else { "" }.to_owned();
                scripts.push(Self { name: format!("pyspark-{subject}"), path, flags: Vec::new(), feature });
            }
        }
        for (name, path) in [("stored", "tests/stored/check_stored.py"), ("manual", "tests/manual/check_manual.py")] {
            let (name, path) = (name.to_owned(), path.into());
            scripts.push(Self { name, path, flags: Vec::new(), feature: String::new() });
        }
        scripts
    }

    fn command(&self, workspace: &Workspace) -> Result<Command, Problem> {
        if let Some(part) = workspace.libraries().lacks(&self.feature) {
            return Err(Problem::Unavailable(part.to_string()));
        }
        let mut command = workspace.python()?;
        command.arg("-u").arg(&self.path).arg(workspace.program("rillway")?).args(&self.flags);
        Ok(command)
    }
}

pub(crate) fn write_fixtures(workspace: &Workspace, names: &[&str]) -> Result<(), Problem> {
    if names.is_empty() || names.iter().any(|name| "rust-function".contains(name)) {
        run(workspace.compile_all("test", "--locked --test engine stored::")?.env("RILLWAY_WRITE_FIXTURES", "1"))?;
    }
    run(workspace.python()?.arg("tests/stored/record.py").arg(workspace.program("rillway")?).args(names))
}

pub(crate) fn run_all(workspace: &Workspace, scripts: impl Iterator<Item = Script>, summary: &mut Summary) {
    let mut results: Vec<(String, Result<(), Problem>, Duration)> = Vec::new();
    let mut commands = Vec::new();
    for script in scripts {
        commands.push((script.command(workspace), workspace.scratch(&format!("{}.log", script.name))));
        results.push((script.name, Ok(()), Duration::ZERO));
    }
    let waiting = Mutex::new(commands.into_iter().zip(&mut results));
    let next = || waiting.lock().expect("taking the next cannot panic").next();
    std::thread::scope(|scope| {
        for _ in 0..AT_A_TIME {
            scope.spawn(|| {
                while let Some(((command, log), (name, result, took))) = next() {
                    let began = Instant::now();
                    *result = command.and_then(|command| run_logged(name, command, &log));
                    *took = began.elapsed();
                }
            });
        }
    });
    for (name, result, took) in results {
        summary.add(&name, result, took);
    }
}

/// Shows the output only at the end, so that it does not mix with another script's.
fn run_logged(name: &str, mut command: Command, log: &Path) -> Result<(), Problem> {
    let line = line(&command);
    println!("\n== {name} has started, and writes to {}", log.display());
    let file = File::create(log).map_err(cannot("write", log))?;
    let status = command.stdout(file.try_clone().map_err(cannot("write", log))?).stderr(file).status();
    let status = status.map_err(|error| Problem::Failed(format!("`{line}` did not start: {error}")))?;
    let said = String::from_utf8_lossy(&fs::read(log).map_err(cannot("read", log))?).into_owned();
    print!("\n== {name}\n$ {line}\n{said}");
    match status.code() {
        Some(0) => Ok(()),
        Some(UNAVAILABLE) => {
            let reasons = Vec::from_iter(said.lines().filter(|line| line.contains("NOT RUN: "))).join("; ");
            let reasons = reasons.replace("NOT RUN: ", "");
            Err(Problem::Unavailable(if reasons.is_empty() { format!("see {}", log.display()) } else { reasons }))
        }
        _ => Err(Problem::Failed(format!("`{line}` ended with {status}{}", last_words(&said)))),
    }
}

/// The end of a script's output, less the checks that passed. The summary repeats it, as CI may keep only a log's end.
fn last_words(said: &str) -> String {
    let lines = Vec::from_iter(said.lines().filter(|line| !line.contains(": ok in ")));
    lines[lines.len().saturating_sub(LAST_LINES)..].iter().flat_map(|line| ["\n    ", line]).collect()
}
