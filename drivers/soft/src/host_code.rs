//! Native modules that are host shared objects, as `include/zectx_kernel.h` describes.

use std::ffi::{CStr, CString};
use std::io::Write;
use std::ops::Range;

use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};
use zectx_front::{Address, Argument, Error, ModuleInput};

use crate::abi;
use crate::memory::pointer;
use crate::module::Value;

/// A loaded shared object. Each has its own copy of the variables.
pub(crate) struct Code {
    pub(crate) binary: Vec<u8>,
    pub(crate) kernels: Vec<Function>,
    pub(crate) variables: Vec<Variable>,
    _library: Library,
}

pub(crate) struct Function {
    pub(crate) name: CString,
    pub(crate) run: unsafe extern "C" fn(&abi::Group),
    pub(crate) argument_sizes: Vec<usize>,
}

pub(crate) struct Variable {
    pub(crate) name: CString,
    pub(crate) bytes: Range<Address>,
    constant_id: u32,
}

/// # Safety
///
/// Unless `count` is 0, `first` points to that many elements, which outlive `'a`.
unsafe fn array<'a, T>(first: *const T, count: usize) -> &'a [T] {
    // SAFETY: The caller promises it.
    if count == 0 { &[] } else { unsafe { std::slice::from_raw_parts(first, count) } }
}

/// Whether a 64-bit ELF file ends before its section table does. The dynamic linker would crash on its missing pages.
fn is_cut_short(bytes: &[u8]) -> bool {
    let Some(header) = bytes.first_chunk::<64>().filter(|header| header.starts_with(b"\x7fELF")) else { return false };
    let half = |at: usize| u64::from(u16::from_ne_bytes([header[at], header[at + 1]]));
    let (table, entry_size, entries) = (u64::from_ne_bytes(header.as_chunks().0[5]), half(58), half(60));
    table.saturating_add(entry_size * entries) > bytes.len() as u64
}

impl Code {
    /// Loads a module, or gives its build log.
    ///
    /// # Safety
    ///
    /// The input is sound to load, describes itself truly, and each constant's address holds a value of its size.
    pub(crate) unsafe fn load(input: &ModuleInput<'_>) -> Result<Self, String> {
        if is_cut_short(input.bytes) {
            return Err("the shared object is cut short".into());
        }
        // The dynamic linker knows an object by its path, so each load needs a new one.
        let file = tempfile::NamedTempFile::with_prefix("zectx-module-")
            .and_then(|mut file| file.write_all(input.bytes).map(|()| file))
            .map_err(|error| format!("the module cannot be written to a temporary file: {error}"))?;
        // SAFETY: The caller promises that it is sound to load.
        let library = unsafe { Library::open(Some(file.path()), RTLD_NOW | RTLD_LOCAL) }.map_err(|error| {
            let cause: &dyn std::error::Error = &error;
            format!("the module is not a host shared object that loads: {}", cause.source().unwrap_or(cause))
        })?;
        // SAFETY: The header gives the symbol this type, and the library stays loaded.
        let table = unsafe { library.get::<*const abi::Module>("zectx_module").map(|symbol| &**symbol) }
            .map_err(|_| "the shared object does not define zectx_module")?;
        if table.version != abi::MODULE_VERSION {
            return Err(format!("zectx_module has version {}, not {}", table.version, abi::MODULE_VERSION));
        }
        // SAFETY: The caller promises that the table's pointers, counts and sizes are true.
        unsafe {
            let kernels = array(table.kernels, table.kernel_count).iter().map(|kernel| Function {
                name: CStr::from_ptr(kernel.name).into(),
                run: kernel.run,
                argument_sizes: array(kernel.argument_sizes, kernel.argument_count).to_vec(),
            });
            let variables = array(table.variables, table.variable_count).iter().map(|variable| Variable {
                name: CStr::from_ptr(variable.name).into(),
                bytes: variable.address.expose_provenance()..variable.address.addr() + variable.size,
                constant_id: variable.constant_id,
            });
            let (kernels, variables) = (kernels.collect(), variables.collect::<Vec<_>>());
            for &(id, value) in input.constants.iter().filter(|(id, _)| *id != abi::NOT_A_CONSTANT) {
                let variable = variables.iter().find(|variable| variable.constant_id == id);
                let bytes = &variable.ok_or(format!("the module has no specialisation constant {id}"))?.bytes;
                pointer(bytes.start).copy_from(pointer(value), bytes.len());
            }
            Ok(Self { binary: input.bytes.to_vec(), kernels, variables, _library: library })
        }
    }
}

impl Function {
    pub(crate) fn value(&self, index: usize, argument: Argument<'_>, local_memory: usize) -> Result<Value, Error> {
        match (*self.argument_sizes.get(index).ok_or(Error::INVALID_KERNEL_ARGUMENT_INDEX)?, argument) {
            (abi::LOCAL_MEMORY, Argument::Empty(size)) if size <= local_memory => Ok(Value::Local(size)),
            (abi::LOCAL_MEMORY, _) => Err(Error::INVALID_KERNEL_ARGUMENT_SIZE),
            (size, Argument::Bytes(bytes)) if bytes.len() == size => Ok(Value::Bytes(bytes.to_vec())),
            (size, Argument::Empty(given)) if given == size => Ok(Value::Bytes(vec![0; size])),
            _ => Err(Error::INVALID_KERNEL_ARGUMENT_SIZE),
        }
    }
}
