//! The records behind events, and the ring in which a lane recycles them.
//!
//! A record is attached, and then its ring owns it, or detached, and then its last handle frees it. Dropping a handle
//! to an attached record only lowers a count, which the ring reads when the record comes round again. The queue keeps
//! the context alive for attached records. When it goes, each that still has handles is detached and given an anchor.

use std::any::Any;
use std::cell::{Cell, UnsafeCell};
use std::mem::{self, ManuallyDrop};
use std::ptr::NonNull;
use std::sync::Arc;
use std::{iter, process};

// From the parent, so that `tests/ring_model.rs` can run this file over loom's.
use super::atomic::{AtomicU32, AtomicU64, Ordering, fence};

/// The top bit of a record's count of handles.
const DETACHED: u32 = 1 << 31;

/// How many records in use a search passes before it gives up. The ring thus stays within a small multiple of what is
/// in use, and a submission takes constant time.
const SEARCH_DEPTH: usize = 4;

/// Keeps a detached record's context alive.
pub(super) type Anchor = Arc<dyn Any + Send + Sync>;

/// What a record carries.
pub(super) trait Body: Send + Sync {
    /// Whether nothing but handles relies on it. Only someone with a handle can make that false.
    fn is_unshared(&self) -> bool;
    /// Whether this is a forked child, which leaks it.
    fn is_inherited(&self) -> bool;
}

/// The body comes first, so that a handle points at it. The anchor comes last, since the context may end with it.
#[repr(C)]
struct Record<T> {
    body: T,
    handles: AtomicU32,
    /// Of the command that it last stood for. It changes only while there is no handle.
    number: AtomicU64,
    /// Used only by the ring.
    next: Cell<NonNull<Record<T>>>,
    /// Written once, before the record is detached, and never read.
    anchor: UnsafeCell<Option<Anchor>>,
}

impl<T: Body> Record<T> {
    fn allocate(body: T, handles: u32, number: u64, anchor: Option<Anchor>) -> NonNull<Self> {
        let (handles, number, next) = (AtomicU32::new(handles), AtomicU64::new(number), Cell::new(NonNull::dangling()));
        NonNull::from(Box::leak(Box::new(Self { body, handles, number, next, anchor: UnsafeCell::new(anchor) })))
    }

    #[inline(always)]
    fn number(&self) -> u64 {
        self.number.load(Ordering::Relaxed)
    }

    #[inline(always)]
    fn is_reusable(&self, below: u64) -> bool {
        let is_reusable = self.number() < below && self.handles.load(Ordering::Acquire) == 0 && self.body.is_unshared();
        fence(Ordering::Acquire);
        is_reusable
    }
}

/// A counted reference to a record.
#[repr(transparent)]
pub(super) struct Handle<T: Body>(NonNull<Record<T>>);

// SAFETY: A handle uses only the body, which is `Send`, and atomic fields.
unsafe impl<T: Body> Send for Handle<T> {}
// SAFETY: A handle uses only the body, which is `Sync`, and atomic fields.
unsafe impl<T: Body> Sync for Handle<T> {}

impl<T: Body> Handle<T> {
    /// The first handle to a record that is in no ring.
    pub(super) fn detached(body: T, number: u64, anchor: Anchor) -> Self {
        Self(Record::allocate(body, DETACHED | 1, number, Some(anchor)))
    }

    #[inline(always)]
    fn record(&self) -> &Record<T> {
        // SAFETY: A record lives at least as long as its handles.
        unsafe { self.0.as_ref() }
    }

    #[inline(always)]
    pub(super) fn body(&self) -> &T {
        &self.record().body
    }

    #[inline(always)]
    pub(super) fn number(&self) -> u64 {
        self.record().number()
    }

    pub(super) fn count(&self) -> u32 {
        self.record().handles.load(Ordering::Relaxed) & !DETACHED
    }

    #[inline]
    pub(super) fn into_raw(self) -> NonNull<()> {
        ManuallyDrop::new(self).0.cast()
    }

    /// `raw` came from [`into_raw`](Self::into_raw), and is turned back once.
    #[inline]
    pub(super) unsafe fn from_raw(raw: NonNull<()>) -> Self {
        Self(raw.cast())
    }

    /// The record is detached, and its last handle has gone.
    #[cold]
    unsafe fn free(record: NonNull<Record<T>>) {
        // SAFETY: The record is still whole, and nobody else can reach it.
        unsafe {
            // The load does a fence's work, in a way that the thread sanitizer follows.
            record.as_ref().handles.load(Ordering::Acquire);
            if !record.as_ref().body.is_inherited() {
                drop(Box::from_raw(record.as_ptr()));
            }
        }
    }
}

impl<T: Body> Clone for Handle<T> {
    #[inline]
    fn clone(&self) -> Self {
        // Forgotten handles must not carry the count into the flag.
        if self.record().handles.fetch_add(1, Ordering::Relaxed) & !DETACHED > DETACHED / 2 {
            process::abort();
        }
        Self(self.0)
    }
}

impl<T: Body> Drop for Handle<T> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: The record lives until this handle is no longer counted, and is not touched after that.
        unsafe {
            if (*self.0.as_ptr()).handles.fetch_sub(1, Ordering::Release) == DETACHED | 1 {
                Self::free(self.0);
            }
        }
    }
}

impl<T: Body> PartialEq for Handle<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

/// Attached records, in a circle. Those of unfinished commands come round in the order of submission.
pub(super) struct Ring<T> {
    /// The record before the front one, which is the next to be used.
    tail: Option<NonNull<Record<T>>>,
    len: usize,
    /// Whether some records of a burst have yet to go.
    is_shedding: bool,
}

// SAFETY: The ring owns its records, and shares with handles only their bodies and atomic fields.
unsafe impl<T: Body> Send for Ring<T> {}

/// A ring's front record, which nothing uses.
pub(super) struct Vacant<'a, T> {
    ring: &'a mut Ring<T>,
    record: NonNull<Record<T>>,
}

impl<T: Body> Vacant<'_, T> {
    #[inline(always)]
    pub(super) fn body(&self) -> &T {
        // SAFETY: The ring's records live until it removes them, which the borrow prevents.
        &unsafe { self.record.as_ref() }.body
    }

    /// Gives the record to a command that has been appended, and turns the ring past it.
    #[inline(always)]
    pub(super) fn issue(self, number: u64) -> Handle<T> {
        // SAFETY: The ring's records live until it removes them, which the borrow prevents.
        let record = unsafe { self.record.as_ref() };
        record.number.store(number, Ordering::Relaxed);
        record.handles.store(1, Ordering::Relaxed);
        self.ring.tail = Some(self.record);
        Handle(self.record)
    }
}

impl<T: Body> Ring<T> {
    pub(super) fn new() -> Self {
        Self { tail: None, len: 0, is_shedding: false }
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// `record` is one of this ring's.
    #[inline(always)]
    fn get(&self, record: NonNull<Record<T>>) -> &Record<T> {
        // SAFETY: The ring's records live until it removes them, which the borrow prevents.
        unsafe { record.as_ref() }
    }

    #[inline(always)]
    fn front(&self) -> Option<NonNull<Record<T>>> {
        self.tail.map(|tail| self.get(tail).next.get())
    }

    /// Each record once, from the front.
    fn records(&self) -> impl Iterator<Item = NonNull<Record<T>>> {
        iter::successors(self.front(), |&record| Some(self.get(record).next.get())).take(self.len)
    }

    /// The numbers and the bodies of a record that was used long ago, and of the one used last, if those numbers are not
    /// `below` this. At most `passed` records are older than the first, and at most half of all.
    pub(super) fn old_and_newest(&self, passed: usize, below: u64) -> impl Iterator<Item = (u64, &T)> {
        let is_recent = move |record: &NonNull<Record<T>>| self.get(*record).number() >= below;
        // Records that a search has passed over lie between the others, so the last of these may have retired.
        let old = self.records().take(passed.min(self.len / 2) + 1).filter(is_recent).last();
        let both = old.into_iter().flat_map(move |old| iter::once(old).chain(self.tail.filter(is_recent)));
        both.map(|record| (self.get(record).number(), &self.get(record).body))
    }

    pub(super) fn has_handles(&self) -> bool {
        self.records().any(|record| self.get(record).handles.load(Ordering::Acquire) != 0)
    }

    /// The front record, if nothing uses it and its last command's number is `below` this.
    #[inline(always)]
    pub(super) fn vacant(&mut self, below: u64) -> Option<Vacant<'_, T>> {
        let record = self.front().filter(|&front| self.get(front).is_reusable(below))?;
        Some(Vacant { ring: self, record })
    }

    /// Turns the ring past a few records that are still in use, and says whether the front is then
    /// [`vacant`](Self::vacant).
    pub(super) fn find_vacant(&mut self, below: u64) -> bool {
        for _ in 0..self.len.min(SEARCH_DEPTH) {
            match self.front().filter(|&front| self.get(front).number() < below) {
                Some(front) if self.get(front).is_reusable(below) => return true,
                Some(front) => self.tail = Some(front),
                None => break,
            }
        }
        false
    }

    /// Adds a record at the front.
    pub(super) fn grow(&mut self, body: T) -> Vacant<'_, T> {
        let record = Record::allocate(body, 0, 0, None);
        let next = self.tail.map_or(record, |tail| self.get(tail).next.replace(record));
        self.get(record).next.set(next);
        self.tail.get_or_insert(record);
        self.len += 1;
        Vacant { ring: self, record }
    }

    /// Frees unused records whose numbers are `below` this, down to `keep` records. It passes at most `depth` others.
    /// `visit` sees each body that goes.
    pub(super) fn shrink(&mut self, keep: usize, below: u64, depth: usize, mut visit: impl FnMut(&T)) {
        let (Some(tail), mut passed) = (self.tail, 0) else { return };
        let mut before = tail;
        while self.len > keep.max(1) && passed < depth {
            let record = self.get(before).next.get();
            if record == tail {
                break;
            } else if self.get(record).is_reusable(below) {
                visit(&self.get(record).body);
                self.get(before).next.set(self.get(record).next.get());
                // SAFETY: It has no handle and has left the circle, so nobody can reach it.
                drop(unsafe { Box::from_raw(record.as_ptr()) });
                self.len -= 1;
            } else {
                (before, passed) = (record, passed + 1);
            }
        }
    }

    /// If it has had more than `most` records, frees those that are unused since command `through`, and says whether more
    /// may follow. All of them go, since a few would be scattered over the driver's pools, and keep each of those alive.
    /// `latest` is the lane's last command, so the lane has been idle if `through` has reached that.
    pub(super) fn shed_burst(&mut self, most: usize, through: u64, latest: u64, visit: impl FnMut(&T)) -> bool {
        let before = self.len;
        if before > most || self.is_shedding {
            self.shrink(0, through + 1, usize::MAX, visit);
            // A lane that is in use, and had none to spare, needs the rest.
            self.is_shedding = self.len > 1 && (self.len < before || through >= latest);
        }
        self.is_shedding
    }

    /// Empties the ring, after showing each record's number and body to `visit`. Those with handles pass to them.
    pub(super) fn dismantle(&mut self, anchor: impl Fn(&T) -> Anchor, mut visit: impl FnMut(u64, &T)) {
        let Some(mut next) = self.tail.take() else { return };
        for _ in 0..mem::take(&mut self.len) {
            let record = next.as_ptr();
            // SAFETY: The record is ours until it is marked as detached, and again if it had no handle at that moment.
            unsafe {
                next = (*record).next.get();
                visit((*record).number(), &(*record).body);
                if (*record).handles.load(Ordering::Acquire) != 0 {
                    *(*record).anchor.get() = Some(anchor(&(*record).body));
                    if (*record).handles.fetch_or(DETACHED, Ordering::AcqRel) != 0 {
                        continue;
                    }
                }
                drop(Box::from_raw(record));
            }
        }
    }
}
