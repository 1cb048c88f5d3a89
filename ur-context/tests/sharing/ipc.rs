//! Exports and opened handles within one process.

use std::io::Write;
use std::os::unix::net::UnixStream;

use ur_context::{Error, ErrorKind, IpcHandle, MemoryKind, Place};
use zectx_testkit::drivers::ObjectKind;
use zectx_testkit::{SoftOptions, TestBed};

use crate::{Block, KIB, MIB, fill, holds};

#[test]
fn an_opened_block_is_that_block_and_not_its_allocation() {
    let bed = TestBed::controlled();
    let (context, device) = (bed.context(), bed.device());
    assert!(context.supports_ipc());
    for kind in [MemoryKind::Host, MemoryKind::Device] {
        for size in [100, 64 * KIB, 3 * MIB] {
            let blocks = [(); 2].map(|()| Block::new(context, Place::new(kind, device), size));
            (1..).zip(&blocks).for_each(|(byte, block)| fill(context, device, block.start, size, byte));
            let exports = blocks.each_ref().map(Block::export);

            for (byte, export) in (1..).zip(&exports) {
                let memory = context.open_ipc(device, export.handle()).unwrap();
                let info = context.block_info(memory.as_ptr().wrapping_add(size - 1)).unwrap();
                assert_eq!((info.base.as_ptr(), info.size, info.kind), (memory.as_ptr(), size, kind));
                assert!(holds(context, device, memory.as_ptr(), size, byte));
            }
        }
    }
}

#[test]
fn an_export_from_inside_a_block_reaches_to_its_end() {
    let bed = TestBed::new();
    let block = Block::new(bed.context(), Place::Device(bed.device()), KIB);
    // SAFETY: Nobody opens it.
    let tail = unsafe { bed.context().export_ipc(block.start.wrapping_add(24)) }.unwrap();
    assert_eq!((tail.handle().size(), tail.handle().offset()), (1000, block.export().handle().offset() + 24));
}

#[test]
fn an_allocation_and_its_handle_stay_until_the_last_export_ends() {
    let bed = TestBed::soft(SoftOptions::new());
    let live = || [ObjectKind::Allocation, ObjectKind::IpcExport].map(|kind| bed.monitor().live(kind));
    for (make, size) in [(Block::new as fn(_, _, _) -> _, KIB), (Block::new, 4 * MIB), (Block::exclusive, KIB)] {
        let block = make(bed.context(), Place::Device(bed.device()), size);
        let (first, second) = (block.export(), block.export());
        drop((block, first));
        bed.context().trim(0).unwrap();
        assert_eq!(live(), [1, 1]);

        drop(second);
        bed.context().trim(0).unwrap();
        assert_eq!(live(), [0, 0]);
    }
}

#[test]
fn exports_and_opens_from_many_threads_keep_exact_counts() {
    let bed = TestBed::controlled();
    let (context, device) = (bed.context(), bed.device());
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                for _ in 0..100 {
                    let block = Block::new(context, Place::Device(device), KIB);
                    drop(context.open_ipc(device, block.export().handle()).unwrap());
                }
            });
        }
    });
    bed.if_monitored(|monitor| {
        assert_eq!([ObjectKind::IpcExport, ObjectKind::IpcMapping].map(|kind| monitor.live(kind)), [0, 0])
    });
}

#[test]
fn exports_and_opened_blocks_may_outlive_their_context_handle() {
    let bed = TestBed::soft(SoftOptions::new());
    let context = bed.new_context(bed.devices());
    let block = Block::new(&context, Place::Device(bed.device()), KIB);
    let export = block.export();
    let memory = context.open_ipc(bed.device(), export.handle()).unwrap();
    drop((context, block));
    assert_eq!(bed.monitor().live(ObjectKind::Context), 1);

    drop((export, memory));
    assert_eq!(bed.monitor().live(ObjectKind::Context), 0);
}

#[test]
fn only_a_live_host_or_device_block_can_be_exported() {
    let bed = TestBed::new();
    let (context, device) = (bed.context(), bed.device());
    let shared = Block::new(context, Place::Shared(device), KIB);
    let freed = Block::new(context, Place::Device(device), KIB).start;
    // SAFETY: Nothing is exported.
    let refusal = |start: *const u8| unsafe { context.export_ipc(start) }.unwrap_err();

    assert_eq!(refusal(shared.start).kind(), ErrorKind::Unsupported);
    for start in [freed.cast_const(), std::ptr::null(), b"heap".as_ptr()] {
        assert!(matches!(refusal(start), Error::InvalidPointer { .. }));
    }
}

#[test]
fn a_handle_whose_descriptor_now_means_another_allocation_is_refused() {
    let bed = TestBed::soft(SoftOptions::new());
    let block = || Block::exclusive(bed.context(), Place::Device(bed.device()), MIB);
    let stale = *block().export().handle();
    let successor = block();
    let export = successor.export();

    let by_number = bed.context().open_ipc(bed.device(), &stale);
    let by_descriptor = bed.context().open_ipc_with(bed.device(), &stale, export.descriptor());

    assert!([by_number, by_descriptor].into_iter().all(|opened| opened.unwrap_err().to_string().contains("ended")));
    assert_eq!(bed.monitor().calls_to("zeMemOpenIpcHandle"), 0);
}

#[test]
fn an_opened_block_cannot_be_freed_or_opened_for_a_foreign_device() {
    let bed = TestBed::soft(SoftOptions::new().devices(2));
    let context = bed.new_context(&bed.devices()[..1]);
    let block = Block::new(&context, Place::Device(bed.device()), KIB);
    let export = block.export();
    let memory = context.open_ipc(bed.device(), export.handle()).unwrap();

    // SAFETY: The free is refused.
    assert!(matches!(unsafe { context.free(memory.as_ptr()) }, Err(Error::InvalidPointer { .. })));
    assert!(matches!(context.open_ipc(&bed.devices()[1], export.handle()), Err(Error::InvalidDevice { .. })));
}

#[test]
fn a_message_that_is_not_a_whole_export_is_an_error() {
    let bed = TestBed::controlled();
    let block = Block::new(bed.context(), Place::Device(bed.device()), KIB);
    let export = block.export();
    let bytes = export.handle().to_bytes();
    let cases = [(&bytes[..], "without a descriptor"), (&bytes[..10], "reset"), (&[1; IpcHandle::SIZE], "zectx")];
    for (message, cause) in cases {
        let (mut sender, receiver) = UnixStream::pair().unwrap();
        sender.write_all(message).unwrap();
        sender.shutdown(std::net::Shutdown::Both).unwrap();

        let error = bed.context().receive_ipc(bed.device(), &receiver).unwrap_err();

        assert!(error.to_string().contains(cause), "{error}");
        assert!(matches!(export.send(&receiver), Err(Error::System { errno: libc::EPIPE, .. })));
    }
}
