#![doc = include_str!("../README.md")]

mod columns;
mod console;
mod memory;
mod noop;
mod rate;
mod socket;

pub use console::ConsoleConnector;
pub use memory::MemoryConnector;
pub use noop::NoopConnector;
pub use rate::RateConnector;
pub use socket::SocketConnector;
