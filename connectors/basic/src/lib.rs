//! The console, noop, memory, socket and rate connectors.
