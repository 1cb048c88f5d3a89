//! The driver runs out of device memory for its own use, while the pools have some idle.

use ur_context::level_zero::sys::ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY;
use ur_context::{Arg, Command, ErrorKind, Kernel, Launch, Module, Place, Queue, QueueOptions, Result, Submission};
use zectx_testkit::TestBed;
use zectx_testkit::drivers::SoftOptions;

use crate::MIB;

/// Makes 3 through a fill, a copy, a launch and a graph.
fn work(bed: &TestBed, submission: Submission, [first, second]: [*mut u8; 2]) -> Result<u32> {
    let queue = Queue::new(bed.context(), bed.device(), &QueueOptions::new().with_submission(submission))?;
    // SAFETY: The module is the driver's own. Both blocks have four bytes of host memory, and the queue is in order.
    unsafe {
        let kernel = Kernel::new(&Module::new(bed.context(), bed.device(), &bed.test_kernels())?, "add_one")?;
        let args = [Arg::Pointer(second)];
        let add_one = Launch::new(&kernel, [1; 3], &args);
        // The second time, the lane is open and takes them by its shortcut.
        for _ in 0..2 {
            queue.submit(Command::Fill { dst: first, pattern: &1_u32.to_ne_bytes(), size: 4 }, &[])?;
            queue.submit(Command::Copy { dst: second, src: first, size: 4 }, &[])?;
            queue.submit_with_event(Command::Launch(&add_one), &[])?.wait()?;
        }
        queue.capture(|queue| queue.launch(&add_one))?.replay(&queue)?;
        queue.finish().map(|()| second.cast::<u32>().read())
    }
}

#[test]
fn the_call_is_made_again_once_that_has_gone_back_and_fails_if_there_is_none() -> Result<()> {
    let calls = [
        (Submission::Immediate, "zeModuleCreate", 1),
        (Submission::Immediate, "zeKernelCreate", 1),
        (Submission::Immediate, "zeCommandListCreateImmediate", 1),
        (Submission::Immediate, "zeEventPoolCreate", 1),
        (Submission::Immediate, "zeCommandListAppendMemoryFill", 2),
        (Submission::Immediate, "zeCommandListAppendMemoryCopy", 2),
        (Submission::Immediate, "zeCommandListAppendLaunchKernel", 3),
        (Submission::Immediate, "zeCommandListCreate", 1),
        (Submission::Immediate, "zeCommandListImmediateAppendCommandListsExp", 1),
        (Submission::Batched, "zeCommandListAppendMemoryCopy", 2),
        (Submission::Batched, "zeCommandListCreate", 1),
    ];
    for (submission, call, nth) in
        calls.into_iter().flat_map(|(how, call, most)| (1..=most).map(move |n| (how, call, n)))
    {
        for has_idle in [true, false] {
            println!("{submission:?}: {call} {nth}, with idle memory: {has_idle}");
            let bed = TestBed::soft(SoftOptions::new()).configure(|config| config.with_decay(None));
            let (context, place) = (bed.context(), Place::Device(bed.device()));
            let blocks = [context.allocate(Place::Host, 4, 0)?.as_ptr(), context.allocate(Place::Host, 4, 0)?.as_ptr()];
            if has_idle {
                // SAFETY: Nothing uses the block.
                unsafe { context.free(context.allocate(place, 10 * MIB, 0)?.as_ptr()) }?;
            }
            bed.monitor().fail_call(call, nth, ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY);

            let outcome = work(&bed, submission, blocks).map_err(|error| error.kind());

            assert_eq!(outcome, if has_idle { Ok(3) } else { Err(ErrorKind::OutOfDeviceMemory) });
            assert_eq!(context.memory_stats().of(place).current.reserved, 0);
        }
    }
    Ok(())
}
