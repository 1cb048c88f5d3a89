//! Descriptors with their `pNext` chains decoded, and the answers that are more than a number.

use std::ffi::CStr;
use std::os::fd::RawFd;

use level_zero_sys::*;

use crate::DeviceId;

/// A host or device address. Its provenance is exposed.
pub type Address = usize;

/// The bytes of an IPC handle.
pub type IpcHandle = [u8; 64];

/// Where an allocation lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum MemoryKind {
    /// Pinned host memory.
    Host,
    /// Device memory.
    Device,
    /// Memory that migrates.
    Shared,
}

/// The arguments of `zeMemAllocHost`, `zeMemAllocDevice` or `zeMemAllocShared`. Size and alignment are unchecked.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct AllocationDesc {
    /// Which of the three was called.
    pub kind: MemoryKind,
    /// Always set for device memory, and never for host memory.
    pub device: Option<DeviceId>,
    /// Bytes.
    pub size: usize,
    /// Bytes, or 0 for the default.
    pub alignment: usize,
    /// The device descriptor's flags.
    pub device_flags: ze_device_mem_alloc_flags_t,
    /// The device descriptor's memory ordinal.
    pub ordinal: u32,
    /// The host descriptor's flags.
    pub host_flags: ze_host_mem_alloc_flags_t,
    /// The size may exceed the device's limit.
    pub relaxed_limits: bool,
    /// The external memory types that it will be exported as, or 0.
    pub export: ze_external_memory_type_flags_t,
    /// An external memory type and its descriptor, which stays the caller's.
    pub import_fd: Option<(ze_external_memory_type_flags_t, RawFd)>,
    /// Existing host memory to make known to the devices: its address and size.
    pub import_host: Option<(Address, usize)>,
}

/// The allocation that holds an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AllocationInfo {
    /// Where it lives.
    pub kind: MemoryKind,
    /// The device that it was made for.
    pub device: Option<DeviceId>,
    /// Its first byte.
    pub base: Address,
    /// Its requested size.
    pub size: usize,
    /// Its identity.
    pub id: u64,
    /// The size of its pages.
    pub page_size: u64,
}

/// What a free does about work that still uses the memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FreePolicy {
    /// Nothing.
    Default,
    /// Waits for it.
    Blocking,
    /// Returns, and frees after it.
    Deferred,
}

/// A queue, or the queue behind an immediate list. Ordinal and index are unchecked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueDesc {
    /// Its device.
    pub device: DeviceId,
    /// Its queue group.
    pub ordinal: u32,
    /// Its engine within the group.
    pub index: u32,
    /// Its flags.
    pub flags: ze_command_queue_flags_t,
    /// Whether a submission returns only once it has run.
    pub synchronous: bool,
    /// Its priority.
    pub priority: ze_command_queue_priority_t,
}

/// A regular or immediate list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ListDesc {
    /// Its device.
    pub device: DeviceId,
    /// Its queue group, unchecked.
    pub ordinal: u32,
    /// A regular list's flags, and 0 for an immediate one.
    pub flags: ze_command_list_flags_t,
    /// Whether the list's or the queue's in-order flag is set.
    pub in_order: bool,
    /// Set for an immediate list.
    pub immediate: Option<QueueDesc>,
}

impl ListDesc {
    /// Whether the list, or an immediate list's queue, has the copy-offload hint.
    pub fn hints_copy_offload(&self) -> bool {
        match self.immediate {
            Some(queue) => queue.flags & ZE_COMMAND_QUEUE_FLAG_COPY_OFFLOAD_HINT != 0,
            None => self.flags & ZE_COMMAND_LIST_FLAG_COPY_OFFLOAD_HINT != 0,
        }
    }
}

/// An event pool.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct EventPoolDesc {
    /// Its flags.
    pub flags: ze_event_pool_flags_t,
    /// Its slots, unchecked.
    pub count: u32,
    /// The devices that see it. Empty for all those of the context.
    pub devices: Vec<DeviceId>,
    /// Set for a counter-based pool: the kinds of list that may signal its events, never 0.
    pub counter_based: Option<ze_event_pool_counter_based_exp_flags_t>,
    /// The flags of Intel's interrupt descriptor or of the standard one, or 0.
    pub sync_mode: ze_event_sync_mode_flags_t,
}

/// An event.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct EventDesc {
    /// Its slot in the pool, unchecked.
    pub index: u32,
    /// The caches that a signal flushes.
    pub signal: ze_event_scope_flags_t,
    /// The caches that a wait invalidates.
    pub wait: ze_event_scope_flags_t,
}

/// A module.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct ModuleDesc<'a> {
    /// The device that it is built for.
    pub device: DeviceId,
    /// Whether the inputs are native binaries, as opposed to SPIR-V.
    pub native: bool,
    /// One input, or several to link statically.
    pub inputs: &'a [ModuleInput<'a>],
}

/// One input of a module.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ModuleInput<'a> {
    /// The code, never empty.
    pub bytes: &'a [u8],
    /// The build flags.
    pub flags: &'a CStr,
    /// Specialisation constants: each id, and the address of its value, whose size only the module knows.
    pub constants: Vec<(u32, Address)>,
}

/// A kernel's properties. Start from [`Default`] and set fields.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct KernelInfo {
    /// The number of its arguments.
    pub arguments: u32,
    /// The group size that it was compiled for, or zeros.
    pub required_group_size: [u32; 3],
    /// The most work-items in one of its groups.
    pub max_group_items: u32,
    /// Its sub-group size.
    pub sub_group_size: u32,
    /// The sub-group size that its code demands, or 0.
    pub required_sub_group_size: u32,
    /// Bytes of local memory that it declares.
    pub local_memory: u32,
    /// Bytes of private memory for each work-item.
    pub private_memory: u32,
}

/// The value of a kernel argument.
#[derive(Clone, Copy, Debug)]
pub enum Argument<'a> {
    /// Plain bytes, or a pointer.
    Bytes(&'a [u8]),
    /// No value, only a size: that many bytes of local memory, or a null pointer.
    Empty(usize),
}
