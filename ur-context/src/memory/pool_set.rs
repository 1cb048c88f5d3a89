//! The pools behind one [`Pool`](crate::Pool): one for the host, and three for each native device, made on first use.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock, Weak};

use process_sync::Mutex;
use usm_pools::{Account, Growth, Strategy};

use super::exhaustion::Listing;
use super::source::{SegmentSource, translate};
use super::{Memory, PoolOptions, Registry, chunks, report, stranding};
use crate::scope::Scope;
use crate::{Device, MemoryKind, Place, Platform, Result, ranks};

pub(super) const DEFAULT_ID: u64 = 0;
const KINDS: [MemoryKind; 4] = [MemoryKind::Host, MemoryKind::Device, MemoryKind::Shared, MemoryKind::SharedReadOnly];
/// Not `usize::MAX`, which is how callers say "keep everything".
const NO_THRESHOLD: usize = usize::MAX - 1;

fn threshold_word(bytes: Option<usize>) -> usize {
    bytes.map_or(NO_THRESHOLD, |bytes| if bytes == NO_THRESHOLD { usize::MAX } else { bytes })
}

type Entry = OnceLock<Arc<usm_pools::Pool>>;

/// Says whose pool a block is in. The heap carries it as a number.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Label {
    pub(super) set: u64,
    pub(super) kind: MemoryKind,
    pub(super) slot: usize,
}

impl Label {
    #[inline(always)]
    pub(super) fn new(set: u64, place: Place<'_>) -> Self {
        Self { set, kind: place.kind(), slot: place.device().map_or(0, Device::slot) }
    }

    #[inline(always)]
    pub(super) fn pack(self) -> u64 {
        self.set << 20 | (self.slot as u64) << 2 | self.kind as u64
    }

    pub(super) fn unpack(bits: u64) -> Self {
        Self { set: bits >> 20, kind: KINDS[bits as usize % 4], slot: (bits as usize % (1 << 20)) >> 2 }
    }

    pub(super) fn device(self, platform: &Platform) -> Option<Device> {
        (self.kind != MemoryKind::Host).then(|| platform.device_at(self.slot))
    }

    /// Whether it is on the same device as a place, or both are on the host.
    pub(super) fn competes_with(self, place: Place<'_>) -> bool {
        (self.kind != MemoryKind::Host).then_some(self.slot) == place.device().map(Device::slot)
    }

    /// Whether it is of this set and in this place, where `None` means any.
    pub(super) fn is_of(self, pools: Option<&PoolSet>, place: Option<Place<'_>>) -> bool {
        pools.is_none_or(|pools| pools.id == self.set) && place.is_none_or(|place| Self::new(self.set, place) == self)
    }
}

pub(crate) struct PoolSet {
    id: u64,
    /// Empty for the default set, which ends with its context.
    memory: Weak<Memory>,
    options: PoolOptions,
    host: Entry,
    /// By device index and kind. Only a device that the context admits has an entry, so finding one is the check.
    /// Devices that share a native handle have the same pools.
    entries: Box<[[Entry; 4]]>,
    /// Each pool once. It changes only under the registry's lock.
    made: Mutex<Vec<(Label, Arc<usm_pools::Pool>)>>,
    threshold: AtomicUsize,
}

impl PoolSet {
    pub(super) fn new(id: u64, memory: Weak<Memory>, scope: &Scope, options: PoolOptions) -> Self {
        let threshold = threshold_word(options.release_threshold.or(scope.config().memory.release_threshold)).into();
        let entries = (0..scope.platform().device_count()).map(|_| Default::default()).collect();
        Self { id, memory, options, host: Entry::new(), entries, made: Mutex::new(ranks::LEAF, Vec::new()), threshold }
    }

    #[inline(always)]
    pub(crate) fn id(&self) -> u64 {
        self.id
    }

    #[inline]
    pub(crate) fn zeroes(&self) -> bool {
        self.options.zeroing
    }

    pub(crate) fn threshold(&self) -> Option<usize> {
        Some(self.threshold.load(Relaxed)).filter(|&bytes| bytes != NO_THRESHOLD)
    }

    pub(crate) fn set_threshold(&self, memory: &Memory, bytes: Option<usize>) {
        self.threshold.store(threshold_word(bytes), Relaxed);
        memory.has_threshold.fetch_or(bytes.is_some(), Relaxed);
    }

    #[inline(always)]
    fn entry(&self, memory: &Memory, place: Place<'_>) -> Option<&Entry> {
        let Some(device) = place.device() else { return Some(&self.host) };
        let entries = self.entries.get(device.index()).filter(|_| device.platform() == memory.scope.platform())?;
        Some(&entries[place.kind() as usize])
    }

    /// The pool for a place, if the place has been used.
    #[inline(always)]
    pub(super) fn existing(&self, memory: &Memory, place: Place<'_>) -> Option<&Arc<usm_pools::Pool>> {
        self.entry(memory, place)?.get()
    }

    #[inline]
    pub(super) fn pool(&self, memory: &Memory, place: Place<'_>) -> Result<&Arc<usm_pools::Pool>> {
        self.existing(memory, place).map_or_else(|| self.first_use(memory, place), Ok)
    }

    /// Each of its pools once.
    pub(super) fn pools(&self) -> Vec<(Label, Arc<usm_pools::Pool>)> {
        self.made.lock().clone()
    }

    #[cold]
    fn first_use(&self, memory: &Memory, place: Place<'_>) -> Result<&Arc<usm_pools::Pool>> {
        memory.scope.check_process()?;
        place.device().map_or(Ok(()), |device| memory.scope.check_device(device))?;
        let entry = self.entry(memory, place).expect("the device is of this platform");
        let label = Label::new(self.id, place);
        let mut registry = memory.registry.lock();
        registry.listing.get_or_insert_with(|| Listing::new(&memory.this));
        let pool = match self.pools().into_iter().find(|&(other, _)| other == label) {
            Some((_, pool)) => pool,
            None => {
                let options = self.options_for(label, memory);
                report::new_pool(memory, label, &options);
                let (source, account) = (SegmentSource::new(memory, label)?, registry.account(memory, place));
                let pool = memory.heap.add_pool(Arc::new(source), account, options).map_err(translate)?;
                self.made.lock().push((label, Arc::clone(&pool)));
                pool
            }
        };
        Ok(entry.get_or_init(|| pool))
    }

    fn options_for(&self, label: Label, memory: &Memory) -> usm_pools::PoolOptions {
        let settings = &memory.scope.config().memory;
        let limits = &settings.limits[label.kind as usize];
        let mut options = usm_pools::PoolOptions::default();
        options.strategy = match label.kind {
            _ if !settings.pooling || !self.options.pooling => Strategy::Proxy,
            // The driver migrates whole allocations, so one block would drag its neighbours along.
            MemoryKind::Shared => Strategy::Whole,
            _ => Strategy::Disjoint,
        };
        options.max_poolable = self.options.max_poolable.or(limits.max_poolable).unwrap_or(usize::MAX);
        options.min_segment = self.options.slab_min.or(limits.slab_min).unwrap_or(0);
        options.keep_idle = limits.capacity != Some(0);
        options.idle_limit = settings.total_idle;
        options.budget = self.options.budget;
        let growth = self.options.growth.unwrap_or(settings.growth);
        options.growth = if label.kind == MemoryKind::Device { growth } else { Growth::Plain };
        // Other contexts may still have memory to give back.
        options.last_resort = false;
        options.scarce = label.kind != MemoryKind::Device;
        // The hot path knows a device only by its slot, which cannot tell a listed slice from its unlisted siblings.
        let admits_whole_device =
            label.device(memory.scope.platform()).is_none_or(|device| memory.scope.admits(&device));
        options.hot_path = admits_whole_device && !memory.watches_frees;
        options.label = label.pack();
        options
    }
}

impl Drop for PoolSet {
    /// Ends the pools of a user-made set whose last handle has gone.
    fn drop(&mut self) {
        let Some(memory) = self.memory.upgrade().filter(|memory| !memory.scope.is_inherited()) else { return };
        memory.registry.lock().user_sets.remove(&self.id);
        (self.host, self.entries) = Default::default();
        for pool in std::mem::take(self.made.get_mut()) {
            report::print_counts(&memory, &pool);
            // A free that fails has been logged, and a drop has no caller to tell.
            drop(memory.heap.remove_pool(pool.1));
        }
    }
}

impl Registry {
    /// A device's own and shared memory are on one account.
    fn account(&mut self, memory: &Memory, place: Place<'_>) -> Arc<Account> {
        let slot = place.device().map(Device::slot);
        if let Some((_, account)) = self.accounts.iter().find(|(known, _)| *known == slot) {
            return account.clone();
        }
        let capacity = place.device().map(|device| device.properties().total_memory as usize);
        let account = Account::new(capacity, place.device().and(memory.scope.config().memory.budget));
        let account =
            Arc::new(stranding::limits_of(place.device()).into_iter().fold(account, Account::with_stranding_limit));
        self.accounts.push((slot, account.clone()));
        account
    }
}

impl Memory {
    /// A set of pools that shares no driver allocation with any other.
    pub(crate) fn create_pools(&self, options: PoolOptions) -> Result<Arc<PoolSet>> {
        self.scope.check_process()?;
        chunks::check_growth(&self.scope, options.growth.unwrap_or_default())?;
        self.has_threshold.fetch_or(options.release_threshold.is_some(), Relaxed);
        let mut registry = self.registry.lock();
        registry.last_id += 1;
        let set = Arc::new(PoolSet::new(registry.last_id, self.this.clone(), &self.scope, options));
        registry.user_sets.insert(set.id, Arc::downgrade(&set));
        Ok(set)
    }

    /// A user-made set, while a handle to it exists.
    pub(super) fn user_set(&self, id: u64) -> Option<Arc<PoolSet>> {
        self.registry.lock().user_sets.get(&id)?.upgrade()
    }

    /// Every pool of the context that is open or still holds memory.
    pub(super) fn all_pools(&self) -> impl Iterator<Item = (Label, Arc<usm_pools::Pool>)> + use<> {
        self.heap.pools().into_iter().map(|(label, pool)| (Label::unpack(label), pool))
    }

    pub(super) fn pools_where(&self, wanted: impl Fn(Label) -> bool) -> Vec<Arc<usm_pools::Pool>> {
        self.all_pools().filter(|(label, _)| wanted(*label)).map(|(_, pool)| pool).collect()
    }
}
