//! The lanes of dropped queues, kept whole for the next queue with the same device and options.
//!
//! A runtime may make a queue for each task. Taking over open lanes, with their lists and events in place, makes such
//! a queue cost little more than its commands.

use std::collections::VecDeque;

use process_sync::Mutex;

use super::queue_lanes::QueueLanes;
use crate::memory::Reclaim;
use crate::{Device, QueueOptions, ranks};

const MOST: usize = 16;

/// Oldest first. Nothing is in flight on them, and none of their recycled events has a handle.
pub(crate) struct Spares(Mutex<VecDeque<QueueLanes>>);

impl Spares {
    pub(crate) fn new() -> Self {
        Self(Mutex::new(ranks::SPARE_LANES, VecDeque::new()))
    }

    #[inline]
    pub(crate) fn take(&self, device: &Device, options: &QueueOptions) -> Option<QueueLanes> {
        let mut spares = self.0.lock();
        let position = spares.iter().rposition(|lanes| lanes.options() == options && lanes.device() == device)?;
        spares.remove(position)
    }

    /// Keeps the lanes of a dropped queue if they can be reused, and otherwise releases them.
    #[inline]
    pub(crate) fn put(&self, mut lanes: QueueLanes) {
        if !lanes.prepare_for_reuse() {
            return lanes.release();
        }
        let mut spares = self.0.lock();
        let oldest = if spares.len() == MOST { spares.pop_front() } else { None };
        spares.push_back(lanes);
        drop(spares);
        oldest.iter().for_each(QueueLanes::release);
    }
}

impl Reclaim for Spares {
    /// Gives the lists and events of all spare lanes back to their caches.
    fn release_finished(&self) {
        let spares = std::mem::take(&mut *self.0.lock());
        spares.iter().for_each(QueueLanes::release);
    }
}
