//! A SPIR-V kernel: its arguments as Level Zero gives them, and its launch.

use std::ffi::CString;

use zectx_front::{Argument, Error, KernelInfo, Result};

use super::in_time;
use super::opencl::{self, Program, Range};
use super::reflect::{Parameter, Signature};
use crate::module::{Settings, Value};

/// The most bytes of one argument. A larger structure means a damaged module.
const LARGEST_VALUE: usize = 1 << 20;

pub(crate) struct Kernel {
    pub(crate) info: KernelInfo,
    name: CString,
    parameters: Vec<Parameter>,
    kernel: opencl::Kernel,
}

impl Kernel {
    pub(super) fn new(program: &Program, signature: &Signature, max_group_items: u32) -> Result<Self> {
        let parameters = signature.parameters.clone().ok_or(Error::UNSUPPORTED_FEATURE)?;
        let kernel = program.kernel(&signature.name).map_err(|_| Error::INVALID_KERNEL_NAME)?;
        let (local, private) = kernel.memory_sizes().map_err(|_| Error::UNKNOWN)?;
        let mut info = KernelInfo::default();
        info.arguments = parameters.len() as u32;
        info.required_group_size = signature.group_size;
        info.required_sub_group_size = signature.sub_group_size;
        info.max_group_items = max_group_items;
        info.sub_group_size = kernel.sub_group_size(max_group_items as usize).map_err(|_| Error::UNKNOWN)? as u32;
        (info.local_memory, info.private_memory) = (local as u32, private as u32);
        Ok(Self { info, name: signature.name.clone(), parameters, kernel })
    }

    pub(crate) fn argument_size(&self, index: usize) -> Option<Option<usize>> {
        Some(match *self.parameters.get(index)? {
            Parameter::LocalMemory => None,
            Parameter::Address => Some(size_of::<usize>()),
            Parameter::Value(size) => Some(size),
        })
    }

    /// A value that is too long is cut, as on Intel's driver. oneMKL relies on that.
    pub(crate) fn value(&self, index: usize, argument: Argument<'_>, local_memory: usize) -> Result<Value> {
        let size = match (*self.parameters.get(index).ok_or(Error::INVALID_KERNEL_ARGUMENT_INDEX)?, argument) {
            (Parameter::LocalMemory, Argument::Empty(size)) if size <= local_memory => return Ok(Value::Local(size)),
            (Parameter::Address, _) => size_of::<usize>(),
            (Parameter::Value(size), _) if size <= LARGEST_VALUE => size,
            _ => return Err(Error::INVALID_KERNEL_ARGUMENT_SIZE),
        };
        Ok(Value::Bytes(match argument {
            Argument::Bytes(bytes) => bytes.get(..size).ok_or(Error::INVALID_KERNEL_ARGUMENT_SIZE)?.to_vec(),
            Argument::Empty(_) => vec![0; size],
        }))
    }

    /// Refuses what OpenCL would refuse only later, on an engine, where no caller hears of it.
    pub(crate) fn check_launch(&self, settings: &Settings, local_memory: usize) -> Result {
        if ![[0; 3], settings.group_size].contains(&self.info.required_group_size) {
            return Err(Error::INVALID_GROUP_SIZE_DIMENSION);
        }
        let local = |value: &Value| if let Value::Local(size) = value { *size } else { 0 };
        let needed = self.info.local_memory as usize + settings.arguments.iter().flatten().map(local).sum::<usize>();
        if needed > local_memory { Err(Error::OUT_OF_DEVICE_MEMORY) } else { Ok(()) }
    }

    /// Runs it to its end, or says why it did not run.
    ///
    /// # Safety
    ///
    /// Every argument is set, and the memory that the kernel touches is valid.
    pub(crate) unsafe fn run(&self, settings: &Settings, groups: [u32; 3]) -> opencl::Result {
        if groups.contains(&0) {
            return Ok(());
        }
        let group = settings.group_size.map(|size| size as usize);
        let global = std::array::from_fn(|axis| group[axis] * groups[axis] as usize);
        let range = Range { offset: settings.offset.map(|offset| offset as usize), global, group };
        let arguments = self.parameters.iter().zip(settings.arguments.iter().flatten()).map(|pair| match pair {
            (_, Value::Local(size)) => opencl::Argument::LocalMemory(*size),
            (Parameter::Address, Value::Bytes(bytes)) => {
                opencl::Argument::Address(usize::from_ne_bytes(bytes.as_chunks().0[0]))
            }
            (_, Value::Bytes(bytes)) => opencl::Argument::Value(bytes),
        });
        // SAFETY: The caller makes the same promise.
        in_time(|| unsafe { self.kernel.run(arguments, &range) })
            .map_err(|reason| format!("kernel {:?}: {reason}", self.name))
    }
}
