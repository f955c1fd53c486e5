//! A working directory, and the binary running in it.

use std::fs::{self, File};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant, SystemTime};

use serde_json::Value;

pub(crate) const BINARY: &str = env!("CARGO_BIN_EXE_rillway");
/// Runs until stopped.
pub(crate) const FOLLOW: &str = "run job.sql --checkpoint ck --progress progress";
/// Runs until the input that is there is done.
pub(crate) const CATCH_UP: &str = "run job.sql --checkpoint ck --progress progress --trigger available-now";
pub(crate) const DRAIN: &str = "run job.sql --checkpoint ck --progress progress --trigger available-now --drain";
pub(crate) const SINK: &str = "CREATE SINK result WITH (connector = 'file', path = 'out', format = 'json');";
/// No test waits this long unless it is about to fail.
pub(crate) const PATIENCE: Duration = Duration::from_secs(120);

pub(crate) struct Work {
    folder: tempfile::TempDir,
    pub(crate) environment: Vec<(&'static str, String)>,
    /// Numbers files as they are written, so that their order does not depend on the file system's clock.
    serial: AtomicU64,
}

impl Work {
    /// A directory with `job.sql` and an empty folder `in`.
    pub(crate) fn new(job: &str) -> Self {
        let work = Self { folder: tempfile::tempdir().unwrap(), environment: Vec::new(), serial: AtomicU64::new(0) };
        work.folder("in").write("job.sql", job);
        work
    }

    /// A job that copies `id` from the files of `in` to JSON files in `out`.
    pub(crate) fn copying(options: &str) -> Self {
        Self::new(&format!("{} {SINK} INSERT INTO result SELECT id FROM events;", source("id BIGINT", options)))
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn folder(&self, name: &str) -> &Self {
        fs::create_dir_all(self.path(name)).unwrap();
        self
    }

    /// Puts a file there at once. It is long finished, and newer than those written before it.
    pub(crate) fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> &Self {
        let (serial, draft) = (self.serial.fetch_add(1, Ordering::Relaxed), self.path(".draft"));
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(&draft, contents).unwrap();
        let modified = SystemTime::UNIX_EPOCH + Duration::from_secs(1_700_000_000 + serial);
        File::options().write(true).open(&draft).unwrap().set_modified(modified).unwrap();
        fs::rename(draft, self.path(name)).unwrap();
        self
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub(crate) fn edit_job(&self, from: &str, to: &str) {
        assert!(self.read("job.sql").contains(from));
        self.write("job.sql", self.read("job.sql").replace(from, to));
    }

    /// The names of all files below a folder, hidden ones too, in order.
    pub(crate) fn files(&self, folder: &str) -> Vec<String> {
        let mut names = Vec::new();
        for entry in self.path(folder).read_dir().into_iter().flatten().flatten() {
            let name = format!("{folder}/{}", entry.file_name().display());
            names.extend(if entry.path().is_dir() { self.files(&name) } else { vec![name] });
        }
        sorted(names)
    }

    /// The rows that a reader of `folder/**/*.json` sees.
    pub(crate) fn rows(&self, folder: &str) -> Vec<String> {
        let files = self.files(folder).into_iter().filter(|name| name.ends_with(".json"));
        rows(&files.map(|name| self.read(&name)).collect::<String>())
    }

    /// The whole lines of the progress file.
    pub(crate) fn progress(&self) -> Vec<Value> {
        let text = self.read("progress");
        let lines = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        lines.map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// One figure of each report.
    pub(crate) fn figures(&self, pointer: &str) -> Vec<u64> {
        self.progress().iter().map(|report| report.pointer(pointer).unwrap().as_u64().unwrap()).collect()
    }

    pub(crate) fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.folder.path()).env_clear().envs(self.environment.iter().cloned());
        command
    }

    pub(crate) fn start(&self, arguments: &str) -> Process {
        Process::start(self.command(BINARY).args(arguments.split(' ')))
    }

    pub(crate) fn run(&self, arguments: &str) -> Ended {
        self.start(arguments).wait()
    }

    /// Runs with no room for a file of more than 32 blocks, which is 16 or 32 KB.
    pub(crate) fn run_cramped(&self, arguments: &str) -> Ended {
        self.run_under("-f 32", arguments)
    }

    /// Runs under these flags of `ulimit`.
    pub(crate) fn run_under(&self, limit: &str, arguments: &str) -> Ended {
        let script = ["-c", &format!("ulimit {limit} && exec \"$@\""), "sh", BINARY];
        Process::start(self.command("/bin/sh").args(script).args(arguments.split(' '))).wait()
    }
}

/// The binary at work. Dropping it is `kill -9`.
pub(crate) struct Process {
    pub(crate) child: Child,
    output: tempfile::TempDir,
}

impl Process {
    pub(crate) fn start(command: &mut Command) -> Self {
        Self::start_with(command, None, None)
    }

    /// Keeps what is printed, apart from the streams that are given.
    pub(crate) fn start_with(command: &mut Command, stdout: Option<Stdio>, stderr: Option<Stdio>) -> Self {
        let output = tempfile::tempdir().unwrap();
        let [kept_out, kept_err] = ["stdout", "stderr"].map(|name| File::create(output.path().join(name)).unwrap());
        command.stdout(stdout.unwrap_or(kept_out.into())).stderr(stderr.unwrap_or(kept_err.into()));
        Self { child: command.stdin(Stdio::null()).spawn().unwrap(), output }
    }

    pub(crate) fn printed(&self, stream: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.output.path().join(stream)).unwrap()).into_owned()
    }

    /// Waits for something that the process must bring about while it runs.
    #[track_caller]
    pub(crate) fn until(&mut self, mut has_happened: impl FnMut() -> bool) {
        until(|| {
            let status = self.child.try_wait().unwrap();
            has_happened() || status.is_some_and(|status| panic!("{status}: {}", self.printed("stderr")))
        });
    }

    pub(crate) fn signal(self, signal: i32) -> Ended {
        // SAFETY: the child has not been waited for, so its id is still its own.
        assert_eq!(unsafe { libc::kill(self.child.id() as i32, signal) }, 0);
        self.wait()
    }

    pub(crate) fn wait(mut self) -> Ended {
        until(|| self.child.try_wait().unwrap().is_some());
        let status = self.child.wait().unwrap().code();
        let ended = Ended { status, stdout: self.printed("stdout"), stderr: self.printed("stderr") };
        assert!(!ended.stderr.contains("panicked"), "{}", ended.stderr);
        ended
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}

pub(crate) struct Ended {
    status: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Ended {
    /// Expects this exit status, and these words on stderr.
    #[track_caller]
    pub(crate) fn exits(self, status: i32, words: &[&str]) -> Self {
        assert_eq!(self.status, Some(status), "{}", self.stderr);
        assert_mentions(&self.stderr, words);
        self
    }

    /// Expects success without a warning.
    #[track_caller]
    pub(crate) fn ok(self) -> Self {
        assert_eq!(self.stderr, "");
        self.exits(0, &[])
    }
}

#[track_caller]
pub(crate) fn assert_mentions(text: &str, words: &[&str]) {
    assert!(words.iter().all(|word| text.contains(word)), "{text}\nlacks one of {words:?}");
}

#[track_caller]
pub(crate) fn until(mut has_happened: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !has_happened() {
        assert!(Instant::now() < deadline, "it never happened");
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub(crate) fn repository() -> &'static Path {
    // Cargo runs tests in their package's folder. A path that was compiled in may be that of another checkout.
    Path::new("../..")
}

/// Declares `events` on the folder `in`, as JSON unless `options` name a format.
pub(crate) fn source(columns: &str, options: &str) -> String {
    let format = if options.starts_with("format") { "" } else { "format = 'json'" };
    let options =
        Vec::from_iter(["connector = 'file', path = 'in'", format, options].into_iter().filter(|it| !it.is_empty()));
    format!("CREATE SOURCE events ({columns}) WITH ({});", options.join(", "))
}

/// Declares `result` on the folder `out`.
pub(crate) fn sink(mode: &str) -> String {
    SINK.replace(");", &format!(", output_mode = '{mode}');"))
}

/// One JSON record for each id.
pub(crate) fn records(ids: Range<u64>) -> String {
    ids.map(|id| format!("{{\"id\":{id}}}\n")).collect()
}

/// What [`rows`] makes of [`records`].
pub(crate) fn ids(ids: Range<u64>) -> Vec<String> {
    rows(&records(ids))
}

/// JSON lines as sorted rows, each with spaces between its values.
pub(crate) fn rows(lines: &str) -> Vec<String> {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let row = |line| {
        Vec::from_iter(serde_json::from_str::<Value>(line).unwrap().as_object().unwrap().values().map(text)).join(" ")
    };
    sorted(lines.lines().map(row).collect())
}

fn sorted(mut texts: Vec<String>) -> Vec<String> {
    texts.sort();
    texts
}
