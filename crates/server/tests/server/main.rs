//! The server, as a library and through its ports.

mod access;
mod attached;
mod directory;
mod http;
mod isolation;
mod queries;
mod rig;
