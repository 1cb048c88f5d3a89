//! Fails each driver call of one workload in turn. Every run gives an error or the right bytes, and the driver sees
//! neither a breach nor a leak.

use ur_context::level_zero::sys;
use zectx_drivers::Profile;

use super::*;

/// The handles that a run has made, each with its release.
#[derive(Default)]
struct Cleanup(Vec<Box<dyn FnOnce()>>);

impl Drop for Cleanup {
    fn drop(&mut self) {
        self.0.drain(..).rev().for_each(|release| release());
    }
}

/// Calls a slot, and leaves the workload with its code if it fails.
macro_rules! attempt {
    ($($call:tt)*) => {
        match ur!($($call)*) {
            UR_RESULT_SUCCESS => {}
            code => return Err(code),
        }
    };
}

/// As `attempt`, for a call whose last argument is a new handle, which `$cleanup` will release.
macro_rules! attempt_handle {
    ($cleanup:ident, $owner:ident, $table:ident . $slot:ident ( $($argument:expr),* )) => {{
        let mut made = null_mut();
        attempt!($table.$slot($($argument,)* &raw mut made));
        $cleanup.0.push(Box::new(move || ok!($owner.pfnRelease(made))));
        made
    }};
}

const WORDS: usize = 16;
const BYTES: usize = 4 * WORDS;

/// Takes ones through a pool, a kernel, a buffer on two devices, a mapping and a queue-ordered block into `result`.
fn workload(bed: &Bed, flags: ur_queue_flags_t, result: &mut [u32; WORDS]) -> Result<(), ur_result_t> {
    static ONES: [u32; WORDS] = [1; WORDS];
    let mut cleanup = Cleanup::default();
    let context = attempt_handle!(cleanup, Context, Context.pfnCreate(2, bed.devices.as_ptr(), null()));
    let properties = ur_queue_properties_t { flags, ..Default::default() };
    let first = attempt_handle!(cleanup, Queue, Queue.pfnCreate(context, bed.devices[0], &properties));
    let second = attempt_handle!(cleanup, Queue, Queue.pfnCreate(context, bed.devices[1], &properties));

    let module = bed.driver.test_module().bytes;
    let (device, length, bytes) = (&mut { bed.device }, &mut module.len(), &mut module.as_ptr());
    let program =
        attempt_handle!(cleanup, Program, Program.pfnCreateWithBinary(context, 1, device, length, bytes, null()));
    attempt!(Program.pfnBuild(context, program, null()));
    let kernel = attempt_handle!(cleanup, Kernel, Kernel.pfnCreate(program, c"add_one".as_ptr()));

    let initial = ur_buffer_properties_t { pHost: ONES.as_ptr().cast_mut().cast(), ..Default::default() };
    let copied = UR_MEM_FLAG_ALLOC_COPY_HOST_POINTER;
    let buffer = attempt_handle!(cleanup, Mem, Mem.pfnBufferCreate(context, copied, BYTES, &initial));
    let value = ur_exp_kernel_arg_value_t { memObjTuple: ur_exp_kernel_arg_mem_obj_tuple_t { hMem: buffer, flags: 0 } };
    let data = ur_exp_kernel_arg_properties_t { type_: UR_EXP_KERNEL_ARG_TYPE_MEM_OBJ, value, ..Default::default() };
    let added = attempt_handle!(
        cleanup,
        Event,
        EnqueueExp.pfnKernelLaunchWithArgsExp(first, kernel, 1, null(), &WORDS, null(), 1, &data, null(), 0, null())
    );

    let (mut view, mut block) = (null_mut::<c_void>(), null_mut());
    attempt!(Enqueue.pfnMemBufferMap(second, buffer, true, UR_MAP_FLAG_WRITE, 4, 4, 1, &added, null_mut(), &mut view));
    // SAFETY: The mapping is complete, and has one word.
    unsafe { *view.cast::<u32>() += 40 };
    let unmapped = attempt_handle!(cleanup, Event, Enqueue.pfnMemUnmap(second, buffer, view, 0, null()));

    let zeroing = &mut ur_usm_pool_desc_t { flags: UR_USM_POOL_FLAG_ZERO_INITIALIZE_BLOCK, ..Default::default() };
    let mut pool = null_mut();
    attempt!(USM.pfnPoolCreate(context, zeroing, &mut pool));
    cleanup.0.push(Box::new(move || ok!(USM.pfnPoolRelease(pool))));
    attempt!(EnqueueExp.pfnUSMDeviceAllocExp(first, pool, BYTES, null(), 0, null(), &mut block, null_mut()));
    let stored = attempt_handle!(
        cleanup,
        Event,
        Enqueue.pfnMemBufferRead(first, buffer, false, 0, BYTES - 4, block, 1, &unmapped)
    );
    attempt!(Enqueue.pfnUSMMemcpy(first, true, result.as_mut_ptr().cast(), block, BYTES, 1, &stored, null_mut()));
    attempt!(EnqueueExp.pfnUSMFreeExp(first, null_mut(), block, 1, &stored, null_mut()));
    attempt!(Queue.pfnFinish(first));
    Ok(())
}

/// Runs the workload with a fault at its first driver call, then at its second, and so on until none is left.
fn sweep(arm: impl Fn(&SoftDriver, u64)) {
    let mut expected = [2; WORDS];
    (expected[1], expected[WORDS - 1]) = (42, 0);
    let batched = UR_QUEUE_FLAG_SUBMISSION_BATCHED | UR_QUEUE_FLAG_OUT_OF_ORDER_EXEC_MODE_ENABLE;
    for (profile, flags) in [(Profile::Current, 0), (Profile::Current, batched), (Profile::Old, 0)] {
        let mut failures = 0;
        for call in 1.. {
            let mut result = [u32::MAX; WORDS];
            let bed = Bed::with(SoftOptions::new().devices(2).profile(profile));
            arm(&bed.driver, call);

            match workload(&bed, flags, &mut result) {
                Ok(()) => assert_eq!(result, expected, "call {call} of {profile:?}, flags {flags}"),
                Err(code) => {
                    assert_ne!(code, UR_RESULT_ERROR_ADAPTER_SPECIFIC, "call {call}: {}", last_error().0);
                    failures += 1;
                }
            }
            if bed.driver.faults_struck().is_empty() {
                println!("{profile:?}, flags {flags}: {} faults, {failures} of them reported", call - 1);
                break;
            }
        }
        assert!(failures >= 20, "only {failures} faults were reported");
    }
}

#[test]
fn a_failure_of_any_driver_call_gives_an_error_or_the_right_bytes() {
    sweep(|driver, call| driver.fail_any_call(call, sys::ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY));
}

#[test]
fn a_device_that_is_lost_at_any_call_gives_an_error_or_the_right_bytes() {
    sweep(|driver, call| driver.lose_device_at(call));
}
