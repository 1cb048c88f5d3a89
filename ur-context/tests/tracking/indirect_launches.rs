//! With tracking on, a free waits for a kernel that may follow a pointer, from the moment that the driver has it.

use std::thread;

use ur_context::{AllocOptions, Arg, Command, Launch, Place, Result};
use zectx_testkit::TestBed;
use zectx_testkit::drivers::SoftOptions;

use crate::{kernel, modes, queue_on};

#[test]
fn a_block_that_is_freed_while_a_launch_is_being_appended_outlives_it() -> Result<()> {
    for (options, is_the_launchers_context) in modes().into_iter().flat_map(|mode| [(mode, true), (mode, false)]) {
        let bed = TestBed::soft(SoftOptions::new()).configure(|config| config.with_indirect_access_tracking(true));
        let (queue, kernel) = (queue_on(&bed, 0, options)?, kernel(&bed, "add_one")?);
        kernel.set_indirect_access(true)?;
        let owner = if is_the_launchers_context { bed.context().clone() } else { bed.new_context(bed.devices()) };
        let exclusive = AllocOptions::new().with_exclusive(true);
        let block = owner.allocate_with(Place::Device(bed.device()), 4, &exclusive)?.as_ptr();
        let (hold, appending) = (bed.monitor().hold(), bed.monitor().hold_call("zeCommandListAppendLaunchKernel"));
        let launch = || {
            let args = [Arg::Pointer(bed.context().allocate(Place::Host, 4, 0)?.as_ptr())];
            // SAFETY: The kernel changes one word, which stays allocated until the context ends.
            unsafe { queue.submit(Command::Launch(&Launch::new(&kernel, [1, 1, 1], &args)), &[]) }
        };

        thread::scope(|scope| {
            let launcher = scope.spawn(launch);
            appending.wait_until_entered();
            // SAFETY: Only a kernel with indirect access could still reach the block.
            let freed = unsafe { owner.free(block) }.and_then(|()| owner.trim(0));
            appending.release();
            freed.and(launcher.join().unwrap())
        })?;

        owner.trim(0)?;
        assert!(bed.monitor().allocation_at(block).is_some(), "{options:?}");
        hold.release();
        queue.finish()?;
        owner.trim(0)?;
        assert!(bed.monitor().allocation_at(block).is_none(), "{options:?}");
    }
    Ok(())
}

#[test]
fn a_launch_that_the_driver_refused_keeps_no_block() -> Result<()> {
    let bed = TestBed::soft(SoftOptions::new()).configure(|config| config.with_indirect_access_tracking(true));
    let (queue, kernel) = (queue_on(&bed, 0, modes()[0])?, kernel(&bed, "add_one")?);
    kernel.set_indirect_access(true)?;
    let block = bed.context().allocate(Place::Host, 4, 0)?.as_ptr();
    bed.monitor().fail_call("zeCommandListAppendLaunchKernel", 1, ur_context::level_zero::sys::ZE_RESULT_ERROR_UNKNOWN);

    // SAFETY: The launch is refused, so nothing uses the block.
    unsafe {
        queue.submit(Command::Launch(&Launch::new(&kernel, [1, 1, 1], &[Arg::Pointer(block)])), &[]).unwrap_err();
        bed.context().free(block)?;
    }

    bed.context().trim(0)?;
    assert_eq!(bed.context().reserved_bytes(), 0);
    Ok(())
}
