//! Modules and kernels, whose code is either a host shared object or SPIR-V.

use std::ffi::{CStr, CString};
use std::sync::Arc;

use level_zero_sys::ze_kernel_indirect_access_flags_t;
use process_sync::unranked::Mutex;
use zectx_front::{Address, Argument, DeviceInfo, Error, KernelInfo, ModuleDesc, Result};

use crate::abi::LOCAL_MEMORY;
use crate::host_code::Code;
use crate::spirv::{self, Compiler};
use crate::work::PrintBuffer;

const NO_COMPILER: &str = "the software driver has no compiler unless ZECTX_SOFT_SPIRV=on, which needs Intel's OpenCL CPU \
    runtime (`pip install intel-opencl-rt`). Without it, give it one native module, a host shared object";

enum Program {
    Host(Arc<Code>),
    Spirv(spirv::Module),
}

/// Behind `ze_module_handle_t`.
pub struct Module {
    program: Program,
    device: DeviceInfo,
}

impl Module {
    /// Has the contract of [`zectx_front::Backend::create_module`].
    pub(crate) unsafe fn new(
        desc: &ModuleDesc<'_>,
        device: &DeviceInfo,
        compiler: Option<&Compiler>,
        log: &mut String,
    ) -> Result<Self> {
        let is_host_code = desc.native && !desc.inputs.iter().any(|input| spirv::is_native_binary(input.bytes));
        // SAFETY: The caller makes the same promises.
        let program = unsafe {
            match (desc.inputs, compiler) {
                ([input], _) if is_host_code => Code::load(input).map(|code| Program::Host(code.into())),
                (inputs, Some(compiler)) if desc.native => compiler.load(inputs, log).map(Program::Spirv),
                (inputs, Some(compiler)) => compiler.compile(inputs, log).map(Program::Spirv),
                (_, None) => Err(NO_COMPILER.into()),
            }
        };
        let program = program.map_err(|reason| {
            log.push_str(&reason);
            if desc.native { Error::INVALID_NATIVE_BINARY } else { Error::MODULE_BUILD_FAILURE }
        })?;
        Ok(Self { program, device: device.clone() })
    }

    /// A shared object that loaded has no imports left, so only SPIR-V takes part in linking.
    pub(crate) fn spirv(&self) -> Option<&spirv::Module> {
        if let Program::Spirv(module) = &self.program { Some(module) } else { None }
    }

    pub(crate) fn native_binary(&self, compiler: Option<&Compiler>) -> Result<Vec<u8>> {
        match &self.program {
            Program::Host(code) => Ok(code.binary.clone()),
            Program::Spirv(module) => compiler.ok_or(Error::UNSUPPORTED_FEATURE)?.native_binary(module),
        }
    }

    pub(crate) fn global(&self, name: &CStr) -> Result<(Address, usize)> {
        match &self.program {
            Program::Host(code) => {
                let variable = code.variables.iter().find(|variable| *variable.name == *name);
                variable.map(|variable| (variable.bytes.start, variable.bytes.len())).ok_or(Error::INVALID_GLOBAL_NAME)
            }
            Program::Spirv(module) => module.global(name),
        }
    }

    pub(crate) fn function(&self, name: &CStr) -> Result<Address> {
        let Program::Host(code) = &self.program else { return Err(Error::UNSUPPORTED_FEATURE) };
        let kernel = code.kernels.iter().find(|kernel| *kernel.name == *name);
        kernel.map(|kernel| kernel.run as Address).ok_or(Error::INVALID_FUNCTION_NAME)
    }

    pub(crate) fn kernel_names(&self) -> Vec<CString> {
        match &self.program {
            Program::Host(code) => code.kernels.iter().map(|kernel| kernel.name.clone()).collect(),
            Program::Spirv(module) => module.kernel_names(),
        }
    }
}

/// What a kernel runs.
#[derive(Clone)]
pub(crate) enum Entry {
    /// A shared object, and the position of one of its kernels.
    Host(Arc<Code>, usize),
    Spirv(Arc<spirv::Kernel>),
}

/// The value of one argument.
#[derive(Clone)]
pub(crate) enum Value {
    Bytes(Vec<u8>),
    Local(usize),
}

/// What a launch takes from its kernel at the moment of the append.
#[derive(Clone)]
pub(crate) struct Settings {
    pub(crate) arguments: Vec<Option<Value>>,
    pub(crate) group_size: [u32; 3],
    pub(crate) offset: [u32; 3],
    pub(crate) indirect_access: ze_kernel_indirect_access_flags_t,
}

/// Behind `ze_kernel_handle_t`.
pub struct Kernel {
    pub(crate) entry: Entry,
    pub(crate) info: KernelInfo,
    pub(crate) device: DeviceInfo,
    pub(crate) settings: Mutex<Settings>,
    pub(crate) printed: Arc<PrintBuffer>,
}

impl Kernel {
    pub(crate) fn new(module: &Module, name: &CStr, printed: Arc<PrintBuffer>) -> Result<Self> {
        let device = module.device.clone();
        let (info, entry) = match &module.program {
            Program::Host(code) => {
                let index = code.kernels.iter().position(|kernel| *kernel.name == *name);
                let index = index.ok_or(Error::INVALID_KERNEL_NAME)?;
                let mut info = KernelInfo::default();
                info.arguments = code.kernels[index].argument_sizes.len() as u32;
                info.max_group_items = device.max_group_items;
                info.sub_group_size = device.sub_group_sizes[0];
                (info, Entry::Host(code.clone(), index))
            }
            Program::Spirv(module) => {
                let kernel = module.kernel(name, device.max_group_items)?;
                (kernel.info, Entry::Spirv(kernel.into()))
            }
        };
        let (arguments, group_size) = (vec![None; info.arguments as usize], info.required_group_size.map(|n| n.max(1)));
        let settings = Mutex::new(Settings { arguments, group_size, offset: [0; 3], indirect_access: 0 });
        Ok(Self { entry, info, device, settings, printed })
    }

    pub(crate) fn set_argument(&self, index: usize, argument: Argument<'_>) -> Result {
        let local_memory = self.device.local_memory as usize;
        let value = match &self.entry {
            Entry::Host(code, kernel) => code.kernels[*kernel].value(index, argument, local_memory),
            Entry::Spirv(kernel) => kernel.value(index, argument, local_memory),
        }?;
        self.settings.lock().arguments[index] = Some(value);
        Ok(())
    }

    /// If there is such an argument: the bytes of its value, or `None` for local memory.
    pub(crate) fn argument_size(&self, index: usize) -> Option<Option<usize>> {
        match &self.entry {
            Entry::Host(code, kernel) => {
                code.kernels[*kernel].argument_sizes.get(index).map(|&size| (size != LOCAL_MEMORY).then_some(size))
            }
            Entry::Spirv(kernel) => kernel.argument_size(index),
        }
    }

    pub(crate) fn set_group_size(&self, size: [u32; 3]) -> Result {
        let items = size.iter().fold(1u32, |items, &extent| items.saturating_mul(extent));
        if !(1..=self.device.max_group_items).contains(&items) {
            return Err(Error::INVALID_GROUP_SIZE_DIMENSION);
        }
        self.settings.lock().group_size = size;
        Ok(())
    }
}
