#![doc = include_str!("../README.md")]

mod arguments;
mod backfill;
mod cluster;
mod commands;
mod completions;
mod connectors;
mod explain;
mod log;
mod messages;
mod output;
mod progress;
mod repair;
mod rollback;
mod serve;
mod shell;
mod signals;
mod state;
mod telemetry;

use std::io::Write;

use rillway::Error;
pub use rillway::Registry;

/// Does what the command line says, and ends the process with its exit status.
///
/// `extend` gets the built-in connectors, and gives those that jobs may name. Every command uses them, servers and a
/// cluster's workers too. It may be called more than once. This starts its own Tokio runtime, so call it outside any.
pub fn main(extend: impl Fn(Registry) -> Registry + Send + Sync + 'static) -> ! {
    connectors::extend_with(Box::new(extend));
    run_command()
}

/// It is not generic, so that a custom binary does not compile every command anew.
#[inline(never)]
fn run_command() -> ! {
    let (command, log, export) = telemetry::parse();
    let bars = messages::install(&log);
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    if let Some(threads) = cluster::threads(&command) {
        runtime.worker_threads(threads);
    }
    let runtime = runtime.enable_all().thread_stack_size(rillway::STACK_BYTES).build();
    let result = runtime.map_err(|error| Error::Failed(format!("cannot start threads: {error}"))).and_then(|runtime| {
        let result = runtime.block_on(export.during(Box::pin(commands::execute(command, &bars))));
        // All that matters is durable by now, and freeing a large state would only take time. `shutdown_background`
        // would detach threads as they end, and glibc may then read a stack that it has unmapped.
        std::mem::forget(runtime);
        result
    });
    if let Err(error) = &result {
        messages::print_error(&bars, &log, error);
    }
    exit(match result {
        Ok(()) => 0,
        Err(Error::Refused(_)) => 2,
        Err(_) => 1,
    })
}

/// Ends the process without the exit handlers of C and C++ libraries. Those would take RocksDB or OpenSSL apart under any
/// thread that is still using them, as after a second signal, and abort.
fn exit(status: i32) -> ! {
    // Rows are flushed as they are printed, so a failure here loses none. A stalled printer may hold the lock for good.
    if status == 0 {
        let _ = std::io::stdout().flush();
    }
    // SAFETY: it takes no pointer and does not return.
    unsafe { libc::_exit(status) }
}
