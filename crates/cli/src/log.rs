//! `rillway log`.

use std::sync::Arc;

use clap::Args;
use rillway::arrow::array::{ArrayRef, RecordBatch, StringArray};
use rillway::arrow::util::pretty::pretty_format_batches;
use rillway::{Checkpoint, Listed, Listing, Result};
use serde_json::{Value, json};

use crate::commands::open_checkpoint;

#[derive(Debug, Args)]
pub(crate) struct Log {
    /// The job's checkpoint, as a folder or a URL
    checkpoint: String,
    /// Show only this query [default: all]
    #[arg(long, value_name = "NAME")]
    query: Option<String>,
    /// Print one JSON object for each line
    #[arg(long)]
    json: bool,
}

pub(crate) async fn log(arguments: Log) -> Result<()> {
    let checkpoint = Checkpoint::new(open_checkpoint(&arguments.checkpoint)?);
    let mut names = Vec::from_iter(checkpoint.queries().await?.into_iter().map(Some));
    if arguments.query.is_some() || names.is_empty() {
        names = vec![arguments.query];
    }
    let mut text = String::new();
    for name in names {
        let query = checkpoint.query(name.as_deref()).await?;
        let listing = query.log().await?;
        text += &if arguments.json { lines(query.name(), &listing) } else { table(query.name(), &listing)? };
    }
    crate::output::write(text.as_bytes()).map(drop)
}

fn lines(query: &str, listing: &Listing) -> String {
    let line = |entry: &Listed| {
        let mut line = json!(entry);
        line["query"] = json!(query);
        format!("{line}\n")
    };
    listing.entries.iter().map(line).collect()
}

fn table(query: &str, listing: &Listing) -> Result<String> {
    let column = |cell: &dyn Fn(&Listed) -> Value| {
        let text = |entry| match cell(entry) {
            Value::Null => String::new(),
            // Offsets hold the names of files and topics, which must not drive the terminal.
            Value::String(text) => text.replace(char::is_control, " "),
            other => other.to_string(),
        };
        Arc::new(StringArray::from_iter_values(listing.entries.iter().map(text))) as ArrayRef
    };
    let details = |entry: &Listed| {
        let offsets = || Vec::from_iter(entry.offsets.iter().map(|(name, at)| format!("{name}: {at}"))).join(", ");
        json!(entry.description.clone().unwrap_or_else(offsets))
    };
    let rows = RecordBatch::try_from_iter([
        ("kind", column(&|entry| json!(entry.kind))),
        ("epoch", column(&|entry| json!(entry.epoch))),
        ("status", column(&|entry| json!(entry.status))),
        ("commit", column(&|entry| json!(entry.commit))),
        ("time", column(&|entry| json!(entry.time))),
        ("rows in", column(&|entry| json!(entry.num_input_rows))),
        ("rows out", column(&|entry| json!(entry.num_output_rows))),
        ("watermark", column(&|entry| json!(entry.watermark))),
        ("offsets, or what was done", column(&details)),
    ])?;
    let retained =
        listing.retained.map_or("no epoch".to_owned(), |(first, last)| format!("the epochs {first} to {last}"));
    Ok(format!("{query} retains {retained}\n{}\n", pretty_format_batches(&[rows])?))
}
