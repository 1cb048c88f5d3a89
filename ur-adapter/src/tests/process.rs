//! What real programs do at exit and at a fork. Each test runs in a process of its own.

use std::cell::RefCell;
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering};

use zectx_drivers::ObjectKind;

use super::*;

/// One handle of each kind, with a command that nobody has waited for. Dropping it releases them.
struct Workload {
    block: *mut c_void,
    buffer: ur_mem_handle_t,
    event: ur_event_handle_t,
    queue: ur_queue_handle_t,
    bed: Bed,
}

impl Workload {
    fn start() -> Self {
        let bed = Bed::new();
        let (queue, block) = (bed.queue(), bed.device_block(4096));
        ok!(USM.pfnFree(bed.context, bed.device_block(4096)));
        let buffer = make!(Mem.pfnBufferCreate(bed.context, 0, 64, null()));
        ok!(Enqueue.pfnMemBufferFill(queue, buffer, c"x".as_ptr().cast(), 1, 0, 64, 0, null(), null_mut()));
        Self { block, buffer, event: fill(queue, block, 1, 4096), queue, bed }
    }
}

impl Drop for Workload {
    fn drop(&mut self) {
        wait_and_release(self.event);
        assert_eq!(read::<u8>(self.queue, self.block, 4), [1; 4]);
        ok!(Mem.pfnRelease(self.buffer));
        ok!(USM.pfnFree(self.bed.context, self.block));
        ok!(USM.pfnFree(self.bed.context, self.bed.device_block(4096)));
        assert_eq!(ur!(USM.pfnFree(self.bed.context, self.block)), UR_RESULT_ERROR_INVALID_MEM_OBJECT);
        let text = b"released\n";
        // SAFETY: The text has that length. Rust's own output may be gone by now.
        unsafe { libc::write(1, text.as_ptr().cast(), text.len()) };
    }
}

fn assert_released(test: &str, body: impl FnOnce()) {
    if let Some(output) = in_new_process(test, |_| (), body) {
        assert!(String::from_utf8_lossy(&output.stdout).contains("released\n"));
    }
}

fn release_parked(slot: &AtomicPtr<Workload>) {
    let workload = slot.swap(null_mut(), Ordering::AcqRel);
    if !workload.is_null() {
        // SAFETY: A test parked this box, and the swap made it ours alone.
        drop(unsafe { Box::from_raw(workload) });
    }
}

#[test]
fn an_exit_handler_that_runs_after_ours_can_release_everything() {
    static PARKED: AtomicPtr<Workload> = AtomicPtr::new(null_mut());
    extern "C" fn handler() {
        release_parked(&PARKED);
    }
    assert_released("process::an_exit_handler_that_runs_after_ours_can_release_everything", || {
        // SAFETY: The handler is a plain function.
        unsafe { libc::atexit(handler) };
        PARKED.store(Box::into_raw(Box::new(Workload::start())), Ordering::Release);
        std::process::exit(0);
    });
}

#[test]
fn a_static_destructor_can_release_everything() {
    static PARKED: AtomicPtr<Workload> = AtomicPtr::new(null_mut());
    extern "C" fn destructor() {
        release_parked(&PARKED);
    }
    #[used]
    #[unsafe(link_section = ".fini_array")]
    static DESTRUCTOR: extern "C" fn() = destructor;
    assert_released("process::a_static_destructor_can_release_everything", || {
        PARKED.store(Box::into_raw(Box::new(Workload::start())), Ordering::Release);
        std::process::exit(0);
    });
}

#[test]
fn a_thread_local_destructor_that_runs_after_ours_can_release_everything() {
    thread_local!(static PARKED: RefCell<Option<Workload>> = const { RefCell::new(None) });
    assert_released("process::a_thread_local_destructor_that_runs_after_ours_can_release_everything", || {
        std::thread::spawn(|| PARKED.with_borrow_mut(|parked| *parked = Some(Workload::start()))).join().unwrap();
    });
}

#[test]
fn a_process_exits_with_work_in_flight_and_a_task_waiting_for_it() {
    unsafe extern "C" fn never(_: *mut c_void) {
        std::process::abort();
    }
    in_new_process(
        "process::a_process_exits_with_work_in_flight_and_a_task_waiting_for_it",
        |_| (),
        || {
            let bed = Bed::new();
            let (queue, block, _hold) = (bed.queue(), bed.device_block(MIB), bed.driver.hold());
            let event = fill(queue, block, 1, MIB);
            ok!(EnqueueExp.pfnUSMFreeExp(queue, null_mut(), block, 0, null(), null_mut()));
            ok!(EnqueueExp.pfnHostTaskExp(queue, Some(never), null_mut(), null(), 1, &event, null_mut()));
            std::process::exit(0);
        },
    );
}

#[test]
fn a_forked_child_gets_errors_and_leaves_its_parents_objects_alone() {
    assert_released("process::a_forked_child_gets_errors_and_leaves_its_parents_objects_alone", || {
        let work = Workload::start();
        ok!(Queue.pfnFinish(work.queue));
        let (bed, contexts) = (&work.bed, work.bed.driver.live(ObjectKind::Context));
        // SAFETY: The child only calls the adapter, which allows for a fork, and ends without running exit handlers.
        let child = unsafe { libc::fork() };
        if child == 0 {
            let calls = bed.driver.total_calls();
            let refusals = [
                ur!(USM.pfnDeviceAlloc(bed.context, bed.device, null(), null_mut(), 4096, &mut null_mut())),
                ur!(Queue.pfnCreate(bed.context, bed.device, null(), &mut null_mut())),
                ur!(Enqueue.pfnUSMMemcpy(work.queue, false, work.block, work.block, 8, 0, null(), null_mut())),
                ur!(Context.pfnCreate(1, &bed.device, null(), &mut null_mut())),
            ];
            let refused =
                refusals == [UR_RESULT_ERROR_ADAPTER_SPECIFIC; 4] && last_error().0.contains("used after fork");
            let releases = [
                ur!(Event.pfnRelease(work.event)),
                ur!(Mem.pfnRelease(work.buffer)),
                ur!(Queue.pfnRelease(work.queue)),
                ur!(Context.pfnRelease(bed.context)),
            ];
            let quiet = releases == [UR_RESULT_SUCCESS; 4] && bed.driver.total_calls() == calls;
            // SAFETY: Nothing of the parent's must run here.
            unsafe { libc::_exit(i32::from(!refused) + 2 * i32::from(!quiet)) };
        }
        let mut status = -1;
        // SAFETY: The status is writable.
        unsafe { libc::waitpid(child, ptr::from_mut(&mut status), 0) };
        assert_eq!((status, bed.driver.live(ObjectKind::Context)), (0, contexts));
    });
}
