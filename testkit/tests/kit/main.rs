//! The test bed, its buffers, and the names of memory types.

mod bed;
mod buffers;
mod names;
