//! Retention, rollback and backfill, on a storage that crashes at any write.

mod backfill;
mod retention;
mod rollback;
mod world;
