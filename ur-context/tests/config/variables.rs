use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use proptest::prelude::*;
use ur_context::{
    Config, Context, CopyEngines, ErrorKind, FreePolicy, MemoryKind, ResidentOn, SettingSource, TraceDetail,
};
use zectx_testkit::{SoftOptions, TestBed};

use crate::restart::{is_restarted_as, restart, run_to_success};
use crate::{refusal, setting, with};

/// A value for each variable that has an effect, with the typed way to say the same.
fn examples() -> Vec<(&'static str, &'static str, Config)> {
    let new = Config::default;
    let everywhere =
        new().with_residency(MemoryKind::Host, ResidentOn::Owner).with_residency(MemoryKind::Shared, ResidentOn::Peers);
    vec![
        ("ZECTX_BUDGET", "1.5 GiB", new().with_budget(3 << 29)),
        ("ZECTX_RELEASE_THRESHOLD", "0", new().with_release_threshold(0)),
        ("ZECTX_DECAY", "250MS", new().with_decay(Duration::from_millis(250))),
        ("ZECTX_DECAY", "0", new().with_decay(Duration::ZERO)),
        ("ZECTX_DECAY", "Never", new().with_decay(None)),
        ("ZECTX_MEMORY_WAIT", "30 s", new().with_memory_wait(Duration::from_secs(30))),
        ("ZECTX_GROWTH", " Mapped", new().with_growth(ur_context::Growth::Mapped)),
        ("ZECTX_FREE_POLICY", "Blocking", new().with_free_policy(FreePolicy::Blocking)),
        ("ZECTX_FREE_POLICY", "deferred", new().with_free_policy(FreePolicy::Deferred)),
        ("ZECTX_TRACE", "My Trace.csv", new().with_trace_file(Some("My Trace.csv".into()))),
        ("ZECTX_TRACE_DETAIL", "Python", new().with_trace_detail(TraceDetail::Python)),
        ("ZECTX_TIMELINE", "run.json", new().with_timeline_file(Some("run.json".into()))),
        ("ZECTX_SUMMARY", "on", new().with_summary(true)),
        ("ZECTX_IPC_CACHE", "0", new().with_ipc_cache(0)),
        ("UR_L0_USM_ALLOCATOR", "1;8M", new().with_idle_limit(8 << 20)),
        ("UR_L0_DISABLE_USM_ALLOCATOR", "TRUE", new().with_pooling(false)),
        ("UR_L0_USM_ALLOCATOR_TRACE", "3", new().with_pool_report(true)),
        ("UR_L0_USM_RESIDENT", "0x121", everywhere),
        ("UR_L0_USM_RESIDENT", "0", new().with_residency(MemoryKind::Device, ResidentOn::Nothing)),
        ("UR_L0_TRACK_INDIRECT_ACCESS_MEMORY", "-1", new().with_indirect_access_tracking(true)),
        ("UR_L0_ENABLE_RELAXED_ALLOCATION_LIMITS", "1", new().with_relaxed_allocation_limits(true)),
        ("UR_L0_EXPOSE_CSLICE_IN_AFFINITY_PARTITIONING", "1", new().with_slices_by_affinity(true)),
        ("UR_L0_USE_NATIVE_USM_MEMCPY2D", "2", new().with_native_copy_2d(true)),
        ("UR_L0_MAX_NUMBER_OF_EVENTS_PER_EVENT_POOL", "8", new().with_events_per_pool(8)),
        ("UR_L0_DISABLE_EVENTS_CACHING", "on", new().with_event_caching(false)),
        ("UR_L0_USE_IMMEDIATE_COMMANDLISTS", "0", new().with_immediate_lists(false)),
        ("UR_L0_V2_FORCE_BATCHED", "1", new().with_force_batched(true)),
        ("UR_L0_USE_DRIVER_INORDER_LISTS", "0", new().with_in_order_lists(false)),
        ("UR_L0_USE_DRIVER_COUNTER_BASED_EVENTS", "no", new().with_counter_based_events(false)),
        ("UR_L0_V2_FORCE_DISABLE_COPY_OFFLOAD", "1", new().with_copy_offload(false)),
        ("UR_L0_COMMANDLISTS_CLEANUP_THRESHOLD", "-5", new().with_list_cleanup_threshold(None)),
        ("UR_L0_IMMEDIATE_COMMANDLISTS_EVENT_CLEANUP_THRESHOLD", "0", new().with_event_cleanup_threshold(0)),
        ("UR_L0_BATCH_SIZE", "16", new().with_batch_size(16)),
        ("UR_L0_COPY_BATCH_SIZE", "2", new().with_copy_batch_size(2)),
        ("UR_L0_USE_COPY_ENGINE", "0", new().with_copy_engines(CopyEngines::None)),
        ("UR_L0_USE_COPY_ENGINE", "7", new().with_copy_engines(CopyEngines::ALL)),
        ("UR_L0_USE_COPY_ENGINE", "1 : 3", new().with_copy_engines(CopyEngines::Range(1..=3))),
        ("UR_L0_USE_COPY_ENGINE_FOR_IN_ORDER_QUEUE", "0", new().with_copy_engine_for_in_order(false)),
        ("UR_L0_USE_COPY_ENGINE_FOR_FILL", "1", new().with_copy_engine_for_fill(true)),
        ("UR_L0_USE_COPY_ENGINE_FOR_D2D_COPY", "1", new().with_copy_engine_for_device_copy(true)),
        ("UR_L0_USE_COMPUTE_ENGINE", "-1", new().with_compute_engine(None)),
        ("UR_L0_USE_COMPUTE_ENGINE", "2", new().with_compute_engine(2)),
    ]
}

fn described_as_variables(config: &Config) -> Config {
    Config::from_vars(config.describe().into_iter().map(|setting| (setting.name, setting.value))).unwrap()
}

#[test]
fn each_variable_changes_its_own_setting_under_either_name() {
    for (name, value, expected) in examples() {
        assert_ne!(expected, Config::default(), "{name}");
        for used in [name].into_iter().chain(setting(&expected, name).alias) {
            let config = with(used, &format!(" {value}\t"));
            assert_eq!(config, expected, "{used}={value}");
            assert_eq!(setting(&config, name).source, SettingSource::Variable(used));
        }
        assert_eq!(setting(&expected, name).source, SettingSource::Program);
        assert_eq!(described_as_variables(&expected), expected, "{name}");
    }
}

#[test]
fn a_variable_either_has_an_effect_or_says_that_it_has_none() {
    for listed in Config::default().describe() {
        let has_effect = examples().iter().any(|example| example.0 == listed.name);
        assert_eq!(listed.note.is_some_and(|note| note.starts_with("no effect")), !has_effect, "{}", listed.name);
        assert_eq!(listed.source, SettingSource::Default);
        if !has_effect {
            let config = with(listed.name, "1");
            assert_eq!((setting(&config, listed.name).value.as_str(), &config), ("1", &Config::default()));
        }
    }
}

#[test]
fn a_part_of_a_value_that_has_no_effect_is_noted() {
    let cases = [
        ("UR_L0_BATCH_SIZE", "0:4:64:1:3:8", "0"),
        ("UR_L0_COPY_BATCH_SIZE", "-1", "0"),
        ("UR_L0_USE_IMMEDIATE_COMMANDLISTS", "2", "1"),
        ("UR_L0_USM_ALLOCATOR_TRACE", "2", "1"),
    ];
    for (name, value, in_effect) in cases {
        let (noted, plain) = (setting(&with(name, value), name), setting(&with(name, in_effect), name));
        assert!(noted.note.is_some_and(|note| note.contains("no effect")), "{name}");
        assert_eq!((noted.value, plain.note), (plain.value, None));
    }
}

#[test]
fn the_newer_name_wins_unless_it_is_blank() {
    let both =
        |newer| Config::from_vars([("UR_L0_BATCH_SIZE", newer), ("SYCL_PI_LEVEL_ZERO_BATCH_SIZE", "9")]).unwrap();
    assert_eq!(both("3"), Config::default().with_batch_size(3));
    assert_eq!(both(" "), Config::default().with_batch_size(9));
}

#[test]
fn either_variable_turns_pooling_off_and_is_named_as_the_source() {
    let off = Config::from_vars([("UR_L0_USM_ALLOCATOR", "0"), ("UR_L0_DISABLE_USM_ALLOCATOR", "0")]).unwrap();
    assert_eq!(off, Config::default().with_pooling(false));
    assert_eq!(with("UR_L0_DISABLE_USM_ALLOCATOR", "0"), Config::default());
    let pool_string = setting(&with("UR_L0_DISABLE_USM_ALLOCATOR", "1"), "UR_L0_USM_ALLOCATOR");
    assert_eq!(pool_string.source, SettingSource::Variable("UR_L0_DISABLE_USM_ALLOCATOR"));
}

#[test]
fn residency_is_hexadecimal_decimal_or_octal_and_other_digits_mean_nowhere() {
    for text in ["0x102", "0X102", "258", "0402", "0x1f2"] {
        assert_eq!(setting(&with("UR_L0_USM_RESIDENT", text), "UR_L0_USM_RESIDENT").value, "0x102", "{text}");
    }
}

#[test]
fn zero_events_per_pool_means_the_default() {
    assert_eq!(with("ZE_MAX_NUMBER_OF_EVENTS_PER_EVENT_POOL", "0"), Config::default());
}

#[test]
fn junk_is_an_error_that_names_the_variable_the_value_and_what_is_accepted() {
    let takes_any_path = |name| ["ZECTX_TRACE", "ZECTX_TIMELINE"].contains(&name);
    for listed in Config::default().describe().into_iter().filter(|listed| !takes_any_path(listed.name)) {
        for name in [listed.name].into_iter().chain(listed.alias) {
            for value in ["abc", "12Q", "99999999999999999999G", "G", "1 2"] {
                let message = refusal(name, value).to_string();
                assert!(
                    message.starts_with(&format!("{name}=\"{value}\"")) && message.contains("accepts"),
                    "{message}"
                );
            }
        }
    }
}

#[test]
fn a_number_out_of_range_is_refused_at_its_place() {
    let cases = [
        ("ZECTX_BUDGET", "-1", 1),
        ("ZECTX_DECAY", "5", 1),
        ("UR_L0_MAX_NUMBER_OF_EVENTS_PER_EVENT_POOL", "  -1", 3),
        ("UR_L0_MAX_NUMBER_OF_EVENTS_PER_EVENT_POOL", "4000000000", 1),
        ("UR_L0_USM_RESIDENT", "0x1000", 1),
        ("UR_L0_USM_RESIDENT", "09", 1),
        ("UR_L0_USE_IMMEDIATE_COMMANDLISTS", "3", 1),
        ("UR_L0_DEVICE_SCOPE_EVENTS", "3", 1),
        ("UR_L0_USE_COPY_ENGINE", "3:1", 3),
        ("UR_L0_BATCH_SIZE", "0:4:x", 5),
        ("UR_L0_BATCH_SIZE", "0:1:2:3:4:5:6", 13),
    ];
    for (name, value, position) in cases {
        assert_eq!(refusal(name, value).position, position, "{name}={value}");
    }
}

#[test]
fn bytes_that_are_not_utf8_matter_only_in_our_variables() {
    let junk = OsStr::from_bytes(b"\xff");
    assert_eq!(Config::from_vars([(junk, junk)]).unwrap(), Config::default());
    assert!(Config::from_vars([("ZECTX_TRACE", junk)]).unwrap_err().to_string().contains("UTF-8"));
}

#[test]
fn a_bad_variable_in_the_environment_fails_context_creation() {
    let test = || {
        let bed = TestBed::soft(SoftOptions::new());
        let error = Context::new(bed.devices()).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
        assert!(error.to_string().contains("ZECTX_BUDGET=\"12Q\""), "{error}");
        assert_eq!(bed.monitor().calls_to("zeContextCreate"), 0);
    };
    if is_restarted_as("child") {
        return test();
    }
    run_to_success([restart(&test, "child").env("ZECTX_BUDGET", "12Q").spawn().unwrap()]);
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn what_any_variable_accepts_reads_back_from_its_description(
        which: prop::sample::Index,
        value in "(-|0x)?[0-9]{1,11}( ?[kms]|:[0-9]{0,2})?|\\PC{0,6}",
    ) {
        if let Ok(config) = Config::from_vars([(which.get(&Config::default().describe()).name, value)]) {
            prop_assert_eq!(described_as_variables(&config), config);
        }
    }
}
