//! What the service takes at most, and how long it keeps things.

/// How deep a request's messages may nest. A step of a plan, or a call in an expression, takes two.
pub const NESTED_MESSAGES: usize = 2_000;
