//! Copies from memory that the process can only read. Intel's driver shifts those that start inside a word, and any that
//! reaches it can lose the device: often on two tiles, and seldom on one.

use std::ptr;

use rustix::mm::{self, MapFlags, MprotectFlags, ProtFlags};
use ur_context::{Command, Engine, QueueOptions, Region};
use zectx_testkit::TestBed;

use crate::rig::*;
use crate::support::*;

#[repr(align(4))]
struct Words([u8; 26]);

static LETTERS: &[u8; 26] = &Words(*b"abcdefghijklmnopqrstuvwxyz").0;

/// Whether zectx keeps a source at this offset in a word from the driver. The others run the risk that they run under v2,
/// which `docs/cards.md` states, so no test can count on them.
fn is_protected(bed: &TestBed, start: usize) -> bool {
    !start.is_multiple_of(4) || !bed.device().sub_devices().is_empty()
}

fn with_a_copy_engine() -> impl Iterator<Item = QueueOptions> {
    queue_kinds().into_iter().chain([queue_kinds()[0].with_engine(Engine::Copy(0))])
}

#[test]
fn a_literal_arrives_whole_on_any_queue_and_in_any_memory() {
    let (bed, mut heap) = (TestBed::controlled(), [0; 26]);
    let on_heap = Bytes { start: heap.as_mut_ptr(), size: 26 };
    for options in with_a_copy_engine() {
        let queue = queue(&bed, options);
        for target in [device_bytes(&bed, 0, 26), Bytes::host(bed.context(), 26), on_heap] {
            for (start, size) in
                (0..5).filter(|&start| is_protected(&bed, start)).flat_map(|start| [1, 4, 21].map(|size| (start, size)))
            {
                let literal = &LETTERS[start..][..size];

                queue.track(Command::Copy { dst: target.start, src: literal.as_ptr(), size }, &[]).wait().unwrap();

                assert_eq!(read_device(&bed, target.part(0, size)), literal, "{options:?}");
            }
        }
    }
}

#[test]
fn a_box_of_a_literal_arrives_whole() {
    let bed = TestBed::controlled();
    let starts = || (0..4).filter(|&start| is_protected(&bed, start));
    for (options, start) in with_a_copy_engine().flat_map(|options| starts().map(move |start| (options, start))) {
        let target = device_bytes(&bed, b'.', 12);
        let region = Region::new([2, 2, 2]).with_src([start, 0, 0], 5, 15).with_dst([1, 0, 0], 3, 6);

        let copy = Command::CopyRegion { dst: target.start, src: LETTERS.as_ptr(), region: &region };
        queue(&bed, options).track(copy, &[]).wait().unwrap();

        let rows = [0, 5, 15, 20].map(|row| [b'.', LETTERS[start + row], LETTERS[start + row + 1]]);
        assert_eq!(read_device(&bed, target), rows.concat(), "{options:?}");
    }
}

#[test]
fn a_literal_arrives_whole_from_a_graph_and_from_behind_a_host_task() {
    let bed = TestBed::controlled();
    for options in [queue_kinds()[0], batched()] {
        let (queue, target) = (queue(&bed, options), device_bytes(&bed, 0, 10));
        let copy = |to, from| Command::Copy { dst: target.part(to, 5).start, src: &LETTERS[from], size: 5 };
        // SAFETY: Both ranges have five bytes, and outlive the graph.
        let mut graph = queue.capture(|queue| unsafe { queue.submit(copy(0, 1), &[]) }).unwrap();
        let task = BlockedTask::start(&queue);

        graph.replay(&queue).unwrap();
        let last = queue.track(copy(5, 6), &[]);
        drop(task);
        last.wait().unwrap();

        assert_eq!(read_device(&bed, target), LETTERS[1..11]);
    }
}

/// Such as a model's weights in a mapped file. Its first page is writable.
#[test]
fn a_large_read_only_mapping_arrives_whole() {
    const SIZE: usize = 21 << 20;
    let (bed, bytes, page) = (TestBed::controlled(), noise(4099).repeat(SIZE / 4099), rustix::param::page_size());
    // SAFETY: The mapping is new, and longer than the bytes.
    let pages = unsafe {
        let pages =
            mm::mmap_anonymous(ptr::null_mut(), SIZE, ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE).unwrap();
        pages.cast::<u8>().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
        mm::mprotect(pages.byte_add(page), SIZE - page, MprotectFlags::READ).unwrap();
        Bytes { start: pages.cast(), size: bytes.len() }
    };
    for options in [queue_kinds()[0], batched()] {
        let sources = [(page, 20 << 20), (page + 3, 20 << 20), (page + 1, 2 << 20), (page - 7, 100)];
        for (start, size) in sources.into_iter().filter(|&(start, _)| is_protected(&bed, start)) {
            let target = device_bytes(&bed, 0, size);

            queue(&bed, options).track(target.copy_from(pages.part(start, size)), &[]).wait().unwrap();

            assert!(read_device(&bed, target) == bytes[start..][..size], "{options:?}: {size} bytes from byte {start}");
        }
    }
    // SAFETY: Its copies have ended.
    unsafe { mm::munmap(pages.start.cast(), SIZE) }.unwrap();
}

#[test]
fn writable_memory_at_an_odd_address_is_not_read_before_its_turn() {
    let (bed, mut heap) = (TestBed::controlled(), vec![0; 9]);
    let (queue, target) = (queue(&bed, queue_kinds()[0]), device_bytes(&bed, 0, 8));
    let (source, task) = (Bytes { start: heap.as_mut_ptr(), size: 9 }.part(1, 8), BlockedTask::start(&queue));
    let copied = queue.track(target.copy_from(source), &[]);

    source.write(&[5; 8]);
    drop(task);
    copied.wait().unwrap();

    assert_eq!(read_device(&bed, target), [5; 8]);
}
