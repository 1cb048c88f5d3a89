//! The Level Zero C interface over a Rust back end.
