use ur_context::FreeMemorySource::{self, Estimate, UsableMemory};
use ur_context::{Device, PhysicalMemory, Place};
use zectx_testkit::drivers::{Hierarchy, Profile, Sysman};
use zectx_testkit::{SoftOptions, TestBed};

use crate::{Block, MIB};

const MEASURED: FreeMemorySource = FreeMemorySource::Sysman;

fn one_gib() -> SoftOptions {
    SoftOptions::new().capacity(1 << 30)
}

fn free_mib(device: &Device) -> (usize, FreeMemorySource) {
    let answer = device.free_memory();
    assert_eq!(answer.is_estimate(), answer.source == Estimate);
    (answer.free / MIB, answer.source)
}

/// The answer while 256 MiB of the first device are allocated.
fn while_in_use(options: SoftOptions) -> (usize, FreeMemorySource) {
    let bed = TestBed::soft(options);
    let _block = Block::new(bed.context(), Place::Device(bed.device()), 256 * MIB);
    free_mib(bed.device())
}

#[test]
fn a_reading_that_ignores_our_own_memory_is_cut_and_marked() {
    assert_eq!(while_in_use(one_gib().sysman(Sysman::AllFree)), (768, Estimate));
}

#[test]
fn a_true_reading_counts_other_processes() {
    assert_eq!(while_in_use(one_gib().used_by_others(512 << 20)), (256, MEASURED));
}

#[test]
fn without_a_sound_reading_the_answer_is_a_marked_estimate() {
    for sysman in [Sysman::Absent, Sysman::NoModules, Sysman::Denied, Sysman::PartlyDenied, Sysman::MoreFreeThanTotal] {
        assert_eq!(while_in_use(one_gib().sysman(sysman).used_by_others(512 << 20)), (768, Estimate), "{sysman:?}");
    }
    assert_eq!(while_in_use(one_gib().profile(Profile::Old)), (768, Estimate));
}

#[test]
fn the_usable_memory_extension_answers_when_sysman_does_not() {
    for sysman in [Sysman::Absent, Sysman::PartlyDenied] {
        let options = one_gib().sysman(sysman).usable_memory_extension(true).used_by_others(512 << 20);
        assert_eq!(while_in_use(options), (256, UsableMemory));
    }
}

#[test]
fn a_full_device_gives_a_measured_zero() {
    assert_eq!(free_mib(TestBed::soft(one_gib().used_by_others(1 << 30)).device()), (0, MEASURED));
}

#[test]
fn a_caller_may_pass_over_the_earlier_sources() {
    let bed = TestBed::soft(one_gib().usable_memory_extension(true));
    for first in [UsableMemory, Estimate] {
        assert_eq!(bed.device().free_memory_from(first).source, first);
    }
    assert_eq!(bed.monitor().calls_to("zesMemoryGetState"), 0);
}

#[test]
fn an_estimate_counts_every_context_and_follows_what_goes_back() {
    let bed = TestBed::soft(one_gib().sysman(Sysman::Absent));
    let (device, other) = (bed.device(), bed.new_context(bed.devices()));
    let held = (
        Block::exclusive(bed.context(), Place::Device(device), 64 * MIB),
        Block::exclusive(&other, Place::Shared(device), 32 * MIB),
        Block::exclusive(&other, Place::Host, 16 * MIB),
        PhysicalMemory::new(&other, device, 8 * MIB).unwrap(),
    );
    assert_eq!(free_mib(device), (1024 - 64 - 32 - 8, Estimate));

    drop(held);
    assert_eq!(free_mib(device), (1024, Estimate));
}

#[test]
fn each_tile_reports_its_own_memory_and_the_card_their_sum() {
    for (sysman, source) in [(Sysman::Truthful, MEASURED), (Sysman::Absent, Estimate)] {
        let bed = TestBed::soft(one_gib().devices(2).tiles(2).sysman(sysman));
        let (card, tiles) = (bed.device(), bed.device().sub_devices());
        let _block = Block::new(bed.context(), Place::Device(&tiles[1]), 128 * MIB);

        let answers = [&tiles[0], &tiles[1], card, &bed.devices()[1]].map(free_mib);

        assert_eq!(answers, [512, 384, 896, 1024].map(|free| (free, source)));
        assert_eq!([&tiles[1], card].map(|device| device.free_memory().total), [512 * MIB, 1024 * MIB]);
    }
}

#[test]
fn tiles_that_appear_as_devices_report_the_same() {
    for hierarchy in [Hierarchy::Flat, Hierarchy::Combined] {
        let bed = TestBed::soft(one_gib().tiles(2).hierarchy(hierarchy));
        let _block = Block::new(bed.context(), Place::Device(&bed.devices()[1]), 128 * MIB);
        assert_eq!(bed.devices().iter().map(free_mib).collect::<Vec<_>>(), [(512, MEASURED), (384, MEASURED)]);
    }
}

#[test]
fn a_card_is_found_under_a_mask_and_by_a_sysman_that_cannot_look_up_uuids() {
    let bed = TestBed::soft(one_gib().devices(3).affinity_mask("2"));
    let _block = Block::new(bed.context(), Place::Device(bed.device()), 128 * MIB);
    assert_eq!(free_mib(bed.device()), (896, MEASURED));

    let unsupported = ur_context::level_zero::sys::ZE_RESULT_ERROR_UNSUPPORTED_FEATURE;
    bed.monitor().fail_every_call("zesDriverGetDeviceByUuidExp", unsupported);
    assert_eq!(free_mib(bed.device()), (896, MEASURED));
}

#[test]
fn no_answer_exceeds_the_total_less_what_is_allocated() {
    let bed = TestBed::new();
    let _block = Block::new(bed.context(), Place::Device(bed.device()), 64 * MIB);
    let answer = bed.device().free_memory();
    assert!(answer.free > 0 && answer.free + 64 * MIB <= answer.total, "{answer:?}");
}
