//! What a scanner has read before its epoch, and under which assumptions.

use std::sync::Arc;

use rillway_connector::{EventTime, Split};
use rillway_driver::Reading;

use crate::Context;
use crate::feed::Feed;

pub(crate) struct Lead {
    pub(crate) context: Context,
    pub(crate) horizon: EventTime,
    /// The splits that were begun, of which the first `ended` were read to their end.
    pub(crate) splits: Vec<Split>,
    pub(crate) ended: usize,
    /// The rest of the next, if its reading was broken off.
    pub(crate) paused: Option<Feed>,
    pub(crate) reading: Reading,
    /// Whether nothing failed, and no function asked for the time.
    pub(crate) is_sound: bool,
}

impl Lead {
    /// Whether a read of `splits` would have begun just so, but perhaps for which rows are late.
    pub(crate) fn fits(&self, context: &Context, splits: &[Split], horizon: EventTime) -> bool {
        self.is_sound
            && splits.starts_with(&self.splits)
            && Arc::ptr_eq(&context.tables, &self.context.tables)
            && context.tick.previous_watermark >= self.context.tick.previous_watermark
            && (horizon == self.horizon || (horizon > self.horizon && self.reading.beyond_horizon == 0))
    }
}
