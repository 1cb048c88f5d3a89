//! Turns the work that a command depends on into events that its list may wait on.
//!
//! Work on the command's own lane, or that has retired, needs no wait. Any other is first sent on its way, so that a
//! command never waits on an open batch. Where the device cannot see the work's event, the host bridges the two.

use std::sync::{Arc, Weak};

use level_zero::ListKind;
use level_zero::sys::ze_event_handle_t;
use smallvec::SmallVec;

use super::lane::Lane;
use super::stamp::{Point, Signal, Stamp};
use super::watcher::Gate;
use super::{Event, Shared};
use crate::{Context, Result};

/// The wait list of one append.
#[derive(Default)]
pub(super) struct Waits {
    handles: SmallVec<[ze_event_handle_t; 4]>,
    /// The events that must stay as they are until the command has finished.
    pins: SmallVec<[Arc<Signal>; 4]>,
}

impl Waits {
    pub(super) fn handles(&self) -> &[ze_event_handle_t] {
        &self.handles
    }

    pub(super) fn take_pins(&mut self) -> impl Iterator<Item = Arc<Signal>> {
        self.pins.drain(..)
    }

    /// Adds what a command on `lane` needs in order to follow `events` and `stamps`. The caller keeps `events` until
    /// the append is over.
    pub(super) fn add(
        &mut self,
        context: &Context,
        lane: &Arc<Lane>,
        events: &[Event],
        stamps: &[Stamp],
    ) -> Result<()> {
        events.iter().try_for_each(|event| self.add_event(context, lane, event))?;
        stamps.iter().try_for_each(|stamp| self.add_stamp(context, lane, stamp))
    }

    fn add_event(&mut self, context: &Context, lane: &Arc<Lane>, event: &Event) -> Result<()> {
        let record = event.record();
        let Some(source) = &record.lane else {
            let owner = event.context();
            owner.inner().check_process()?;
            if owner.native().raw() != context.native().raw() {
                return self.bridge(context, lane, event.point()?);
            }
            self.add_signal(Arc::clone(&record.signal));
            return Ok(());
        };
        if !needs_wait(lane, source, record.number())? {
            return Ok(());
        }
        if !sees(lane, source) {
            return self.bridge(context, lane, event.point()?);
        }
        source.flush_through(record.number())?;
        // An immediate list takes note of what a counter-based event stands for, and needs it no longer.
        if source.event_mode.counter_based == Some(ListKind::Immediate) && lane.kind == ListKind::Immediate {
            self.handles.push(record.native);
        } else {
            self.add_signal(Arc::clone(&record.signal));
        }
        Ok(())
    }

    fn add_stamp(&mut self, context: &Context, lane: &Arc<Lane>, stamp: &Stamp) -> Result<()> {
        if needs_wait(lane, &stamp.lane, stamp.number)?
            && let Some(point) = stamp.lane.point(stamp.number)?
        {
            if !sees(lane, &stamp.lane) {
                return self.bridge(context, lane, point);
            }
            self.add_signal(point.signal);
        }
        Ok(())
    }

    pub(super) fn add_signal(&mut self, signal: Arc<Signal>) {
        self.handles.push(signal.raw());
        self.pins.push(signal);
    }

    fn bridge(&mut self, context: &Context, lane: &Arc<Lane>, point: Point) -> Result<()> {
        if !point.poll()? {
            let gate = Gate::new(Shared::of(context.inner()), lane)?;
            self.add_signal(gate.signal());
            lane.watcher.bridge(point, gate);
        }
        Ok(())
    }
}

fn needs_wait(lane: &Arc<Lane>, source: &Arc<Lane>, number: u64) -> Result<bool> {
    if Arc::ptr_eq(lane, source) {
        return Ok(false);
    }
    source.check_process()?;
    let retired = source.has_retired(number);
    source.check_fault(number)?;
    Ok(!retired)
}

/// Whether a command on `lane` may wait on the events of `source`.
fn sees(lane: &Lane, source: &Lane) -> bool {
    Weak::ptr_eq(&lane.context, &source.context) && source.audience.contains(lane.device.native())
}
