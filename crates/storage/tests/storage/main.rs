//! Tests of every storage.

mod clouds;
mod faulty;
mod local;
mod locations;
mod outages;
#[cfg(target_os = "linux")]
mod syncs;
