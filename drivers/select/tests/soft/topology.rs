//! Hierarchies, masks, and what Sysman says about them.

use std::ptr::null_mut;

use level_zero_sys::*;
use zectx_drivers::{Hierarchy, SoftOptions, Sysman};

use crate::rig::*;

fn properties(rig: &Rig, device: ze_device_handle_t) -> ze_device_properties_t {
    let mut properties = tagged!(ze_device_properties_t, ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES);
    ok!(rig, zeDeviceGetProperties(device, &mut properties));
    properties
}

/// For each listed device of two cards with two tiles: its sub-devices, and whether it is one itself.
fn shape(hierarchy: Hierarchy, mask: &str) -> Vec<(u32, bool)> {
    let options = SoftOptions::new().devices(2).tiles(2).hierarchy(hierarchy);
    let rig = Rig::with(if mask.is_empty() { options } else { options.affinity_mask(mask) });
    let mut listed = 0;
    ok!(rig, zeDeviceGet(rig.linked.handle(), &mut listed, null_mut()));
    let describe = |index| {
        let (device, mut tiles) = (rig.driver.device(index as usize), 0);
        ok!(rig, zeDeviceGetSubDevices(device, &mut tiles, null_mut()));
        (tiles, properties(&rig, device).flags & ZE_DEVICE_PROPERTY_FLAG_SUBDEVICE != 0)
    };
    (0..listed).map(describe).collect()
}

#[test]
fn the_hierarchy_and_the_mask_choose_the_listed_devices() {
    assert_eq!(shape(Hierarchy::Flat, ""), [(0, false); 4]);
    assert_eq!(shape(Hierarchy::Combined, ""), [(0, true); 4]);
    assert_eq!(shape(Hierarchy::Composite, ""), [(2, false); 2]);
    assert_eq!(shape(Hierarchy::Flat, "3, 0"), [(0, false); 2]);
    assert_eq!(shape(Hierarchy::Composite, "1,0.1"), [(0, false), (2, false)]);
}

#[test]
#[should_panic = "affinity_mask must list tiles below 4"]
fn a_dotted_mask_needs_the_composite_hierarchy() {
    shape(Hierarchy::Flat, "0.1");
}

/// Allocates 128 MiB on tile 1 of card 0, and gives each tile's free MiB on that card, or the first error.
fn free_by_tile(sysman: Sysman) -> Result<[u64; 2], ze_result_t> {
    let mut rig = Rig::with(SoftOptions::new().devices(2).tiles(2).capacity(1 << 30).sysman(sysman));
    rig.device = rig.driver.sub_device(0, 1);
    rig.on_device(128 * MIB);
    let (uuid, mut card) = (zes_uuid_t { id: properties(&rig, rig.device).uuid.id }, null_mut());
    let tile: u32 = get!(rig, zesDriverGetDeviceByUuidExp(rig.linked.sysman_handle(), uuid, &mut card, &mut 0));
    assert_eq!(tile, 1);
    let (mut modules, mut count, mut free) = ([null_mut(); 8], 8, [0; 2]);
    ok!(rig, zesDeviceEnumMemoryModules(card, &mut count, modules.as_mut_ptr()));
    for &module in &modules[..count as usize] {
        let (properties, mut state): (zes_mem_properties_t, zes_mem_state_t) =
            (get!(rig, zesMemoryGetProperties(module)), Default::default());
        match status!(rig, zesMemoryGetState(module, &mut state)) {
            ZE_RESULT_SUCCESS => free[properties.subdeviceId as usize] += state.free >> 20,
            error => return Err(error),
        }
    }
    Ok(free)
}

#[test]
fn sysman_answers_as_it_is_told_to() {
    assert_eq!(free_by_tile(Sysman::Truthful), Ok([512, 384]));
    assert_eq!(free_by_tile(Sysman::AllFree), Ok([512, 512]));
    assert_eq!(free_by_tile(Sysman::MoreFreeThanTotal), Ok([1024, 1024]));
    assert_eq!(free_by_tile(Sysman::NoModules), Ok([0, 0]));
    assert_eq!(free_by_tile(Sysman::PartlyDenied), Err(ZE_RESULT_ERROR_INSUFFICIENT_PERMISSIONS));
    assert!(Rig::with(SoftOptions::new().sysman(Sysman::Absent)).linked.sysman_handle().is_null());
}

#[test]
fn a_device_is_integrated_only_when_asked_to_be() {
    for integrated in [false, true] {
        let rig = Rig::with(SoftOptions::new().integrated(integrated));

        assert_eq!(properties(&rig, rig.device).flags & ZE_DEVICE_PROPERTY_FLAG_INTEGRATED != 0, integrated);
    }
}
