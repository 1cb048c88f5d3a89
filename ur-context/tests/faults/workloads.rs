//! Short programs that between them use every feature, and check their own results.
//!
//! Each may stop at any `?`. Raw commands therefore touch only pooled blocks, which live until the context ends.

use std::cell::RefCell;
use std::slice;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use ur_context::{
    Advice, AllocOptions, Arg, Buffer, Command, Context, Device, Engine, Error, EventStatus, GrowableBuffer, Kernel,
    Launch, MemoryKind, Module, ModuleSource, Place, PoolOptions, Queue, QueueOptions, Region, Result,
};

const MIB: usize = 1 << 20;

pub(crate) type Workload = fn(&Rig<'_>) -> Result<()>;

pub(crate) struct Rig<'a> {
    context: &'a Context,
    options: QueueOptions,
    kernels: &'static [u8],
    /// Host memory that the driver may have refused to let go of, so that no later run imports it again.
    imported: RefCell<Vec<Vec<u8>>>,
}

impl<'a> Rig<'a> {
    pub(crate) fn new(context: &'a Context, options: QueueOptions, kernels: &'static [u8]) -> Self {
        Self { context, options, kernels, imported: RefCell::default() }
    }

    fn device(&self, index: usize) -> &Device {
        &self.context.devices()[index]
    }

    fn queue(&self, device: usize) -> Result<Queue> {
        Queue::new(self.context, self.device(device), &self.options)
    }

    fn buffer(&self, device: usize, len: usize) -> Result<Buffer<u32>> {
        Buffer::new(self.context, Place::Device(self.device(device)), len)
    }

    /// Checks that the last of `size` bytes at `block` is `expected`.
    unsafe fn expect_last_byte(&self, block: *const u8, size: usize, expected: u8) -> Result<()> {
        let seen = self.context.allocate(Place::Host, 1, 0)?.as_ptr();
        // SAFETY: The caller vouches for the block, and the copy is complete on return.
        unsafe {
            self.context.copy_now(self.device(0), seen, block.wrapping_add(size - 1), 1)?;
            assert_eq!(*seen, expected);
            self.context.free(seen)
        }
    }
}

/// A feature that the old driver lacks is no failure.
fn if_supported(outcome: Result<()>) -> Result<()> {
    if matches!(outcome, Err(Error::Unsupported { .. })) { Ok(()) } else { outcome }
}

pub(crate) fn pools(rig: &Rig<'_>) -> Result<()> {
    let (context, device) = (rig.context, rig.device(0));
    let mut blocks = Vec::new();
    for kind in [MemoryKind::Host, MemoryKind::Device, MemoryKind::Shared, MemoryKind::SharedReadOnly] {
        for (size, align) in [(100, 0), (2 * MIB, MIB)] {
            blocks.push((context.allocate(Place::new(kind, device), size, align)?, size));
        }
    }
    let own = context.create_pool(&PoolOptions::new())?;
    blocks.push((own.allocate(Place::Device(device), 4096, 0)?, 4096));
    blocks.push((context.allocate_with(Place::Device(device), 64, &AllocOptions::new().with_exclusive(true))?, 64));
    let zeroed = context.allocate_zeroed(Place::Device(device), 300, 0)?;
    // SAFETY: The block has that size.
    unsafe { rig.expect_last_byte(zeroed.as_ptr(), 300, 0) }?;
    blocks.push((zeroed, 300));

    for (block, size) in blocks {
        let info = context.block_info(block.as_ptr().wrapping_add(size - 1)).expect("the block is live");
        assert_eq!((info.base, info.size), (block, size));
        // SAFETY: Nothing uses the block.
        unsafe { context.free(block.as_ptr()) }?;
    }
    let stats = context.memory_stats();
    assert!(context.trim(0)? <= stats.reserved);
    Ok(())
}

pub(crate) fn sharing(rig: &Rig<'_>) -> Result<()> {
    let (context, device) = (rig.context, rig.device(0));
    let block =
        context.allocate_with(Place::Device(device), 4096, &AllocOptions::new().with_exportable(true))?.as_ptr();
    let free = device.free_memory();
    assert!(free.free <= free.total);
    rig.device(1).enable_peer_access(device)?;
    // SAFETY: Each range is live and of the size given, and every command is complete on return.
    unsafe {
        context.fill_now(device, block, &[5], 4096)?;
        let export = context.export_ipc(block)?;
        rig.expect_last_byte(context.open_ipc(device, export.handle())?.as_ptr(), 4096, 5)?;
        assert!(context.export_dma_buf(block)?.size() >= 4096);
        rig.device(1).disable_peer_access(device)?;

        let mut growable = GrowableBuffer::new(context, device, 16 * MIB)?;
        growable.resize(MIB)?;
        context.fill_now(device, growable.as_ptr(), &[6], 256)?;
        growable.resize(5 * MIB)?;
        growable.resize(256)?;
        rig.expect_last_byte(growable.as_ptr(), 256, 6)?;

        let mut imported = rig.imported.borrow_mut();
        let pages = imported.push_mut(vec![0_u8; 3 * 4096]);
        let page = pages.as_mut_ptr().add(pages.as_ptr().align_offset(4096));
        if_supported(context.import_host(page, 4096).map(drop))?;
        drop(export);
        context.free(block)
    }
}

pub(crate) fn buffers(rig: &Rig<'_>) -> Result<()> {
    let (first, second) = (rig.queue(0)?, rig.queue(0)?);
    let (mut a, mut b) = (rig.buffer(0, 4)?, rig.buffer(0, 6)?);
    first.write(&mut a, &[1, 2, 3, 4])?;
    second.copy(b.slice_mut(1..5), &a)?;
    first.fill(&mut a, 9)?;
    drop(a);
    let mut host = Buffer::for_queue(&first, Place::Host, 6)?;
    first.copy(&mut host, &b)?;
    drop(first);
    assert_eq!(host.host_view()?, [0, 1, 2, 3, 4, 0]);
    assert_eq!(second.read_to_vec(b.slice(4..))?, [4, 0]);
    // The context is left to wait for this one.
    second.fill(&mut b, 7)
}

pub(crate) fn raw_commands(rig: &Rig<'_>) -> Result<()> {
    let (queue, device) = (rig.queue(0)?, rig.device(0));
    let copier = Queue::new(rig.context, device, &rig.options.with_engine(Engine::Copy(0)))?;
    let grid = queue.allocate(Place::Device(device), 12, 0)?.as_ptr();
    let shared = rig.context.allocate_zeroed(Place::Shared(device), 4, 0)?.as_ptr();
    let corner = Region::new([2, 2, 1]).with_src([1, 1, 0], 4, 12);
    // SAFETY: Every command stays within the blocks and is ordered by events, and the host reads after the wait.
    unsafe {
        let filled = copier.submit_with_event(Command::Fill { dst: grid, pattern: &[1, 2, 3], size: 12 }, &[])?;
        queue.submit(Command::Advise { start: shared, size: 4, advice: Advice::SetReadMostly }, &[])?;
        queue.submit(Command::Prefetch { start: shared, size: 4 }, &[])?;
        queue.submit(Command::CopyRegion { dst: shared, src: grid, region: &corner }, &[filled])?;
        queue.free(grid)?;
        queue.finish()?;
        assert_eq!(slice::from_raw_parts(shared, 4), [3, 1, 1, 2]);
        rig.context.free(shared)
    }
}

pub(crate) fn events(rig: &Rig<'_>) -> Result<()> {
    let queue = Queue::new(rig.context, rig.device(0), &rig.options.with_profiling(true))?;
    let other = rig.queue(0)?;
    let ran = Arc::new(AtomicBool::new(false));
    let flag = Arc::clone(&ran);

    let start = queue.timestamp(&[])?;
    let task = other.host_callback(slice::from_ref(&start), move || flag.store(true, Ordering::Relaxed))?;
    let end = queue.barrier(&[task])?;
    end.on_complete(drop)?;
    end.wait_timeout(Duration::ZERO)?;
    end.wait()?;

    assert!(ran.load(Ordering::Relaxed));
    assert_eq!(start.status()?, EventStatus::Complete);
    let times = start.profile()?.zip(end.profile()?).expect("both have finished");
    assert!(times.0.ended <= times.1.ended);
    assert!(queue.is_empty()?);
    other.native().map(drop)
}

pub(crate) fn kernels(rig: &Rig<'_>) -> Result<()> {
    let queue = rig.queue(0)?;
    // SAFETY: The driver's own test module.
    let module = unsafe { Module::new(rig.context, rig.device(0), &ModuleSource::native(rig.kernels)) }?;
    let (add_one, scale) = (Kernel::new(&module, "add_one")?, Kernel::new(&module, "scale")?);
    let mut data = rig.buffer(0, 8)?;
    // SAFETY: Each kernel touches one element for each work-item.
    unsafe {
        queue.launch(&Launch::new(&add_one, [8, 1, 1], &[Arg::write(&mut data)]))?;
        let args = [Arg::write(&mut data), Arg::value(&6_u32)];
        queue.launch(&Launch::new(&scale, [8, 1, 1], &args).with_group_size([2, 1, 1]))?;
    }
    drop((module, add_one, scale));
    assert_eq!(queue.read_to_vec(&data)?, [6; 8]);
    Ok(())
}

pub(crate) fn graphs(rig: &Rig<'_>) -> Result<()> {
    let replay = || {
        let (queue, mut data, mut copy) = (rig.queue(0)?, rig.buffer(0, 2)?, rig.buffer(0, 2)?);
        // SAFETY: The driver's own test module.
        let module = unsafe { Module::new(rig.context, rig.device(0), &ModuleSource::native(rig.kernels)) }?;
        let add_one = Kernel::new(&module, "add_one")?;
        let mut graph = queue.capture(|queue| {
            // SAFETY: The kernel touches one element for each work-item.
            unsafe { queue.launch(&Launch::new(&add_one, [2, 1, 1], &[Arg::write(&mut data)])) }?;
            queue.copy(&mut copy, &data)
        })?;
        graph.replay(&queue)?;
        graph.replay(&queue)?;
        let (first, args) = (graph.nodes().next().expect("it has two"), [Arg::write(&mut data)]);
        // SAFETY: The kernel touches one element.
        unsafe { graph.update(first, Command::Launch(&Launch::new(&add_one, [1; 3], &args))) }?;
        graph.replay(&queue)?;
        drop((graph, add_one, module, data));
        assert_eq!(queue.read_to_vec(&copy)?, [3, 2]);
        Ok(())
    };
    if_supported(replay())
}

pub(crate) fn across_devices(rig: &Rig<'_>) -> Result<()> {
    let (near_queue, far_queue) = (rig.queue(0)?, rig.queue(1)?);
    let (mut near, mut far) = (rig.buffer(0, 4)?, rig.buffer(1, 4)?);
    near_queue.fill(&mut near, 3)?;
    near_queue.copy(&mut far, &near)?;
    far_queue.fill(far.slice_mut(..2), 4)?;
    assert_eq!(near_queue.read_to_vec(&far)?, [4, 4, 3, 3]);
    Ok(())
}
