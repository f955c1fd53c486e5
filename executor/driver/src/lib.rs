//! The epoch protocol, recovery and progress, for every executor.
