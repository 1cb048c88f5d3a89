//! What an event knows of where it came from.
//!
//! The context and the queue are types of a higher module, so they are known here only as [`AnyHandle`]s.

use std::any::Any;
use std::sync::{Arc, Weak};

use process_sync::Mutex;

use super::adopted::UnsignalledEvents;
use crate::timeline::{Timeline, Watcher};
use crate::{Device, ranks};

/// A context or a queue, which this does not keep alive.
pub(crate) type AnyHandle = Weak<dyn Any + Send + Sync>;

/// The id and the handle of the queue that some lanes serve, or served last.
pub(crate) struct Owner(Mutex<Option<(u64, AnyHandle)>>);

impl Owner {
    pub(crate) fn new() -> Arc<Self> {
        Arc::new(Self(Mutex::new(ranks::LEAF, None)))
    }

    pub(crate) fn set(&self, id: u64, queue: AnyHandle) {
        *self.0.lock() = Some((id, queue));
    }

    /// 0 for lanes that serve no queue.
    pub(super) fn id(&self) -> u64 {
        self.0.lock().as_ref().map_or(0, |(id, _)| *id)
    }

    pub(super) fn get(&self) -> Option<(u64, AnyHandle)> {
        self.0.lock().clone()
    }
}

/// What all events of one lane share, or what an adopted event has instead. It never changes.
pub(super) struct Origin {
    pub(super) timeline: Arc<Timeline>,
    pub(super) watcher: Arc<Watcher>,
    pub(super) context: AnyHandle,
    pub(super) maker: Maker,
}

pub(super) enum Maker {
    Lane {
        device: Device,
        owner: Arc<Owner>,
    },
    /// The caller. If the event was handed over, this is where it stays until it has been signalled.
    Caller(Option<Arc<UnsignalledEvents>>),
}
