use std::ptr;

use ur_context::{Error, ErrorKind, GrowableBuffer, MemoryAccess, MemoryKind, PhysicalMemory, Place};
use zectx_testkit::drivers::{AllocationKind, ObjectKind};
use zectx_testkit::{SoftOptions, TestBed};

use crate::{Block, KIB, MIB, fill, holds};

const PAGE: usize = 2 * MIB;

/// Reserved pages, counted from 0. Every command in these tests is waited for, which is all that the calls need.
struct Pages<'a>(&'a TestBed, *mut u8);

impl<'a> Pages<'a> {
    fn reserve(bed: &'a TestBed, count: usize) -> Self {
        Self(bed, bed.context().reserve_virtual(ptr::null(), count * PAGE).unwrap().as_ptr())
    }

    fn at(&self, page: usize) -> *mut u8 {
        self.1.wrapping_add(page * PAGE)
    }

    fn map(&self, first: usize, count: usize, memory: &PhysicalMemory, offset: usize) -> ur_context::Result<()> {
        // SAFETY: The reservation is ours.
        unsafe { self.0.context().map_virtual(self.at(first), count * PAGE, memory, offset, MemoryAccess::ReadWrite) }
    }

    fn unmap(&self, first: usize, count: usize) -> ur_context::Result<()> {
        // SAFETY: No command is unfinished.
        unsafe { self.0.context().unmap_virtual(self.at(first), count * PAGE) }
    }

    fn free(&self, first: usize, count: usize) -> ur_context::Result<()> {
        // SAFETY: No command is unfinished.
        unsafe { self.0.context().free_virtual(self.at(first), count * PAGE) }
    }
}

fn physical(bed: &TestBed, pages: usize) -> PhysicalMemory {
    PhysicalMemory::new(bed.context(), bed.device(), pages * PAGE).unwrap()
}

#[test]
fn a_growable_buffer_keeps_its_address_and_its_bytes_and_holds_little_more_than_its_size() {
    let bed = TestBed::new();
    let (context, device) = (bed.context(), bed.device());
    let mut buffer = GrowableBuffer::new(context, device, 256 * MIB).unwrap();
    let start = buffer.as_ptr();
    let mut written: Vec<(usize, usize, u8)> = Vec::new();

    for (byte, size) in (1..).zip([MIB, 3 * MIB, 65 * MIB, 10 * MIB + 1, 3 * MIB]) {
        let before = buffer.size();
        buffer.resize(size).unwrap();
        if size > before {
            fill(context, device, start.wrapping_add(before), size - before, byte);
            written.push((before, size, byte));
        }

        for &(from, to, byte) in written.iter().filter(|piece| piece.0 < size) {
            assert!(holds(context, device, start.wrapping_add(from), to.min(size) - from, byte));
        }
        let info = context.block_info(start.wrapping_add(size - 1)).unwrap();
        assert_eq!(
            (buffer.as_ptr(), info.base.as_ptr(), info.size, info.kind),
            (start, start, size, MemoryKind::Device)
        );
        assert!((size..size + 2 * MIB).contains(&buffer.physical_size()));
        assert_eq!(context.memory_stats().of(Place::Device(device)).current.live, buffer.physical_size());
        if let Some(monitor) = bed.driver().monitor() {
            assert_eq!(monitor.memory_of(AllocationKind::Device).bytes, buffer.physical_size());
        }
    }
}

#[test]
fn a_growable_buffer_of_any_capacity_fills_up_and_empties() {
    let bed = TestBed::new();
    for capacity in [1, 100 * KIB, 2 * MIB - 1, 2 * MIB, 5 * MIB + 1] {
        let mut buffer = GrowableBuffer::new(bed.context(), bed.device(), capacity).unwrap();
        buffer.resize(capacity).unwrap();
        fill(bed.context(), bed.device(), buffer.as_ptr(), capacity, 1);
        assert!(matches!(buffer.resize(capacity + 1), Err(Error::InvalidSize { .. })));

        buffer.resize(0).unwrap();
        assert!(buffer.physical_size() == 0 && bed.context().block_info(buffer.as_ptr()).is_none());
    }
    for capacity in [0, usize::MAX] {
        assert!(matches!(GrowableBuffer::new(bed.context(), bed.device(), capacity), Err(Error::InvalidSize { .. })));
    }
}

#[test]
fn growth_takes_idle_memory_back_first_and_a_failure_leaves_the_buffer_as_it_was() {
    let small_device = TestBed::soft(SoftOptions::new().capacity(64 << 20));
    let small_budget = TestBed::soft(SoftOptions::new()).configure(|config| config.with_budget(64 * MIB));
    for (bed, budget) in [(small_device, None), (small_budget, Some(64 * MIB))] {
        drop(Block::new(bed.context(), Place::Device(bed.device()), 40 * MIB));
        let mut buffer = GrowableBuffer::new(bed.context(), bed.device(), 256 * MIB).unwrap();
        buffer.resize(60 * MIB).unwrap();

        let Err(Error::OutOfMemory(error)) = buffer.resize(70 * MIB) else { panic!("it grew too far") };

        assert_eq!((error.kind, error.budget, error.live), (MemoryKind::Device, budget, 64 * MIB));
        assert_eq!((buffer.size(), bed.monitor().memory().bytes), (60 * MIB, 60 * MIB));
    }
}

#[test]
fn physical_memory_keeps_its_bytes_from_one_address_to_another() {
    let bed = TestBed::new();
    let (context, device) = (bed.context(), bed.device());
    let (pages, memory) = (Pages::reserve(&bed, 4), physical(&bed, 1));
    assert!(context.supports_virtual_memory());

    pages.map(0, 1, &memory, 0).unwrap();
    fill(context, device, pages.at(0), PAGE, 8);
    pages.unmap(0, 1).unwrap();
    pages.map(3, 1, &memory, 0).unwrap();

    assert!(holds(context, device, pages.at(3), PAGE, 8));
    assert!(context.block_info(pages.at(0)).is_none());
    assert_eq!(context.block_info(pages.at(3)).unwrap().device.as_ref(), Some(device));
}

#[test]
fn access_is_none_until_pages_are_mapped_and_can_then_be_changed() {
    let bed = TestBed::new();
    let pages = Pages::reserve(&bed, 2);
    let access = || bed.context().virtual_access(pages.at(0), PAGE).unwrap();
    assert_eq!(access().0, MemoryAccess::None);

    pages.map(0, 1, &physical(&bed, 1), 0).unwrap();
    assert_eq!(access(), (MemoryAccess::ReadWrite, PAGE));

    // SAFETY: No command is unfinished.
    unsafe { bed.context().set_virtual_access(pages.at(0), PAGE, MemoryAccess::ReadOnly) }.unwrap();
    assert_eq!(access(), (MemoryAccess::ReadOnly, PAGE));
}

#[test]
fn mapped_memory_lives_until_it_is_unmapped_or_its_reservation_ends() {
    let bed = TestBed::soft(SoftOptions::new());
    let live = || [ObjectKind::PhysicalMemory, ObjectKind::VirtualRange].map(|kind| bed.monitor().live(kind));
    let pages = Pages::reserve(&bed, 4);
    (0..4).for_each(|page| pages.map(page, 1, &physical(&bed, 1), 0).unwrap());
    assert_eq!(live(), [4, 1]);

    pages.unmap(1, 2).unwrap();
    assert_eq!(live(), [2, 1]);

    pages.free(0, 4).unwrap();
    assert_eq!((live(), bed.context().reserved_bytes()), ([0, 0], 0));
}

#[test]
fn a_range_that_is_wrong_is_refused_before_the_driver_sees_it() {
    let bed = TestBed::soft(SoftOptions::new());
    let (pages, memory) = (Pages::reserve(&bed, 6), physical(&bed, 2));
    let foreign = PhysicalMemory::new(&bed.new_context(bed.devices()), bed.device(), PAGE).unwrap();
    pages.map(2, 2, &memory, 0).unwrap();

    let attempts = [
        pages.map(1, 2, &memory, 0),
        pages.map(3, 1, &memory, 0),
        pages.map(5, 2, &memory, 0),
        pages.map(0, 0, &memory, 0),
        pages.map(0, 2, &memory, PAGE),
        pages.map(0, 1, &memory, KIB),
        pages.map(0, 1, &foreign, 0),
        pages.unmap(2, 1),
        pages.unmap(3, 2),
        pages.unmap(0, 2),
        pages.free(0, 5),
        pages.free(1, 5),
        pages.free(6, 1),
        bed.context().reserve_virtual(ptr::null(), PAGE + KIB).map(drop),
        PhysicalMemory::new(bed.context(), bed.device(), PAGE + 64 * KIB).map(drop),
        PhysicalMemory::new(bed.context(), bed.device(), 0).map(drop),
    ];

    assert_eq!(attempts.map(|attempt| attempt.map_err(|error| error.kind())), [Err(ErrorKind::InvalidInput); 16]);
    let calls = ["zeVirtualMemMap", "zeVirtualMemUnmap", "zeVirtualMemFree"].map(|call| bed.monitor().calls_to(call));
    assert_eq!(calls, [1, 0, 0]);
}

#[test]
fn physical_memory_that_the_driver_refuses_is_in_no_statistic() {
    let bed = TestBed::soft(SoftOptions::new().capacity(64 * MIB as u64));

    let refusal = PhysicalMemory::new(bed.context(), bed.device(), 128 * MIB).unwrap_err();

    assert_eq!(refusal.kind(), ErrorKind::OutOfDeviceMemory);
    let stats = bed.context().memory_stats();
    assert_eq!((stats.peak_reserved, stats.driver_allocations, stats.driver_frees), (0, 0, 0));
    assert_eq!(stats.total().peak, Default::default());
}
