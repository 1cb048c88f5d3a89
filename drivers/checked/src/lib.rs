//! Checks, counts, holds and fails the calls to a Level Zero back end.
//!
//! The verdicts do not depend on timing: work counts as in flight until a wait or a query has shown the host that it
//! is done, however long ago the device really finished.
//!
//! ```
//! use std::sync::Arc;
//!
//! use level_zero_sys::*;
//! use zectx_checked::Checked;
//!
//! let checked = Arc::new(Checked::new(Arc::new(zectx_null::Null::new())));
//! let monitor = checked.monitor().clone();
//! let driver = zectx_front::link(checked);
//! monitor.fail_call("zeDeviceGet", 1, ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY);
//!
//! // SAFETY: The handle is this driver's, and a null array asks for the count.
//! let result = unsafe { driver.api().zeDeviceGet.unwrap()(driver.handle(), &mut 0, std::ptr::null_mut()) };
//!
//! assert_eq!(result, ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY);
//! assert_eq!(monitor.calls_to("zeDeviceGet"), 1);
//! ```

mod calls;
mod holds;
mod ledger;
mod monitor;
mod report;
mod wrapper;

pub use holds::{CallHold, Hold};
pub use monitor::Monitor;
pub use report::{AllocationInfo, AllocationKind, Breach, EventPoolInfo, ListInfo, MemoryUse, ObjectKind, Rule};
pub use wrapper::Checked;
