//! The service thread may be the first to find that work has finished. A caller cannot tell.

use std::sync::{Mutex, mpsc};
use std::time::Duration;

use ur_context::{Command, Place, Queue, Result};
use zectx_testkit::TestBed;
use zectx_testkit::drivers::SoftOptions;

use crate::{kernel, modes, queue_on};

const DESTROY: &str = "zeKernelDestroy";
const SIZE: usize = 4 << 20;

/// Drops a kernel and frees a block behind work, and lets that finish unwatched. The kernel is released first.
fn leave_releases_to_the_service(bed: &TestBed, queue: &Queue) -> Result<()> {
    let (hold, block) = (bed.hold(), queue.allocate(Place::Device(bed.device()), SIZE, 0)?);
    // SAFETY: The block has that size, and only this queue uses it.
    unsafe {
        queue.submit(Command::Fill { dst: block.as_ptr(), pattern: &[1], size: SIZE }, &[])?;
        drop(kernel(bed, "add_one")?);
        queue.free(block.as_ptr())?;
    }
    hold.release();
    Ok(())
}

#[test]
fn a_block_is_back_after_a_finish_or_a_trim_that_the_service_thread_has_overtaken() -> Result<()> {
    for (options, finishes) in modes().into_iter().flat_map(|options| [(options, true), (options, false)]) {
        let bed = TestBed::soft(SoftOptions::new());
        let queue = queue_on(&bed, 0, options)?;
        let ((entered, has_entered), (checked, is_checked)) = (mpsc::channel(), mpsc::channel::<()>());
        let is_checked = Mutex::new(is_checked);
        bed.monitor().before_each_call(move |call| {
            if call == DESTROY {
                entered.send(()).unwrap();
                // Only a caller that does not wait can end this early.
                _ = is_checked.lock().unwrap().recv_timeout(Duration::from_millis(10));
            }
        });
        leave_releases_to_the_service(&bed, &queue)?;
        has_entered.recv().unwrap();

        if finishes {
            queue.finish()?;
            assert_eq!(bed.context().default_pool().place_stats(Place::Device(bed.device())).current.waiting, 0);
        } else {
            assert!(bed.context().trim(0)? >= SIZE);
        }
        drop(checked);
    }
    Ok(())
}

#[test]
fn nobody_waits_for_a_service_thread_that_is_blocked_in_the_driver() -> Result<()> {
    let bed = TestBed::soft(SoftOptions::new());
    let (queue, destroying) = (queue_on(&bed, 0, modes()[0])?, bed.monitor().hold_call(DESTROY));
    leave_releases_to_the_service(&bed, &queue)?;
    destroying.wait_until_entered();

    queue.finish()?;
    assert_eq!(bed.context().trim(0)?, 0);
    Ok(())
}
