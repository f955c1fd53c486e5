//! The stateless and stateful operators that every executor runs.
