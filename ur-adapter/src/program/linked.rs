//! What a program has become on one device.

use std::ffi::c_void;

use ur_context::{Kernel, Module, ModuleSource};
use ur_sys::*;

use crate::abi::{Failure, Result};
use crate::context::Context;
use crate::device::Device;

/// One module, or several that have been linked to each other. Level Zero merges only SPIR-V into one module: of
/// several native binaries, Intel's driver would load the first and say nothing.
#[derive(Clone)]
pub(crate) struct Linked(Vec<Module>);

impl From<Module> for Linked {
    fn from(module: Module) -> Self {
        Self(vec![module])
    }
}

impl Linked {
    /// Builds the SPIR-V sources into one module and each native one into another, and resolves their imports. There
    /// is at least one source.
    pub(super) fn build(
        context: &Context,
        device: &Device,
        spirv: &[ModuleSource<'_>],
        native: &[ModuleSource<'_>],
        flags: ur_exp_program_flags_t,
    ) -> Result<Self> {
        let groups = [spirv].into_iter().filter(|sources| !sources.is_empty()).chain(native.chunks(1));
        // SAFETY: The caller's contract: it vouches for its programs' code.
        let modules = groups.map(|sources| unsafe { Module::from_sources(&context.core, &device.core, sources) });
        let built = Self(modules.collect::<Result<_, _>>()?);
        let may_lack_symbols = flags & UR_EXP_PROGRAM_FLAG_ALLOW_UNRESOLVED_SYMBOLS != 0;
        // A driver that cannot be asked has no dynamic linking either.
        let has_imports = built.0.iter().any(|module| module.has_imports().unwrap_or(false));
        if !has_imports || (may_lack_symbols && built.0.len() == 1) {
            return Ok(built);
        }
        // SAFETY: The modules are new, so no other thread has them. Only the linker's log names what is missing.
        match unsafe { Module::link(&built.0) } {
            Err(error @ ur_context::Error::Build { .. }) if !may_lack_symbols => {
                let log = format!("{error}\n{}", built.build_log());
                Err(Failure::new(UR_RESULT_ERROR_PROGRAM_BUILD_FAILURE, log.trim_end().to_owned()))
            }
            Ok(()) | Err(ur_context::Error::Build { .. }) => Ok(built),
            Err(error) => Err(error.into()),
        }
    }

    pub(crate) fn modules(&self) -> &[Module] {
        &self.0
    }

    pub(super) fn device(&self) -> &ur_context::Device {
        self.0[0].device()
    }

    pub(super) fn build_log(&self) -> String {
        self.0.iter().map(Module::build_log).collect()
    }

    /// Several modules have no binary that could be loaded again as one.
    pub(super) fn binary(&self) -> Result<Vec<u8>> {
        Ok(if let [only] = &self.0[..] { only.native_binary()? } else { Vec::new() })
    }

    pub(super) fn kernel_names(&self) -> Result<Vec<String>> {
        Ok(self.0.iter().map(Module::kernel_names).collect::<Result<Vec<_>, _>>()?.concat())
    }

    pub(crate) fn kernel(&self, name: &str) -> ur_context::Result<Kernel> {
        self.find(|module| Kernel::new(module, name))
    }

    pub(super) fn function(&self, name: &str) -> ur_context::Result<*mut c_void> {
        self.find(|module| module.function(name))
    }

    pub(super) fn global(&self, name: &str) -> ur_context::Result<(*mut u8, usize)> {
        self.find(|module| module.global(name))
    }

    /// What the first module that has it gives, or else the first module's error.
    fn find<T>(&self, look: impl Fn(&Module) -> ur_context::Result<T>) -> ur_context::Result<T> {
        look(&self.0[0]).or_else(|error| self.0[1..].iter().find_map(|module| look(module).ok()).ok_or(error))
    }
}
