//! The benchmarks that run beside other engines: builds our side, installs theirs, and hands over to a script.

use std::env;
use std::process::Command;

use crate::python;
use crate::summary::Problem;
use crate::workspace::{Workspace, output, run};

pub(crate) fn throughput(workspace: &Workspace, flags: &[&str]) -> Result<(), Problem> {
    let mut command = script_command(workspace, "tests/bench/compare.py", flags)?;
    let has = |name| words(flags).contains(&name);
    if has("--help") || has("-h") || has("--report") {
        return run(&mut command);
    }
    let runs = |engine| value(flags, "--engines").is_none_or(|engines| engines.split(',').any(|it| it == engine));
    for peer in ["spark", "flink"] {
        let flag = format!("--{peer}-python");
        if runs(peer) && value(flags, &flag).is_none() {
            let python = python::set_up(workspace, &format!("venv-{peer}"), &format!("xtask/requirements-{peer}.txt"))?;
            command.arg(flag).arg(python);
        }
    }
    if runs("rillway") && !has("--binary") && !has("--prepare") {
        run(&mut workspace.cargo("build --release -p rillway-cli"))?;
        command.arg("--binary").arg(workspace.scratch("release").join(format!("rillway{}", env::consts::EXE_SUFFIX)));
    }
    if !has("--data") {
        command.arg("--data").arg(workspace.scratch("bench-data"));
    }
    run(&mut command)
}

pub(crate) fn latency(workspace: &Workspace, flags: &[&str]) -> Result<(), Problem> {
    measure(workspace, "tests/latency/run.py", "latency", flags)
}

pub(crate) fn kafka(workspace: &Workspace, flags: &[&str]) -> Result<(), Problem> {
    measure(workspace, "tests/bench/kafka.py", "rillway", flags)
}

fn words<'a>(flags: &[&'a str]) -> Vec<&'a str> {
    flags.iter().flat_map(|flag| flag.splitn(2, '=')).collect()
}

fn value<'a>(flags: &[&'a str], name: &str) -> Option<&'a str> {
    words(flags).windows(2).rfind(|pair| pair[0] == name).map(|pair| pair[1])
}

fn script_command(workspace: &Workspace, script: &str, flags: &[&str]) -> Result<Command, Problem> {
    let mut command = workspace.python()?;
    command.arg(workspace.root.join(script)).args(flags);
    // The paths in `flags` are relative to where the user is.
    command.current_dir(env::current_dir().unwrap_or_else(|_| workspace.root.clone()));
    Ok(command)
}

fn measure(workspace: &Workspace, script: &str, program: &str, flags: &[&str]) -> Result<(), Problem> {
    let (words, engine) = (words(flags), value(flags, "--engine"));
    let only_asks = words.contains(&"--help") || words.contains(&"-h");
    let mut command = script_command(workspace, script, flags)?;
    if !only_asks && engine != Some("spark") && !words.contains(&"--binary") {
        build(workspace)?;
        let binary = workspace.scratch("release").join(format!("{program}{}", env::consts::EXE_SUFFIX));
        command.arg("--binary").arg(binary);
    }
    if !only_asks && engine != Some("rillway") && env::var_os("SPARK_HOME").is_none() {
        let python = python::set_up(workspace, "venv-spark", "xtask/requirements-spark.txt")?;
        let find = "import importlib.util as it; print(it.find_spec('pyspark').submodule_search_locations[0])";
        command.env("SPARK_HOME", output(workspace.command(python).args(["-c", find]))?.trim());
    }
    run(&mut command)
}

/// The latency and Kafka benchmarks use the same packages and features, so they share one build.
fn build(workspace: &Workspace) -> Result<(), Problem> {
    let features = ["kafka", "rocksdb"].into_iter().filter(|name| workspace.libraries().lacks(name).is_none());
    let features = Vec::from_iter(features.map(|name| format!("rillway-cli/{name}"))).join(",");
    run(&mut workspace.compile(&format!("build --release -p rillway-cli -p rillway-latency --features={features}")))
}
