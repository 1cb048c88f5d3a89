//! The launches that may reach any memory. With tracking on, every free waits for those in flight.
//!
//! They are kept for the whole platform, because the driver makes all of its allocations resident for such a kernel,
//! whichever context they belong to.

use process_sync::{Mutex, Rank};

use super::Stamps;
use crate::context::ContextInner;
use crate::queue::Stamp;

pub(crate) struct IndirectLaunches(Mutex<Stamps>);

impl Default for IndirectLaunches {
    fn default() -> Self {
        Self(Mutex::new(Rank::LANES.plus(15), Stamps::default()))
    }
}

impl IndirectLaunches {
    pub(super) fn add_to(&self, stamps: &mut Stamps) {
        stamps.merge(self.0.lock().clone());
    }

    /// Lets go of finished lanes, which hold their driver context.
    pub(super) fn prune(&self) {
        let mut launches = self.0.lock();
        *launches = launches.iter().filter(|stamp| !stamp.is_retired()).cloned().collect();
    }
}

pub(crate) fn note_indirect_launch(context: &ContextInner, stamp: &Stamp) {
    context.platform.indirect_launches().0.lock().add(stamp.clone());
}
