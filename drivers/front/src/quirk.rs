//! Where Intel's driver, on some card and release, departs from what the specification leads one to expect.

/// One such departure. A back end that lists it in its [`DriverInfo`](crate::DriverInfo) imitates it, or has a checker
/// report the calls that would go wrong. Each names the function of intel/compute-runtime in which it was read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Quirk {
    /// Lists of one engine start their commands in one order, so a wait holds back all of them
    /// (`getCsrForOrdinalAndIndex`).
    SharedEngines,
    /// A host wait that finds a counter-based event signalled goes on to wait for all that its engine has been given,
    /// whatever the timeout. A query does not (`isCacheFlushRequiredForHostSync`).
    CounterWaitDrains,
    /// The same, only for counter-based events with timestamps.
    TimedCounterWaitDrains,
    /// A kernel, copy or fill that signals a counter-based event on a compute engine flushes no cache, so a copy engine
    /// that waits for it may read old data (`isFlushRequiredForSignal`).
    CounterFlushesNothing,
    /// A device waits for a counter-based event with timestamps by watching its timestamp, which only the signalling
    /// card can reach, and which is recycled with the event (`appendWaitOnEvents`).
    TimedCounterIsRecycled,
    /// The host does small copies to and from the device inside the append, after waiting for all that they follow
    /// (`preferCopyThroughLockedPtr`).
    HostCopies,
    /// A copy from the device to the heap that has no wait list goes through a staging buffer, and its append returns
    /// only once it is done (`isValidForStagingTransfer`). Such cards compress memory, which rules out `HostCopies`.
    StagedDownloads,
    /// A host wait on a list recycles its fill patterns without a lock, so it must not overlap an append
    /// (`storeFillPatternResourcesForReuse`).
    ListWaitExcludesAppends,
    /// What a kernel prints appears only at a host wait on its list, queue, fence or own event, or when it is destroyed
    /// (`handlePostSyncPrintfAndAssert`).
    LateKernelOutput,
    /// A barrier that starts an in-order regular list and has no waits is dropped. Its counter-based event is complete
    /// at once, and the tiles of a root device do not wait for the list before (`isSkippingInOrderBarrierAllowed`).
    FirstBarrierIsDropped,
    /// A region copy on a copy engine cuts its offset within the allocation to 32 bits
    /// (`getRegionOffsetForAppendMemoryCopyBlitRegion`).
    NarrowRegionOffsets,
    /// Copy engines do the copies of a compute list that has the copy-offload hint (`enableCopyOperationOffload`).
    CopyOffload,
    /// A kernel addresses an allocation of over 4 GiB only if it was built with
    /// `-ze-opt-greater-than-4GB-buffer-required` (`isForceToStatelessRequired`).
    NarrowKernelAddresses,
    /// Host and device allocations of up to 2 MiB share pools unless export is asked for. An IPC descriptor covers the
    /// pool, and each free in the pool counts as a put (`setIPCHandleData`, `freeMem`).
    PooledAllocations,
    /// Opening an IPC handle takes the descriptor of that number from the exporter, even if the importer has put its
    /// own there (`getMemHandlePtr`).
    FetchesIpcDescriptors,
    /// Without relaxed limits, a host allocation is no larger than the first device's largest (`allocHostMem`).
    HostAllocationLimit,
    /// Physical memory is mapped at one place at a time (`mapVirtualMem`).
    SingleMapping,
    /// A context can be destroyed while it still has objects, which then stay (`Context::destroy`).
    ContextLeavesObjects,
    /// Sysman takes a core device's handle for that of its card (`getSysmanDeviceFromCoreDeviceHandle`).
    SysmanTakesCoreHandles,
    /// An event points at the immediate list that signalled it, until a wait or a query finds it signalled or it is reset.
    /// Those write through the pointer, even if the list has been destroyed (`unsetCmdQueue`).
    EventsOutliveLists,
}
