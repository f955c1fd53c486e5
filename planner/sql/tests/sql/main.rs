//! Tests of job files, the dialect and the plans that they give.

mod answers;
mod conformance;
mod fixture;
mod jobs;
mod limits;
mod plans;
mod windows;
