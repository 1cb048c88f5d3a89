//! Waits in an exit handler that was registered before zectx's own, and so runs after its service thread has stopped.

use std::sync::{Mutex, mpsc};
use std::{process, slice, thread};

use ur_context::{Buffer, Event, EventStatus, Place, Result};
use zectx_testkit::TestBed;

use crate::process::{finish_with, in_own_process};
use crate::{queue_on, two_devices};

type Handler = Box<dyn FnOnce() -> Result<()> + Send>;

/// Runs `prepare` in a program that has used zectx's threads, exits, and runs what it gave in an exit handler.
fn exit_after(prepare: impl FnOnce(&'static TestBed) -> Result<Handler>) {
    static HANDLER: Mutex<Option<Handler>> = Mutex::new(None);
    extern "C" fn run_handler() {
        finish_with(HANDLER.lock().unwrap().take().unwrap());
    }
    in_own_process(|| {
        let bed = &*Box::leak(Box::new(two_devices()));
        // SAFETY: The handler is a plain function.
        unsafe { libc::atexit(run_handler) };
        queue_on(bed.context(), 0)?.host_callback(&[], || ())?.wait()?;
        *HANDLER.lock().unwrap() = Some(prepare(bed)?);
        process::exit(1)
    });
}

fn at_exit(test: fn(&TestBed) -> Result<()>) {
    exit_after(|bed| Ok(Box::new(move || test(bed))));
}

/// An event of a second context, behind a host task of the first, which was behind work that has just been let go.
fn behind_another_contexts_task(bed: &TestBed) -> Result<Event> {
    let (ours, theirs) = (queue_on(bed.context(), 0)?, queue_on(&bed.new_context(bed.devices()), 1)?);
    let _hold = bed.monitor().hold();
    theirs.marker(&[ours.host_callback(&[ours.barrier(&[])?], || ())?])
}

#[test]
fn a_wait_for_another_contexts_host_task_ends() {
    at_exit(|bed| behind_another_contexts_task(bed)?.wait());
}

#[test]
fn polling_for_another_contexts_host_task_ends() {
    at_exit(|bed| {
        let event = behind_another_contexts_task(bed)?;
        while event.status()? != EventStatus::Complete {
            thread::yield_now();
        }
        Ok(())
    });
}

#[test]
fn the_end_of_a_context_that_waits_for_another_contexts_host_task_comes() {
    at_exit(|bed| behind_another_contexts_task(bed).map(drop));
}

#[test]
fn a_completion_callback_runs_with_no_help_from_a_waiter() {
    at_exit(|bed| {
        let (queue, hold, (tell, told)) = (queue_on(bed.context(), 0)?, bed.monitor().hold(), mpsc::channel());
        queue.barrier(&[])?.on_complete(move |outcome| tell.send(outcome).unwrap())?;
        hold.release();
        told.recv().unwrap()
    });
}

#[test]
fn a_host_task_from_before_the_exit_runs_with_no_help_from_a_waiter() {
    exit_after(|bed| {
        let (queue, hold, (ran, has_run)) = (queue_on(bed.context(), 0)?, bed.monitor().hold(), mpsc::channel());
        let task = queue.host_callback(slice::from_ref(&queue.barrier(&[])?), move || ran.send(()).unwrap())?;
        Ok(Box::new(move || {
            hold.release();
            has_run.recv().unwrap();
            task.wait()
        }))
    });
}

#[test]
fn bytes_cross_between_devices_that_are_no_peers() {
    at_exit(|bed| {
        let (near, far) = (queue_on(bed.context(), 0)?, queue_on(bed.context(), 1)?);
        let mut source = Buffer::new(bed.context(), Place::Device(near.device()), 4)?;
        let mut target = Buffer::new(bed.context(), Place::Device(far.device()), 4)?;
        let hold = bed.monitor().hold();
        near.fill(&mut source, 7_u32)?;
        far.copy(&mut target, &source)?;
        hold.release();

        assert_eq!(near.read_to_vec(&target)?, [7; 4]);
        Ok(())
    });
}
