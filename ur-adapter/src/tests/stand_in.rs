//! What only Intel's driver has, on the stand-in GPU.

use super::kernels::program_of;
use super::memory::shareable_physical;
use super::*;

#[test]
#[ignore = "needs Intel's driver over the stand-in GPU: run it through tools/test-cards"]
fn physical_memory_opens_in_another_context() {
    let (exporter, importer, mut data, mut size) = (Bed::anywhere(), Bed::anywhere(), null_mut(), 0);
    let with_mapping = |bed: &Bed<TestDriver>, memory, work: &dyn Fn(ur_queue_handle_t, *mut c_void)| {
        let start = make!(VirtualMem.pfnReserve(bed.context, null(), 2 * MIB));
        ok!(VirtualMem.pfnMap(bed.context, start, 2 * MIB, memory, 0, UR_VIRTUAL_MEM_ACCESS_FLAG_READ_WRITE));
        work(bed.queue(), start);
        ok!(VirtualMem.pfnUnmap(bed.context, start, 2 * MIB));
        ok!(VirtualMem.pfnFree(bed.context, start, 2 * MIB));
    };
    let memory = shareable_physical(&exporter);
    with_mapping(&exporter, memory, &|queue, start| wait_and_release(fill(queue, start, 9, 2 * MIB)));
    ok!(IPCExp.pfnGetPhysMemHandleExp(exporter.context, memory, &mut data, &mut size));
    ok!(PhysicalMem.pfnRelease(memory));

    let opened = make!(IPCExp.pfnOpenPhysMemHandleExp(importer.context, importer.device, data, size));

    with_mapping(&importer, opened, &|queue, start| assert_eq!(read::<u8>(queue, start, 64), [9; 64]));
    ok!(IPCExp.pfnClosePhysMemHandleExp(importer.context, opened));
    ok!(IPCExp.pfnPutPhysMemHandleExp(exporter.context, data));
}

/// SPIR-V whose kernel, named by one letter, calls the function `missing`. It either imports or exports that.
fn spirv(bed: &Bed<TestDriver>, kernel: u8, exports: bool) -> ur_program_handle_t {
    let [void, signature, entry, function, entry_label, call, function_label, bound] = [1, 2, 3, 4, 5, 6, 7, 8];
    let name = [*b"miss", *b"ing\0"].map(u32::from_le_bytes);
    let op = |code: u32, operands: &[u32]| [&[(operands.len() as u32 + 1) << 16 | code], operands].concat();
    let body = if exports { [op(248, &[function_label]), op(253, &[])].concat() } else { Vec::new() };
    let words = [
        vec![0x0723_0203, 0x0001_0200, 0, bound, 0],
        [4, 5, 6].map(|capability| op(17, &[capability])).concat(), // Addresses, Linkage and Kernel
        op(14, &[2, 2]),                                            // OpMemoryModel Physical64 OpenCL
        op(15, &[6, entry, kernel.into()]),                         // OpEntryPoint Kernel
        op(71, &[function, 41, name[0], name[1], (!exports).into()]), // OpDecorate LinkageAttributes
        [op(19, &[void]), op(33, &[signature, void])].concat(),
        [op(54, &[void, function, 0, signature]), body, op(56, &[])].concat(),
        [op(54, &[void, entry, 0, signature]), op(248, &[entry_label])].concat(),
        [op(57, &[void, call, function]), op(253, &[]), op(56, &[])].concat(), // Calls it and returns
    ]
    .concat();
    make!(Program.pfnCreateWithIL(bed.context, words.as_ptr().cast(), size_of_val(&words[..]), null()))
}

const AS_A_LIBRARY: &CStr = c"-library-compilation";

#[test]
#[ignore = "needs Intel's driver over the stand-in GPU: run it through tools/test-cards"]
fn the_log_of_a_program_with_an_unresolved_import_names_it() {
    let bed = Bed::anywhere();
    let program = spirv(&bed, b'a', false);

    let code = ur!(Program.pfnBuild(bed.context, program, AS_A_LIBRARY.as_ptr()));

    let log = text!(Program.pfnGetBuildInfo(program, bed.device, UR_PROGRAM_BUILD_INFO_LOG));
    assert!(code == UR_RESULT_ERROR_PROGRAM_BUILD_FAILURE && log.contains("missing"), "{code}: {log}");
    ok!(Program.pfnRelease(program));
}

#[test]
#[ignore = "needs Intel's driver over the stand-in GPU: run it through tools/test-cards"]
fn native_binaries_resolve_each_others_imports() {
    let bed = Bed::anywhere();
    let parts = [(b'a', false), (b'b', true)].map(|(kernel, exports)| {
        let (program, mut device) = (spirv(&bed, kernel, exports), bed.device);
        let flags = UR_EXP_PROGRAM_FLAG_ALLOW_UNRESOLVED_SYMBOLS;
        ok!(ProgramExp.pfnBuildExp(program, 1, &mut device, flags, AS_A_LIBRARY.as_ptr()));
        // Each device of the context has an entry, and the first is the one that it was built for.
        let (mut sizes, mut length) = ([0_usize; 16], 0);
        ok!(Program.pfnGetInfo(program, UR_PROGRAM_INFO_BINARY_SIZES, 128, sizes.as_mut_ptr().cast(), &mut length));
        let mut binaries = sizes.map(|size| vec![0_u8; size]);
        let mut places = binaries.each_mut().map(Vec::as_mut_ptr);
        ok!(Program.pfnGetInfo(program, UR_PROGRAM_INFO_BINARIES, length, places.as_mut_ptr().cast(), null_mut()));
        ok!(Program.pfnRelease(program));
        program_of(&bed, &binaries[0])
    });
    let mut alone = null_mut();

    let linked = make!(Program.pfnLink(bed.context, 2, parts.as_ptr(), null()));

    for name in [c"a", c"b"] {
        ok!(Kernel.pfnRelease(make!(Kernel.pfnCreate(linked, name.as_ptr()))));
    }
    let refused = ur!(Program.pfnLink(bed.context, 1, parts.as_ptr(), null(), &mut alone));
    assert_eq!(refused, UR_RESULT_ERROR_PROGRAM_LINK_FAILURE);
    [parts[0], parts[1], linked, alone].into_iter().for_each(|program| ok!(Program.pfnRelease(program)));
}
