//! Which engine a lane runs on. Groups differ between devices, even between tiles, so each device is asked itself.

use super::options::Engine;
use crate::config::{CopyEngines, QueueSettings};
use crate::{Device, Error, Result};

/// One engine of a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct EngineId {
    pub(crate) ordinal: u32,
    pub(crate) index: u32,
    pub(crate) computes: bool,
    pub(crate) max_fill_pattern: usize,
}

impl EngineId {
    /// The device's compute engines, or else those that only copy.
    fn all(device: &Device, computes: bool) -> impl Iterator<Item = Self> + Clone {
        let groups = device.queue_groups().iter().filter(move |group| group.compute == computes);
        groups.filter(|group| group.compute || group.copy).flat_map(move |group| {
            let (ordinal, max_fill_pattern) = (group.ordinal, group.max_fill_pattern);
            (0..group.engines).map(move |index| Self { ordinal, index, computes, max_fill_pattern })
        })
    }

    fn nth(device: &Device, computes: bool, index: u32, argument: &'static str) -> Result<Self> {
        Self::all(device, computes).nth(index as usize).ok_or_else(|| {
            let (kind, count) = (if computes { "compute" } else { "copy" }, Self::all(device, computes).count());
            Error::invalid(argument, format!("there is no {kind} engine {index}: \"{}\" has {count}", device.name()))
        })
    }

    /// The engine of a queue's own lanes. `turn` spreads lanes over the compute engines, if the settings say so.
    pub(crate) fn home(device: &Device, engine: Engine, settings: &QueueSettings, turn: u64) -> Result<Self> {
        match (engine, device.compute_slice_index(), settings.compute_engine) {
            (Engine::Copy(index), ..) => Self::nth(device, false, index, "engine"),
            (Engine::Compute(1..), Some(_), _) => Err(Error::invalid("engine", "a compute slice has only engine 0")),
            (_, Some(index), _) | (Engine::Compute(index), ..) => Self::nth(device, true, index, "engine"),
            (Engine::Default, None, Some(index)) => Self::nth(device, true, index, "UR_L0_USE_COMPUTE_ENGINE"),
            (Engine::Default, None, None) => {
                let count = Self::all(device, true).count().max(1) as u64;
                Self::nth(device, true, (turn % count) as u32, "engine")
            }
        }
    }

    /// The first engine of a group.
    pub(crate) fn in_group(device: &Device, ordinal: u32) -> Option<Self> {
        Self::all(device, true).chain(Self::all(device, false)).find(|engine| engine.ordinal == ordinal)
    }

    /// One of the copy engines that the settings allow, if there is any.
    pub(crate) fn for_copies(device: &Device, settings: &QueueSettings, immediate: bool, turn: u64) -> Option<Self> {
        let allowed = match &settings.copy_engines {
            CopyEngines::None => return None,
            CopyEngines::Default if immediate => 0..=0,
            CopyEngines::Default => 0..=u32::MAX,
            CopyEngines::Range(range) => range.clone(),
        };
        let mut engines = (0..).zip(Self::all(device, false)).filter(|(index, _)| allowed.contains(index));
        let chosen = turn.checked_rem(engines.clone().count() as u64)?;
        engines.nth(chosen as usize).map(|(_, engine)| engine)
    }
}

/// The engine for transfers that no queue of this device asked for: initial copies, and copies through the host.
pub(crate) fn engine_for_transfers(device: &Device, settings: &QueueSettings) -> Engine {
    let main = EngineId::all(device, false).next();
    if main.is_some() && main == EngineId::for_copies(device, settings, true, 0) {
        Engine::Copy(0)
    } else {
        Engine::Compute(0)
    }
}
