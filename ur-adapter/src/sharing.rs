//! Memory that is shared with other processes, and host memory that the driver is told about.
//!
//! Callers name each of these by a pointer, so a context keeps the guards that `ur-context` gives under those pointers.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::atomic::{AtomicBool, Ordering};

use process_sync::{Mutex, MutexGuard, Rank};
use ur_context::{ImportedHost, IpcExport, IpcHandle, IpcMemory};
use ur_sys::*;

use crate::abi::{Failure, Memory, Object, Out, Result, check_flags, ensure};
use crate::context::Context;
use crate::device::Device;

pub(crate) struct Registry {
    /// Lets a free skip the lock.
    has_exports: AtomicBool,
    guards: Mutex<Guards>,
}

/// An export, and the bytes of its handle that the caller was lent.
type Export = (IpcExport, Box<[u8]>);

#[derive(Default)]
struct Guards {
    /// By the exported address, and then that of the handle's bytes.
    exports: BTreeMap<(usize, usize), Export>,
    /// The exported address for that of a handle's bytes.
    exported: BTreeMap<usize, usize>,
    /// One handle may be opened several times, at one address.
    opened: BTreeMap<usize, Vec<IpcMemory>>,
    imports: BTreeMap<usize, ImportedHost>,
}

impl Default for Registry {
    fn default() -> Self {
        Self { has_exports: AtomicBool::new(false), guards: Mutex::new(Rank::CLIENTS.plus(2), Guards::default()) }
    }
}

fn guards(context: &Object<Context>) -> Result<MutexGuard<'_, Guards>> {
    context.check_process()?;
    Ok(context.shared.guards.lock())
}

fn unknown(what: &'static str) -> Failure {
    Failure::new(UR_RESULT_ERROR_INVALID_VALUE, what)
}

/// Puts back the handles of a block that is about to be freed, since callers need not.
#[inline(always)]
pub(crate) fn before_free(context: &Object<Context>, block: *mut u8) -> Result {
    if context.shared.has_exports.load(Ordering::Relaxed) { put_all(context, block) } else { Ok(()) }
}

#[cold]
fn put_all(context: &Object<Context>, block: *mut u8) -> Result {
    let Some(found) = context.core.block_info(block).filter(|found| found.base.as_ptr() == block) else {
        return Ok(());
    };
    let Guards { exports, exported, .. } = &mut *guards(context)?;
    for ((_, bytes), _) in exports.extract_if((block.addr(), 0)..(block.addr() + found.size, 0), |_, _| true) {
        exported.remove(&bytes);
    }
    context.shared.has_exports.store(!exports.is_empty(), Ordering::Relaxed);
    Ok(())
}

pub(crate) fn export(
    context: &Object<Context>,
    Memory(block): Memory,
    mut data: Out<*mut c_void>,
    mut size: Out<usize>,
) -> Result {
    // SAFETY: The caller's contract: it means to share this memory.
    let export = unsafe { context.core.export_ipc(block) }?;
    let mut bytes: Box<[u8]> = export.handle().to_bytes().into();
    let (mut guards, address) = (guards(context)?, bytes.as_mut_ptr());
    size.set(bytes.len())?;
    guards.exported.insert(address.addr(), block.addr());
    guards.exports.insert((block.addr(), address.addr()), (export, bytes));
    context.shared.has_exports.store(true, Ordering::Relaxed);
    data.set(address.cast())
}

pub(crate) fn put(context: &Object<Context>, Memory(data): Memory) -> Result {
    let mut guards = guards(context)?;
    let block = guards.exported.remove(&data.addr()).ok_or_else(|| unknown("this context has no such handle out"))?;
    guards.exports.remove(&(block, data.addr()));
    context.shared.has_exports.store(!guards.exports.is_empty(), Ordering::Relaxed);
    Ok(())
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
    openings.pop();
    if openings.is_empty() {
        guards.opened.remove(&address.addr());
    }
    Ok(())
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
    guards(context)?.imports.remove(&start.addr()).map(drop).ok_or_else(|| unknown("the memory is not registered"))
}

/// Only a hint that copies will follow. They work on any host memory, so a driver that cannot take it is no error.
pub(crate) fn import_host(context: &Object<Context>, start: Memory, size: usize) -> Result {
    let declined =
        [UR_RESULT_ERROR_UNSUPPORTED_FEATURE, UR_RESULT_ERROR_INVALID_VALUE, UR_RESULT_ERROR_INVALID_MEM_OBJECT];
    register_host(context, start, size, None)
        .or_else(|why| if declined.contains(&why.code()) { Ok(()) } else { Err(why) })
}

pub(crate) fn release_imported_host(context: &Object<Context>, Memory(start): Memory) -> Result {
    guards(context)?.imports.remove(&start.addr());
    Ok(())
}
