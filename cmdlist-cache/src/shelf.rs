//! Idle objects, kept apart by device and descriptor, and the loans that bring them back.
//!
//! Nothing is destroyed under a lock, since the driver may block in that.

use std::mem::{self, ManuallyDrop};
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use level_zero::{Device, QueueDescriptor, Result};
use process_sync::{Mutex, ranks};

const MAX_IDLE: usize = 64;

/// A bounded stack of idle objects that knows how many of them nobody has needed lately.
#[derive(Debug)]
pub(crate) struct Idle<T> {
    items: Vec<T>,
    /// The fewest items since the last decay.
    unneeded: usize,
}

impl<T> Idle<T> {
    pub(crate) fn new() -> Self {
        Self { items: Vec::new(), unneeded: 0 }
    }

    #[inline]
    pub(crate) fn take(&mut self) -> Option<T> {
        let item = self.items.pop();
        self.unneeded = self.unneeded.min(self.items.len());
        item
    }

    /// Keeps `item`, or gives it back if there is no room.
    #[inline]
    pub(crate) fn put(&mut self, item: T) -> Option<T> {
        if self.items.len() == MAX_IDLE {
            return Some(item);
        }
        self.items.push(item);
        None
    }

    /// Moves the unneeded items beyond `keep` to `surplus`, and says whether more than `keep` remain.
    pub(crate) fn decay(&mut self, keep: usize, surplus: &mut Vec<T>) -> bool {
        surplus.extend(self.items.drain(..self.unneeded.min(self.items.len().saturating_sub(keep))));
        self.unneeded = self.items.len();
        self.items.len() > keep
    }
}

#[derive(Debug)]
struct Shelf<T> {
    device: Device,
    descriptor: QueueDescriptor,
    idle: Mutex<Idle<T>>,
}

/// A shelf for each device and descriptor that has been asked for.
#[derive(Debug)]
pub(crate) struct Shelves<T>(Mutex<Vec<Arc<Shelf<T>>>>);

impl<T> Shelves<T> {
    pub(crate) fn new() -> Self {
        Self(Mutex::new(ranks::LIST_SHELVES, Vec::new()))
    }

    /// Lends an idle object, or else the one that `create` makes while no lock is held.
    pub(crate) fn lend(
        &self,
        device: &Device,
        descriptor: &QueueDescriptor,
        create: impl FnOnce() -> Result<T>,
    ) -> Result<Lent<T>> {
        let shelf = self.shelf(device, descriptor);
        let idle = shelf.idle.lock().take();
        let item = idle.map_or_else(create, Ok)?;
        Ok(Lent { item: ManuallyDrop::new(item), shelf: Some(shelf) })
    }

    fn shelf(&self, device: &Device, descriptor: &QueueDescriptor) -> Arc<Shelf<T>> {
        let mut shelves = self.0.lock();
        let found = shelves.iter().find(|shelf| shelf.device == *device && shelf.descriptor == *descriptor);
        found.cloned().unwrap_or_else(|| {
            tracing::debug!(?device, ?descriptor, "first list of its kind");
            let idle = Mutex::new(ranks::IDLE_LISTS, Idle::new());
            Arc::clone(shelves.push_mut(Arc::new(Shelf { device: device.clone(), descriptor: *descriptor, idle })))
        })
    }

    /// Decays each shelf, and then each object that stays on it. `decay_item` runs under the shelf's lock.
    pub(crate) fn decay(&self, keep: usize, mut decay_item: impl FnMut(&mut T) -> bool) -> bool {
        let (mut surplus, mut has_more) = (Vec::new(), false);
        for shelf in self.0.lock().iter() {
            let mut idle = shelf.idle.lock();
            has_more |= idle.decay(keep, &mut surplus);
            idle.items.iter_mut().for_each(|item| has_more |= decay_item(item));
        }
        has_more
    }

    pub(crate) fn clear(&self) {
        let empty = |shelf: &Arc<Shelf<T>>| mem::replace(&mut *shelf.idle.lock(), Idle::new());
        let surplus: Vec<_> = self.0.lock().iter().map(empty).collect();
        drop(surplus);
    }
}

/// An object that goes back to its cache when dropped. Drop it only once the device has finished with it.
#[derive(Debug)]
pub struct Lent<T> {
    item: ManuallyDrop<T>,
    shelf: Option<Arc<Shelf<T>>>,
}

impl<T> Lent<T> {
    /// Wraps an object that belongs to no cache, such as an adopted one. Dropping the result drops the object.
    pub fn uncached(item: T) -> Self {
        Self { item: ManuallyDrop::new(item), shelf: None }
    }

    /// Keeps the object from going back, as after a lost device.
    pub fn disown(&mut self) {
        self.shelf = None;
    }

    pub(crate) fn goes_back(&self) -> bool {
        self.shelf.is_some()
    }
}

impl<T> Deref for Lent<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.item
    }
}

impl<T> DerefMut for Lent<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        &mut self.item
    }
}

impl<T> Drop for Lent<T> {
    fn drop(&mut self) {
        // SAFETY: The field is taken once, and not used again.
        let item = unsafe { ManuallyDrop::take(&mut self.item) };
        // In a forked child, a thread of the parent may have held the lock.
        if let Some(shelf) = self.shelf.as_ref().filter(|shelf| !shelf.device.driver().is_inherited()) {
            let surplus = shelf.idle.lock().put(item);
            drop(surplus);
        }
    }
}
