#![doc = include_str!("../README.md")]

mod access;
mod attach;
mod control;
mod definition;
mod entry;
mod flight;
mod http;
pub mod limits;
mod page;
mod secrets;
mod server;
mod sql;
mod store;
mod submission;
mod supervisor;
mod tables;
mod turns;

pub use access::{Access, Connection, Port};
pub use entry::{QueryInfo, Status};
pub use flight::{Client, ClientOptions, Script};
pub use secrets::may_spell_secret;
pub use server::Server;
pub use submission::Submission;
