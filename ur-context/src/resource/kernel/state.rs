//! What the driver already knows of a kernel's next launch.

use std::sync::Arc;

use level_zero::sys::{self, ze_group_count_t, ze_kernel_handle_t};
use level_zero::{Appender, Events};

use super::arguments::Arguments;
use super::geometry;
use crate::{Device, Error, Result};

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

/// The work-items of one launch.
#[derive(Clone, Copy, Debug)]
pub(super) struct Shape {
    pub(super) global: [usize; 3],
    pub(super) group: Option<[u32; 3]>,
    pub(super) offset: [usize; 3],
    pub(super) cooperative: bool,
}

/// The flags that a kernel is launched with until they are set again. A saved launch keeps those that it had.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Hints {
    pub(super) indirect_access: u32,
    pub(super) cache: u32,
}

/// The driver's kernel, with the settings last given to it, so that a repeated launch makes no call for them.
pub(super) struct State {
    native: level_zero::Kernel,
    device: Device,
    arguments: Arguments,
    group: Option<[u32; 3]>,
    offset: [usize; 3],
    /// Those that were last set, and those that the driver has, which may be a saved launch's.
    hints: Hints,
    drivers_hints: Hints,
    /// The last global size, and the group size chosen for it.
    suggestion: Option<([usize; 3], [u32; 3])>,
    /// Others have the handle, and may change it unseen.
    is_shared: bool,
    name: Option<Arc<str>>,
    /// The device's limit, once it has been asked for.
    most_local_memory: Option<u32>,
}

impl State {
    pub(super) fn new(native: level_zero::Kernel, device: &Device, is_shared: bool) -> Self {
        let (device, arguments) = (device.clone(), Arguments::new());
        Self {
            native,
            device,
            arguments,
            group: None,
            offset: [0; 3],
            hints: Hints::default(),
            drivers_hints: Hints::default(),
            suggestion: None,
            is_shared,
            name: None,
            most_local_memory: None,
        }
    }

    /// Its name, for the profiler. The driver is asked once.
    pub(super) fn name(&mut self) -> Arc<str> {
        Arc::clone(self.name.get_or_insert_with(|| self.native.name().as_deref().unwrap_or("kernel").into()))
    }

    #[inline]
    pub(super) fn native(&mut self) -> &mut level_zero::Kernel {
        &mut self.native
    }

    /// Hands out the native handle.
    pub(super) fn share(&mut self) -> ze_kernel_handle_t {
        (self.is_shared, self.group) = (true, None);
        self.native.raw()
    }

    pub(super) fn is_shared(&self) -> bool {
        self.is_shared
    }

    #[inline]
    pub(super) fn arguments(&mut self) -> (&mut Arguments, &mut level_zero::Kernel) {
        (&mut self.arguments, &mut self.native)
    }

    #[inline]
    pub(super) fn hints(&self) -> Hints {
        self.hints
    }

    pub(super) fn set_indirect_access(&mut self, flags: u32) -> Result<()> {
        self.native.set_indirect_access(flags)?;
        (self.hints.indirect_access, self.drivers_hints.indirect_access) = (flags, flags);
        Ok(())
    }

    pub(super) fn set_cache_config(&mut self, flags: u32) -> Result<()> {
        self.native.set_cache_config(flags)?;
        (self.hints.cache, self.drivers_hints.cache) = (flags, flags);
        Ok(())
    }

    #[cold]
    fn give_hints(&mut self, hints: Hints) -> Result<()> {
        if hints.indirect_access != self.drivers_hints.indirect_access {
            self.native.set_indirect_access(hints.indirect_access)?;
            self.drivers_hints.indirect_access = hints.indirect_access;
        }
        if hints.cache != self.drivers_hints.cache {
            self.native.set_cache_config(hints.cache)?;
            self.drivers_hints.cache = hints.cache;
        }
        Ok(())
    }

    /// Appends the launch that the kernel is set up for, under the contract of [`Appender`].
    #[inline(always)]
    pub(super) unsafe fn append(
        &mut self,
        list: Appender,
        groups: &ze_group_count_t,
        cooperative: bool,
        events: Events<'_>,
    ) -> Result<()> {
        if self.arguments.has_unchecked_local_memory() {
            self.check_local_memory()?;
        }
        // SAFETY: The caller vouches for the list, and the exclusive borrow keeps other threads off the kernel.
        unsafe { list.launch(self.native.raw(), groups, cooperative, events) }
            .map_err(|error| self.arguments.explain_launch(error, &self.native).into())
    }

    /// Intel's driver would refuse too much as a lack of device memory, and an in-order list would then never finish.
    #[inline(never)]
    fn check_local_memory(&mut self) -> Result<()> {
        let limit = match self.most_local_memory {
            Some(limit) => limit,
            None => *self.most_local_memory.insert(self.device.native().compute_properties()?.maxSharedLocalMemory),
        };
        let needed = self.native.properties()?.localMemSize;
        if needed > limit {
            let name = self.native.name().unwrap_or_default();
            let reason = format!("kernel {name:?} needs {needed} bytes for each group, and the device has {limit}");
            return Err(Error::invalid("local memory", reason));
        }
        self.arguments.mark_local_memory_checked();
        Ok(())
    }

    /// Tells the driver a launch's group size, offset and hints, and gives the number of its groups.
    #[inline(always)]
    pub(super) fn set_up(&mut self, shape: &Shape, hints: Hints) -> Result<ze_group_count_t> {
        let group = match shape.group {
            Some(group) => group,
            None => self.group_for(shape.global)?,
        };
        let [x, y, z] = geometry::group_count(shape.global, group)?;
        self.set_group(group)?;
        self.set_offset(shape.offset)?;
        if hints != self.drivers_hints {
            self.give_hints(hints)?;
        }
        Ok(ze_group_count_t { groupCountX: x, groupCountY: y, groupCountZ: z })
    }

    pub(super) fn properties(&self) -> Result<KernelProperties> {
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
    pub(super) fn group_for(&mut self, global: [usize; 3]) -> Result<[u32; 3]> {
        match self.suggestion {
            Some((last, group)) if last == global => Ok(group),
            _ => self.choose_group(global),
        }
    }

    fn choose_group(&mut self, global: [usize; 3]) -> Result<[u32; 3]> {
        let group = match (self.properties()?.required_group_size, geometry::narrow(global)) {
            (Some(required), _) => required,
            (None, Some(global)) => self.native.suggest_group_size(global)?,
            (None, None) => {
                let limits = self.device.native().compute_properties()?;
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
            self.group = (!self.is_shared).then_some(group);
        }
        Ok(())
    }

    #[inline]
    fn set_offset(&mut self, offset: [usize; 3]) -> Result<()> {
        if self.offset == offset && !self.is_shared { Ok(()) } else { self.change_offset(offset) }
    }

    fn change_offset(&mut self, offset: [usize; 3]) -> Result<()> {
        if !self.device.platform().native().has_extension(sys::ZE_GLOBAL_OFFSET_EXP_NAME) {
            return if offset == [0; 3] { Ok(()) } else { Err(Error::Unsupported { feature: "a global offset" }) };
        }
        let too_large = || Error::invalid("global offset", format!("{offset:?} does not fit in 32 bits"));
        self.native.set_global_offset(geometry::narrow(offset).ok_or_else(too_large)?)?;
        self.offset = offset;
        Ok(())
    }
}
