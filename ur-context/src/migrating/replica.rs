//! The copies of a buffer, and which bytes of each are up to date.
//!
//! `current` describes the state that the submitted commands will leave. A byte that was ever written is current in at
//! least one replica. A replica loses bytes only once the command that supersedes them has been submitted.

use std::ops::Range;
use std::ptr::NonNull;

use level_zero::{FreePolicy, Ownership};
use rangemap::RangeSet;

use super::Access;
use crate::ordered::{self, Stamps};
use crate::queue::Stamp;
use crate::{Command, Context, Device, Event, Place, Queue, QueueOptions, Result, memory};

/// The start of some memory, which may be a device's.
#[derive(Clone, Copy)]
pub(super) struct Address(pub(super) NonNull<u8>);

// SAFETY: It is only an address. Commands on any thread may be given it.
unsafe impl Send for Address {}
// SAFETY: As above.
unsafe impl Sync for Address {}

impl Address {
    pub(super) fn at(self, offset: usize) -> NonNull<u8> {
        self.0.map_addr(|address| address.saturating_add(offset))
    }

    /// Gives a block back to its pool once `uses` have finished.
    pub(super) fn free_after(self, context: &Context, uses: Stamps) {
        // SAFETY: The buffer owns the block, and `uses` covers every command that was given it.
        match unsafe { memory::defer_free(context.inner(), self.0.as_ptr()) } {
            Ok(block) => ordered::free_after(context.inner(), block, uses),
            Err(error) => tracing::warn!(%error, "leaking a buffer's memory"),
        }
    }
}

struct Replica {
    /// Host memory has none. It holds the bytes only until devices have taken them.
    device: Option<Device>,
    base: Address,
    /// Set if the memory is the caller's allocation.
    adopted: Option<Ownership>,
    current: RangeSet<usize>,
    /// Every command that touches it.
    uses: Stamps,
    /// The callers' commands that write it.
    writes: Stamps,
    /// The migrations that write it.
    arrivals: Stamps,
}

pub(super) struct Replicas {
    size: usize,
    /// An adopted replica is the first.
    all: Vec<Replica>,
}

impl Replicas {
    pub(super) fn new(size: usize) -> Self {
        Self { size, all: Vec::new() }
    }

    fn add(&mut self, device: Option<Device>, base: Address) -> &mut Replica {
        let (current, uses, writes, arrivals) = Default::default();
        self.all.push_mut(Replica { device, base, adopted: None, current, uses, writes, arrivals })
    }

    pub(super) fn adopt(&mut self, device: Option<Device>, base: Address, ownership: Ownership) {
        let whole = 0..self.size;
        let replica = self.add(device, base);
        replica.adopted = Some(ownership);
        replica.current.insert(whole);
    }

    /// Takes the first bytes. Among several devices it is not yet known which will want them, so the host keeps them.
    ///
    /// # Safety
    ///
    /// `bytes` is readable for the buffer's size.
    pub(super) unsafe fn initialise(&mut self, context: &Context, bytes: *const u8) -> Result<()> {
        let size = self.size;
        let device = if let [only] = context.devices() { Some(only) } else { None };
        let base = context.allocate(device.map_or(Place::Host, Place::Device), size, 0)?;
        self.add(device.cloned(), Address(base)).current.insert(0..size);
        match device {
            // SAFETY: Both ends have `size` bytes, and the block is new.
            Some(device) => unsafe { context.copy_now(device, base.as_ptr(), bytes, size) }?,
            // SAFETY: As above, and the host can write host memory.
            None => unsafe { base.as_ptr().copy_from_nonoverlapping(bytes, size) },
        }
        Ok(())
    }

    fn find(&self, device: &Device) -> Option<usize> {
        self.all.iter().position(|replica| replica.device.as_ref().is_some_and(|own| own.slot() == device.slot()))
    }

    fn find_or_add(&mut self, context: &Context, device: &Device) -> Result<usize> {
        context.inner().check_device(device)?;
        if let Some(index) = self.find(device) {
            return Ok(index);
        }
        let base = context.allocate(Place::Device(device), self.size, 0)?;
        self.add(Some(device.clone()), Address(base));
        Ok(self.all.len() - 1)
    }

    pub(super) fn address_on(&mut self, context: &Context, device: &Device) -> Result<Address> {
        self.find_or_add(context, device).map(|index| self.all[index].base)
    }

    /// Submits the migrations that a command on `queue` needs, and gives what the command must wait for.
    pub(super) fn prepare(
        &mut self,
        queue: &Queue,
        range: &Range<usize>,
        access: Access,
        waits: &[Event],
    ) -> Result<Stamps> {
        let target = self.find_or_add(queue.context(), queue.device())?;
        if access != Access::Overwrite {
            self.bring(target, queue, range, waits)?;
        }
        Ok(self.all[target].arrivals.clone())
    }

    fn bring(&mut self, target: usize, queue: &Queue, range: &Range<usize>, waits: &[Event]) -> Result<()> {
        for source in (0..self.all.len()).filter(|&source| source != target) {
            let [from, to] = self.all.get_disjoint_mut([source, target]).expect("the indices differ");
            let missing: RangeSet<usize> = to.current.gaps(range).collect();
            for piece in missing.intersection(&from.current).collect::<Vec<_>>() {
                migrate(from, to, piece, queue, waits)?;
            }
        }
        Ok(())
    }

    /// Notes a command that has been submitted to `queue`.
    pub(super) fn record(&mut self, queue: &Queue, range: &Range<usize>, access: Access, stamp: &Stamp) {
        let Some(target) = self.find(queue.device()) else { return };
        self.all[target].uses.add(stamp.clone());
        if access == Access::Read {
            return;
        }
        self.all.iter_mut().for_each(|replica| replica.current.remove(range.clone()));
        self.all[target].current.insert(range.clone());
        self.all[target].writes.add(stamp.clone());

        let is_spent =
            |replica: &mut Replica| replica.device.is_none() && replica.adopted.is_none() && replica.current.is_empty();
        self.all.extract_if(.., is_spent).for_each(|spent| spent.base.free_after(queue.context(), spent.uses));
    }

    /// Notes a command that failed, a part of which may run all the same.
    pub(super) fn record_failure(&mut self, queue: &Queue) {
        if let Some(target) = self.find(queue.device()) {
            self.all[target].uses.merge(Stamps::from_iter(queue.stamps()));
        }
    }

    /// Frees every replica once its work has finished. Only an adopted one is waited for.
    pub(super) fn release(&mut self, context: &Context) {
        if let Some(ownership) = self.all.first().and_then(|first| first.adopted)
            && let Err(error) = self.give_back_adopted(context, ownership)
        {
            tracing::warn!(%error, "cannot give an adopted allocation back");
        }
        let ours = self.all.drain(..).filter(|replica| replica.adopted.is_none());
        ours.for_each(|replica| replica.base.free_after(context, replica.uses));
    }

    /// Submits the copies that bring the adopted replica up to date.
    fn restore_adopted(&mut self, context: &Context) -> Result<()> {
        let whole = 0..self.size;
        if self.all[0].current.gaps(&whole).next().is_none() {
            return Ok(());
        }
        let home = self.all[0].device.as_ref().filter(|home| context.admits(home));
        let queue = Queue::new(context, home.unwrap_or(&context.devices()[0]), &QueueOptions::default())?;
        self.bring(0, &queue, &whole, &[])
    }

    fn give_back_adopted(&mut self, context: &Context, ownership: Ownership) -> Result<()> {
        let restored = if ownership == Ownership::Borrowed { self.restore_adopted(context) } else { Ok(()) };
        let Replica { base: Address(base), uses, .. } = &self.all[0];
        // Whatever has failed, the caller may free the memory next.
        if uses.iter().filter(|stamp| !stamp.wait_out()).count() > 0 {
            uses.wait()?;
        }
        match ownership {
            Ownership::Borrowed => restored,
            // SAFETY: The block was handed over, and its work has finished.
            _ if context.block_info(base.as_ptr()).is_some() => unsafe { context.free(base.as_ptr()) },
            // SAFETY: As above.
            _ => Ok(unsafe { context.native().free(*base, FreePolicy::Default) }?),
        }
    }
}

/// Copies `piece` once the source has been written, and nothing still uses the target's old bytes.
fn migrate(from: &mut Replica, to: &mut Replica, piece: Range<usize>, queue: &Queue, waits: &[Event]) -> Result<()> {
    let after: Stamps = from.writes.iter().chain(from.arrivals.iter()).chain(to.uses.iter()).cloned().collect();
    let (dst, src) = (to.base.at(piece.start).as_ptr(), from.base.at(piece.start).as_ptr());
    let copy = Command::Copy { dst, src, size: piece.len() };
    // SAFETY: Both replicas hold the piece, and outlive the stamps recorded below.
    let submitted = unsafe { queue.submit_stamped(copy, waits, after.as_slice(), false) };
    let stamps = match &submitted {
        Ok((stamp, _)) => Stamps::from_iter([stamp.clone()]),
        Err(_) => Stamps::from_iter(queue.stamps()),
    };
    for recorded in [&mut from.uses, &mut to.uses, &mut to.arrivals] {
        recorded.merge(stamps.clone());
    }
    submitted.map(|_| to.current.insert(piece))
}
