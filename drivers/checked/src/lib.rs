//! Checks, counts, holds and fails the calls to a Level Zero back end.
#![allow(unused_variables, missing_docs)]

mod report;

use level_zero_sys::*;
pub use report::{AllocationInfo, AllocationKind, Breach, EventPoolInfo, ListInfo, MemoryUse, ObjectKind, Rule};

/// A test's view of one checked driver. Clones share it.
#[derive(Clone, Debug)]
pub struct Monitor;

/// Keeps work unfinished until it is dropped.
#[must_use]
pub struct Hold;

impl Hold {
    /// Stops holding later submissions. What is already held stays held.
    pub fn seal(&self) {
        todo!()
    }
    /// Lets the work go, as dropping does.
    pub fn release(self) {}
}

/// Keeps one thread inside a call until it is dropped.
#[must_use]
pub struct CallHold;

impl CallHold {
    /// Returns once a thread is inside the call. Panics after 30 seconds.
    pub fn wait_until_entered(&self) {
        todo!()
    }
    /// Lets the thread go, as dropping does.
    pub fn release(self) {}
}

impl Monitor {
    /// Calls to one entry point, failed ones included. Panics if there is no such entry point.
    pub fn calls_to(&self, name: &str) -> u64 {
        todo!()
    }
    /// Calls to all entry points.
    pub fn total_calls(&self) -> u64 {
        todo!()
    }
    /// Each entry point that was called, with its count.
    pub fn call_counts(&self) -> std::collections::BTreeMap<&'static str, u64> {
        todo!()
    }
    /// Calls to `zeMemAllocHost`, `zeMemAllocDevice` and `zeMemAllocShared`.
    pub fn allocation_calls(&self) -> u64 {
        todo!()
    }
    /// Calls to `zeMemFree` and `zeMemFreeExt`.
    pub fn free_calls(&self) -> u64 {
        todo!()
    }
    /// Objects of one kind that exist now.
    pub fn live(&self, kind: ObjectKind) -> usize {
        todo!()
    }
    /// The most objects of one kind that existed at once.
    pub fn peak_live(&self, kind: ObjectKind) -> usize {
        todo!()
    }
    /// Each kind that has live objects, with their number.
    pub fn live_objects(&self) -> std::collections::BTreeMap<ObjectKind, usize> {
        todo!()
    }
    /// Memory of all kinds and devices.
    pub fn memory(&self) -> MemoryUse {
        todo!()
    }
    /// Memory of one kind, on all devices.
    pub fn memory_of(&self, kind: AllocationKind) -> MemoryUse {
        todo!()
    }
    /// Memory of one kind that was allocated with exactly this device handle.
    pub fn memory_on(&self, device: ze_device_handle_t, kind: AllocationKind) -> MemoryUse {
        todo!()
    }
    /// The live allocation that holds this byte.
    pub fn allocation_at<T>(&self, pointer: *const T) -> Option<AllocationInfo> {
        todo!()
    }
    /// Whether the allocation that holds this byte was made resident on the device, and not evicted since.
    pub fn is_resident<T>(&self, pointer: *const T, device: ze_device_handle_t) -> bool {
        todo!()
    }
    /// The live lists, oldest first.
    pub fn lists(&self) -> Vec<ListInfo> {
        todo!()
    }
    /// The list that took the latest copy, fill or launch.
    pub fn last_used_list(&self) -> Option<ListInfo> {
        todo!()
    }
    /// The live event pools, oldest first.
    pub fn event_pools(&self) -> Vec<EventPoolInfo> {
        todo!()
    }
    /// The pool of a live event.
    pub fn pool_of(&self, event: ze_event_handle_t) -> Option<EventPoolInfo> {
        todo!()
    }
    /// Holds all work submitted from now on, except on synchronous lists and queues.
    pub fn hold(&self) -> Hold {
        todo!()
    }
    /// Holds work submitted from now on to a device or its sub-devices.
    pub fn hold_device(&self, device: ze_device_handle_t) -> Hold {
        todo!()
    }
    /// Holds work submitted from now on through one list.
    pub fn hold_list(&self, list: ze_command_list_handle_t) -> Hold {
        todo!()
    }
    /// Returns once this many threads are blocked in the driver's waits. Panics after 30 seconds.
    pub fn wait_until_blocked(&self, threads: usize) {
        todo!()
    }
    /// Stops the next thread that enters this call.
    pub fn hold_call(&self, name: &str) -> CallHold {
        todo!()
    }
    /// Fails the `nth` call to an entry point from now on, once. The next call is number 1.
    pub fn fail_call(&self, name: &str, nth: u64, result: ze_result_t) {
        todo!()
    }
    /// Fails the `nth` call to any entry point from now on, once.
    pub fn fail_any_call(&self, nth: u64, result: ze_result_t) {
        todo!()
    }
    /// Fails every call to an entry point until the faults are cleared.
    pub fn fail_every_call(&self, name: &str, result: ze_result_t) {
        todo!()
    }
    /// Loses all devices now.
    pub fn lose_device(&self) {
        todo!()
    }
    /// Loses all devices at the `nth` call from now on.
    pub fn lose_device_at(&self, nth: u64) {
        todo!()
    }
    /// Forgets the faults that have not struck. A lost device stays lost.
    pub fn clear_faults(&self) {
        todo!()
    }
    /// The calls at which faults have struck, in order.
    pub fn faults_struck(&self) -> Vec<&'static str> {
        todo!()
    }
    /// Also reports commands that touch the same bytes with nothing to order them.
    pub fn detect_races(&self) {
        todo!()
    }
    /// The breaches so far.
    pub fn breaches(&self) -> Vec<Breach> {
        todo!()
    }
    /// Takes the breaches so far, so that they do not fail the test.
    pub fn take_breaches(&self) -> Vec<Breach> {
        todo!()
    }
}
