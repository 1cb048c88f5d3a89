//! Calls that neither wait for unrelated work nor undo it.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use zectx_drivers::Peers;

use super::buffers::{buffer_of, take};
use super::*;

/// It only turns a hang into a message.
const PATIENCE: Duration = Duration::from_secs(30);
const ROWS: usize = 4;
/// The width of half a row.
const HALF: usize = 8;

/// A handle that another thread may use, as Unified Runtime allows.
#[derive(Clone, Copy)]
struct Sent<T>(*mut T);

// SAFETY: Every handle may be used from any thread.
unsafe impl<T> Send for Sent<T> {}

fn sent<T>(handle: *mut T) -> impl FnOnce() -> *mut T + Send {
    let handle = Sent(handle);
    move || { handle }.0
}

fn grid(bed: &Bed) -> ur_mem_handle_t {
    buffer_of(bed, UR_MEM_FLAG_ALLOC_COPY_HOST_POINTER, &mut [0; ROWS * 2 * HALF])
}

/// Writes the left half of every row, or else the right one.
fn write_half(
    queue: ur_queue_handle_t,
    grid: ur_mem_handle_t,
    half: usize,
    bytes: &[u8; ROWS * HALF],
) -> ur_event_handle_t {
    let at = |x: usize| ur_rect_offset_t { x: x as u64, y: 0, z: 0 };
    let region = ur_rect_region_t { width: HALF as u64, height: ROWS as u64, depth: 1 };
    let (to, from, bytes) = (at(half * HALF), at(0), bytes.as_ptr().cast_mut().cast());
    make!(Enqueue.pfnMemBufferWriteRect(queue, grid, false, to, from, region, 2 * HALF, 0, HALF, 0, bytes, 0, null()))
}

fn rows_of(left: u8, right: u8) -> Vec<u8> {
    [[left; HALF], [right; HALF]].concat().repeat(ROWS)
}

#[test]
fn two_threads_that_write_the_halves_of_a_grid_on_two_devices_lose_neither() {
    for peers in [Peers::All, Peers::None] {
        let bed = Bed::with(SoftOptions::new().devices(2).peers(peers));
        let queues = [0, 1].map(|device| bed.queue_on(bed.devices[device], 0));
        for round in 0..50 {
            let (grid, ready) = (grid(&bed), &std::sync::Barrier::new(2));

            thread::scope(|scope| {
                for (half, queue) in queues.into_iter().enumerate() {
                    let (queue, grid, bytes) = (sent(queue), sent(grid), [1 + half as u8; ROWS * HALF]);
                    scope.spawn(move || {
                        ready.wait();
                        wait_and_release(write_half(queue(), grid(), half, &bytes));
                    });
                }
            });

            assert_eq!(take(queues[round % 2], grid), rows_of(1, 2), "round {round}");
        }
    }
}

#[test]
fn a_write_to_one_half_of_a_grid_does_not_wait_for_a_write_to_the_other() {
    let bed = Bed::with(SoftOptions::new().devices(2).peers(Peers::All));
    let ([first, second], grid) = ([0, 1].map(|device| bed.queue_on(bed.devices[device], 0)), grid(&bed));
    let hold = bed.driver.hold();
    let left = write_half(first, grid, 0, &[1; ROWS * HALF]);
    hold.seal();

    let right = write_half(second, grid, 1, &[2; ROWS * HALF]);

    bed.driver.wait_until_idle();
    let status = info!(ur_event_status_t, Event.pfnGetInfo(right, UR_EVENT_INFO_COMMAND_EXECUTION_STATUS));
    hold.release();
    [left, right].into_iter().for_each(wait_and_release);
    assert_eq!(take(first, grid), rows_of(1, 2));
    assert_eq!(status, UR_EVENT_STATUS_COMPLETE);
}

#[test]
fn the_time_of_submission_is_told_before_the_command_runs_and_stays_the_same() {
    let time = |event, name| info!(u64, Event.pfnGetProfilingInfo(event, name));
    for mode in [UR_QUEUE_FLAG_SUBMISSION_IMMEDIATE, UR_QUEUE_FLAG_SUBMISSION_BATCHED] {
        for name in [UR_PROFILING_INFO_COMMAND_QUEUED, UR_PROFILING_INFO_COMMAND_SUBMIT] {
            let bed = Bed::new();
            let (queue, block) = (bed.queue_on(bed.device, mode | UR_QUEUE_FLAG_PROFILING_ENABLE), bed.device_block(8));
            let (hold, (tell, told)) = (bed.driver.hold(), mpsc::channel());
            let event = fill(queue, block, 1, 8);

            let early = thread::scope(|scope| {
                let event = sent(event);
                scope.spawn(move || tell.send(time(event(), name)));
                let early = told.recv_timeout(PATIENCE);
                hold.release();
                early.expect("the query waits for the command")
            });

            ok!(Event.pfnWait(1, &event));
            assert_eq!(time(event, name), early);
            assert!(early <= time(event, UR_PROFILING_INFO_COMMAND_START));
            ok!(Event.pfnRelease(event));
        }
    }
}
