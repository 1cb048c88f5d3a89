//! The driver's context, and the rule by which it and its objects are destroyed.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::{fmt, ptr};

use crate::sys::{Api, ZE_RESULT_ERROR_INVALID_ARGUMENT, ze_context_handle_t, ze_device_handle_t};
use crate::{Device, Driver, Error, Result};

/// Who destroys a native handle that was made elsewhere.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ownership {
    /// Its maker does, after our last use of it.
    Borrowed,
    /// We do, exactly once.
    Owned,
}

/// Keeps the first error met while a context or one of its objects was destroyed. It outlives the context.
#[derive(Clone, Debug, Default)]
pub struct TeardownLog(Arc<OnceLock<Error>>);

impl TeardownLog {
    /// The first error so far.
    pub fn first_error(&self) -> Option<Error> {
        self.0.get().copied()
    }
}

/// A context. Clones are cheap, and every object made in it holds one.
#[derive(Clone)]
pub struct Context(Arc<Inner>);

struct Inner {
    api: &'static Api,
    raw: ze_context_handle_t,
    driver: Driver,
    owned: AtomicBool,
    abandoned: AtomicBool,
    log: TeardownLog,
}

// SAFETY: Calls on a context handle may overlap, except its destruction, which only the last owner makes.
unsafe impl Send for Inner {}
// SAFETY: A shared handle is only passed to the calls that may overlap.
unsafe impl Sync for Inner {}

impl Context {
    /// Creates a context that spans all of the driver's devices.
    ///
    /// # Errors
    ///
    /// `zeContextCreate` fails.
    pub fn new(driver: &Driver) -> Result<Self> {
        let (api, mut raw) = (driver.api(), ptr::null_mut());
        let descriptor = tagged!(ze_context_desc_t, ZE_STRUCTURE_TYPE_CONTEXT_DESC);
        // SAFETY: The driver is live, and the context that it returns is ours.
        unsafe {
            call!(api.zeContextCreate(driver.raw(), &descriptor, &mut raw))?;
            Ok(Self::adopt(driver, raw, Ownership::Owned))
        }
    }

    /// Wraps a context that was made elsewhere.
    ///
    /// # Safety
    ///
    /// `raw` is a context of `driver`. Nobody else destroys it while a clone of the result lives, nor at all if it is
    /// [`Ownership::Owned`].
    pub unsafe fn adopt(driver: &Driver, raw: ze_context_handle_t, ownership: Ownership) -> Self {
        let owned = AtomicBool::new(ownership == Ownership::Owned);
        let (abandoned, log) = Default::default();
        Self(Arc::new(Inner { api: driver.api(), raw, driver: driver.clone(), owned, abandoned, log }))
    }

    /// Makes a borrowed context ours to destroy.
    ///
    /// # Safety
    ///
    /// Nobody else destroys it.
    pub unsafe fn take_ownership(&self) {
        self.0.owned.store(true, Ordering::Relaxed);
    }

    /// The driver that the context belongs to.
    #[inline]
    pub fn driver(&self) -> &Driver {
        &self.0.driver
    }

    /// The table that the context is called through.
    #[inline]
    pub fn api(&self) -> &'static Api {
        self.0.api
    }

    /// The native handle. Asking for it changes no ownership.
    #[inline]
    pub fn raw(&self) -> ze_context_handle_t {
        self.0.raw
    }

    /// The handle of `device` for use in `call`, unless it is another driver's, which this one would take for its own.
    pub(crate) fn own(&self, call: &'static &'static str, device: &Device) -> Result<ze_device_handle_t> {
        if device.driver().raw() == self.driver().raw() {
            Ok(device.raw())
        } else {
            Err(Error::new(call, ZE_RESULT_ERROR_INVALID_ARGUMENT))
        }
    }

    /// Where failures to destroy this context's objects are kept.
    pub fn teardown_log(&self) -> TeardownLog {
        self.0.log.clone()
    }

    /// From now on, leaves the context and its objects for the end of the process to free, instead of destroying them.
    ///
    /// A driver that is linked into the process has no kernel to do that, and still gets each call.
    pub fn abandon(&self) {
        self.0.abandoned.store(self.driver().instance().is_none(), Ordering::Relaxed);
    }

    pub(crate) fn is_abandoned(&self) -> bool {
        self.0.abandoned.load(Ordering::Relaxed)
    }

    /// Destroys one of the context's objects from a destructor, which has nobody to return an error to.
    ///
    /// A forked child skips the call, and a driver that has shut down has already freed the object. Any other failure
    /// leaks the object, and goes to `tracing` and the [`TeardownLog`].
    pub fn release(&self, destroy: impl FnOnce(&'static Api) -> Result<()>) {
        self.0.release(destroy);
    }
}

impl Inner {
    fn release(&self, destroy: impl FnOnce(&'static Api) -> Result<()>) {
        if !self.driver.is_inherited()
            && !self.abandoned.load(Ordering::Relaxed)
            && let Err(error) = destroy(self.api)
            && !error.is_uninitialized()
        {
            tracing::warn!(%error, "leaking a driver object");
            self.log.0.get_or_init(|| error);
        }
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        if *self.owned.get_mut() {
            // SAFETY: The context is ours, and its objects are gone, since each held a clone.
            self.release(|api| unsafe { call!(api.zeContextDestroy(self.raw)) });
        }
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Context").field(&self.0.raw).finish()
    }
}
