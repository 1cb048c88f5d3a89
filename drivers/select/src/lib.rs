//! Opens one of the zectx drivers by name, for programs and tests.
//!
//! A program calls [`open`]. A test takes a [`TestDriver`], which `ZECTX_TEST_DRIVER` chooses, or a [`SoftDriver`] if
//! it needs a made-up topology. Both fail the test, when they are dropped, if it broke a rule or leaked an object.
//!
//! ```
//! use level_zero_sys::*;
//! use zectx_drivers::{SoftDriver, SoftOptions};
//!
//! let driver = SoftDriver::new(SoftOptions::new().devices(3));
//! let linked = driver.linked();
//!
//! let mut devices = 0;
//! // SAFETY: The handle is this driver's, and a null array asks for the count.
//! unsafe { linked.api().zeDeviceGet.unwrap()(linked.handle(), &mut devices, std::ptr::null_mut()) };
//!
//! assert_eq!(devices, 3);
//! assert_eq!(driver.calls_to("zeDeviceGet"), 1);
//! ```

mod environment;
mod open;
mod soft;
mod stand_in;
mod testing;

pub use environment::{soft_backend_from_env, soft_card_from_env};
pub use open::{DriverName, OpenError, Opened, open};
pub use soft::{SoftBackend, SoftDriver};
pub use testing::{HeldWork, TestDriver, TestModule, this_test_program};
pub use zectx_checked::{
    AllocationInfo, AllocationKind, Breach, CallHold, EventPoolInfo, Hold, ListInfo, MemoryUse, Monitor, ObjectKind,
    Rule,
};
pub use zectx_front::Quirk;
pub use zectx_soft::{Card, EngineGroup, Hierarchy, KernelOutput, Peers, Profile, Release, SoftOptions, Sysman};
