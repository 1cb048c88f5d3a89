//! Queues whose list the caller has, since it has asked for the handle.

use ur_context::level_zero::{CommandList, Events};
use ur_context::{NativeQueue, Ownership, Place, Queue};
use zectx_testkit::TestBed;

use crate::rig::*;
use crate::support::*;

/// The list of an immediate queue, for the caller's own commands.
fn list_of(queue: &Queue) -> CommandList {
    let NativeQueue::Immediate(list) = queue.native().unwrap() else { panic!("{queue:?} is immediate") };
    // SAFETY: Each test keeps its queue for longer.
    unsafe { CommandList::adopt(queue.context().native(), list, Ownership::Borrowed) }
}

#[test]
fn heap_copies_keep_their_place_among_the_callers_commands() {
    const SIZE: usize = 64 << 10;
    let bed = TestBed::controlled();
    let (queue, blocks) = (queue(&bed, queue_kinds()[0]), [0; 2].map(|_| device_bytes(&bed, 0, SIZE)));
    let list = list_of(&queue);
    for round in 1..=20 {
        let (mut sent, mut received) = (vec![round; SIZE], vec![0; SIZE]);
        let [source, target] = [&mut sent, &mut received].map(|heap| Bytes { start: heap.as_mut_ptr(), size: SIZE });

        queue.run(blocks[0].copy_from(source));
        // SAFETY: Both blocks have the size, and no other thread appends. The barrier orders a list that is not in order.
        unsafe {
            list.appender().barrier(Events::NONE).unwrap();
            list.appender().copy(blocks[1].start, blocks[0].start, SIZE, Events::NONE).unwrap();
        }
        queue.track(target.copy_from(blocks[1]), &[]).wait().unwrap();

        assert!(received == sent, "round {round}");
    }
}

#[test]
fn a_block_that_is_freed_in_order_waits_for_the_callers_commands() {
    let bed = TestBed::controlled();
    let (queue, place) = (queue(&bed, queue_kinds()[0]), Place::Device(bed.device()));
    let (list, block) = (list_of(&queue), queue.allocate(place, 4096, 0).unwrap());
    queue.finish().unwrap();
    let hold = bed.hold();

    // SAFETY: The block has that size, and its only use is on the queue's list.
    unsafe {
        list.appender().fill(block.as_ptr(), &[7], 4096, Events::NONE).unwrap();
        queue.free(block.as_ptr()).unwrap();
    }

    assert_ne!(bed.context().allocate(place, 4096, 0).unwrap(), block);
    drop(hold);
    queue.finish().unwrap();
}
