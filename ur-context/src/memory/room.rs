//! Room for what the driver allocates by itself: for lists, events, fill patterns and kernels, and shared blocks that
//! it moves to the device.

use std::sync::atomic::Ordering::Relaxed;

use bytesize::ByteSize;

use super::Memory;
use super::exhaustion::trim_everywhere;
use crate::{Device, Error, ErrorKind, Result};

const DRIVERS_ROOM: usize = 512 << 20;
const ALLOCATIONS_LOOKED_AT_PER_CALL: usize = 8;

impl Device {
    /// Makes an attempt, and a second one if the driver ran out of memory that the pools could give back. The caller
    /// holds no lock of a lane or a kernel.
    #[inline(always)]
    pub(crate) fn with_room<T>(&self, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
        attempt().or_else(|error| self.retry_with_room(error, attempt))
    }

    /// As [`with_room`](Self::with_room), once the first attempt has failed.
    #[cold]
    pub(crate) fn retry_with_room<T>(&self, error: Error, attempt: impl FnOnce() -> Result<T>) -> Result<T> {
        self.make_room_after(error).and_then(|()| attempt().inspect_err(|error| self.report(error)))
    }

    /// Gives idle memory back after a failed call, and succeeds if that call is then worth another attempt.
    #[cold]
    pub(crate) fn make_room_after(&self, error: Error) -> Result<()> {
        let error = self.true_cause(error);
        let is_submission =
            matches!(&error, Error::Driver(it) if ["Append", "Execute"].iter().any(|verb| it.call().contains(verb)));
        if self.trim_for(&error) && !(is_submission && self.card().loses_state_with_a_refused_submission()) {
            return Ok(());
        }
        self.report(&error);
        Err(error)
    }

    /// The error of a call that cannot be made again. Later ones get the room.
    #[cold]
    pub(crate) fn give_up_after(&self, error: Error) -> Error {
        let error = self.true_cause(error);
        self.trim_for(&error);
        self.report(&error);
        error
    }

    /// Intel's driver refuses a submission to an engine that has hung as if it lacked memory.
    #[cold]
    pub(crate) fn true_cause(&self, error: Error) -> Error {
        let may_be_a_loss = self.card().polls_miss_hangs() && is_drivers_shortage(&error);
        may_be_a_loss.then(|| self.ask_about_loss().err()).flatten().unwrap_or(error)
    }

    /// A pool that fails has given everything back itself.
    fn trim_for(&self, error: &Error) -> bool {
        is_drivers_shortage(error) && trim_everywhere(self.platform(), Some(self))
    }

    /// Gives idle memory back if the device is nearly full. The first submission of a lane or a kernel may take much.
    pub(crate) fn make_room_for_a_first_use(&self) {
        if self.is_nearly_full() {
            trim_everywhere(self.platform(), Some(self));
        }
    }

    /// Whether the process has left little to a driver that must not run out.
    fn is_nearly_full(&self) -> bool {
        let total = self.properties().total_memory as usize;
        self.card().loses_state_with_a_refused_submission() && self.reserved() + DRIVERS_ROOM.min(total / 4) > total
    }

    fn report(&self, error: &Error) {
        if matches!(error, Error::Driver(cause) if cause.is_out_of_memory()) {
            let [reserved, total] = [self.reserved() as u64, self.properties().total_memory].map(ByteSize);
            tracing::error!(
                "the driver ran out of memory for its own use on device {}, {}: {error}\n  This process holds \
                 {reserved} of the device's {total}. ZECTX_BUDGET can leave the driver more.",
                self.slot(),
                self.name()
            );
        }
    }
}

fn is_drivers_shortage(error: &Error) -> bool {
    matches!(error, Error::Driver(_)) && error.kind() == ErrorKind::OutOfDeviceMemory
}

impl Memory {
    /// Follows an allocation that has made a pool grow.
    pub(super) fn note_growth_on(&self, device: Option<&Device>) {
        if device.is_some_and(Device::is_nearly_full) {
            self.count_towards_a_look(self.calls_until_a_look.load(Relaxed));
        }
    }

    /// Follows a free into a pool. The caller holds no lock of a lane or a kernel.
    #[inline(always)]
    pub(super) fn leave_room_after_free(&self) {
        let calls = self.calls_until_a_look.load(Relaxed);
        if calls != 0 {
            self.count_towards_a_look(calls);
        }
    }

    /// Threads that race here only put a look off.
    #[cold]
    fn count_towards_a_look(&self, calls: usize) {
        let calls = match calls {
            2.. => calls - 1,
            // A look takes time for each driver allocation.
            _ if self.leave_room() => 1 + self.allocations_held.load(Relaxed) / ALLOCATIONS_LOOKED_AT_PER_CALL,
            _ => 0,
        };
        self.calls_until_a_look.store(calls, Relaxed);
    }

    /// Gives back the idle memory of a nearly full device, if that is most of it, or is all that keeps the rest from
    /// fitting. A job that fills the device at each step thus keeps its pools. Says whether any is still nearly full.
    fn leave_room(&self) -> bool {
        for device in self.scope.whole_devices().filter(Device::is_nearly_full) {
            let pools = self.pools_on_card(self.scope.platform(), Some(&device));
            let idle: usize = pools.iter().map(|pool| self.heap.returnable_bytes(pool)).sum();
            let total = device.properties().total_memory as usize;
            if idle > total / 4 * 3 || (1..=idle).contains(&device.reserved().saturating_sub(total)) {
                trim_everywhere(self.scope.platform(), Some(&device));
            }
        }
        self.scope.whole_devices().any(|device| device.is_nearly_full())
    }
}
