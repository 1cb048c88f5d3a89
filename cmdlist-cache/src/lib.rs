//! Recycles Level Zero command lists, which cost tens to hundreds of microseconds to create.
//!
//! A [`ListCache`] lends immediate and regular lists, and driver queues with their batches. Each goes back when it is
//! dropped, which the borrower does only once its work has finished, and is lent again only for the same device and the
//! same whole descriptor.
//!
//! ```
//! use cmdlist_cache::ListCache;
//! use level_zero::{Context, Driver, QueueDescriptor};
//!
//! let soft = zectx_drivers::SoftDriver::default();
//! let driver = Driver::linked(soft.linked())?;
//! let (cache, device) = (ListCache::new(&Context::new(&driver)?), driver.devices()?.remove(0));
//!
//! for _ in 0..100 {
//!     let _list = cache.immediate(&device, &QueueDescriptor::default())?;
//! }
//! assert_eq!(soft.calls_to("zeCommandListCreateImmediate"), 1);
//! # Ok::<(), level_zero::Error>(())
//! ```

mod batch;
mod regular;
mod shelf;

pub use batch::{Batch, BatchQueue};
use level_zero::{CommandList, CommandQueue, Context, Device, QueueDescriptor, Result};
pub use regular::LentRegular;
pub use shelf::Lent;
use shelf::Shelves;

/// The idle lists of one context. Nothing is made in the driver until a list is asked for.
///
/// It keeps at most 64 lists of each kind and 64 driver queues for each device and descriptor.
#[derive(Debug)]
pub struct ListCache {
    immediate: Shelves<CommandList>,
    regular: Shelves<CommandList>,
    queues: Shelves<BatchQueue>,
    context: Context,
}

impl ListCache {
    /// Makes an empty cache.
    pub fn new(context: &Context) -> Self {
        Self { immediate: Shelves::new(), regular: Shelves::new(), queues: Shelves::new(), context: context.clone() }
    }

    /// Lends an immediate list.
    ///
    /// # Errors
    ///
    /// None is idle, and the driver refuses to create one.
    pub fn immediate(&self, device: &Device, descriptor: &QueueDescriptor) -> Result<Lent<CommandList>> {
        self.immediate.lend(device, descriptor, || CommandList::immediate(&self.context, device, descriptor))
    }

    /// Lends a regular list, which is empty and open.
    ///
    /// # Errors
    ///
    /// None is idle, and the driver refuses to create one.
    pub fn regular(&self, device: &Device, descriptor: &QueueDescriptor) -> Result<LentRegular> {
        let list = self.regular.lend(device, descriptor, || CommandList::regular(&self.context, device, descriptor))?;
        Ok(LentRegular { list, context: self.context.clone() })
    }

    /// Lends a driver queue, with the idle batches that it had when it came back.
    ///
    /// # Errors
    ///
    /// None is idle, and the driver refuses to create one.
    pub fn batch_queue(&self, device: &Device, descriptor: &QueueDescriptor) -> Result<Lent<BatchQueue>> {
        self.queues.lend(device, descriptor, || {
            Ok(BatchQueue::new(CommandQueue::new(&self.context, device, descriptor)?, device, descriptor))
        })
    }

    /// Destroys what has been idle since the last call, down to `keep` for each device and descriptor, and as many
    /// batches in each idle queue. Says whether more than that is still idle, for a later call to look at.
    pub fn decay(&self, keep: usize) -> bool {
        let mut batches = Vec::new();
        self.immediate.decay(keep, |_| false)
            | self.regular.decay(keep, |_| false)
            | self.queues.decay(keep, |queue| queue.decay_into(keep, &mut batches))
    }

    /// Destroys everything that is idle.
    pub fn clear(&self) {
        self.immediate.clear();
        self.regular.clear();
        self.queues.clear();
    }
}
