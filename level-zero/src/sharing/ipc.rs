//! Handles and descriptors through which another process, or a network card, reaches a driver allocation.

use std::ffi::c_void;
use std::mem;
use std::os::fd::RawFd;
use std::ptr::{self, NonNull};

use super::Address;
use crate::sys::{self, ze_context_handle_t, ze_device_handle_t, ze_ipc_mem_handle_t, ze_result_t};
use crate::{Context, Device, Driver, Error, Result};

/// Intel's `zexMemGetIpcHandles` and `zexMemOpenIpcHandles`, for memory that lies on several tiles.
type GetHandles =
    unsafe extern "C" fn(ze_context_handle_t, *const c_void, *mut u32, *mut ze_ipc_mem_handle_t) -> ze_result_t;
type OpenHandles = unsafe extern "C" fn(
    ze_context_handle_t,
    ze_device_handle_t,
    u32,
    *mut ze_ipc_mem_handle_t,
    u32,
    *mut *mut c_void,
) -> ze_result_t;

/// Values of the loader's `zel_handle_type_t`.
const DEVICE_HANDLE: u32 = 1;
const CONTEXT_HANDLE: u32 = 2;

/// The driver's name for a whole allocation. It is plain bytes, and owns nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IpcHandle(pub [u8; sys::ZE_MAX_IPC_HANDLE_SIZE as usize]);

impl IpcHandle {
    /// The exporting process's file descriptor for the allocation, which Linux drivers put first.
    pub fn descriptor(&self) -> RawFd {
        let [a, b, c, d, ..] = self.0;
        RawFd::from_ne_bytes([a, b, c, d])
    }

    /// A copy that names the same allocation by another descriptor.
    #[must_use]
    pub fn with_descriptor(mut self, descriptor: RawFd) -> Self {
        self.0[..size_of::<RawFd>()].copy_from_slice(&descriptor.to_ne_bytes());
        self
    }

    fn raw(self) -> sys::ze_ipc_mem_handle_t {
        sys::ze_ipc_mem_handle_t { data: self.0.map(|byte| byte as _) }
    }
}

/// A handle taken from the driver, which dropping puts back.
#[derive(Debug)]
pub struct IpcExport {
    handle: IpcHandle,
    /// Intel's driver would close a later tile's descriptor, and still give its number out again. So such a handle is
    /// left for the free of the memory to release.
    is_of_later_tile: bool,
    context: Context,
}

impl IpcExport {
    /// Takes the handle of a driver allocation.
    ///
    /// # Errors
    ///
    /// `zeMemGetIpcHandle` fails.
    ///
    /// # Safety
    ///
    /// `base` is the start of an allocation of `context`, which outlives the result.
    pub unsafe fn new(context: &Context, base: NonNull<u8>) -> Result<Self> {
        let (api, mut raw) = (context.api(), sys::ze_ipc_mem_handle_t::default());
        // SAFETY: The caller vouches for `base`, and the output is writable.
        unsafe { call!(api.zeMemGetIpcHandle(context.raw(), base.as_ptr().cast(), &mut raw)) }?;
        Ok(Self::of_tile(context, 0, raw))
    }

    /// Takes a handle for each tile's part of a driver allocation, in the order of their addresses. The one that
    /// [`new`](Self::new) takes names only the first part.
    ///
    /// # Errors
    ///
    /// `zeMemGetIpcHandle` or `zexMemGetIpcHandles` fails.
    ///
    /// # Safety
    ///
    /// As [`new`](Self::new).
    pub unsafe fn of_each_tile(context: &Context, base: NonNull<u8>) -> Result<Vec<Self>> {
        const GET: &str = "zexMemGetIpcHandles";
        if let Some(get) = context.driver().extension_function(c"zexMemGetIpcHandles") {
            // SAFETY: This is the type that Intel's header gives the name.
            let get = unsafe { mem::transmute::<NonNull<c_void>, GetHandles>(get) };
            let (own, mut count) = (context.driver().unwrap_handle(CONTEXT_HANDLE, context.raw()), 0);
            // SAFETY: The caller vouches for `base`, and the count is writable.
            Error::check(&GET, unsafe { get(own, base.as_ptr().cast(), &mut count, ptr::null_mut()) })?;
            if count > 1 {
                let mut handles = vec![ze_ipc_mem_handle_t::default(); count as usize];
                // SAFETY: The caller vouches for `base`, and there is room for that many handles.
                Error::check(&GET, unsafe { get(own, base.as_ptr().cast(), &mut count, handles.as_mut_ptr()) })?;
                return Ok((0..).zip(handles).map(|(tile, raw)| Self::of_tile(context, tile, raw)).collect());
            }
        }
        // SAFETY: The caller's contract is the same.
        Ok(vec![unsafe { Self::new(context, base) }?])
    }

    fn of_tile(context: &Context, tile: u32, raw: ze_ipc_mem_handle_t) -> Self {
        Self {
            handle: IpcHandle(raw.data.map(|byte| byte as u8)),
            is_of_later_tile: tile > 0,
            context: context.clone(),
        }
    }

    /// The handle. Its descriptor is the driver's, and must not be closed.
    pub fn handle(&self) -> IpcHandle {
        self.handle
    }
}

impl Drop for IpcExport {
    fn drop(&mut self) {
        if self.is_of_later_tile {
            return;
        }
        let (context, handle) = (self.context.raw(), self.handle.raw());
        // SAFETY: The handle came from this context, and is put back once.
        let put = |api: &sys::Api| unsafe { call!(api.zeMemPutIpcHandle(context, handle)) };
        // A driver without this call releases the handle with the memory.
        self.context.release(|api| put(api).or_else(|error| if error.is_unsupported() { Ok(()) } else { Err(error) }));
    }
}

/// An exported allocation, mapped into this process until it is dropped.
#[derive(Debug)]
pub struct IpcMapping {
    base: Address,
    context: Context,
}

impl IpcMapping {
    /// Maps the allocation that a handle names, for a device. Intel's driver may close the descriptor of host memory.
    ///
    /// # Errors
    ///
    /// `zeMemOpenIpcHandle` fails, or the device is of another driver.
    ///
    /// # Safety
    ///
    /// The handle is one that a driver of this kind exported, and its descriptor is open in this process. No
    /// unfinished command uses the mapping when it is dropped.
    pub unsafe fn open(context: &Context, device: &Device, handle: IpcHandle) -> Result<Self> {
        let (api, device, mut base) = (context.api(), context.own(&"zeMemOpenIpcHandle", device)?, ptr::null_mut());
        // SAFETY: The caller vouches for the handle, and the output is writable.
        unsafe { call!(api.zeMemOpenIpcHandle(context.raw(), device, handle.raw(), 0, &mut base)) }?;
        Ok(Self { base: Address::from_driver(&"zeMemOpenIpcHandle", base)?, context: context.clone() })
    }

    /// Maps the parts that [`IpcExport::of_each_tile`] named, one after the other.
    ///
    /// # Errors
    ///
    /// The driver lacks `zexMemOpenIpcHandles`, that fails, or the device is of another driver.
    ///
    /// # Safety
    ///
    /// As [`open`](Self::open), for each handle.
    pub unsafe fn open_tiles(context: &Context, device: &Device, handles: &[IpcHandle]) -> Result<Self> {
        const OPEN: &str = "zexMemOpenIpcHandles";
        let driver = context.driver();
        let open = driver.extension_function(c"zexMemOpenIpcHandles");
        let open = open.ok_or_else(|| Error::new(&OPEN, sys::ZE_RESULT_ERROR_UNSUPPORTED_FEATURE))?;
        let device = driver.unwrap_handle(DEVICE_HANDLE, context.own(&OPEN, device)?);
        let own = driver.unwrap_handle(CONTEXT_HANDLE, context.raw());
        let (mut raw, mut base) = (Vec::from_iter(handles.iter().map(|handle| handle.raw())), ptr::null_mut());
        // SAFETY: This is the type that Intel's header gives the name, and the caller vouches for the handles.
        Error::check(&OPEN, unsafe {
            let open = mem::transmute::<NonNull<c_void>, OpenHandles>(open);
            open(own, device, raw.len() as u32, raw.as_mut_ptr(), 0, &mut base)
        })?;
        Ok(Self { base: Address::from_driver(&OPEN, base)?, context: context.clone() })
    }

    /// The allocation's first byte.
    pub fn base(&self) -> NonNull<u8> {
        self.base.0
    }
}

impl Drop for IpcMapping {
    fn drop(&mut self) {
        // SAFETY: The address came from opening a handle on this context, and is closed once.
        self.context.release(|api| unsafe { call!(api.zeMemCloseIpcHandle(self.context.raw(), self.base.raw())) });
    }
}

impl Context {
    /// The dma-buf descriptor of an allocation that was made [exportable](crate::AllocationRequest::exportable). The
    /// driver closes it when the memory is freed, so duplicate it and never close the original.
    ///
    /// # Errors
    ///
    /// `zeMemGetAllocProperties` fails.
    pub fn dma_buf_descriptor(&self, base: NonNull<u8>) -> Result<RawFd> {
        let mut export = tagged!(
            ze_external_memory_export_fd_t,
            ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_EXPORT_FD,
            flags: sys::ZE_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF,
            fd: -1
        );
        let mut properties = tagged!(
            ze_memory_allocation_properties_t,
            ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES,
            pNext: (&raw mut export).cast()
        );
        let (api, base) = (self.api(), base.as_ptr().cast());
        // SAFETY: The driver only looks the address up, and both structures are tagged and writable.
        unsafe { call!(api.zeMemGetAllocProperties(self.raw(), base, &mut properties, ptr::null_mut())) }?;
        match export.fd {
            ..0 => Err(Error::new(&"zeMemGetAllocProperties", sys::ZE_RESULT_ERROR_UNSUPPORTED_FEATURE)),
            descriptor => Ok(descriptor),
        }
    }
}

impl Driver {
    /// Whether memory can be shared with other processes.
    ///
    /// # Errors
    ///
    /// `zeDriverGetIpcProperties` fails.
    pub fn shares_memory(&self) -> Result<bool> {
        let (api, mut found) =
            (self.api(), tagged!(ze_driver_ipc_properties_t, ZE_STRUCTURE_TYPE_DRIVER_IPC_PROPERTIES));
        // SAFETY: The handle is live, and the structure is the one that the call fills.
        unsafe { call!(api.zeDriverGetIpcProperties(self.raw(), &mut found)) }?;
        Ok(found.flags & sys::ZE_IPC_PROPERTY_FLAG_MEMORY != 0)
    }
}
