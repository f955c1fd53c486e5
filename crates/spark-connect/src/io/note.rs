//! A note of a stream's columns in its output folder. A sink writes no file until it has a row, and programs read
//! the folder before that and expect no rows, as Spark's empty files give them.

use arrow::datatypes::{Fields, Schema};
use rillway::Folder;
use rillway::connector::versioned::Versioned;
use rillway_functions::type_name;
use serde::{Deserialize, Serialize};

use crate::local;
use crate::tables::quoted;

const FILE: &str = "_columns";

#[derive(Serialize, Deserialize)]
struct Note {
    /// In DDL.
    columns: String,
}

impl Versioned for Note {
    const WHAT: &'static str = "note of a folder's columns";
    const VERSION: u64 = 1;
}

/// The query has started by now, and its sink reports any trouble with the folder.
pub(crate) async fn write(path: &str, schema: &Schema) {
    let columns = schema.fields().iter().map(|it| format!("{} {}", quoted(it.name()), type_name(it.data_type())));
    let note = Note { columns: Vec::from_iter(columns).join(", ") }.to_json().to_string();
    if let Ok(folder) = Folder::open(path)
        && let Err(error) = folder.put(FILE, note.into()).await
    {
        tracing::warn!("cannot note the columns of {folder}: {error}");
    }
}

pub(super) async fn read(path: &str, zone: &str) -> Option<Fields> {
    let note = serde_json::from_slice(&Folder::open(path).ok()?.get(FILE).await.ok()?).ok()?;
    local::columns(&Note::from_json(&note).ok()?.columns, zone).ok()
}
