//! The loaded libraries, as the dynamic linker lists them.
//!
//! It holds a lock meanwhile, which keeps them loaded, and which `fork` would leave held in the child for ever. So a fork
//! waits for the visits in progress, and no other begins until it is over.

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};
use std::{ptr, slice, thread};

use libc::dl_phdr_info;

/// A fork that lasts longer may be waiting for this very thread, in another library's handler.
const LONGEST_FORK: Duration = Duration::from_secs(1);

static VISITS: AtomicUsize = AtomicUsize::new(0);
static FORKS: AtomicUsize = AtomicUsize::new(0);
/// Whether the present fork has outlasted [`LONGEST_FORK`], so that no other visit waits for it.
static IS_FORK_STUCK: AtomicBool = AtomicBool::new(false);

/// Visits the program and its libraries until `visit` gives something. During a fork that is stuck it visits none.
pub(super) fn find<T>(mut visit: impl FnMut(&dl_phdr_info) -> Option<T>) -> Option<T> {
    type Visitor<'a> = &'a mut dyn FnMut(&dl_phdr_info) -> bool;
    unsafe extern "C" fn each(library: *mut dl_phdr_info, _: usize, visitor: *mut c_void) -> c_int {
        // SAFETY: These are the dynamic linker's record, and the visitor below.
        unsafe { (*visitor.cast::<Visitor<'_>>())(&*library) }.into()
    }
    let mut found = None;
    let mut visitor: Visitor<'_> = &mut |library| {
        found = visit(library);
        found.is_some()
    };
    // SAFETY: `each` gets the visitor, which outlives the call.
    between_forks(|| _ = unsafe { libc::dl_iterate_phdr(Some(each), ptr::from_mut(&mut visitor).cast()) });
    found
}

/// Runs anything else that has the dynamic linker list the libraries. During a fork that is stuck it does nothing.
pub(super) fn between_forks(visit: impl FnOnce()) {
    if !watch_forks() {
        return;
    }
    let start = Instant::now();
    while !begin_visit() {
        if IS_FORK_STUCK.load(SeqCst) || start.elapsed() > LONGEST_FORK {
            return IS_FORK_STUCK.store(true, SeqCst);
        }
        thread::sleep(start.elapsed() / 16);
    }
    visit();
    VISITS.fetch_sub(1, SeqCst);
}

fn begin_visit() -> bool {
    VISITS.fetch_add(1, SeqCst);
    let is_forking = FORKS.load(SeqCst) != 0;
    if is_forking {
        VISITS.fetch_sub(1, SeqCst);
    }
    !is_forking
}

fn watch_forks() -> bool {
    extern "C" fn before() {
        IS_FORK_STUCK.store(false, SeqCst);
        FORKS.fetch_add(1, SeqCst);
        while VISITS.load(SeqCst) > 0 {
            thread::yield_now();
        }
    }
    extern "C" fn in_parent() {
        FORKS.fetch_sub(1, SeqCst);
    }
    extern "C" fn in_child() {
        FORKS.store(0, SeqCst);
        VISITS.store(0, SeqCst);
    }
    static IS_WATCHING: AtomicBool = AtomicBool::new(false);
    // SAFETY: The handlers only use atomics, and may run twice if two threads get here at once.
    if !IS_WATCHING.load(SeqCst) && unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) } == 0
    {
        IS_WATCHING.store(true, SeqCst);
    }
    IS_WATCHING.load(SeqCst)
}

/// The addresses of a library's read-only segments of one kind.
pub(super) fn segments(library: &dl_phdr_info, kind: u32) -> impl Iterator<Item = Range<u64>> {
    // SAFETY: The dynamic linker gives that many headers.
    let headers = unsafe { slice::from_raw_parts(library.dlpi_phdr, library.dlpi_phnum.into()) };
    headers.iter().filter(move |header| header.p_type == kind && header.p_flags & libc::PF_W == 0).map(|header| {
        let start = library.dlpi_addr.wrapping_add(header.p_vaddr);
        start..start + header.p_memsz
    })
}

#[cfg(test)]
pub(super) mod tests {
    use std::sync::{Barrier, Mutex};

    use super::*;

    /// Keeps the forks below from making other tests' visits give nothing.
    pub(in super::super) static TURN: Mutex<()> = Mutex::new(());

    #[test]
    fn a_visit_waits_for_a_fork_unless_that_is_stuck() {
        let _turn = TURN.lock();
        for ends in [true, false] {
            FORKS.fetch_add(1, SeqCst);
            let found = thread::scope(|scope| {
                let visitor = scope.spawn(|| find(|_| Some(())));
                (0..100).for_each(|_| thread::yield_now());
                FORKS.fetch_sub(ends.into(), SeqCst);
                visitor.join().unwrap()
            });
            FORKS.fetch_sub((!ends).into(), SeqCst);
            assert_eq!(found.is_some(), ends);
        }
    }

    #[test]
    fn a_child_that_is_forked_during_a_visit_can_visit_too() {
        let (_turn, inside, has_forked) = (TURN.lock(), Barrier::new(2), AtomicBool::new(false));
        let stay_until_the_fork = |_: &dl_phdr_info| {
            inside.wait();
            while FORKS.load(SeqCst) == 0 && !has_forked.load(SeqCst) {
                thread::yield_now();
            }
            Some(())
        };
        let mut status = -1;
        thread::scope(|scope| {
            scope.spawn(|| find(stay_until_the_fork));
            inside.wait();
            // SAFETY: The child only visits and exits. The alarm ends it if that blocks.
            unsafe {
                let child = libc::fork();
                if child == 0 {
                    libc::alarm(30);
                    libc::_exit(find(|_| Some(0)).unwrap_or(1));
                }
                has_forked.store(true, SeqCst);
                libc::waitpid(child, &mut status, 0);
            }
        });
        assert_eq!((status, find(|_| Some(()))), (0, Some(())));
    }
}
