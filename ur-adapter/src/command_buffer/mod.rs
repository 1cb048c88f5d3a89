//! Command buffers, which are the core's graphs. A sync point is the position of a node.

mod launches;
mod transfers;

use std::ffi::c_void;
use std::{mem, ptr};

use process_sync::{Mutex, MutexGuard, ranks};
use smallvec::SmallVec;
use ur_context::{BufferUse, Command, Graph, GraphBuilder, Node};
use ur_sys::*;

pub(crate) use self::launches::{UPDATE_CAPABILITIES, launch, launch_as_set, update};
use self::launches::{Updatable, UpdatableLaunch};
pub(crate) use self::transfers::{
    advise, copy, copy_buffer, copy_rect, fill, fill_buffer, prefetch, read_buffer, read_rect, write_buffer, write_rect,
};
use crate::abi::{Argument, Array, Failure, Info, LongTail, Object, Out, Owned, Result, ensure, handled, list_of};
use crate::context::Context;
use crate::device::Device;
use crate::enqueue::Order;
use crate::queue::{Queue, in_other_context, wait_at_release};

type SyncPoint = ur_exp_command_buffer_sync_point_t;

pub(crate) struct CommandBuffer {
    state: Mutex<State>,
    description: ur_exp_command_buffer_desc_t,
    device: &'static Object<Device>,
    context: Owned<Context>,
}

// SAFETY: The description's only pointer is null, and the rest is behind the lock or is shared by all handles.
unsafe impl Send for CommandBuffer {}
// SAFETY: The description never changes, and the rest is behind the lock or is shared by all handles.
unsafe impl Sync for CommandBuffer {}

handled!(CommandBuffer, ur_exp_command_buffer_handle_t_);

struct State {
    stage: Stage,
    nodes: Vec<Node>,
    /// Each has a handle, which lives as long as the buffer.
    launches: Vec<(Owned<Updatable>, UpdatableLaunch)>,
}

impl Drop for State {
    fn drop(&mut self) {
        if let Stage::Finalized(graph) = &self.stage {
            wait_at_release(|limit| graph.wait_timeout(limit));
        }
    }
}

enum Stage {
    Recording(GraphBuilder),
    /// A native command is being added to this list, by a function that may ask for it.
    Lent(usize),
    Finalized(Graph),
    /// The driver refused to finalize it.
    Broken,
}

/// A new command's place among the others.
pub(crate) struct Placement<'a> {
    after: &'a [SyncPoint],
    sync_point: Option<Out<'a, SyncPoint>>,
    command: Option<Out<'a, ur_exp_command_buffer_command_handle_t>>,
}

/// # Safety
///
/// The caller passed the list with that length.
#[inline(always)]
unsafe fn sync_points<'a>(count: u32, list: Option<Array<SyncPoint>>) -> Result<&'a [SyncPoint]> {
    let code = UR_RESULT_ERROR_INVALID_COMMAND_BUFFER_SYNC_POINT_WAIT_LIST_EXP;
    // SAFETY: The caller passed the list with that length.
    unsafe { list_of((count, list), code, "the list of sync points is null") }
}

impl LongTail for Placement<'_> {
    #[inline(always)]
    unsafe fn check(
        (count, list): (u32, *const SyncPoint),
        (wait_count, _): (u32, *const ur_event_handle_t),
        sync_point: *mut SyncPoint,
        event: *mut ur_event_handle_t,
        command: *mut ur_exp_command_buffer_command_handle_t,
    ) -> Result<Self> {
        let has_no_events = wait_count == 0 && event.is_null();
        ensure(has_no_events, UR_RESULT_ERROR_UNSUPPORTED_FEATURE, "a command buffer's commands take no events")?;
        // SAFETY: The caller passed the list with that length, and null or writable places for the results.
        unsafe {
            let after = sync_points(count, Argument::check(list)?)?;
            Ok(Self { after, sync_point: Argument::check(sync_point)?, command: Argument::check(command)? })
        }
    }
}

impl State {
    fn builder(&mut self) -> Result<&mut GraphBuilder> {
        let Stage::Recording(builder) = &mut self.stage else {
            return Err(Failure::new(UR_RESULT_ERROR_INVALID_OPERATION, "the command buffer takes no more commands"));
        };
        Ok(builder)
    }

    fn graph(&mut self) -> Result<&mut Graph> {
        let Stage::Finalized(graph) = &mut self.stage else {
            return Err(Failure::new(UR_RESULT_ERROR_INVALID_OPERATION, "the command buffer is not finalized"));
        };
        Ok(graph)
    }

    #[inline(always)]
    fn nodes_at(&self, sync_points: &[SyncPoint]) -> Result<SmallVec<[Node; 4]>> {
        let unknown = || Failure::new(UR_RESULT_ERROR_INVALID_COMMAND_BUFFER_SYNC_POINT_EXP, "no such sync point");
        let mut nodes = SmallVec::new();
        for &point in sync_points {
            nodes.push(*self.nodes.get(point as usize).ok_or_else(unknown)?);
        }
        Ok(nodes)
    }

    fn note(&mut self, node: Node, sync_point: Option<&mut Out<'_, SyncPoint>>) -> Result {
        self.nodes.push(node);
        sync_point.map_or(Ok(()), |out| out.set(self.nodes.len() as SyncPoint - 1))
    }

    /// Adds a command whose memory the entry point's caller vouches for, and that reaches buffers only as `uses` says.
    #[inline(always)]
    fn add(&mut self, command: Command<'_>, uses: &[BufferUse<'_>], placement: &mut Placement<'_>) -> Result<Node> {
        let after = self.nodes_at(placement.after)?;
        // SAFETY: The caller's contract: the memory stays valid while the buffer is used, and it orders its commands.
        let node = unsafe { self.builder()?.add_using(command, uses, &after) }?;
        self.note(node, placement.sync_point.as_mut()).map(|()| node)
    }
}

fn lock(buffer: &Object<CommandBuffer>) -> Result<MutexGuard<'_, State>> {
    buffer.check_process()?;
    Ok(buffer.state.lock())
}

pub(crate) fn create(
    context: &Object<Context>,
    device: &'static Object<Device>,
    description: &ur_exp_command_buffer_desc_t,
    mut created: Out<ur_exp_command_buffer_handle_t>,
) -> Result {
    let order = if description.isInOrder != 0 { ur_context::Order::InOrder } else { ur_context::Order::OutOfOrder };
    let stage = Stage::Recording(GraphBuilder::new(&context.core, &device.core, order)?);
    created.set(Object::create(CommandBuffer {
        // It comes after the lock of a kernel's arguments.
        state: Mutex::new(ranks::ADAPTER_OBJECT, State { stage, nodes: Vec::new(), launches: Vec::new() }),
        description: ur_exp_command_buffer_desc_t {
            stype: UR_STRUCTURE_TYPE_EXP_COMMAND_BUFFER_DESC,
            pNext: ptr::null(),
            ..*description
        },
        device,
        context: context.hold(),
    }))
}

pub(crate) fn finalize(buffer: &Object<CommandBuffer>) -> Result {
    let mut state = lock(buffer)?;
    state.builder()?;
    if let Stage::Recording(builder) = mem::replace(&mut state.stage, Stage::Broken) {
        state.stage = Stage::Finalized(builder.finish()?);
    }
    Ok(())
}

pub(crate) fn enqueue(queue: &Object<Queue>, buffer: &Object<CommandBuffer>, order: Order<'_>) -> Result {
    let is_own_context = buffer.context.core == queue.context.core;
    if is_own_context && order.is_plain() {
        return Ok(lock(buffer)?.graph()?.replay(&queue.core)?);
    }
    let replay = |queue: &_, waits: &_| Ok(lock(buffer)?.graph()?.replay_with_event(queue, waits)?);
    let replayed = if is_own_context {
        replay(&queue.core, &order.waits())
    } else {
        in_other_context(&buffer.context.core, &buffer.device.core, &queue.core, &order.waits(), replay)
    }?;
    order.conclude(UR_COMMAND_ENQUEUE_COMMAND_BUFFER_EXP, replayed)
}

/// The function runs outside the lock, since it calls back for the native handle.
pub(crate) fn native_command(
    buffer: &Object<CommandBuffer>,
    function: unsafe extern "C" fn(*mut c_void),
    data: *mut c_void,
    _child: Option<&Object<CommandBuffer>>,
    count: u32,
    list: Option<Array<SyncPoint>>,
    mut sync_point: Option<Out<SyncPoint>>,
) -> Result {
    let mut state = lock(buffer)?;
    // SAFETY: The caller's contract.
    state.nodes_at(unsafe { sync_points(count, list) }?)?;
    let list = state.builder()?.native()?.expose_provenance();
    let Stage::Recording(mut builder) = mem::replace(&mut state.stage, Stage::Lent(list)) else {
        unreachable!("it has just given its builder")
    };
    drop(state);
    // SAFETY: The caller asked for this function to be called with this data, and vouches for what it appends.
    let added = unsafe { builder.add_native(|_| function(data)) };
    let mut state = buffer.state.lock();
    state.stage = Stage::Recording(builder);
    state.note(added?, sync_point.as_mut())
}

pub(crate) fn get_native_handle(buffer: &Object<CommandBuffer>, mut native: Out<ur_native_handle_t>) -> Result {
    native.set(match &mut lock(buffer)?.stage {
        Stage::Recording(builder) => builder.native()?.expose_provenance(),
        Stage::Lent(list) => *list,
        Stage::Finalized(graph) => graph.native()?.expose_provenance(),
        Stage::Broken => return Err(Failure::new(UR_RESULT_ERROR_INVALID_OPERATION, "finalizing it has failed")),
    })
}

pub(crate) fn get_info(buffer: &Object<CommandBuffer>, name: ur_exp_command_buffer_info_t, info: Info) -> Result {
    match name {
        UR_EXP_COMMAND_BUFFER_INFO_REFERENCE_COUNT => info.value(buffer.references()),
        UR_EXP_COMMAND_BUFFER_INFO_DESCRIPTOR => info.value(buffer.description),
        _ => Err(Failure::new(UR_RESULT_ERROR_INVALID_ENUMERATION, "no such property of a command buffer")),
    }
}
