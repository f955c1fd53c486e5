#![doc = include_str!("../README.md")]

mod aggregate;
mod bounds;
mod costly;
mod custom;
mod dedup;
mod error;
mod explain;
mod facts;
mod grouping;
mod join;
mod lookup_join;
pub mod operation;
mod order;
mod over;
mod panes;
pub mod plan;
mod planner;
mod rank;
mod repeat;
mod row_keys;
mod session;
mod signed;
mod state_name;
mod stateless;
mod stream;
mod table_join;
mod temporal_join;
mod window_parts;

pub use costly::Costly;
pub use custom::CustomNode;
pub use error::{Error, Result};
pub use lookup_join::{LookupKeys, lookup_keys};
pub use plan::Plan;
pub use planner::{Input, Request, plain_type, plan};
