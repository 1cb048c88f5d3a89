//! The `zectx` command.

fn main() {}
