//! The driver, its devices and contexts.

use std::ffi::{c_char, c_void};
use std::{iter, ptr};

use level_zero_sys::*;

use crate::call::{chain, copy_out, entry_points, enumerate, list, text};
use crate::{DeviceId, DeviceInfo, DriverInfo, Error, Extension, QueueGroup, api_version};

const FLOAT_FEATURES: ze_device_fp_flags_t = ZE_DEVICE_FP_FLAG_DENORM
    | ZE_DEVICE_FP_FLAG_INF_NAN
    | ZE_DEVICE_FP_FLAG_ROUND_TO_NEAREST
    | ZE_DEVICE_FP_FLAG_ROUND_TO_ZERO
    | ZE_DEVICE_FP_FLAG_ROUND_TO_INF
    | ZE_DEVICE_FP_FLAG_FMA;

/// There is no default context. This call returns a handle, so it must not be left to a stub that returns an error.
#[allow(non_snake_case)]
pub(crate) extern "C" fn zeDriverGetDefaultContext(_: ze_driver_handle_t) -> ze_context_handle_t {
    ptr::null_mut()
}

entry_points! {
    fn zeDriverGetApiVersion(call, driver: ze_driver_handle_t, version: *mut ze_api_version_t) {
        let info = call.backend().info();
        call.answer(version, || Ok(info.reported_api_version.unwrap_or(info.api_version)))
    }

    fn zeDriverGetProperties(call, driver: ze_driver_handle_t, output: *mut ze_driver_properties_t) {
        let info = call.backend().info();
        let uuid = ze_driver_uuid_t { id: info.uuid };
        call.properties(output, ze_driver_properties_t { uuid, driverVersion: info.driver_version, ..Default::default() })?;
        for (stype, next) in chain((*output).pNext) {
            if stype == ZE_STRUCTURE_TYPE_DRIVER_MEMORY_FREE_EXT_PROPERTIES && call.has(Extension::FreePolicies) {
                (*next.cast::<ze_driver_memory_free_ext_properties_t>()).freePolicies =
                    ZE_DRIVER_MEMORY_FREE_POLICY_EXT_FLAG_BLOCKING_FREE | ZE_DRIVER_MEMORY_FREE_POLICY_EXT_FLAG_DEFER_FREE;
            }
        }
        Ok(())
    }

    fn zeDriverGetIpcProperties(call, driver: ze_driver_handle_t, output: *mut ze_driver_ipc_properties_t) {
        call.properties(output, ze_driver_ipc_properties_t { flags: call.backend().info().ipc, ..Default::default() })
    }

    fn zeDriverGetExtensionProperties(
        call, driver: ze_driver_handle_t, count: *mut u32, output: *mut ze_driver_extension_properties_t,
    ) {
        let describe = |extension: &Extension| ze_driver_extension_properties_t {
            name: text(extension.name().to_bytes()),
            version: api_version(1, 0),
        };
        list(count, output, call.backend().info().extensions.iter().map(describe))
    }

    fn zeDriverGetExtensionFunctionAddress(
        call, driver: ze_driver_handle_t, name: *const c_char, output: *mut *mut c_void,
    ) {
        let function = match call.string(name)?.to_bytes() {
            b"zeIntelGetDriverVersionString" if call.has(Extension::VersionText) => {
                zeIntelGetDriverVersionString::<B> as *mut c_void
            }
            b"zexKernelGetArgumentSize" => zexKernelGetArgumentSize::<B> as *mut c_void,
            _ => ptr::null_mut(),
        };
        call.answer(output, || Ok(function))?;
        if function.is_null() { Err(Error::INVALID_ARGUMENT) } else { Ok(()) }
    }

    fn zexKernelGetArgumentSize(call, kernel: ze_kernel_handle_t, index: u32, output: *mut u32) {
        let size = call.backend().argument_size(&call.get(kernel)?.inner, index)?;
        call.answer(output, || size.and_then(|size| size.try_into().ok()).ok_or(Error::INVALID_ARGUMENT))
    }

    fn zeIntelGetDriverVersionString(call, driver: ze_driver_handle_t, output: *mut c_char, size: *mut usize) {
        // As on Intel's driver, neither the size nor the text includes a NUL.
        copy_out(size, output.cast(), call.backend().info().version_text.as_bytes())
    }

    fn zeDriverGetLastErrorDescription(call, driver: ze_driver_handle_t, output: *mut *const c_char) {
        call.since(6)?;
        call.answer(output, || Ok(c"".as_ptr()))
    }

    fn zeDeviceGet(call, driver: ze_driver_handle_t, count: *mut u32, output: *mut ze_device_handle_t) {
        list(count, output, call.backend().info().listed.iter().map(|&id| call.instance.device(id)))
    }

    fn zeDeviceGetSubDevices(call, device: ze_device_handle_t, count: *mut u32, output: *mut ze_device_handle_t) {
        list(count, output, call.device_info(device)?.sub_devices.iter().map(|&id| call.instance.device(id)))
    }

    fn zeDeviceGetRootDevice(call, device: ze_device_handle_t, output: *mut ze_device_handle_t) {
        call.since(7)?;
        let root = call.device_info(device)?.root;
        call.answer(output, || Ok(root.map_or(ptr::null_mut(), |id| call.instance.device(id))))
    }

    fn zeDeviceGetProperties(call, device: ze_device_handle_t, output: *mut ze_device_properties_t) {
        let (info, id) = (call.backend().info(), call.device(device)?);
        call.properties(output, device_properties(info, id, call.read(output)?.stype))?;
        for (stype, next) in chain((*output).pNext) {
            match stype {
                ZE_STRUCTURE_TYPE_DEVICE_IP_VERSION_EXT if call.has(Extension::IpVersion) => {
                    (*next.cast::<ze_device_ip_version_ext_t>()).ipVersion = info.devices[id].ip_version;
                }
                ZE_STRUCTURE_TYPE_EU_COUNT_EXT if call.has(Extension::EuCount) => {
                    let device = &info.devices[id];
                    (*next.cast::<ze_eu_count_ext_t>()).numTotalEUs = device.compute_units * device.eus_per_compute_unit;
                }
                ZE_STRUCTURE_TYPE_DEVICE_USABLEMEM_SIZE_EXT_PROPERTIES if call.has(Extension::UsableMemory) => {
                    (*next.cast::<ze_device_usablemem_size_ext_properties_t>()).currUsableMemSize =
                        call.backend().usable_memory(id)?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn zeDeviceGetComputeProperties(call, device: ze_device_handle_t, output: *mut ze_device_compute_properties_t) {
        call.properties(output, compute_properties(call.device_info(device)?))
    }

    fn zeDeviceGetModuleProperties(call, device: ze_device_handle_t, output: *mut ze_device_module_properties_t) {
        call.properties(output, module_properties(call.device_info(device)?))
    }

    fn zeDeviceGetCommandQueueGroupProperties(
        call, device: ze_device_handle_t, count: *mut u32, output: *mut ze_command_queue_group_properties_t,
    ) {
        let groups = call.device_info(device)?.queue_groups.iter().map(group_properties);
        enumerate(count, output, groups, |slot, group| call.properties(slot, group))
    }

    fn zeDeviceGetMemoryProperties(
        call, device: ze_device_handle_t, count: *mut u32, output: *mut ze_device_memory_properties_t,
    ) {
        let memory = ze_device_memory_properties_t {
            totalSize: call.device_info(device)?.memory_size,
            name: text(b"Device memory"),
            ..Default::default()
        };
        enumerate(count, output, iter::once(memory), |slot, memory| call.properties(slot, memory))
    }

    fn zeDeviceGetMemoryAccessProperties(
        call, device: ze_device_handle_t, output: *mut ze_device_memory_access_properties_t,
    ) {
        call.properties(output, access_properties(call.device_info(device)?))
    }

    fn zeDeviceGetCacheProperties(
        call, device: ze_device_handle_t, count: *mut u32, output: *mut ze_device_cache_properties_t,
    ) {
        let cache = ze_device_cache_properties_t { cacheSize: call.device_info(device)?.cache_size, ..Default::default() };
        enumerate(count, output, iter::once(cache), |slot, cache| call.properties(slot, cache))
    }

    fn zeDeviceGetImageProperties(call, device: ze_device_handle_t, output: *mut ze_device_image_properties_t) {
        call.device(device)?;
        call.properties(output, Default::default())
    }

    fn zeDeviceGetExternalMemoryProperties(
        call, device: ze_device_handle_t, output: *mut ze_device_external_memory_properties_t,
    ) {
        let info = call.device_info(device)?;
        call.properties(output, ze_device_external_memory_properties_t {
            memoryAllocationImportTypes: info.import_types,
            memoryAllocationExportTypes: info.export_types,
            ..Default::default()
        })
    }

    fn zeDeviceGetP2PProperties(
        call, device: ze_device_handle_t, peer: ze_device_handle_t, output: *mut ze_device_p2p_properties_t,
    ) {
        let reaches = reaches(call.backend().info(), call.device(device)?, call.device(peer)?);
        let flags = if reaches { ZE_DEVICE_P2P_PROPERTY_FLAG_ACCESS } else { 0 };
        call.properties(output, ze_device_p2p_properties_t { flags, ..Default::default() })
    }

    fn zeDeviceCanAccessPeer(call, device: ze_device_handle_t, peer: ze_device_handle_t, output: *mut ze_bool_t) {
        call.answer(output, || Ok(reaches(call.backend().info(), call.device(device)?, call.device(peer)?).into()))
    }

    fn zeDeviceGetStatus(call, device: ze_device_handle_t) {
        call.backend().device_status(call.device(device)?)
    }

    fn zeDeviceGetGlobalTimestamps(call, device: ze_device_handle_t, host: *mut u64, ticks: *mut u64) {
        let now = call.backend().global_timestamps(call.device(device)?)?;
        call.answer(host, || Ok(now.0))?;
        call.answer(ticks, || Ok(now.1))
    }

    fn zeDevicePciGetPropertiesExt(call, device: ze_device_handle_t, output: *mut ze_pci_ext_properties_t) {
        call.needs(Extension::Pci)?;
        let [domain, bus, device, function] = call.device_info(device)?.pci_address.ok_or(Error::UNINITIALIZED)?;
        call.properties(output, ze_pci_ext_properties_t {
            address: ze_pci_address_ext_t { domain, bus, device, function },
            maxSpeed: ze_pci_speed_ext_t { genVersion: -1, width: -1, maxBandwidth: -1 },
            ..Default::default()
        })
    }

    fn zeContextCreate(call, driver: ze_driver_handle_t, desc: *const ze_context_desc_t, output: *mut ze_context_handle_t) {
        call.at_most(call.descriptor(desc, ZE_STRUCTURE_TYPE_CONTEXT_DESC)?.flags, ZE_CONTEXT_FLAG_TBD)?;
        call.create(output, || call.backend().create_context(&call.backend().info().listed))
    }

    fn zeContextCreateEx(
        call, driver: ze_driver_handle_t, desc: *const ze_context_desc_t, count: u32, devices: *mut ze_device_handle_t,
        output: *mut ze_context_handle_t,
    ) {
        call.at_most(call.descriptor(desc, ZE_STRUCTURE_TYPE_CONTEXT_DESC)?.flags, ZE_CONTEXT_FLAG_TBD)?;
        let named = call.all(devices, count, |&id| id)?;
        let devices: &[DeviceId] = if named.is_empty() { &call.backend().info().listed } else { &named };
        call.create(output, || call.backend().create_context(devices))
    }

    fn zeContextDestroy(call, context: ze_context_handle_t) {
        call.destroy(context, |context| call.backend().destroy_context(context))
    }

    fn zeContextGetStatus(call, context: ze_context_handle_t) {
        call.backend().context_status(call.get(context)?)
    }
}

fn reaches(info: &DriverInfo, device: DeviceId, peer: DeviceId) -> bool {
    device == peer || info.devices[device].peers.contains(&peer)
}

/// The timer's resolution is ticks in a second from version 1.2 of the structure, and nanoseconds in a tick before.
fn device_properties(info: &DriverInfo, id: DeviceId, stype: ze_structure_type_t) -> ze_device_properties_t {
    let device = &info.devices[id];
    let tile = device.root.map(|root| info.devices[root].sub_devices.iter().position(|&tile| tile == id).unwrap_or(0));
    ze_device_properties_t {
        type_: ZE_DEVICE_TYPE_GPU,
        vendorId: device.vendor_id,
        deviceId: device.device_id,
        flags: device.flags | tile.map_or(0, |_| ZE_DEVICE_PROPERTY_FLAG_SUBDEVICE),
        subdeviceId: tile.unwrap_or(0) as u32,
        coreClockRate: device.clock_mhz,
        maxMemAllocSize: device.max_allocation,
        maxHardwareContexts: 65536,
        numThreadsPerEU: 8,
        physicalEUSimdWidth: device.sub_group_sizes.first().copied().unwrap_or(1),
        numEUsPerSubslice: device.eus_per_compute_unit,
        numSubslicesPerSlice: device.compute_units.div_ceil(device.slices),
        numSlices: device.slices,
        timerResolution: match stype {
            ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES_1_2 => device.ticks_per_second,
            _ => (1_000_000_000 / device.ticks_per_second).max(1),
        },
        timestampValidBits: device.timestamp_bits,
        kernelTimestampValidBits: device.kernel_timestamp_bits,
        uuid: ze_device_uuid_t { id: device.uuid },
        name: text(device.name.as_bytes()),
        ..Default::default()
    }
}

fn compute_properties(device: &DeviceInfo) -> ze_device_compute_properties_t {
    ze_device_compute_properties_t {
        maxTotalGroupSize: device.max_group_items,
        maxGroupSizeX: device.max_group_size[0],
        maxGroupSizeY: device.max_group_size[1],
        maxGroupSizeZ: device.max_group_size[2],
        maxGroupCountX: device.max_group_count[0],
        maxGroupCountY: device.max_group_count[1],
        maxGroupCountZ: device.max_group_count[2],
        maxSharedLocalMemory: device.local_memory,
        numSubGroupSizes: ZE_SUBGROUPSIZE_COUNT.min(device.sub_group_sizes.len() as u32),
        subGroupSizes: std::array::from_fn(|index| device.sub_group_sizes.get(index).copied().unwrap_or(0)),
        ..Default::default()
    }
}

fn module_properties(device: &DeviceInfo) -> ze_device_module_properties_t {
    ze_device_module_properties_t {
        spirvVersionSupported: if device.spirv { api_version(1, 2) } else { 0 },
        flags: ZE_DEVICE_MODULE_FLAG_FP16 | ZE_DEVICE_MODULE_FLAG_FP64 | ZE_DEVICE_MODULE_FLAG_INT64_ATOMICS,
        fp16flags: FLOAT_FEATURES,
        fp32flags: FLOAT_FEATURES,
        fp64flags: FLOAT_FEATURES,
        maxArgumentsSize: 2048,
        printfBufferSize: 1 << 20,
        ..Default::default()
    }
}

fn group_properties(group: &QueueGroup) -> ze_command_queue_group_properties_t {
    let kernels =
        ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE | ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COOPERATIVE_KERNELS;
    ze_command_queue_group_properties_t {
        flags: ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COPY | if group.compute { kernels } else { 0 },
        maxMemoryFillPatternSize: group.max_fill_pattern,
        numQueues: group.queues,
        ..Default::default()
    }
}

fn access_properties(device: &DeviceInfo) -> ze_device_memory_access_properties_t {
    let atomic = ZE_MEMORY_ACCESS_CAP_FLAG_RW | ZE_MEMORY_ACCESS_CAP_FLAG_ATOMIC;
    let concurrent = if device.concurrent_shared_access { ZE_MEMORY_ACCESS_CAP_FLAG_CONCURRENT } else { 0 };
    ze_device_memory_access_properties_t {
        hostAllocCapabilities: ZE_MEMORY_ACCESS_CAP_FLAG_RW,
        deviceAllocCapabilities: atomic,
        sharedSingleDeviceAllocCapabilities: atomic | concurrent,
        sharedCrossDeviceAllocCapabilities: ZE_MEMORY_ACCESS_CAP_FLAG_RW | concurrent,
        ..Default::default()
    }
}
