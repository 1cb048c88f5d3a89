use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;

use ur_context::{AllocOptions, DmaBuf, ErrorKind, MemoryKind, Place};
use zectx_testkit::drivers::ObjectKind;
use zectx_testkit::{SoftOptions, TestBed};

use crate::{Block, KIB, MIB, fill};

fn export(block: &Block, from: usize) -> ur_context::Result<DmaBuf> {
    // SAFETY: The tests take no reference to a block's bytes.
    unsafe { block.context.export_dma_buf(block.start.wrapping_add(from)) }
}

/// The software driver's dma-bufs are files in memory, which can be read.
fn byte_at(dma_buf: &DmaBuf) -> u8 {
    let (file, mut byte) = (File::from(dma_buf.as_fd().try_clone_to_owned().unwrap()), [0]);
    file.read_exact_at(&mut byte, dma_buf.offset() as u64).unwrap();
    byte[0]
}

#[test]
fn base_size_and_offset_place_the_block_in_its_dma_buf() {
    let bed = TestBed::soft(SoftOptions::new());
    let (context, device) = (bed.context(), bed.device());
    for kind in [MemoryKind::Host, MemoryKind::Device] {
        for options in [AllocOptions::new(), AllocOptions::new().with_exportable(true)] {
            let blocks = [(); 2].map(|()| Block::with(context, Place::new(kind, device), KIB, &options));
            (1..).zip(&blocks).for_each(|(byte, block)| fill(context, device, block.start, KIB, byte));

            for (byte, block) in (1..).zip(&blocks) {
                let dma_buf = export(block, 8).unwrap();
                let allocation = bed.monitor().allocation_at(block.start).unwrap();
                assert_eq!((dma_buf.base().addr().get(), dma_buf.size()), (allocation.base, allocation.size));
                assert_eq!(allocation.base + dma_buf.offset(), block.start.addr() + 8);
                assert_eq!(byte_at(&dma_buf), byte);
            }
        }
    }
}

#[test]
fn an_exportable_block_can_be_exported_again_after_a_descriptor_is_closed() {
    let bed = TestBed::new();
    let block =
        Block::with(bed.context(), Place::Device(bed.device()), 2 * MIB, &AllocOptions::new().with_exportable(true));
    let inode = || rustix::fs::fstat(export(&block, 0).unwrap()).unwrap().st_ino;
    assert_eq!(inode(), inode());
}

#[test]
fn the_allocation_stays_while_its_dma_buf_does() {
    let bed = TestBed::controlled();
    let dma_buf = export(&Block::new(bed.context(), Place::Device(bed.device()), KIB), 0).unwrap();
    assert_eq!(bed.context().trim(0).unwrap(), 0);

    drop(dma_buf);
    bed.context().trim(0).unwrap();
    bed.if_monitored(|monitor| assert_eq!(monitor.live(ObjectKind::Allocation), 0));
}

#[test]
fn shared_memory_has_no_dma_buf() {
    let bed = TestBed::new();
    let block = Block::new(bed.context(), Place::Shared(bed.device()), KIB);
    assert_eq!(export(&block, 0).unwrap_err().kind(), ErrorKind::Unsupported);
}
