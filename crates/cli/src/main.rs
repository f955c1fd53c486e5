//! The `rillway` binary.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() {
    rillway_cli::main(|connectors| connectors)
}
