//! `rillway completions`.

use clap::Args;
use clap_complete::Shell;
use rillway::Result;

#[derive(Debug, Args)]
pub(crate) struct Completions {
    /// The shell that will read the script
    shell: Shell,
}

pub(crate) fn completions(Completions { shell }: Completions) -> Result<()> {
    // The generator panics if it cannot write, so it gets memory.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut crate::telemetry::command_line(), "rillway", &mut script);
    crate::output::write(&script).map(drop)
}
