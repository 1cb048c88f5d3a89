//! Adopted events that are ours to destroy, but were dropped while a command might still signal them.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use process_sync::Mutex;

use crate::ranks;
use crate::timeline::Signal;

pub(super) struct UnsignalledEvents(Mutex<Vec<Arc<Signal>>>);

impl UnsignalledEvents {
    pub(super) fn new() -> Self {
        Self(Mutex::new(ranks::LEAF, Vec::new()))
    }

    /// Keeps an event unless it has been signalled. Each time that their number doubles, the others are asked again.
    pub(super) fn keep(&self, signal: &Arc<Signal>) {
        let is_pending = |signal: &Arc<Signal>| signal.wait(Duration::ZERO) != Ok(true);
        if !is_pending(signal) {
            return;
        }
        let mut kept = self.0.lock();
        kept.push(Arc::clone(signal));
        if kept.len() == kept.capacity() {
            let mut older = mem::take(&mut *kept);
            drop(kept);
            older.retain(is_pending);
            let mut kept = self.0.lock();
            kept.reserve(2 * older.len());
            kept.append(&mut older);
        }
    }

    pub(super) fn clear(&self) {
        let kept = mem::take(&mut *self.0.lock());
        drop(kept);
    }
}
