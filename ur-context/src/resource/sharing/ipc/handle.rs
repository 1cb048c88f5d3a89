//! The bytes that name a block in another process.
//!
//! The first 68 bytes are laid out as in Intel's handles: the exporter's process id, then the driver's handle. A tag
//! and nine words follow. All are in the machine's byte order, since a handle never leaves its machine.

use std::hash::{BuildHasher, RandomState};
use std::mem::MaybeUninit;
use std::ops::Range;
use std::os::fd::RawFd;
use std::process;

use process_sync::PerProcess;

use crate::{Error, MemoryKind, Result};

/// Ends with the version of the layout.
const TAG: [u8; 4] = *b"zec1";
const WORDS: usize = 9;

/// Names an exported block, for [`Context::open_ipc`](crate::Context::open_ipc). It owns nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IpcHandle {
    pub(super) allocation: Allocation,
    pub(super) driver_handle: level_zero::IpcHandle,
    /// The exporter's descriptor for the second half of an allocation that lies on two tiles.
    pub(super) second_tile: Option<RawFd>,
    /// What the handle's descriptor referred to at the export. Its number may since have been reused.
    pub(super) file: FileId,
    pub(super) offset: usize,
    pub(super) size: usize,
}

/// One driver allocation of one process. No other allocation, past or future, compares equal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Allocation {
    pub(super) process: Process,
    pub(super) serial: u64,
    /// Its address in that process.
    pub(super) base: usize,
    pub(super) size: usize,
    pub(super) on_host: bool,
}

/// A process id, with a random number that tells its reuses and its namespaces apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Process {
    pub(super) id: i32,
    pub(super) token: u64,
}

/// A file's device and inode numbers, or zeros for a descriptor that is not open.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct FileId(pub(super) u64, pub(super) u64);

impl IpcHandle {
    /// The length of [`to_bytes`](Self::to_bytes).
    pub const SIZE: usize = 72 + WORDS * 8;

    /// The size of the block in bytes.
    pub fn size(&self) -> usize {
        self.size
    }

    /// Where the block starts in its driver allocation.
    pub fn offset(&self) -> usize {
        self.offset
    }

    /// Whether the block is host or device memory.
    pub fn kind(&self) -> MemoryKind {
        if self.allocation.on_host { MemoryKind::Host } else { MemoryKind::Device }
    }

    /// The form in which to send it to another process of this machine.
    pub fn to_bytes(&self) -> [u8; Self::SIZE] {
        let Allocation { process, serial, base, size: whole, on_host } = self.allocation;
        let [base, whole, offset, size] = [base, whole, self.offset, self.size].map(|bytes| bytes as u64);
        // The low half is the kind of memory. The high half is 0, or the second tile's descriptor plus one.
        let place = u64::from(on_host) | self.second_tile.map_or(0, |number| number as u64 + 1) << 32;
        let words: [u64; WORDS] = [process.token, serial, base, whole, place, self.file.0, self.file.1, offset, size];
        let parts = [&process.id.to_ne_bytes()[..], &self.driver_handle.0, &TAG, bytemuck::bytes_of(&words)];
        let mut bytes = [0; Self::SIZE];
        bytes.copy_from_slice(&parts.concat());
        bytes
    }

    /// Reads what [`to_bytes`](Self::to_bytes) wrote.
    ///
    /// # Errors
    ///
    /// The bytes are not a handle of this version of zectx, or contradict each other.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let invalid = |reason: &str| Err(Error::invalid("IPC handle", reason));
        if bytes.len() != Self::SIZE {
            return invalid(&format!("it has {} bytes, and one of zectx has {}", bytes.len(), Self::SIZE));
        }
        if bytes[68..72] != TAG {
            return invalid("it was not made by this version of zectx");
        }
        let id: i32 = bytemuck::pod_read_unaligned(&bytes[..4]);
        let driver_handle = level_zero::IpcHandle(bytemuck::pod_read_unaligned(&bytes[4..68]));
        let words: [u64; WORDS] = bytemuck::pod_read_unaligned(&bytes[72..]);
        let [token, serial, base, whole, place, file_device, inode, offset, size] = words;
        let (on_host, second_tile) = (place as u32, ((place >> 32) as u32).checked_sub(1).map(u32::cast_signed));
        let [base, whole, offset, size] = [base, whole, offset, size].map(|bytes| bytes as usize);
        if id <= 0 || driver_handle.descriptor() < 0 || second_tile.is_some_and(RawFd::is_negative) || on_host > 1 {
            return invalid("its process id, descriptor or kind of memory is out of range");
        }
        if size == 0 || offset.checked_add(size).is_none_or(|end| end > whole) || base.checked_add(whole).is_none() {
            return invalid("its block does not lie in its allocation");
        }
        let allocation =
            Allocation { process: Process { id, token }, serial, base, size: whole, on_host: on_host == 1 };
        Ok(Self { allocation, driver_handle, second_tile, file: FileId(file_device, inode), offset, size })
    }
}

impl Allocation {
    /// Whether this allocation has taken addresses that `older` had, which shows that `older` has been freed.
    pub(super) fn replaces(&self, older: &Self) -> bool {
        let (new, old) = (self.addresses(), older.addresses());
        self.process == older.process && self.serial > older.serial && new.start < old.end && old.start < new.end
    }

    fn addresses(&self) -> Range<usize> {
        self.base..self.base + self.size
    }
}

impl Process {
    pub(super) fn current() -> Self {
        static CURRENT: PerProcess<Process> = PerProcess::new();
        *CURRENT.get_or_init(|| Self { id: process::id() as i32, token: RandomState::new().hash_one(process::id()) })
    }
}

impl FileId {
    pub(super) fn of(descriptor: RawFd) -> Self {
        let mut status = MaybeUninit::<libc::stat>::uninit();
        // SAFETY: `fstat` accepts any number, and fills the structure if it succeeds.
        unsafe {
            if libc::fstat(descriptor, status.as_mut_ptr()) != 0 {
                return Self(0, 0);
            }
            Self(status.assume_init_ref().st_dev, status.assume_init_ref().st_ino)
        }
    }
}
