//! Graphs: commands that are recorded once, and then replayed with one submission.
//!
//! `nodes` has the commands, and writes them into a regular list. `builder` and `capture` are the two ways to add them,
//! and `replay` runs the lists.

mod builder;
mod capture;
mod nodes;
mod replay;

pub use builder::GraphBuilder;
pub(super) use capture::Capture;
pub use nodes::Node;
pub use replay::Graph;
