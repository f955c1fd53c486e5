//! Exactly-once streaming SQL on Arrow and DataFusion.
