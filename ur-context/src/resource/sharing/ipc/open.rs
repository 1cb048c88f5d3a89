//! The opening side, with its cache of mappings.
//!
//! A mapping is keyed by the exporter's identity and its allocation's serial number, never by an address or a
//! descriptor, which are reused. One that has users is never closed. Up to a set number of idle ones stay, oldest out
//! first, until they decay or a trim closes them, since each keeps another process's memory from being freed.

use std::collections::{HashMap, VecDeque};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, IntoRawFd, OwnedFd, RawFd};
use std::ptr::NonNull;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};
use std::{fmt, io};

use level_zero::IpcMapping;
use process_sync::Mutex;
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use super::IpcHandle;
use super::handle::{Allocation, FileId, Process};
use crate::memory::{Address, Listed, Reclaim};
use crate::scope::Scope;
use crate::{Context, Device, Error, ErrorKind, Result, ranks};

/// An allocation, and the slot of the device that it was opened for.
type Key = (Allocation, usize);

/// This process's own descriptors for an allocation's first and second tile, where it has them.
type Given<'a> = [Option<BorrowedFd<'a>>; 2];

/// A context's mappings.
struct Cache {
    mappings: Mutex<Mappings>,
    opening: Mutex<()>,
    scope: Scope,
}

#[derive(Default)]
struct Mappings {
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
        self.open(device, handle, [None; 2])
    }

    /// As [`open_ipc`](Self::open_ipc), with this process's own copy of the export's
    /// [descriptor](super::IpcExport::descriptor), which may be closed afterwards.
    ///
    /// Memory that lies on two tiles has a second descriptor, which this too takes from the exporter.
    ///
    /// # Errors
    ///
    /// The device is not this context's, the descriptor is not the export's, or the driver refuses.
    pub fn open_ipc_with(&self, device: &Device, handle: &IpcHandle, descriptor: BorrowedFd<'_>) -> Result<IpcMemory> {
        self.open(device, handle, [Some(descriptor), None])
    }

    pub(super) fn open(&self, device: &Device, handle: &IpcHandle, given: Given<'_>) -> Result<IpcMemory> {
        self.scope().check_device(device)?;
        let (key, cache) = ((handle.allocation, device.slot()), Cache::of(self)?);
        let base = cache.acquire(key, || map(self.native(), device, handle, given))?;
        let start = base.map_addr(|base| base.saturating_add(handle.offset));
        let owner = Some(device).filter(|_| !handle.allocation.on_host);
        let listed = Some(self.memory().outside().list(start, handle.size, owner));
        Ok(IpcMemory { start: Address(start), size: handle.size, key, listed, context: self.clone() })
    }
}

fn map(context: &level_zero::Context, device: &Device, handle: &IpcHandle, given: Given<'_>) -> Result<IpcMapping> {
    let exporter = handle.allocation.process;
    let first = Descriptor::new(exporter, handle.driver_handle.descriptor(), given[0])?;
    if FileId::of(first.number()) != handle.file {
        return Err(export_has_ended());
    }
    let second = handle.second_tile.map(|theirs| Descriptor::new(exporter, theirs, given[1])).transpose()?;
    let patched = |descriptor: &Descriptor| handle.driver_handle.with_descriptor(descriptor.number());
    // SAFETY: The descriptors are open, and the first refers to the file that the driver exported. Users of the mapping
    // hold only raw pointers, whose use in commands is unsafe and must end before the drop.
    let mapping = unsafe {
        match &second {
            None if device.card().fetches_ipc_descriptors(context.driver()) => {
                IpcMapping::open(context, device.native(), handle.driver_handle)
            }
            None => IpcMapping::open(context, device.native(), patched(&first)),
            Some(second) => IpcMapping::open_tiles(context, device.native(), &[&first, second].map(patched)),
        }
    };
    first.close_unless_taken(handle.file);
    let mapping = mapping?;
    if context.address_range(mapping.base().as_ptr()).is_ok_and(|(_, size)| size < handle.allocation.size) {
        return Err(Error::invalid("IPC handle", "its allocation is smaller than it says"));
    }
    tracing::debug!(exporter = exporter.id, size = handle.allocation.size, "opened another process's allocation");
    Ok(mapping)
}

/// A descriptor for an exported file, which is opened only to be given to the driver.
pub(super) struct Descriptor(pub(super) OwnedFd);

impl Descriptor {
    /// `theirs` is the exporter's number. The result has another, since Intel's driver takes an unchanged one for the
    /// exporter's, fetches the descriptor again with a pidfd, and never closes that.
    pub(super) fn new(exporter: Process, theirs: RawFd, given: Option<BorrowedFd<'_>>) -> Result<Self> {
        let first = match given {
            Some(given) => Self::duplicate(given.as_raw_fd()),
            None if exporter == Process::current() => Self::duplicate(theirs),
            None => take_descriptor(exporter.id, theirs).map(Self),
        }?;
        if first.number() == theirs { Self::duplicate(theirs) } else { Ok(first) }
    }

    pub(super) fn number(&self) -> RawFd {
        self.0.as_raw_fd()
    }

    fn duplicate(number: RawFd) -> Result<Self> {
        // SAFETY: `fcntl` accepts any number.
        let copy = unsafe { libc::fcntl(number, libc::F_DUPFD_CLOEXEC, 0) };
        match io::Error::last_os_error() {
            // SAFETY: The descriptor is new, so nothing else owns it.
            _ if copy >= 0 => Ok(Self(unsafe { OwnedFd::from_raw_fd(copy) })),
            error if error.raw_os_error() == Some(libc::EBADF) => Err(export_has_ended()),
            error => Err(Error::system("duplicating an IPC descriptor", error)),
        }
    }

    /// Intel's driver closes the descriptor of host memory that it opens, and other drivers do not.
    fn close_unless_taken(self, file: FileId) {
        if FileId::of(self.number()) != file {
            _ = self.0.into_raw_fd();
        }
    }
}

pub(super) fn export_has_ended() -> Error {
    Error::invalid("IPC handle", "the descriptor is not the exported one; has the export ended?")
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
    /// Adds a user to a mapping and gives its base, if there is one.
    fn reuse(&mut self, key: Key) -> Option<NonNull<u8>> {
        if let Some(idle) = self.idle.iter().rposition(|idle| idle.key == key).and_then(|index| self.idle.remove(index))
        {
            self.used.insert(key, (idle.mapping, 0));
        }
        let (mapping, users) = self.used.get_mut(&key)?;
        *users += 1;
        Some(mapping.base())
    }

    /// Takes a user from a mapping. Gives the mapping if it had no other.
    fn release(&mut self, key: Key) -> Option<IpcMapping> {
        let (_, users) = self.used.get_mut(&key)?;
        *users -= 1;
        (*users == 0).then(|| self.used.remove(&key))?.map(|(mapping, _)| mapping)
    }
}

/// Opening and closing a mapping may block in the driver, so neither is done under the table's lock.
impl Cache {
    fn of(context: &Context) -> Result<&Arc<Self>> {
        Ok(context.attachments()?.get(|| {
            let mappings = Mutex::new(ranks::SHARING, Mappings::default());
            let cache = Arc::new(Self {
                mappings,
                opening: Mutex::new(ranks::IPC_OPENING, ()),
                scope: context.scope().clone(),
            });
            context.memory().add_reclaimer(Arc::downgrade(&cache) as Weak<dyn Reclaim>);
            cache
        }))
    }

    /// Adds a user to a mapping, which `map` makes if there is none, and gives its base.
    fn acquire(&self, key: Key, map: impl Fn() -> Result<IpcMapping>) -> Result<NonNull<u8>> {
        if let Some(base) = self.mappings.lock().reuse(key) {
            return Ok(base);
        }
        let _opening = self.opening.lock();
        if let Some(base) = self.mappings.lock().reuse(key) {
            return Ok(base);
        }
        self.close_idle(|idle| key.0.replaces(&idle.key.0));
        let mapping = match map() {
            // The idle mappings may hold what has run out: descriptors, addresses or memory.
            Err(error) if error.kind() != ErrorKind::InvalidInput && self.close_idle(|_| true) => map(),
            result => result,
        }?;
        let base = mapping.base();
        self.mappings.lock().used.insert(key, (mapping, 1));
        Ok(base)
    }

    /// Says whether there was any to close.
    fn close_idle(&self, is_wanted: impl Fn(&Idle) -> bool) -> bool {
        let mut mappings = self.mappings.lock();
        let (closing, kept): (VecDeque<_>, _) = mappings.idle.drain(..).partition(is_wanted);
        mappings.idle = kept;
        drop(mappings);
        !closing.is_empty()
    }

    fn release(self: &Arc<Self>, key: Key) {
        let mut mappings = self.mappings.lock();
        let mut closing = mappings.release(key);
        // A mapping of this process's own memory is never kept: the driver wants it closed before the free.
        if let Some(mapping) = closing.take_if(|_| key.0.process != Process::current()) {
            mappings.idle.push_back(Idle { key, mapping, since: Instant::now() });
            if mappings.idle.len() > self.scope.config().sharing.ipc_cache as usize {
                closing = mappings.idle.pop_front().map(|idle| idle.mapping);
            }
            self.schedule_decay(&mut mappings);
        }
        drop(mappings);
        drop(closing);
    }

    fn schedule_decay(self: &Arc<Self>, mappings: &mut Mappings) {
        if let (Some(delay), Some(oldest), false) =
            (self.scope.config().memory.decay, mappings.idle.front(), mappings.decay_is_scheduled)
        {
            let (due, cache) = (delay.saturating_sub(oldest.since.elapsed()), Arc::clone(self));
            mappings.decay_is_scheduled = self.scope.housekeeping().after(due, move || cache.decay(delay));
        }
    }

    fn decay(self: &Arc<Self>, delay: Duration) {
        let mut mappings = self.mappings.lock();
        let old = mappings.idle.partition_point(|idle| idle.since.elapsed() >= delay);
        let closing: Vec<_> = mappings.idle.drain(..old).collect();
        mappings.decay_is_scheduled = false;
        self.schedule_decay(&mut mappings);
        drop(mappings);
        drop(closing);
    }
}

impl Reclaim for Cache {
    fn release_finished(&self) {
        self.close_idle(|_| true);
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
        drop(self.listed.take());
        if let Ok(cache) = Cache::of(&self.context) {
            cache.release(self.key);
        }
    }
}

impl fmt::Debug for IpcMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("IpcMemory").field("start", &self.start.0).field("size", &self.size).finish()
    }
}
