//! Tests of the Rust API.

mod cadence;
mod continuous;
mod counter;
mod dataframe;
mod dictionaries;
mod head_start;
mod lead;
mod lookup;
mod manual;
mod processor;
mod pruning;
mod rig;
mod scans;
mod state_tables;
mod stored;
mod upgrades;
mod windows;
