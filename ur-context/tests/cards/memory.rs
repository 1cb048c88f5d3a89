//! The driver's limits, caches and figures.

use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::{fs, ptr};

use ur_context::{AllocOptions, MemoryAccess, MigratingBuffer, PhysicalMemory, Place};
use zectx_testkit::{BufferOptions, MemoryType, TestBed, TestBuffer};

use crate::rig::*;
use crate::support::*;

const MIB: usize = 1 << 20;
const GIB: usize = 1 << 30;

/// A host allocation is bound by the first device's largest, which may be under 4 GiB.
#[test]
fn a_host_block_within_the_drivers_limit_is_had_whatever_came_before() {
    let bed = TestBed::controlled();
    let context = bed.context();
    let blocks = [(); 3].map(|()| context.allocate(Place::Host, 2 * GIB, 0).unwrap());
    // SAFETY: Nothing has used them.
    blocks.iter().for_each(|block| unsafe { context.free(block.as_ptr()) }.unwrap());

    let last = Bytes::at(context, Place::Host, 3 * GIB).unwrap().part(3 * GIB - 64, 64);

    queue(&bed, Default::default()).track(last.fill(&[1]), &[]).wait().unwrap();
    assert_eq!(last.read(), [1; 64]);
}

#[test]
fn a_block_of_over_four_gibibytes_is_allowed_and_its_end_can_be_reached() {
    let bed = TestBed::controlled();
    for place in [Place::Device(bed.device()), Place::Host] {
        let block = Bytes::at(bed.context(), place, 4 * GIB + 2 * MIB).unwrap();
        let (low, high) = (block.part(MIB, 64), block.part(4 * GIB + MIB, 64));
        for (byte, options) in (1..).zip(queue_kinds()) {
            let queue = queue(&bed, options);
            queue.run(low.fill(&[0xee]));
            queue.run(high.fill(&[byte]));
            queue.finish().unwrap();

            assert_eq!([low, high].map(|part| read_device(&bed, part)), [[0xee; 64], [byte; 64]]);
        }
        // SAFETY: Its commands have finished.
        unsafe { bed.context().free(block.start) }.unwrap();
        bed.context().trim(0).unwrap();
    }
}

/// The driver gives the access of the first page, with the size of the whole reservation.
#[test]
fn the_access_of_virtual_memory_is_given_for_the_pages_that_have_it() {
    let bed = TestBed::controlled();
    let (context, page) = (bed.context(), 2 * MIB);
    let start = context.reserve_virtual(ptr::null(), 4 * page).unwrap().as_ptr();
    let memory = PhysicalMemory::new(context, bed.device(), page).unwrap();

    // SAFETY: The reservation is ours, and no command uses it.
    unsafe { context.map_virtual(start, page, &memory, 0, MemoryAccess::ReadWrite) }.unwrap();

    assert_eq!(context.virtual_access(start, 4 * page).unwrap(), (MemoryAccess::ReadWrite, page));
    assert_eq!(context.virtual_access(start.wrapping_add(page), page).unwrap().0, MemoryAccess::None);
}

/// Imported memory can enter the driver's cache of host allocations when it is freed.
#[test]
fn no_allocation_returns_memory_that_was_once_imported() {
    let bed = TestBed::controlled();
    let context = bed.context();
    for size in [64 << 10, 2 * MIB, 8 * MIB, 40 * MIB] {
        let options = BufferOptions::new().with_align(2 * MIB);
        let own = TestBuffer::with_options(context, bed.device(), MemoryType::Host, size, &options).unwrap();
        // SAFETY: The buffer outlives the import, and no command uses it.
        drop(unsafe { context.import_host(own.as_ptr(), size) }.unwrap());

        for exclusive in [true, false] {
            let block =
                context.allocate_with(Place::Host, size, &AllocOptions::new().with_exclusive(exclusive)).unwrap();
            assert!(block.addr().get().abs_diff(own.as_ptr().addr()) >= size, "{size} bytes");
        }
    }
}

/// Memory that spans two tiles has a handle for each, and one alone opens as a smaller allocation.
#[test]
fn an_exported_block_opens_whole() {
    let bed = TestBed::controlled();
    let (context, device) = (bed.context(), bed.device());
    for size in [4096, 3 * MIB, 40 * MIB] {
        let (block, end) = (device_bytes(&bed, 9, size), size - 64);
        // SAFETY: No reference to the block's bytes is taken.
        let export = unsafe { context.export_ipc(block.start) }.unwrap();

        let memory = context.open_ipc(device, export.handle()).unwrap();

        let opened = Bytes { start: memory.as_ptr(), size: memory.size() };
        assert_eq!([0, end].map(|at| read_device(&bed, opened.part(at, 64))), [[9; 64]; 2], "{size} bytes");
    }
}

#[test]
fn exporting_and_opening_leaves_no_descriptor_behind() {
    let bed = TestBed::controlled();
    let (context, device) = (bed.context(), bed.device());
    // The harness's other tests may share this process, so only the exported files are counted.
    let is_open = |file: &_| fs::read_dir("/proc/self/fd").unwrap().flatten().any(|entry| inode(entry.path()) == *file);
    for place in [Place::Host, Place::Device(device)] {
        let options = AllocOptions::new().with_exclusive(true);
        let (block, mut file) = (context.allocate_with(place, 300 * MIB, &options).unwrap().as_ptr(), None);
        for _ in 0..3 {
            // SAFETY: No reference to the block's bytes is taken.
            let export = unsafe { context.export_ipc(block) }.unwrap();
            drop(context.open_ipc(device, export.handle()).unwrap());
            file = inode(format!("/proc/self/fd/{}", export.descriptor().as_raw_fd()).into());
            assert!(file.is_some(), "the export's descriptor has been closed");
        }

        // SAFETY: No command has used it.
        unsafe { context.free(block) }.unwrap();

        assert!(!is_open(&file), "{place:?}");
    }
}

fn inode(path: PathBuf) -> Option<(u64, u64)> {
    fs::metadata(path).ok().map(|file| (file.dev(), file.ino()))
}

/// Sysman's free memory can exceed the size that the core reports.
#[test]
fn no_more_is_free_than_there_is_and_an_allocation_takes_from_it() {
    let bed = TestBed::controlled();
    for device in bed.devices().iter().flat_map(|device| [vec![device.clone()], device.sub_devices()].concat()) {
        let before = device.free_memory();
        let block = bed.context().allocate(Place::Device(&device), 256 * MIB, 0).unwrap();
        // SAFETY: The block is new, and the call waits.
        unsafe { bed.context().fill_now(&device, block.as_ptr(), &[1], 64) }.unwrap();
        let after = device.free_memory();

        assert!(before.total as u64 <= device.properties().total_memory, "{before:?}");
        assert!(before.free <= before.total && after.free + 256 * MIB <= after.total, "{before:?}, then {after:?}");
    }
}

#[test]
fn the_address_of_a_buffer_that_is_in_place_is_had_beside_unfinished_work() {
    let bed = TestBed::controlled();
    let (queue, bytes) = (queue(&bed, Default::default()), device_bytes(&bed, 0, 8));
    let buffer = MigratingBuffer::from_bytes(bed.context(), &[1; 8]).unwrap();
    let first = buffer.move_to(bed.device()).unwrap();
    let hold = bed.hold();
    let filled = queue.track(bytes.fill(&[1]), &[]);

    let again = promptly("a buffer's address", || buffer.move_to(bed.device()).unwrap());

    hold.release();
    filled.wait().unwrap();
    assert_eq!(again, first);
}

#[test]
fn any_number_of_the_smallest_pages_can_be_reserved() {
    let bed = TestBed::controlled();
    let (context, size) = (bed.context(), 3 * MIB + bed.context().page_size(bed.device(), 1).unwrap());

    let start = context.reserve_virtual(ptr::null(), size).unwrap().as_ptr();

    // SAFETY: Nothing is mapped there.
    let [first, second] = [(); 2].map(|()| unsafe { context.free_virtual(start, size) });
    assert!(first.is_ok() && second.is_err());
}
