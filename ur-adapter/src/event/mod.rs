//! Events. The handle of a command's event is the pointer of a `ur_context::Event`, whose first word is ours to set, so
//! none is allocated. A reusable event is an object of ours, and is told from the others by that word.

mod device_globals;
mod finished;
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
pub(crate) use self::reusable::{ReusableEvent, ReusableEvents, create_reusable};
use crate::abi::{self, Argument, Array, Failure, Info, Object, Out, Released, Result, ensure};
use crate::context::{Context, ownership};
use crate::queue;
use crate::release::{DISPATCH, REUSABLE_DISPATCH};

/// An event whose reference stays the caller's.
pub(crate) enum Handle<'a> {
    OfCommand(ManuallyDrop<Event>),
    Reusable(&'a Object<ReusableEvent>),
}

impl Argument<ur_event_handle_t> for Handle<'_> {
    #[inline(always)]
    unsafe fn check(raw: ur_event_handle_t) -> Result<Self> {
        let raw = NonNull::new(raw).ok_or_else(Failure::null_handle)?;
        // SAFETY: The handle is live. That of a command came from `into_raw`, and this copy of it is not dropped.
        Ok(unsafe {
            if is_reusable(raw.as_ptr()) {
                Self::Reusable(raw.cast().as_ref())
            } else {
                Self::OfCommand(ManuallyDrop::new(Event::from_raw(raw.cast())))
            }
        })
    }
}

impl Handle<'_> {
    /// The event of the command that the handle stands for now.
    fn event(&self) -> Result<Cow<'_, Event>> {
        Ok(match self {
            Self::OfCommand(event) => Cow::Borrowed(event),
            Self::Reusable(reusable) => Cow::Owned(reusable.latest()?),
        })
    }
}

/// # Safety
///
/// The handle is live.
#[inline(always)]
unsafe fn is_reusable(handle: ur_event_handle_t) -> bool {
    // SAFETY: Every handle starts with this word, which does not change while the caller has a reference.
    unsafe { handle.cast::<usize>().read() == ptr::from_ref(&REUSABLE_DISPATCH).addr() }
}

/// Gives the caller the reference.
#[inline(always)]
pub(crate) fn hand_out(event: Event, command: ur_command_t) -> ur_event_handle_t {
    event.set_tag(ptr::from_ref(&DISPATCH).expose_provenance(), command);
    event.into_raw().as_ptr().cast()
}

/// The events that these handles stand for now. A null among them fails with `if_null`.
///
/// # Safety
///
/// Each handle is null or live.
#[inline(always)]
pub(crate) unsafe fn view(handles: &[ur_event_handle_t], if_null: ur_result_t) -> Result<Cow<'_, [Event]>> {
    // SAFETY: The handles are live once they are not null, and the event of a command is laid out as its pointer.
    unsafe {
        if handles.iter().all(|&handle| !handle.is_null() && !is_reusable(handle)) {
            Ok(Cow::Borrowed(&*(ptr::from_ref(handles) as *const [Event])))
        } else {
            translate(handles, if_null).map(Cow::Owned)
        }
    }
}

/// # Safety
///
/// Each handle is null or live.
#[inline(never)]
unsafe fn translate(handles: &[ur_event_handle_t], if_null: ur_result_t) -> Result<Vec<Event>> {
    ensure(!handles.contains(&ptr::null_mut()), if_null, "an event in the list is null")?;
    // SAFETY: The handles are live.
    handles.iter().map(|&handle| Ok(unsafe { Handle::check(handle) }?.event()?.into_owned())).collect()
}

pub(crate) fn retain(handle: Handle<'_>) -> Result {
    match handle {
        Handle::Reusable(reusable) => return abi::retain(reusable),
        Handle::OfCommand(event) => device_globals::retain(&event),
    }
    Ok(())
}

/// A handle whose reference the caller gives up.
pub(crate) struct GivenUp(NonNull<ur_event_handle_t_>);

impl Argument<ur_event_handle_t> for GivenUp {
    #[inline(always)]
    unsafe fn check(raw: ur_event_handle_t) -> Result<Self> {
        NonNull::new(raw).map(Self).ok_or_else(Failure::null_handle)
    }
}

#[inline(always)]
pub(crate) fn release(GivenUp(handle): GivenUp) -> Result {
    // SAFETY: The caller's contract: the handle is live. That of a command came from `into_raw`.
    let event = unsafe {
        if is_reusable(handle.as_ptr()) {
            return abi::release(Released::<ReusableEvent>::check(handle.as_ptr())?);
        }
        ManuallyDrop::new(Event::from_raw(handle.cast()))
    };
    // A released event's record often lives on in its lane, where a count below zero would do harm.
    let counted = event.reference_count() > 0;
    ensure(counted, UR_RESULT_ERROR_INVALID_EVENT, "the event has been released more often than retained")?;
    device_globals::release(ManuallyDrop::into_inner(event));
    Ok(())
}

pub(crate) fn wait(count: u32, handles: Array<ur_event_handle_t>) -> Result {
    ensure(count > 0, UR_RESULT_ERROR_INVALID_VALUE, "the list of events is empty")?;
    // SAFETY: The caller's contract.
    let events = unsafe { view(handles.slice(count as usize), UR_RESULT_ERROR_INVALID_EVENT) }?;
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

pub(crate) fn get_info(handle: Handle<'_>, name: ur_event_info_t, info: Info) -> Result {
    let released = || Failure::new(UR_RESULT_ERROR_INVALID_CONTEXT, "the event's context has been released");
    match (name, &handle) {
        (UR_EVENT_INFO_COMMAND_EXECUTION_STATUS, _) => info.value(status(&*handle.event()?)?),
        (UR_EVENT_INFO_COMMAND_QUEUE, _) => info.value(queue::handle_of(&*handle.event()?)),
        (UR_EVENT_INFO_COMMAND_TYPE, Handle::OfCommand(event)) => info.value(device_globals::command(event)),
        (UR_EVENT_INFO_COMMAND_TYPE, Handle::Reusable(_)) => info.value(UR_COMMAND_EVENTS_WAIT_WITH_BARRIER),
        (UR_EVENT_INFO_REFERENCE_COUNT, Handle::OfCommand(event)) => info.value(device_globals::references(event)),
        (UR_EVENT_INFO_REFERENCE_COUNT, Handle::Reusable(reusable)) => info.value(reusable.references()),
        (UR_EVENT_INFO_CONTEXT, _) => {
            info.value(Context::find(&handle.event()?.context()).ok_or_else(released)?.handle())
        }
        _ => info.unknown(name),
    }
}

pub(crate) fn get_native_handle(handle: Handle<'_>, mut native: Out<ur_native_handle_t>) -> Result {
    native.set(handle.event()?.native()? as usize)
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
    handle: Handle<'_>,
    when: ur_execution_info_t,
    callback: unsafe extern "C" fn(ur_event_handle_t, ur_execution_info_t, *mut c_void),
    data: *mut c_void,
) -> Result {
    ensure(when <= UR_EXECUTION_INFO_QUEUED, UR_RESULT_ERROR_INVALID_ENUMERATION, "there is no such status")?;
    ensure(when != UR_EXECUTION_INFO_QUEUED, UR_RESULT_ERROR_UNSUPPORTED_ENUMERATION, "every event starts as queued")?;
    let event = handle.event()?;
    let (raw, reusable) = match handle {
        Handle::OfCommand(_) => (raw_handle(&event), None),
        Handle::Reusable(reusable) => (reusable.handle(), Some(reusable.hold())),
    };
    let (kept, raw, data) = ((Event::clone(&event), reusable), raw.expose_provenance(), data.expose_provenance());
    let notify = move || {
        // SAFETY: The caller asked for this call, and `kept` keeps the handle live throughout.
        unsafe { callback(ptr::with_exposed_provenance_mut(raw), when, ptr::with_exposed_provenance_mut(data)) };
        drop(kept);
    };
    if when == UR_EXECUTION_INFO_SUBMITTED {
        // Asking for the status submits an open batch.
        return status(&event).map(|_| notify());
    }
    Ok(event.on_complete(|_| notify())?)
}

/// The handle of a command's event, without a new reference.
fn raw_handle(event: &Event) -> ur_event_handle_t {
    // SAFETY: An event is laid out as its pointer.
    unsafe { ptr::from_ref(event).cast::<ur_event_handle_t>().read() }
}
