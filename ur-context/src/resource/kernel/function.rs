//! A kernel, as its users see it.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use level_zero::Ownership;
use level_zero::sys::{self, ze_kernel_handle_t};
use process_sync::{Mutex, MutexGuard};

use super::c_string;
use super::module::Module;
use super::state::{KernelProperties, State};
use crate::resource::after_work::AfterWork;
use crate::{Error, Result, ranks};

/// How a kernel would like the device's cache shared out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum CachePreference {
    /// As the driver sees fit.
    #[default]
    Default,
    /// More for local memory.
    LargeLocal,
    /// More for data.
    LargeData,
}

/// A function of a [`Module`] that can be launched.
///
/// Clones are cheap. Threads may launch one kernel at the same time, each with its own arguments, and it may be dropped
/// with launches in flight.
#[derive(Clone)]
pub struct Kernel(Arc<Inner>);

struct Inner {
    /// Held launches share it.
    state: AfterWork<Arc<Mutex<State>>>,
    module: Module,
    /// Whether it may reach memory other than through its arguments.
    indirect: AtomicBool,
}

impl Kernel {
    /// Looks a kernel up by name.
    ///
    /// # Errors
    ///
    /// The module has no such kernel, or is not linked yet.
    pub fn new(module: &Module, name: &str) -> Result<Self> {
        let (native, c_name) = (module.live()?, c_string("kernel name", name)?);
        module.device().make_room_for_a_first_use();
        let make = || level_zero::Kernel::new(native, &c_name).map_err(|error| explain(error, module, name).into());
        Ok(Self::wrap(module, module.device().with_room(make)?, false))
    }

    /// Wraps a Level Zero kernel that was made elsewhere. If this fails, the handle stays the caller's.
    ///
    /// # Errors
    ///
    /// The handle is null.
    ///
    /// # Safety
    ///
    /// `raw` is a kernel of `module`, and nobody changes it during a call on the result. Nobody else destroys it while
    /// the result or a launch of it lives, nor at all if it is [`Ownership::Owned`].
    pub unsafe fn adopt(module: &Module, raw: ze_kernel_handle_t, ownership: Ownership) -> Result<Self> {
        if raw.is_null() {
            return Err(Error::invalid("native kernel", "the handle is null"));
        }
        // SAFETY: The caller vouches for the handle.
        Ok(Self::wrap(module, unsafe { level_zero::Kernel::adopt(module.live()?, raw, ownership) }, true))
    }

    fn wrap(module: &Module, native: level_zero::Kernel, adopted: bool) -> Self {
        let state = State::new(native, module.device(), adopted);
        Self(Arc::new(Inner {
            state: AfterWork::new(module.context(), Arc::new(Mutex::new(ranks::KERNEL, state))),
            module: module.clone(),
            // Its maker may have allowed it.
            indirect: AtomicBool::new(adopted),
        }))
    }

    /// Its name.
    ///
    /// # Errors
    ///
    /// The driver refuses.
    pub fn name(&self) -> Result<String> {
        Ok(self.lock()?.native().name()?)
    }

    /// The attributes that its source declares, separated by spaces.
    ///
    /// # Errors
    ///
    /// The driver refuses.
    pub fn attributes(&self) -> Result<String> {
        Ok(self.lock()?.native().attributes()?)
    }

    /// What it needs and allows.
    ///
    /// # Errors
    ///
    /// The driver refuses.
    pub fn properties(&self) -> Result<KernelProperties> {
        self.lock()?.properties()
    }

    /// The group size that a launch of this global size gets when it names none.
    ///
    /// # Errors
    ///
    /// The driver refuses.
    pub fn suggest_group_size(&self, global: [usize; 3]) -> Result<[u32; 3]> {
        self.lock()?.group_for(global.map(|items| items.max(1)))
    }

    /// The most groups of this size that a cooperative launch may have.
    ///
    /// # Errors
    ///
    /// The size is not allowed, or the device has no cooperative launches.
    pub fn max_cooperative_groups(&self, group: [u32; 3]) -> Result<u32> {
        let mut state = self.lock()?;
        state.set_group(group)?;
        Ok(state.native().max_cooperative_groups()?)
    }

    /// Says whether it follows pointers that it finds in memory. The driver then keeps all memory resident for it.
    ///
    /// # Errors
    ///
    /// The driver refuses.
    pub fn set_indirect_access(&self, indirect: bool) -> Result<()> {
        const ALL: u32 = sys::ZE_KERNEL_INDIRECT_ACCESS_FLAG_HOST
            | sys::ZE_KERNEL_INDIRECT_ACCESS_FLAG_DEVICE
            | sys::ZE_KERNEL_INDIRECT_ACCESS_FLAG_SHARED;
        let mut state = self.lock()?;
        state.set_indirect_access(if indirect { ALL } else { 0 })?;
        self.0.indirect.store(indirect, Ordering::Relaxed);
        Ok(())
    }

    /// Says how it would like the cache shared out.
    ///
    /// # Errors
    ///
    /// The driver refuses.
    pub fn set_cache_preference(&self, preference: CachePreference) -> Result<()> {
        self.lock()?.set_cache_config(match preference {
            CachePreference::Default => 0,
            CachePreference::LargeLocal => sys::ZE_CACHE_CONFIG_FLAG_LARGE_SLM,
            CachePreference::LargeData => sys::ZE_CACHE_CONFIG_FLAG_LARGE_DATA,
        })
    }

    /// The module that it comes from.
    #[inline]
    pub fn module(&self) -> &Module {
        &self.0.module
    }

    /// The Level Zero handle. Asking for it changes no ownership. A graph or a held launch that already has the kernel
    /// still sets its own arguments there whenever it is appended.
    ///
    /// # Errors
    ///
    /// This is a forked child.
    pub fn native(&self) -> Result<ze_kernel_handle_t> {
        Ok(self.lock()?.share())
    }

    #[inline]
    pub(super) fn is_indirect(&self) -> bool {
        self.0.indirect.load(Ordering::Relaxed)
    }

    #[inline]
    pub(super) fn state(&self) -> &Arc<Mutex<State>> {
        &self.0.state
    }

    #[inline]
    fn lock(&self) -> Result<MutexGuard<'_, State>> {
        self.0.state.context().scope().check_process()?;
        Ok(self.0.state.lock())
    }
}

/// Lists the module's kernels, for a name that it lacks.
fn explain(error: level_zero::Error, module: &Module, name: &str) -> level_zero::Error {
    const MOST_LISTED: usize = 20;
    let is_unknown = error.result() == sys::ZE_RESULT_ERROR_INVALID_KERNEL_NAME;
    let Some(Ok(names)) = is_unknown.then(|| module.kernel_names()) else { return error };
    let more = names.len().saturating_sub(MOST_LISTED);
    let rest = if more > 0 { format!(" and {more} more") } else { String::new() };
    error.with_note(&format!("there is no kernel {name:?}; the module has {:?}{rest}", &names[..names.len() - more]))
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Kernel").field("module", self.module()).finish_non_exhaustive()
    }
}
