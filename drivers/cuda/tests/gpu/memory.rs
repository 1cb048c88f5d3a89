use std::os::fd::{AsRawFd, BorrowedFd};
use std::process::Command;
use std::ptr::{null, null_mut};

use level_zero_sys::*;

use crate::rig::{FOREVER, Memory, Rig};

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn every_pattern_size_fills_exactly_its_range_in_every_kind_of_memory() {
    const SIZE: usize = 33 * 128;
    let rig = Rig::new();
    let (list, mut ordinary) = (rig.immediate(), vec![0u64; (SIZE + 256) / 8]);
    for memory in rig.each_kind(SIZE + 256, 0).into_iter().chain([ordinary.as_mut_ptr().cast()]) {
        for length in [1, 2, 4, 8, 16, 128] {
            let pattern: Vec<u8> = (1..=length).collect();
            rig.fill(list, memory, &[0], SIZE + 256, null_mut(), &[]);
            rig.fill(list, memory.wrapping_byte_add(128), &pattern, SIZE, null_mut(), &[]);

            let expected = [&[0; 128][..], &pattern.repeat(SIZE / pattern.len()), &[0; 128]].concat();
            assert!(rig.read(list, memory, SIZE + 256) == expected, "pattern of {length}");
        }
    }
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_copy_between_host_buffers_waits_for_the_lists_earlier_commands() {
    const SIZE: usize = 64 << 20;
    let rig = Rig::new();
    let (list, device) = (rig.immediate(), rig.on_device(SIZE));
    let [first, second]: [Memory; 2] =
        [(); 2].map(|()| ze!(rig, zeMemAllocHost(rig.context, &Default::default(), SIZE, 0), ..));
    let tail = first.wrapping_byte_add(SIZE - 64);
    for value in 1..=4 {
        rig.fill(list, device, &[value], SIZE, null_mut(), &[]);
        rig.copy(list, first, device, SIZE, null_mut(), &[]);
        if value % 2 == 0 {
            rig.copy(list, second, tail, 64, null_mut(), &[]);
        }
        assert_eq!(rig.read(list, if value % 2 == 0 { second } else { tail }, 64), [value; 64]);
    }
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_region_copy_takes_origins_and_pitches_on_both_sides() {
    let rig = Rig::new();
    let (list, source) = (rig.immediate(), (0..=255).collect::<Vec<u8>>());
    let from = ze_copy_region_t { originX: 1, originY: 2, originZ: 1, width: 2, height: 2, depth: 2 };
    let to = ze_copy_region_t { originX: 0, originY: 0, originZ: 0, ..from };
    for memory in rig.each_kind(8, 0) {
        let source = source.as_ptr().cast();
        ze!(
            rig,
            zeCommandListAppendMemoryCopyRegion(
                list,
                memory,
                &to,
                2,
                4,
                source,
                &from,
                10,
                50,
                null_mut(),
                0,
                null_mut()
            )
        );

        assert_eq!(rig.read(list, memory, 8), [71, 72, 81, 82, 121, 122, 131, 132]);
    }
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn an_allocation_has_the_alignment_asked_for_and_any_byte_finds_it() {
    let rig = Rig::new();
    for memory in [4096, 1 << 20, 8 << 20].into_iter().flat_map(|to| rig.each_kind(1000, to).map(|memory| (memory, to)))
    {
        let (mut base, (memory, alignment)) = (null_mut(), memory);
        let size: usize = ze!(rig, zeMemGetAddressRange(rig.context, memory.wrapping_byte_add(999), &mut base), ..);

        assert_eq!((memory.addr() % alignment, base, size), (0, memory, 1000));
    }
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_deferred_free_outlasts_a_held_command() {
    let rig = Rig::new();
    let (list, gate, from, to) = (rig.immediate(), rig.event(), rig.on_device(4 << 20), rig.on_device(64));
    rig.fill(list, from, &[5], 64, null_mut(), &[]);
    rig.copy(list, to, from, 64, null_mut(), &[gate]);

    let defer = ze_memory_free_ext_desc_t {
        freePolicy: ZE_DRIVER_MEMORY_FREE_POLICY_EXT_FLAG_DEFER_FREE,
        ..Default::default()
    };
    ze!(rig, zeMemFreeExt(rig.context, &defer, from));

    ze!(rig, zeEventHostSignal(gate));
    assert_eq!(rig.read(list, to, 64), [5; 64]);
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn part_of_a_physical_allocation_can_be_mapped_and_part_of_a_mapping_unmapped() {
    let rig = Rig::new();
    let (context, list, access) = (rig.context, rig.immediate(), ZE_MEMORY_ACCESS_ATTRIBUTE_READWRITE);
    let page: usize = ze!(rig, zeVirtualMemQueryPageSize(context, rig.device, 1), ..);
    let range: Memory = ze!(rig, zeVirtualMemReserve(context, null(), 2 * page), ..);
    let mut desc = ze_physical_mem_desc_t { size: 2 * page, ..Default::default() };
    let physical = ze!(rig, zePhysicalMemCreate(context, rig.device, &mut desc), ..);
    ze!(rig, zeVirtualMemMap(context, range, 2 * page, physical, 0, access));
    rig.fill(list, range, &[1], 2 * page, null_mut(), &[]);
    rig.fill(list, range.wrapping_byte_add(page), &[2], page, null_mut(), &[]);
    assert_eq!(rig.read(list, range.wrapping_byte_add(page - 1), 2), [1, 2]);

    ze!(rig, zeVirtualMemUnmap(context, range, page));
    ze!(rig, zeVirtualMemMap(context, range, page, physical, page, access));

    assert_eq!(rig.read(list, range, 1), [2]);
    ze!(rig, zeVirtualMemSetAccessAttribute(context, range, page, ZE_MEMORY_ACCESS_ATTRIBUTE_NONE));
    ze!(rig, zeVirtualMemUnmap(context, range, 2 * page));
    ze!(rig, zePhysicalMemDestroy(context, physical));
    ze!(rig, zeVirtualMemFree(context, range, 2 * page));
}

#[test]
#[ignore = "needs an NVIDIA GPU that exports dma-bufs"]
fn exportable_device_memory_has_one_dma_buf() {
    let rig = Rig::new();
    let flags = ZE_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF;
    let export =
        ze_external_memory_export_desc_t { stype: ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_EXPORT_DESC, pNext: null(), flags };
    let desc = ze_device_mem_alloc_desc_t { pNext: (&raw const export).cast(), ..Default::default() };
    let memory: Memory = ze!(rig, zeMemAllocDevice(rig.context, &desc, 1000, 0, rig.device), ..);

    let [first, second] = [(); 2].map(|()| {
        let stype = ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_EXPORT_FD;
        let mut answer = ze_external_memory_export_fd_t { stype, flags, ..Default::default() };
        let mut properties =
            ze_memory_allocation_properties_t { pNext: (&raw mut answer).cast(), ..Default::default() };
        ze!(rig, zeMemGetAllocProperties(rig.context, memory, &mut properties, null_mut()));
        answer.fd
    });

    assert_eq!(first, second);
    assert!(std::fs::read_link(format!("/proc/self/fd/{first}")).unwrap().to_string_lossy().contains("dmabuf"));
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn another_process_writes_through_an_ipc_handle() {
    const CHILD: &str = "ZECTX_CUDA_TEST_IMPORTER";
    let rig = Rig::new();
    let list = rig.immediate();
    if std::env::var_os(CHILD).is_some() {
        let handle =
            ze!(rig, zeMemGetIpcHandleFromFileDescriptorExp(rig.context, std::io::stdin().as_raw_fd() as u64), ..);
        let memory = ze!(rig, zeMemOpenIpcHandle(rig.context, rig.device, handle, 0), ..);
        rig.fill(list, memory, &[42], 1000, null_mut(), &[]);
        ze!(rig, zeCommandListHostSynchronize(list, FOREVER));
        return ze!(rig, zeMemCloseIpcHandle(rig.context, memory));
    }
    // Small and aligned, so that it lies neither at the start of CUDA's page nor at that of its own block.
    rig.on_device(1000);
    let memory: Memory = ze!(rig, zeMemAllocDevice(rig.context, &Default::default(), 1000, 1 << 16, rig.device), ..);
    let handle = ze!(rig, zeMemGetIpcHandle(rig.context, memory), ..);
    let fd: u64 = ze!(rig, zeMemGetFileDescriptorFromIpcHandleExp(rig.context, handle), ..);
    // SAFETY: The descriptor is open until the handle is put.
    let file = unsafe { BorrowedFd::borrow_raw(fd as i32) }.try_clone_to_owned().unwrap();

    let mut child = Command::new(std::env::current_exe().unwrap());
    let child = child.args(["--ignored", "another_process_writes"]).env(CHILD, "1").stdin(file).output().unwrap();

    assert!(child.status.success(), "{}", String::from_utf8_lossy(&child.stdout));
    assert_eq!(rig.read(list, memory, 1000), [42; 1000]);
    ze!(rig, zeMemPutIpcHandle(rig.context, handle));
}
