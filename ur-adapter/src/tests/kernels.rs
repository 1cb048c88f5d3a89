//! Programs, kernels and launches.

use super::buffers::{buffer_of, take};
use super::*;

type Argument = ur_exp_kernel_arg_properties_t;

pub(super) fn program_of<D>(bed: &Bed<D>, bytes: &[u8]) -> ur_program_handle_t {
    let count = bed.devices.len();
    let (mut devices, mut lengths, mut binaries) =
        (bed.devices.clone(), vec![bytes.len(); count], vec![bytes.as_ptr(); count]);
    let (devices, lengths, binaries) = (devices.as_mut_ptr(), lengths.as_mut_ptr(), binaries.as_mut_ptr());
    make!(Program.pfnCreateWithBinary(bed.context, count as u32, devices, lengths, binaries, null()))
}

pub(super) fn built_program(bed: &Bed) -> ur_program_handle_t {
    let program = program_of(bed, bed.driver.test_module().bytes);
    ok!(Program.pfnBuild(bed.context, program, null()));
    program
}

/// The module that the SYCL programs use, for the software driver.
pub(super) fn another_module() -> Vec<u8> {
    let library = tempfile::NamedTempFile::new().unwrap();
    let arguments = ["-shared", "-fPIC", "-I", "../drivers/soft/include", "tests/sycl/kernels.c", "-o"];
    assert!(Command::new("cc").args(arguments).arg(library.path()).status().unwrap().success());
    std::fs::read(library.path()).unwrap()
}

/// The test kernels, built from the form that the bed's driver loads.
pub(super) fn test_program(bed: &Bed<TestDriver>) -> ur_program_handle_t {
    let module = bed.driver.test_kernels();
    let program = match module.format {
        ur_context::level_zero::sys::ZE_MODULE_FORMAT_NATIVE => program_of(bed, module.bytes),
        _ => make!(Program.pfnCreateWithIL(bed.context, module.bytes.as_ptr().cast(), module.bytes.len(), null())),
    };
    ok!(Program.pfnBuild(bed.context, program, null()));
    program
}

/// A kernel that is all that keeps `program` alive.
pub(super) fn kernel_of(program: ur_program_handle_t, name: &CStr) -> ur_kernel_handle_t {
    let kernel = make!(Kernel.pfnCreate(program, name.as_ptr()));
    ok!(Program.pfnRelease(program));
    kernel
}

pub(super) fn argument(index: u32, type_: ur_exp_kernel_arg_type_t, size: usize, pointer: *const c_void) -> Argument {
    Argument { index, type_, size, value: ur_exp_kernel_arg_value_t { pointer }, ..Default::default() }
}

pub(super) fn pointer(block: *mut c_void) -> Argument {
    argument(0, UR_EXP_KERNEL_ARG_TYPE_POINTER, 8, block)
}

fn launch(
    queue: ur_queue_handle_t,
    kernel: ur_kernel_handle_t,
    global: &[usize],
    group: &[usize],
    args: &[Argument],
) -> ur_result_t {
    let (dimensions, count) = (global.len() as u32, args.len() as u32);
    let group = if group.is_empty() { null() } else { group.as_ptr() };
    ur!(EnqueueExp.pfnKernelLaunchWithArgsExp(
        queue,
        kernel,
        dimensions,
        [10, 20, 30].as_ptr(),
        global.as_ptr(),
        group,
        count,
        args.as_ptr(),
        null(),
        0,
        null(),
        null_mut()
    ))
}

#[test]
fn a_launch_passes_its_arguments_in_any_order_with_its_sizes_and_offset() {
    let bed = Bed::controlled();
    let (queue, block) = (bed.queue(), bed.device_block(48));
    let [ids, scale, reverse] =
        [c"global_ids", c"scale", c"reverse_groups"].map(|name| kernel_of(test_program(&bed), name));
    let factor = argument(1, UR_EXP_KERNEL_ARG_TYPE_VALUE, 4, (&2_u32 as *const u32).cast());
    let local = argument(1, UR_EXP_KERNEL_ARG_TYPE_LOCAL, 12, null());

    assert_eq!(launch(queue, ids, &[2, 2], &[], &[pointer(block)]), UR_RESULT_SUCCESS);
    assert_eq!(launch(queue, scale, &[12], &[4], &[factor, pointer(block)]), UR_RESULT_SUCCESS);
    assert_eq!(launch(queue, reverse, &[12], &[3], &[pointer(block), local]), UR_RESULT_SUCCESS);
    [ids, scale, reverse].into_iter().for_each(|kernel| ok!(Kernel.pfnRelease(kernel)));

    assert_eq!(read::<u32>(queue, block, 12), [0, 40, 20, 0, 40, 22, 0, 42, 20, 0, 42, 22]);
}

#[test]
fn a_buffer_argument_follows_the_kernel_from_device_to_device() {
    let bed = Bed::with(SoftOptions::new().devices(2));
    let queues = [bed.queue(), bed.queue_on(bed.devices[1], 0)];
    let kernel = kernel_of(built_program(&bed), c"add_one");
    let buffer = buffer_of(&bed, UR_MEM_FLAG_ALLOC_COPY_HOST_POINTER, &mut [10, 0, 0, 0, 20, 0, 0, 0]);
    let mut data = argument(0, UR_EXP_KERNEL_ARG_TYPE_MEM_OBJ, 8, null());
    data.value.memObjTuple = ur_exp_kernel_arg_mem_obj_tuple_t { hMem: buffer, flags: UR_MEM_FLAG_READ_WRITE };

    for turn in 0..5 {
        assert_eq!(launch(queues[turn % 2], kernel, &[2], &[], &[data]), UR_RESULT_SUCCESS);
    }

    assert_eq!(take(queues[1], buffer), [15, 0, 0, 0, 25, 0, 0, 0]);
    ok!(Kernel.pfnRelease(kernel));
}

#[test]
fn bad_launches_get_the_specifications_codes() {
    let bed = Bed::controlled();
    let (queue, kernel, block) = (bed.queue(), kernel_of(test_program(&bed), c"add_one"), bed.device_block(64));
    let sized = |global, group| launch(queue, kernel, global, group, &[pointer(block)]);
    let with = |index, kind| launch(queue, kernel, &[4], &[], &[argument(index, kind, 8, block)]);

    assert_eq!([sized(&[], &[]), sized(&[1; 4], &[])], [UR_RESULT_ERROR_INVALID_WORK_DIMENSION; 2]);
    assert_eq!([sized(&[4], &[0]), sized(&[4], &[3])], [UR_RESULT_ERROR_INVALID_WORK_GROUP_SIZE; 2]);
    assert_eq!(with(u32::MAX, UR_EXP_KERNEL_ARG_TYPE_POINTER), UR_RESULT_ERROR_INVALID_KERNEL_ARGUMENT_INDEX);
    assert_eq!(with(0, UR_EXP_KERNEL_ARG_TYPE_SAMPLER), UR_RESULT_ERROR_UNSUPPORTED_FEATURE);
    assert_eq!(with(0, 77), UR_RESULT_ERROR_INVALID_ENUMERATION);
    ok!(Kernel.pfnRelease(kernel));
}

#[test]
fn a_failed_build_leaves_its_status_and_log_and_no_kernels() {
    let bed = Bed::new();
    let program = program_of(&bed, b"not a module");

    assert_ne!(ur!(Program.pfnBuild(bed.context, program, c"-g".as_ptr())), UR_RESULT_SUCCESS);

    let status = info!(u32, Program.pfnGetBuildInfo(program, bed.device, UR_PROGRAM_BUILD_INFO_STATUS));
    assert_eq!(status, UR_PROGRAM_BUILD_STATUS_ERROR);
    assert_eq!(text!(Program.pfnGetBuildInfo(program, bed.device, UR_PROGRAM_BUILD_INFO_OPTIONS)), "-g");
    assert!(text!(Program.pfnGetBuildInfo(program, bed.device, UR_PROGRAM_BUILD_INFO_LOG)).contains("zeModuleCreate"));
    assert_eq!(
        ur!(Kernel.pfnCreate(program, c"k".as_ptr(), &mut null_mut())),
        UR_RESULT_ERROR_INVALID_PROGRAM_EXECUTABLE
    );
    ok!(Program.pfnRelease(program));
}

#[test]
fn a_compiled_and_linked_program_keeps_its_specialisation_constants() {
    let bed = Bed::new();
    let (queue, block, object) = (bed.queue(), bed.device_block(4), program_of(&bed, bed.driver.test_module().bytes));
    let constant = ur_specialization_constant_info_t { id: 7, size: 4, pValue: (&99_u32 as *const u32).cast() };

    ok!(Program.pfnSetSpecializationConstants(object, 1, &constant));
    ok!(Program.pfnCompile(bed.context, object, null()));
    let kernel = kernel_of(make!(Program.pfnLink(bed.context, 1, &object, null())), c"store_constant");
    ok!(Program.pfnRelease(object));

    assert_eq!(launch(queue, kernel, &[1], &[], &[pointer(block)]), UR_RESULT_SUCCESS);
    assert_eq!(read::<u32>(queue, block, 1), [99]);
    ok!(Kernel.pfnRelease(kernel));
}

#[test]
fn a_programs_binary_names_and_global_variables_can_be_read() {
    let bed = Bed::new();
    let (queue, program, name) = (bed.queue(), built_program(&bed), c"counter".as_ptr());
    let mut binary = vec![0_u8; info!(usize, Program.pfnGetInfo(program, UR_PROGRAM_INFO_BINARY_SIZES))];
    let (mut place, mut value) = (binary.as_mut_ptr(), 0_u32);

    ok!(Program.pfnGetInfo(program, UR_PROGRAM_INFO_BINARIES, 8, (&raw mut place).cast(), null_mut()));
    ok!(Enqueue.pfnDeviceGlobalVariableWrite(
        queue,
        program,
        name,
        false,
        1,
        1,
        [1_u8].as_ptr().cast(),
        0,
        null(),
        null_mut()
    ));
    ok!(Enqueue.pfnDeviceGlobalVariableRead(
        queue,
        program,
        name,
        true,
        4,
        0,
        (&raw mut value).cast(),
        0,
        null(),
        null_mut()
    ));

    assert_eq!((binary.as_slice(), value), (bed.driver.test_module().bytes, 256 + 5));
    assert!(text!(Program.pfnGetInfo(program, UR_PROGRAM_INFO_KERNEL_NAMES)).split(';').any(|name| name == "scale"));
    assert_eq!(
        ur!(Kernel.pfnCreate(program, c"absent".as_ptr(), &mut null_mut())),
        UR_RESULT_ERROR_INVALID_KERNEL_NAME
    );
    ok!(Program.pfnRelease(program));
}

#[test]
fn borrowed_native_programs_and_kernels_launch_and_describe_themselves() {
    let bed = Bed::controlled();
    let (queue, block, owner) = (bed.queue(), bed.device_block(4), kernel_of(test_program(&bed), c"add_one"));
    let module =
        make!(Program.pfnGetNativeHandle(info!(ur_program_handle_t, Kernel.pfnGetInfo(owner, UR_KERNEL_INFO_PROGRAM))));
    let program = make!(Program.pfnCreateWithNativeHandle(module, bed.context, null()));
    let kernel =
        make!(Kernel.pfnCreateWithNativeHandle(make!(Kernel.pfnGetNativeHandle(owner)), bed.context, program, null()));
    wait_and_release(fill(queue, block, 0, 4));

    assert_eq!(launch(queue, kernel, &[1], &[1], &[pointer(block)]), UR_RESULT_SUCCESS);

    assert_eq!(read::<u32>(queue, block, 1), [1]);
    assert_eq!(text!(Kernel.pfnGetInfo(kernel, UR_KERNEL_INFO_FUNCTION_NAME)), "add_one");
    assert_eq!(info!(u32, Kernel.pfnGetInfo(kernel, UR_KERNEL_INFO_NUM_ARGS)), 1);
    let group: usize = make!(Kernel.pfnGetSuggestedLocalWorkSize(kernel, queue, 1, &0, &96));
    assert!(
        96 % group == 0
            && group <= info!(usize, Kernel.pfnGetGroupInfo(kernel, bed.device, UR_KERNEL_GROUP_INFO_WORK_GROUP_SIZE))
    );
    ok!(Program.pfnRelease(program));
    [kernel, owner].into_iter().for_each(|kernel| ok!(Kernel.pfnRelease(kernel)));
}

#[test]
fn a_launch_over_an_empty_range_runs_nothing() {
    let bed = Bed::new();
    let (queue, kernel, block) = (bed.queue(), kernel_of(built_program(&bed), c"add_one"), bed.device_block(64));
    let sized = |global, group| launch(queue, kernel, global, group, &[pointer(block)]);

    assert_eq!([sized(&[0], &[]), sized(&[0], &[4]), sized(&[4, 0], &[2, 0])], [UR_RESULT_SUCCESS; 3]);

    assert_eq!(bed.driver.calls_to("zeCommandListAppendLaunchKernel"), 0);
    ok!(Kernel.pfnRelease(kernel));
}

#[test]
fn several_native_binaries_link_into_one_program_with_all_their_kernels() {
    let bed = Bed::new();
    let (queue, block) = (bed.queue(), bed.device_block(4));
    let parts = [program_of(&bed, bed.driver.test_module().bytes), program_of(&bed, &another_module())];

    let program = make!(Program.pfnLink(bed.context, 2, parts.as_ptr(), null()));
    parts.into_iter().for_each(|part| ok!(Program.pfnRelease(part)));

    let names = text!(Program.pfnGetInfo(program, UR_PROGRAM_INFO_KERNEL_NAMES));
    assert!(["add_one", "axpy"].iter().all(|name| names.split(';').any(|listed| listed == *name)), "{names}");
    ok!(Program.pfnRetain(program));
    let [add_one, axpy] = [c"add_one", c"axpy"].map(|name| kernel_of(program, name));
    let factor = argument(0, UR_EXP_KERNEL_ARG_TYPE_VALUE, 4, (&4_u32 as *const u32).cast());
    let [x, y] = [1, 2].map(|index| argument(index, UR_EXP_KERNEL_ARG_TYPE_POINTER, 8, block));
    wait_and_release(fill(queue, block, 0, 4));
    assert_eq!(launch(queue, add_one, &[1], &[], &[pointer(block)]), UR_RESULT_SUCCESS);
    assert_eq!(launch(queue, axpy, &[1], &[], &[factor, x, y]), UR_RESULT_SUCCESS);
    assert_eq!(read::<u32>(queue, block, 1), [5]);
    [add_one, axpy].into_iter().for_each(|kernel| ok!(Kernel.pfnRelease(kernel)));
}

/// Launches on a block of 5 GiB of an A770, whose software model reports a kernel that cannot address it.
fn launch_on_a_large_block(options: &CStr) -> ur_result_t {
    let bed = Bed::with(SoftOptions::new().card(zectx_drivers::Card::A770));
    let (queue, program) = (bed.queue(), program_of(&bed, bed.driver.test_module().bytes));
    ok!(Program.pfnBuild(bed.context, program, options.as_ptr()));
    let (kernel, small, large) = (kernel_of(program, c"add_one"), bed.device_block(4), bed.device_block(5 << 30));
    assert_eq!(launch(queue, kernel, &[1], &[], &[pointer(small)]), UR_RESULT_SUCCESS);
    let code = launch(queue, kernel, &[1], &[], &[pointer(large.wrapping_byte_add(MIB))]);
    ok!(Kernel.pfnRelease(kernel));
    code
}

#[test]
fn a_kernel_is_built_to_address_a_block_of_over_4_gib_or_its_launch_is_refused_with_the_remedy() {
    const VARIABLE: &str = "UR_L0_ENABLE_RELAXED_ALLOCATION_LIMITS";
    let name = "kernels::a_kernel_is_built_to_address_a_block_of_over_4_gib_or_its_launch_is_refused_with_the_remedy";
    let succeeds = || assert_eq!(launch_on_a_large_block(c"-g"), UR_RESULT_SUCCESS);

    if in_new_process(name, |command| _ = command.env(VARIABLE, "1"), succeeds).is_some() {
        assert_eq!(launch_on_a_large_block(c"-ze-opt-greater-than-4GB-buffer-required"), UR_RESULT_SUCCESS);
        assert_eq!(launch_on_a_large_block(c""), UR_RESULT_ERROR_ADAPTER_SPECIFIC);
        assert!(last_error().0.contains(VARIABLE), "{}", last_error().0);
    }
}
