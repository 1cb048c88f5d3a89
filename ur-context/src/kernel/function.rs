//! A kernel, and what the driver already knows of its next launch.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use level_zero::Ownership;
use level_zero::sys::{self, ze_kernel_handle_t};
use process_sync::{Mutex, MutexGuard, Rank};

use super::{c_string, geometry};
use crate::ordered::AfterWork;
use crate::{Error, Module, Result};

/// What a kernel needs and allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct KernelProperties {
    /// How many arguments it takes.
    pub arguments: u32,
    /// The group size that its source demands.
    pub required_group_size: Option<[u32; 3]>,
    /// The sub-group size that its source demands.
    pub required_sub_group_size: Option<u32>,
    /// The number of sub-groups that its source demands.
    pub required_sub_groups: Option<u32>,
    /// Its largest sub-group size.
    pub max_sub_group_size: u32,
    /// The most sub-groups in one group.
    pub max_sub_groups: u32,
    /// Bytes of local memory that each group uses.
    pub local_memory: u32,
    /// Bytes of private memory that each work-item uses.
    pub private_memory: u32,
    /// Bytes of registers that the compiler spilled.
    pub spill_memory: u32,
}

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
    state: AfterWork<Mutex<State>>,
    module: Module,
    /// Whether it may reach memory other than through its arguments.
    indirect: AtomicBool,
}

/// The driver's kernel, with the settings last given to it, so that a repeated launch makes no call for them.
pub(super) struct State {
    pub(super) native: level_zero::Kernel,
    group: Option<[u32; 3]>,
    offset: [usize; 3],
    /// The last global size, and the group size chosen for it.
    suggestion: Option<([usize; 3], [u32; 3])>,
    /// Others have the handle, and may change its group size unseen.
    shared: bool,
}

impl Kernel {
    /// Looks a kernel up by name.
    ///
    /// # Errors
    ///
    /// The module has no such kernel, or is not linked yet.
    pub fn new(module: &Module, name: &str) -> Result<Self> {
        Ok(Self::wrap(module, level_zero::Kernel::new(module.live()?, &c_string("kernel name", name)?)?, false))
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
        let state = State { native, group: None, offset: [0; 3], suggestion: None, shared: adopted };
        Self(Arc::new(Inner {
            state: AfterWork::new(module.context(), Mutex::new(Rank::HANDLES.plus(8), state)),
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
        Ok(self.lock()?.native.name()?)
    }

    /// The attributes that its source declares, separated by spaces.
    ///
    /// # Errors
    ///
    /// The driver refuses.
    pub fn attributes(&self) -> Result<String> {
        Ok(self.lock()?.native.attributes()?)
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
        self.lock()?.group_for(global.map(|items| items.max(1)), &self.0.module)
    }

    /// The most groups of this size that a cooperative launch may have.
    ///
    /// # Errors
    ///
    /// The size is not allowed, or the device has no cooperative launches.
    pub fn max_cooperative_groups(&self, group: [u32; 3]) -> Result<u32> {
        let mut state = self.lock()?;
        state.set_group(group)?;
        Ok(state.native.max_cooperative_groups()?)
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
        state.native.set_indirect_access(if indirect { ALL } else { 0 })?;
        self.0.indirect.store(indirect, Ordering::Relaxed);
        Ok(())
    }

    /// Says how it would like the cache shared out.
    ///
    /// # Errors
    ///
    /// The driver refuses.
    pub fn set_cache_preference(&self, preference: CachePreference) -> Result<()> {
        Ok(self.lock()?.native.set_cache_config(match preference {
            CachePreference::Default => 0,
            CachePreference::LargeLocal => sys::ZE_CACHE_CONFIG_FLAG_LARGE_SLM,
            CachePreference::LargeData => sys::ZE_CACHE_CONFIG_FLAG_LARGE_DATA,
        })?)
    }

    /// The module that it comes from.
    #[inline]
    pub fn module(&self) -> &Module {
        &self.0.module
    }

    /// The Level Zero handle. Asking for it changes no ownership.
    ///
    /// # Errors
    ///
    /// This is a forked child.
    pub fn native(&self) -> Result<ze_kernel_handle_t> {
        let mut state = self.lock()?;
        (state.shared, state.group) = (true, None);
        Ok(state.native.raw())
    }

    #[inline]
    pub(super) fn is_indirect(&self) -> bool {
        self.0.indirect.load(Ordering::Relaxed)
    }

    #[inline]
    pub(super) fn lock(&self) -> Result<MutexGuard<'_, State>> {
        self.0.state.context().inner().check_process()?;
        Ok(self.0.state.lock())
    }
}

impl State {
    fn properties(&self) -> Result<KernelProperties> {
        let raw = self.native.properties()?;
        let group = [raw.requiredGroupSizeX, raw.requiredGroupSizeY, raw.requiredGroupSizeZ];
        let unless_zero = |value| (value != 0).then_some(value);
        Ok(KernelProperties {
            arguments: raw.numKernelArgs,
            required_group_size: (group != [0; 3]).then(|| group.map(|size| size.max(1))),
            required_sub_group_size: unless_zero(raw.requiredSubgroupSize),
            required_sub_groups: unless_zero(raw.requiredNumSubGroups),
            max_sub_group_size: raw.maxSubgroupSize,
            max_sub_groups: raw.maxNumSubgroups,
            local_memory: raw.localMemSize,
            private_memory: raw.privateMemSize,
            spill_memory: raw.spillMemSize,
        })
    }

    #[inline]
    pub(super) fn group_for(&mut self, global: [usize; 3], module: &Module) -> Result<[u32; 3]> {
        match self.suggestion {
            Some((last, group)) if last == global => Ok(group),
            _ => self.choose_group(global, module),
        }
    }

    fn choose_group(&mut self, global: [usize; 3], module: &Module) -> Result<[u32; 3]> {
        let group = match (self.properties()?.required_group_size, geometry::narrow(global)) {
            (Some(required), _) => required,
            (None, Some(global)) => self.native.suggest_group_size(global)?,
            (None, None) => {
                let limits = module.device().native().compute_properties()?;
                let along_axes = [limits.maxGroupSizeX, limits.maxGroupSizeY, limits.maxGroupSizeZ];
                geometry::widest_divisors(global, along_axes, limits.maxTotalGroupSize)
            }
        };
        self.suggestion = Some((global, group));
        Ok(group)
    }

    #[inline]
    pub(super) fn set_group(&mut self, group: [u32; 3]) -> Result<()> {
        if self.group != Some(group) {
            self.group = None;
            self.native.set_group_size(group)?;
            self.group = (!self.shared).then_some(group);
        }
        Ok(())
    }

    #[inline]
    pub(super) fn set_offset(&mut self, offset: [usize; 3], module: &Module) -> Result<()> {
        if self.offset == offset { Ok(()) } else { self.change_offset(offset, module) }
    }

    fn change_offset(&mut self, offset: [usize; 3], module: &Module) -> Result<()> {
        if !module.device().platform().native().has_extension(sys::ZE_GLOBAL_OFFSET_EXP_NAME) {
            return Err(Error::Unsupported { feature: "a global offset" });
        }
        let too_large = || Error::invalid("global offset", format!("{offset:?} does not fit in 32 bits"));
        self.native.set_global_offset(geometry::narrow(offset).ok_or_else(too_large)?)?;
        self.offset = offset;
        Ok(())
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Kernel").field("module", self.module()).finish_non_exhaustive()
    }
}
