//! The two things that CUDA's stream operations lack: reading the clock, and fills with long patterns.

use std::ffi::CStr;
use std::ptr;

use zectx_front::{Address, Result};

use crate::gpu::Current;
use crate::sys::{Handle, output};

const PTX: &str = concat!(include_str!("builtin.ptx"), "\0");

/// The longest fill pattern.
pub(crate) const MAX_PATTERN: usize = 128;

/// The kernels of `builtin.ptx`, loaded on first use and for good.
pub(crate) struct Builtins {
    stamp: Handle,
    fill: Handle,
}

impl Current {
    fn builtins(&self) -> Result<&'static Builtins> {
        let cu = self.gpu.cu;
        // SAFETY: The image is PTX that ends in a NUL, a context is current, and the outputs are valid.
        let load = || unsafe {
            let module = output(|module| (cu.cuModuleLoadData)(module, PTX.as_ptr().cast()))?;
            let get = |name: &CStr| output(|function| (cu.cuModuleGetFunction)(function, module, name.as_ptr()));
            Ok(Builtins { stamp: get(c"stamp")?, fill: get(c"fill")? })
        };
        if let Some(builtins) = self.gpu.builtins.get() {
            return Ok(builtins);
        }
        let loaded = load()?;
        Ok(self.gpu.builtins.get_or_init(|| loaded))
    }

    /// Writes the clock to `destination`, in stream order.
    ///
    /// # Safety
    ///
    /// `stream` is this GPU's, and `destination` is eight aligned bytes that the GPU may write.
    pub(crate) unsafe fn stamp(&self, stream: Handle, destination: Address) -> Result {
        let mut arguments = [ptr::from_ref(&destination)];
        let (launch, stamp) = (self.gpu.cu.cuLaunchKernel, self.builtins()?.stamp);
        // SAFETY: The argument is the kernel's, and the caller vouches for the rest.
        unsafe { launch(stamp, 1, 1, 1, 1, 1, 1, 0, stream, arguments.as_mut_ptr().cast(), ptr::null_mut()) }.check()
    }

    /// Fills with a pattern of 8 to [`MAX_PATTERN`] bytes.
    ///
    /// # Safety
    ///
    /// `stream` is this GPU's, and the GPU may write the range, whose ends are multiples of 8.
    pub(crate) unsafe fn fill_words(
        &self,
        stream: Handle,
        destination: Address,
        pattern: &[u8],
        size: usize,
    ) -> Result {
        const ITEMS: u32 = 256;
        let repeated: [u8; MAX_PATTERN] = std::array::from_fn(|index| pattern[index % pattern.len()]);
        let groups = size.div_ceil(8 * ITEMS as usize).min(16 * self.gpu.info.compute_units as usize) as u32;
        let mut arguments = [ptr::from_ref(&destination).cast(), ptr::from_ref(&size).cast(), repeated.as_ptr()];
        let (launch, fill) = (self.gpu.cu.cuLaunchKernel, self.builtins()?.fill);
        // SAFETY: The arguments are the kernel's, and the caller vouches for the rest.
        unsafe { launch(fill, groups, 1, 1, ITEMS, 1, 1, 0, stream, arguments.as_mut_ptr().cast(), ptr::null_mut()) }
            .check()
    }
}
