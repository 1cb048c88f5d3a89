use std::thread;

use ur_context::level_zero::sys::ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY;
use ur_context::{Device, ErrorKind, GrowableBuffer, Place};
use zectx_testkit::drivers::Peers;
use zectx_testkit::{MemoryType, SoftOptions, TestBed};

use crate::residency::resident_on;
use crate::{Block, KIB, MIB, fill, holds};

/// Three devices, of which the first two are linked.
fn linked_pair() -> (TestBed, [Device; 3]) {
    let bed = TestBed::soft(SoftOptions::new().devices(3).peers(Peers::Pairs(vec![(0, 1)])));
    let devices = bed.devices().to_vec().try_into().unwrap();
    (bed, devices)
}

fn disable(accessor: &Device, owner: &Device) -> ur_context::Result<bool> {
    // SAFETY: Every command in these tests is waited for.
    unsafe { accessor.disable_peer_access(owner) }
}

#[test]
fn a_grant_covers_live_cached_and_future_memory_in_one_direction_until_it_is_withdrawn() {
    for size in [KIB, 8 * MIB, 40 * MIB] {
        let (bed, [owner, accessor, _]) = linked_pair();
        let block_of = |device| Block::new(bed.context(), Place::Device(device), size);
        let (live, theirs) = (block_of(&owner), block_of(&accessor));
        drop(block_of(&owner));

        assert!(accessor.enable_peer_access(&owner).unwrap());
        let blocks = [live, block_of(&owner), block_of(&owner)];
        for (byte, block) in (1..).zip(&blocks) {
            fill(bed.context(), &owner, block.start, KIB, byte);
            assert_eq!(resident_on(&bed, block.start), [0, 1]);
            assert!(holds(bed.context(), &accessor, block.start, KIB, byte));
        }
        assert_eq!(resident_on(&bed, theirs.start), [1]);

        assert!(disable(&accessor, &owner).unwrap());
        for (byte, block) in (1..).zip(&blocks) {
            assert_eq!(resident_on(&bed, block.start), [0]);
            assert!(holds(bed.context(), &owner, block.start, KIB, byte));
        }
    }
}

#[test]
fn a_grant_covers_every_context_that_has_both_devices() {
    let (bed, [owner, accessor, _]) = linked_pair();
    let block_in = |devices| Block::new(&bed.new_context(devices), Place::Device(&owner), KIB);
    let (earlier, alone) = (block_in(bed.devices()), block_in(&bed.devices()[..1]));

    accessor.enable_peer_access(&owner).unwrap();

    let later = block_in(bed.devices());
    assert_eq!([earlier, later, alone].map(|block| resident_on(&bed, block.start)), [&[0, 1][..], &[0, 1], &[0]]);
}

#[test]
fn a_grant_covers_mapped_memory() {
    let (bed, [owner, accessor, _]) = linked_pair();
    let mut buffer = GrowableBuffer::new(bed.context(), &owner, 8 * MIB).unwrap();
    buffer.resize(MIB).unwrap();
    accessor.enable_peer_access(&owner).unwrap();
    buffer.resize(3 * MIB).unwrap();
    assert_eq!([0, 2 * MIB].map(|offset| resident_on(&bed, buffer.as_ptr().wrapping_add(offset))), [[0, 1]; 2]);
}

#[test]
fn repeating_a_grant_or_a_withdrawal_says_that_nothing_changed() {
    let (_bed, [owner, accessor, _]) = linked_pair();
    assert_eq!([(); 2].map(|()| accessor.enable_peer_access(&owner).unwrap()), [true, false]);
    assert_eq!([(); 2].map(|()| disable(&accessor, &owner).unwrap()), [true, false]);
}

#[test]
fn a_withdrawal_keeps_the_residency_that_the_settings_ask_for() {
    let (bed, [owner, accessor, _]) = linked_pair();
    let bed = bed.configure(|config| config.with_vars([("UR_L0_USM_RESIDENT", "0x002")]).unwrap());
    let block = Block::new(bed.context(), Place::Device(&owner), KIB);
    accessor.enable_peer_access(&owner).unwrap();
    disable(&accessor, &owner).unwrap();
    assert_eq!(resident_on(&bed, block.start), [0, 1]);
}

#[test]
fn a_pair_that_cannot_be_connected_is_refused_and_changes_nothing() {
    let (bed, [owner, _, stranger]) = linked_pair();
    let block = Block::new(bed.context(), Place::Device(&owner), KIB);
    let elsewhere = TestBed::soft(SoftOptions::new().devices(2));

    assert!(!stranger.can_access_peer(&owner).unwrap() && owner.can_access_peer(&owner).unwrap());
    assert_eq!(stranger.enable_peer_access(&owner).unwrap_err().kind(), ErrorKind::Unsupported);
    for wrong in [&owner, &elsewhere.devices()[1]] {
        assert_eq!(wrong.enable_peer_access(&owner).unwrap_err().kind(), ErrorKind::InvalidInput);
    }
    assert_eq!(resident_on(&bed, block.start), [0]);
    assert!(!disable(&stranger, &owner).unwrap());
}

#[test]
fn a_change_that_fails_half_way_is_undone() {
    let (bed, [owner, accessor, _]) = linked_pair();
    let blocks = [(); 3].map(|()| Block::exclusive(bed.context(), Place::Device(&owner), KIB));
    let residency = || blocks.each_ref().map(|block| resident_on(&bed, block.start));

    bed.monitor().fail_call("zeContextMakeMemoryResident", 3, ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY);
    assert_eq!(accessor.enable_peer_access(&owner).unwrap_err().kind(), ErrorKind::OutOfDeviceMemory);
    assert_eq!(residency(), [[0]; 3]);

    assert!(accessor.enable_peer_access(&owner).unwrap());
    bed.monitor().fail_call("zeContextEvictMemory", 3, ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY);
    assert!(disable(&accessor, &owner).is_err());
    assert_eq!(residency(), [[0, 1]; 3]);
}

#[test]
fn a_grant_during_an_allocation_covers_that_allocation() {
    let (bed, [owner, accessor, _]) = linked_pair();
    let (context, hold) = (bed.context(), bed.monitor().hold_call("zeContextMakeMemoryResident"));
    thread::scope(|scope| {
        scope.spawn(|| assert_eq!(resident_on(&bed, Block::new(context, Place::Device(&owner), KIB).start), [0, 1]));
        hold.wait_until_entered();
        accessor.enable_peer_access(&owner).unwrap();
        hold.release();
    });
}

#[test]
fn a_copy_between_any_two_devices_works_without_a_grant() {
    let (bed, _) = linked_pair();
    for memory in [MemoryType::Device, MemoryType::Shared] {
        for (from, to) in [(0, 1), (0, 2), (2, 0)] {
            let (mut source, mut destination) = (bed.buffer(memory, from, MIB), bed.buffer(memory, to, MIB));
            source.fill(7).unwrap();
            destination.copy_from(&source).unwrap();
            for device in bed.devices() {
                assert!(holds(bed.context(), device, destination.as_ptr(), MIB, 7));
            }
        }
    }
}

#[test]
fn a_copy_reaches_an_opened_block_of_an_unlinked_device() {
    let (bed, [owner, _, stranger]) = linked_pair();
    let block = Block::new(bed.context(), Place::Device(&owner), KIB);
    fill(bed.context(), &owner, block.start, KIB, 5);
    let export = block.export();
    let memory = bed.context().open_ipc(&owner, export.handle()).unwrap();
    assert!(holds(bed.context(), &stranger, memory.as_ptr(), KIB, 5));
}

#[test]
fn a_card_and_its_tiles_copy_each_others_memory() {
    let bed = TestBed::soft(SoftOptions::new().tiles(2));
    let family = [vec![bed.device().clone()], bed.device().sub_devices()].concat();
    for (byte, owner) in (1..).zip(&family) {
        let block = Block::new(bed.context(), Place::Device(owner), KIB);
        fill(bed.context(), owner, block.start, KIB, byte);
        assert!(family.iter().all(|reader| holds(bed.context(), reader, block.start, KIB, byte)));
    }
}

#[test]
fn access_ends_although_the_driver_does_not_find_the_memory_to_evict() {
    let (bed, [owner, accessor, _]) = linked_pair();
    let _block = Block::new(bed.context(), Place::Device(&owner), KIB);
    assert!(accessor.enable_peer_access(&owner).unwrap());
    bed.monitor().fail_call("zeContextEvictMemory", 1, level_zero::sys::ZE_RESULT_ERROR_INVALID_ARGUMENT);

    assert!(disable(&accessor, &owner).unwrap());

    assert!(accessor.enable_peer_access(&owner).unwrap());
}
