use ur_context::{Config, Place};
use zectx_testkit::{MemoryType, SoftOptions, TestBed};

#[test]
fn a_software_bed_has_the_default_settings_without_decay() {
    let bed = TestBed::soft(SoftOptions::new()).configure(|config| config.with_budget(1 << 20));
    assert_eq!(bed.context().config(), &Config::default().with_decay(None).with_budget(1 << 20));
}

#[test]
fn a_device_position_wraps_around() {
    let bed = TestBed::soft(SoftOptions::new().devices(2));
    assert_eq!(bed.buffer(MemoryType::Device, 5, 1).describe().unwrap().device.as_ref(), Some(&bed.devices()[1]));
}

#[test]
#[should_panic(expected = "Allocation")]
fn a_leak_fails_the_test() {
    let bed = TestBed::soft(SoftOptions::new());
    bed.context().allocate(Place::Host, 1, 0).unwrap();
    std::mem::forget(bed.context().clone());
}

#[test]
#[should_panic(expected = "no usable device")]
fn missing_hardware_fails_the_test() {
    TestBed::soft(SoftOptions::new().devices(0));
}
