//! The project's automation. `cargo xtask test` sets up what the checks need, and runs them all.

mod moto;
mod python;
mod suites;
mod workspace;

use std::process::ExitCode;
use std::time::Instant;

use suites::{Problem, SUITES};
use workspace::Workspace;

fn main() -> ExitCode {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let is_suite = |name: &String| SUITES.iter().any(|(suite, _)| suite == name);
    match arguments.split_first() {
        Some((command, names)) if command == "test" && names.iter().all(is_suite) => test(names),
        _ => {
            let names = SUITES.map(|(name, _)| name).join(", ");
            eprintln!("usage: cargo xtask test [SUITE...]\nThe suites are {names}. By default all of them run.");
            ExitCode::from(2)
        }
    }
}

/// Runs the suites of these names, or all. One that fails does not stop the others.
fn test(names: &[String]) -> ExitCode {
    let workspace = Workspace::find();
    let is_ci = std::env::var_os("CI").is_some_and(|value| !value.is_empty());
    let (mut summary, mut has_failed) = (String::new(), false);
    for (name, suite) in SUITES.iter().filter(|(name, _)| names.is_empty() || names.iter().any(|it| it == name)) {
        println!("\n== {name}");
        let began = Instant::now();
        let verdict = match suite(&workspace) {
            Ok(()) => format!("passed in {} s", began.elapsed().as_secs()),
            Err(Problem::Failed(reason)) => {
                has_failed = true;
                format!("FAILED: {reason}")
            }
            Err(Problem::Unavailable(reason)) => {
                has_failed |= is_ci;
                format!("NOT RUN: {reason}")
            }
        };
        summary += &format!("{name:<12} {verdict}\n");
    }
    print!("\n== summary\n{summary}");
    if has_failed { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}
