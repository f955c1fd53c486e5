//! What stops the decoding of a JSON record.

/// Boxed, so that a result on the hot path fits in two registers.
pub(super) type Parsed<T> = Result<T, Box<Fault>>;

pub(super) struct Fault {
    /// The offset in the record.
    pub(super) at: usize,
    pub(super) kind: Kind,
    /// The fields around the fault, innermost first.
    pub(super) path: Vec<String>,
}

pub(super) enum Kind {
    /// The text is no JSON. This is what should have come.
    Syntax(&'static str),
    TooDeep,
    /// A value does not suit its column, for this reason.
    Value(String),
}

impl Fault {
    #[cold]
    pub(super) fn new(at: usize, kind: Kind) -> Box<Self> {
        Box::new(Self { at, kind, path: Vec::new() })
    }

    #[cold]
    pub(super) fn syntax(at: usize, expected: &'static str) -> Box<Self> {
        Self::new(at, Kind::Syntax(expected))
    }

    #[cold]
    pub(super) fn within(mut self: Box<Self>, field: &str) -> Box<Self> {
        self.path.push(field.to_owned());
        self
    }
}
