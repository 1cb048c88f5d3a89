//! What a tensor library needs of the safe layer: views, casts, events, futures and errors that explain themselves.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, mpsc};
use std::task::{Context, Wake, Waker};
use std::thread::{self, ThreadId};

use ur_context::{
    Arg, Buffer, Error, EventStatus, GrowableBuffer, Launch, Place, PoolOptions, QueueOptions, Result, level_zero,
};
use zectx_testkit::TestBed;
use zectx_testkit::drivers::SoftOptions;

use crate::kernels::{add_one, buffer_of, kernel};
use crate::{modes, queue};

#[test]
fn a_kernel_reads_one_part_of_a_buffer_and_writes_another() -> Result<()> {
    let bed = TestBed::new();
    let (queue, mix) = (queue(&bed, &QueueOptions::new())?, kernel(&bed, "mix")?);
    let mut data = buffer_of(&queue, &[1, 2, 3, 0, 1, 9])?;

    let (past, rest) = data.slice_mut(..5).split_at(3);
    let args = [Arg::write_slice(rest), Arg::read_slice(past.slice(1..)), Arg::value(&100_u32)];
    // SAFETY: The kernel touches one element of each slice for each work-item.
    unsafe { queue.launch(&Launch::of_groups(&mix, [2, 1, 1], [1; 3], &args)) }?;

    assert_eq!(queue.read_to_vec(&data)?, [1, 2, 3, 102, 134, 9]);
    Ok(())
}

#[test]
fn a_launch_follows_only_the_commands_on_its_own_slice() -> Result<()> {
    let bed = TestBed::soft(SoftOptions::new());
    let (blocked, free) = (queue(&bed, &QueueOptions::new())?, queue(&bed, &QueueOptions::new())?);
    let (kernel, mut data, (release, released)) =
        (kernel(&bed, "add_one")?, buffer_of(&free, &[0, 0])?, mpsc::channel::<()>());
    blocked.host_callback(&[], move || assert!(released.recv().is_err()))?;
    blocked.fill(data.slice_mut(..1), 10)?;
    let mut launch_on = |range| {
        // SAFETY: The kernel touches one element.
        unsafe { free.launch_with_event(&Launch::new(&kernel, [1; 3], &[Arg::write_slice(data.slice_mut(range))])) }
    };

    launch_on(1..2)?.wait()?;
    let behind = launch_on(0..1)?;
    bed.monitor().wait_until_idle();
    assert_eq!(behind.status()?, EventStatus::Submitted);

    drop(release);
    assert_eq!(free.read_to_vec(&data)?, [11, 1]);
    Ok(())
}

#[test]
fn only_a_launch_that_overwrites_a_whole_buffer_saves_its_zeros() -> Result<()> {
    let bed = TestBed::soft(SoftOptions::new());
    let (queue, store) = (queue(&bed, &QueueOptions::new())?, kernel(&bed, "store")?);
    for (items, len, expected, fills) in [(2, 2, [7, 7], 0), (1, 1, [7, 0], 1), (0, 2, [0, 0], 1)] {
        let mut data = Buffer::<u32>::new(bed.context(), Place::Device(bed.device()), 2)?;
        let before = bed.monitor().calls_to("zeCommandListAppendMemoryFill");

        let args = [Arg::overwrite(data.slice_mut(..len)), Arg::value(&7_u32)];
        // SAFETY: The kernel writes one element for each work-item, and there is one for each element, or none.
        unsafe { queue.launch(&Launch::new(&store, [items, 1, 1], &args)) }?;

        assert_eq!(queue.read_to_vec(&data)?, expected);
        assert_eq!(bed.monitor().calls_to("zeCommandListAppendMemoryFill") - before, fills);
    }
    Ok(())
}

#[test]
fn commands_on_buffers_give_their_own_profiles() -> Result<()> {
    let bed = TestBed::new();
    let kernel = kernel(&bed, "add_one")?;
    for options in modes() {
        let queue = queue(&bed, &options.with_profiling(true))?;
        let [mut from, mut to] = [buffer_of(&queue, &[0; 1 << 16])?, buffer_of(&queue, &[0; 1 << 16])?];

        let filled = queue.fill_with_event(&mut from, 1)?;
        // SAFETY: The kernel touches one element for each work-item.
        let launched =
            unsafe { queue.launch_with_event(&Launch::new(&kernel, [1 << 16, 1, 1], &[Arg::write(&mut from)])) }?;
        let copied = queue.copy_with_event(&mut to, &from)?;
        queue.finish()?;

        let [fill, launch, copy] = [filled, launched, copied].map(|event| event.profile().unwrap().unwrap());
        assert!(
            fill.ended <= launch.ended && launch.started < launch.ended && launch.ended <= copy.ended,
            "{launch:?}"
        );
        assert_eq!(queue.read_to_vec(to.slice(..1))?, [2]);
    }
    Ok(())
}

struct Wakings(Mutex<mpsc::Sender<ThreadId>>);

impl Wake for Wakings {
    fn wake(self: Arc<Self>) {
        self.0.lock().unwrap().send(thread::current().id()).unwrap();
    }
}

#[test]
fn a_thousand_pending_reads_are_woken_by_very_few_threads() -> Result<()> {
    let bed = TestBed::controlled();
    let (queue, kernel) = (queue(&bed, &QueueOptions::new())?, kernel(&bed, "add_one")?);
    let (mut data, (sender, wakings)) = (buffer_of(&queue, &[0])?, mpsc::channel());
    let (waker, (release, released)) = (Waker::from(Arc::new(Wakings(Mutex::new(sender)))), mpsc::channel::<()>());
    queue.host_callback(&[], move || assert!(released.recv().is_err()))?;
    let mut reads = Vec::new();
    for _ in 0..1000 {
        add_one(&queue, &kernel, &mut data)?;
        let read = reads.push_mut(queue.read_async(&data)?);
        assert!(read.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
    }

    drop(release);

    // The host callback and the appends of held commands have threads too, and any idle one may do the waking.
    assert!(wakings.iter().take(1000).collect::<HashSet<_>>().len() <= 4);
    for (read, expected) in reads.into_iter().zip(1..) {
        assert_eq!(pollster::block_on(read)?, [expected]);
    }
    Ok(())
}

#[test]
fn an_awaited_event_sends_its_batch_and_reports_a_lost_device() -> Result<()> {
    for options in modes() {
        let bed = TestBed::soft(SoftOptions::new());
        let queue = queue(&bed, &options)?;
        pollster::block_on(queue.marker(&[queue.marker(&[])?])?.into_future())?;
        let _hold = bed.monitor().hold();
        let mut lost = queue.marker(&[])?.into_future();
        assert!(lost.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());

        bed.monitor().lose_device();

        assert_eq!(pollster::block_on(lost).unwrap_err().kind(), ur_context::ErrorKind::DeviceLost);
    }
    Ok(())
}

#[test]
fn a_cast_keeps_the_bytes_and_refuses_what_does_not_fit() -> Result<()> {
    let bed = TestBed::new();
    let queue = queue(&bed, &QueueOptions::new())?;
    let words = buffer_of(&queue, &[1.5_f32.to_bits(), 0, 0])?;

    let bytes = words.cast::<u64>().unwrap_err().cast::<u8>().unwrap();
    assert!(bytes.slice(1..5).cast::<u32>().unwrap_err().to_string().contains("aligned elements of u32"));
    assert!(bytes.slice(..).cast::<()>().is_err());

    assert_eq!(queue.read_to_vec(&bytes.cast::<f32>().unwrap())?, [1.5, 0.0, 0.0]);
    let mut empty = Buffer::<u8>::new(bed.context(), Place::Host, 0)?.cast::<u64>().unwrap();
    assert_eq!(empty.host_view()?, [0; 0]);
    Ok(())
}

#[test]
fn a_buffer_comes_from_a_pool_or_lies_over_other_memory() -> Result<()> {
    let bed = TestBed::soft(SoftOptions::new());
    let (context, queue, place) = (bed.context(), queue(&bed, &QueueOptions::new())?, Place::Device(bed.device()));
    let pool = context.create_pool(&PoolOptions::new())?;
    let pooled = Buffer::<u32>::in_pool(&pool, place, 3)?;
    assert_eq!(pool.stats().current.live, 12);

    let mut growable = GrowableBuffer::new(context, bed.device(), 1 << 20)?;
    growable.resize(12)?;
    let (raw, owner) = (context.allocate(Place::Host, 12, 0)?.as_ptr().cast::<u32>(), Arc::new(()));
    // SAFETY: Each has three elements, which only its buffer touches. The refused buffers touch nothing.
    let (mut grown, mut over) = unsafe {
        assert!(matches!(Buffer::over(context, raw, 4, ()), Err(Error::InvalidPointer { .. })));
        assert!(Buffer::over(context, raw.wrapping_byte_add(1), 1, ()).is_err());
        assert!(Buffer::over(context, [0_u32].as_mut_ptr(), 1, ()).is_err());
        (
            Buffer::over(context, growable.as_ptr().cast(), 3, growable)?,
            Buffer::over(context, raw, 3, Arc::clone(&owner))?,
        )
    };
    queue.copy(&mut grown, &pooled)?;
    queue.fill(grown.slice_mut(1..), 4)?;
    queue.copy(&mut over, &grown)?;

    drop((over, grown));

    // SAFETY: The drop has waited for the copy, and left the block allocated.
    assert_eq!((unsafe { *raw.cast::<[u32; 3]>() }, Arc::strong_count(&owner)), ([0, 4, 4], 1));
    Ok(())
}

#[test]
fn capabilities_are_those_that_launches_meet() -> Result<()> {
    let bed = TestBed::new();
    let (queue, kernel, can) =
        (queue(&bed, &QueueOptions::new())?, kernel(&bed, "add_one")?, bed.device().capabilities()?);
    let mut data = Buffer::<u32>::new(bed.context(), Place::Host, 2 * can.max_group_items as usize)?;
    let mut launch = |items| {
        // SAFETY: The buffer has an element for each work-item.
        unsafe { queue.launch(&Launch::of_groups(&kernel, [1; 3], [items, 1, 1], &[Arg::write(&mut data)])) }
    };

    launch(can.sub_group_sizes[0])?;
    assert!(launch(can.max_group_items + 1).is_err());

    assert_eq!(data.host_view()?.iter().sum::<u32>(), can.sub_group_sizes[0]);
    assert!(can.execution_units > 0 && can.local_memory >= 1 << 10);
    assert_eq!(can.pci_address.map(|address| address.to_string().len()), Some("0000:00:00.0".len()));
    Ok(())
}

#[test]
fn errors_name_the_kernel_the_argument_and_the_modules_kernels() -> Result<()> {
    let bed = TestBed::soft(SoftOptions::new());
    let (queue, scale) = (queue(&bed, &QueueOptions::new())?, kernel(&bed, "scale")?);
    let mut data = buffer_of(&queue, &[1])?;
    // SAFETY: Both launches are refused.
    let [too_wide, too_many] = unsafe {
        [
            queue.launch(&Launch::new(&scale, [1; 3], &[Arg::write(&mut data), Arg::value(&1_u64)])),
            queue.launch(&Launch::new(&scale, [1; 3], &[Arg::write(&mut data), Arg::value(&1_u32), Arg::Local(4)])),
        ]
        .map(Result::unwrap_err)
    };
    let misspelt = kernel(&bed, "scael").unwrap_err();

    assert!(too_wide.to_string().contains("argument 1 of kernel \"scale\" was given 8 bytes"), "{too_wide}");
    assert!(too_many.to_string().ends_with("but it has 2 arguments"), "{too_many}");
    assert!(misspelt.to_string().contains("no kernel \"scael\"; the module has [\"add_one\", \"scale\""), "{misspelt}");
    let unknown = level_zero::sys::ZE_RESULT_ERROR_INVALID_KERNEL_NAME;
    assert!(
        matches!(misspelt, Error::Driver(cause) if Err(cause) == level_zero::Error::check(&"zeKernelCreate", unknown))
    );
    Ok(())
}
