//! The name of one attempt at a task, which all files that it writes bear: `GENERATION-WORK-OUTLET…`. The work is an
//! epoch or a merge, and the outlet's number has the attempt in it.

use rillway_connector::Generation;

const BITS: u32 = 36;
/// A task has at most this many bits' worth of outlets.
const OUTLET_BITS: u32 = 10;

pub(crate) fn new_attempt() -> u64 {
    uuid::Uuid::new_v4().as_u64_pair().1 & ((1 << BITS) - 1)
}

/// The first number for the outlets of an attempt at the `ordinal`th task of an epoch.
pub(crate) fn first_outlet(ordinal: usize, attempt: u64) -> usize {
    (((ordinal as u64) << BITS | attempt) << OUTLET_BITS) as usize
}

pub(crate) fn attempt_of(outlet: usize) -> u64 {
    (outlet as u64 >> OUTLET_BITS) & ((1 << BITS) - 1)
}

/// What the names of an attempt's state files start with.
pub(crate) fn stem(generation: Generation, work: impl std::fmt::Display, attempt: u64) -> String {
    format!("{generation}-{work}-{}", first_outlet(0, attempt))
}

/// The work and the attempt that wrote a file, or began to, if that was in `generation`.
pub(crate) fn author(path: &str, generation: Generation) -> Option<(&str, u64)> {
    // The temporary name of an unfinished write is the real one after a dot.
    let mut parts = path.rsplit('/').next()?.trim_start_matches('.').split('-');
    let (own, work, rest) = (parts.next()?, parts.next()?, parts.next()?);
    let outlet = rest.split(|letter: char| !letter.is_ascii_digit()).next()?.parse().ok()?;
    (own.parse() == Ok(generation.0)).then(|| (work, attempt_of(outlet)))
}
