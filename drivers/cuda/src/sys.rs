//! The part of the CUDA driver API that this crate calls, resolved from `libcuda.so.1` at run time.
//!
//! Names, signatures and values are those of `cuda.h` 12.9, with each call's versioned symbol spelled out.

use std::ffi::{c_char, c_int, c_uint, c_void};

use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};
use zectx_front::{Address, Error, Result};

/// A context, stream, event, module, function, linker or physical allocation. CUDA lets any thread use them.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[repr(transparent)]
pub(crate) struct Handle(usize);

impl Handle {
    pub(crate) const NULL: Self = Self(0);
}

/// `CUresult`.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
#[must_use]
pub(crate) struct Status(pub(crate) c_uint);

impl Status {
    pub(crate) const NOT_FOUND: Self = Self(500);

    /// The Level Zero result that means the same.
    #[inline]
    pub(crate) fn check(self) -> Result {
        Err(match self.0 {
            0 => return Ok(()),
            1 | 400 | 712 | 713 => Error::INVALID_ARGUMENT,
            2 => Error::OUT_OF_DEVICE_MEMORY,
            // Not initialised, as in a forked child, or already shut down.
            3 | 4 => Error::UNINITIALIZED,
            46 => Error::NOT_AVAILABLE,
            200 | 209 | 300 => Error::INVALID_NATIVE_BINARY,
            218 | 221 | 222 => Error::MODULE_BUILD_FAILURE,
            217 | 801 => Error::UNSUPPORTED_FEATURE,
            600 => Error::NOT_READY,
            701 | 720 => Error::INVALID_GROUP_SIZE_DIMENSION,
            // Faults of the device or a kernel, after which the process can do no more with CUDA.
            214 | 220 | 226 | 700 | 702 | 709 | 710 | 714..=719 | 721 => Error::DEVICE_LOST,
            800 => Error::INSUFFICIENT_PERMISSIONS,
            _ => Error::UNKNOWN,
        })
    }
}

/// Runs a call that has one output.
pub(crate) fn output<T: Default>(call: impl FnOnce(*mut T) -> Status) -> Result<T> {
    let mut value = T::default();
    call(&raw mut value).check()?;
    Ok(value)
}

/// `CUdevice_attribute`.
#[derive(Clone, Copy)]
#[repr(u32)]
pub(crate) enum DeviceAttribute {
    MaxThreadsPerBlock = 1,
    MaxBlockX = 2,
    MaxBlockY = 3,
    MaxBlockZ = 4,
    MaxGridX = 5,
    MaxGridY = 6,
    MaxGridZ = 7,
    MaxSharedMemoryPerBlock = 8,
    WarpSize = 10,
    ClockKilohertz = 13,
    Multiprocessors = 16,
    Integrated = 18,
    EccEnabled = 32,
    PciBus = 33,
    PciDevice = 34,
    L2CacheSize = 38,
    PciDomain = 50,
    ConcurrentManagedAccess = 89,
    DmaBufSupported = 124,
}

pub(crate) const DEVICE_CPU: c_int = -1;
pub(crate) const STREAM_NON_BLOCKING: c_uint = 1;
pub(crate) const EVENT_BLOCKING_SYNC: c_uint = 1;
pub(crate) const EVENT_DISABLE_TIMING: c_uint = 2;
/// `PORTABLE | DEVICEMAP`, which are the same bits for allocation and registration.
pub(crate) const HOST_FOR_ALL_DEVICES: c_uint = 3;
pub(crate) const MEM_ATTACH_GLOBAL: c_uint = 1;
pub(crate) const IPC_LAZY_ENABLE_PEER_ACCESS: c_uint = 1;
pub(crate) const RANGE_HANDLE_DMA_BUF: c_uint = 1;
pub(crate) const POINTER_ATTRIBUTE_MEMORY_TYPE: c_uint = 2;
pub(crate) const MEMORY_TYPE_UNIFIED: c_uint = 4;
pub(crate) const ADVISE_SET_READ_MOSTLY: c_uint = 1;
pub(crate) const ADVISE_UNSET_READ_MOSTLY: c_uint = 2;
pub(crate) const ADVISE_SET_PREFERRED_LOCATION: c_uint = 3;
pub(crate) const ADVISE_UNSET_PREFERRED_LOCATION: c_uint = 4;
pub(crate) const ALLOCATION_TYPE_PINNED: c_uint = 1;
pub(crate) const LOCATION_TYPE_DEVICE: c_uint = 1;
pub(crate) const GRANULARITY_MINIMUM: c_uint = 0;
pub(crate) const ACCESS_NONE: c_uint = 0;
pub(crate) const ACCESS_READ: c_uint = 1;
pub(crate) const ACCESS_READ_WRITE: c_uint = 3;
pub(crate) const JIT_ERROR_LOG_BUFFER: c_uint = 5;
pub(crate) const JIT_ERROR_LOG_BUFFER_SIZE: c_uint = 6;
pub(crate) const JIT_INPUT_CUBIN: c_uint = 0;
pub(crate) const JIT_INPUT_PTX: c_uint = 1;
pub(crate) const JIT_INPUT_FATBINARY: c_uint = 2;
pub(crate) const FUNCTION_MAX_THREADS: c_uint = 0;
pub(crate) const FUNCTION_SHARED_BYTES: c_uint = 1;
pub(crate) const FUNCTION_LOCAL_BYTES: c_uint = 3;

/// `CUipcMemHandle`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct IpcMemHandle(pub(crate) [u8; 64]);

/// One half of `CUDA_MEMCPY2D`.
#[derive(Default)]
#[repr(C)]
pub(crate) struct Plane {
    pub(crate) x: usize,
    pub(crate) y: usize,
    pub(crate) memory_type: c_uint,
    pub(crate) host: Address,
    pub(crate) device: Address,
    pub(crate) array: Handle,
    pub(crate) pitch: usize,
}

/// `CUDA_MEMCPY2D`.
#[repr(C)]
pub(crate) struct Copy2d {
    pub(crate) source: Plane,
    pub(crate) destination: Plane,
    pub(crate) width: usize,
    pub(crate) height: usize,
}

/// `CUmemAllocationProp`.
#[derive(Default)]
#[repr(C)]
pub(crate) struct AllocationProperties {
    pub(crate) kind: c_uint,
    pub(crate) handle_types: c_uint,
    pub(crate) location_type: c_uint,
    pub(crate) device: c_int,
    pub(crate) windows_metadata: usize,
    pub(crate) flags: [u8; 8],
}

/// `CUmemAccessDesc`.
#[repr(C)]
pub(crate) struct AccessDesc {
    pub(crate) location_type: c_uint,
    pub(crate) device: c_int,
    pub(crate) flags: c_uint,
}

macro_rules! calls {
    ($($name:ident($($argument:ty),*);)*) => {
        /// The calls. A `CUdevice` is a `c_int`, and a `CUdeviceptr` or a host buffer is an [`Address`].
        #[allow(non_snake_case)]
        pub(crate) struct Calls {
            $(pub(crate) $name: unsafe extern "C" fn($($argument),*) -> Status,)*
        }

        impl Calls {
            fn resolve(library: &Library) -> std::result::Result<Self, &'static str> {
                // SAFETY: Each type is the one that `cuda.h` gives the symbol, and the library is never closed.
                unsafe { Ok(Self { $($name: *library.get(stringify!($name)).map_err(|_| stringify!($name))?,)* }) }
            }
        }
    };
}

calls! {
    cuInit(c_uint);
    cuDriverGetVersion(*mut c_int);
    cuGetErrorString(Status, *mut *const c_char);
    cuDeviceGetCount(*mut c_int);
    cuDeviceGet(*mut c_int, c_int);
    cuDeviceGetName(*mut c_char, c_int, c_int);
    cuDeviceGetUuid_v2(*mut [u8; 16], c_int);
    cuDeviceTotalMem_v2(*mut usize, c_int);
    cuDeviceGetAttribute(*mut c_int, DeviceAttribute, c_int);
    cuDeviceCanAccessPeer(*mut c_int, c_int, c_int);
    cuDevicePrimaryCtxRetain(*mut Handle, c_int);
    cuCtxGetCurrent(*mut Handle);
    cuCtxSetCurrent(Handle);
    cuCtxSynchronize();
    cuCtxEnablePeerAccess(Handle, c_uint);
    cuCtxGetStreamPriorityRange(*mut c_int, *mut c_int);

    cuMemGetInfo_v2(*mut usize, *mut usize);
    cuMemAlloc_v2(*mut Address, usize);
    cuMemAllocManaged(*mut Address, usize, c_uint);
    cuMemFree_v2(Address);
    cuMemHostAlloc(*mut Address, usize, c_uint);
    cuMemFreeHost(Address);
    cuMemHostRegister_v2(Address, usize, c_uint);
    cuMemHostUnregister(Address);
    cuPointerGetAttributes(c_uint, *mut c_uint, *mut *mut c_void, Address);
    cuMemGetHandleForAddressRange(*mut c_int, Address, usize, c_uint, u64);
    cuIpcGetMemHandle(*mut IpcMemHandle, Address);
    cuIpcOpenMemHandle_v2(*mut Address, IpcMemHandle, c_uint);
    cuIpcCloseMemHandle(Address);
    cuMemGetAllocationGranularity(*mut usize, *const AllocationProperties, c_uint);
    cuMemAddressReserve(*mut Address, usize, usize, Address, u64);
    cuMemAddressFree(Address, usize);
    cuMemCreate(*mut Handle, usize, *const AllocationProperties, u64);
    cuMemRelease(Handle);
    cuMemMap(Address, usize, usize, Handle, u64);
    cuMemUnmap(Address, usize);
    cuMemSetAccess(Address, usize, *const AccessDesc, usize);

    cuMemcpyAsync(Address, Address, usize, Handle);
    cuMemcpy2DAsync_v2(*const Copy2d, Handle);
    cuMemsetD8Async(Address, u8, usize, Handle);
    cuMemsetD16Async(Address, u16, usize, Handle);
    cuMemsetD32Async(Address, u32, usize, Handle);
    cuMemPrefetchAsync(Address, usize, c_int, Handle);
    cuMemAdvise(Address, usize, c_uint, c_int);

    cuStreamCreateWithPriority(*mut Handle, c_uint, c_int);
    cuStreamDestroy_v2(Handle);
    cuStreamQuery(Handle);
    cuStreamSynchronize(Handle);
    cuStreamWaitEvent(Handle, Handle, c_uint);
    cuEventCreate(*mut Handle, c_uint);
    cuEventDestroy_v2(Handle);
    cuEventRecord(Handle, Handle);
    cuEventQuery(Handle);
    cuEventSynchronize(Handle);

    cuLinkCreate_v2(c_uint, *mut c_uint, *mut usize, *mut Handle);
    cuLinkAddData_v2(Handle, c_uint, *mut u8, usize, *const c_char, c_uint, *mut c_uint, *mut usize);
    cuLinkComplete(Handle, *mut *const u8, *mut usize);
    cuLinkDestroy(Handle);
    cuModuleLoadData(*mut Handle, *const u8);
    cuModuleUnload(Handle);
    cuModuleGetFunction(*mut Handle, Handle, *const c_char);
    cuModuleGetGlobal_v2(*mut Address, *mut usize, Handle, *const c_char);
    cuModuleGetFunctionCount(*mut c_uint, Handle);
    cuModuleEnumerateFunctions(*mut Handle, c_uint, Handle);
    cuFuncGetName(*mut *const c_char, Handle);
    cuFuncGetAttribute(*mut c_int, c_uint, Handle);
    cuFuncGetParamInfo(Handle, usize, *mut usize, *mut usize);
    cuOccupancyMaxActiveBlocksPerMultiprocessor(*mut c_int, Handle, c_int, usize);
    cuLaunchKernel(Handle, u32, u32, u32, u32, u32, u32, u32, Handle, *mut *const u8, *mut *mut c_void);
    cuLaunchCooperativeKernel(Handle, u32, u32, u32, u32, u32, u32, u32, Handle, *mut *const u8);
}

impl Calls {
    /// Opens the library for the rest of the process.
    pub(crate) fn load() -> std::result::Result<Self, crate::OpenError> {
        // SAFETY: The library's initialisers only set up its own state.
        let library = unsafe { Library::open(Some("libcuda.so.1"), RTLD_NOW | RTLD_LOCAL) }.map_err(|error| {
            let error: &dyn std::error::Error = &error;
            crate::OpenError::NoLibrary(error.source().unwrap_or(error).to_string())
        })?;
        Self::resolve(&std::mem::ManuallyDrop::new(library)).map_err(crate::OpenError::TooOld)
    }
}
