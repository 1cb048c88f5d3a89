//! Typed buffers, and the safe commands on them.
