//! Where things are, and how to run programs there.

use std::cell::OnceCell;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use crate::libraries::{LeftOut, Libraries};
use crate::python;
use crate::summary::Problem;

pub(crate) struct Workspace {
    pub(crate) root: PathBuf,
    /// Where the dev profile's programs are, this one among them.
    programs: PathBuf,
    python: OnceCell<Result<PathBuf, Problem>>,
    libraries: OnceCell<Libraries>,
    built: OnceCell<Result<(), Problem>>,
}

impl Workspace {
    pub(crate) fn find() -> Self {
        // Read at run time, because one target directory may serve several checkouts.
        let own = env::var_os("CARGO_MANIFEST_DIR").map_or(env!("CARGO_MANIFEST_DIR").into(), PathBuf::from);
        let program = env::current_exe().expect("a running program has a path");
        let parent = |path: &Path| path.parent().expect("it is inside a folder").to_owned();
        Self {
            root: parent(&own),
            programs: parent(&program),
            python: OnceCell::new(),
            libraries: OnceCell::new(),
            built: OnceCell::new(),
        }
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
        command.args(arguments.split_whitespace());
        command
    }

    /// The first call sets them up.
    pub(crate) fn libraries(&self) -> &Libraries {
        self.libraries.get_or_init(|| Libraries::set_up(self))
    }

    /// What the builds until now have left out.
    pub(crate) fn left_out_so_far(&self) -> &[LeftOut] {
        self.libraries.get().map_or(&[], |libraries| &libraries.left_out)
    }

    /// A cargo command that compiles.
    pub(crate) fn compile(&self, arguments: &str) -> Command {
        let mut command = self.cargo(arguments);
        command.envs(self.libraries().variables.iter().cloned());
        command
    }

    /// A cargo command for every package and feature that can be built here. All such commands share one build.
    pub(crate) fn compile_all(&self, verb: &str, flags: &str) -> Result<Command, Problem> {
        let libraries = self.libraries();
        Ok(self.compile(&format!("{verb} {} {} {flags}", libraries.packages(), libraries.features(self)?)))
    }

    /// The Python that has the pinned tools. The first call sets it up.
    pub(crate) fn python(&self) -> Result<Command, Problem> {
        let path = self.python.get_or_init(|| python::set_up(self, "venv", "xtask/requirements.txt")).clone()?;
        Ok(self.command(path))
    }

    /// Builds the tests, and with them the binary and the examples. `cargo build` would leave out the features that
    /// dev-dependencies ask for, and so build dependencies a second time.
    pub(crate) fn build(&self) -> Result<(), Problem> {
        self.built.get_or_init(|| run(&mut self.compile_all("test", "--locked --no-run")?)).clone()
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

/// A command as a person would type it.
pub(crate) fn line(command: &Command) -> String {
    let name = Path::new(command.get_program()).file_name().unwrap_or_default();
    Vec::from_iter([name].into_iter().chain(command.get_args()).map(OsStr::to_string_lossy)).join(" ")
}

/// Runs a command to its end, with its output in ours.
pub(crate) fn run(command: &mut Command) -> Result<(), Problem> {
    let line = line(command);
    println!("$ {line}");
    match command.status() {
        Ok(status) if status.success() => Ok(()),
        Ok(status) => Err(Problem::Failed(format!("`{line}` ended with {status}"))),
        Err(error) => Err(Problem::Failed(format!("`{line}` did not start: {error}"))),
    }
}

/// Runs a command to its end, and gives what it printed.
pub(crate) fn output(command: &mut Command) -> Result<String, Problem> {
    let line = line(command);
    let done = command.output().map_err(|error| Problem::Failed(format!("`{line}` did not start: {error}")))?;
    if !done.status.success() {
        let said = String::from_utf8_lossy(&done.stderr);
        return Err(Problem::Failed(format!("`{line}` ended with {}: {}", done.status, said.trim())));
    }
    Ok(String::from_utf8_lossy(&done.stdout).into_owned())
}

/// Makes `folder` an empty one.
pub(crate) fn clear(folder: &Path) -> Result<(), Problem> {
    if folder.exists() {
        fs::remove_dir_all(folder).map_err(cannot("remove", folder))?;
    }
    fs::create_dir_all(folder).map_err(cannot("make", folder))
}

/// Writes a file, and any folders that lead to it.
pub(crate) fn write(path: &Path, text: &str) -> Result<(), Problem> {
    path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(path, text)).map_err(cannot("write", path))
}

/// Describes the failure to do `action` to a file.
pub(crate) fn cannot(action: &str, path: &Path) -> impl FnOnce(io::Error) -> Problem {
    move |error| Problem::Failed(format!("cannot {action} {}: {error}", path.display()))
}
