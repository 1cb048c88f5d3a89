//! Kernels. One handle stands for the kernel on every device that its program was built for.

mod arguments;
mod launch;

use std::ffi::CStr;

use ur_context::{CachePreference, Ownership};
use ur_sys::*;

use self::arguments::Settings;
pub(crate) use self::arguments::{Arguments, set_buffer, set_local, set_pointer, set_value, with_settings};
pub(crate) use self::launch::{
    Shape, get_suggested_local_work_size, get_suggested_local_work_size_with_args, launch, launch_as_set,
    launch_as_set_with_list, suggest_max_cooperative_group_count,
};
use crate::abi::{Failure, Info, Memory, Object, Out, Owned, Result, ensure, handled};
use crate::context::{Context, ownership};
use crate::device::Device;
use crate::program::Program;

pub(crate) struct Kernel {
    /// One for each device that the program is built for, so never empty.
    built: Vec<ur_context::Kernel>,
    settings: Settings,
    program: Owned<Program>,
}

handled!(Kernel, ur_kernel_handle_t_);

impl Kernel {
    #[inline]
    fn on(&self, device: &Device) -> Result<&ur_context::Kernel> {
        device.choose(&self.built, |kernel| kernel.module().device())
    }
}

pub(crate) fn create(program: &Object<Program>, name: &CStr, mut created: Out<ur_kernel_handle_t>) -> Result {
    let name = name.to_string_lossy();
    let built = program.builds()?.iter().map(|linked| linked.kernel(&name)).collect::<Result<_, _>>()?;
    created.set(Object::create(Kernel { built, settings: Settings::default(), program: program.hold() }))
}

pub(crate) fn create_with_native_handle(
    native: ur_native_handle_t,
    _: &Object<Context>,
    program: &Object<Program>,
    properties: Option<&ur_kernel_native_properties_t>,
    mut created: Out<ur_kernel_handle_t>,
) -> Result {
    let mut ownership = ownership(properties.map(|properties| properties.isNativeHandleOwned));
    let mut built = Vec::new();
    for linked in program.builds()? {
        let ownership = std::mem::replace(&mut ownership, Ownership::Borrowed);
        // SAFETY: The caller's contract: the handle is a kernel of this program. Its wrappers end together.
        built.push(unsafe { ur_context::Kernel::adopt(&linked.modules()[0], native as _, ownership) }?);
    }
    created.set(Object::create(Kernel { built, settings: Settings::default(), program: program.hold() }))
}

pub(crate) fn get_native_handle(kernel: &Object<Kernel>, mut native: Out<ur_native_handle_t>) -> Result {
    native.set(kernel.built[0].native()? as usize)
}

pub(crate) fn get_info(kernel: &Object<Kernel>, name: ur_kernel_info_t, info: Info) -> Result {
    let first = &kernel.built[0];
    match name {
        UR_KERNEL_INFO_FUNCTION_NAME => info.text(first.name()?),
        UR_KERNEL_INFO_NUM_ARGS => info.value(first.properties()?.arguments),
        UR_KERNEL_INFO_REFERENCE_COUNT => info.value(kernel.references()),
        UR_KERNEL_INFO_CONTEXT => info.value(kernel.program.context.handle()),
        UR_KERNEL_INFO_PROGRAM => info.value(kernel.program.handle()),
        UR_KERNEL_INFO_ATTRIBUTES => info.text(first.attributes()?),
        UR_KERNEL_INFO_SPILL_MEM_SIZE => {
            let spills = kernel.built.iter().map(|built| Ok(built.properties()?.spill_memory));
            info.array(&spills.collect::<Result<Vec<u32>>>()?)
        }
        UR_KERNEL_INFO_NUM_REGS => info.unsupported(name),
        _ => info.unknown(name),
    }
}

pub(crate) fn get_group_info(
    kernel: &Object<Kernel>,
    device: &Object<Device>,
    name: ur_kernel_group_info_t,
    info: Info,
) -> Result {
    let (kernel, limits) = (kernel.on(device)?.properties()?, device.core.native().compute_properties()?);
    match name {
        UR_KERNEL_GROUP_INFO_GLOBAL_WORK_SIZE => info.value([
            limits.maxGroupSizeX as usize * limits.maxGroupCountX as usize,
            limits.maxGroupSizeY as usize * limits.maxGroupCountY as usize,
            limits.maxGroupSizeZ as usize * limits.maxGroupCountZ as usize,
        ]),
        UR_KERNEL_GROUP_INFO_WORK_GROUP_SIZE => {
            let own = kernel.max_sub_groups.saturating_mul(kernel.max_sub_group_size);
            info.value(if own == 0 { limits.maxTotalGroupSize } else { own.min(limits.maxTotalGroupSize) } as usize)
        }
        UR_KERNEL_GROUP_INFO_COMPILE_WORK_GROUP_SIZE => {
            info.value(kernel.required_group_size.unwrap_or_default().map(|size| size as usize))
        }
        UR_KERNEL_GROUP_INFO_LOCAL_MEM_SIZE => info.value(kernel.local_memory as usize),
        UR_KERNEL_GROUP_INFO_PRIVATE_MEM_SIZE => info.value(kernel.private_memory as usize),
        UR_KERNEL_GROUP_INFO_PREFERRED_WORK_GROUP_SIZE_MULTIPLE => {
            info.value(device.core.native().core_properties()?.physicalEUSimdWidth.max(1) as usize)
        }
        UR_KERNEL_GROUP_INFO_COMPILE_MAX_WORK_GROUP_SIZE | UR_KERNEL_GROUP_INFO_COMPILE_MAX_LINEAR_WORK_GROUP_SIZE => {
            info.unsupported(name)
        }
        _ => info.unknown(name),
    }
}

pub(crate) fn get_sub_group_info(
    kernel: &Object<Kernel>,
    device: &Object<Device>,
    name: ur_kernel_sub_group_info_t,
    info: Info,
) -> Result {
    let kernel = kernel.on(device)?.properties()?;
    match name {
        UR_KERNEL_SUB_GROUP_INFO_MAX_SUB_GROUP_SIZE => info.value(kernel.max_sub_group_size),
        UR_KERNEL_SUB_GROUP_INFO_MAX_NUM_SUB_GROUPS => info.value(kernel.max_sub_groups),
        UR_KERNEL_SUB_GROUP_INFO_COMPILE_NUM_SUB_GROUPS => info.value(kernel.required_sub_groups.unwrap_or(0)),
        UR_KERNEL_SUB_GROUP_INFO_SUB_GROUP_SIZE_INTEL => info.value(kernel.required_sub_group_size.unwrap_or(0)),
        _ => info.unknown(name),
    }
}

pub(crate) fn set_exec_info(
    kernel: &Object<Kernel>,
    name: ur_kernel_exec_info_t,
    size: usize,
    _: Option<&ur_kernel_exec_info_properties_t>,
    value: Memory,
) -> Result {
    let indirect = |on| kernel.built.iter().try_for_each(|built| Ok(built.set_indirect_access(on)?));
    match name {
        // SAFETY: The caller's contract: the value has the property's type, and `size` bytes.
        UR_KERNEL_EXEC_INFO_USM_INDIRECT_ACCESS => indirect(unsafe { value.read::<ur_bool_t>(size) }? != 0),
        // Level Zero cannot be told of single pointers, only of all memory.
        UR_KERNEL_EXEC_INFO_USM_PTRS => indirect(true),
        UR_KERNEL_EXEC_INFO_CACHE_CONFIG => {
            // SAFETY: The caller's contract: the value has the property's type, and `size` bytes.
            let config = unsafe { value.read::<ur_kernel_cache_config_t>(size) }?;
            ensure(
                config <= UR_KERNEL_CACHE_CONFIG_LARGE_DATA,
                UR_RESULT_ERROR_INVALID_VALUE,
                "no such cache setting",
            )?;
            let preference = match config {
                UR_KERNEL_CACHE_CONFIG_LARGE_SLM => CachePreference::LargeLocal,
                UR_KERNEL_CACHE_CONFIG_LARGE_DATA => CachePreference::LargeData,
                _ => CachePreference::Default,
            };
            kernel.built.iter().try_for_each(|built| Ok(built.set_cache_preference(preference)?))
        }
        _ => Err(Failure::new(UR_RESULT_ERROR_INVALID_ENUMERATION, format!("there is no property {name}"))),
    }
}
