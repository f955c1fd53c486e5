#![doc = include_str!("../README.md")]

mod error;
mod faulty;
mod folder;
pub mod kit;
mod local;
mod location;
mod objects;
mod storage;

pub use error::{Error, Result};
pub use faulty::Faulty;
pub use folder::Folder;
pub use local::{Scratch, in_directory, resolve};
pub use storage::{Entry, FileInfo, Filter, Lock, Storage, Upload};
