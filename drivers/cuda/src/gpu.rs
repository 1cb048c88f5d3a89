//! The GPUs of this process. CUDA's state is the process's, so all instances of the back end share these.
//!
//! A GPU's primary context is retained on first use and never released, because making one takes a good part of a
//! second. It is the context that the CUDA runtime uses too, so pointers can be passed between the two.

use std::ffi::{CStr, c_int};
use std::sync::OnceLock;

use level_zero_sys::*;
use process_sync::unranked::Mutex;
use process_sync::with_signals_blocked;
use zectx_front::{DeviceId, DeviceInfo, Error, QueueGroup, Result};

use crate::OpenError;
use crate::builtin::Builtins;
use crate::mark::MarkPool;
use crate::sys::{self, Calls, Handle, output};

const NVIDIA: u32 = 0x10de;

pub(crate) struct Gpu {
    pub(crate) cu: &'static Calls,
    pub(crate) id: DeviceId,
    pub(crate) raw: c_int,
    pub(crate) info: DeviceInfo,
    pub(crate) marks: MarkPool,
    pub(crate) builtins: OnceLock<Builtins>,
    context: OnceLock<Handle>,
}

/// All GPUs that CUDA shows, of which there is at least one.
pub(crate) fn gpus() -> std::result::Result<&'static [Gpu], OpenError> {
    static GPUS: OnceLock<std::result::Result<Vec<Gpu>, OpenError>> = OnceLock::new();
    GPUS.get_or_init(discover).as_deref().map_err(Clone::clone)
}

fn discover() -> std::result::Result<Vec<Gpu>, OpenError> {
    let cu: &Calls = Box::leak(Box::new(Calls::load()?));
    // SAFETY: The flags must be 0.
    let status = with_signals_blocked(|| unsafe { (cu.cuInit)(0) });
    if status.check().is_err() {
        let mut text = c"unknown error".as_ptr();
        // SAFETY: On success the output is a static string.
        let known = unsafe { (cu.cuGetErrorString)(status, &mut text) }.check().is_ok();
        // SAFETY: The call succeeded, so `text` is a terminated string that CUDA never frees.
        let reason = if known { unsafe { CStr::from_ptr(text) }.to_string_lossy() } else { "unknown error".into() };
        return Err(OpenError::NoDevice(format!("cuInit gave {}, {reason}", status.0)));
    }
    match enumerate(cu) {
        Ok(gpus) if gpus.is_empty() => Err(OpenError::NoDevice("it lists none".into())),
        found => found.map_err(|error| OpenError::NoDevice(format!("a device query failed with {error}"))),
    }
}

fn enumerate(cu: &'static Calls) -> Result<Vec<Gpu>> {
    // SAFETY: The output is valid.
    let count = output(|count| unsafe { (cu.cuDeviceGetCount)(count) })?;
    // SAFETY: The output is valid, and the ordinal is below the count.
    let devices = (0..count).map(|ordinal| output(|raw| unsafe { (cu.cuDeviceGet)(raw, ordinal) }));
    let devices = devices.collect::<Result<Vec<_>>>()?;
    let gpu = |(id, &raw)| {
        let info = describe(cu, raw, &devices)?;
        Ok(Gpu { cu, id, raw, info, marks: MarkPool::default(), builtins: OnceLock::new(), context: OnceLock::new() })
    };
    devices.iter().enumerate().map(gpu).collect()
}

fn describe(cu: &Calls, raw: c_int, all: &[c_int]) -> Result<DeviceInfo> {
    // SAFETY: The device exists, and the output is valid.
    let get = |attribute| output(|value| unsafe { (cu.cuDeviceGetAttribute)(value, attribute, raw) }).map(|v| v as u32);
    let flag = |attribute, flag| get(attribute).map(|value| if value != 0 { flag } else { 0 });
    let mut info = DeviceInfo::default();
    let mut name = [0u8; 256];
    // SAFETY: The device exists, and each output has the room that the call is told or known to need.
    unsafe {
        (cu.cuDeviceGetName)(name.as_mut_ptr().cast(), 255, raw).check()?;
        info.uuid = output(|uuid| (cu.cuDeviceGetUuid_v2)(uuid, raw))?.bytes.map(|byte| byte as u8);
        info.memory_size = output(|bytes| (cu.cuDeviceTotalMem_v2)(bytes, raw))? as u64;
        for (id, &peer) in all.iter().enumerate().filter(|(_, peer)| **peer != raw) {
            if output(|reaches| (cu.cuDeviceCanAccessPeer)(reaches, raw, peer))? != 0 {
                info.peers.push(id);
            }
        }
    }
    info.name = CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into();
    info.vendor_id = NVIDIA;
    info.pci_address = Some([
        get(sys::CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID)?,
        get(sys::CU_DEVICE_ATTRIBUTE_PCI_BUS_ID)?,
        get(sys::CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID)?,
        0,
    ]);
    info.flags = flag(sys::CU_DEVICE_ATTRIBUTE_INTEGRATED, ZE_DEVICE_PROPERTY_FLAG_INTEGRATED)?
        | flag(sys::CU_DEVICE_ATTRIBUTE_ECC_ENABLED, ZE_DEVICE_PROPERTY_FLAG_ECC)?;
    // CUDA itself picks a copy engine for each copy on a stream, so a group of them would only add hand-overs.
    info.queue_groups = vec![QueueGroup::compute(4)];
    info.max_allocation = info.memory_size;
    info.cache_size = get(sys::CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)? as usize;
    info.export_types = flag(sys::CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED, ZE_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF)?;
    info.concurrent_shared_access = get(sys::CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS)? != 0;
    info.clock_mhz = get(sys::CU_DEVICE_ATTRIBUTE_CLOCK_RATE)? / 1000;
    info.compute_units = get(sys::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?;
    info.max_group_items = get(sys::CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?;
    info.max_group_size = [
        get(sys::CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X)?,
        get(sys::CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y)?,
        get(sys::CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z)?,
    ];
    info.max_group_count = [
        get(sys::CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X)?,
        get(sys::CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y)?,
        get(sys::CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z)?,
    ];
    info.local_memory = get(sys::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK)?;
    info.sub_group_sizes = vec![get(sys::CU_DEVICE_ATTRIBUTE_WARP_SIZE)?];
    Ok(info)
}

/// Keeps a GPU's context current on this thread. A context that the program had made current comes back on drop.
pub(crate) struct Current {
    pub(crate) gpu: &'static Gpu,
    displaced: Handle,
}

impl Drop for Current {
    #[inline]
    fn drop(&mut self) {
        if self.displaced != Handle::NULL {
            // SAFETY: That context was current a moment ago.
            let _ = unsafe { (self.gpu.cu.cuCtxSetCurrent)(self.displaced) };
        }
    }
}

impl Gpu {
    #[inline(always)]
    pub(crate) fn enter(&'static self) -> Result<Current> {
        let context = match self.context.get() {
            Some(&context) => context,
            None => self.start()?,
        };
        // SAFETY: The output is valid.
        let current = output(|current| unsafe { (self.cu.cuCtxGetCurrent)(current) })?;
        if current == context {
            return Ok(Current { gpu: self, displaced: Handle::NULL });
        }
        // SAFETY: The context is retained for good.
        unsafe { (self.cu.cuCtxSetCurrent)(context) }.check()?;
        Ok(Current { gpu: self, displaced: current })
    }

    /// Whether this process has used the GPU yet.
    pub(crate) fn is_started(&self) -> bool {
        self.context.get().is_some()
    }

    /// Retains the context, and lets it and those of the peers in use reach each other's memory.
    #[cold]
    fn start(&'static self) -> Result<Handle> {
        static STARTING: Mutex<()> = Mutex::new(());
        let _one_at_a_time = STARTING.lock();
        if let Some(&context) = self.context.get() {
            return Ok(context);
        }
        // SAFETY: The device exists, and the output is valid.
        let retain = |context| unsafe { (self.cu.cuDevicePrimaryCtxRetain)(context, self.raw) };
        // CUDA starts threads of its own here.
        let context = with_signals_blocked(|| output(retain))?;
        self.context.get_or_init(|| context);
        for other in gpus().map_err(|_| Error::UNINITIALIZED)?.iter().filter(|other| other.is_started()) {
            self.reach(other)?;
            other.reach(self)?;
        }
        Ok(context)
    }

    fn reach(&'static self, owner: &Gpu) -> Result {
        if let Some(&context) = owner.context.get().filter(|_| self.info.peers.contains(&owner.id)) {
            let _current = self.enter()?;
            // The program may have enabled it already, and copies work without it.
            // SAFETY: Both contexts are retained, and the flags must be 0.
            let _ = unsafe { (self.cu.cuCtxEnablePeerAccess)(context, 0) };
        }
        Ok(())
    }

    pub(crate) fn free_memory(&'static self) -> Result<u64> {
        let _current = self.enter()?;
        // SAFETY: Both outputs are valid.
        output(|free| unsafe { (self.cu.cuMemGetInfo_v2)(free, &mut 0) }).map(|free| free as u64)
    }

    /// Waits for all that has been issued to this GPU.
    pub(crate) fn synchronize(&'static self) -> Result {
        let _current = self.enter()?;
        // SAFETY: A context is current.
        unsafe { (self.cu.cuCtxSynchronize)() }.check()
    }

    /// Fails if a fault has made CUDA unusable, which any query then reports.
    pub(crate) fn status(&'static self) -> Result {
        if !self.is_started() {
            return Ok(());
        }
        let _current = self.enter()?;
        // SAFETY: A context is current, and null is its default stream.
        match unsafe { (self.cu.cuStreamQuery)(Handle::NULL) }.check() {
            Err(Error::NOT_READY) => Ok(()),
            other => other,
        }
    }
}

impl Current {
    /// Whether CUDA knows the address, as opposed to its being ordinary host memory, which kernels cannot reach.
    pub(crate) fn is_mapped(&self, address: usize) -> Result<bool> {
        let (mut attribute, mut memory_type) = (sys::CU_POINTER_ATTRIBUTE_MEMORY_TYPE, 0u32);
        let mut outputs = (&raw mut memory_type).cast();
        // SAFETY: There is one attribute, and one output of its type. Any address may be asked about.
        unsafe { (self.gpu.cu.cuPointerGetAttributes)(1, &mut attribute, &mut outputs, address) }.check()?;
        Ok(memory_type != 0)
    }
}
