//! SPIR-V modules, which Intel's OpenCL CPU runtime builds and runs.
//!
//! OpenCL sees kernels only. Memory, copies, events and order stay this driver's: an engine starts a kernel when its
//! turn has come, gives it host addresses, and waits for it.

mod archive;
mod cache;
mod exit;
mod kernel;
mod opencl;
mod reflect;

use std::ffi::{CStr, CString};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use zectx_front::{Address, Error, ModuleInput, Result};

pub(crate) use self::archive::is_archive as is_native_binary;
use self::cache::Cache;
pub(crate) use self::exit::before_exit;
use self::exit::in_time;
pub(crate) use self::kernel::Kernel;
use self::opencl::{Program, Runtime};
use self::reflect::{Reflection, Signature};
use crate::memory::pointer;

/// Battlemage's. Under it oneMKL's BLAS has kernels in plain SPIR-V, where Ponte Vecchio's need ESIMD.
pub(crate) const IP_VERSION: u32 = 0x0500_4000;

/// The options that change what a kernel computes, and that OpenCL knows. The others tune Intel's GPU compiler.
const OPENCL_OPTIONS: [&str; 9] = [
    "-cl-denorms-are-zero",
    "-cl-fast-relaxed-math",
    "-cl-finite-math-only",
    "-cl-fp32-correctly-rounded-divide-sqrt",
    "-cl-mad-enable",
    "-cl-no-signed-zeros",
    "-cl-opt-disable",
    "-cl-single-precision-constant",
    "-cl-unsafe-math-optimizations",
];

/// One input: SPIR-V that has its constants' values written into it, and options for OpenCL.
#[derive(Clone, PartialEq, Eq)]
struct Source {
    code: Vec<u8>,
    options: CString,
}

impl Source {
    /// # Safety
    ///
    /// Each constant's address holds a value of its type.
    unsafe fn new(input: &ModuleInput<'_>) -> opencl::Result<Self> {
        let flags = input.flags.to_string_lossy().replace("-ze-", "-cl-");
        if flags.split_whitespace().any(|flag| flag == "-vc-codegen") {
            return Err("the module is ESIMD code, which only Intel's GPUs can run".into());
        }
        let options: Vec<_> = flags.split_whitespace().filter(|flag| OPENCL_OPTIONS.contains(flag)).collect();
        let mut module = Reflection::new(input.bytes)?;
        for &(id, address) in &input.constants {
            module.specialise(id, |size| {
                let mut bytes = [0; 8];
                // SAFETY: The caller promises `size` bytes, which is at most 8.
                unsafe { pointer(address).copy_to_nonoverlapping(bytes.as_mut_ptr(), size) };
                u64::from_le_bytes(bytes)
            });
        }
        Ok(Self { code: module.to_bytes(), options: CString::new(options.join(" ")).unwrap_or_default() })
    }
}

pub(crate) struct Compiler {
    runtime: &'static Runtime,
    cache: Option<Cache>,
}

impl Compiler {
    /// Loads the runtime, or says what it takes to have one.
    pub(crate) fn new(cache: Option<PathBuf>) -> opencl::Result<Self> {
        Ok(Self { runtime: Runtime::get()?, cache: cache.map(Cache::new) })
    }

    /// Builds SPIR-V inputs into one module, or gives the build log. A module that lacks symbols of others is left
    /// for [`link`](Self::link), and `log` names them.
    ///
    /// # Safety
    ///
    /// Each constant's address holds a value of its type.
    pub(crate) unsafe fn compile(&self, inputs: &[ModuleInput<'_>], log: &mut String) -> opencl::Result<Module> {
        // SAFETY: The caller makes the same promise.
        let sources = inputs.iter().map(|input| unsafe { Source::new(input) });
        self.module(sources.collect::<opencl::Result<_>>()?, None, log)
    }

    /// Makes one module of native binaries. One from another processor or runtime is built again from its SPIR-V.
    ///
    /// # Safety
    ///
    /// The inputs are code that is sound to load.
    pub(crate) unsafe fn load(&self, inputs: &[ModuleInput<'_>], log: &mut String) -> opencl::Result<Module> {
        let damaged = "the native binary is damaged, or was not made by this driver";
        let (mut sources, mut program) = (Vec::new(), None);
        for input in inputs {
            let parts = archive::unpack(input.bytes).ok_or(damaged)?;
            let ([identity, binary], rest) = parts.split_first_chunk().ok_or(damaged)?;
            for [code, options] in rest.as_chunks().0 {
                sources.push(Source { code: code.to_vec(), options: CString::new(*options).map_err(|_| damaged)? });
            }
            if inputs.len() == 1 && *identity == self.identity().as_bytes() && !binary.is_empty() {
                // SAFETY: The caller vouches for it, and a runtime like this one made it.
                program = in_time(|| unsafe { self.runtime.load(binary) }).ok();
            }
        }
        self.module(sources, program, log)
    }

    /// Builds each module that lacks symbols again, together with the others.
    pub(crate) fn link(&self, modules: &[&Module]) -> opencl::Result {
        let unlinked: Vec<_> = modules.iter().filter(|module| module.has_imports()).collect();
        if unlinked.is_empty() {
            return Ok(());
        }
        let mut sources = Vec::new();
        for source in modules.iter().flat_map(|module| &module.sources) {
            if !sources.contains(source) {
                sources.push(source.clone());
            }
        }
        let built = Arc::new(Built { program: in_time(|| self.build(&sources))?, linked: Some(sources) });
        unlinked.into_iter().for_each(|module| _ = module.built.set(built.clone()));
        Ok(())
    }

    /// What [`load`](Self::load) takes: the machine code, and the SPIR-V that says how to call it.
    pub(crate) fn native_binary(&self, module: &Module) -> Result<Vec<u8>> {
        let built = module.built.get();
        let binary =
            built.map(|built| in_time(|| built.program.binary())).transpose().map_err(|_| Error::OUT_OF_HOST_MEMORY)?;
        let sources = built.and_then(|built| built.linked.as_ref()).unwrap_or(&module.sources);
        Ok(self.pack(&binary.unwrap_or_default(), sources))
    }

    fn module(&self, sources: Vec<Source>, loaded: Option<Program>, log: &mut String) -> opencl::Result<Module> {
        let (mut kernels, mut imports) = (Vec::new(), Vec::new());
        for source in &sources {
            let found = Reflection::new(&source.code)?;
            kernels.extend(found.kernels);
            imports.extend(found.imports);
        }
        let built = match loaded.map_or_else(|| in_time(|| self.build(&sources)), Ok) {
            Ok(program) => OnceLock::from(Arc::new(Built { program, linked: None })),
            // Only the compiler knows which imports it provides itself. It names those that it misses.
            Err(failure) if imports.iter().any(|name| names(&failure, name)) => {
                log.push_str(&failure);
                OnceLock::new()
            }
            Err(failure) => return Err(failure),
        };
        Ok(Module { sources, kernels, built })
    }

    fn build(&self, sources: &[Source]) -> opencl::Result<Program> {
        let cache = self.cache.as_ref().map(|cache| (cache, self.pack(&[], sources)));
        let cached = cache.as_ref().and_then(|(cache, key)| cache.get(key));
        // SAFETY: The file is whole, and its key holds the runtime's identity.
        if let Some(program) = cached.and_then(|binary| unsafe { self.runtime.load(&binary) }.ok()) {
            return Ok(program);
        }
        let inputs: Vec<_> = sources.iter().map(|source| (&source.code[..], &*source.options)).collect();
        let program = self.runtime.build(&inputs)?;
        if let Some((cache, key)) = cache {
            let _ = cache.put(&key, &program.binary()?);
        }
        Ok(program)
    }

    fn pack(&self, binary: &[u8], sources: &[Source]) -> Vec<u8> {
        let identity = self.identity();
        let sources = sources.iter().flat_map(|source| [&source.code[..], source.options.as_bytes()]);
        archive::pack([identity.as_bytes(), binary].into_iter().chain(sources))
    }

    /// Virtual machines give unlike processors one name, so the instruction sets that the runtime tells apart count too.
    fn identity(&self) -> String {
        #[cfg(target_arch = "x86_64")]
        let features = {
            use std::arch::is_x86_feature_detected as has;
            [has!("avx"), has!("avx2"), has!("avx512f"), has!("avx512vnni"), has!("avx512vbmi"), has!("avx512fp16")]
        };
        #[cfg(not(target_arch = "x86_64"))]
        let features = ();
        format!("{} with {features:?}", self.runtime.identity)
    }
}

/// Whether `log` has `symbol` as a word of its own.
fn names(log: &str, symbol: &CStr) -> bool {
    log.split(|c: char| !c.is_alphanumeric() && !"_.$".contains(c)).any(|word| word.as_bytes() == symbol.to_bytes())
}

struct Built {
    program: Program,
    /// What it was built from, if that is more than the module's own sources.
    linked: Option<Vec<Source>>,
}

pub(crate) struct Module {
    sources: Vec<Source>,
    kernels: Vec<Signature>,
    /// Empty until it has all its symbols.
    built: OnceLock<Arc<Built>>,
}

impl Module {
    pub(crate) fn has_imports(&self) -> bool {
        self.built.get().is_none()
    }

    fn program(&self) -> Result<&Program> {
        self.built.get().map(|built| &built.program).ok_or(Error::INVALID_MODULE_UNLINKED)
    }

    pub(crate) fn global(&self, name: &CStr) -> Result<(Address, usize)> {
        let program = self.program()?;
        in_time(|| Ok(program.global(name))).map_err(|_| Error::DEVICE_LOST)?.ok_or(Error::INVALID_GLOBAL_NAME)
    }

    pub(crate) fn kernel_names(&self) -> Vec<CString> {
        self.kernels.iter().map(|kernel| kernel.name.clone()).collect()
    }

    pub(crate) fn kernel(&self, name: &CStr, max_group_items: u32) -> Result<Kernel> {
        let signature = self.kernels.iter().find(|kernel| *kernel.name == *name).ok_or(Error::INVALID_KERNEL_NAME)?;
        let program = self.program()?;
        in_time(|| Ok(Kernel::new(program, signature, max_group_items))).map_err(|_| Error::DEVICE_LOST)?
    }
}
