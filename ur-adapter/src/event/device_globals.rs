//! Survives a fault of the SYCL runtime, which releases the events that set up a `device_global` too often.
//!
//! For each variable the runtime copies the first value into a new block, retains that copy's event, and writes the
//! block's address to the variable. It lists the events of all these. When it later drops the finished ones from the
//! list, it releases whichever came last instead, and goes on using those.
//!
//! So the first such write to a variable makes its own event *kept*, and those of the copies that are retained at that
//! moment. The context holds a kept event, and a surplus release of one does nothing. Two bits of an event's label say
//! what it is, so all other events pay one test.

use std::collections::BTreeSet;
use std::mem::ManuallyDrop;
use std::ptr::{self, NonNull};

use process_sync::{Mutex, MutexGuard, PerProcess, Rank};
use ur_context::Event;
use ur_sys::*;

use super::raw_handle;
use crate::context::Context;

/// The event is in the set of [`retained_copies`].
const RETAINED: u32 = 1 << 30;
const KEPT: u32 = 1 << 31;

/// The events that a context keeps.
pub(crate) struct Initialisers(Mutex<Vec<Event>>);

/// The handles of copies that have been retained and not released since, and so are live. Its lock also guards the
/// bits of every label.
fn retained_copies() -> MutexGuard<'static, BTreeSet<usize>> {
    static COPIES: PerProcess<Mutex<BTreeSet<usize>>> = PerProcess::new();
    COPIES.get_or_init(|| Mutex::new(Rank::CLIENTS.plus(3), BTreeSet::new())).lock()
}

fn bits(event: &Event) -> u32 {
    event.tag().1 & (RETAINED | KEPT)
}

fn set_bits(event: &Event, bits: u32) {
    event.set_tag(event.tag().0, command(event) | bits);
}

pub(super) fn command(event: &Event) -> ur_command_t {
    event.tag().1 & !(RETAINED | KEPT)
}

/// The caller's references.
pub(super) fn references(event: &Event) -> u32 {
    event.reference_count() - u32::from(bits(event) == KEPT)
}

pub(super) fn retain(event: &Event) {
    event.clone().into_raw();
    if command(event) == UR_COMMAND_USM_MEMCPY {
        let mut copies = retained_copies();
        if bits(event) == 0 {
            copies.insert(raw_handle(event).expose_provenance());
            set_bits(event, RETAINED);
        }
    }
}

#[inline(always)]
pub(super) fn release(event: Event) {
    if bits(&event) != 0 {
        release_marked(event);
    }
}

#[cold]
#[inline(never)]
fn release_marked(event: Event) {
    let mut copies = retained_copies();
    match bits(&event) {
        KEPT if event.reference_count() == 1 => std::mem::forget(event),
        // The context's hold remains, so this is not the last handle.
        KEPT => drop(event),
        _ => {
            copies.remove(&raw_handle(&event).addr());
            set_bits(&event, 0);
            drop(copies);
        }
    }
}

impl Initialisers {
    /// Keeps the event of a variable's first write, and those of the context's retained copies.
    ///
    /// # Safety
    ///
    /// `write` is the live handle of a command's event.
    pub(crate) unsafe fn keep(context: &Context, write: NonNull<ur_event_handle_t_>) {
        // SAFETY: Only live handles are passed to it, and the copy of each is not dropped.
        let borrow = |handle: NonNull<ur_event_handle_t_>| ManuallyDrop::new(unsafe { Event::from_raw(handle.cast()) });
        let (mut kept, mut copies) = (context.initialisers.0.lock(), retained_copies());
        let listed = copies.iter().filter_map(|&copy| NonNull::new(ptr::with_exposed_provenance_mut(copy)));
        let events: Vec<_> = listed.chain([write]).map(borrow).collect();
        for event in events.into_iter().filter(|event| event.context() == context.core) {
            copies.remove(&raw_handle(&event).addr());
            kept.push(Event::clone(&event));
            set_bits(&event, KEPT);
        }
    }
}

impl Default for Initialisers {
    fn default() -> Self {
        Self(Mutex::new(Rank::CLIENTS.plus(2), Vec::new()))
    }
}

impl Drop for Initialisers {
    fn drop(&mut self) {
        let _guard = retained_copies();
        self.0.get_mut().iter().for_each(|event| set_bits(event, 0));
    }
}
