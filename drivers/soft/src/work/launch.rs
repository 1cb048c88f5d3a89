//! Runs a kernel. One of host code runs one work-group after another, and asks for the bytes behind each address.

use std::cell::{Cell, RefCell};
use std::ffi::c_void;
use std::io::Write;
use std::sync::Arc;

use level_zero_sys::ze_kernel_indirect_access_flags_t;
use zectx_front::{Address, DeviceId, Error, Result};

use super::{Machine, PrintBuffer};
use crate::abi;
use crate::host_code::Code;
use crate::memory::{Allocation, Memory, pointer};
use crate::module::{Entry, Kernel, Settings, Value};

/// A running kernel reaches for bytes that none of its arguments names.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct IndirectAccess {
    /// The device that runs it.
    pub device: DeviceId,
    /// The kernel's indirect-access flags.
    pub flags: ze_kernel_indirect_access_flags_t,
    /// The first byte.
    pub address: Address,
    /// The number of bytes.
    pub size: usize,
}

pub(crate) struct Launch {
    entry: Entry,
    settings: Settings,
    groups: [u32; 3],
    device: DeviceId,
    pub(super) printed: Arc<PrintBuffer>,
}

/// What the `memory` callback of a running launch works with.
struct Running<'a> {
    launch: &'a Launch,
    code: &'a Code,
    machine: &'a Machine,
    named: &'a [Arc<Allocation>],
    reached: RefCell<Vec<Arc<Allocation>>>,
    faulted: Cell<bool>,
}

impl Launch {
    pub(super) fn new(kernel: &Kernel, groups: [u32; 3], device: DeviceId) -> Result<Self> {
        let settings = kernel.settings.lock().clone();
        if settings.arguments.iter().any(Option::is_none) {
            return Err(Error::INVALID_ARGUMENT);
        }
        if let Entry::Spirv(spirv) = &kernel.entry {
            spirv.check_launch(&settings, kernel.device.local_memory as usize)?;
        }
        Ok(Self { entry: kernel.entry.clone(), settings, groups, device, printed: kernel.printed.clone() })
    }

    /// The allocations that its arguments point into.
    pub(super) fn named_memory(&self, memory: &Memory) -> Vec<Arc<Allocation>> {
        let allocation = |value: &Value| match value {
            Value::Bytes(bytes) => memory.find(usize::from_ne_bytes(bytes[..].try_into().ok()?)),
            Value::Local(_) => None,
        };
        self.settings.arguments.iter().flatten().filter_map(allocation).collect()
    }

    pub(super) fn run(&self, machine: &Machine, named: &[Arc<Allocation>]) {
        match &self.entry {
            Entry::Host(code, kernel) => self.run_host_code(code, *kernel, machine, named),
            Entry::Spirv(kernel) => {
                // SAFETY: `new` saw every argument set, and whoever appended the launch vouched for its memory.
                if let Err(reason) = unsafe { kernel.run(&self.settings, self.groups) } {
                    let _ = writeln!(std::io::stderr(), "zectx: the software device is lost: {reason}");
                    machine.scheduler.drop_work();
                }
            }
        }
    }

    fn run_host_code(&self, code: &Code, kernel: usize, machine: &Machine, named: &[Arc<Allocation>]) {
        let mut values: Vec<Vec<u128>> = self.settings.arguments.iter().flatten().map(aligned).collect();
        let arguments: Vec<*mut c_void> = values.iter_mut().map(|value| value.as_mut_ptr().cast()).collect();
        let running =
            Running { launch: self, code, machine, named, reached: RefCell::default(), faulted: Cell::new(false) };
        let [width, height, depth] = self.groups;
        let ids = (0..depth).flat_map(|z| (0..height).flat_map(move |y| (0..width).map(move |x| [x, y, z])));
        for id in ids.take_while(|_| !running.faulted.get()) {
            let group = abi::Group {
                id,
                count: self.groups,
                size: self.settings.group_size,
                offset: self.settings.offset,
                arguments: arguments.as_ptr(),
                memory,
                driver: (&raw const running).cast(),
                print,
            };
            // SAFETY: The module is loaded and was vouched for, and its arguments have the sizes that it declares.
            unsafe { (code.kernels[kernel].run)(&group) };
        }
    }
}

fn aligned(value: &Value) -> Vec<u128> {
    match value {
        Value::Local(size) => vec![u128::from_ne_bytes([0xa5; 16]); size.div_ceil(16)],
        Value::Bytes(bytes) => {
            let padded = |chunk: &[u8]| std::array::from_fn(|index| chunk.get(index).copied().unwrap_or(0));
            bytes.chunks(16).map(padded).map(u128::from_ne_bytes).collect()
        }
    }
}

unsafe extern "C" fn memory(group: &abi::Group, address: u64, size: usize) -> *mut c_void {
    // SAFETY: `Launch::run_host_code` set the field, and is still running on this thread.
    let running = unsafe { &*group.driver.cast::<Running<'_>>() };
    let bytes = running.resolve(address as usize, size);
    running.faulted.set(running.faulted.get() || bytes.is_none());
    bytes.unwrap_or_default().cast()
}

unsafe extern "C" fn print(group: &abi::Group, text: *const u8, size: usize) {
    // SAFETY: `Launch::run` set the field and is still running on this thread, and the kernel has that much text.
    let (running, text) = unsafe { (&*group.driver.cast::<Running<'_>>(), std::slice::from_raw_parts(text, size)) };
    running.launch.printed.push(text);
}

impl Running<'_> {
    fn resolve(&self, address: Address, size: usize) -> Option<*mut u8> {
        if let Some(span) = self.named.iter().find_map(|owner| owner.clone().span(address, size, false).ok()) {
            return Some(span.bytes(0, size, false));
        }
        let holds = |bytes: &std::ops::Range<Address>| bytes.contains(&address) && size <= bytes.end - address;
        if self.code.variables.iter().any(|variable| holds(&variable.bytes)) {
            return Some(pointer(address));
        }
        let (device, flags) = (self.launch.device, self.launch.settings.indirect_access);
        let judge = self.machine.judge.get();
        if judge.is_some_and(|allows| !allows(IndirectAccess { device, flags, address, size })) {
            return None;
        }
        let owner = self.machine.memory.find(address)?;
        let mut reached = self.reached.borrow_mut();
        if !reached.iter().any(|known| Arc::ptr_eq(known, &owner)) {
            reached.push(owner.clone());
        }
        Some(owner.span(address, size, false).ok()?.bytes(0, size, false))
    }
}
