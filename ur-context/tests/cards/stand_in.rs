//! What only Intel's driver can show. Its plain properties give a version that never changes, and count the EUs of a
//! cut-down chip too high, so zectx's are compared with what the launcher has installed and the stand-in plays.

use std::time::Duration;
use std::{env, ptr};

use ur_context::{ErrorKind, Event, MemoryAccess, MigratingBuffer, PhysicalMemory, Queue, Result};
use zectx_testkit::TestBed;

use crate::rig::*;
use crate::support::*;

#[test]
#[ignore = "needs tools/with-stand-in-gpu, with ZECTX_TEST_DRIVER=system"]
fn the_release_has_the_build_number_of_the_installed_package() {
    let package = env::var("STAND_IN_GPU_RELEASE").unwrap();
    let build: u32 = package.split('.').nth(2).unwrap().parse().unwrap();

    let (major, minor, found) = TestBed::new().platform().native().release().numbers();

    assert!((major, minor) > (1, 3), "{major}.{minor} is the version that every release reports");
    assert_eq!(found, build);
}

#[test]
#[ignore = "needs tools/with-stand-in-gpu, with ZECTX_TEST_DRIVER=system"]
fn the_count_of_eus_is_the_cards() {
    let (bed, row) = (TestBed::new(), env::var("STAND_IN_GPU_CARD").unwrap());
    let column = |index| row.split_whitespace().nth(index).unwrap().parse::<u32>().unwrap();
    let (cores, eus_per_core) = (column(7), column(8));

    let tiles = bed.device().sub_devices().len().max(1) as u32;

    assert_eq!(bed.device().native().eu_count().unwrap(), tiles * cores * eus_per_core);
}

#[test]
#[ignore = "needs tools/with-stand-in-gpu, with ZECTX_TEST_DRIVER=system"]
fn a_buffer_takes_its_first_bytes_while_the_device_is_busy() {
    for bed in controlled_beds() {
        let (rig, queue) = (Rig::new(&bed), queue(&bed, queue_kinds()[0]));
        let jobs = [Work::Launch, Work::LargeCopy].map(|work| rig.prepare(work));
        // On Battlemage and the integrated cards, v2 waits for the engine too.
        let hold = (!matches!(bed.device().properties().device_id >> 8, 0xe2 | 0x64 | 0x7d)).then(|| bed.hold());
        jobs.iter().for_each(|job| drop(job.submit(&queue, &[])));

        // One of these starts inside a word.
        let make = |start| MigratingBuffer::from_bytes(bed.context(), &b"literal"[start..][..6]).unwrap();
        let buffers = promptly("making a buffer", || [0, 1].map(make));

        drop(hold);
        let read = |buffer: &MigratingBuffer| {
            read_device(&bed, Bytes { start: buffer.move_to(bed.device()).unwrap().as_ptr(), size: 6 })
        };
        assert_eq!(buffers.each_ref().map(read), [b"litera", b"iteral"]);
        queue.finish().unwrap();
    }
}

/// The driver may give the copy to a copy engine, and its waits look for a hang only on the list's main engine.
fn fails_after_a_copy_that_faults(wait: fn(&Queue, &Event) -> Result<()>) {
    const SIZE: usize = 2 << 20;
    let bed = TestBed::controlled();
    let context = bed.new_context(bed.devices());
    let (queue, target) = (Queue::new(&context, bed.device(), &queue_kinds()[0]).unwrap(), Bytes::host(&context, SIZE));
    let (start, memory) = (
        context.reserve_virtual(ptr::null(), 2 * SIZE).unwrap().as_ptr(),
        PhysicalMemory::new(&context, bed.device(), SIZE).unwrap(),
    );
    // SAFETY: The reservation is new.
    unsafe { context.map_virtual(start, SIZE, &memory, 0, MemoryAccess::ReadWrite) }.unwrap();

    // Nothing follows it, since the driver's own exit would wait for an engine that waits for this one.
    let copied = queue.track(target.copy_from(Bytes { start: start.wrapping_add(SIZE / 2), size: SIZE }), &[]);

    assert_eq!(promptly("a wait", || wait(&queue, &copied)).unwrap_err().kind(), ErrorKind::DeviceLost);
    promptly("teardown", || drop((copied, queue, memory, context)));
}

#[test]
#[ignore = "needs tools/with-stand-in-gpu, with ZECTX_TEST_DRIVER=system"]
fn a_fault_of_a_copy_engine_reaches_a_wait_for_its_event() {
    fails_after_a_copy_that_faults(|_, event| event.wait());
}

#[test]
#[ignore = "needs tools/with-stand-in-gpu, with ZECTX_TEST_DRIVER=system"]
fn a_fault_of_a_copy_engine_reaches_a_wait_for_its_queue() {
    fails_after_a_copy_that_faults(|queue, _| queue.finish());
}

#[test]
#[ignore = "needs tools/with-stand-in-gpu, with ZECTX_TEST_DRIVER=system"]
fn a_fault_of_a_copy_engine_reaches_polls() {
    fails_after_a_copy_that_faults(|_, event| {
        while !event.wait_timeout(Duration::from_millis(1))? {}
        Ok(())
    });
}
