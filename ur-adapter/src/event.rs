//! Events. A handle is the pointer of a `ur_context::Event`, whose first word is ours to set, so none is allocated.

use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::ptr::{self, NonNull};

use ur_context::{Error, Event, EventStatus, Queue, QueueOptions};
use ur_sys::*;

use crate::abi::{Argument, Array, Failure, Info, Object, Out, Result, ensure};
use crate::context::{Context, ownership};
use crate::queue;
use crate::release::DISPATCH;

/// An event whose reference stays the caller's.
pub(crate) type Borrowed = ManuallyDrop<Event>;

impl Argument<ur_event_handle_t> for Borrowed {
    #[inline(always)]
    unsafe fn check(raw: ur_event_handle_t) -> Result<Self> {
        let raw = NonNull::new(raw).ok_or_else(Failure::null_handle)?;
        // SAFETY: A live handle came from `into_raw`, and this copy of it is not dropped.
        Ok(ManuallyDrop::new(unsafe { Event::from_raw(raw.cast()) }))
    }
}

/// Gives the caller the reference.
#[inline(always)]
pub(crate) fn hand_out(event: Event, command: ur_command_t) -> ur_event_handle_t {
    event.set_tag(ptr::from_ref(&DISPATCH).expose_provenance(), command);
    event.into_raw().as_ptr().cast()
}

/// Views handles as events, unless one is null.
///
/// # Safety
///
/// Each handle is null or live.
#[inline(always)]
pub(crate) unsafe fn view(handles: &[ur_event_handle_t]) -> Option<&[Event]> {
    // SAFETY: An event is laid out as its pointer, which is not null.
    handles.iter().all(|handle| !handle.is_null()).then(|| unsafe { &*(ptr::from_ref(handles) as *const [Event]) })
}

pub(crate) fn retain(event: Borrowed) -> Result {
    Event::clone(&event).into_raw();
    Ok(())
}

#[inline(always)]
pub(crate) fn release(event: Borrowed) -> Result {
    // A released event's record often lives on in its lane, where a count below zero would do harm.
    let counted = event.reference_count() > 0;
    ensure(counted, UR_RESULT_ERROR_INVALID_EVENT, "the event has been released more often than retained")?;
    drop(ManuallyDrop::into_inner(event));
    Ok(())
}

pub(crate) fn wait(count: u32, handles: Array<ur_event_handle_t>) -> Result {
    ensure(count > 0, UR_RESULT_ERROR_INVALID_VALUE, "the list of events is empty")?;
    // SAFETY: The caller's contract.
    let events = unsafe { view(handles.slice(count as usize)) };
    let events = events.ok_or_else(|| Failure::new(UR_RESULT_ERROR_INVALID_EVENT, "an event in the list is null"))?;
    // Asking for the driver's event submits an open batch, which then runs while the earlier events are waited for.
    events[1..].iter().try_for_each(|event| event.native().map(drop))?;
    Ok(events.iter().try_for_each(Event::wait)?)
}

fn status(event: &Event) -> Result<ur_event_status_t> {
    match event.status() {
        Ok(EventStatus::Complete) => Ok(UR_EVENT_STATUS_COMPLETE),
        Ok(_) => Ok(UR_EVENT_STATUS_SUBMITTED),
        Err(error) => Err(error.into()),
    }
}

pub(crate) fn get_info(event: Borrowed, name: ur_event_info_t, info: Info) -> Result {
    let released = || Failure::new(UR_RESULT_ERROR_INVALID_CONTEXT, "the event's context has been released");
    match name {
        UR_EVENT_INFO_COMMAND_EXECUTION_STATUS => info.value(status(&event)?),
        UR_EVENT_INFO_COMMAND_TYPE => info.value(event.tag().1),
        UR_EVENT_INFO_REFERENCE_COUNT => info.value(event.reference_count()),
        UR_EVENT_INFO_CONTEXT => info.value(Context::find(&event.context()).ok_or_else(released)?.handle()),
        UR_EVENT_INFO_COMMAND_QUEUE => info.value(queue::handle_of(&event)),
        _ => info.unknown(name),
    }
}

pub(crate) fn get_profiling_info(event: Borrowed, name: ur_profiling_info_t, info: Info) -> Result {
    if name > UR_PROFILING_INFO_COMMAND_COMPLETE {
        return info.unknown(name);
    }
    ensure(!info.has_empty_buffer(), UR_RESULT_ERROR_INVALID_VALUE, "the buffer has no room")?;
    let unavailable = |why: String| Failure::new(UR_RESULT_ERROR_PROFILING_INFO_NOT_AVAILABLE, why);
    let read = || match event.profile() {
        Err(error @ Error::InvalidArgument { .. }) => Err(unavailable(error.to_string())),
        other => Ok(other?),
    };
    let mut profile = read()?;
    // The SYCL runtime asks for the time of submission without waiting, and all the times are read together.
    if profile.is_none() && matches!(name, UR_PROFILING_INFO_COMMAND_QUEUED | UR_PROFILING_INFO_COMMAND_SUBMIT) {
        event.wait()?;
        profile = read()?;
    }
    let profile = profile.ok_or_else(|| unavailable("the command has not finished".into()))?;
    info.value(match name {
        UR_PROFILING_INFO_COMMAND_QUEUED | UR_PROFILING_INFO_COMMAND_SUBMIT => profile.submitted,
        UR_PROFILING_INFO_COMMAND_START => profile.started,
        _ => profile.ended,
    })
}

pub(crate) fn get_native_handle(event: Borrowed, mut native: Out<ur_native_handle_t>) -> Result {
    native.set(event.native()? as usize)
}

/// A null handle asks for a finished event, which is how the SYCL runtime backs an event that has no command.
pub(crate) fn create_with_native_handle(
    native: ur_native_handle_t,
    context: &Object<Context>,
    properties: Option<&ur_event_native_properties_t>,
    mut created: Out<ur_event_handle_t>,
) -> Result {
    if native == 0 {
        let event = Queue::new(&context.core, &context.core.devices()[0], &QueueOptions::new())?.marker(&[])?;
        event.wait()?;
        return created.set(hand_out(event, UR_COMMAND_EVENTS_WAIT));
    }
    let ownership = ownership(properties.map(|properties| properties.isNativeHandleOwned));
    // SAFETY: The caller's contract: the handle is an event of this context.
    let event = unsafe { Event::adopt(&context.core, native as _, ownership) }?;
    created.set(hand_out(event, UR_COMMAND_EVENTS_WAIT))
}

/// Level Zero does not say when a command starts, so a callback for that comes at its end.
pub(crate) fn set_callback(
    event: Borrowed,
    when: ur_execution_info_t,
    callback: unsafe extern "C" fn(ur_event_handle_t, ur_execution_info_t, *mut c_void),
    data: *mut c_void,
) -> Result {
    ensure(when <= UR_EXECUTION_INFO_QUEUED, UR_RESULT_ERROR_INVALID_ENUMERATION, "there is no such status")?;
    ensure(when != UR_EXECUTION_INFO_QUEUED, UR_RESULT_ERROR_UNSUPPORTED_ENUMERATION, "every event starts as queued")?;
    let (kept, data) = (Event::clone(&event), data.expose_provenance());
    let notify = move || {
        let handle = kept.into_raw();
        // SAFETY: The caller asked for this call, and the reference that kept the handle live is dropped once.
        unsafe {
            callback(handle.as_ptr().cast(), when, ptr::with_exposed_provenance_mut(data));
            drop(Event::from_raw(handle));
        }
    };
    if when == UR_EXECUTION_INFO_SUBMITTED {
        // Asking for the status submits an open batch.
        return status(&event).map(|_| notify());
    }
    Ok(event.on_complete(|_| notify())?)
}
