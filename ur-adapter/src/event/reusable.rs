//! Reusable events. Each stands for the last barrier that was asked to signal it, and is finished until there is one.
//!
//! A wait takes the barrier of that moment, so signalling the event again disturbs nothing that already waits for it.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use process_sync::{Mutex, Rank};
use ur_context::{Command, Event};
use ur_sys::*;

use super::finished;
use crate::abi::{Handled, Object, Out, Owned, Result, check_flags, ensure};
use crate::context::Context;
use crate::device::Device;
use crate::queue::Queue;
use crate::release::{Dispatch, REUSABLE_DISPATCH};

pub(crate) struct ReusableEvent {
    latest: Mutex<Event>,
    profiling: bool,
    context: Owned<Context>,
}

impl Handled for ReusableEvent {
    type Opaque = ur_event_handle_t_;

    fn dispatch() -> &'static Dispatch {
        &REUSABLE_DISPATCH
    }
}

/// A context's reusable events, by their handles.
pub(crate) struct ReusableEvents(Mutex<HashMap<usize, Weak<Object<ReusableEvent>>>>);

impl Default for ReusableEvents {
    fn default() -> Self {
        Self(Mutex::new(Rank::CLIENTS.plus(2), HashMap::new()))
    }
}

impl ReusableEvent {
    /// The event with this handle. Callers of older releases leave anything there, so it is not followed.
    pub(crate) fn find(context: &Object<Context>, handle: ur_event_handle_t) -> Result<Option<Owned<Self>>> {
        context.check_process()?;
        Ok(context.reusable_events.0.lock().get(&handle.addr()).and_then(Weak::upgrade))
    }

    pub(super) fn latest(&self) -> Result<Event> {
        self.context.check_process()?;
        Ok(self.latest.lock().clone())
    }

    /// Submits a barrier, for which the event stands from now on.
    pub(crate) fn signal(&self, queue: &Queue, waits: &[Event]) -> Result {
        let event = if self.profiling {
            // SAFETY: A barrier names no memory.
            unsafe { queue.core.submit(Command::Barrier, waits) }?;
            queue.core.timestamp(&[])?
        } else {
            queue.core.barrier(waits)?
        };
        // Dropping an event may end a context, which is not done under the lock.
        let _earlier = std::mem::replace(&mut *self.latest.lock(), event);
        Ok(())
    }
}

pub(crate) fn create_reusable(
    context: &Object<Context>,
    device: &Object<Device>,
    description: &ur_exp_event_desc_t,
    mut created: Out<ur_event_handle_t>,
) -> Result {
    check_flags(description.flags, UR_EXP_EVENT_FLAGS_MASK)?;
    let is_private = description.flags & UR_EXP_EVENT_FLAG_IPC_EXP == 0;
    ensure(is_private, UR_RESULT_ERROR_UNSUPPORTED_FEATURE, "zectx cannot share an event between processes")?;
    ensure(context.core.admits(&device.core), UR_RESULT_ERROR_INVALID_DEVICE, "the device is not in the context")?;
    let event = Object::new(ReusableEvent {
        latest: Mutex::new(Rank::CLIENTS.plus(3), finished::event(context)?),
        profiling: description.flags & UR_EXP_EVENT_FLAG_ENABLE_PROFILING != 0,
        context: context.hold(),
    });
    let all = &mut *context.reusable_events.0.lock();
    // Sweeping only when the map is about to grow keeps the cost of a creation constant.
    if all.len() == all.capacity() {
        all.retain(|_, other| other.strong_count() > 0);
        all.reserve(all.len());
    }
    all.insert(event.handle().addr(), Arc::downgrade(&event));
    created.set(event.hand_out())
}
