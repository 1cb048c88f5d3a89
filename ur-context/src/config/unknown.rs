//! Warns of variables that look like settings and are none: misspelt ones, and those of Intel's adapters that we lack.

use std::ffi::OsString;

use super::variables::VARIABLES;
use crate::messages;

const PREFIXES: [&str; 3] = ["ZECTX_", "UR_L0_", "SYCL_PI_LEVEL_ZERO_"];
/// How the variables of the software driver, the command and the tests begin, and one that the command sets for Intel's
/// idle adapter.
const READ_ELSEWHERE: [&str; 6] = [
    "ZECTX_SOFT_",
    "ZECTX_SYSFS",
    "ZECTX_TEST_",
    "ZECTX_CUDA_TEST_",
    "ZECTX_FAULTS",
    "UR_L0_ENABLE_SYSMAN_ENV_DEFAULT",
];
/// The most letters by which a name may be off and still be taken for a slip.
const MAX_SLIPS: usize = 2;

/// Writes a line to standard error for each, since a program on the adapter has no other way to hear of it.
pub(super) fn warn(variables: impl Iterator<Item = (OsString, OsString)>) {
    let set = variables.filter(|(_, value)| !value.to_string_lossy().trim().is_empty());
    for line in set.filter_map(|(name, _)| warning(&name.to_string_lossy())) {
        messages::announce(format_args!("warning: {line}"));
    }
}

fn warning(name: &str) -> Option<String> {
    let capitals = name.to_ascii_uppercase();
    let settings = || VARIABLES.iter().flat_map(|variable| [Some(variable.name), variable.alias]).flatten();
    let known = || settings().chain([messages::LEVEL_VARIABLE]);
    let is_ours = PREFIXES.iter().any(|prefix| capitals.starts_with(prefix));
    if !is_ours || READ_ELSEWHERE.iter().any(|prefix| name.starts_with(prefix)) || known().any(|known| known == name) {
        return None;
    }
    let nearest = known().map(|known| (strsim::osa_distance(&capitals, known), known)).min();
    let advice = match nearest.filter(|&(slips, _)| slips <= MAX_SLIPS) {
        Some((_, meant)) => format!("did you mean {meant}?"),
        None => "`zectx config` lists those that it has".into(),
    };
    Some(format!("{} is not a setting of zectx, and is ignored; {advice}", name.escape_debug()))
}
