//! The context: its devices, the state of each part, and the order in which they end.
//!
//! `handles` counts the [`Context`] values, including those inside queues, events and buffers. The service thread
//! holds none, so the teardown always runs on the thread that drops the last one, and is over when that drop returns.

use std::fmt;
use std::mem::{self, ManuallyDrop};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use level_zero::Ownership;
use level_zero::sys::ze_context_handle_t;
use process_sync::{Birth, Mutex, Rank};

use crate::service::Scheduler;
use crate::{Config, Device, Error, Platform, Result, memory, ordered, queue, sharing};

/// A driver context over some devices, with their memory pools and their caches of events and command lists.
///
/// Clones share one context. Queues, events, buffers and modules each keep it alive, so they may be dropped in any
/// order. The last drop waits for unfinished work and gives everything back to the driver. If the driver will not say
/// whether the work has finished, what it may still use is leaked instead, and no deleter is called.
pub struct Context(ManuallyDrop<Arc<ContextInner>>);

type Deleter = Box<dyn FnOnce() + Send>;

pub(crate) struct ContextInner {
    pub(crate) birth: Birth,
    pub(crate) platform: Platform,
    /// As listed, without duplicates.
    pub(crate) devices: Vec<Device>,
    pub(crate) config: Arc<Config>,
    pub(crate) scheduler: Scheduler,
    pub(crate) ordered: ordered::State,
    pub(crate) work: queue::State,
    pub(crate) sharing: sharing::State,
    pub(crate) memory: memory::State,
    pub(crate) native: level_zero::Context,
    /// All that `Queue::write` has staged so far, wrapping around.
    pub(crate) staged_bytes: AtomicUsize,
    handles: AtomicUsize,
    deleters: Mutex<Vec<Deleter>>,
}

/// What each part of a context is built from.
pub(crate) struct Parts<'a> {
    pub(crate) platform: &'a Platform,
    pub(crate) devices: &'a [Device],
    pub(crate) config: &'a Arc<Config>,
    pub(crate) native: &'a level_zero::Context,
}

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
        Self::assemble(native, devices, config.into())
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
        let context = Self::assemble(native, devices, config.into())?;
        if ownership == Ownership::Owned {
            // SAFETY: The caller hands the handle over.
            unsafe { context.native().take_ownership() };
        }
        Ok(context)
    }

    fn assemble(native: level_zero::Context, listed: &[Device], config: Arc<Config>) -> Result<Self> {
        let platform = listed[0].platform().clone();
        let mut devices = Vec::with_capacity(listed.len());
        for device in listed {
            if !devices.contains(device) {
                devices.push(device.clone());
            }
        }
        let parts = Parts { platform: &platform, devices: &devices, config: &config, native: &native };
        let inner = Arc::new(ContextInner {
            memory: memory::State::new(&parts)?,
            sharing: sharing::State::new(&parts)?,
            work: queue::State::new(&parts)?,
            ordered: ordered::State::default(),
            birth: Birth::now(),
            staged_bytes: AtomicUsize::new(0),
            handles: AtomicUsize::new(1),
            deleters: Mutex::new(Rank::LEAVES, Vec::new()),
            platform,
            devices,
            config,
            scheduler: Scheduler::default(),
            native,
        });
        inner.scheduler.attach(Arc::downgrade(&inner));
        Ok(Self(ManuallyDrop::new(inner)))
    }

    /// The devices that it was created over.
    pub fn devices(&self) -> &[Device] {
        &self.0.devices
    }

    /// Whether the device may be used with this context: it, or a device that it is part of, is listed.
    pub fn admits(&self, device: &Device) -> bool {
        self.0.admits(device)
    }

    /// The only device, or else the top-level device that all are part of. Devices of several cards have none.
    pub fn common_root(&self) -> Option<Device> {
        self.0.common_root()
    }

    /// The platform of its devices.
    pub fn platform(&self) -> &Platform {
        &self.0.platform
    }

    /// The settings in effect.
    pub fn config(&self) -> &Config {
        &self.0.config
    }

    /// The driver's context. Asking for its handle changes no ownership.
    pub fn native(&self) -> &level_zero::Context {
        &self.0.native
    }

    /// Calls `deleter` once, at the final release, after all work has finished and before the memory goes.
    pub fn on_release(&self, deleter: impl FnOnce() + Send + 'static) {
        if !self.0.birth.is_inherited() {
            self.0.deleters.lock().push(Box::new(deleter));
        }
    }

    /// Drops this handle, and reports what a plain drop only logs.
    ///
    /// # Errors
    ///
    /// The first failure to destroy one of the context's driver objects. The others are destroyed all the same.
    pub fn release(self) -> Result<()> {
        let log = self.0.native.teardown_log();
        drop(self);
        log.first_error().map_or(Ok(()), |error| Err(error.into()))
    }

    #[inline]
    pub(crate) fn inner(&self) -> &ContextInner {
        &self.0
    }
}

impl ContextInner {
    /// Fails in a forked child. Check this before taking any lock, which a thread of the parent may have held.
    #[inline]
    pub(crate) fn check_process(&self) -> Result<()> {
        if self.birth.is_inherited() { Err(Error::Forked) } else { Ok(()) }
    }

    pub(crate) fn admits(&self, device: &Device) -> bool {
        self.devices.iter().any(|listed| device.is_within(listed))
    }

    pub(crate) fn check_device(&self, device: &Device) -> Result<()> {
        if self.admits(device) { Ok(()) } else { Err(Error::InvalidDevice { name: device.name().into() }) }
    }

    pub(crate) fn common_root(&self) -> Option<Device> {
        let [first, others @ ..] = self.devices.as_slice() else { return None };
        let root = if others.is_empty() { first.clone() } else { first.lineage().last()? };
        others.iter().all(|device| device.is_within(&root)).then_some(root)
    }

    /// A reference that keeps nothing alive. An upgrade must not outlive the call that made it.
    pub(crate) fn downgrade(&self) -> Weak<Self> {
        self.scheduler.context()
    }

    /// Another handle, unless the last one has already been dropped.
    pub(crate) fn handle(&self) -> Option<Context> {
        let inner = self.downgrade().upgrade()?;
        let add_unless_ended = |count: usize| (count > 0).then_some(count + 1);
        self.handles.fetch_update(Ordering::Relaxed, Ordering::Relaxed, add_unless_ended).ok()?;
        Some(Context(ManuallyDrop::new(inner)))
    }

    #[cold]
    fn shut_down(self: &Arc<Self>) {
        queue::drain(self);
        self.scheduler.close();
        if !queue::all_stamps(self).is_empty() {
            tracing::warn!("leaking the memory and the kernels of a context whose work may still run");
            memory::shut_down(self);
            return mem::forget(Arc::clone(self));
        }
        let deleters = mem::take(&mut *self.deleters.lock());
        deleters.into_iter().for_each(|deleter| deleter());
        ordered::shut_down(self);
        queue::shut_down(self);
        sharing::shut_down(self);
        memory::shut_down(self);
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

impl Clone for Context {
    #[inline]
    fn clone(&self) -> Self {
        let inner = Arc::clone(&self.0);
        inner.handles.fetch_add(1, Ordering::Relaxed);
        Self(ManuallyDrop::new(inner))
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // A forked child leaves its parent's objects alone.
        if self.0.birth.is_inherited() {
            return;
        }
        // SAFETY: The field is taken once, and `self` is not used again.
        let inner = unsafe { ManuallyDrop::take(&mut self.0) };
        if inner.handles.fetch_sub(1, Ordering::AcqRel) == 1 {
            inner.shut_down();
        }
    }
}

impl PartialEq for Context {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Context {}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context").field("native", &self.0.native).field("devices", &self.0.devices).finish()
    }
}
