//! Single values: from their text into column buffers, whatever the format around them.

mod advice;
mod column;
pub(crate) mod number;
mod spelling;
mod types;

pub(crate) use advice::{explain, show};
pub(crate) use column::{Column, Values};
pub(crate) use spelling::{Spelling, TimeSpelling, parse_zone};
pub(crate) use types::{find_name, sql_name, strict_cast};
