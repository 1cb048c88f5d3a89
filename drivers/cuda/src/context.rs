//! A context: the memory that was allocated, opened or mapped in it, and the streams that may use that memory.

use std::collections::BTreeMap;
use std::os::fd::RawFd;
use std::sync::{Arc, Weak};

use level_zero_sys::*;
use process_sync::unranked::{Mutex, RwLock};
use zectx_front::{
    Address, AllocationDesc, AllocationInfo, DeviceId, Error, FreePolicy, IpcHandle, MemoryKind, QueueDesc, Result,
};

use crate::allocation::Allocation;
use crate::gpu::Gpu;
use crate::ipc::Opened;
use crate::mapping::Mappings;
use crate::mark::Deadline;
use crate::stream::CudaStream;

/// A context. Whatever memory is left in it is freed with it.
pub struct Context {
    all: &'static [Gpu],
    /// Its own devices, of which there is at least one.
    pub(crate) gpus: Vec<&'static Gpu>,
    allocations: RwLock<BTreeMap<Address, Allocation>>,
    /// Freed with the deferred policy while a held command might still use them.
    deferred: Mutex<Vec<Allocation>>,
    opened: Mutex<Vec<Opened>>,
    pub(crate) mappings: Mutex<Mappings>,
    streams: Mutex<Vec<Weak<CudaStream>>>,
}

impl Context {
    pub(crate) fn new(all: &'static [Gpu], devices: &[DeviceId]) -> Self {
        Self {
            all,
            gpus: devices.iter().map(|&id| &all[id]).collect(),
            allocations: RwLock::default(),
            deferred: Mutex::default(),
            opened: Mutex::default(),
            mappings: Mutex::default(),
            streams: Mutex::default(),
        }
    }

    pub(crate) fn gpu(&self, device: DeviceId) -> &'static Gpu {
        &self.all[device]
    }

    /// A GPU for calls that any will serve. One that is in use already saves starting another.
    pub(crate) fn any_gpu(&self) -> &'static Gpu {
        self.gpus.iter().find(|gpu| gpu.is_started()).unwrap_or(&self.gpus[0])
    }

    pub(crate) fn new_stream(&self, desc: &QueueDesc) -> Result<Arc<CudaStream>> {
        let gpu = self.gpu(desc.device);
        if gpu.info.queue_groups.get(desc.ordinal as usize).is_none_or(|group| desc.index >= group.queues) {
            return Err(Error::INVALID_ARGUMENT);
        }
        let stream = CudaStream::new(gpu, Some(desc))?;
        let mut streams = self.streams.lock();
        if streams.len() == streams.capacity() {
            streams.retain(|stream| stream.strong_count() != 0);
        }
        streams.push(Arc::downgrade(&stream));
        Ok(stream)
    }

    pub(crate) fn allocate(&self, desc: &AllocationDesc) -> Result<Address> {
        self.free_deferred()?;
        let allocation = Allocation::new(desc.device.map_or_else(|| self.any_gpu(), |id| self.gpu(id)), desc)?;
        let base = allocation.info.base;
        self.allocations.write().insert(base, allocation);
        Ok(base)
    }

    pub(crate) fn free(&self, address: Address, policy: FreePolicy) -> Result {
        let allocation = self.allocations.write().remove(&address).ok_or(Error::INVALID_ARGUMENT)?;
        match policy {
            FreePolicy::Default => allocation.free(),
            FreePolicy::Blocking => {
                self.wait_until_issued(&allocation, Deadline::Never)?;
                self.free_after_issued_work(allocation)
            }
            FreePolicy::Deferred => {
                self.deferred.lock().push(allocation);
                self.free_deferred()
            }
        }
    }

    fn wait_until_issued(&self, allocation: &Allocation, deadline: Deadline) -> Result {
        let streams: Vec<_> = self.streams.lock().iter().filter_map(Weak::upgrade).collect();
        let range = allocation.info.base..allocation.info.base + allocation.info.size;
        streams.iter().try_for_each(|stream| stream.wait_until_issued(&range, deadline))
    }

    fn free_after_issued_work(&self, allocation: Allocation) -> Result {
        self.gpus.iter().filter(|gpu| gpu.is_started()).try_for_each(|gpu| gpu.synchronize())?;
        allocation.free()
    }

    /// CUDA's free waits for the GPU whatever the policy, so only commands held on the host put one off.
    fn free_deferred(&self) -> Result {
        let is_unheld = |allocation: &mut _| self.wait_until_issued(allocation, Deadline::Now).is_ok();
        let unheld: Vec<_> = self.deferred.lock().extract_if(.., is_unheld).collect();
        unheld.into_iter().try_for_each(|allocation| self.free_after_issued_work(allocation))
    }

    pub(crate) fn find(&self, address: Address) -> Option<AllocationInfo> {
        let holds = |info: &AllocationInfo| address.wrapping_sub(info.base) < info.size;
        let allocated = self.allocations.read().range(..=address).next_back().map(|(_, allocation)| allocation.info);
        allocated
            .filter(holds)
            .or_else(|| self.opened.lock().iter().map(|opened| opened.info).find(holds))
            .or_else(|| self.mappings.lock().find(address))
    }

    pub(crate) fn is_managed(&self, address: Address, size: usize) -> bool {
        self.find(address)
            .is_some_and(|info| info.kind == MemoryKind::Shared && size <= info.base + info.size - address)
    }

    fn with_allocation<T>(&self, address: Address, action: impl FnOnce(&mut Allocation) -> Result<T>) -> Result<T> {
        match self.allocations.write().range_mut(..=address).next_back() {
            Some((base, allocation)) if address - base < allocation.info.size => action(allocation),
            _ => Err(Error::INVALID_ARGUMENT),
        }
    }

    pub(crate) fn export_fd(&self, address: Address, types: ze_external_memory_type_flags_t) -> Result<RawFd> {
        self.with_allocation(address, |allocation| allocation.dma_buf(types))
    }

    pub(crate) fn get_ipc_handle(&self, address: Address) -> Result<IpcHandle> {
        self.with_allocation(address, Allocation::get_ipc_handle)
    }

    pub(crate) fn put_ipc_handle(&self, handle: &IpcHandle) -> Result {
        let mut allocations = self.allocations.write();
        allocations.values_mut().find_map(|allocation| allocation.put_ipc_handle(handle)).ok_or(Error::INVALID_ARGUMENT)
    }

    pub(crate) fn open_ipc_handle(&self, device: DeviceId, handle: &IpcHandle) -> Result<Address> {
        let opened = Opened::new(self.gpu(device), handle)?;
        let base = opened.info.base;
        self.opened.lock().push(opened);
        Ok(base)
    }

    pub(crate) fn close_ipc_handle(&self, address: Address) -> Result {
        let opened = self.opened.lock().extract_if(.., |opened| opened.info.base == address).next();
        opened.ok_or(Error::INVALID_ARGUMENT)?.close()
    }
}
