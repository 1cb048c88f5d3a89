//! Host address space, which backs every kind of memory. A page costs nothing until it is touched.

use std::collections::VecDeque;
use std::fs::File;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::os::unix::fs::FileExt;
use std::ptr;
use std::sync::Arc;

use process_sync::unranked::Mutex;
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::mm::{MapFlags, ProtFlags, mmap, mmap_anonymous, munmap};
use zectx_front::{Error, Result};

/// What fresh memory holds, so that nothing comes to rely on zeros.
pub(super) const POISON: u8 = 0xa5;
/// The unit in which device memory is poisoned on its first use.
const GRAIN: usize = 4096;
/// How many freed ranges stay reserved, to be reused at once or to catch a late use.
const FREED_KEPT: usize = 64;

const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);
const PRIVATE: MapFlags = MapFlags::PRIVATE.union(MapFlags::NORESERVE);

pub(crate) fn pointer(address: usize) -> *mut u8 {
    ptr::with_exposed_provenance_mut(address)
}

pub(super) fn exhausted<E>(_: E) -> Error {
    Error::OUT_OF_HOST_MEMORY
}

pub(super) fn memory_file(size: usize) -> Result<File> {
    let file = File::from(memfd_create("zectx-soft", MemfdFlags::CLOEXEC).map_err(exhausted)?);
    file.set_len(size as u64).map_err(exhausted)?;
    Ok(file)
}

/// A range of addresses that this process owns. It starts inaccessible.
pub(super) struct Reservation(Range<usize>);

impl Reservation {
    fn new(length: usize) -> Result<Self> {
        // SAFETY: The kernel chooses an unused range.
        let start = unsafe { mmap_anonymous(ptr::null_mut(), length, ProtFlags::empty(), PRIVATE) };
        let start = start.map_err(exhausted)?.expose_provenance();
        Ok(Self(start..start + length))
    }

    fn inside(&self, range: &Range<usize>) -> *mut std::ffi::c_void {
        assert!(self.0.start <= range.start && range.end <= self.0.end, "a mapping stays within its reservation");
        pointer(range.start).cast()
    }

    /// Replaces a part with fresh private pages.
    fn map_fresh(&self, range: Range<usize>, protection: ProtFlags) -> Result {
        // SAFETY: The part is ours, and no Rust object lives in it.
        let mapped = unsafe { mmap_anonymous(self.inside(&range), range.len(), protection, PRIVATE | MapFlags::FIXED) };
        mapped.map(drop).map_err(exhausted)
    }

    /// Drops a part's contents and makes it inaccessible.
    pub(super) fn clear(&self, range: Range<usize>) -> Result {
        self.map_fresh(range, ProtFlags::empty())
    }

    /// Replaces a part with a view of a file.
    pub(super) fn map_file(&self, range: Range<usize>, file: BorrowedFd<'_>, offset: u64) -> Result {
        let flags = MapFlags::SHARED | MapFlags::FIXED;
        // SAFETY: The part is ours, and no Rust object lives in it.
        let mapped = unsafe { mmap(self.inside(&range), range.len(), READ_WRITE, flags, file, offset) };
        mapped.map(drop).map_err(|_| Error::INVALID_ARGUMENT)
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        // SAFETY: The range is ours, and whatever pointed into it has been freed.
        let _ = unsafe { munmap(pointer(self.0.start).cast(), self.0.len()) };
    }
}

/// Hands out address space, and remembers what came back last.
pub(super) struct AddressSpace {
    reuse: bool,
    freed: Mutex<VecDeque<Reservation>>,
}

impl AddressSpace {
    pub(super) fn new(reuse: bool) -> Arc<Self> {
        Arc::new(Self { reuse, freed: Mutex::default() })
    }

    /// Reserves `size` bytes that are aligned to `alignment` and to nothing larger, so that luck hides no mistake.
    pub(super) fn reserve(self: &Arc<Self>, size: usize, alignment: usize) -> Result<Pages> {
        let size = size.checked_next_multiple_of(rustix::param::page_size());
        let length = size.and_then(|size| size.checked_add(alignment.checked_mul(2)?));
        let (size, length) = size.zip(length).ok_or(Error::OUT_OF_HOST_MEMORY)?;
        let reservation = self.take_freed(length).map_or_else(|| Reservation::new(length), Ok)?;
        let start = reservation.0.start.next_multiple_of(alignment) | alignment;
        Ok(Pages {
            range: start..start + size,
            reservation: Some(reservation),
            space: self.clone(),
            contents: Mutex::default(),
        })
    }

    fn take_freed(&self, length: usize) -> Option<Reservation> {
        let mut freed = self.freed.lock();
        let position = freed.iter().rposition(|reservation| self.reuse && reservation.0.len() == length)?;
        freed.remove(position)
    }

    pub(super) fn was_freed(&self, address: usize) -> bool {
        self.freed.lock().iter().any(|reservation| reservation.0.contains(&address))
    }
}

/// The host pages behind one allocation, or behind several packed ones.
pub(super) struct Pages {
    pub(super) range: Range<usize>,
    reservation: Option<Reservation>,
    space: Arc<AddressSpace>,
    contents: Mutex<Contents>,
}

#[derive(Default)]
struct Contents {
    /// While only engines can touch the pages: a bit for each grain that has been given its first contents.
    touched: Option<Vec<u64>>,
    /// Once they are shared: the file that they are a view of.
    file: Option<File>,
}

impl Pages {
    pub(super) fn reservation(&self) -> &Reservation {
        self.reservation.as_ref().expect("it is taken only on drop")
    }

    /// Makes the pages usable. If the host can touch them, only their start is poisoned, since that has a cost.
    pub(super) fn populate(&self, engines_only: bool) -> Result {
        // The padding is mapped too, so that the kernel can merge neighbours and stay under its limit on mappings.
        self.reservation().map_fresh(self.reservation().0.clone(), READ_WRITE)?;
        if engines_only {
            self.contents.lock().touched = Some(vec![0; self.range.len().div_ceil(GRAIN * 64)]);
        } else {
            // SAFETY: The bytes were just mapped, and nobody has their address yet.
            unsafe { pointer(self.range.start).write_bytes(POISON, self.range.len().min(64 << 10)) };
        }
        Ok(())
    }

    /// Poisons the grains of `range` that were never used, except those that are about to be `overwritten` whole.
    pub(super) fn touch(&self, range: Range<usize>, overwritten: bool) {
        let Some(touched) = &mut self.contents.lock().touched else { return };
        for grain in (range.start - self.range.start) / GRAIN..(range.end - self.range.start).div_ceil(GRAIN) {
            let (word, bit) = (&mut touched[grain / 64], 1 << (grain % 64));
            let start = self.range.start + grain * GRAIN;
            if *word & bit == 0 && !(overwritten && range.start <= start && start + GRAIN <= range.end) {
                // SAFETY: The grain lies in the pages, and nothing has used it.
                unsafe { pointer(start).write_bytes(POISON, GRAIN) };
            }
            *word |= bit;
        }
    }

    /// A descriptor for the pages, which they keep. The first call moves their contents into a file, so that only
    /// shared memory costs a descriptor; nothing may write to them meanwhile.
    pub(super) fn share(&self) -> Result<RawFd> {
        let mut contents = self.contents.lock();
        if let Some(file) = &contents.file {
            return Ok(file.as_raw_fd());
        }
        let file = memory_file(self.range.len())?;
        for (grain, start) in self.range.clone().step_by(GRAIN).enumerate() {
            if contents.touched.as_ref().is_some_and(|touched| touched[grain / 64] >> (grain % 64) & 1 == 0) {
                continue;
            }
            // SAFETY: The grain is mapped, and nothing writes to it now.
            let bytes = unsafe { std::slice::from_raw_parts(pointer(start), GRAIN) };
            if bytes != [0; GRAIN] {
                file.write_all_at(bytes, (grain * GRAIN) as u64).map_err(exhausted)?;
            }
        }
        self.reservation().map_file(self.range.clone(), file.as_fd(), 0)?;
        contents.touched = None;
        Ok(contents.file.insert(file).as_raw_fd())
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        let Some(reservation) = self.reservation.take() else { return };
        if reservation.clear(reservation.0.clone()).is_ok() {
            let mut freed = self.space.freed.lock();
            freed.push_back(reservation);
            if freed.len() > FREED_KEPT {
                freed.pop_front();
            }
        }
    }
}
