//! Launches that are appended later or again: those that a lane holds, and those of a graph.
//!
//! Each keeps the driver's kernel alive, but not the context. A graph's launches share one store of arguments, so that
//! saving one allocates nothing.

use std::ops::Range;
use std::sync::Arc;

use level_zero::{Appender, Events};
use process_sync::Mutex;

use super::arguments::SavedArg;
use super::state::{Hints, Shape, State};
use crate::Result;
use crate::lane::Launcher;
use crate::profiler::Activity;

/// The arguments of some saved launches, each one's in a row.
#[derive(Clone, Default)]
pub(crate) struct ArgumentStore(Vec<SavedArg>);

#[derive(Clone)]
pub(crate) struct SavedLaunch {
    state: Arc<Mutex<State>>,
    shape: Shape,
    hints: Hints,
    /// Their positions in the store.
    arguments: Range<usize>,
}

/// A launch with a store of its own.
#[derive(Clone)]
pub(super) struct HeldLaunch(pub(super) SavedLaunch, pub(super) ArgumentStore);

impl ArgumentStore {
    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    /// Drops the arguments of all launches but these.
    pub(crate) fn keep_only<'a>(&mut self, launches: impl Iterator<Item = &'a mut SavedLaunch>) {
        let mut kept = Vec::new();
        for launch in launches {
            let start = kept.len();
            kept.extend_from_slice(&self.0[launch.arguments.clone()]);
            launch.arguments = start..kept.len();
        }
        self.0 = kept;
    }
}

impl SavedLaunch {
    /// Saves the launch that a locked kernel is set up for, unless only the driver knows some of it.
    #[inline(always)]
    pub(super) fn of(
        (kernel, state): (&Arc<Mutex<State>>, &mut State),
        shape: &Shape,
        store: &mut ArgumentStore,
    ) -> Option<Self> {
        let arguments = state.arguments().0.copy_into(&mut store.0)?;
        Some(Self { state: Arc::clone(kernel), shape: *shape, hints: state.hints(), arguments })
    }

    pub(crate) fn kernel(&self) -> &Arc<impl Send + Sync + use<>> {
        &self.state
    }

    pub(crate) fn argument_count(&self) -> usize {
        self.arguments.len()
    }

    /// Appends it under the contract of [`Appender`]. The store is the one that it was saved in.
    pub(crate) unsafe fn append(&self, store: &ArgumentStore, list: Appender, events: Events<'_>) -> Result<()> {
        let mut state = self.state.lock();
        let groups = state.set_up(&self.shape, self.hints)?;
        let is_shared = state.is_shared();
        let (arguments, kernel) = state.arguments();
        if is_shared {
            // Others may set them next, so a later launch must not put ours back.
            arguments.forget();
        }
        // SAFETY: The caller vouches for the list, and the launch that was saved for the arguments.
        unsafe {
            arguments.displace(kernel, &store.0[self.arguments.clone()])?;
            state.append(list, &groups, self.shape.cooperative, events)
        }
    }
}

impl Launcher for HeldLaunch {
    unsafe fn append(&self, list: Appender, events: Events<'_>) -> Result<()> {
        // SAFETY: The caller vouches for the list, and the store is the launch's own.
        unsafe { self.0.append(&self.1, list, events) }
    }

    unsafe fn save(&self) -> Result<Option<Box<dyn Launcher + Send>>> {
        Ok(Some(Box::new(self.clone())))
    }

    fn activity(&self) -> Activity {
        Activity::Kernel { name: self.0.state.lock().name(), items: self.0.shape.global }
    }
}
