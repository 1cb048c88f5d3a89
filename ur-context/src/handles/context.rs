//! The context: its parts, and the order in which they end.
//!
//! Background jobs hold parts, and never the context. So the teardown always runs on the thread that drops the last
//! handle, and is over when that drop returns.

use std::any::Any;
use std::mem::{self, ManuallyDrop};
use std::sync::{Arc, OnceLock, Weak};

use process_sync::Mutex;

use super::work::Work;
use crate::attachments::Attachments;
use crate::memory::Memory;
use crate::scope::Scope;
use crate::{Error, Result, ranks};

/// A driver context over some devices, with their memory pools and their caches of events and command lists.
///
/// Clones share one context. Queues, events, buffers and modules each keep it alive, so they may be dropped in any
/// order. The last drop waits for unfinished work and gives everything back to the driver. If the driver will not say
/// whether the work has finished, what it may still use is leaked instead, and no deleter is called.
#[derive(Clone)]
pub struct Context {
    /// The same as in `shared`, one load nearer. It is dropped first.
    memory: Arc<Memory>,
    shared: Arc<Shared>,
}

struct Shared(ManuallyDrop<Parts>);

/// They end in this order.
struct Parts {
    deleters: Mutex<Vec<Box<dyn FnOnce() + Send>>>,
    work: OnceLock<Work>,
    attachments: Attachments,
    memory: Arc<Memory>,
}

impl Context {
    pub(crate) fn from_scope(scope: Scope) -> Result<Self> {
        let memory = Memory::new(scope)?;
        let (deleters, attachments) = (Mutex::new(ranks::LEAF, Vec::new()), Attachments::default());
        let parts = Parts { deleters, work: OnceLock::new(), attachments, memory: Arc::clone(&memory) };
        Ok(Self { memory, shared: Arc::new(Shared(ManuallyDrop::new(parts))) })
    }

    /// The handle that an event has for its context.
    pub(crate) fn from_any(shared: Arc<dyn Any + Send + Sync>) -> Self {
        let shared: Arc<Shared> = shared.downcast().expect("lanes are given no other type");
        Self { memory: Arc::clone(&shared.0.memory), shared }
    }

    #[inline(always)]
    pub(crate) fn memory(&self) -> &Arc<Memory> {
        &self.memory
    }

    #[inline(always)]
    pub(crate) fn scope(&self) -> &Scope {
        self.memory.scope()
    }

    /// The parts that run work. A forked child cannot have them.
    #[inline]
    pub(crate) fn work(&self) -> Result<&Work> {
        self.scope().check_process()?;
        let make = || Work::new(&self.memory, Arc::downgrade(&self.shared) as Weak<dyn Any + Send + Sync>);
        Ok(self.shared.0.work.get_or_init(make))
    }

    /// The parts that run work, if this process has ever needed them.
    #[inline(always)]
    pub(crate) fn started_work(&self) -> Option<&Work> {
        self.shared.0.work.get().filter(|_| !self.scope().is_inherited())
    }

    /// What higher modules keep in the context. It ends after the work and before the memory. A forked child cannot
    /// have it.
    pub(crate) fn attachments(&self) -> Result<&Attachments> {
        self.scope().check_process().map(|()| &self.shared.0.attachments)
    }

    /// Calls `deleter` once, at the final release, after all work has finished and before the memory goes.
    pub fn on_release(&self, deleter: impl FnOnce() + Send + 'static) {
        if !self.scope().is_inherited() {
            self.shared.0.deleters.lock().push(Box::new(deleter));
        }
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        let parts = &mut *self.0;
        let scope = parts.memory.scope();
        // A forked child leaves its parent's objects alone.
        if scope.is_inherited() {
            return;
        }
        let drained = parts.work.get().map_or(Ok(()), Work::drain);
        scope.housekeeping().close();
        if let Err(error) = drained {
            tracing::warn!(%error, "leaking the memory and the kernels of a context whose work may still run");
            if let Error::Driver(error) = error {
                scope.native().release(|_| Err(error));
            }
            return parts.memory.shut_down();
        }
        mem::take(parts.deleters.get_mut()).into_iter().for_each(|deleter| deleter());
        parts.work.get().inspect(|work| work.releases().shut_down());
        // SAFETY: The parts are taken once, and `self` is not used again.
        let Parts { work, attachments, memory, .. } = unsafe { ManuallyDrop::take(&mut self.0) };
        drop((work, attachments));
        memory.shut_down();
    }
}

impl PartialEq for Context {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.shared, &other.shared)
    }
}

impl Eq for Context {}
