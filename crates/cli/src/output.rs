//! Prints on stdout: a command's result, or the answer of a statement.

use std::io::{self, ErrorKind, Write};
use std::sync::Arc;

use clap::ValueEnum;
use futures::TryStreamExt;
use rillway::arrow::array::RecordBatch;
use rillway::arrow::util::display::FormatOptions;
use rillway::arrow::util::pretty::pretty_format_batches_with_options;
use rillway::connector::Options;
use rillway::{Answer, Error, Result};
use rillway_formats::WriteFormat;

/// A table's columns are as wide as their values, so a long answer is printed as tables of this many rows.
const PAGE_ROWS: usize = 1_000;

#[derive(Debug, Clone, Copy, Default, ValueEnum)]
pub(crate) enum Format {
    /// A table, for people
    #[default]
    Table,
    /// One object a row
    Json,
    /// With a header
    Csv,
}

/// Prints `answer` as its rows come. It stops quietly if the reader of stdout leaves.
pub(crate) async fn print(answer: Answer, format: Format) -> Result<()> {
    match format {
        Format::Table => tables(answer).await,
        Format::Json => encoded(answer, rillway_formats::Format::Json, Vec::new()).await,
        Format::Csv => encoded(answer, rillway_formats::Format::Csv, vec![("header".into(), "true".into())]).await,
    }
}

async fn encoded(mut answer: Answer, format: rillway_formats::Format, options: Vec<(String, String)>) -> Result<()> {
    let mut encoder = WriteFormat::new(format, &mut Options::new(options)?, answer.schema, "UTC")?.encoder()?;
    let mut bytes = Vec::new();
    while let Some(rows) = answer.rows.try_next().await? {
        encoder.write(&rows, &mut bytes)?;
        if !write(&std::mem::take(&mut bytes))? {
            return Ok(());
        }
    }
    encoder.finish(&mut bytes)?;
    write(&bytes).map(drop)
}

async fn tables(mut answer: Answer) -> Result<()> {
    let (mut page, mut total) = (vec![RecordBatch::new_empty(Arc::clone(&answer.schema))], 0);
    while let Some(mut rows) = answer.rows.try_next().await? {
        while rows.num_rows() > 0 {
            if total > 0 && total % PAGE_ROWS == 0 && !table(&std::mem::take(&mut page))? {
                return Ok(());
            }
            let count = rows.num_rows().min(PAGE_ROWS - total % PAGE_ROWS);
            page.push(rows.slice(0, count));
            (rows, total) = (rows.slice(count, rows.num_rows() - count), total + count);
        }
    }
    table(&page)?;
    write(format!("{total} {}\n", if total == 1 { "row" } else { "rows" }).as_bytes()).map(drop)
}

fn table(rows: &[RecordBatch]) -> Result<bool> {
    let text = format!("{}\n", pretty_format_batches_with_options(rows, &FormatOptions::new().with_null("NULL"))?);
    write(harmless(&text).as_bytes())
}

/// Rows and servers' messages are data, and must not be able to steer the terminal.
pub(crate) fn harmless(text: &str) -> String {
    text.replace(|c: char| c.is_control() && !matches!(c, '\n' | '\t'), "\u{fffd}")
}

/// Gives whether anyone still reads. A reader that has had enough, as `head` does, is no failure.
pub(crate) fn write(bytes: &[u8]) -> Result<bool> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        Err(error) => Err(Error::Failed(format!("cannot print: {error}"))),
    }
}
