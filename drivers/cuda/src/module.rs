//! Modules from PTX, cubins and fat binaries, all of which count as native.

use std::ffi::{CStr, CString, c_uint};
use std::{ptr, slice};

use zectx_front::{Address, Error, ModuleDesc, Result};

use crate::gpu::{Current, Gpu};
use crate::kernel::OFFSET_SUFFIX;
use crate::sys::{self, Handle, Status, output};

const LOG_SIZE: usize = 16 << 10;
const FATBIN_MAGIC: [u8; 4] = 0xba55_ed50_u32.to_le_bytes();

/// A loaded module.
pub struct Module {
    pub(crate) gpu: &'static Gpu,
    raw: Handle,
    pub(crate) binary: Vec<u8>,
}

impl Module {
    /// # Safety
    ///
    /// A binary input is whole, since CUDA takes its size from its header.
    pub(crate) unsafe fn new(gpu: &'static Gpu, desc: &ModuleDesc, log: &mut String) -> Result<Self> {
        if !desc.native || desc.inputs.iter().any(|input| !input.constants.is_empty()) {
            log.push_str("the CUDA driver takes neither SPIR-V nor specialisation constants; pass PTX or a cubin as a native module");
            return Err(Error::UNSUPPORTED_FEATURE);
        }
        let inputs = desc.inputs.iter().map(|input| Some((format_of(input.bytes)?, input.bytes)));
        let Some(inputs) = inputs.collect::<Option<Vec<_>>>() else {
            log.push_str("the module is not PTX, a cubin or a fat binary");
            return Err(Error::INVALID_NATIVE_BINARY);
        };
        let current = gpu.enter()?;
        let binary = match inputs[..] {
            [(format, bytes)] if format != sys::CU_JIT_INPUT_PTX => bytes.to_vec(),
            _ => link(&current, &inputs, log)?,
        };
        // SAFETY: A context is current, and the image is the linker's or whole by this function's contract.
        let raw = output(|raw| unsafe { (gpu.cu.cuModuleLoadData)(raw, binary.as_ptr().cast()) })
            .inspect_err(|_| log.push_str(&format!("CUDA could not load the binary on {}", gpu.info.name)))?;
        Ok(Self { gpu, raw, binary })
    }

    pub(crate) fn function(&self, name: &CStr) -> Result<Option<Handle>> {
        let (_current, mut function) = (self.gpu.enter()?, Handle::NULL);
        // SAFETY: The module is loaded, and both pointers are valid.
        match unsafe { (self.gpu.cu.cuModuleGetFunction)(&mut function, self.raw, name.as_ptr()) } {
            Status::NOT_FOUND => Ok(None),
            status => status.check().map(|()| Some(function)),
        }
    }

    pub(crate) fn global(&self, name: &CStr) -> Result<(Address, usize)> {
        let (_current, mut address, mut size) = (self.gpu.enter()?, 0, 0);
        // SAFETY: The module is loaded, and all pointers are valid.
        match unsafe { (self.gpu.cu.cuModuleGetGlobal_v2)(&mut address, &mut size, self.raw, name.as_ptr()) } {
            Status::NOT_FOUND => Err(Error::INVALID_GLOBAL_NAME),
            status => status.check().map(|()| (address, size)),
        }
    }

    pub(crate) fn kernel_names(&self) -> Result<Vec<CString>> {
        let (_current, cu) = (self.gpu.enter()?, self.gpu.cu);
        let mut names = Vec::new();
        // SAFETY: The module is loaded, the array has the count's room, and a name lives as long as its module.
        unsafe {
            let count = output(|count| (cu.cuModuleGetFunctionCount)(count, self.raw))?;
            let mut functions = vec![Handle::NULL; count as usize];
            if count != 0 {
                (cu.cuModuleEnumerateFunctions)(functions.as_mut_ptr(), count, self.raw).check()?;
            }
            for function in functions {
                names.push(CStr::from_ptr(output(|name| (cu.cuFuncGetName)(name, function))?).to_owned());
            }
        }
        names.retain(|name| !name.to_bytes().ends_with(OFFSET_SUFFIX.to_bytes()));
        names.sort();
        Ok(names)
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        if let Ok(_current) = self.gpu.enter() {
            // SAFETY: The module is ours, and its kernels and held launches keep it alive.
            let _ = unsafe { (self.gpu.cu.cuModuleUnload)(self.raw) };
        }
    }
}

fn format_of(bytes: &[u8]) -> Option<c_uint> {
    const ELF_MACHINE: std::ops::Range<usize> = 18..20;
    const EM_CUDA: [u8; 2] = 190_u16.to_le_bytes();
    if bytes.starts_with(b"\x7fELF") {
        (bytes.get(ELF_MACHINE)? == EM_CUDA).then_some(sys::CU_JIT_INPUT_CUBIN)
    } else if bytes.starts_with(&FATBIN_MAGIC) {
        Some(sys::CU_JIT_INPUT_FATBINARY)
    } else {
        str::from_utf8(bytes).ok()?.contains(".version").then_some(sys::CU_JIT_INPUT_PTX)
    }
}

/// Compiles and links the inputs into one cubin.
fn link(current: &Current, inputs: &[(c_uint, &[u8])], log: &mut String) -> Result<Vec<u8>> {
    let cu = current.gpu.cu;
    let mut text = vec![0u8; LOG_SIZE];
    let mut options = [sys::CU_JIT_ERROR_LOG_BUFFER, sys::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
    let mut values = [text.as_mut_ptr().cast(), ptr::without_provenance_mut(LOG_SIZE - 1)];
    // SAFETY: The options and the log outlive the linker, as CUDA requires. So does the use of its cubin.
    let linked = unsafe {
        let linker = output(|linker| (cu.cuLinkCreate_v2)(2, options.as_mut_ptr(), values.as_mut_ptr(), linker))?;
        let add = |&(format, bytes): &(c_uint, &[u8])| {
            // PTX must end in a NUL, which does a binary no harm.
            let mut bytes = [bytes, b"\0"].concat();
            let (name, none) = (c"module".as_ptr(), ptr::null_mut());
            (cu.cuLinkAddData_v2)(linker, format, bytes.as_mut_ptr().cast(), bytes.len(), name, 0, none, none.cast())
                .check()
        };
        let mut size = 0;
        let cubin = inputs
            .iter()
            .try_for_each(add)
            .and_then(|()| output(|cubin| (cu.cuLinkComplete)(linker, cubin, &mut size)));
        let linked = cubin.map(|cubin| slice::from_raw_parts(cubin.cast::<u8>(), size).to_vec());
        let _ = (cu.cuLinkDestroy)(linker);
        linked
    };
    let text = CStr::from_bytes_until_nul(&text).unwrap_or_default();
    log.push_str(&text.to_string_lossy());
    // CUDA gives many codes for faulty code. The log tells them from other failures.
    linked.map_err(|error| if text.is_empty() { error } else { Error::MODULE_BUILD_FAILURE })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ptx_is_told_from_a_host_library_and_from_other_text() {
        let host_library = std::fs::read("/proc/self/exe").unwrap();

        assert_eq!(format_of(crate::TEST_KERNELS), Some(sys::CU_JIT_INPUT_PTX));
        assert_eq!([&host_library[..], b"\x7fELF", b"not a module"].map(format_of), [None; 3]);
    }
}
