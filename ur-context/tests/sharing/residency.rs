use ur_context::level_zero::sys::ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY;
use ur_context::{ErrorKind, MemoryKind, Place};
use zectx_testkit::drivers::{ObjectKind, Peers};
use zectx_testkit::{SoftOptions, TestBed};

use crate::{Block, KIB};

/// The positions of the devices on which an address is resident.
pub(crate) fn resident_on(bed: &TestBed, address: *const u8) -> Vec<usize> {
    let devices = bed.devices().iter().enumerate();
    devices.filter(|(_, device)| bed.monitor().is_resident(address, device.native().raw())).map(|(n, _)| n).collect()
}

/// Three devices, of which the first two are linked.
fn bed_with(variable: &str) -> TestBed {
    let bed = TestBed::soft(SoftOptions::new().devices(3).peers(Peers::Pairs(vec![(0, 1)])));
    bed.configure(|config| config.with_vars([("UR_L0_USM_RESIDENT", variable)]).unwrap())
}

#[test]
fn each_digit_chooses_the_devices_for_its_kind_of_memory() {
    let cases: [(&str, [&[usize]; 4]); 6] = [
        ("", [&[], &[], &[], &[0]]),
        ("0", [&[], &[], &[], &[]]),
        ("0x002", [&[], &[], &[], &[0, 1]]),
        ("0x110", [&[0, 1, 2], &[0], &[0], &[]]),
        ("0x221", [&[0, 1, 2], &[0, 1], &[0, 1], &[0]]),
        ("0x333", [&[], &[], &[], &[]]),
    ];
    for (variable, expected) in cases {
        let bed = bed_with(variable);
        let kinds = [MemoryKind::Host, MemoryKind::Shared, MemoryKind::SharedReadOnly, MemoryKind::Device];
        let blocks = kinds.map(|kind| Block::new(bed.context(), Place::new(kind, bed.device()), KIB));
        assert_eq!(blocks.each_ref().map(|block| resident_on(&bed, block.start)), expected, "{variable}");
    }
}

#[test]
fn the_driver_is_asked_about_each_pair_of_devices_once() {
    let bed = bed_with("0x002");
    for _ in 0..5 {
        Block::exclusive(bed.context(), Place::Device(bed.device()), KIB);
    }
    assert_eq!(bed.monitor().calls_to("zeDeviceCanAccessPeer"), 2);
}

#[test]
fn memory_that_cannot_be_made_resident_is_freed() {
    let bed = bed_with("0x002");
    bed.monitor().fail_every_call("zeContextMakeMemoryResident", ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY);

    let error = bed.context().allocate(Place::Device(bed.device()), KIB, 0).unwrap_err();

    assert_eq!(error.kind(), ErrorKind::OutOfDeviceMemory);
    assert_eq!(bed.monitor().live(ObjectKind::Allocation), 0);
}
