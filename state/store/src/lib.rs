//! Versioned keyed state: the store trait, an in-memory store and Arrow checkpoints.
