//! Calls on two threads that reach one buffer, although neither borrows it from the other.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use ur_context::{Arg, Buffer, Launch, Place, Result};
use zectx_testkit::TestBed;
use zectx_testkit::drivers::SoftOptions;

use crate::{kernel, modes, queue_on};

const FILL: &str = "zeCommandListAppendMemoryFill";

#[test]
fn an_empty_part_of_a_new_buffer_brings_no_zeros_over_the_rest() -> Result<()> {
    let bed = TestBed::soft(SoftOptions::new());
    let (first, second) = (queue_on(&bed, 0, modes()[0])?, queue_on(&bed, 0, modes()[0])?);
    let (add_one, mut data) = (kernel(&bed, "add_one")?, Buffer::<u32>::new(bed.context(), Place::Host, 4)?);
    let ((empty, whole), (go_on, until)) = (data.slice_mut(..).split_at(0), mpsc::channel::<()>());
    second.host_callback(&[], move || _ = until.recv())?;
    let stop = bed.monitor().hold_call(FILL);

    thread::scope(|scope| {
        let filling = scope.spawn(|| first.fill(whole, 7));
        stop.wait_until_entered();
        // SAFETY: It has no work-item.
        let launched = unsafe { second.launch(&Launch::new(&add_one, [0, 1, 1], &[Arg::write_slice(empty)])) };
        stop.release();
        filling.join().unwrap().and(launched)
    })?;
    drop(go_on);
    second.finish()?;

    assert_eq!((&*data.host_view()?, bed.monitor().calls_to(FILL)), (&[7; 4][..], 1));
    Ok(())
}

#[test]
fn a_write_during_the_submission_of_a_replay_follows_it() -> Result<()> {
    let bed = TestBed::soft(SoftOptions::new());
    bed.monitor().detect_races();
    let (first, second) = (queue_on(&bed, 0, modes()[0])?, queue_on(&bed, 0, modes()[0])?);
    let mut data = Buffer::<u32>::new(bed.context(), Place::Host, 4)?;
    data.host_view()?;
    let mut graph = first.capture(|queue| queue.fill(&mut data, 1))?;
    let (hold, stop) = (bed.hold(), bed.monitor().hold_call("zeCommandListImmediateAppendCommandListsExp"));

    thread::scope(|scope| {
        let replaying = scope.spawn(|| graph.replay(&first));
        stop.wait_until_entered();
        let (has_returned, returned) = mpsc::channel::<()>();
        let filling = scope.spawn(|| (second.fill(&mut data, 2), drop(has_returned)).0);
        // The time matters only to a fill that wrongly goes ahead.
        _ = returned.recv_timeout(Duration::from_millis(100));
        stop.release();
        replaying.join().unwrap().and(filling.join().unwrap())
    })?;
    hold.release();

    assert_eq!(graph.host_view(&mut data)?, [2; 4]);
    Ok(())
}
