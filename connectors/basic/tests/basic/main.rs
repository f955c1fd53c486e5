//! Tests of the basic connectors.
