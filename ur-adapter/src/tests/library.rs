//! The built library under Intel's loader, and the adapter on the system's driver.

use std::path::{Path, PathBuf};

use libloading::os::unix::{Library, RTLD_NOW};

use super::*;
use crate::tables::{call_name, functions_for};

const ADAPTER: &str = "libur_adapter_zectx.so";

/// A package's shared library. `cargo test` does not build one, and a machine without cargo is given a folder of them.
fn build(package: &str, file: &str) -> PathBuf {
    if let Some(folder) = std::env::var_os("ZECTX_TEST_LIBRARIES") {
        return Path::new(&folder).join(file);
    }
    let arguments = ["build", "--quiet", "--lib", "--message-format=json", "--package", package];
    let output = Command::new(env!("CARGO")).args(arguments).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<serde_json::Value>();
    let last = messages.filter_map(|message| message.unwrap()["filenames"][0].as_str().map(PathBuf::from)).last();
    last.expect("cargo names what it built")
}

pub(super) fn open(path: impl AsRef<Path>, flags: i32) -> Result<Library, libloading::Error> {
    // SAFETY: The libraries that these tests open may be loaded into any program.
    unsafe { Library::open(Some(path.as_ref()), RTLD_NOW | flags) }
}

#[test]
fn a_thread_that_used_the_library_can_end_after_it_is_closed() {
    let path = build("ur-adapter", ADAPTER);
    let user = std::thread::spawn({
        let library = open(&path, 0).unwrap();
        move || {
            type Getter = unsafe extern "C" fn(ur_api_version_t, *mut ur_queue_dditable_t) -> ur_result_t;
            let mut table = ur_queue_dditable_t::default();
            // SAFETY: That is the getter's type, the table is writable, and a null handle is refused.
            unsafe {
                library.get::<Getter>("urGetQueueProcAddrTable").unwrap()(UR_API_VERSION_CURRENT, &mut table);
                table.pfnFinish.unwrap()(null_mut())
            }
        }
    });

    assert_eq!(user.join().unwrap(), UR_RESULT_ERROR_INVALID_NULL_HANDLE);
    open(&path, 0).unwrap().close().unwrap();
    assert!(open(&path, libc::RTLD_NOLOAD).is_ok(), "the library has been unmapped");
}

/// Allocates and submits on the first device, through `$call!(Table.pfnSlot(arguments))`, and gives the context.
macro_rules! work_on_the_first_device {
    ($call:ident) => {{
        let (mut adapter, mut platform, mut device) = (null_mut(), null_mut(), null_mut());
        let (mut context, mut queue, mut block, mut event) = (null_mut(), null_mut(), null_mut(), null_mut());
        $call!(Adapter.pfnGet(1, &mut adapter, null_mut()));
        $call!(Platform.pfnGet(adapter, 1, &mut platform, null_mut()));
        $call!(Device.pfnGet(platform, UR_DEVICE_TYPE_GPU, 1, &mut device, null_mut()));
        $call!(Context.pfnCreate(1, &device, null(), &mut context));
        for flags in [0, UR_QUEUE_FLAG_OUT_OF_ORDER_EXEC_MODE_ENABLE, UR_QUEUE_FLAG_SUBMISSION_BATCHED] {
            $call!(Queue.pfnCreate(
                context,
                device,
                &ur_queue_properties_t { flags, ..Default::default() },
                &mut queue
            ));
            for size in [64, 8 * MIB] {
                let mut host = null_mut();
                $call!(USM.pfnDeviceAlloc(context, device, null(), null_mut(), size, &mut block));
                $call!(USM.pfnHostAlloc(context, null(), null_mut(), size, &mut host));
                $call!(Enqueue.pfnUSMFill(queue, block, 4, c"abc".as_ptr().cast(), size, 0, null(), &mut event));
                $call!(Enqueue.pfnUSMMemcpy(queue, true, host, block, size, 1, &event, null_mut()));
                $call!(Event.pfnRelease(event));
                $call!(USM.pfnFree(context, host));
                $call!(EnqueueExp.pfnUSMFreeExp(queue, null_mut(), block, 0, null(), null_mut()));
            }
            $call!(Queue.pfnFinish(queue));
            $call!(Queue.pfnRelease(queue));
        }
        $call!(Adapter.pfnRelease(adapter));
        context
    }};
}

#[test]
#[ignore = "needs a Level Zero loader and driver: run it through tools/with-intel-driver"]
fn the_adapter_starts_allocates_and_submits_on_the_systems_driver() {
    let context = work_on_the_first_device!(ok);
    ok!(Context.pfnRelease(context));
}

fn on_our_libraries(command: &mut Command) {
    command
        .env("UR_ADAPTERS_FORCE_LOAD", build("ur-adapter", ADAPTER))
        .env("ZE_ENABLE_ALT_DRIVERS", build("libze-soft", "libze_soft.so"));
}

/// Headers do not show everything: the loader of 2025.3 has a slot that they lack.
#[test]
#[ignore = "needs Intel's Unified Runtime loader: run it through tools/test-releases"]
fn every_call_of_intels_loader_reaches_the_function_of_its_name() {
    /// Zeroes for the registers, and for more of the stack than any call's arguments take.
    type WithZeroes = extern "C" fn(usize, usize, usize, usize, usize, usize, Stack) -> ur_result_t;
    #[repr(C)]
    struct Stack([usize; 32]);

    in_new_process("library::every_call_of_intels_loader_reaches_the_function_of_its_name", on_our_libraries, || {
        let release = std::env::var("INTEL_RELEASE").unwrap();
        let layout = layouts::LAYOUTS.iter().find(|layout| layout.releases.contains(&release.as_str())).unwrap();
        let loader = open("libur_loader.so.0", 0).unwrap();
        // A wait for no events succeeds, so that call gets a count of one for its null list.
        let first = |name: &str| usize::from(name == "urEventWait");
        // SAFETY: The C calling convention allows surplus arguments, and every call refuses or accepts zeroes.
        let call =
            |name: &str| unsafe { loader.get::<WithZeroes>(name) }.unwrap()(first(name), 0, 0, 0, 0, 0, Stack([0; 32]));
        assert_eq!(call("urLoaderInit"), UR_RESULT_SUCCESS);
        // SAFETY: These are the two functions' types, the results are writable, and the text is copied at once.
        let last_error = || unsafe {
            let (mut adapter, mut text) = (null_mut(), null());
            loader.get::<ur_pfnAdapterGet_t>("urAdapterGet").unwrap().unwrap()(1, &mut adapter, null_mut());
            let read = loader.get::<ur_pfnAdapterGetLastError_t>("urAdapterGetLastError").unwrap().unwrap();
            assert_eq!(read(adapter, &mut text, &mut 0), UR_RESULT_SUCCESS);
            CStr::from_ptr(text).to_string_lossy().into_owned()
        };

        for name in layout.calls().filter(|&name| name != "urAdapterGet") {
            let (code, error) = (call(name), last_error());
            let is_unknown_form = code == UR_RESULT_ERROR_UNSUPPORTED_FEATURE && error.starts_with("ur: ");
            let form = layout.slots().find(|form| form.split('_').next() == Some(name)).unwrap();
            let functions = functions_for([form, ""].into_iter());
            let is_ours = functions[0] != functions[1];
            assert!(
                if is_ours { error.starts_with(&format!("{name}: ")) } else { is_unknown_form },
                "{name} gave {error}"
            );
        }
    });
}

#[test]
#[ignore = "needs Intel's Unified Runtime loader: run it through tools/with-intel-runtime"]
fn intels_loader_can_unload_the_adapter_with_a_context_alive_and_load_it_again() {
    let name = "library::intels_loader_can_unload_the_adapter_with_a_context_alive_and_load_it_again";
    in_new_process(name, on_our_libraries, || {
        for _ in 0..3 {
            let loader = open("libur_loader.so.0", 0).unwrap();
            macro_rules! through_loader {
                ($table:ident . $slot:ident ( $($argument:expr),* )) => {{
                    let name = call_name((stringify!($table), stringify!($slot)));
                    let mut function = crate::tables::TABLES.$table.$slot;
                    assert!(function.is_some());
                    // SAFETY: The loader's function has the type of the slot that it is named after.
                    let code = unsafe {
                        function = *loader.get(name.as_str()).unwrap();
                        function.unwrap()($($argument),*)
                    };
                    assert_eq!(code, UR_RESULT_SUCCESS, "{name}");
                }};
            }
            // SAFETY: These are the two functions' types.
            let (init, tear_down) = unsafe {
                let init = loader.get::<extern "C" fn(u32, *mut c_void) -> ur_result_t>("urLoaderInit");
                (*init.unwrap(), *loader.get::<extern "C" fn() -> ur_result_t>("urLoaderTearDown").unwrap())
            };

            assert_eq!(init(0, null_mut()), UR_RESULT_SUCCESS);
            assert!(!work_on_the_first_device!(through_loader).is_null());
            assert_eq!(tear_down(), UR_RESULT_SUCCESS);
        }
    });
}
