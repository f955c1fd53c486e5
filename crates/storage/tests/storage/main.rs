//! Tests of every storage.

mod faulty;
mod local;
mod locations;
