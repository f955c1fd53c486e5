#![doc = include_str!("../README.md")]

mod columns;
mod compare;
mod meaning;
mod migration;
mod pairing;
mod report;
mod shape;
mod stored_type;
mod widen;

pub use compare::{Version, compare};
pub use meaning::Meaning;
pub use migration::Migration;
pub use report::{Fate, Finding, Upgrade};
pub use shape::{Changelog, Column, Input, Output, Start, TableShape, Term};
