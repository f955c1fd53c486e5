//! `rillway sql`.

use std::env;
use std::io::{self, BufRead, IsTerminal, Read, Write};
use std::path::PathBuf;

use clap::Args;
use rillway::{Error, Result};
use rillway_server::limits::SQL_BYTES;
use rillway_server::{Client, ClientOptions, Script, may_spell_secret};
use rustyline::error::ReadlineError;
use rustyline::{Config, DefaultEditor};

use crate::output::{self, Format, harmless};
use crate::serve::{TOKEN_VARIABLE, read_file};

const HISTORY_ENTRIES: usize = 1_000;
const HELP: &str = "\
End each statement with a semicolon. Ctrl-C gives up a statement, and Ctrl-D or \\q leaves.
  SHOW TABLES;  DESCRIBE table;  SELECT …;
  SHOW QUERIES;  START, STOP, RESTART, DROP, EXPLAIN or SHOW CREATE, and then QUERY name;
  CREATE SOURCE …;  CREATE SINK …;  INSERT INTO …;    starts a query
";

#[derive(Debug, Args)]
pub(crate) struct Shell {
    /// The statements to run [default: those that are typed, or piped in]
    #[arg(value_name = "SQL")]
    sql: Option<String>,
    /// The server's Flight SQL port, as grpc://HOST:PORT or grpc+tls://HOST:PORT
    #[arg(long, value_name = "URL", default_value = "grpc://127.0.0.1:4041")]
    connect: String,
    /// A file with the server's token [default: $RILLWAY_TOKEN]
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Trust the certificates in this PEM file, in place of the system's
    #[arg(long, value_name = "FILE")]
    tls_ca: Option<PathBuf>,
    /// How to print answers
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

struct Connected {
    client: Client,
    format: Format,
    script: Script,
}

pub(crate) async fn shell(arguments: Shell) -> Result<()> {
    let token = arguments.token_file.as_deref().map(read_file).transpose()?;
    let token = token.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()).or(env::var(TOKEN_VARIABLE).ok());
    let authorities = arguments.tls_ca.as_deref().map(read_file).transpose()?;
    let mut options = ClientOptions::default();
    (options.token, options.authorities) = (token.map(|token| token.trim().to_owned()), authorities);
    let client = Client::connect(&arguments.connect, options).await?;
    let mut shell = Connected { client, format: arguments.format, script: Script::default() };
    match arguments.sql {
        Some(sql) => shell.run_all(sql.as_bytes()).await,
        None if io::stdin().is_terminal() => shell.converse().await,
        None => shell.run_all(io::stdin().lock()).await,
    }
}

impl Connected {
    async fn send(&mut self, requests: Vec<String>) -> Result<()> {
        for request in requests {
            output::print(self.client.sql(&request).await?, self.format).await?;
        }
        Ok(())
    }

    /// Runs each statement as it arrives, until one fails.
    async fn run_all(&mut self, mut input: impl BufRead) -> Result<()> {
        let (mut line, mut waiting) = (String::new(), 0);
        let unreadable = |error| Error::Refused(format!("cannot read the statements: {error}"));
        while input.by_ref().take(SQL_BYTES as u64 + 1).read_line(&mut line).map_err(unreadable)? > 0 {
            let requests = self.script.read(&line);
            waiting = if requests.is_empty() { waiting + line.len() } else { 0 };
            if waiting > SQL_BYTES {
                return Err(Error::Refused(format!("a statement or a job may have {} MiB at most", SQL_BYTES >> 20)));
            }
            self.send(requests).await?;
            line.clear();
        }
        let requests = self.script.flush();
        self.send(requests).await?;
        if self.script.holds_declarations() {
            return Err(Error::Refused("a server keeps declarations only with a query. Add INSERT INTO …".to_owned()));
        }
        Ok(())
    }

    async fn converse(&mut self) -> Result<()> {
        let broken = |error: ReadlineError| Error::Failed(format!("cannot use the terminal: {error}"));
        let config = Config::builder().max_history_size(HISTORY_ENTRIES).map_err(broken)?.history_ignore_space(true);
        let (mut editor, mut history) = (DefaultEditor::with_config(config.build()).map_err(broken)?, history_file());
        // There is none before the first use, and one that cannot be written is reported then.
        let _ = history.as_ref().map(|file| editor.load_history(file));
        output::write(b"Type \\? for help.\n")?;
        // What has been typed since the last statement ended, and the requests that it makes.
        let (mut entry, mut requests) = (String::new(), Vec::new());
        loop {
            let line = match editor.readline(if entry.is_empty() { "rillway> " } else { "      -> " }) {
                Ok(line) => line + "\n",
                Err(ReadlineError::Eof) => return Ok(()),
                Err(ReadlineError::Interrupted) => {
                    (entry, requests) = Default::default();
                    self.script.cancel();
                    continue;
                }
                Err(error) => return Err(broken(error)),
            };
            match line.trim().trim_end_matches(';') {
                "\\q" | "quit" | "exit" if entry.is_empty() => return Ok(()),
                "\\?" | "help" if entry.is_empty() => {
                    output::write(HELP.as_bytes())?;
                    continue;
                }
                _ => entry += &line,
            }
            requests.extend(self.script.read(&line));
            if self.script.is_open() {
                continue;
            }
            remember(&mut editor, &mut history, std::mem::take(&mut entry).trim_end());
            requests.extend(self.script.flush());
            let outcome = tokio::select! {
                sent = self.send(std::mem::take(&mut requests)) => sent,
                Ok(()) = tokio::signal::ctrl_c() => Err(Error::Failed("interrupted".to_owned())),
            };
            if let Err(error) = outcome {
                // With stderr closed there is nowhere left to say so.
                let _ = writeln!(io::stderr(), "error: {}", harmless(&error.to_string()));
            }
        }
    }
}

/// `RILLWAY_HISTORY` names another file, or none if it is empty.
fn history_file() -> Option<PathBuf> {
    match env::var_os("RILLWAY_HISTORY") {
        Some(path) => (!path.is_empty()).then(|| path.into()),
        None => Some(env::home_dir()?.join(".rillway_history")),
    }
}

fn remember(editor: &mut DefaultEditor, file: &mut Option<PathBuf>, entry: &str) {
    if !may_spell_secret(entry)
        && matches!(editor.add_history_entry(entry), Ok(true))
        && let Some(path) = file
        && let Err(error) = editor.append_history(path)
    {
        tracing::warn!("cannot keep the history in {}: {error}", path.display());
        *file = None;
    }
}
