//! Every variable: its names, what it accepts, and the setting that it changes.
//!
//! What a variable's `show` prints is accepted by its `read`, and gives the same setting.

use std::fmt::Display;
use std::path::PathBuf;

use size_text::Exact;

use super::values::{self, FREE_POLICIES, GROWTHS, Read, TRACE_DETAILS, UNLIMITED};
use super::{Config, CopyEngines, QueueSettings, ResidentOn, pool_string};

/// Far above any useful pool, and low enough that a mistyped value cannot exhaust memory.
pub(super) const MAX_EVENTS_PER_POOL: u32 = 1 << 20;

const SWITCH: &str = "0 or another integer, true or false, on or off, yes or no";
const SWITCH_OR_AUTO: &str = "0 or another integer, true or false, on or off, yes or no, or `auto`";
const LIMIT: &str = "a size with an optional K, M, G or T (powers of 1024), such as 512M or 1.5 GiB, or `unlimited`";
const THRESHOLD: &str = "a count, or a negative integer for never";
const BATCH: &str = "a number of commands, or 0 for automatic, optionally followed by `:start:max:step:early:full`";
const PATH: &str = "the path of a file, in UTF-8";
const NO_EFFECT: &str = "no effect";

pub(super) struct Variable {
    pub(super) name: &'static str,
    /// An older name, which counts if the newer one is unset.
    pub(super) alias: Option<&'static str>,
    pub(super) accepted: &'static str,
    pub(super) read: for<'a> fn(&mut Config, &'a str) -> Read<'a, ()>,
    /// The value in effect. `None` if the variable has no setting.
    pub(super) show: fn(&Config) -> Option<String>,
    /// What of a valid value has no effect. It is given the empty text if the variable is unset.
    pub(super) note: fn(&str) -> Option<&'static str>,
}

/// The part of a [`Variable`] that is mostly the same.
const PLAIN: Variable =
    Variable { name: "", alias: None, accepted: SWITCH, read: |_, _| Ok(()), show: |_| None, note: |_| None };

/// A variable that steers something which zectx does not have. Its value is still checked.
const IGNORED: Variable =
    Variable { read: |_, text| values::switch(text).map(drop), note: |_| Some(NO_EFFECT), ..PLAIN };

/// One of Intel's variables that also has a name from the time of the plugin interface.
macro_rules! aliased {
    ($suffix:literal, $rest:expr) => {
        Variable { name: concat!("UR_L0_", $suffix), alias: Some(concat!("SYCL_PI_LEVEL_ZERO_", $suffix)), ..$rest }
    };
}

/// A variable that reads into one field, and prints it.
macro_rules! field {
    ($part:ident . $field:ident, $accepted:expr, $read:expr, $show:expr) => {
        Variable {
            accepted: $accepted,
            read: |config, text| $read(text).map(|value| config.$part.$field = value),
            show: |config| Some($show(config.$part.$field.clone())),
            ..PLAIN
        }
    };
}

macro_rules! switch {
    ($part:ident . $field:ident) => {
        field!($part.$field, SWITCH, values::switch, show_switch)
    };
}

pub(super) const VARIABLES: &[Variable] = &[
    Variable { name: "ZECTX_BUDGET", ..field!(memory.budget, LIMIT, values::limit, show_limit) },
    Variable { name: "ZECTX_RELEASE_THRESHOLD", ..field!(memory.release_threshold, LIMIT, values::limit, show_limit) },
    Variable {
        name: "ZECTX_DECAY",
        ..field!(memory.decay, "a time with its unit, such as 500ms or 5s, or `never`", values::delay, show_delay)
    },
    Variable {
        name: "ZECTX_MEMORY_WAIT",
        ..field!(memory.memory_wait, "a time with its unit, such as 0s or 500ms", values::time, |time| show_delay(
            Some(time)
        ))
    },
    Variable {
        name: "ZECTX_GROWTH",
        accepted: "`plain` or `mapped`",
        read: |config, text| values::choice(text, &GROWTHS).map(|growth| config.memory.growth = growth),
        show: |config| GROWTHS.iter().find(|known| known.1 == config.memory.growth).map(|known| known.0.to_owned()),
        ..PLAIN
    },
    Variable {
        name: "ZECTX_FREE_POLICY",
        accepted: "`default`, `blocking` or `deferred`",
        read: |config, text| values::choice(text, &FREE_POLICIES).map(|policy| config.memory.free_policy = policy),
        show: |config| {
            FREE_POLICIES.iter().find(|known| known.1 == config.memory.free_policy).map(|known| known.0.to_owned())
        },
        ..PLAIN
    },
    Variable {
        name: "ZECTX_IPC_CACHE",
        ..field!(sharing.ipc_cache, "a count", |text| values::count(text, 0..=u32::MAX), |count: u32| count.to_string())
    },
    aliased!(
        "USM_ALLOCATOR",
        Variable {
            accepted: pool_string::ACCEPTED,
            read: |config, text| pool_string::read(&mut config.memory, text),
            show: |config| Some(pool_string::write(&config.memory)),
            ..PLAIN
        }
    ),
    aliased!(
        "DISABLE_USM_ALLOCATOR",
        Variable {
            // A 0 here does not undo a pool string that turns pooling off.
            read: |config, text| values::switch(text).map(|disabled| config.memory.pooling &= !disabled),
            show: |config| Some(show_switch(!config.memory.pooling)),
            ..PLAIN
        }
    ),
    aliased!(
        "USM_ALLOCATOR_TRACE",
        Variable {
            note: |text| (values::integer(text).ok()? > 1).then_some("levels above 1 have no effect"),
            ..field!(
                memory.print_pools,
                "0 to 3",
                |text| values::count(text, 0..=3).map(|level| level > 0),
                show_switch
            )
        }
    ),
    aliased!(
        "USM_RESIDENT",
        Variable {
            accepted: "three hexadecimal digits for host, shared and device memory, such as 0x002, or that number in \
                   decimal or octal",
            read: read_residency,
            show: show_residency,
            ..PLAIN
        }
    ),
    aliased!("TRACK_INDIRECT_ACCESS_MEMORY", switch!(memory.track_indirect_access)),
    Variable { name: "UR_L0_ENABLE_RELAXED_ALLOCATION_LIMITS", ..switch!(memory.relaxed_allocation_limits) },
    aliased!("EXPOSE_CSLICE_IN_AFFINITY_PARTITIONING", switch!(queues.slices_by_affinity)),
    aliased!(
        "USE_NATIVE_USM_MEMCPY2D",
        field!(memory.native_copy_2d, SWITCH, |text| values::level(text).map(|level| level > 0), show_switch)
    ),
    Variable {
        name: "UR_L0_MAX_NUMBER_OF_EVENTS_PER_EVENT_POOL",
        alias: Some("ZE_MAX_NUMBER_OF_EVENTS_PER_EVENT_POOL"),
        ..field!(queues.events_per_pool, "a count, or 0 for 256", read_events_per_pool, |count: u32| count.to_string())
    },
    aliased!(
        "DISABLE_EVENTS_CACHING",
        field!(queues.cache_events, SWITCH, |text| values::switch(text).map(|off| !off), |on: bool| show_switch(!on))
    ),
    aliased!(
        "USE_IMMEDIATE_COMMANDLISTS",
        Variable {
            note: |text| (values::integer(text).ok()? == 2).then_some("per-thread lists have no effect: 2 acts as 1"),
            ..field!(
                queues.immediate_lists,
                "0, 1 or 2, or `auto`",
                |text| values::unless_auto(text, |text| values::count(text, 0..=2).map(|mode| mode > 0)),
                show_unless_auto
            )
        }
    ),
    Variable { name: "UR_L0_V2_FORCE_BATCHED", ..switch!(queues.force_batched) },
    Variable { name: "UR_L0_USE_DRIVER_INORDER_LISTS", ..switch!(queues.in_order_lists) },
    Variable {
        name: "UR_L0_USE_DRIVER_COUNTER_BASED_EVENTS",
        ..field!(queues.counter_based_events, SWITCH_OR_AUTO, read_switch_or_auto, show_unless_auto)
    },
    Variable {
        name: "UR_L0_V2_FORCE_DISABLE_COPY_OFFLOAD",
        ..field!(
            queues.copy_offload,
            SWITCH_OR_AUTO,
            |text| read_switch_or_auto(text).map(|off| off.map(|off| !off)),
            |on: Option<bool>| show_unless_auto(on.map(|on| !on))
        )
    },
    aliased!(
        "COMMANDLISTS_CLEANUP_THRESHOLD",
        field!(queues.list_cleanup_threshold, THRESHOLD, read_threshold, show_unless_negative)
    ),
    aliased!(
        "IMMEDIATE_COMMANDLISTS_EVENT_CLEANUP_THRESHOLD",
        field!(queues.event_cleanup_threshold, THRESHOLD, read_threshold, show_unless_negative)
    ),
    aliased!(
        "BATCH_SIZE",
        Variable { note: batch_note, ..field!(queues.batch_size, BATCH, values::batch_size, show_batch_size) }
    ),
    aliased!(
        "COPY_BATCH_SIZE",
        Variable { note: batch_note, ..field!(queues.copy_batch_size, BATCH, values::batch_size, show_batch_size) }
    ),
    aliased!(
        "USE_COPY_ENGINE",
        field!(
            queues.copy_engines,
            "0 for none, another integer for all, `lo:hi` for a range of indices, or `auto`",
            values::copy_engines,
            show_copy_engines
        )
    ),
    aliased!("USE_COPY_ENGINE_FOR_IN_ORDER_QUEUE", switch!(queues.copy_engine_for_in_order)),
    aliased!("USE_COPY_ENGINE_FOR_FILL", switch!(queues.copy_engine_for_fill)),
    aliased!("USE_COPY_ENGINE_FOR_D2D_COPY", switch!(queues.copy_engine_for_device_copy)),
    aliased!(
        "USE_COMPUTE_ENGINE",
        field!(
            queues.compute_engine,
            "an index, or a negative integer for every engine in turn",
            values::count_unless_negative,
            show_unless_negative
        )
    ),
    aliased!("REUSE_DISCARDED_EVENTS", IGNORED),
    aliased!(
        "DEVICE_SCOPE_EVENTS",
        Variable { accepted: "0, 1 or 2", read: |_, text| values::count(text, 0..=2).map(drop), ..IGNORED }
    ),
    Variable { name: "UR_L0_OOQ_INTEGRATED_SIGNAL_EVENT", ..IGNORED },
    Variable { name: "ZECTX_TRACE", ..field!(recording.trace_file, PATH, read_path, show_path) },
    Variable {
        name: "ZECTX_TRACE_DETAIL",
        accepted: "`plain`, `stacks` or `python`",
        read: |config, text| values::choice(text, &TRACE_DETAILS).map(|detail| config.recording.trace_detail = detail),
        show: |config| {
            TRACE_DETAILS.iter().find(|known| known.1 == config.recording.trace_detail).map(|known| known.0.to_owned())
        },
        ..PLAIN
    },
    Variable { name: "ZECTX_TIMELINE", ..field!(recording.timeline_file, PATH, read_path, show_path) },
    Variable { name: "ZECTX_SUMMARY", ..switch!(recording.summary) },
];

fn read_residency<'a>(config: &mut Config, text: &'a str) -> Read<'a, ()> {
    let memory = &mut config.memory;
    [memory.host_residency, memory.shared_residency, memory.device_residency] = values::residency(text)?;
    Ok(())
}

fn show_residency(Config { memory, .. }: &Config) -> Option<String> {
    let digit = |residency| match residency {
        ResidentOn::Nothing => 0,
        ResidentOn::Owner => 1,
        ResidentOn::Peers => 2,
    };
    let [host, shared, device] = [memory.host_residency, memory.shared_residency, memory.device_residency].map(digit);
    Some(format!("0x{host}{shared}{device}"))
}

fn read_path(text: &str) -> Read<'_, Option<PathBuf>> {
    Ok(Some(text.into()))
}

fn show_path(path: Option<PathBuf>) -> String {
    path.unwrap_or_default().display().to_string()
}

fn read_events_per_pool(text: &str) -> Read<'_, u32> {
    values::count(text, 0..=MAX_EVENTS_PER_POOL).map(QueueSettings::usable_events_per_pool)
}

fn read_threshold(text: &str) -> Read<'_, Option<usize>> {
    values::integer(text).map(|threshold| usize::try_from(threshold).ok())
}

fn batch_note(text: &str) -> Option<&'static str> {
    if text.starts_with('-') {
        Some("a negative size has no effect")
    } else {
        text.contains(':').then_some("the tuning fields have no effect")
    }
}

fn read_switch_or_auto(text: &str) -> Read<'_, Option<bool>> {
    values::unless_auto(text, values::switch)
}

fn show_unless_auto(on: Option<bool>) -> String {
    on.map_or("auto".to_owned(), show_switch)
}

fn show_switch(on: bool) -> String {
    u8::from(on).to_string()
}

fn show_limit(limit: Option<usize>) -> String {
    limit.map_or(UNLIMITED.to_owned(), |size| Exact(size).to_string())
}

fn show_delay(delay: Option<std::time::Duration>) -> String {
    delay.map_or("never".to_owned(), |delay| humantime::format_duration(delay).to_string())
}

fn show_unless_negative(count: Option<impl Display>) -> String {
    count.map_or("-1".to_owned(), |count| count.to_string())
}

fn show_batch_size(size: Option<u32>) -> String {
    size.unwrap_or(0).to_string()
}

fn show_copy_engines(engines: CopyEngines) -> String {
    match engines {
        CopyEngines::Default => "auto".to_owned(),
        CopyEngines::None => "0".to_owned(),
        all if all == CopyEngines::ALL => "1".to_owned(),
        CopyEngines::Range(range) => format!("{}:{}", range.start(), range.end()),
    }
}
