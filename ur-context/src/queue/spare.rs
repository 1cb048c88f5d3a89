//! The lanes of dropped queues, kept whole for the next queue with the same device and options.
//!
//! A runtime may make a queue for each task. Taking over open lanes, with their lists and events in place, makes such
//! a queue cost little more than its commands.

use std::collections::VecDeque;

use process_sync::Mutex;

use super::lanes::Lanes;
use super::{QueueOptions, rank};
use crate::Device;
use crate::context::ContextInner;

const MOST: usize = 16;

/// Oldest first. Nothing is in flight on them, and no event or stamp refers to them.
pub(super) struct Spares(Mutex<VecDeque<Lanes>>);

impl Spares {
    pub(super) fn new() -> Self {
        Self(Mutex::new(rank::SPARES, VecDeque::new()))
    }

    pub(super) fn take(&self, device: &Device, options: &QueueOptions) -> Option<Lanes> {
        let mut spares = self.0.lock();
        let position = spares.iter().rposition(|lanes| lanes.options == *options && lanes.device == *device)?;
        spares.remove(position)
    }

    /// Keeps the lanes of a dropped queue if they can be reused, and otherwise releases them.
    pub(super) fn put(&self, context: &ContextInner, mut lanes: Lanes) {
        if !lanes.prepare_for_reuse(context) {
            return lanes.release(context);
        }
        let mut spares = self.0.lock();
        let oldest = if spares.len() == MOST { spares.pop_front() } else { None };
        spares.push_back(lanes);
        drop(spares);
        oldest.into_iter().for_each(|lanes| lanes.release(context));
    }

    /// Gives the lists and events of all spare lanes back to their caches.
    pub(super) fn release(&self, context: &ContextInner) {
        let spares = std::mem::take(&mut *self.0.lock());
        spares.into_iter().for_each(|lanes| lanes.release(context));
    }
}
