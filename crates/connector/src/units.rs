//! The numbers that the epoch protocol counts in.

use std::fmt;

use serde::{Deserialize, Serialize};

macro_rules! counter {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(pub u64);

        impl $name {
            /// The one after this.
            #[must_use]
            pub fn next(self) -> Self {
                Self(self.0.saturating_add(1))
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

counter! {
    /// One step of a query, counted from 0. An epoch that was not committed runs again under the same number.
    Epoch
}
counter! {
    /// One point of no return, which covers one or more epochs. Commit ids only rise.
    CommitId
}
counter! {
    /// One start of a query on a checkpoint. A higher generation fences off all lower ones.
    Generation
}

/// An instant in microseconds since 1970, in UTC.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct EventTime(pub i64);

impl EventTime {
    /// Before every row: the watermark of a stream that has not spoken.
    pub const MIN: Self = Self(i64::MIN);
    /// After every row: the watermark of a stream that has ended.
    pub const MAX: Self = Self(i64::MAX);

    /// This instant less `micros`. [`Self::MIN`] and [`Self::MAX`] stay as they are.
    #[must_use]
    pub fn minus(self, micros: i64) -> Self {
        if self == Self::MIN || self == Self::MAX { self } else { Self(self.0.saturating_sub(micros)) }
    }
}
