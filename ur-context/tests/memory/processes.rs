//! Forked children.

use std::os::fd::AsRawFd;
use std::panic::{self, AssertUnwindSafe};
use std::{fs, thread};

use ur_context::{Error, Place, PoolOptions};
use zectx_testkit::TestBed;
use zectx_testkit::drivers::SoftOptions;

use crate::{MIB, allocate, cycle, free, pointer, try_allocate, try_free};

/// Runs `child` in a forked process, which ends without any destructor, and says whether it returned in time.
pub(crate) fn succeeds_in_a_child(child: impl FnOnce()) -> bool {
    // SAFETY: The child runs only `child` and exits. The alarm ends it if that blocks on a lock of the parent's.
    unsafe {
        let pid = libc::fork();
        if pid == 0 {
            libc::alarm(30);
            libc::_exit(panic::catch_unwind(AssertUnwindSafe(child)).is_err().into());
        }
        let mut status = -1;
        libc::waitpid(pid, &mut status, 0) == pid && status == 0
    }
}

#[test]
fn a_child_forked_during_a_driver_allocation_fails_cleanly() {
    let bed = TestBed::soft(SoftOptions::new());
    let (context, place, monitor) = (bed.context(), Place::Device(bed.device()), bed.monitor());
    let mut pool = Some(context.create_pool(&PoolOptions::new()).unwrap());
    let blocks = [100, 2 * MIB].map(|size| allocate(context, place, size));
    cycle(context, place, &[100]);
    let hold = monitor.hold_call("zeMemAllocDevice");

    thread::scope(|scope| {
        let growing = scope.spawn(|| try_allocate(context, place, 100 * MIB));
        hold.wait_until_entered();
        let calls = monitor.total_calls();
        let child_was_refused = succeeds_in_a_child(|| {
            for (place, size) in [(place, 100), (place, 100 * MIB), (Place::Host, 100)] {
                assert!(try_allocate(context, place, size).unwrap_err().to_string().contains("used after fork"));
            }
            assert!(blocks.iter().all(|&block| matches!(try_free(context, block), Err(Error::Forked))));
            assert!(matches!(context.trim(0), Err(Error::Forked)));
            assert!(context.block_info(pointer(blocks[0])).is_none() && context.memory_stats().places.is_empty());
            drop(pool.take());
            assert_eq!(monitor.total_calls(), calls);
        });
        hold.release();
        assert!(child_was_refused && growing.join().unwrap().is_ok());
    });
    blocks.into_iter().for_each(|block| free(context, block));
}

#[test]
fn a_child_can_use_a_context_of_its_own() {
    assert!(succeeds_in_a_child(|| {
        let bed = TestBed::soft(SoftOptions::new());
        cycle(bed.context(), Place::Device(bed.device()), &[100, 2 * MIB]);
        assert_ne!(bed.context().trim(0).unwrap(), 0);
    }));
}

#[test]
fn the_pool_report_goes_to_standard_error_only_when_it_is_asked_for() {
    let printed = |report| {
        let file = tempfile::NamedTempFile::new().unwrap();
        assert!(succeeds_in_a_child(|| {
            // SAFETY: Both descriptors are open, and the child has no other use for its standard error.
            unsafe { libc::dup2(file.as_raw_fd(), libc::STDERR_FILENO) };
            let bed = TestBed::soft(SoftOptions::new()).configure(|config| config.with_pool_report(report));
            cycle(bed.context(), Place::Host, &[100, 100]);
            allocate(bed.context(), Place::Host, 100);
        }));
        fs::read_to_string(file).unwrap()
    };

    let report = printed(true);

    assert!(report.contains("host memory: Disjoint, max_poolable unlimited"), "{report}");
    assert!(report.contains("3 allocations, 1 of them still live (100 B); 1 driver allocations"), "{report}");
    assert_eq!(printed(false), "");
}

#[test]
fn the_pool_report_has_the_counts_of_a_context_that_is_never_released() {
    let file = tempfile::NamedTempFile::new().unwrap();
    assert!(succeeds_in_a_child(|| {
        // SAFETY: Both descriptors are open, and the child has no other use for its standard error.
        unsafe { libc::dup2(file.as_raw_fd(), 2) };
        let config = ur_context::Config::from_vars([("UR_L0_USM_ALLOCATOR_TRACE", "1")]).unwrap();
        let bed = TestBed::soft(SoftOptions::new()).configure(|_| config.with_decay(None));
        allocate(bed.context(), Place::Host, 100);
        std::process::exit(0);
    }));

    assert_eq!(fs::read_to_string(file.path()).unwrap().matches("1 allocations, 1 of them still live").count(), 1);
}

#[test]
fn a_trace_that_cannot_be_written_to_its_end_says_so_after_whole_rows() {
    let file = tempfile::NamedTempFile::new().unwrap();
    assert!(succeeds_in_a_child(|| {
        let bed =
            TestBed::soft(SoftOptions::new()).configure(|config| config.with_trace_file(Some(file.path().into())));
        // SAFETY: Both calls only change this child's own limits.
        unsafe {
            libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
            libc::setrlimit(libc::RLIMIT_FSIZE, &libc::rlimit { rlim_cur: 1000, rlim_max: 1000 });
        }
        cycle(bed.context(), Place::Host, &[100; 50]);
    }));

    let text = fs::read_to_string(file.path()).unwrap();
    let (rows, last) = text.trim_end().rsplit_once('\n').unwrap();
    assert!(last.starts_with("# incomplete") && rows.lines().skip(1).all(|row| row.ends_with(",100,host")), "{text}");
}
