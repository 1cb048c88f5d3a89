//! Buffers, sub-buffers, rectangles and mappings.

use super::*;

pub(super) fn buffer_of<D>(bed: &Bed<D>, flags: ur_mem_flags_t, bytes: &mut [u8]) -> ur_mem_handle_t {
    let properties = ur_buffer_properties_t { pHost: bytes.as_mut_ptr().cast(), ..Default::default() };
    make!(Mem.pfnBufferCreate(bed.context, flags, bytes.len(), &properties))
}

pub(super) fn text_buffer<D>(bed: &Bed<D>, text: &str) -> ur_mem_handle_t {
    buffer_of(bed, UR_MEM_FLAG_ALLOC_COPY_HOST_POINTER, &mut text.as_bytes().to_vec())
}

/// Reads a whole buffer, and releases it.
pub(super) fn take(queue: ur_queue_handle_t, buffer: ur_mem_handle_t) -> Vec<u8> {
    let mut bytes = vec![0; info!(usize, Mem.pfnGetInfo(buffer, UR_MEM_INFO_SIZE))];
    ok!(Enqueue.pfnMemBufferRead(
        queue,
        buffer,
        true,
        0,
        bytes.len(),
        bytes.as_mut_ptr().cast(),
        0,
        null(),
        null_mut()
    ));
    ok!(Mem.pfnRelease(buffer));
    bytes
}

pub(super) fn at(x: u64, y: u64, z: u64) -> ur_rect_offset_t {
    ur_rect_offset_t { x, y, z }
}

#[test]
fn bytes_written_on_one_device_are_read_on_another() {
    let bed = Bed::with(SoftOptions::new().devices(2));
    let (first, second) = (bed.queue(), bed.queue_on(bed.devices[1], 0));
    let (buffer, source) = (text_buffer(&bed, "........"), text_buffer(&bed, "wxyz"));

    let written = make!(Enqueue.pfnMemBufferWrite(first, buffer, false, 1, 2, b"ab".as_ptr().cast(), 0, null()));
    let filled = make!(Enqueue.pfnMemBufferFill(second, buffer, b"-+".as_ptr().cast(), 2, 2, 4, 1, &written));
    let copied = make!(Enqueue.pfnMemBufferCopy(first, source, buffer, 2, 5, 2, 1, &filled));
    ok!(Mem.pfnRelease(source));
    [written, filled, copied].into_iter().for_each(wait_and_release);

    assert_eq!(take(second, buffer), b".a-+-yz.");
}

#[test]
fn bad_buffers_and_ranges_get_the_specifications_codes() {
    let bed = Bed::anywhere();
    let (queue, buffer) = (bed.queue(), make!(Mem.pfnBufferCreate(bed.context, UR_MEM_FLAG_READ_ONLY, 8, null())));
    let create = |flags, size| ur!(Mem.pfnBufferCreate(bed.context, flags, size, null(), &mut null_mut()));
    let divide = |flags, origin, size| {
        let region = ur_buffer_region_t { origin, size, ..Default::default() };
        ur!(Mem.pfnBufferPartition(buffer, flags, UR_BUFFER_CREATE_TYPE_REGION, &region, &mut null_mut()))
    };
    let read = |offset, size| {
        ur!(Enqueue.pfnMemBufferRead(
            queue,
            buffer,
            true,
            offset,
            size,
            [0_u8; 16].as_mut_ptr().cast(),
            0,
            null(),
            null_mut()
        ))
    };

    assert_eq!(create(0, 0), UR_RESULT_ERROR_INVALID_BUFFER_SIZE);
    assert_eq!(create(UR_MEM_FLAG_USE_HOST_POINTER, 8), UR_RESULT_ERROR_INVALID_HOST_PTR);
    assert_eq!([divide(0, 0, 0), divide(0, 4, 5), divide(0, usize::MAX, 2)], [UR_RESULT_ERROR_INVALID_BUFFER_SIZE; 3]);
    assert_eq!(divide(UR_MEM_FLAG_READ_WRITE, 0, 4), UR_RESULT_ERROR_INVALID_VALUE);
    assert_eq!([read(1, 8), read(usize::MAX, 2), read(9, 0)], [UR_RESULT_ERROR_INVALID_SIZE; 3]);
    assert_eq!(
        ur!(Enqueue.pfnMemUnmap(queue, buffer, queue.cast(), 0, null(), null_mut())),
        UR_RESULT_ERROR_INVALID_MEM_OBJECT
    );
    ok!(Mem.pfnRelease(buffer));
}

#[test]
fn a_sub_buffer_shares_its_parents_bytes_and_outlives_it() {
    let bed = Bed::anywhere();
    let (queue, buffer) = (bed.queue(), text_buffer(&bed, "abcdef"));
    let region = ur_buffer_region_t { origin: 2, size: 3, ..Default::default() };
    let part = make!(Mem.pfnBufferPartition(buffer, 0, UR_BUFFER_CREATE_TYPE_REGION, &region));

    let letter = &b"WX"[1..];
    ok!(Enqueue.pfnMemBufferWrite(queue, part, true, 1, 1, letter.as_ptr().cast(), 0, null(), null_mut()));

    assert_eq!(take(queue, buffer), b"abcXef");
    assert_eq!(take(queue, part), b"cXe");
}

#[test]
fn a_sub_buffer_passes_its_parents_restriction_on() {
    let bed = Bed::anywhere();
    let (by_region, region) = (UR_BUFFER_CREATE_TYPE_REGION, ur_buffer_region_t { size: 4, ..Default::default() });
    let buffer = make!(Mem.pfnBufferCreate(bed.context, UR_MEM_FLAG_READ_ONLY, 8, null()));
    let part = make!(Mem.pfnBufferPartition(buffer, 0, by_region, &region));

    let outcome = ur!(Mem.pfnBufferPartition(part, UR_MEM_FLAG_READ_WRITE, by_region, &region, &mut null_mut()));

    assert_eq!(outcome, UR_RESULT_ERROR_INVALID_VALUE);
    ok!(Mem.pfnRelease(part));
    ok!(Mem.pfnRelease(buffer));
}

#[test]
fn rectangles_move_only_their_own_bytes() {
    let bed = Bed::with(SoftOptions::new().devices(2));
    let (first, second) = (bed.queue(), bed.queue_on(bed.devices[1], 0));
    let (grid, copy) = (text_buffer(&bed, &".".repeat(24)), text_buffer(&bed, "------"));
    let (cube, mut back) = (ur_rect_region_t { width: 2, height: 1, depth: 2 }, [b' '; 6]);
    let (origin, letters) = (at(0, 0, 0), b"abcd".as_ptr().cast_mut().cast());

    ok!(Enqueue.pfnMemBufferWriteRect(
        first,
        grid,
        true,
        at(1, 1, 1),
        origin,
        cube,
        4,
        8,
        0,
        0,
        letters,
        0,
        null(),
        null_mut()
    ));
    ok!(Enqueue.pfnMemBufferCopyRect(
        second,
        grid,
        copy,
        at(1, 1, 1),
        at(1, 0, 0),
        cube,
        4,
        8,
        3,
        3,
        0,
        null(),
        null_mut()
    ));
    let host = back.as_mut_ptr().cast();
    ok!(Enqueue.pfnMemBufferReadRect(
        second,
        grid,
        true,
        at(2, 1, 1),
        origin,
        cube,
        4,
        8,
        3,
        0,
        host,
        0,
        null(),
        null_mut()
    ));
    let past = ur!(Enqueue.pfnMemBufferReadRect(
        first,
        grid,
        true,
        at(3, 1, 1),
        origin,
        cube,
        4,
        8,
        0,
        0,
        host,
        0,
        null(),
        null_mut()
    ));

    assert_eq!((past, &back), (UR_RESULT_ERROR_INVALID_SIZE, b"b. d. "));
    assert_eq!(take(first, copy), b"-ab-cd");
    assert_eq!(take(second, grid), b".............ab......cd.");
}

#[test]
fn a_mapping_shows_the_bytes_and_writes_them_back_only_if_asked() {
    let bed = Bed::anywhere();
    let (queue, mut host) = (bed.queue(), *b"abcdef");
    let mirrored = buffer_of(&bed, UR_MEM_FLAG_USE_HOST_POINTER, &mut host);

    for buffer in [text_buffer(&bed, "abcdef"), mirrored] {
        for (flags, offset) in [(UR_MAP_FLAG_READ, 0), (UR_MAP_FLAG_WRITE, 2), (UR_MAP_FLAG_WRITE_INVALIDATE_REGION, 5)]
        {
            let size = if offset == 5 { 1 } else { 2 };
            let view: *mut c_void =
                make!(Enqueue.pfnMemBufferMap(queue, buffer, true, flags, offset, size, 0, null(), null_mut()));
            assert_eq!(view.addr() == host.as_ptr().addr() + offset, buffer == mirrored);
            // SAFETY: The mapping is complete, and has at least one byte.
            let old = unsafe { view.cast::<u8>().replace(b'X') };
            assert!(offset == 5 || old == b"abcdef"[offset]);
            wait_and_release(make!(Enqueue.pfnMemUnmap(queue, buffer, view, 0, null())));
        }
        assert_eq!(take(queue, buffer), b"abXdeX");
    }
}

/// SYCL makes such a buffer for constant data on an integrated card.
#[test]
fn a_buffer_over_read_only_memory_can_be_mapped() {
    let (bed, constants) = (Bed::anywhere(), b"abcdef");
    let properties = ur_buffer_properties_t { pHost: constants.as_ptr().cast_mut().cast(), ..Default::default() };
    let (queue, flags) = (bed.queue(), UR_MEM_FLAG_USE_HOST_POINTER | UR_MEM_FLAG_READ_ONLY);
    let buffer = make!(Mem.pfnBufferCreate(bed.context, flags, 6, &properties));

    let view: *mut c_void =
        make!(Enqueue.pfnMemBufferMap(queue, buffer, true, UR_MAP_FLAG_READ, 2, 4, 0, null(), null_mut()));

    // SAFETY: The mapping is complete, and has four bytes.
    assert_eq!(unsafe { view.cast::<[u8; 4]>().read() }, constants[2..]);
    wait_and_release(make!(Enqueue.pfnMemUnmap(queue, buffer, view, 0, null())));
    assert_eq!(take(queue, buffer), constants);
}

#[test]
fn a_borrowed_allocation_ends_with_the_buffers_last_bytes() {
    let bed = Bed::with(SoftOptions::new().devices(2));
    let (first, second, block) = (bed.queue(), bed.queue_on(bed.devices[1], 0), bed.device_block(4));
    wait_and_release(fill(first, block, b'a', 4));
    let buffer = make!(Mem.pfnBufferCreateWithNativeHandle(block as usize, bed.context, null()));
    let native: usize = make!(Mem.pfnGetNativeHandle(buffer, bed.device));

    ok!(Enqueue.pfnMemBufferWrite(second, buffer, false, 1, 2, b"XY".as_ptr().cast(), 0, null(), null_mut()));
    ok!(Mem.pfnRelease(buffer));

    assert_eq!((native, read::<u8>(first, block, 4)), (block as usize, b"aXYa".to_vec()));
    let owned = ur_mem_native_properties_t { isNativeHandleOwned: true, ..Default::default() };
    ok!(Mem.pfnRelease(make!(Mem.pfnBufferCreateWithNativeHandle(block as usize, bed.context, &owned))));
    assert_eq!(ur!(USM.pfnFree(bed.context, block)), UR_RESULT_ERROR_INVALID_MEM_OBJECT);
}

#[test]
fn a_transfer_of_no_bytes_succeeds_and_changes_nothing() {
    let bed = Bed::anywhere();
    let (queue, buffer, mut byte) =
        (bed.queue(), buffer_of(&bed, UR_MEM_FLAG_ALLOC_COPY_HOST_POINTER, &mut b"ab".to_owned()), b'-');
    let host = (&raw mut byte).cast::<c_void>();

    wait_and_release(make!(Enqueue.pfnMemBufferRead(queue, buffer, false, 2, 0, host, 0, null())));
    wait_and_release(make!(Enqueue.pfnMemBufferWrite(queue, buffer, true, 0, 0, host, 0, null())));
    wait_and_release(make!(Enqueue.pfnMemBufferCopy(queue, buffer, buffer, 0, 1, 0, 0, null())));

    assert_eq!((byte, take(queue, buffer)), (b'-', b"ab".to_vec()));
}

#[test]
fn every_command_takes_buffers_of_other_contexts_in_its_queues_order() {
    let bed = Bed::with(SoftOptions::new().devices(2));
    let queue = bed.queue();
    let [near, far] = [0, 1].map(|device| {
        let (context, mut text) = (make!(Context.pfnCreate(1, &bed.devices[device], null())), *b"abcdefgh");
        let properties = ur_buffer_properties_t { pHost: text.as_mut_ptr().cast(), ..Default::default() };
        let buffer = make!(Mem.pfnBufferCreate(context, UR_MEM_FLAG_ALLOC_COPY_HOST_POINTER, 8, &properties));
        ok!(Context.pfnRelease(context));
        buffer
    });
    let (own, column) = (text_buffer(&bed, "12345678"), ur_rect_region_t { width: 1, height: 2, depth: 1 });
    let copy = |from, to, from_offset, to_offset| {
        ok!(Enqueue.pfnMemBufferCopy(queue, from, to, from_offset, to_offset, 2, 0, null(), null_mut()));
    };
    let hold = bed.driver.hold();

    ok!(Enqueue.pfnMemBufferFill(queue, near, b"-".as_ptr().cast(), 1, 0, 1, 0, null(), null_mut()));
    copy(near, own, 0, 0);
    copy(own, far, 0, 6);
    copy(far, far, 6, 2);
    let (from, to) = (at(2, 0, 0), at(3, 0, 0));
    ok!(Enqueue.pfnMemBufferCopyRect(queue, far, near, from, to, column, 5, 0, 2, 0, 0, null(), null_mut()));
    hold.release();

    let view: *mut c_void =
        make!(Enqueue.pfnMemBufferMap(queue, far, true, UR_MAP_FLAG_READ, 2, 2, 0, null(), null_mut()));
    // SAFETY: The mapping is complete, and has two bytes.
    assert_eq!(unsafe { view.cast::<[u8; 2]>().read() }, *b"-b");
    wait_and_release(make!(Enqueue.pfnMemUnmap(queue, far, view, 0, null())));
    assert_eq!([own, far, near].map(|buffer| take(queue, buffer)), [b"-b345678", b"ab-bef-b", b"-bc-ebgh"]);
}
