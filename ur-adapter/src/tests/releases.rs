//! Made-up loaders of each release, and the calls that only older releases make.

use std::collections::BTreeSet;

use ur_sys::layouts::*;

use super::buffers::{buffer_of, take};
use super::kernels::{built_program, kernel_of};
use super::library::open;
use super::*;
use crate::release::{DISPATCH, MOST_SLOTS};
use crate::tables::*;

const COMPILER: &str = "Intel(R) oneAPI DPC++/C++ Compiler";

fn layout(release: &str) -> &'static Layout {
    LAYOUTS.iter().find(|layout| layout.releases.contains(&release)).unwrap()
}

/// C source that bears the mark of a loader with these calls.
fn exporting<'a>(calls: impl Iterator<Item = &'a str>) -> String {
    calls.chain(["urLoaderInit"]).map(|name| format!("void {name}(void) {{}}\n")).collect()
}

fn built_by(version: &str) -> String {
    format!("#ident \"{COMPILER} {version} ({version}.20260101)\"\n")
}

/// Asks for each table at its position, from a library with this mark, until one is refused. Gives the slots.
fn load(mark: &str, tables: &[(&str, usize)]) -> (ur_result_t, Vec<usize>) {
    let folder = tempfile::tempdir().unwrap();
    let (source, library) = (folder.path().join("loader.c"), folder.path().join("loader.so"));
    let ask = "int ask(int (*getter)(unsigned, void *), void *table) { return getter(12, table); }\n";
    std::fs::write(&source, format!("{mark}{ask}")).unwrap();
    assert!(Command::new("cc").args(["-shared", "-fPIC", "-o"]).arg(&library).arg(&source).status().unwrap().success());

    let (library, mut slots) = (open(&library, 0).unwrap(), vec![0_usize; MOST_SLOTS]);
    let mut codes = tables.iter().map(|&(name, position)| {
        let (_, getter) = GETTERS.iter().find(|(known, _)| *known == name).unwrap();
        // SAFETY: That is the function's type, and there is room for any table.
        unsafe {
            let ask = library.get::<unsafe extern "C" fn(Getter, *mut usize) -> ur_result_t>("ask").unwrap();
            ask(*getter, slots.as_mut_ptr().add(position))
        }
    });
    (codes.find(|&code| code != UR_RESULT_SUCCESS).unwrap_or(UR_RESULT_SUCCESS), slots)
}

/// The tables in the order in which Intel's loaders ask for them.
fn tables_of(layout: &Layout) -> Vec<(&'static str, usize)> {
    let names: BTreeSet<&str> = layout.tables.iter().map(|table| table.name).collect();
    let ours = names.into_iter().filter(|name| GETTERS.iter().any(|(known, _)| known == name));
    ours.map(|name| (name, layout.position(name).unwrap().start)).collect()
}

/// Runs `body` in a new process for each case, since a process keeps its release. Gives what each printed.
fn for_each_case(test: &str, cases: usize, body: impl Fn(usize)) -> Vec<String> {
    const CASE: &str = "ZECTX_TEST_CASE";
    let run = |case: usize| {
        let body = || body(std::env::var(CASE).unwrap().parse().unwrap());
        in_new_process(&format!("releases::{test}"), |command| _ = command.env(CASE, case.to_string()), body)
    };
    (0..cases).map_while(run).map(|output| String::from_utf8_lossy(&output.stderr).into_owned()).collect()
}

#[test]
fn each_release_gets_its_own_layout_by_either_mark_or_by_addresses_alone() {
    for_each_case("each_release_gets_its_own_layout_by_either_mark_or_by_addresses_alone", 3 * LAYOUTS.len(), |case| {
        let layout = &LAYOUTS[case / 3];
        let marks = [exporting(layout.calls()), built_by(layout.releases[0]), String::new()];

        let (code, slots) = load(&marks[case % 3], &tables_of(layout));

        let count = layout.slots().count();
        let slot = |form| slots[layout.slots().position(|known| known == form).unwrap()];
        assert_eq!(code, UR_RESULT_SUCCESS, "{}", last_error().0);
        assert_eq!(slot("urQueueFinish"), TABLES.Queue.pfnFinish.unwrap() as usize);
        assert_eq!(slot("urDeviceGetGlobalTimestamps"), TABLES.Device.pfnGetGlobalTimestamps.unwrap() as usize);
        assert!(slots[..count].iter().all(|&slot| slot != 0) && slots[count..].iter().all(|&slot| slot == 0));
        // SAFETY: The table has that many slots, and nothing writes to it any more.
        assert_eq!(unsafe { &*(&raw const DISPATCH).cast::<[usize; MOST_SLOTS]>() }[..], slots);
    });
}

#[test]
fn an_unknown_release_is_refused_with_the_known_ones_before_anything_is_written() {
    let test = "an_unknown_release_is_refused_with_the_known_ones_before_anything_is_written";
    let newest = layout("2026.2.1");
    let told = for_each_case(test, 3, |case| {
        let with_one_more = exporting(newest.calls().chain(["urQueueNovelExp"]));
        let marks = [with_one_more, built_by("2099.0.0"), built_by("2025.2.1")];

        // The adapter's table is not the first that 2025.2 asks for.
        let (code, slots) = load(&marks[case], &tables_of(newest)[case / 2..]);

        assert_eq!((code, slots), (UR_RESULT_ERROR_UNSUPPORTED_VERSION, vec![0; MOST_SLOTS]));
    });

    for (told, cause) in told.iter().zip(["urQueueNovelExp", "2099.0.0", "2025.2.1"]) {
        let known = LAYOUTS.iter().flat_map(|layout| layout.releases);
        assert!(known.chain([&cause, &"loader.so"]).all(|part| told.contains(part)), "{told}");
    }
}

#[test]
fn a_table_in_an_unknown_place_is_not_written() {
    for_each_case("a_table_in_an_unknown_place_is_not_written", 4, |case| {
        let mut tables = tables_of(layout("2026.2.1"));
        let moved = [1, 5][case % 2];
        tables[moved].1 += 20;

        let (code, slots) = load(&[built_by("2026.2.9"), String::new()][case / 2], &tables);

        assert_eq!((code, slots[tables[moved].1]), (UR_RESULT_ERROR_UNSUPPORTED_VERSION, 0));
        assert!(last_error().0.contains(tables[moved].0), "{}", last_error().0);
    });
}

#[test]
fn a_process_keeps_to_one_release() {
    for_each_case("a_process_keeps_to_one_release", 1, |_| {
        let [old, new] = ["2025.3.2", "2026.2.1"].map(|release| tables_of(layout(release)));

        let codes = [&old, &old, &new].map(|tables| load("", tables).0);

        assert_eq!(codes, [UR_RESULT_SUCCESS, UR_RESULT_SUCCESS, UR_RESULT_ERROR_UNSUPPORTED_VERSION]);
        assert!(last_error().0.contains("already runs 2025.3.2"), "{}", last_error().0);
    });
}

#[test]
fn a_device_query_has_the_number_of_the_callers_release() {
    for_each_case("a_device_query_has_the_number_of_the_callers_release", 2, |case| {
        let (release, answer_size) = [("2026.1.2", size_of::<u32>()), ("2026.2.1", size_of::<usize>())][case];
        load("", &tables_of(layout(release)));

        // It is the count of stacks in the one, and the most work-groups in the other.
        let size: usize = make!(Device.pfnGetInfo(Bed::new().device, 133, 0, null_mut()));

        assert_eq!(size, answer_size);
    });
}

#[test]
fn the_layouts_are_those_of_the_listed_releases() {
    let listed = std::fs::read_to_string("../ur-sys/releases.txt").unwrap();
    let generated: BTreeSet<&str> = LAYOUTS.iter().flat_map(|layout| layout.releases).copied().collect();

    assert_eq!(generated, listed.lines().filter_map(|row| row.split(' ').next()).collect());
    assert!(LAYOUTS.iter().all(|layout| layout.tables[0] == LAYOUTS[0].tables[0]));
}

/// Calls a form that the bindings' release lacks.
macro_rules! older {
    ($form:ident ( $($argument:expr),* )) => {{
        let function = functions_for([stringify!($form)].into_iter())[0];
        // SAFETY: The function has its form's type, and tests pass live handles and valid pointers.
        unsafe { std::mem::transmute::<*mut (), $form>(function).unwrap()($($argument),*) }
    }};
}

fn launch(queue: ur_queue_handle_t, kernel: ur_kernel_handle_t, items: usize, property: u32) -> ur_result_t {
    let list =
        ur_kernel_launch_property_t { id: property, value: ur_kernel_launch_property_value_t { cooperative: 0 } };
    older!(urEnqueueKernelLaunch_2025_3_2(queue, kernel, 1, null(), &items, &items, 1, &list, 0, null(), null_mut()))
}

#[test]
fn arguments_that_are_set_one_by_one_are_copied_and_last_until_they_are_set_again() {
    let bed = Bed::new();
    let (queue, block) = (bed.queue(), bed.device_block(16));
    let [scale, reverse] = [c"scale", c"reverse_groups"].map(|name| kernel_of(built_program(&bed), name));
    ok!(Enqueue.pfnUSMMemcpy(queue, true, block, [1_u32, 2, 3, 4].as_ptr().cast(), 16, 0, null(), null_mut()));
    let set_factor =
        |factor: u32| older!(urKernelSetArgValue_2025_3_2(scale, 1, 4, null(), (&raw const factor).cast()));

    let codes = [
        set_factor(2),
        older!(urKernelSetArgPointer_2025_3_2(scale, 0, null(), block)),
        launch(queue, scale, 4, UR_KERNEL_LAUNCH_PROPERTY_ID_IGNORE),
        set_factor(5),
        launch(queue, scale, 4, UR_KERNEL_LAUNCH_PROPERTY_ID_COOPERATIVE),
        older!(urKernelSetArgPointer_2025_3_2(reverse, 0, null(), block)),
        older!(urKernelSetArgLocal_2025_3_2(reverse, 1, 16, null())),
        older!(urEnqueueKernelLaunch_2026_0_0(queue, reverse, 1, null(), &4, &4, null(), 0, null(), null_mut())),
    ];

    assert_eq!(codes, [UR_RESULT_SUCCESS; 8]);
    assert_eq!(read::<u32>(queue, block, 4), [40, 30, 20, 10]);
    assert_eq!(
        older!(urKernelSetArgLocal_2025_3_2(scale, 2, 4, null())),
        UR_RESULT_ERROR_INVALID_KERNEL_ARGUMENT_INDEX
    );
    assert_eq!(
        launch(queue, scale, 4, UR_KERNEL_LAUNCH_PROPERTY_ID_CLUSTER_DIMENSION),
        UR_RESULT_ERROR_UNSUPPORTED_FEATURE
    );
    assert_eq!(
        older!(urKernelSetArgSampler_2025_3_2(scale, 0, null(), null_mut())),
        UR_RESULT_ERROR_UNSUPPORTED_FEATURE
    );
    [scale, reverse].into_iter().for_each(|kernel| ok!(Kernel.pfnRelease(kernel)));
}

#[test]
fn a_buffer_that_is_set_as_an_argument_migrates_and_is_not_kept() {
    let bed = Bed::with(SoftOptions::new().devices(2));
    let queues = [bed.queue(), bed.queue_on(bed.devices[1], 0)];
    let kernel = kernel_of(built_program(&bed), c"add_one");
    let buffer = buffer_of(&bed, UR_MEM_FLAG_ALLOC_COPY_HOST_POINTER, &mut [10, 0, 0, 0]);
    assert_eq!(older!(urKernelSetArgMemObj_2025_3_2(kernel, 0, null(), buffer)), UR_RESULT_SUCCESS);

    assert_eq!(queues.map(|queue| launch(queue, kernel, 1, 0)), [UR_RESULT_SUCCESS; 2]);

    assert_eq!(take(queues[0], buffer), [12, 0, 0, 0]);
    assert_eq!(launch(queues[0], kernel, 1, 0), UR_RESULT_ERROR_INVALID_MEM_OBJECT);
    ok!(Kernel.pfnRelease(kernel));
}
