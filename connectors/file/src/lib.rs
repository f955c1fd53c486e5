//! Files in a directory or an object store, as a source, a table and an exactly-once sink.
