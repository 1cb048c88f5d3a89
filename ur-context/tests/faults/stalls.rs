//! Stalls each driver call of a workload that may block on a real card, while a bystander uses the same context.
//!
//! The bystander has queues and memory of its own, so it must never have to wait for the stalled thread.

use std::backtrace::Backtrace;
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use ur_context::{Buffer, Context, Place, Queue, QueueOptions, Result};
use zectx_testkit::TestBed;
use zectx_testkit::drivers::{Peers, SoftOptions};

use crate::every_mode;
use crate::workloads::{self, Rig, Workload};

/// The bystander takes milliseconds. This only turns a deadlock into a message.
const PATIENCE: Duration = Duration::from_secs(20);

/// Whether the call may last until an engine has finished its earlier work.
fn may_block(call: &str) -> bool {
    ["Append", "Execute", "Synchronize", "QueryStatus", "Free", "Destroy", "Ipc", "Resident", "Evict"]
        .iter()
        .any(|part| call.contains(part))
}

/// Takes from every cache of the context, and gives back to it.
fn stand_by(context: &Context, options: &QueueOptions) -> Result<()> {
    let queue = Queue::new(context, &context.devices()[0], options)?;
    let place = Place::Device(queue.device());
    let mut buffer = Buffer::new(context, place, 4)?;
    queue.fill(&mut buffer, 7_u32)?;
    // SAFETY: Nothing uses either block.
    unsafe {
        queue.free(queue.allocate(place, 64, 0)?.as_ptr())?;
        context.free(context.allocate(place, 8 << 20, 0)?.as_ptr())?;
    }
    queue.marker(&[])?.wait()?;
    drop(buffer);
    context.trim(0)?;
    queue.finish()
}

/// The way to the bystander, while calls are being stalled.
struct Errand {
    start: mpsc::Sender<()>,
    done: mpsc::Receiver<Result<()>>,
}

fn stall_each_call(workload: Workload, options: QueueOptions, peers: Peers) -> Result<()> {
    let bed = TestBed::soft(SoftOptions::new().devices(2).peers(peers));
    let (context, (start, starts), (report, done)) = (bed.context().clone(), mpsc::channel(), mpsc::channel());
    let bystander = thread::spawn(move || starts.iter().try_for_each(|()| report.send(stand_by(&context, &options))));
    let errand = Arc::new(Mutex::new(Some(Errand { start, done })));
    let (tell, stalls) = mpsc::channel();
    let (hooks_errand, bystanders_id) = (Arc::clone(&errand), bystander.thread().id());
    bed.monitor().before_each_call(move |call| {
        if !may_block(call) || thread::current().id() == bystanders_id {
            return;
        }
        // One thread is stalled at a time, so that the blame is clear.
        let Ok(mut errand) = hooks_errand.try_lock() else { return };
        let Some(Errand { start, done }) = &*errand else { return };
        start.send(()).expect("the bystander lives");
        let complaint = match done.recv_timeout(PATIENCE) {
            Ok(outcome) => outcome.err().map(|error| format!("the bystander failed during {call}: {error}")),
            Err(_) => Some(format!("the bystander waits for {call}, with {options:?}, at\n{}", Backtrace::capture())),
        };
        errand.take_if(|_| complaint.is_some());
        tell.send(complaint).expect("the test listens");
    });

    let kernels = bed.driver().test_module().expect("the driver has test kernels").bytes;
    let outcome = workload(&Rig::new(bed.context(), options, kernels)).and_then(|()| bed.context().trim(0));

    errand.lock().unwrap().take();
    drop(bystander.join().unwrap());
    let stalls = Vec::from_iter(stalls.try_iter());
    assert!(!stalls.is_empty(), "no call was stalled");
    if let Some(complaint) = stalls.into_iter().flatten().next() {
        panic!("{complaint}");
    }
    outcome.map(drop)
}

macro_rules! stalls {
    ($($test:ident: $workload:ident, $peers:ident;)*) => {$(
        #[test]
        fn $test() -> Result<()> {
            every_mode().into_iter().try_for_each(|mode| stall_each_call(workloads::$workload, mode, Peers::$peers))
        }
    )*};
}

stalls! {
    pools_hold_up_no_bystander: pools, None;
    sharing_holds_up_no_bystander: sharing, All;
    buffers_hold_up_no_bystander: buffers, None;
    raw_commands_hold_up_no_bystander: raw_commands, None;
    events_hold_up_no_bystander: events, None;
    kernels_hold_up_no_bystander: kernels, None;
    graphs_hold_up_no_bystander: graphs, None;
    work_across_devices_holds_up_no_bystander: across_devices, None;
    work_across_peers_holds_up_no_bystander: across_devices, All;
}
