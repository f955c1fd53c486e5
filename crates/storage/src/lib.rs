//! Durable files, local or in an object store, and a faulty twin for tests.

mod error;
mod folder;
mod storage;

pub use error::{Error, Result};
pub use folder::Folder;
pub use storage::{FileInfo, Lock, Storage, Upload};
