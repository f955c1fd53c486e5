//! The rillway binary.

fn main() {}
