//! Command buffers.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use super::buffers::{buffer_of, take};
use super::kernels::{argument, kernel_of, pointer, test_program};
use super::queues::status;
use super::*;

type Commands = ur_exp_command_buffer_handle_t;
type Change = ur_exp_command_buffer_update_kernel_launch_desc_t;

/// Calls a slot that adds a command after these sync points, and gives the new one.
macro_rules! append {
    ($slot:ident ( $($argument:expr),* ) after $after:expr) => {{
        let (after, mut point): (&[u32], u32) = ($after, u32::MAX);
        ok!(CommandBufferExp.$slot($($argument,)* after.len() as u32, after.as_ptr(), 0, null(), &mut point, null_mut(), null_mut()));
        point
    }};
}

fn create<D>(bed: &Bed<D>, is_in_order: bool, is_updatable: bool) -> Commands {
    let (mut description, flags) = (ur_exp_command_buffer_desc_t::default(), [is_in_order, is_updatable].map(u8::from));
    [description.isInOrder, description.isUpdatable] = flags;
    make!(CommandBufferExp.pfnCreateExp(bed.context, bed.device, &description))
}

fn run(queue: ur_queue_handle_t, commands: Commands) {
    let event = make!(EnqueueExp.pfnCommandBufferExp(queue, commands, 0, null()));
    assert_eq!(info!(u32, Event.pfnGetInfo(event, UR_EVENT_INFO_COMMAND_TYPE)), UR_COMMAND_ENQUEUE_COMMAND_BUFFER_EXP);
    wait_and_release(event);
}

#[test]
fn transfers_follow_their_sync_points_and_read_memory_at_each_run() {
    let bed = Bed::anywhere();
    for is_in_order in [false, true] {
        let (commands, queue, block) = (create(&bed, is_in_order, false), bed.queue(), bed.device_block(6));
        let [first, second] = [(); 2].map(|()| buffer_of(&bed, UR_MEM_FLAG_ALLOC_COPY_HOST_POINTER, &mut [b'.'; 8]));
        let host: *mut c_void = make!(USM.pfnHostAlloc(bed.context, null(), null_mut(), 16));
        let (at, two_rows) =
            (|x| ur_rect_offset_t { x, y: 0, z: 0 }, ur_rect_region_t { width: 1, height: 2, depth: 1 });

        let mut last = append!(pfnAppendUSMFillExp(commands, block, b"abc".as_ptr().cast(), 3, 6) after &[]);
        let dashes = append!(pfnAppendMemBufferFillExp(commands, first, b"-".as_ptr().cast(), 1, 0, 8) after &[]);
        last = append!(pfnAppendUSMMemcpyExp(commands, host, block, 6) after &[last]);
        last = append!(pfnAppendMemBufferWriteExp(commands, first, 1, 7, host) after &[last, dashes]);
        last = append!(pfnAppendMemBufferCopyExp(commands, first, second, 4, 0, 4) after &[last]);
        last = append!(pfnAppendMemBufferCopyRectExp(commands, first, second, at(0), at(4), two_rows, 2, 0, 1, 0) after &[last]);
        last = append!(pfnAppendMemBufferWriteRectExp(commands, second, at(6), at(0), two_rows, 1, 0, 2, 0, host) after &[last]);
        append!(pfnAppendMemBufferReadExp(commands, second, 3, 1, host.wrapping_add(8)) after &[last]);
        append!(pfnAppendMemBufferReadRectExp(commands, second, at(0), at(9), two_rows, 4, 0, 1, 0, host) after &[last]);
        ok!(CommandBufferExp.pfnFinalizeExp(commands));
        ok!(Mem.pfnRelease(first));

        for letter in [b'x', b'y'] {
            wait_and_release(fill(queue, host.wrapping_add(6), letter, 1));
            run(queue, commands);
            assert_eq!(read::<u8>(queue, host.wrapping_add(8), 3), [letter, b'a', b'-']);
        }
        ok!(CommandBufferExp.pfnReleaseExp(commands));
        assert_eq!(take(queue, second), b"abcy-bac");
    }
}

#[test]
fn an_update_changes_only_what_it_names() {
    let bed = Bed::controlled();
    let (commands, queue, blocks) = (create(&bed, true, true), bed.queue(), [(); 2].map(|()| bed.device_block(8)));
    let [store, scale, other] = [c"store", c"scale", c"add_one"].map(|name| kernel_of(test_program(&bed), name));
    blocks.into_iter().for_each(|block| wait_and_release(fill(queue, block, 0, 8)));
    let args = [pointer(blocks[0]), argument(1, UR_EXP_KERNEL_ARG_TYPE_VALUE, 4, (&3_u32 as *const u32).cast())];
    let (sizes, none) = ([1].as_ptr(), null_mut());
    let mut alternatives = [scale];
    let alternatives = alternatives.as_mut_ptr();
    let command = make!(CommandBufferExp.pfnAppendKernelLaunchWithArgsExp(
        commands,
        store,
        1,
        null(),
        sizes,
        sizes,
        2,
        args.as_ptr(),
        1,
        alternatives,
        0,
        null(),
        0,
        null(),
        null_mut(),
        none
    ));
    let unchanged = Change { hCommand: command, newWorkDim: 1, ..Change::default() };
    let update = |change: Change| ur!(CommandBufferExp.pfnUpdateKernelLaunchExp(commands, 1, &change));
    assert_eq!(update(unchanged), UR_RESULT_ERROR_INVALID_OPERATION);
    ok!(CommandBufferExp.pfnFinalizeExp(commands));
    run(queue, commands);

    let second = ur_exp_command_buffer_update_pointer_arg_desc_t {
        pNewPointerArg: (&raw const blocks[1]).cast(),
        ..Default::default()
    };
    let moved = Change { numNewPointerArgs: 1, pNewPointerArgList: &second, ..unchanged };
    assert_eq!(update(Change { pNewGlobalWorkSize: [2].as_mut_ptr(), ..moved }), UR_RESULT_SUCCESS);
    run(queue, commands);
    let five = ur_exp_command_buffer_update_value_arg_desc_t {
        argIndex: 1,
        argSize: 4,
        pNewValueArg: (&5_u32 as *const u32).cast(),
        ..Default::default()
    };
    assert_eq!(
        update(Change { hNewKernel: scale, numNewValueArgs: 1, pNewValueArgList: &five, ..moved }),
        UR_RESULT_SUCCESS
    );
    assert_eq!(update(Change { hNewKernel: other, ..moved }), UR_RESULT_ERROR_INVALID_VALUE);
    assert_eq!(update(Change { newWorkDim: 2, ..unchanged }), UR_RESULT_ERROR_INVALID_VALUE);
    for kernel in [store, scale, other] {
        ok!(Kernel.pfnRelease(kernel));
    }
    run(queue, commands);

    assert_eq!(blocks.map(|block| read::<u32>(queue, block, 2)), [[3, 0], [15, 15]]);
    ok!(CommandBufferExp.pfnReleaseExp(commands));
}

#[test]
fn a_native_command_can_ask_for_the_list_that_it_appends_to() {
    unsafe extern "C" fn ask(data: *mut c_void) {
        // SAFETY: The test passes this pair.
        let (commands, native) = unsafe { &mut *data.cast::<(Commands, ur_native_handle_t)>() };
        *native = make!(CommandBufferExp.pfnGetNativeHandleExp(*commands));
    }
    let bed = Bed::anywhere();
    let commands = create(&bed, false, false);
    let mut asked: (Commands, ur_native_handle_t) = (commands, 0);

    let data = (&raw mut asked).cast();
    let point: u32 =
        make!(CommandBufferExp.pfnAppendNativeCommandExp(commands, Some(ask), data, null_mut(), 0, null()));
    ok!(CommandBufferExp.pfnFinalizeExp(commands));
    run(bed.queue(), commands);

    assert_eq!((point, asked.1), (0, make!(CommandBufferExp.pfnGetNativeHandleExp(commands))));
    assert_ne!(asked.1, 0);
    ok!(CommandBufferExp.pfnReleaseExp(commands));
}

#[test]
fn calls_at_the_wrong_stage_and_unknown_sync_points_are_refused() {
    let bed = Bed::anywhere();
    let (commands, block) = (create(&bed, false, false), bed.device_block(1));
    let fill = |count, after: *const u32, event| {
        let (byte, none) = (b"x".as_ptr().cast(), null_mut());
        ur!(CommandBufferExp.pfnAppendUSMFillExp(
            commands,
            block,
            byte,
            1,
            1,
            count,
            after,
            0,
            null(),
            none,
            event,
            null_mut()
        ))
    };

    assert_eq!(fill(1, &0, null_mut()), UR_RESULT_ERROR_INVALID_COMMAND_BUFFER_SYNC_POINT_EXP);
    assert_eq!(fill(1, null(), null_mut()), UR_RESULT_ERROR_INVALID_COMMAND_BUFFER_SYNC_POINT_WAIT_LIST_EXP);
    assert_eq!(fill(0, null(), &mut null_mut()), UR_RESULT_ERROR_UNSUPPORTED_FEATURE);
    let early = ur!(EnqueueExp.pfnCommandBufferExp(bed.queue(), commands, 0, null(), null_mut()));
    ok!(CommandBufferExp.pfnFinalizeExp(commands));
    let late = [fill(0, null(), null_mut()), ur!(CommandBufferExp.pfnFinalizeExp(commands))];

    assert_eq!([early, late[0], late[1]], [UR_RESULT_ERROR_INVALID_OPERATION; 3]);
    assert_eq!(info!(u32, CommandBufferExp.pfnGetInfoExp(commands, UR_EXP_COMMAND_BUFFER_INFO_REFERENCE_COUNT)), 1);
    assert_eq!(info!(u8, Device.pfnGetInfo(bed.device, UR_DEVICE_INFO_COMMAND_BUFFER_SUPPORT_EXP)), 1);
    ok!(CommandBufferExp.pfnReleaseExp(commands));
}

#[test]
fn a_copy_or_a_fill_of_no_bytes_only_keeps_its_place() {
    let bed = Bed::anywhere();
    let (commands, queue, block) = (create(&bed, false, false), bed.queue(), bed.device_block(2));

    let mut last = append!(pfnAppendUSMFillExp(commands, block, b"a".as_ptr().cast(), 1, 2) after &[]);
    last = append!(pfnAppendUSMFillExp(commands, block, b"x".as_ptr().cast(), 1, 0) after &[last]);
    last = append!(pfnAppendUSMMemcpyExp(commands, block, block.wrapping_add(1), 0) after &[last]);
    append!(pfnAppendUSMFillExp(commands, block, b"b".as_ptr().cast(), 1, 1) after &[last]);
    ok!(CommandBufferExp.pfnFinalizeExp(commands));
    run(queue, commands);

    assert_eq!(read::<u8>(queue, block, 2), b"ba");
    ok!(CommandBufferExp.pfnReleaseExp(commands));
}

/// A finalized command buffer that sets the first byte of `block`.
fn setting_a_byte<D>(bed: &Bed<D>, block: *mut c_void, byte: u8) -> Commands {
    let commands = create(bed, true, false);
    append!(pfnAppendUSMFillExp(commands, block, (&raw const byte).cast(), 1, 1) after &[]);
    ok!(CommandBufferExp.pfnFinalizeExp(commands));
    commands
}

#[test]
fn the_last_release_waits_for_a_replay_that_has_no_event() {
    for flags in [UR_QUEUE_FLAG_SUBMISSION_IMMEDIATE, UR_QUEUE_FLAG_SUBMISSION_BATCHED] {
        let bed = Bed::new();
        let (queue, driver) = (bed.queue_on(bed.device, flags), &bed.driver);
        let (commands, hold) = (setting_a_byte(&bed, bed.device_block(1), 1), driver.hold());
        ok!(EnqueueExp.pfnCommandBufferExp(queue, commands, 0, null(), null_mut()));

        // The device goes on only for someone who keeps asking.
        let (hold, polls) = (Arc::new(Mutex::new(Some(hold))), AtomicUsize::new(0));
        let held = Arc::clone(&hold);
        driver.before_each_call(move |call| {
            if call.ends_with("HostSynchronize") && polls.fetch_add(1, SeqCst) == 10 {
                held.lock().unwrap().take();
            }
        });

        ok!(CommandBufferExp.pfnReleaseExp(commands));

        assert!(hold.lock().unwrap().take().is_none());
    }
}

#[test]
fn the_last_release_gives_up_on_a_replay_that_does_not_end() {
    let bed = Bed::controlled();
    let (queue, block) = (bed.queue(), bed.device_block(1));
    let (commands, hold) = (setting_a_byte(&bed, block, 7), bed.driver.hold());
    let replay = make!(EnqueueExp.pfnCommandBufferExp(queue, commands, 0, null()));

    ok!(CommandBufferExp.pfnReleaseExp(commands));

    assert_ne!(status(replay), UR_EVENT_STATUS_COMPLETE);
    hold.release();
    wait_and_release(replay);
    assert_eq!(read::<u8>(queue, block, 1), [7]);
}

#[test]
fn a_replay_keeps_its_place_on_a_queue_of_another_context() {
    let bed = Bed::controlled();
    let (own, block) = (bed.queue(), bed.device_block(1));
    let other = make!(Context.pfnCreate(1, &bed.device, null()));
    let queue = make!(Queue.pfnCreate(other, bed.device, null()));
    let (commands, hold) = (setting_a_byte(&bed, block, 7), bed.driver.hold());
    let earlier = fill(own, block, 1, 1);

    ok!(EnqueueExp.pfnCommandBufferExp(queue, commands, 1, &earlier, null_mut()));

    let later = make!(Enqueue.pfnEventsWait(queue, 0, null()));
    assert_ne!(status(later), UR_EVENT_STATUS_COMPLETE);
    hold.release();
    [later, earlier].into_iter().for_each(wait_and_release);
    assert_eq!(read::<u8>(own, block, 1), [7]);
    ok!(CommandBufferExp.pfnReleaseExp(commands));
    ok!(Queue.pfnRelease(queue));
    ok!(Context.pfnRelease(other));
}
