//! Calls on two threads that reach one buffer, although neither borrows it from the other.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use ur_context::{Arg, Buffer, Launch, Place, Result};
use zectx_testkit::TestBed;
use zectx_testkit::drivers::SoftOptions;

use crate::{is_held_back, kernel, modes, queue_on};

const FILL: &str = "zeCommandListAppendMemoryFill";
const RUN_LIST: &str = "zeCommandListImmediateAppendCommandListsExp";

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
    let (hold, stop) = (bed.hold(), bed.monitor().hold_call(RUN_LIST));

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

#[test]
fn a_replay_forgets_no_use_of_the_bytes_between_its_own() -> Result<()> {
    let bed = TestBed::soft(SoftOptions::new());
    let (filler, replayer) = (queue_on(&bed, 0, modes()[0])?, queue_on(&bed, 0, modes()[0])?);
    let mut data = Buffer::<u32>::new(bed.context(), Place::Host, 3)?;
    filler.fill(&mut data, 0).and_then(|()| filler.finish())?;
    let hold = bed.monitor().hold_list(bed.monitor().last_used_list().unwrap().handle);
    let (first, rest) = data.slice_mut(..).split_at(1);
    let ((middle, last), in_fill) = (rest.split_at(1), bed.monitor().hold_call(FILL));

    thread::scope(|scope| {
        let filling = scope.spawn(|| filler.fill(middle, 7));
        in_fill.wait_until_entered();
        let mut graph = replayer.capture(|queue| queue.fill(first, 1).and_then(|()| queue.fill(last, 3)))?;
        let (in_replay, replayer) = (bed.monitor().hold_call(RUN_LIST), &replayer);
        let replaying = scope.spawn(move || graph.replay(replayer));
        in_replay.wait_until_entered();
        in_fill.release();
        let filled = filling.join().unwrap();
        in_replay.release();
        replaying.join().unwrap().and(filled)
    })?;
    let mut seen = Buffer::<u32>::new(bed.context(), Place::Host, 3)?;
    let copied = replayer.copy_with_event(&mut seen, &data)?;

    assert!(is_held_back(&bed, &copied)?);
    hold.release();
    assert_eq!(seen.host_view()?, [1, 7, 3]);
    Ok(())
}
