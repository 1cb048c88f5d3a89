//! Tests of the adapter through its C tables, on a software driver that is linked into the test.
//!
//! Each test registers a platform of its own, so none needs Level Zero's loader or Intel's runtime unless it says so.

/// Calls a slot, as `ur!(USM.pfnFree(context, block))`, and gives the result code.
macro_rules! ur {
    ($table:ident . $slot:ident ( $($argument:expr),* $(,)? )) => {{
        let function = $crate::tables::TABLES.$table.$slot.expect("no slot is empty");
        #[allow(unused_unsafe)]
        // SAFETY: Tests pass live handles and valid pointers, or null where they test a refusal.
        let code = unsafe { function($($argument),*) };
        code
    }};
}

/// Calls a slot, and panics with the last error unless it succeeds.
macro_rules! ok {
    ($($call:tt)*) => { assert_eq!(ur!($($call)*), ur_sys::UR_RESULT_SUCCESS, "{}", $crate::tests::last_error().0) };
}

/// Calls a slot whose last argument is its result, and gives that.
macro_rules! make {
    ($table:ident . $slot:ident ( $($argument:expr),* )) => {{
        let mut made = Default::default();
        ok!($table.$slot($($argument,)* &raw mut made));
        made
    }};
}

/// Reads a property of type `$Type` from a `GetInfo` slot.
macro_rules! info {
    ($Type:ty, $table:ident . $slot:ident ( $($argument:expr),* )) => {{
        let (mut value, mut size) = (<$Type>::default(), 0);
        ok!($table.$slot($($argument,)* size_of::<$Type>(), (&raw mut value).cast(), &mut size));
        assert_eq!(size, size_of::<$Type>());
        value
    }};
}

/// Reads a text property from a `GetInfo` slot.
macro_rules! text {
    ($table:ident . $slot:ident ( $($argument:expr),* )) => {{
        let mut bytes = vec![1_u8; make!($table.$slot($($argument,)* 0, std::ptr::null_mut()))];
        ok!($table.$slot($($argument,)* bytes.len(), bytes.as_mut_ptr().cast(), std::ptr::null_mut()));
        std::ffi::CString::from_vec_with_nul(bytes).unwrap().into_string().unwrap()
    }};
}

mod buffers;
mod command_buffers;
mod contexts;
mod devices;
mod events;
mod faults;
mod independence;
mod kernels;
mod leniency;
mod library;
mod memory;
mod process;
mod queues;
mod releases;
mod stand_in;
mod tables;

use std::ffi::{CStr, c_void};
use std::process::{Command, Output};
use std::ptr::{null, null_mut};

use ur_sys::*;
use zectx_drivers::{SoftDriver, SoftOptions, TestDriver};

use crate::platform::Platform;

const MIB: usize = 1 << 20;

/// A context over all devices of a new driver. One of ours checks for breaches and leaks when this is dropped.
struct Bed<D = SoftDriver> {
    platform: ur_platform_handle_t,
    devices: Vec<ur_device_handle_t>,
    /// The first of `devices`.
    device: ur_device_handle_t,
    context: ur_context_handle_t,
    queues: std::cell::RefCell<Vec<ur_queue_handle_t>>,
    driver: D,
}

impl Bed {
    fn new() -> Self {
        Self::with(SoftOptions::new())
    }

    fn with(options: SoftOptions) -> Self {
        let driver = SoftDriver::new(options);
        Self::on(ur_context::Platform::linked(driver.linked()).unwrap(), driver)
    }
}

impl Bed<TestDriver> {
    /// On the driver that `ZECTX_TEST_DRIVER` names, for a test that needs no made-up topology, holds or faults.
    fn anywhere() -> Self {
        Self::of(TestDriver::from_env())
    }

    /// On Intel's driver if the stand-in GPU is under it, and otherwise on the software driver. Both can be held.
    fn controlled() -> Self {
        Self::of(TestDriver::controlled())
    }

    fn of(driver: TestDriver) -> Self {
        let system = || ur_context::Platform::all().map(|all| all[0].clone());
        Self::on(driver.linked().map_or_else(system, ur_context::Platform::linked).unwrap(), driver)
    }
}

impl<D> Bed<D> {
    fn on(platform: ur_context::Platform, driver: D) -> Self {
        let platform = Platform::register(platform).handle();
        let count: u32 = make!(Device.pfnGet(platform, UR_DEVICE_TYPE_GPU, 0, null_mut()));
        let mut devices = vec![null_mut(); count as usize];
        ok!(Device.pfnGet(platform, UR_DEVICE_TYPE_GPU, count, devices.as_mut_ptr(), null_mut()));
        let context = make!(Context.pfnCreate(count, devices.as_ptr(), null()));
        Self { platform, device: devices[0], devices, context, queues: Default::default(), driver }
    }

    /// A queue that is released with the bed.
    fn queue_on(&self, device: ur_device_handle_t, flags: ur_queue_flags_t) -> ur_queue_handle_t {
        let queue =
            make!(Queue.pfnCreate(self.context, device, &ur_queue_properties_t { flags, ..Default::default() }));
        self.queues.borrow_mut().push(queue);
        queue
    }

    fn queue(&self) -> ur_queue_handle_t {
        self.queue_on(self.device, 0)
    }

    /// Device memory that goes with the context.
    fn device_block(&self, size: usize) -> *mut c_void {
        make!(USM.pfnDeviceAlloc(self.context, self.device, null(), null_mut(), size))
    }
}

impl<D> Drop for Bed<D> {
    fn drop(&mut self) {
        for queue in self.queues.take() {
            ur!(Queue.pfnRelease(queue));
        }
        ur!(Context.pfnRelease(self.context));
    }
}

fn adapter() -> ur_adapter_handle_t {
    crate::adapter::adapter().handle()
}

fn last_error() -> (String, i32) {
    let (mut text, mut code) = (null(), 0);
    assert_eq!(ur!(Adapter.pfnGetLastError(adapter(), &mut text, &mut code)), UR_RESULT_SUCCESS);
    // SAFETY: The text is valid until this thread's next failure.
    (unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned(), code)
}

/// Fills memory with one byte, and gives the event.
fn fill(queue: ur_queue_handle_t, block: *mut c_void, byte: u8, size: usize) -> ur_event_handle_t {
    make!(Enqueue.pfnUSMFill(queue, block, 1, (&raw const byte).cast(), size, 0, null()))
}

fn wait_and_release(event: ur_event_handle_t) {
    ok!(Event.pfnWait(1, &event));
    ok!(Event.pfnRelease(event));
}

fn read<T: Default + Clone>(queue: ur_queue_handle_t, block: *mut c_void, count: usize) -> Vec<T> {
    let mut values = vec![T::default(); count];
    let size = size_of_val(&values[..]);
    ok!(Enqueue.pfnUSMMemcpy(queue, true, values.as_mut_ptr().cast(), block, size, 0, null(), null_mut()));
    values
}

/// Runs the named test again in a process of its own, in which this calls `body` and gives `None`.
fn in_new_process(test: &str, prepare: impl FnOnce(&mut Command), body: impl FnOnce()) -> Option<Output> {
    const MARK: &str = "ZECTX_TEST_CHILD";
    if std::env::var_os(MARK).is_some() {
        body();
        return None;
    }
    let mut command = zectx_drivers::this_test_program();
    prepare(command.args(["--exact", &format!("tests::{test}"), "--nocapture", "--include-ignored"]).env(MARK, "1"));
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}: {}", output.status, String::from_utf8_lossy(&output.stderr));
    assert!(String::from_utf8_lossy(&output.stdout).contains("running 1 test"), "there is no test {test}");
    Some(output)
}
