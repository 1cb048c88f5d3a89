//! Holds work on any back end, by making it wait for an event that the host signals when the hold ends.

use std::sync::Arc;

use level_zero_sys::*;
use process_sync::unranked::Mutex;
use zectx_front::{Backend, Command, EventDesc, EventPoolDesc, ListDesc, QueueDesc, Result};

use super::{Checked, Home, List};
use crate::holds::{Opens, Scope};
use crate::ledger::Id;

/// One hold's event in one context. It lasts as long as the context, since work may be waiting on it until then.
pub(super) struct Latch<B: Backend> {
    hold: u64,
    backend: Arc<B>,
    event: B::Event,
    pool: B::EventPool,
    /// The lists that put its wait on queues.
    lists: Mutex<Vec<B::List>>,
}

impl<B: Backend> Opens for Latch<B> {
    fn open(&self) {
        // It fails only on a lost device, where nothing waits any more.
        let _ = self.backend.signal_event(&self.event);
    }
}

impl<B: Backend> Drop for Latch<B> {
    fn drop(&mut self) {
        for list in self.lists.get_mut().drain(..) {
            let _ = self.backend.destroy_list(&list);
        }
        let _ = self.backend.destroy_event(&self.event);
        let _ = self.backend.destroy_event_pool(&self.pool);
    }
}

impl<B: Backend> Checked<B> {
    /// Makes a queue or an immediate list wait for each hold that catches this submission and has not caught it
    /// before. Returns whether there was one.
    pub(super) fn hold_back(
        &self,
        (queue, desc): (Id, &QueueDesc),
        lists: &[&List<B>],
        wait_for: impl Fn(&Latch<B>) -> Result,
    ) -> Result<bool> {
        let mut holds = self.monitor.0.holds.lock();
        let mut held = false;
        for holding in holds.active.iter_mut().filter(|holding| !holding.caught.contains(&queue)) {
            let catches = match &holding.scope {
                Scope::All => !desc.synchronous,
                Scope::Devices(devices) => !desc.synchronous && devices.contains(&desc.device),
                Scope::List(id) => lists.iter().any(|list| list.id == *id),
                Scope::Sealed => false,
            };
            if let (true, [list, ..]) = (catches, lists) {
                let latch = self.latch(&list.inner.home, holding.id)?;
                holding.latches.push(Arc::downgrade(&latch) as _);
                holding.caught.push(queue);
                wait_for(&latch)?;
                held = true;
            }
        }
        Ok(held)
    }

    fn latch(&self, home: &Home<B>, hold: u64) -> Result<Arc<Latch<B>>> {
        let mut latches = home.latches.lock();
        if let Some(latch) = latches.iter().find(|latch| latch.hold == hold) {
            return Ok(latch.clone());
        }
        let (mut pool_desc, mut event_desc) = (EventPoolDesc::default(), EventDesc::default());
        pool_desc.flags = ZE_EVENT_POOL_FLAG_HOST_VISIBLE;
        pool_desc.count = 1;
        event_desc.signal = ZE_EVENT_SCOPE_FLAG_HOST;
        let pool = self.inner.create_event_pool(&home.context, &pool_desc)?;
        let event = self.inner.create_event(&pool, &event_desc)?;
        let latch = Arc::new(Latch { hold, backend: self.inner.clone(), event, pool, lists: Mutex::default() });
        latches.push(latch.clone());
        Ok(latch)
    }
}

impl<B: Backend> Latch<B> {
    pub(super) fn block_list(&self, list: &B::List) -> Result {
        // SAFETY: A wait names no memory.
        unsafe { self.backend.append(list, Command::Wait, None, &[&self.event]) }
    }

    pub(super) fn block_queue(&self, context: &B::Context, queue: &B::Queue, like: &ListDesc) -> Result {
        let list = self.backend.create_list(context, like)?;
        self.block_list(&list)?;
        self.backend.close_list(&list)?;
        // SAFETY: The list names no memory.
        let result = unsafe { self.backend.execute(queue, &[&list], None) };
        self.lists.lock().push(list);
        result
    }
}
