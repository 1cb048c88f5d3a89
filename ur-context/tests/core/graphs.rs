//! Graphs: recording, replays, updates and what they keep alive.

use std::sync::mpsc;
use std::time::Duration;

use ur_context::level_zero::sys::ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY as REFUSED;
use ur_context::level_zero::{CommandList, Events};
use ur_context::{
    Access, Arg, Buffer, Command, ErrorKind, EventStatus, GraphBuilder, Kernel, Launch, MigratingBuffer, Order,
    Ownership, Place, Queue, QueueOptions, Result,
};
use zectx_testkit::TestBed;
use zectx_testkit::drivers::{Profile, SoftOptions};

use crate::kernels::{add_one, buffer_of, kernel};
use crate::{modes, queue};

const RUN_LIST: &str = "zeCommandListImmediateAppendCommandListsExp";

fn scale_by(builder: &mut GraphBuilder, scale: &Kernel, data: &mut Buffer<u32>, factor: u32) -> Result<()> {
    // SAFETY: The kernel touches one element for each work-item.
    unsafe { builder.launch(&Launch::new(scale, [data.len(), 1, 1], &[Arg::write(data), Arg::value(&factor)]), &[]) }
        .map(drop)
}

#[test]
fn a_captured_graph_runs_only_when_replayed_and_in_order_with_other_queues() -> Result<()> {
    let bed = TestBed::new();
    let (kernel, queues) =
        (kernel(&bed, "add_one")?, modes().map(|mode| queue(&bed, &mode)).collect::<Result<Vec<_>>>()?);
    let (mut data, mut copy) = (buffer_of(&queues[0], &[0, 10])?, buffer_of(&queues[0], &[0, 0])?);
    let mut graph = queues[3].capture(|queue| {
        add_one(queue, &kernel, &mut data)?;
        queue.copy(&mut copy, &data)
    })?;
    assert_eq!(queues[3].read_to_vec(&data)?, [0, 10]);

    for (turn, queue) in queues.iter().cycle().take(20).enumerate() {
        graph.replay(queue)?;
        add_one(&queues[(turn + 1) % 4], &kernel, &mut data)?;
    }

    assert_eq!([queues[1].read_to_vec(&data)?, queues[2].read_to_vec(&copy)?], [[40, 50], [39, 49]]);
    Ok(())
}

#[test]
fn a_replay_is_one_append_and_a_steady_loop_records_nothing() -> Result<()> {
    let bed = TestBed::soft(SoftOptions::new());
    let (queue, kernel) = (queue(&bed, &QueueOptions::new())?, kernel(&bed, "add_one")?);
    let mut data = buffer_of(&queue, &[0])?;
    let mut graph = queue.capture(|queue| (0..100).try_for_each(|_| add_one(queue, &kernel, &mut data)))?;

    (0..10).try_for_each(|_| graph.replay_with_event(&queue, &[])?.wait())?;

    assert_eq!(queue.read_to_vec(&data)?, [1000]);
    assert_eq!(["zeCommandListAppendLaunchKernel", RUN_LIST].map(|call| bed.monitor().calls_to(call)), [100, 10]);
    Ok(())
}

#[test]
fn a_replay_takes_no_event_while_its_caller_keeps_step_with_the_device() -> Result<()> {
    let bed = TestBed::soft(SoftOptions::new());
    let (queue, kernel) = (queue(&bed, &QueueOptions::new())?, kernel(&bed, "add_one")?);
    let mut data = buffer_of(&queue, &[0])?;
    let mut graph = queue.capture(|queue| add_one(queue, &kernel, &mut data))?;
    let calls = || ["zeEventCreate", "zeCommandListAppendLaunchKernel"].map(|call| bed.monitor().calls_to(call));
    // The service thread would append a marker for the staging memory that still awaits the upload.
    queue.finish()?;
    let before = calls();

    (0..10).try_for_each(|_| graph.replay(&queue).and_then(|()| queue.finish()))?;
    assert_eq!(calls(), before);
    // One that has finished unseen is found by a poll, so the graph is not recorded again.
    graph.replay(&queue)?;
    bed.wait_until_idle();
    graph.replay(&queue)?;

    assert_eq!((calls()[1], queue.read_to_vec(&data)?), (before[1], vec![12]));
    Ok(())
}

#[test]
fn a_wait_for_a_graph_ends_with_its_last_replay_or_at_its_limit() -> Result<()> {
    let bed = TestBed::soft(SoftOptions::new());
    let (queue, kernel) = (queue(&bed, &QueueOptions::new())?, kernel(&bed, "add_one")?);
    let mut data = buffer_of(&queue, &[0])?;
    let mut graph = queue.capture(|queue| add_one(queue, &kernel, &mut data))?;
    assert!(graph.wait_timeout(Duration::ZERO)?);

    // Only the second of two replays takes an event.
    for replays in [1, 2] {
        let hold = bed.hold();
        (0..replays).try_for_each(|_| graph.replay(&queue))?;
        assert!(!graph.wait_timeout(Duration::from_millis(1))?);
        drop(hold);
        assert!(graph.wait_timeout(Duration::MAX)? && queue.is_empty()?);
    }
    Ok(())
}

#[test]
fn a_wait_for_a_graph_reports_a_replay_that_a_lost_device_did_not_finish() -> Result<()> {
    let bed = TestBed::soft(SoftOptions::new());
    let (queue, kernel) = (queue(&bed, &QueueOptions::new())?, kernel(&bed, "add_one")?);
    let mut data = buffer_of(&queue, &[0])?;
    let mut graph = queue.capture(|queue| add_one(queue, &kernel, &mut data))?;
    let hold = bed.hold();
    graph.replay(&queue)?;

    bed.monitor().lose_device();
    hold.release();

    assert_eq!(queue.finish().unwrap_err().kind(), ErrorKind::DeviceLost);
    assert_eq!(graph.wait_timeout(Duration::MAX).unwrap_err().kind(), ErrorKind::DeviceLost);
    Ok(())
}

#[test]
fn a_replay_does_not_wait_for_other_work_behind_one_that_has_finished_unseen() -> Result<()> {
    for (is_rewritable, replays) in [(true, 4), (false, 1)] {
        let bed = TestBed::soft(SoftOptions::new());
        let (queue, kernel) = (queue(&bed, &QueueOptions::new())?, kernel(&bed, "add_one")?);
        let (mut data, mut other) = (buffer_of(&queue, &[0])?, buffer_of(&queue, &[0])?);
        let mut builder = GraphBuilder::new(bed.context(), bed.device(), Order::InOrder)?;
        // SAFETY: The kernel touches one element for each work-item, and the native command appends nothing.
        unsafe {
            builder.launch(&Launch::new(&kernel, [1; 3], &[Arg::write(&mut data)]), &[])?;
            (!is_rewritable).then(|| builder.add_native(|_| ())).transpose()?;
        }
        let mut graph = builder.finish()?;
        graph.replay(&queue)?;
        bed.wait_until_idle();
        let hold = bed.hold();
        add_one(&queue, &kernel, &mut other)?;

        (0..replays).try_for_each(|_| graph.replay(&queue))?;

        hold.release();
        graph.replay(&queue)?;
        assert_eq!(queue.read_to_vec(&data)?, [replays + 2]);
    }
    Ok(())
}

#[test]
fn a_graph_keeps_what_it_uses_and_may_be_dropped_in_flight() -> Result<()> {
    let bed = TestBed::controlled();
    for options in modes() {
        let queue = queue(&bed, &options)?;
        let mut result = Buffer::<[u8; 3]>::new(bed.context(), Place::Host, 4)?;
        let mut graph = queue.capture(|queue| {
            let mut temporary = Buffer::<u32>::for_queue(queue, Place::Device(queue.device()), 3)?;
            queue.fill(temporary.slice_mut(..).cast()?, [1_u8, 2, 3])?;
            add_one(queue, &kernel(&bed, "add_one")?, &mut temporary)?;
            queue.copy(&mut result, temporary.slice(..).cast()?)
        })?;
        let hold = bed.hold();

        graph.replay(&queue)?;
        drop(graph);
        let mut newcomer = Buffer::<u32>::new(bed.context(), Place::Device(bed.device()), 3)?;
        queue.fill(&mut newcomer, 0)?;
        hold.release();

        assert_eq!(result.host_view()?, [[2, 2, 3], [1, 3, 3], [1, 2, 4], [1, 2, 3]]);
    }
    Ok(())
}

#[test]
fn nodes_of_an_out_of_order_graph_follow_their_dependencies_and_shared_buffers_only() -> Result<()> {
    let bed = TestBed::soft(SoftOptions::new());
    let (queue, scale) = (queue(&bed, &QueueOptions::new())?, kernel(&bed, "scale")?);
    let [mut left, mut right] = [buffer_of(&queue, &[1])?, buffer_of(&queue, &[1])?];
    let raw = bed.context().allocate(Place::Host, 2, 0)?.as_ptr();
    let barriers = || bed.monitor().calls_to("zeCommandListAppendBarrier");
    let (mut builder, before) = (GraphBuilder::new(bed.context(), bed.device(), Order::OutOfOrder)?, barriers());

    scale_by(&mut builder, &scale, &mut left, 2)?;
    scale_by(&mut builder, &scale, &mut right, 3)?;
    // SAFETY: The block has two bytes, and lives as long as the context.
    let filled = unsafe { builder.add(Command::Fill { dst: raw, pattern: &[9], size: 1 }, &[]) }?;
    assert_eq!(barriers(), before);
    // SAFETY: The block has two bytes, and the copy follows the fill.
    unsafe { builder.add(Command::Copy { dst: raw.wrapping_add(1), src: raw, size: 1 }, &[filled]) }?;
    scale_by(&mut builder, &scale, &mut left, 5)?;
    assert_eq!(barriers(), before + 1);
    builder.copy(&mut right, &left, &[])?;
    assert_eq!(barriers(), before + 2);
    builder.finish()?.replay_with_event(&queue, &[])?.wait()?;

    // SAFETY: The replay has finished.
    assert_eq!((queue.read_to_vec(&right)?, unsafe { *raw.add(1) }), (vec![10], 9));
    Ok(())
}

#[test]
fn an_update_changes_later_replays_and_waits_for_none() -> Result<()> {
    let bed = TestBed::controlled();
    let (queue, scale) = (queue(&bed, &QueueOptions::new())?, kernel(&bed, "scale")?);
    let (mut first, mut second) = (buffer_of(&queue, &[1, 1])?, buffer_of(&queue, &[1, 1, 1])?);
    let mut builder = GraphBuilder::new(bed.context(), bed.device(), Order::InOrder)?;
    scale_by(&mut builder, &scale, &mut first, 2)?;
    let mut graph = builder.finish()?;
    queue.finish()?;
    let hold = bed.hold();

    let before = graph.replay_with_event(&queue, &[])?;
    let (node, args) = (graph.nodes().next().unwrap(), [Arg::write_slice(second.slice_mut(2..)), Arg::value(&7_u32)]);
    // SAFETY: The kernel touches one element for each work-item.
    unsafe { graph.update(node, Command::Launch(&Launch::new(&scale, [1; 3], &args))) }?;
    graph.replay(&queue)?;
    assert_eq!(before.status()?, EventStatus::Submitted);
    hold.release();

    assert_eq!((queue.read_to_vec(&first)?, queue.read_to_vec(&second)?), (vec![2, 2], vec![1, 1, 7]));
    Ok(())
}

#[test]
fn many_updates_of_one_node_leave_the_others_their_arguments() -> Result<()> {
    let bed = TestBed::new();
    let (queue, scale) = (queue(&bed, &QueueOptions::new())?, kernel(&bed, "scale")?);
    let mut buffers = [buffer_of(&queue, &[1])?, buffer_of(&queue, &[1])?, buffer_of(&queue, &[1])?];
    let mut builder = GraphBuilder::new(bed.context(), bed.device(), Order::InOrder)?;
    buffers.iter_mut().zip([2, 3, 5]).try_for_each(|(data, factor)| scale_by(&mut builder, &scale, data, factor))?;
    let mut graph = builder.finish()?;
    let middle = graph.nodes().nth(1).unwrap();

    for factor in 1..=100_u32 {
        let args = [Arg::write(&mut buffers[1]), Arg::value(&factor)];
        // SAFETY: The kernel touches one element for each work-item.
        unsafe { graph.update(middle, Command::Launch(&Launch::new(&scale, [1; 3], &args))) }?;
    }
    graph.replay(&queue)?;

    let found: Vec<_> = buffers.iter().map(|data| queue.read_to_vec(data)).collect::<Result<_>>()?;
    assert_eq!(found, [[2], [100], [5]]);
    Ok(())
}

#[test]
fn a_graph_takes_the_list_of_one_that_has_gone_and_none_of_its_commands() -> Result<()> {
    let bed = TestBed::soft(SoftOptions::new());
    let (queue, kernel) = (queue(&bed, &QueueOptions::new())?, kernel(&bed, "add_one")?);
    let mut data = buffer_of(&queue, &[0])?;
    let before = bed.monitor().calls_to("zeCommandListCreate");
    for _ in 0..5 {
        let mut graph = queue.capture(|queue| add_one(queue, &kernel, &mut data))?;
        graph.replay(&queue)?;
        queue.finish()?;
    }

    assert_eq!(queue.read_to_vec(&data)?, [5]);
    assert_eq!(bed.monitor().calls_to("zeCommandListCreate"), before + 1);
    Ok(())
}

#[test]
fn a_lost_devices_list_is_not_kept_for_another_graph() -> Result<()> {
    let bed = TestBed::soft(SoftOptions::new());
    let (queue, kernel) = (queue(&bed, &QueueOptions::new())?, kernel(&bed, "add_one")?);
    let mut data = buffer_of(&queue, &[0])?;
    let mut graph = queue.capture(|queue| add_one(queue, &kernel, &mut data))?;
    graph.replay(&queue)?;
    bed.monitor().lose_device();
    assert!(queue.finish().is_err());

    drop(graph);

    assert_eq!(["zeCommandListReset", "zeCommandListDestroy"].map(|call| bed.monitor().calls_to(call)), [0, 1]);
    Ok(())
}

#[test]
fn replays_behind_a_host_callback_never_block_the_thread_that_ends_it() -> Result<()> {
    let bed = TestBed::new();
    let kernel = kernel(&bed, "add_one")?;
    for options in modes() {
        let (queue, (release, released)) = (queue(&bed, &options)?, mpsc::channel::<()>());
        let mut data = buffer_of(&queue, &[0])?;
        let mut graph = queue.capture(|queue| add_one(queue, &kernel, &mut data))?;
        let task = queue.host_callback(&[], move || assert!(released.recv().is_err()))?;

        (0..10).try_for_each(|_| graph.replay_with_event(&queue, std::slice::from_ref(&task)).map(drop))?;
        drop(release);

        assert_eq!(queue.read_to_vec(&data)?, [10]);
    }
    Ok(())
}

#[test]
fn what_cannot_be_captured_is_refused_and_the_capture_goes_on() -> Result<()> {
    let bed = TestBed::new();
    let queue = queue(&bed, &QueueOptions::new())?;
    let (mut data, raw, mut leaked) = (buffer_of(&queue, &[0])?, bed.context().allocate(Place::Host, 1, 0)?, None);
    let mut graph = queue.capture(|queue| {
        let refusals = [
            queue.finish(),
            queue.marker(&[]).map(drop),
            queue.write(&mut data, &[1]),
            queue.read_to_vec(&data).map(drop),
            queue.fill_with_event(&mut data, 1).map(drop),
            queue.host_callback(&[], || ()).map(drop),
            queue.capture(|_| Ok(())).map(drop),
            // SAFETY: Nothing uses the block.
            unsafe { queue.free(raw.as_ptr()) },
        ];
        for error in refusals.map(Result::unwrap_err) {
            assert!(error.kind() == ErrorKind::InvalidInput && error.to_string().contains("capture"), "{error}");
        }
        leaked = Some(queue.clone());
        queue.fill(&mut data, 5)
    })?;

    assert!(leaked.unwrap().fill(&mut data, 6).unwrap_err().to_string().contains("has ended"));
    graph.replay(&queue)?;
    assert_eq!((queue.read_to_vec(&data)?, graph.nodes().len()), (vec![5], 1));
    Ok(())
}

#[test]
fn the_host_views_a_graphs_buffer_only_through_its_only_graph() -> Result<()> {
    let bed = TestBed::new();
    let queue = queue(&bed, &QueueOptions::new())?;
    let mut data = Buffer::<u8>::new(bed.context(), Place::Host, 1)?;
    let [mut first, second] = [1, 2].map(|value| queue.capture(|queue| queue.fill(&mut data, value)).unwrap());
    let unrelated = queue.capture(|_| Ok(()))?;
    first.replay(&queue)?;

    assert!(first.host_view(&mut data).is_err());
    drop(second);
    assert!(data.host_view().unwrap_err().to_string().contains("Graph::host_view"));
    assert!(unrelated.host_view(&mut data).is_err());
    assert_eq!(first.host_view(&mut data)?, [1]);
    drop(first);
    assert_eq!(data.host_view()?, [1]);
    Ok(())
}

#[test]
fn a_new_buffer_gets_its_zeros_before_the_first_replay_only() -> Result<()> {
    let bed = TestBed::new();
    let (queue, kernel) = (queue(&bed, &QueueOptions::new())?, kernel(&bed, "add_one")?);
    drop(buffer_of(&queue, &[99; 4])?);
    queue.finish()?;
    let mut data = Buffer::new(bed.context(), Place::Device(bed.device()), 4)?;
    let mut graph = queue.capture(|queue| add_one(queue, &kernel, &mut data))?;

    (0..3).try_for_each(|_| graph.replay(&queue))?;

    assert_eq!(queue.read_to_vec(&data)?, [3; 4]);
    Ok(())
}

#[test]
fn a_refused_node_leaves_no_part_of_itself() -> Result<()> {
    let bed = TestBed::soft(SoftOptions::new());
    let queue = queue(&bed, &QueueOptions::new())?;
    let mut data = Buffer::<[u8; 3]>::new(bed.context(), Place::Host, 50_000)?;
    let mut builder = GraphBuilder::new(bed.context(), bed.device(), Order::InOrder)?;
    builder.fill(&mut data, [1; 3], &[])?;
    bed.monitor().fail_call("zeCommandListAppendMemoryCopy", 2, REFUSED);

    builder.fill(&mut data, [4, 5, 6], &[]).unwrap_err();
    builder.finish()?.replay(&queue)?;

    assert!(data.host_view()?.iter().all(|&element| element == [1; 3]));
    Ok(())
}

#[test]
fn graphs_with_native_commands_replay_but_cannot_be_updated() -> Result<()> {
    let bed = TestBed::new();
    let (queue, kernel) = (queue(&bed, &QueueOptions::new())?, kernel(&bed, "add_one")?);
    let (mut data, seen) = (buffer_of(&queue, &[0])?, bed.context().allocate(Place::Host, 4, 0)?.as_ptr());
    let (source, mut builder) = (data.as_ptr(), GraphBuilder::new(bed.context(), bed.device(), Order::OutOfOrder)?);
    kernel.native()?;
    // SAFETY: The kernel touches one element, and the copy follows it. Both ends outlive the graph.
    let node = unsafe {
        let node = builder.launch(&Launch::new(&kernel, [1; 3], &[Arg::write(&mut data)]), &[])?;
        builder.add_native(|list| {
            let list = CommandList::adopt(bed.context().native(), list, Ownership::Borrowed);
            list.appender().copy(seen, source.cast(), 4, Events::NONE).unwrap();
        })?;
        node
    };
    let mut graph = builder.finish()?;

    // SAFETY: The command names no memory.
    assert_eq!(unsafe { graph.update(node, Command::Marker) }.unwrap_err().kind(), ErrorKind::InvalidInput);
    (0..6).try_for_each(|_| graph.replay(&queue))?;
    queue.finish()?;

    // SAFETY: The replays have finished.
    assert_eq!(unsafe { *seen.cast::<u32>() }, 6);
    Ok(())
}

#[test]
fn a_replay_brings_a_migrating_buffer_to_its_device() -> Result<()> {
    let bed = TestBed::soft(SoftOptions::new().devices(2));
    let (context, [near, far]) = (bed.context(), [0, 1].map(|index| &bed.devices()[index]));
    let [near_queue, far_queue] = [near, far].map(|device| Queue::new(context, device, &QueueOptions::new()).unwrap());
    let (buffer, seen) = (MigratingBuffer::new(context, 1)?, context.allocate(Place::Host, 1, 0)?.as_ptr());
    let mut builder = GraphBuilder::new(context, near, Order::InOrder)?;
    let copy = Command::Copy { dst: seen, src: buffer.address_on(near)?.as_ptr(), size: 1 };
    // SAFETY: The copy reads the buffer as stated, and the block lives as long as the context.
    unsafe { builder.add_using(copy, &[buffer.using(0..1, Access::Read)?], &[]) }?;
    let mut graph = builder.finish()?;

    assert!(graph.replay(&far_queue).unwrap_err().to_string().contains("another device"));
    for value in 1..4 {
        let fill = Command::Fill { dst: buffer.address_on(far)?.as_ptr(), pattern: &[value], size: 1 };
        // SAFETY: The fill writes the buffer as stated, and each command is waited for.
        unsafe {
            let filled = far_queue.submit_using(fill, &[buffer.using(0..1, Access::Overwrite)?], &[])?;
            graph.replay_with_event(&near_queue, &[filled])?.wait()?;
            assert_eq!(*seen, value);
        }
    }
    Ok(())
}

#[test]
fn memory_out_of_reach_a_foreign_node_and_an_old_driver_are_refused() -> Result<()> {
    let bed = TestBed::soft(SoftOptions::new().devices(2));
    let new = || GraphBuilder::new(bed.context(), bed.device(), Order::OutOfOrder);
    let mut far = Buffer::<u8>::new(bed.context(), Place::Device(&bed.devices()[1]), 1)?;
    let mut near = Buffer::<u8>::new(bed.context(), Place::Host, 1)?;
    let foreign = new()?.fill(&mut near, 1, &[])?;
    let old = TestBed::soft(SoftOptions::new().profile(Profile::Old));

    assert!(new()?.copy(&mut far, &near, &[]).unwrap_err().to_string().contains("peer access"));
    assert!(new()?.fill(&mut near, 1, &[foreign]).unwrap_err().to_string().contains("another graph"));
    assert_eq!(
        GraphBuilder::new(old.context(), old.device(), Order::InOrder).unwrap_err().kind(),
        ErrorKind::Unsupported
    );
    Ok(())
}

#[test]
fn random_graphs_give_the_result_of_their_commands_run_one_by_one() -> Result<()> {
    let bed = TestBed::new();
    let mix = kernel(&bed, "mix")?;
    for (seed, options) in (0..8).zip(modes().collect::<Vec<_>>().into_iter().cycle()) {
        let (mut random, queue) = (fastrand::Rng::with_seed(seed), queue(&bed, &options)?);
        let mut buffers = (0..5).map(|value| buffer_of(&queue, &[value])).collect::<Result<Vec<_>>>()?;
        let order = if seed < 4 { Order::OutOfOrder } else { Order::InOrder };
        let (mut builder, mut steps) = (GraphBuilder::new(bed.context(), bed.device(), order)?, Vec::new());
        for salt in 0..30_u32 {
            let (to, step, copies) = (random.usize(..5), random.usize(1..5), random.u8(..4) == 0);
            let from = (to + step) % 5;
            let [dst, src] = buffers.get_disjoint_mut([to, from]).unwrap();
            if copies {
                builder.copy(dst, &*src, &[])?;
            } else {
                let args = [Arg::write(dst), Arg::read(src), Arg::value(&salt)];
                // SAFETY: The kernel touches one element of each buffer.
                unsafe { builder.launch(&Launch::new(&mix, [1; 3], &args), &[]) }?;
            }
            steps.push((to, from, copies, salt));
        }
        let (mut graph, mut model) = (builder.finish()?, [0_u32, 1, 2, 3, 4]);

        for _ in 0..6 {
            graph.replay(&queue)?;
            for &(to, from, copies, salt) in &steps {
                model[to] =
                    model[from].wrapping_add(if copies { 0 } else { model[to].wrapping_mul(31).wrapping_add(salt) });
            }
        }

        let found = buffers.iter().map(|buffer| Ok(queue.read_to_vec(buffer)?[0])).collect::<Result<Vec<_>>>()?;
        assert_eq!(found, model, "seed {seed}");
    }
    Ok(())
}

#[test]
fn a_graph_that_is_recorded_again_keeps_the_indirect_access_that_its_kernel_had() -> Result<()> {
    let bed = TestBed::soft(SoftOptions::new());
    let (queue, kernel) = (queue(&bed, &QueueOptions::new())?, kernel(&bed, "add_one_indirect")?);
    let mut reached = Buffer::<u32>::new(bed.context(), Place::Shared(bed.device()), 1)?;
    let mut table = Buffer::<usize>::new(bed.context(), Place::Host, 1)?;
    table.host_view()?[0] = reached.as_ptr().addr();
    kernel.set_indirect_access(true)?;
    // SAFETY: The kernel touches the one element that the table points to, which outlives the replays.
    let mut graph =
        queue.capture(|queue| unsafe { queue.launch(&Launch::new(&kernel, [1; 3], &[Arg::read(&table)])) })?;
    kernel.set_indirect_access(false)?;

    let hold = bed.hold();
    graph.replay(&queue).and_then(|()| graph.replay(&queue))?;
    hold.release();
    queue.finish()?;

    assert_eq!(reached.host_view()?, [2]);
    Ok(())
}

#[test]
fn what_a_caller_appends_to_the_open_list_is_in_every_replay() -> Result<()> {
    let bed = TestBed::soft(SoftOptions::new());
    let (queue, kernel) = (queue(&bed, &QueueOptions::new())?, kernel(&bed, "add_one")?);
    let (mut data, seen) = (buffer_of(&queue, &[0])?, bed.context().allocate(Place::Host, 4, 0)?.as_ptr());
    let (source, mut builder) = (data.as_ptr(), GraphBuilder::new(bed.context(), bed.device(), Order::InOrder)?);
    // SAFETY: The kernel touches one element, and the copy follows it. Both ends outlive the graph.
    let node = unsafe {
        let list = CommandList::adopt(bed.context().native(), builder.native()?, Ownership::Borrowed);
        let node = builder.launch(&Launch::new(&kernel, [1; 3], &[Arg::write(&mut data)]), &[])?;
        list.appender().copy(seen, source.cast(), 4, Events::NONE)?;
        node
    };
    let (mut graph, lists) = (builder.finish()?, bed.monitor().calls_to("zeCommandListClose"));

    (0..20).try_for_each(|_| graph.replay(&queue))?;
    queue.finish()?;

    // SAFETY: The replays have finished, and a marker names no memory.
    let (last, updated) = unsafe { (*seen.cast::<u32>(), graph.update(node, Command::Marker)) };
    assert_eq!((last, bed.monitor().calls_to("zeCommandListClose")), (20, lists));
    assert_eq!(updated.unwrap_err().kind(), ErrorKind::InvalidInput);
    Ok(())
}

#[test]
fn a_launch_of_a_shared_kernel_can_be_updated_if_it_gives_every_argument() -> Result<()> {
    let bed = TestBed::new();
    let (queue, scale) = (queue(&bed, &QueueOptions::new())?, kernel(&bed, "scale")?);
    let (mut data, mut builder) =
        (buffer_of(&queue, &[1])?, GraphBuilder::new(bed.context(), bed.device(), Order::InOrder)?);
    scale.native()?;
    scale_by(&mut builder, &scale, &mut data, 2)?;
    let mut graph = builder.finish()?;
    let node = graph.nodes().next().unwrap();
    graph.replay(&queue)?;

    // SAFETY: The kernel touches one element for each work-item.
    let [given, kept] = [Arg::value(&5_u32), Arg::Keep].map(|factor| unsafe {
        graph.update(node, Command::Launch(&Launch::new(&scale, [1; 3], &[Arg::write(&mut data), factor])))
    });
    graph.replay(&queue)?;

    assert!(given.is_ok() && kept.is_err());
    assert_eq!(queue.read_to_vec(&data)?, [10]);
    Ok(())
}
