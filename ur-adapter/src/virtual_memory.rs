//! Reserved addresses, and the physical memory that is mapped into them.

use std::ffi::c_void;

use ur_context::MemoryAccess;
use ur_sys::*;

use crate::abi::{Info, Memory, Object, Out, Owned, Result, check_flags, ensure, handled};
use crate::context::Context;
use crate::device::Device;

pub(crate) struct PhysicalMemory {
    pub(crate) core: ur_context::PhysicalMemory,
    device: Owned<Device>,
    context: Owned<Context>,
}

handled!(PhysicalMemory, ur_physical_mem_handle_t_);

impl PhysicalMemory {
    pub(crate) fn register(
        core: ur_context::PhysicalMemory,
        context: &Object<Context>,
        device: &Object<Device>,
    ) -> ur_physical_mem_handle_t {
        Object::create(Self { core, device: device.hold(), context: context.hold() })
    }
}

fn access(flags: ur_virtual_mem_access_flags_t) -> Result<MemoryAccess> {
    check_flags(flags, UR_VIRTUAL_MEM_ACCESS_FLAGS_MASK)?;
    Ok(if flags & UR_VIRTUAL_MEM_ACCESS_FLAG_READ_WRITE != 0 {
        MemoryAccess::ReadWrite
    } else if flags & UR_VIRTUAL_MEM_ACCESS_FLAG_READ_ONLY != 0 {
        MemoryAccess::ReadOnly
    } else {
        MemoryAccess::None
    })
}

/// Without a device, the answer suits every device of the context.
pub(crate) fn granularity_get_info(
    context: &Object<Context>,
    device: Option<&Object<Device>>,
    size: usize,
    name: ur_virtual_mem_granularity_info_t,
    info: Info,
) -> Result {
    if name > UR_VIRTUAL_MEM_GRANULARITY_INFO_RECOMMENDED {
        return info.unknown(name);
    }
    let mut largest = 0;
    for device in device.map_or(context.core.devices(), |device| std::slice::from_ref(&device.core)) {
        largest = context.core.page_size(device, size.max(1))?.max(largest);
    }
    info.value(largest)
}

pub(crate) fn reserve(
    context: &Object<Context>,
    hint: *const c_void,
    size: usize,
    mut start: Out<*mut c_void>,
) -> Result {
    start.set(context.core.reserve_virtual(hint.cast(), size)?.as_ptr().cast())
}

pub(crate) fn free(context: &Object<Context>, Memory(start): Memory, size: usize) -> Result {
    // SAFETY: The caller's contract: nothing uses the range any more.
    Ok(unsafe { context.core.free_virtual(start, size) }?)
}

pub(crate) fn map(
    context: &Object<Context>,
    Memory(start): Memory,
    size: usize,
    physical: &Object<PhysicalMemory>,
    offset: usize,
    flags: ur_virtual_mem_access_flags_t,
) -> Result {
    // SAFETY: The caller's contract: it has reserved the range.
    Ok(unsafe { context.core.map_virtual(start, size, &physical.core, offset, access(flags)?) }?)
}

pub(crate) fn unmap(context: &Object<Context>, Memory(start): Memory, size: usize) -> Result {
    // SAFETY: The caller's contract: nothing uses the range any more.
    Ok(unsafe { context.core.unmap_virtual(start, size) }?)
}

pub(crate) fn set_access(
    context: &Object<Context>,
    Memory(start): Memory,
    size: usize,
    flags: ur_virtual_mem_access_flags_t,
) -> Result {
    // SAFETY: The caller's contract: nothing still needs the old access.
    Ok(unsafe { context.core.set_virtual_access(start, size, access(flags)?) }?)
}

pub(crate) fn get_info(
    context: &Object<Context>,
    Memory(start): Memory,
    size: usize,
    name: ur_virtual_mem_info_t,
    info: Info,
) -> Result {
    if name != UR_VIRTUAL_MEM_INFO_ACCESS_MODE {
        return info.unknown(name);
    }
    info.value(match context.core.virtual_access(start, size)?.0 {
        MemoryAccess::ReadWrite => UR_VIRTUAL_MEM_ACCESS_FLAG_READ_WRITE,
        MemoryAccess::ReadOnly => UR_VIRTUAL_MEM_ACCESS_FLAG_READ_ONLY,
        // The SYCL runtime takes only an empty set of flags for no access.
        _ => 0,
    })
}

pub(crate) fn create_physical(
    context: &Object<Context>,
    device: &Object<Device>,
    size: usize,
    properties: Option<&ur_physical_mem_properties_t>,
    mut created: Out<ur_physical_mem_handle_t>,
) -> Result {
    let flags = properties.map_or(0, |properties| properties.flags);
    check_flags(flags, UR_PHYSICAL_MEM_FLAGS_MASK)?;
    let whole_pages = size > 0 && size.is_multiple_of(context.core.page_size(&device.core, size)?);
    ensure(whole_pages, UR_RESULT_ERROR_INVALID_SIZE, "the size is no multiple of the granularity")?;
    let core = match flags & UR_PHYSICAL_MEM_FLAG_ENABLE_IPC {
        0 => ur_context::PhysicalMemory::new(&context.core, &device.core, size),
        _ => ur_context::PhysicalMemory::exportable(&context.core, &device.core, size),
    };
    created.set(PhysicalMemory::register(core?, context, device))
}

pub(crate) fn get_physical_info(memory: &Object<PhysicalMemory>, name: ur_physical_mem_info_t, info: Info) -> Result {
    match name {
        UR_PHYSICAL_MEM_INFO_CONTEXT => info.value(memory.context.handle()),
        UR_PHYSICAL_MEM_INFO_DEVICE => info.value(memory.device.handle()),
        UR_PHYSICAL_MEM_INFO_SIZE => info.value(memory.core.size()),
        UR_PHYSICAL_MEM_INFO_PROPERTIES => info.value(ur_physical_mem_properties_t {
            stype: UR_STRUCTURE_TYPE_PHYSICAL_MEM_PROPERTIES,
            flags: if memory.core.is_exportable() { UR_PHYSICAL_MEM_FLAG_ENABLE_IPC } else { 0 },
            ..Default::default()
        }),
        UR_PHYSICAL_MEM_INFO_REFERENCE_COUNT => info.value(memory.references()),
        _ => info.unknown(name),
    }
}
