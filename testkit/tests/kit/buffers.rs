use ur_context::level_zero::{self, sys};
use zectx_testkit::{BufferError, BufferOptions, DmaBufRegistry, MemoryType, SoftOptions, TestBed, TestBuffer};

const SIZE: usize = 5000;

fn with(bed: &TestBed, memory: MemoryType, size: usize, options: &BufferOptions) -> Result<TestBuffer, BufferError> {
    TestBuffer::with_options(bed.context(), bed.device(), memory, size, options)
}

#[test]
fn every_view_of_a_new_buffer_is_zero_even_in_reused_memory() {
    let bed = TestBed::new();
    for memory in [MemoryType::ALL, MemoryType::ALL].concat() {
        let mut buffer = bed.buffer(memory, 0, SIZE);
        assert_eq!(buffer.host(), [0; SIZE], "{memory}");
        buffer.to_host().unwrap();
        assert_eq!(buffer.host(), [0; SIZE], "{memory}");

        buffer.fill(0xff).unwrap();
        buffer.to_host().unwrap();
        assert_eq!(buffer.host(), [0xff; SIZE], "{memory}");
    }
}

#[test]
fn a_copy_works_between_any_two_types_and_devices() {
    let pattern: Vec<u8> = (0..SIZE).map(|index| (index % 251) as u8).collect();
    for bed in [TestBed::new(), TestBed::soft(SoftOptions::new().devices(2))] {
        for (from, to) in MemoryType::ALL.into_iter().flat_map(|from| MemoryType::ALL.map(|to| (from, to))) {
            let (mut source, mut destination) = (bed.buffer(from, 0, SIZE), bed.buffer(to, 1, SIZE));
            source.host_mut().copy_from_slice(&pattern);
            source.to_device().unwrap();

            destination.copy_from(&source).unwrap();

            destination.to_host().unwrap();
            assert!(destination.host() == pattern, "{from} to {to}");
        }
    }
}

#[test]
fn only_device_memory_has_a_separate_host_view() {
    let bed = TestBed::new();
    for memory in MemoryType::ALL {
        let buffer = bed.buffer(memory, 0, SIZE);
        assert_eq!(buffer.host().as_ptr() != buffer.as_ptr(), memory == MemoryType::Device);
    }
}

#[test]
fn a_buffer_without_a_host_view_pins_no_host_memory_and_is_freed() {
    let bed = TestBed::soft(SoftOptions::new());
    let buffer = with(&bed, MemoryType::Device, SIZE, &BufferOptions::new().with_host_view(false)).unwrap();
    assert_eq!(bed.monitor().calls_to("zeMemAllocHost"), 0);
    drop(buffer);
    assert_eq!(bed.context().memory_stats().total().current.live, 0);
}

#[test]
fn a_description_gives_the_allocation_its_type_and_its_owner() {
    use level_zero::MemoryType::{Device, Host, Shared};
    let bed = TestBed::new();
    for (memory, driver_type) in MemoryType::ALL.into_iter().zip([None, Some(Host), Some(Device), Some(Shared)]) {
        let buffer = with(&bed, memory, SIZE, &BufferOptions::new().with_align(1 << 17)).unwrap();
        let described = buffer.describe().unwrap();

        assert_eq!((described.address, described.address % (1 << 17)), (buffer.as_ptr().addr(), 0));
        assert_eq!((described.base + described.offset, described.driver_type), (described.address, driver_type));
        assert!(described.offset + SIZE <= described.allocation_size);
        assert_eq!(described.device.as_ref(), matches!(driver_type, Some(Device | Shared)).then_some(bed.device()));
        assert!(described.to_string().starts_with(&format!("{memory} buffer at {:#x}", described.address)));
    }
}

#[test]
fn a_bad_request_is_an_error() {
    let bed = TestBed::new();
    for memory in MemoryType::ALL {
        for (size, align) in [(0, 8), (8, 3), (8, 0), (usize::MAX, 8)] {
            let refused = with(&bed, memory, size, &BufferOptions::new().with_align(align));
            assert!(matches!(refused, Err(BufferError::InvalidLayout { .. })));
        }
    }
    let too_large = with(&bed, MemoryType::Host, 1 << 62, &BufferOptions::new());
    assert!(matches!(too_large, Err(BufferError::HeapExhausted { .. })));
    let mismatch = bed.buffer(MemoryType::Host, 0, 1).copy_from(&bed.buffer(MemoryType::Host, 0, 2));
    assert!(matches!(mismatch, Err(BufferError::Mismatch)));
}

#[test]
fn the_registry_lists_exactly_the_live_driver_backed_buffers() {
    let (bed, registry) = (TestBed::soft(SoftOptions::new()), DmaBufRegistry::new());
    // An alignment that the driver ignores puts a host buffer at an offset from its base.
    let options = BufferOptions::new().with_registry(&registry).with_align(1 << 20);
    let [heap, pinned, device] = [MemoryType::Host, MemoryType::RegHost, MemoryType::Device]
        .map(|memory| with(&bed, memory, SIZE, &options).unwrap());

    assert_eq!((registry.entries().len(), registry.find(heap.as_ptr())), (2, None));
    for buffer in [pinned, device] {
        let (last_byte, described) = (buffer.as_ptr().wrapping_add(SIZE - 1), buffer.describe().unwrap());
        let entry = registry.find(last_byte).unwrap();
        assert_eq!((entry.base, entry.size), (described.base, described.allocation_size));
        drop(buffer);
        assert_eq!(registry.find(last_byte), None);
    }
    assert_eq!(registry.entries(), []);
}

#[test]
fn a_failed_export_fails_the_buffer_and_leaves_nothing_behind() {
    let (bed, registry) = (TestBed::soft(SoftOptions::new()), DmaBufRegistry::new());
    let options = BufferOptions::new().with_registry(&registry);
    assert!(with(&bed, MemoryType::Shared, SIZE, &options).is_err());
    bed.monitor().fail_every_call("zeDeviceGetExternalMemoryProperties", sys::ZE_RESULT_ERROR_UNKNOWN);
    assert!(with(&bed, MemoryType::Device, SIZE, &options).is_err());

    assert_eq!((registry.entries().len(), bed.context().memory_stats().total().current.live), (0, 0));
}
