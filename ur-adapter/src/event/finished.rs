//! Events without a command. They share one driver event, which the host signals, so that none waits for a device.

use process_sync::{Mutex, ranks};
use ur_context::level_zero::{self, EventMode, EventPool};
use ur_context::{Event, Ownership};

use crate::abi::{Object, Result};
use crate::context::Context;

/// The address of a context's signalled driver event, once it has one.
pub(crate) struct Finished(Mutex<Option<usize>>);

impl Default for Finished {
    fn default() -> Self {
        Self(Mutex::new(ranks::ADAPTER_OBJECT, None))
    }
}

pub(super) fn event(context: &Object<Context>) -> Result<Event> {
    context.check_process()?;
    let mut known = context.finished.0.lock();
    let native = match *known {
        Some(native) => native,
        None => {
            let signalled = signalled(context.core.native())?;
            let native = *known.insert(signalled.raw().expose_provenance());
            context.core.on_release(move || drop(signalled));
            native
        }
    };
    // SAFETY: The driver's event is host-visible, and lasts as long as the context, which the result keeps alive.
    Ok(unsafe { Event::adopt(&context.core, std::ptr::with_exposed_provenance_mut(native), Ownership::Borrowed) }?)
}

fn signalled(context: &level_zero::Context) -> level_zero::Result<level_zero::Event> {
    let mut mode = EventMode::default();
    mode.host_visible = true;
    // SAFETY: The pool is new, so its one slot is free and no other thread has it.
    let event = unsafe { EventPool::new(context, &[], mode, 1)?.create_event(0) }?;
    event.signal()?;
    Ok(event)
}
