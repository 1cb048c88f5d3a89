//! The tables, the adapter object, and what all entry points have in common.

use std::collections::BTreeMap;
use std::ffi::c_char;
use std::sync::Mutex;

use super::*;
use crate::abi::{Slot, entry};
use crate::tables::{SLOTS, call_name, other_forms, urGetUSMProcAddrTable};

#[test]
fn the_documented_entry_points_are_those_of_the_tables() {
    let page = std::fs::read_to_string("../docs/entry-points.md").unwrap();
    let mut documented = BTreeMap::new();
    for row in page.lines().filter(|line| line.starts_with('|')) {
        let columns: Vec<&str> = row.split('|').collect();
        for (column, implemented) in [(columns[2], true), (columns[3], false)] {
            for name in column.split('`').skip(1).step_by(2) {
                assert_eq!(documented.insert(name.to_owned(), implemented), None, "{name} is listed twice");
            }
        }
    }

    let current = SLOTS.iter().map(|&(slot, implemented)| (call_name(slot), implemented));
    let older = other_forms().into_iter().map(|(form, _)| (form.split('_').next().unwrap().to_owned(), true));
    let in_any_release = layouts::LAYOUTS.iter().flat_map(Layout::calls).map(|call| (call.to_owned(), false));
    assert_eq!(documented, in_any_release.chain(older).chain(current).collect());
    assert_eq!(SLOTS.len(), size_of::<ur_dditable_t>() / size_of::<usize>());
}

#[test]
fn a_missing_call_says_that_it_is_unsupported() {
    assert_eq!(ur!(Sampler.pfnRetain(null_mut())), UR_RESULT_ERROR_UNSUPPORTED_FEATURE);
    assert_eq!(last_error().0, "urSamplerRetain: zectx does not support this call");
    assert_eq!(ur!(GraphExp.pfnDestroyExp(null_mut())), UR_RESULT_ERROR_UNSUPPORTED_FEATURE);
}

#[test]
fn a_getter_fills_its_table_only_for_our_version() {
    let mut table = ur_usm_dditable_t::default();
    // SAFETY: The table is writable, or null.
    let get = |version, table: *mut ur_usm_dditable_t| unsafe { urGetUSMProcAddrTable(version, table.cast()) };

    assert_eq!(get(UR_API_VERSION_0_11, &raw mut table), UR_RESULT_ERROR_UNSUPPORTED_VERSION);
    assert!(last_error().0.contains("version 0.11") && table.pfnFree.is_none());
    assert_eq!(get(UR_API_VERSION_CURRENT, null_mut()), UR_RESULT_ERROR_INVALID_NULL_POINTER);
    assert_eq!(get(UR_API_VERSION_CURRENT, &raw mut table), UR_RESULT_SUCCESS);
    assert!(table.pfnFree.is_some());
}

#[test]
fn every_kind_of_handle_starts_with_the_tables() {
    let bed = Bed::anywhere();
    let queue = bed.queue();
    let event = fill(queue, bed.device_block(64), 0, 64);
    let handles: [*mut c_void; 6] =
        [adapter().cast(), bed.platform.cast(), bed.device.cast(), bed.context.cast(), queue.cast(), event.cast()];

    for handle in handles {
        // SAFETY: The handle is live, and the loader reads this word too.
        assert_eq!(unsafe { *handle.cast::<usize>() }, (&raw const crate::release::DISPATCH).addr());
    }
    wait_and_release(event);
}

#[test]
fn a_query_checks_its_buffer_and_leaves_a_refused_one_untouched() {
    let mut buffer = [7_u8; 4];
    let (value, mut size) = (buffer.as_mut_ptr().cast(), 0);
    let ask = |name, room, value, size| ur!(Adapter.pfnGetInfo(adapter(), name, room, value, size));

    assert_eq!(ask(UR_ADAPTER_INFO_BACKEND, 3, value, null_mut()), UR_RESULT_ERROR_INVALID_SIZE);
    assert_eq!(ask(UR_ADAPTER_INFO_BACKEND, 0, value, null_mut()), UR_RESULT_ERROR_INVALID_SIZE);
    assert_eq!(ask(UR_ADAPTER_INFO_BACKEND, 0, null_mut(), null_mut()), UR_RESULT_ERROR_INVALID_NULL_POINTER);
    assert_eq!(ask(UR_ADAPTER_INFO_BACKEND, 4, null_mut(), &raw mut size), UR_RESULT_ERROR_INVALID_NULL_POINTER);
    assert_eq!(ask(99, 4, value, null_mut()), UR_RESULT_ERROR_INVALID_ENUMERATION);
    assert_eq!(buffer, [7; 4]);
    assert_eq!((ask(UR_ADAPTER_INFO_BACKEND, 0, null_mut(), &raw mut size), size), (UR_RESULT_SUCCESS, 4));
}

#[test]
fn a_panic_becomes_a_result_with_its_text() {
    struct Broken;
    impl Slot for Broken {
        const FIELDS: (&str, &str) = ("Queue", "pfnFlush");
    }
    let function: Option<unsafe extern "C" fn(u32) -> ur_result_t> =
        entry::<Broken, _, _, _>(|number: u32| panic!("number {number}"));

    // SAFETY: The argument is a plain number.
    assert_eq!(unsafe { function.unwrap()(3) }, UR_RESULT_ERROR_ADAPTER_SPECIFIC);
    assert_eq!(last_error().0, "urQueueFlush: a bug in zectx: number 3");
}

#[test]
fn each_thread_has_a_last_error_of_its_own() {
    assert_eq!(ur!(Queue.pfnFinish(null_mut())), UR_RESULT_ERROR_INVALID_NULL_HANDLE);

    assert_eq!(std::thread::spawn(|| last_error().0).join().unwrap(), "");
    assert_eq!(last_error().0, "urQueueFinish: a required handle is null");
}

static LOG: Mutex<Vec<String>> = Mutex::new(Vec::new());

unsafe extern "C" fn record(_: ur_logger_level_t, text: *const c_char, _: *mut c_void) {
    // SAFETY: The adapter passes a C string.
    LOG.lock().unwrap().push(unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned());
}

#[test]
fn a_shortage_and_a_leak_reach_the_logger_and_standard_error() {
    let name = "tables::a_shortage_and_a_leak_reach_the_logger_and_standard_error";
    let [report, warning] =
        ["zectx: 1.0 TiB (1099511627776 bytes) requested", "zectx: warning: blocks were never freed"];
    let output = in_new_process(
        name,
        |_| (),
        || {
            ok!(Adapter.pfnSetLoggerCallback(adapter(), Some(record), null_mut(), UR_LOGGER_LEVEL_WARN));
            let bed = Bed::new();
            bed.device_block(8);
            ur!(USM.pfnDeviceAlloc(bed.context, bed.device, null(), null_mut(), 1 << 40, &mut null_mut()));
            drop(bed);

            let log = LOG.lock().unwrap();
            assert!(log.len() == 3 && log[0].starts_with(report) && log[2].starts_with(warning), "{log:?}");
        },
    );
    if let Some(output) = output {
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(errors.starts_with(report) && errors.contains(warning), "{errors}");
    }
}

#[test]
fn failures_reach_the_logger_at_its_level_and_the_adapter_is_counted() {
    let name = "tables::failures_reach_the_logger_at_its_level_and_the_adapter_is_counted";
    in_new_process(
        name,
        |_| (),
        || {
            let mut adapter = null_mut();
            ok!(Adapter.pfnGet(1, &mut adapter, null_mut()));
            ok!(Adapter.pfnSetLoggerCallback(adapter, Some(record), null_mut(), UR_LOGGER_LEVEL_WARN));
            ur!(Queue.pfnFlush(null_mut()));
            ok!(Adapter.pfnSetLoggerCallbackLevel(adapter, UR_LOGGER_LEVEL_QUIET));
            ur!(Queue.pfnFinish(null_mut()));
            assert_eq!(*LOG.lock().unwrap(), ["urQueueFlush: a required handle is null"]);

            assert_eq!(info!(u32, Adapter.pfnGetInfo(adapter, UR_ADAPTER_INFO_REFERENCE_COUNT)), 1);
            ok!(Adapter.pfnRelease(adapter));
            assert_eq!(ur!(Adapter.pfnRelease(adapter)), UR_RESULT_ERROR_INVALID_OPERATION);
        },
    );
}
