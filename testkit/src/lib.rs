//! Contexts and buffers for tests that run on a software driver or on a GPU.
//!
//! The same test runs on the checked software driver by default, and on hardware when `ZECTX_TEST_DRIVER` is `system`
//! or `cuda`.
//!
//! ```
//! use zectx_testkit::{MemoryType, TestBed};
//!
//! let bed = TestBed::new();
//! for memory in MemoryType::ALL {
//!     let mut buffer = bed.buffer(memory, 0, 4096);
//!     buffer.fill(7)?;
//!     buffer.to_host()?;
//!     assert_eq!(buffer.host(), [7; 4096]);
//! }
//! # Ok::<(), zectx_testkit::BufferError>(())
//! ```

mod bed;
mod block;
mod buffer;
mod memory_type;
mod registry;

pub use bed::TestBed;
pub use buffer::{BufferDescription, BufferError, BufferOptions, TestBuffer};
pub use memory_type::{MemoryChoice, MemoryType, UnknownMemoryType};
pub use registry::{DmaBufRegistry, RegisteredBuffer};
pub use zectx_drivers::{self as drivers, SoftOptions};
