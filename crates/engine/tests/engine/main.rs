//! Tests of the Rust API.

mod dataframe;
mod dictionaries;
mod lookup;
mod processor;
mod rig;
mod windows;
