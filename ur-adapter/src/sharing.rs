//! Memory that is shared with other processes, and host memory that the driver is told about.
//!
//! Callers name each of these by a pointer, so a context keeps the guards that `ur-context` gives under those pointers.

use std::collections::BTreeMap;
use std::ffi::c_void;

use process_sync::{Mutex, MutexGuard, ranks};
use ur_context::{ImportedHost, IpcHandle, IpcMemory};
use ur_sys::*;

use crate::abi::{Failure, Memory, Object, Out, Released, Result, check_flags, ensure, release};
use crate::context::Context;
use crate::device::Device;
use crate::virtual_memory::PhysicalMemory;

pub(crate) struct Registry(Mutex<Guards>);

#[derive(Default)]
struct Guards {
    /// Exported physical memory and the bytes of its handle, by their address.
    physical: BTreeMap<usize, (ur_context::PhysicalMemory, Vec<u8>)>,
    /// One handle may be opened several times, at one address.
    opened: BTreeMap<usize, Vec<IpcMemory>>,
    imports: BTreeMap<usize, ImportedHost>,
}

impl Default for Registry {
    fn default() -> Self {
        Self(Mutex::new(ranks::ADAPTER_OBJECT, Guards::default()))
    }
}

fn guards(context: &Object<Context>) -> Result<MutexGuard<'_, Guards>> {
    context.check_process()?;
    Ok(context.shared.0.lock())
}

fn unknown(what: &'static str) -> Failure {
    Failure::new(UR_RESULT_ERROR_INVALID_VALUE, what)
}

pub(crate) fn export(
    context: &Object<Context>,
    Memory(block): Memory,
    mut data: Out<*mut c_void>,
    mut size: Out<usize>,
) -> Result {
    // SAFETY: The caller's contract: it means to share this memory.
    let bytes = unsafe { context.core.lend_ipc_handle(block) }?;
    size.set(bytes.len())?;
    data.set(bytes.as_ptr().cast())
}

pub(crate) fn put(context: &Object<Context>, Memory(data): Memory) -> Result {
    Ok(context.core.put_ipc_handle(data)?)
}

pub(crate) fn open(
    context: &Object<Context>,
    device: &Object<Device>,
    Memory(data): Memory,
    size: usize,
    mut opened: Out<*mut c_void>,
) -> Result {
    ensure(size == IpcHandle::SIZE, UR_RESULT_ERROR_INVALID_VALUE, "the handle has not the size of one of zectx's")?;
    // SAFETY: The caller's contract.
    let handle = IpcHandle::from_bytes(unsafe { std::slice::from_raw_parts(data, size) })?;
    let memory = context.core.open_ipc(&device.core, &handle)?;
    let address = memory.as_ptr();
    guards(context)?.opened.entry(address.addr()).or_default().push(memory);
    opened.set(address.cast())
}

pub(crate) fn close(context: &Object<Context>, Memory(address): Memory) -> Result {
    let mut guards = guards(context)?;
    let openings =
        guards.opened.get_mut(&address.addr()).ok_or_else(|| unknown("no handle is open at this address"))?;
    let closing = openings.pop();
    if openings.is_empty() {
        guards.opened.remove(&address.addr());
    }
    drop((guards, closing));
    Ok(())
}

pub(crate) fn export_physical(
    context: &Object<Context>,
    memory: &Object<PhysicalMemory>,
    mut data: Out<*mut c_void>,
    mut size: Out<usize>,
) -> Result {
    ensure(memory.core.is_exportable(), UR_RESULT_ERROR_INVALID_ARGUMENT, "the memory was made without ENABLE_IPC")?;
    let mut bytes = memory.core.ipc_handle()?;
    let (address, length) = (bytes.as_mut_ptr(), bytes.len());
    guards(context)?.physical.insert(address.addr(), (memory.core.clone(), bytes));
    size.set(length)?;
    data.set(address.cast())
}

pub(crate) fn put_physical(context: &Object<Context>, Memory(data): Memory) -> Result {
    let export = guards(context)?.physical.remove(&data.addr());
    export.map(drop).ok_or_else(|| unknown("this context has no such handle out"))
}

pub(crate) fn open_physical(
    context: &Object<Context>,
    device: &Object<Device>,
    Memory(data): Memory,
    size: usize,
    mut opened: Out<ur_physical_mem_handle_t>,
) -> Result {
    // SAFETY: The caller's contract.
    let handle = unsafe { std::slice::from_raw_parts(data, size) };
    let core = ur_context::PhysicalMemory::open_ipc(&context.core, &device.core, handle)?;
    opened.set(PhysicalMemory::register(core, context, device))
}

pub(crate) fn close_physical(_: &Object<Context>, memory: Released<PhysicalMemory>) -> Result {
    release(memory)
}

pub(crate) fn register_host(
    context: &Object<Context>,
    Memory(start): Memory,
    size: usize,
    properties: Option<&ur_exp_usm_host_alloc_register_properties_t>,
) -> Result {
    check_flags(properties.map_or(0, |given| given.flags), UR_EXP_USM_HOST_ALLOC_REGISTER_FLAGS_MASK)?;
    ensure(size > 0, UR_RESULT_ERROR_INVALID_VALUE, "the range is empty")?;
    // SAFETY: The caller's contract: the memory stays valid until it is released.
    let imported = unsafe { context.core.import_host(start, size) }?;
    guards(context)?.imports.insert(start.addr(), imported);
    Ok(())
}

pub(crate) fn release_host(context: &Object<Context>, Memory(start): Memory) -> Result {
    let imported = guards(context)?.imports.remove(&start.addr());
    imported.map(drop).ok_or_else(|| unknown("the memory is not registered"))
}

/// Only a hint that copies will follow. They work on any host memory, so a driver that cannot take it is no error.
pub(crate) fn import_host(context: &Object<Context>, Memory(start): Memory, size: usize) -> Result {
    // SAFETY: The caller's contract: the memory stays valid until it is released.
    let imported = unsafe { context.core.import_host_for_copies(start, size) };
    guards(context)?.imports.extend(imported.ok().map(|imported| (start.addr(), imported)));
    Ok(())
}

pub(crate) fn release_imported_host(context: &Object<Context>, Memory(start): Memory) -> Result {
    let _imported = guards(context)?.imports.remove(&start.addr());
    Ok(())
}
