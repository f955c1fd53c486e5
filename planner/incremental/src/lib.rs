#![doc = include_str!("../README.md")]

mod aggregate;
mod bounds;
mod dedup;
mod error;
mod explain;
mod facts;
mod grouping;
mod join;
pub mod operation;
mod order;
mod over;
mod panes;
pub mod plan;
mod planner;
mod session;
mod signed;
mod state_name;
mod stateless;
mod stream;
mod table_join;
mod temporal_join;
mod window_parts;

pub use error::{Error, Result};
pub use plan::Plan;
pub use planner::{Input, Request, plain_type, plan};
