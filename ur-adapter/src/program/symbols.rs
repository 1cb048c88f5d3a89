//! A built program's functions and global variables.

use std::ffi::{CStr, c_void};

use ur_context::Command;
use ur_sys::*;

use super::{Program, text};
use crate::abi::{Failure, Memory, Object, Out, Result, ensure};
use crate::device::Device;
use crate::enqueue::Order;
use crate::event::Initialisers;
use crate::queue::Queue;

pub(crate) fn get_function_pointer(
    device: &Object<Device>,
    program: &Object<Program>,
    name: &CStr,
    mut pointer: Out<*mut c_void>,
) -> Result {
    let (linked, name) = (program.build_for(device)?, text(name)?);
    match linked.function(name) {
        Ok(function) => pointer.set(function),
        Err(_) if linked.kernel_names()?.iter().any(|kernel| kernel == name) => {
            Err(Failure::new(UR_RESULT_ERROR_FUNCTION_ADDRESS_NOT_AVAILABLE, format!("{name} is a kernel")))
        }
        Err(error) => {
            Err(Failure::from(error).recode(UR_RESULT_ERROR_INVALID_ARGUMENT, UR_RESULT_ERROR_INVALID_KERNEL_NAME))
        }
    }
}

fn global(program: &Program, device: &Device, name: &CStr) -> Result<(*mut u8, usize)> {
    let found = program.build_for(device)?.global(text(name)?);
    found.map_err(|error| Failure::from(error).recode(UR_RESULT_ERROR_INVALID_ARGUMENT, UR_RESULT_ERROR_INVALID_VALUE))
}

pub(crate) fn get_global_variable_pointer(
    device: &Object<Device>,
    program: &Object<Program>,
    name: &CStr,
    size: Option<Out<usize>>,
    mut pointer: Out<*mut c_void>,
) -> Result {
    let (address, bytes) = global(program, device, name)?;
    size.map_or(Ok(()), |mut size| size.set(bytes))?;
    pointer.set(address.cast())
}

fn part_of_global(program: &Program, queue: &Queue, name: &CStr, offset: usize, size: usize) -> Result<*mut u8> {
    let (address, bytes) = global(program, queue.device, name)?;
    let inside = offset.checked_add(size).is_some_and(|end| end <= bytes);
    ensure(inside, UR_RESULT_ERROR_INVALID_VALUE, "the range passes the end of the variable")?;
    Ok(address.wrapping_add(offset))
}

pub(crate) fn write_global(
    queue: &Object<Queue>,
    program: &Object<Program>,
    name: &CStr,
    blocking: bool,
    size: usize,
    offset: usize,
    Memory(src): Memory,
    order: Order<'_>,
) -> Result {
    let dst = part_of_global(program, queue, name, offset, size)?;
    let order = order.blocking(blocking);
    order.submit(queue, UR_COMMAND_DEVICE_GLOBAL_VARIABLE_WRITE, Command::Copy { dst, src, size })?;
    let is_an_address = !blocking && offset == 0 && size == size_of::<usize>();
    // SAFETY: The event has just been handed out.
    if let Some(event) = unsafe { order.event() }
        && is_an_address
        && program.state()?.written.insert(dst.addr())
    {
        Initialisers::keep(&queue.context, &event);
    }
    Ok(())
}

pub(crate) fn read_global(
    queue: &Object<Queue>,
    program: &Object<Program>,
    name: &CStr,
    blocking: bool,
    size: usize,
    offset: usize,
    Memory(dst): Memory,
    order: Order<'_>,
) -> Result {
    let src = part_of_global(program, queue, name, offset, size)?;
    order.blocking(blocking).submit(queue, UR_COMMAND_DEVICE_GLOBAL_VARIABLE_READ, Command::Copy { dst, src, size })
}
