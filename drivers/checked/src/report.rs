//! What the checker tells a test: breaches, and descriptions of live objects.

use std::fmt;

use level_zero_sys::*;

/// The subject of a rule that a caller broke.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Rule {
    /// An argument is null, out of range, wrongly tagged or has unknown flags.
    Argument,
    /// Two threads were in calls on one object at once.
    Threads,
    /// An object was used after its end, or ended while something still referred to it.
    Lifetime,
    /// Objects of different contexts met, or a device was given what it cannot reach.
    Ownership,
    /// A list was used in a state or on a queue that does not allow it.
    Lists,
    /// Two commands touch the same bytes, one writes, and nothing orders them.
    Ordering,
    /// A command reaches past an allocation, or a pointer is not an allocation's base.
    Bounds,
    /// A fill's pattern, size or address does not suit the engine.
    Fills,
    /// An event or its slot was reused too early, or used in a way that its kind forbids.
    Events,
    /// The host used an event that it cannot see, or an event's scope is too narrow.
    Scopes,
    /// A fence was used on another queue, or again without a reset.
    Fences,
    /// A device touched memory that is not resident on it.
    Residency,
    /// Shared memory or a shared pool was released in the wrong way or order.
    Sharing,
    /// A kernel was launched without its arguments, or on an engine that cannot run it.
    Kernels,
    /// A call, flag or structure is newer than the driver's version and extensions.
    Version,
    /// A forked child used its parent's driver.
    Fork,
}

/// One breach of Level Zero's rules.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Breach {
    /// The rule's subject.
    pub rule: Rule,
    /// The entry point, such as `zeMemFree`.
    pub call: &'static str,
    /// What the caller did.
    pub detail: String,
}

impl fmt::Display for Breach {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} broke the {:?} rule: {}", self.call, self.rule, self.detail)
    }
}

/// A kind of object that must be destroyed, freed or closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum ObjectKind {
    /// A context.
    Context,
    /// A host, device or shared allocation.
    Allocation,
    /// A command queue.
    Queue,
    /// A regular command list.
    RegularList,
    /// An immediate command list.
    ImmediateList,
    /// A fence.
    Fence,
    /// An event pool.
    EventPool,
    /// An event.
    Event,
    /// A module.
    Module,
    /// A kernel.
    Kernel,
    /// A reserved range of virtual addresses.
    VirtualRange,
    /// Physical memory mapped into such a range.
    VirtualMapping,
    /// Physical memory.
    PhysicalMemory,
    /// A memory IPC handle that was taken and not put back.
    IpcExport,
    /// Memory opened from an IPC handle.
    IpcMapping,
    /// Imported host memory.
    HostImport,
}

/// Where an allocation lives. Physical memory counts as device memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum AllocationKind {
    /// From `zeMemAllocHost`.
    Host,
    /// From `zeMemAllocDevice` or `zePhysicalMemCreate`.
    Device,
    /// From `zeMemAllocShared`.
    Shared,
}

/// The bytes that callers asked the driver for, without the driver's own rounding.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryUse {
    /// Allocated now.
    pub bytes: usize,
    /// The most that was ever allocated at once.
    pub peak_bytes: usize,
    /// The number of allocations now.
    pub allocations: usize,
}

/// A live allocation.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct AllocationInfo {
    /// Its first address.
    pub base: usize,
    /// The size that was asked for.
    pub size: usize,
    /// Where it lives.
    pub kind: AllocationKind,
    /// Its device, or null.
    pub device: ze_device_handle_t,
    /// The devices on which it was made resident, and not evicted since.
    pub resident_on: Vec<ze_device_handle_t>,
}

/// How a list, or the queue that ran it, was created.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ListInfo {
    /// The list.
    pub handle: ze_command_list_handle_t,
    /// Its device.
    pub device: ze_device_handle_t,
    /// Its engine group.
    pub ordinal: u32,
    /// Its engine. For a regular list, that of the queue that last ran it.
    pub index: u32,
    /// Its priority. For a regular list, that of the queue that last ran it.
    pub priority: ze_command_queue_priority_t,
    /// Whether it is an immediate list.
    pub immediate: bool,
    /// Whether it has the in-order flag.
    pub in_order: bool,
    /// Whether it has the copy-offload hint.
    pub copy_offload: bool,
    /// Whether its appends return only when their work is done.
    pub synchronous: bool,
    /// The copies, fills and launches appended to it since it was created.
    pub commands: u64,
}

/// How an event pool was created.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct EventPoolInfo {
    /// The pool.
    pub handle: ze_event_pool_handle_t,
    /// Its slots.
    pub slots: u32,
    /// The slots that hold an event.
    pub events: u32,
    /// The devices that it was created for. None means all.
    pub devices: Vec<ze_device_handle_t>,
    /// Whether the host may use its events.
    pub host_visible: bool,
    /// Whether its events record timestamps.
    pub timestamps: bool,
    /// Whether its events are counter-based.
    pub counter_based: bool,
    /// Whether it asks for low-power waits or interrupts.
    pub interrupt_based: bool,
}
