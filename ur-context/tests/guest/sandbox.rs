//! A seccomp filter that the program installs after start-up, and that refuses `membarrier` or new threads.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use ur_context::{Buffer, Command, Place, Result};
use zectx_testkit::TestBed;

use crate::process::{PATIENCE, in_own_process};
use crate::{allocate_and_free, queue_on, two_devices, wait_until};

enum Threads {
    /// The calling one.
    This,
    All,
}

/// Has the kernel answer these system calls with `errno`, for good.
fn refuse(calls: &[libc::c_long], errno: i32, threads: Threads) {
    let step = |code: u32, skip_if_not, k| libc::sock_filter { code: code as u16, jt: 0, jf: skip_if_not, k };
    let mut program = vec![step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0)];
    for &call in calls {
        program.push(step(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, 1, call as u32));
        program.push(step(libc::BPF_RET | libc::BPF_K, 0, libc::SECCOMP_RET_ERRNO | errno as u32));
    }
    program.push(step(libc::BPF_RET | libc::BPF_K, 0, libc::SECCOMP_RET_ALLOW));
    let filter = libc::sock_fprog { len: program.len() as u16, filter: program.as_mut_ptr() };
    let flags = if matches!(threads, Threads::All) { libc::SECCOMP_FILTER_FLAG_TSYNC } else { 0 };
    // SAFETY: The filter is valid during the call, and only takes rights away from this test's own process.
    unsafe {
        assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1_usize, 0_usize, 0_usize, 0_usize), 0);
        assert_eq!(libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const filter), 0);
    }
}

fn refuse_membarrier() {
    refuse(&[libc::SYS_membarrier], libc::EPERM, Threads::All);
}

fn refuse_new_threads(threads: Threads) {
    refuse(&[libc::SYS_clone, libc::SYS_clone3], libc::EAGAIN, threads);
    assert!(thread::Builder::new().spawn(|| ()).is_err());
}

/// Runs `work` on a thread that cannot start others.
fn with_no_thread_to_be_had<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| scope.spawn(|| (refuse_new_threads(Threads::This), work()).1).join().unwrap())
}

/// Two devices whose engines' threads are running already.
fn warm(bed: TestBed) -> Result<TestBed> {
    for device in 0..2 {
        let queue = queue_on(bed.context(), device)?;
        let dst = bed.context().allocate(Place::Host, 1, 0)?.as_ptr();
        // SAFETY: The byte is freed after the wait.
        unsafe {
            queue.submit_with_event(Command::Fill { dst, pattern: &[1], size: 1 }, &[])?.wait()?;
            bed.context().free(dst)?;
        }
    }
    Ok(bed)
}

#[test]
fn without_membarrier_the_cache_of_a_thread_that_has_ended_comes_back() {
    in_own_process(|| {
        let bed = two_devices();
        let cache_a_block = || allocate_and_free(bed.context(), 64).map(|()| refuse_membarrier());
        thread::scope(|scope| scope.spawn(cache_a_block).join().unwrap())?;

        bed.context().trim(0)?;

        assert_eq!(bed.context().reserved_bytes(), 0);
        Ok(())
    });
}

#[test]
fn without_membarrier_the_cache_of_a_running_thread_comes_back_by_its_next_call() {
    in_own_process(|| {
        let (bed, (ask, asked), (answer, answers)) = (two_devices(), mpsc::channel(), mpsc::channel());
        let context = bed.context();
        thread::scope(|scope| {
            scope.spawn(move || asked.iter().try_for_each(|()| answer.send(allocate_and_free(context, 64))));
            let use_the_cache = move || (ask.send(()).unwrap(), answers.recv().unwrap()).1;
            use_the_cache()?;
            refuse_membarrier();

            for _ in 0..3 {
                context.trim(0)?;
                use_the_cache()?;
                context.trim(0)?;
                assert_eq!(context.reserved_bytes(), 0);
            }
            Ok(())
        })
    });
}

#[test]
fn without_membarrier_threads_still_take_turns_on_one_queue() {
    in_own_process(|| {
        let bed = two_devices();
        let queue = queue_on(bed.context(), 0)?;
        refuse_membarrier();

        let count = |thread: u32| {
            let mut buffer = Buffer::new(bed.context(), Place::Host, 1)?;
            (0..=200).try_for_each(|round| queue.fill(&mut buffer, thread + round))?;
            Result::<u32>::Ok(buffer.host_view()?[0])
        };
        let counts =
            thread::scope(|scope| [0, 1, 2, 3].map(|at| scope.spawn(move || count(at))).map(|t| t.join().unwrap()));

        assert_eq!(counts.into_iter().collect::<Result<Vec<_>>>()?, [200, 201, 202, 203]);
        Ok(())
    });
}

#[test]
fn with_no_thread_to_be_had_callbacks_are_refused_until_there_is_one() {
    in_own_process(|| {
        let bed = warm(two_devices())?;
        let queue = queue_on(bed.context(), 0)?;

        with_no_thread_to_be_had(|| {
            let refusal = queue.host_callback(&[], || unreachable!("it was refused")).unwrap_err();
            assert!(refusal.to_string().contains("thread"), "{refusal}");
            queue.marker(&[])?.on_complete(|_| unreachable!("it was refused")).unwrap_err();
            queue.finish()
        })?;

        let (ran, has_run) = mpsc::channel();
        queue.host_callback(&[], move || ran.send(()).unwrap())?;
        has_run.recv_timeout(PATIENCE).expect("the task runs with no help from a waiter");
        queue.finish()
    });
}

#[test]
fn with_no_more_threads_to_be_had_a_host_task_runs_or_is_an_error() {
    in_own_process(|| {
        let bed = warm(two_devices().configure(|config| config.with_decay(Duration::from_secs(600))))?;
        let (queue, (ran, has_run)) = (queue_on(bed.context(), 0)?, mpsc::channel());
        refuse_new_threads(Threads::All);

        let outcome = queue.host_callback(&[], move || ran.send(()).unwrap()).and_then(|_| queue.finish());

        assert_eq!(outcome.is_ok(), has_run.try_recv().is_ok(), "{outcome:?}");
        Ok(())
    });
}

#[test]
fn with_no_thread_to_be_had_a_wait_between_devices_ends_or_is_refused() {
    in_own_process(|| {
        let bed = warm(two_devices())?;
        let (near, far) = (queue_on(bed.context(), 0)?, queue_on(bed.context(), 1)?);
        let cross = || {
            let hold = bed.monitor().hold();
            let later = far.marker(&[near.barrier(&[])?]);
            hold.release();
            later?.wait()
        };

        if let Err(refusal) = with_no_thread_to_be_had(cross) {
            assert!(refusal.to_string().contains("thread"), "{refusal}");
        }

        cross()
    });
}

#[test]
fn decay_starts_once_a_thread_can_be_had() {
    in_own_process(|| {
        let bed = two_devices().configure(|config| config.with_decay(Duration::from_millis(10)));
        with_no_thread_to_be_had(|| allocate_and_free(bed.context(), 8 << 20))?;
        assert_ne!(bed.context().reserved_bytes(), 0);

        allocate_and_free(bed.context(), 8 << 20)?;

        wait_until("idle memory went back", || bed.context().reserved_bytes() == 0);
        Ok(())
    });
}

#[test]
fn dropped_buffers_are_freed_in_the_background_once_a_thread_can_be_had() {
    in_own_process(|| {
        let bed = warm(two_devices())?;
        let (queue, hold) = (queue_on(bed.context(), 0)?, bed.monitor().hold());
        let drop_a_busy_buffer = || queue.fill(&mut Buffer::new(bed.context(), Place::Host, 64)?, 1_u8);
        with_no_thread_to_be_had(drop_a_busy_buffer)?;

        drop_a_busy_buffer()?;
        hold.release();

        wait_until("the blocks were freed", || bed.context().memory_stats().total().current.waiting == 0);
        Ok(())
    });
}
