//! Answers to `urDeviceGetInfo`. Each function answers one family of properties, and passes the rest to the next.

use std::ptr;

use ur_context::Config;
use ur_context::level_zero::sys::*;
use ur_sys::*;

use super::{Device, TILE_DOMAINS, is_set};
use crate::abi::{Info, Object, Result};
use crate::release;

pub(super) const INTEL: u32 = 0x8086;
const NVIDIA: u32 = 0x10de;

/// Identity, and the place in the tree of devices.
pub(crate) fn get_info(device: &Object<Device>, name: ur_device_info_t, info: Info) -> Result {
    device.check_process()?;
    let Some(name) = release::device_query(name) else { return info.unsupported(name) };
    let (core, properties, driver) = (&device.core, device.core.properties(), device.platform.core.native());
    match name {
        UR_DEVICE_INFO_TYPE => info.value(UR_DEVICE_TYPE_GPU),
        UR_DEVICE_INFO_NAME => info.text(&properties.name),
        UR_DEVICE_INFO_VENDOR_ID => info.value(properties.vendor_id),
        UR_DEVICE_INFO_DEVICE_ID => info.value(properties.device_id),
        UR_DEVICE_INFO_UUID => info.array(&properties.uuid),
        UR_DEVICE_INFO_VENDOR => match properties.vendor_id {
            INTEL => info.text("Intel(R) Corporation"),
            NVIDIA => info.text("NVIDIA Corporation"),
            other => info.text(format!("PCI vendor {other:#06x}")),
        },
        UR_DEVICE_INFO_DRIVER_VERSION | UR_DEVICE_INFO_BACKEND_RUNTIME_VERSION => {
            info.text(driver.release().to_string())
        }
        UR_DEVICE_INFO_COMMAND_BUFFER_SUPPORT_EXP => info.value(driver.has_nested_lists()),
        UR_DEVICE_INFO_COMMAND_BUFFER_UPDATE_CAPABILITIES_EXP => {
            info.value(if driver.has_nested_lists() { crate::command_buffer::UPDATE_CAPABILITIES } else { 0 })
        }
        UR_DEVICE_INFO_IP_VERSION => info.value(core.native().ip_version()?.unwrap_or(0)),
        UR_DEVICE_INFO_VERSION => {
            let version = core.native().ip_version()?.unwrap_or(0);
            info.text(format!("{}.{}.{}", version >> 22, version >> 14 & 0xff, version & 0x3f))
        }
        UR_DEVICE_INFO_PCI_ADDRESS => match core.native().pci_properties() {
            Ok(ze_pci_ext_properties_t { address: at, .. }) => {
                info.text(format!("{:04x}:{:02x}:{:02x}.{:x}", at.domain, at.bus, at.device, at.function))
            }
            Err(_) => info.unsupported(name),
        },
        UR_DEVICE_INFO_VIRTUAL_MEMORY_SUPPORT => info.value(device.platform.features()?.virtual_memory),
        UR_DEVICE_INFO_IPC_MEMORY_SUPPORT_EXP => info.value(device.platform.features()?.ipc),
        UR_DEVICE_INFO_IPC_PHYSICAL_MEMORY_SUPPORT_EXP => info.value(device.platform.features()?.physical_ipc),
        UR_DEVICE_INFO_COMPONENT_DEVICES => info.array(&device.platform.handles(&core.components())),
        UR_DEVICE_INFO_COMPOSITE_DEVICE => {
            let card = super::lineage(core).last().filter(|card| card.native() != core.native());
            info.value(card.map_or(ptr::null_mut(), |card| device.platform.device(&card).handle()))
        }
        UR_DEVICE_INFO_PLATFORM => info.value(device.platform.handle()),
        UR_DEVICE_INFO_REFERENCE_COUNT => info.value(if core.parent().is_some() { device.references() } else { 1 }),
        UR_DEVICE_INFO_PARENT_DEVICE => {
            info.value(core.parent().map_or(ptr::null_mut(), |parent| device.platform.device(&parent).handle()))
        }
        _ => partitions(&device.core, name, info),
    }
}

fn partitions(device: &ur_context::Device, name: ur_device_info_t, info: Info) -> Result {
    let made_by = |type_, affinity_domain| {
        [ur_device_partition_property_t { type_, value: ur_device_partition_value_t { affinity_domain } }]
    };
    match name {
        UR_DEVICE_INFO_SUPPORTED_PARTITIONS if !device.sub_devices().is_empty() => {
            info.value(UR_DEVICE_PARTITION_BY_AFFINITY_DOMAIN)
        }
        UR_DEVICE_INFO_SUPPORTED_PARTITIONS if !device.compute_slices().is_empty() => {
            let ways = [UR_DEVICE_PARTITION_BY_CSLICE, UR_DEVICE_PARTITION_BY_AFFINITY_DOMAIN];
            info.array(if is_set(Config::slices_by_affinity) { &ways } else { &ways[..1] })
        }
        UR_DEVICE_INFO_PARTITION_TYPE if device.compute_slice_index().is_some() => {
            info.array(&made_by(UR_DEVICE_PARTITION_BY_CSLICE, 0))
        }
        UR_DEVICE_INFO_PARTITION_TYPE if device.parent().is_some() => {
            info.array(&made_by(UR_DEVICE_PARTITION_BY_AFFINITY_DOMAIN, UR_DEVICE_AFFINITY_DOMAIN_FLAG_NUMA))
        }
        UR_DEVICE_INFO_SUPPORTED_PARTITIONS | UR_DEVICE_INFO_PARTITION_TYPE => info.array::<u8>(&[]),
        UR_DEVICE_INFO_PARTITION_MAX_SUB_DEVICES => {
            info.value((device.sub_devices().len() + device.compute_slices().len()) as u32)
        }
        UR_DEVICE_INFO_PARTITION_AFFINITY_DOMAIN => info.value(TILE_DOMAINS),
        _ => execution(device, name, info),
    }
}

fn execution(device: &ur_context::Device, name: ur_device_info_t, info: Info) -> Result {
    let (core, compute) = (|| device.native().core_properties(), || device.native().compute_properties());
    let xe = || device.native().xe_topology();
    let sub_slices = || core().map(|core| core.numSlices * core.numSubslicesPerSlice);
    let engines_of = |device: &ur_context::Device| {
        device.queue_groups().iter().find(|group| group.compute).map_or(1, |group| group.engines)
    };
    let shares = if device.compute_slice_index().is_some() { engines_of(device) } else { 1 };
    let sub_group_sizes = || compute().map(|all| all.subGroupSizes.into_iter().take(all.numSubGroupSizes as usize));
    let widen = |x, y, z| [x as usize, y as usize, z as usize];
    match name {
        UR_DEVICE_INFO_MAX_COMPUTE_UNITS => info.value(sub_slices()? * core()?.numEUsPerSubslice / shares),
        UR_DEVICE_INFO_NUM_COMPUTE_UNITS => info.value(sub_slices()?),
        UR_DEVICE_INFO_GPU_EU_COUNT => info.value(device.native().eu_count()?),
        UR_DEVICE_INFO_XE_STACK_COUNT => info.value(xe()?.stacks),
        UR_DEVICE_INFO_XE_REGIONS_PER_STACK => info.value(xe()?.regions_per_stack),
        UR_DEVICE_INFO_XE_CLUSTERS_PER_REGION => info.value(xe()?.clusters_per_region),
        UR_DEVICE_INFO_XE_CORES_PER_CLUSTER => info.value(xe()?.cores_per_cluster),
        UR_DEVICE_INFO_EUS_PER_XE_CORE => info.value(xe()?.eus_per_core),
        UR_DEVICE_INFO_MAX_LANES_PER_HW_THREAD => info.value(xe()?.lanes_per_thread),
        UR_DEVICE_INFO_GPU_EU_SIMD_WIDTH => info.value(core()?.physicalEUSimdWidth),
        UR_DEVICE_INFO_GPU_EU_SLICES => info.value(core()?.numSlices),
        UR_DEVICE_INFO_GPU_EU_COUNT_PER_SUBSLICE => info.value(core()?.numEUsPerSubslice),
        UR_DEVICE_INFO_GPU_SUBSLICES_PER_SLICE => info.value(core()?.numSubslicesPerSlice),
        UR_DEVICE_INFO_GPU_HW_THREADS_PER_EU => info.value(core()?.numThreadsPerEU),
        UR_DEVICE_INFO_MAX_CLOCK_FREQUENCY => info.value(core()?.coreClockRate),
        UR_DEVICE_INFO_ERROR_CORRECTION_SUPPORT => info.value(core()?.flags & ZE_DEVICE_PROPERTY_FLAG_ECC != 0),
        UR_DEVICE_INFO_PROFILING_TIMER_RESOLUTION => {
            info.value((1_000_000_000 / device.properties().ticks_per_second).max(1) as usize)
        }
        UR_DEVICE_INFO_MAX_COMPUTE_QUEUE_INDICES => info.value(engines_of(device) / shares),
        UR_DEVICE_INFO_MAX_WORK_GROUP_SIZE => info.value(compute()?.maxTotalGroupSize as usize),
        UR_DEVICE_INFO_MAX_WORK_ITEM_SIZES => {
            info.value(compute().map(|all| widen(all.maxGroupSizeX, all.maxGroupSizeY, all.maxGroupSizeZ))?)
        }
        UR_DEVICE_INFO_MAX_WORK_GROUPS_3D => {
            info.value(compute().map(|all| widen(all.maxGroupCountX, all.maxGroupCountY, all.maxGroupCountZ))?)
        }
        UR_DEVICE_INFO_MAX_WORK_GROUPS => {
            let counts = compute().map(|all| widen(all.maxGroupCountX, all.maxGroupCountY, all.maxGroupCountZ))?;
            info.value(counts.into_iter().fold(1, usize::saturating_mul))
        }
        UR_DEVICE_INFO_LOCAL_MEM_SIZE => info.value(u64::from(compute()?.maxSharedLocalMemory)),
        UR_DEVICE_INFO_SUB_GROUP_SIZES_INTEL => info.array(&sub_group_sizes()?.collect::<Vec<u32>>()),
        UR_DEVICE_INFO_MAX_NUM_SUB_GROUPS => {
            info.value(compute()?.maxTotalGroupSize.checked_div(sub_group_sizes()?.min().unwrap_or(0)).unwrap_or(0))
        }
        UR_DEVICE_INFO_KERNEL_LAUNCH_CAPABILITIES => {
            let cooperative = device.queue_groups().iter().any(|group| group.cooperative);
            info.value(if cooperative { UR_KERNEL_LAUNCH_PROPERTIES_FLAG_COOPERATIVE } else { 0 })
        }
        _ => memory(device, name, info),
    }
}

fn memory(device: &ur_context::Device, name: ur_device_info_t, info: Info) -> Result {
    let (native, properties) = (device.native(), device.properties());
    let access = || native.memory_access_properties();
    let slowest = |figure: fn(&ze_device_memory_properties_t) -> u32| {
        native.memory_modules().map(|modules| modules.iter().map(figure).min().unwrap_or(0))
    };
    match name {
        UR_DEVICE_INFO_GLOBAL_MEM_SIZE => info.value(native.physical_memory()?),
        UR_DEVICE_INFO_GLOBAL_MEM_FREE => info.value(native.physical_memory()?.min(device.free_memory().free as u64)),
        UR_DEVICE_INFO_MAX_MEMORY_BANDWIDTH => info.value(native.memory_bandwidth()?),
        UR_DEVICE_INFO_GLOBAL_MEM_CACHELINE_SIZE => info.value(native.cache_line()?.unwrap_or(64) as u32),
        UR_DEVICE_INFO_MAX_MEM_ALLOC_SIZE if is_set(Config::relaxed_allocation_limits) => {
            info.value(native.physical_memory()?)
        }
        UR_DEVICE_INFO_MAX_MEM_ALLOC_SIZE => info.value(properties.max_allocation),
        // Level Zero has no such limit. Intel's adapters give that of a buffer which is bound as a surface.
        UR_DEVICE_INFO_MAX_CONSTANT_BUFFER_SIZE => {
            info.value(native.image_properties().map_or(properties.max_allocation, |images| images.maxImageBufferSize))
        }
        UR_DEVICE_INFO_HOST_UNIFIED_MEMORY | UR_DEVICE_INFO_IS_INTEGRATED_GPU => info.value(properties.integrated),
        UR_DEVICE_INFO_GLOBAL_MEM_CACHE_SIZE => {
            info.value(native.caches()?.iter().map(|cache| cache.cacheSize as u64).max().unwrap_or(0))
        }
        UR_DEVICE_INFO_MEMORY_CLOCK_RATE => info.value(slowest(|module| module.maxClockRate)?),
        UR_DEVICE_INFO_MEMORY_BUS_WIDTH => info.value(slowest(|module| module.maxBusWidth)?),
        UR_DEVICE_INFO_USM_HOST_SUPPORT => info.value(usm_access(access()?.hostAllocCapabilities)),
        UR_DEVICE_INFO_USM_DEVICE_SUPPORT => info.value(usm_access(access()?.deviceAllocCapabilities)),
        UR_DEVICE_INFO_USM_SINGLE_SHARED_SUPPORT => {
            info.value(usm_access(access()?.sharedSingleDeviceAllocCapabilities))
        }
        UR_DEVICE_INFO_USM_CROSS_SHARED_SUPPORT => info.value(usm_access(access()?.sharedCrossDeviceAllocCapabilities)),
        UR_DEVICE_INFO_USM_SYSTEM_SHARED_SUPPORT => info.value(usm_access(access()?.sharedSystemAllocCapabilities)),
        _ => super::kernels::get_info(device, name, info),
    }
}

/// Turns Level Zero's flags into ours, by pairs of the two.
pub(super) fn translate(flags: u32, pairs: &[(u32, u32)]) -> u32 {
    pairs.iter().filter(|(theirs, _)| flags & theirs != 0).fold(0, |all, (_, ours)| all | ours)
}

fn usm_access(flags: ze_memory_access_cap_flags_t) -> ur_device_usm_access_capability_flags_t {
    let pairs = [
        (ZE_MEMORY_ACCESS_CAP_FLAG_RW, UR_DEVICE_USM_ACCESS_CAPABILITY_FLAG_ACCESS),
        (ZE_MEMORY_ACCESS_CAP_FLAG_ATOMIC, UR_DEVICE_USM_ACCESS_CAPABILITY_FLAG_ATOMIC_ACCESS),
        (ZE_MEMORY_ACCESS_CAP_FLAG_CONCURRENT, UR_DEVICE_USM_ACCESS_CAPABILITY_FLAG_CONCURRENT_ACCESS),
        (ZE_MEMORY_ACCESS_CAP_FLAG_CONCURRENT_ATOMIC, UR_DEVICE_USM_ACCESS_CAPABILITY_FLAG_ATOMIC_CONCURRENT_ACCESS),
    ];
    translate(flags, &pairs)
}
