//! Real queries, followed by metrics whose clock the tests move.

mod export;
mod figures;
mod logs;
mod rig;
mod series;
mod verdicts;
