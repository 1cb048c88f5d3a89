//! What all commands share, which is a wait list and an optional event, and the commands on raw memory.

use std::borrow::Cow;
use std::ffi::c_void;
use std::ptr;

use ur_context::{Advice, BufferUse, Command, Event};
use ur_sys::*;

use crate::abi::{Argument, Failure, Memory, Object, Out, Result, Tail, check_flags, ensure};
use crate::buffer::{Side, region};
use crate::context::Context;
use crate::queue::{IS_IN_HOST_TASK, Queue};
use crate::{event, release};

/// A command's place among the others: what it waits for, and how the caller learns of its end.
#[derive(Clone, Copy)]
pub(crate) struct Order<'a> {
    /// As the caller named them. Some may stand for others.
    named: &'a [Event],
    /// Null, or where the caller wants the event.
    event: *mut ur_event_handle_t,
    blocking: bool,
}

impl Tail<u32, *const ur_event_handle_t, *mut ur_event_handle_t> for Order<'_> {
    #[inline(always)]
    unsafe fn check(count: u32, waits: *const ur_event_handle_t, event: *mut ur_event_handle_t) -> Result<Self> {
        let waits = match (count, waits.is_null()) {
            (0, _) => Some(&[][..]),
            (_, true) => None,
            // SAFETY: The list is not null, has that length, and holds null or live events.
            _ => unsafe { event::named(std::slice::from_raw_parts(waits, count as usize)) },
        };
        let wrong = || Failure::new(UR_RESULT_ERROR_INVALID_EVENT_WAIT_LIST, "the wait list is null, or has a null");
        Ok(Self { named: waits.ok_or_else(wrong)?, event, blocking: false })
    }
}

impl<'a> Order<'a> {
    /// The events that the command waits for.
    #[inline(always)]
    pub(crate) fn waits(self) -> Cow<'a, [Event]> {
        event::view(self.named)
    }

    #[inline(always)]
    pub(crate) fn blocking(self, blocking: bool) -> Self {
        Self { blocking, ..self }
    }

    /// Whether nothing is waited for, and nobody asks about the end.
    pub(crate) fn is_plain(&self) -> bool {
        self.named.is_empty() && self.event.is_null()
    }

    /// The event that is in the place of the result.
    ///
    /// # Safety
    ///
    /// If there is such a place, it holds null or an event's handle.
    pub(crate) unsafe fn event(&self) -> Option<event::Borrowed> {
        // SAFETY: `check` was promised that a pointer which is not null is valid, and the caller vouches for the handle.
        unsafe {
            self.event.as_ref().filter(|handle| !handle.is_null()).and_then(|&handle| Argument::check(handle).ok())
        }
    }

    /// Submits a command whose memory the entry point's caller vouches for, as do those of the methods below.
    #[inline(always)]
    pub(crate) fn submit(self, queue: &Queue, kind: ur_command_t, command: Command<'_>) -> Result {
        if self.named.is_empty() {
            self.submit_after(&[], queue, kind, command)
        } else {
            self.submit_waiting(queue, kind, command)
        }
    }

    #[inline(never)]
    fn submit_waiting(self, queue: &Queue, kind: ur_command_t, command: Command<'_>) -> Result {
        self.submit_after(&self.waits(), queue, kind, command)
    }

    #[inline(always)]
    fn submit_after(self, waits: &[Event], queue: &Queue, kind: ur_command_t, command: Command<'_>) -> Result {
        if self.event.is_null() && !self.blocking {
            // SAFETY: The caller's contract: the memory stays valid, and it orders its commands.
            return Ok(unsafe { queue.core.submit(command, waits) }?);
        }
        // SAFETY: The caller's contract: the memory stays valid, and it orders its commands.
        self.conclude(kind, unsafe { queue.core.submit_with_event(command, waits) }?)
    }

    pub(crate) fn submit_using(
        self,
        queue: &Queue,
        kind: ur_command_t,
        command: Command<'_>,
        buffers: &[BufferUse<'_>],
    ) -> Result {
        // SAFETY: The caller's contract covers the memory, and the entry point has described its use of each buffer.
        self.conclude(kind, unsafe { queue.core.submit_using(command, buffers, &self.waits()) }?)
    }

    /// Waits for a submitted command if the call blocks, and gives the caller its event if that is wanted.
    #[inline(always)]
    pub(crate) fn conclude(self, kind: ur_command_t, event: Event) -> Result {
        if self.blocking {
            event.wait()?;
        }
        if !self.event.is_null() {
            // SAFETY: `check` was promised that a pointer which is not null is valid.
            unsafe { self.event.write(event::hand_out(event, kind)) };
        }
        Ok(())
    }
}

const BAD_RANGE: &str = "the size passes the end of the allocation";

/// The specification refuses a command of no bytes, but SYCL allows one, and Intel's adapters carry it out.
#[inline(always)]
pub(crate) fn check_range(context: &Context, start: *const u8, size: usize) -> Result {
    ensure(context.core.holds_range(start, size) || size == 0, UR_RESULT_ERROR_INVALID_SIZE, BAD_RANGE)
}

/// The pattern of a fill of `size` bytes.
///
/// # Safety
///
/// The caller passed `pattern` with the size `length`.
pub(crate) unsafe fn pattern_of<'a>(Memory(pattern): Memory, length: usize, size: usize) -> Result<&'a [u8]> {
    ensure(size.is_multiple_of(length), UR_RESULT_ERROR_INVALID_SIZE, "the size is no multiple of the pattern's")?;
    // SAFETY: The caller's contract.
    Ok(unsafe { std::slice::from_raw_parts(pattern, length) })
}

#[inline(always)]
pub(crate) fn copy(
    queue: &Object<Queue>,
    blocking: bool,
    Memory(dst): Memory,
    Memory(src): Memory,
    size: usize,
    order: Order<'_>,
) -> Result {
    ensure(queue.context.core.holds_ranges(dst, src, size) || size == 0, UR_RESULT_ERROR_INVALID_SIZE, BAD_RANGE)?;
    order.blocking(blocking).submit(queue, UR_COMMAND_USM_MEMCPY, Command::Copy { dst, src, size })
}

pub(crate) fn copy_2d(
    queue: &Object<Queue>,
    blocking: bool,
    Memory(dst): Memory,
    dst_pitch: usize,
    Memory(src): Memory,
    src_pitch: usize,
    width: usize,
    height: usize,
    order: Order<'_>,
) -> Result {
    let extent = ur_rect_region_t { width: width as u64, height: height as u64, depth: 1 };
    let side = |start, pitch| {
        let side = Side::new(ur_rect_offset_t::default(), extent, pitch, 0)?;
        check_range(&queue.context, start, side.span.end).map(|()| side)
    };
    let region = &region(&side(dst, dst_pitch)?, &side(src, src_pitch)?);
    order.blocking(blocking).submit(queue, UR_COMMAND_USM_MEMCPY_2D, Command::CopyRegion { dst, src, region })
}

pub(crate) fn fill(
    queue: &Object<Queue>,
    Memory(dst): Memory,
    pattern_size: usize,
    pattern: Memory,
    size: usize,
    order: Order<'_>,
) -> Result {
    check_range(&queue.context, dst, size)?;
    // SAFETY: The caller's contract.
    let pattern = unsafe { pattern_of(pattern, pattern_size, size) }?;
    order.submit(queue, UR_COMMAND_USM_FILL, Command::Fill { dst, pattern, size })
}

/// Level Zero prefetches only towards a device. The other direction is a hint too, and so only keeps its place.
pub(crate) fn prefetch_of(
    context: &Context,
    Memory(start): Memory,
    size: usize,
    flags: ur_usm_migration_flags_t,
) -> Result<Command<'static>> {
    check_flags(flags, UR_USM_MIGRATION_FLAGS_MASK)?;
    check_range(context, start, size)?;
    Ok(Command::Prefetch { start, size: if flags & UR_USM_MIGRATION_FLAG_DEVICE_TO_HOST == 0 { size } else { 0 } })
}

pub(crate) fn prefetch(
    queue: &Object<Queue>,
    start: Memory,
    size: usize,
    flags: ur_usm_migration_flags_t,
    order: Order<'_>,
) -> Result {
    order.submit(queue, UR_COMMAND_USM_PREFETCH, prefetch_of(&queue.context, start, size, flags)?)
}

/// Advice that Level Zero has no word for is dropped, as any advice may be.
pub(crate) fn advice_of(flags: ur_usm_advice_flags_t) -> Result<impl Iterator<Item = Advice>> {
    const ADVICE: [(ur_usm_advice_flags_t, Advice); 10] = [
        (UR_USM_ADVICE_FLAG_SET_READ_MOSTLY, Advice::SetReadMostly),
        (UR_USM_ADVICE_FLAG_CLEAR_READ_MOSTLY, Advice::ClearReadMostly),
        (UR_USM_ADVICE_FLAG_SET_PREFERRED_LOCATION, Advice::SetPreferDevice),
        (UR_USM_ADVICE_FLAG_CLEAR_PREFERRED_LOCATION, Advice::ClearPreferDevice),
        (UR_USM_ADVICE_FLAG_SET_NON_ATOMIC_MOSTLY, Advice::SetNonAtomicMostly),
        (UR_USM_ADVICE_FLAG_CLEAR_NON_ATOMIC_MOSTLY, Advice::ClearNonAtomicMostly),
        (UR_USM_ADVICE_FLAG_BIAS_CACHED, Advice::BiasCached),
        (UR_USM_ADVICE_FLAG_BIAS_UNCACHED, Advice::BiasUncached),
        (UR_USM_ADVICE_FLAG_SET_PREFERRED_LOCATION_HOST, Advice::SetPreferHost),
        (UR_USM_ADVICE_FLAG_CLEAR_PREFERRED_LOCATION_HOST, Advice::ClearPreferHost),
    ];
    check_flags(flags, UR_USM_ADVICE_FLAGS_MASK)?;
    Ok(ADVICE.into_iter().filter(move |(flag, _)| flags & flag != 0).map(|(_, advice)| advice))
}

pub(crate) fn advise(
    queue: &Object<Queue>,
    Memory(start): Memory,
    size: usize,
    flags: ur_usm_advice_flags_t,
    event: Option<Out<ur_event_handle_t>>,
) -> Result {
    let advice = advice_of(flags)?;
    check_range(&queue.context, start, size)?;
    for advice in advice {
        // SAFETY: The caller's contract: the memory stays allocated.
        unsafe { queue.core.submit(Command::Advise { start, size, advice }, &[]) }?;
    }
    event.map_or(Ok(()), |mut out| out.set(event::hand_out(queue.core.marker(&[])?, UR_COMMAND_USM_ADVISE)))
}

pub(crate) fn marker(queue: &Object<Queue>, order: Order<'_>) -> Result {
    order.submit(queue, UR_COMMAND_EVENTS_WAIT, Command::Marker)
}

pub(crate) fn barrier(queue: &Object<Queue>, order: Order<'_>) -> Result {
    order.submit(queue, UR_COMMAND_EVENTS_WAIT_WITH_BARRIER, Command::Barrier)
}

/// Signals an event again, if the caller has put one in the place of the result. Whether waits save power is settled
/// for a whole queue, by its flags.
pub(crate) fn barrier_with(
    queue: &Object<Queue>,
    properties: Option<&ur_exp_enqueue_ext_properties_t>,
    order: Order<'_>,
) -> Result {
    check_flags(properties.map_or(0, |properties| properties.flags), UR_EXP_ENQUEUE_EXT_FLAGS_MASK)?;
    // SAFETY: The caller's contract, in a release that has reusable events. In older ones the place is only a result.
    let given = release::has_reusable_events().then(|| unsafe { order.event() }).flatten();
    // A caller that uses one variable for each result leaves a released handle there.
    match given.filter(|event| event.reference_count() > 0) {
        Some(event) => event::signal(&event, queue, &order.waits()),
        None => barrier(queue, order),
    }
}

pub(crate) fn timestamp(queue: &Object<Queue>, blocking: bool, order: Order<'_>) -> Result {
    ensure(!order.event.is_null(), UR_RESULT_ERROR_INVALID_NULL_POINTER, "a timestamp needs its event")?;
    order.blocking(blocking).submit(queue, UR_COMMAND_TIMESTAMP_RECORDING_EXP, Command::Timestamp)
}

pub(crate) fn host_task(
    queue: &Object<Queue>,
    task: unsafe extern "C" fn(*mut c_void),
    data: *mut c_void,
    properties: Option<&ur_exp_host_task_properties_t>,
    order: Order<'_>,
) -> Result {
    check_flags(properties.map_or(0, |properties| properties.flags), UR_EXP_HOST_TASK_FLAGS_MASK)?;
    let data = data.expose_provenance();
    let run = move || {
        IS_IN_HOST_TASK.set(true);
        // SAFETY: The caller asked for this function to be called with this data.
        unsafe { task(ptr::with_exposed_provenance_mut(data)) };
        IS_IN_HOST_TASK.set(false);
    };
    order.conclude(UR_COMMAND_HOST_TASK_EXP, queue.core.host_callback(&order.waits(), run)?)
}
