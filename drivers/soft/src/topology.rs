//! Turns options into the devices that the driver shows, and the tiles that stand behind each.
//!
//! Tiles are numbered over all cards, whatever the mask and the hierarchy hide.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use level_zero_sys::*;
use zectx_front::{DeviceId, DeviceInfo, DriverInfo, Extension, MemoryModule, QueueGroup, SysmanDevice, api_version};

use crate::{Card, EngineGroup, Hierarchy, Peers, Profile, SoftOptions, Sysman};

pub(crate) const MODULES_PER_TILE: usize = 2;

/// An option is out of range, or contradicts another.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{option} {problem}")]
#[non_exhaustive]
pub struct InvalidOption {
    /// The method of [`SoftOptions`] that sets it.
    pub option: &'static str,
    /// What is wrong with it, and what is allowed.
    pub problem: String,
}

fn require(holds: bool, option: &'static str, problem: impl FnOnce() -> String) -> Result<(), InvalidOption> {
    if holds { Ok(()) } else { Err(InvalidOption { option, problem: problem() }) }
}

fn within(option: &'static str, value: impl Into<u64>, range: RangeInclusive<u64>) -> Result<(), InvalidOption> {
    let value = value.into();
    require(range.contains(&value), option, || {
        format!("must be from {} to {}, not {value}", range.start(), range.end())
    })
}

pub(crate) struct Topology {
    pub(crate) info: DriverInfo,
    /// The tiles of each device.
    pub(crate) tiles: Vec<Vec<usize>>,
}

impl Topology {
    pub(crate) fn new(options: &SoftOptions) -> Result<Self, InvalidOption> {
        validate(options)?;
        let visible = visible_tiles(options)?;
        let mut topology = Self { info: driver_info(options), tiles: Vec::new() };
        let per_card = options.tiles as usize;
        for card in 0..options.devices as usize {
            let tiles: Vec<usize> = visible.range(card * per_card..(card + 1) * per_card).copied().collect();
            topology.add_card(options, tiles);
        }
        topology.link_peers(options);
        Ok(topology)
    }

    fn add_card(&mut self, options: &SoftOptions, tiles: Vec<usize>) {
        if tiles.len() < 2 || options.hierarchy == Hierarchy::Flat {
            for tile in tiles {
                let device = self.add_device(options, vec![tile], None);
                self.info.listed.push(device);
            }
            return;
        }
        let root = self.add_device(options, tiles.clone(), None);
        let children: Vec<_> = tiles.into_iter().map(|tile| self.add_device(options, vec![tile], Some(root))).collect();
        match options.hierarchy {
            Hierarchy::Composite => self.info.listed.push(root),
            _ => self.info.listed.extend(&children),
        }
        self.info.devices[root].sub_devices = children;
    }

    fn add_device(&mut self, options: &SoftOptions, tiles: Vec<usize>, root: Option<DeviceId>) -> DeviceId {
        let per_card = options.tiles as usize;
        let card = tiles[0] / per_card;
        let tile = (tiles.len() == 1 && per_card > 1).then_some(tiles[0] % per_card);
        let odd_groups = options.odd_engine_groups.as_ref().filter(|_| tiles.len() == 1 && tiles[0] % 2 == 1);

        let mut device = DeviceInfo::default();
        device.name = NAME.into();
        device.uuid = uuid(card, tile);
        // Intel's v1 adapter uses immediate lists from this vendor and IP version on, and regular lists otherwise.
        device.vendor_id = 0x8086;
        device.ip_version = match options.profile {
            Profile::Old => 0,
            _ if options.spirv => crate::spirv::IP_VERSION,
            _ => 0x030f_0000,
        };
        device.spirv = options.spirv;
        device.pci_address = Some([0, card as u32 + 1, 0, 0]);
        device.flags = if options.integrated { ZE_DEVICE_PROPERTY_FLAG_INTEGRATED } else { 0 };
        device.root = root;
        device.queue_groups = odd_groups.unwrap_or(&options.engine_groups).iter().map(queue_group).collect();
        device.memory_size = options.tile_capacity() * tiles.len() as u64;
        device.max_allocation = options.max_allocation.unwrap_or(u64::MAX).min(device.memory_size);
        device.export_types = ZE_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF;
        device.import_types = ZE_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF;
        device.concurrent_shared_access = true;
        if let Some(model) = options.card.map(Card::model) {
            device.name = format!("{NAME} ({})", model.title);
            (device.device_id, device.ip_version) = (model.device_id, model.ip_version);
            device.slices = model.slices * tiles.len() as u32;
            (device.compute_units, device.eus_per_compute_unit) = (model.cores, model.eus_per_core);
        }
        device.compute_units *= tiles.len() as u32;
        device.ticks_per_second = options.timer_frequency;
        device.timestamp_bits = options.timestamp_bits;
        device.kernel_timestamp_bits = options.kernel_timestamp_bits;
        self.info.devices.push(device);
        self.tiles.push(tiles);
        self.tiles.len() - 1
    }

    fn link_peers(&mut self, options: &SoftOptions) {
        let card = |device: DeviceId| self.tiles[device][0] as u32 / options.tiles;
        let linked = |a, b| match &options.peers {
            Peers::None => false,
            Peers::All => true,
            Peers::Pairs(pairs) => pairs.contains(&(a, b)) || pairs.contains(&(b, a)),
        };
        for (id, device) in self.info.devices.iter_mut().enumerate() {
            device.peers = (0..self.tiles.len())
                .filter(|&owner| owner != id && !device.sub_devices.contains(&owner))
                .filter(|&owner| card(owner) == card(id) || linked(card(id), card(owner)))
                .collect();
        }
    }
}

const NAME: &str = "zectx software device";

impl SoftOptions {
    pub(crate) fn tile_capacity(&self) -> u64 {
        self.capacity / u64::from(self.tiles)
    }

    /// The tile behind one of Sysman's modules. Sysman lists both cards and modules in reverse.
    pub(crate) fn tile_of_module(&self, sysman_device: usize, module: usize) -> usize {
        let per_card = self.tiles as usize;
        (self.devices as usize - sysman_device) * per_card - 1 - module / MODULES_PER_TILE
    }
}

/// One module's part of a figure for its tile. The parts add up exactly.
pub(crate) fn module_share(bytes: u64, module: usize) -> u64 {
    (bytes + (module % MODULES_PER_TILE) as u64) / MODULES_PER_TILE as u64
}

fn validate(options: &SoftOptions) -> Result<(), InvalidOption> {
    require(options.release.is_none() || options.card.is_some(), "release", || "needs a card".into())?;
    within("devices", options.devices, 0..=64)?;
    within("tiles", options.tiles, 1..=16)?;
    within("capacity", options.capacity, options.tiles.into()..=1 << 46)?;
    within("max_allocation", options.max_allocation.unwrap_or(1), 1..=u64::MAX)?;
    within("used_by_others", options.used_by_others, 0..=options.capacity)?;
    within("timestamp_bits", options.timestamp_bits, 1..=64)?;
    within("kernel_timestamp_bits", options.kernel_timestamp_bits, 1..=64)?;
    within("timer_frequency", options.timer_frequency, 1..=1_000_000_000)?;
    for groups in [Some(&options.engine_groups), options.odd_engine_groups.as_ref()].into_iter().flatten() {
        let fills = |limit: usize| limit.is_power_of_two() || limit == usize::MAX;
        let usable = |group: &EngineGroup| group.engines > 0 && fills(group.max_fill_pattern);
        require(groups.iter().any(|group| group.computes) && groups.iter().all(usable), "engine_groups", || {
            "must have a compute group, and in each group an engine and a fill pattern that is a power of two".into()
        })?;
    }
    for (option, card) in
        [("corrupt", options.corrupt), ("hang", options.hang), ("slow", options.slow.map(|slow| slow.0))]
    {
        let exists = card.is_none_or(|card| card < options.devices);
        require(exists, option, || format!("must name a card below {}", options.devices))?;
    }
    if let Peers::Pairs(pairs) = &options.peers {
        let exist = pairs.iter().all(|&(a, b)| a.max(b) < options.devices);
        require(exist, "peers", || format!("must name cards below {}", options.devices))?;
    }
    for name in &options.hidden_extensions {
        let known: Vec<_> = Extension::ALL.iter().map(|extension| extension.name().to_string_lossy()).collect();
        require(known.contains(&name.into()), "without_extension", || {
            format!("must be among {}, not {name}", known.join(", "))
        })?;
    }
    Ok(())
}

/// The tiles that the affinity mask leaves.
fn visible_tiles(options: &SoftOptions) -> Result<BTreeSet<usize>, InvalidOption> {
    let (cards, per_card) = (options.devices as usize, options.tiles as usize);
    let Some(mask) = &options.affinity_mask else { return Ok((0..cards * per_card).collect()) };
    let composite = options.hierarchy == Hierarchy::Composite;
    let index = |text: &str, limit: usize| text.trim().parse::<usize>().ok().filter(|index| *index < limit);
    let select = |entry: &str| match entry.split_once('.') {
        None if composite => index(entry, cards).map(|card| card * per_card..(card + 1) * per_card),
        None => index(entry, cards * per_card).map(|tile| tile..tile + 1),
        Some((card, tile)) if composite => {
            let tile = index(card, cards)? * per_card + index(tile, per_card)?;
            Some(tile..tile + 1)
        }
        Some(_) => None,
    };
    let mut visible = BTreeSet::new();
    for entry in mask.split(',') {
        visible.extend(select(entry).ok_or_else(|| InvalidOption {
            option: "affinity_mask",
            problem: match composite {
                true => format!("must list CARD or CARD.TILE, below {cards} and {per_card}, not {entry:?}"),
                false => format!("must list tiles below {} in this hierarchy, not {entry:?}", cards * per_card),
            },
        })?);
    }
    Ok(visible)
}

fn driver_info(options: &SoftOptions) -> DriverInfo {
    let current = options.profile == Profile::Current;
    let minor = if current { 13 } else { 3 };
    let imitated = options.card_and_release();
    let offered = |extension: &Extension| {
        let hidden = options.hidden_extensions.iter().any(|name| name.as_bytes() == extension.name().to_bytes());
        match extension {
            _ if hidden || imitated.is_some_and(|(_, release)| release.lacks(*extension)) => false,
            Extension::EuCount | Extension::VersionText | Extension::CopyOffloadHint => current && imitated.is_some(),
            Extension::UsableMemory => options.usable_memory_extension,
            Extension::ModuleProgram => current && options.spirv,
            _ => current,
        }
    };
    let mut info = DriverInfo::default();
    info.api_version = api_version(1, minor);
    info.driver_version = 1 << 24 | minor << 16 | 35000;
    if let Some((card, release)) = imitated {
        info.quirks = card.quirks(release, options.devices);
        info.quirks.retain(|quirk| !options.mended_quirks.contains(quirk));
        if current {
            let (minor, build) = release.version();
            // Old releases have the calls of later versions than they report.
            info.reported_api_version = Some(api_version(1, minor));
            info.api_version = info.api_version.max(api_version(1, minor));
            info.version_text = format!("1.{minor}.{build}");
            // Intel's is 1.3 in every release.
            info.driver_version = 1 << 24 | 3 << 16 | build;
        }
    }
    info.uuid = *b"zectx-soft-drive";
    info.extensions = Extension::ALL.iter().copied().filter(offered).collect();
    info.ipc = ZE_IPC_PROPERTY_FLAG_MEMORY;
    if current && options.sysman != Sysman::Absent {
        info.sysman = (0..options.devices as usize).rev().map(|card| sysman_device(options, card)).collect();
    }
    info
}

fn sysman_device(options: &SoftOptions, card: usize) -> SysmanDevice {
    let tiles = options.tiles as usize;
    let mut device = SysmanDevice::default();
    device.name = NAME.into();
    device.uuid = uuid(card, None);
    if tiles > 1 {
        device.tile_uuids = (0..tiles).map(|tile| uuid(card, Some(tile))).collect();
    }
    let modules = if options.sysman == Sysman::NoModules { 0 } else { tiles * MODULES_PER_TILE };
    for index in 0..modules {
        let mut module = MemoryModule::default();
        module.tile = (tiles > 1).then_some((options.tile_of_module(0, index) % tiles) as u32);
        module.size = module_share(options.tile_capacity(), index);
        device.modules.push(module);
    }
    device
}

fn uuid(card: usize, tile: Option<usize>) -> [u8; 16] {
    let mut uuid = *b"zectx-soft\0\0\0\0\0\0";
    uuid[14] = card as u8;
    uuid[15] = tile.map_or(0, |tile| tile as u8 + 1);
    uuid
}

fn queue_group(group: &EngineGroup) -> QueueGroup {
    let mut queues = if group.computes { QueueGroup::compute(group.engines) } else { QueueGroup::copy(group.engines) };
    queues.max_fill_pattern = group.max_fill_pattern;
    queues
}
