//! The messages of Spark Connect that rillway reads and writes.

use std::fmt::{self, Debug, Write};

pub(crate) use generated::*;

#[allow(clippy::all, dead_code, missing_docs, unreachable_pub)]
mod generated {
    tonic::include_proto!("spark.connect");
}

/// The name of the arm that a `oneof` holds, such as `AsOfJoin`.
pub(crate) fn arm_name(arm: &impl Debug) -> String {
    struct FirstWord(String);

    impl Write for FirstWord {
        /// It fails on purpose, so that the arm's contents are never formatted.
        fn write_str(&mut self, text: &str) -> fmt::Result {
            self.0.push_str(text);
            Err(fmt::Error)
        }
    }

    let mut word = FirstWord(String::new());
    let _ = write!(word, "{arm:?}");
    word.0
}
