//! The function for each slot, and the getters of the tables, which are the library's only exports. A slot without a
//! function refuses its call.

use std::collections::HashMap;
use std::ffi::c_void;
use std::{mem, ptr};

use ur_sys::*;

use crate::abi::{Failure, Slot, entry, guard, release, retain, unsupported};
use crate::adapter::{self, Adapter};
use crate::buffer::{self, Buffer};
use crate::command_buffer::{self, CommandBuffer};
use crate::context::{self, Context};
use crate::kernel::{self, Kernel};
use crate::pool::{self, Pool};
use crate::program::{self, Program};
use crate::queue::{self, Queue};
use crate::release::fill_table;
use crate::virtual_memory::{self, PhysicalMemory};
use crate::{device, enqueue, event, platform, sharing, usm};

#[cfg(test)]
pub(crate) type Getter = unsafe extern "C" fn(ur_api_version_t, *mut c_void) -> ur_result_t;

/// The specification's name for the call in a slot: `("USMExp", "pfnImportExp")` gives `urUSMImportExp`.
pub(crate) fn call_name((table, slot): (&str, &str)) -> String {
    format!("ur{}{}", table.trim_end_matches("Exp"), slot.trim_start_matches("pfn"))
}

/// The function for each of these forms, as a layout names them.
pub(crate) fn functions_for(forms: impl Iterator<Item = &'static str>) -> Vec<*mut ()> {
    /// It reads no argument, so the C calling convention lets it stand for any call.
    extern "C" fn unknown_form() -> ur_result_t {
        Failure::unsupported_call().report(("", ""))
    }
    // SAFETY: The tables are nothing but function pointers, one for each entry of `SLOTS`.
    let current = unsafe { &*ptr::from_ref(&TABLES).cast::<[*mut (); SLOTS.len()]>() };
    let current = SLOTS.iter().map(|&(slot, _)| call_name(slot)).zip(current.iter().copied());
    let other = other_forms().into_iter().map(|(form, function)| (form.to_owned(), function));
    let known: HashMap<String, *mut ()> = current.chain(other).collect();
    forms.map(|form| known.get(form).copied().unwrap_or(unknown_form as *mut ())).collect()
}

/// Lists the calls that only other releases have, or have with another signature.
macro_rules! other_forms {
    ($($form:ident: $table:ident.$slot:ident = $function:expr,)*) => {
        pub(crate) fn other_forms() -> Vec<(&'static str, *mut ())> {
            vec![$({
                let function: layouts::$form = tables!(@slot $table $slot $function);
                // SAFETY: An optional function pointer is laid out as a pointer.
                (stringify!($form), unsafe { mem::transmute::<layouts::$form, *mut ()>(function) })
            },)*]
        }
    };
}

macro_rules! tables {
    ($($table:ident: $Table:ident, $getter:ident { $($slot:ident $(= $function:expr)?,)* })*) => {
        /// The functions as the bindings' release lays them out.
        pub(crate) static TABLES: ur_dditable_t = ur_dditable_t {
            $($table: $Table { $($slot: tables!(@slot $table $slot $($function)?),)* },)*
        };

        /// Each slot's field names, and whether its call is implemented.
        pub(crate) const SLOTS: &[((&str, &str), bool)] =
            &[$($(((stringify!($table), stringify!($slot)), !stringify!($($function)?).is_empty()),)*)*];

        #[cfg(test)]
        pub(crate) const GETTERS: &[(&str, Getter)] = &[$((stringify!($table), $getter),)*];

        $(
            #[unsafe(no_mangle)]
            pub(crate) unsafe extern "C" fn $getter(version: ur_api_version_t, table: *mut c_void) -> ur_result_t {
                // SAFETY: The caller's contract.
                let fill = || unsafe { fill_table(stringify!($table), version, table.cast()) };
                guard(("Get", concat!(stringify!($table), "ProcAddrTable")), fill)
            }
        )*
    };
    (@slot $table:ident $slot:ident $($function:expr)?) => {{
        struct This;
        impl Slot for This {
            const FIELDS: (&str, &str) = (stringify!($table), stringify!($slot));
        }
        tables!(@pointer This $($function)?)
    }};
    (@pointer $Slot:ident) => { unsupported::<$Slot, _>() };
    (@pointer $Slot:ident $function:expr) => { entry::<$Slot, _, _, _>($function) };
}

tables! {
    Adapter: ur_adapter_dditable_t, urGetAdapterProcAddrTable {
        pfnGet = adapter::get,
        pfnRelease = release::<Adapter>,
        pfnRetain = retain::<Adapter>,
        pfnGetLastError = adapter::get_last_error,
        pfnGetInfo = adapter::get_info,
        pfnSetLoggerCallback = adapter::set_logger_callback,
        pfnSetLoggerCallbackLevel = adapter::set_logger_callback_level,
    }
    Platform: ur_platform_dditable_t, urGetPlatformProcAddrTable {
        pfnGet = platform::get,
        pfnGetInfo = platform::get_info,
        pfnGetNativeHandle = platform::get_native_handle,
        pfnCreateWithNativeHandle = platform::create_with_native_handle,
        pfnGetApiVersion = platform::get_api_version,
        pfnGetBackendOption = platform::get_backend_option,
    }
    Context: ur_context_dditable_t, urGetContextProcAddrTable {
        pfnCreate = context::create,
        pfnRetain = retain::<Context>,
        pfnRelease = release::<Context>,
        pfnGetInfo = context::get_info,
        pfnGetNativeHandle = context::get_native_handle,
        pfnCreateWithNativeHandle = context::create_with_native_handle,
        pfnSetExtendedDeleter = context::set_extended_deleter,
    }
    Event: ur_event_dditable_t, urGetEventProcAddrTable {
        pfnGetInfo = event::get_info,
        pfnGetProfilingInfo = event::get_profiling_info,
        pfnWait = event::wait,
        pfnRetain = event::retain,
        pfnRelease = event::release,
        pfnGetNativeHandle = event::get_native_handle,
        pfnCreateWithNativeHandle = event::create_with_native_handle,
        pfnSetCallback = event::set_callback,
    }
    EventExp: ur_event_exp_dditable_t, urGetEventExpProcAddrTable {
        pfnCreateExp = event::create_reusable,
    }
    Program: ur_program_dditable_t, urGetProgramProcAddrTable {
        pfnCreateWithIL = program::create_with_il,
        pfnCreateWithBinary = program::create_with_binary,
        pfnBuild = program::build,
        pfnCompile = program::compile,
        pfnLink = program::link,
        pfnRetain = retain::<Program>,
        pfnRelease = release::<Program>,
        pfnGetFunctionPointer = program::get_function_pointer,
        pfnGetGlobalVariablePointer = program::get_global_variable_pointer,
        pfnGetInfo = program::get_info,
        pfnGetBuildInfo = program::get_build_info,
        pfnSetSpecializationConstants = program::set_specialization_constants,
        pfnGetNativeHandle = program::get_native_handle,
        pfnCreateWithNativeHandle = program::create_with_native_handle,
    }
    ProgramExp: ur_program_exp_dditable_t, urGetProgramExpProcAddrTable {
        pfnDynamicLinkExp = program::link_dynamically,
        pfnBuildExp = program::build_for,
        pfnCompileExp = program::compile_for,
        pfnLinkExp = program::link_for,
    }
    Kernel: ur_kernel_dditable_t, urGetKernelProcAddrTable {
        pfnCreate = kernel::create,
        pfnGetInfo = kernel::get_info,
        pfnGetGroupInfo = kernel::get_group_info,
        pfnGetSubGroupInfo = kernel::get_sub_group_info,
        pfnRetain = retain::<Kernel>,
        pfnRelease = release::<Kernel>,
        pfnGetNativeHandle = kernel::get_native_handle,
        pfnCreateWithNativeHandle = kernel::create_with_native_handle,
        pfnGetSuggestedLocalWorkSize = kernel::get_suggested_local_work_size,
        pfnGetSuggestedLocalWorkSizeWithArgs = kernel::get_suggested_local_work_size_with_args,
        pfnSetExecInfo = kernel::set_exec_info,
        pfnSetSpecializationConstants,
        pfnSuggestMaxCooperativeGroupCount = kernel::suggest_max_cooperative_group_count,
    }
    Queue: ur_queue_dditable_t, urGetQueueProcAddrTable {
        pfnGetInfo = queue::get_info,
        pfnCreate = queue::create,
        pfnRetain = retain::<Queue>,
        pfnRelease = release::<Queue>,
        pfnGetNativeHandle = queue::get_native_handle,
        pfnCreateWithNativeHandle = queue::create_with_native_handle,
        pfnFinish = queue::finish,
        pfnFlush = queue::flush,
    }
    QueueExp: ur_queue_exp_dditable_t, urGetQueueExpProcAddrTable {
        pfnBeginGraphCaptureExp,
        pfnBeginCaptureIntoGraphExp,
        pfnEndGraphCaptureExp,
        pfnIsGraphCaptureEnabledExp = queue::is_capturing,
        pfnGetGraphExp,
    }
    Sampler: ur_sampler_dditable_t, urGetSamplerProcAddrTable {
        pfnCreate,
        pfnRetain,
        pfnRelease,
        pfnGetInfo,
        pfnGetNativeHandle,
        pfnCreateWithNativeHandle,
    }
    Mem: ur_mem_dditable_t, urGetMemProcAddrTable {
        pfnImageCreate,
        pfnBufferCreate = buffer::create,
        pfnRetain = retain::<Buffer>,
        pfnRelease = release::<Buffer>,
        pfnBufferPartition = buffer::partition,
        pfnGetNativeHandle = buffer::get_native_handle,
        pfnBufferCreateWithNativeHandle = buffer::create_with_native_handle,
        pfnImageCreateWithNativeHandle,
        pfnGetInfo = buffer::get_info,
        pfnImageGetInfo,
    }
    PhysicalMem: ur_physical_mem_dditable_t, urGetPhysicalMemProcAddrTable {
        pfnCreate = virtual_memory::create_physical,
        pfnRetain = retain::<PhysicalMemory>,
        pfnRelease = release::<PhysicalMemory>,
        pfnGetInfo = virtual_memory::get_physical_info,
    }
    Enqueue: ur_enqueue_dditable_t, urGetEnqueueProcAddrTable {
        pfnEventsWait = enqueue::marker,
        pfnEventsWaitWithBarrier = enqueue::barrier,
        pfnMemBufferRead = buffer::read,
        pfnMemBufferWrite = buffer::write,
        pfnMemBufferReadRect = buffer::read_rect,
        pfnMemBufferWriteRect = buffer::write_rect,
        pfnMemBufferCopy = buffer::copy,
        pfnMemBufferCopyRect = buffer::copy_rect,
        pfnMemBufferFill = buffer::fill,
        pfnMemImageRead,
        pfnMemImageWrite,
        pfnMemImageCopy,
        pfnMemBufferMap = buffer::map,
        pfnMemUnmap = buffer::unmap,
        pfnUSMFill = enqueue::fill,
        pfnUSMMemcpy = enqueue::copy,
        pfnUSMPrefetch = enqueue::prefetch,
        pfnUSMAdvise = enqueue::advise,
        pfnUSMFill2D,
        pfnUSMMemcpy2D = enqueue::copy_2d,
        pfnDeviceGlobalVariableWrite = program::write_global,
        pfnDeviceGlobalVariableRead = program::read_global,
        pfnReadHostPipe,
        pfnWriteHostPipe,
        pfnEventsWaitWithBarrierExt = enqueue::barrier_with,
    }
    EnqueueExp: ur_enqueue_exp_dditable_t, urGetEnqueueExpProcAddrTable {
        pfnKernelLaunchWithArgsExp = kernel::launch,
        pfnUSMDeviceAllocExp = usm::enqueue_device_alloc,
        pfnUSMSharedAllocExp = usm::enqueue_shared_alloc,
        pfnUSMHostAllocExp = usm::enqueue_host_alloc,
        pfnUSMFreeExp = usm::enqueue_free,
        pfnTimestampRecordingExp = enqueue::timestamp,
        pfnCommandBufferExp = command_buffer::enqueue,
        pfnHostTaskExp = enqueue::host_task,
        pfnNativeCommandExp,
        pfnGraphExp,
    }
    USM: ur_usm_dditable_t, urGetUSMProcAddrTable {
        pfnHostAlloc = usm::host_alloc,
        pfnDeviceAlloc = usm::device_alloc,
        pfnSharedAlloc = usm::shared_alloc,
        pfnFree = usm::free,
        pfnGetMemAllocInfo = usm::get_mem_alloc_info,
        pfnPoolCreate = pool::create,
        pfnPoolRetain = retain::<Pool>,
        pfnPoolRelease = release::<Pool>,
        pfnPoolGetInfo = pool::get_info,
    }
    USMExp: ur_usm_exp_dditable_t, urGetUSMExpProcAddrTable {
        pfnPoolCreateExp = pool::create_for_device,
        pfnPoolDestroyExp = pool::destroy,
        pfnPoolGetDefaultDevicePoolExp = pool::get_default,
        pfnPoolGetInfoExp = pool::get_figure,
        pfnPoolSetInfoExp = pool::set_figure,
        pfnPoolSetDevicePoolExp,
        pfnPoolGetDevicePoolExp,
        pfnPoolTrimToExp = pool::trim,
        pfnPitchedAllocExp,
        pfnContextMemcpyExp = usm::copy_now,
        pfnHostAllocUnregisterExp = sharing::release_host,
        pfnHostAllocRegisterExp = sharing::register_host,
        pfnImportExp = sharing::import_host,
        pfnReleaseExp = sharing::release_imported_host,
    }
    BindlessImagesExp: ur_bindless_images_exp_dditable_t, urGetBindlessImagesExpProcAddrTable {
        pfnUnsampledImageHandleDestroyExp,
        pfnSampledImageHandleDestroyExp,
        pfnImageAllocateExp,
        pfnImageFreeExp,
        pfnUnsampledImageCreateExp,
        pfnSampledImageCreateExp,
        pfnImageCopyExp,
        pfnImageGetInfoExp,
        pfnGetImageMemoryHandleTypeSupportExp,
        pfnGetImageUnsampledHandleSupportExp,
        pfnGetImageSampledHandleSupportExp,
        pfnMipmapGetLevelExp,
        pfnMipmapFreeExp,
        pfnImportExternalMemoryExp,
        pfnMapExternalArrayExp,
        pfnMapExternalLinearMemoryExp,
        pfnReleaseExternalMemoryExp,
        pfnFreeMappedLinearMemoryExp,
        pfnSupportsImportingHandleTypeExp,
        pfnImportExternalSemaphoreExp,
        pfnReleaseExternalSemaphoreExp,
        pfnWaitExternalSemaphoreExp,
        pfnSignalExternalSemaphoreExp,
    }
    CommandBufferExp: ur_command_buffer_exp_dditable_t, urGetCommandBufferExpProcAddrTable {
        pfnCreateExp = command_buffer::create,
        pfnRetainExp = retain::<CommandBuffer>,
        pfnReleaseExp = release::<CommandBuffer>,
        pfnFinalizeExp = command_buffer::finalize,
        pfnAppendKernelLaunchExp = command_buffer::launch_as_set,
        pfnAppendKernelLaunchWithArgsExp = command_buffer::launch,
        pfnAppendUSMMemcpyExp = command_buffer::copy,
        pfnAppendUSMFillExp = command_buffer::fill,
        pfnAppendMemBufferCopyExp = command_buffer::copy_buffer,
        pfnAppendMemBufferWriteExp = command_buffer::write_buffer,
        pfnAppendMemBufferReadExp = command_buffer::read_buffer,
        pfnAppendMemBufferCopyRectExp = command_buffer::copy_rect,
        pfnAppendMemBufferWriteRectExp = command_buffer::write_rect,
        pfnAppendMemBufferReadRectExp = command_buffer::read_rect,
        pfnAppendMemBufferFillExp = command_buffer::fill_buffer,
        pfnAppendUSMPrefetchExp = command_buffer::prefetch,
        pfnAppendUSMAdviseExp = command_buffer::advise,
        pfnAppendNativeCommandExp = command_buffer::native_command,
        pfnUpdateKernelLaunchExp = command_buffer::update,
        pfnUpdateSignalEventExp,
        pfnUpdateWaitEventsExp,
        pfnGetInfoExp = command_buffer::get_info,
        pfnGetNativeHandleExp = command_buffer::get_native_handle,
    }
    GraphExp: ur_graph_exp_dditable_t, urGetGraphExpProcAddrTable {
        pfnCreateExp,
        pfnInstantiateGraphExp,
        pfnDestroyExp,
        pfnExecutableGraphDestroyExp,
        pfnIsEmptyExp,
        pfnGetIdExp,
        pfnSetDestructionCallbackExp,
        pfnDumpContentsExp,
        pfnGetNativeHandleExp,
        pfnExecutableGraphGetNativeHandleExp,
    }
    IPCExp: ur_ipc_exp_dditable_t, urGetIPCExpProcAddrTable {
        pfnGetMemHandleExp = sharing::export,
        pfnPutMemHandleExp = sharing::put,
        pfnOpenMemHandleExp = sharing::open,
        pfnCloseMemHandleExp = sharing::close,
        pfnGetPhysMemHandleExp = sharing::export_physical,
        pfnPutPhysMemHandleExp = sharing::put_physical,
        pfnOpenPhysMemHandleExp = sharing::open_physical,
        pfnClosePhysMemHandleExp = sharing::close_physical,
        pfnGetEventHandleExp,
        pfnPutEventHandleExp,
        pfnOpenEventHandleExp,
    }
    MemoryExportExp: ur_memory_export_exp_dditable_t, urGetMemoryExportExpProcAddrTable {
        pfnAllocExportableMemoryExp,
        pfnFreeExportableMemoryExp,
        pfnExportMemoryHandleExp,
    }
    UsmP2PExp: ur_usm_p2p_exp_dditable_t, urGetUsmP2PExpProcAddrTable {
        pfnEnablePeerAccessExp = device::enable_peer_access,
        pfnDisablePeerAccessExp = device::disable_peer_access,
        pfnPeerAccessGetInfoExp = device::get_peer_info,
    }
    VirtualMem: ur_virtual_mem_dditable_t, urGetVirtualMemProcAddrTable {
        pfnGranularityGetInfo = virtual_memory::granularity_get_info,
        pfnReserve = virtual_memory::reserve,
        pfnFree = virtual_memory::free,
        pfnMap = virtual_memory::map,
        pfnUnmap = virtual_memory::unmap,
        pfnSetAccess = virtual_memory::set_access,
        pfnGetInfo = virtual_memory::get_info,
    }
    Device: ur_device_dditable_t, urGetDeviceProcAddrTable {
        pfnGet = device::get,
        pfnGetInfo = device::get_info,
        pfnRetain = device::retain,
        pfnRelease = device::release,
        pfnPartition = device::partition,
        pfnSelectBinary = device::select_binary,
        pfnGetNativeHandle = device::get_native_handle,
        pfnCreateWithNativeHandle = device::create_with_native_handle,
        pfnGetGlobalTimestamps = device::get_global_timestamps,
    }
    DeviceExp: ur_device_exp_dditable_t, urGetDeviceExpProcAddrTable {
        pfnWaitExp = device::wait,
    }
}

other_forms! {
    urKernelSetArgValue_2025_3_2: Kernel.pfnSetArgValue = kernel::set_value,
    urKernelSetArgLocal_2025_3_2: Kernel.pfnSetArgLocal = kernel::set_local,
    urKernelSetArgPointer_2025_3_2: Kernel.pfnSetArgPointer = kernel::set_pointer,
    urKernelSetArgMemObj_2025_3_2: Kernel.pfnSetArgMemObj = kernel::set_buffer,
    urEnqueueKernelLaunch_2025_3_2: Enqueue.pfnKernelLaunch = kernel::launch_as_set_with_list,
    urEnqueueKernelLaunch_2026_0_0: Enqueue.pfnKernelLaunch = kernel::launch_as_set,
    urProgramBuildExp_2025_3_2: ProgramExp.pfnBuildExp = program::build_without_flags,
    urProgramCompileExp_2025_3_2: ProgramExp.pfnCompileExp = program::compile_without_flags,
    urProgramLinkExp_2025_3_2: ProgramExp.pfnLinkExp = program::link_without_flags,
}
