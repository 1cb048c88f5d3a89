//! Making a context, and what it says of itself.

use std::fmt;
use std::sync::Arc;

use level_zero::Ownership;
use level_zero::sys::ze_context_handle_t;

use crate::scope::Scope;
use crate::{Config, Context, Device, Error, Platform, Result};

impl Context {
    /// Creates a context over devices of one platform, with the settings of [`Config::from_env`].
    ///
    /// # Errors
    ///
    /// As [`with_config`](Self::with_config), or a variable has an invalid value.
    pub fn new(devices: &[Device]) -> Result<Self> {
        Self::with_config(devices, Config::from_env()?)
    }

    /// Creates a context over devices of one platform. A device listed twice counts once.
    ///
    /// # Errors
    ///
    /// There is no device, they are of several platforms, the driver lacks what a setting needs, or it refuses.
    pub fn with_config(devices: &[Device], config: impl Into<Arc<Config>>) -> Result<Self> {
        let native = level_zero::Context::new(platform_of(devices)?.native())?;
        Self::from_scope(Scope::new(native, devices, config.into()))
    }

    /// Wraps a Level Zero context that was made elsewhere. If this fails, the handle stays the caller's.
    ///
    /// # Errors
    ///
    /// As [`with_config`](Self::with_config), or the handle is null.
    ///
    /// # Safety
    ///
    /// `raw` is a context that covers `devices`. Nobody else destroys it while this context lives, nor at all if it is
    /// [`Ownership::Owned`].
    pub unsafe fn adopt(
        raw: ze_context_handle_t,
        ownership: Ownership,
        devices: &[Device],
        config: impl Into<Arc<Config>>,
    ) -> Result<Self> {
        if raw.is_null() {
            return Err(Error::invalid("native context", "the handle is null"));
        }
        // SAFETY: The caller vouches for the handle.
        let native = unsafe { level_zero::Context::adopt(platform_of(devices)?.native(), raw, Ownership::Borrowed) };
        let context = Self::from_scope(Scope::new(native, devices, config.into()))?;
        if ownership == Ownership::Owned {
            // SAFETY: The caller hands the handle over.
            unsafe { context.native().take_ownership() };
        }
        Ok(context)
    }

    /// The devices that it was created over.
    pub fn devices(&self) -> &[Device] {
        self.scope().devices()
    }

    /// Whether the device may be used with this context: it, or a device that it is part of, is listed.
    pub fn admits(&self, device: &Device) -> bool {
        self.scope().admits(device)
    }

    /// The only device, or else the top-level device that all are part of. Devices of several cards have none.
    pub fn common_root(&self) -> Option<Device> {
        let [first, others @ ..] = self.devices() else { return None };
        let root = if others.is_empty() { first.clone() } else { first.lineage().last()? };
        others.iter().all(|device| device.is_within(&root)).then_some(root)
    }

    /// The platform of its devices.
    pub fn platform(&self) -> &Platform {
        self.scope().platform()
    }

    /// The settings in effect.
    #[inline]
    pub fn config(&self) -> &Config {
        self.scope().config()
    }

    /// The driver's context. Asking for its handle changes no ownership.
    pub fn native(&self) -> &level_zero::Context {
        self.scope().native()
    }

    /// Drops this handle, and reports what a plain drop only logs.
    ///
    /// # Errors
    ///
    /// The first failure to destroy one of the context's driver objects. The others are destroyed all the same. Or the
    /// failure that left it unknown whether the context's work had finished.
    pub fn release(self) -> Result<()> {
        let log = self.native().teardown_log();
        drop(self);
        log.first_error().map_or(Ok(()), |error| Err(error.into()))
    }

    /// Blocks until all commands so far have finished on a device, on its parts, and on the devices that it is part of.
    /// It counts as a call on each of their queues.
    ///
    /// # Errors
    ///
    /// The device is not the context's, or as [`Queue::finish`](crate::Queue::finish).
    pub fn finish_on(&self, device: &Device) -> Result<()> {
        self.scope().check_device(device)?;
        self.work()?.registry().finish_where(|other| other.is_within(&device.whole()) || device.is_within(other))
    }
}

fn platform_of(devices: &[Device]) -> Result<&Platform> {
    let first = devices.first().ok_or_else(|| Error::invalid("devices", "a context needs at least one"))?;
    if devices.iter().any(|device| device.platform() != first.platform()) {
        return Err(Error::invalid("devices", "a context's devices must all be of one platform"));
    }
    if first.platform().native().is_inherited() {
        return Err(Error::Forked);
    }
    Ok(first.platform())
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context").field("native", self.native()).field("devices", &self.devices()).finish()
    }
}
