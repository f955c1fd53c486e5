//! The examples that are packages of their own, outside the workspace.

use std::fs;

use crate::summary::Problem;
use crate::twin::Twin;
use crate::workspace::{Workspace, cannot, run};

/// Each is a folder of `examples`, with a program and a test of its name.
const EXAMPLES: [&str; 3] = ["consumer", "custom-binary", "custom-engine"];

/// Tests, lints and formats them as members of a twin. Alone, each would resolve other features and build its
/// dependencies again.
pub(crate) fn check(workspace: &Workspace) -> Result<(), Problem> {
    let twin = Twin::new(workspace, "outside")?;
    let manifest = twin.root.join("Cargo.toml");
    let text = fs::read_to_string(&manifest).map_err(cannot("read", &manifest))?;
    let each = |spell: fn(&str) -> String| EXAMPLES.map(spell).concat();
    let members = format!("\nmembers = [{}", each(|name| format!("\"examples/{name}\", ")));
    // Being named as a member outweighs being excluded.
    fs::write(&manifest, text.replacen("\nmembers = [", &members, 1)).map_err(cannot("write", &manifest))?;

    let tests = each(|name| format!(" --test {}", name.replace('-', "_")));
    run(&mut twin.compile_all("test", &format!("--no-fail-fast {tests}"))?)?;
    let programs = each(|name| format!(" --bin {name}"));
    run(twin.compile_all("clippy", &format!("{tests} {programs}"))?.args(["--", "-D", "warnings"]))?;
    run(workspace
        .cargo(&format!("fmt --check {}", each(|name| format!(" --package {name}"))))
        .current_dir(&twin.root))?;
    twin.remove()
}

/// Type-checks each by itself, which shows that its manifest names all the features that it needs.
pub(crate) fn check_alone(workspace: &Workspace) -> Result<(), Problem> {
    EXAMPLES.iter().try_for_each(|name| {
        let mut cargo = workspace.cargo(&format!("check --manifest-path examples/{name}/Cargo.toml --target-dir"));
        run(cargo.arg(workspace.scratch("alone")))
    })
}
