//! Events. A handle is the pointer of a `ur_context::Event`, whose first word is ours to set, so none is allocated.

mod device_globals;
mod finished;
mod marks;
mod profiling;
mod reusable;

use std::borrow::Cow;
use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::ptr::{self, NonNull};

use ur_context::{Event, EventStatus};
use ur_sys::*;

pub(crate) use self::device_globals::Initialisers;
pub(crate) use self::finished::Finished;
pub(crate) use self::profiling::get_profiling_info;
use self::reusable::current;
pub(crate) use self::reusable::{create_reusable, signal};
use crate::abi::{Argument, Array, Failure, Info, Object, Out, Result, ensure, list_of};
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

/// The handle, without a new reference.
fn handle_of(event: &Event) -> ur_event_handle_t {
    // SAFETY: An event is laid out as its pointer.
    unsafe { ptr::from_ref(event).cast::<ur_event_handle_t>().read() }
}

/// The events with these handles, unless one is null.
///
/// # Safety
///
/// Each handle is null or live.
#[inline(always)]
pub(crate) unsafe fn named(handles: &[ur_event_handle_t]) -> Option<&[Event]> {
    // SAFETY: An event is laid out as its pointer, which is not null.
    handles.iter().all(|handle| !handle.is_null()).then(|| unsafe { &*(ptr::from_ref(handles) as *const [Event]) })
}

/// The events that these stand for now.
#[inline(always)]
pub(crate) fn view(events: &[Event]) -> Cow<'_, [Event]> {
    #[inline(never)]
    fn translate(events: &[Event]) -> Vec<Event> {
        events.iter().map(|event| current(event).into_owned()).collect()
    }
    if events.iter().any(marks::is_marked) { Cow::Owned(translate(events)) } else { Cow::Borrowed(events) }
}

pub(crate) fn retain(event: Borrowed) -> Result {
    Event::clone(&event).into_raw();
    device_globals::note_retain(&event);
    Ok(())
}

#[inline(always)]
pub(crate) fn release(event: Borrowed) -> Result {
    // A released event's record often lives on in its lane, where a count below zero would do harm.
    let counted = event.reference_count() > 0;
    ensure(counted, UR_RESULT_ERROR_INVALID_EVENT, "the event has been released more often than retained")?;
    marks::release(ManuallyDrop::into_inner(event));
    Ok(())
}

pub(crate) fn wait(count: u32, handles: Option<Array<ur_event_handle_t>>) -> Result {
    // SAFETY: The caller's contract.
    let events = unsafe { named(list_of((count, handles), UR_RESULT_ERROR_INVALID_NULL_POINTER, "the list is null")?) }
        .map(view);
    let events = events.ok_or_else(|| Failure::new(UR_RESULT_ERROR_INVALID_EVENT, "an event in the list is null"))?;
    // Asking for the driver's event submits an open batch, which then runs while the earlier events are waited for.
    events.iter().skip(1).try_for_each(|event| event.native().map(drop))?;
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
        UR_EVENT_INFO_COMMAND_EXECUTION_STATUS => info.value(status(&current(&event))?),
        UR_EVENT_INFO_COMMAND_TYPE => info.value(marks::command(&event)),
        UR_EVENT_INFO_REFERENCE_COUNT => info.value(event.reference_count() - device_globals::own_references(&event)),
        UR_EVENT_INFO_CONTEXT => info.value(Context::find(&event.context()).ok_or_else(released)?.handle()),
        UR_EVENT_INFO_COMMAND_QUEUE => info.value(queue::handle_of(&current(&event))),
        _ => info.unknown(name),
    }
}

pub(crate) fn get_native_handle(event: Borrowed, mut native: Out<ur_native_handle_t>) -> Result {
    native.set(current(&event).native()? as usize)
}

/// A null handle asks for a finished event, which is how the SYCL runtime backs an event that has no command.
pub(crate) fn create_with_native_handle(
    native: ur_native_handle_t,
    context: &Object<Context>,
    properties: Option<&ur_event_native_properties_t>,
    mut created: Out<ur_event_handle_t>,
) -> Result {
    let ownership = ownership(properties.map(|properties| properties.isNativeHandleOwned));
    let event = match native {
        0 => finished::event(context)?,
        // SAFETY: The caller's contract: the handle is an event of this context.
        _ => unsafe { Event::adopt(&context.core, native as _, ownership) }?,
    };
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
    let (kept, data) = (Retained(ManuallyDrop::new(Event::clone(&event))), data.expose_provenance());
    // SAFETY: The caller asked for this call, and `kept` keeps the handle live throughout.
    let notify = move || unsafe { callback(kept.handle(), when, ptr::with_exposed_provenance_mut(data)) };
    if when == UR_EXECUTION_INFO_SUBMITTED {
        // Asking for the status submits an open batch.
        return status(&current(&event)).map(|_| notify());
    }
    Ok(current(&event).on_complete(move |_| notify())?)
}

/// A reference that ends as a caller's does.
struct Retained(ManuallyDrop<Event>);

impl Retained {
    fn handle(&self) -> ur_event_handle_t {
        handle_of(&self.0)
    }
}

impl Drop for Retained {
    fn drop(&mut self) {
        // SAFETY: The field is taken once, and not used again.
        marks::release(unsafe { ManuallyDrop::take(&mut self.0) });
    }
}
