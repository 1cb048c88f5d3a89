//! Platforms, devices and their partitions.

use zectx_drivers::{Card, EngineGroup, Hierarchy, Peers, Profile};

use super::*;

fn partition(device: ur_device_handle_t, type_: ur_device_partition_t) -> Result<Vec<ur_device_handle_t>, ur_result_t> {
    let value = ur_device_partition_value_t { affinity_domain: UR_DEVICE_AFFINITY_DOMAIN_FLAG_NUMA };
    let property = ur_device_partition_property_t { type_, value };
    let properties = ur_device_partition_properties_t { pProperties: &property, PropCount: 1, ..Default::default() };
    let (mut parts, mut count) = ([null_mut(); 8], 0);
    match ur!(Device.pfnPartition(device, &properties, 8, parts.as_mut_ptr(), &mut count)) {
        UR_RESULT_SUCCESS => Ok(parts[..count as usize].to_vec()),
        code => Err(code),
    }
}

#[test]
fn the_platform_is_level_zero_and_lists_only_gpus() {
    let bed = Bed::with(SoftOptions::new().devices(3));
    let count = |kind| -> u32 { make!(Device.pfnGet(bed.platform, kind, 0, null_mut())) };

    assert_eq!(info!(u32, Platform.pfnGetInfo(bed.platform, UR_PLATFORM_INFO_BACKEND)), UR_BACKEND_LEVEL_ZERO);
    let name = text!(Platform.pfnGetInfo(bed.platform, UR_PLATFORM_INFO_NAME));
    assert!(["Intel", "Level-Zero", "zectx"].iter().all(|word| name.contains(word)), "{name}");
    assert_eq!([UR_DEVICE_TYPE_ALL, UR_DEVICE_TYPE_GPU, UR_DEVICE_TYPE_CPU].map(count), [3, 3, 0]);
    assert_eq!(ur!(Device.pfnGet(bed.platform, 99, 0, null_mut(), &mut 0)), UR_RESULT_ERROR_INVALID_ENUMERATION);
}

#[test]
fn only_optional_device_properties_are_refused_even_on_an_old_driver() {
    let optional = [
        UR_DEVICE_INFO_BFLOAT16,
        UR_DEVICE_INFO_PCI_ADDRESS,
        UR_DEVICE_INFO_MAX_REGISTERS_PER_WORK_GROUP,
        UR_DEVICE_INFO_CURRENT_CLOCK_THROTTLE_REASONS,
        UR_DEVICE_INFO_FAN_SPEED,
        UR_DEVICE_INFO_MIN_POWER_LIMIT,
        UR_DEVICE_INFO_MAX_POWER_LIMIT,
        UR_DEVICE_INFO_LUID,
        UR_DEVICE_INFO_NODE_MASK,
    ];
    for profile in [Profile::Current, Profile::Old] {
        let bed = Bed::with(SoftOptions::new().profile(profile));
        let ask = |name| ur!(Device.pfnGetInfo(bed.device, name, 0, null_mut(), &mut 0));
        let refused: Vec<u32> = (0..=UR_DEVICE_INFO_MAX_LANES_PER_HW_THREAD)
            .filter(|name| !optional.contains(name) && ask(*name) != UR_RESULT_SUCCESS)
            .collect();

        assert_eq!(refused, [0; 0]);
        assert_eq!(ask(UR_DEVICE_INFO_FAN_SPEED), UR_RESULT_ERROR_UNSUPPORTED_ENUMERATION);
        assert_eq!(ask(0x7000_0000), UR_RESULT_ERROR_INVALID_ENUMERATION);
    }
}

#[test]
fn what_the_adapter_lacks_is_reported_as_absent() {
    let bed = Bed::anywhere();
    let features = [
        UR_DEVICE_INFO_IMAGE_SUPPORT,
        UR_DEVICE_INFO_BINDLESS_IMAGES_SUPPORT_EXP,
        UR_DEVICE_INFO_COMMAND_BUFFER_EVENT_SUPPORT_EXP,
        UR_DEVICE_INFO_GRAPH_RECORD_AND_REPLAY_SUPPORT_EXP,
    ];

    assert_eq!(features.map(|name| info!(u8, Device.pfnGetInfo(bed.device, name))), [0; 4]);
    assert_eq!(info!(u32, Device.pfnGetInfo(bed.device, UR_DEVICE_INFO_MAX_SAMPLERS)), 0);
}

#[test]
fn free_memory_falls_when_memory_is_used() {
    let bed = Bed::with(SoftOptions::new().capacity(1 << 30));
    bed.device_block(256 * MIB);

    assert_eq!(info!(u64, Device.pfnGetInfo(bed.device, UR_DEVICE_INFO_GLOBAL_MEM_SIZE)), 1 << 30);
    assert!(info!(u64, Device.pfnGetInfo(bed.device, UR_DEVICE_INFO_GLOBAL_MEM_FREE)) <= 768 << 20);
}

#[test]
fn a_card_divides_into_tiles_and_a_tile_into_slices_that_can_work() {
    let bed = Bed::with(SoftOptions::new().tiles(2).engine_groups([EngineGroup::compute(4), EngineGroup::copy(1)]));
    let parent = |device| info!(ur_device_handle_t, Device.pfnGetInfo(device, UR_DEVICE_INFO_PARENT_DEVICE));

    let tiles = partition(bed.device, UR_DEVICE_PARTITION_BY_AFFINITY_DOMAIN).unwrap();
    let slices = partition(tiles[1], UR_DEVICE_PARTITION_BY_CSLICE).unwrap();

    assert_eq!((tiles.len(), slices.len()), (2, 4));
    assert_eq!([bed.device, tiles[1], slices[3]].map(parent), [null_mut(), bed.device, tiles[1]]);
    assert_eq!(partition(slices[0], UR_DEVICE_PARTITION_BY_CSLICE), Err(UR_RESULT_ERROR_DEVICE_PARTITION_FAILED));
    assert_eq!(partition(bed.device, UR_DEVICE_PARTITION_EQUALLY), Err(UR_RESULT_ERROR_INVALID_VALUE));
    let queue = bed.queue_on(slices[3], 0);
    let block = make!(USM.pfnDeviceAlloc(bed.context, slices[3], null(), null_mut(), 64));
    wait_and_release(fill(queue, block, 9, 64));
    assert_eq!(read::<u8>(queue, block, 64), [9; 64]);
}

#[test]
fn sub_devices_are_counted_and_a_root_survives_surplus_releases() {
    let bed = Bed::with(SoftOptions::new().tiles(2));
    let count = |device| info!(u32, Device.pfnGetInfo(device, UR_DEVICE_INFO_REFERENCE_COUNT));
    let tile = partition(bed.device, UR_DEVICE_PARTITION_BY_AFFINITY_DOMAIN).unwrap()[0];

    ok!(Device.pfnRetain(tile));
    assert_eq!(count(tile), 2);
    for device in [tile, bed.device, bed.device] {
        ok!(Device.pfnRelease(device));
    }
    assert_eq!([tile, bed.device].map(count), [1, 1]);
}

#[test]
fn native_handles_lead_back_to_the_same_platform_and_device() {
    let bed = Bed::with(SoftOptions::new().devices(2));
    let driver: usize = make!(Platform.pfnGetNativeHandle(bed.platform));
    let device: usize = make!(Device.pfnGetNativeHandle(bed.devices[1]));

    let platform: ur_platform_handle_t = make!(Platform.pfnCreateWithNativeHandle(driver, adapter(), null()));
    let second: ur_device_handle_t = make!(Device.pfnCreateWithNativeHandle(device, adapter(), null()));

    assert_eq!((platform, second, device), (bed.platform, bed.devices[1], bed.driver.device(1) as usize));
}

#[test]
fn a_native_binary_is_chosen_over_spirv() {
    let bed = Bed::anywhere();
    let targets = [c"nvptx64", c"spir64", c"spir64_gen"];
    let binaries = targets.map(|name| ur_device_binary_t { pDeviceTargetSpec: name.as_ptr(), ..Default::default() });
    let among_first = |count| -> u32 { make!(Device.pfnSelectBinary(bed.device, binaries.as_ptr(), count)) };

    assert_eq!([3, 2].map(among_first), [2, 1]);
    assert_eq!(ur!(Device.pfnSelectBinary(bed.device, binaries.as_ptr(), 1, &mut 0)), UR_RESULT_ERROR_INVALID_BINARY);
}

#[test]
fn peer_access_makes_existing_memory_resident_where_the_driver_allows_it() {
    for (peers, linked) in [(Peers::All, true), (Peers::None, false)] {
        let bed = Bed::with(SoftOptions::new().devices(2).peers(peers));
        let (block, [owner, peer]) = (bed.device_block(MIB), [bed.devices[0], bed.devices[1]]);
        let name = UR_EXP_PEER_INFO_UR_PEER_ACCESS_SUPPORT;

        assert_eq!(info!(i32, UsmP2PExp.pfnPeerAccessGetInfoExp(peer, owner, name)), i32::from(linked));
        assert_eq!(ur!(UsmP2PExp.pfnEnablePeerAccessExp(peer, owner)) == UR_RESULT_SUCCESS, linked);
        assert_eq!(bed.driver.is_resident(block, bed.driver.device(1)), linked);
        ur!(UsmP2PExp.pfnDisablePeerAccessExp(peer, owner));
        assert!(!bed.driver.is_resident(block, bed.driver.device(1)));
    }
}

#[test]
fn no_query_builds_a_context_a_second_time() {
    let bed = Bed::with(SoftOptions::new().devices(2));
    let ask_all = |device| {
        for name in (0..=UR_DEVICE_INFO_MAX_LANES_PER_HW_THREAD).chain([UR_DEVICE_INFO_IPC_MEMORY_SUPPORT_EXP]) {
            ur!(Device.pfnGetInfo(device, name, 0, null_mut(), &mut 0));
        }
        bed.driver.calls_to("zeContextCreate")
    };

    assert_eq!(ask_all(bed.device), ask_all(bed.devices[1]));
}

#[test]
fn the_default_device_is_the_first_of_the_strongest() {
    let (bed, mut found) = (Bed::with(SoftOptions::new().devices(3)), [null_mut(); 3]);

    let count: u32 = make!(Device.pfnGet(bed.platform, UR_DEVICE_TYPE_DEFAULT, 3, found.as_mut_ptr()));

    assert_eq!((count, found[0]), (1, bed.device));
}

#[test]
fn under_the_combined_hierarchy_tiles_lead_to_a_card_that_is_not_listed_and_can_work() {
    let bed = Bed::with(SoftOptions::new().devices(2).tiles(2).hierarchy(Hierarchy::Combined));
    let composite = |device| info!(ur_device_handle_t, Device.pfnGetInfo(device, UR_DEVICE_INFO_COMPOSITE_DEVICE));
    let card = composite(bed.devices[2]);

    let components = info!([ur_device_handle_t; 2], Device.pfnGetInfo(card, UR_DEVICE_INFO_COMPONENT_DEVICES));

    assert_eq!((bed.devices.len(), &components[..]), (4, &bed.devices[2..]));
    assert!(composite(card).is_null() && composite(bed.device) != card);
    let native: usize = make!(Device.pfnGetNativeHandle(card));
    assert_eq!(card, make!(Device.pfnCreateWithNativeHandle(native, adapter(), null())));
    let context = make!(Context.pfnCreate(1, &card, null()));
    let queue = make!(Queue.pfnCreate(context, card, null()));
    let block = make!(USM.pfnDeviceAlloc(context, card, null(), null_mut(), 8));
    wait_and_release(fill(queue, block, 3, 8));
    assert_eq!(read::<u8>(queue, block, 8), [3; 8]);
    ok!(Queue.pfnRelease(queue));
    ok!(Context.pfnRelease(context));
}

#[test]
fn intels_variables_expose_slices_by_affinity_and_all_memory_as_one_block() {
    let variables = ["UR_L0_EXPOSE_CSLICE_IN_AFFINITY_PARTITIONING", "UR_L0_ENABLE_RELAXED_ALLOCATION_LIMITS"];
    let name = "devices::intels_variables_expose_slices_by_affinity_and_all_memory_as_one_block";
    let ask = || {
        let bed = Bed::with(SoftOptions::new().card(Card::A770).engine_groups([EngineGroup::compute(4)]));
        let size = |name| info!(u64, Device.pfnGetInfo(bed.device, name));
        let slices = partition(bed.device, UR_DEVICE_PARTITION_BY_AFFINITY_DOMAIN).map_or(0, |slices| slices.len());
        (slices, size(UR_DEVICE_INFO_MAX_MEM_ALLOC_SIZE) == size(UR_DEVICE_INFO_GLOBAL_MEM_SIZE))
    };

    let set = |command: &mut Command| _ = command.envs(variables.map(|name| (name, "1")));
    if in_new_process(name, set, || assert_eq!(ask(), (4, true))).is_some() {
        assert_eq!(ask(), (0, false));
    }
}

#[test]
fn a_wait_on_a_card_covers_open_batches_and_released_queues_of_its_tiles_in_every_context() {
    let bed = Bed::with(SoftOptions::new().devices(2).tiles(2));
    let tile = partition(bed.device, UR_DEVICE_PARTITION_BY_AFFINITY_DOMAIN).unwrap()[1];
    let other = make!(Context.pfnCreate(1, &tile, null()));
    let batched = ur_queue_properties_t { flags: UR_QUEUE_FLAG_SUBMISSION_BATCHED, ..Default::default() };
    let (driver, hold) = (&bed.driver, bed.driver.hold_device(bed.driver.sub_device(0, 1)));
    let _elsewhere = bed.driver.hold_device(bed.driver.device(1));
    ok!(Event.pfnRelease(fill(
        bed.queue_on(bed.devices[1], 0),
        make!(USM.pfnHostAlloc(bed.context, null(), null_mut(), 1)),
        1,
        1
    )));
    let queues = [bed.context, other].map(|context| make!(Queue.pfnCreate(context, tile, &batched)));
    let bytes = [bed.context, other].map(|context| make!(USM.pfnHostAlloc(context, null(), null_mut(), 1)));
    for value in 1..=3_u8 {
        for (queue, byte) in queues.into_iter().zip(bytes) {
            ok!(Enqueue.pfnUSMFill(queue, byte, 1, (&raw const value).cast(), 1, 0, null(), null_mut()));
        }
    }
    ok!(Queue.pfnRelease(queues[0]));

    std::thread::scope(|scope| {
        scope.spawn(move || (driver.wait_until_blocked(1), hold.release()));
        ok!(DeviceExp.pfnWaitExp(bed.device));
    });

    // SAFETY: The bytes are host memory, and their commands have finished.
    assert_eq!(bytes.map(|byte| unsafe { byte.cast::<u8>().read() }), [3, 3]);
    ok!(Queue.pfnRelease(queues[1]));
    ok!(Context.pfnRelease(other));
}
