//! Unified shared memory, pools, virtual memory and sharing.

use ur_context::level_zero::sys;
use zectx_drivers::AllocationKind;

use super::*;

fn figure(pool: ur_usm_pool_handle_t, name: ur_usm_pool_info_t) -> usize {
    let mut value = 0_usize;
    ok!(USMExp.pfnPoolGetInfoExp(pool, name, (&raw mut value).cast(), null_mut()));
    value
}

fn allocate_in_order(queue: ur_queue_handle_t, pool: ur_usm_pool_handle_t, size: usize) -> *mut c_void {
    let mut block = null_mut();
    ok!(EnqueueExp.pfnUSMDeviceAllocExp(queue, pool, size, null(), 0, null(), &mut block, null_mut()));
    block
}

#[test]
fn a_pointer_query_describes_the_block_and_not_its_slab() {
    let bed = Bed::anywhere();
    let (context, device) = (bed.context, bed.device);
    bed.device_block(1000);
    let blocks: [(*mut c_void, _, _); 3] = [
        (make!(USM.pfnHostAlloc(context, null(), null_mut(), 1000)), UR_USM_TYPE_HOST, null_mut()),
        (bed.device_block(1000), UR_USM_TYPE_DEVICE, device),
        (make!(USM.pfnSharedAlloc(context, device, null(), null_mut(), 1000)), UR_USM_TYPE_SHARED, device),
    ];

    for (block, kind, owner) in blocks {
        let inside = block.wrapping_byte_add(999);
        assert_eq!(info!(u32, USM.pfnGetMemAllocInfo(context, inside, UR_USM_ALLOC_INFO_TYPE)), kind);
        assert_eq!(info!(*mut c_void, USM.pfnGetMemAllocInfo(context, inside, UR_USM_ALLOC_INFO_BASE_PTR)), block);
        assert_eq!(info!(usize, USM.pfnGetMemAllocInfo(context, inside, UR_USM_ALLOC_INFO_SIZE)), 1000);
        assert_eq!(info!(ur_device_handle_t, USM.pfnGetMemAllocInfo(context, inside, UR_USM_ALLOC_INFO_DEVICE)), owner);
        ok!(USM.pfnFree(context, block));
    }
    let plain = (&raw const bed).cast();
    assert_eq!(info!(u32, USM.pfnGetMemAllocInfo(context, plain, UR_USM_ALLOC_INFO_TYPE)), UR_USM_TYPE_UNKNOWN);
}

#[test]
fn bad_requests_get_the_specifications_codes_and_a_null_pointer() {
    let (bed, other) = (Bed::with(SoftOptions::new().capacity(64 << 20)), Bed::new());
    let refusal = |device, align, hints, size| {
        let (description, mut block) = (ur_usm_desc_t { align, hints, ..Default::default() }, null_mut());
        let code = ur!(USM.pfnDeviceAlloc(bed.context, device, &description, null_mut(), size, &mut block));
        assert!(block.is_null());
        code
    };

    assert_eq!(refusal(null_mut(), 0, 0, 8), UR_RESULT_ERROR_INVALID_NULL_HANDLE);
    assert_eq!(refusal(bed.device, 0, 0, 0), UR_RESULT_ERROR_INVALID_USM_SIZE);
    assert_eq!(refusal(bed.device, 0, 0, usize::MAX), UR_RESULT_ERROR_INVALID_USM_SIZE);
    assert_eq!(refusal(bed.device, 48, 0, 8), UR_RESULT_ERROR_INVALID_VALUE);
    assert_eq!(refusal(bed.device, 0, 1 << 30, 8), UR_RESULT_ERROR_INVALID_ENUMERATION);
    assert_eq!(refusal(other.device, 0, 0, 8), UR_RESULT_ERROR_INVALID_ARGUMENT);
    bed.device_block(40 * MIB);
    assert_eq!(refusal(bed.device, 0, 0, 40 * MIB), UR_RESULT_ERROR_OUT_OF_DEVICE_MEMORY);
    assert!(last_error().0.contains("requested"));
    bed.driver.fail_every_call("zeMemAllocDevice", sys::ZE_RESULT_ERROR_UNSUPPORTED_SIZE);
    assert_eq!(refusal(bed.device, 0, 0, 20 * MIB), UR_RESULT_ERROR_INVALID_USM_SIZE);
}

#[test]
fn double_interior_and_foreign_frees_are_refused() {
    let (bed, other) = (Bed::controlled(), Bed::controlled());
    let (block, freed) = (bed.device_block(4096), bed.device_block(4096));
    ok!(USM.pfnFree(bed.context, freed));

    for wrong in [freed, block.wrapping_byte_add(256), other.device_block(8)] {
        assert_eq!(ur!(USM.pfnFree(bed.context, wrong)), UR_RESULT_ERROR_INVALID_MEM_OBJECT);
    }
    assert_eq!(ur!(USM.pfnFree(bed.context, null_mut())), UR_RESULT_ERROR_INVALID_NULL_POINTER);
    ok!(USM.pfnFree(bed.context, block));
}

#[test]
fn read_only_shared_blocks_share_a_driver_allocation_and_keep_their_alignment() {
    let bed = Bed::new();
    let (stype, flags) = (UR_STRUCTURE_TYPE_USM_DEVICE_DESC, UR_USM_DEVICE_MEM_FLAG_DEVICE_READ_ONLY);
    let read_only = ur_usm_device_desc_t { stype, flags, ..Default::default() };
    let description = ur_usm_desc_t { pNext: (&raw const read_only).cast(), align: 4096, ..Default::default() };
    let allocate =
        || -> *mut c_void { make!(USM.pfnSharedAlloc(bed.context, bed.device, &description, null_mut(), 100)) };

    allocate();
    let calls = bed.driver.allocation_calls();
    assert!((0..8).all(|_| allocate().addr() % 4096 == 0));
    assert_eq!(bed.driver.allocation_calls(), calls);
}

#[test]
fn a_user_pool_owns_its_blocks_and_zeroes_them_on_request() {
    let bed = Bed::anywhere();
    let mut description = ur_usm_pool_desc_t { flags: UR_USM_POOL_FLAG_ZERO_INITIALIZE_BLOCK, ..Default::default() };
    let (pool, queue) = (make!(USM.pfnPoolCreate(bed.context, &mut description)), bed.queue());

    for round in 0..4 {
        let block = match round % 2 {
            0 => make!(USM.pfnDeviceAlloc(bed.context, bed.device, null(), pool, 512)),
            _ => allocate_in_order(queue, pool, 512),
        };
        assert_eq!(
            info!(ur_usm_pool_handle_t, USM.pfnGetMemAllocInfo(bed.context, block, UR_USM_ALLOC_INFO_POOL)),
            pool
        );
        assert_eq!(read::<u8>(queue, block, 512), [0; 512]);
        wait_and_release(fill(queue, block, 0xff, 512));
        ok!(USM.pfnFree(bed.context, block));
    }
    assert_eq!(info!(ur_context_handle_t, USM.pfnPoolGetInfo(pool, UR_USM_POOL_INFO_CONTEXT)), bed.context);
    ok!(USM.pfnPoolRelease(pool));
}

#[test]
fn a_device_pool_reports_its_figures_and_can_be_trimmed() {
    let bed = Bed::anywhere();
    let queue = bed.queue();
    let made = make!(USMExp.pfnPoolCreateExp(bed.context, bed.device, &mut Default::default()));
    let default = make!(USMExp.pfnPoolGetDefaultDevicePoolExp(bed.context, bed.device));

    for pool in [made, default] {
        ok!(USMExp.pfnPoolSetInfoExp(
            pool,
            UR_USM_POOL_INFO_RELEASE_THRESHOLD_EXP,
            (&raw mut *Box::new(MIB << 7)).cast(),
            8
        ));
        let block = allocate_in_order(queue, pool, 8 * MIB);
        assert_eq!(figure(pool, UR_USM_POOL_INFO_USED_CURRENT_EXP), 8 * MIB);
        ok!(EnqueueExp.pfnUSMFreeExp(queue, null_mut(), block, 0, null(), null_mut()));
        ok!(Queue.pfnFinish(queue));
        assert_eq!(figure(pool, UR_USM_POOL_INFO_RELEASE_THRESHOLD_EXP), 128 * MIB);
        assert_eq!(figure(pool, UR_USM_POOL_INFO_USED_CURRENT_EXP), 0);
        assert!(figure(pool, UR_USM_POOL_INFO_RESERVED_CURRENT_EXP) >= 8 * MIB);

        ok!(USMExp.pfnPoolTrimToExp(bed.context, bed.device, pool, 0));
        assert_eq!(figure(pool, UR_USM_POOL_INFO_RESERVED_CURRENT_EXP), 0);
        assert!(figure(pool, UR_USM_POOL_INFO_RESERVED_HIGH_EXP) >= 8 * MIB);
    }
    ok!(USMExp.pfnPoolDestroyExp(bed.context, bed.device, made));
    assert_eq!(ur!(USMExp.pfnPoolDestroyExp(bed.context, bed.device, default)), UR_RESULT_ERROR_INVALID_OPERATION);
}

#[test]
fn a_free_in_queue_order_waits_for_its_list_and_not_for_the_device() {
    let bed = Bed::controlled();
    let (user, freer, stranger) = (bed.queue(), bed.queue(), bed.queue());
    let block = allocate_in_order(user, null_mut(), 8 * MIB);
    let hold = bed.driver.hold();
    let filled = fill(user, block, 1, 8 * MIB);

    ok!(EnqueueExp.pfnUSMFreeExp(freer, null_mut(), block, 1, &filled, null_mut()));

    assert_ne!(allocate_in_order(stranger, null_mut(), 8 * MIB), block);
    assert_eq!(allocate_in_order(freer, null_mut(), 8 * MIB), block);
    hold.release();
    wait_and_release(filled);
}

#[test]
fn mapped_virtual_memory_holds_data_until_it_is_unmapped() {
    let bed = Bed::controlled();
    let (context, queue) = (bed.context, bed.queue());
    let minimum = UR_VIRTUAL_MEM_GRANULARITY_INFO_MINIMUM;
    let page = info!(usize, VirtualMem.pfnGranularityGetInfo(context, null_mut(), 1, minimum));
    let uneven = ur!(PhysicalMem.pfnCreate(context, bed.device, page + 1, null(), &mut null_mut()));
    assert_eq!(uneven, UR_RESULT_ERROR_INVALID_SIZE);
    let physical = make!(PhysicalMem.pfnCreate(context, bed.device, page, null()));
    let start: *mut c_void = make!(VirtualMem.pfnReserve(context, null(), 2 * page));

    ok!(VirtualMem.pfnMap(context, start, page, physical, 0, UR_VIRTUAL_MEM_ACCESS_FLAG_READ_WRITE));
    wait_and_release(fill(queue, start, 5, page));
    ok!(VirtualMem.pfnSetAccess(context, start, page, UR_VIRTUAL_MEM_ACCESS_FLAG_READ_ONLY));

    let access = info!(u32, VirtualMem.pfnGetInfo(context, start, page, UR_VIRTUAL_MEM_INFO_ACCESS_MODE));
    assert_eq!((access, read::<u8>(queue, start, 4)), (UR_VIRTUAL_MEM_ACCESS_FLAG_READ_ONLY, vec![5; 4]));
    assert_eq!(info!(usize, PhysicalMem.pfnGetInfo(physical, UR_PHYSICAL_MEM_INFO_SIZE)), page);
    ok!(VirtualMem.pfnUnmap(context, start, page));
    ok!(VirtualMem.pfnFree(context, start, 2 * page));
    ok!(PhysicalMem.pfnRelease(physical));
}

#[test]
fn commands_cross_from_one_mapped_piece_into_the_next() {
    let bed = Bed::anywhere();
    let (context, queue, block) = (bed.context, bed.queue(), bed.device_block(3 * MIB));
    let start: *mut c_void = make!(VirtualMem.pfnReserve(context, null(), 4 * MIB));
    let pieces = [start, start.wrapping_byte_add(2 * MIB)];
    for piece in pieces {
        let physical = make!(PhysicalMem.pfnCreate(context, bed.device, 2 * MIB, null()));
        ok!(VirtualMem.pfnMap(context, piece, 2 * MIB, physical, 0, UR_VIRTUAL_MEM_ACCESS_FLAG_READ_WRITE));
        ok!(PhysicalMem.pfnRelease(physical));
    }
    let (inside, seam) = (start.wrapping_byte_add(MIB), pieces[1].wrapping_byte_sub(4));

    wait_and_release(fill(queue, inside, 1, 3 * MIB));
    wait_and_release(fill(queue, seam, 2, 8));
    ok!(Enqueue.pfnUSMMemcpy(queue, true, block, inside, 3 * MIB, 0, null(), null_mut()));
    ok!(Enqueue.pfnUSMMemcpy2D(queue, true, start, MIB, block, MIB, MIB, 3, 0, null(), null_mut()));
    ok!(USMExp.pfnContextMemcpyExp(context, block, start, 3 * MIB));

    assert!(read::<u8>(queue, block, 3 * MIB) == [vec![1; MIB - 4], vec![2; 8], vec![1; 2 * MIB - 4]].concat());
    let past_a_block = ur!(Enqueue.pfnUSMMemcpy(queue, true, block, start, 4 * MIB, 0, null(), null_mut()));
    assert_eq!(past_a_block, UR_RESULT_ERROR_INVALID_SIZE);
    pieces.into_iter().for_each(|piece| ok!(VirtualMem.pfnUnmap(context, piece, 2 * MIB)));
    ok!(VirtualMem.pfnFree(context, start, 4 * MIB));
}

#[test]
fn an_exported_block_opens_elsewhere_and_a_free_puts_its_handles_back() {
    let (exporter, importer) = (Bed::new(), Bed::new());
    let (first, second) = (exporter.device_block(4096), exporter.device_block(4096));
    wait_and_release(fill(exporter.queue(), second, 6, 4096));
    let (mut data, mut size) = (null_mut(), 0);
    ok!(IPCExp.pfnGetMemHandleExp(exporter.context, first, &mut data, &mut size));
    ok!(IPCExp.pfnPutMemHandleExp(exporter.context, data));
    ok!(IPCExp.pfnGetMemHandleExp(exporter.context, second, &mut data, &mut size));

    let short = ur!(IPCExp.pfnOpenMemHandleExp(importer.context, importer.device, data, size - 1, &mut null_mut()));
    assert_eq!(short, UR_RESULT_ERROR_INVALID_VALUE);
    let opened = make!(IPCExp.pfnOpenMemHandleExp(importer.context, importer.device, data, size));
    assert_eq!(read::<u8>(importer.queue(), opened, 4096), [6; 4096]);
    ok!(IPCExp.pfnCloseMemHandleExp(importer.context, opened));
    assert_eq!(ur!(IPCExp.pfnCloseMemHandleExp(importer.context, opened)), UR_RESULT_ERROR_INVALID_VALUE);

    for block in [first, second] {
        ok!(USM.pfnFree(exporter.context, block));
    }
    let pool = make!(USMExp.pfnPoolGetDefaultDevicePoolExp(exporter.context, exporter.device));
    ok!(USMExp.pfnPoolTrimToExp(exporter.context, exporter.device, pool, 0));
    assert_eq!(exporter.driver.memory_of(AllocationKind::Device).bytes, 0);
}

#[test]
fn a_context_copies_without_a_queue_and_takes_any_import_as_a_hint() {
    let bed = Bed::anywhere();
    let (block, mut bytes) = (bed.device_block(100), [3_u8; 100]);
    let host = bytes.as_mut_ptr().cast();

    ok!(USMExp.pfnImportExp(bed.context, host, 100));
    ok!(USMExp.pfnContextMemcpyExp(bed.context, block, host, 100));
    ok!(USMExp.pfnReleaseExp(bed.context, host));

    assert_eq!(read::<u8>(bed.queue(), block, 100), bytes);
    assert_eq!(ur!(USMExp.pfnHostAllocUnregisterExp(bed.context, host)), UR_RESULT_ERROR_INVALID_VALUE);
}

pub(super) fn shareable_physical<D>(bed: &Bed<D>) -> ur_physical_mem_handle_t {
    let properties = ur_physical_mem_properties_t { flags: UR_PHYSICAL_MEM_FLAG_ENABLE_IPC, ..Default::default() };
    make!(PhysicalMem.pfnCreate(bed.context, bed.device, 2 * MIB, &properties))
}

#[test]
fn physical_memory_can_be_made_for_other_processes_and_only_then_is_exported() {
    let bed = Bed::anywhere();
    let (shareable, private) =
        (shareable_physical(&bed), make!(PhysicalMem.pfnCreate(bed.context, bed.device, 2 * MIB, null())));
    let flags = |memory| {
        info!(ur_physical_mem_properties_t, PhysicalMem.pfnGetInfo(memory, UR_PHYSICAL_MEM_INFO_PROPERTIES)).flags
    };
    let open = |bytes: &[u8]| {
        ur!(IPCExp.pfnOpenPhysMemHandleExp(
            bed.context,
            bed.device,
            bytes.as_ptr().cast(),
            bytes.len(),
            &mut null_mut()
        ))
    };

    assert_eq!([shareable, private].map(flags), [UR_PHYSICAL_MEM_FLAG_ENABLE_IPC, 0]);
    let refused = ur!(IPCExp.pfnGetPhysMemHandleExp(bed.context, private, &mut null_mut(), &mut 0));
    assert_eq!(refused, UR_RESULT_ERROR_INVALID_ARGUMENT);
    let forged = [b"zecphys1".as_slice(), &[0xff; 48]].concat();
    assert_eq!([open(b"short"), open(&[0; 56]), open(&forged)], [UR_RESULT_ERROR_INVALID_VALUE; 3]);
    [shareable, private].into_iter().for_each(|memory| ok!(PhysicalMem.pfnRelease(memory)));
}

#[test]
fn read_only_pages_can_be_prepared_for_copies() {
    #[repr(align(4096))]
    struct Pages([u8; 8192]);
    static WEIGHTS: Pages = Pages([7; 8192]);
    let bed = Bed::anywhere();
    let (queue, block, start) = (bed.queue(), bed.device_block(8192), WEIGHTS.0.as_ptr().cast_mut().cast());

    ok!(USMExp.pfnImportExp(bed.context, start, 8192));
    ok!(Enqueue.pfnUSMMemcpy(queue, true, block, start, 8192, 0, null(), null_mut()));
    ok!(USMExp.pfnReleaseExp(bed.context, start));

    assert_eq!(read::<u8>(queue, block, 8192), WEIGHTS.0);
}
