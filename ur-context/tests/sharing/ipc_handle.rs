//! The byte form of a handle.

use std::os::fd::AsRawFd;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use ur_context::{ErrorKind, IpcHandle, Place};
use zectx_testkit::TestBed;

use crate::{Block, KIB};

#[test]
fn the_bytes_start_with_the_process_id_and_the_descriptor_and_read_back() {
    let bed = TestBed::new();
    let block = Block::new(bed.context(), Place::Device(bed.device()), KIB);
    let export = block.export();
    let bytes = export.handle().to_bytes();

    assert_eq!(bytes[..8], [std::process::id().to_ne_bytes(), export.descriptor().as_raw_fd().to_ne_bytes()].concat());
    assert_eq!(&IpcHandle::from_bytes(&bytes).unwrap(), export.handle());
    for wrong in [&[][..], &bytes[..68], &bytes[1..], &[&bytes[..], &[0]].concat(), &[0; IpcHandle::SIZE]] {
        assert_eq!(IpcHandle::from_bytes(wrong).unwrap_err().kind(), ErrorKind::InvalidInput);
    }
}

#[test]
fn damaged_bytes_are_refused_or_open_within_the_exported_allocation() {
    let bed = TestBed::controlled();
    let block = Block::new(bed.context(), Place::Device(bed.device()), KIB);
    let export = block.export();
    let config = Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    // The driver's own bytes are for it to judge, and a damaged process id would name a stranger.
    let damage = prop::collection::vec((68..IpcHandle::SIZE, any::<u8>()), 1..4);

    let outcome = TestRunner::new(config).run(&damage, |damage| {
        let mut bytes = export.handle().to_bytes();
        damage.into_iter().for_each(|(index, byte)| bytes[index] = byte);
        let Ok(handle) = IpcHandle::from_bytes(&bytes) else { return Ok(()) };
        prop_assert_eq!(handle.to_bytes(), bytes);
        if let Ok(memory) = bed.context().open_ipc_with(bed.device(), &handle, export.descriptor()) {
            let (base, size) = bed.context().native().address_range(memory.as_ptr()).unwrap();
            prop_assert!(memory.as_ptr().addr() + memory.size() <= base.addr() + size);
        }
        bed.context().trim(0).unwrap();
        Ok(())
    });

    outcome.unwrap();
}
