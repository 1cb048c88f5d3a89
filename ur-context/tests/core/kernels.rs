//! Modules and launches, with the drivers' test kernels.

use std::thread;

use ur_context::{
    Arg, Buffer, Command, Error, ErrorKind, Kernel, Launch, Module, ModuleSource, Ownership, Place, Queue,
    QueueOptions, Result,
};
use zectx_testkit::TestBed;
use zectx_testkit::drivers::{ObjectKind, Profile, SoftOptions};

use crate::{MIB, modes, queue, test_kernel};

pub(crate) fn add_one(queue: &Queue, kernel: &Kernel, buffer: &mut Buffer<u32>) -> Result<()> {
    // SAFETY: `add_one` touches one element for each work-item.
    unsafe { queue.launch(&Launch::new(kernel, [buffer.len(), 1, 1], &[Arg::write(buffer)])) }
}

pub(crate) fn kernel(bed: &TestBed, name: &str) -> Result<Kernel> {
    test_kernel(bed, bed.context(), bed.device(), name)
}

pub(crate) fn buffer_of(queue: &Queue, values: &[u32]) -> Result<Buffer<u32>> {
    let mut buffer = Buffer::new(queue.context(), Place::Device(queue.device()), values.len())?;
    queue.write(&mut buffer, values)?;
    Ok(buffer)
}

#[test]
fn arguments_go_by_value_by_pointer_and_as_local_memory() -> Result<()> {
    let bed = TestBed::new();
    let (scale, reverse, mix) = (kernel(&bed, "scale")?, kernel(&bed, "reverse_groups")?, kernel(&bed, "mix")?);
    for options in modes() {
        let queue = queue(&bed, &options)?;
        let (mut data, mut sum) = (buffer_of(&queue, &[1, 2, 3, 4])?, buffer_of(&queue, &[0, 0, 0, 1])?);
        // SAFETY: Each kernel touches one element of each buffer for each work-item.
        unsafe {
            queue.launch(&Launch::new(&scale, [4, 1, 1], &[Arg::write(&mut data), Arg::value(&10_u32)]))?;
            let args = [Arg::write(&mut data), Arg::Local(8)];
            queue.launch(&Launch::new(&reverse, [4, 1, 1], &args).with_group_size([2, 1, 1]))?;
            queue.launch(&Launch::new(
                &mix,
                [4, 1, 1],
                &[Arg::write(&mut sum), Arg::read(&data), Arg::value(&1_u32)],
            ))?;
        }
        assert_eq!(queue.read_to_vec(&sum)?, [21, 11, 41, 62]);
    }
    Ok(())
}

#[test]
fn too_much_local_memory_is_bad_input_and_no_shortage() -> Result<()> {
    let bed = TestBed::controlled();
    let (reverse, too_much) = (kernel(&bed, "reverse_groups")?, bed.device().capabilities()?.local_memory + 1024);
    for options in modes() {
        let queue = queue(&bed, &options)?;
        let mut data = buffer_of(&queue, &[1, 2])?;
        let mut launch = |local: u32| {
            let args = [Arg::write(&mut data), Arg::Local(local as usize)];
            // SAFETY: The kernel touches one element for each work-item.
            unsafe { queue.launch(&Launch::new(&reverse, [2, 1, 1], &args).with_group_size([2, 1, 1])) }
        };

        let error = launch(too_much).unwrap_err();
        queue.finish()?;
        launch(8)?;

        assert_eq!(error.kind(), ErrorKind::InvalidInput, "{error}");
        assert!(error.to_string().contains(&format!("{too_much} bytes")), "{error}");
        assert_eq!(queue.read_to_vec(&data)?, [2, 1]);
    }
    Ok(())
}

#[test]
fn an_offset_applies_to_its_own_launch_only() -> Result<()> {
    let bed = TestBed::controlled();
    let (queue, ids) = (queue(&bed, &QueueOptions::new())?, kernel(&bed, "global_ids")?);
    let mut out = Buffer::<[u32; 3]>::new(bed.context(), Place::Host, 4)?;
    for [x, y, z] in [[10, 20, 30], [0; 3]] {
        let offset = [x, y, z].map(|axis| axis as usize);
        // SAFETY: The kernel writes one element for each work-item.
        unsafe { queue.launch(&Launch::new(&ids, [2, 1, 2], &[Arg::write(&mut out)]).with_offset(offset)) }?;
        assert_eq!(out.host_view()?, [[x, y, z], [x + 1, y, z], [x, y, z + 1], [x + 1, y, z + 1]]);
    }
    Ok(())
}

#[test]
fn an_offset_is_unsupported_on_an_old_driver() -> Result<()> {
    let bed = TestBed::soft(SoftOptions::new().profile(Profile::Old));
    let (queue, kernel) = (queue(&bed, &QueueOptions::new())?, kernel(&bed, "add_one")?);
    let mut data = buffer_of(&queue, &[1])?;

    // SAFETY: The launch is refused.
    let refused =
        unsafe { queue.launch(&Launch::new(&kernel, [1; 3], &[Arg::write(&mut data)]).with_offset([1, 0, 0])) };
    add_one(&queue, &kernel, &mut data)?;

    assert!(matches!(refused, Err(Error::Unsupported { .. })));
    assert_eq!(queue.read_to_vec(&data)?, [2]);
    Ok(())
}

#[test]
fn a_repeated_launch_only_sets_its_arguments() -> Result<()> {
    let bed = TestBed::controlled();
    let (queue, kernel) = (queue(&bed, &QueueOptions::new())?, kernel(&bed, "add_one")?);
    let mut data = buffer_of(&queue, &[0; 96])?;

    (0..50).try_for_each(|_| add_one(&queue, &kernel, &mut data))?;

    assert_eq!(queue.read_to_vec(&data)?, [50; 96]);
    bed.if_monitored(|monitor| assert_eq!(monitor.calls_to("zeKernelSuggestGroupSize"), 1));
    bed.if_monitored(|monitor| assert_eq!(monitor.calls_to("zeKernelSetGroupSize"), 1));
    assert_eq!(96 % kernel.suggest_group_size([96, 1, 1])?[0], 0);
    Ok(())
}

#[test]
fn threads_launch_one_kernel_with_their_own_arguments() -> Result<()> {
    let bed = TestBed::new();
    let scale = kernel(&bed, "scale")?;
    let run = |factor: u32, options: QueueOptions| -> Result<()> {
        let (queue, len) = (queue(&bed, &options)?, 8 * factor as usize);
        let mut data = buffer_of(&queue, &vec![1; len])?;
        for _ in 0..100 {
            // SAFETY: The kernel touches one element for each work-item.
            unsafe { queue.launch(&Launch::new(&scale, [len, 1, 1], &[Arg::write(&mut data), Arg::value(&factor)])) }?;
        }
        assert_eq!(queue.read_to_vec(&data)?, vec![factor.wrapping_pow(100); len]);
        Ok(())
    };
    thread::scope(|scope| {
        let threads: Vec<_> =
            [3, 5, 7, 9].into_iter().zip(modes()).map(|(f, mode)| scope.spawn(move || run(f, mode))).collect();
        threads.into_iter().try_for_each(|thread| thread.join().unwrap())
    })
}

#[test]
fn a_wrong_launch_is_refused_and_the_queue_goes_on() -> Result<()> {
    let bed = TestBed::new();
    let (queue, kernel) = (queue(&bed, &QueueOptions::new())?, kernel(&bed, "add_one")?);
    let foreign = test_kernel(&bed, &bed.new_context(bed.devices()), bed.device(), "add_one")?;
    let mut data = buffer_of(&queue, &[0; 6])?;
    let args = [Arg::write(&mut data), Arg::value(&0_u32)];
    // SAFETY: Each of these launches is refused, or has no work-items.
    let outcome = |launch: Launch<'_>| unsafe { queue.launch(&launch) }.map_err(|error| error.to_string());

    assert!(
        outcome(Launch::new(&kernel, [6, 1, 1], &args[..1]).with_group_size([4, 1, 1])).unwrap_err().contains("divide")
    );
    assert!(outcome(Launch::new(&kernel, [6, 1, 1], &args)).unwrap_err().contains("zeKernelSetArgumentValue"));
    assert!(outcome(Launch::new(&foreign, [6, 1, 1], &args[..1])).unwrap_err().contains("another context"));
    assert_eq!(outcome(Launch::new(&kernel, [6, 0, 1], &args[..1])), Ok(()));

    add_one(&queue, &kernel, &mut data)?;
    assert_eq!(queue.read_to_vec(&data)?, [1; 6]);
    Ok(())
}

#[test]
fn a_module_serves_its_devices_tiles_but_no_other_card() -> Result<()> {
    let bed = TestBed::soft(SoftOptions::new().devices(2).tiles(2));
    let kernel = kernel(&bed, "add_one")?;
    let launch_on = |device| -> Result<Vec<u32>> {
        let queue = Queue::new(bed.context(), device, &QueueOptions::new())?;
        let mut data = buffer_of(&queue, &[1])?;
        add_one(&queue, &kernel, &mut data)?;
        queue.read_to_vec(&data)
    };
    let tiles = bed.device().sub_devices();

    assert_eq!(launch_on(&tiles[1])?, [2]);
    assert!(launch_on(&bed.devices()[1]).unwrap_err().to_string().contains("another device"));
    Ok(())
}

#[test]
fn a_failed_build_carries_its_log() {
    let bed = TestBed::soft(SoftOptions::new());
    // SAFETY: Every driver refuses these bytes.
    let error =
        unsafe { Module::new(bed.context(), bed.device(), &ModuleSource::native(b"not a module\0")) }.unwrap_err();

    let Error::Build { cause, log, .. } = &error else { panic!("{error}") };
    assert_eq!(cause.call(), "zeModuleCreate");
    assert!(!log.is_empty() && error.to_string().contains(&**log));
}

#[test]
fn a_specialisation_constant_replaces_its_default() -> Result<()> {
    let bed = TestBed::soft(SoftOptions::new());
    let queue = queue(&bed, &QueueOptions::new())?;
    for (source, expected) in
        [(bed.test_kernels(), 42), (bed.test_kernels().with_constant(7, 1).with_constant(7, 99), 99)]
    {
        // SAFETY: The driver's own test module.
        let module = unsafe { Module::new(bed.context(), bed.device(), &source) }?;
        let mut data = buffer_of(&queue, &[0; 2])?;
        let kernel = Kernel::new(&module, "store_constant")?;
        // SAFETY: The kernel writes one element for each work-item.
        unsafe { queue.launch(&Launch::new(&kernel, [2, 1, 1], &[Arg::write(&mut data)])) }?;
        assert_eq!(queue.read_to_vec(&data)?, [expected; 2]);
    }
    Ok(())
}

#[test]
fn a_module_describes_itself_and_reloads_from_its_binary() -> Result<()> {
    let bed = TestBed::new();
    let scale = kernel(&bed, "scale")?;
    let binary = scale.module().native_binary()?;
    // SAFETY: The driver made these bytes.
    let module = unsafe { Module::new(bed.context(), bed.device(), &ModuleSource::native(&binary)) }?;

    assert!(module.kernel_names()?.iter().any(|name| name == "scale"));
    assert_eq!((scale.name()?.as_str(), scale.properties()?.arguments), ("scale", 2));
    assert!(Kernel::new(&module, "missing").unwrap_err().to_string().contains("INVALID_KERNEL_NAME"));
    assert!(Kernel::new(&module, "a\0b").unwrap_err().to_string().contains("NUL"));
    Ok(())
}

#[test]
fn a_kernel_dropped_in_flight_outlives_its_launch() -> Result<()> {
    for options in modes() {
        let bed = TestBed::controlled();
        let queue = queue(&bed, &options)?;
        let mut data = buffer_of(&queue, &[1; 4])?;

        let hold = bed.hold();
        add_one(&queue, &kernel(&bed, "add_one")?, &mut data)?;
        bed.if_monitored(|monitor| {
            assert_eq!((monitor.live(ObjectKind::Kernel), monitor.live(ObjectKind::Module)), (1, 1))
        });
        hold.release();
        queue.finish()?;

        bed.if_monitored(|monitor| {
            assert_eq!((monitor.live(ObjectKind::Kernel), monitor.live(ObjectKind::Module)), (0, 0))
        });
        assert_eq!(queue.read_to_vec(&data)?, [2; 4]);
    }
    Ok(())
}

#[test]
fn borrowed_modules_and_kernels_stay_their_owners() -> Result<()> {
    let bed = TestBed::controlled();
    let (queue, original) = (queue(&bed, &QueueOptions::new())?, kernel(&bed, "add_one")?);
    let mut data = buffer_of(&queue, &[0; 12])?;
    // SAFETY: The originals outlive the wrappers and their work.
    let borrowed = unsafe {
        let module = Module::adopt(bed.context(), bed.device(), original.module().native(), Ownership::Borrowed)?;
        Kernel::adopt(&module, original.native()?, Ownership::Borrowed)?
    };

    // Each changes the group size behind the other's back.
    for (kernel, group) in [(&original, 2), (&borrowed, 3), (&original, 2), (&borrowed, 3)] {
        // SAFETY: The kernel touches one element for each work-item.
        unsafe {
            queue.launch(&Launch::new(kernel, [12, 1, 1], &[Arg::write(&mut data)]).with_group_size([group, 1, 1]))
        }?;
    }
    assert_eq!(queue.read_to_vec(&data)?, [4; 12]);
    drop(borrowed);

    bed.if_monitored(|monitor| {
        assert_eq!(monitor.calls_to("zeKernelDestroy") + monitor.calls_to("zeModuleDestroy"), 0)
    });
    Ok(())
}

#[test]
fn with_tracking_a_free_waits_for_kernels_that_may_reach_the_block() -> Result<()> {
    for (size, options) in [256, 4 * MIB].into_iter().flat_map(|size| modes().map(move |options| (size, options))) {
        let bed = TestBed::controlled().configure(|config| config.with_indirect_access_tracking(true));
        let (context, other) = (bed.context(), bed.new_context(bed.devices()));
        let (queue, kernel) = (queue(&bed, &options)?, kernel(&bed, "add_one_indirect")?);
        kernel.set_indirect_access(true)?;
        let place = Place::Device(bed.device());
        let (reached, elsewhere) = (context.allocate(place, size, 0)?, other.allocate(place, size, 0)?);
        let mut table = Buffer::<usize>::new(context, Place::Host, 1)?;
        table.host_view()?[0] = reached.addr().get();

        let hold = bed.hold();
        // SAFETY: The table outlives the launch, and tracking keeps the block that it points to.
        unsafe {
            let args = [Arg::Pointer(table.as_ptr().cast())];
            queue.submit(Command::Launch(&Launch::new(&kernel, [4, 1, 1], &args)), &[])?;
            context.free(reached.as_ptr())?;
            other.free(elsewhere.as_ptr())?;
        }
        assert_eq!(context.trim(0)? + other.trim(0)?, 0);
        hold.release();
        queue.finish()?;

        assert!(context.trim(0)? >= size && other.trim(0)? >= size);
    }
    Ok(())
}

#[test]
fn the_end_of_a_context_waits_for_the_tracked_kernels_that_its_frees_await() -> Result<()> {
    let bed = TestBed::soft(SoftOptions::new()).configure(|config| config.with_indirect_access_tracking(true));
    let (queue, kernel) = (queue(&bed, &QueueOptions::new())?, kernel(&bed, "add_one")?);
    kernel.set_indirect_access(true)?;
    let (other, place) = (bed.new_context(bed.devices()), Place::Device(bed.device()));
    let (block, mut buffer) = (other.allocate(place, 100, 0)?, Buffer::new(bed.context(), place, 4)?);
    let hold = bed.monitor().hold();
    add_one(&queue, &kernel, &mut buffer)?;
    // SAFETY: No command names the block.
    unsafe { other.free(block.as_ptr()) }?;

    let ending = thread::spawn(|| other.release());
    bed.monitor().wait_until_blocked(1);

    assert_eq!(bed.monitor().free_calls(), 0);
    hold.release();
    ending.join().unwrap()
}

#[test]
fn a_held_launch_keeps_the_last_arguments_and_not_those_of_a_refused_launch() -> Result<()> {
    let bed = TestBed::soft(SoftOptions::new());
    let (queue, store) = (queue(&bed, &QueueOptions::new())?, kernel(&bed, "store")?);
    let mut word = Buffer::<u32>::new(bed.context(), Place::Host, 1)?;
    let target = || Arg::Pointer(word.as_ptr().cast());
    // SAFETY: The kernel writes the one word, which nothing else touches until the queue has finished.
    let launch = |args: &[Arg<'_>]| unsafe { queue.launch(&Launch::new(&store, [1; 3], args)) };
    (0..100).try_for_each(|_| launch(&[target(), Arg::value(&1_u32)]))?;
    assert!(launch(&[target(), Arg::value(&2_u32), Arg::value(&0_u32)]).is_err());
    launch(&[target(), Arg::value(&3_u32)])?;

    let (release, released) = std::sync::mpsc::channel::<()>();
    queue.host_callback(&[], move || assert!(released.recv().is_err()))?;
    launch(&[target(), Arg::Keep])?;
    launch(&[target(), Arg::Keep])?;
    drop(release);

    queue.finish()?;
    assert_eq!(word.host_view()?, [3]);
    Ok(())
}

#[test]
fn a_kernel_that_has_two_handles_keeps_no_offset_of_the_other() -> Result<()> {
    let bed = TestBed::soft(SoftOptions::new());
    let (queue, original) = (queue(&bed, &QueueOptions::new())?, kernel(&bed, "global_ids")?);
    let mut ids = Buffer::<[u32; 3]>::new(bed.context(), Place::Host, 1)?;
    // SAFETY: The original outlives the second handle, and the kernel writes one element for each work-item.
    unsafe {
        let second = Kernel::adopt(original.module(), original.native()?, Ownership::Borrowed)?;
        queue.launch(&Launch::new(&original, [1; 3], &[Arg::write(&mut ids)]).with_offset([10, 20, 30]))?;
        queue.launch(&Launch::new(&second, [1; 3], &[Arg::write(&mut ids)]))?;
    }

    assert_eq!(ids.host_view()?, [[0; 3]]);
    Ok(())
}

#[test]
fn a_wrong_argument_is_named_with_its_kernel() -> Result<()> {
    let bed = TestBed::soft(SoftOptions::new());
    let queue = queue(&bed, &QueueOptions::new())?;
    let data = Arg::Pointer(std::ptr::null());
    for (args, expected) in [
        (&[data][..], r#"kernel "scale" has 2 arguments, and argument 1 was not given"#),
        (&[data, Arg::Value(&[])], r#"value 1 of kernel "scale" is empty"#),
        (&[data, Arg::value(&1_u64)], r#"argument 1 of kernel "scale" was given 8 bytes, but takes 4"#),
    ] {
        // SAFETY: The launch is refused.
        let error = unsafe { queue.launch(&Launch::new(&kernel(&bed, "scale")?, [1; 3], args)) }.unwrap_err();

        assert!(error.to_string().contains(expected), "{error}");
    }
    assert!(bed.monitor().take_breaches().iter().all(|breach| breach.to_string().contains("argument 1")));
    Ok(())
}
