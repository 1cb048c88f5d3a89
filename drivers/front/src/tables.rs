//! Which entry point goes into which slot, for a linked driver's [`Api`] and for a loader's tables.
//!
//! An old loader's tables end earlier than ours. So each row has the minor version that added its slot, and a slot is
//! written only through a raw pointer, and only for a caller that has it.

use level_zero_sys::*;

use crate::{Backend, api_version, calls};

macro_rules! tables {
    ($($table:ident: $type:ty { $($minor:literal $slot:ident = $name:ident,)* })*) => {
        /// The name of every call that [`Backend::enter`] can hear of.
        pub const CALLS: &[&str] = &[$($(stringify!($name),)*)*];

        /// Hands the names of [`CALLS`] to `export_loader!`.
        #[doc(hidden)]
        #[macro_export]
        macro_rules! with_calls {
            ($callback:ident) => { $callback! { @calls $($($name)*)* } };
        }

        /// The entry points that take a handle.
        pub const fn api<B: Backend>() -> Api {
            // SAFETY: Each field is an optional function, for which zero is `None`.
            let mut api: Api = unsafe { std::mem::zeroed() };
            $($(api.$name = Some(calls::$name::<B>);)*)*
            api
        }

        $(#[doc = concat!("Fills a `", stringify!($type), "`.")]
        ///
        /// # Safety
        ///
        /// `table` has the slots of `version`.
        pub unsafe fn $table<B: Backend>(version: ze_api_version_t, table: *mut $type) {
            $(if version >= api_version(1, $minor) {
                // SAFETY: The caller's version has this slot.
                unsafe { (&raw mut (*table).$slot).write(Some(calls::$name::<B>)) };
            })*
        })*
    };
}

tables! {
    driver: ze_driver_dditable_t {
        0 pfnGetApiVersion = zeDriverGetApiVersion,
        0 pfnGetProperties = zeDriverGetProperties,
        0 pfnGetIpcProperties = zeDriverGetIpcProperties,
        0 pfnGetExtensionProperties = zeDriverGetExtensionProperties,
        1 pfnGetExtensionFunctionAddress = zeDriverGetExtensionFunctionAddress,
        6 pfnGetLastErrorDescription = zeDriverGetLastErrorDescription,
    }
    device: ze_device_dditable_t {
        0 pfnGet = zeDeviceGet,
        0 pfnGetSubDevices = zeDeviceGetSubDevices,
        0 pfnGetProperties = zeDeviceGetProperties,
        0 pfnGetComputeProperties = zeDeviceGetComputeProperties,
        0 pfnGetModuleProperties = zeDeviceGetModuleProperties,
        0 pfnGetCommandQueueGroupProperties = zeDeviceGetCommandQueueGroupProperties,
        0 pfnGetMemoryProperties = zeDeviceGetMemoryProperties,
        0 pfnGetMemoryAccessProperties = zeDeviceGetMemoryAccessProperties,
        0 pfnGetCacheProperties = zeDeviceGetCacheProperties,
        0 pfnGetImageProperties = zeDeviceGetImageProperties,
        0 pfnGetExternalMemoryProperties = zeDeviceGetExternalMemoryProperties,
        0 pfnGetP2PProperties = zeDeviceGetP2PProperties,
        0 pfnCanAccessPeer = zeDeviceCanAccessPeer,
        0 pfnGetStatus = zeDeviceGetStatus,
        1 pfnGetGlobalTimestamps = zeDeviceGetGlobalTimestamps,
        3 pfnPciGetPropertiesExt = zeDevicePciGetPropertiesExt,
        7 pfnGetRootDevice = zeDeviceGetRootDevice,
    }
    context: ze_context_dditable_t {
        0 pfnCreate = zeContextCreate,
        0 pfnDestroy = zeContextDestroy,
        0 pfnGetStatus = zeContextGetStatus,
        0 pfnMakeMemoryResident = zeContextMakeMemoryResident,
        0 pfnEvictMemory = zeContextEvictMemory,
        1 pfnCreateEx = zeContextCreateEx,
    }
    command_queue: ze_command_queue_dditable_t {
        0 pfnCreate = zeCommandQueueCreate,
        0 pfnDestroy = zeCommandQueueDestroy,
        0 pfnExecuteCommandLists = zeCommandQueueExecuteCommandLists,
        0 pfnSynchronize = zeCommandQueueSynchronize,
        9 pfnGetOrdinal = zeCommandQueueGetOrdinal,
        9 pfnGetIndex = zeCommandQueueGetIndex,
    }
    command_list: ze_command_list_dditable_t {
        0 pfnCreate = zeCommandListCreate,
        0 pfnCreateImmediate = zeCommandListCreateImmediate,
        0 pfnDestroy = zeCommandListDestroy,
        0 pfnClose = zeCommandListClose,
        0 pfnReset = zeCommandListReset,
        0 pfnAppendWriteGlobalTimestamp = zeCommandListAppendWriteGlobalTimestamp,
        0 pfnAppendBarrier = zeCommandListAppendBarrier,
        0 pfnAppendMemoryRangesBarrier = zeCommandListAppendMemoryRangesBarrier,
        0 pfnAppendMemoryCopy = zeCommandListAppendMemoryCopy,
        0 pfnAppendMemoryFill = zeCommandListAppendMemoryFill,
        0 pfnAppendMemoryCopyRegion = zeCommandListAppendMemoryCopyRegion,
        0 pfnAppendMemoryPrefetch = zeCommandListAppendMemoryPrefetch,
        0 pfnAppendMemAdvise = zeCommandListAppendMemAdvise,
        0 pfnAppendSignalEvent = zeCommandListAppendSignalEvent,
        0 pfnAppendWaitOnEvents = zeCommandListAppendWaitOnEvents,
        0 pfnAppendEventReset = zeCommandListAppendEventReset,
        0 pfnAppendLaunchKernel = zeCommandListAppendLaunchKernel,
        0 pfnAppendLaunchCooperativeKernel = zeCommandListAppendLaunchCooperativeKernel,
        6 pfnHostSynchronize = zeCommandListHostSynchronize,
        9 pfnGetDeviceHandle = zeCommandListGetDeviceHandle,
        9 pfnGetContextHandle = zeCommandListGetContextHandle,
        9 pfnGetOrdinal = zeCommandListGetOrdinal,
        9 pfnImmediateGetIndex = zeCommandListImmediateGetIndex,
        9 pfnIsImmediate = zeCommandListIsImmediate,
        14 pfnAppendLaunchKernelWithArguments = zeCommandListAppendLaunchKernelWithArguments,
    }
    command_list_exp: ze_command_list_exp_dditable_t {
        9 pfnImmediateAppendCommandListsExp = zeCommandListImmediateAppendCommandListsExp,
    }
    mem: ze_mem_dditable_t {
        0 pfnAllocShared = zeMemAllocShared,
        0 pfnAllocDevice = zeMemAllocDevice,
        0 pfnAllocHost = zeMemAllocHost,
        0 pfnFree = zeMemFree,
        0 pfnGetAllocProperties = zeMemGetAllocProperties,
        0 pfnGetAddressRange = zeMemGetAddressRange,
        0 pfnGetIpcHandle = zeMemGetIpcHandle,
        0 pfnOpenIpcHandle = zeMemOpenIpcHandle,
        0 pfnCloseIpcHandle = zeMemCloseIpcHandle,
        3 pfnFreeExt = zeMemFreeExt,
        6 pfnPutIpcHandle = zeMemPutIpcHandle,
    }
    mem_exp: ze_mem_exp_dditable_t {
        6 pfnGetIpcHandleFromFileDescriptorExp = zeMemGetIpcHandleFromFileDescriptorExp,
        6 pfnGetFileDescriptorFromIpcHandleExp = zeMemGetFileDescriptorFromIpcHandleExp,
    }
    fence: ze_fence_dditable_t {
        0 pfnCreate = zeFenceCreate,
        0 pfnDestroy = zeFenceDestroy,
        0 pfnHostSynchronize = zeFenceHostSynchronize,
        0 pfnQueryStatus = zeFenceQueryStatus,
        0 pfnReset = zeFenceReset,
    }
    event_pool: ze_event_pool_dditable_t {
        0 pfnCreate = zeEventPoolCreate,
        0 pfnDestroy = zeEventPoolDestroy,
        9 pfnGetContextHandle = zeEventPoolGetContextHandle,
        9 pfnGetFlags = zeEventPoolGetFlags,
    }
    event: ze_event_dditable_t {
        0 pfnCreate = zeEventCreate,
        0 pfnDestroy = zeEventDestroy,
        0 pfnHostSignal = zeEventHostSignal,
        0 pfnHostSynchronize = zeEventHostSynchronize,
        0 pfnQueryStatus = zeEventQueryStatus,
        0 pfnHostReset = zeEventHostReset,
        0 pfnQueryKernelTimestamp = zeEventQueryKernelTimestamp,
        9 pfnGetEventPool = zeEventGetEventPool,
        9 pfnGetSignalScope = zeEventGetSignalScope,
        9 pfnGetWaitScope = zeEventGetWaitScope,
    }
    module: ze_module_dditable_t {
        0 pfnCreate = zeModuleCreate,
        0 pfnDestroy = zeModuleDestroy,
        0 pfnDynamicLink = zeModuleDynamicLink,
        0 pfnGetNativeBinary = zeModuleGetNativeBinary,
        0 pfnGetGlobalPointer = zeModuleGetGlobalPointer,
        0 pfnGetKernelNames = zeModuleGetKernelNames,
        0 pfnGetProperties = zeModuleGetProperties,
        0 pfnGetFunctionPointer = zeModuleGetFunctionPointer,
    }
    module_build_log: ze_module_build_log_dditable_t {
        0 pfnDestroy = zeModuleBuildLogDestroy,
        0 pfnGetString = zeModuleBuildLogGetString,
    }
    kernel: ze_kernel_dditable_t {
        0 pfnCreate = zeKernelCreate,
        0 pfnDestroy = zeKernelDestroy,
        0 pfnSetCacheConfig = zeKernelSetCacheConfig,
        0 pfnSetGroupSize = zeKernelSetGroupSize,
        0 pfnSuggestGroupSize = zeKernelSuggestGroupSize,
        0 pfnSuggestMaxCooperativeGroupCount = zeKernelSuggestMaxCooperativeGroupCount,
        0 pfnSetArgumentValue = zeKernelSetArgumentValue,
        0 pfnSetIndirectAccess = zeKernelSetIndirectAccess,
        0 pfnGetIndirectAccess = zeKernelGetIndirectAccess,
        0 pfnGetSourceAttributes = zeKernelGetSourceAttributes,
        0 pfnGetProperties = zeKernelGetProperties,
        0 pfnGetName = zeKernelGetName,
    }
    kernel_exp: ze_kernel_exp_dditable_t {
        1 pfnSetGlobalOffsetExp = zeKernelSetGlobalOffsetExp,
    }
    physical_mem: ze_physical_mem_dditable_t {
        0 pfnCreate = zePhysicalMemCreate,
        0 pfnDestroy = zePhysicalMemDestroy,
    }
    virtual_mem: ze_virtual_mem_dditable_t {
        0 pfnReserve = zeVirtualMemReserve,
        0 pfnFree = zeVirtualMemFree,
        0 pfnQueryPageSize = zeVirtualMemQueryPageSize,
        0 pfnMap = zeVirtualMemMap,
        0 pfnUnmap = zeVirtualMemUnmap,
        0 pfnSetAccessAttribute = zeVirtualMemSetAccessAttribute,
        0 pfnGetAccessAttribute = zeVirtualMemGetAccessAttribute,
    }
    sysman_device: zes_device_dditable_t {
        0 pfnGetProperties = zesDeviceGetProperties,
        0 pfnEnumMemoryModules = zesDeviceEnumMemoryModules,
        5 pfnGet = zesDeviceGet,
    }
    sysman_driver_exp: zes_driver_exp_dditable_t {
        9 pfnGetDeviceByUuidExp = zesDriverGetDeviceByUuidExp,
    }
    sysman_memory: zes_memory_dditable_t {
        0 pfnGetProperties = zesMemoryGetProperties,
        0 pfnGetState = zesMemoryGetState,
    }
}
