//! What the targets of `fuzz/` do with an input. This crate's test runs them too, on mutations of their seeds.

#[cfg(feature = "arrow")]
mod avro;
#[cfg(feature = "engine")]
mod job;
#[cfg(feature = "arrow")]
mod log;
#[cfg(feature = "arrow")]
mod options;
#[cfg(feature = "arrow")]
mod records;
#[cfg(feature = "engine")]
mod restart;
#[cfg(feature = "arrow")]
mod spool;
#[cfg(feature = "arrow")]
mod state;
mod time;

use std::fs;
use std::path::Path;

/// A parser, with all that is done to what it accepts.
pub struct Target {
    /// The name of its file in `fuzz/fuzz_targets`.
    pub name: &'static str,
    /// Panics on a fault of the product, and says whether the input was accepted.
    pub run: fn(&[u8]) -> bool,
    /// Inputs that are accepted.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

/// The targets that the features allow.
pub const TARGETS: &[Target] = &[
    time::TIME,
    #[cfg(feature = "arrow")]
    options::OPTIONS,
    #[cfg(feature = "arrow")]
    records::JSON,
    #[cfg(feature = "arrow")]
    records::CSV,
    #[cfg(feature = "arrow")]
    records::TEXT,
    #[cfg(feature = "arrow")]
    records::DEBEZIUM,
    #[cfg(feature = "arrow")]
    avro::AVRO,
    #[cfg(feature = "arrow")]
    log::LOG,
    #[cfg(feature = "arrow")]
    state::STATE,
    #[cfg(feature = "arrow")]
    spool::SPOOL,
    #[cfg(feature = "engine")]
    job::SYNTAX,
    #[cfg(feature = "engine")]
    job::JOB,
    #[cfg(feature = "engine")]
    restart::RESTART,
];

/// The target called `name`.
pub fn target(name: &str) -> &'static Target {
    TARGETS.iter().find(|target| target.name == name).expect("a target of these features")
}

/// Puts the seeds of the target `name` in its corpus, below the folder `fuzz`.
pub fn prepare(fuzz: &str, name: &str) {
    // libFuzzer's hook would also abort on a library's panic that the product catches. One that escapes still aborts.
    drop(std::panic::take_hook());
    let corpus = Path::new(fuzz).join("corpus").join(name);
    fs::create_dir_all(&corpus).expect("a folder for the corpus");
    for (number, seed) in (target(name).seeds)().into_iter().enumerate() {
        fs::write(corpus.join(format!("seed-{number}")), seed).expect("a writable corpus");
    }
}

fn texts(seeds: &[&str]) -> Vec<Vec<u8>> {
    seeds.iter().map(|seed| seed.as_bytes().to_vec()).collect()
}

#[cfg(feature = "arrow")]
fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_time().build().expect("a runtime").block_on(work)
}
