//! A Level Zero driver over the CUDA driver API, which runs the whole stack on NVIDIA GPUs.
//!
//! It loads `libcuda.so.1` at run time, so it builds anywhere, and needs a driver for CUDA 12.4 or later. Device, host
//! and shared memory are CUDA's device, pinned and managed memory. Each queue and immediate list is a stream. Modules
//! are PTX or cubins, given as native binaries.
//!
//! ```
//! match zectx_cuda::open() {
//!     Ok(driver) => println!("opened {driver:?}"),
//!     Err(error) => println!("{error}"),
//! }
//! ```

mod allocation;
mod backend;
mod builtin;
mod context;
mod event;
mod gpu;
mod graph;
mod ipc;
mod kernel;
mod list;
mod mapping;
mod mark;
mod module;
mod stream;
mod sys;
mod work;

use std::sync::{Arc, OnceLock};

use level_zero_sys::{LinkedDriver, ZE_IPC_PROPERTY_FLAG_MEMORY};
use zectx_front::{DeviceInfo, DriverInfo, Extension, MemoryModule, SysmanDevice, api_version};

use crate::gpu::Gpu;
use crate::stream::CudaStream;

/// The software driver's test kernels as PTX, with the same names and arguments, so that one test runs on both.
pub const TEST_KERNELS: &[u8] = include_bytes!("test_kernels.ptx");

/// Starts a CUDA driver within this process.
///
/// # Errors
///
/// There is no usable NVIDIA driver or GPU.
pub fn open() -> Result<LinkedDriver, OpenError> {
    Ok(zectx_front::link(Arc::new(Cuda::new()?)))
}

/// Why CUDA cannot be used.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum OpenError {
    /// The library could not be loaded, for the dynamic linker's reason.
    #[error("NVIDIA's driver is missing ({0}); install it, or add the folder of libcuda.so.1 to LD_LIBRARY_PATH")]
    NoLibrary(String),
    /// The library lacks this call.
    #[error("NVIDIA's driver lacks {0}; update it to one for CUDA 12.4 or later (release 550)")]
    TooOld(&'static str),
    /// The library has no GPU to offer, for this reason.
    #[error("CUDA has no usable GPU ({0}); check nvidia-smi and CUDA_VISIBLE_DEVICES")]
    NoDevice(String),
}

/// The back end behind [`open`]. It has the GPUs that `CUDA_VISIBLE_DEVICES` selects.
pub struct Cuda {
    gpus: &'static [Gpu],
    info: DriverInfo,
    /// For each GPU, an idle stream on which to read its clock.
    clock_streams: Vec<OnceLock<Arc<CudaStream>>>,
}

impl Cuda {
    /// A new instance. Only the first in a process starts CUDA, and a GPU is started when it is first used.
    ///
    /// # Errors
    ///
    /// There is no usable NVIDIA driver or GPU.
    pub fn new() -> Result<Self, OpenError> {
        let gpus = gpu::gpus()?;
        // SAFETY: The output is valid.
        let version = sys::output(|version| unsafe { (gpus[0].cu.cuDriverGetVersion)(version) }).unwrap_or(0);

        let mut info = DriverInfo::default();
        info.api_version = api_version(1, 13);
        // Intel's adapters read the first two parts as those of Intel's driver, so CUDA's version is the build.
        info.driver_version = 1 << 24 | 6 << 16 | version as u32 & 0xffff;
        info.uuid = *b"zectx cuda drivr";
        info.extensions = vec![
            Extension::GlobalOffset,
            Extension::CounterBasedEvents,
            Extension::FreePolicies,
            Extension::RelaxedLimits,
            Extension::HostImport,
            Extension::UsableMemory,
            Extension::Pci,
            Extension::ModuleProgram,
            Extension::AppendLists,
        ];
        info.ipc = ZE_IPC_PROPERTY_FLAG_MEMORY;
        info.devices = gpus.iter().map(|gpu| gpu.info.clone()).collect();
        info.listed = (0..gpus.len()).collect();
        info.sysman = info.devices.iter().map(sysman_device).collect();
        Ok(Self { gpus, info, clock_streams: gpus.iter().map(|_| OnceLock::new()).collect() })
    }
}

fn sysman_device(device: &DeviceInfo) -> SysmanDevice {
    let mut module = MemoryModule::default();
    module.size = device.memory_size;
    let mut sysman = SysmanDevice::default();
    (sysman.name, sysman.uuid, sysman.modules) = (device.name.clone(), device.uuid, vec![module]);
    sysman
}
