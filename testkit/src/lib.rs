//! Contexts and buffers for tests that run on a software driver or on a GPU.
//!
//! The same test runs on the checked software driver by default, and on hardware when `ZECTX_TEST_DRIVER` is `system`
//! or `cuda`.

mod bed;

pub use bed::TestBed;
pub use zectx_drivers::{self as drivers, SoftOptions};
