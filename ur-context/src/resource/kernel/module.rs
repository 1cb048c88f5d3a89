//! Device code, built for one device.

use std::ffi::c_void;
use std::fmt;
use std::sync::Arc;

use level_zero::sys::{self, ze_module_handle_t};
use level_zero::{ModuleFormat, ModuleInput, Ownership};

use super::{c_string, large_buffers};
use crate::resource::after_work::AfterWork;
use crate::{Context, Device, Error, Result};

/// Code to build a [`Module`] from.
#[derive(Clone, Debug)]
pub struct ModuleSource<'a> {
    format: ModuleFormat,
    bytes: &'a [u8],
    options: &'a str,
    constants: Vec<(u32, u64)>,
}

impl<'a> ModuleSource<'a> {
    /// SPIR-V, which the driver compiles.
    pub fn spirv(bytes: &'a [u8]) -> Self {
        Self { format: ModuleFormat::Spirv, bytes, options: "", constants: Vec::new() }
    }

    /// The device's own format, such as the result of [`Module::native_binary`].
    pub fn native(bytes: &'a [u8]) -> Self {
        Self { format: ModuleFormat::Native, ..Self::spirv(bytes) }
    }

    /// Passes options to the driver's compiler.
    #[must_use]
    pub fn with_options(self, options: &'a str) -> Self {
        Self { options, ..self }
    }

    /// Sets a specialisation constant. A value of fewer than eight bytes goes in the low bits.
    #[must_use]
    pub fn with_constant(mut self, id: u32, bits: u64) -> Self {
        self.constants.retain(|&(other, _)| other != id);
        self.constants.push((id, bits));
        self
    }
}

/// Code built for one device and its sub-devices. Clones are cheap, and it may be dropped with work in flight.
#[derive(Clone)]
pub struct Module(Arc<Inner>);

struct Inner {
    native: AfterWork<level_zero::Module>,
    device: Device,
    log: String,
    addresses_large_buffers: bool,
}

impl Module {
    /// Builds a module.
    ///
    /// # Errors
    ///
    /// The device is not the context's, or the build fails; [`Error::Build`] has the compiler's log.
    ///
    /// # Safety
    ///
    /// The driver trusts the bytes, and may run code in them while it loads them.
    pub unsafe fn new(context: &Context, device: &Device, source: &ModuleSource<'_>) -> Result<Self> {
        // SAFETY: The caller vouches for the source.
        unsafe { Self::from_sources(context, device, std::slice::from_ref(source)) }
    }

    /// Builds several SPIR-V sources into one module.
    ///
    /// # Errors
    ///
    /// As [`new`](Self::new), or the driver cannot link sources.
    ///
    /// # Safety
    ///
    /// As [`new`](Self::new).
    pub unsafe fn from_sources(context: &Context, device: &Device, sources: &[ModuleSource<'_>]) -> Result<Self> {
        context.scope().check_device(device)?;
        if sources.is_empty() || sources.iter().any(|source| source.bytes.is_empty()) {
            return Err(Error::invalid("module source", "it is empty"));
        }
        // Intel's compiler crashes on other bytes instead of refusing them.
        if sources.iter().any(|source| source.format == ModuleFormat::Spirv && !starts_like_spirv(source.bytes)) {
            return Err(Error::invalid("module source", "it does not start with a SPIR-V header"));
        }
        let given: Vec<_> = sources.iter().map(|source| source.options).collect();
        let options =
            given.iter().map(|given| c_string("build options", &large_buffers::build_options(context, device, given)));
        let options = options.collect::<Result<Vec<_>>>()?;
        let inputs = sources.iter().zip(&options).map(|(source, options)| {
            let mut input = ModuleInput::new(source.format, source.bytes);
            (input.options, input.constants) = (options, &source.constants);
            input
        });
        let inputs: Vec<_> = inputs.collect();
        // SAFETY: The caller vouches for the bytes, and `AfterWork` keeps the module until the device is done.
        let build = || logged(unsafe { level_zero::Module::build(context.native(), device.native(), &inputs) });
        let (native, log) = device.with_room(build)?;
        Ok(Self::wrap(context, device, native, &given, log))
    }

    /// Wraps a Level Zero module that was made elsewhere. If this fails, the handle stays the caller's.
    ///
    /// # Errors
    ///
    /// The handle is null, or the device is not the context's.
    ///
    /// # Safety
    ///
    /// `raw` was built in this context for this device. Nobody else destroys it while the result or work from it
    /// lives, nor at all if it is [`Ownership::Owned`].
    pub unsafe fn adopt(
        context: &Context,
        device: &Device,
        raw: ze_module_handle_t,
        ownership: Ownership,
    ) -> Result<Self> {
        context.scope().check_device(device)?;
        if raw.is_null() {
            return Err(Error::invalid("native module", "the handle is null"));
        }
        // SAFETY: The caller vouches for the handle, and `AfterWork` keeps the module until the device is done.
        let native = unsafe { level_zero::Module::adopt(context.native(), raw, ownership) };
        Ok(Self::wrap(context, device, native, &[], String::new()))
    }

    fn wrap(context: &Context, device: &Device, native: level_zero::Module, options: &[&str], log: String) -> Self {
        let addresses_large_buffers = large_buffers::are_addressed(context, device, options);
        Self(Arc::new(Inner {
            native: AfterWork::new(context, native),
            device: device.clone(),
            log,
            addresses_large_buffers,
        }))
    }

    /// Resolves the imports of built modules against each other's exports. Each then keeps the others' code alive.
    ///
    /// # Errors
    ///
    /// The modules are of several contexts, or an import is left over; [`Error::Build`] has the linker's log.
    ///
    /// # Safety
    ///
    /// No other thread links or uses one of the modules that has imports.
    pub unsafe fn link(modules: &[Self]) -> Result<()> {
        let Some(first) = modules.first() else { return Ok(()) };
        if modules.iter().any(|module| module.context() != first.context()) {
            return Err(Error::invalid("modules", "only modules of one context can be linked"));
        }
        let natives = modules.iter().map(|module| module.live().cloned()).collect::<Result<Vec<_>>>()?;
        // SAFETY: They are of one context, and the caller rules out other threads.
        logged(unsafe { level_zero::Module::link(first.context().native(), &natives) }).map(drop)
    }

    /// What the compiler said, such as its warnings.
    pub fn build_log(&self) -> &str {
        &self.0.log
    }

    /// The names of its kernels.
    ///
    /// # Errors
    ///
    /// The driver refuses.
    pub fn kernel_names(&self) -> Result<Vec<String>> {
        Ok(self.live()?.kernel_names()?)
    }

    /// The module in the device's own format, for [`ModuleSource::native`].
    ///
    /// # Errors
    ///
    /// The driver refuses.
    pub fn native_binary(&self) -> Result<Vec<u8>> {
        Ok(self.live()?.native_binary()?)
    }

    /// The device address and the size of a global variable.
    ///
    /// # Errors
    ///
    /// There is no such variable.
    pub fn global(&self, name: &str) -> Result<(*mut u8, usize)> {
        Ok(self.live()?.global(&c_string("variable name", name)?)?)
    }

    /// The device address of a function.
    ///
    /// # Errors
    ///
    /// There is no such function.
    pub fn function(&self, name: &str) -> Result<*mut c_void> {
        Ok(self.live()?.function(&c_string("function name", name)?)?)
    }

    /// Whether it imports symbols, and so needs [`link`](Self::link) before a kernel is made from it.
    ///
    /// # Errors
    ///
    /// The driver refuses.
    pub fn has_imports(&self) -> Result<bool> {
        Ok(self.live()?.has_imports()?)
    }

    /// The context that it was built in.
    #[inline]
    pub fn context(&self) -> &Context {
        self.0.native.context()
    }

    /// The device that it was built for.
    #[inline]
    pub fn device(&self) -> &Device {
        &self.0.device
    }

    /// The Level Zero handle. Asking for it changes no ownership.
    pub fn native(&self) -> ze_module_handle_t {
        self.0.native.raw()
    }

    #[inline]
    pub(super) fn addresses_large_buffers(&self) -> bool {
        self.0.addresses_large_buffers
    }

    pub(super) fn live(&self) -> Result<&level_zero::Module> {
        self.context().scope().check_process()?;
        Ok(&self.0.native)
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Module").field("native", &self.native()).field("device", self.device()).finish()
    }
}

/// Whether there are five words, of which the first is the magic number in either byte order.
fn starts_like_spirv(bytes: &[u8]) -> bool {
    const MAGIC: u32 = 0x0723_0203;
    bytes.len() >= 20 && (bytes.starts_with(&MAGIC.to_le_bytes()) || bytes.starts_with(&MAGIC.to_be_bytes()))
}

/// Puts the log into the error, if the code is what failed.
fn logged<T>((outcome, log): (level_zero::Result<T>, String)) -> Result<(T, String)> {
    let blames_the_code = |cause: level_zero::Error| match cause.result() {
        sys::ZE_RESULT_ERROR_MODULE_BUILD_FAILURE
        | sys::ZE_RESULT_ERROR_MODULE_LINK_FAILURE
        | sys::ZE_RESULT_ERROR_INVALID_NATIVE_BINARY => true,
        _ => !log.trim().is_empty() && !cause.is_out_of_memory() && !cause.is_device_lost(),
    };
    match outcome {
        Ok(value) => Ok((value, log)),
        Err(cause) if blames_the_code(cause) => Err(Error::Build { cause, log: log.trim_end().into() }),
        Err(cause) => Err(cause.into()),
    }
}
