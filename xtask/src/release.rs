//! What a release must pass, and its archive.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Instant;
use std::{env, fs};

use crate::summary::{Problem, Summary};
use crate::workspace::{Workspace, cannot, clear, output, run, write};
use crate::{layers, outside, semver};

/// Those that need only Rust and a C compiler, so that the binary needs no library of the machine that built it.
const FEATURES: &str = "delta,dynamodb,flight,kinesis,pubsub";
const COMPLETIONS: [(&str, &str); 4] =
    [("bash", "rillway.bash"), ("zsh", "_rillway"), ("fish", "rillway.fish"), ("powershell", "_rillway.ps1")];

type Step = fn(&Release<'_>) -> Result<(), Problem>;

const STEPS: [(&str, Step); 5] = [
    ("semver", |release| semver::check(release.workspace, release.against.unwrap_or_default())),
    ("packages", packages),
    ("examples", |release| outside::check_alone(release.workspace)),
    ("archive", archive),
    ("install", install),
];

struct Release<'a> {
    workspace: &'a Workspace,
    against: Option<&'a str>,
    /// What goes into the archive, in place of a new build.
    binary: Option<&'a str>,
}

/// Runs the steps that `arguments` name, or all. It gives `None` if they are not understood.
pub(crate) fn release(workspace: &Workspace, mut arguments: &[&str]) -> Option<ExitCode> {
    let (mut release, mut wanted) = (Release { workspace, against: None, binary: None }, Vec::new());
    while let [first, rest @ ..] = arguments {
        arguments = rest;
        match *first {
            "--against" => release.against = Some(*arguments.split_off_first()?),
            "--binary" => release.binary = Some(*arguments.split_off_first()?),
            name => wanted.push(*STEPS.iter().find(|(step, _)| *step == name)?),
        }
    }
    let steps = if wanted.is_empty() { STEPS.to_vec() } else { wanted };
    if release.against.is_none() && steps.iter().any(|(name, _)| *name == "semver") {
        return None;
    }
    let mut summary = Summary::default();
    for (name, step) in steps {
        println!("\n== {name}");
        let began = Instant::now();
        // A release has no step that it can do without.
        let result = step(&release).map_err(|problem| Problem::Failed(problem.reason().to_owned()));
        summary.add(name, result, began.elapsed());
    }
    Some(summary.finish())
}

/// Packages each crate, and builds it from its package against the packages of the others.
fn packages(&Release { workspace, .. }: &Release<'_>) -> Result<(), Problem> {
    let crates = layers::published(workspace)?.join(" --package ");
    // A package has none of the workspace's profiles.
    run(workspace.compile(&format!("package --locked --package {crates}")).env("CARGO_PROFILE_DEV_DEBUG", "false"))
}

fn archive(&Release { workspace, binary, .. }: &Release<'_>) -> Result<(), Problem> {
    let binary = match binary {
        Some(path) => Path::new(path).canonicalize().map_err(cannot("find", Path::new(path)))?,
        None => {
            run(&mut workspace.cargo(&format!("build --locked --release --package rillway-cli --features {FEATURES}")))?;
            workspace.scratch("release").join(program())
        }
    };
    let version = output(workspace.command(&binary).arg("--version"))?;
    let name = format!("{}-{}-{}", version.trim().replace(' ', "-"), env::consts::ARCH, env::consts::OS);
    let (dist, file) = (workspace.scratch("dist"), format!("{name}.tar.gz"));
    let folder = dist.join(&name);
    clear(&folder)?;
    fs::copy(&binary, folder.join(program())).map_err(cannot("write", &folder))?;
    run(workspace.command("cp").args(["-R", "README.md", "LICENSE", "docs"]).arg(&folder))?;
    for (shell, script) in COMPLETIONS {
        let text = output(workspace.command(&binary).args(["completions", shell]))?;
        if !text.contains("checkpoint") {
            return Err(Problem::Failed(format!("the completions for {shell} lack the flag --checkpoint")));
        }
        write(&folder.join("completions").join(script), &text)?;
    }
    run(workspace.command("tar").args(["-czf", &file, &name]).current_dir(&dist))?;
    fs::remove_dir_all(&folder).map_err(cannot("remove", &folder))?;

    elsewhere(workspace, |away| {
        run(workspace.command("tar").arg("-xzf").arg(dist.join(&file)).current_dir(away))?;
        Ok(away.join(&name).join(program()))
    })?;
    println!("The archive is {}", dist.join(&file).display());
    Ok(())
}

/// Installs what is committed, as a user with the repository's address would.
fn install(&Release { workspace, .. }: &Release<'_>) -> Result<(), Problem> {
    let head = output(workspace.command("git").args(["rev-parse", "HEAD"]))?;
    elsewhere(workspace, |away| {
        let mut cargo = workspace.cargo(&format!("install --locked rillway-cli --rev {head} --git"));
        cargo.arg(format!("file://{}", workspace.root.display())).arg("--root").arg(away);
        run(cargo.arg("--target-dir").arg(workspace.scratch("install")).current_dir(away))?;
        Ok(away.join("bin").join(program()))
    })
}

/// Has `provide` put a binary in a folder outside the checkout, and runs the README's job with it there.
fn elsewhere(workspace: &Workspace, provide: impl FnOnce(&Path) -> Result<PathBuf, Problem>) -> Result<(), Problem> {
    const SALES: &str = r#"{"country": "NO", "amount": 1.25, "ts": "2024-01-01T10:05:00Z"}
{"country": "NO", "amount": 2.50, "ts": "2024-01-01T10:55:00Z"}
{"country": "SE", "amount": 9.00, "ts": "2024-01-01T11:30:00Z"}
"#;
    const READ: &str = "CREATE TABLE hourly WITH (connector = 'file', path = 'out', format = 'parquet');
        CREATE SINK shown WITH (connector = 'console', format = 'json');
        INSERT INTO shown SELECT concat_ws(' ', country, hour(hour), total) AS closed FROM hourly";
    const EXPECTED: &str = r#"{"closed":"NO 10 3.75"}"#;

    let (away, readme) =
        (env::temp_dir().join(format!("rillway-{}", std::process::id())), workspace.root.join("README.md"));
    clear(&away)?;
    let binary = provide(&away)?;
    let readme = fs::read_to_string(&readme).map_err(cannot("read", &readme))?;
    let job = readme.split("```").find_map(|block| block.strip_prefix("sql"));
    write(&away.join("job.sql"), job.ok_or_else(|| Problem::Failed("the README has no job".to_owned()))?)?;
    write(&away.join("in/sales.json"), SALES)?;
    write(&away.join("read.sql"), READ)?;
    let rillway = |line: &str| output(workspace.command(&binary).args(line.split(' ')).current_dir(&away));
    rillway("run job.sql --checkpoint checkpoint --trigger available-now")?;
    let rows = rillway("batch read.sql")?;
    if rows.trim() != EXPECTED {
        return Err(Problem::Failed(format!("the README's job wrote {rows:?} in {}, not {EXPECTED}", away.display())));
    }
    fs::remove_dir_all(&away).map_err(cannot("remove", &away))
}

fn program() -> String {
    format!("rillway{}", env::consts::EXE_SUFFIX)
}
