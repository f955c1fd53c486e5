#![doc = include_str!("../README.md")]

mod calendar;
mod duration;
mod parse;
mod pattern;
mod write;
mod zone;

pub use calendar::{Date, MICROS_PER_DAY, MICROS_PER_SECOND};
pub use duration::{DurationError, duration_micros, format_duration, parse_duration};
pub use parse::{parse_date, parse_local_timestamp, parse_timestamp};
pub use pattern::{Pattern, PatternError};
pub use write::{write_date, write_rfc3339, write_timestamp};
pub use zone::{Zone, ZoneError};
