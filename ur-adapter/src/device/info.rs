//! Answers to `urDeviceGetInfo`. Each function answers one family of properties, and passes the rest to the next.

use std::{ptr, slice};

use ur_context::level_zero::sys::*;
use ur_context::{Config, Context};
use ur_sys::*;

use super::{Device, TILE_DOMAINS};
use crate::abi::{Info, Object, Result};

const INTEL: u32 = 0x8086;
const NVIDIA: u32 = 0x10de;

/// Identity, and the place in the tree of devices.
pub(crate) fn get_info(device: &Object<Device>, name: ur_device_info_t, info: Info) -> Result {
    device.check_process()?;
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
        UR_DEVICE_INFO_DRIVER_VERSION => {
            let version = driver.version();
            info.text(format!("{}.{}.{}", version >> 24, version >> 16 & 0xff, version & 0xffff))
        }
        UR_DEVICE_INFO_BACKEND_RUNTIME_VERSION => info.text(driver.api_version().to_string()),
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
            info.value(UR_DEVICE_PARTITION_BY_CSLICE)
        }
        UR_DEVICE_INFO_PARTITION_TYPE if device.compute_slice_index().is_some() => {
            info.array(&made_by(UR_DEVICE_PARTITION_BY_CSLICE, 0))
        }
        UR_DEVICE_INFO_PARTITION_TYPE if device.parent().is_some() => {
            info.array(&made_by(UR_DEVICE_PARTITION_BY_AFFINITY_DOMAIN, UR_DEVICE_AFFINITY_DOMAIN_FLAG_NUMA))
        }
        UR_DEVICE_INFO_SUPPORTED_PARTITIONS | UR_DEVICE_INFO_PARTITION_TYPE | UR_DEVICE_INFO_COMPONENT_DEVICES => {
            info.array::<u8>(&[])
        }
        UR_DEVICE_INFO_COMPOSITE_DEVICE => info.value::<ur_device_handle_t>(ptr::null_mut()),
        UR_DEVICE_INFO_PARTITION_MAX_SUB_DEVICES => {
            info.value((device.sub_devices().len() + device.compute_slices().len()) as u32)
        }
        UR_DEVICE_INFO_PARTITION_AFFINITY_DOMAIN => info.value(TILE_DOMAINS),
        _ => execution(device, name, info),
    }
}

fn execution(device: &ur_context::Device, name: ur_device_info_t, info: Info) -> Result {
    let (core, compute) = (|| device.native().core_properties(), || device.native().compute_properties());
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
        UR_DEVICE_INFO_GPU_EU_COUNT => info.value(sub_slices()? * core()?.numEUsPerSubslice),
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
    // A loader exports every call whatever its driver offers, so only trying tells.
    let probe = || Context::with_config(slice::from_ref(device), Config::default());
    let access = || native.memory_access_properties();
    let slowest = |figure: fn(&ze_device_memory_properties_t) -> u32| {
        native.memory_modules().map(|modules| modules.iter().map(figure).min().unwrap_or(0))
    };
    match name {
        UR_DEVICE_INFO_GLOBAL_MEM_SIZE => info.value(properties.total_memory),
        UR_DEVICE_INFO_GLOBAL_MEM_FREE => info.value(device.free_memory().free as u64),
        UR_DEVICE_INFO_MAX_MEM_ALLOC_SIZE | UR_DEVICE_INFO_MAX_CONSTANT_BUFFER_SIZE => {
            info.value(properties.max_allocation)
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
        UR_DEVICE_INFO_VIRTUAL_MEMORY_SUPPORT => info.value(probe()?.supports_virtual_memory()),
        UR_DEVICE_INFO_IPC_MEMORY_SUPPORT_EXP => info.value(probe()?.supports_ipc()),
        _ => modules(device, name, info),
    }
}

fn modules(device: &ur_context::Device, name: ur_device_info_t, info: Info) -> Result {
    let module = || device.native().module_properties();
    let has = |flag| module().map(|module| module.flags & flag != 0);
    match name {
        UR_DEVICE_INFO_SINGLE_FP_CONFIG => info.value(floating_point(module()?.fp32flags)),
        UR_DEVICE_INFO_HALF_FP_CONFIG => info.value(floating_point(module()?.fp16flags)),
        UR_DEVICE_INFO_DOUBLE_FP_CONFIG => info.value(floating_point(module()?.fp64flags)),
        UR_DEVICE_INFO_PREFERRED_VECTOR_WIDTH_HALF | UR_DEVICE_INFO_NATIVE_VECTOR_WIDTH_HALF => {
            info.value(8 * u32::from(has(ZE_DEVICE_MODULE_FLAG_FP16)?))
        }
        UR_DEVICE_INFO_PREFERRED_VECTOR_WIDTH_DOUBLE | UR_DEVICE_INFO_NATIVE_VECTOR_WIDTH_DOUBLE => {
            info.value(u32::from(has(ZE_DEVICE_MODULE_FLAG_FP64)?))
        }
        UR_DEVICE_INFO_ATOMIC_64 => info.value(has(ZE_DEVICE_MODULE_FLAG_INT64_ATOMICS)?),
        UR_DEVICE_INFO_MAX_PARAMETER_SIZE => info.value(module()?.maxArgumentsSize as usize),
        UR_DEVICE_INFO_PRINTF_BUFFER_SIZE => info.value(module()?.printfBufferSize as usize),
        UR_DEVICE_INFO_IL_VERSION => match module()?.spirvVersionSupported {
            0 => info.text(""),
            version => info.text(format!("SPIR-V_{}.{}", version >> 16, version & 0xffff)),
        },
        UR_DEVICE_INFO_ESIMD_SUPPORT => info.value(device.properties().vendor_id == INTEL),
        UR_DEVICE_INFO_BFLOAT16_CONVERSIONS_NATIVE => {
            info.value(device.native().driver().has_extension(ZE_BFLOAT16_CONVERSIONS_EXT_NAME))
        }
        UR_DEVICE_INFO_EXTENSIONS => info.text(extensions(module()?.flags)),
        _ => super::fixed::get_info(name, info),
    }
}

/// The names by which the SYCL runtime learns what kernels may use.
fn extensions(flags: ze_device_module_flags_t) -> String {
    let optional = [
        (ZE_DEVICE_MODULE_FLAG_FP16, " cl_khr_fp16"),
        (ZE_DEVICE_MODULE_FLAG_FP64, " cl_khr_fp64"),
        (ZE_DEVICE_MODULE_FLAG_INT64_ATOMICS, " cl_khr_int64_base_atomics cl_khr_int64_extended_atomics"),
    ];
    let always = "cl_khr_il_program cl_khr_subgroups cl_intel_subgroups cl_intel_subgroups_short \
                  cl_intel_required_subgroup_size";
    optional.iter().filter(|(flag, _)| flags & flag != 0).fold(always.to_owned(), |text, (_, names)| text + names)
}

fn translate(flags: u32, pairs: &[(u32, u32)]) -> u32 {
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

fn floating_point(flags: ze_device_fp_flags_t) -> ur_device_fp_capability_flags_t {
    let pairs = [
        (ZE_DEVICE_FP_FLAG_DENORM, UR_DEVICE_FP_CAPABILITY_FLAG_DENORM),
        (ZE_DEVICE_FP_FLAG_INF_NAN, UR_DEVICE_FP_CAPABILITY_FLAG_INF_NAN),
        (ZE_DEVICE_FP_FLAG_ROUND_TO_NEAREST, UR_DEVICE_FP_CAPABILITY_FLAG_ROUND_TO_NEAREST),
        (ZE_DEVICE_FP_FLAG_ROUND_TO_ZERO, UR_DEVICE_FP_CAPABILITY_FLAG_ROUND_TO_ZERO),
        (ZE_DEVICE_FP_FLAG_ROUND_TO_INF, UR_DEVICE_FP_CAPABILITY_FLAG_ROUND_TO_INF),
        (ZE_DEVICE_FP_FLAG_FMA, UR_DEVICE_FP_CAPABILITY_FLAG_FMA),
        (ZE_DEVICE_FP_FLAG_ROUNDED_DIVIDE_SQRT, UR_DEVICE_FP_CAPABILITY_FLAG_CORRECTLY_ROUNDED_DIVIDE_SQRT),
        (ZE_DEVICE_FP_FLAG_SOFT_FLOAT, UR_DEVICE_FP_CAPABILITY_FLAG_SOFT_FLOAT),
    ];
    translate(flags, &pairs)
}
