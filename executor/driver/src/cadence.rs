//! How often the log and the state are written.

use std::num::NonZero;
use std::str::FromStr;
use std::time::Duration;

/// When a query's bookkeeping is done. None of it changes a result.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cadence {
    /// How often epochs are committed, at most. By default each is, or on an object store once a second.
    pub commits: Option<Every>,
    /// How often state is saved, in the background of the commits, if not with each of them. A restart after a crash then
    /// runs the epochs since again, so this holds only where that is sure to rebuild the same state.
    pub state: Option<Every>,
    /// Whether later epochs run meanwhile. If not, each is logged before it runs and published before the next starts.
    pub is_background: bool,
    /// How many of the last epochs can be read and rolled back to. With 0, sinks keep nothing for a rollback either.
    pub retain: u64,
}

impl Default for Cadence {
    fn default() -> Self {
        Self { commits: None, state: None, is_background: true, retain: 100 }
    }
}

/// A period, as `5 epochs` or `2 seconds`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Every {
    /// This many epochs.
    Epochs(NonZero<u32>),
    /// This much time.
    Time(Duration),
}

impl Every {
    /// Each epoch.
    pub const EPOCH: Self = Self::Epochs(NonZero::<u32>::MIN);
}

impl FromStr for Every {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lower = text.trim().to_lowercase();
        let period = match lower.strip_suffix("epochs").or(lower.strip_suffix("epoch")) {
            Some(count) => count.trim().parse().ok().map(Self::Epochs),
            None => {
                let micros = rillway_time::parse_duration(text).ok().and_then(|micros| u64::try_from(micros).ok());
                micros.map(|micros| if micros == 0 { Self::EPOCH } else { Self::Time(Duration::from_micros(micros)) })
            }
        };
        period.ok_or_else(|| format!("'{text}' is not a period. Write it as '10 epochs' or '5 seconds'"))
    }
}
