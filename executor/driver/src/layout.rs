//! Where things are within a query's folder of the checkpoint.

use rillway_storage::Folder;

/// The folder that has a folder for each state table, by the table's name.
pub fn state_folder(query: &Folder) -> Folder {
    query.child("state")
}

/// The folder that is one sink's alone.
pub fn sink_folder(query: &Folder, sink: &str) -> Folder {
    query.child("sinks").child(&folder_name(sink))
}

/// `name` as one part of a path: in lower case, and with all but plain characters escaped.
pub fn folder_name(name: &str) -> String {
    let escape = |byte: u8| match byte {
        b'a'..=b'z' | b'0'..=b'9' | b'_' | b'-' | b'+' => char::from(byte).to_string(),
        other => format!("~{other:02x}"),
    };
    name.to_lowercase().bytes().map(escape).collect()
}
