//! Why a job or a query is refused.

use datafusion::error::DataFusionError;
use datafusion::sql::sqlparser::tokenizer::Location;

/// The result of reading or planning SQL.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a job or a query is refused, and where.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{}{message}", place.as_ref().map(|place| format!("{place}: ")).unwrap_or_default())]
#[non_exhaustive]
pub struct Error {
    /// The file, line and column, where known.
    pub place: Option<String>,
    /// The cause, and the cure.
    pub message: String,
    /// Spark's name for this kind of error, such as `AMBIGUOUS_REFERENCE`, where it is known.
    pub class: Option<&'static str>,
}

impl Error {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self { place: None, message: message.into(), class: None }
    }

    /// Gives the error a class, unless it has a more exact one already.
    pub(crate) fn of_class(mut self, class: &'static str) -> Self {
        self.class.get_or_insert(class);
        self
    }

    /// Gives the error a place, unless it has a more exact one already.
    #[must_use]
    pub fn within(mut self, place: &str) -> Self {
        self.place.get_or_insert_with(|| place.to_owned());
        self
    }

    /// Line 0 is how the parser marks a node without a position.
    pub(crate) fn at(self, file: &str, at: Location) -> Self {
        if at.line == 0 { self } else { self.within(&place(file, at)) }
    }
}

/// How messages name a position.
pub(crate) fn place(file: &str, at: Location) -> String {
    format!("{file} line {}, column {}", at.line, at.column)
}

impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Self {
        let root = error.find_root();
        let message = match root {
            DataFusionError::External(inner) => match inner.downcast_ref::<Self>() {
                Some(ours) => return ours.clone(),
                None => inner.to_string(),
            },
            DataFusionError::Internal(message) => message.clone(),
            other => other.message().into_owned(),
        };
        Self::new(without_noise(&message))
    }
}

impl From<Error> for DataFusionError {
    fn from(error: Error) -> Self {
        Self::External(Box::new(error))
    }
}

/// DataFusion nests errors as text, so their prefixes turn up in the middle of messages too.
fn without_noise(message: &str) -> String {
    const PREFIXES: [&str; 7] = [
        "Error during planning: ",
        "Execution error: ",
        "Internal error: ",
        "Schema error: ",
        "Arrow error: ",
        "External error: ",
        "This feature is not implemented: ",
    ];
    const TAILS: [&str; 3] = ["\nThis issue was likely caused", "\n\tCandidate functions", "\n\nbacktrace"];
    let kept = TAILS.iter().fold(message, |text, tail| text.split(tail).next().unwrap_or(text));
    PREFIXES.iter().fold(kept.to_owned(), |text, prefix| text.replace(prefix, "")).trim().to_owned()
}

/// Returns early with an error that has no place yet. Its class may come first, after `@`.
macro_rules! refuse {
    (@$class:expr, $($message:tt)*) => {
        return Err($crate::Error::new(format!($($message)*)).of_class($class).into())
    };
    ($($message:tt)*) => {
        return Err($crate::Error::new(format!($($message)*)).into())
    };
}
pub(crate) use refuse;

/// An error for a name that is not among `known`, with the nearest of them or else a list.
pub(crate) fn unknown<'a>(kind: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> Error {
    const LISTED: usize = 20;
    let mut known: Vec<_> = known.into_iter().collect();
    known.sort_unstable();
    known.dedup();
    let lower = name.to_lowercase();
    let nearest = known
        .iter()
        .filter(|other| other.len().abs_diff(name.len()) <= 8 && other.len() <= 256)
        .map(|other| (strsim::osa_distance(&lower, &other.to_lowercase()), other))
        .min()
        .filter(|(distance, _)| *distance <= (name.len() / 3).max(1));
    let is_window = match kind {
        "function" | "table function" => ["tumble", "hop"].contains(&lower.split('_').next().unwrap_or_default()),
        _ => kind.ends_with("column") && lower == "window",
    };
    let cure = match nearest {
        None if is_window => ". Group by window(ts, '1 hour'), and select window.start and window.end".to_owned(),
        Some((_, other)) => format!(". Did you mean `{other}`?"),
        None if known.is_empty() || known.len() > LISTED => String::new(),
        None => format!(". Choose from `{}`", known.join("`, `")),
    };
    let class = match kind {
        "column" | "table or column" if known.is_empty() => Some("UNRESOLVED_COLUMN.WITHOUT_SUGGESTION"),
        "column" | "table or column" => Some("UNRESOLVED_COLUMN.WITH_SUGGESTION"),
        "field" => Some("FIELD_NOT_FOUND"),
        "function" => Some("UNRESOLVED_ROUTINE"),
        "table function" => Some("UNRESOLVABLE_TABLE_VALUED_FUNCTION"),
        "source, table or view" => Some("TABLE_OR_VIEW_NOT_FOUND"),
        _ => None,
    };
    Error { class, ..Error::new(format!("unknown {kind} `{name}`{cure}")) }
}
