//! The host memory of submissions, counted on the null driver, which allocates nothing for an append.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::collections::VecDeque;

use ur_context::{Config, Context, Platform, Queue, QueueOptions};
use zectx_testkit::drivers::{self, DriverName};

use crate::support::*;

thread_local! {
    /// This thread's allocations, and the bytes that it holds.
    static USE: Cell<(u64, isize)> = const { Cell::new((0, 0)) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: It passes every call on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        USE.set((USE.get().0 + 1, USE.get().1 + layout.size() as isize));
        // SAFETY: The caller keeps the contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        USE.set((USE.get().0, USE.get().1 - layout.size() as isize));
        // SAFETY: The caller's promise is the same.
        unsafe { System.dealloc(block, layout) }
    }
}

fn in_each_null_mode(test: impl Fn(&Context, QueueOptions)) {
    let devices = Platform::linked(drivers::open(DriverName::Null).unwrap().linked.unwrap()).unwrap().devices();
    for (in_order_lists, options) in queue_kinds().into_iter().flat_map(|options| [(true, options), (false, options)]) {
        println!("in-order lists: {in_order_lists}, {options:?}");
        let config = Config::default().with_decay(None).with_in_order_lists(in_order_lists);
        test(&Context::with_config(&devices[..1], config).unwrap(), options);
    }
}

/// The use after `rounds` rounds, and after `more` further ones.
fn use_after(rounds: usize, more: usize, mut round: impl FnMut(usize)) -> [(u64, isize); 2] {
    [rounds, more].map(|rounds| {
        (0..rounds).for_each(&mut round);
        USE.get()
    })
}

#[test]
fn a_steady_submission_allocates_nothing() {
    in_each_null_mode(|context, options| {
        let device = &context.devices()[0];
        let [queue, other] = [(); 2].map(|()| Queue::new(context, device, &options).unwrap());
        let [a, b] = [(); 2].map(|()| Bytes::device(context, device, 64));
        let (mut window, _kept) = (VecDeque::with_capacity(64), queue.marker(&[]).unwrap());

        let [(warm, _), (steady, _)] = use_after(10_000, 2_000, |round| {
            queue.run(a.copy_from(b));
            queue.run(a.fill(&[1, 2]));
            let event = other.track(b.copy_from(a), &[]);
            window.push_back(queue.track(a.copy_from(b), &[event]));
            if window.len() > 50 {
                window.pop_front();
            }
            if round % 1000 == 0 {
                queue.finish().unwrap();
            }
        });

        assert_eq!(steady - warm, 0);
    });
}

#[test]
fn queues_that_come_and_go_leave_no_host_memory_behind() {
    in_each_null_mode(|context, options| {
        let [(_, usual), (_, tenfold)] = use_after(200, 1_800, |_| {
            let queue = Queue::new(context, &context.devices()[0], &options).unwrap();
            let event = queue.marker(&[queue.marker(&[]).unwrap()]).unwrap();
            drop((queue, event));
        });

        assert_eq!(tenfold, usual);
    });
}
