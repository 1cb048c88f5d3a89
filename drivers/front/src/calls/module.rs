//! Modules, build logs and kernels.

use std::ffi::{CString, c_char, c_void};
use std::ptr::with_exposed_provenance_mut as pointer_to;
use std::sync::OnceLock;
use std::sync::atomic::Ordering;

use level_zero_sys::*;

use crate::call::{Call, chain, copy_out, entry_points, list};
use crate::handle::{Kernel, Module};
use crate::{Argument, Backend, Error, Extension, KernelInfo, Misuse, ModuleDesc, ModuleInput, Result};

/// Finds the instance through the first module, since the call has no handle of its own.
#[allow(non_snake_case)]
pub(crate) unsafe extern "C" fn zeModuleDynamicLink<B: Backend>(
    count: u32,
    modules: *mut ze_module_handle_t,
    log: *mut ze_module_build_log_handle_t,
) -> ze_result_t {
    if modules.is_null() || count == 0 {
        return ZE_RESULT_ERROR_INVALID_NULL_POINTER;
    }
    // SAFETY: The C caller keeps the specification's contract, so there are `count` handles.
    unsafe {
        Call::<B>::run("zeModuleDynamicLink", modules.read().cast(), |call| {
            let modules = call.all(modules, count, |module| &module.inner)?;
            logged(call, log, |text| call.backend().link_modules(&modules, text))
        })
    }
}

entry_points! {
    fn zeModuleCreate(
        call, context: ze_context_handle_t, device: ze_device_handle_t, desc: *const ze_module_desc_t,
        output: *mut ze_module_handle_t, log: *mut ze_module_build_log_handle_t,
    ) {
        let (context, desc) = (call.get(context)?, call.descriptor(desc, ZE_STRUCTURE_TYPE_MODULE_DESC)?);
        let desc = ModuleDesc {
            device: call.device(device)?,
            native: call.at_most(desc.format, ZE_MODULE_FORMAT_NATIVE)? == ZE_MODULE_FORMAT_NATIVE,
            inputs: &inputs(call, desc)?,
        };
        call.create(output, || {
            let inner = logged(call, log, |text| call.backend().create_module(context, &desc, text))?;
            Ok(Module { inner, kernel_names: OnceLock::new() })
        })
    }

    fn zeModuleDestroy(call, module: ze_module_handle_t) {
        call.destroy(module, |module| call.backend().destroy_module(&module.inner))
    }

    fn zeModuleGetNativeBinary(call, module: ze_module_handle_t, size: *mut usize, output: *mut u8) {
        copy_out(size, output, &call.backend().native_binary(&call.get(module)?.inner)?)
    }

    fn zeModuleGetGlobalPointer(
        call, module: ze_module_handle_t, name: *const c_char, size: *mut usize, output: *mut *mut c_void,
    ) {
        let found = call.backend().module_global(&call.get(module)?.inner, call.string(name)?)?;
        if !output.is_null() {
            output.write(pointer_to(found.0));
        }
        if !size.is_null() {
            size.write(found.1);
        }
        Ok(())
    }

    fn zeModuleGetFunctionPointer(call, module: ze_module_handle_t, name: *const c_char, output: *mut *mut c_void) {
        call.answer(output, || call.backend().module_function(&call.get(module)?.inner, call.string(name)?).map(pointer_to))
    }

    fn zeModuleGetKernelNames(call, module: ze_module_handle_t, count: *mut u32, output: *mut *const c_char) {
        let module = call.get(module)?;
        let names = call.backend().kernel_names(&module.inner)?;
        list(count, output, module.kernel_names.get_or_init(|| names).iter().map(|name| name.as_ptr()))
    }

    fn zeModuleGetProperties(call, module: ze_module_handle_t, output: *mut ze_module_properties_t) {
        let has_imports = call.backend().module_has_imports(&call.get(module)?.inner)?;
        let flags = if has_imports { ZE_MODULE_PROPERTY_FLAG_IMPORTS } else { 0 };
        call.properties(output, ze_module_properties_t { flags, ..Default::default() })
    }

    fn zeModuleBuildLogDestroy(call, log: ze_module_build_log_handle_t) {
        call.destroy(log, |_| Ok(()))
    }

    fn zeModuleBuildLogGetString(call, log: ze_module_build_log_handle_t, size: *mut usize, output: *mut c_char) {
        copy_out(size, output.cast(), call.get(log)?.as_bytes_with_nul())
    }

    fn zeKernelCreate(call, module: ze_module_handle_t, desc: *const ze_kernel_desc_t, output: *mut ze_kernel_handle_t) {
        let desc = call.descriptor(desc, ZE_STRUCTURE_TYPE_KERNEL_DESC)?;
        call.at_most(desc.flags, 0x3)?;
        let name = call.string(desc.pKernelName)?;
        call.create(output, || {
            let inner = call.backend().create_kernel(&call.get(module)?.inner, name)?;
            Ok(Kernel { inner, name: name.into(), indirect_access: 0.into() })
        })
    }

    fn zeKernelDestroy(call, kernel: ze_kernel_handle_t) {
        call.destroy(kernel, |kernel| call.backend().destroy_kernel(&kernel.inner))
    }

    fn zeKernelSetCacheConfig(call, kernel: ze_kernel_handle_t, flags: ze_cache_config_flags_t) {
        // A hint, which no back end has a use for.
        call.get(kernel)?;
        call.at_most(flags, 0x3).map(drop)
    }

    fn zeKernelSetGroupSize(call, kernel: ze_kernel_handle_t, x: u32, y: u32, z: u32) {
        call.backend().set_group_size(&call.get(kernel)?.inner, [x, y, z])
    }

    fn zeKernelSuggestGroupSize(
        call, kernel: ze_kernel_handle_t, x: u32, y: u32, z: u32, size_x: *mut u32, size_y: *mut u32, size_z: *mut u32,
    ) {
        if [x, y, z].contains(&0) {
            return Err(Error::INVALID_GLOBAL_WIDTH_DIMENSION);
        }
        let size = call.backend().suggest_group_size(&call.get(kernel)?.inner, [x, y, z])?;
        [size_x, size_y, size_z].into_iter().zip(size).try_for_each(|(output, size)| call.answer(output, || Ok(size)))
    }

    fn zeKernelSuggestMaxCooperativeGroupCount(call, kernel: ze_kernel_handle_t, output: *mut u32) {
        call.answer(output, || call.backend().max_cooperative_groups(&call.get(kernel)?.inner))
    }

    fn zeKernelSetArgumentValue(call, kernel: ze_kernel_handle_t, index: u32, size: usize, value: *const c_void) {
        let value = if value.is_null() { Argument::Empty(size) } else { Argument::Bytes(call.slice(value.cast(), size)?) };
        call.backend().set_argument(&call.get(kernel)?.inner, index, value)
    }

    fn zeKernelSetGlobalOffsetExp(call, kernel: ze_kernel_handle_t, x: u32, y: u32, z: u32) {
        call.needs(Extension::GlobalOffset)?;
        call.backend().set_global_offset(&call.get(kernel)?.inner, [x, y, z])
    }

    fn zeKernelSetIndirectAccess(call, kernel: ze_kernel_handle_t, flags: ze_kernel_indirect_access_flags_t) {
        let kernel = call.get(kernel)?;
        call.backend().set_indirect_access(&kernel.inner, call.at_most(flags, 0x7)?)?;
        kernel.indirect_access.store(flags, Ordering::Relaxed);
        Ok(())
    }

    fn zeKernelGetIndirectAccess(call, kernel: ze_kernel_handle_t, output: *mut ze_kernel_indirect_access_flags_t) {
        call.answer(output, || Ok(call.get(kernel)?.indirect_access.load(Ordering::Relaxed)))
    }

    fn zeKernelGetSourceAttributes(call, kernel: ze_kernel_handle_t, size: *mut u32, output: *mut *mut c_char) {
        // No back end has kernels with source attributes, so the text is empty.
        call.get(kernel)?;
        if *call.read(size)? != 0 && !output.is_null() && !output.read().is_null() {
            output.read().write(0);
        }
        call.answer(size, || Ok(1))
    }

    fn zeKernelGetProperties(call, kernel: ze_kernel_handle_t, output: *mut ze_kernel_properties_t) {
        let info = call.backend().kernel_info(&call.get(kernel)?.inner)?;
        call.properties(output, kernel_properties(&info))?;
        for (stype, next) in chain((*output).pNext) {
            match stype {
                ZE_STRUCTURE_TYPE_KERNEL_MAX_GROUP_SIZE_EXT_PROPERTIES => {
                    (*next.cast::<ze_kernel_max_group_size_properties_ext_t>()).maxGroupSize = info.max_group_items;
                }
                ZE_STRUCTURE_TYPE_KERNEL_PREFERRED_GROUP_SIZE_PROPERTIES => {
                    (*next.cast::<ze_kernel_preferred_group_size_properties_t>()).preferredMultiple = info.sub_group_size;
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn zeKernelGetName(call, kernel: ze_kernel_handle_t, size: *mut usize, output: *mut c_char) {
        copy_out(size, output.cast(), call.get(kernel)?.name.as_bytes_with_nul())
    }
}

fn kernel_properties(info: &KernelInfo) -> ze_kernel_properties_t {
    ze_kernel_properties_t {
        numKernelArgs: info.arguments,
        requiredGroupSizeX: info.required_group_size[0],
        requiredGroupSizeY: info.required_group_size[1],
        requiredGroupSizeZ: info.required_group_size[2],
        requiredSubgroupSize: info.required_sub_group_size,
        maxSubgroupSize: info.sub_group_size,
        maxNumSubgroups: info.max_group_items / info.sub_group_size.max(1),
        localMemSize: info.local_memory,
        privateMemSize: info.private_memory,
        ..Default::default()
    }
}

/// Runs `build`, and gives its log a handle if `output` asks for one, whether or not it succeeds.
unsafe fn logged<B: Backend, T>(
    call: Call<B>,
    output: *mut ze_module_build_log_handle_t,
    build: impl FnOnce(&mut String) -> Result<T>,
) -> Result<T> {
    let mut text = String::new();
    let result = build(&mut text);
    if !output.is_null() {
        // SAFETY: The caller's pointer is valid.
        unsafe { call.create(output, || Ok(CString::new(text.replace('\0', " ")).unwrap_or_default())) }?;
    }
    result
}

/// The descriptor's one input, or those of a chained program descriptor, which replace it.
unsafe fn inputs<'a, B: Backend>(call: Call<'a, B>, desc: &ze_module_desc_t) -> Result<Vec<ModuleInput<'a>>> {
    // SAFETY: The caller's descriptor is valid, with all that it points to.
    unsafe {
        let program = chain(desc.pNext).find(|link| link.0 == ZE_STRUCTURE_TYPE_MODULE_PROGRAM_EXP_DESC);
        let Some((_, program)) = program.filter(|_| call.has(Extension::ModuleProgram)) else {
            return Ok(vec![input(call, desc.pInputModule, desc.inputSize, desc.pBuildFlags, desc.pConstants)?]);
        };
        let program = &*program.cast::<ze_module_program_exp_desc_t>();
        let count = program.count as usize;
        if count == 0 {
            return Err(Error::INVALID_SIZE);
        }
        let (codes, sizes) = (call.slice(program.pInputModules, count)?, call.slice(program.inputSizes, count)?);
        let one = |index| {
            input(call, codes[index], sizes[index], nth(program.pBuildFlags, index), nth(program.pConstants, index))
        };
        (0..count).map(one).collect()
    }
}

/// An element of an optional array of pointers.
unsafe fn nth<T>(array: *mut *const T, index: usize) -> *const T {
    // SAFETY: The caller's array is null or long enough.
    if array.is_null() { std::ptr::null() } else { unsafe { array.add(index).read() } }
}

unsafe fn input<'a, B: Backend>(
    call: Call<'a, B>,
    code: *const u8,
    size: usize,
    flags: *const c_char,
    constants: *const ze_module_constants_t,
) -> Result<ModuleInput<'a>> {
    if code.is_null() {
        return Err(call.refuse(Misuse::NullPointer));
    }
    if size == 0 {
        return Err(Error::INVALID_SIZE);
    }
    // SAFETY: The caller's pointers are null or valid.
    unsafe {
        let constants = constants.as_ref().copied().unwrap_or_default();
        let ids = call.slice(constants.pConstantIds, constants.numConstants as usize)?;
        let values = call.slice(constants.pConstantValues, ids.len())?;
        Ok(ModuleInput {
            bytes: call.slice(code, size)?,
            flags: if flags.is_null() { c"" } else { call.string(flags)? },
            constants: ids
                .iter()
                .zip(values)
                .map(|(&id, &value)| Ok((id, call.address(value)?)))
                .collect::<Result<_>>()?,
        })
    }
}
