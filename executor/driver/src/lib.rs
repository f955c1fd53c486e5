#![doc = include_str!("../README.md")]

mod cadence;
mod caught_up;
mod committer;
mod epochs;
mod error;
mod events;
mod executor;
mod history;
mod inputs;
mod inspection;
mod inspector;
mod layout;
mod migrate;
mod outlook;
mod pace;
pub mod progress;
mod query;
mod queue;
mod record;
mod recovery;
mod remote;
mod replay;
mod saver;
mod steps;
mod succession;
mod watermark;

pub use cadence::{Cadence, Every};
pub use caught_up::Attendant;
pub use error::{Error, Result};
pub use events::{Event, Observer};
pub use executor::{Executor, Finishing, Outcome, Reading, StateTable, TableChanges, Work};
pub use history::{
    Listed, ListedKind, ListedStatus, Listing, Rebuild, Repair, Retained, RolledBack, StateAt, StoredTable,
    end_backfill, has_backfilled, repair, roll_back,
};
pub use inspection::{Allowance, Inspection, Seen, Shortfall, Sieve, StateRead};
pub use inspector::{Inspected, Inspector};
pub use layout::{folder_name, sink_folder, state_folder};
pub use outlook::Outlook;
pub use progress::Progress;
pub use query::{Clock, Listener, Query, QuerySource, SystemClock, Trigger};
pub use recovery::Recovered;
pub use remote::{Attachment, Delegable, SavedState};
pub use rillway_log::{Connectors, Recipe};
pub use rillway_upgrade::{Fate, Finding, Output, Upgrade};
pub use succession::{Fit, Succession};
pub use watermark::WatermarkOptions;
