//! The driver object that takes a lane's commands: an immediate list, or a driver queue with its batches.

use std::sync::Arc;
use std::time::Duration;

use cmdlist_cache::Lent;
use level_zero::sys::{ze_command_list_handle_t, ze_command_queue_handle_t};
use level_zero::{CommandList, Fence, ListKind, Result};

use super::batches::Batches;
use crate::threads::HeapCopies;
use crate::timeline::Signal;

/// The driver object behind a queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NativeQueue {
    /// An immediate command list.
    Immediate(ze_command_list_handle_t),
    /// A command queue, which runs regular lists.
    Batched(ze_command_queue_handle_t),
}

pub(super) enum Lists {
    Immediate {
        list: Arc<Lent<CommandList>>,
        /// Whether the driver can wait on the list itself.
        is_waitable: bool,
    },
    Batched(Batches),
}

/// Something that the host can wait on without the lane's lock.
pub(super) enum WaitTarget {
    Marker(Arc<Signal>),
    Fence(Arc<Fence>),
    List(Arc<Lent<CommandList>>),
}

impl WaitTarget {
    pub(super) fn wait(&self, limit: Duration) -> Result<bool> {
        match self {
            Self::Marker(signal) => signal.wait(limit),
            Self::Fence(fence) => fence.wait(limit),
            Self::List(list) => list.wait(limit),
        }
    }
}

impl Lists {
    pub(super) fn native(&mut self) -> NativeQueue {
        match self {
            Self::Immediate { list, .. } => NativeQueue::Immediate(list.raw()),
            Self::Batched(batches) => NativeQueue::Batched(batches.queue().queue().raw()),
        }
    }

    #[inline]
    pub(super) fn kind(&self) -> ListKind {
        if let Self::Immediate { .. } = self { ListKind::Immediate } else { ListKind::Regular }
    }

    #[inline]
    pub(super) fn waitable(&self) -> Option<&Arc<Lent<CommandList>>> {
        match self {
            Self::Immediate { list, is_waitable: true } => Some(list),
            _ => None,
        }
    }

    #[inline]
    pub(super) fn batches_in_flight(&self) -> usize {
        match self {
            Self::Immediate { .. } => 0,
            Self::Batched(batches) => batches.in_flight(),
        }
    }

    /// Whether the driver knows of unfinished work here, the caller's own included.
    pub(super) fn is_busy(&mut self, copies: Option<&Arc<HeapCopies>>) -> Result<bool> {
        match self {
            Self::Immediate { list, is_waitable } => {
                Ok(*is_waitable && !HeapCopies::wait(copies, Duration::ZERO, |limit| list.wait(limit))?)
            }
            Self::Batched(batches) => Ok(!batches.queue().queue().wait(Duration::ZERO)?),
        }
    }

    /// For a lost device. Intel's driver waits for ever to destroy a list whose offloaded copy has faulted.
    pub(super) fn abandon_if_immediate(&self) {
        if let Self::Immediate { list, .. } = self {
            list.abandon();
        }
    }

    /// Has them destroyed instead of cached.
    pub(super) fn disown(&mut self) {
        match self {
            Self::Immediate { list, .. } => Arc::get_mut(list).into_iter().for_each(Lent::disown),
            Self::Batched(batches) => batches.queue().disown(),
        }
    }
}
