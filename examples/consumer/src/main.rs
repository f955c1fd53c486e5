//! Counts the words of a text file that grows, each exactly once, with the log and the state store and no engine.
//!
//! `consumer FILE CHECKPOINT` reads the lines that are new, and prints all counts. The offset in the file and the names
//! of the state's files are committed in one log entry, so a crash at any point loses nothing and repeats nothing.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek, SeekFrom};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, StringArray};
use arrow::datatypes::{DataType, Field, Int64Type, Schema};
use rillway_log::{Claim, Commit, CommitId};
use rillway_state::{Archive, Manifest, MemoryBackend, Table, TableSpec};
use rillway_storage::Folder;
use serde::{Deserialize, Serialize};

const LINES_PER_COMMIT: usize = 1000;

/// All that a restart needs.
#[derive(Default, Serialize, Deserialize)]
struct Saved {
    offset: u64,
    files: Manifest,
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [path, checkpoint] = &Vec::from_iter(std::env::args().skip(1))[..] else {
        return Err("usage: consumer FILE CHECKPOINT".into());
    };
    let folder = Folder::open(checkpoint)?;
    let (mut log, history) = Claim::new(folder.clone()).await?.start("word-counts").await?;
    let (mut id, Saved { mut offset, files }) = match history.last_commit() {
        Some(commit) => (commit.id.next(), Saved::deserialize(&commit.state)?),
        None => (CommitId(0), Saved::default()),
    };

    let columns = vec![Field::new("word", DataType::Utf8, true), Field::new("count", DataType::Int64, true)];
    let (spec, state) = (TableSpec::new("words", Arc::new(Schema::new(columns)), 1), folder.child("words"));
    let mut table = Table::new(&spec, &MemoryBackend::default())?;
    let mut archive = Archive::new(state.clone(), spec, files, log.generation().0);
    archive.replay(|change| table.restore(&change)).await?;

    let mut input = BufReader::new(File::open(path)?);
    while let Some(text) = lines_at(&mut input, offset)? {
        count(&mut table, &text)?;
        offset += text.len() as u64;
        archive.append(table.take_changes(), table.store().rows() as u64).await?;
        let saved = serde_json::to_value(Saved { offset, files: archive.manifest().clone() })?;
        log.append(Some(Commit::of_state(id, saved)), Vec::new(), None).await?;
        id = id.next();
        // Only now does no restart need the files that a merge has replaced.
        for name in archive.take_retired() {
            state.delete(&name).await?;
        }
    }

    for rows in table.store().scan() {
        let rows = rows?;
        let (words, counts) = (rows.column(0).as_string::<i32>(), rows.column(1).as_primitive::<Int64Type>());
        (0..rows.num_rows()).for_each(|row| println!("{} {}", words.value(row), counts.value(row)));
    }
    Ok(log.close().await?)
}

/// The next whole lines, if there are any. One without its end is still being written.
fn lines_at(input: &mut BufReader<File>, offset: u64) -> io::Result<Option<String>> {
    input.seek(SeekFrom::Start(offset))?;
    let mut text = String::new();
    for _ in 0..LINES_PER_COMMIT {
        input.read_line(&mut text)?;
    }
    Ok(text.rfind('\n').map(|last| text[..=last].to_owned()))
}

/// Adds the words of `text` to the table, in one read and one write.
fn count(table: &mut Table, text: &str) -> rillway_state::Result<()> {
    let mut new = BTreeMap::<&str, i64>::new();
    text.split_whitespace().for_each(|word| *new.entry(word).or_default() += 1);
    let words: ArrayRef = Arc::new(StringArray::from_iter_values(new.keys()));
    let mut counts = Vec::from_iter(new.into_values());
    let found = table.get(std::slice::from_ref(&words))?;
    for (&key, old) in found.keys.iter().zip(found.rows.column(1).as_primitive::<Int64Type>().values()) {
        counts[key] += old;
    }
    table.put(vec![words, Arc::new(Int64Array::from(counts))])
}
