//! Modules: building, linking and looking inside them.

use std::ffi::{CStr, c_void};
use std::sync::Arc;
use std::{fmt, ptr};

use process_sync::{Mutex, ranks};

use crate::call::{count_then_fill, sized_bytes, sized_text};
use crate::sys::{self, ze_module_build_log_handle_t, ze_module_handle_t};
use crate::{Context, Device, Error, Ownership, Result};

/// The form of a module's bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ModuleFormat {
    /// SPIR-V, which the driver compiles.
    Spirv,
    /// The device's own binary format.
    Native,
}

/// One input of a build.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct ModuleInput<'a> {
    /// The form of `bytes`.
    pub format: ModuleFormat,
    /// The code.
    pub bytes: &'a [u8],
    /// The compiler's options.
    pub options: &'a CStr,
    /// The identifier and the bits of each specialisation constant.
    pub constants: &'a [(u32, u64)],
}

impl<'a> ModuleInput<'a> {
    /// An input with no options and no constants.
    pub fn new(format: ModuleFormat, bytes: &'a [u8]) -> Self {
        Self { format, bytes, options: c"", constants: &[] }
    }
}

/// A module. Clones are cheap, and each of its kernels holds one.
#[derive(Clone)]
pub struct Module(Arc<Linked>);

struct Linked {
    own: Arc<Handle>,
    /// The modules whose code this one may call. They hold no links themselves, so there is no cycle.
    links: Mutex<Vec<Arc<Handle>>>,
}

struct Handle {
    raw: ze_module_handle_t,
    ownership: Ownership,
    context: Context,
}

// SAFETY: Calls on a module may overlap, except its destruction, which only the last owner makes, and linking, whose
// caller rules that out.
unsafe impl Send for Handle {}
// SAFETY: A shared handle is only passed to the calls that may overlap.
unsafe impl Sync for Handle {}

impl Module {
    /// Builds a module from one input, or links several SPIR-V inputs into one. The compiler's log comes with either
    /// outcome.
    ///
    /// # Safety
    ///
    /// The driver trusts the bytes, and may run code in them while it loads them. The module is not dropped while the
    /// device uses it.
    pub unsafe fn build(context: &Context, device: &Device, inputs: &[ModuleInput<'_>]) -> (Result<Self>, String) {
        with_log(context, |log| {
            let refuse = |result| Err(Error::new(&"zeModuleCreate", result));
            let device = context.own(&"zeModuleCreate", device)?;
            let Some(first) = inputs.first() else { return refuse(sys::ZE_RESULT_ERROR_INVALID_SIZE) };
            if inputs.iter().any(|input| input.bytes.is_empty()) {
                return refuse(sys::ZE_RESULT_ERROR_INVALID_SIZE);
            }
            let linkable = || {
                context.driver().has_extension(sys::ZE_MODULE_PROGRAM_EXP_NAME)
                    && inputs.iter().all(|input| input.format == ModuleFormat::Spirv)
            };
            if inputs.len() > 1 && !linkable() {
                return refuse(sys::ZE_RESULT_ERROR_UNSUPPORTED_FEATURE);
            }

            let mut tables: Vec<_> = inputs.iter().map(|input| ConstantTable::new(input.constants)).collect();
            let constants: Vec<_> = tables.iter_mut().map(ConstantTable::descriptor).collect();
            let mut constants: Vec<_> = constants.iter().map(ptr::from_ref).collect();
            let mut codes: Vec<_> = inputs.iter().map(|input| input.bytes.as_ptr()).collect();
            let mut options: Vec<_> = inputs.iter().map(|input| input.options.as_ptr()).collect();
            let sizes: Vec<_> = inputs.iter().map(|input| input.bytes.len()).collect();
            let first_constants = if first.constants.is_empty() { ptr::null() } else { constants[0] };
            let program = tagged!(
                ze_module_program_exp_desc_t,
                ZE_STRUCTURE_TYPE_MODULE_PROGRAM_EXP_DESC,
                count: inputs.len() as u32,
                inputSizes: sizes.as_ptr(),
                pInputModules: codes.as_mut_ptr(),
                pBuildFlags: options.as_mut_ptr(),
                pConstants: constants.as_mut_ptr(),
            );
            let descriptor = tagged!(
                ze_module_desc_t,
                ZE_STRUCTURE_TYPE_MODULE_DESC,
                pNext: if inputs.len() > 1 { (&raw const program).cast() } else { ptr::null() },
                format: match first.format {
                    ModuleFormat::Spirv => sys::ZE_MODULE_FORMAT_IL_SPIRV,
                    ModuleFormat::Native => sys::ZE_MODULE_FORMAT_NATIVE,
                },
                inputSize: first.bytes.len(),
                pInputModule: first.bytes.as_ptr(),
                pBuildFlags: first.options.as_ptr(),
                pConstants: first_constants,
            );
            let (api, mut raw) = (context.api(), ptr::null_mut());
            // SAFETY: All that the descriptors point to outlives the call, and the module that it returns is ours.
            unsafe {
                call!(api.zeModuleCreate(context.raw(), device, &descriptor, &mut raw, log))?;
                Ok(Self::adopt(context, raw, Ownership::Owned))
            }
        })
    }

    /// Wraps a module that was made elsewhere.
    ///
    /// # Safety
    ///
    /// `raw` is a module of `context`. Nobody else destroys it while a clone of the result lives, nor at all if it is
    /// [`Ownership::Owned`], and then it is not dropped while the device uses it.
    pub unsafe fn adopt(context: &Context, raw: ze_module_handle_t, ownership: Ownership) -> Self {
        let own = Arc::new(Handle { raw, ownership, context: context.clone() });
        Self(Arc::new(Linked { own, links: Mutex::new(ranks::MODULE_LINKS, Vec::new()) }))
    }

    /// Resolves the imports of modules against each other's exports. Each then keeps the others alive. The linker's
    /// log comes with either outcome.
    ///
    /// # Safety
    ///
    /// The modules are of `context`, and no other thread links or uses one that has imports.
    pub unsafe fn link(context: &Context, modules: &[Self]) -> (Result<()>, String) {
        with_log(context, |log| {
            let api = context.api();
            let mut handles: Vec<_> = modules.iter().map(Self::raw).collect();
            // SAFETY: The caller vouches for the modules.
            unsafe { call!(api.zeModuleDynamicLink(handles.len() as u32, handles.as_mut_ptr(), log)) }?;

            let mut group: Vec<_> = modules.iter().map(|module| Arc::clone(&module.0.own)).collect();
            modules.iter().for_each(|module| group.extend_from_slice(&module.0.links.lock()));
            group.sort_by_key(Arc::as_ptr);
            group.dedup_by_key(|handle| Arc::as_ptr(handle));
            modules.iter().for_each(|module| module.0.links.lock().clone_from(&group));
            Ok(())
        })
    }

    /// The names of its kernels.
    ///
    /// # Errors
    ///
    /// `zeModuleGetKernelNames` fails.
    pub fn kernel_names(&self) -> Result<Vec<String>> {
        let api = self.context().api();
        // SAFETY: `items` is null or has room for `count` pointers, to strings that live as long as the module.
        unsafe {
            let list = |count, items| call!(api.zeModuleGetKernelNames(self.raw(), count, items));
            let names = count_then_fill(c"".as_ptr(), list)?;
            Ok(names.into_iter().map(|name| CStr::from_ptr(name).to_string_lossy().into_owned()).collect())
        }
    }

    /// The module in the device's own format, which loads without a compiler.
    ///
    /// # Errors
    ///
    /// `zeModuleGetNativeBinary` fails.
    pub fn native_binary(&self) -> Result<Vec<u8>> {
        let api = self.context().api();
        // SAFETY: `bytes` is null or has room for `size` bytes.
        sized_bytes(|size, bytes| unsafe { call!(api.zeModuleGetNativeBinary(self.raw(), size, bytes)) })
    }

    /// The device address and the size of a global variable.
    ///
    /// # Errors
    ///
    /// There is no such variable.
    pub fn global(&self, name: &CStr) -> Result<(*mut u8, usize)> {
        let (api, mut size, mut address) = (self.context().api(), 0, ptr::null_mut());
        // SAFETY: The handle is live, and both outputs are writable.
        unsafe { call!(api.zeModuleGetGlobalPointer(self.raw(), name.as_ptr(), &mut size, &mut address)) }?;
        Ok((address.cast(), size))
    }

    /// The device address of a function.
    ///
    /// # Errors
    ///
    /// There is no such function.
    pub fn function(&self, name: &CStr) -> Result<*mut c_void> {
        let (api, mut address) = (self.context().api(), ptr::null_mut());
        // SAFETY: The handle is live, and the output is writable.
        unsafe { call!(api.zeModuleGetFunctionPointer(self.raw(), name.as_ptr(), &mut address)) }?;
        Ok(address)
    }

    /// Whether it imports symbols, and so must be linked before a kernel is made from it.
    ///
    /// # Errors
    ///
    /// `zeModuleGetProperties` fails.
    pub fn has_imports(&self) -> Result<bool> {
        let api = self.context().api();
        let mut properties = tagged!(ze_module_properties_t, ZE_STRUCTURE_TYPE_MODULE_PROPERTIES);
        // SAFETY: The handle is live, and the structure is the one that the call fills.
        unsafe { call!(api.zeModuleGetProperties(self.raw(), &mut properties)) }?;
        Ok(properties.flags & sys::ZE_MODULE_PROPERTY_FLAG_IMPORTS != 0)
    }

    /// The context that it was built in.
    pub fn context(&self) -> &Context {
        &self.0.own.context
    }

    /// The native handle.
    pub fn raw(&self) -> ze_module_handle_t {
        self.0.own.raw
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        if self.ownership == Ownership::Owned {
            // SAFETY: The module is ours, its kernels are gone, and whoever made it promised that it is idle by now.
            self.context.release(|api| unsafe { call!(api.zeModuleDestroy(self.raw)) });
        }
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Module").field(&self.raw()).finish()
    }
}

/// Specialisation constants as the two arrays that the driver reads. Each value has eight bytes behind it, whatever
/// its type, because the interface carries no size.
struct ConstantTable {
    ids: Vec<u32>,
    values: Vec<*const c_void>,
}

impl ConstantTable {
    fn new(constants: &[(u32, u64)]) -> Self {
        let (ids, values) = constants.iter().map(|(id, bits)| (*id, ptr::from_ref(bits).cast::<c_void>())).unzip();
        Self { ids, values }
    }

    fn descriptor(&mut self) -> sys::ze_module_constants_t {
        sys::ze_module_constants_t {
            numConstants: self.ids.len() as u32,
            pConstantIds: self.ids.as_ptr(),
            pConstantValues: self.values.as_mut_ptr(),
        }
    }
}

/// Runs a call that may return a log, and reads and destroys that log. One that cannot be read counts as empty.
fn with_log<T>(
    context: &Context,
    work: impl FnOnce(&mut ze_module_build_log_handle_t) -> Result<T>,
) -> (Result<T>, String) {
    let (api, mut log) = (context.api(), ptr::null_mut());
    let outcome = work(&mut log);
    if log.is_null() {
        return (outcome, String::new());
    }
    // SAFETY: The log is live, and `text` is null or has room for `size` bytes.
    let text = sized_text(|size, text| unsafe { call!(api.zeModuleBuildLogGetString(log, size, text)) });
    // SAFETY: The log is ours, and is not used again.
    context.release(|api| unsafe { call!(api.zeModuleBuildLogDestroy(log)) });
    (outcome, text.unwrap_or_default())
}
