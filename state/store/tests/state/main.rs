//! Tests of the store, the key groups and the checkpoints.

mod checkpoint;
mod key_group;

use rillway_state::{MemoryBackend, kit};

#[test]
fn the_memory_store_keeps_the_contract() {
    kit::check_backend(&MemoryBackend).unwrap();
}
