//! What is known of the few events that are more than the end of one command.
//!
//! One bit of an event's label says that it has a mark, so all other events pay one test. A marked event is live: its
//! release takes the table's lock, and the last one clears the mark.

use std::collections::HashMap;
use std::mem::ManuallyDrop;
use std::ptr::{self, NonNull};

use process_sync::{Mutex, MutexGuard, PerProcess, ranks};
use ur_context::Event;
use ur_sys::*;

const MARKED: u32 = 1 << 31;

pub(super) enum Mark {
    /// It stands for the last barrier that was asked to signal it. See `reusable`.
    Reusable { latest: Event, profiling: bool },
    /// A copy's event that has been retained, and not released since. See `device_globals`.
    RetainedCopy,
    /// Its context holds it, and a surplus release does nothing. See `device_globals`.
    Kept,
}

/// The marks, by their events' handles. An old mark may hold the last handle of a context, so drop it after this.
pub(super) struct Marks(MutexGuard<'static, HashMap<usize, Mark>>);

#[inline(always)]
pub(super) fn is_marked(event: &Event) -> bool {
    event.tag().1 & MARKED != 0
}

pub(super) fn command(event: &Event) -> ur_command_t {
    event.tag().1 & !MARKED
}

fn key(event: &Event) -> usize {
    super::handle_of(event).expose_provenance()
}

impl Marks {
    pub(super) fn lock() -> Self {
        static MARKS: PerProcess<Mutex<HashMap<usize, Mark>>> = PerProcess::new();
        Self(MARKS.get_or_init(|| Mutex::new(ranks::EVENT_MARKS, HashMap::new())).lock())
    }

    pub(super) fn get(&self, event: &Event) -> Option<&Mark> {
        self.0.get(&key(event))
    }

    pub(super) fn set(&mut self, event: &Event, mark: Mark) -> Option<Mark> {
        event.set_tag(event.tag().0, command(event) | MARKED);
        self.0.insert(key(event), mark)
    }

    pub(super) fn clear(&mut self, event: &Event) -> Option<Mark> {
        event.set_tag(event.tag().0, command(event));
        self.0.remove(&key(event))
    }

    /// New handles to the events that are [`Mark::RetainedCopy`] and that `wanted` accepts.
    pub(super) fn retained_copies(&self, wanted: impl Fn(&Event) -> bool) -> Vec<Event> {
        let keys = self.0.iter().filter(|(_, mark)| matches!(mark, Mark::RetainedCopy));
        let handles = keys.filter_map(|(&key, _)| NonNull::new(ptr::with_exposed_provenance_mut(key)));
        // SAFETY: A marked event is live, and this copy of its handle is not dropped.
        let events = handles.map(|handle| ManuallyDrop::new(unsafe { Event::from_raw(handle) }));
        events.filter(|event| wanted(event)).map(|event| Event::clone(&event)).collect()
    }
}

/// Drops a handle that the caller, or a callback of the caller's, had.
#[inline(always)]
pub(super) fn release(event: Event) {
    if is_marked(&event) {
        release_marked(event);
    }
}

#[inline(never)]
fn release_marked(event: Event) {
    let mut marks = Marks::lock();
    match (marks.get(&event), event.reference_count()) {
        (Some(Mark::Kept), 1) => std::mem::forget(event),
        // Under the lock, so that of two releases one knows that it is the last.
        (Some(Mark::Kept | Mark::Reusable { .. }), 2..) => drop(event),
        _ => {
            let _old = marks.clear(&event);
            drop(marks);
        }
    }
}
