//! Commands on a buffer of another context than the queue's. Intel's adapters allow them, because on Intel's driver
//! every context sees all memory. Level Zero does not promise that, so the work is done in the buffer's own context.

use std::mem;
use std::sync::Arc;

use ur_context::{Event, Queue};
use ur_sys::*;

use super::Buffer;
use crate::abi::{Failure, Result};
use crate::queue::in_other_context;

impl Buffer {
    /// Has `submit` put a command in its place on `queue`, giving it a queue of this buffer's context.
    pub(super) fn at_home(
        &self,
        queue: &Queue,
        waits: &[Event],
        submit: impl FnOnce(&Queue, &[Event]) -> Result<Event>,
    ) -> Result<Event> {
        let home = self.core.context();
        if home == queue.context() {
            return submit(queue, waits);
        }
        let device = if home.admits(queue.device()) { queue.device() } else { &home.devices()[0] };
        in_other_context(home, device, queue, waits, submit)
    }

    pub(super) fn shares_context_with(&self, other: &Self) -> bool {
        self.core.context() == other.core.context()
    }
}

/// Copies `size` bytes between two contexts: `read` takes them to the host, and `write` from there after its event.
pub(super) fn through_the_host(
    size: usize,
    read: impl FnOnce(*mut u8) -> Result<Event>,
    write: impl FnOnce(*const u8, &[Event]) -> Result<Event>,
) -> Result<Event> {
    let mut staging = Vec::<u8>::new();
    staging.try_reserve_exact(size).map_err(|error| {
        Failure::new(UR_RESULT_ERROR_OUT_OF_HOST_MEMORY, format!("staging a copy between two contexts: {error}"))
    })?;
    let (host, staging) = (staging.as_mut_ptr(), Arc::new(staging));
    let keep_for = |event: Event| {
        let kept = Arc::clone(&staging);
        // If the end of the command cannot be learnt, its memory must stay.
        event.on_complete(|_| drop(kept)).inspect_err(|_| mem::forget(Arc::clone(&staging)))?;
        Ok::<_, Failure>(event)
    };
    keep_for(write(host, &[keep_for(read(host)?)?])?)
}
