//! Runs each epoch of an incremental plan as tasks on all cores.
