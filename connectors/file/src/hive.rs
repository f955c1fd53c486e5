//! Folders named `key=value`, as Hive and Spark write them.

use std::fmt::Write;

const NULL: &str = "__HIVE_DEFAULT_PARTITION__";

/// The name of the folder for rows whose column `key` has `value`.
pub(crate) fn folder(key: &str, value: Option<&str>) -> String {
    // A first character is escaped where the name would otherwise be hidden, or the value taken for a null.
    let value = value.map_or_else(|| NULL.to_owned(), |value| escape(value, value == NULL));
    format!("{}={value}", escape(key, key.starts_with(['.', '_'])))
}

/// The keys and values in the folders of a file's path, outermost first.
pub(crate) fn pairs(path: &str) -> impl Iterator<Item = (String, Option<String>)> {
    let folders = path.rsplit_once('/').map_or("", |(folders, _)| folders).split('/');
    let pairs = folders.filter_map(|folder| folder.split_once('='));
    pairs.map(|(key, value)| (unescape(key), (value != NULL).then(|| unescape(value))))
}

fn escape(text: &str, first_too: bool) -> String {
    let mut escaped = String::new();
    for (at, c) in text.char_indices() {
        if c.is_ascii_control() || "\"#%'*/:=?\\{[]^".contains(c) || (first_too && at == 0) {
            let _ = write!(escaped, "%{:02X}", u32::from(c));
        } else {
            escaped.push(c);
        }
    }
    escaped
}

/// A `%` that starts no escape stands for itself.
fn unescape(text: &str) -> String {
    let (mut bytes, mut rest) = (Vec::new(), text.as_bytes());
    while let [first, tail @ ..] = rest {
        let digit = |at: usize| char::from(*tail.get(at)?).to_digit(16);
        let (byte, after) = match (first, digit(0), digit(1)) {
            (b'%', Some(high), Some(low)) => ((high * 16 + low) as u8, &tail[2..]),
            _ => (*first, tail),
        };
        bytes.push(byte);
        rest = after;
    }
    String::from_utf8(bytes).unwrap_or_else(|_| text.to_owned())
}
