//! Turns the protocol's messages into Rust.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let mut config = tonic_prost_build::Config::new();
    config.prost_path("crate::wire").btree_map(["."]);
    let messages = protox::compile(["service.proto"], ["proto"])?;
    tonic_prost_build::configure().build_client(false).compile_fds_with_config(messages, config)?;
    Ok(())
}
