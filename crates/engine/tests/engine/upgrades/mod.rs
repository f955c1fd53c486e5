//! Restarts with changed code.

mod changes;
mod crashes;
mod deployment;
mod user_state;
