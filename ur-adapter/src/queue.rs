//! Queues.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::ptr;
use std::time::Duration;

use process_sync::{Mutex, MutexGuard, PerProcess, ranks};
use ur_context::{Engine, Event, NativeQueue, Order, Priority, QueueOptions, Submission};
use ur_sys::*;

use crate::abi::{Info, Object, Out, Owned, Result, check_flags, ensure, find_chained, handled};
use crate::context::{Context, ownership};
use crate::device::Device;

pub(crate) struct Queue {
    pub(crate) core: ur_context::Queue,
    flags: ur_queue_flags_t,
    pub(crate) device: &'static Object<Device>,
    pub(crate) context: Owned<Context>,
}

handled!(Queue, ur_queue_handle_t_);

/// Intel's adapters wait for the work of a queue or a command buffer at its last release, and programs have come to rely
/// on that. The wait has an end here, because the work may await something that the caller does next.
pub(crate) const LONGEST_RELEASE: Duration = Duration::from_secs(2);

thread_local! {
    /// Whether this thread runs a host task, which a queue's work may await. It has no destructor.
    pub(crate) static IS_IN_HOST_TASK: Cell<bool> = const { Cell::new(false) };
}

/// Calls `wait` with the time that a last release may take, unless this thread runs a host task.
pub(crate) fn wait_at_release(wait: impl FnOnce(Duration) -> ur_context::Result<bool>) {
    if !IS_IN_HOST_TASK.get() {
        // There is nobody to tell of a failure, and the context's end waits in any case.
        drop(wait(LONGEST_RELEASE));
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        if !matches!(self.core.is_empty(), Ok(true)) {
            self.core.set_tag(0);
            wait_at_release(|limit| self.core.marker(&[])?.wait_timeout(limit));
        }
    }
}

/// The handle of the queue that took an event's command. It is null for an adopted event, and once the queue has ended.
pub(crate) fn handle_of(event: &Event) -> ur_queue_handle_t {
    ptr::with_exposed_provenance_mut(event.queue().map_or(0, |queue| queue.tag()))
}

/// Has `submit` put a command in its place on `queue`, giving it a queue of `context`, which is another than that one's.
pub(crate) fn in_other_context(
    context: &ur_context::Context,
    device: &ur_context::Device,
    queue: &ur_context::Queue,
    waits: &[Event],
    submit: impl FnOnce(&ur_context::Queue, &[Event]) -> Result<Event>,
) -> Result<Event> {
    let done = submit(&ur_context::Queue::new(context, device, &QueueOptions::new())?, &[queue.marker(waits)?])?;
    // Without its place in the queue, the command could outlive the memory that the caller lent it.
    Ok(queue.marker(std::slice::from_ref(&done)).inspect_err(|_| drop(done.wait()))?)
}

#[inline]
fn register(
    core: ur_context::Queue,
    context: &Object<Context>,
    device: &'static Object<Device>,
    flags: u32,
) -> ur_queue_handle_t {
    let handle = Object::create(Queue { core, flags, device, context: context.hold() });
    // SAFETY: The handle is new, and nobody else has it yet.
    unsafe { &*handle.cast::<Object<Queue>>() }.core.set_tag(handle.expose_provenance());
    handle
}

/// The value of whichever of two flags is set, or of neither.
fn either<T>(flags: u32, [(first, a), (second, b)]: [(u32, T); 2], neither: T) -> Result<T> {
    ensure(
        flags & first == 0 || flags & second == 0,
        UR_RESULT_ERROR_INVALID_QUEUE_PROPERTIES,
        "two flags contradict",
    )?;
    Ok([(first, a), (second, b)].into_iter().find(|(flag, _)| flags & flag != 0).map_or(neither, |(_, value)| value))
}

fn options(properties: Option<&ur_queue_properties_t>) -> Result<(QueueOptions, ur_queue_flags_t)> {
    let (flags, chain) = properties.map_or((0, ptr::null_mut()), |given| (given.flags, given.pNext));
    check_flags(flags, UR_QUEUE_FLAGS_MASK)?;
    let has = |flag| flags & flag != 0;
    let on_device = has(UR_QUEUE_FLAG_ON_DEVICE | UR_QUEUE_FLAG_ON_DEVICE_DEFAULT);
    ensure(!on_device, UR_RESULT_ERROR_INVALID_QUEUE_PROPERTIES, "Level Zero has no queues on the device")?;
    let priorities = [(UR_QUEUE_FLAG_PRIORITY_LOW, Priority::Low), (UR_QUEUE_FLAG_PRIORITY_HIGH, Priority::High)];
    let submissions = [
        (UR_QUEUE_FLAG_SUBMISSION_BATCHED, Submission::Batched),
        (UR_QUEUE_FLAG_SUBMISSION_IMMEDIATE, Submission::Immediate),
    ];
    // SAFETY: The caller's contract, and the tag is that of this structure.
    let index = unsafe { find_chained::<ur_queue_index_properties_t>(chain, UR_STRUCTURE_TYPE_QUEUE_INDEX_PROPERTIES) };
    let options = QueueOptions::new()
        .with_order(if has(UR_QUEUE_FLAG_OUT_OF_ORDER_EXEC_MODE_ENABLE) { Order::OutOfOrder } else { Order::InOrder })
        .with_priority(either(flags, priorities, Priority::Normal)?)
        .with_submission(either(flags, submissions, Submission::Default)?)
        .with_engine(index.map_or(Engine::Default, |index| Engine::Compute(index.computeIndex)))
        .with_profiling(has(UR_QUEUE_FLAG_PROFILING_ENABLE))
        .with_low_power_waits(has(UR_QUEUE_FLAG_LOW_POWER_EVENTS_SUPPORT_EXP));
    Ok((options, flags))
}

pub(crate) fn create(
    context: &Object<Context>,
    device: &'static Object<Device>,
    properties: Option<&ur_queue_properties_t>,
    mut created: Out<ur_queue_handle_t>,
) -> Result {
    let (options, flags) = options(properties)?;
    created.set(register(ur_context::Queue::new(&context.core, &device.core, &options)?, context, device, flags))
}

/// The command queues that `get_native_handle` has given out. Level Zero cannot tell one from a command list.
fn command_queues() -> MutexGuard<'static, BTreeSet<ur_native_handle_t>> {
    static GIVEN_OUT: PerProcess<Mutex<BTreeSet<ur_native_handle_t>>> = PerProcess::new();
    GIVEN_OUT.get_or_init(|| Mutex::new(ranks::ADAPTER_TABLE, BTreeSet::new())).lock()
}

/// The descriptor's data is an `i32`: 1 for an immediate command list, and 0 for a command queue. Without it, a handle
/// is an immediate list, as for Intel's v2 adapter, unless it is one of our command queues or the flags ask for batches.
pub(crate) fn create_with_native_handle(
    native: ur_native_handle_t,
    context: &Object<Context>,
    device: Option<&Object<Device>>,
    properties: Option<&ur_queue_native_properties_t>,
    mut created: Out<ur_queue_handle_t>,
) -> Result {
    let chain = properties.map_or(ptr::null_mut(), |given| given.pNext);
    // SAFETY: The caller's contract, and the tags are those of these structures.
    let (general, kind) = unsafe {
        let description = find_chained::<ur_queue_native_desc_t>(chain, UR_STRUCTURE_TYPE_QUEUE_NATIVE_DESC);
        let kind = description.and_then(|description| description.pNativeData.cast::<i32>().as_ref());
        (find_chained(chain, UR_STRUCTURE_TYPE_QUEUE_PROPERTIES), kind.copied())
    };
    let (options, flags) = options(general)?;
    let is_command_queue = || flags & UR_QUEUE_FLAG_SUBMISSION_BATCHED != 0 || command_queues().contains(&native);
    let immediate = kind.map_or_else(|| !is_command_queue(), |kind| kind == 1);
    let native = if immediate { NativeQueue::Immediate(native as _) } else { NativeQueue::Batched(native as _) };
    let device = device.map_or(&context.core.devices()[0], |device| &device.core);
    let ownership = ownership(properties.map(|properties| properties.isNativeHandleOwned));
    // SAFETY: The caller's contract: the handle is of this kind, context and device.
    let core = unsafe { ur_context::Queue::adopt(&context.core, device, native, ownership, &options) }?;
    created.set(register(core, context, context.platform.device(device), flags))
}

pub(crate) fn get_native_handle(
    queue: &Object<Queue>,
    description: Option<&ur_queue_native_desc_t>,
    mut native: Out<ur_native_handle_t>,
) -> Result {
    let (handle, kind) = match queue.core.native()? {
        NativeQueue::Immediate(list) => (list as usize, 1),
        NativeQueue::Batched(queue) => (queue as usize, 0),
    };
    // A list may have the address of a command queue that has gone.
    _ = if kind == 0 { command_queues().insert(handle) } else { command_queues().remove(&handle) };
    // SAFETY: The caller's contract: the data is null, or an `i32` for us to write.
    if let Some(place) = description.and_then(|description| unsafe { description.pNativeData.cast::<i32>().as_mut() }) {
        *place = kind;
    }
    native.set(handle)
}

pub(crate) fn get_info(queue: &Object<Queue>, name: ur_queue_info_t, info: Info) -> Result {
    match name {
        UR_QUEUE_INFO_CONTEXT => info.value(queue.context.handle()),
        UR_QUEUE_INFO_DEVICE => info.value(queue.device.handle()),
        UR_QUEUE_INFO_FLAGS => info.value(queue.flags),
        UR_QUEUE_INFO_REFERENCE_COUNT => info.value(queue.references()),
        UR_QUEUE_INFO_EMPTY => info.value(queue.core.is_empty()?),
        UR_QUEUE_INFO_DEVICE_DEFAULT | UR_QUEUE_INFO_SIZE => info.unsupported(name),
        _ => info.unknown(name),
    }
}

pub(crate) fn finish(queue: &Object<Queue>) -> Result {
    Ok(queue.core.finish()?)
}

pub(crate) fn flush(queue: &Object<Queue>) -> Result {
    Ok(queue.core.flush()?)
}

/// Capture cannot be started. The SYCL runtime asks before most commands, so a refusal would cost each a message.
pub(crate) fn is_capturing(_: &Object<Queue>, mut capturing: Out<bool>) -> Result {
    capturing.set(false)
}
