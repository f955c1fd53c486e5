//! Tests of the public interface.

mod duration;
mod instant;
mod pattern;
