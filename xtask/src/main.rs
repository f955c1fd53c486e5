//! The project's automation. `cargo xtask test` sets up what the checks need, and runs them all.

mod benchmarks;
mod cluster;
mod fuzz;
mod layers;
mod libraries;
mod new_connector;
mod outside;
mod page;
mod python;
mod release;
mod rust_tests;
mod scripts;
mod semver;
mod suites;
mod summary;
mod twin;
mod wheel;
mod workspace;

use std::process::ExitCode;
use std::time::Instant;

use scripts::Script;
use suites::SUITES;
use summary::{Problem, Summary};
use workspace::Workspace;

const USAGE: &str = "usage: cargo xtask COMMAND

  test [SUITE...]       run the checks: all, or those whose names start with a SUITE
  bench [FLAG...]       measure throughput beside Spark, Flink and DuckDB
  latency [FLAG...]     measure latency beside Spark
  kafka-bench [FLAG...] measure Kafka to Kafka beside Spark
  cluster [FLAG...]     start a scheduler and workers on this machine
  fuzz [TARGET] [SECONDS]
                        fuzz one parser, or each in turn, for 60 seconds by default
  wheel [FLAG...]       build the Python wheel with maturin
  new-connector NAME    start a connector in connectors/NAME
  fixtures [NAME...]    write the stored checkpoints of tests/stored anew: all, or those whose names hold a NAME
  release --against COMMIT [--binary PATH] [STEP...]
                        check a release and build its archive: semver, packages, examples, archive, install";

fn main() -> ExitCode {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let arguments = Vec::from_iter(arguments.iter().map(String::as_str));
    let workspace = Workspace::find();
    let result = match arguments[..] {
        ["test", ref wanted @ ..] => return test(&workspace, wanted),
        ["bench", ref flags @ ..] => benchmarks::throughput(&workspace, flags),
        ["latency", ref flags @ ..] => benchmarks::latency(&workspace, flags),
        ["kafka-bench", ref flags @ ..] => benchmarks::kafka(&workspace, flags),
        ["cluster", ref flags @ ..] => cluster::start(&workspace, flags),
        ["fuzz", ref arguments @ ..] => fuzz::run_all(&workspace, arguments),
        ["wheel", ref flags @ ..] => wheel::build(&workspace, flags),
        ["new-connector", name] => new_connector::start(&workspace, name),
        ["fixtures", ref names @ ..] => scripts::write_fixtures(&workspace, names),
        ["release", ref rest @ ..] => return release::release(&workspace, rest).unwrap_or_else(|| usage(&workspace)),
        _ => return usage(&workspace),
    };
    result.map_or_else(
        |problem| {
            eprintln!("error: {}", problem.reason());
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn suite_names(workspace: &Workspace) -> Vec<String> {
    let scripts = Script::all(workspace).into_iter().map(|script| script.name);
    SUITES.iter().map(|(name, _)| name.to_string()).chain(scripts).collect()
}

fn usage(workspace: &Workspace) -> ExitCode {
    eprintln!("{USAGE}\n\nThe suites are {}.", suite_names(workspace).join(", "));
    ExitCode::from(2)
}

/// Runs the suites whose names start with one of `wanted`, or all. One that fails does not stop the others.
fn test(workspace: &Workspace, wanted: &[&str]) -> ExitCode {
    let names = suite_names(workspace);
    if !wanted.iter().all(|start| names.iter().any(|name| name.starts_with(start))) {
        return usage(workspace);
    }
    let is_wanted = |name: &str| wanted.is_empty() || wanted.iter().any(|start| name.starts_with(start));
    let mut summary = Summary::default();
    for (name, suite) in SUITES.iter().filter(|(name, _)| is_wanted(name)) {
        println!("\n== {name}");
        let began = Instant::now();
        let result = suite(workspace);
        summary.add(name, result, began.elapsed());
    }
    scripts::run_all(workspace, Script::all(workspace).into_iter().filter(|it| is_wanted(&it.name)), &mut summary);
    for part in workspace.left_out_so_far() {
        summary.add(part.feature, Err(Problem::Unavailable(part.to_string())), Default::default());
    }
    summary.finish()
}
