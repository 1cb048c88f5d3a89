//! Lists of devices as people type them: `0,1.0` is device 0, and sub-device 0 of device 1. `0-3` is a range.
//!
//! This module imports nothing from the rest of the program, so that a fuzz target can include it by path.

use std::collections::HashSet;
use std::fmt;
use std::str::FromStr;

/// The most devices that ranges may expand a list to.
const MAX_RANGE: usize = 4096;

/// A device by its position, counted from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct DeviceId {
    pub(crate) device: u32,
    pub(crate) sub_device: Option<u32>,
}

impl fmt::Display for DeviceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.sub_device {
            Some(sub_device) => write!(f, "{}.{sub_device}", self.device),
            None => write!(f, "{}", self.device),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum DeviceList {
    /// Every top-level device.
    All,
    /// At least one device, and none twice.
    Some(Vec<DeviceId>),
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Error {
    #[error("{0:?} is not a device; give `all`, or DEVICE and DEVICE.SUBDEVICE numbers, such as 0,1.0 or 0-3")]
    Syntax(String),
    #[error("{0:?} is not a range; it rises over at most {MAX_RANGE} devices, as in 0-3, or within one, as in 1.0-1.3")]
    Range(String),
    #[error("device {0} is listed twice")]
    Repeated(DeviceId),
}

impl FromStr for DeviceId {
    type Err = Error;

    fn from_str(entry: &str) -> Result<Self, Error> {
        let number = |text: &str| {
            text.parse().ok().filter(|_| !text.starts_with('+')).ok_or_else(|| Error::Syntax(entry.to_owned()))
        };
        Ok(match entry.split_once('.') {
            Some((device, sub_device)) => Self { device: number(device)?, sub_device: Some(number(sub_device)?) },
            None => Self { device: number(entry)?, sub_device: None },
        })
    }
}

impl FromStr for DeviceList {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        if text.trim().eq_ignore_ascii_case("all") {
            return Ok(Self::All);
        }
        let tight = text.split(['-', '–']).map(str::trim).collect::<Vec<_>>().join("-");
        let mut ids = Vec::new();
        for entry in tight.split(|c: char| c == ',' || c == ';' || c.is_whitespace()).filter(|entry| !entry.is_empty())
        {
            match entry.split_once('-').filter(|(first, last)| !first.is_empty() && !last.is_empty()) {
                Some((first, last)) => {
                    let range = range(first.parse()?, last.parse()?, MAX_RANGE.saturating_sub(ids.len()));
                    ids.extend(range.ok_or_else(|| Error::Range(entry.to_owned()))?);
                }
                None => ids.push(entry.parse()?),
            }
        }
        let mut seen = HashSet::new();
        match ids.iter().find(|&&id| !seen.insert(id)) {
            Some(&id) => Err(Error::Repeated(id)),
            None if ids.is_empty() => Err(Error::Syntax(text.to_owned())),
            None => Ok(Self::Some(ids)),
        }
    }
}

/// The devices from `first` to `last`, if there are from 1 to `limit` of them.
fn range(first: DeviceId, last: DeviceId, limit: usize) -> Option<Vec<DeviceId>> {
    let numbers = |from: u32, to: u32| ((to.checked_sub(from)? as usize) < limit).then_some(from..=to);
    Some(match (first.sub_device, last.sub_device) {
        (None, None) => numbers(first.device, last.device)?.map(|device| DeviceId { device, ..first }).collect(),
        (Some(from), Some(to)) if first.device == last.device => {
            numbers(from, to)?.map(|tile| DeviceId { sub_device: Some(tile), ..first }).collect()
        }
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn junk_is_refused_and_never_read_as_device_0() {
        for text in ["", " , ", "gpu", "-1", "+1", "0.", ".0", "0.-1", "0.0.0", "1x", "0-", "4294967296", "0,all"] {
            assert!(matches!(text.parse::<DeviceList>(), Err(Error::Syntax(_))), "{text:?}");
        }
    }

    #[test]
    fn a_range_stands_for_its_devices() {
        for (text, meaning) in [("0-3", "0,1,2,3"), ("5, 1 - 2", "5,1,2"), ("1.0–1.2,2-2", "1.0,1.1,1.2,2")] {
            assert_eq!(text.parse::<DeviceList>().unwrap(), meaning.parse().unwrap());
        }
        for text in ["3-0", "0-1.1", "0.0-1.1", "0-4294967295", "0-4000,5000-9000"] {
            assert!(matches!(text.parse::<DeviceList>(), Err(Error::Range(_))), "{text:?}");
        }
    }

    #[test]
    fn a_repeated_device_is_refused() {
        assert_eq!("1.0,0,1.0".parse::<DeviceList>().unwrap_err().to_string(), "device 1.0 is listed twice");
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..Default::default()
        })]

        #[test]
        fn a_list_of_any_length_reads_back_however_it_is_spaced(
            entries in prop::collection::btree_set((any::<u32>(), any::<Option<u32>>()), 1..40),
            gap in prop::sample::select(vec![",", ", ", " ", ";", " , "]),
        ) {
            let ids: Vec<_> = entries.into_iter().map(|(device, sub_device)| DeviceId { device, sub_device }).collect();
            let text: String = ids.iter().map(|id| format!("{id}{gap}")).collect();
            prop_assert_eq!(text.parse(), Ok(DeviceList::Some(ids)));
        }
    }
}
