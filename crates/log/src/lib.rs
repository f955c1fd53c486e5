//! The offset and commit log of a streaming query.
