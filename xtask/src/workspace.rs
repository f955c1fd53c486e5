//! Where things are, and how to run programs there.

use std::cell::OnceCell;
use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::python;
use crate::suites::Problem;

pub(crate) struct Workspace {
    pub(crate) root: PathBuf,
    /// Where the dev profile's programs are, this one among them.
    programs: PathBuf,
    python: OnceCell<Result<PathBuf, String>>,
    built: OnceCell<Result<(), Problem>>,
}

impl Workspace {
    pub(crate) fn find() -> Self {
        // Read at run time, because one target directory may serve several checkouts.
        let own = env::var_os("CARGO_MANIFEST_DIR").map_or(env!("CARGO_MANIFEST_DIR").into(), PathBuf::from);
        let program = env::current_exe().expect("a running program has a path");
        let parent = |path: &Path| path.parent().expect("it is inside a folder").to_owned();
        Self { root: parent(&own), programs: parent(&program), python: OnceCell::new(), built: OnceCell::new() }
    }

    /// A place in the target directory.
    pub(crate) fn scratch(&self, name: &str) -> PathBuf {
        self.programs.with_file_name(name)
    }

    /// A command that runs in the workspace's root.
    pub(crate) fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        // `cargo run` describes this package in the environment. Build scripts watch those variables (ring's does), so
        // passing them on would rebuild most dependencies whenever this command and plain cargo took turns.
        let is_ours = |name: &str| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
        for (name, _) in env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_ours)) {
            command.env_remove(name);
        }
        command.current_dir(&self.root);
        command
    }

    pub(crate) fn cargo(&self, arguments: &str) -> Command {
        let mut command = self.command(env::var_os("CARGO").unwrap_or("cargo".into()));
        command.args(arguments.split(' '));
        command
    }

    /// The Python that has the pinned tools. The first call sets it up.
    pub(crate) fn python(&self) -> Result<Command, Problem> {
        let path = self.python.get_or_init(|| python::set_up(self)).clone().map_err(Problem::Unavailable)?;
        Ok(self.command(path))
    }

    /// Builds the tests, and with them the binary and the examples. `cargo build` would leave out the features that
    /// dev-dependencies ask for, and so build dependencies a second time.
    pub(crate) fn build(&self) -> Result<(), Problem> {
        self.built.get_or_init(|| run(&mut self.cargo("test --workspace --locked --no-run"))).clone()
    }

    /// A program of the workspace, freshly built.
    pub(crate) fn program(&self, name: &str) -> Result<PathBuf, Problem> {
        self.build().map(|()| self.programs.join(format!("{name}{}", env::consts::EXE_SUFFIX)))
    }

    /// The files below `folder` with this extension, in order, leaving out hidden folders and build output.
    pub(crate) fn files(&self, folder: &Path, extension: &str) -> Vec<PathBuf> {
        let mut files = Vec::new();
        for entry in self.root.join(folder).read_dir().into_iter().flatten().flatten() {
            let path = entry.path();
            if entry.file_name().to_string_lossy().starts_with('.') || self.programs.starts_with(&path) {
                continue;
            } else if path.is_dir() && entry.file_name() != "target" {
                files.extend(self.files(&path, extension));
            } else if path.extension().is_some_and(|it| it == extension) {
                files.push(path);
            }
        }
        files.sort();
        files
    }
}

/// Runs a command to its end, with its output in ours.
pub(crate) fn run(command: &mut Command) -> Result<(), Problem> {
    let name = Path::new(command.get_program()).file_name().unwrap_or_default();
    let words = [name].into_iter().chain(command.get_args()).map(OsStr::to_string_lossy);
    let line = Vec::from_iter(words).join(" ");
    println!("$ {line}");
    match command.status() {
        Ok(status) if status.success() => Ok(()),
        Ok(status) => Err(Problem::Failed(format!("`{line}` ended with {status}"))),
        Err(error) => Err(Problem::Failed(format!("`{line}` did not start: {error}"))),
    }
}
