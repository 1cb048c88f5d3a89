//! The opening side, with its cache of mappings.
//!
//! A mapping is keyed by the exporter's identity and its allocation's serial number, never by an address or a
//! descriptor, which are reused. One that has users is never closed. Up to a set number of idle ones stay, oldest out
//! first, until they decay or a trim closes them, since each keeps another process's memory from being freed.

use std::collections::{HashMap, VecDeque};
use std::fmt;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::ptr::NonNull;
use std::time::{Duration, Instant};

use level_zero::IpcMapping;
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use super::IpcHandle;
use super::handle::{Allocation, FileId, Process};
use crate::context::ContextInner;
use crate::sharing::Address;
use crate::sharing::outside::Listed;
use crate::{Context, Device, Error, ErrorKind, Result};

/// An allocation, and the slot of the device that it was opened for.
type Key = (Allocation, usize);

#[derive(Default)]
pub(in crate::sharing) struct Mappings {
    /// With the number of users.
    used: HashMap<Key, (IpcMapping, usize)>,
    /// Oldest first.
    idle: VecDeque<Idle>,
    decay_is_scheduled: bool,
}

struct Idle {
    key: Key,
    mapping: IpcMapping,
    since: Instant,
}

/// A block of another process, mapped into this one until it is dropped.
///
/// No unfinished command may use it when it is dropped.
pub struct IpcMemory {
    start: Address,
    size: usize,
    key: Key,
    listed: Option<Listed>,
    context: Context,
}

impl Context {
    /// Opens an exported block for a device, taking the descriptor from the exporter with `pidfd_getfd`.
    ///
    /// That needs Linux 5.6 and permission to trace the exporter, unless it is this process.
    /// [`receive_ipc`](Self::receive_ipc) needs neither.
    ///
    /// # Errors
    ///
    /// The device is not this context's, the descriptor cannot be had, the export has ended, or the driver refuses.
    pub fn open_ipc(&self, device: &Device, handle: &IpcHandle) -> Result<IpcMemory> {
        self.open(device, handle, None)
    }

    /// As [`open_ipc`](Self::open_ipc), with this process's own copy of the export's
    /// [descriptor](super::IpcExport::descriptor), which may be closed afterwards.
    ///
    /// # Errors
    ///
    /// The device is not this context's, the descriptor is not the export's, or the driver refuses.
    pub fn open_ipc_with(&self, device: &Device, handle: &IpcHandle, descriptor: BorrowedFd<'_>) -> Result<IpcMemory> {
        self.open(device, handle, Some(descriptor))
    }

    fn open(&self, device: &Device, handle: &IpcHandle, descriptor: Option<BorrowedFd<'_>>) -> Result<IpcMemory> {
        let context = self.inner();
        context.check_process()?;
        context.check_device(device)?;
        let key = (handle.allocation, device.slot());
        let base = context.sharing.mappings.lock().acquire(key, || map(context, device, handle, descriptor))?;
        let start = base.map_addr(|base| base.saturating_add(handle.offset));
        let owner = Some(device).filter(|_| !handle.allocation.on_host);
        let listed = Some(context.sharing.outside.list(start, handle.size, owner));
        Ok(IpcMemory { start: Address(start), size: handle.size, key, listed, context: self.clone() })
    }
}

fn map(
    context: &ContextInner,
    device: &Device,
    handle: &IpcHandle,
    given: Option<BorrowedFd<'_>>,
) -> Result<IpcMapping> {
    let (exporter, theirs) = (handle.allocation.process, handle.driver_handle.descriptor());
    let is_foreign = given.is_none() && exporter != Process::current();
    let taken = is_foreign.then(|| take_descriptor(exporter.id, theirs)).transpose()?;
    let ours = given.or(taken.as_ref().map(AsFd::as_fd));
    // Intel's driver takes an unchanged number for the exporter's, and fetches the descriptor again with a pidfd.
    let renumbered = ours.filter(|ours| ours.as_raw_fd() == theirs).map(|ours| ours.try_clone_to_owned()).transpose();
    let renumbered = renumbered.map_err(|error| Error::system("duplicating an IPC descriptor", error))?;
    let descriptor = renumbered.as_ref().map(AsFd::as_fd).or(ours).map_or(theirs, |ours| ours.as_raw_fd());
    if FileId::of(descriptor) != handle.file {
        return Err(Error::invalid("IPC handle", "the descriptor is not the exported one; has the export ended?"));
    }
    let patched = handle.driver_handle.with_descriptor(descriptor);
    // SAFETY: The descriptor is open, and refers to the file that the driver exported. Users of the mapping hold only
    // raw pointers, whose use in commands is unsafe and must end before the drop.
    let mapping = unsafe { IpcMapping::open(&context.native, device.native(), patched) }?;
    if context.native.address_range(mapping.base().as_ptr()).is_ok_and(|(_, size)| size < handle.allocation.size) {
        return Err(Error::invalid("IPC handle", "its allocation is smaller than it says"));
    }
    tracing::debug!(exporter = exporter.id, size = handle.allocation.size, "opened another process's allocation");
    Ok(mapping)
}

fn take_descriptor(process: i32, descriptor: RawFd) -> Result<OwnedFd> {
    let take = || {
        let process = pidfd_open(Pid::from_raw(process).ok_or(Errno::SRCH)?, PidfdFlags::empty())?;
        pidfd_getfd(process, descriptor, PidfdGetfdFlags::empty())
    };
    take().map_err(|errno| {
        let remedy = match errno {
            Errno::PERM | Errno::NOSYS => " (sending the export over a Unix socket needs no permission and no pidfd)",
            _ => "",
        };
        Error::system(format!("taking descriptor {descriptor} from process {process}{remedy}"), errno)
    })
}

impl Mappings {
    /// Adds a user to a mapping, which `map` makes if there is none, and returns its base.
    fn acquire(&mut self, key: Key, map: impl Fn() -> Result<IpcMapping>) -> Result<NonNull<u8>> {
        if let Some((mapping, users)) = self.used.get_mut(&key) {
            *users += 1;
            return Ok(mapping.base());
        }
        let cached = self.idle.iter().rposition(|idle| idle.key == key).and_then(|index| self.idle.remove(index));
        let mapping = match cached {
            Some(idle) => idle.mapping,
            None => self.make(key, map)?,
        };
        let base = mapping.base();
        self.used.insert(key, (mapping, 1));
        Ok(base)
    }

    fn make(&mut self, (allocation, _): Key, map: impl Fn() -> Result<IpcMapping>) -> Result<IpcMapping> {
        self.idle.retain(|idle| !allocation.replaces(&idle.key.0));
        match map() {
            // The idle mappings may hold what has run out: descriptors, addresses or memory.
            Err(error) if !self.idle.is_empty() && error.kind() != ErrorKind::InvalidInput => {
                self.close_idle();
                map()
            }
            result => result,
        }
    }

    fn release(&mut self, context: &ContextInner, key: Key) {
        let Some((mapping, users)) = self.used.remove(&key) else { return };
        if users > 1 {
            self.used.insert(key, (mapping, users - 1));
        } else if key.0.process != Process::current() {
            // A mapping of this process's own memory is never kept: the driver wants it closed before the free.
            self.idle.push_back(Idle { key, mapping, since: Instant::now() });
            if self.idle.len() > context.config.sharing.ipc_cache as usize {
                self.idle.pop_front();
            }
            self.schedule_decay(context);
        }
    }

    pub(in crate::sharing) fn close_idle(&mut self) {
        self.idle.clear();
    }

    fn schedule_decay(&mut self, context: &ContextInner) {
        if let (Some(delay), Some(oldest), false) =
            (context.config.memory.decay, self.idle.front(), self.decay_is_scheduled)
        {
            let due = delay.saturating_sub(oldest.since.elapsed());
            self.decay_is_scheduled =
                context.scheduler.after(due, move |context| context.sharing.mappings.lock().decay(context, delay));
        }
    }

    fn decay(&mut self, context: &ContextInner, delay: Duration) {
        self.idle.retain(|idle| idle.since.elapsed() < delay);
        self.decay_is_scheduled = false;
        self.schedule_decay(context);
    }
}

impl IpcMemory {
    /// The block's first byte, for commands. The host may touch it only if the block is host memory.
    pub fn as_ptr(&self) -> *mut u8 {
        self.start.0.as_ptr()
    }

    /// The size in bytes.
    pub fn size(&self) -> usize {
        self.size
    }
}

impl Drop for IpcMemory {
    fn drop(&mut self) {
        let context = self.context.inner();
        drop(self.listed.take());
        if !context.birth.is_inherited() {
            context.sharing.mappings.lock().release(context, self.key);
        }
    }
}

impl fmt::Debug for IpcMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("IpcMemory").field("start", &self.start.0).field("size", &self.size).finish()
    }
}
