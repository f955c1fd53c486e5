//! Fuzzes the targets of `fuzz/` with cargo-fuzz, on the stable toolchain.

use std::fs;

use crate::summary::Problem;
use crate::workspace::{Workspace, cannot, run};

const CARGO_FUZZ: &str = "0.13.2";
/// An input that takes longer, or more memory, is a finding.
const BOUNDS: &str = "-timeout=20 -malloc_limit_mb=1024 -rss_limit_mb=2048 -print_final_stats=1";

pub(crate) fn run_all(workspace: &Workspace, arguments: &[&str]) -> Result<(), Problem> {
    let (seconds, names) = match arguments.split_last().and_then(|(last, names)| Some((last.parse().ok()?, names))) {
        Some((seconds @ 1_u32.., names)) => (seconds, names),
        _ => (60, arguments),
    };
    let path = workspace.root.join("fuzz/Cargo.toml");
    let manifest = fs::read_to_string(&path).map_err(cannot("read", &path))?;
    let targets = Vec::from_iter(manifest.split("[[bin]]").skip(1).map(|table| {
        let value = |key: &str| table.lines().find_map(|line| line.strip_prefix(key)?.split('"').nth(1));
        (value("name").unwrap_or_default(), value("required-features"))
    }));
    if let Some(name) = names.iter().find(|name| targets.iter().all(|(other, _)| other != *name)) {
        let all = Vec::from_iter(targets.iter().map(|(name, _)| *name)).join(", ");
        return Err(Problem::Failed(format!("there is no target `{name}`. The targets are {all}")));
    }
    let tools = workspace.scratch("cargo-fuzz");
    if !tools.join("bin").exists() {
        run(workspace.cargo(&format!("install cargo-fuzz@{CARGO_FUZZ} --locked --debug --root")).arg(&tools))?;
    }
    // The dependencies are then those that the product is built with.
    let lock = path.with_file_name("Cargo.lock");
    fs::copy(workspace.root.join("Cargo.lock"), &lock).map_err(cannot("write", &lock))?;
    for (name, feature) in targets.into_iter().filter(|(name, _)| names.is_empty() || names.contains(name)) {
        let features = feature.map(|feature| format!("--features {feature}")).unwrap_or_default();
        let flags =
            format!("run --sanitizer none --debug-assertions {features} {name} -- -max_total_time={seconds} {BOUNDS}");
        run(workspace.command(tools.join("bin/cargo-fuzz")).args(flags.split_whitespace()))?;
    }
    Ok(())
}
