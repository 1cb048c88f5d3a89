//! A launch's arguments, and those that releases before 2026.2 set one by one ahead of it.

use std::ffi::c_void;
use std::ptr;
use std::sync::{Arc, Weak};

use process_sync::{Mutex, MutexGuard, ranks};
use smallvec::SmallVec;
use ur_context::{Access, Arg, BufferUse};
use ur_sys::*;

use super::Kernel;
use crate::abi::{Failure, Memory, Object, Owned, Result, check_flags, ensure};
use crate::buffer::Buffer;
use crate::device::Device;

/// Above what any device's space for arguments holds. It bounds the memory that a wild index can cost.
const MAX_ARGUMENTS: usize = 1 << 16;

/// The arguments of one launch.
pub(crate) struct Arguments<'a> {
    pub(crate) positional: SmallVec<[Arg<'a>; 16]>,
    pub(crate) buffers: Vec<BufferUse<'a>>,
}

impl<'a> Arguments<'a> {
    #[inline(always)]
    pub(crate) fn new() -> Self {
        Self { positional: SmallVec::new(), buffers: Vec::new() }
    }

    #[inline(always)]
    pub(crate) fn add(&mut self, given: &'a ur_exp_kernel_arg_properties_t, device: &Device) -> Result {
        // SAFETY: The caller's contract: the type says which member of the union is set, a value has `size` bytes, and
        // a buffer's handle is live.
        let arg = unsafe {
            match given.type_ {
                UR_EXP_KERNEL_ARG_TYPE_VALUE if given.value.value.is_null() => Arg::Pointer(ptr::null()),
                UR_EXP_KERNEL_ARG_TYPE_VALUE => {
                    Arg::Value(std::slice::from_raw_parts(given.value.value.cast(), given.size))
                }
                UR_EXP_KERNEL_ARG_TYPE_POINTER => Arg::Pointer(given.value.pointer.cast()),
                UR_EXP_KERNEL_ARG_TYPE_LOCAL => Arg::Local(given.size),
                UR_EXP_KERNEL_ARG_TYPE_MEM_OBJ => match given.value.memObjTuple {
                    given if given.hMem.is_null() => Arg::Pointer(ptr::null()),
                    given => Arg::Pointer(self.use_buffer(Object::from_handle(given.hMem)?, given.flags, device)?),
                },
                UR_EXP_KERNEL_ARG_TYPE_SAMPLER => {
                    return Err(Failure::new(UR_RESULT_ERROR_UNSUPPORTED_FEATURE, "zectx has no samplers"));
                }
                _ => return Err(Failure::new(UR_RESULT_ERROR_INVALID_ENUMERATION, "no such type of argument")),
            }
        };
        self.place(given.index as usize, arg)
    }

    /// The argument goes to no other function, which would take it through memory and stall the processor.
    #[inline(always)]
    pub(crate) fn place(&mut self, index: usize, arg: Arg<'a>) -> Result {
        if index == self.positional.len() {
            self.positional.push(arg);
        } else {
            *self.entry(index)? = arg;
        }
        Ok(())
    }

    #[cold]
    fn entry(&mut self, index: usize) -> Result<&mut Arg<'a>> {
        ensure(
            index < MAX_ARGUMENTS,
            UR_RESULT_ERROR_INVALID_KERNEL_ARGUMENT_INDEX,
            "an argument's index is too large",
        )?;
        self.positional.resize(self.positional.len().max(index + 1), Arg::Keep);
        Ok(&mut self.positional[index])
    }

    /// Notes the use of a buffer, and gives its address.
    #[inline(never)]
    pub(crate) fn use_buffer(
        &mut self,
        buffer: &'a Object<Buffer>,
        flags: ur_mem_flags_t,
        device: &Device,
    ) -> Result<*const u8> {
        // A kernel that only writes may still leave bytes as they were.
        let access = if flags == UR_MEM_FLAG_READ_ONLY { Access::Read } else { Access::Modify };
        self.buffers.push(buffer.core.using(0..buffer.core.size(), access)?);
        Ok(buffer.core.address_on(&device.core)?.as_ptr())
    }
}

/// What `urKernelSetArg*` has set, with one entry for each parameter from the first such call on.
pub(super) struct Settings(Mutex<Vec<Setting>>);

#[derive(Clone)]
enum Setting {
    /// The caller may have set it on the native kernel.
    Unset,
    Value(SmallVec<[u8; 32]>),
    Pointer(usize),
    Local(usize),
    /// The SYCL runtime keeps its kernels for good, so a hold would keep the buffer's memory too.
    Buffer(Weak<Object<Buffer>>, ur_mem_flags_t),
}

impl Default for Settings {
    fn default() -> Self {
        Self(Mutex::new(ranks::PROGRAM, Vec::new()))
    }
}

fn settings(kernel: &Object<Kernel>) -> Result<MutexGuard<'_, Vec<Setting>>> {
    kernel.check_process()?;
    Ok(kernel.settings.0.lock())
}

/// Calls `launch` with the arguments as they have been set.
pub(crate) fn with_settings(
    kernel: &Object<Kernel>,
    device: &Device,
    launch: impl FnOnce(&Arguments<'_>) -> Result,
) -> Result {
    let settings = settings(kernel)?;
    let mut held: Vec<Owned<Buffer>> = Vec::new();
    for setting in settings.iter() {
        if let Setting::Buffer(buffer, _) = setting {
            let gone = || Failure::new(UR_RESULT_ERROR_INVALID_MEM_OBJECT, "an argument's buffer has been released");
            held.push(buffer.upgrade().ok_or_else(gone)?);
        }
    }
    let (mut arguments, mut held) = (Arguments::new(), held.iter());
    for setting in settings.iter() {
        let arg = match setting {
            Setting::Unset => Arg::Keep,
            Setting::Value(bytes) => Arg::Value(bytes),
            Setting::Pointer(address) => Arg::Pointer(ptr::with_exposed_provenance(*address)),
            Setting::Local(size) => Arg::Local(*size),
            Setting::Buffer(_, flags) => {
                Arg::Pointer(arguments.use_buffer(held.next().expect("each is held"), *flags, device)?)
            }
        };
        arguments.positional.push(arg);
    }
    launch(&arguments)
}

fn set(kernel: &Object<Kernel>, index: u32, setting: Setting) -> Result {
    let mut settings = settings(kernel)?;
    if settings.is_empty() {
        settings.resize(kernel.built[0].properties()?.arguments as usize, Setting::Unset);
    }
    let absent = || Failure::new(UR_RESULT_ERROR_INVALID_KERNEL_ARGUMENT_INDEX, "the kernel has no such parameter");
    *settings.get_mut(index as usize).ok_or_else(absent)? = setting;
    Ok(())
}

/// The SYCL runtime passes a null pointer as a value without bytes.
pub(crate) fn set_value(
    kernel: &Object<Kernel>,
    index: u32,
    size: usize,
    _: Option<&ur_kernel_arg_value_properties_t>,
    value: Option<Memory>,
) -> Result {
    let Some(Memory(value)) = value else { return set(kernel, index, Setting::Pointer(0)) };
    ensure(size > 0, UR_RESULT_ERROR_INVALID_KERNEL_ARGUMENT_SIZE, "the value is empty")?;
    // SAFETY: The caller's contract.
    set(kernel, index, Setting::Value(SmallVec::from_slice(unsafe { std::slice::from_raw_parts(value, size) })))
}

pub(crate) fn set_local(
    kernel: &Object<Kernel>,
    index: u32,
    size: usize,
    _: Option<&ur_kernel_arg_local_properties_t>,
) -> Result {
    set(kernel, index, Setting::Local(size))
}

pub(crate) fn set_pointer(
    kernel: &Object<Kernel>,
    index: u32,
    _: Option<&ur_kernel_arg_pointer_properties_t>,
    pointer: *const c_void,
) -> Result {
    set(kernel, index, Setting::Pointer(pointer.expose_provenance()))
}

pub(crate) fn set_buffer(
    kernel: &Object<Kernel>,
    index: u32,
    properties: Option<&ur_kernel_arg_mem_obj_properties_t>,
    buffer: Option<&Object<Buffer>>,
) -> Result {
    let flags = properties.map_or(UR_MEM_FLAG_READ_WRITE, |properties| properties.memoryAccess);
    check_flags(flags, UR_MEM_FLAGS_MASK)?;
    let weakly = |buffer: &Object<Buffer>| Setting::Buffer(Arc::downgrade(&buffer.hold()), flags);
    set(kernel, index, buffer.map_or(Setting::Pointer(0), weakly))
}
