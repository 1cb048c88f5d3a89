//! Intel's cards on the software driver: their identities, and each quirk beside the same card without it.

use std::ffi::{c_char, c_void};
use std::ptr::{null, null_mut};
use std::time::{Duration, Instant};
use std::{fs, mem, thread};

use level_zero_sys::*;
use zectx_drivers::{Card, Peers, Quirk, Release, Rule, SoftOptions};

use crate::rig::*;

const GIB: usize = 1 << 30;
const COPY_ENGINES: u32 = 1;

fn on(card: Card) -> SoftOptions {
    SoftOptions::new().card(card)
}

/// What `observe` sees with the quirk, and then without it.
fn with_and_without<T>(options: SoftOptions, quirk: Quirk, observe: impl Fn(&Rig) -> T) -> [T; 2] {
    [options.clone(), options.without_quirk(quirk)].map(|options| observe(&Rig::with(options)))
}

/// Asserts that `provoke` is a breach of this rule with the quirk, and none without it.
#[track_caller]
fn assert_breach_needs(options: SoftOptions, quirk: Quirk, rule: Rule, provoke: impl Fn(&Rig)) {
    let rules = with_and_without(options, quirk, |rig| {
        provoke(rig);
        rig.driver.take_breaches().iter().map(|breach| breach.rule).collect::<Vec<_>>()
    });
    assert_eq!(rules, [vec![rule], vec![]]);
}

impl Rig {
    fn in_order_on(&self, device: ze_device_handle_t, ordinal: u32, flags: u32) -> List {
        get!(self, zeCommandListCreateImmediate(self.context, device, &queue_desc(ordinal, IN_ORDER | flags)))
    }

    fn timed_counter(&self) -> Event {
        let stype = ZE_STRUCTURE_TYPE_COUNTER_BASED_EVENT_POOL_EXP_DESC;
        let counter = tagged!(ze_event_pool_counter_based_exp_desc_t, stype, flags: 1);
        let pool = self.pool(VISIBLE | ZE_EVENT_POOL_FLAG_KERNEL_TIMESTAMP, (&raw const counter).cast());
        get!(self, zeEventCreate(pool, &event_desc(0, ZE_EVENT_SCOPE_FLAG_HOST)))
    }

    /// Makes the list wait, and gives the event that lets it go on.
    fn stall(&self, list: List) -> Event {
        let event = self.event();
        self.fill(list, self.on_device(8), 0, NO_EVENT, &[event]);
        event
    }

    /// Whether `call` returns only after the event is signalled.
    fn blocks_until(&self, event: Event, call: impl FnOnce()) -> bool {
        let (event, (returned, has_returned)) = (event.addr(), std::sync::mpsc::channel::<()>());
        thread::scope(|scope| {
            let releaser = scope.spawn(move || {
                let blocked = has_returned.recv_timeout(Duration::from_millis(500)).is_err();
                ok!(self, zeEventHostSignal(event as Event));
                blocked
            });
            call();
            let _ = returned.send(());
            releaser.join().unwrap()
        })
    }

    fn version_text(&self) -> Option<String> {
        type GetText = unsafe extern "C" fn(ze_driver_handle_t, *mut c_char, *mut usize) -> ze_result_t;
        let (driver, name, mut address) = (self.linked.handle(), c"zeIntelGetDriverVersionString", null_mut());
        status!(self, zeDriverGetExtensionFunctionAddress(driver, name.as_ptr(), &mut address));
        // SAFETY: The address is null or that of a function of this type, and the text has the room that it asks for.
        unsafe {
            let (get_text, mut size) = (mem::transmute::<*mut c_void, Option<GetText>>(address)?, 0);
            get_text(driver, null_mut(), &mut size);
            let mut text = vec![0u8; size];
            get_text(driver, text.as_mut_ptr().cast(), &mut size);
            String::from_utf8(text).ok()
        }
    }
}

#[test]
fn a_cut_down_card_rounds_its_sub_slices_up_and_has_the_true_count_in_the_extension() {
    let rig = Rig::with(on(Card::B570));
    let mut eus = tagged!(ze_eu_count_ext_t, ZE_STRUCTURE_TYPE_EU_COUNT_EXT);
    let mut core = tagged!(ze_device_properties_t, ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES, pNext: (&raw mut eus).cast());

    ok!(rig, zeDeviceGetProperties(rig.device, &mut core));

    assert_eq!((core.vendorId, core.deviceId), (0x8086, 0xe20c));
    assert_eq!((core.numSlices * core.numSubslicesPerSlice * core.numEUsPerSubslice, eus.numTotalEUs), (160, 144));
}

#[test]
fn a_release_shows_only_in_the_version_text_and_the_api_version() {
    for (release, text, minor) in [(Release::V25_35, "1.6.35096", 6), (Release::V26_27, "1.15.39122", 15)] {
        let rig = Rig::with(on(Card::A770).release(release));
        let properties: ze_driver_properties_t = get!(rig, zeDriverGetProperties(rig.linked.handle()));
        let api: u32 = get!(rig, zeDriverGetApiVersion(rig.linked.handle()));

        assert_eq!(rig.version_text().as_deref(), Some(text));
        assert_eq!((properties.driverVersion >> 16, api), (0x0103, 1 << 16 | minor));
        rig.finish(rig.immediate(IN_ORDER));
    }
    assert_eq!(Rig::new().version_text(), None);
}

#[test]
fn a_list_that_waits_holds_back_later_work_of_its_engine_only() {
    let finished = with_and_without(on(Card::Max1100), Quirk::SharedEngines, |rig| {
        let lists = [0, 0, COPY_ENGINES].map(|ordinal| rig.in_order_on(rig.device, ordinal, 0));
        let (events, stalled) = (lists.map(|_| rig.event()), rig.immediate(0));
        rig.fill(lists[0], rig.on_device(8), 1, events[0], &[]);
        let resume = rig.stall(stalled);
        (1..3).for_each(|index| rig.fill(lists[index], rig.on_device(8), 1, events[index], &[]));

        let finished = events.map(|event| rig.is_signalled(event));
        rig.finish(lists[0]);
        ok!(rig, zeEventHostSignal(resume));
        rig.finish(lists[1]);
        finished
    });

    assert_eq!(finished, [[true, false, true], [true; 3]]);
}

#[test]
fn a_wait_of_no_time_on_a_signalled_counter_drains_the_engine_and_a_query_does_not() {
    let blocked = with_and_without(on(Card::A770), Quirk::CounterWaitDrains, |rig| {
        let counter = rig.counter(1);
        rig.fill(rig.immediate(IN_ORDER), rig.on_device(8), 1, counter, &[]);
        let resume = rig.stall(rig.immediate(0));
        assert!(rig.is_signalled(counter));
        rig.blocks_until(resume, || ok!(rig, zeEventHostSynchronize(counter, 0)))
    });

    assert_eq!(blocked, [true, false]);
}

#[test]
fn a_small_upload_waits_inside_its_append_and_a_large_one_does_not() {
    let blocked = [4 * MIB, 4 * MIB + 1].map(|size| {
        let rig = Rig::with(on(Card::A770));
        let (list, memory, mut heap) = (rig.immediate(IN_ORDER), rig.on_device(size), vec![7u8; size]);
        let upload = || assert_eq!(rig.copy(list, memory, heap.as_mut_ptr().cast(), size), ZE_RESULT_SUCCESS);
        let blocked = rig.blocks_until(rig.stall(list), upload);
        rig.finish(list);
        assert_eq!(rig.byte(memory.wrapping_byte_add(size - 1)), 7);
        blocked
    });

    assert_eq!(blocked, [true, false]);
}

#[test]
fn battlemage_waits_inside_a_download_and_not_inside_an_upload() {
    let blocked = [true, false].map(|downloads| {
        let rig = Rig::with(on(Card::B580));
        let (list, memory, mut bytes) = (rig.immediate(IN_ORDER), rig.on_device(8), [0u8; 8]);
        let heap: Memory = bytes.as_mut_ptr().cast();
        let (to, from) = if downloads { (heap, memory) } else { (memory, heap) };
        let blocked = rig.blocks_until(rig.stall(list), || assert_eq!(rig.copy(list, to, from, 8), ZE_RESULT_SUCCESS));
        rig.finish(list);
        blocked
    });

    assert_eq!(blocked, [true, false]);
}

#[test]
fn a_copy_engine_may_not_wait_for_a_counter_that_flushed_nothing() {
    assert_breach_needs(on(Card::A770), Quirk::CounterFlushesNothing, Rule::Scopes, |rig| {
        let [compute, copy] = [0, COPY_ENGINES].map(|ordinal| rig.in_order_on(rig.device, ordinal, 0));
        let (of_fill, of_barrier) = (rig.counter(1), rig.counter(1));
        rig.fill(compute, rig.on_device(8), 1, of_fill, &[]);
        rig.barrier(compute, of_barrier, &[]);
        rig.barrier(copy, NO_EVENT, &[of_barrier, of_fill]);
    });
}

#[test]
fn a_counter_with_timestamps_is_not_reused_under_a_waiter_nor_awaited_by_another_card() {
    for (waiter, reused, rule) in [(0, true, Rule::Events), (1, false, Rule::Ownership)] {
        assert_breach_needs(on(Card::B580).devices(2).peers(Peers::All), Quirk::TimedCounterIsRecycled, rule, |rig| {
            let (list, counter, memory) = (rig.immediate(IN_ORDER), rig.timed_counter(), rig.on_device(8));
            rig.fill(list, memory, 1, counter, &[]);
            rig.barrier(rig.in_order_on(rig.driver.device(waiter), COPY_ENGINES, 0), NO_EVENT, &[counter]);
            rig.fill(list, memory, 2, if reused { counter } else { NO_EVENT }, &[]);
        });
    }
}

#[test]
fn an_append_may_not_overlap_a_wait_on_its_list() {
    assert_breach_needs(on(Card::B580), Quirk::ListWaitExcludesAppends, Rule::Threads, |rig| {
        let list = rig.immediate(IN_ORDER);
        let (resume, address) = (rig.stall(list), list.addr());
        thread::scope(|scope| {
            scope.spawn(|| rig.finish(address as List));
            rig.driver.wait_until_blocked(1);
            rig.fill(list, rig.on_device(8), 1, NO_EVENT, &[]);
            ok!(rig, zeEventHostSignal(resume));
        });
    });
}

#[test]
fn a_hang_shows_only_in_the_devices_status_and_in_a_long_wait() {
    let rig = Rig::new();
    let (list, event) = (rig.immediate(0), rig.event());
    rig.driver.hang_device();
    rig.fill(list, rig.on_device(8), 1, event, &[]);

    assert_eq!(status!(rig, zeEventHostSynchronize(event, 1_000)), ZE_RESULT_NOT_READY);
    let start = Instant::now();
    assert_eq!(status!(rig, zeCommandListHostSynchronize(list, FOREVER)), ZE_RESULT_ERROR_DEVICE_LOST);
    assert!(start.elapsed() >= Duration::from_millis(500));
    assert_eq!(status!(rig, zeEventQueryStatus(event)), ZE_RESULT_NOT_READY);
    assert_eq!(status!(rig, zeDeviceGetStatus(rig.device)), ZE_RESULT_ERROR_DEVICE_LOST);
    ok!(rig, zeCommandListDestroy(list));
}

#[test]
fn a_kernels_text_appears_at_a_wait_on_its_list_and_not_at_a_later_event() {
    let seen = with_and_without(on(Card::B580), Quirk::LateKernelOutput, |rig| {
        let (output, list, later) = (rig.driver.capture_kernel_output(), rig.immediate(IN_ORDER), rig.event());
        let desc = tagged!(ze_kernel_desc_t, ZE_STRUCTURE_TYPE_KERNEL_DESC, pKernelName: c"say".as_ptr());
        let kernel = get!(rig, zeKernelCreate(rig.module(&[]), &desc));
        rig.set(kernel, 0, u32::from(b'a'));
        rig.launch(list, kernel, [2, 1]);
        rig.barrier(list, later, &[]);

        ok!(rig, zeEventHostSynchronize(later, FOREVER));
        let at_the_event = output.take();
        rig.finish(list);
        [at_the_event, output.take()]
    });

    assert_eq!(seen, [["", "a\na\n"], ["a\na\n", ""]]);
}

#[test]
fn the_counter_of_a_barrier_that_starts_a_regular_list_is_complete_at_once() {
    let complete = with_and_without(on(Card::B580), Quirk::FirstBarrierIsDropped, |rig| {
        let (list, counters) = (rig.regular(ZE_COMMAND_LIST_FLAG_IN_ORDER), [rig.counter(2), rig.counter(2)]);
        rig.barrier(list, counters[0], &[]);
        rig.fill(list, rig.on_device(8), 1, NO_EVENT, &[]);
        rig.barrier(list, counters[1], &[]);
        counters.map(|counter| rig.is_signalled(counter))
    });

    assert_eq!(complete, [[true, false], [false, false]]);
}

#[test]
fn a_region_copy_past_4_gib_lands_4_gib_early_on_a_copy_engine_and_under_offload() {
    let offload = ZE_COMMAND_QUEUE_FLAG_COPY_OFFLOAD_HINT;
    for (ordinal, flags, lands_at) in [(COPY_ENGINES, 0, 0), (0, offload, 0), (0, 0, 4 * GIB)] {
        let rig = Rig::with(on(Card::B580));
        let (list, memory, source) = (rig.in_order_on(rig.device, ordinal, flags), rig.on_device(5 * GIB), [7u8; 8]);
        let region = ze_copy_region_t { width: 4, height: 2, ..Default::default() };
        let (to, from) = (memory.wrapping_byte_add(4 * GIB), source.as_ptr().cast());

        ok!(
            rig,
            zeCommandListAppendMemoryCopyRegion(list, to, &region, 4, 0, from, &region, 4, 0, NO_EVENT, 0, null_mut())
        );
        rig.finish(list);

        assert_eq!(rig.read::<u8>(memory.wrapping_byte_add(lands_at), 8), source);
    }
}

#[test]
fn a_regular_list_takes_the_copy_offload_hint() {
    let rig = Rig::new();
    rig.regular(ZE_COMMAND_LIST_FLAG_IN_ORDER | ZE_COMMAND_LIST_FLAG_COPY_OFFLOAD_HINT);
    assert!(rig.driver.lists()[0].copy_offload);
}

#[test]
fn a_kernel_needs_a_build_flag_for_an_allocation_of_over_4_gib() {
    assert_breach_needs(on(Card::A770).max_allocation(8 << 30), Quirk::NarrowKernelAddresses, Rule::Kernels, |rig| {
        let (bytes, flag) = (rig.driver.test_module().bytes, c"-O2 -ze-opt-greater-than-4GB-buffer-required");
        let wide = tagged!(ze_module_desc_t, ZE_STRUCTURE_TYPE_MODULE_DESC,
            format: ZE_MODULE_FORMAT_NATIVE, inputSize: bytes.len(), pInputModule: bytes.as_ptr(), pBuildFlags: flag.as_ptr());
        let (mut modules, large) = ([rig.module(&[]); 2], rig.on_device(4 * GIB + 1));
        ok!(rig, zeModuleCreate(rig.context, rig.device, &wide, &mut modules[1], null_mut()));
        modules.into_iter().for_each(|module| rig.run(rig.kernel(module, c"add_one", large), [1, 1]));
        rig.run(rig.kernel(modules[0], c"add_one", rig.on_device(4 * GIB)), [1, 1]);
    });
}

#[test]
fn a_small_allocations_descriptor_covers_its_pool_until_a_neighbour_is_freed() {
    let sizes = with_and_without(on(Card::B580), Quirk::PooledAllocations, |rig| {
        let [neighbour, memory] = [(); 2].map(|()| rig.on_device(MIB));
        let handle = get!(rig, zeMemGetIpcHandle(rig.context, memory));
        let number: u64 = get!(rig, zeMemGetFileDescriptorFromIpcHandleExp(rig.context, handle));
        let file = || fs::metadata(format!("/proc/self/fd/{number}")).ok();
        let identity = |file: Option<fs::Metadata>| file.map(|file| std::os::unix::fs::MetadataExt::ino(&file));
        let before = file();
        rig.free(neighbour);
        (before.as_ref().unwrap().len() as usize, identity(file()) == identity(before))
    });

    assert_eq!(sizes, [(16 * MIB, false), (MIB, true)]);
}

#[test]
fn a_host_allocation_is_no_larger_than_the_first_devices_largest() {
    let results = with_and_without(on(Card::A770), Quirk::HostAllocationLimit, |rig| {
        status!(rig, zeMemAllocHost(rig.context, &host_desc(), 4 * GIB, 0, &mut null_mut()))
    });

    assert_eq!(results, [ZE_RESULT_ERROR_UNSUPPORTED_SIZE, ZE_RESULT_SUCCESS]);
}

#[test]
fn physical_memory_is_mapped_at_one_place_at_a_time() {
    assert_breach_needs(on(Card::B580), Quirk::SingleMapping, Rule::Sharing, |rig| {
        let range: Memory = get!(rig, zeVirtualMemReserve(rig.context, null(), 4 * MIB));
        let physical = rig.physical(2 * MIB);
        for offset in [0, 2 * MIB] {
            rig.map(range.wrapping_byte_add(offset), 2 * MIB, physical);
        }
    });
}

#[test]
fn a_card_takes_what_intels_adapters_do() {
    let rig = Rig::with(on(Card::Max1550));
    let (list, memory, event) = (rig.immediate(0), rig.on_device(512), rig.event());
    let pattern: Vec<u8> = (0..=255).collect();

    assert_eq!(rig.try_fill(list, memory, &pattern, 512, NO_EVENT, &[]), ZE_RESULT_SUCCESS);
    rig.finish(list);
    assert_eq!(rig.read::<u8>(memory, 512), pattern.repeat(2));
    for device in [rig.device, rig.driver.sub_device(0, 1)] {
        let mut modules = 0;
        ok!(rig, zesDeviceEnumMemoryModules(device, &mut modules, null_mut()));
        assert_eq!(modules, 4);
    }
    ok!(rig, zeContextDestroy(rig.context));
    ok!(rig, zeEventDestroy(event));
    ok!(rig, zeCommandListDestroy(list));
}

#[test]
fn a_release_of_2026_launches_a_kernel_with_its_arguments_in_one_call() {
    let results = [Release::V25_35, Release::V26_09].map(|release| {
        let rig = Rig::with(on(Card::B580).release(release));
        let (list, mut data, mut local) = (rig.immediate(0), rig.on_host(8), 8usize);
        // SAFETY: The memory is the host's, and has eight bytes.
        unsafe { data.cast::<[u32; 2]>().write([1, 2]) };
        let kernel = rig.kernel(rig.module(&[]), c"reverse_groups", null_mut());
        let mut arguments: [*mut c_void; 2] = [(&raw mut data).cast(), (&raw mut local).cast()];
        let groups = ze_group_count_t { groupCountX: 1, groupCountY: 1, groupCountZ: 1 };
        let (size, values) = (ze_group_size_t { groupSizeX: 2, groupSizeY: 1, groupSizeZ: 1 }, arguments.as_mut_ptr());

        let result = status!(
            rig,
            zeCommandListAppendLaunchKernelWithArguments(
                list,
                kernel,
                groups,
                size,
                values,
                null(),
                NO_EVENT,
                0,
                null_mut()
            )
        );
        rig.finish(list);
        (result, rig.read::<u32>(data, 2))
    });

    assert_eq!(results, [(ZE_RESULT_ERROR_UNSUPPORTED_FEATURE, vec![1, 2]), (ZE_RESULT_SUCCESS, vec![2, 1])]);
}
