//! Signals that are sent to the process are the program's. Faults belong to the thread that caused them.

use std::mem::MaybeUninit;
use std::sync::mpsc;
use std::time::Duration;
use std::{fs, ptr};

use ur_context::{Config, Context, Platform, Result};
use zectx_testkit::drivers::{self, DriverName};

use crate::process::{in_forked_child, in_own_process};
use crate::{allocate_and_free, queue_on, wait_until};

/// What programs commonly block and then wait for.
const AWAITED: [i32; 6] = [libc::SIGTERM, libc::SIGINT, libc::SIGHUP, libc::SIGUSR1, libc::SIGUSR2, libc::SIGQUIT];

fn is_blocked_here(signal: i32) -> bool {
    let mut mask = MaybeUninit::zeroed();
    // SAFETY: With no new mask, the call only writes the current one.
    unsafe {
        libc::pthread_sigmask(libc::SIG_BLOCK, ptr::null(), mask.as_mut_ptr());
        libc::sigismember(mask.as_ptr(), signal) == 1
    }
}

/// Blocks the signal on this thread, sends it to the process and takes it. Any thread that has not blocked it dies of it.
fn block_and_await(signal: i32) {
    let (mut set, mut taken) = (MaybeUninit::zeroed(), 0);
    // SAFETY: The set is initialised before it is read, and the signal goes to this process.
    unsafe {
        libc::sigemptyset(set.as_mut_ptr());
        libc::sigaddset(set.as_mut_ptr(), signal);
        libc::pthread_sigmask(libc::SIG_BLOCK, set.as_ptr(), ptr::null_mut());
        libc::kill(libc::getpid(), signal);
        libc::sigwait(set.as_ptr(), &raw mut taken);
    }
    assert_eq!(taken, signal);
}

/// A context on the null driver, which starts no thread of its own.
fn context() -> Result<Context> {
    let null = drivers::open(DriverName::Null).unwrap().linked.expect("the null driver is linked in");
    Context::with_config(&Platform::linked(null)?.devices(), Config::default().with_decay(Duration::from_secs(600)))
}

/// A thread starts with all signals blocked, and has set its own mask by the time that it has a name.
fn has_a_thread_of_ours() -> bool {
    let threads = fs::read_dir("/proc/self/task").unwrap().flatten();
    threads
        .filter_map(|thread| fs::read_to_string(thread.path().join("comm")).ok())
        .any(|name| name.starts_with("zectx"))
}

#[test]
fn a_program_can_wait_for_signals_that_it_blocks_after_its_first_allocation() {
    in_own_process(|| {
        in_forked_child(|| {
            let context = context()?;
            allocate_and_free(&context, 64)?;
            wait_until("decay has a thread", has_a_thread_of_ours);

            assert!(!AWAITED.into_iter().any(is_blocked_here), "the caller's mask was changed");
            AWAITED.into_iter().for_each(block_and_await);
            Ok(())
        });
        Ok(())
    });
}

#[test]
fn the_threads_of_callbacks_leave_signals_to_the_program_but_take_their_own_faults() {
    in_own_process(|| {
        in_forked_child(|| {
            let (queue, (report, reports)) = (queue_on(&context()?, 0)?, mpsc::channel());
            let callback = || {
                let (report, (go_on, may_go_on)) = (report.clone(), mpsc::channel::<()>());
                let run = move || {
                    report.send([libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE].map(is_blocked_here)).unwrap();
                    may_go_on.recv().unwrap_err();
                };
                (run, go_on)
            };
            let ((notify, first), (task, second)) = (callback(), callback());
            queue.marker(&[])?.on_complete(move |_| notify())?;
            queue.host_callback(&[], task)?;
            assert_eq!([reports.recv().unwrap(), reports.recv().unwrap()], [[false; 3]; 2]);

            AWAITED.into_iter().for_each(block_and_await);
            drop((first, second));
            queue.finish()
        });
        Ok(())
    });
}
