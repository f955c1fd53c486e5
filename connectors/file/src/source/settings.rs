//! The options of a file source that do not depend on its format.

use std::time::Duration;

use rillway_connector::{Error, Options, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Order {
    Oldest,
    Name,
}

/// What to do with a file whose read part is no longer what it was.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum OnChange {
    Fail,
    Ignore,
    Reread,
}

pub(super) struct Settings {
    pub(super) order: Order,
    pub(super) max_files: u64,
    /// How long a file must be unchanged before any of it is read.
    pub(super) settle_time: Duration,
    /// How long a file must be unchanged before it counts as finished, however it ends.
    pub(super) quiet_time: Duration,
    pub(super) forget_after: Duration,
    pub(super) on_change: OnChange,
    pub(super) ignore_missing: bool,
    pub(super) min_poll: Duration,
    pub(super) max_poll: Duration,
    /// Whether the wait may grow past `max_poll` in a process with many sources.
    pub(super) shares_polls: bool,
}

impl Settings {
    pub(super) fn new(options: &mut Options, is_remote: bool) -> Result<Self> {
        // An object appears whole, so there is nothing to wait for; but each listing is paid for.
        let millis = |local, remote| Duration::from_millis(if is_remote { remote } else { local });
        let on_change = [("fail", OnChange::Fail), ("ignore", OnChange::Ignore), ("reread", OnChange::Reread)];
        let (settle_time, quiet_time) = match (options.duration("settle_time")?, options.duration("quiet_time")?) {
            (Some(settle), Some(quiet)) if quiet < settle => {
                let reason = "`quiet_time` is shorter than `settle_time`, so a file would count as finished before it \
                              may be read. Raise the one, or lower the other";
                return Err(Error::Invalid(reason.to_owned()));
            }
            // The default of each gives way to the other.
            (settle, Some(quiet)) => (settle.unwrap_or(millis(100, 0).min(quiet)), quiet),
            (settle, None) => {
                let settle = settle.unwrap_or(millis(100, 0));
                (settle, millis(60_000, 0).max(settle))
            }
        };
        let max_poll = options.duration("max_poll_interval")?.unwrap_or(millis(250, 30_000)).max(millis(1, 1));
        Ok(Self {
            order: options
                .choice("order", &[("oldest", Order::Oldest), ("name", Order::Name)])?
                .unwrap_or(Order::Oldest),
            max_files: options.positive("max_files_per_epoch")?.unwrap_or(u64::MAX),
            settle_time,
            quiet_time,
            forget_after: options.duration("forget_after")?.unwrap_or(Duration::from_secs(3600)),
            on_change: options.choice("on_change", &on_change)?.unwrap_or(OnChange::Fail),
            ignore_missing: options.flag("ignore_missing_files")?.unwrap_or(false),
            min_poll: millis(10, 1000).min(max_poll),
            max_poll,
            shares_polls: options.text("max_poll_interval").is_none(),
        })
    }
}
