//! The driver as a guest in a program that forks, or that waits for signals.

use std::ptr::null_mut;
use std::{fs, panic};

use level_zero_sys::*;

use crate::rig::*;

zectx_front::export_driver!(zectx_drivers::SoftBackend, zectx_drivers::soft_backend_from_env);

/// Starts the exported driver as a loader does.
fn listed_driver() -> ze_driver_handle_t {
    let (mut table, mut driver) = (ze_driver_dditable_t::default(), null_mut());
    // SAFETY: The table has the slots of this version, and there is room for one handle.
    unsafe {
        zeGetDriverProcAddrTable(ZE_API_VERSION_1_13, (&raw mut table).cast());
        assert_eq!(table.pfnGet.unwrap()(&mut 1, &mut driver), ZE_RESULT_SUCCESS);
    }
    driver
}

#[test]
fn a_forked_child_that_lists_the_drivers_again_gets_one_of_its_own() {
    // Every instance has the same entry points.
    let (rig, parents) = (Rig::new(), listed_driver());
    let in_child = || {
        let own = listed_driver();
        let mut rig = Rig { context: null_mut(), device: null_mut(), ..Rig::new() };
        ok!(rig, zeDeviceGet(own, &mut 1, &mut rig.device));
        rig.context = get!(rig, zeContextCreate(own, &context_desc()));
        let (list, memory) = (rig.immediate(0), rig.on_device(8));
        rig.fill(list, memory, 7, NO_EVENT, &[]);
        rig.finish(list);
        assert_eq!(rig.byte(memory), 7);
    };

    // SAFETY: The child leaves through `_exit`, and never returns into the test harness.
    let status = unsafe {
        let (child, mut status) = (libc::fork(), -1);
        if child == 0 {
            libc::alarm(60);
            libc::_exit(panic::catch_unwind(in_child).is_err().into());
        }
        libc::waitpid(child, &mut status, 0);
        status
    };

    assert_eq!((status, listed_driver()), (0, parents));
    ok!(rig, zeDeviceGet(parents, &mut 0, null_mut()));
}

#[test]
fn an_engines_thread_takes_no_signal_that_is_meant_for_the_program() {
    let rig = Rig::new();
    let (list, event) = (rig.immediate(0), rig.event());
    // The engine's thread stays for as long as it has work.
    rig.fill(list, rig.on_device(8), 1, NO_EVENT, &[event]);
    rig.driver.wait_until_idle();

    let threads = fs::read_dir("/proc/self/task").unwrap().flatten();
    let statuses = threads.filter_map(|thread| fs::read_to_string(thread.path().join("status")).ok());
    let mask = |status: String| u64::from_str_radix(status.split_once("SigBlk:\t")?.1.lines().next()?, 16).ok();
    let masks: Vec<_> = statuses.filter(|status| status.contains("zectx-engine")).map(mask).collect();

    let blocks = |mask: &Option<u64>| mask.is_some_and(|mask| mask >> (libc::SIGTERM - 1) & 1 == 1);
    assert!(!masks.is_empty() && masks.iter().all(blocks), "{masks:x?}");
}
