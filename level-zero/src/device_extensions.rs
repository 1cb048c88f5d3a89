//! What a device says about itself through extensions. A driver that lacks one is not asked.

use std::ffi::c_void;
use std::ptr;

use crate::call::count_then_fill;
use crate::device::core_properties;
use crate::{Device, Result, sys};

/// How an Intel GPU is built. The fields are in the order of `ze_intel_xe_device_exp_properties_t`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[repr(C)]
pub struct XeTopology {
    /// Stacks, which are also called tiles.
    pub stacks: u32,
    /// Regions in each stack.
    pub regions_per_stack: u32,
    /// Clusters, or slices, in each region.
    pub clusters_per_region: u32,
    /// Xe cores in each cluster.
    pub cores_per_cluster: u32,
    /// Execution units in each Xe core.
    pub eus_per_core: u32,
    /// The most hardware threads on each execution unit.
    pub threads_per_eu: u32,
    /// The most lanes in a hardware thread.
    pub lanes_per_thread: u32,
}

/// What kernels can do with two-dimensional blocks of an array.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct BlockAccess {
    /// Whether they can load one.
    pub load: bool,
    /// Whether they can store one.
    pub store: bool,
}

/// One of the structures of Intel's `ze_intel_gpu.h`, which is not among Level Zero's headers.
#[repr(C)]
struct IntelProperties<T> {
    tag: u32,
    next: *mut c_void,
    fields: T,
}

impl Device {
    /// The number of execution units. On a cut-down chip it is less than the product of the core properties.
    ///
    /// # Errors
    ///
    /// `zeDeviceGetProperties` fails.
    pub fn eu_count(&self) -> Result<u32> {
        let mut exact = tagged!(ze_eu_count_ext_t, ZE_STRUCTURE_TYPE_EU_COUNT_EXT);
        let chain = if self.has(sys::ZE_EU_COUNT_EXT_NAME) { &raw mut exact } else { ptr::null_mut() };
        let core = core_properties(self.driver(), self.raw(), chain.cast())?;
        Ok(match exact.numTotalEUs {
            0 => core.numSlices * core.numSubslicesPerSlice * core.numEUsPerSubslice,
            count => count,
        })
    }

    /// The bytes of memory that the device has, with what the driver keeps for itself. Intel's adapters report this as
    /// its size. It is [`total_memory`](crate::DeviceProperties::total_memory) where the driver does not say.
    ///
    /// # Errors
    ///
    /// `zeDeviceGetMemoryProperties` fails.
    pub fn physical_memory(&self) -> Result<u64> {
        Ok(match self.memory_details()?.iter().map(|module| module.physicalSize).sum() {
            0 => self.properties().total_memory,
            bytes => bytes,
        })
    }

    /// The bytes a second of the device's fastest memory, or 0 if the driver does not say.
    ///
    /// # Errors
    ///
    /// `zeDeviceGetMemoryProperties` fails.
    pub fn memory_bandwidth(&self) -> Result<u64> {
        let modules = self.memory_details()?.into_iter();
        let in_time = modules.filter(|module| module.bandwidthUnit == sys::ZE_BANDWIDTH_UNIT_BYTES_PER_NANOSEC);
        let per_nanosecond = in_time.map(|module| module.readBandwidth.max(module.writeBandwidth)).max();
        Ok(u64::from(per_nanosecond.unwrap_or(0)) * 1_000_000_000)
    }

    /// The bytes in a line of the device's first cache, if the driver says.
    ///
    /// # Errors
    ///
    /// `zeDeviceGetCacheProperties` fails.
    pub fn cache_line(&self) -> Result<Option<usize>> {
        if !self.has(sys::ZE_CACHELINE_SIZE_EXT_NAME) {
            return Ok(None);
        }
        let mut line = tagged!(ze_device_cache_line_size_ext_t, ZE_STRUCTURE_TYPE_DEVICE_CACHELINE_SIZE_EXT);
        let (api, chain) = (self.driver().api(), (&raw mut line).cast());
        let mut cache = tagged!(ze_device_cache_properties_t, ZE_STRUCTURE_TYPE_DEVICE_CACHE_PROPERTIES, pNext: chain);
        // SAFETY: The handle is live, there is room for the one cache that is asked for, and `line` outlives the call.
        unsafe { call!(api.zeDeviceGetCacheProperties(self.raw(), &mut 1, &mut cache)) }?;
        Ok(Some(line.cacheLineSize).filter(|&bytes| bytes > 0))
    }

    /// The vector widths of each mode that the device can run kernels in. There are none if the driver does not say.
    ///
    /// # Errors
    ///
    /// `zeDeviceGetVectorWidthPropertiesExt` fails.
    pub fn vector_widths(&self) -> Result<Vec<sys::ze_device_vector_width_properties_ext_t>> {
        let api = self.driver().api();
        if !self.has(sys::ZE_DEVICE_VECTOR_SIZES_EXT_NAME) || api.zeDeviceGetVectorWidthPropertiesExt.is_none() {
            return Ok(Vec::new());
        }
        let blank =
            tagged!(ze_device_vector_width_properties_ext_t, ZE_STRUCTURE_TYPE_DEVICE_VECTOR_WIDTH_PROPERTIES_EXT);
        // SAFETY: The handle is live, and `items` is null or holds `count` tagged structures.
        count_then_fill(blank, |count, items| unsafe {
            call!(api.zeDeviceGetVectorWidthPropertiesExt(self.raw(), count, items))
        })
    }

    /// How an Intel GPU is built. Every figure is 0 if the driver does not say.
    ///
    /// # Errors
    ///
    /// `zeDeviceGetProperties` fails.
    pub fn xe_topology(&self) -> Result<XeTopology> {
        // SAFETY: `XeTopology` has the fields of the structure with this tag.
        unsafe { self.intel_properties("ZE_intel_experimental_xe_device_properties", 0x0003_0021) }
    }

    /// What kernels can do with two-dimensional blocks on an Intel GPU.
    ///
    /// # Errors
    ///
    /// `zeDeviceGetProperties` fails.
    pub fn block_access(&self) -> Result<BlockAccess> {
        // SAFETY: The structure with this tag has one field, of 32 flags.
        let flags: u32 =
            unsafe { self.intel_properties("ZE_intel_experimental_device_block_array_properties", 0x0003_0007) }?;
        Ok(BlockAccess { store: flags & 1 != 0, load: flags & 2 != 0 })
    }

    /// `T` must be laid out as the fields that follow `pNext` in the structure that has this tag.
    unsafe fn intel_properties<T: Default>(&self, extension: &str, tag: u32) -> Result<T> {
        let mut properties = IntelProperties { tag, next: ptr::null_mut(), fields: T::default() };
        if self.has(extension) {
            core_properties(self.driver(), self.raw(), (&raw mut properties).cast())?;
        }
        Ok(properties.fields)
    }

    fn memory_details(&self) -> Result<Vec<sys::ze_device_memory_ext_properties_t>> {
        if !self.has(sys::ZE_DEVICE_MEMORY_PROPERTIES_EXT_NAME) {
            return Ok(Vec::new());
        }
        let (api, mut modules) = (self.driver().api(), self.memory_modules()?);
        let blank = tagged!(ze_device_memory_ext_properties_t, ZE_STRUCTURE_TYPE_DEVICE_MEMORY_EXT_PROPERTIES);
        let (mut count, mut details) = (modules.len() as u32, vec![blank; modules.len()]);
        for (module, detail) in modules.iter_mut().zip(&mut details) {
            module.pNext = ptr::from_mut(detail).cast();
        }
        // SAFETY: The handle is live, and there are `count` tagged structures, each with an extension of its own.
        unsafe { call!(api.zeDeviceGetMemoryProperties(self.raw(), &mut count, modules.as_mut_ptr())) }?;
        Ok(details)
    }

    fn has(&self, extension: impl AsRef<[u8]>) -> bool {
        self.driver().has_extension(extension)
    }
}
