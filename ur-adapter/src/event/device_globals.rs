//! Survives a fault of the SYCL runtime, which releases the events that set up a `device_global` too often.
//!
//! For each variable the runtime copies the first value into a new block, retains that copy's event, and writes the
//! block's address to the variable. It lists the events of all these. When it later drops the finished ones from the
//! list, it releases whichever came last instead, and goes on using those.
//!
//! So the first such write to a variable has the context keep its event, and those of the copies that are retained at
//! that moment.

use process_sync::{Mutex, ranks};
use ur_context::Event;
use ur_sys::*;

use super::marks::{self, Mark, Marks};
use crate::context::Context;

/// The events that a context keeps.
pub(crate) struct Initialisers(Mutex<Vec<Event>>);

pub(super) fn note_retain(event: &Event) {
    if marks::command(event) == UR_COMMAND_USM_MEMCPY {
        let mut marks = Marks::lock();
        if marks.get(event).is_none() {
            marks.set(event, Mark::RetainedCopy);
        }
    }
}

/// The references to an event that are not the caller's.
pub(super) fn own_references(event: &Event) -> u32 {
    u32::from(marks::is_marked(event) && matches!(Marks::lock().get(event), Some(Mark::Kept)))
}

impl Initialisers {
    /// Keeps the event of a variable's first write, and those of the context's retained copies.
    pub(crate) fn keep(context: &Context, write: &Event) {
        let (mut kept, mut marks) = (context.initialisers.0.lock(), Marks::lock());
        for event in marks.retained_copies(|copy| copy.context() == context.core).into_iter().chain([write.clone()]) {
            marks.set(&event, Mark::Kept);
            kept.push(event);
        }
    }
}

impl Default for Initialisers {
    fn default() -> Self {
        Self(Mutex::new(ranks::ADAPTER_OBJECT, Vec::new()))
    }
}

impl Drop for Initialisers {
    fn drop(&mut self) {
        for event in self.0.get_mut() {
            let _old = Marks::lock().clear(event);
        }
    }
}
