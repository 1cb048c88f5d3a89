//! Tells a forked child from its parent for the price of one load, where `getpid` would cost a system call.

use std::marker::PhantomData;
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, Ordering};

/// How many forks separate this process from the one that first asked.
static FORKS: AtomicU32 = AtomicU32::new(0);

extern "C" fn count_fork() {
    FORKS.fetch_add(1, Ordering::Relaxed);
}

/// The process in which something was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Birth(u32);

impl Birth {
    /// The current process.
    pub fn now() -> Self {
        // Not a `Once`: a child forked in the middle of one would wait on it for ever. Threads that race here each
        // register the handler, which only makes the count rise faster.
        static WATCHING: AtomicBool = AtomicBool::new(false);
        if !WATCHING.load(Ordering::Acquire) {
            // SAFETY: The handler only changes an atomic, which a child may do straight after `fork`.
            let registered = unsafe { libc::pthread_atfork(None, None, Some(count_fork)) } == 0;
            WATCHING.store(registered, Ordering::Release);
        }
        Self(FORKS.load(Ordering::Relaxed))
    }

    /// Whether the current process is a forked descendant of that one.
    #[inline]
    pub fn is_inherited(self) -> bool {
        self.0 != FORKS.load(Ordering::Relaxed)
    }
}

/// A static that is made on first use, never dropped, and made anew in a forked child.
///
/// The child thus never meets a lock that one of its parent's threads held at the fork.
pub struct PerProcess<T> {
    current: AtomicPtr<(Birth, T)>,
    _shares: PhantomData<T>,
}

impl<T: Send + Sync + 'static> PerProcess<T> {
    /// Makes an empty one.
    pub const fn new() -> Self {
        Self { current: AtomicPtr::new(ptr::null_mut()), _shares: PhantomData }
    }

    /// This process's value, if it has one.
    #[inline]
    pub fn get(&self) -> Option<&'static T> {
        Self::if_ours(self.current.load(Ordering::Acquire))
    }

    /// This process's value. Threads that race may each call `make`; one result is kept and the rest are dropped.
    #[inline]
    pub fn get_or_init(&self, make: impl FnOnce() -> T) -> &'static T {
        self.get().unwrap_or_else(|| self.install(make()))
    }

    #[cold]
    fn install(&self, value: T) -> &'static T {
        let made = Box::into_raw(Box::new((Birth::now(), value)));
        let replace_if_stale = |current| Self::if_ours(current).is_none().then_some(made);
        let kept = match self.current.fetch_update(Ordering::AcqRel, Ordering::Acquire, replace_if_stale) {
            Ok(_) => made,
            Err(winner) => {
                // SAFETY: `made` came from a box and was never published.
                drop(unsafe { Box::from_raw(made) });
                winner
            }
        };
        // SAFETY: `kept` is published, and published values are never freed.
        unsafe { &(*kept).1 }
    }

    #[inline]
    fn if_ours(entry: *mut (Birth, T)) -> Option<&'static T> {
        // SAFETY: `entry` is null or published, and published values are never freed.
        let (birth, value) = unsafe { entry.as_ref() }?;
        (!birth.is_inherited()).then_some(value)
    }
}

impl<T: Send + Sync + 'static> Default for PerProcess<T> {
    fn default() -> Self {
        Self::new()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_forked_child_knows_what_it_inherited() {
        static VALUE: PerProcess<u32> = PerProcess::new();
        let birth = Birth::now();
        assert_eq!(*VALUE.get_or_init(|| 1), 1);

        // SAFETY: The child only reads atomics, allocates (which glibc allows after `fork`) and exits.
        let child = unsafe { libc::fork() };
        if child == 0 {
            let right = birth.is_inherited() && !Birth::now().is_inherited() && *VALUE.get_or_init(|| 2) == 2;
            // SAFETY: `_exit` runs none of the parent's handlers.
            unsafe { libc::_exit(i32::from(!right)) };
        }
        let mut status = -1;
        // SAFETY: `status` is writable.
        unsafe { libc::waitpid(child, &mut status, 0) };

        assert_eq!(status, 0);
        assert!(!birth.is_inherited());
        assert_eq!(VALUE.get(), Some(&1));
    }
}
