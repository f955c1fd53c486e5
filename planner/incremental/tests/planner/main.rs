//! What the planner makes of queries. Whether its plans give the right rows is tested in the workspace's `tests`.

mod bounds;
mod fixture;
mod plans;
mod refusals;
mod state_names;
