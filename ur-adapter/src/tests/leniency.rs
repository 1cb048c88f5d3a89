//! Calls that `ur_api.h` forbids, and that Intel's v2 adapter carries out.

use super::buffers::{at, buffer_of, take, text_buffer};
use super::queues::status;
use super::*;

fn extent(width: u64, height: u64, depth: u64) -> ur_rect_region_t {
    ur_rect_region_t { width, height, depth }
}

/// Reads a box out of the alphabet, from an origin and with these row and slice pitches.
fn letters(
    origin: ur_rect_offset_t,
    extent: ur_rect_region_t,
    [row, slice]: [usize; 2],
) -> Result<String, ur_result_t> {
    let bed = Bed::anywhere();
    let (queue, buffer, mut bytes) = (bed.queue(), text_buffer(&bed, "abcdefghijklmnopqrstuvwxyz"), [b' '; 26]);
    let (start, host, none) = (at(0, 0, 0), bytes.as_mut_ptr().cast(), null_mut());
    let code = ur!(Enqueue.pfnMemBufferReadRect(
        queue,
        buffer,
        true,
        origin,
        start,
        extent,
        row,
        slice,
        0,
        0,
        host,
        0,
        null(),
        none
    ));
    ok!(Mem.pfnRelease(buffer));
    if code == UR_RESULT_SUCCESS { Ok(String::from_utf8_lossy(&bytes).trim_end().into()) } else { Err(code) }
}

#[test]
fn empty_copies_and_fills_change_nothing_and_follow_their_wait_lists() {
    let bed = Bed::controlled();
    let (first, block, buffer) = (bed.queue(), bed.device_block(4), text_buffer(&bed, "abcd"));
    let queue = bed.queue_on(bed.device, UR_QUEUE_FLAG_OUT_OF_ORDER_EXEC_MODE_ENABLE);
    let (source, start, hold) = (b"wxyz".as_ptr().cast(), at(0, 0, 0), bed.driver.hold());
    let earlier = fill(first, block, 1, 4);

    let events = [
        make!(Enqueue.pfnUSMMemcpy(queue, false, block, source, 0, 1, &earlier)),
        make!(Enqueue.pfnUSMMemcpy2D(queue, false, block, 2, source, 2, 2, 0, 1, &earlier)),
        make!(Enqueue.pfnUSMFill(queue, block, 4, source, 0, 1, &earlier)),
        make!(Enqueue.pfnMemBufferFill(queue, buffer, source, 4, 0, 0, 1, &earlier)),
        make!(Enqueue.pfnMemBufferCopyRect(
            queue,
            buffer,
            buffer,
            start,
            at(2, 0, 0),
            extent(0, 1, 1),
            0,
            0,
            0,
            0,
            1,
            &earlier
        )),
    ];

    assert_eq!(events.map(status), [UR_EVENT_STATUS_SUBMITTED; 5]);
    hold.release();
    events.into_iter().chain([earlier]).for_each(wait_and_release);
    ok!(USMExp.pfnContextMemcpyExp(bed.context, block, source, 0));
    assert_eq!((read::<u8>(queue, block, 4), take(queue, buffer)), (vec![1; 4], b"abcd".to_vec()));
}

#[test]
fn a_buffer_takes_a_pattern_of_any_length_at_any_offset() {
    let bed = Bed::anywhere();
    let (queue, buffer) = (bed.queue(), text_buffer(&bed, &".".repeat(18)));

    for (pattern, offset) in [("abc", 1), ("wxyz", 9)] {
        let (bytes, length) = (pattern.as_ptr().cast(), pattern.len());
        wait_and_release(make!(Enqueue.pfnMemBufferFill(queue, buffer, bytes, length, offset, 2 * length, 0, null())));
    }

    assert_eq!(take(queue, buffer), b".abcabc..wxyzwxyz.");
}

#[test]
fn a_slice_need_not_be_a_whole_number_of_rows() {
    assert_eq!(letters(at(1, 0, 1), extent(2, 2, 2), [3, 7]), Ok("ijlmpqst".into()));
}

#[test]
fn the_pitch_of_a_single_row_or_slice_only_places_the_origin() {
    assert_eq!(letters(at(0, 1, 0), extent(4, 1, 1), [2, 0]), Ok("cdef".into()));
    assert_eq!(letters(at(0, 0, 1), extent(2, 2, 1), [4, 1]), Ok("bcfg".into()));
}

#[test]
fn rows_or_slices_that_overlap_and_a_depth_of_zero_stay_refused() {
    for (extent, pitches) in [(extent(4, 2, 1), [2, 0]), (extent(2, 2, 2), [2, 3]), (extent(2, 2, 0), [0, 0])] {
        assert_eq!(letters(at(0, 0, 0), extent, pitches), Err(UR_RESULT_ERROR_INVALID_SIZE));
    }
}

#[test]
fn a_pitch_of_zero_means_packed_rows_in_a_two_dimensional_copy() {
    let bed = Bed::anywhere();
    let (from, mut to) = (*b"ab..cd..", [b'-'; 5]);
    let (src, dst) = (from.as_ptr().cast(), to.as_mut_ptr().cast());

    ok!(Enqueue.pfnUSMMemcpy2D(bed.queue(), true, dst, 0, src, 4, 2, 2, 0, null(), null_mut()));

    assert_eq!(&to, b"abcd-");
}

#[test]
fn a_list_of_no_events_may_be_any_pointer() {
    let bed = Bed::anywhere();
    let (queue, block) = (bed.queue(), bed.device_block(1));

    ok!(Enqueue.pfnUSMFill(queue, block, 1, b"a".as_ptr().cast(), 1, 0, &null_mut(), null_mut()));

    assert_eq!([ur!(Event.pfnWait(0, null())), ur!(Event.pfnWait(0, &null_mut()))], [UR_RESULT_SUCCESS; 2]);
    assert_eq!(read::<u8>(queue, block, 1), b"a");
}

#[test]
fn a_host_pointer_gives_a_buffer_its_first_bytes_without_a_flag() {
    let bed = Bed::anywhere();
    for flags in [UR_MEM_FLAG_READ_WRITE, UR_MEM_FLAG_ALLOC_HOST_POINTER] {
        assert_eq!(take(bed.queue(), buffer_of(&bed, flags, &mut b"abcd".to_owned())), b"abcd");
    }
}

#[test]
fn a_sub_buffer_can_be_divided_again() {
    let bed = Bed::anywhere();
    let divide = |buffer, origin, size| {
        let region = ur_buffer_region_t { origin, size, ..Default::default() };
        let part = make!(Mem.pfnBufferPartition(buffer, 0, UR_BUFFER_CREATE_TYPE_REGION, &region));
        ok!(Mem.pfnRelease(buffer));
        part
    };

    let part = divide(divide(text_buffer(&bed, "abcdefgh"), 2, 5), 1, 3);

    assert_eq!(take(bed.queue(), part), b"def");
}
