use ur_context::{Context, Error, ErrorKind, ImportedHost, MemoryKind, Place};
use zectx_testkit::drivers::{ObjectKind, Profile};
use zectx_testkit::{BufferOptions, MemoryType, SoftOptions, TestBed, TestBuffer};

use crate::{Block, KIB, fill};

/// A multiple of every page size.
const PAGE: usize = 64 * KIB;

pub(crate) fn pages(bed: &TestBed, count: usize) -> TestBuffer {
    let options = BufferOptions::new().with_align(PAGE);
    TestBuffer::with_options(bed.context(), bed.device(), MemoryType::Host, count * PAGE, &options).unwrap()
}

/// The memory outlives the result.
fn import(context: &Context, start: *mut u8, size: usize) -> ur_context::Result<ImportedHost> {
    // SAFETY: The memory outlives the import, and every command in these tests is waited for.
    unsafe { context.import_host(start, size) }
}

#[test]
fn imported_memory_is_host_memory_until_it_is_released() {
    let bed = TestBed::new();
    let (context, buffer) = (bed.context(), pages(&bed, 2));
    let driver_knows_it = || context.native().allocation_properties(buffer.as_ptr()).unwrap().is_some();

    let imported = import(context, buffer.as_ptr(), buffer.size()).unwrap();
    let info = context.block_info(buffer.as_ptr().wrapping_add(PAGE)).unwrap();
    assert_eq!((info.base.as_ptr(), info.size, info.kind), (buffer.as_ptr(), buffer.size(), MemoryKind::Host));
    // On some cards Intel's driver only pins it, and does not count it as an allocation.
    bed.if_monitored(|_| assert!(driver_knows_it()));

    drop(imported);
    assert!(context.block_info(buffer.as_ptr()).is_none() && !driver_knows_it());
}

#[test]
fn a_device_writes_imported_memory_in_place() {
    let bed = TestBed::new();
    let mut buffer = pages(&bed, 2);
    buffer.host_mut().fill(1);

    let imported = import(bed.context(), buffer.as_ptr(), buffer.size()).unwrap();
    fill(bed.context(), bed.device(), buffer.as_ptr(), PAGE, 2);
    drop(imported);

    assert!(buffer.host() == [[2; PAGE], [1; PAGE]].concat());
}

#[test]
fn imports_may_touch_but_not_overlap() {
    let bed = TestBed::controlled();
    let (context, buffer) = (bed.context(), pages(&bed, 4));
    let range = |first: usize, count: usize| import(context, buffer.as_ptr().wrapping_add(first * PAGE), count * PAGE);
    let pooled = Block::new(context, Place::Host, PAGE);

    let _middle = range(1, 2).unwrap();
    for refused in
        [range(0, 2), range(1, 2), range(2, 1), range(2, 2), range(0, 4), import(context, pooled.start, PAGE)]
    {
        assert!(matches!(refused, Err(Error::InvalidPointer { .. })));
    }
    let _neighbours = [range(0, 1).unwrap(), range(3, 1).unwrap()];
    bed.if_monitored(|monitor| assert_eq!(monitor.live(ObjectKind::HostImport), 3));
}

#[test]
fn an_import_that_cannot_be_done_says_why() {
    let (current, old) = (TestBed::soft(SoftOptions::new()), TestBed::soft(SoftOptions::new().profile(Profile::Old)));
    let buffer = pages(&current, 1);
    let refusal = |bed: &TestBed, start, size| import(bed.context(), start, size).unwrap_err();

    assert_eq!(refusal(&old, buffer.as_ptr(), PAGE).kind(), ErrorKind::Unsupported);
    assert!(refusal(&current, buffer.as_ptr(), 100).to_string().contains("whole pages"));
    for (start, size) in [(buffer.as_ptr(), 0), (buffer.as_ptr(), usize::MAX), (std::ptr::null_mut(), PAGE)] {
        assert_eq!(refusal(&current, start, size).kind(), ErrorKind::InvalidInput);
    }
}

#[test]
#[ignore = "needs Intel's driver, with ZECTX_TEST_DRIVER=system"]
fn intels_driver_imports_a_range_that_is_not_whole_pages() {
    let bed = TestBed::new();
    let buffer = pages(&bed, 1);
    let start = buffer.as_ptr().wrapping_add(3);
    drop(import(bed.context(), start, 5000).unwrap());
    let _again = import(bed.context(), start, 6000).unwrap();
    assert_eq!(bed.context().block_info(start).unwrap().size, 6000);
}
