//! Sets the software driver up from environment variables.
//!
//! An empty variable counts as unset, and spaces and letter case are forgiven. Anything else that is not understood,
//! an unknown `ZECTX_SOFT_` name included, is an error.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use level_zero_sys::*;
use zectx_checked::Monitor;

use crate::soft::assemble;
use crate::{Card, EngineGroup, Hierarchy, OpenError, Peers, Profile, Release, SoftBackend, SoftOptions, Sysman};

const PREFIX: &str = "ZECTX_SOFT_";

/// A value, or a description of those that are allowed.
type Parsed<T> = Result<T, String>;

/// What a variable does: change the options, or steer the driver once it exists.
enum Effect {
    Sets(fn(SoftOptions, &str) -> Parsed<SoftOptions>),
    Steers(fn(&Monitor, &str) -> Parsed<()>),
}

use Effect::{Sets, Steers};

/// Apart from Level Zero's own, each option's variable is its method's name in capitals. They take effect in this
/// order, so the others override the card's figures.
const VARIABLES: &[(&str, Effect)] = &[
    ("ZECTX_SOFT_CARD", Sets(|options, text| Ok(options.card(named(text, Card::ALL, Card::name)?)))),
    ("ZECTX_SOFT_RELEASE", Sets(|options, text| Ok(options.release(named(text, Release::ALL, Release::name)?)))),
    ("ZE_AFFINITY_MASK", Sets(|options, text| Ok(options.affinity_mask(text)))),
    ("ZE_FLAT_DEVICE_HIERARCHY", Sets(|options, text| Ok(options.hierarchy(choice(text, HIERARCHIES)?)))),
    ("ZECTX_SOFT_DEVICES", Sets(|options, text| Ok(options.devices(number(text)?)))),
    ("ZECTX_SOFT_TILES", Sets(|options, text| Ok(options.tiles(number(text)?)))),
    ("ZECTX_SOFT_ENGINE_GROUPS", Sets(|options, text| Ok(options.engine_groups(list(text, engine_group)?)))),
    ("ZECTX_SOFT_PEERS", Sets(|options, text| Ok(options.peers(peers(text)?)))),
    ("ZECTX_SOFT_SPIRV", Sets(|options, text| Ok(options.spirv(switch(text)?)))),
    ("ZECTX_SOFT_SPIRV_CACHE", Sets(|options, text| Ok(options.spirv_cache(spirv_cache(text))))),
    ("ZECTX_SOFT_INTEGRATED", Sets(|options, text| Ok(options.integrated(switch(text)?)))),
    ("ZECTX_SOFT_PROFILE", Sets(|options, text| Ok(options.profile(choice(text, PROFILES)?)))),
    ("ZECTX_SOFT_CAPACITY", Sets(|options, text| Ok(options.capacity(size(text)?)))),
    ("ZECTX_SOFT_HOST_CAPACITY", Sets(|options, text| Ok(options.host_capacity(size(text)?)))),
    ("ZECTX_SOFT_MAX_ALLOCATION", Sets(|options, text| Ok(options.max_allocation(size(text)?)))),
    ("ZECTX_SOFT_USED_BY_OTHERS", Sets(|options, text| Ok(options.used_by_others(size(text)?)))),
    ("ZECTX_SOFT_OVERCOMMIT", Sets(|options, text| Ok(options.overcommit(switch(text)?)))),
    ("ZECTX_SOFT_SYSMAN", Sets(|options, text| Ok(options.sysman(choice(text, SYSMAN)?)))),
    ("ZECTX_SOFT_RESET_DEFECT", Sets(|options, text| Ok(options.reset_defect(switch(text)?)))),
    ("ZECTX_SOFT_PACK_SMALL_ALLOCATIONS", Sets(|options, text| Ok(options.pack_small_allocations(switch(text)?)))),
    ("ZECTX_SOFT_RANDOM_DELAYS", Sets(|options, text| Ok(options.random_delays(number(text)?, LONGEST_DELAY)))),
    ("ZECTX_SOFT_CORRUPT", Sets(|options, text| Ok(options.corrupt(number(text)?)))),
    ("ZECTX_SOFT_HANG", Sets(|options, text| Ok(options.hang(number(text)?)))),
    (
        "ZECTX_SOFT_SLOW",
        Sets(|options, text| {
            let (card, delay) = text.split_once(':').ok_or("a card and microseconds, such as 1:500")?;
            Ok(options.slow(number(card)?, Duration::from_micros(number(delay)?)))
        }),
    ),
    (
        "ZECTX_SOFT_DETECT_RACES",
        Steers(|monitor, text| {
            switch(text).map(|on| {
                if on {
                    monitor.detect_races()
                }
            })
        }),
    ),
    ("ZECTX_SOFT_FAIL", Steers(|monitor, text| list(text, |entry| fail(monitor, entry)).map(drop))),
    ("ZECTX_SOFT_LOSE_DEVICE_AT", Steers(|monitor, text| ordinal(text).map(|nth| monitor.lose_device_at(nth)))),
];

const LONGEST_DELAY: Duration = Duration::from_micros(200);

const HIERARCHIES: &[(&str, Hierarchy)] =
    &[("FLAT", Hierarchy::Flat), ("COMBINED", Hierarchy::Combined), ("COMPOSITE", Hierarchy::Composite)];

const PROFILES: &[(&str, Profile)] = &[("current", Profile::Current), ("old", Profile::Old)];

const SYSMAN: &[(&str, Sysman)] = &[
    ("truthful", Sysman::Truthful),
    ("absent", Sysman::Absent),
    ("all_free", Sysman::AllFree),
    ("no_modules", Sysman::NoModules),
    ("denied", Sysman::Denied),
    ("partly_denied", Sysman::PartlyDenied),
    ("more_free_than_total", Sysman::MoreFreeThanTotal),
];

const RESULTS: &[(&str, ze_result_t)] = &[
    ("out_of_device_memory", ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY),
    ("out_of_host_memory", ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY),
    ("device_lost", ZE_RESULT_ERROR_DEVICE_LOST),
    ("uninitialized", ZE_RESULT_ERROR_UNINITIALIZED),
    ("unsupported_feature", ZE_RESULT_ERROR_UNSUPPORTED_FEATURE),
    ("unknown", ZE_RESULT_ERROR_UNKNOWN),
];

/// Starts the software driver as the `ZECTX_SOFT_*` variables, `ZE_AFFINITY_MASK` and `ZE_FLAT_DEVICE_HIERARCHY`
/// describe it. It prints each breach to standard error.
///
/// # Errors
///
/// A variable is unknown or has a bad value.
pub fn soft_backend_from_env() -> Result<Arc<SoftBackend>, OpenError> {
    from_variables(variables())
}

/// The options of the card that `ZECTX_SOFT_CARD` and `ZECTX_SOFT_RELEASE` name, in the hierarchy that
/// `ZE_FLAT_DEVICE_HIERARCHY` names, or the defaults if there is no card. No other variable counts.
///
/// # Errors
///
/// One of the three has a bad value.
pub fn soft_card_from_env() -> Result<SoftOptions, OpenError> {
    const NAMES: [&str; 3] = ["ZECTX_SOFT_CARD", "ZECTX_SOFT_RELEASE", "ZE_FLAT_DEVICE_HIERARCHY"];
    let mut settings = known_settings(variables().filter(|(name, _)| NAMES.contains(&name.as_str())))?;
    if !settings.iter().any(|(name, ..)| name.starts_with(PREFIX)) {
        settings.clear();
    }
    apply(SoftOptions::new(), &settings)
}

fn variables() -> impl Iterator<Item = (String, String)> {
    let text = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
    std::env::vars_os().map(move |(name, value)| (text(name), text(value)))
}

/// A variable's name, value and effect.
type Setting = (&'static str, String, &'static Effect);

/// The variables that are ours, in the order in which they take effect.
fn known_settings(variables: impl Iterator<Item = (String, String)>) -> Result<Vec<Setting>, OpenError> {
    let mut given: BTreeMap<_, _> = variables.filter(|(_, value)| !value.trim().is_empty()).collect();
    let take = |(name, effect): &'static (&str, Effect)| Some((*name, given.remove(*name)?.trim().to_owned(), effect));
    let settings = VARIABLES.iter().filter_map(take).collect();
    let Some(name) = given.keys().find(|name| name.starts_with(PREFIX)) else { return Ok(settings) };
    let known: Vec<_> = VARIABLES.iter().filter_map(|(name, _)| name.strip_prefix(PREFIX)).collect();
    Err(OpenError(format!("{name} is unknown; after {PREFIX} may come {}", known.join(", "))))
}

fn bad(name: &str, value: &str, allowed: String) -> OpenError {
    OpenError(format!("{name}={value}: expected {allowed}"))
}

fn apply(mut options: SoftOptions, settings: &[Setting]) -> Result<SoftOptions, OpenError> {
    for (name, value, effect) in settings {
        if let Sets(set) = effect {
            options = set(options, value).map_err(|allowed| bad(name, value, allowed))?;
        }
    }
    Ok(options)
}

fn from_variables(variables: impl Iterator<Item = (String, String)>) -> Result<Arc<SoftBackend>, OpenError> {
    let settings = known_settings(variables)?;
    let options = apply(SoftOptions::new().hierarchy(Hierarchy::Flat).spirv_cache(spirv_cache("on")), &settings)?;
    let (_, backend) = assemble(options).map_err(|invalid| {
        let prefix = if invalid.option == "affinity_mask" { "ZE_" } else { PREFIX };
        OpenError(format!("{prefix}{} {}", invalid.option.to_uppercase(), invalid.problem))
    })?;
    backend.monitor().print_breaches();
    for (name, value, effect) in &settings {
        if let Steers(steer) = effect {
            steer(backend.monitor(), value).map_err(|allowed| bad(name, value, allowed))?;
        }
    }
    Ok(backend)
}

fn number<T: std::str::FromStr>(text: &str) -> Parsed<T> {
    text.trim().parse().map_err(|_| "a whole number that is not negative or huge".into())
}

fn ordinal(text: &str) -> Parsed<u64> {
    number(text).ok().filter(|nth| *nth > 0).ok_or("a call's number, counted from 1".into())
}

fn size(text: &str) -> Parsed<u64> {
    let size = size_text::parse_size(text).map(|size| size as u64);
    size.map_err(|error| format!("a size such as 4096, 512M or 1.5 GiB, but {}", error.problem()))
}

fn choice<T: Copy>(text: &str, choices: &[(&str, T)]) -> Parsed<T> {
    let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(&text.trim().replace('-', "_")));
    let names = || choices.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ");
    found.map(|(_, value)| *value).ok_or_else(|| format!("one of {}", names()))
}

fn named<T: Copy>(text: &str, all: &[T], name: fn(T) -> &'static str) -> Parsed<T> {
    choice(text, &all.iter().map(|&value| (name(value), value)).collect::<Vec<_>>())
}

fn switch(text: &str) -> Parsed<bool> {
    let (on, off) =
        (["1", "true", "on", "yes"].map(|name| (name, true)), ["0", "false", "off", "no"].map(|name| (name, false)));
    choice(text, &[on, off].concat())
}

/// A folder, or a switch for the one in the user's cache.
fn spirv_cache(text: &str) -> Option<PathBuf> {
    let Ok(on) = switch(text) else { return std::path::absolute(text).ok() };
    let named = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
    on.then_some(named.or_else(|| Some(std::env::home_dir()?.join(".cache")))?.join("zectx/spirv"))
}

fn list<T>(text: &str, entry: impl Fn(&str) -> Parsed<T>) -> Parsed<Vec<T>> {
    text.split([',', ';']).map(str::trim).filter(|part| !part.is_empty()).map(entry).collect()
}

fn engine_group(text: &str) -> Parsed<EngineGroup> {
    let (kind, engines) = text.split_once(':').ok_or("groups such as compute:4,copy:1")?;
    let computes = choice(kind, &[("compute", true), ("copy", false)])?;
    number(engines).map(if computes { EngineGroup::compute } else { EngineGroup::copy })
}

fn peers(text: &str) -> Parsed<Peers> {
    let pair = |text: &str| {
        let cards = text.split_once('-').and_then(|(a, b)| number(a).ok().zip(number(b).ok()));
        cards.ok_or("all, none, or pairs of cards such as 0-1,2-3".into())
    };
    match choice(text, &[("all", true), ("none", false)]) {
        Ok(all) => Ok(if all { Peers::All } else { Peers::None }),
        Err(_) => list(text, pair).map(Peers::Pairs),
    }
}

/// Plans one `CALL:N[:RESULT]`.
fn fail(monitor: &Monitor, text: &str) -> Parsed<()> {
    let (call, nth, result) = match text.split(':').map(str::trim).collect::<Vec<_>>()[..] {
        [call, nth] => (call, nth, ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY),
        [call, nth, result] => (call, nth, choice(result, RESULTS)?),
        _ => return Err("CALL:N or CALL:N:RESULT, such as zeMemAllocDevice:3".into()),
    };
    match zectx_front::CALLS.iter().find(|name| name.eq_ignore_ascii_case(call)) {
        Some(name) => monitor.fail_call(name, ordinal(nth)?, result),
        None if call.eq_ignore_ascii_case("any") => monitor.fail_any_call(ordinal(nth)?, result),
        None => return Err(format!("the name of a Level Zero call, or any, in place of {call}")),
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use zectx_front::{Backend, Error};

    use super::*;

    fn start(variables: &[(&str, &str)]) -> Result<Arc<SoftBackend>, OpenError> {
        from_variables(variables.iter().map(|&(name, value)| (name.into(), value.into())))
    }

    #[test]
    fn values_may_be_typed_as_people_do() {
        for capacity in ["1536M", "1536MB", " 1.5g ", "1.5 GiB", "1610612736"] {
            let backend = start(&[
                ("ZECTX_SOFT_CAPACITY", capacity),
                ("ZECTX_SOFT_DEVICES", " 3"),
                ("ZECTX_SOFT_TILES", ""),
                ("ZECTX_SOFT_PEERS", "0 - 2;"),
                ("ZE_FLAT_DEVICE_HIERARCHY", "composite"),
            ]);

            let backend = backend.unwrap();
            let first = &backend.info().devices[0];
            assert_eq!((backend.info().listed.len(), first.memory_size, &first.peers[..]), (3, 1536 << 20, &[2][..]));
        }
    }

    #[test]
    fn other_variables_override_the_card_wherever_they_stand() {
        let backend = start(&[("ZECTX_SOFT_CAPACITY", "2G"), ("ZECTX_SOFT_CARD", " Max1550")]).unwrap();

        let tiles: Vec<_> = backend.info().devices.iter().map(|tile| (tile.device_id, tile.memory_size)).collect();

        assert_eq!(tiles, [(0x0bd5, 1 << 30); 2]);
    }

    #[test]
    fn a_bad_value_is_an_error_that_names_its_variable() {
        for (name, value) in [
            ("ZECTX_SOFT_CAPACITY", "-1"),
            ("ZECTX_SOFT_CAPACITY", "12Q"),
            ("ZECTX_SOFT_CAPACITY", "G"),
            ("ZECTX_SOFT_CAPACITY", "0"),
            ("ZECTX_SOFT_HOST_CAPACITY", "99999999999999999999G"),
            ("ZECTX_SOFT_CARD", "a750"),
            ("ZECTX_SOFT_RELEASE", "26.27"),
            ("ZECTX_SOFT_DEVICES", "65"),
            ("ZECTX_SOFT_DEVICE", "1"),
            ("ZECTX_SOFT_TILES", "0"),
            ("ZECTX_SOFT_PEERS", "0-1"),
            ("ZECTX_SOFT_ENGINE_GROUPS", "copy:2"),
            ("ZECTX_SOFT_FAIL", "zeMemAloc:1"),
            ("ZECTX_SOFT_LOSE_DEVICE_AT", "0"),
            ("ZE_AFFINITY_MASK", "1"),
            ("ZE_FLAT_DEVICE_HIERARCHY", "round"),
        ] {
            let error = start(&[(name, value)]).err().expect(name).to_string();
            assert!(error.starts_with(name), "{error}");
        }
    }

    #[test]
    fn faults_strike_at_the_calls_that_they_name() {
        let backend = start(&[("ZECTX_SOFT_FAIL", "zeEventCreate:2:unknown, any:1")]).unwrap();

        let results = [(); 3].map(|()| backend.enter("zeEventCreate"));

        assert_eq!(results, [Err(Error::OUT_OF_DEVICE_MEMORY), Err(Error::UNKNOWN), Ok(())]);
    }
}
