//! Failing drivers and forks. The test bed's drop fails a test that has leaked or breached a rule.

use std::os::unix::net::UnixStream;

use ur_context::level_zero::sys::{ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY, ZE_RESULT_ERROR_UNKNOWN};
use ur_context::{AllocOptions, Context, Error, GrowableBuffer, Place, Result};
use zectx_testkit::drivers::{Monitor, ObjectKind, Peers};
use zectx_testkit::{SoftOptions, TestBed};

use crate::host_import::pages;
use crate::restart::{is_restarted_as, restart, run_to_success};
use crate::{Block, KIB, MIB};

/// Uses every kind of sharing once. The blocks are left to the context's end.
fn share_everything(context: &Context, heap: *mut u8, heap_size: usize) -> Result<()> {
    let [owner, peer] = context.devices() else { unreachable!("the bed has two devices") };
    let pooled = context.allocate(Place::Device(owner), KIB, 0)?.as_ptr();
    let exportable = context.allocate_with(Place::Host, KIB, &AllocOptions::new().with_exportable(true))?.as_ptr();
    let (sender, receiver) = UnixStream::pair().unwrap();
    let mut growable = GrowableBuffer::new(context, owner, 8 * MIB)?;
    growable.resize(3 * MIB)?;
    peer.enable_peer_access(owner)?;
    assert!(owner.free_memory().free > 0);
    // SAFETY: No command and no reference uses any of this memory, and `heap` outlives the call.
    unsafe {
        let export = context.export_ipc(pooled)?;
        export.send(&sender)?;
        let _opened = context.receive_ipc(owner, &receiver)?;
        let _dma_bufs = [context.export_dma_buf(pooled)?, context.export_dma_buf(exportable)?];
        let _imported = context.import_host(heap, heap_size)?;
        peer.disable_peer_access(owner)?;
    }
    growable.resize(MIB)
}

/// Plants a fault at each driver call in turn, and returns how many runs it failed.
fn sweep(plant: impl Fn(&Monitor, u64)) -> usize {
    let mut failed = 0;
    for nth in 1.. {
        let bed = TestBed::soft(SoftOptions::new().devices(2).peers(Peers::All));
        let (heap, context) = (pages(&bed, 1), bed.new_context(bed.devices()));
        let before = bed.monitor().total_calls();
        plant(bed.monitor(), nth);

        let result = share_everything(&context, heap.as_ptr(), heap.size());
        drop(context);

        assert_eq!(bed.monitor().live_objects(), [(ObjectKind::Context, 1)].into(), "call {nth}");
        if bed.monitor().total_calls() - before < nth {
            result.unwrap();
            break;
        }
        failed += usize::from(result.is_err());
    }
    failed
}

#[test]
fn a_failure_of_any_driver_call_leaks_nothing() {
    for result in [ZE_RESULT_ERROR_UNKNOWN, ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY] {
        assert!(sweep(|monitor, nth| monitor.fail_any_call(nth, result)) > 10);
    }
}

#[test]
fn a_device_that_is_lost_at_any_call_leaks_nothing() {
    assert!(sweep(Monitor::lose_device_at) > 10);
}

#[test]
fn a_forked_child_is_refused_and_leaves_the_parents_objects_alone() {
    let test = || {
        let bed = TestBed::soft(SoftOptions::new().devices(2).peers(Peers::All));
        let (context, device, heap) = (bed.context(), bed.device(), pages(&bed, 1));
        let block = Block::new(context, Place::Device(device), KIB);
        let export = block.export();
        let opened = context.open_ipc(device, export.handle()).unwrap();
        let mut growable = GrowableBuffer::new(context, device, 8 * MIB).unwrap();
        growable.resize(MIB).unwrap();
        // SAFETY: No command and no reference uses this memory.
        let others = unsafe { (context.export_dma_buf(block.start), context.import_host(heap.as_ptr(), heap.size())) };
        let calls = bed.monitor().total_calls();

        // SAFETY: No other thread of this process is running, and the child leaves through `_exit`.
        let child = unsafe { libc::fork() };
        if child == 0 {
            let attempts = [
                context.open_ipc(device, export.handle()).map(drop),
                growable.resize(4 * MIB),
                bed.devices()[1].enable_peer_access(device).map(drop),
            ];
            let refused = attempts.iter().all(|attempt| matches!(attempt, Err(Error::Forked)));
            let estimated = device.free_memory().is_estimate();
            drop((opened, export, growable, others));
            // SAFETY: This ends the child without running the parent's destructors.
            unsafe { libc::_exit(i32::from(!(refused && estimated && bed.monitor().total_calls() == calls))) };
        }
        let mut status = -1;
        // SAFETY: The child is ours, and the status is writable.
        unsafe { libc::waitpid(child, &raw mut status, 0) };
        assert_eq!(status, 0);
    };
    if is_restarted_as("parent") {
        return test();
    }
    run_to_success([restart(&test, "parent").spawn().unwrap()]);
}
