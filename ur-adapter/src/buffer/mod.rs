//! Buffers and sub-buffers.

mod commands;
mod foreign;
mod rect;

use std::ptr::NonNull;

use ur_context::MigratingBuffer;
use ur_sys::*;

pub(crate) use self::commands::{copy, fill, map, read, unmap, write};
pub(crate) use self::rect::{BoxCopy, End, Side, copy_rect, read_rect, region, write_rect};
use crate::abi::{Failure, Info, Object, Out, Owned, Result, check_flags, ensure, handled};
use crate::context::{Context, ownership};
use crate::device::Device;

pub(crate) struct Buffer {
    pub(crate) core: MigratingBuffer,
    flags: ur_mem_flags_t,
    context: Owned<Context>,
}

handled!(Buffer, ur_mem_handle_t_);

const WITH_HOST_POINTER: u32 = UR_MEM_FLAG_USE_HOST_POINTER | UR_MEM_FLAG_ALLOC_COPY_HOST_POINTER;
const RESTRICTIONS: u32 = UR_MEM_FLAG_READ_ONLY | UR_MEM_FLAG_WRITE_ONLY;

pub(crate) fn create(
    context: &Object<Context>,
    flags: ur_mem_flags_t,
    size: usize,
    properties: Option<&ur_buffer_properties_t>,
    mut created: Out<ur_mem_handle_t>,
) -> Result {
    check_flags(flags, UR_MEM_FLAGS_MASK)?;
    ensure(size > 0 && size <= isize::MAX as usize, UR_RESULT_ERROR_INVALID_BUFFER_SIZE, "the size is 0 or too large")?;
    let host = properties.and_then(|properties| NonNull::new(properties.pHost.cast::<u8>()));
    // As for Intel's adapters, a host pointer gives the first bytes even if no flag says so.
    let lacks_pointer = host.is_none() && flags & WITH_HOST_POINTER != 0;
    ensure(!lacks_pointer, UR_RESULT_ERROR_INVALID_HOST_PTR, "the flags ask for a host pointer, and there is none")?;
    // SAFETY: The caller's contract: the host memory has `size` bytes, and outlives a buffer that is told to use it.
    let core = unsafe {
        match host {
            None => MigratingBuffer::new(&context.core, size),
            Some(host) if flags & UR_MEM_FLAG_USE_HOST_POINTER != 0 => {
                MigratingBuffer::mirroring(&context.core, host, size)
            }
            Some(host) => MigratingBuffer::from_bytes(&context.core, std::slice::from_raw_parts(host.as_ptr(), size)),
        }
    }?;
    created.set(Object::create(Buffer { core, flags, context: context.hold() }))
}

pub(crate) fn partition(
    buffer: &Object<Buffer>,
    flags: ur_mem_flags_t,
    how: ur_buffer_create_type_t,
    region: &ur_buffer_region_t,
    mut created: Out<ur_mem_handle_t>,
) -> Result {
    check_flags(flags, UR_MEM_FLAGS_MASK)?;
    ensure(how == UR_BUFFER_CREATE_TYPE_REGION, UR_RESULT_ERROR_INVALID_ENUMERATION, "a buffer divides by region")?;
    let asked = flags & (RESTRICTIONS | UR_MEM_FLAG_READ_WRITE);
    let allowed = buffer.flags & RESTRICTIONS == 0 || asked & !buffer.flags == 0;
    ensure(allowed, UR_RESULT_ERROR_INVALID_VALUE, "a sub-buffer cannot allow more than its buffer")?;
    let core = buffer.core.slice(region.origin..region.origin.saturating_add(region.size)).map_err(|error| {
        Failure::from(error).recode(UR_RESULT_ERROR_INVALID_SIZE, UR_RESULT_ERROR_INVALID_BUFFER_SIZE)
    })?;
    let flags = flags | buffer.flags & RESTRICTIONS;
    created.set(Object::create(Buffer { core, flags, context: buffer.context.hold() }))
}

pub(crate) fn get_native_handle(
    buffer: &Object<Buffer>,
    device: Option<&Object<Device>>,
    mut native: Out<ur_native_handle_t>,
) -> Result {
    let device = device.map_or(&buffer.context.core.devices()[0], |device| &device.core);
    native.set(buffer.core.move_to(device)?.as_ptr() as usize)
}

pub(crate) fn create_with_native_handle(
    native: ur_native_handle_t,
    context: &Object<Context>,
    properties: Option<&ur_mem_native_properties_t>,
    mut created: Out<ur_mem_handle_t>,
) -> Result {
    let start = NonNull::new(native as *mut u8).ok_or_else(Failure::null_handle)?;
    let ownership = ownership(properties.map(|properties| properties.isNativeHandleOwned));
    // SAFETY: The caller's contract: the allocation outlives the buffer, or is handed over.
    let core = unsafe { MigratingBuffer::adopt(&context.core, start, ownership) }?;
    created.set(Object::create(Buffer { core, flags: UR_MEM_FLAG_READ_WRITE, context: context.hold() }))
}

pub(crate) fn get_info(buffer: &Object<Buffer>, name: ur_mem_info_t, info: Info) -> Result {
    match name {
        UR_MEM_INFO_SIZE => info.value(buffer.core.size()),
        UR_MEM_INFO_CONTEXT => info.value(buffer.context.handle()),
        UR_MEM_INFO_REFERENCE_COUNT => info.value(buffer.references()),
        _ => info.unknown(name),
    }
}
