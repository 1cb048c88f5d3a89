//! The Level Zero C interface, written once over a [`Backend`] trait.
//!
//! The front owns the handles, decodes descriptors and their `pNext` chains, answers property queries from a
//! [`DriverInfo`], and stops panics. Dispatch is static, so it adds about a nanosecond to an append. [`link`] makes a
//! back end a driver within this process, and [`export_driver!`] makes it one for a loader.
//!
//! ```
//! use std::sync::Arc;
//!
//! let driver = zectx_front::link(Arc::new(zectx_null::Null::new()));
//!
//! let mut devices = 0;
//! let device_get = driver.api().zeDeviceGet.unwrap();
//! // SAFETY: The handle is this driver's, and a null array asks for the count.
//! unsafe { device_get(driver.handle(), &mut devices, std::ptr::null_mut()) };
//! assert_eq!(devices, 1);
//! ```

mod backend;
mod call;
mod calls;
mod command;
mod error;
#[doc(hidden)]
pub mod export;
mod handle;
mod info;
#[doc(hidden)]
pub mod loader;
mod quirk;
mod request;
mod tables;

use std::any::TypeId;
use std::collections::BTreeMap;
use std::ptr;
use std::sync::Arc;

use level_zero_sys::{Api, LinkedDriver};
use process_sync::PerProcess;
use process_sync::unranked::Mutex;

pub use backend::{Backend, Timeout};
pub use command::{Command, Region};
pub use error::{Error, Misuse, Result};
pub use info::{DeviceId, DeviceInfo, DriverInfo, Extension, MemoryModule, QueueGroup, SysmanDevice, api_version};
pub use quirk::Quirk;
pub use request::{
    Address, AllocationDesc, AllocationInfo, Argument, EventDesc, EventPoolDesc, FreePolicy, IpcHandle, KernelInfo,
    ListDesc, MemoryKind, ModuleDesc, ModuleInput, QueueDesc,
};
pub use tables::CALLS;

/// Makes a back end a driver within this process. Instances share nothing but their type's table of entry points,
/// which lacks the calls that take no handle, such as `zeInit`.
pub fn link<B: Backend>(backend: Arc<B>) -> LinkedDriver {
    static TABLES: PerProcess<Mutex<BTreeMap<TypeId, &'static Api>>> = PerProcess::new();
    let tables = TABLES.get_or_init(Mutex::default);
    let api = *tables.lock().entry(TypeId::of::<B>()).or_insert_with(|| Box::leak(Box::new(tables::api::<B>())));
    let instance = handle::Instance::new(backend);
    let sysman = if instance.backend.info().sysman.is_empty() { ptr::null_mut() } else { instance.driver() };
    // SAFETY: The table's calls are those of `B`, and the handles lead to `instance`.
    unsafe { LinkedDriver::new(api, instance.driver(), sysman, instance) }
}
