//! A driver that lives in this program and needs no loader.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use crate::{Api, ze_driver_handle_t, zes_driver_handle_t};

/// One running instance of a driver that is linked into the program. Clones share the instance and keep it alive.
///
/// `zeInit` and `zeDriverGet` take no handle, so they cannot tell two instances apart. This value stands for their
/// result instead, which lets a process hold any number of unrelated instances.
#[derive(Clone)]
pub struct LinkedDriver {
    api: &'static Api,
    handle: ze_driver_handle_t,
    sysman: zes_driver_handle_t,
    _instance: Arc<dyn Any + Send + Sync>,
}

// SAFETY: Driver handles may be used from any thread, and the instance is `Send` and `Sync`.
unsafe impl Send for LinkedDriver {}
// SAFETY: A shared reference only reads the table and the handles.
unsafe impl Sync for LinkedDriver {}

impl LinkedDriver {
    /// Wraps an initialised driver. `sysman` is null if it has no Sysman interface.
    ///
    /// # Safety
    ///
    /// While `instance` lives, the calls in `api` must treat the handles, and all handles derived from them, as the
    /// Level Zero specification says.
    pub unsafe fn new(
        api: &'static Api,
        handle: ze_driver_handle_t,
        sysman: zes_driver_handle_t,
        instance: Arc<dyn Any + Send + Sync>,
    ) -> Self {
        Self { api, handle, sysman, _instance: instance }
    }

    /// The driver's entry points.
    pub fn api(&self) -> &'static Api {
        self.api
    }

    /// The handle that `zeDriverGet` would give.
    pub fn handle(&self) -> ze_driver_handle_t {
        self.handle
    }

    /// The handle that `zesDriverGet` would give, or null.
    pub fn sysman_handle(&self) -> zes_driver_handle_t {
        self.sysman
    }
}

impl fmt::Debug for LinkedDriver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("LinkedDriver").field(&self.handle).finish()
    }
}
