//! Events that are signalled again. Each stands for the last barrier that was asked to signal it.
//!
//! A wait takes the barrier of that moment, so a later signal disturbs nothing that already waits. SYCL lets a program
//! signal any event, so that of a command becomes reusable when it is first signalled.

use std::borrow::Cow;

use ur_context::{Command, Event};
use ur_sys::*;

use super::marks::{self, Mark, Marks};
use super::{finished, hand_out};
use crate::abi::{Object, Out, Result, check_flags, ensure};
use crate::context::Context;
use crate::device::Device;
use crate::queue::Queue;

/// The event of the command that `event` stands for now.
#[inline(always)]
pub(super) fn current(event: &Event) -> Cow<'_, Event> {
    if marks::is_marked(event)
        && let Some(Mark::Reusable { latest, .. }) = Marks::lock().get(event)
    {
        return Cow::Owned(latest.clone());
    }
    Cow::Borrowed(event)
}

/// Submits a barrier, for which the event stands from now on.
pub(crate) fn signal(event: &Event, queue: &Queue, waits: &[Event]) -> Result {
    let profiling = matches!(Marks::lock().get(event), Some(Mark::Reusable { profiling: true, .. }));
    let latest = if profiling {
        // SAFETY: A barrier names no memory.
        unsafe { queue.core.submit(Command::Barrier, waits) }?;
        queue.core.timestamp(&[])?
    } else {
        queue.core.barrier(waits)?
    };
    let _old = Marks::lock().set(event, Mark::Reusable { latest, profiling });
    Ok(())
}

/// The new event is finished until it is first signalled.
pub(crate) fn create_reusable(
    context: &Object<Context>,
    device: &Object<Device>,
    description: &ur_exp_event_desc_t,
    mut created: Out<ur_event_handle_t>,
) -> Result {
    check_flags(description.flags, UR_EXP_EVENT_FLAGS_MASK)?;
    let is_private = description.flags & UR_EXP_EVENT_FLAG_IPC_EXP == 0;
    ensure(is_private, UR_RESULT_ERROR_UNSUPPORTED_FEATURE, "zectx cannot share an event between processes")?;
    context.check_device(device)?;
    let profiling = description.flags & UR_EXP_EVENT_FLAG_ENABLE_PROFILING != 0;
    let (event, latest) = (finished::event(context)?, finished::event(context)?);
    created.set(hand_out(event.clone(), UR_COMMAND_EVENTS_WAIT_WITH_BARRIER))?;
    Marks::lock().set(&event, Mark::Reusable { latest, profiling });
    Ok(())
}
