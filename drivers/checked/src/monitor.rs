//! What a test can see of a checked driver, and do to it.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use level_zero_sys::*;
use process_sync::unranked::Mutex;
use zectx_front::{Address, DeviceId, DriverInfo, Error, Result};

use crate::calls::{CURRENT, Calls, Fault};
use crate::holds::{Holding, Holds, Scope};
use crate::ledger::{Ledger, Verdict};
use crate::*;

/// How many breaches are kept. A program that repeats one for hours must not run out of memory.
const BREACHES_KEPT: usize = 1000;

type CallHook = Box<dyn Fn(&'static str) + Send + Sync>;

/// The state of one checked driver. No two of its locks are held at once.
pub(crate) struct Shared {
    pub(crate) calls: Calls,
    pub(crate) ledger: Mutex<Ledger>,
    pub(crate) holds: Mutex<Holds>,
    pub(crate) total_calls: AtomicU64,
    pub(crate) lost: AtomicBool,
    pub(crate) halt: OnceLock<Box<dyn Fn() + Send + Sync>>,
    pub(crate) hang: OnceLock<Box<dyn Fn() + Send + Sync>>,
    pub(crate) settle: OnceLock<Box<dyn Fn() + Send + Sync>>,
    pub(crate) before_call: OnceLock<CallHook>,
    pub(crate) process: u32,
    breaches: Mutex<Vec<Breach>>,
    prints: AtomicBool,
}

/// A test's view of one checked driver. Clones share it.
///
/// Methods that take the name of an entry point, or a handle, panic if there is no such thing.
#[derive(Clone)]
pub struct Monitor(pub(crate) Arc<Shared>);

impl fmt::Debug for Monitor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Monitor").field("total_calls", &self.total_calls()).finish_non_exhaustive()
    }
}

#[track_caller]
fn entry_point(name: &str) -> &str {
    assert!(zectx_front::CALLS.contains(&name), "the driver has no entry point {name}");
    name
}

impl Monitor {
    pub(crate) fn new(info: DriverInfo) -> Self {
        Self(Arc::new(Shared {
            calls: Calls::default(),
            ledger: Mutex::new(Ledger::new(info)),
            holds: Mutex::default(),
            total_calls: AtomicU64::new(0),
            lost: AtomicBool::new(false),
            halt: OnceLock::new(),
            hang: OnceLock::new(),
            settle: OnceLock::new(),
            before_call: OnceLock::new(),
            process: std::process::id(),
            breaches: Mutex::default(),
            prints: AtomicBool::new(false),
        }))
    }

    pub(crate) fn report(&self, rule: Rule, call: &'static str, detail: String) {
        let breach = Breach { rule, call, detail };
        if self.0.prints.load(Ordering::Relaxed) {
            eprintln!("zectx: breach: {breach}");
        }
        let mut breaches = self.0.breaches.lock();
        if breaches.len() < BREACHES_KEPT {
            breaches.push(breach);
        }
    }

    /// Puts a question to the ledger, and reports what it finds against the current call.
    pub(crate) fn judge<T>(&self, question: impl FnOnce(&mut Ledger) -> Verdict<T>) -> Result<T> {
        let mut ledger = self.0.ledger.lock();
        let verdict = question(&mut ledger);
        let notes = std::mem::take(&mut ledger.notes);
        drop(ledger);
        notes.into_iter().for_each(|(rule, detail)| self.report(rule, CURRENT.get(), detail));
        verdict.map_err(|refusal| {
            self.report(refusal.rule, CURRENT.get(), refusal.detail);
            refusal.error
        })
    }

    /// For a back end that sees a running kernel reach for memory that no argument names: whether it may. A refusal
    /// is reported as a breach.
    pub fn allows_indirect_access(
        &self,
        device: DeviceId,
        flags: ze_kernel_indirect_access_flags_t,
        address: Address,
        size: usize,
    ) -> bool {
        CURRENT.set("zeCommandListAppendLaunchKernel");
        self.judge(|ledger| ledger.indirect_access(device, flags, address, size)).is_ok()
    }

    /// Calls to one entry point, failed ones included.
    #[track_caller]
    pub fn calls_to(&self, name: &str) -> u64 {
        self.0.calls.state.lock().counts.get(entry_point(name)).copied().unwrap_or(0)
    }

    /// Calls to all entry points. It takes no lock, so a forked child may ask.
    pub fn total_calls(&self) -> u64 {
        self.0.total_calls.load(Ordering::Relaxed)
    }

    /// Each entry point that was called, with its count.
    pub fn call_counts(&self) -> BTreeMap<&'static str, u64> {
        self.0.calls.state.lock().counts.iter().map(|(&name, &count)| (name, count)).collect()
    }

    /// Calls to `zeMemAllocHost`, `zeMemAllocDevice` and `zeMemAllocShared`.
    pub fn allocation_calls(&self) -> u64 {
        self.calls_to("zeMemAllocHost") + self.calls_to("zeMemAllocDevice") + self.calls_to("zeMemAllocShared")
    }

    /// Calls to `zeMemFree` and `zeMemFreeExt`.
    pub fn free_calls(&self) -> u64 {
        self.calls_to("zeMemFree") + self.calls_to("zeMemFreeExt")
    }

    /// Objects of one kind that exist now. One whose release was failed on purpose no longer counts.
    pub fn live(&self, kind: ObjectKind) -> usize {
        self.0.ledger.lock().census.get(&kind).map_or(0, |count| count.now)
    }

    /// The most objects of one kind that existed at once.
    pub fn peak_live(&self, kind: ObjectKind) -> usize {
        self.0.ledger.lock().census.get(&kind).map_or(0, |count| count.peak)
    }

    /// Each kind that has live objects, with their number.
    pub fn live_objects(&self) -> BTreeMap<ObjectKind, usize> {
        let ledger = self.0.ledger.lock();
        ledger.census.iter().filter(|(_, count)| count.now > 0).map(|(&kind, count)| (kind, count.now)).collect()
    }

    /// Memory of all kinds and devices.
    pub fn memory(&self) -> MemoryUse {
        self.0.ledger.lock().memory_use(None, None)
    }

    /// Memory of one kind, on all devices.
    pub fn memory_of(&self, kind: AllocationKind) -> MemoryUse {
        self.0.ledger.lock().memory_use(Some(kind), None)
    }

    /// Memory of one kind that was allocated with exactly this device handle.
    pub fn memory_on(&self, device: ze_device_handle_t, kind: AllocationKind) -> MemoryUse {
        let ledger = self.0.ledger.lock();
        ledger.memory_use(Some(kind), Some(ledger.device_behind(device)))
    }

    /// The live allocation that holds this byte.
    pub fn allocation_at<T>(&self, pointer: *const T) -> Option<AllocationInfo> {
        self.0.ledger.lock().allocation_info(pointer.addr())
    }

    /// Whether the allocation that holds this byte was made resident on the device, and not evicted since.
    pub fn is_resident<T>(&self, pointer: *const T, device: ze_device_handle_t) -> bool {
        self.allocation_at(pointer).is_some_and(|allocation| allocation.resident_on.contains(&device))
    }

    /// The handle of a device, by its index in the back end's [`DriverInfo::devices`].
    pub fn device_handle(&self, device: DeviceId) -> ze_device_handle_t {
        self.0.ledger.lock().device_handle(device)
    }

    /// The live lists, oldest first.
    pub fn lists(&self) -> Vec<ListInfo> {
        let ledger = self.0.ledger.lock();
        ledger.lists.keys().filter_map(|&list| ledger.list_info(list)).collect()
    }

    /// The list that took the latest copy, fill or launch, if it still exists.
    pub fn last_used_list(&self) -> Option<ListInfo> {
        let ledger = self.0.ledger.lock();
        ledger.list_info(ledger.last_used_list?)
    }

    /// The live event pools, oldest first.
    pub fn event_pools(&self) -> Vec<EventPoolInfo> {
        let ledger = self.0.ledger.lock();
        ledger.pools.keys().map(|&pool| ledger.pool_info(pool)).collect()
    }

    /// The pool of a live event.
    pub fn pool_of(&self, event: ze_event_handle_t) -> Option<EventPoolInfo> {
        let ledger = self.0.ledger.lock();
        Some(ledger.pool_info(ledger.events.get(&ledger.object_behind(event.addr())?)?.pool))
    }

    /// Holds all work submitted from now on, except on synchronous lists and queues.
    pub fn hold(&self) -> Hold {
        Hold::new(self, Scope::All)
    }

    /// Holds work submitted from now on to a device or its sub-devices, except on synchronous lists and queues.
    pub fn hold_device(&self, device: ze_device_handle_t) -> Hold {
        let ledger = self.0.ledger.lock();
        let device = ledger.device_behind(device);
        let devices = [&[device], &ledger.info.devices[device].sub_devices[..]].concat();
        drop(ledger);
        Hold::new(self, Scope::Devices(devices))
    }

    /// Holds work submitted from now on through one list.
    pub fn hold_list(&self, list: ze_command_list_handle_t) -> Hold {
        let list = self.0.ledger.lock().object_behind(list.addr()).expect("the list is live and of this driver");
        Hold::new(self, Scope::List(list))
    }

    /// Returns once this many threads are blocked in the driver, waiting for work.
    ///
    /// # Panics
    ///
    /// That does not happen within 30 seconds.
    #[track_caller]
    pub fn wait_until_blocked(&self, threads: usize) {
        assert!(self.0.calls.became_blocked(threads), "fewer than {threads} threads came to wait in the driver");
    }

    /// Returns once all work that can run has really run. The host has still not seen it end, so it stays in flight.
    ///
    /// # Panics
    ///
    /// The back end cannot tell. Only the software driver can.
    #[track_caller]
    pub fn wait_until_idle(&self) {
        self.0.settle.get().expect("only the software driver can tell when its engines are idle")();
    }

    /// Stops the next thread that enters this call.
    #[track_caller]
    pub fn hold_call(&self, name: &str) -> CallHold {
        CallHold { monitor: self.clone(), id: self.0.calls.add_stop(entry_point(name)) }
    }

    /// From now on, runs `hook` with the name of each call, on the calling thread, before the call has any effect. The
    /// hook may block, and other threads' calls go on meanwhile.
    ///
    /// # Panics
    ///
    /// The driver has a hook already.
    #[track_caller]
    pub fn before_each_call(&self, hook: impl Fn(&'static str) + Send + Sync + 'static) {
        assert!(self.0.before_call.set(Box::new(hook)).is_ok(), "a driver takes only one hook");
    }

    /// Fails the `nth` call to an entry point from now on, once. The next call is number 1.
    ///
    /// The call has no effect. An object whose release fails is written off: it is no leak and does not keep its
    /// parent alive, but it may still be used or released. `DEVICE_LOST` really loses the device.
    #[track_caller]
    pub fn fail_call(&self, name: &str, nth: u64, result: ze_result_t) {
        self.plan(Some(name), Some(nth), 1, result);
    }

    /// Fails the `nth` call to any entry point from now on, as [`fail_call`](Self::fail_call) does.
    #[track_caller]
    pub fn fail_any_call(&self, nth: u64, result: ze_result_t) {
        self.plan(None, Some(nth), 1, result);
    }

    /// Fails the `nth` call to any entry point from now on, and the next calls to that same entry point: `times` in all.
    #[track_caller]
    pub fn fail_any_call_repeatedly(&self, nth: u64, times: u64, result: ze_result_t) {
        self.plan(None, Some(nth), times, result);
    }

    /// Fails every call to an entry point until the faults are cleared.
    #[track_caller]
    pub fn fail_every_call(&self, name: &str, result: ze_result_t) {
        self.plan(Some(name), None, 1, result);
    }

    #[track_caller]
    fn plan(&self, name: Option<&str>, countdown: Option<u64>, times: u64, result: ze_result_t) {
        assert_ne!(countdown, Some(0), "calls are counted from 1");
        let error = Error::new(result).expect("a fault's result is an error");
        let repeats = times.checked_sub(1).expect("a fault strikes at least once");
        let call = name.map(entry_point).map(Into::into);
        self.0.calls.state.lock().faults.push(Fault { call, countdown, repeats, error });
    }

    /// Loses all devices now. Unfinished work is dropped and every waiter wakes. Objects can still be released, and
    /// every other call gives `DEVICE_LOST`.
    pub fn lose_device(&self) {
        // Whoever hears of the loss may release anything at once, so first the ledger, and last the flag.
        self.0.ledger.lock().lost = true;
        if let Some(halt) = self.0.halt.get() {
            halt();
        }
        self.0.lost.store(true, Ordering::Release);
        self.0.holds.lock().active.iter().for_each(Holding::open);
    }

    /// Makes all devices hang, as Intel's driver shows it: unfinished work never ends, and queries and short waits say
    /// only that it is not ready. `zeDeviceGetStatus`, and a wait that has lasted 500 ms, give `DEVICE_LOST`.
    ///
    /// # Panics
    ///
    /// The back end cannot hang. Only the software driver can.
    #[track_caller]
    pub fn hang_device(&self) {
        self.0.hang.get().expect("only the software driver can be made to hang")();
    }

    /// Loses all devices at the `nth` call from now on.
    #[track_caller]
    pub fn lose_device_at(&self, nth: u64) {
        self.fail_any_call(nth, ZE_RESULT_ERROR_DEVICE_LOST);
    }

    /// Forgets the faults that have not struck. A lost device stays lost.
    pub fn clear_faults(&self) {
        self.0.calls.state.lock().faults.clear();
    }

    /// The calls at which faults have struck, in order.
    pub fn faults_struck(&self) -> Vec<&'static str> {
        self.0.calls.state.lock().struck.clone()
    }

    /// From now on, also reports copies and fills that touch the same bytes with nothing to order them. Each command
    /// then takes time in proportion to the work in flight.
    pub fn detect_races(&self) {
        self.0.ledger.lock().detects_races = true;
    }

    /// From now on, also prints each breach to standard error as it happens.
    pub fn print_breaches(&self) {
        self.0.prints.store(true, Ordering::Relaxed);
    }

    /// The breaches so far, up to the first thousand.
    pub fn breaches(&self) -> Vec<Breach> {
        self.0.breaches.lock().clone()
    }

    /// Takes the breaches so far, so that they do not fail the test.
    pub fn take_breaches(&self) -> Vec<Breach> {
        std::mem::take(&mut self.0.breaches.lock())
    }
}
