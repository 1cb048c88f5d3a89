//! IPC handles and dma-bufs, where Intel's driver has pools of its own or takes descriptors itself.

use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;

use ur_context::{AllocOptions, MemoryKind, Place, Result};
use zectx_testkit::TestBed;
use zectx_testkit::drivers::{Card, Release};

use crate::{MIB, on, read, siblings};

/// A block that is a driver allocation of its own, and starts with eight times `byte`.
fn small_allocation(bed: &TestBed, kind: MemoryKind, byte: u8) -> Result<*mut u8> {
    let options = AllocOptions::new().with_exclusive(true);
    filled(bed, bed.context().allocate_with(Place::new(kind, bed.device()), MIB, &options)?.as_ptr(), byte)
}

fn filled(bed: &TestBed, block: *mut u8, byte: u8) -> Result<*mut u8> {
    // SAFETY: Every block here has eight bytes, and the call waits.
    unsafe { bed.context().fill_now(bed.device(), block, &[byte], 8) }.map(|()| block)
}

#[test]
fn a_small_block_lies_at_its_offset_in_its_dma_buf() -> Result<()> {
    let bed = TestBed::soft(on(Card::B580));
    for kind in [MemoryKind::Device, MemoryKind::Host] {
        let neighbour = small_allocation(&bed, kind, 1)?;
        let pooled = bed.context().allocate(Place::new(kind, bed.device()), 64, 0)?.as_ptr();

        for (byte, block) in [(1, neighbour), (2, filled(&bed, pooled, 2)?), (3, small_allocation(&bed, kind, 3)?)] {
            // SAFETY: The test takes no reference to a block's bytes.
            let dma_buf = unsafe { bed.context().export_dma_buf(block) }?;
            // The software driver's dma-bufs are files in memory, which can be read.
            let (file, mut bytes) = (File::from(dma_buf.as_fd().try_clone_to_owned().unwrap()), [0; 8]);
            file.read_exact_at(&mut bytes, dma_buf.offset() as u64).unwrap();
            assert_eq!(bytes, [byte; 8]);
        }
    }
    Ok(())
}

#[test]
fn an_export_outlasts_the_freeing_of_another_small_allocation() -> Result<()> {
    let bed = TestBed::soft(on(Card::B580));
    let (neighbour, pooled) = (small_allocation(&bed, MemoryKind::Device, 1)?, crate::on_device(&bed, 64)?);
    // SAFETY: The test takes no reference to a block's bytes.
    let export = unsafe { bed.context().export_ipc(filled(&bed, pooled, 2)?) }?;

    // SAFETY: Nothing uses the block.
    unsafe { bed.context().free(neighbour) }?;
    bed.context().trim(0)?;

    let importer = TestBed::soft(on(Card::B580));
    let opened = importer.context().open_ipc(importer.device(), export.handle())?;
    assert_eq!(read(&importer, importer.device(), opened.as_ptr())?, [2; 8]);
    Ok(())
}

#[test]
fn a_block_that_came_over_a_socket_opens_on_a_release_that_fetches_descriptors_itself() {
    let bed = || TestBed::soft(on(Card::B580).release(Release::V26_09));
    siblings::run(
        |link| {
            let bed = bed();
            let block = filled(&bed, crate::on_device(&bed, 4 * MIB).unwrap(), 7).unwrap();
            // The importer's number for the descriptor then names another file here.
            let _others: Vec<_> = (0..16).map(|_| tempfile::tempfile().unwrap()).collect();
            // SAFETY: The test takes no reference to a block's bytes.
            let export = unsafe { bed.context().export_ipc(block) }.unwrap();
            export.send(&link.0).unwrap();
            link.wait();
        },
        |link| {
            let bed = bed();
            let opened = bed.context().receive_ipc(bed.device(), &link.0).unwrap();
            assert_eq!(read(&bed, bed.device(), opened.as_ptr()).unwrap(), [7; 8]);
            link.signal();
        },
    );
}
