//! The steps about order: events, host tasks and the queue modes. Data is relayed through a chain of buffers, and
//! arrives only if no link of the chain ran early.

use std::slice;
use std::sync::mpsc;

use anyhow::{Context as _, Result, ensure};
use ur_context::level_zero::Priority;
use ur_context::{Event, EventStatus, Order, Queue, QueueOptions, Submission};
use zectx_testkit::MemoryType::{Device, RegHost};
use zectx_testkit::TestBuffer;

use super::bed::{Bed, compare, copy, finish};

/// Small copies stay on the compute engine, and large ones go to a copy engine.
const SIZES: [usize; 2] = [256, 1 << 20];

/// Pinned memory with data, some device memory on each device in turn, and pinned memory again.
struct Relay {
    data: Vec<u8>,
    buffers: Vec<TestBuffer>,
}

impl Relay {
    fn new(bed: &mut Bed<'_>, size: usize, stops: usize) -> Result<Self> {
        let (data, stale) = (bed.data(size), bed.data(size));
        let mut buffers = vec![bed.buffer(RegHost, &data)?];
        for device in [&bed.device, &bed.owner].into_iter().cycle().take(stops) {
            buffers.push(bed.buffer_on(device, Device, &stale)?);
        }
        buffers.push(bed.buffer(RegHost, &stale)?);
        Ok(Self { data, buffers })
    }

    fn legs(&self) -> std::ops::Range<usize> {
        0..self.buffers.len() - 1
    }

    /// # Safety
    ///
    /// The queue is finished before the relay is dropped.
    unsafe fn submit(&self, leg: usize, queue: &Queue, waits: &[Event]) -> Result<Event> {
        // SAFETY: The buffers have one size, and the caller keeps them.
        Ok(unsafe { queue.submit_with_event(copy(&self.buffers[leg + 1], &self.buffers[leg]), waits) }?)
    }

    /// Submits each leg to the next of `queues`, to wait for the leg before, and gives the last event.
    ///
    /// # Safety
    ///
    /// As for [`Self::submit`].
    unsafe fn submit_chained(&self, queues: &[&Queue]) -> Result<Event> {
        let mut last = None;
        for (leg, queue) in self.legs().zip(queues.iter().cycle()) {
            // SAFETY: By the caller's promise.
            last = Some(unsafe { self.submit(leg, queue, last.as_slice()) }?);
        }
        last.context("a relay has a leg")
    }

    /// Reads the end of the chain with no help from the device.
    fn check(&self) -> Result<()> {
        compare(self.buffers[self.buffers.len() - 1].host(), &self.data)
    }
}

pub(super) fn events(bed: &mut Bed<'_>) -> Result<()> {
    let (ours, theirs) = (bed.queue(QueueOptions::new())?, bed.owners_queue()?);
    let queues = [&ours, &theirs];
    for size in SIZES {
        for way in ["a wait", "polling", "a callback"] {
            bed.doing(format_args!("relaying {size} bytes between two queues, until {way} shows the end"))?;
            let relay = Relay::new(bed, size, 4)?;
            // SAFETY: The queues are finished here.
            let last = unsafe { relay.submit_chained(&queues) };
            finish(&queues, last.and_then(|last| await_by(way, &last)).and_then(|()| relay.check()))?;
        }
    }
    Ok(())
}

fn await_by(way: &str, event: &Event) -> Result<()> {
    match way {
        "polling" => {
            while event.status()? != EventStatus::Complete {
                std::thread::yield_now();
            }
        }
        "a callback" => {
            let (sender, receiver) = mpsc::channel();
            event.on_complete(move |outcome| drop(sender.send(outcome)))?;
            receiver.recv().context("the callback was dropped without being called")??;
        }
        _ => event.wait()?,
    }
    ensure!(event.status()? == EventStatus::Complete, "an event that has ended says that it has not");
    Ok(())
}

/// A host task must see what the commands before it wrote, and those after it must see what it wrote.
pub(super) fn host_tasks(bed: &mut Bed<'_>) -> Result<()> {
    let other = bed.owners_queue()?;
    for (size, submission) in
        SIZES.into_iter().flat_map(|size| [(size, Submission::Immediate), (size, Submission::Batched)])
    {
        bed.doing(format_args!("passing {size} bytes through a host task on a queue that is {submission:?}"))?;
        let queue = bed.queue(QueueOptions::new().with_submission(submission))?;
        let (before, mut after) = (Relay::new(bed, size, 2)?, Relay::new(bed, size, 2)?);
        after.data = before.data.clone();
        let [from, to] =
            [&before.buffers[before.legs().end], &after.buffers[0]].map(|buffer| buffer.as_ptr().expose_provenance());
        // SAFETY: Both are pinned buffers of this size. The commands around the task leave them alone while it runs.
        let task = move || unsafe {
            std::ptr::with_exposed_provenance_mut::<u8>(to).copy_from(std::ptr::with_exposed_provenance(from), size);
        };
        // SAFETY: Both queues are finished below.
        let submit = || unsafe {
            let arrived = before.submit_chained(&[&other])?;
            queue.host_callback(slice::from_ref(&arrived), task)?;
            after.submit_chained(&[&queue])
        };
        finish(&[&queue, &other], submit())?;
        after.check()?;
    }
    Ok(())
}

pub(super) fn queue_modes(bed: &mut Bed<'_>) -> Result<()> {
    let plain = QueueOptions::new();
    let extras = [
        ("", plain),
        (", profiling", plain.with_profiling(true)),
        (", high priority, low-power waits", plain.with_priority(Priority::High).with_low_power_waits(true)),
    ];
    for order in [Order::InOrder, Order::OutOfOrder] {
        for submission in [Submission::Immediate, Submission::Batched] {
            for (extra, options) in extras {
                let queue = bed.queue(options.with_order(order).with_submission(submission))?;
                for size in SIZES {
                    bed.doing(format_args!(
                        "relaying {size} bytes on a queue that is {order:?}, {submission:?}{extra}"
                    ))?;
                    let relay = Relay::new(bed, size, 3)?;
                    finish(&[&queue], relay_on(&queue, &relay))?;
                }
            }
        }
    }
    Ok(())
}

/// An in-order queue needs nothing between the legs. On the other kind, barriers and wait lists take turns.
fn relay_on(queue: &Queue, relay: &Relay) -> Result<()> {
    let (options, mut events) = (queue.options(), Vec::<Event>::new());
    for leg in relay.legs() {
        let waits = match (options.order, leg % 2) {
            (Order::InOrder, _) => None,
            (_, 0) => queue.barrier(&[]).map(|_| None)?,
            _ => events.last().cloned(),
        };
        // SAFETY: The caller finishes the queue.
        events.push(unsafe { relay.submit(leg, queue, waits.as_slice()) }?);
    }
    queue.marker(&[])?.wait()?;
    relay.check()?;
    for event in events.iter().filter(|_| options.profiling) {
        ensure!(event.profile()?.is_some_and(|profile| profile.ended > 0), "a profiled command has no times");
    }
    Ok(())
}
