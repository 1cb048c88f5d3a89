//! The remedies for two tiles also hold on a list that the caller has.

use ur_context::level_zero::{CommandList, QueueDescriptor};
use ur_context::{Command, NativeQueue, Ownership, Queue, QueueOptions, Result};
use zectx_testkit::TestBed;
use zectx_testkit::drivers::Card;

use crate::{fill, on, on_device, queue, read};

#[test]
fn a_heap_copy_goes_to_a_copy_engine_although_the_caller_has_the_list() -> Result<()> {
    let bed = TestBed::soft(on(Card::Max1550));
    let (queue, dst, heap) = (queue(&bed, QueueOptions::new())?, on_device(&bed, 8)?, vec![5; 8]);
    queue.native()?;

    // SAFETY: Both ends have eight bytes, and the call waits.
    unsafe { queue.submit_with_event(Command::Copy { dst, src: heap.as_ptr(), size: 8 }, &[]) }?.wait()?;

    assert!(bed.monitor().lists().iter().any(|list| list.ordinal != 0));
    assert_eq!(read(&bed, bed.device(), dst)?, [5; 8]);
    Ok(())
}

/// If the list is in order, it makes plain events counter-based, which could then read as complete on another queue.
#[test]
fn a_callers_list_shares_no_events_with_the_queues_of_two_tiles() -> Result<()> {
    let (bed, options) = (TestBed::soft(on(Card::Max1550)), QueueOptions::new());
    let list = CommandList::immediate(bed.context().native(), bed.device().native(), &QueueDescriptor::default())?;
    let handle = NativeQueue::Immediate(list.raw());
    // SAFETY: The list outlives the queue.
    let adopted = unsafe { Queue::adopt(bed.context(), bed.device(), handle, Ownership::Borrowed, &options) }?;
    let pool_for = |queue: &Queue| -> Result<_> {
        let event = fill(queue, on_device(&bed, 8)?, 1, &[])?;
        Ok(bed.monitor().pool_of(event.native()?).unwrap().handle)
    };

    assert_ne!(pool_for(&adopted)?, pool_for(&queue(&bed, options)?)?);
    Ok(())
}
