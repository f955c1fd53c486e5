//! Turns the statements that someone types into a server's requests.

use super::text::{Piece, pieces};

/// Cuts text into statements, and holds declarations for the `INSERT`s that follow, since a server keeps none.
///
/// ```
/// let mut script = rillway_server::Script::default();
/// assert!(script.read("CREATE SINK out WITH (connector = 'noop'); INSERT INTO out").is_empty());
/// assert_eq!(script.read(" SELECT 1; SHOW QUERIES;").len(), 2);
/// ```
#[derive(Debug, Default)]
pub struct Script {
    /// The statement that has not yet ended.
    unfinished: String,
    /// `CREATE QUERY … AS`, for the next job.
    header: Option<String>,
    declarations: Vec<Declaration>,
    inserts: Vec<String>,
}

#[derive(Debug)]
struct Declaration {
    /// What it declares, in lower case. A setting has no name.
    name: Option<String>,
    is_sink: bool,
    text: String,
    was_sent: bool,
}

impl Script {
    /// Takes more text, and gives the requests that are now due. A job is due when another kind of statement follows.
    pub fn read(&mut self, text: &str) -> Vec<String> {
        self.unfinished.push_str(text);
        if !text.contains(';') {
            return Vec::new();
        }
        let (text, mut start, mut requests) = (std::mem::take(&mut self.unfinished), 0, Vec::new());
        for end in pieces(&text).filter(|piece| piece.is(";")) {
            self.take(&text[start..end.at], &mut requests);
            start = end.end();
        }
        self.unfinished = text[start..].to_owned();
        requests
    }

    /// Whether a statement has begun and not ended.
    pub fn is_open(&self) -> bool {
        pieces(&self.unfinished).next().is_some()
    }

    /// Ends the last statement, and gives all that is still due.
    pub fn flush(&mut self) -> Vec<String> {
        let (text, mut requests) = (std::mem::take(&mut self.unfinished), Vec::new());
        self.take(&text, &mut requests);
        requests.extend(self.job());
        requests
    }

    /// Forgets the statement that has begun, and any job that has not been given.
    pub fn cancel(&mut self) {
        (self.unfinished, self.header, self.inserts) = Default::default();
    }

    /// Whether there are declarations that no `INSERT` has followed.
    pub fn holds_declarations(&self) -> bool {
        self.header.is_some() || self.declarations.iter().any(|declaration| !declaration.was_sent)
    }

    fn take(&mut self, statement: &str, requests: &mut Vec<String>) {
        const MODIFIERS: [&str; 8] = ["or", "replace", "temporary", "temp", "global", "if", "not", "exists"];
        let mut words = pieces(statement).filter(|piece| !MODIFIERS.iter().any(|word| piece.is(word)));
        let Some(verb) = words.next() else { return };
        let (kind, name) = (words.next(), words.next());
        let is_kind = |word| verb.is("create") && kind.is_some_and(|kind| kind.is(word));
        if let Some(end) = pieces(statement).find(|piece| is_kind("query") && piece.is("as")) {
            requests.extend(self.job());
            self.header = Some(format!("{} ", &statement[..end.end()]));
            self.take(&statement[end.end()..], requests);
        } else if verb.is("insert") {
            self.inserts.push(statement.to_owned());
        } else if verb.is("set") || ["source", "table", "view", "sink"].into_iter().any(is_kind) {
            let (name, is_sink) = (name.filter(|_| verb.is("create")).map(plain), is_kind("sink"));
            // One that a job has used, or has been refused for, may be declared anew.
            self.declarations
                .retain(|old| !old.was_sent || name.is_none() || (&old.name, old.is_sink) != (&name, is_sink));
            self.declarations.push(Declaration { name, is_sink, text: statement.to_owned(), was_sent: false });
        } else {
            requests.extend(self.job());
            requests.push(statement.trim_start_matches(['\n', '\r']).to_owned());
        }
    }

    /// The `INSERT`s that wait, after the new declarations, the settings, and those earlier declarations that they name.
    fn job(&mut self) -> Option<String> {
        let mut statements = Some(std::mem::take(&mut self.inserts)).filter(|inserts| !inserts.is_empty())?;
        let mut is_used: Vec<_> = self.declarations.iter().map(|it| !it.was_sent || it.name.is_none()).collect();
        loop {
            let used = self.declarations.iter().zip(&is_used).filter(|(_, is_used)| **is_used).map(|(it, _)| &it.text);
            let words: Vec<_> = used.chain(&statements).flat_map(|text| pieces(text)).map(plain).collect();
            let is_named = |it: &Declaration| it.name.as_ref().is_some_and(|name| words.contains(name));
            match (0..is_used.len()).find(|&index| !is_used[index] && is_named(&self.declarations[index])) {
                Some(index) => is_used[index] = true,
                None => break,
            }
        }
        let mut used: Vec<_> = self.declarations.iter().zip(is_used).filter_map(|(it, is)| is.then_some(it)).collect();
        // A view may name a source that was declared anew after it.
        if used.iter().any(|it| it.was_sent) {
            used.sort_by_key(|it| pieces(&it.text).take(5).any(|piece| piece.is("view")));
        }
        statements.splice(..0, used.into_iter().map(|it| it.text.clone()));
        self.declarations.iter_mut().for_each(|declaration| declaration.was_sent = true);
        Some(self.header.take().unwrap_or_default() + &statements.join(";") + ";")
    }
}

/// A name without its quotes, in lower case. An option such as `late_rows` names a sink in a string.
fn plain(piece: Piece<'_>) -> String {
    piece.text.trim_matches(['`', '\'', '"']).to_lowercase()
}
