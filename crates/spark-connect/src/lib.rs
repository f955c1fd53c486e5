#![doc = include_str!("../README.md")]
#![allow(dead_code, unused_imports)]

pub mod limits;
mod proto;
mod wire;
