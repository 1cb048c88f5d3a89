//! An event of Intel's driver points at the immediate list that signalled it, until the host has seen it signalled.

use ur_context::level_zero::{CommandList, QueueDescriptor};
use ur_context::{Event, NativeQueue, Ownership, Queue, QueueOptions, Result};
use zectx_testkit::TestBed;
use zectx_testkit::drivers::{Card, ObjectKind};

use crate::{fill, in_each_mode, on, on_device, queue};

const CARDS: &[Card] = &[Card::A770, Card::B580, Card::Lnl];

/// Leaves finished events of which the host has looked at none. Half of them have gone back for reuse.
fn unseen_events(queue: &Queue, block: *mut u8, count: usize) -> Result<Vec<Event>> {
    let mut events = Vec::new();
    for _ in 0..count {
        events.push(fill(queue, block, 1, events.last().map(std::slice::from_ref).unwrap_or_default())?);
    }
    queue.finish()?;
    Ok(events.into_iter().step_by(2).collect())
}

fn wait_and_reuse(bed: &TestBed, options: QueueOptions, events: Vec<Event>, block: *mut u8) -> Result<()> {
    events.iter().try_for_each(Event::wait)?;
    unseen_events(&queue(bed, options)?, block, 2 * events.len())?;
    assert_eq!(bed.monitor().breaches(), []);
    Ok(())
}

#[test]
fn events_outlive_the_lists_of_a_burst_of_queues() {
    in_each_mode(CARDS, |card, options| {
        let bed = TestBed::soft(on(card));
        let (queues, block) = ((0..90).map(|_| queue(&bed, options)).collect::<Result<Vec<_>>>()?, on_device(&bed, 8)?);
        let events = queues.iter().map(|queue| unseen_events(queue, block, 4)).collect::<Result<Vec<_>>>()?.concat();

        drop(queues);
        bed.context().trim(0)?;

        assert!(bed.monitor().live(ObjectKind::ImmediateList) < 90);
        wait_and_reuse(&bed, options, events, block)
    });
}

#[test]
fn a_burst_of_events_outlives_a_callers_list() -> Result<()> {
    for &card in CARDS {
        let (bed, options) = (TestBed::soft(on(card)), QueueOptions::new());
        let list = CommandList::immediate(bed.context().native(), bed.device().native(), &QueueDescriptor::default())?;
        let (handle, block) = (NativeQueue::Immediate(list.raw()), on_device(&bed, 8)?);
        // SAFETY: The list outlives the queue.
        let adopted = unsafe { Queue::adopt(bed.context(), bed.device(), handle, Ownership::Borrowed, &options) }?;
        let events = unseen_events(&adopted, block, 1500)?;
        bed.context().trim(0)?;

        drop(adopted);
        drop(list);

        wait_and_reuse(&bed, options, events, block)?;
    }
    Ok(())
}
