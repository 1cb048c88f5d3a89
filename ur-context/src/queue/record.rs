//! The records behind [`Event`](super::Event) handles, and the ring in which a lane recycles them.
//!
//! A record is attached, and then its lane's ring owns it, or detached, and then its last handle frees it. Dropping a
//! handle to an attached record only lowers a count, which the lane reads when the record comes round again. The queue
//! keeps the context alive for attached records, and gives each one that is still held a context handle when it goes.

use std::cell::{Cell, UnsafeCell};
use std::iter;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering, fence};

use level_zero::sys::ze_event_handle_t;

use super::lane::Lane;
use super::profile::Timing;
use super::stamp::Signal;
use crate::Context;

/// The top bit of [`Record::handles`].
pub(super) const DETACHED: u32 = 1 << 31;

/// How many held records a search passes before it gives up. The ring thus stays within a small multiple of what is
/// held, and a submission takes constant time.
const PATIENCE: usize = 4;

#[repr(C)]
pub(super) struct Record {
    /// The embedder's. It comes first, since a Unified Runtime handle starts with a pointer to its table.
    pub(super) tag: AtomicUsize,
    pub(super) label: AtomicU32,
    pub(super) handles: AtomicU32,
    /// Of the command that signals it, or 0 if none does. It changes only while there is no handle.
    pub(super) number: AtomicU64,
    /// Used only under the lane's lock.
    next: Cell<NonNull<Record>>,
    pub(super) native: ze_event_handle_t,
    /// Whoever else needs the driver's event as it is holds a clone.
    pub(super) signal: Arc<Signal>,
    /// An adopted event has none.
    pub(super) lane: Option<Arc<Lane>>,
    /// Written once, before the record is detached. Read through a handle only if there is no lane.
    pub(super) context: UnsafeCell<Option<Context>>,
    /// Written only by a submission, before it returns the first handle.
    pub(super) timing: UnsafeCell<Option<Timing>>,
}

impl Record {
    fn allocate(signal: Arc<Signal>, lane: Option<Arc<Lane>>, handles: u32, context: Option<Context>) -> NonNull<Self> {
        NonNull::from(Box::leak(Box::new(Self {
            tag: AtomicUsize::new(0),
            label: AtomicU32::new(0),
            handles: AtomicU32::new(handles),
            number: AtomicU64::new(0),
            next: Cell::new(NonNull::dangling()),
            native: signal.raw(),
            signal,
            lane,
            context: UnsafeCell::new(context),
            timing: UnsafeCell::new(None),
        })))
    }

    /// A record that is in no ring, and has one handle.
    pub(super) fn detached(context: &Context, signal: Arc<Signal>, origin: Option<(&Arc<Lane>, u64)>) -> NonNull<Self> {
        let (lane, number) = origin.map_or((None, 0), |(lane, number)| (Some(Arc::clone(lane)), number));
        let record = Self::allocate(signal, lane, DETACHED | 1, Some(context.clone()));
        // SAFETY: The record has just been made.
        unsafe { record.as_ref() }.number.store(number, Ordering::Relaxed);
        record
    }

    #[inline(always)]
    pub(super) fn number(&self) -> u64 {
        self.number.load(Ordering::Relaxed)
    }

    /// Whether no handle, host waiter or waiting command refers to it. Only a handle can add a reference.
    #[inline(always)]
    fn is_unused(&self) -> bool {
        let unused = self.handles.load(Ordering::Acquire) == 0 && Arc::strong_count(&self.signal) == 1;
        fence(Ordering::Acquire);
        unused
    }
}

/// A lane's attached records, in a circle. Those of unfinished commands come round in the order of submission.
pub(super) struct Ring {
    /// The record before the next one to be used.
    tail: Option<NonNull<Record>>,
    len: usize,
}

// SAFETY: The ring owns its records, and shares with handles only their atomic and unchanging fields.
unsafe impl Send for Ring {}

impl Ring {
    pub(super) fn new() -> Self {
        Self { tail: None, len: 0 }
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    #[inline(always)]
    pub(super) fn tail(&self) -> Option<&Record> {
        // SAFETY: The ring's records live until it removes them.
        self.tail.map(|tail| unsafe { tail.as_ref() })
    }

    #[inline(always)]
    pub(super) fn front(&self) -> Option<&Record> {
        // SAFETY: As above.
        self.tail().map(|tail| unsafe { tail.next.get().as_ref() })
    }

    pub(super) fn has_handles(&self) -> bool {
        // SAFETY: As above.
        let records = iter::successors(self.tail(), |record| Some(unsafe { record.next.get().as_ref() }));
        records.take(self.len).any(|record| record.handles.load(Ordering::Acquire) != 0)
    }

    /// The front record, if it is unused and its number is below `horizon`.
    #[inline(always)]
    pub(super) fn ready(&self, horizon: u64) -> Option<NonNull<Record>> {
        let front = self.tail()?.next.get();
        // SAFETY: As above.
        let record = unsafe { front.as_ref() };
        (record.number() < horizon && record.is_unused()).then_some(front)
    }

    /// Turns the ring past a few records that are still referred to, until one is [`ready`](Self::ready).
    pub(super) fn search(&mut self, horizon: u64) -> Option<NonNull<Record>> {
        for _ in 0..self.len.min(PATIENCE) {
            if let Some(record) = self.ready(horizon) {
                return Some(record);
            }
            self.front().filter(|front| front.number() < horizon)?;
            self.tail = self.tail().map(|tail| tail.next.get());
        }
        None
    }

    /// Adds a record at the front.
    pub(super) fn grow(&mut self, signal: Arc<Signal>, lane: &Arc<Lane>) -> NonNull<Record> {
        let record = Record::allocate(signal, Some(Arc::clone(lane)), 0, None);
        let next = self.tail().map_or(record, |tail| tail.next.replace(record));
        // SAFETY: The record has just been made.
        unsafe { record.as_ref() }.next.set(next);
        self.tail.get_or_insert(record);
        self.len += 1;
        record
    }

    /// Gives the front record to a command that has been appended, and counts its first handle.
    ///
    /// `front` must be what `ready`, `search` or `grow` has just returned.
    #[inline(always)]
    pub(super) unsafe fn issue(&mut self, front: NonNull<Record>, number: u64) {
        // SAFETY: The caller vouches that it is one of ours.
        let record = unsafe { front.as_ref() };
        record.number.store(number, Ordering::Relaxed);
        record.handles.store(1, Ordering::Relaxed);
        self.tail = Some(front);
    }

    /// Frees unused records whose numbers are below `horizon`, down to `keep` records. It passes at most `patience`
    /// others.
    pub(super) fn shrink(&mut self, keep: usize, horizon: u64, patience: usize) {
        let (Some(tail), mut passed) = (self.tail, 0) else { return };
        let mut before = tail;
        while self.len > keep.max(1) && passed < patience {
            // SAFETY: Both are ours, and one that is unused and unlinked is reachable by nobody.
            unsafe {
                let record = before.as_ref().next.get();
                if record == tail {
                    break;
                } else if record.as_ref().number() < horizon && record.as_ref().is_unused() {
                    before.as_ref().next.set(record.as_ref().next.get());
                    drop(Box::from_raw(record.as_ptr()));
                    self.len -= 1;
                } else {
                    (before, passed) = (record, passed + 1);
                }
            }
        }
    }

    /// Empties the ring, after showing each record to `visit`. Those that are held pass to their handles.
    pub(super) fn dismantle(&mut self, context: impl Fn() -> Context, mut visit: impl FnMut(&Record)) {
        let Some(mut next) = self.tail.take() else { return };
        for _ in 0..std::mem::take(&mut self.len) {
            let record = next;
            // SAFETY: The record is ours until it is marked as detached, and again if it had no handle at that moment.
            unsafe {
                next = record.as_ref().next.get();
                visit(record.as_ref());
                if record.as_ref().handles.load(Ordering::Acquire) != 0 {
                    *record.as_ref().context.get() = Some(context());
                    if (*record.as_ptr()).handles.fetch_or(DETACHED, Ordering::AcqRel) != 0 {
                        continue;
                    }
                }
                drop(Box::from_raw(record.as_ptr()));
            }
        }
    }
}
