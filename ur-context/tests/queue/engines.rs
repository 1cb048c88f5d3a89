//! Which engine and which list a command gets.

use ur_context::{Command, Engine, ErrorKind, Order, Priority, Queue, QueueOptions, level_zero::sys};
use zectx_testkit::TestBed;
use zectx_testkit::drivers::{EngineGroup, Hierarchy, Profile, SoftOptions};

use crate::support::*;

const LARGE: usize = 1 << 20;

fn four_compute_engines() -> SoftOptions {
    SoftOptions::new().engine_groups([EngineGroup::compute(4), EngineGroup::copy(1), EngineGroup::copy(8)])
}

/// The ordinal and the index of the engine that runs the command.
fn engine_of(bed: &TestBed, queue: &Queue, command: Command<'_>) -> (u32, u32) {
    queue.track(command, &[]).wait().unwrap();
    let list = bed.monitor().last_used_list().unwrap();
    (list.ordinal, list.index)
}

#[test]
fn a_chosen_engine_runs_all_of_a_queues_commands() {
    in_each_soft_mode(four_compute_engines(), |bed, options| {
        let [a, b] = [(); 2].map(|()| Bytes::host(bed.context(), LARGE));
        for (engine, expected) in [(Engine::Compute(2), (0, 2)), (Engine::Copy(0), (1, 0)), (Engine::Copy(4), (2, 3))] {
            let queue = queue(bed, options.with_engine(engine));
            for command in [a.fill(&[1]), b.copy_from(a)].repeat(3) {
                assert_eq!(engine_of(bed, &queue, command), expected);
            }
        }
    });
}

#[test]
fn an_engine_that_does_not_exist_is_refused_by_name() {
    let bed = with_vars(SoftOptions::new(), &[("UR_L0_USE_COMPUTE_ENGINE", "3")]);
    for (engine, named) in [
        (Engine::Compute(1), "no compute engine 1"),
        (Engine::Copy(9), "no copy engine 9"),
        (Engine::Default, "UR_L0_USE_COMPUTE_ENGINE"),
    ] {
        let error = Queue::new(bed.context(), bed.device(), &QueueOptions::new().with_engine(engine)).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
        assert!(error.to_string().contains(named), "{error}");
    }
}

#[test]
fn the_variables_say_which_transfers_go_to_a_copy_engine() {
    let (compute, main) = ((0, 0), (1, 0));
    // A small copy, a large one, a large one within the device, and a large fill.
    for (variables, expected) in [
        (&[][..], [compute, main, compute, compute]),
        (&[("UR_L0_USE_COPY_ENGINE", "0")], [compute; 4]),
        (&[("UR_L0_USE_COPY_ENGINE", "1")], [main, main, compute, compute]),
        (&[("UR_L0_USE_COPY_ENGINE", "3:5")], [(2, 2), (2, 2), compute, compute]),
        (&[("UR_L0_USE_COPY_ENGINE", "20:30")], [compute; 4]),
        (&[("UR_L0_USE_COPY_ENGINE_FOR_IN_ORDER_QUEUE", "0")], [compute; 4]),
        (&[("UR_L0_USE_COPY_ENGINE_FOR_D2D_COPY", "1")], [compute, main, main, compute]),
        (&[("UR_L0_USE_COPY_ENGINE_FOR_FILL", "1")], [compute, main, compute, main]),
    ] {
        let bed = with_vars(SoftOptions::new(), variables);
        let (queue, host) = (queue(&bed, QueueOptions::new()), Bytes::host(bed.context(), LARGE));
        let [a, b] = [(); 2].map(|()| Bytes::device(bed.context(), bed.device(), LARGE));

        let commands = [a.part(0, 8).copy_from(host.part(0, 8)), a.copy_from(host), b.copy_from(a), b.fill(&[1])];

        assert_eq!(commands.map(|command| engine_of(&bed, &queue, command)), expected, "{variables:?}");
    }
}

#[test]
fn queues_take_the_compute_engines_in_turn_when_asked_to() {
    let bed = with_vars(four_compute_engines(), &[("UR_L0_USE_COMPUTE_ENGINE", "-1")]);
    let fill = Bytes::host(bed.context(), 1).fill(&[1]);

    let engines = [(); 5].map(|()| engine_of(&bed, &queue(&bed, QueueOptions::new()), fill).1);

    assert_eq!(engines, [0, 1, 2, 3, 0]);
}

#[test]
fn a_compute_slice_uses_its_own_engine() {
    let bed = TestBed::soft(four_compute_engines());
    let slice = bed.device().compute_slices().remove(3);
    let context = bed.new_context(std::slice::from_ref(&slice));
    let queue = Queue::new(&context, &slice, &QueueOptions::new()).unwrap();

    assert_eq!(engine_of(&bed, &queue, Bytes::device(&context, &slice, 1).fill(&[1])), (0, 3));
}

#[test]
fn initial_copies_run_on_their_own_devices_main_copy_engine_if_allowed() {
    // The second tile's groups come in another order.
    let shape = SoftOptions::new().tiles(2).hierarchy(Hierarchy::Flat);
    let shape = shape.odd_engine_groups([EngineGroup::copy(6), EngineGroup::compute(1)]);
    for (allowed, ordinals) in [("1", [1, 0]), ("0", [0, 1])] {
        let bed = with_vars(shape.clone(), &[("UR_L0_USE_COPY_ENGINE", allowed)]);
        for (device, ordinal) in bed.devices().iter().zip(ordinals).cycle().take(6) {
            // SAFETY: The block has eight bytes.
            unsafe { bed.context().fill_now(device, Bytes::device(bed.context(), device, 8).start, &[1], 8) }.unwrap();

            let list = bed.monitor().last_used_list().unwrap();
            assert_eq!(
                (list.device, list.ordinal, list.index, list.in_order),
                (device.native().raw(), ordinal, 0, true)
            );
        }
        assert_eq!(bed.monitor().lists().len(), 2);
    }
}

#[test]
fn short_lived_queues_reuse_lists_that_match_what_they_asked_for() {
    for (profile, options) in
        [Profile::Current, Profile::Old].into_iter().flat_map(|p| [(p, QueueOptions::new()), (p, batched())])
    {
        let bed = TestBed::soft(SoftOptions::new().profile(profile));
        let fill = Bytes::host(bed.context(), 8).fill(&[1]);
        let created =
            || ["zeCommandListCreate", "zeCommandListCreateImmediate"].map(|call| bed.monitor().calls_to(call));
        let mut after_eight = [0; 2];
        for round in 0..1000 {
            let order = [Order::InOrder, Order::OutOfOrder][round % 2];
            let (priority, native_priority) = [
                (Priority::Low, sys::ZE_COMMAND_QUEUE_PRIORITY_PRIORITY_LOW),
                (Priority::High, sys::ZE_COMMAND_QUEUE_PRIORITY_PRIORITY_HIGH),
            ][round / 2 % 2];
            let (engine, ordinal) = [(Engine::Default, 0), (Engine::Copy(0), 1)][round / 4 % 2];
            let queue = queue(&bed, options.with_order(order).with_priority(priority).with_engine(engine));
            queue.run(fill);
            queue.finish().unwrap();

            let list = bed.monitor().last_used_list().unwrap();
            assert_eq!(
                (list.device, list.ordinal, list.priority),
                (bed.device().native().raw(), ordinal, native_priority)
            );
            assert_eq!((list.in_order, list.immediate), (profile == Profile::Current, options != batched()));
            if round == 7 {
                after_eight = created();
            }
        }
        assert_eq!(created(), after_eight);
    }
}
